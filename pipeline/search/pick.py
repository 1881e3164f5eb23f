"""The untuned pick: the space's defaults, improved one knob at a time by the analytic model.

Nothing is measured, so the pick is the same every time.
"""

import random

from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.schedule.steps import Steps
from pipeline.search.cost.analytic import estimate
from pipeline.search.sampling.points import Path, Point, Points
from pipeline.search.sampling.policies import near
from pipeline.search.space.interface import Knobs, Space

_MOST_ESTIMATES = 48  # Each takes a few milliseconds, and an untuned build waits for all of them.
_SMALL_OPERATOR = 8  # An operator with more stages than this gets proportionally fewer estimates.
_MARGIN = 0.97  # The model is rough, so a point replaces the best one only if it is clearly better.


def first_pick(space: Space, op: Operator, target: Target) -> tuple[Knobs, Steps]:
    """Return the untuned pick. Raise ConfigError, with the reasons, if the space has no valid point."""
    point = pick_point(space, op, target)
    return point.knobs, point.steps


def affordable(count: int, op: Operator) -> int:
    """Reduce a number of candidates to lower, so that a large operator takes no longer than a small one."""
    return max(1, min(count, count * _SMALL_OPERATOR // len(op.stages)))


def pick_point(space: Space, op: Operator, target: Target) -> Point:
    """Run coordinate descent on the estimated time, from the defaults or else from any valid point."""
    points = Points(space, op, target)
    estimates: dict[Path, float] = {}
    budget = affordable(_MOST_ESTIMATES, op)

    def seconds(point: Point) -> float:
        if point.path not in estimates:
            func = points.lower(point)
            estimates[point.path] = estimate(func, target).seconds if func else float("inf")
        return estimates[point.path]

    best = points.draw(near({}))
    if seconds(best) == float("inf"):
        rng = random.Random(0)
        if (found := points.scan(rng.choice)) is None:
            raise points.empty_error()
        best = found
    start = None
    while start is not best and len(estimates) < budget:
        start = best
        for name in start.free:
            for point in points.neighbours(best, name, reach=1) if name in best.free else ():
                if seconds(point) < _MARGIN * seconds(best):
                    best = point
                if len(estimates) >= budget:
                    return best
    return best
