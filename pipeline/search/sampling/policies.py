"""Policies for choosing knob values. A policy receives a knob and returns a position in its `choices`."""

import math
import random
from collections.abc import Callable, Collection
from dataclasses import dataclass

from pipeline.search.space.interface import Knobs, Value


@dataclass(frozen=True, slots=True)
class Knob:
    name: str
    choices: tuple[Value, ...]
    default: int  # a position in `choices`

    @property
    def ordered(self) -> bool:
        return all(_is_number(choice) for choice in self.choices)

    def nearest(self, value: Value) -> int:
        """Return the position of a value among a knob's choices.

        If the value is not a choice, use the number that is closest by ratio, or else the knob's default.
        """
        if value in self.choices:
            return self.choices.index(value)
        if not (_is_number(value) and self.ordered):
            return self.default
        distances = [abs(_magnitude(choice) - _magnitude(value)) for choice in self.choices]
        return distances.index(min(distances))


Policy = Callable[[Knob], int]


def near(knobs: Knobs) -> Policy:
    """Return a policy that picks for each knob the choice nearest to its value in `knobs`, or its default."""
    return lambda knob: knob.nearest(knobs[knob.name]) if knob.name in knobs else knob.default


def mutated(knobs: Knobs, names: Collection[str], rng: random.Random) -> Policy:
    """Return a policy that repeats the values in `knobs`, but changes those in `names` at random.

    Choices that are near the old value are more likely.
    """
    stay = near(knobs)

    def policy(knob: Knob) -> int:
        here = stay(knob)
        others = [position for position in range(len(knob.choices)) if position != here]
        if knob.name not in names or not others:
            return here
        return rng.choices(others, [1 / abs(position - here) for position in others])[0]

    return policy


def scattered(share: float, rng: random.Random) -> Policy:
    """Return a policy that picks a random choice with probability `share`, and else the knob's default."""
    return lambda knob: rng.randrange(len(knob.choices)) if rng.random() < share else knob.default


def _is_number(value: Value) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _magnitude(value: Value) -> float:
    assert isinstance(value, int | float)
    return math.asinh(value)  # like a logarithm, but defined for zero and negative values
