"""Estimate the time of a lowered loop nest on a GPU.

The model counts what the first warp of a kernel does: its instructions, its shared-memory transactions with
their bank conflicts, and the global-memory sectors that it touches. Multiplied by the number of warps, each
count gives a time on one resource, and the slowest resource sets the kernel's time. Waits for memory and for
barriers are added, less what the other resident blocks hide.

The constants are typical of recent NVIDIA chips, and have not been fitted to measurements.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline.base import affine
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Binary, Index, Load, loads, variables
from pipeline.base.integers import ceil_div
from pipeline.base.target import Gpu, Target
from pipeline.lowering.gpu import Kernel, split_kernels
from pipeline.lowering.gpu.kernel import PRIVATE, VECTOR_BYTES, hardware
from pipeline.lowering.gpu.limits import private_registers, shared_bytes
from pipeline.lowering.ir import SERIAL, THREAD_AXES, Barrier, Block, For, If, PrimFunc, Store
from pipeline.search.cost.analytic.estimate import Estimate
from pipeline.search.cost.operations import count_instructions

_LAUNCH_SECONDS = 3e-6
_MEMORY_LATENCY_SECONDS = 3e-7
_BARRIER_SECONDS = 2e-8
_SCHEDULERS = 4  # A multiprocessor issues this many warps at once. Shared memory serves one in that time.
_MOST_BLOCKS = 32  # that are resident on one multiprocessor
_REGISTER_OVERHEAD = 1.25  # the registers that the compiler uses for each one in a private buffer
_OTHER_REGISTERS = 40  # that a thread needs for operands and addresses
_SPILL_SLOWDOWN = 8  # the added time for needing twice the allowed registers, relative to no spills
_NARROWEST_WARP = 32  # An OpenCL device with a narrower warp is taken to be a CPU.
_CONTEXT_SWITCH_COST = 16  # instructions for each register that such a CPU saves and restores
_GLOBAL_ACCESS_COST = 2  # instructions, with the address; each non-affine term of the index adds as many
_SECTOR_BYTES = 32  # the unit in which global memory is read
_BANKS, _BANK_BYTES = 32, 4  # of shared memory
_L2_SPEED = 1.5  # L2's bandwidth as a multiple of main memory's
_EXPOSED_WHEN_PIPELINED = 0.25  # the fraction of a load's latency that software pipelining does not hide
_EXPOSED_OVERLAP = 0.2  # the fraction of the other resources' time that adds to the bottleneck's

Lanes = NDArray[np.int64]


@dataclass
class _Work:
    """Counts of the instructions, memory accesses and barriers that one warp executes in a kernel."""

    instructions: float = 0
    shared_transactions: float = 0
    sectors: float = 0
    waits: float = 0  # the successive waits for global memory
    barriers: float = 0


def estimate(func: PrimFunc, target: Target) -> Estimate:
    """Estimate a function's run time on a GPU, as the sum of its kernels' times.

    The result's `terms`, the features for a learned model, are the slowest kernel's plus the kernel count.
    """
    assert target.gpu
    kernels = [_kernel(kernel, target.gpu) for kernel in split_kernels(func)]
    slowest = max(kernels, key=lambda each: each.seconds)
    return Estimate(sum(each.seconds for each in kernels), (*slowest.terms, len(kernels)))


def _kernel(kernel: Kernel, gpu: Gpu) -> Estimate:
    work = _Counter(kernel, gpu).count()
    blocks, warps = math.prod(kernel.grid), ceil_div(kernel.threads, gpu.warp)
    registers = int(private_registers(kernel.body) * _REGISTER_OVERHEAD) + _OTHER_REGISTERS
    if gpu.warp < _NARROWEST_WARP:
        # A CPU runs a block's threads one after another, and switches between them at each barrier.
        work.instructions += work.barriers * registers * _CONTEXT_SWITCH_COST
    allowed = min(gpu.registers_per_thread, gpu.registers_per_multiprocessor // kernel.threads)
    assigned = ceil_div(blocks, gpu.multiprocessors)
    resident = min(
        assigned,
        _MOST_BLOCKS,
        gpu.threads_per_multiprocessor // kernel.threads,
        gpu.registers_per_multiprocessor // (min(registers, allowed) * kernel.threads),
        gpu.shared_bytes_per_multiprocessor // max(shared_bytes(kernel), 1),
    ) or 1  # fmt: skip
    # The seconds to issue one warp's instruction. The nominal peak counts a multiply-add as two operations.
    slot = 2 * gpu.warp * gpu.multiprocessors / (gpu.gflops * 1e9)
    spilling = 1 + _SPILL_SLOWDOWN * max(registers / allowed - 1, 0)
    bandwidth = gpu.gbytes_per_second * 1e9
    resources = (  # the seconds of issuing, of shared memory, of L2 and of main memory
        assigned * warps * work.instructions * slot * spilling * max(_SCHEDULERS / (resident * warps), 1),
        assigned * warps * work.shared_transactions * slot * _SCHEDULERS,
        assigned * gpu.multiprocessors * warps * work.sectors * _SECTOR_BYTES / (_L2_SPEED * bandwidth),
        sum(buffer.nbytes for buffer in kernel.parameters) / bandwidth,
    )
    stalls = ceil_div(assigned, resident) * (
        work.waits * _MEMORY_LATENCY_SECONDS + work.barriers * _BARRIER_SECONDS
    )
    busy = max(resources) + _EXPOSED_OVERLAP * (sum(resources) - max(resources))
    occupancy = resident * kernel.threads / gpu.threads_per_multiprocessor
    times = (math.log(seconds + 1e-9) for seconds in (*resources, stalls))
    terms = (*times, occupancy, blocks / (assigned * gpu.multiprocessors), registers / allowed)
    return Estimate(_LAUNCH_SECONDS + math.hypot(busy, stalls), terms)


class _Counter:
    def __init__(self, kernel: Kernel, gpu: Gpu) -> None:
        self.kernel, self.work = kernel, _Work()
        coordinates = np.unravel_index(np.arange(min(gpu.warp, kernel.threads)), kernel.block, "F")
        self.warp = {hardware(axis): lanes for axis, lanes in zip(THREAD_AXES, coordinates, strict=True)}

    def count(self) -> _Work:
        waits: dict[tuple[str, ...], float] = {}  # the loads of one iteration are in flight together
        for stmt, loops in _statements(self.kernel.body, ()):
            serial = [loop for loop in loops if loop.kind == SERIAL]
            runs = math.prod(loop.extent for loop in serial)
            if isinstance(stmt, Barrier):
                self.work.barriers += runs
                continue
            fused = stmt.combiner == "sum" and isinstance(stmt.value, Binary) and stmt.value.op == "mul"
            operations = count_instructions(stmt.value)
            if stmt.combiner and not fused:
                operations += 1
            self.work.instructions += math.prod(loop.extent for loop in loops) * operations + runs
            for access in (
                *dict.fromkeys(loads(stmt.value)),
                Load(stmt.buffer, stmt.indices, stmt.value.dtype),
            ):
                scope = self.kernel.buffers[access.tensor].scope
                if scope not in PRIVATE:
                    self._access(access, loops, scope == "shared")
                if scope not in (*PRIVATE, "shared") and (access.tensor != stmt.buffer or stmt.combiner):
                    written = self.kernel.buffers[stmt.buffer]
                    exposed = _EXPOSED_WHEN_PIPELINED if written.pipelined and written.scope in PRIVATE else 1
                    key = tuple(loop.var for loop in serial)
                    waits[key] = max(waits.get(key, 0), runs * exposed)
        self.work.waits = sum(waits.values())
        return self.work

    def _access(self, access: Load, loops: tuple[For, ...], shared: bool) -> None:
        """Add the instructions and memory transactions of one load or store to the warp's counts.

        `shared` says that the access is to shared memory. An unrolled loop that does not index the access
        does not repeat it, and one with stride 1 merges its accesses into vectors where alignment allows.
        """
        flat, size = self.kernel.flat(access), itemsize(access.dtype)
        moving = variables(flat)
        width = 1
        for loop in loops:
            if loop.kind != SERIAL and affine.stride(flat, loop.var) == 1:
                steps = (weight for term, weight in flat.terms if term != loop.var)
                width = math.gcd(loop.extent, VECTOR_BYTES // size, flat.offset, *steps)
        count = math.prod(loop.extent for loop in loops if loop.kind == SERIAL or loop.var in moving) / width
        starts = np.unique(_evaluate(flat, self.warp)) * size
        if shared:
            words = ceil_div(width * size, _BANK_BYTES)
            banks = np.unique(starts[:, None] // _BANK_BYTES + np.arange(words)) % _BANKS
            self.work.instructions += count
            self.work.shared_transactions += count * max(int(np.bincount(banks).max()), words)
        else:
            non_affine = sum(1 for term, _ in flat.terms if not isinstance(term, str))
            self.work.instructions += count * _GLOBAL_ACCESS_COST * (1 + non_affine)
            self.work.sectors += count * len(np.unique(starts // _SECTOR_BYTES))


def _statements(block: Block, loops: tuple[For, ...]) -> Iterator[tuple[Store | Barrier, tuple[For, ...]]]:
    """Yield each store and barrier with its enclosing loops, assuming that every guard holds."""
    for stmt in block:
        if isinstance(stmt, For | If):
            yield from _statements(stmt.body, (*loops, stmt) if isinstance(stmt, For) else loops)
        elif isinstance(stmt, Store | Barrier):
            yield stmt, loops


def _evaluate(index: Index, lanes: Mapping[str, Lanes]) -> Lanes:
    """Evaluate an index for each thread of the first warp, with every loop variable at 0.

    A non-affine term other than a division is approximated by the sum of the thread indices in it.
    """
    total = np.full(1, index.offset)
    for term, weight in index.terms:
        if parts := affine.division(term):
            op, dividend, divisor = parts
            quotient, remainder = np.divmod(_evaluate(dividend, lanes), divisor)
            value = remainder if op == "mod" else quotient
        else:
            value = sum(
                (each for name, each in lanes.items() if affine.mentions(term, {name})), np.zeros(1, np.int64)
            )
        total = total + weight * value
    return total
