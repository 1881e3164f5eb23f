"""Runs a graph one node at a time from Python, for constant folding and for tests."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pipeline.base.dtypes import numpy_dtype
from pipeline.compiler import Compiler
from pipeline.graph.graph import Array, Graph, Node, Value
from pipeline.language import Operator, at_sizes, reference, structural_hash
from pipeline.language.operator import array_shape
from pipeline.language.reference.values import convert
from pipeline.runtime import Module

# Computes the outputs of a static operator from its inputs. All arrays have their tensors' own types.
Engine = Callable[[Operator, Sequence[Array]], list[Array]]


def by_reference(op: Operator, inputs: Sequence[Array]) -> list[Array]:
    """Run an operator with the NumPy reference, and return its outputs rounded to their types."""
    types = [op.tensors[name].dtype for name in op.outputs]
    with np.errstate(all="ignore"):
        rounded = map(convert, reference(op, inputs), types)
        return [np.asarray(array, numpy_dtype(dtype)) for array, dtype in zip(rounded, types, strict=True)]


class ByKernels:
    """An engine for `run_graph` that runs compiled kernels. It compiles each distinct operator once."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._modules: dict[str, Module] = {}

    def __call__(self, op: Operator, inputs: Sequence[Array]) -> list[Array]:
        key = structural_hash(op)
        if key not in self._modules:
            self._modules[key] = self._compiler.build(self._compiler.best(op))
        tensors = [op.tensors[name] for name in op.outputs]
        outputs = [np.empty(array_shape(tensor), numpy_dtype(tensor.dtype)) for tensor in tensors]
        self._modules[key](*(np.require(array, requirements=["C", "A"]) for array in inputs), *outputs)
        return outputs


def run_node(
    node: Node, inputs: Sequence[Array], sizes: Mapping[str, int], engine: Engine = by_reference
) -> list[Array]:
    op = at_sizes(node.operator, sizes)
    results = engine(op, [np.reshape(x, array_shape(t)) for x, t in zip(inputs, op.inputs, strict=True)])
    return [x.reshape(value.shape_at(sizes)) for x, value in zip(results, node.outputs, strict=True)]


def run_graph(graph: Graph, inputs: Sequence[Array], engine: Engine = by_reference) -> list[Array]:
    """Run a graph node by node, and return its outputs. `engine` computes each node's operator.

    An intermediate array is freed after its last use.
    """
    sizes = graph.sizes_of([np.shape(array) for array in inputs])
    arrays = dict(zip(graph.inputs, inputs, strict=True))

    def array_of(value: Value) -> Array:
        return arrays[value] if value.data is None else value.data

    for node in graph.nodes:
        results = run_node(node, [array_of(value) for value in node.inputs], sizes, engine)
        arrays.update(zip(node.outputs, results, strict=True))
        for value in node.inputs:
            if graph.consumers[value][-1] is node and value not in graph.outputs:
                arrays.pop(value, None)
    return [arrays[value] if value.data is None else value.data.copy() for value in graph.outputs]
