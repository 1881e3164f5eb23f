"""Finds a starting point for each algorithm of a space.

Some knobs choose a rewrite, such as Winograd's convolution, and so change the stages and all later knobs.
The other knobs' defaults may suit such an algorithm badly, and one poor trial would end its chances. So
each algorithm starts from its own untuned pick, which is found with the knob that chooses it held fixed.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from pipeline.base.errors import ConfigError
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.schedule.steps import RewriteStep, Steps
from pipeline.search.cost.analytic import estimate
from pipeline.search.pick import pick_point
from pipeline.search.sampling.points import Point, Points
from pipeline.search.sampling.policies import near
from pipeline.search.space.interface import Choose, Knobs, Space, V

Algorithm = tuple[RewriteStep, ...]

_MOST_ALGORITHMS = 8
_ESTIMATES = 24  # for the pick of each algorithm
_HOPELESS = 3  # times the best estimate. The model is roughest between algorithms, so the margin is wide.


def algorithm_of(point: Point) -> Algorithm:
    return tuple(step for step in point.steps if isinstance(step, RewriteStep))


def rival_algorithms(space: Space, op: Operator, target: Target, untuned: Point) -> list[Point]:
    """Return the untuned pick of each algorithm that one knob reaches from `untuned`, most promising first.

    An algorithm is left out if the analytic model calls it hopeless.
    """
    points = Points(space, op, target)
    picks = {algorithm_of(untuned): untuned}
    for pinned in _algorithm_knobs(untuned, points)[:_MOST_ALGORITHMS]:
        with suppress(ConfigError):  # the algorithm has no valid point
            pick = pick_point(_PinnedSpace(space, pinned), op, target, _ESTIMATES)
            picks.setdefault(algorithm_of(pick), points.draw(near(pick.knobs)))
    if len(picks) == 1:
        return []
    funcs = ((pick, points.lower(pick)) for pick in picks.values())
    seconds = {pick: estimate(func, target).seconds for pick, func in funcs if func}
    ranked = sorted(seconds, key=seconds.__getitem__)
    return [x for x in ranked if x is not untuned and seconds[x] <= _HOPELESS * seconds[ranked[0]]]


def _algorithm_knobs(untuned: Point, points: Points) -> list[Knobs]:
    """Return the knob values that choose each other algorithm. Each holds the other rewrites as they are."""
    changes: dict[Algorithm, Knobs] = {algorithm_of(untuned): {}}
    for knob, position in untuned.answers():
        for value in (*knob.choices[position + 1 :], *knob.choices[:position]):
            point = points.draw(near({**untuned.changed_knobs, knob.name: value}))
            if not point.refusal and algorithm_of(point) == algorithm_of(untuned) and knob.choices[4:]:
                break  # a knob with many values, such as a tile size, is not tried in full
            if not point.refusal:
                changes.setdefault(algorithm_of(point), {knob.name: value})
    kept = {name: untuned.knobs[name] for change in changes.values() for name in change}
    return [{**kept, **change} for change in changes.values() if change]


@dataclass(frozen=True)
class _PinnedSpace:
    """The part of a space in which some knobs have fixed values."""

    space: Space
    pinned: Knobs

    def derive(self, choose: Choose) -> Steps:
        def choose_unless_pinned(name: str, choices: Sequence[V], default: V | None = None) -> V:
            if name in self.pinned and self.pinned[name] in choices:
                return choose(name, [cast(V, self.pinned[name])])
            return choose(name, choices, default)

        return self.space.derive(choose_unless_pinned)

    def for_operator(self, op: Operator) -> Space:
        return _PinnedSpace(self.space.for_operator(op), self.pinned)
