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
  kind: cuda
  chip: A100
  threads: 1
  gpu:
    arch: sm_80
    multiprocessors: 108
    warp: 32
    threads_per_block: 1024
    threads_per_multiprocessor: 2048
    block_dims: [1024, 1024, 64]
    grid_dims: [2147483647, 65535, 65535]
    shared_bytes: 49152
    shared_bytes_per_multiprocessor: 167936
    registers_per_thread: 255
    registers_per_multiprocessor: 65536
    gflops: 19500.0
    gbytes_per_second: 2039.0
measured: {seconds: null, compiler: 0.1.0}
steps:
  - fuse_epilogue: {stage: Scale, producer: Scale.sum}
  - fuse_epilogue: {stage: Mean, producer: Mean.sum}
  - bind: {stage: Y, loop: i, to: blockIdx.x}
  - split: {stage: Y, loop: j, factors: [16, 4], into: [row.turn, row.thread, row.lane]}
  - reorder: {stage: Y, loops: [row.thread, row.turn]}
  - bind: {stage: Y, loop: row.thread, to: threadIdx.x}
  - vectorize: {stage: Y, loop: row.lane}
  - split: {stage: Scale.sum, loop: j, factors: [16, 4], into: [row.turn, row.thread, row.lane]}
  - reorder: {stage: Scale.sum, loops: [row.thread, row.turn]}
  - bind: {stage: Scale.sum, loop: row.thread, to: threadIdx.x}
  - vectorize: {stage: Scale.sum, loop: row.lane}
  - compute_at: {stage: Scale.sum, consumer: Y, loop: i}
  - split: {stage: Mean.sum, loop: j, factors: [16, 4], into: [row.turn, row.thread, row.lane]}
  - reorder: {stage: Mean.sum, loops: [row.thread, row.turn]}
  - bind: {stage: Mean.sum, loop: row.thread, to: threadIdx.x}
  - vectorize: {stage: Mean.sum, loop: row.lane}
  - compute_at: {stage: Mean.sum, consumer: Y, loop: i}
