"""The result of an analytic model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A guess that ranks candidates. It is never shown or stored as a measurement."""

    seconds: float
    terms: tuple[float, ...]  # the parts of the guess, as features; a CPU and a GPU each have a fixed number
