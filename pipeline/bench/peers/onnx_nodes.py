"""A small builder of the ONNX graphs that are benchmarked in ONNX Runtime."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

CONTRIB = "com.microsoft"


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
