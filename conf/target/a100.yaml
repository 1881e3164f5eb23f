# NVIDIA A100 SXM, 80 GB.
defaults: [h100, _self_]
chip: A100
gpu:
  arch: sm_80
  multiprocessors: 108
  threads_per_multiprocessor: 2048
  opt_in_shared_bytes: 166912
  shared_bytes_per_multiprocessor: 167936
  gflops: 19500
  matrix_gflops: 312000
  gbytes_per_second: 2039
