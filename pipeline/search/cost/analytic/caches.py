"""How a store's loops move its accesses, and the cycles that a CPU spends filling its caches for them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Index, loads
from pipeline.base.target import WAY_BYTES, Cpu
from pipeline.lowering.ir import Buffer, For, Store
from pipeline.lowering.ir.traversal import as_indices

_BYTES_PER_CYCLE = (48, 24, 8)  # into L1, L2 and L3, for one thread


@dataclass(frozen=True)
class StridedAccess:
    buffer: Buffer
    size: int  # the bytes of one lane
    strides: dict[str, int]  # in bytes, by the loops that move it
    parts: dict[str, list[tuple[int, int]]]  # of those that are fused: each part's stride and extent


def find_accesses(store: Store, loops: tuple[For, ...], buffers: Mapping[str, Buffer]) -> list[StridedAccess]:
    """The store's own access first."""
    read = ((load.tensor, as_indices(load.indices), load.dtype) for load in loads(store.value))
    ranges: Ranges = {loop.var: (0, loop.extent - 1) for loop in loops}
    places = dict.fromkeys([(store.buffer, store.indices, store.value.dtype), *read])
    return [_access(buffers[name], indices, ranges, dtype) for name, indices, dtype in places]


def _access(buffer: Buffer, indices: tuple[Index, ...], ranges: Ranges, lane_type: str) -> StridedAccess:
    size = itemsize(buffer.dtype)
    access = StridedAccess(buffer, itemsize(lane_type), {}, {})
    for term, weight in affine.flatten(indices, buffer.strides).terms:
        step, plain = abs(weight) * size, isinstance(term, str)
        names = {term} if isinstance(term, str) else term.variables
        for var in names:
            # Of a fused loop's parts, the one that changes fastest has the least weight.
            access.strides[var] = min(access.strides.get(var, step), step) + (not plain)
            if affine.division(term) and len(names) == 1 and var in ranges:
                low, high = affine.bounds(affine.variable(term), ranges)
                access.parts.setdefault(var, []).append((step, high - low + 1))
    return access


def miss_cycles(
    loops: tuple[For, ...], accesses: list[StridedAccess], cpu: Cpu, threads: float, share: float
) -> list[float]:
    """Cycles of filling each cache, for a store that runs in this share of its loops' iterations. A loop that
    does not move an access fetches it again, unless all that one of its iterations touches fits.
    """
    stored = [access for access in accesses if access.buffer.scope != "register"]
    prints = [_footprints(access, loops, cpu.line_bytes) for access in stored]
    occupied = [sum(crowding for _, crowding in level) for level in zip(*prints, strict=True)]
    cycles = []
    for capacity, rate in zip((cpu.l1_bytes, cpu.l2_bytes, cpu.l3_bytes), _BYTES_PER_CYCLE, strict=True):
        traffic = 0.0
        resident = sum(
            access.buffer.nbytes / (1 if access.buffer.scope == "local" else threads) for access in stored
        )
        for access, levels in zip(stored, prints, strict=True):
            fetched = float(levels[-1][0])
            for depth in reversed(range(len(loops))):
                overflow = _overflow(occupied[depth + 1], capacity)
                growth = levels[depth][0] / levels[depth + 1][0]
                fetched *= growth + (loops[depth].extent - growth) * overflow
            fetched = max(share * fetched, levels[0][0])  # a footprint has no rounded-up part to skip
            # What is touched first is there already if it was just made, or stays from the call before.
            kept = access.buffer.nbytes if access.buffer.scope == "local" else resident
            traffic += fetched - levels[0][0] * (1 - _overflow(kept, capacity))
        cycles.append(traffic / rate)
    return cycles


def _overflow(nbytes: float, capacity: int) -> float:
    """The share of that much data that a cache loses: some before it is full, and all only well after."""
    return min(1.0, max(0.0, nbytes / capacity - 0.6) / 0.8)


def _footprints(access: StridedAccess, loops: tuple[For, ...], line: int) -> list[tuple[float, float]]:
    """For the loops from each depth inward: the bytes of the lines touched, and the cache that they crowd."""
    size = access.size
    levels: list[tuple[float, float]] = [(line, line)]
    moving: list[tuple[int, int]] = []
    for loop in reversed(loops):
        if not access.strides.get(loop.var):
            levels.append(levels[-1])
            continue
        moving = sorted(moving + access.parts.get(loop.var, [(access.strides[loop.var], loop.extent)]))
        run, runs, spacing, reach = size, 1.0, WAY_BYTES, 0
        for stride, extent in moving:
            if stride <= max(run + 1, line):
                run += stride * (extent - 1)
            else:  # a step that falls short of the runs so far slides over them
                runs *= 1 + (extent - 1) * (min(1, stride / reach) if reach else 1)
                spacing, reach = math.gcd(spacing, stride), max(reach, stride) + stride * (extent - 1)
        touched = max(line, min(runs * max(run, line), access.buffer.nbytes))
        levels.append((touched, max(touched, min(runs * spacing, access.buffer.nbytes))))
    return levels[::-1]
