format_version: 1
operator:
  name: layer_norm
  doc: Layer normalisation of each row.
  dtype: float32
  shape: {M: 6, N: 40, eps: 1.0e-05}
  inputs:
    X: [M, N]
    Gamma: [N]
    Beta: [N]
  compute: |
    Mean[i:M] = sum(X[i, j] for j in range(N)) / N
    Scale[i:M] = 1 / sqrt(sum((X[i, j] - Mean[i])**2 for j in range(N)) / N + eps)
    Y[i:M, j:N] = (X[i, j] - Mean[i]) * Scale[i] * Gamma[j] + Beta[j]
  outputs: [Y]
  input_order: [X, Gamma, Beta]
target:
  kind: cpu
  chip: haswell
  threads: 2
  cpu: {triple: x86_64-unknown-linux-gnu, features: '+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+sse4.2', vector_bytes: 32, registers: 16, l1_bytes: 32768, l2_bytes: 262144, l3_bytes: 8388608, line_bytes: 64}
measured: {seconds: 9.00615e-08, compiler: 0.1.0}
steps:
  - fuse_epilogue: {stage: Mean, producer: Mean.sum}
  - split: {stage: Scale.sum, loop: j, factors: [8], into: [j1, j4]}
  - split: {stage: Scale.sum, loop: i, factors: [3], into: [i1, i2]}
  - reorder: {stage: Scale.sum, loops: [i1, j1, i2, j4]}
  - cache_write: {stage: Scale.sum, at: i1}
  - unroll: {stage: Scale.sum, loop: i2}
  - vectorize: {stage: Scale.sum, loop: j4}
  - split: {stage: Mean.sum, loop: j, factors: [2, 8], into: [j2, j3, j4]}
  - reorder: {stage: Mean.sum, loops: [j2, j3, i, j4]}
  - cache_write: {stage: Mean.sum, partial: [j3]}
  - unroll: {stage: Mean.sum, loop: j2}
  - unroll: {stage: Mean.sum, loop: j3}
  - unroll: {stage: Mean.sum, loop: i}
  - vectorize: {stage: Mean.sum, loop: j4}
  - vectorize: {stage: Y, loop: j}
  - vectorize: {stage: Scale, loop: i}
