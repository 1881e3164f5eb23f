"""Times kernels. The tuner and `Module.time_evaluator` both use this module."""

import math
import statistics
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from pipeline.base.errors import DeviceUnavailableError
from pipeline.runtime.devices import Device
from pipeline.runtime.errors import ArgumentError
from pipeline.runtime.function import KernelFunction

_MARGIN = 1.2  # Aim above the minimum duration, so that noise seldom forces another attempt.
_MAX_GROWTH = 1000  # A time below the clock's resolution says little about how many runs are needed.
_MAX_RUNS_IN_ZERO_TIME = 1_000_000  # If so many runs take no time, the clock is not running.


class ProfileResult(NamedTuple):
    """Times in seconds per call. `results` holds the average of each repeat, and `mean` their mean."""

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
        if not isinstance(count, Integral) or not 1 <= int(count) < 2**63:  # Native code counts in 64 bits.
            raise ArgumentError(f"{name} must be a positive integer below 2^63, not {count!r}.")
    if not 0 <= min_repeat_ms < math.inf:
        raise ArgumentError(f"min_repeat_ms must be finite and not negative, not {min_repeat_ms!r}.")

    def evaluate(*values: Any, sizes: Mapping[str, int] | None = None) -> ProfileResult:
        return profile(function.stopwatch(values, device, sizes), int(number), repeat, min_repeat_ms / 1e3)

    return evaluate


def profile(
    stopwatch: Callable[[int], float], number: int, repeat: int, least_seconds: float
) -> ProfileResult:
    """Warm up with one run, then measure `repeat` averages of `number` runs each.

    `stopwatch(n)` returns the time of n runs. A repeat shorter than `least_seconds` is redone with more runs.
    """
    stopwatch(1)
    results: list[float] = []
    while len(results) < repeat:
        seconds = stopwatch(number)
        if seconds >= least_seconds:
            results.append(seconds / number)
        elif seconds <= 0 and number >= _MAX_RUNS_IN_ZERO_TIME:
            raise DeviceUnavailableError(f"The device's clock is not running: {number:,} runs took no time.")
        else:
            shortfall = least_seconds / max(seconds, least_seconds / _MAX_GROWTH)
            number = math.ceil(number * shortfall * _MARGIN)
    return ProfileResult(statistics.fmean(results), tuple(results))
