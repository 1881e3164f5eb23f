"""A runner whose candidates misbehave on request: `fault("segfault")` is a schedule that does just that."""

import ctypes
import os
import pickle
import time

from pipeline.base.errors import DeviceError, DeviceUnavailableError
from pipeline.measure import LocalRunner
from pipeline.measure.builder import Builder
from pipeline.measure.check import checker, plan
from pipeline.measure.executor import CheckedKernel, Executor
from pipeline.schedule.steps import Split

_hoard = []


def fault(name):
    """Return a legal schedule that asks, through the name of a loop, for this kind of failure."""
    return (Split("C", "i", (2,), (name, "inner")),)


def _name(steps):
    return steps[0].into[0] if steps and isinstance(steps[0], Split) else None


class PlantedBuilder(Builder):
    def build(self, op, target, steps):
        match _name(steps):
            case "llvm_abort":
                os.write(2, b"LLVM ERROR: cannot select")
                os._exit(1)
            case "slow_build":
                time.sleep(600)
        built = super().build(op, target, steps)
        return built._replace(module=pickle.dumps(Misbehaving(built.module, _name(steps))))


class Misbehaving:
    def __init__(self, pickled, name):
        self.__dict__.update(pickled=pickled, name=name)

    def __setstate__(self, state):
        self.__dict__.update(state, module=pickle.loads(state["pickled"]))
        self.entry_name, self.entry_func = self.module.entry_name, self.module.entry_func

    def __call__(self, *arrays):
        half = len(arrays[-1]) // 2
        before = arrays[-1].copy()
        self.module(*arrays)
        match self.name:
            case "segfault":
                ctypes.memset(8, 0, 8)
            case "endless":
                ctypes.CDLL(None).sleep(600)
            case "device_fault":
                raise DeviceError("illegal address")
            case "device_busy":
                raise DeviceUnavailableError("cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY.")
            case "wrong_on_integers" if (arrays[0] % 1 == 0).all():
                arrays[-1][7, 7] += 1
            case "top_half":
                arrays[-1][half:] = before[half:]
            case "bottom_half":
                arrays[-1][:half] = before[:half]
            case "leak":
                _hoard.append(b"x" * (48 << 20))

    def time_evaluator(self, *arguments):
        if self.name == "segfault_when_timed":
            ctypes.memset(8, 0, 8)
        if self.name == "device_busy_when_timed":
            raise DeviceUnavailableError("cuEventCreate failed with CUDA_ERROR_OUT_OF_MEMORY.")
        return self.module.time_evaluator(*arguments)


class EverythingLargeExecutor(Executor):
    """Treats every operator as large, and every check as slow."""

    def __init__(self, *arguments):
        plan._LARGE_COST = checker._QUICK_SECONDS = 0
        super().__init__(*arguments)


class ScriptedExecutor(Executor):
    """An in-process executor whose clock is simulated: a call takes its cost times the machine's slowness."""

    slowness, calls = 1.0, 0

    def measure(self, cost, best):
        self._slots[0] = CheckedKernel(cost, cost * self.slowness)
        return self.time(0, best)

    def _run(self, module, repeat):
        self.calls += repeat
        return [module * self.slowness] * repeat


class PlantedRunner(LocalRunner):
    builder = f"{__name__}:PlantedBuilder"
