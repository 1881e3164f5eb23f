format_version: 1
operator:
  name: conv1d
  doc: 1-D convolution, channels last.
  dtype: float32
  shape: {N: 1, L: 13, C: 4, K: 8, R: 3, stride: 1, pad: 1}
  inputs:
    X: [N, L, C]
    F: [R, C, K]
  compute: |
    P = (L + 2*pad - R) // stride + 1
    Padded[n:N, l:L + 2*pad, c:C] = X[n, l - pad, c] if pad <= l < L + pad else 0
    Y[n:N, p:P, k:K] = sum(Padded[n, p*stride + r, c] * F[r, c, k] for r in range(R) for c in range(C))
  outputs: [Y]
  input_order: [X, F]
target:
  kind: cpu
  chip: haswell
  threads: 2
  cpu: {triple: x86_64-unknown-linux-gnu, features: '+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+sse4.2', vector_bytes: 32, registers: 16, l1_bytes: 32768, l2_bytes: 262144, l3_bytes: 8388608, line_bytes: 64}
measured: {seconds: 6.64324e-08, compiler: 0.1.0}
steps:
  - inline: {stage: Padded}
  - split: {stage: Y, loop: p, factors: [12], into: [p1, p2]}
  - reorder: {stage: Y, loops: [n, p1, r, c, p2, k]}
  - cache_write: {stage: Y, at: p1}
  - unroll: {stage: Y, loop: c}
  - unroll: {stage: Y, loop: p2}
  - vectorize: {stage: Y, loop: k}
