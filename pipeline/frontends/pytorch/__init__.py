"""Runs the graphs that `torch.compile` captures. Importing this package imports PyTorch.

    Dynamo's graph -> core ATen -> regions and fallbacks -> a `Graph` for each region -> networks

capture      asks AOTAutograd for core ATen
specialized  chooses the run-time sizes and the constants at the first call, and again if a call does not fit
sizes        PyTorch's symbols as our run-time sizes
partition    splits a graph into regions, and writes the module that calls them and the fallbacks
importer     one region as a `Graph`
table        the registry of converters; `operators/` holds them
region       calls a region's network on tensors
weights      notices which module is calling, and whether its parameters have changed
"""
