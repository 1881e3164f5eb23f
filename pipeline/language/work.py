"""Counts the arithmetic operations (FLOPs) that an operator's formula requires."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np

from pipeline.base.dtypes import BOOL
from pipeline.base.expr import (
    Binary,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    conjunction,
    conjuncts,
    loads,
    operands,
    variables,
)
from pipeline.language.bounds import related_conditions, without_data
from pipeline.language.contraction import in_cheapest_order
from pipeline.language.demand import add_filters, needed_ends
from pipeline.language.linear import Sweep, linearized
from pipeline.language.operator import Operator, Stage, limit_guards
from pipeline.language.reference.pointwise import Evaluator, tiles
from pipeline.language.sizes import at_sizes
from pipeline.language.typical import typical_counts

_MOST_POINTS = 1 << 26  # a condition over more than this is taken to keep every term
_TILE_POINTS = 1 << 18


@lru_cache(maxsize=256)
def flops(op: Operator) -> int:
    """Count the operator's arithmetic operations on tensor data, at its typical run-time sizes.

    A function counts as one operation. Indices, conditions and casts count as none, and neither do the terms
    that a condition on axes leaves out of a reduction.
    A scatter or a running reduction counts each term once, and one sum of three or more tensors counts in
    its cheapest order. A bound from data leaves out the terms beyond it, for the inputs that kernels are
    timed on.
    """
    op = linearized(add_filters(in_cheapest_order(at_sizes(op))), exact=False)
    ends = needed_ends(op.tensors, op.outputs, ())
    total = Fraction(0)
    for stage in op.stages:
        loops = stage.loops if isinstance(stage, Sweep) else stage
        counts = typical_counts(loops, op.tensors, (), ends.get(stage.name))
        share = math.prod(
            counts[x.name] / x.extent for x in loops.axes + loops.reduce_axes if x.name in counts
        )
        total += _terms(loops) * share * (_operations(loops.body) + bool(loops.combiner))
    return round(total)


def _operations(expr: Expr) -> int:
    if isinstance(expr, Load) or expr.dtype == BOOL or not loads(expr):
        return 0
    if isinstance(expr, Select):
        return max(_operations(expr.a), _operations(expr.b))
    return isinstance(expr, Binary | Unary) + sum(map(_operations, dict.fromkeys(operands(expr))))


def _terms(stage: Stage) -> int:
    conditions = limit_guards(stage.axes + stage.reduce_axes)
    body = stage.body
    while stage.combiner and isinstance(body, Select) and isinstance(body.b, Const):
        conditions += filter(variables, conjuncts(without_data(body.condition, True)))
        body = body.a
    terms = Fraction(stage.iterations)
    while conditions:
        group, names = related_conditions(conditions, variables(conditions[0]))
        conditions = [condition for condition in conditions if condition not in group]
        extents = {axis.name: axis.extent for axis in stage.axes + stage.reduce_axes if axis.name in names}
        terms *= _share(conjunction(group), extents)
    return int(terms)


def _share(condition: Expr, extents: dict[str, int]) -> Fraction:
    """Return the fraction of the iteration space `extents` in which the condition holds."""
    points = math.prod(extents.values())
    if points > _MOST_POINTS:
        return Fraction(1)
    evaluators = (Evaluator({}, tile, bounded=False) for tile in tiles(extents, [extents], _TILE_POINTS))
    return Fraction(sum(int(np.count_nonzero(each.unchecked(condition))) for each in evaluators), points)
