format_version: 1
operator:
  name: gemm
  dtype: float32
  shape: {M: 12, N: 20, K: 18}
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
  cpu: {triple: x86_64-unknown-linux-gnu, features: '+avx2,+fma', vector_bytes: 32, registers: 16, l1_bytes: 32768, l2_bytes: 262144, l3_bytes: 8388608, line_bytes: 64}
measured: {seconds: 1.2e-06, compiler: 0.1.0}
steps:
  - split: {stage: C, loop: j, factors: [4], into: [j0, j1]}
  - reorder: {stage: C, loops: [j0, k, j1]}
