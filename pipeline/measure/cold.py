"""Times a kernel whose constant inputs come from memory at every call, as they do in a large network.

On a CPU, the constants and their packed copy are flushed from the caches before each call, and the other
arguments stay cached, as a layer's inputs are. A flush can outlast the worker threads' spinning, so an
untimed call on a second copy of the constants wakes them again. A GPU cannot flush an address, so a large
copy evicts everything there.
"""

import ctypes
import functools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from llvmlite import binding

from pipeline import runtime
from pipeline.codegen import llvm
from pipeline.codegen.hardware.host import host_triple
from pipeline.runtime import Device, Module

_EVICTION_BYTES = 128 << 20  # more than any GPU's cache

_FLUSH = """
define void @flush(i64 %start, i64 %end) {{
entry:
  %first = and i64 %start, -64
  br label %loop
loop:
  %line = phi i64 [%first, %entry], [%next, %loop]
  call void asm sideeffect "{flush}", "r,~{{memory}}"(i64 %line)
  %next = add i64 %line, 64
  %more = icmp ult i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  call void asm sideeffect "{fence}", "~{{memory}}"()
  ret void
}}
"""


def cold_samples(
    module: Module,
    values: Sequence[Any],
    device: Device,
    sizes: Mapping[str, int] | None,
    count: int,
    seconds: float,
) -> list[float]:
    """Time a kernel with its constant inputs evicted from the caches, and return `count` samples.

    Each sample is the median time of the calls that fit in `seconds`. `values` are the kernel's arguments.
    """
    call = (_cpu_call if device.kind == "cpu" else _gpu_call)(module, values, device, sizes)

    def sample() -> float:
        end, times = time.perf_counter() + seconds, [call()]
        while time.perf_counter() < end:
            times.append(call())
        return statistics.median(times)

    return [sample() for _ in range(count)]


def _cpu_call(
    module: Module, values: Sequence[Any], device: Device, sizes: Mapping[str, int] | None
) -> Callable[[], float]:
    kernel, code = module.executable, module.program.cpu
    assert code
    warm, known = module.entry_func.stage_for_timing(values, device, sizes)
    is_constant = [argument.role == "constant" for argument in module.arguments]
    cold = [
        array.copyto(device) if constant else array for array, constant in zip(warm, is_constant, strict=True)
    ]
    warm_packed, cold_packed = kernel.prepare(warm, device), kernel.prepare(cold, device)
    blocks = [
        (array.address, array.nbytes) for array, constant in zip(cold, is_constant, strict=True) if constant
    ]
    blocks.append((cast(Any, cold_packed).address, code.constants_bytes))
    flush = _flusher()[1]

    def call() -> float:
        for address, nbytes in blocks:
            if nbytes:
                flush(address, address + nbytes)
        kernel.time(warm, warm_packed, 1, known)
        return kernel.time(cold, cold_packed, 1, known)

    return call


def _gpu_call(
    module: Module, values: Sequence[Any], device: Device, sizes: Mapping[str, int] | None
) -> Callable[[], float]:
    stopwatch = module.entry_func.stopwatch(values, device, sizes)
    source, destination = (runtime.empty((_EVICTION_BYTES // 2,), "uint8", device) for _ in range(2))
    stopwatch(1)

    def call() -> float:
        source.copyto(destination)
        return stopwatch(1)

    return call


@functools.cache
def _flusher() -> tuple[llvm.LoadedObject, Callable[[int, int], None]]:
    """Compile a function that flushes an address range from all CPU caches.

    Return the loaded code, which must be kept alive, and the function.
    """
    if host_triple().startswith("x86"):
        instruction = "clflushopt" if binding.get_host_cpu_features().get("clflushopt") else "clflush"
        text = _FLUSH.format(flush=f"{instruction} ($0)", fence="mfence")
    else:
        text = _FLUSH.format(flush="dc civac, $0", fence="dsb sy")
    binding.initialize_native_asmparser()
    loaded = llvm.LoadedObject(llvm.compiler(host_triple()).loadable(text))
    return loaded, ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_uint64)(loaded.address("flush"))
