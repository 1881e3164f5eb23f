# NVIDIA Tesla T4.
defaults: [h100, _self_]
chip: T4
gpu:
  arch: sm_75
  multiprocessors: 40
  threads_per_multiprocessor: 1024
  opt_in_shared_bytes: 65536
  shared_bytes_per_multiprocessor: 65536
  gflops: 8100
  matrix_gflops: 65000
  gbytes_per_second: 320
