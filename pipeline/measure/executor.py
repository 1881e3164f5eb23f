"""The half of the worker that checks and times. It holds the references, and alone runs kernels."""

import math
import pickle
import statistics
import time
from dataclasses import dataclass, field
from typing import Any

import psutil

from pipeline import runtime
from pipeline.base.dtypes import itemsize
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.measure.check.checker import Checker
from pipeline.measure.check.emulated import Emulator
from pipeline.measure.runner import RunnerSettings, is_untimed
from pipeline.runtime.drivers import open_driver
from pipeline.schedule.steps import Steps

_KEPT_WORKLOADS, _KEPT_BYTES = 32, 48 << 20  # of arguments; a checker holds several times that
_FAR, _CLOSE = 3.0, 1.3  # times the best
_TRUST = 0.1
_LEAP = 1.1
_LONG_CALL = 0.05  # seconds


@dataclass
class _Gauge:
    """A kernel that is timed again and again, to tell how busy the machine is.

    It is kept even when better ones come, since each handover would compound the luck of a reading.
    """

    module: runtime.Module
    fastest: float
    last: float = 0.0
    drift: float = 1.0

    def read(self, samples: list[float]) -> float:
        """Returns how much the machine has sped up, if that is more than luck, and otherwise 1.

        Only a slowness that two readings in a row show counts: a burst says nothing of its neighbours.
        """
        now = min(samples)
        leap, self.fastest = self.fastest / now, min(self.fastest, now)
        self.drift, self.last = max(min(now, self.last) / self.fastest, 1), now
        return leap if leap > _LEAP else 1


@dataclass
class _Subject:
    """A workload on a target."""

    op: Operator
    target: Target
    checker: Checker | Emulator
    setup_seconds: float
    arrays: list[Any] = field(default_factory=list)  # to time on
    gauge: _Gauge | None = None
    # Paces stay on the scale of the first ones, however slow the machine was then. None where the scale is
    # not ours to set: a best time from elsewhere came first.
    scale: float | None = None

    @property
    def nbytes(self) -> int:
        return sum(math.prod(tensor.shape) * itemsize(tensor.dtype) for tensor in self.op.arguments)


class Executor:
    """`prepare` selects a workload, `check` puts a module in a slot, and `time` and `sample` run a slot's."""

    def __init__(self, settings: RunnerSettings, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self._subjects: list[_Subject] = []  # the current one last
        self._slots: dict[int, tuple[runtime.Module, float]] = {}  # each with its check's shortest call
        self._process = psutil.Process()
        self._baseline = 0  # of memory: what the first kernel and the references account for

    def prepare(self, op: Operator, target: Target) -> float:
        """Returns how long the reference took, a measure of how long a check may take."""
        subject = next((s for s in self._subjects if s.op == op and s.target == target), None)
        if subject is None:
            start, memory = time.perf_counter(), self._memory()
            while self._is_full():
                del self._subjects[0]
            checker = Emulator(op, target, self._seed) if is_untimed(target) else Checker(op, self._seed)
            subject = _Subject(op, target, checker, time.perf_counter() - start)
            self._baseline += self._memory() - memory
        self._subjects = [*(other for other in self._subjects if other is not subject), subject]
        return subject.setup_seconds

    def check(self, slot: int, pickled: bytes, steps: Steps) -> tuple[str | None, dict[str, str]]:
        """What is wrong with the kernel or None, and notes on the check. Later slots are emptied."""
        subject, memory = self._subjects[-1], self._memory()
        if isinstance(subject.checker, Emulator):
            return subject.checker.check(steps)
        module, calls = pickle.loads(pickled), []

        def run(*arrays: Any) -> None:
            start = time.perf_counter()
            module(*arrays)
            calls.append(time.perf_counter() - start)

        fault = subject.checker.check(run)
        self._slots = {other: held for other, held in self._slots.items() if other < slot}
        self._slots[slot] = module, min(calls, default=math.inf)
        if not subject.arrays:  # the first check touches its buffers' pages, and loads a GPU's driver
            subject.arrays = subject.checker.timing_arrays()
            if subject.target.gpu:
                subject.arrays = [runtime.array(array, _device(subject.target)) for array in subject.arrays]
            self._baseline += self._memory() - memory
        elif subject.target.cpu:
            subject.arrays = subject.checker.timing_arrays()  # the check has overwritten them
        return fault, {}

    def time(self, slot: int, best: float | None) -> tuple[list[float], float]:
        """Samples of the kernel that was just checked, as many as it deserves, and the machine's drift."""
        subject, (module, glance) = self._subjects[-1], self._slots[slot]
        if best is None:
            subject.scale, subject.gauge = 1.0, None
        best = (best or math.inf) / (subject.scale or 1)
        if glance > _LONG_CALL and subject.target.cpu:
            packs = any(tensor.constant for tensor in subject.op.inputs)  # a plain call also packs those
            samples = [glance] if glance > _FAR * best and not packs else self._run(module, 1)
            return samples, 1 / (subject.scale or 1)
        samples = self._run(module, min(2, self._settings.repeats))
        gauge = subject.gauge
        if gauge and min(samples) < _FAR * best * gauge.drift:
            leap = gauge.read(self._run(gauge.module, 2))
            if subject.scale:
                subject.scale, best = subject.scale * leap, best / leap
        more = self._settings.repeats - len(samples)
        if more and min(samples) < _CLOSE * best * (gauge.drift if gauge else 1):
            samples += self._run(module, more)
        pace = min(samples) / (gauge.drift if gauge else 1)
        if pace < best:  # a lead that only the correction gives may be luck, so little of it counts
            proven = min(best, *samples)
            pace = proven * (pace / proven) ** _TRUST
        if gauge is None or pace < gauge.fastest / 2:  # a slow gauge is a waste of time
            subject.gauge = _Gauge(module, pace)
        return samples, min(samples) / pace / (subject.scale or 1)

    def sample(self, slot: int) -> float:
        """One turn of a finalist."""
        module, glance = self._slots[slot]
        return statistics.median(self._run(module, 1 if glance > 2e-3 * self._settings.min_repeat_ms else 3))

    def size(self) -> int:
        """Bytes of memory that no reference accounts for, the interpreter's own included."""
        return self._memory() - self._baseline

    def _is_full(self) -> bool:
        return len(self._subjects) >= _KEPT_WORKLOADS or sum(s.nbytes for s in self._subjects) > _KEPT_BYTES

    def _run(self, module: runtime.Module, repeat: int) -> list[float]:
        subject = self._subjects[-1]
        device = _device(subject.target)
        timer = module.time_evaluator(module.entry_name, device, 1, repeat, self._settings.min_repeat_ms)
        return list(timer(*subject.arrays).results)

    def _memory(self) -> int:
        return self._process.memory_info().rss


def _device(target: Target) -> runtime.Device:
    return runtime.device(target.kind, open_driver(target.kind, target.gpu.device).index if target.gpu else 0)
