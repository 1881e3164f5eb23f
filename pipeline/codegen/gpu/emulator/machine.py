"""Load the machine that `c/machine.c` defines, and launch kernels on it."""

import ctypes
import functools
import mmap
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.base.errors import KernelError
from pipeline.codegen import llvm
from pipeline.codegen.gpu.cuda import DYNAMIC_SHARED
from pipeline.codegen.gpu.emulator.intrinsics import MOST_SHARED_BYTES, for_host
from pipeline.codegen.gpu.emulator.probes import Site
from pipeline.codegen.hardware.host import host_target

ACCESS = np.dtype([("offset", "i8"), ("phase", "u4"), ("thread", "u2"), ("unused", "u2"), ("site", "i8")])
_MOST_TRACED, _MOST_THREADS, _SHADOW_BYTES = 1 << 20, 1024, 16
_FIBER_BYTES = (256 << 10) + 4288  # A round size would put every fiber's stack in the same cache sets.
_CONTEXT_FIELDS = (4, 1, 2) if sys.platform == "darwin" else (1, 2, 4)
_EXPORTS = "access barrier coordinate copy commit wait multiply load_matrix shuffle round_to_tf32"
_FAULTS = (
    "",
    "some threads of a block ended or went elsewhere while others waited at a barrier",
    "only some lanes of a warp reached a warp-wide instruction",
    "{access} is outside its buffer",
    "{access} is misaligned",
    "{access} races with another thread's, since no barrier separates them",
    "{access} meets an asynchronous copy that has not been waited for",
    "a thread ended without waiting for its asynchronous copies",
    "a thread has more asynchronous copies in flight than the emulator can hold",
)
_WORD = ctypes.c_int64
_LOCK = threading.RLock()  # The machine's state is global.


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", _WORD), ("arguments", _WORD), ("extents", _WORD * 6), ("shared", _WORD),
        ("shared_bytes", _WORD), ("sites", _WORD), ("trace", _WORD), ("trace_capacity", _WORD),
        ("traced", _WORD), ("fibers", _WORD), ("fiber_bytes", _WORD), ("shadow", _WORD),
        ("context_fields", _WORD * 3), ("fault", _WORD), ("fault_site", _WORD),
    )  # fmt: skip


class HostCode:
    """CUDA kernels, compiled for the host from a GPU's LLVM IR. `sites` describes the IR's probes, if any."""

    def __init__(self, text: str, sites: Sequence[Site] = ()) -> None:
        with _LOCK:
            self._run = ctypes.CFUNCTYPE(None, ctypes.POINTER(_Launch))(_machine().address("tw_gpu_launch"))
        self._object, self._sites = _load(for_host(text)), sites
        rows = [
            (x.buffer.nbytes, x.nbytes, x.alignment, x.lanes, x.is_shared, x.writes, x.merged_bytes > 0)
            for x in sites
        ]
        self._table = np.array(rows, np.int64).reshape(-1, 7)

    def set_buffer_sizes(self, nbytes: Mapping[str, int]) -> None:
        """Give the actual sizes of global buffers, which run-time sizes may make smaller than declared."""
        self._table[:, 0] = [nbytes.get(site.buffer.name, site.buffer.nbytes) for site in self._sites]

    def launch(
        self, name: str, grid: Sequence[int], block: Sequence[int], shared_bytes: int, values: Sequence[int]
    ) -> NDArray[Any]:
        """Run a kernel, and return the first block's accesses. An illegal operation raises KernelError."""
        assert shared_bytes <= MOST_SHARED_BYTES and block[0] * block[1] * block[2] <= _MOST_THREADS
        arguments = np.array(values, np.uintp)
        with _LOCK:
            fibers, shadow, trace = _workspace()
            launch = _Launch(
                kernel=self._object.address(f"{name}_thread"),
                arguments=arguments.ctypes.data,
                extents=(*grid, *block),
                shared=self._object.address(DYNAMIC_SHARED[1:]),
                shared_bytes=shared_bytes,
                sites=self._table.ctypes.data,
                trace=trace.ctypes.data,
                trace_capacity=_MOST_TRACED,
                fibers=fibers.ctypes.data,
                fiber_bytes=_FIBER_BYTES,
                shadow=shadow.ctypes.data,
                context_fields=_CONTEXT_FIELDS,
            )
            self._run(launch)
            if launch.fault:
                _workspace.cache_clear()
                raise KernelError(
                    f"{name}: {_FAULTS[launch.fault].format(access=self._describe(launch.fault_site))}."
                )
            return _whole_requests(trace.view(ACCESS)[: launch.traced])

    def _describe(self, number: int) -> str:
        if number < 0:
            return "an access"
        site = self._sites[number]
        return f"a {'write' if site.writes else 'read'} of {site.buffer.name}"


def _whole_requests(trace: NDArray[Any]) -> NDArray[Any]:
    """Copy the trace. If it is full, leave out its last phase, in which some lanes' accesses are missing."""
    return trace[trace["phase"] != trace["phase"][-1]] if len(trace) == _MOST_TRACED else trace.copy()


def _load(text: str) -> llvm.LoadedObject:
    host = host_target()
    assert host.cpu
    return llvm.LoadedObject(llvm.compiler(host.cpu.triple, host.chip, host.cpu.features).loadable(text))


@functools.cache
def _machine() -> llvm.LoadedObject:
    machine = _load(resources.files(__package__).joinpath("machine.ll").read_text())
    for name in _EXPORTS.split():
        machine.publish(f"tw_gpu_{name}")
    return machine


@functools.cache
def _workspace() -> list[NDArray[np.uint8]]:
    """Map zeroed memory for the fibers, the shadow of shared memory, and the trace."""
    sizes = _MOST_THREADS * _FIBER_BYTES, MOST_SHARED_BYTES * _SHADOW_BYTES, _MOST_TRACED * ACCESS.itemsize
    return [np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE), np.uint8) for nbytes in sizes]
