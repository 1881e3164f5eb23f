"""Turns the `range(...)` of a reduction into an axis that counts from 0, and conditions on that axis.

An axis's extent may depend on run-time sizes, but not on other axes. A bound that depends on another axis
becomes a condition, so `range(i + 1)` gives the same tree as `range(N) if k <= i`. For a narrow sliding
window, the loop's variable is shifted by the window's start instead:

    for k in range(i, N)        ->    k in range(N) if i <= k
    for k in range(i, i + W)    ->    k in range(W), with i + k in place of k
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.base import affine, limits
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Binary, Const, Expr, Var, variables
from pipeline.base.integers import ceil_div
from pipeline.language import arithmetic
from pipeline.language.arithmetic import Typed, Value, as_expr
from pipeline.language.extents import extent_of
from pipeline.language.operator import Axis
from pipeline.language.source import Refusal
from pipeline.language.symbolic import lower_bound, simplified, upper_bound


@dataclass(frozen=True)
class Loop:
    axis: Axis
    value: Value  # what the loop's variable means in the reduction's terms
    conditions: tuple[Value, ...] = ()  # a term counts only where these hold
    descends: bool = False  # whether the range is written with a negative step


def reduction_loop(
    name: str, start: Value, stop: Value, step: int, outer: Sequence[Axis], ranges: Ranges
) -> Loop:
    """Convert a reduction's `range(start, stop, step)` to an axis that counts from 0, and conditions on it.

    `outer` are the axes that enclose the loop. `ranges` holds the intervals of those axes and of the sizes.
    """
    counts = {axis.name: axis.count for axis in outer}
    if not isinstance(start, Typed) and not isinstance(stop, Typed):
        length = ceil_div(int(stop - start), step)
        axis = Axis(name, length) if length > 0 else Axis(name, 1, Const(0, INDEX))
        return Loop(axis, position(name, start, step))
    ends = [as_expr(end, INDEX) for end in (start, stop)]
    if any(abs(x) >= limits.INDEX_MAGNITUDE for end in ends for x in affine.bounds(end, ranges)):
        raise Refusal("An end of this range can pass the limit on arithmetic on axes, 2**62.")
    start_varies, stop_varies = (bool(variables(end) & counts.keys()) for end in ends)
    if step == -1 and (start_varies or stop_varies):  # The order of the terms is free.
        return reduction_loop(name, _add(stop, 1), _add(start, 1), 1, outer, ranges)

    count = _count(start, stop, step)
    longest = upper_bound(count, counts, ranges)
    conditions = []
    if start_varies and step == 1:
        first = _value(lower_bound(as_expr(start, INDEX), counts, ranges))
        span = upper_bound(_count(first, stop, step), counts, ranges)
        if 2 * affine.bounds(longest, ranges)[1] > affine.bounds(span, ranges)[1]:
            conditions.append(arithmetic.compare("le", start, position(name, first, step)))
            start, count, longest = first, _count(first, stop, step), span
    value = position(name, start, step)
    if variables(count) & counts.keys():
        conditions.append(_before(value, stop, step))
    if not isinstance(longest, Const) and affine.bounds(longest, ranges)[0] < 0:
        longest = Binary("max", longest, Const(0, INDEX), INDEX)
    return Loop(Axis(name, *extent_of(longest, ranges)), value, tuple(conditions))


def _count(start: Value, stop: Value, step: int) -> Expr:
    """Return the length of `range(start, stop, step)`, which is negative where the ends are out of order."""
    first, last = (start, stop) if step > 0 else (stop, start)
    distance = _add(arithmetic.binary("sub", last, first), abs(step) - 1)
    return simplified(as_expr(arithmetic.binary("floordiv", distance, abs(step)), INDEX))


def position(name: str, start: Value, step: int) -> Value:
    return _add(arithmetic.binary("mul", Typed(Var(name), INDEX, weak=True), step), start)


def _before(value: Value, stop: Value, step: int) -> Value:
    if step < 0:
        return arithmetic.compare("lt", stop, value)
    match stop:
        case Typed(Binary("add", last, Const(1))):
            return arithmetic.compare("le", value, _value(last))
    return arithmetic.compare("lt", value, stop)


def _add(a: Value, b: Value) -> Value:
    return arithmetic.binary("add", a, b)


def _value(expr: Expr) -> Value:
    return int(expr.value) if isinstance(expr, Const) else Typed(expr, INDEX, weak=True)
