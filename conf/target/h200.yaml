# NVIDIA H200 SXM, which is an H100 with faster memory.
defaults: [h100, _self_]
chip: H200
gpu:
  gbytes_per_second: 4800
