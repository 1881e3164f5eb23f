"""Writes conditions on indices as affine inequalities `form >= 0`, without `min`, `max`, `abs` or `//`.

abs(k - i) <= 2    ->    2 - k + i >= 0 and 2 + k - i >= 0
k // 2 == i        ->    k - 2 * i >= 0 and 2 * i + 1 - k >= 0
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import (
    Binary,
    Const,
    Expr,
    Load,
    Unary,
    map_operands,
    variables,
    walk,
)
from pipeline.language.inequalities import contradictory
from pipeline.language.linear.forms import Linear, compare, integer, number, plus
from pipeline.language.operator import Operator, Stage, size_ranges
from pipeline.language.ragged import split_filters, with_filters
from pipeline.language.symbolic import simplified

_MOST_INEQUALITIES = 16  # for one condition; each `min` or `max` in it may double their number


def with_plain_conditions(operator: Operator, stage: Stage) -> Stage:
    """Write the reduction's conditions on indices as affine inequalities, and drop the redundant ones."""
    conditions, term = split_filters(stage)
    forms = list(dict.fromkeys(form for x in conditions for form in inequalities(x) or ()))
    for form in sorted(forms, key=lambda form: not has_clamp(form)):
        others = [holds(other) for other in forms if other != form]
        if never(operator, stage, [compare("lt", form, number(0)), *others]):
            forms.remove(form)
    kept = [condition for condition in conditions if inequalities(condition) is None]
    return replace(stage, body=with_filters(stage, [*map(holds, forms), *kept], term))


def never(operator: Operator, stage: Stage, conditions: Sequence[Expr]) -> bool:
    """Return whether it is proved that no iteration of the stage meets all the conditions."""
    sizes = size_ranges(operator.sizes)
    ranges = sizes | {axis.name: (0, axis.extent - 1) for axis in stage.axes + stage.reduce_axes}
    return contradictory(conditions, ranges, sizes.keys())


def holds(form: Expr) -> Expr:
    return Binary("le", number(0), form, BOOL)


def inequalities(condition: Expr, unknown: str | None = None) -> list[Expr] | None:
    """Return forms that are all at least 0 exactly where a comparison of indices holds, or None.

    If an `unknown` is named, the forms need only be affine in that variable.
    """
    if (
        not isinstance(condition, Binary)
        or condition.op not in ("lt", "le", "eq")
        or not is_index(condition.a)
        or not is_index(condition.b)
    ):
        return None
    if not unknown and any(is_call(node, "mod") for node in walk(condition)):
        return None  # The rules know `i % 2 == 0` as it is.
    gap = integer("sub", condition.b, condition.a)
    pending = {"le": [gap], "lt": [plus(gap, -1)], "eq": [gap, Unary("neg", gap, INDEX)]}[condition.op]
    forms: list[Expr] = []
    while pending and len(forms) + len(pending) <= _MOST_INEQUALITIES:
        form = simplified(pending.pop(0))
        if parts := next(_equivalents(Linear.of(form), unknown), None):
            pending += parts
        else:
            forms.append(form)
    return None if pending else forms


def _equivalents(form: Linear, unknown: str | None) -> Iterator[Sequence[Expr]]:
    """Yield ways to replace `form >= 0` by simpler inequalities, each without one of its non-affine parts."""
    for part, weight in form.weights.items():
        if unknown and unknown not in variables(part):
            continue
        rest = Linear({x: w for x, w in form.weights.items() if x != part}, form.offset).expr
        is_alone = unknown not in variables(rest) if unknown else not has_clamp(rest, "floordiv")

        def at(value: Expr, rest: Expr = rest, weight: int = weight) -> Expr:
            return integer("add", rest, integer("mul", value, number(weight)))

        match part:
            case Binary("min" | "max" as op, a, b) if (op == "min") == (weight > 0):
                yield at(a), at(b)
            case Unary("abs", a) if weight < 0:
                yield at(a), at(Unary("neg", a, INDEX))
            case Binary("floordiv", a, Const(int(divisor))) if divisor > 0 and abs(weight) == 1 and is_alone:
                scaled = integer("mul", rest, number(divisor))
                yield (plus(at(a, scaled), 0 if weight > 0 else divisor - 1),)


def is_index(expr: Expr) -> bool:
    return all(node.dtype == INDEX and not isinstance(node, Load) for node in walk(expr))


def is_call(expr: Expr, *names: str) -> bool:
    return isinstance(expr, Binary | Unary) and expr.op in names and is_index(expr)


def has_clamp(expr: Expr, *others: str) -> bool:
    return any(is_call(node, "min", "max", "abs", *others) and variables(node) for node in walk(expr))


def with_simple_indices(expr: Expr) -> Expr:
    return simplified(expr) if is_index(expr) else map_operands(expr, with_simple_indices)


def without_divisions(expr: Expr, ranges: Ranges) -> Expr:
    """Cancel the divisions that undo a reshape: `(8 * i + j) // 8` is `i`, if `ranges` has `j` below 8."""
    match expr := map_operands(expr, lambda operand: without_divisions(operand, ranges)):
        case Binary("floordiv" | "mod" as op, a, Const(int(divisor))) if divisor > 0 and is_index(a):
            form = Linear.of(a)
            whole = {
                part: weight // divisor for part, weight in form.weights.items() if weight % divisor == 0
            }
            rest = Linear({x: w for x, w in form.weights.items() if x not in whole}, form.offset).expr
            low, high = affine.bounds(rest, ranges)
            if low >= 0 and high < divisor:
                return Linear(whole).expr if op == "floordiv" else rest
    return expr
