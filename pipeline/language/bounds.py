"""Proves a stage safe: every access inside its tensor, no division by a zero index, no index overflow.

A claim is tried by intervals, then by inequalities under its guards, and last by going through every value
of the few axes involved, which is exact and finds the range to report. Conditions on data prove nothing,
and nor do those on a function that the kernel only approximates.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.base import affine, limits
from pipeline.base.dtypes import BOOL, INDEX, is_float
from pipeline.base.expr import (
    TRUE,
    Binary,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    conjunction,
    conjuncts,
    loads,
    map_operands,
    operands,
    variables,
    walk,
)
from pipeline.language.inequalities import contradictory
from pipeline.language.operator import Input, Stage
from pipeline.language.reference.pointwise import Evaluator, tiles

_MOST_WORK = 1 << 29  # points times operations, for going through the points one by one
_TILE_POINTS = 1 << 18
_APPROXIMATED = ("exp", "log", "tanh", "erf", "pow")


@dataclass(frozen=True)
class Fault:
    node: Expr
    problem: str  # continues a sentence that starts with the node's text


def _is_division(node: Expr) -> bool:
    return isinstance(node, Binary) and node.op in ("floordiv", "mod") and not is_float(node.dtype)


def can_fail(expr: Expr) -> bool:
    """Whether the expression holds a gather, or a division by something that may be zero."""
    return any(
        isinstance(node, Checked) or (_is_division(node) and not isinstance(operands(node)[1], Const))
        for node in walk(expr)
    )


def find_fault(stage: Stage, tensors: Mapping[str, Input | Stage]) -> Fault | None:
    prover = _Prover({axis.name: axis.extent for axis in stage.axes + stage.reduce_axes})
    for node, guards in _guarded_nodes(stage.body, ()):
        if isinstance(node, Load):
            problem = prover.access_problem(node, tensors[node.tensor].shape, guards)
        else:
            problem = prover.arithmetic_problem(node, guards)
        if problem:
            return Fault(node, problem)
    return None


def _guarded_nodes(expr: Expr, guards: tuple[Expr, ...]) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """Every node, operands first, with the conditions that hold where it is evaluated."""
    match expr:
        case Select(test, a, b):
            parts = [(test, guards), (a, (*guards, test)), (b, (*guards, Unary("not", test, BOOL)))]
        case Binary("and" | "or" as op, a, b):
            parts = [(a, guards), (b, (*guards, a if op == "and" else Unary("not", a, BOOL)))]
        case _:
            parts = [(operand, guards) for operand in operands(expr)]
    for part, known in parts:
        yield from _guarded_nodes(part, known)
    yield expr, guards


def without_data(condition: Expr, holds: bool) -> Expr:
    """A condition on axes alone that is true wherever this one may have that truth value."""
    match condition:
        case Unary("not", a):
            return without_data(a, not holds)
        case Binary("and" | "or" as op, a, b):
            joined = "and" if (op == "and") == holds else "or"
            return Binary(joined, without_data(a, holds), without_data(b, holds), BOOL)
    if any(isinstance(node, Load) or getattr(node, "op", "") in _APPROXIMATED for node in walk(condition)):
        return TRUE
    return condition if holds else Unary("not", condition, BOOL)


def _as_computed(expr: Expr) -> Expr:
    """Round each float32 operation as a kernel does. The evaluator by itself keeps float64's digits."""
    expr = map_operands(expr, _as_computed)
    return Cast(expr, expr.dtype) if isinstance(expr, Binary | Unary) and expr.dtype == "float32" else expr


def related_conditions(conditions: list[Expr], names: set[str]) -> tuple[list[Expr], set[str]]:
    """The conditions that bear on these axes, directly or through others, and all of their axes."""
    mentioned = [variables(condition) for condition in conditions]
    while (wider := names.union(*(found for found in mentioned if found & names))) != names:
        names = wider
    return [condition for condition, found in zip(conditions, mentioned, strict=True) if found & names], names


class _Prover:
    def __init__(self, extents: Mapping[str, int]) -> None:
        self.extents = extents
        self.ranges: affine.Ranges = {name: (0, extent - 1) for name, extent in extents.items()}

    def access_problem(self, load: Load, shape: tuple[int, ...], guards: Sequence[Expr]) -> str | None:
        for position, (index, extent) in enumerate(zip(load.indices, shape, strict=True)):
            index = index.a if isinstance(index, Checked) else index
            low, high = affine.bounds(index, self.ranges)
            if loads(index) or (low >= 0 and high < extent):
                continue
            below, above = (
                Binary("lt", index, Const(0, INDEX), BOOL),
                Binary("le", Const(extent, INDEX), index, BOOL),
            )
            if found := self.reach(index, Binary("or", below, above, BOOL), guards):
                wraps = " A negative index does not wrap." if found[0] < 0 else ""
                return (
                    f"can leave '{load.tensor}': its index in dimension {position} ranges from {found[0]} to "
                    f"{found[1]}, and only 0 to {extent - 1} exist.{wraps} Mend the extents, or guard it: "
                    "'x if condition else 0'."
                )
        return None

    def arithmetic_problem(self, node: Expr, guards: Sequence[Expr]) -> str | None:
        if not isinstance(node, Binary):
            return None
        if _is_division(node) and not loads(node.b):
            low, high = affine.bounds(node.b, self.ranges)
            is_zero = Binary("eq", node.b, Const(0, node.dtype), BOOL)
            if low <= 0 <= high and self.reach(node.b, is_zero, guards):
                return "can divide by zero. Guard it with a condition."
        if node.dtype == INDEX and node.op in ("add", "sub", "mul") and self.overflows(node):
            return "can pass the limit on arithmetic on axes, 2**62. For wrapping, cast first: uint64(i)."
        return None

    def overflows(self, node: Binary) -> bool:
        """Lowering takes such arithmetic apart as if it never wrapped, so no guard excuses it."""
        low, high = affine.bounds(node, self.ranges)
        if max(-low, high) <= limits.INDEX_MAGNITUDE or loads(node):
            return False
        unwrapped = Binary(node.op, Cast(node.a, "float64"), Cast(node.b, "float64"), "float64")
        limit = Const(float(limits.INDEX_MAGNITUDE), "float64")
        return bool(self.reach(node, Binary("le", limit, Unary("abs", unwrapped, "float64"), BOOL), ()))

    def reach(self, value: Expr, bad: Expr, guards: Sequence[Expr]) -> affine.Interval | None:
        """None if `bad` never holds under the guards; else the range of the value."""
        known = [part for guard in guards for part in conjuncts(without_data(guard, True))]
        related, names = related_conditions(known, variables(value))
        if contradictory([bad, *related], self.ranges) or contradictory(known, self.ranges):
            return None
        extents = {name: extent for name, extent in self.extents.items() if name in names}
        operations = sum(1 for expr in (bad, *related) for _ in walk(expr))
        if math.prod(extents.values()) * operations > _MOST_WORK:
            return affine.bounds(value, self.ranges)
        ends: list[int] = []
        happens = False
        computed = [_as_computed(expr) for expr in (conjunction(related), value, bad)]
        for tile in tiles(extents, [names], _TILE_POINTS):
            evaluator = Evaluator({}, tile, bounded=False)
            live, values, hits = np.broadcast_arrays(*map(evaluator.unchecked, computed))
            if live.any():
                ends += [int(values[live].min()), int(values[live].max())]
                happens |= bool(hits[live].any())
        return (min(ends), max(ends)) if happens else None
