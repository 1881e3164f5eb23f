"""The interface of a schedule space: a function from knob values to steps."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from pipeline.language.operator import Operator
from pipeline.schedule.steps import Steps

Value = int | float | str | bool | None
Knobs = Mapping[str, Value]
V = TypeVar("V", bound=Value)


class Choose(Protocol):
    """The callback by which a schedule space asks the search for the value of one knob.

    Adjacent values in `choices` should give similar kernels. `default` is the space's own guess; without it,
    the first choice is. Which knobs a space asks for, and their choices, may depend on earlier answers.
    """

    def __call__(self, name: str, choices: Sequence[V], default: V | None = None) -> V: ...


class Refused(Exception):
    """Raised when a set of knob values gives no valid schedule. The search counts these by message."""


class Space(Protocol):
    """A search space: the schedules of one operator on one target, as a function of knob values."""

    def derive(self, choose: Choose) -> Steps: ...

    def for_operator(self, op: Operator) -> "Space":
        """Return this space for `op`, which is the same operator with other run-time size ranges."""
