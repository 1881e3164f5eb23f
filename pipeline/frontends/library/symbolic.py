"""Evaluates a small operator whose inputs hold dimensions that depend on run-time sizes.

Exporters compute shapes with ordinary nodes, as in `Reshape(x, Concat(Gather(Shape(x), 0), -1))`. Running
those nodes' own definitions on `Dim`s gives `[batch, -1]` while the graph is built, so no operator needs a
second implementation for shapes. A comparison is answered only if the answer is the same at every size.
"""

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from pipeline.base.dtypes import BOOL, HALVES, integer_range, is_float
from pipeline.base.expr import Binary, Cast, Checked, Const, Expr, Load, Select, Unary, Var
from pipeline.graph import Array, Dim
from pipeline.graph.dims import at_most, bounds, exact_quotient, maximum, minimum
from pipeline.language import Operator
from pipeline.language.builder import Printed


class Undecided(Exception):
    """Raised when an operator cannot be evaluated symbolically, so a kernel must compute it at run time."""


@dataclass(frozen=True)
class Quotient(Printed):
    """A symbolic fraction of run-time sizes, such as the `H / 2` in `floor(H / 2)`."""

    numerator: Dim
    denominator: int

    def __str__(self) -> str:
        return f"({self.numerator}) / {self.denominator}"


def _decide(surely: bool, surely_not: bool) -> int:
    if not (surely or surely_not):
        raise Undecided
    return int(surely)


def _less_equal(a: Dim, b: Dim) -> int:
    return _decide(at_most(a, b), at_most(b + 1, a))


def _equal(a: Dim, b: Dim) -> int:
    return _decide(a == b, at_most(a + 1, b) or at_most(b + 1, a))


_OPERATIONS: dict[str, Callable[..., Dim]] = {
    "add": operator.add, "sum": operator.add, "sub": operator.sub, "mul": operator.mul, "prod": operator.mul,
    "floordiv": operator.floordiv, "mod": operator.mod, "min": minimum, "max": maximum,
    "le": _less_equal, "lt": lambda a, b: _less_equal(a + 1, b),
    "eq": _equal, "ne": lambda a, b: 1 - _equal(a, b),
    "neg": operator.neg, "abs": lambda a: maximum(a, -a), "not": lambda a: 1 - a,
}  # fmt: skip


def evaluate(op: Operator, inputs: Sequence[Array]) -> list[Array]:
    """Evaluate a small operator on inputs that hold symbolic dimensions, as in shape arithmetic.

    Return the outputs as arrays of `Dim`s and `Quotient`s, or raise `Undecided`.
    """
    tensors = {tensor.name: array.astype(object) for tensor, array in zip(op.inputs, inputs, strict=True)}
    for stage in op.stages:
        if stage.dtype in HALVES or (is_float(stage.dtype) and stage.combiner):
            raise Undecided
        result = tensors[stage.name] = np.empty(stage.shape, object)
        names = [axis.name for axis in stage.axes + stage.reduce_axes]
        inner = list(itertools.product(*(range(axis.extent) for axis in stage.reduce_axes)))
        for index in np.ndindex(stage.shape):
            value: Callable[..., Any] = _real if is_float(stage.dtype) else _value
            terms = [value(stage.body, dict(zip(names, index + k, strict=True)), tensors) for k in inner]
            result[index] = reduce(_OPERATIONS[stage.combiner or "sum"], terms)
    return [tensors[name] for name in op.outputs]


def _value(expr: Expr, axes: Mapping[str, int], tensors: Mapping[str, Array]) -> Dim:
    def of(part: Expr) -> Dim:
        return _value(part, axes, tensors)

    if is_float(expr.dtype):
        raise Undecided
    result: Dim
    match expr:
        case Const(number):
            return int(number)
        case Var(name):
            return axes[name]
        case Load(tensor, indices):
            index: Any = tuple(map(of, indices))
            result = tensors[tensor].item(index)
        case Checked(a, extent) if isinstance(position := of(a), int) and 0 <= position < extent:
            return position
        case Select(condition, a, b):
            return of(a if of(condition) else b)
        case Cast(a, dtype) if is_float(a.dtype) and dtype != BOOL:
            result = _rounded("trunc", _real(a, axes, tensors))
        case Cast(a, dtype):
            result = 1 - _equal(of(a), 0) if dtype == BOOL else of(a)
        case Binary("and" | "or" as op, a, b):
            decisive = int(op == "or")
            try:
                return decisive if of(a) == decisive else of(b)
            except Undecided:
                return decisive * _decide(of(b) == decisive, False)
        case Binary(op, a, b) if op in _OPERATIONS:
            try:
                result = _OPERATIONS[op](of(a), of(b))
            except ZeroDivisionError:
                raise Undecided from None
        case Unary(op, a) if op in _OPERATIONS:
            result = _OPERATIONS[op](of(a))
        case _:
            raise Undecided
    (low, high), (least, greatest) = bounds(result), integer_range(expr.dtype)
    if low < least or high > greatest:  # A kernel would wrap round.
        raise Undecided
    return result


def _real(expr: Expr, axes: Mapping[str, int], tensors: Mapping[str, Array]) -> Dim | Quotient:
    """Evaluate a float expression of symbolic dimensions exactly, or raise `Undecided`.

    Only a final division may be inexact, and it gives a `Quotient`.
    """

    def of(part: Expr) -> tuple[Dim, int]:
        numerator, denominator = _parts(_real(part, axes, tensors))
        if denominator & denominator - 1:
            raise Undecided
        return numerator, denominator

    match expr:
        case _ if expr.dtype in HALVES:
            raise Undecided
        case Const(number):
            n, d = _parts(number)
        case Load(tensor, indices):
            index: Any = tuple(_value(each, axes, tensors) for each in indices)
            n, d = _parts(tensors[tensor].item(index))
        case Select(condition, a, b):
            return _real(a if _value(condition, axes, tensors) else b, axes, tensors)
        case Cast(a):
            n, d = of(a) if is_float(a.dtype) else (_value(a, axes, tensors), 1)
        case Unary("floor" | "ceil" | "trunc" as rounding, a):
            n, d = _rounded(rounding, _real(a, axes, tensors)), 1
        case Binary("add" | "sub" | "mul" | "div" as op, a, b):
            (p, q), (r, s) = of(a), of(b)
            if op != "div":
                n, d = p * r if op == "mul" else _OPERATIONS[op](p * s, r * q), q * s
            elif isinstance(r, int) and r > 0:
                n, d = p * s, q * r
            else:
                raise Undecided
        case _:
            raise Undecided
    if max(*map(abs, bounds(n)), d) > 1 << 24:  # float32 would round
        raise Undecided
    whole = exact_quotient(n, d)
    return Quotient(n, d) if whole is None else whole


def _parts(number: Dim | Quotient | float) -> tuple[Dim, int]:
    if isinstance(number, Quotient):
        return number.numerator, number.denominator
    if not isinstance(number, float):
        return number, 1
    if not math.isfinite(number):
        raise Undecided
    return number.as_integer_ratio()


def _rounded(rounding: str, number: Dim | Quotient) -> Dim:
    numerator, denominator = _parts(number)
    if rounding == "trunc" and denominator > 1:
        rounding = "floor" if _less_equal(0, numerator) else "ceil"
    return (numerator + (denominator - 1 if rounding == "ceil" else 0)) // denominator
