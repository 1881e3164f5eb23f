"""The child process that checks and times kernels. It is the only process of a search that runs them."""

import math
import pickle
import statistics
import time
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline import runtime
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.measure.check.emulated import Emulator
from pipeline.measure.check.sizes import RangeChecker
from pipeline.measure.cold import cold_samples
from pipeline.measure.drift import FAR_BEHIND
from pipeline.measure.memory import MemoryAccount
from pipeline.measure.runner import SLOW_CALL_SECONDS, RunnerSettings, is_cold
from pipeline.measure.workloads import PreparedWorkload, WorkloadCache, device_of
from pipeline.runtime import Module
from pipeline.schedule.steps import Steps

_PROFILE_SECONDS = 0.08
_SINGLE_SAMPLE_SECONDS = 0.05  # a CPU kernel that takes longer gets one sample of one call


@dataclass
class CheckedKernel:
    module: Module
    call_seconds: float = math.inf  # the shortest call during the check
    samples_taken: int = 0
    steps: Steps = ()

    def __call__(self, *arrays: Any, **options: Any) -> None:
        start = time.perf_counter()
        self.module(*arrays, **options)
        self.call_seconds = min(self.call_seconds, time.perf_counter() - start)


class Executor:
    """Checks and times the kernels of one workload at a time.

    `prepare` selects the workload. `check` loads a kernel into a numbered slot, and the other methods refer
    to the kernel by that number.
    """

    _workload: PreparedWorkload

    def __init__(self, settings: RunnerSettings, seed: int) -> None:
        self._settings = settings
        self._cache, self._memory = WorkloadCache(seed), MemoryAccount()
        self._slots: dict[int, CheckedKernel] = {}
        self._arguments: list[Any] = []  # the arrays for timing; emptied when a check overwrites them

    def prepare(self, op: Operator, target: Target) -> float:
        """Select a workload and compute its reference outputs. Return the seconds that the reference took."""
        self._arguments = []
        with self._memory.expected_growth():
            self._workload = self._cache.get(op, target)
        return self._workload.setup_seconds

    def check(self, slot: int, pickled: bytes, steps: Steps) -> tuple[str | None, dict[str, str]]:
        """Load a kernel into the slot, empty all later slots, and run the quick check on the kernel.

        Return a description of what is wrong (or None), and notes to store with the trial.
        """
        workload = self._workload
        if isinstance(workload.checker, Emulator):
            return workload.checker.check(steps)
        self._slots = {other: kernel for other, kernel in self._slots.items() if other < slot}
        self._slots[slot], self._arguments = CheckedKernel(pickle.loads(pickled), steps=steps), []
        with self._memory.expected_growth():
            workload.checker.prepare(steps)
        # The first check starts the thread pool, or makes a GPU's driver load its compiler.
        with nullcontext() if workload.has_run else self._memory.expected_growth():
            workload.has_run = True
            return workload.checker.check(self._slots[slot], quick=True, steps=steps), {}

    def check_fully(self, slot: int) -> str | None:
        """Check the kernel in `slot` on all test cases and sizes. Return an error message, or None.

        For a small operator without run-time sizes, `check` has done that already.
        """
        self._arguments = []
        kernel = self._slots[slot]
        return self._checker.check(kernel.module, steps=kernel.steps) if self._checker.is_large else None

    def time(self, slot: int, best: float | None) -> tuple[list[float], float]:
        """Time the kernel in the slot, and unload it.

        Return the samples, and the factor by which the machine was slower than usual (see `measure.drift`).
        """
        kernel, drift = self._slots.pop(slot), self._workload.drift
        if best is None:
            drift.restart()
        if not self._is_slower_on_cpu(kernel, _SINGLE_SAMPLE_SECONDS):
            return drift.sample(kernel.module, best, self._settings.repeats, self._run)
        far_behind = best is not None and kernel.call_seconds > FAR_BEHIND * best / drift.speedup
        reuse_check = far_behind or kernel.call_seconds > SLOW_CALL_SECONDS
        return [self._time_one_call(kernel, reuse_check)], 1 / drift.speedup

    def sample(self, slot: int) -> float:
        """Time the kernel in `slot` for one round of the final comparison, and return its seconds."""
        kernel = self._slots[slot]
        kernel.samples_taken += 1
        if self._is_slower_on_cpu(kernel, SLOW_CALL_SECONDS):
            return self._time_one_call(kernel, reuse_check=kernel.samples_taken == 1)
        repeats = 1 if kernel.call_seconds > 2 * self._settings.min_repeat_ms / 1e3 else 3
        return statistics.median(self._run(kernel.module, repeats))

    def nest_ticks(self, pickled: bytes, count: int) -> list[float]:
        """Run a kernel from `add_clocks`, and return the median clock ticks of each of its `count` nests."""
        module, ticks = pickle.loads(pickled), runtime.array(np.zeros(2 * count, np.int64))
        end = time.perf_counter() + _PROFILE_SECONDS
        rounds: list[Any] = []
        while not rounds or time.perf_counter() < end:
            self._run(module, 1, ticks)
            rounds.append(np.diff(ticks.numpy())[::2])
        return [float(median) for median in np.median(rounds, axis=0)]

    def size(self) -> int:
        return self._memory.unexplained_bytes()

    def _is_slower_on_cpu(self, kernel: CheckedKernel, seconds: float) -> bool:
        """Return whether this is a CPU kernel whose call during the check took longer than `seconds`.

        On a GPU the first calls include loading the code, so their duration says little.
        """
        return bool(self._workload.target.cpu) and kernel.call_seconds > seconds

    def _time_one_call(self, kernel: CheckedKernel, reuse_check: bool) -> float:
        """Time a single call of a slow kernel, for which the check has served as the warm-up.

        With `reuse_check`, the check's own call is the sample, unless that call also packed constants.
        """
        if reuse_check and not self._has_constants:
            return kernel.call_seconds
        device = device_of(self._workload.target)
        return kernel.module.entry_func.stopwatch(
            self._timing_arguments(), device, self._checker.typical or None
        )(1)

    def _run(self, module: Module, repeats: int, *extra: Any) -> list[float]:
        device, sizes = device_of(self._workload.target), self._checker.typical or None
        arguments, least_ms = [*self._timing_arguments(), *extra], self._settings.min_repeat_ms
        if is_cold(self._settings.cache, self._workload.op):
            return cold_samples(module, arguments, device, sizes, repeats, least_ms / 1e3)
        timer = module.time_evaluator(module.entry_name, device, 1, repeats, least_ms)
        return list(timer(*arguments, sizes=sizes).results)

    @property
    def _has_constants(self) -> bool:
        return any(tensor.constant for tensor in self._workload.op.inputs)

    def _timing_arguments(self) -> list[Any]:
        self._arguments = self._arguments or self._checker.timing_arrays_on_device()
        return self._arguments

    @property
    def _checker(self) -> RangeChecker:
        assert isinstance(self._workload.checker, RangeChecker)
        return self._workload.checker
