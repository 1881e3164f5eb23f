"""Evaluates an expression at every point of a tile, with one array dimension for each axis."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pipeline.base.dtypes import is_float
from pipeline.base.errors import KernelError
from pipeline.base.expr import Binary, Cast, Checked, Const, Expr, Load, Select, Unary, Var, operands
from pipeline.base.integers import ceil_div
from pipeline.language.reference.rounding import Bounded, bound_cast, bound_choice, bound_operation
from pipeline.language.reference.values import FUNCTIONS, Array, convert

Tile = Mapping[str, range]
Guards = tuple[Array, ...]


def tiles(extents: Mapping[str, int], groups: Sequence[Collection[str]], points: int) -> Iterator[Tile]:
    """Split the iteration space into tiles in which no group of axes spans more than `points` points."""
    sizes = dict(extents)
    for group in groups:
        while math.prod(sizes[name] for name in group) > points:
            longest = max((name for name in sizes if name in group), key=sizes.__getitem__)
            sizes[longest] = ceil_div(sizes[longest], 2)
    pieces = [
        [range(start, min(start + size, extents[name])) for start in range(0, extents[name], size)]
        for name, size in sizes.items()
    ]
    return (dict(zip(sizes, box, strict=True)) for box in itertools.product(*pieces))


def _is_linear(index: Expr) -> bool:
    match index:
        case Binary("add" | "sub", a, b):
            return _is_linear(a) and _is_linear(b)
        case Binary("mul", Const(), a) | Binary("mul", a, Const()) | Unary("neg", a):
            return _is_linear(a)
    return isinstance(index, Var | Const)


class Evaluator:
    """Evaluates expressions on a tile with NumPy.

    Both arms of a `Select` are evaluated at every point, but a failure is reported only at the points whose
    guards hold.
    """

    def __init__(self, tensors: Mapping[str, Bounded], tile: Tile, bounded: bool) -> None:
        self.tensors = tensors
        self.tile = tile
        self.bounded = bounded

    def unchecked(self, expr: Expr) -> Array:
        """Evaluate `expr` on the tile, giving arbitrary values instead of errors where it fails."""
        with np.errstate(all="ignore"):
            return self.evaluate(expr, (np.asarray(False),)).value

    def evaluate(self, expr: Expr, guards: Guards = ()) -> Bounded:
        match expr:
            case Const(value, dtype):
                return Bounded(convert(np.asarray(value), dtype))
            case Var(name):
                shape = [-1 if other == name else 1 for other in self.tile]
                return Bounded(np.arange(self.tile[name].start, self.tile[name].stop).reshape(shape))
            case Load():
                return self._load(expr, guards)
            case Checked(a, extent):
                index = self.evaluate(a, guards)
                outside = (index.value < 0) | (index.value >= extent)
                self._require(outside, guards, f"a gather's index is outside 0 to {extent - 1}")
                return index
            case Cast(a, dtype):
                x = self.evaluate(a, guards)
                return bound_cast(convert(x.value, dtype), x, dtype)
            case Select(condition, a, b, dtype):
                test = self.evaluate(condition, guards)
                x, y = self.evaluate(a, (*guards, test.value)), self.evaluate(b, (*guards, ~test.value))
                return bound_choice(np.where(test.value, x.value, y.value), test, x, y, dtype)
        assert isinstance(expr, Binary | Unary)
        return self.apply(expr.op, self._operands(expr, guards), expr.dtype)

    def apply(self, op: str, parts: tuple[Bounded, ...], dtype: str) -> Bounded:
        value = np.asarray(FUNCTIONS[op](*(part.value for part in parts)))
        return bound_operation(op, value, parts, dtype) if self.bounded else Bounded(value)

    def _operands(self, expr: Binary | Unary, guards: Guards) -> tuple[Bounded, ...]:
        first, *rest = operands(expr)
        a = self.evaluate(first, guards)
        if not rest:
            return (a,)
        if expr.op in ("and", "or"):
            guards = (*guards, a.value if expr.op == "and" else ~a.value)
        b = a if rest[0] == first else self.evaluate(rest[0], guards)
        if expr.op in ("floordiv", "mod") and not is_float(expr.dtype):
            self._require(b.value == 0, guards, "an integer is divided by zero")
        return a, b

    def _require(self, failed: Array, guards: Guards, problem: str) -> None:
        if failed.any() and reduce(np.logical_and, guards, failed).any():
            raise KernelError(problem)

    def _load(self, load: Load, guards: Guards) -> Bounded:
        tensor = self.tensors[load.tensor]
        indices = [self.evaluate(index, guards) for index in load.indices]
        positions = [index.value for index in indices]
        pairs = list(zip(positions, tensor.value.shape, strict=True))
        linear = all(map(_is_linear, load.indices))
        if linear and all(position.min() >= 0 and position.max() < extent for position, extent in pairs):
            return tensor.map(lambda array: self._view(array, positions))
        clipped = tuple(np.clip(position, 0, extent - 1) for position, extent in pairs)
        found = tensor.map(lambda array: array[clipped])
        if uncertain := [index.radius > 0 for index in indices if index.radius is not None]:
            return Bounded(found.value, np.where(reduce(np.logical_or, uncertain), np.inf, found.error))
        return found

    def _view(self, array: Array, positions: list[Array]) -> Array:
        """Return `array[positions]` as a view. The positions must be linear in the axes and in bounds."""
        shape = np.broadcast_shapes((1,) * len(self.tile), *(position.shape for position in positions))
        strides = [0] * len(shape)
        for position, stride in zip(positions, array.strides, strict=True):
            for dimension, size in enumerate(position.shape):
                if size > 1:
                    second = position[tuple(int(other == dimension) for other in range(position.ndim))]
                    strides[dimension] += int(second - position.flat[0]) * stride
        corner = tuple(slice(int(position.flat[0]), None) for position in positions)
        return as_strided(array[corner], shape, strides, writeable=False)
