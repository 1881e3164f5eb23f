"""Recognise a product of activations and quantised weights, and bring it to one form.

The form has one reduction axis, the *terms*, and one axis of *columns*, which indexes only the weights. A
formula with more axes, as a graph's passes often leave it, has them merged:

    Y[i, j, l] = sum(X[i, 32 * b + k] * D[j, l, b, k] for b in range(8) for k in range(32))
        ->    Y.merged[i, j] = sum(X[i, b] * D[j // 2, j % 2, b // 32, b % 32] for b in range(256))
              Y[i, j, l] = Y.merged[i, 2 * j + l]
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile

from pipeline.base.affine import Ranges
from pipeline.base.dtypes import INDEX
from pipeline.base.errors import Illegal
from pipeline.base.expr import Binary, Const, Expr, Load, Var, loads, map_operands, variables
from pipeline.language.bounds import can_fail
from pipeline.language.editing import load_of, product
from pipeline.language.linear.forms import position
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.ragged import split_filters
from pipeline.language.structure import substituted
from pipeline.schedule.rewrites.codes import FLOAT, Weight, is_same_in_block, match_weight

_MOST_COPIES = 16  # of stages in one weight
_WHOLE_PANELS = 32  # An axis of a multiple of this many columns fills its panels without its neighbours.


@dataclass(frozen=True)
class QuantizedSum:
    """A sum of `activation * weight` over the terms where the `conditions` hold.

    `stage` has the merged axes. If columns were merged, `unmerged` gives the result its own axes again.
    """

    stage: Stage
    unmerged: Stage | None
    activation: Expr
    weight: Weight
    conditions: Sequence[Expr]
    columns: Axis
    ranges: Ranges

    @property
    def terms(self) -> Axis:
        return self.stage.reduce_axes[0]


def match_sum(operator: Operator, stage: Stage, block: int) -> QuantizedSum:
    """Take apart a product whose weights are quantised in blocks of `block` terms, or raise `Illegal`."""
    if stage.combiner != "sum" or stage.body.dtype != FLOAT or any(x.limit for x in stage.reduce_axes):
        raise Illegal(f"'{stage.name}' is not a sum of a fixed length in float32.")
    conditions, term = split_filters(stage)
    if any(loads(x) or variables(x) - {axis.name for axis in stage.reduce_axes} for x in conditions):
        raise Illegal("a condition on the terms may depend only on the reduction loops.")
    activation, value, columns = _split_term(operator, stage, term)
    terms, point = _merged(stage.reduce_axes)
    column, column_point = _merged(columns)
    value, activation, *conditions = (
        substituted(x, point | column_point) for x in (value, activation, *conditions)
    )
    axes = tuple(column if x.name == column.name else x for x in stage.axes if x not in columns[1:])
    merged, unmerged = replace(stage, axes=axes, reduce_axes=(terms,)), None
    if len(columns) > 1:
        merged = replace(merged, name=f"{stage.name}.merged", dtype=FLOAT)
        index: Expr = Var(column.name)
        for axis in columns[1:]:
            index = position(index, axis.extent, Var(axis.name))
        body = substituted(load_of(merged), {column.name: index})
        unmerged = replace(stage, body=body, reduce_axes=(), combiner=None)
    ranges: Ranges = {axis.name: (0, axis.extent - 1) for axis in (*axes, terms)}
    weight = match_weight(value, ranges, lambda part: is_same_in_block(part, terms.name, block))
    if not weight or terms.name not in variables(weight.code):
        raise Illegal(f"the weights are not integers of at most 8 bits with one scale for {block} terms.")
    return QuantizedSum(merged, unmerged, activation, weight, conditions, column, ranges)


def _split_term(operator: Operator, stage: Stage, term: Expr) -> tuple[Expr, Expr, list[Axis]]:
    """Return the activation and the weight that a sum's term multiplies, and the axes of the columns."""
    constants = {tensor.name for tensor in operator.inputs if tensor.constant}
    for each in operator.stages:
        if each.reads <= constants:
            constants.add(each.name)
    every = _factors(term)
    varying = [x for x in every if any(load.tensor not in constants for load in loads(x))]
    rows = {name for factor in varying for name in variables(factor)}
    longer = [axis for axis in reversed(stage.axes) if axis.extent > 1]
    columns = list(takewhile(lambda axis: axis.name not in rows and not axis.limit, longer))[::-1]
    if columns and columns[-1].extent % _WHOLE_PANELS == 0:
        columns = columns[-1:]
    # A constant factor that no column indexes, such as a norm's gain, belongs to the activations.
    own = [x for x in every if any(axis.name in variables(x) for axis in columns)]
    if not varying or not own:
        raise Illegal("the term must multiply data by constant weights, which alone the last axis indexes.")
    value = _expanded(operator, product(own), count())
    if can_fail(value) or variables(value) - {x.name for x in stage.axes + stage.reduce_axes if not x.limit}:
        raise Illegal("the weights depend on run-time sizes, or on indices from data.")
    return product(x for x in every if x not in own), value, columns


def _factors(term: Expr) -> list[Expr]:
    match term:
        case Binary("mul", a, b):
            return _factors(a) + _factors(b)
        case Binary("div", a, b):
            return [*_factors(a), Binary("div", Const(1.0, FLOAT), b, FLOAT)]
    return [term]


def _merged(axes: Sequence[Axis]) -> tuple[Axis, dict[str, Expr]]:
    """Return one axis that runs over all the axes, named after the first, and their values along it."""
    whole = Axis(axes[0].name, math.prod(axis.extent for axis in axes))
    values: dict[str, Expr] = {}
    outside = whole.extent
    for axis in axes:
        stride, value = outside // axis.extent, Var(whole.name)
        quotient = Binary("floordiv", value, Const(stride, INDEX), INDEX) if stride > 1 else value
        digit = Binary("mod", quotient, Const(axis.extent, INDEX), INDEX)
        values[axis.name] = (
            Const(0, INDEX) if axis.extent == 1 else digit if outside < whole.extent else quotient
        )
        outside = stride
    return whole, values


def _expanded(operator: Operator, expr: Expr, copies: Iterator[int]) -> Expr:
    """Return the expression with the formulas of element-wise stages in the place of their loads."""
    expr = map_operands(expr, lambda operand: _expanded(operator, operand, copies))
    stage = operator.tensors[expr.tensor] if isinstance(expr, Load) else None
    if not isinstance(expr, Load) or not isinstance(stage, Stage) or stage.combiner or any(stage.limits):
        return expr
    if next(copies) > _MOST_COPIES or stage.dtype != stage.body.dtype:
        return expr
    point = {axis.name: index for axis, index in zip(stage.axes, expr.indices, strict=True)}
    return substituted(_expanded(operator, stage.body, copies), point)
