# Any x86-64 CPU with AVX-512: Intel Xeon since Skylake, AMD since Zen 4.
kind: cpu
threads: null
chip: skylake-avx512
cpu:
  triple: x86_64-unknown-linux-gnu
  features: +avx,+avx2,+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl,+bmi,+bmi2,+f16c,+fma,+sse4.2
  vector_bytes: 64
  registers: 32
  l1_bytes: 32768
  l2_bytes: 1048576
  l3_bytes: 33554432
  line_bytes: 64
