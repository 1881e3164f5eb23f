"""Network, a module that holds its weights and runs a whole plan of kernels."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from pipeline.runtime.devices import Device
from pipeline.runtime.errors import ArgumentError
from pipeline.runtime.executable import Executable, Unavailable
from pipeline.runtime.formula import SizeValues
from pipeline.runtime.module import Module
from pipeline.runtime.native import NativeKernel
from pipeline.runtime.ndarray import NDArray
from pipeline.runtime.program import Program, Toolchain
from pipeline.runtime.weights import Weights


class CallTime(NamedTuple):
    """The time of one call of a kernel, within a run of the whole network."""

    label: str  # names the nodes of the user's model
    kernel: int  # the same for all calls of one kernel
    seconds: float


class PlanExecutable(Executable, Protocol):
    def profile(self, arrays: Sequence[NDArray], sizes: SizeValues) -> list[float]:
        """Run the plan once, and return the seconds of each step."""


class Network(Module):
    """A compiled network with its weights. Call it with the model's inputs to get its outputs."""

    def __init__(
        self, program: Program, runner: PlanExecutable, toolchain: Toolchain | None, weights: Weights
    ) -> None:
        super().__init__(program, runner, toolchain)
        self._runner, self._weights = runner, weights

    def profile(self, /, *values: Any, repeat: int = 10, **named: Any) -> list[CallTime]:
        """Return the median time of each call of a kernel, over `repeat` runs that follow a warm-up run."""
        if repeat < 1:
            raise ArgumentError(f"repeat must be at least 1, not {repeat}.")
        assert self._program.network
        arrays, sizes = self.entry_func.stage_for_timing(self._in_order(values, named), None, None)
        runs = [self._runner.profile(arrays, sizes) for _ in range(repeat + 1)][1:]
        steps = zip(self._program.network.steps, zip(*runs, strict=True), strict=True)
        return [CallTime(step.label, step.kernel, statistics.median(times)) for step, times in steps]

    def get_source(self, format: str = "") -> str:
        """Return the generated code of each distinct kernel, one after another."""
        if not all(kernel.sources for kernel in self._program.kernels):
            raise ArgumentError("An exported network keeps no source code. Build the network to see it.")
        unused = Unavailable("")
        modules = (Module(kernel, unused, self._toolchain) for kernel in self._program.kernels)
        return "\n".join(module.get_source(format) for module in modules)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"notes": self.notes, "_imports": self._imports}
        return Network, (self._program, self._runner, self._toolchain, self._weights), state


class CpuRunner:
    """Runs a network on a CPU. Native code runs the whole plan as one kernel, bound to the weights."""

    def __init__(self, kernel: NativeKernel | Unavailable, weights: Weights) -> None:
        self._kernel, self._weights = kernel, weights

    def default_device(self) -> Device:
        return self._kernel.default_device()

    def shortcut(self, constants: None) -> Callable[[tuple[Any, ...]], int] | None:
        return self._kernel.shortcut(self._weights)

    def prepare(self, arrays: Sequence[NDArray | None], device: Device) -> None:
        return None

    def run(
        self, arrays: Sequence[NDArray], constants: None, stream: int, wait: bool, sizes: SizeValues
    ) -> None:
        self._kernel.run(arrays, self._weights, stream, wait, sizes)

    def time(self, arrays: Sequence[NDArray], constants: None, number: int, sizes: SizeValues) -> float:
        return self._kernel.time(arrays, self._weights, number, sizes)

    def profile(self, arrays: Sequence[NDArray], sizes: SizeValues) -> list[float]:
        return self._kernel.profile(arrays, self._weights, sizes)
