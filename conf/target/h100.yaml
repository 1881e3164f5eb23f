# NVIDIA H100 SXM.
kind: cuda
detect: false
device: ""  # an index or part of a name; by default the first device of this chip
require_device: false  # true: a missing device is an error
chip: H100
gpu:
  arch: sm_90
  multiprocessors: 132
  warp: 32
  threads_per_block: 1024
  threads_per_multiprocessor: 2048
  block_dims: [1024, 1024, 64]
  grid_dims: [2147483647, 65535, 65535]
  shared_bytes: 49152  # the most that a kernel may declare statically
  opt_in_shared_bytes: 232448  # the most that a launch may ask for
  shared_bytes_per_multiprocessor: 233472
  registers_per_thread: 255
  registers_per_multiprocessor: 65536
  gflops: 67000  # nominal, for the analytic model only
  matrix_gflops: 989000  # dense float16 on the tensor cores, summed in float32
  gbytes_per_second: 3350
