"""What an analytic model gives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A guess that ranks candidates. It is never shown or stored as a measurement."""

    seconds: float
    terms: tuple[float, ...]  # what the guess is made of, as features; one length for each kind of target
