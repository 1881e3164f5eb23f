"""A stage's expression at a point, in normal form, with the inlined stages written out."""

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

_MOST_INLINED = 2000  # reads of inlined stages in one stage, which a chain of them can double at each link

# Given a load and the way to write it out plainly: what stands in its place, or None to leave it.
Intercept = Callable[[Load, Callable[[Load], Expr]], Expr | None]


def expand(
    plans: Plans, stage: Stage, axes: Mapping[str, Index], ranges: Ranges, intercept: Intercept | None = None
) -> Expr:
    inlined = depth = 0

    def see_through(load: Load, on_load: Callable[[Load], Expr]) -> Expr:
        nonlocal inlined, depth
        plan = plans.get(load.tensor)
        if plan is None or not isinstance(plan.placement, Inline):
            return load
        if (inlined := inlined + 1) > _MOST_INLINED:
            raise ScheduleError(f"Inlining copies stages into '{stage.name}' over {_MOST_INLINED} times.")
        point = zip((axis.name for axis in plan.stage.axes), as_indices(load.indices), strict=True)
        own = height(plan.stage.body)
        if (depth := depth + own) > EXPRESSION_DEPTH:
            raise ScheduleError(
                f"Inlining nests the expression of '{stage.name}' over {EXPRESSION_DEPTH} deep."
            )
        value = Simplifier(dict(point), ranges, on_load)(plan.stage.body)
        depth -= own
        return value

    def plainly(load: Load) -> Expr:
        return see_through(load, plainly)

    def resolve(load: Load) -> Expr:
        return (intercept and intercept(load, plainly)) or see_through(load, resolve)

    return Simplifier(axes, ranges, resolve)(stage.body)
