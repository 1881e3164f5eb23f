# Any x86-64 CPU with AVX2 and FMA: Intel since Haswell, AMD since Zen.
kind: cpu
threads: null
chip: haswell
cpu:
  triple: x86_64-unknown-linux-gnu
  features: +avx,+avx2,+bmi,+bmi2,+f16c,+fma,+sse4.2
  vector_bytes: 32
  registers: 16
  l1_bytes: 32768
  l2_bytes: 262144
  l3_bytes: 8388608
  line_bytes: 64
