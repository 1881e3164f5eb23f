"""Estimate the cache misses of one store and its loads on a CPU.

The *footprint* of a loop is the memory that one whole run of the loop touches. Data is reused across a loop's
iterations only if the footprint of one iteration fits in the cache:

    for i:                      B does not depend on `i`. If B and one row of A and of C fit, then B is
        for k, j:               fetched once. Otherwise B is fetched again for every `i`.
            C[i, j] += A[i, k] * B[k, j]
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Index, loads
from pipeline.base.strides import find_strides
from pipeline.base.target import Cpu
from pipeline.lowering.ir import VECTORIZE, Buffer, For, Store
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import as_indices

# Replacement is imperfect, so misses rise gradually between these two multiples of a cache's capacity.
_FIRST_MISSES, _ALL_MISSES = 0.6, 1.4


@dataclass(frozen=True)
class StridedAccess:
    buffer: Buffer
    size: int  # the bytes of one lane
    strides: dict[str, int]  # in bytes, for each loop that indexes the access
    irregular: set[str]  # the loops whose stride varies; `strides` has the least
    parts: dict[str, list[tuple[int, int]]]  # for each fused loop, the stride and extent of each of its parts


class _Footprint(NamedTuple):
    touched: float  # the bytes of the cache lines that are touched
    occupied: float  # the bytes of cache that those lines need, which is more if they map to few sets


def find_accesses(
    store: Store, loops: tuple[For, ...], buffers: Mapping[str, Buffer], cpu: Cpu
) -> list[StridedAccess]:
    """Return the memory accesses of a store statement: its write, and then each distinct load."""
    read = ((load.tensor, as_indices(load.indices), load.dtype) for load in loads(store.value))
    ranges: Ranges = {loop.var: (0, loop.extent - 1) for loop in loops}
    distinct = dict.fromkeys([(store.buffer, store.indices, store.value.dtype), *read])
    accesses = [_access(buffers[name], indices, ranges, dtype) for name, indices, dtype in distinct]
    vector = loops[-1].var if loops and loops[-1].kind == VECTORIZE else ""
    for access, (_, indices, _) in zip(accesses, distinct, strict=True):
        if vector in access.irregular and _in_whole_vectors(access.buffer, indices, vector, ranges, cpu):
            access.irregular.remove(vector)
    return accesses


def _in_whole_vectors(buffer: Buffer, indices: tuple[Index, ...], var: str, ranges: Ranges, cpu: Cpu) -> bool:
    """Return whether an access is contiguous within each vector when the loop `var` is vectorised.

    For example, `B[j // 16, k, j % 16]` is not contiguous in `j`, but each aligned run of 8 lanes is.
    """
    lanes = cpu.lanes("float32")
    value = affine.add(affine.variable("#lane"), affine.variable(var), lanes)
    split = Simplifier({var: value}, {**ranges, "#lane": (0, lanes - 1)})
    offset = affine.flatten(map(split.index, indices), affine.dense_strides(buffer.shape))
    return affine.stride(offset, "#lane") == 1


def _access(buffer: Buffer, indices: tuple[Index, ...], ranges: Ranges, lane_type: str) -> StridedAccess:
    size = itemsize(buffer.dtype)
    access = StridedAccess(buffer, itemsize(lane_type), {}, set(), {})
    for var, stride in find_strides(indices, buffer.shape).items():
        if not stride.terms:
            continue
        # Of a fused loop's parts, the one that changes fastest has the smallest coefficient.
        access.strides[var] = size * min(abs(coefficient) for _, coefficient in stride.terms)
        if stride.exact is None:
            access.irregular.add(var)
        for term, coefficient in stride.terms:
            if not isinstance(term, str) and affine.division(term) and term.variables == {var}:
                low, high = affine.bounds(affine.variable(term), ranges)
                if var in ranges:
                    access.parts.setdefault(var, []).append((abs(coefficient) * size, high - low + 1))
    return access


def missed_bytes(
    loops: tuple[For, ...], accesses: list[StridedAccess], cpu: Cpu, threads: float, share: float
) -> list[float]:
    """Estimate how many bytes of a statement's accesses miss in the L1, L2 and L3 caches.

    `loops` enclose the statement, and `share` is the fraction of their iterations in which it runs.
    """
    in_memory = [access for access in accesses if access.buffer.scope != "register"]
    footprints = [_footprints(access, loops, cpu) for access in in_memory]
    occupied = [sum(each.occupied for each in level) for level in zip(*footprints, strict=True)]
    # A thread has its own copy of a local buffer, and uses its part of any other.
    working_set = sum(x.buffer.nbytes / (1 if x.buffer.scope == "local" else threads) for x in in_memory)
    missed = []
    for capacity in (cpu.l1_bytes, cpu.l2_bytes, cpu.l3_bytes):
        traffic = 0.0
        for access, levels in zip(in_memory, footprints, strict=True):
            fetched, whole = levels[-1].touched, levels[0].touched
            for depth in reversed(range(len(loops))):
                # If one iteration fits, the loop fetches only its new data. If not, it fetches all each time.
                growth = levels[depth].touched / levels[depth + 1].touched
                fetched *= growth + (loops[depth].extent - growth) * _miss_rate(occupied[depth + 1], capacity)
            fetched = max(share * fetched, whole)  # Guards skip iterations, but the whole is still touched.
            # A first touch hits if the data was just produced, or is still there from the previous call.
            competing = access.buffer.nbytes if access.buffer.scope == "local" else working_set
            traffic += fetched - whole * (1 - _miss_rate(competing, capacity))
        missed.append(traffic)
    return missed


def _miss_rate(nbytes: float, capacity: int) -> float:
    """Estimate the miss rate of re-reading a working set of `nbytes` in a cache of `capacity` bytes."""
    if not capacity:  # The chip has no cache of this level.
        return 1.0
    return min(1.0, max(0.0, nbytes / capacity - _FIRST_MISSES) / (_ALL_MISSES - _FIRST_MISSES))


def _footprints(access: StridedAccess, loops: tuple[For, ...], cpu: Cpu) -> list[_Footprint]:
    """Return how much memory the access touches in one complete run of each loop, outermost first.

    One more entry at the end is for a single iteration of the innermost loop.
    """
    line, nbytes = cpu.line_bytes, access.buffer.nbytes
    levels = [_Footprint(line, line)]
    moving: list[tuple[int, int]] = []  # the stride and extent of each loop so far that indexes the access
    for loop in reversed(loops):
        if loop.var not in access.strides:
            levels.append(levels[-1])
            continue
        moving = sorted(moving + access.parts.get(loop.var, [(access.strides[loop.var], loop.extent)]))
        # The footprint is `runs` contiguous runs of `run` bytes. The runs start at multiples of `spacing`
        # within a cache way, and together they span `span` bytes.
        run, runs, spacing, span = access.size, 1.0, cpu.timing.way_bytes, 0
        for stride, extent in moving:
            if stride <= max(run, line):
                run += stride * (extent - 1)
            else:  # With a stride shorter than the span, the new runs partly coincide with the old ones.
                runs *= 1 + (extent - 1) * (min(1, stride / span) if span else 1)
                spacing, span = math.gcd(spacing, stride), max(span, stride) + stride * (extent - 1)
        touched = max(line, min(runs * max(run, line), nbytes))
        levels.append(_Footprint(touched, max(touched, min(runs * spacing, nbytes))))
    return levels[::-1]
