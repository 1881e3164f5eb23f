"""An operator after parsing and checking: concrete shapes, explicit types, no constants left."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pipeline.base.expr import Expr, loads


@dataclass(frozen=True)
class Axis:
    name: str
    extent: int


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    dtype: str
    range: tuple[float, float] | None = None  # [low, high) of the data in checks and timings
    constant: bool = False  # may be packed once, when it is bound to a module


@dataclass(frozen=True)
class Stage:
    """`name[axes] = body`, or with a combiner `name[axes] = combiner(body for reduce_axes)`.

    A reduction accumulates in `body.dtype`. That is also `dtype`, but for a half-precision output: its body
    is `float32` and is rounded when stored, and no other stage reads it.
    """

    name: str
    axes: tuple[Axis, ...]
    body: Expr
    dtype: str
    reduce_axes: tuple[Axis, ...] = ()
    combiner: str | None = None  # "sum", "prod", "max" or "min"
    # Set only by lowering: what a reduction stores instead of its total, which this reads as `name[axes]`.
    finish: Expr | None = None

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.extent for axis in self.axes)

    @cached_property
    def reads(self) -> frozenset[str]:
        """The names of the tensors that the body loads."""
        return frozenset(load.tensor for load in loads(self.body))

    @cached_property
    def iterations(self) -> int:
        return math.prod(axis.extent for axis in self.axes + self.reduce_axes)


@dataclass(frozen=True)
class Operator:
    """Stages stand in an order of definition, and each is an output or is read by a later one."""

    name: str
    inputs: tuple[Input, ...]
    stages: tuple[Stage, ...]
    outputs: tuple[str, ...]
    definition: Mapping[str, Any] = field(default_factory=dict, compare=False)  # the file, overrides applied

    @cached_property
    def tensors(self) -> dict[str, Input | Stage]:
        everything: tuple[Input | Stage, ...] = (*self.inputs, *self.stages)
        return {tensor.name: tensor for tensor in everything}

    @cached_property
    def arguments(self) -> tuple[Input | Stage, ...]:
        """The kernel's arguments: the inputs in order, then the outputs."""
        return (*self.inputs, *(self.tensors[name] for name in self.outputs))
