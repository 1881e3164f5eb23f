"""The rewrite that shortens a reduction's loops to the window that its conditions select.

    sum(X[k] * F[k - i] for k in range(N) if i <= k < i + 5)   ->   sum(X[i + k] * F[k] for k in range(5))
    sum(Table[v] for v in range(V) if v == Ids[i])             ->   Table[Ids[i]] if 0 <= Ids[i] < V else 0

Each condition on indices is first written as inequalities `form >= 0`, without `min`, `max`, `abs` or `//`.
A window is a lower and an upper bound on a loop that differ by a constant. The loop then counts from the
lower bound. That also removes the clamp from `range(max(i - 1, 0), ...)`, so that every index is affine.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import (
    Binary,
    Const,
    Expr,
    Load,
    Unary,
    Var,
    loads,
    map_operands,
    operands,
    variables,
    walk,
)
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.editing import product, replace_stages, with_checked_indices
from pipeline.language.inequalities import contradictory
from pipeline.language.linear.forms import Linear, compare, integer, number, plus
from pipeline.language.linear.terms import split_terms
from pipeline.language.operator import Axis, Operator, Stage, size_ranges
from pipeline.language.padding import counted_terms
from pipeline.language.ragged import as_bound, is_safe_everywhere, split_filters, with_filters
from pipeline.language.structure import substituted
from pipeline.language.symbolic import simplified
from pipeline.schedule.loops import Illegal

_MOST_INEQUALITIES = 16  # for one condition; each `min` or `max` in it may double their number


def solve_conditions(operator: Operator, stage: Stage) -> Operator:
    """Make the conditions of a reduction affine, and shorten each loop that they limit to a window."""
    if not stage.combiner or can_fail(stage.body):
        raise Illegal(f"'{stage.name}' is not a reduction, or its indices or bounds depend on data.")
    solved = stage
    for axis in stage.reduce_axes:
        solved = _looked_up(operator, solved, axis) or _windowed(operator, solved, axis) or solved
    if solved.combiner and (solved != stage or any(map(_has_clamp, split_filters(stage)[0]))):
        solved = _with_plain_conditions(operator, solved)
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
    forms = [Linear.of(form) for condition in filters for form in _inequalities(condition) or ()]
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
        for arm in operands(clamp) if _is_call(clamp, "max") else ():
            beyond = compare("le", plus(start := integer("sub", arm, clamp), axis.extent), position)
            if variables(arm) and _never(operator, stage, [beyond, *(_holds(form.expr) for form in forms)]):
                windows.append((axis.extent, start))
    if not windows:
        return None
    width, start = min(windows, key=lambda window: window[0])
    inside = [compare("le", number(0), position), compare("lt", position, axis.count)]
    conditions, term = split_filters(stage)
    body = substituted(
        with_filters(stage, [*inside, *conditions], term), {axis.name: integer("add", position, start)}
    )
    axes = tuple(Axis(axis.name, width) if each == axis else each for each in stage.reduce_axes)
    return replace(stage, body=_with_simple_indices(body), reduce_axes=axes)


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


def _with_plain_conditions(operator: Operator, stage: Stage) -> Stage:
    """Write the reduction's conditions on indices as affine inequalities, and drop the redundant ones."""
    conditions, term = split_filters(stage)
    forms = list(dict.fromkeys(form for x in conditions for form in _inequalities(x) or ()))
    for form in sorted(forms, key=lambda form: not _has_clamp(form)):
        others = [_holds(other) for other in forms if other != form]
        if _never(operator, stage, [compare("lt", form, number(0)), *others]):
            forms.remove(form)
    kept = [condition for condition in conditions if _inequalities(condition) is None]
    return replace(stage, body=with_filters(stage, [*map(_holds, forms), *kept], term))


def _never(operator: Operator, stage: Stage, conditions: Sequence[Expr]) -> bool:
    """Return whether it is proved that no iteration of the stage meets all the conditions."""
    sizes = size_ranges(operator.sizes)
    ranges = sizes | {axis.name: (0, axis.extent - 1) for axis in stage.axes + stage.reduce_axes}
    return contradictory(conditions, ranges, sizes.keys())


def _holds(form: Expr) -> Expr:
    return Binary("le", number(0), form, BOOL)


def _inequalities(condition: Expr) -> list[Expr] | None:
    """Return forms that are all at least 0 exactly where a comparison of indices holds, or None."""
    if (
        not isinstance(condition, Binary)
        or condition.op not in ("lt", "le", "eq")
        or not _is_index(condition.a)
        or not _is_index(condition.b)
    ):
        return None
    if any(_is_call(node, "mod") for node in walk(condition)):  # The rules know `i % 2 == 0` as it is.
        return None
    gap = integer("sub", condition.b, condition.a)
    pending = {"le": [gap], "lt": [plus(gap, -1)], "eq": [gap, Unary("neg", gap, INDEX)]}[condition.op]
    forms: list[Expr] = []
    while pending and len(forms) + len(pending) <= _MOST_INEQUALITIES:
        form = simplified(pending.pop(0))
        if parts := next(_equivalents(Linear.of(form)), None):
            pending += parts
        else:
            forms.append(form)
    return None if pending else forms


def _equivalents(form: Linear) -> Iterator[Sequence[Expr]]:
    """Yield ways to replace `form >= 0` by simpler inequalities, each without one of its non-affine parts."""
    for part, weight in form.weights.items():
        rest = Linear({x: w for x, w in form.weights.items() if x != part}, form.offset).expr

        def at(value: Expr, rest: Expr = rest, weight: int = weight) -> Expr:
            return integer("add", rest, integer("mul", value, number(weight)))

        match part:
            case Binary("min" | "max" as op, a, b) if (op == "min") == (weight > 0):
                yield at(a), at(b)
            case Unary("abs", a) if weight < 0:
                yield at(a), at(Unary("neg", a, INDEX))
            case Binary("floordiv", a, Const(int(divisor))) if (
                divisor > 0 and abs(weight) == 1 and not _has_clamp(rest, "floordiv")
            ):
                scaled = integer("mul", rest, number(divisor))
                yield (plus(at(a, scaled), 0 if weight > 0 else divisor - 1),)


def _is_index(expr: Expr) -> bool:
    return all(node.dtype == INDEX and not isinstance(node, Load) for node in walk(expr))


def _is_call(expr: Expr, *names: str) -> bool:
    return isinstance(expr, Binary | Unary) and expr.op in names and _is_index(expr)


def _has_clamp(expr: Expr, *others: str) -> bool:
    return any(_is_call(node, "min", "max", "abs", *others) and variables(node) for node in walk(expr))


def _with_simple_indices(expr: Expr) -> Expr:
    return simplified(expr) if _is_index(expr) else map_operands(expr, _with_simple_indices)
