"""The untuned pick: the space's defaults, improved by the analytic model. It measures nothing."""

import random

from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.schedule.steps import Steps
from pipeline.search.cost.analytic import estimate
from pipeline.search.sampling.points import Path, Point, Points
from pipeline.search.sampling.policies import near
from pipeline.search.space.interface import Knobs, Space

_ESTIMATES = 48
_MARGIN = 0.97  # the model is rough, so the space's own guess stands unless another is clearly better


def first_pick(space: Space, op: Operator, target: Target) -> tuple[Knobs, Steps]:
    """The same point every time. Raises ConfigError, with the reasons, if the space has no valid one."""
    point = pick_point(space, op, target)
    return point.knobs, point.steps


def pick_point(space: Space, op: Operator, target: Target) -> Point:
    points = Points(space, op, target)
    guesses: dict[Path, float] = {}

    def guess(point: Point) -> float:
        if point.path not in guesses:
            func = points.lower(point)
            guesses[point.path] = estimate(func, target).seconds if func else float("inf")
        return guesses[point.path]

    best = points.draw(near({}))
    if guess(best) == float("inf"):
        rng = random.Random(0)
        if (found := points.scan(rng.choice)) is None:
            raise points.empty_error()
        best = found
    start = None
    while start is not best:
        start = best
        for name in start.free:
            for point in points.neighbours(best, name, reach=1) if name in best.free else ():
                if len(guesses) >= _ESTIMATES:
                    return best
                if guess(point) < _MARGIN * guess(best):
                    best = point
    return best
