"""What a schedule space is: a function from choices to steps."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from pipeline.schedule.steps import Steps

Value = int | float | str | bool | None
Knobs = Mapping[str, Value]
V = TypeVar("V", bound=Value)


class Choose(Protocol):
    """Picks a knob's value. Neighbours in `choices` give similar kernels; `default` is the space's own guess,
    or else the first choice. Which knobs are asked for, and their choices, may depend on earlier answers.
    """

    def __call__(self, name: str, choices: Sequence[V], default: V | None = None) -> V: ...


class Refused(Exception):
    """The choices make no schedule. The message is the reason, by which refused points are tallied."""


class Space(Protocol):
    """The schedules of one operator on one target."""

    def derive(self, choose: Choose) -> Steps: ...
