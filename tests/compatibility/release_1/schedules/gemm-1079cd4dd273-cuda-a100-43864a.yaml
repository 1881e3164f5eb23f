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
  - reorder: {stage: C, loops: [i, j, k]}
  - split: {stage: C, loop: i, factors: [1, 2, 2], into: [row.block, row.run, row.thread, row.lane]}
  - split: {stage: C, loop: j, factors: [1, 4, 1], into: [col.block, col.run, col.thread, col.lane]}
  - split: {stage: C, loop: k, factors: [32], into: [sum.turn, sum.step]}
  - reorder: {stage: C, loops: [row.block, col.block, row.thread, col.thread, sum.turn, sum.step, row.run, col.run, row.lane, col.lane]}
  - fuse: {stage: C, loops: [row.block, col.block], into: all.block}
  - bind: {stage: C, loop: all.block, to: blockIdx.x}
  - bind: {stage: C, loop: row.thread, to: threadIdx.y}
  - bind: {stage: C, loop: col.thread, to: threadIdx.x}
  - cache_write: {stage: C, at: col.thread}
  - unroll: {stage: C, loop: sum.step}
  - unroll: {stage: C, loop: row.run}
  - unroll: {stage: C, loop: col.run}
  - unroll: {stage: C, loop: row.lane}
  - vectorize: {stage: C, loop: col.lane}
  - cache_read: {stage: C, tensor: A, at: sum.turn, layout: [sum.step, row.run, row.thread, row.lane, col.run, col.thread, col.lane], scope: shared, pad: 4, vector: 4}
  - cache_read: {stage: C, tensor: B, at: sum.turn, layout: [sum.step, row.run, row.thread, row.lane, col.run, col.thread, col.lane], scope: shared, vector: 4}
