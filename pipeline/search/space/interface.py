"""The interface of a schedule space: a function from knob values to steps."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from pipeline.language.operator import Operator
from pipeline.schedule.steps import Steps

Value = int | float | str | bool | None
Knobs = Mapping[str, Value]
V = TypeVar("V", bound=Value)


class Choose(Protocol):
    """Picks a knob's value.

    Adjacent values in `choices` should give similar kernels. `default` is the space's own guess; without it,
    the first choice is. Which knobs a space asks for, and their choices, may depend on earlier answers.
    """

    def __call__(self, name: str, choices: Sequence[V], default: V | None = None) -> V: ...


class Refused(Exception):
    """The knob values give no valid schedule. Refused points are counted by this exception's message."""


class Space(Protocol):
    """The schedules of one operator on one target."""

    def derive(self, choose: Choose) -> Steps: ...

    def for_operator(self, op: Operator) -> "Space":
        """Return the same space for the operator with other ranges of its run-time sizes."""
