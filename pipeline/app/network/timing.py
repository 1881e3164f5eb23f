"""Times builds of one network in alternating rounds: as a whole, or each kernel inside real runs."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from pipeline.app.job import Job
from pipeline.app.network.loaded import Build, Sample
from pipeline.bench.results import Times
from pipeline.graph import Array
from pipeline.measure.runner import SLOW_CALL_SECONDS
from pipeline.measure.workloads import device_of

T = TypeVar("T")

_LEAST_ROUNDS = 3  # even if the time is up; a single build that is too slow for that gets fewer
_TURN_SECONDS = 0.02  # A fast network is called repeatedly, so that a turn lasts this long.
_MOST_PROFILED_CALLS = 50


def time_whole(job: Job, builds: Sequence[Build], sample: Sample) -> list[Times]:
    """Time each build of the network end to end, in alternating rounds. Return its seconds per call."""
    watches = [build.module.entry_func.stopwatch(sample.inputs, device_of(job.target)) for build in builds]
    call = min(watch(1) for watch in watches)
    number = _calls_per_turn(call)

    def turn(watch: Callable[[int], float]) -> float:
        if call < SLOW_CALL_SECONDS:
            watch(1)  # The previous turn has filled the caches with another build's weights.
        return watch(number) / number

    return [Times(tuple(each)) for each in _alternate(job, [partial(turn, watch) for watch in watches])]


def time_kernels(job: Job, builds: Sequence[Build], sample: Sample) -> Array:
    """Return the seconds that one run spends in all the calls of a kernel, indexed by [build, kernel].

    Each call counts with its fastest round, since other load on the machine only ever adds time.
    """
    repeat = 1

    def turn(build: Build) -> list[float]:
        nonlocal repeat
        seconds = [call.seconds for call in build.module.profile(*sample.inputs, repeat=repeat)]
        repeat = min(_calls_per_turn(sum(seconds)), _MOST_PROFILED_CALLS)
        return seconds

    def by_kernel(build: Build, rounds: list[list[float]]) -> Array:
        plan = build.compiled.program.network
        assert plan
        return np.bincount([step.kernel for step in plan.steps], np.maximum(np.min(rounds, axis=0), 1e-9))

    return np.array([*map(by_kernel, builds, _alternate(job, [partial(turn, build) for build in builds]))])


def speedup(old: Times, new: Times) -> float:
    """Return how many times faster `new` is than `old`, as the median of the ratios in each round.

    Comparing round by round cancels slow changes in the machine's speed.
    """
    return statistics.median(before / after for before, after in zip(old.rounds, new.rounds, strict=True))


def _calls_per_turn(seconds: float) -> int:
    return math.ceil(_TURN_SECONDS / max(seconds, 1e-6))


def _alternate(job: Job, turns: Sequence[Callable[[], T]]) -> list[list[T]]:
    """Call each function in `turns` once a round, and return the list of results of each function.

    `runner.retime_rounds` and `runner.retime_seconds` limit the number of rounds.
    """
    settings, start = job.config.runner, time.monotonic()
    results: list[list[T]] = [[] for _ in turns]
    order = list(range(len(turns)))
    for done in range(1, settings.retime_rounds + 1):
        order.reverse()
        for position in order:
            results[position].append(turns[position]())
        enough = done >= _LEAST_ROUNDS or len(turns) == 1
        if enough and time.monotonic() - start > settings.retime_seconds:
            break
    return results
