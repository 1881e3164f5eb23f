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

FAR_BEHIND = 3.0  # times the best time; such a candidate is not worth timing the probe for
_PROMISING = 1.3  # times the best time; a candidate within this gets all its samples
_SIGNIFICANT_SPEEDUP = 1.1
_CORRECTED_LEAD_WEIGHT = 0.1  # a lead that only the correction produces may be noise, so little of it counts


@dataclass
class _Probe:
    """The probe is kept even when faster kernels appear, since each replacement adds measurement noise."""

    module: Module
    fastest: float
    previous: float = 0.0
    slowdown: float = 1.0

    def update(self, seconds: float) -> float:
        """Take in a new time. Return the machine's speedup over the fastest so far, or 1 if it is small.

        A slowdown counts only if two times in a row show it, because one may be a short burst of load.
        """
        speedup, self.fastest = self.fastest / seconds, min(self.fastest, seconds)
        self.slowdown, self.previous = max(min(seconds, self.previous) / self.fastest, 1), seconds
        return speedup if speedup > _SIGNIFICANT_SPEEDUP else 1


class DriftCorrector:
    """Samples the candidates of one workload, and keeps their corrected times comparable."""

    def __init__(self) -> None:
        self._probe: _Probe | None = None
        # The machine's speedup since the first trial. Corrected times stay on that trial's scale. If the
        # search began with a best time from an earlier run, the scale is not ours to change and stays 1.
        self.speedup = 1.0
        self._owns_scale = False

    def restart(self) -> None:
        """Begin a search that has no best time yet."""
        self._probe, self.speedup, self._owns_scale = None, 1.0, True

    def sample(
        self, module: Module, best: float | None, repeats: int, timer: Timer
    ) -> tuple[list[float], float]:
        """Return two samples, or `repeats` for a promising kernel, and the factor that inflates them."""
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
