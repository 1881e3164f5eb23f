"""Finds the terms of a sum that are zero padding, and so add nothing even if multiplied by infinity or NaN.

A term is padding where one of its factors is a literal zero that a condition on indices selects. The factor
may be written in place or be read from stages that reduce nothing. In

    Padded[l:L + 2] = X[l - 1] if 1 <= l <= L else 0
    Y[p:L] = sum(Padded[p + r] * F[r] for r in range(3))

a term counts only where `1 <= p + r <= L`. The reference and the lowering both take the rule from here, so it
does not depend on whether a schedule stores, caches or inlines `Padded`.
"""

import math
from collections.abc import Mapping

from pipeline.base.dtypes import BOOL, is_float
from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Select, Unary, conjunction, conjuncts, loads
from pipeline.language.bounds import can_fail
from pipeline.language.operator import Stage
from pipeline.language.ragged import as_bound, split_filters
from pipeline.language.structure import substituted

# Conditions that must all hold for a value not to be a zero of padding. Each maps to whether that zero gets
# multiplied by something that may not be finite, which is the only case in which the rule changes a result.
_Conditions = dict[Expr, bool]


def counted_terms(total: Stage, stages: Mapping[str, Stage]) -> list[Expr]:
    """Return the conditions under which a term of the floating-point sum `total` is not zero padding.

    For a convolution padded by 1, they amount to `1 <= p + r <= L`.
    """
    if total.combiner != "sum" or not is_float(total.body.dtype):
        return []
    known: dict[str, tuple[Stage, _Conditions]] = {}
    for stage in _factor_stages(total, stages):
        known[stage.name] = stage, _conditions(stage.body, known)
    filters, term = split_filters(total)
    body = (
        term if any(map(as_bound, filters)) else total.body
    )  # Lowering turns such filters into loop bounds.
    return [condition for condition, multiplied in _conditions(body, known).items() if multiplied]


def _factor_stages(total: Stage, stages: Mapping[str, Stage]) -> list[Stage]:
    """Return the element-wise stages that supply factors to the terms of the sum `total`, producers first."""
    found: set[str] = set()
    pending = [total.body]
    while pending:
        match pending.pop():
            case Binary("mul", a, b) | Select(_, a, b):
                pending += (a, b)
            case Cast(a):
                pending.append(a)
            case Load(name) if name in stages and name not in found and not stages[name].combiner:
                found.add(name)
                pending.append(stages[name].body)
    return [stage for name, stage in stages.items() if name in found] if found else []


def _conditions(expr: Expr, known: Mapping[str, tuple[Stage, _Conditions]]) -> _Conditions:
    match expr:
        case Cast(a) if a.dtype != BOOL:
            return _conditions(a, known)
        case Binary("mul", a, b):
            result: _Conditions = {}
            for factor, other in ((a, b), (b, a)):
                finite = isinstance(other, Const) and math.isfinite(other.value)
                for condition, multiplied in _conditions(factor, known).items():
                    result[condition] = multiplied or not finite
            return result
        case Load(name, indices) if name in known:
            stage, conditions = known[name]
            point = dict(zip((axis.name for axis in stage.axes), indices, strict=True))
            here = {substituted(condition, point): multiplied for condition, multiplied in conditions.items()}
            return {condition: multiplied for condition, multiplied in here.items() if _on_indices(condition)}
        case Select(condition, a, b) if _on_indices(condition):
            return _conditions_of_choice(condition, a, b, known)
    return {}


def _conditions_of_choice(
    condition: Expr, a: Expr, b: Expr, known: Mapping[str, tuple[Stage, _Conditions]]
) -> _Conditions:
    opposite = Unary("not", condition, BOOL)
    for guard, kept, other in ((condition, a, b), (opposite, b, a)):
        if isinstance(other, Const) and other.value == 0:
            return dict.fromkeys(conjuncts(guard), False) | _conditions(kept, known)
    first, second = _conditions(a, known), _conditions(b, known)
    if not first and not second:
        return {}
    either = Binary("or", conjunction([condition, *first]), conjunction([opposite, *second]), BOOL)
    return {either: any(first.values()) or any(second.values())}


def _on_indices(condition: Expr) -> bool:
    return not loads(condition) and not can_fail(condition)
