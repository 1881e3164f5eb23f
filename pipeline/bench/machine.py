"""Measures the peak FMA rate and the peak read bandwidth of this machine's CPU, for a roofline."""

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

_CHAINS = 12  # independent accumulators: enough to hide the FMA latency, and few enough to stay in registers
_TOTAL_SECONDS, _SAMPLE_SECONDS, _BARRIER_TIMEOUT = 0.06, 0.001, 60
_MIN_SAMPLES = 5
_MIN_BYTES, _MAX_BYTES = 1 << 14, 1 << 28

Loop = Callable[[int, int, int], None]  # takes the data's address, the steps per pass and the pass count

_best_gflops: dict[Target, float] = {}


@dataclass(frozen=True)
class Peaks:
    gflops: float  # in float32
    gbytes_per_second: float


def peaks(target: Target) -> Peaks:
    """Return the FMA peak and main memory's bandwidth. The first call takes a few tenths of a second."""
    assert target.cpu
    return Peaks(fma_peak(target), bandwidth(target, max(4 * target.cpu.l3_bytes, _MAX_BYTES // 4)))


def fma_peak(target: Target) -> float:
    """Measure the CPU's peak float32 GFLOP/s on the target's threads. Return the best reading so far."""
    assert target.cpu
    vectors = _steps_per_second(target, reads=False, steps=1000) * _CHAINS
    gflops = vectors * target.cpu.lanes("float32") * 2 / 1e9
    _best_gflops[target] = max(gflops, _best_gflops.get(target, 0))
    return _best_gflops[target]


@cache
def bandwidth(target: Target, nbytes: int) -> float:
    """Measure the CPU's read bandwidth in GB/s for a working set of `nbytes`."""
    assert target.cpu
    step = _CHAINS * target.cpu.vector_bytes
    steps = min(max(nbytes // target.threads, _MIN_BYTES), _MAX_BYTES // target.threads) // step
    return _steps_per_second(target, reads=True, steps=max(steps, 1)) * step / 1e9


def _steps_per_second(target: Target, reads: bool, steps: int) -> float:
    """Run the peak-speed microbenchmark on all threads, and return its total iterations per second.

    With `reads` it streams memory, and otherwise it does only FMAs. One pass has `steps` iterations.
    """
    assert target.cpu
    loop, _ = _loop(target.cpu, target.chip, reads)
    shape = (steps if reads else 1, _CHAINS, target.cpu.lanes("float32"))
    cores = cores_to_fill(target.threads)
    ready = threading.Barrier(target.threads)

    def measure(thread: int) -> float:
        if cores:  # without pinning, the system may run several threads on one core
            os.sched_setaffinity(0, {cores[thread % len(cores)]})
        data = aligned_empty(shape, np.dtype(np.float32))
        data.fill(0.5)
        ready.wait(_BARRIER_TIMEOUT)
        return steps * _passes_per_second(partial(loop, data.ctypes.data, steps))

    with ThreadPoolExecutor(target.threads) as pool:
        rates = list(pool.map(measure, range(target.threads)))
    return sum(rates) * min(usable_cores() / target.threads, 1)


def _passes_per_second(run: Callable[[int], None]) -> float:
    """Return how many passes a second `run(passes)` makes, as the 90th percentile of short samples."""
    end, passes, rates = time.perf_counter() + _TOTAL_SECONDS, 1, list[float]()
    while (start := time.perf_counter()) < end or len(rates) < _MIN_SAMPLES:
        run(passes)
        elapsed = time.perf_counter() - start
        rates.append(passes / elapsed)
        passes = math.ceil(passes * _SAMPLE_SECONDS / elapsed)
    return float(np.quantile(rates, 0.9))


@cache
def _loop(cpu: Cpu, chip: str, reads: bool) -> tuple[Loop, llvm.LoadedObject]:
    """Compile the microbenchmark for peak bandwidth (if `reads`) or peak FMA rate.

    Return the function, and the loaded code that must stay alive while it is used.
    """
    attributes = {"target-features": cpu.features, "min-legal-vector-width": str(cpu.vector_bytes * 8)}
    text = llvm.with_attributes(_source(cpu.lanes("float32"), reads), attributes)
    code = llvm.LoadedObject(llvm.compiler(cpu.triple, chip, cpu.features).object(text))
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return signature(code.address("peak")), code


def _source(lanes: int, reads: bool) -> str:
    """Return the LLVM IR of the peak-speed loop, which does vector loads (if `reads`) or else FMAs."""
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
