format_version: 1
operator:
  name: gemm
  doc: Matrix product.
  dtype: float32
  shape: {M: 12, N: 20, K: 24}
  inputs:
    A: [M, K]
    B: [K, N]
  compute: |
    C[i:M, j:N] = sum(A[i, k] * B[k, j] for k in range(K))
  outputs: [C]
  input_order: [A, B]
target:
  kind: cpu
  chip: haswell
  threads: 2
  cpu: {triple: x86_64-unknown-linux-gnu, features: '+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+sse4.2', vector_bytes: 32, registers: 16, l1_bytes: 32768, l2_bytes: 262144, l3_bytes: 8388608, line_bytes: 64}
measured: {seconds: 2.83188e-07, compiler: 0.1.0}
steps:
  - split: {stage: C, loop: i, factors: [4], into: [i1, i2]}
  - reorder: {stage: C, loops: [i1, k, i2, j]}
  - cache_write: {stage: C, at: i1}
  - unroll: {stage: C, loop: i2}
  - vectorize: {stage: C, loop: j}
