# NVIDIA A100 SXM, 80 GB.
defaults: [h100, _self_]
chip: A100
gpu:
  arch: sm_80
  multiprocessors: 108
  threads_per_multiprocessor: 2048
  shared_bytes_per_multiprocessor: 167936
  gflops: 19500
  gbytes_per_second: 2039
