"""Corrects trial times for changes in the speed of the machine, such as a busy neighbour causes.

One early kernel, the probe, is timed again beside promising candidates. If the probe now runs 20% slower than
at its fastest, the candidate's time is taken to be inflated by as much. The search ranks by corrected times;
times that are reported or stored are never corrected.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.runtime import Module

Timer = Callable[[Module, int], list[float]]  # takes that many samples of a kernel

FAR_BEHIND = 3.0  # the probe is not timed for a candidate that is this many times slower than the best
_PROMISING = 1.3  # a candidate within this factor of the best time gets all its samples
_SIGNIFICANT_SPEEDUP = 1.1
# If a candidate beats the best time only after the correction, that may be noise. This share of it counts.
_CORRECTED_LEAD_WEIGHT = 0.1


@dataclass
class _Probe:
    """A kernel that is timed repeatedly to track the machine's speed.

    It is replaced only by a much faster kernel, because each replacement adds measurement noise.
    """

    module: Module
    fastest: float
    previous: float = 0.0
    slowdown: float = 1.0

    def update(self, seconds: float) -> float:
        """Record a new time of the probe kernel. Return its speedup over its previous best, or 1 if small.

        A slowdown counts only if two times in a row show it, because one may be a short burst of load.
        """
        speedup, self.fastest = self.fastest / seconds, min(self.fastest, seconds)
        self.slowdown, self.previous = max(min(seconds, self.previous) / self.fastest, 1), seconds
        return speedup if speedup > _SIGNIFICANT_SPEEDUP else 1


class DriftCorrector:
    """Times the candidates of one workload, and corrects those times for changes in the machine's speed."""

    def __init__(self) -> None:
        self._probe: _Probe | None = None
        # The machine's speedup since the first trial. Corrected times stay on that trial's scale. If the
        # search began with a best time from an earlier run, that time fixes the scale, and this stays 1.
        self.speedup = 1.0
        self._owns_scale = False

    def restart(self) -> None:
        """Reset the drift correction for a new search, which has no best time yet."""
        self._probe, self.speedup, self._owns_scale = None, 1.0, True

    def sample(
        self, module: Module, best: float | None, repeats: int, timer: Timer
    ) -> tuple[list[float], float]:
        """Time a kernel. Return the samples, and the factor by which the machine was slower than usual.

        A kernel that comes near `best`, the search's best time, gets `repeats` samples. Any other gets two.
        """
        best = (best or math.inf) / self.speedup
        samples, probe = timer(module, min(2, repeats)), self._probe
        if probe and min(samples) < FAR_BEHIND * best * probe.slowdown:
            speedup = probe.update(min(timer(probe.module, 2)))
            if self._owns_scale:
                self.speedup, best = self.speedup * speedup, best / speedup
        slowdown = probe.slowdown if probe else 1
        if repeats > len(samples) and min(samples) < _PROMISING * best * slowdown:
            samples += timer(module, repeats - len(samples))
        corrected = min(samples) / slowdown
        if corrected < best:
            measured = min(best, *samples)
            corrected = measured * (corrected / measured) ** _CORRECTED_LEAD_WEIGHT
        if probe is None or corrected < probe.fastest / 2:  # a much slower probe would waste time
            self._probe = _Probe(module, corrected)
        return samples, min(samples) / corrected / self.speedup
