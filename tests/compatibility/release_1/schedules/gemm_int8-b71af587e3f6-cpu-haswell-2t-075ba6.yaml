format_version: 1
operator:
  name: gemm_int8
  doc: Matrix product of 8-bit integers, summed in 32 bits.
  dtype: int8
  shape: {M: 12, N: 32, K: 24}
  inputs:
    A: [M, K]
    B: [K, N]
  constants: [B]
  compute: |
    C[i:M, j:N] = sum(int32(A[i, k]) * int32(B[k, j]) for k in range(K))
  outputs: [C]
  input_order: [A, B]
target:
  kind: cpu
  chip: haswell
  threads: 2
  cpu: {triple: x86_64-unknown-linux-gnu, features: '+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+sse4.2', vector_bytes: 32, registers: 16, l1_bytes: 32768, l2_bytes: 262144, l3_bytes: 8388608, line_bytes: 64}
measured: {seconds: 1.75649e-07, compiler: 0.1.0}
steps:
  - split: {stage: C, loop: k, factors: [4], into: [k.hi, k.lo]}
  - split: {stage: C, loop: j, factors: [16], into: [j0, j2]}
  - split: {stage: C, loop: i, factors: [4], into: [i1, i2]}
  - reorder: {stage: C, loops: [j0, i1, k.hi, i2, k.lo, j2]}
  - cache_write: {stage: C, at: i1}
  - cache_read: {stage: C, tensor: B, layout: [k.lo]}
  - unroll: {stage: C, loop: k.hi}
  - unroll: {stage: C, loop: i2}
  - unroll: {stage: C, loop: k.lo}
  - vectorize: {stage: C, loop: j2}
