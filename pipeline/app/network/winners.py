"""Chooses each kernel's schedule inside the network, once the search has timed the kernels one by one.

A kernel that wins alone can lose in the network, where its inputs lie in another core's cache or its outputs
evict the next kernel's weights. So the search's winners, the schedules stored before and the untuned picks
are built as whole networks, and each kernel takes the schedule that is fastest in real runs. If the result
is still slower than the untuned network, the untuned network wins.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.app.job import Job
from pipeline.app.network.loaded import Build, LoadedNetwork, Sample
from pipeline.app.network.timing import speedup, time_kernels, time_whole
from pipeline.bench.results import Times
from pipeline.compiler import Choice
from pipeline.database import Workload
from pipeline.graph.plan import Lookup
from pipeline.language import Operator
from pipeline.schedule.steps import Steps

_MOST_RACES = 3


@dataclass(frozen=True)
class Comparison:
    """The times of the tuned and of the untuned network on one set of inputs."""

    sample: Sample
    tuned: Times
    untuned: Times

    @property
    def speedup(self) -> float:
        return speedup(self.untuned, self.tuned)


@dataclass(frozen=True)
class Selection:
    """The build of the network that tuning chose, with its timings against the untuned network.

    The kernels' times are measured on the first sample of inputs.
    """

    build: Build
    comparisons: Sequence[Comparison] = ()
    kernel_seconds: Sequence[float] | None = None
    untuned_kernel_seconds: Sequence[float] | None = None


def with_schedules(network: LoadedNetwork, schedules: Mapping[Workload, Steps]) -> Lookup:
    """Return a function that finds an operator's schedule in `schedules`, or else among the stored ones."""
    compiler = network.job.compiler

    def lookup(op: Operator) -> Choice | None:
        steps = schedules.get(Workload(op))
        return network.stored(op) if steps is None else compiler.given(op, steps, "the winner")

    return lookup


def select(
    network: LoadedNetwork, searched: Build, rivals: Sequence[Build], samples: Sequence[Sample]
) -> Selection:
    """Choose for each kernel the schedule that is fastest inside the network.

    `searched` holds the search's winners, and `rivals` the other builds, of which the last is the untuned
    network.
    """
    job, untuned = network.job, rivals[-1]
    builds = [searched, *rivals]
    builds = [x for n, x in enumerate(builds) if all(x.schedules != y.schedules for y in builds[n + 1 :])]
    seconds = np.array([time_kernels(job, builds, sample) for sample in samples])  # [sample, build, kernel]
    shares = (seconds / seconds[:, -1:].sum(axis=2, keepdims=True)).mean(axis=0)
    fastest = shares.argmin(axis=0)
    schedules = [builds[build].schedules[kernel] for kernel, build in enumerate(fastest)]
    best = next((build for build in builds if build.schedules == schedules), None)
    if best is None:
        workloads = (Workload(kernel.operator) for kernel in network.kernels)
        best = network.build(with_schedules(network, dict(zip(workloads, schedules, strict=True))))
    times = _race(job, [untuned] if best is untuned else [best, untuned], samples)
    if _is_slower(times):
        job.console.note("The tuned network was slower than the untuned one, which is kept instead.")
        best, times = untuned, [each[-1:] for each in times]
    comparisons = [Comparison(sample, x[0], x[-1]) for sample, x in zip(samples, times, strict=True)]
    # A kernel that kept its untuned schedule reports the untuned network's time, not the least of several.
    sources = [
        next(n for n in reversed(range(len(builds))) if builds[n].schedules[kernel] == steps)
        for kernel, steps in enumerate(best.schedules)
    ]
    chosen = seconds[0, sources, range(len(sources))]
    return Selection(best, comparisons, chosen.tolist(), seconds[0, -1].tolist())


def _race(job: Job, builds: Sequence[Build], samples: Sequence[Sample]) -> list[list[Times]]:
    """Time the builds on each sample of inputs, and return the times indexed by [sample][build].

    If the first (tuned) build seems slower, more rounds are timed, because that verdict discards the tuning.
    """
    times = [[Times(()) for _ in builds] for _ in samples]
    for _ in range(_MOST_RACES):
        for row, sample in zip(times, samples, strict=True):
            pairs = zip(row, time_whole(job, builds, sample), strict=True)
            row[:] = [Times(old.rounds + new.rounds) for old, new in pairs]
        if not _is_slower(times):
            break
    return times


def _is_slower(times: Sequence[Sequence[Times]]) -> bool:
    return statistics.geometric_mean(speedup(row[-1], row[0]) for row in times) < 1
