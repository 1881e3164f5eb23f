"""A builder for the PyTorch back end that runs graphs with the NumPy reference, and so compiles nothing."""

from types import SimpleNamespace

import torch

from pipeline.codegen.hardware.host import host_target
from pipeline.frontends.pytorch.capture import compile_module
from pipeline.frontends.pytorch.weights import host_array
from pipeline.graph import run_graph


class ReferenceBuilder:
    """`graphs` has each graph that was to be compiled, with its updates. `binds` counts the packings."""

    def __init__(self):
        self.graphs, self.binds = [], 0

    def __call__(self, module, example_inputs):
        return compile_module(module, example_inputs, self)

    def target(self, device):
        return host_target()

    def tune(self, device, graphs):
        pass

    def compile(self, device, graph, updates):
        graph.verify()
        self.graphs.append((graph, updates))
        return SimpleNamespace(fits=lambda other: str(other) == str(graph), bind=self._bind)

    def _bind(self, graph):
        self.binds += 1
        return _Network(graph)


class _Network:
    def __init__(self, graph):
        self._graph = graph

    def entry_func(self, *tensors):
        assert all(isinstance(each, torch.Tensor) and each.is_contiguous() for each in tensors)
        arrays, count = list(map(host_array, tensors)), len(self._graph.inputs)
        results = [each.copy() for each in run_graph(self._graph, arrays[:count])]
        for array, result in zip(arrays[count:], results, strict=True):
            assert (array.shape, array.dtype) == (result.shape, result.dtype)
            array[...] = result
