"""Run all the launches of a function in the emulator.

Memory that a GPU leaves uninitialised is filled with a poison value here.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.codegen.gpu.emulator.counts import SiteCount, count_sites
from pipeline.codegen.gpu.emulator.machine import HostCode
from pipeline.codegen.gpu.emulator.probes import emit_with_probes
from pipeline.codegen.modules import describe
from pipeline.lowering.gpu import Kernel
from pipeline.lowering.gpu.kernel import VECTOR_BYTES
from pipeline.lowering.gpu.shared_memory import lay_out
from pipeline.lowering.ir import PrimFunc
from pipeline.runtime.errors import check_status
from pipeline.runtime.formula import SizeValues
from pipeline.runtime.ndarray import aligned_empty
from pipeline.runtime.program import LaunchPlan
from pipeline.runtime.sizes import SizeReader


class HostRun:
    """Emulates a function's CUDA kernel launches on the CPU. Only one thread may call it at a time."""

    def __init__(self, func: PrimFunc, kernels: Mapping[str, Kernel], plan: LaunchPlan) -> None:
        self._func, self._plan, self._program = func, plan, describe(func, "cuda")
        self._shared_bytes = {name: lay_out(kernel.shared)[1] for name, kernel in kernels.items()}
        text, self._sites = emit_with_probes({name: kernels[name] for name in plan.kernels})
        self._code = HostCode(text, self._sites)
        self._traces: dict[str, NDArray[Any]] = {}

    @property
    def counts(self) -> list[SiteCount]:
        """The memory transactions of each access instruction, in the longest run of its kernel so far."""
        return [count for trace in self._traces.values() for count in count_sites(trace, self._sites)]

    def __call__(self, *arrays: NDArray[Any], sizes: SizeValues | None = None) -> None:
        program = self._program
        sizes = SizeReader(program.sizes, program.arguments, frozenset(sizes or ())).read(arrays, sizes)
        spare = _poisoned(program.spare_bytes)
        pairs = zip(program.arguments, arrays, strict=True)
        memory = {argument.name: array if array.size else spare for argument, array in pairs}
        assert all(array.ctypes.data % VECTOR_BYTES == 0 for array in memory.values())
        for update in self._func.updates:
            memory[update.output][...] = memory[update.source]
            if update.snapshot:
                memory[update.source] = _poisoned(memory[update.output].nbytes)
                memory[update.source][:] = memory[update.output].reshape(-1).view(np.uint8)
        for temporary in self._plan.temporaries:
            memory[temporary.name] = _poisoned(temporary.nbytes)
        fault = memory[self._plan.fault or ""] = np.zeros(1, np.int32)
        self._code.set_buffer_sizes({name: array.nbytes for name, array in memory.items()})
        for launch in self._plan.setup + self._plan.launches_at(sizes):
            values = [memory[name].ctypes.data for name in launch.buffers]
            values += [sizes[name] for name in launch.sizes]
            name = launch.kernel
            trace = self._code.launch(name, launch.blocks, launch.block, self._shared_bytes[name], values)
            self._traces[name] = max(trace, self._traces.get(name, trace), key=len)
        check_status(int(fault[0]), self._func.name)


def _poisoned(nbytes: int) -> NDArray[np.uint8]:
    memory = aligned_empty((nbytes,), np.dtype(np.uint8))
    memory.fill(0xFF)
    return memory
