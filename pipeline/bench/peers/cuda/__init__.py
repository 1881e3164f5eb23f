"""The libraries that we benchmark against on an NVIDIA GPU. PyTorch calls them all."""
