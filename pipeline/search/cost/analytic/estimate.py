"""The result of an analytic model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A kernel's run time as an analytic cost model predicts it. It is used only to rank candidates."""

    seconds: float
    terms: tuple[float, ...]  # the parts of the guess, as features; a CPU and a GPU each have a fixed number
