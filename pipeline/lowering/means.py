"""Compute a mean more accurately when the operator subtracts it from its own data, as a normalisation does.

The subtraction cancels the leading digits, so the rounding errors of the sum become the whole result: 768
copies of 12345.678 minus their mean are not zero. The fix is the "shifted data" method, which adds up the
deviations from a pivot, here the first term:

    S[i] = sum(X[i, j] for j in range(N))          S[i] = p + sum(X[i, j] - p for j in range(N)) / N
    Mean[i] = S[i] / N                       ->    Mean[i] = S[i]

The pivot `p` is zero unless the first and the middle term are finite and nearly equal. So ordinary data,
infinities and NaN give exactly what the formula gives, and an outlier does not become the pivot.

The rewrite keeps every stage's name, axes and readers, so each schedule of the operator still applies.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from pipeline.base.dtypes import BOOL, INDEX, is_float
from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Select, Unary, Var, loads, map_operands, walk
from pipeline.language.linear import linear_stages
from pipeline.language.operator import Operator, Stage
from pipeline.language.structure import substituted
from pipeline.language.symbolic import simplified

_NEARLY_EQUAL = 1 / 16  # as a fraction of the pivot
_RECIPROCAL_TOLERANCE = 1e-6  # for a constant `1 / N` that was rounded to float32


def shift_means(operator: Operator) -> Operator:
    """Improve the accuracy of each mean that is subtracted from its own data, as in layer norm.

    The sum adds up deviations from its first term, which avoids cancellation in the subtraction.
    """
    stages = {stage.name: stage for stage in operator.stages}
    sums = {total.name: total for total in _centering_sums(stages) if _can_shift(total, operator)}
    if not sums:
        return operator
    plain_reads: set[str] = set()

    def read_means(expr: Expr) -> Expr:
        if (read := _as_mean(expr, sums)) is not None:
            return map_operands(read, read_means)
        if isinstance(expr, Load):
            plain_reads.add(expr.tensor)
        return map_operands(expr, read_means)

    # A sum that is also read as a sum must keep its value.
    for stage in operator.stages:
        read_means(stage.body)
    sums = {name: total for name, total in sums.items() if name not in plain_reads}
    readers = (replace(stage, body=read_means(stage.body)) for stage in operator.stages)
    return replace(operator, stages=tuple(_shifted(x) if x.name in sums else x for x in readers))


def _centering_sums(stages: Mapping[str, Stage]) -> Iterator[Stage]:
    """Yield each sum `S` that is used to centre its own data, as in `X[i, j] - S[i] / N`."""
    sums = {
        name: stage for name, stage in stages.items() if stage.combiner == "sum" and is_float(stage.dtype)
    }
    nodes = (node for stage in stages.values() for node in walk(stage.body)) if sums else ()
    for node in nodes:
        if isinstance(node, Binary) and node.op == "sub":
            for data, mean in ((node.a, node.b), (node.b, node.a)):
                read = _as_mean(_definition(mean, stages), sums)
                if read and sums[read.tensor].reads <= {load.tensor for load in loads(data)}:
                    yield sums[read.tensor]


def _definition(expr: Expr, stages: Mapping[str, Stage]) -> Expr:
    """Return the expression that defines a value, looking through casts and element-wise stages."""
    while True:
        if isinstance(expr, Cast):
            expr = expr.a
        elif isinstance(expr, Load) and expr.tensor in stages and not stages[expr.tensor].combiner:
            expr = stages[expr.tensor].body
        else:
            return expr


def _as_mean(expr: Expr, sums: Mapping[str, Stage]) -> Load | None:
    """If `expr` is the mean of one of the `sums`, return its load of that sum, and otherwise None.

    A mean is `S / N`, or a plain `S` whose terms are each divided by `N`, where `N` is the number of terms.
    """
    read, divisor = _quotient(expr)
    if not isinstance(read, Load) or read.tensor not in sums:
        return None
    total = sums[read.tensor]
    if read is expr:
        _, divisor = _quotient(total.body)
    if isinstance(divisor, int | float):
        is_static = not any(axis.limit for axis in total.reduce_axes)
        return (
            read
            if is_static and math.isclose(divisor, _count(total), rel_tol=_RECIPROCAL_TOLERANCE)
            else None
        )
    return read if simplified(divisor) == _actual_count(total) else None


def _quotient(expr: Expr) -> tuple[Expr, float | Expr]:
    """Split `expr` into (dividend, divisor): `x / 4` and `x * 0.25` give `(x, 4)`, and `x` gives `(x, 1)`."""
    match expr:
        case Binary("div", dividend, Const(value)):
            return dividend, value
        case Binary("div", dividend, Cast(count)) if count.dtype == INDEX and not loads(count):
            return dividend, count
        case Binary("mul", dividend, Const(value)) | Binary("mul", Const(value), dividend) if value:
            return dividend, 1 / value
    return expr, 1


def _can_shift(total: Stage, operator: Operator) -> bool:
    """Return whether the sum `total` may be rewritten to add up deviations from a pivot, its first term.

    An output must hold the plain sum. Sliding windows are left alone, as each would need its own pivot.
    """
    data = max((math.prod(operator.tensors[name].shape) for name in total.reads), default=0)
    is_rectangular = not loads(_actual_count(total))
    return (
        is_rectangular
        and total.name not in operator.outputs
        and _count(total) > 1
        and total.iterations <= data
        and total.name not in linear_stages(operator)
    )


def _shifted(total: Stage) -> Stage:
    """Rewrite the sum `total` to store the mean, computed from the deviations from its first term."""
    dtype, pivot, terms = total.dtype, _pivot(total), _actual_count(total)
    count = Const(float(terms.value), dtype) if isinstance(terms, Const) else Cast(terms, dtype)
    deviations = Load(total.name, tuple(Var(axis.name) for axis in total.axes), dtype)
    mean: Expr = Binary("add", deviations, Binary("mul", pivot, count, dtype), dtype)
    if _as_mean(deviations, {total.name: total}) is None:  # The terms are not divided yet.
        # `p + S / N` is exact for a constant row. It cancels if the mean is far from the pivot.
        offset = Binary("div", deviations, count, dtype)
        doubled = Unary("abs", Binary("add", offset, offset, dtype), dtype)
        near = Binary("lt", doubled, Unary("abs", pivot, dtype), BOOL)
        mean = Select(near, Binary("add", pivot, offset, dtype), Binary("div", mean, count, dtype), dtype)
    return replace(total, body=Binary("sub", total.body, pivot, dtype), finish=mean)


def _pivot(total: Stage) -> Expr:
    dtype = total.dtype
    first = substituted(total.body, {axis.name: Const(0, INDEX) for axis in total.reduce_axes})
    halves = (Binary("floordiv", axis.count, Const(2, INDEX), INDEX) for axis in total.reduce_axes)
    middle = substituted(
        total.body, {x.name: simplified(h) for x, h in zip(total.reduce_axes, halves, strict=True)}
    )
    size, distance = Unary("abs", first, dtype), Unary("abs", Binary("sub", first, middle, dtype), dtype)
    close = Binary("lt", distance, Binary("mul", size, Const(_NEARLY_EQUAL, dtype), dtype), BOOL)
    # The pivot times the number of terms must not overflow.
    largest = 2.0 ** (np.finfo(dtype).maxexp - 2 - _count(total).bit_length())
    usable = Binary("and", close, Binary("lt", size, Const(largest, dtype), BOOL), BOOL)
    pivot = Select(usable, first, Const(0.0, dtype), dtype)
    if isinstance(count := _actual_count(total), Const):
        return pivot
    return Select(Binary("lt", Const(0, INDEX), count, BOOL), pivot, Const(0.0, dtype), dtype)


def _count(total: Stage) -> int:
    return math.prod(axis.extent for axis in total.reduce_axes)


def _actual_count(total: Stage) -> Expr:
    return simplified(
        reduce(lambda a, b: Binary("mul", a, b, INDEX), (axis.count for axis in total.reduce_axes))
    )
