"""Run CUDA kernels on the host's CPU, so that they can be checked without a GPU.

The kernels come from the same emitter as for a GPU. Only the thread indices and the barrier differ: they call
the scheduler in `fibers.ll`, which runs each GPU thread as a fiber. Memory that a GPU leaves uninitialised is
filled with a poison value here.
"""

import ctypes
import math
import mmap
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.base.errors import KernelError
from pipeline.codegen import llvm
from pipeline.codegen.gpu import cuda
from pipeline.codegen.hardware.host import host_target
from pipeline.codegen.modules import describe
from pipeline.lowering.gpu import Kernel
from pipeline.lowering.gpu.kernel import AXES, VECTOR_BYTES
from pipeline.lowering.ir import Barrier, PrimFunc, statements
from pipeline.runtime.errors import check_status
from pipeline.runtime.formula import SizeValues
from pipeline.runtime.ndarray import aligned_empty
from pipeline.runtime.program import Launch, LaunchPlan
from pipeline.runtime.sizes import SizeReader

_CONTEXT_BYTES, _FIBER_BYTES = 8 << 10, 128 << 10  # a fiber is its ucontext_t followed by its stack
# The offsets, in units of 8 bytes, of uc_link, uc_stack.ss_sp and uc_stack.ss_size in a ucontext_t.
_CONTEXT_FIELDS = [4, 1, 2] if sys.platform == "darwin" else [1, 2, 4]
_INT64, _POINTER = ctypes.c_int64, ctypes.c_void_p
_LAUNCH = ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, _POINTER, _INT64, _INT64, _POINTER, _POINTER, _INT64)

HOST = cuda.Platform(
    "define internal",
    "call void @host.barrier()",
    {
        axis: f"@host.coordinate(ptr {counter}, i64 {first}, i64 {number})"
        for counter, first in (("@host.block", 0), ("@host.thread", 3))
        for number, axis in enumerate(AXES[first : first + 3], first)
    },
)


class HostEntry(NamedTuple):
    """What the CUDA emulator needs to know about a kernel in order to launch it on the CPU."""

    parameters: int
    has_barrier: bool
    shared_bytes: tuple[int, ...] = ()  # the size of each shared array
    sizes: int = 0  # how many of the parameters, at the end, are run-time sizes


class HostRun:
    """Emulates a function's CUDA kernel launches on the CPU. Only one thread may call it at a time."""

    def __init__(self, func: PrimFunc, kernels: Mapping[str, Kernel], plan: LaunchPlan) -> None:
        self._func, self._plan, self._program = func, plan, describe(func, "cuda")
        entries = {each.kernel: _entry(each, kernels[each.kernel]) for each in plan.all_launches}
        self._code = HostCode(cuda.emit_llvm(kernels, HOST), entries)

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
        for launch in self._plan.setup + self._plan.launches_at(sizes):
            values = [memory[name].ctypes.data for name in launch.buffers]
            values += [sizes[name] for name in launch.sizes]
            self._code.launch(launch.kernel, launch.blocks, launch.block, values)
        check_status(int(fault[0]), self._func.name)


class HostCode:
    """CUDA kernels, compiled for the host from LLVM IR that was emitted for the `HOST` platform."""

    def __init__(self, text: str, entries: Mapping[str, HostEntry]) -> None:
        self._entries = entries
        wrappers = (_wrappers(name, entry) for name, entry in entries.items())
        text = "\n".join([text, cuda.native_text("fibers.ll"), *wrappers])
        host = host_target()
        assert host.cpu
        self._object = llvm.LoadedObject(
            llvm.compiler(host.cpu.triple, host.chip, host.cpu.features).object(text)
        )

    def launch(self, name: str, grid: Sequence[int], block: Sequence[int], values: Sequence[int]) -> None:
        arguments = np.array(values, np.uintp)
        address, threads = self._object.address, math.prod(block)
        _POINTER.from_address(address("host_arguments")).value = arguments.ctypes.data
        (_INT64 * 6).from_address(address("host_extents"))[:] = [*grid, *block]
        scheduler, *fibers = self._contexts(threads if self._entries[name].has_barrier else 0)
        diverged = _LAUNCH(address("host_launch"))(
            address(f"{name}_thread"), address(f"{name}_poison"), math.prod(grid),
            threads, scheduler.ctypes.data, fibers[0].ctypes.data if fibers else None, _FIBER_BYTES,
        )  # fmt: skip
        if diverged:
            raise KernelError(f"{name}: some threads of a block ended while others waited at a barrier.")

    def _contexts(self, count: int) -> NDArray[np.uint64]:
        """Allocate one row, a `ucontext_t` and a stack, for the scheduler and each of `count` fibers."""
        rows = np.frombuffer(mmap.mmap(-1, (count + 1) * _FIBER_BYTES), np.uint64).reshape(count + 1, -1)
        capture = ctypes.CFUNCTYPE(None, _POINTER)(self._object.address("host_capture"))
        for row in rows[1:]:
            capture(row.ctypes.data)
            row[_CONTEXT_FIELDS] = (
                rows.ctypes.data,
                row.ctypes.data + _CONTEXT_BYTES,
                _FIBER_BYTES - _CONTEXT_BYTES,
            )
        return rows


def _poisoned(nbytes: int) -> NDArray[np.uint8]:
    memory = aligned_empty((nbytes,), np.dtype(np.uint8))
    memory.fill(0xFF)
    return memory


def _entry(launch: Launch, kernel: Kernel) -> HostEntry:
    has_barrier = any(isinstance(stmt, Barrier) for stmt in statements(kernel.body))
    shared_bytes = tuple(buffer.nbytes for buffer in kernel.shared)
    return HostEntry(len(launch.buffers + launch.sizes), has_barrier, shared_bytes, len(launch.sizes))


def _wrappers(name: str, entry: HostEntry) -> str:
    """Return the LLVM IR of the emulator's two wrappers for a kernel.

    One calls the kernel. The other fills its shared memory with 0xFF, to expose uninitialised reads.
    """
    lines, arguments = [f"define void @{name}_thread() {{", "%all = load ptr, ptr @host_arguments"], []
    for number in range(entry.parameters):
        lines.append(f"%at{number} = getelementptr ptr, ptr %all, i64 {number}")
        kind = cuda.GLOBAL if number < entry.parameters - entry.sizes else "i64"
        lines.append(f"%arg{number} = load {kind}, ptr %at{number}")
        arguments.append(f"{kind} %arg{number}")
    lines += [f"call void @{name}({', '.join(arguments)})", "ret void }", f"define void @{name}_poison() {{"]
    for number, nbytes in enumerate(entry.shared_bytes):
        start = f"ptr addrspacecast ({cuda.shared_symbol(name, number)} to ptr)"
        lines.append(f"call void @llvm.memset({start}, i8 -1, i64 {nbytes}, i1 false)")
    return "\n".join([*lines, "ret void }"])
