"""The rewrites of a filter's taps, which are the terms of a short reduction.

`separate_filter` turns a separable window, such as a box filter or a dilation, into two passes:

    Y[y, x] = max(X[y + r, x + s] for r for s)    ->    Y.pass1[y, x] = max(X[y + r, x] for r)
                                                        Y[y, x] = max(Y.pass1[y, x + s] for s)

`expand_reduction` writes out the taps, so that the stage becomes element-wise:

    Y[x] = sum(X[x + r] * W[r] for r in range(3))    ->    Y[x] = X[x] * W[0] + X[x + 1] * W[1] + ...

Both spellings of a filter then get the same schedules. The stage can also be inlined, and narrowed.
"""

import itertools
import math
from dataclasses import replace
from functools import reduce

from pipeline.base.dtypes import INDEX, is_float
from pipeline.base.errors import Illegal
from pipeline.base.expr import (
    Binary,
    Const,
    Expr,
    Load,
    Select,
    Var,
    conjunction,
    height,
    map_operands,
    variables,
)
from pipeline.base.limits import EXPRESSION_DEPTH
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.demand import implied_filters
from pipeline.language.editing import factors, product, replace_stages, unused_name
from pipeline.language.online import Online
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.padding import counted_terms
from pipeline.language.ragged import ranges_of, split_filters, with_filters
from pipeline.language.structure import substituted
from pipeline.schedule.reduction import OPERATIONS

MOST_TERMS = 1024
_LONGEST_CHAIN = 12  # More terms are combined in groups, which keeps the expression shallow.


def has_constant_taps(operator: Operator, stage: Stage) -> bool:
    """Return whether the loops of a reduction are plain, and no run-time size or data ends them."""
    varies = isinstance(stage, Online) or any(axis.limit for axis in stage.reduce_axes) or ranges_of(stage)
    return not varies and stage.name not in implied_filters(operator)


def separate_filter(operator: Operator, stage: Stage, loop: str) -> Operator:
    first = tuple(axis for axis in stage.reduce_axes if axis.name == loop)
    rest = tuple(axis for axis in stage.reduce_axes if axis.name != loop)
    if not first or not rest:
        raise Illegal(f"`loop` must be one of several reduction loops of '{stage.name}'.")
    if can_fail(stage.body) or not has_constant_taps(operator, stage):
        raise Illegal(f"the window of '{stage.name}' is not constant.")
    later = {axis.name for axis in rest}
    conditions, term = split_filters(stage)
    parts = factors(term) if stage.combiner == "sum" else [term]
    weights = [x for x in parts if variables(x) & later and loop not in variables(x)]
    early = [x for x in conditions if loop in variables(x)]
    pads = counted_terms(stage, {each.name: each for each in operator.stages})
    if len(weights) == len(parts) or (weights and is_float(term.dtype) and (early or pads)):
        raise Illegal(f"the weights of '{stage.name}' cannot be applied after the sum over '{loop}'.")
    body = with_filters(stage, early, product(x for x in parts if x not in weights))
    body, shifts = _without_shifts(operator, stage, body, later)
    axes = tuple(shifts[axis.name][1] if axis.name in shifts else axis for axis in stage.axes)
    new = Stage(unused_name(f"{stage.name}.pass", operator), axes, body, body.dtype, first, stage.combiner)
    if find_fault(new, operator.tensors, operator.sizes):
        raise Illegal(f"the first pass of '{stage.name}' would read outside a tensor.")
    indices = tuple(shifts[x.name][0] if x.name in shifts else Var(x.name) for x in axes)
    term = product([*weights, Load(new.name, indices, new.dtype)])
    body = with_filters(stage, [x for x in conditions if x not in early], term)
    return replace_stages(operator, {stage.name: [new, replace(stage, body=body, reduce_axes=rest)]})


def _without_shifts(
    operator: Operator, stage: Stage, term: Expr, loops: set[str]
) -> tuple[Expr, dict[str, tuple[Expr, Axis]]]:
    """Replace each index such as `x + s`, where `s` is one of `loops`, by an axis `x` over its dimension.

    Return the new term and, by name, each such axis with the index that it replaces.
    """
    own, window = ({axis.name for axis in axes} for axes in (stage.axes, stage.reduce_axes))
    shifts: dict[str, tuple[Expr, Axis]] = {}
    kept: set[str] = set()  # the variables that are used outside the replaced indices

    def index_of(load: Load, dim: int) -> Expr:
        index, source = load.indices[dim], operator.tensors[load.tensor]
        moved, taps = variables(index) & own, variables(index) & window
        if len(moved) == 1 and taps and taps <= loops:
            axis = Axis(min(moved), source.shape[dim], source.limits[dim])
            if shifts.setdefault(axis.name, (index, axis)) == (index, axis):
                return Var(axis.name)
        kept.update(variables(index))
        return index

    def visit(expr: Expr) -> Expr:
        if isinstance(expr, Load):
            return replace(expr, indices=tuple(index_of(expr, dim) for dim in range(len(expr.indices))))
        if isinstance(expr, Var):
            kept.add(expr.name)
        return map_operands(expr, visit)

    term = visit(term)
    if kept & (loops | shifts.keys()):
        raise Illegal(f"the window of '{stage.name}' is not separable.")
    return term, shifts


def why_not_expandable(operator: Operator, stage: Stage) -> str | None:
    """Return the reason why the stage's terms cannot be written out, or None if they can."""
    if not stage.combiner or isinstance(stage, Online):
        return "is not a plain reduction"
    if not has_constant_taps(operator, stage):
        return "has a number of terms that is not constant"
    if math.prod(axis.extent for axis in stage.reduce_axes) > MOST_TERMS:
        return f"has more than {MOST_TERMS} terms"
    if height(stage.body) + 3 * _LONGEST_CHAIN > EXPRESSION_DEPTH:
        return "has a term that is nested too deeply"
    return None


def expand_reduction(operator: Operator, stage: Stage) -> Operator:
    if reason := why_not_expandable(operator, stage):
        raise Illegal(f"'{stage.name}' {reason}.")
    term, dtype = stage.body, stage.body.dtype
    # A zero of padding adds nothing, even beside an infinite weight.
    if counted := counted_terms(stage, {each.name: each for each in operator.stages}):
        term = Select(conjunction(counted), term, Const(0.0, dtype), dtype)
    names = [axis.name for axis in stage.reduce_axes]
    points = itertools.product(*([Const(n, INDEX) for n in range(x.extent)] for x in stage.reduce_axes))
    terms = [substituted(term, dict(zip(names, point, strict=True))) for point in points]
    body = _combined(OPERATIONS[stage.combiner or ""], terms)
    return replace_stages(operator, {stage.name: [Stage(stage.name, stage.axes, body, stage.dtype)]})


def _combined(op: str, terms: list[Expr]) -> Expr:
    if len(terms) > _LONGEST_CHAIN:
        starts = range(0, len(terms), _LONGEST_CHAIN)
        terms = [_combined(op, terms[start : start + _LONGEST_CHAIN]) for start in starts]
    return reduce(lambda a, b: Binary(op, a, b, a.dtype), terms)
