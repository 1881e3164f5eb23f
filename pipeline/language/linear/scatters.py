"""Recognises scatters: reductions with a condition, such as `Ids[e] == v`, that determines an output index.

    Y[v:V, d:D] = sum(X[e, d] for e in range(E) if Ids[e] == v)

    for d, e:  if 0 <= Ids[e] < V:  Y[Ids[e], d] += X[e, d]

The solution is the axis's key. It replaces the axis in the term and in the other conditions.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pipeline.base import affine
from pipeline.base.dtypes import BOOL, HALVES, INDEX, integer_range, is_float
from pipeline.base.expr import Binary, Cast, Checked, Expr, Var, variables
from pipeline.language.bounds import can_fail
from pipeline.language.linear.forms import (
    Linear,
    as_index,
    compare,
    filtered,
    integer,
    mentioned,
    names,
    number,
)
from pipeline.language.linear.sweeps import Scatter
from pipeline.language.operator import Axis, Stage
from pipeline.language.structure import substituted

Keys = dict[Axis, Expr]


def as_scatter(
    stage: Stage, conditions: Sequence[Expr], term: Expr, is_safe: Callable[[Stage], bool]
) -> Scatter | None:
    """Return the reduction as a scatter, or None if no condition can be solved for one of its spatial axes.

    `is_safe` returns whether a stage's loads are provably in bounds.
    """
    keys: Keys = {}
    solved: dict[Expr, list[Expr]] = {}  # for an equation, the tests that stand in its place
    for condition in conditions:
        taken = names(keys) | mentioned(keys.values())
        free = [axis for axis in stage.axes if axis.extent > 1 and axis.name not in taken]
        found, exact = _solve(condition, free)
        used = mentioned(found.values())
        if used & names(stage.reduce_axes) and not used & names(keys):
            keys |= found
            solved[condition] = [test for axis, key in found.items() for test in in_range(key, axis)]
            solved[condition] += [] if exact else [condition]
    if not keys:
        return None
    # A condition on a keyed axis has to wait until every key is known to be in range.
    tests = [test for condition in conditions for test in solved.get(condition, [condition])]
    early = [test for test in tests if not variables(test) & names(keys)]
    late = [test for test in tests if test not in early]
    if late and (moved := [test for test in tests[tests.index(late[0]) :] if test in early]):
        alone = replace(stage, body=filtered(early, number(0), "sum"))
        if any(map(can_fail, moved)) or not is_safe(alone):
            return None
    # A checked index is never loaded from where the guard fails, even in a vector.
    values = {axis.name: Checked(key, axis.extent) for axis, key in keys.items()}
    return Scatter(
        stage.name,
        stage.axes,
        substituted(filtered([*early, *late], term, stage.combiner), values),
        stage.dtype,
        stage.reduce_axes,
        stage.combiner,
        batch_axes=tuple(axis for axis in stage.axes if axis not in keys),
        indices=tuple(keys.get(axis, Var(axis.name)) for axis in stage.axes),
    )


def in_range(key: Expr, axis: Axis) -> list[Expr]:
    """Return the run-time tests for `0 <= key < axis.count`, leaving out those that are statically true."""
    low, high = key_bounds(key)
    tests = [compare("le", number(0), key)] if low < 0 else []
    return tests if high < axis.extent and not axis.limit else [*tests, compare("lt", key, axis.count)]


def key_bounds(key: Expr) -> affine.Interval:
    if not isinstance(key, Cast) or is_float(key.a.dtype) or key.a.dtype == "uint64":
        return affine.bounds(key, {})
    return integer_range(key.a.dtype)


def _solve(condition: Expr, axes: Sequence[Axis]) -> tuple[Keys, bool]:
    """Solve an equality such as `Ids[e] == v` for some of `axes`. Return (values, whether exact).

    If it is not exact, the equation must still be tested at those values.
    """
    if not isinstance(condition, Binary) or condition.op != "eq" or condition.a.dtype == BOOL:
        return {}, False
    if condition.a.dtype == INDEX and (found := _solve_linear(Linear.of(condition.a, condition.b), axes))[0]:
        return found
    for key, side in ((condition.a, condition.b), (condition.b, condition.a)):
        index, types = side, list[str]()
        while isinstance(index, Cast):
            index, types = index.a, [*types, index.dtype]
        if types and index.dtype == INDEX and not variables(key) & variables(index):
            ends = affine.bounds(index, {axis.name: (0, axis.extent - 1) for axis in axes})
            if all(_holds_exactly(dtype, *ends) for dtype in types):
                return _solve_linear(Linear.of(as_index(key), index), axes)[0], False
    return {}, False


def _holds_exactly(dtype: str, low: int, high: int) -> bool:
    if dtype in HALVES:
        return False
    most = 1 << np.finfo(dtype).nmant if is_float(dtype) else 0
    least, greatest = (-most, most) if most else integer_range(dtype)
    return least <= low and high <= greatest


def _solve_linear(equation: Linear, axes: Sequence[Axis]) -> tuple[Keys, bool]:
    """Solve `equation == 0` for one axis, or for several that form a flat index such as `i * W + j`.

    Return each solved axis's value, and whether those values always satisfy the equation.
    """
    unknowns = sorted((axis for axis in axes if equation.weight(axis.name)), key=lambda axis: axis.extent)
    if not unknowns:
        return {}, False
    if equation.weight(unknowns[-1].name) < 0:
        equation = equation.times(-1)
    digits, span = sorted(unknowns, key=lambda axis: equation.weight(axis.name)), 0
    for axis in digits:
        if equation.weight(axis.name) <= span:
            digits = unknowns[-1:]
            break
        span += equation.weight(axis.name) * (axis.extent - 1)
    rest, keys = equation.without(*names(digits)).times(-1).expr, {}
    for axis in reversed(digits):
        weight = number(equation.weight(axis.name))
        keys[axis] = rest if weight.value == 1 else integer("floordiv", rest, weight)
        rest = integer("mod", rest, weight)
    return keys, equation.weight(digits[0].name) == 1
