"""Proves that a stage's index arithmetic never leaves a tensor, divides by zero or overflows.

Each claim is tried in three ways: by interval arithmetic, by linear inequalities under the node's guards, and
by enumerating every value of the few axes and sizes involved. The last way is exact, and finds the range
that an error reports. A condition proves nothing if it reads data or calls a function that kernels only
approximate.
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
    Var,
    conjunction,
    conjuncts,
    loads,
    map_operands,
    operands,
    variables,
    walk,
)
from pipeline.base.functions import BUILTINS
from pipeline.base.notation import format_expr
from pipeline.base.powers import expand_reciprocal_power
from pipeline.language.inequalities import contradictory
from pipeline.language.operator import Axis, Input, Size, Stage, dimensions, limit_guards, size_ranges
from pipeline.language.reference.pointwise import Evaluator, tiles

_MOST_WORK = 1 << 29  # the limit on points times operations in an enumeration
_TILE_POINTS = 1 << 18


@dataclass(frozen=True)
class Fault:
    node: Expr
    problem: str  # continues a sentence that starts with the node's text


def _is_division(node: Expr) -> bool:
    return isinstance(node, Binary) and node.op in ("floordiv", "mod") and not is_float(node.dtype)


def _is_approximated(node: Expr) -> bool:
    node = expand_reciprocal_power(node)
    builtin = BUILTINS.get(node.op) if isinstance(node, Binary | Unary) else None
    return builtin is not None and is_float(node.dtype) and not builtin.exact


def can_fail(expr: Expr) -> bool:
    """Return whether the expression has a run-time index check, or may divide an integer by zero.

    Such an expression can fail at run time, so it must stay under its guards.
    """
    return any(
        isinstance(node, Checked) or (_is_division(node) and not is_nonzero(operands(node)[1]))
        for node in walk(expr)
    )


def is_nonzero(divisor: Expr) -> bool:
    """Return whether the divisor is a nonzero constant, or is positive by its form, as `max(N, 1)` is."""
    return bool(divisor.value) if isinstance(divisor, Const) else affine.bounds(divisor, {})[0] > 0


def find_fault(
    stage: Stage, tensors: Mapping[str, Input | Stage], sizes: Sequence[Size] = ()
) -> Fault | None:
    """Return the stage's first possible out-of-bounds access, division by zero or index overflow, or None."""
    axes = stage.axes + stage.reduce_axes
    prover = _Prover({axis.name: axis.extent for axis in axes}, sizes)
    for node, guards in guarded_nodes(stage.body, tuple(limit_guards(axes))):
        if isinstance(node, Load):
            problem = prover.access_problem(node, dimensions(tensors[node.tensor]), guards)
        else:
            problem = prover.arithmetic_problem(node, guards)
        if problem:
            return Fault(node, problem)
    return None


def is_inside(
    index: Expr, extent: Expr, axes: Sequence[Axis], guards: Sequence[Expr], sizes: Sequence[Size]
) -> bool:
    """Return whether `0 <= index < extent` is proved wherever the guards hold.

    The index must have no loads.
    """
    prover = _Prover({axis.name: axis.extent for axis in axes}, sizes)
    return not prover.access_problem(Load("", (index,), INDEX), [extent], [*limit_guards(axes), *guards])


def guarded_nodes(expr: Expr, guards: tuple[Expr, ...]) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """Yield every node, operands first, with the conditions that hold where it is evaluated."""
    match expr:
        case Select(test, a, b):
            parts = [(test, guards), (a, (*guards, test)), (b, (*guards, Unary("not", test, BOOL)))]
        case Binary("and" | "or" as op, a, b):
            parts = [(a, guards), (b, (*guards, a if op == "and" else Unary("not", a, BOOL)))]
        case _:
            parts = [(operand, guards) for operand in operands(expr)]
    for part, known in parts:
        yield from guarded_nodes(part, known)
    yield expr, guards


def without_data(condition: Expr, holds: bool) -> Expr:
    """Weaken `condition == holds` to a condition on axes alone, by assuming that tests on data may pass.

    With `holds` true, `i < 4 and X[i] > 0` gives the equivalent of `i < 4`.
    """
    match condition:
        case Unary("not", a):
            return without_data(a, not holds)
        case Binary("and" | "or" as op, a, b):
            joined = "and" if (op == "and") == holds else "or"
            return Binary(joined, without_data(a, holds), without_data(b, holds), BOOL)
    if any(isinstance(node, Load) or _is_approximated(node) for node in walk(condition)):
        return TRUE
    return condition if holds else Unary("not", condition, BOOL)


def _as_computed(expr: Expr) -> Expr:
    """Wrap each `float32` operation in a cast, so that the float64 evaluator rounds as a kernel does."""
    expr = map_operands(expand_reciprocal_power(expr), _as_computed)
    return Cast(expr, expr.dtype) if isinstance(expr, Binary | Unary) and expr.dtype == "float32" else expr


def related_conditions(conditions: list[Expr], names: set[str]) -> tuple[list[Expr], set[str]]:
    """Return the conditions that are linked to the named variables, directly or through shared variables.

    Also return `names`, extended by every variable of those conditions.
    """
    mentioned = [variables(condition) for condition in conditions]
    while (wider := names.union(*(found for found in mentioned if found & names))) != names:
        names = wider
    return [condition for condition, found in zip(conditions, mentioned, strict=True) if found & names], names


def _existing(extent: Expr) -> str:
    if not isinstance(extent, Const):
        return f"must stay below {format_expr(extent)} at every size"
    return f"only 0 to {extent.value - 1} exist" if extent.value else "that dimension is empty"


class _Prover:
    def __init__(self, extents: Mapping[str, int], sizes: Sequence[Size]) -> None:
        self.sizes = size_ranges(sizes)
        self.ranges = self.sizes | {name: (0, extent - 1) for name, extent in extents.items()}

    def access_problem(self, load: Load, shape: Sequence[Expr], guards: Sequence[Expr]) -> str | None:
        for position, (index, extent) in enumerate(zip(load.indices, shape, strict=True)):
            if isinstance(index, Checked) and not any(is_float(part.dtype) for part in walk(index)):
                continue
            index = index.a if isinstance(index, Checked) else index
            low, high = affine.bounds(index, self.ranges)
            above = Binary("le", extent, index, BOOL)
            if loads(index) or (low >= 0 and high < affine.bounds(extent, self.ranges)[0]):
                continue
            if isinstance(index, Var) and low >= 0 and Binary("lt", index, extent, BOOL) in guards:
                continue
            outside = Binary("or", Binary("lt", index, Const(0, INDEX), BOOL), above, BOOL)
            if found := self.range_if_violated(index, outside, guards):
                wraps = " A negative index does not wrap." if found[0] < 0 else ""
                return (
                    f"can leave '{load.tensor}': its index in dimension {position} ranges from {found[0]} to "
                    f"{found[1]}, and {_existing(extent)}.{wraps} Fix the extents, or guard it: "
                    "'x if condition else 0'."
                )
        return None

    def arithmetic_problem(self, node: Expr, guards: Sequence[Expr]) -> str | None:
        if not isinstance(node, Binary):
            return None
        if _is_division(node) and not loads(node.b):
            low, high = affine.bounds(node.b, self.ranges)
            is_zero = Binary("eq", node.b, Const(0, node.dtype), BOOL)
            if low <= 0 <= high and self.range_if_violated(node.b, is_zero, guards):
                return "can divide by zero. Guard it with a condition."
        if node.dtype == INDEX and node.op in ("add", "sub", "mul") and self.overflows(node):
            return "can pass the limit on arithmetic on axes, 2**62. For wrapping, cast first: uint64(i)."
        return None

    def overflows(self, node: Binary) -> bool:
        """Return whether the index arithmetic in `node` may exceed 2**62 in magnitude.

        Guards are ignored here, because lowering rearranges index arithmetic as if it never wrapped.
        """
        low, high = affine.bounds(node, self.ranges)
        if max(-low, high) <= limits.INDEX_MAGNITUDE or loads(node):
            return False
        unwrapped = Binary(node.op, Cast(node.a, "float64"), Cast(node.b, "float64"), "float64")
        limit = Const(float(limits.INDEX_MAGNITUDE), "float64")
        return bool(
            self.range_if_violated(node, Binary("le", limit, Unary("abs", unwrapped, "float64"), BOOL), ())
        )

    def range_if_violated(self, value: Expr, bad: Expr, guards: Sequence[Expr]) -> affine.Interval | None:
        """Return None if the condition `bad` can never hold under the guards.

        Otherwise return the range of `value` under the guards, for the error message.
        """
        known = [part for guard in guards for part in conjuncts(without_data(guard, True))]
        related, names = related_conditions(known, variables(value) | variables(bad))
        if any(contradictory(case, self.ranges, self.sizes.keys()) for case in ([bad, *related], known)):
            return None
        starts = {name: self.ranges[name][0] for name in sorted(names)}
        extents = {name: self.ranges[name][1] - start + 1 for name, start in starts.items()}
        operations = sum(1 for expr in (bad, *related) for _ in walk(expr))
        if math.prod(extents.values()) * operations > _MOST_WORK:
            return affine.bounds(value, self.ranges)
        ends: list[int] = []
        violated = False
        computed = [_as_computed(expr) for expr in (conjunction(related), value, bad)]
        for tile in tiles(extents, [names], _TILE_POINTS):
            points = {name: range(starts[name] + r.start, starts[name] + r.stop) for name, r in tile.items()}
            evaluator = Evaluator({}, points, bounded=False)
            live, values, hits = np.broadcast_arrays(*map(evaluator.unchecked, computed))
            if live.any():
                ends += [int(values[live].min()), int(values[live].max())]
                violated |= bool(hits[live].any())
        return (min(ends), max(ends)) if violated else None
