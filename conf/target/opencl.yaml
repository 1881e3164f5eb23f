# An OpenCL device of this machine, detected.
kind: opencl
detect: true
device: ""  # an index, or part of a device's or a platform's name; by default the first GPU, else the first CPU
require_device: false
chip: null
gpu: null
