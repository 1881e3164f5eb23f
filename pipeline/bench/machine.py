"""What this machine's CPU can do at best, measured: multiply-adds from registers, and reads from memory."""

import ctypes
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from pipeline.base.target import Cpu, Target
from pipeline.bench.clock import cores_to_fill
from pipeline.codegen import llvm
from pipeline.codegen.hardware.host import usable_cores
from pipeline.runtime.ndarray import aligned_empty

_CHAINS = 12  # independent accumulators: more than the latency of every FMA pipe, fewer than the registers
_SECONDS, _SAMPLE, _PATIENCE = 0.06, 0.001, 60  # seconds
_LEAST_SAMPLES = 5
_LEAST_BYTES, _MOST_BYTES = 1 << 14, 1 << 28

Loop = Callable[[int, int, int], None]  # the data's address, the steps of a pass, the passes

_best_gflops: dict[Target, float] = {}


@dataclass(frozen=True)
class Peaks:
    gflops: float  # in float32
    gbytes_per_second: float


def peaks(target: Target) -> Peaks:
    """With the bandwidth of main memory. The first call in a process takes a few tenths of a second."""
    assert target.cpu
    return Peaks(fma_peak(target), bandwidth(target, max(4 * target.cpu.l3_bytes, _MOST_BYTES // 4)))


def fma_peak(target: Target) -> float:
    """GFLOP/s in float32, on the target's threads: the best of all calls, since one may meet a slow spell."""
    assert target.cpu
    vectors = _steps_a_second(target, reads=False, steps=1000) * _CHAINS
    gflops = vectors * target.cpu.lanes("float32") * 2 / 1e9
    _best_gflops[target] = max(gflops, _best_gflops.get(target, 0))
    return _best_gflops[target]


@cache
def bandwidth(target: Target, nbytes: int) -> float:
    """GB/s when the threads read that much data over and over, from whichever cache it fits."""
    assert target.cpu
    step = _CHAINS * target.cpu.vector_bytes
    steps = min(max(nbytes // target.threads, _LEAST_BYTES), _MOST_BYTES // target.threads) // step
    return _steps_a_second(target, reads=True, steps=max(steps, 1)) * step / 1e9


def _steps_a_second(target: Target, reads: bool, steps: int) -> float:
    """All threads run at once, each on a core of its own, and each times itself."""
    assert target.cpu
    loop, _ = _loop(target.cpu, target.chip, reads)
    shape = (steps if reads else 1, _CHAINS, target.cpu.lanes("float32"))
    cores = cores_to_fill(target.threads)
    ready = threading.Barrier(target.threads)

    def measure(thread: int) -> float:
        if cores:  # left alone, the system may run them in turns on one core
            os.sched_setaffinity(0, {cores[thread % len(cores)]})
        data = aligned_empty(shape, np.dtype(np.float32))
        data.fill(0.5)
        ready.wait(_PATIENCE)
        return steps * _passes_a_second(partial(loop, data.ctypes.data, steps))

    with ThreadPoolExecutor(target.threads) as pool:
        rates = list(pool.map(measure, range(target.threads)))
    return sum(rates) * min(usable_cores() / target.threads, 1)


def _passes_a_second(run: Callable[[int], None]) -> float:
    """Nearly the best of many short samples, since noise only slows one."""
    end, passes, rates = time.perf_counter() + _SECONDS, 1, list[float]()
    while (start := time.perf_counter()) < end or len(rates) < _LEAST_SAMPLES:
        run(passes)
        elapsed = time.perf_counter() - start
        rates.append(passes / elapsed)
        passes = math.ceil(passes * _SAMPLE / elapsed)
    return float(np.quantile(rates, 0.9))


@cache
def _loop(cpu: Cpu, chip: str, reads: bool) -> tuple[Loop, llvm.LoadedObject]:
    """The function, and the code that must outlive it."""
    attributes = {"target-features": cpu.features, "min-legal-vector-width": str(cpu.vector_bytes * 8)}
    text = llvm.with_attributes(_source(cpu.lanes("float32"), reads), attributes)
    code = llvm.LoadedObject(llvm.compiler(cpu.triple, chip, cpu.features).object(text))
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return signature(code.address("peak")), code


def _source(lanes: int, reads: bool) -> str:
    """Each step updates every chain, by adding a vector from memory or by a multiply-add."""
    vector = f"<{lanes} x float>"

    def each(*lines: str) -> str:
        return "\n".join(line.replace("#", str(chain)) for chain in range(_CHAINS) for line in lines)

    read = f"%at# = getelementptr {vector}, ptr %row, i64 #", f"%x# = load volatile {vector}, ptr %at#"
    multiply_add = f"call {vector} @llvm.fmuladd.v{lanes}f32({vector} %half, {vector} %half, {vector} %sum#)"
    return f"""
define void @peak(ptr %data, i64 %steps, i64 %passes) {{
entry:
  %half = load {vector}, ptr %data
  %total = mul i64 %steps, %passes
  {each(f"%first# = load volatile {vector}, ptr %data")}
  br label %loop
loop:
  %done = phi i64 [0, %entry], [%done.next, %loop]
  %step = phi i64 [0, %entry], [%step.next, %loop]
  {each(f"%sum# = phi {vector} [%first#, %entry], [%next#, %loop]")}
  %row = getelementptr [{_CHAINS} x {vector}], ptr %data, i64 %step
  {each(*read, f"%next# = fadd {vector} %sum#, %x#") if reads else each(f"%next# = {multiply_add}")}
  %after = add i64 %step, 1
  %wraps = icmp eq i64 %after, %steps
  %step.next = select i1 %wraps, i64 0, i64 %after
  %done.next = add i64 %done, 1
  %more = icmp ult i64 %done.next, %total
  br i1 %more, label %loop, label %exit
exit:
  %sink = alloca {vector}
  {each(f"store volatile {vector} %next#, ptr %sink")}
  ret void
}}
"""
