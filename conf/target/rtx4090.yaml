# NVIDIA GeForce RTX 4090.
defaults: [h100, _self_]
chip: RTX 4090
gpu:
  arch: sm_89
  multiprocessors: 128
  threads_per_multiprocessor: 1536
  opt_in_shared_bytes: 101376
  shared_bytes_per_multiprocessor: 102400
  gflops: 82600
  matrix_gflops: 165200
  gbytes_per_second: 1008
