"""The one timer, for users and for the tuner."""

import math
import statistics
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

from pipeline.runtime.devices import Device
from pipeline.runtime.errors import ArgumentError
from pipeline.runtime.function import KernelFunction

_MARGIN = 1.2  # aim past the least duration, so that noise seldom forces another try
_MOST_GROWTH = 1000  # a run too short for the clock says little about how many are needed


class ProfileResult(NamedTuple):
    """Seconds a call: the average within each repeat, and the mean of those."""

    mean: float
    results: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.results)

    @property
    def min(self) -> float:
        return min(self.results)

    @property
    def max(self) -> float:
        return max(self.results)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.results)


def time_evaluator(
    function: KernelFunction, device: Device, number: int, repeat: int, min_repeat_ms: float
) -> Callable[..., ProfileResult]:
    for name, count in (("number", number), ("repeat", repeat)):
        if not isinstance(count, Integral) or not 1 <= int(count) < 2**63:  # native code counts in 64 bits
            raise ArgumentError(f"{name} must be a whole number from 1, below 2^63, not {count!r}.")
    if not 0 <= min_repeat_ms < math.inf:
        raise ArgumentError(f"min_repeat_ms must be finite and not negative, not {min_repeat_ms!r}.")

    def evaluate(*values: Any) -> ProfileResult:
        return profile(function.stopwatch(values, device), int(number), repeat, min_repeat_ms / 1e3)

    return evaluate


def profile(
    stopwatch: Callable[[int], float], number: int, repeat: int, least_seconds: float
) -> ProfileResult:
    """After one discarded run, takes `repeat` averages. A short one is taken again with more runs."""
    stopwatch(1)
    results: list[float] = []
    while len(results) < repeat:
        seconds = stopwatch(number)
        if seconds >= least_seconds:
            results.append(seconds / number)
        else:
            shortfall = least_seconds / max(seconds, least_seconds / _MOST_GROWTH)
            number = math.ceil(number * shortfall * _MARGIN)
    return ProfileResult(statistics.fmean(results), tuple(results))
