"""Shorten the axes of an in-place output to the window of elements that may change.

    Out[t:T, d:D] = New[d] if t == Pos else Cache[t, d]

can change only one row, so its stage is built with one value of `t`, and with `start = clamp(Pos, 0, T - 1)`:

    Out[start + t, d] = New[d] if start + t == Pos else Cache[start + t, d]

The formula keeps its condition, so a window only has to contain the changes. The schedule applies to the
shorter axes, as it does to a stage that is computed over part of its region.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import INDEX, is_float
from pipeline.base.expr import (
    Atom,
    Binary,
    Cast,
    Const,
    Constraint,
    Expr,
    Index,
    Load,
    Unary,
    Var,
    conjuncts,
    loads,
    variables,
)
from pipeline.language.bounds import can_fail
from pipeline.language.operator import Axis, Operator, Stage, dimensions, size_ranges
from pipeline.language.structure import substituted
from pipeline.lowering.inplace.stores import split_change
from pipeline.lowering.ir.simplify import Simplifier, combined

_SIGNED = ("int32", INDEX)  # the types whose sums are read as sums of integers


@dataclass(frozen=True)
class Window:
    """The part of an in-place output that may change.

    `stage` has the shortened axes. `positions` maps each of those axes to the output's index along it.
    """

    stage: Stage
    positions: Mapping[str, Index]


def find_window(stage: Stage, source: str, operator: Operator) -> Window:
    """Find the part of an in-place output that may differ from `source`, the input that it overwrites.

    `stage` computes the output, and must not be a reduction.
    """
    ranges = size_ranges(operator.sizes)
    ranges.update((axis.name, (0, axis.extent - 1)) for axis in stage.axes)
    single = {axis.name: affine.ZERO for axis in stage.axes if axis.extent == 1}
    simplify = Simplifier(single, ranges)
    old = Load(source, tuple(simplify.index(Var(axis.name)) for axis in stage.axes), stage.dtype)
    changes, _ = split_change(simplify(stage.body), old)
    forms = [
        form
        for condition in conjuncts(changes)
        if not can_fail(condition) and all(_is_always_inside(x, stage, operator) for x in loads(condition))
        for form in _nonnegative_forms(condition)
    ]
    axes, positions = {axis.name: axis for axis in stage.axes}, dict[str, Index]()
    for axis in stage.axes:
        # The start of a window may depend only on axes that keep their whole length.
        independent = [form for form in forms if variables(form).isdisjoint(positions)]
        if any(axis.name in variables(position) for position in positions.values()):
            continue
        if found := _axis_window(axis, independent, set(axes), ranges):
            axes[axis.name], start = found
            positions[axis.name] = affine.add(affine.variable(axis.name), start)
    return Window(
        replace(stage, axes=tuple(axes.values()), body=substituted(stage.body, positions)), positions
    )


def _is_always_inside(load: Load, stage: Stage, operator: Operator) -> bool:
    """Return whether the load is within its tensor at every point of the stage, with no guard."""
    counts: dict[Expr, Expr] = {affine.variable(axis.name): axis.count for axis in stage.axes}
    return all(
        counts.get(index) == count or (index == affine.ZERO and isinstance(count, Const) and count.value > 0)
        for index, count in zip(load.indices, dimensions(operator.tensors[load.tensor]), strict=True)
    )


def _nonnegative_forms(condition: Expr) -> Iterator[Index]:
    """Yield affine forms that are `>= 0` wherever the condition holds: `a < b` gives `b - a - 1`."""
    match condition:
        case Constraint(index, equality):
            yield from (index, affine.scale(index, -1)) if equality else (index,)
        case Binary("lt" | "le" | "eq" as op, a, b) if not is_float(a.dtype):
            difference = affine.add(_linear(b), _linear(a), -1)
            yield from _nonnegative_forms(Constraint(affine.shift(difference, -(op == "lt")), op == "eq"))
        case Unary("not", Binary("lt" | "le" | "ne" as op, a, b, dtype)):
            yield from _nonnegative_forms(Binary({"lt": "le", "le": "lt", "ne": "eq"}[op], b, a, dtype))


def _linear(expr: Expr) -> Index:
    """Convert an integer expression to an affine form, expanding even sums with a load, as `P[0] + 1`."""
    match expr:
        case Const(value):
            return affine.constant(int(value))
        case Index(terms, offset):
            parts = (
                (_linear(term.expr) if isinstance(term, Atom) else affine.variable(term), weight)
                for term, weight in terms
            )
            return affine.combine(parts, offset)
        case Cast(a, dtype) if dtype in _SIGNED and (
            a.dtype == "int32" or (a.dtype == INDEX and not loads(a))
        ):
            return _linear(a)
        case Binary("add" | "sub" as op, a, b, dtype) if dtype in _SIGNED and not (loads(a) and loads(b)):
            return affine.add(_linear(a), _linear(b), 1 if op == "add" else -1)
    return affine.opaque(expr if expr.dtype == INDEX else Cast(expr, INDEX))


def _axis_window(axis: Axis, forms: list[Index], axes: set[str], ranges: Ranges) -> tuple[Axis, Index] | None:
    """Narrow an axis to the values that the inequalities `form >= 0` allow.

    Return the shorter axis and its start offset, or None if they do not bound it. `axes` names all of the
    stage's axes.
    """
    own, length = affine.variable(axis.name), Simplifier({}, ranges).index(axis.count)
    smaller, larger = (partial(combined, op, ranges=ranges) for op in ("min", "max"))
    firsts = [affine.add(own, form, -1) for form in forms if affine.stride(form, axis.name) == 1]
    lasts = [affine.add(own, form) for form in forms if affine.stride(form, axis.name) == -1]
    for first, last in itertools.product(firsts, lasts):
        width = affine.shift(affine.add(last, first, -1), 1)
        if not affine.reads_data(width) and variables(width).isdisjoint(axes):
            count = smaller(width, length)
            start = larger(smaller(first, affine.add(length, count, -1)), affine.ZERO)
            return _with_count(axis, count, ranges), start
    firsts, lasts = ([end for end in ends if variables(end).isdisjoint(axes)] for ends in (firsts, lasts))
    if not firsts and not lasts:
        return None
    # Each end is clamped to the axis before the two are subtracted, so that no value of an input overflows.
    start = smaller(reduce(larger, firsts, affine.ZERO), length)
    final = larger(reduce(smaller, lasts, affine.shift(length, -1)), affine.constant(-1))
    return _with_count(axis, affine.shift(affine.add(final, start, -1), 1), ranges), start


def _with_count(axis: Axis, count: Index, ranges: Ranges) -> Axis:
    extent = min(max(affine.bounds(count, ranges)[1], 1), axis.extent)
    return Axis(axis.name, extent, None if count == affine.constant(extent) else count)
