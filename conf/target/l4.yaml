# NVIDIA L4.
defaults: [h100, _self_]
chip: L4
gpu:
  arch: sm_89
  multiprocessors: 58
  threads_per_multiprocessor: 1536
  opt_in_shared_bytes: 101376
  shared_bytes_per_multiprocessor: 102400
  gflops: 30300
  matrix_gflops: 121000
  gbytes_per_second: 300
