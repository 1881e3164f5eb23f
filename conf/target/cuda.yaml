# This machine's NVIDIA GPU, detected. Where there is none, an H100 is assumed and nothing is timed.
defaults: [h100, _self_]
detect: true
