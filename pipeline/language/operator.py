"""The IR of a parsed and checked operator: its inputs, stages, axes and run-time sizes.

An extent that varies at run time has two parts. `extent` and `shape` hold a static upper bound of at least 1,
which is all that tiles and temporaries need. A `limit` is the expression for the actual extent, and is None
where the bound is exact. An extent of 0 is therefore the bound 1 with the limit 0.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pipeline.base.affine import Interval, Term
from pipeline.base.dtypes import BOOL, INDEX, integer_range, is_float
from pipeline.base.expr import Binary, Const, Expr, Var, loads


@dataclass(frozen=True)
class Size:
    """A run-time size: an integer from `low` to `high` inclusive that may differ in each call of the kernel.

    Expressions refer to it by a `Var`. Tuning uses the value `typical`.
    """

    name: str
    low: int
    high: int
    typical: int


def size_ranges(sizes: Iterable[Size]) -> dict[Term, Interval]:
    return {size.name: (size.low, size.high) for size in sizes}


@dataclass(frozen=True)
class Axis:
    """A loop variable of a stage. It counts from 0 up to `limit`, or to `extent` if it has no limit."""

    name: str
    extent: int
    limit: Expr | None = None

    @property
    def count(self) -> Expr:
        """The axis's actual extent as an expression: its run-time limit if it has one, or else a constant."""
        return self.limit or Const(self.extent, INDEX)


def limit_guards(axes: Iterable[Axis]) -> list[Expr]:
    """Return the condition `axis < limit` for each of the axes whose extent varies at run time."""
    return [Binary("lt", Var(axis.name), axis.limit, BOOL) for axis in axes if axis.limit]


@dataclass(frozen=True)
class Sample:
    """An array that the user supplied for an input, to time kernels on. Samples are compared by digest."""

    digest: str
    array: Any = field(compare=False, repr=False)


@dataclass(frozen=True)
class Input:
    """A tensor that the caller passes to the kernel, with what is known about its data."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    range: tuple[float, float] | None = None  # [low, high) of the data in checks and timings
    constant: bool = False  # may be packed once, when it is bound to a module
    limits: tuple[Expr | None, ...] = ()  # one for each dimension; an empty tuple stands for no limits
    offsets: Expr | None = (
        None  # for row pointers: the value that test data rises to, along the last dimension
    )
    is_length: bool = False  # whether the end of a `range` reads it, so that its values decide the work
    sample: Sample | None = None  # the data to time on, which is no part of the workload's hash

    def __post_init__(self) -> None:
        if not any(self.limits):
            object.__setattr__(self, "limits", (None,) * len(self.shape))


@dataclass(frozen=True)
class Stage:
    """One computed tensor: `name[axes] = body`, or a reduction of `body` over `reduce_axes`.

    A reduction accumulates in `body.dtype`, which is normally also `dtype`. The exception is a half-precision
    output: its body is `float32` and is rounded when it is stored, and no other stage reads it.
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
    def limits(self) -> tuple[Expr | None, ...]:
        return tuple(axis.limit for axis in self.axes)

    @cached_property
    def reads(self) -> frozenset[str]:
        """The names of the tensors that the body loads."""
        return frozenset(load.tensor for load in loads(self.body))

    @cached_property
    def iterations(self) -> int:
        return math.prod(axis.extent for axis in self.axes + self.reduce_axes)


def identity(combiner: str, dtype: str) -> Const:
    """Return the identity element of a reduction, such as 0 for "sum" or -inf for "max"."""
    low, high = (-math.inf, math.inf) if is_float(dtype) else integer_range(dtype)
    value = {"sum": 0, "prod": 1, "max": low, "min": high}[combiner]
    return Const(float(value) if is_float(dtype) else value, dtype)


def dimensions(tensor: Input | Stage) -> tuple[Expr, ...]:
    """Return the tensor's shape as expressions, which may depend on run-time sizes."""
    pairs = zip(tensor.shape, tensor.limits, strict=True)
    return tuple(limit or Const(extent, INDEX) for extent, limit in pairs)


def array_shape(tensor: Input | Stage) -> tuple[int, ...]:
    """Return the NumPy shape of a tensor of an operator without run-time sizes.

    It differs from `tensor.shape` only in an empty dimension, which `tensor.shape` records as 1.
    """
    pairs = zip(tensor.shape, tensor.limits, strict=True)
    return tuple(int(limit.value) if isinstance(limit, Const) else extent for extent, limit in pairs)


@dataclass(frozen=True)
class Operator:
    """A checked tensor computation: its inputs, the stages that are computed from them, and its outputs.

    Each stage comes after the stages that it reads, and is either an output or read by a later stage.
    """

    name: str
    inputs: tuple[Input, ...]
    stages: tuple[Stage, ...]
    outputs: tuple[str, ...]
    definition: Mapping[str, Any] = field(default_factory=dict, compare=False)  # the file, overrides applied
    sizes: tuple[Size, ...] = ()
    inplace: tuple[tuple[str, str], ...] = ()  # each output that may be the same array as an input, with it

    @cached_property
    def tensors(self) -> dict[str, Input | Stage]:
        everything: tuple[Input | Stage, ...] = (*self.inputs, *self.stages)
        return {tensor.name: tensor for tensor in everything}

    def stage(self, name: str) -> Stage:
        stage = self.tensors[name]
        assert isinstance(stage, Stage)
        return stage

    @cached_property
    def arguments(self) -> tuple[Input | Stage, ...]:
        """The kernel's arguments: the inputs in order, then the outputs."""
        return (*self.inputs, *(self.tensors[name] for name in self.outputs))


def has_empty_tensor(op: Operator) -> bool:
    """Return whether any of the operator's tensors has a dimension whose extent is always 0."""
    return any(0 in array_shape(tensor) for tensor in op.tensors.values())
