"""Write out the terms of a short reduction, such as the taps of a filter, so that it becomes element-wise.

    Y[x] = sum(X[x + r] * W[r] for r in range(3))    ->    Y[x] = X[x] * W[0] + X[x + 1] * W[1] + ...

Both spellings of a filter then get the same schedules. The stage can also be inlined, and narrowed.
"""

import itertools
import math
from functools import reduce

from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Binary, Const, Expr, Select, conjunction, height
from pipeline.base.limits import EXPRESSION_DEPTH
from pipeline.language.demand import implied_filters
from pipeline.language.editing import replace_stages
from pipeline.language.online import Online
from pipeline.language.operator import Operator, Stage
from pipeline.language.padding import counted_terms
from pipeline.language.ragged import ranges_of
from pipeline.language.structure import substituted
from pipeline.schedule.loops import Illegal
from pipeline.schedule.reduction import OPERATIONS

MOST_TERMS = 128
_LONGEST_CHAIN = 12  # More terms are combined in groups, which keeps the expression shallow.


def why_not_expandable(operator: Operator, stage: Stage) -> str | None:
    """Return the reason why the stage's terms cannot be written out, or None if they can."""
    if not stage.combiner or isinstance(stage, Online):
        return "is not a plain reduction"
    if (
        any(axis.limit for axis in stage.reduce_axes)
        or ranges_of(stage)
        or stage.name in implied_filters(operator)
    ):
        return "has a number of terms that is not constant"
    if math.prod(axis.extent for axis in stage.reduce_axes) > MOST_TERMS:
        return f"has more than {MOST_TERMS} terms"
    if height(stage.body) + 2 * _LONGEST_CHAIN > EXPRESSION_DEPTH:
        return "has a term that is nested too deeply"
    return None


def expand_reduction(operator: Operator, stage: Stage) -> Operator:
    if reason := why_not_expandable(operator, stage):
        raise Illegal(f"'{stage.name}' {reason}.")
    term, dtype = stage.body, stage.body.dtype
    # A zero of padding adds nothing, even beside an infinite weight.
    if counted := counted_terms(stage, {each.name: each for each in operator.stages}):
        term = Select(conjunction(counted), term, Const(0.0, dtype), dtype)
    names = [axis.name for axis in stage.reduce_axes]
    points = itertools.product(*([Const(n, INDEX) for n in range(x.extent)] for x in stage.reduce_axes))
    terms = [substituted(term, dict(zip(names, point, strict=True))) for point in points]
    body = _combined(OPERATIONS[stage.combiner or ""], terms)
    return replace_stages(operator, {stage.name: [Stage(stage.name, stage.axes, body, stage.dtype)]})


def _combined(op: str, terms: list[Expr]) -> Expr:
    if len(terms) > _LONGEST_CHAIN:
        starts = range(0, len(terms), _LONGEST_CHAIN)
        terms = [_combined(op, terms[start : start + _LONGEST_CHAIN]) for start in starts]
    return reduce(lambda a, b: Binary(op, a, b, a.dtype), terms)
