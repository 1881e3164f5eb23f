"""A small builder of the ONNX graphs that are benchmarked in ONNX Runtime and OpenVINO."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from pipeline.bench.calls import Array
from pipeline.bench.peers import Problem

CONTRIB = "com.microsoft"
_BLOCKED = "com.microsoft.nchwc"  # the domain of ONNX Runtime's nodes for its blocked channel layout
_OPSETS = {"": 21, CONTRIB: 1, _BLOCKED: 1}
_IR_VERSION = 10


class Nodes:
    """An ONNX graph under construction. Calling it adds a node, and returns its output's name."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self._dtype = dtype

    def __call__(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: Any = None) -> str:
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype or self._dtype), name))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self("Reshape", x, self.constant(shape, np.int64))


Writer = Callable[..., str]  # takes a `Nodes` and the names of the inputs, and returns the output's name


def problem_model(problem: Problem, write: Writer) -> tuple[Any, dict[str, Array]]:
    """Build a problem's ONNX model with `write`. Return it, and the non-constant inputs to feed it."""
    arrays = {f"input{number}": array for number, array in enumerate(problem.inputs)}
    add = Nodes(problem.inputs[0].dtype)
    output = write(add, *arrays)
    for name, constant in zip(list(arrays), problem.constant, strict=True):
        if constant and len(arrays) > 1:  # with no input left, the whole graph would be folded away
            add.initializers.append(numpy_helper.from_array(arrays.pop(name), name))
    return make_model(add.nodes, arrays, output, add.initializers), arrays


def make_model(
    nodes: Sequence[Any], feeds: Mapping[str, Array], output: str, initializers: Iterable[Any]
) -> Any:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    graph = helper.make_graph(
        nodes, "peer", inputs, [helper.make_empty_tensor_value_info(output)], initializers
    )
    opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
