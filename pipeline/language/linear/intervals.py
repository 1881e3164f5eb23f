"""Turn a histogram that compares with evenly spaced bin edges into a scatter, by computing each term's bin.

    Y[v:V] = sum(1 for e in range(E) if v / 10 <= X[e] < (v + 1) / 10)

Dividing by the bins' width finds the bin only up to rounding. So the neighbouring bins are tried as well, and
the conditions as written decide:

    Y[v:V] = sum(1 for e in range(E) for near in range(3) if floor(X[e] * 10) + near - 1 == v and ...)
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from pipeline.base.expr import Binary, Cast, Const, Expr, Unary, Var, loads, variables
from pipeline.language.linear.forms import as_index, compare, fresh, integer, mentioned, names, plus
from pipeline.language.operator import Axis, Stage
from pipeline.language.reference.pointwise import Evaluator

_MOST_BINS = 1 << 20  # The most bins whose edges are evaluated at compile time.
_MOST_TRIES = 8  # The most bins that are tried for one term.
# Both are measured in bins. The margin covers the rounding error of the key, for edges up to the largest.
_MARGIN, _LARGEST_EDGE = 0.01, 2.0**40


def with_bin_key(stage: Stage, conditions: Sequence[Expr]) -> tuple[Stage, list[Expr]] | None:
    """Rewrite a histogram's test `lower(v) <= x < upper(v)` to compute the bin `v` directly from `x`.

    Return the stage with an extra reduction axis over the neighbouring bins, and the conditions with an
    equation for `v` added. Return None if there is no such test with evenly spaced edges.
    """
    bounds = [each for each in conditions if isinstance(each, Binary) and each.op in ("lt", "le")]
    for lower, upper in permutations(bounds, 2):
        value, edges = lower.b, (lower.a, upper.b)
        axis = next((axis for axis in stage.axes if {axis.name} == mentioned(edges)), None)
        if value != upper.a or not axis or any(map(loads, edges)) or axis.name in variables(value):
            continue
        if variables(value) & names(stage.reduce_axes) and (found := _fit(axis, *edges)):
            origin, scale, offsets = found
            near = Axis(
                fresh("near", mentioned([stage.body]) | names(stage.axes + stage.reduce_axes)), len(offsets)
            )
            wide = value if value.dtype == "float64" else Cast(value, "float64")
            distance = Binary("sub", wide, Const(origin, "float64"), "float64")
            guess = Unary("floor", Binary("mul", distance, Const(scale, "float64"), "float64"), "float64")
            key = plus(integer("add", as_index(guess), Var(near.name)), offsets.start)
            first = min(map(conditions.index, (lower, upper)))
            keyed = [*conditions[:first], compare("eq", key, Var(axis.name)), *conditions[first:]]
            return replace(stage, reduce_axes=(*stage.reduce_axes, near)), keyed
    return None


def _fit(axis: Axis, lower: Expr, upper: Expr) -> tuple[float, float, range] | None:
    """Fit the estimate `floor((x - origin) * scale)` of a value's histogram bin to the bins' edges.

    Return the origin, the scale, and the range of the true bin minus the estimate. Return None if the
    estimate is too inexact.
    """
    if not 1 < axis.extent <= _MOST_BINS:
        return None
    evaluator, bins = Evaluator({}, {axis.name: range(axis.extent)}, bounded=True), np.arange(axis.extent)
    with np.errstate(all="ignore"):
        low, high = (evaluator.evaluate(edge, (np.asarray(False),)) for edge in (lower, upper))
        starts = np.broadcast_to(low.value, bins.shape).astype(np.float64)
        origin, scale = float(starts[0]), float((axis.extent - 1) / (starts[-1] - starts[0]))
        most = np.max(bins - np.floor((starts - low.error - origin) * scale - _MARGIN))
        least = np.min(
            bins - np.floor((high.value.astype(np.float64) + high.error - origin) * scale + _MARGIN)
        )
    is_resolved = scale > 0 and abs(origin) * scale < _LARGEST_EDGE
    return (
        (origin, scale, range(int(least), int(most) + 1))
        if is_resolved and 0 <= most - least < _MOST_TRIES
        else None
    )
