"""The registry of converters from ATen operators to the operator library.

A converter takes a `Call` and then the operator's arguments, in the order of its schema, with the defaults
filled in. A tensor arrives as a `Value`, and a `SymInt` as a `Dim`. It returns a value, or for an operator
with several results as many of the first ones as we can compute. It raises `NotCompilable` to leave the node
to PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from pipeline.frontends.library import GraphBuilder, elementwise
from pipeline.graph import Dim, Shape, Value

Converter = TypeVar("Converter", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}  # by an overload's name, such as "aten.add.Tensor"


@dataclass(frozen=True)
class Call:
    """The ATen node that a converter is given, with the shape and type of its first result."""

    g: GraphBuilder
    node: Any
    shape: Shape
    dtype: str
    in_place: bool  # The result will replace the input of the graph that is the first argument.

    def typed(self, operand: Value | Dim | float, dtype: str | None = None) -> Any:
        """Cast a tensor operand to `dtype`, by default the result's type. A number is returned as it is.

        NaN becomes a constant tensor, because the operator language has no literal for it.
        """
        if isinstance(operand, Value):
            return elementwise.cast(self.g, operand, dtype or self.dtype)
        return operand if operand == operand else self.g.constant(operand, dtype or self.dtype)

    def scalar(self, number: Dim | float) -> Value:
        """Return `number` as a tensor of rank 0, with the type of this node's result."""
        if isinstance(number, int | float):
            return self.g.constant(np.array(number), self.dtype)
        return self.g.dims(number, self.dtype)


def converts(names: str) -> Callable[[Converter], Converter]:
    """Register a converter for each name, such as "add.Tensor". A name alone means its default overload."""

    def register(converter: Converter) -> Converter:
        for name in names.split():
            CONVERTERS[f"aten.{name}" if "." in name else f"aten.{name}.default"] = converter
        return converter

    return register


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]
