"""The times that were measured for one workload, and the speed ratios derived from them."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Times:
    """The seconds per call of our kernel or of one library, in each round of a benchmark."""

    rounds: tuple[float, ...]
    form: str = ""

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)


@dataclass(frozen=True)
class Ratio:
    """Our speed-up over a library: its time divided by ours.

    `value` uses the median times, and `low` and `high` are the extremes over the rounds.
    """

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, ours: Times, peer: Times) -> "Ratio":
        ratios = [theirs / mine for mine, theirs in zip(ours.rounds, peer.rounds, strict=True)]
        return cls(peer.seconds / ours.seconds, min(ratios), max(ratios))

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f}-{self.high:.2f})"


@dataclass(frozen=True)
class Contest:
    """One workload's benchmark times: our kernel's and each library's.

    `left_out[library][form]` says why an implementation was not timed.
    """

    ours: Times
    peers: Mapping[str, Times] = field(default_factory=dict)
    left_out: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def fastest(self) -> str | None:
        """The name of the fastest library."""
        return min(self.peers, key=lambda name: self.peers[name].seconds, default=None)

    @property
    def ratio(self) -> Ratio | None:
        return Ratio.of(self.ours, self.peers[self.fastest]) if self.fastest else None
