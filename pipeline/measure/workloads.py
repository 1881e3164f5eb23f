"""The executor's cache of prepared workloads, so that a suite computes each reference only once."""

import time
from dataclasses import dataclass, field

import psutil

from pipeline import runtime
from pipeline.base.errors import DeviceError, DeviceUnavailableError
from pipeline.base.target import Target
from pipeline.language import Operator, at_sizes
from pipeline.measure.check.emulated import Emulator
from pipeline.measure.check.plan import nbytes
from pipeline.measure.check.sizes import RangeChecker
from pipeline.measure.drift import DriftCorrector
from pipeline.measure.runner import is_untimed
from pipeline.runtime.drivers import open_driver

_MOST_WORKLOADS = 128
# A checker holds several times the size of its arguments.
_MOST_ARGUMENT_BYTES = min(psutil.virtual_memory().total // 32, 512 << 20)


@dataclass
class PreparedWorkload:
    op: Operator
    target: Target
    checker: RangeChecker | Emulator
    setup_seconds: float
    drift: DriftCorrector = field(default_factory=DriftCorrector)
    has_run: bool = False


class WorkloadCache:
    """A cache of the most recently used workloads, each with its test inputs and reference outputs."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.workloads: list[PreparedWorkload] = []  # the most recently used comes last

    def get(self, op: Operator, target: Target) -> PreparedWorkload:
        found = next((each for each in self.workloads if each.op == op and each.target == target), None)
        if found is None:
            while self._is_full():
                del self.workloads[0]
            start = time.perf_counter()
            found = PreparedWorkload(op, target, self._make_checker(op, target), time.perf_counter() - start)
        self.workloads = [*(other for other in self.workloads if other is not found), found]
        return found

    def _make_checker(self, op: Operator, target: Target) -> RangeChecker | Emulator:
        if is_untimed(target):
            return Emulator(op, target, self._seed)
        try:
            return RangeChecker(op, self._seed, device_of(target))
        except DeviceError as error:  # no kernel has run yet, so the machine is at fault
            raise DeviceUnavailableError(str(error)) from error

    def _is_full(self) -> bool:
        held = sum(nbytes(tensor) for each in self.workloads for tensor in at_sizes(each.op).arguments)
        return len(self.workloads) >= _MOST_WORKLOADS or held > _MOST_ARGUMENT_BYTES


def device_of(target: Target) -> runtime.Device:
    return runtime.device(target.kind, open_driver(target.kind, target.gpu.device).index if target.gpu else 0)
