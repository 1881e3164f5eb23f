"""Decides which of a network's kernels to search, and how to time them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.app.config.schema import Config
from pipeline.app.network.loaded import Build, LoadedNetwork, Sample
from pipeline.app.network.timing import time_kernels
from pipeline.bench.rows import bytes_touched
from pipeline.language import Operator, at_sizes, flops
from pipeline.search.variants import split_range

_NEGLIGIBLE_SHARE = 0.02  # The lightest kernels, which take this much of a run together, get no trials.
# A kernel's reference and re-timing take a second or two, so a shorter search is not worthwhile.
_LEAST_SECONDS, _LEAST_TRIALS = 3, 2
_TUNED_DISCOUNT = 0.2  # A kernel that was tuned before has less to gain.
_RETIMING_SHARE = 0.03  # of the budget, for the re-timings of all the kernels
_FINALISTS = 3  # Few are needed, because the schedules are compared again inside the network.
_GPU_CACHE_BYTES = 32 << 20
_FLOPS, _BYTES_PER_SECOND = 1e11, 1e10  # Only their ratio matters.


def kernel_seconds(network: LoadedNetwork, build: Build, samples: Sequence[Sample]) -> list[float]:
    """Return the seconds that each kernel takes in one run of the network, by profiling the samples.

    With no sample to run, estimate it from the kernel's arithmetic and memory traffic.
    """
    if not samples:
        static = [(len(kernel.nodes), at_sizes(kernel.operator)) for kernel in network.kernels]
        return [calls * (flops(op) / _FLOPS + bytes_touched(op) / _BYTES_PER_SECOND) for calls, op in static]
    seconds = np.array([time_kernels(network.job, [build], sample)[0] for sample in samples])
    totals = seconds.sum(axis=1, keepdims=True)
    return [float(share * totals[0, 0]) for share in (seconds / totals).mean(axis=0)]


def worth_searching(network: LoadedNetwork, build: Build, seconds: Sequence[float]) -> list[int]:
    """Return the indices in `network.kernels` of the kernels to tune, most promising first.

    `seconds` has each kernel's time. A short budget goes to a few kernels, and a later run turns to those
    that are still untuned.
    """
    budget, negligible = network.job.config.budget, _NEGLIGIBLE_SHARE * sum(seconds)
    lightest = np.argsort(seconds)
    heavy = lightest[np.cumsum(np.take(seconds, lightest)) > negligible].tolist()
    heavy.sort(key=lambda n: -seconds[n] * (1 if build.compiled.kernels[n].untuned else _TUNED_DISCOUNT))
    affordable = min(
        (budget.seconds or math.inf) / _LEAST_SECONDS, (budget.trials or math.inf) / _LEAST_TRIALS
    )
    searches = np.cumsum([_count_searches(network.kernels[position].operator) for position in heavy])
    return list(heavy[: max(np.count_nonzero(searches <= affordable), 1)])


def _count_searches(op: Operator) -> int:
    """Return how many searches tune the operator: one for each sub-range of its run-time sizes."""
    return 1 + len(split_range(op)[1]) if op.sizes else 1


def search_config(network: LoadedNetwork, build: Build, searched: Sequence[int]) -> Config:
    """Return the config for tuning the network's kernels whose indices are in `searched`.

    It times them with cold caches if the weights are large, and shortens the final re-timing. It turns off
    each kernel's own report and its writes to the shared folder of schedules.
    """
    config, gives, cpu = network.job.config, network.job.request.gives, network.job.target.cpu
    runner, search, plan = config.runner, config.search, build.compiled.program.network
    assert plan
    if runner.cache is None:
        capacity = max(cpu.l2_bytes, cpu.l3_bytes) if cpu else _GPU_CACHE_BYTES
        runner = replace(runner, cache="cold" if plan.weights_bytes > capacity / 2 else "warm")
    if config.budget.seconds and not gives("runner.retime_seconds"):
        count = sum(_count_searches(network.kernels[position].operator) for position in searched)
        each = _RETIMING_SHARE * config.budget.seconds / max(count, 1)
        runner = replace(runner, retime_seconds=min(runner.retime_seconds, each))
    if not gives("search.finalists"):
        search = replace(search, finalists=min(search.finalists, _FINALISTS))
    return replace(config, runner=runner, search=search, report=False, schedules=None)
