"""The rewrite that shortens a reduction's loops to the window that its conditions select.

    sum(X[k] * F[k - i] for k in range(N) if i <= k < i + 5)   ->   sum(X[i + k] * F[k] for k in range(5))
    sum(Table[v] for v in range(V) if v == Ids[i])             ->   Table[Ids[i]] if 0 <= Ids[i] < V else 0

A window is a lower and an upper bound on a loop that differ by a constant. The loop then counts from the
lower bound. That also removes the clamp from `range(max(i - 1, 0), ...)`, so that every index is affine.
"""

from dataclasses import replace

from pipeline.base import affine
from pipeline.base.errors import Illegal
from pipeline.base.expr import (
    Binary,
    Const,
    Expr,
    Var,
    loads,
    operands,
    variables,
)
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.editing import product, replace_stages, with_checked_indices
from pipeline.language.linear.forms import Linear, compare, integer, number, plus
from pipeline.language.linear.terms import split_terms
from pipeline.language.operator import Axis, Operator, Stage, size_ranges
from pipeline.language.padding import counted_terms
from pipeline.language.ragged import as_bound, is_safe_everywhere, split_filters, with_filters
from pipeline.language.structure import substituted
from pipeline.language.symbolic import simplified
from pipeline.schedule.rewrites.index_conditions import (
    has_clamp,
    holds,
    inequalities,
    is_call,
    is_index,
    never,
    with_plain_conditions,
    with_simple_indices,
)


def solve_conditions(operator: Operator, stage: Stage) -> Operator:
    """Make the conditions of a reduction affine, and shorten each loop that they limit to a window."""
    if not stage.combiner or can_fail(stage.body):
        raise Illegal(f"'{stage.name}' is not a reduction, or its indices or bounds depend on data.")
    solved = stage
    for axis in sorted(stage.reduce_axes, key=lambda axis: -axis.extent):
        solved = (
            _looked_up(operator, solved, axis)
            or _solved_for(solved, axis)
            or _windowed(operator, solved, axis)
            or _reversed(operator, solved, axis)
            or solved
        )
    if solved.combiner and (solved != stage or any(map(has_clamp, split_filters(stage)[0]))):
        solved = with_plain_conditions(operator, solved)
    solved = _with_masked_factors(operator, solved)
    if solved == stage or find_fault(solved, operator.tensors, operator.sizes):
        raise Illegal(f"no condition of '{stage.name}' limits a loop to a window.")
    return replace_stages(operator, {stage.name: [solved]})


def _looked_up(operator: Operator, stage: Stage, axis: Axis) -> Stage | None:
    """If a condition equates the loop's variable with a value from data, read only that term."""
    conditions, term = split_filters(stage)
    reduced, position = {each.name for each in stage.reduce_axes}, Var(axis.name)
    equations = [x for x in conditions if isinstance(x, Binary) and x.op == "eq" and position in (x.a, x.b)]
    for equation in equations:
        key = equation.b if equation.a == position else equation.a
        if (
            loads(key)
            and not variables(key) & reduced
            and is_safe_everywhere(key, stage, operator.tensors, operator.sizes)
        ):
            break
    else:
        return None
    if counted_terms(stage, {each.name: each for each in operator.stages}):
        return None  # Padding is defined by conditions on indices, which would then depend on data.
    inside = [compare("le", number(0), position), compare("lt", position, axis.count)]
    body = with_filters(stage, [*inside, *(x for x in conditions if x != equation)], term)
    rest = tuple(each for each in stage.reduce_axes if each != axis)
    body = substituted(with_checked_indices(body, axis.name, operator), {axis.name: key})
    return replace(stage, body=body, reduce_axes=rest, combiner=stage.combiner if rest else None)


def _windowed(operator: Operator, stage: Stage, axis: Axis) -> Stage | None:
    """Return the reduction with the loop `axis` counting from the start of its narrowest window, if any."""
    position = Var(axis.name)
    filters = split_terms(stage, {each.name: each for each in operator.stages}).filters
    forms = [Linear.of(form) for condition in filters for form in inequalities(condition) or ()]
    starts = [form.without(axis.name).times(-1).expr for form in forms if form.weight(axis.name) == 1]
    ends = [form.without(axis.name) for form in forms if form.weight(axis.name) == -1]
    lengths = ((simplified(integer("sub", end.expr, start)), start) for start in starts for end in ends)
    windows = [
        (int(last.value) + 1, start)
        for last, start in lengths
        if variables(start) and isinstance(last, Const) and 0 <= last.value < axis.extent // 2
    ]
    # The loop of `range(max(a, b), ...)` counts from that clamp, so another lower bound is `a - max(a, b)`.
    indices = (
        [Linear.of(index) for load in loads(stage.body) for index in load.indices] if not windows else []
    )
    for clamp in dict.fromkeys(part for x in indices if x.weight(axis.name) for part in x.weights):
        for arm in operands(clamp) if is_call(clamp, "max") else ():
            beyond = compare("le", plus(start := integer("sub", arm, clamp), axis.extent), position)
            if variables(arm) and never(operator, stage, [beyond, *(holds(form.expr) for form in forms)]):
                windows.append((axis.extent, start))
    if not windows:
        return None
    width, start = min(windows, key=lambda window: window[0])
    return _changed_variable(stage, axis, integer("add", position, start), width)


def _solved_for(stage: Stage, axis: Axis) -> Stage | None:
    """Solve an equation such as `2 * k + r == i` for the loop's variable, if no longer loop is in it."""
    conditions, term = split_filters(stage)
    for equation in conditions:
        if not isinstance(equation, Binary) or equation.op != "eq" or inequalities(equation) is None:
            continue
        form = Linear.of(equation.a, equation.b)
        weight = form.weight(axis.name)
        longer = any(x.extent > axis.extent and x.name in variables(equation) for x in stage.reduce_axes)
        if abs(weight) > 1 and not longer:
            multiple = form.without(axis.name).times(-1 if weight > 0 else 1).expr
            divides = compare("eq", integer("mod", multiple, number(abs(weight))), number(0))
            body = with_filters(stage, [divides if x == equation else x for x in conditions], term)
            value = integer("floordiv", multiple, number(abs(weight)))
            return _changed_variable(replace(stage, body=body), axis, value, 1)
    return None


def _reversed(operator: Operator, stage: Stage, axis: Axis) -> Stage | None:
    """If every load runs backwards along the loop, by one index such as `i - k`, loop over that index."""
    indices = {x for load in loads(stage.body) for x in load.indices if axis.name in variables(x)}
    if len(indices) != 1 or axis.limit or not is_index(index := indices.pop()):
        return None
    sizes = size_ranges(operator.sizes)
    ranges = sizes | {each.name: (0, each.extent - 1) for each in stage.axes + stage.reduce_axes}
    if Linear.of(index).weight(axis.name) != -1 or affine.bounds(index, ranges)[1] >= axis.extent:
        return None
    # The mapping from `k` to `i - k` is its own inverse. A term that counts has an index of 0 or more.
    if not never(
        operator, stage, [compare("lt", index, number(0)), *filter(inequalities, split_filters(stage)[0])]
    ):
        return None
    return _changed_variable(stage, axis, index, axis.extent)


def _changed_variable(stage: Stage, axis: Axis, value: Expr, extent: int) -> Stage:
    """Give a reduction loop a new `extent`. `value` is its old variable in terms of its new one."""
    inside = [compare("le", number(0), Var(axis.name)), compare("lt", Var(axis.name), axis.count)]
    conditions, term = split_filters(stage)
    body = substituted(with_filters(stage, [*inside, *conditions], term), {axis.name: value})
    axes = tuple(Axis(axis.name, extent) if each == axis else each for each in stage.reduce_axes)
    return replace(stage, body=with_simple_indices(body), reduce_axes=axes)


def _with_masked_factors(operator: Operator, stage: Stage) -> Stage:
    """Move a product's conditions on data into both of its factors, if both vary wherever they do.

    `A[i, k] * B[k, j] if Keep[k]` becomes a plain product of masked operands, which can be computed first.
    """
    conditions, term = split_filters(stage)
    if stage.combiner != "sum" or not isinstance(term, Binary) or term.op != "mul":
        return stage
    left, right = variables(term.a), variables(term.b)
    on_data = [x for x in conditions if loads(x)]
    movable = not any(as_bound(x) or not variables(x) <= left & right for x in on_data)
    if not on_data or not movable or left <= right or right <= left or len(on_data) < len(conditions):
        return stage
    if counted_terms(stage, {each.name: each for each in operator.stages}):
        return stage
    return replace(stage, body=product(with_filters(stage, on_data, x) for x in (term.a, term.b)))
