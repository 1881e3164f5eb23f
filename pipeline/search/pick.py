"""Chooses a schedule without measuring (the *untuned pick*), for an operator that was never tuned.

It starts from the space's default knob values, and improves one knob at a time by the analytic model. The
result is the same every time.
"""

import math
import random
from contextlib import suppress

from pipeline.base.errors import ConfigError, ScheduleError
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.language.sizes import at_typical_sizes
from pipeline.lowering import lower
from pipeline.lowering.ir import PrimFunc, Store, statements
from pipeline.schedule.steps import NarrowIntegers, Steps, Winograd
from pipeline.schedule.variants import Box, serving_steps
from pipeline.search.cost.analytic import estimate
from pipeline.search.sampling.points import Path, Point, Points
from pipeline.search.sampling.policies import near
from pipeline.search.space.interface import Knobs, Space
from pipeline.search.variants import Part, VariantSpace, assemble, split_range

_MOST_ESTIMATES = 48  # Each takes a few milliseconds, and an untuned build waits for all of them.
_SMALL_OPERATOR = 8  # An operator with more stages than this gets proportionally fewer estimates.
_MARGIN = 0.97  # The model is rough, so a point replaces the best one only if it is clearly better.
# The model underrates the cost of irregular loops, and of moving data between the caches of two cores.
_TRUSTED_KNOBS = ("normalize", "serial", ".share_rows")
# The model sees no peeled edges, merged channels or gathers from windows, so images keep their defaults.
_IMAGE_KNOBS = (".separate", ".expand", ".slide", ".merge")
# Winograd's rule has a model of its own, and sets the layout of weights that the variants must share.
_WINOGRAD_KNOBS = (".winograd", ".strips")
_VARIANT_ESTIMATES = 8
_VARIANT_MARGIN = 0.9  # A variant takes time to compile, so it must gain more than that.


def first_pick(space: Space, op: Operator, target: Target) -> tuple[Knobs, Steps]:
    """Choose a schedule by the analytic cost model alone, and return its knob values and steps.

    Raise ConfigError, with the reasons, if the space has no valid schedule.
    """
    if not op.sizes:
        point = pick_point(space, op, target)
        return point.knobs, point.steps
    largest, parts = split_range(op)
    main = pick_point(space.for_operator(largest.op), largest.op, target)
    variants: list[tuple[Box, Steps]] = []
    for part in parts:
        own_space = VariantSpace(main.steps, part.box, space.for_operator(part.op))
        with suppress(ConfigError):  # The space may have no valid point for such small sizes.
            options: list[Steps] = [
                serving_steps(pick_point(own_space, part.op, target, _VARIANT_ESTIMATES).steps, part.op)
            ]
            options += [steps for box, steps in variants[-1:] if box.keys() == part.box.keys()]
            if (
                steps := best_variant(part, assemble(main.steps, variants), main.steps, options, target)
            ) is not None:
                variants.append((part.box, steps))
    return main.knobs, assemble(main.steps, variants)


def best_variant(
    part: Part, so_far: Steps, main: Steps, options: list[Steps], target: Target
) -> Steps | None:
    """Choose among `options` the schedule for one sub-range (`part`) of the run-time sizes.

    Return the last option whose estimated time is near the best. Return None if `so_far`, the `main` schedule
    with the variants chosen earlier, is already about as fast. Where the estimates would mislead, the
    first option is returned whenever it is legal (see `_has_varying_rows` and `_has_blocks_of_images`).
    """
    typical = at_typical_sizes(part.op)

    def seconds(steps: Steps) -> float:
        try:
            return estimate(lower(typical, steps, target), target).seconds
        except ScheduleError:
            return math.inf

    first = seconds(assemble(main, [(part.box, options[0])]))
    if (_has_varying_rows(part.op) or _has_blocks_of_images(main)) and first < math.inf:
        return options[0]
    costs = [first, *(seconds(assemble(main, [(part.box, steps)])) for steps in options[1:])]
    enough = min(costs) / _VARIANT_MARGIN
    if seconds(so_far) <= enough:
        return None
    return [steps for steps, cost in zip(options, costs, strict=True) if cost <= enough][-1]


def _has_varying_rows(op: Operator) -> bool:
    """Return whether the last axis of some multi-dimensional stage has a run-time extent.

    A variant with a tighter bound then needs fewer masks and smaller temporaries, which an estimate at one
    size does not show.
    """
    return any(stage.axes[-1].limit for stage in op.stages if len(stage.axes) > 1)


def _has_blocks_of_images(steps: Steps) -> bool:
    """Return whether Winograd's algorithm multiplies several images together.

    A smaller batch is padded to a whole block, which an estimate at one size does not show either.
    """
    return any(isinstance(step, Winograd) and step.block[0] > 1 for step in steps)


def affordable(count: int, op: Operator) -> int:
    """Scale down `count`, a number of candidates to lower, for an operator with many stages.

    Lowering them then takes about as long as it does for a small operator.
    """
    return max(1, min(count, count * _SMALL_OPERATOR // len(op.stages)))


def pick_point(space: Space, op: Operator, target: Target, most_estimates: int = _MOST_ESTIMATES) -> Point:
    """Search the space for a low estimated time, by changing one knob at a time (coordinate descent).

    The search starts from the default knob values, or from any valid point if the defaults are invalid.
    """
    points = Points(space, op, target)
    estimates: dict[Path, float] = {}
    budget = affordable(most_estimates, op)

    def seconds(point: Point) -> float:
        if point.path not in estimates:
            func = points.lower(point)
            estimates[point.path] = estimate(func, target).seconds if func else float("inf")
        return estimates[point.path]

    best = points.draw(near({}))
    if seconds(best) == float("inf") or not points.suits_all_sizes(best):
        rng = random.Random(0)
        if (found := points.scan(rng.choice)) is None:
            raise points.empty_error()
        best = found
    if (func := points.lower(best)) and _is_image_pipeline(best, func):
        return best
    start = None
    while start is not best and len(estimates) < budget:
        start = best
        kept = _TRUSTED_KNOBS + _IMAGE_KNOBS + _WINOGRAD_KNOBS
        for name in (x for x in start.free if not x.endswith(kept)):
            for point in points.neighbours(best, name, reach=1) if name in best.free else ():
                if seconds(point) < _MARGIN * seconds(best) and points.suits_all_sizes(point):
                    best = point
                if len(estimates) >= budget:
                    return best
    return best


def _is_image_pipeline(point: Point, func: PrimFunc) -> bool:
    """Return whether the rules for images have scheduled the point, and have left no reduction to tile."""
    narrows = any(isinstance(step, NarrowIntegers) for step in point.steps)
    reduces = any(isinstance(stmt, Store) and stmt.combiner for stmt in statements(func.body))
    return not reduces and (narrows or any(name.endswith(_IMAGE_KNOBS) for name in point.knobs))
