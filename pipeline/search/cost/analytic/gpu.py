"""A GPU kernel's time, from its occupancy and from what one warp asks of the issue slots and of each memory.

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
from pipeline.search.rules.view import cost

_LAUNCH, _LATENCY, _BARRIER = 3e-6, 3e-7, 2e-8  # seconds
_SCHEDULERS = 4  # warps that a multiprocessor issues at once; shared memory serves one in that time
_MOST_BLOCKS = 32  # on one multiprocessor
_OTHER_REGISTERS = 40  # of a thread, for operands and addresses
_NARROWEST_WARP = 32  # of a GPU
_SWAP = 16  # instructions for each register
_SECTOR, _BANKS = 32, 32
_CACHE_SPEED = 1.5  # of L2, as a multiple of memory's
_EXPOSED_WHEN_PIPELINED = 0.25  # the share of a load's latency that software pipelining does not hide
_UNHIDDEN = 0.2  # of the time on the resources that are not the bottleneck

Lanes = NDArray[np.int64]


@dataclass
class _Work:
    """What one warp does."""

    instructions: float = 0
    shared_turns: float = 0
    sectors: float = 0
    waits: float = 0  # for global memory, one after another
    barriers: float = 0


def estimate(func: PrimFunc, target: Target) -> Estimate:
    """The terms are those of the slowest kernel, and the number of kernels."""
    assert target.gpu
    kernels = [_kernel(kernel, target.gpu) for kernel in split_kernels(func)]
    slowest = max(kernels, key=lambda each: each.seconds)
    return Estimate(sum(each.seconds for each in kernels), (*slowest.terms, len(kernels)))


def _kernel(kernel: Kernel, gpu: Gpu) -> Estimate:
    work = _Counter(kernel, gpu).count()
    blocks, warps = math.prod(kernel.grid), ceil_div(kernel.threads, gpu.warp)
    registers = private_registers(kernel.body) * 5 // 4 + _OTHER_REGISTERS
    if (
        gpu.warp < _NARROWEST_WARP
    ):  # a CPU, whose threads take turns and put their registers away at each barrier
        work.instructions += work.barriers * registers * _SWAP
    allowed = min(gpu.registers_per_thread, gpu.registers_per_multiprocessor // kernel.threads)
    assigned = ceil_div(blocks, gpu.multiprocessors)
    resident = min(
        assigned,
        _MOST_BLOCKS,
        gpu.threads_per_multiprocessor // kernel.threads,
        gpu.registers_per_multiprocessor // (min(registers, allowed) * kernel.threads),
        gpu.shared_bytes_per_multiprocessor // max(shared_bytes(kernel), 1),
    ) or 1  # fmt: skip
    slot = 2 * gpu.warp * gpu.multiprocessors / (gpu.gflops * 1e9)  # for one warp's instruction
    spilling = 1 + 8 * max(registers / allowed - 1, 0)
    bandwidth = gpu.gbytes_per_second * 1e9
    resources = (
        assigned * warps * work.instructions * slot * spilling * max(_SCHEDULERS / (resident * warps), 1),
        assigned * warps * work.shared_turns * slot * _SCHEDULERS,
        assigned * gpu.multiprocessors * warps * work.sectors * _SECTOR / (_CACHE_SPEED * bandwidth),
        sum(buffer.nbytes for buffer in kernel.parameters) / bandwidth,
    )
    stalls = ceil_div(assigned, resident) * (work.waits * _LATENCY + work.barriers * _BARRIER)
    busy = max(resources) + _UNHIDDEN * (sum(resources) - max(resources))
    occupancy = resident * kernel.threads / gpu.threads_per_multiprocessor
    times = (math.log(seconds + 1e-9) for seconds in (*resources, stalls))
    terms = (*times, occupancy, blocks / (assigned * gpu.multiprocessors), registers / allowed)
    return Estimate(_LAUNCH + math.hypot(busy, stalls), terms)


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
            operations = cost(stmt.value) + bool(stmt.combiner) - fused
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
        """An unrolled loop repeats no access that it leaves still, and widens one that it walks."""
        flat, size = self.kernel.flat(access), itemsize(access.dtype)
        moving = variables(flat)
        width = 1
        for loop in loops:
            if loop.kind != SERIAL and affine.stride(flat, loop.var) == 1:
                steps = (weight for term, weight in flat.terms if term != loop.var)
                width = math.gcd(loop.extent, VECTOR_BYTES // size, flat.offset, *steps)
        count = math.prod(loop.extent for loop in loops if loop.kind == SERIAL or loop.var in moving) / width
        starts = np.unique(_evaluate(flat, self.warp)) * size
        words = ceil_div(width * size, 4)
        self.work.instructions += count * (
            1 if shared else 2 + 2 * sum(not isinstance(t, str) for t, _ in flat.terms)
        )
        if shared:
            banks = np.unique(starts[:, None] // 4 + np.arange(words)) % _BANKS
            self.work.shared_turns += count * max(int(np.bincount(banks).max()), words)
        else:
            self.work.sectors += count * len(np.unique(starts // _SECTOR))


def _statements(block: Block, loops: tuple[For, ...]) -> Iterator[tuple[Store | Barrier, tuple[For, ...]]]:
    """With the loops round each, where every test holds."""
    for stmt in block:
        if isinstance(stmt, For | If):
            yield from _statements(stmt.body, (*loops, stmt) if isinstance(stmt, For) else loops)
        elif isinstance(stmt, Store | Barrier):
            yield stmt, loops


def _evaluate(index: Index, lanes: Mapping[str, Lanes]) -> Lanes:
    """The index in each lane of the first warp, at the start. What is not affine counts as a sum."""
    total = np.full(1, index.offset)
    for term, weight in index.terms:
        if parts := affine.division(term):
            value = np.divmod(_evaluate(parts[1], lanes), parts[2])[parts[0] == "mod"]
        else:
            value = sum(
                (each for name, each in lanes.items() if affine.mentions(term, {name})), np.zeros(1, np.int64)
            )
        total = total + weight * value
    return total
