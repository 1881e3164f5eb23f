"""Expand a stage's expression at a point: substitute the inlined stages, and bring it to normal form.

With `P[l] = X[l - 1] * 2` inlined, `P[p + r] * F[r]` at `p = 8 * p0 + p1` becomes
`X[8 * p0 + p1 + r - 1] * 2 * F[r]`.
"""

from collections.abc import Callable, Mapping

from pipeline.base.affine import Ranges
from pipeline.base.errors import ScheduleError
from pipeline.base.expr import Expr, Index, Load, height
from pipeline.base.limits import EXPRESSION_DEPTH
from pipeline.language.operator import Stage
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import as_indices
from pipeline.schedule.state import Plans
from pipeline.schedule.steps import Inline

# The most copies of inlined stages in one expression. Each stage of a chain can multiply their number.
_MOST_COPIES = 2000

# A hook on loads, such as a read cache. It gets a load and a function that expands a load without the hook.
# It returns the replacement, or None to expand the load as usual.
Intercept = Callable[[Load, Callable[[Load], Expr]], Expr | None]


def expand(
    plans: Plans, stage: Stage, axes: Mapping[str, Index], ranges: Ranges, intercept: Intercept | None = None
) -> Expr:
    """Return the stage's simplified expression, with `axes` substituted and all inlined stages expanded.

    `intercept` may replace any load, for example by a load from a cache.
    """
    copies = depth = 0

    def inline(load: Load, on_load: Callable[[Load], Expr]) -> Expr:
        nonlocal copies, depth
        plan = plans.get(load.tensor)
        if plan is None or not isinstance(plan.placement, Inline):
            return load
        if (copies := copies + 1) > _MOST_COPIES:
            raise ScheduleError(
                f"Inlining copies stages into '{stage.name}' over {_MOST_COPIES} times. Inline fewer stages."
            )
        point = zip((axis.name for axis in plan.stage.axes), as_indices(load.indices), strict=True)
        own_depth = height(plan.stage.body)
        if (depth := depth + own_depth) > EXPRESSION_DEPTH:
            raise ScheduleError(
                f"Inlining nests the expression of '{stage.name}' over {EXPRESSION_DEPTH} deep. "
                "Inline fewer stages."
            )
        value = Simplifier(dict(point), ranges, on_load)(plan.stage.body)
        depth -= own_depth
        return value

    def without_hook(load: Load) -> Expr:
        return inline(load, without_hook)

    def with_hook(load: Load) -> Expr:
        return (intercept and intercept(load, without_hook)) or inline(load, with_hook)

    return Simplifier(axes, ranges, with_hook)(stage.body)
