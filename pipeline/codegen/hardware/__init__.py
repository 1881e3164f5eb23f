"""Detection of the CPU and the GPUs of this machine."""
