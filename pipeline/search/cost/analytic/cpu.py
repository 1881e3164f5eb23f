"""Estimate the time of a lowered loop nest on a CPU.

Each store is estimated on its own. The unrolled and vectorised loops directly around a store are its *tile*,
and one run of the tile is one iteration of the innermost serial loop. This module counts the tile's
instructions, `caches.py` counts its misses, and `core.py` turns both into cycles. The stores' cycles are
divided among the threads and summed.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from pipeline.base import affine
from pipeline.base.dtypes import HALVES
from pipeline.base.expr import Binary, Constraint, Expr, conjuncts
from pipeline.base.integers import ceil_div
from pipeline.base.target import Cpu, Target
from pipeline.lowering.ir import PARALLEL, UNROLL, VECTORIZE, Block, For, If, PrimFunc, Store, blocks
from pipeline.lowering.ir.traversal import substitute
from pipeline.lowering.passes.dot_calls import DotProduct, wrap
from pipeline.lowering.passes.identities import skip_identities
from pipeline.lowering.passes.tensorize import map_dot_products
from pipeline.search.cost.analytic import core
from pipeline.search.cost.analytic.caches import StridedAccess, find_accesses, missed_bytes
from pipeline.search.cost.analytic.estimate import Estimate
from pipeline.search.cost.operations import count_instructions, count_unrolled

_LOOP_ENTRY_CYCLES = 3  # to set up an innermost loop and to leave it
_SKIPPED_SAVING = 0.9  # An iteration that a guard skips saves only this fraction: a partial tile is slower.
# The costs of vector accesses, in contiguous loads.
_STORE_COST = 2  # A core stores half as many vectors in a cycle as it loads.
_GATHER_COST = 5  # for each lane, which needs an address, a scalar load and an insertion
_TRANSPOSE_COST = 8  # for each vector of a square that is loaded by rows and transposed by shuffles
_SHUFFLED_STRIDES = (2, 3, 4)  # With these strides, whole vectors are loaded and the lanes are shuffled out.


@dataclass
class _Causes:
    """A kernel's estimated cycles, broken down by cause. The learned cost model uses them as features."""

    arithmetic: float = 0
    loads: float = 0
    stalls: float = 0
    l1_misses: float = 0
    l2_misses: float = 0
    l3_misses: float = 0
    threading: float = 0
    copies: float = 0  # all cycles of the stores that do not reduce


class _CoreCycles(NamedTuple):
    """The cycles of all executions of one store, if every access hits L1."""

    total: float
    arithmetic: float
    loads: float
    accumulators: int  # the vectors that one tile updates


def estimate(func: PrimFunc, target: Target) -> Estimate:
    """Estimate a function's run time on a CPU, with the terms that a learned model takes as features.

    The terms are the `_Causes`, then the accumulators and the use of threads of the slowest store.
    """
    cpu = target.cpu
    assert cpu
    causes, total = _Causes(), 1.0  # Even an empty function takes a cycle.
    slowest, slowest_terms = 0.0, (0, 0.0)
    forked = set()
    plain_sums: set[str] = set()  # the accumulators that a dot product updates by an integer addition
    as_products = partial(_as_wide_product, plain_sums)
    body = map_dot_products(skip_identities(func.body), func.buffers, cpu, as_products)
    for store, loops, share in _stores(body, (), 1.0, cpu):
        parallel = next((loop for loop in loops if loop.kind == PARALLEL), None)
        speedup = core.parallel_speedup(parallel.extent, target.threads) if parallel else 1
        if parallel and id(parallel) not in forked:
            forked.add(id(parallel))
            forks = math.prod(loop.extent for loop in loops[: loops.index(parallel)])
            tasks_per_thread = parallel.extent / speedup
            causes.threading += forks * (cpu.timing.fork_cycles + cpu.timing.task_cycles * tasks_per_thread)
        accesses = find_accesses(store, loops, func.buffers, cpu)
        missed = missed_bytes(loops, accesses, cpu, speedup, share)
        l1, l2, l3 = (core.fill_cycles(cpu, level, x / speedup) for level, x in enumerate(missed, 1))
        computing = _core_cycles(store, loops, accesses, cpu, store.buffer not in plain_sums)
        weight = share / speedup
        cycles = core.overlap(weight * computing.total, l1 + l2 + l3)
        total += cycles
        causes.arithmetic += weight * computing.arithmetic
        causes.loads += weight * computing.loads
        causes.stalls += weight * (computing.total - max(computing.arithmetic, computing.loads))
        causes.l1_misses += l1
        causes.l2_misses += l2
        causes.l3_misses += l3
        causes.copies += 0 if store.combiner else cycles
        if cycles > slowest:
            slowest, slowest_terms = cycles, (computing.accumulators, speedup / target.threads)
    total += causes.threading
    fractions = (cycles / total for cycles in vars(causes).values())
    return Estimate(total / (cpu.timing.clock_ghz * 1e9), (*fractions, *slowest_terms))


def _as_wide_product(plain_sums: set[str], dot: DotProduct) -> Block:
    """Replace a dot-product instruction's loops by one ordinary multiply-add, for estimating its cost.

    Each factor is treated as one element as wide as a lane, so four bytes count as one `int32`.
    """
    dtype = dot.store.value.dtype
    if dot.selection.instruction.cost > 1:  # Its multiplication is not in the accumulator's chain.
        plain_sums.add(dot.store.buffer)
    first, second = (replace(factor.load, dtype=dtype) for factor in dot.selection.factors)
    update = replace(dot.store, value=Binary("mul", first, second, dtype))
    return substitute(wrap(dot.levels, (update,)), {dot.group.var: affine.ZERO}, dot.ranges)


def _stores(
    block: Block, loops: tuple[For, ...], share: float, cpu: Cpu
) -> Iterator[tuple[Store, tuple[For, ...], float]]:
    """Yield each store, its enclosing loops, and the fraction of their iterations in which it runs."""
    for stmt in block:
        if isinstance(stmt, For):
            yield from _stores(stmt.body, (*loops, stmt) if stmt.extent > 1 else loops, share, cpu)
        elif isinstance(stmt, If):
            taken = math.prod(_fraction_true(guard, loops, cpu) for guard in conjuncts(stmt.condition))
            yield from _stores(stmt.body, loops, share * taken, cpu)
            yield from _stores(stmt.orelse, loops, share * (1 - taken), cpu)
        elif isinstance(stmt, Store) and share > 0:
            yield stmt, loops, share
        else:
            for inner in blocks(stmt):
                yield from _stores(inner, loops, share, cpu)


def _fraction_true(guard: Expr, loops: tuple[For, ...], cpu: Cpu) -> float:
    """Estimate the fraction of the loops' iterations in which a guard is true.

    A guard that depends on tensor data is assumed to be always true.
    """
    if not isinstance(guard, Constraint):
        return 1.0
    low, high = affine.bounds(guard.index, {loop.var: (0, loop.extent - 1) for loop in loops})
    if guard.equality:
        return 1 / (high - low + 1)
    skipped = -low
    if loops and loops[-1].kind == VECTORIZE and affine.stride(guard.index, loops[-1].var):
        # A vector that is partly used costs as much as a full one.
        skipped -= skipped % min(loops[-1].extent, cpu.lanes("float32"))
    return 1 - _SKIPPED_SAVING * skipped / (high - low + 1)


def _core_cycles(
    store: Store, loops: tuple[For, ...], accesses: list[StridedAccess], cpu: Cpu, has_latency: bool
) -> _CoreCycles:
    depth = len(loops)
    while depth and loops[depth - 1].kind in (UNROLL, VECTORIZE):
        depth -= 1
    innermost = loops[depth - 1] if depth else None
    vector = loops[-1] if loops and loops[-1].kind == VECTORIZE else None
    lanes = cpu.lanes("float32" if store.value.dtype in HALVES else store.value.dtype)
    tile = {
        loop.var: ceil_div(loop.extent, lanes) if loop is vector else loop.extent for loop in loops[depth:]
    }
    updates = math.prod(tile.values())
    vectors = [_distinct_vectors(access, tile) for access in accesses]
    written, accumulators = accesses[0], vectors[0]

    load_count = 0.0
    for access, count in zip(accesses, vectors, strict=True):
        cost, in_registers = _access_cost(access, loops, lanes), access.buffer.scope == "register"
        if access is written:
            cost *= _STORE_COST + 1 if store.combiner else _STORE_COST  # An update also loads.
        elif innermost and innermost.var not in access.strides:
            in_registers = True  # LLVM hoists the load out of the loop.
        if not in_registers or count > cpu.registers:
            load_count += count * cost

    arithmetic: float
    if store.combiner:
        arithmetic = max(count_instructions(store.value, tile), updates)
    else:
        arithmetic = updates * count_unrolled(store.value, tile)
    chain = spills = 0.0
    # If the whole reduction is unrolled, successive tiles overlap, and LLVM orders them so as not to spill.
    if store.combiner and innermost and innermost.reduces:
        chain = updates / accumulators if has_latency else 0
        spills = _spills(accesses, vectors, tile, cpu)
    iterations = math.prod(loop.extent for loop in loops[:depth])
    cycles = core.iteration_cycles(cpu, arithmetic, load_count, chain, spills)
    if vector and vector.var not in written.strides:
        cycles += accumulators * core.lane_fold_cycles(cpu, updates // accumulators)
    if innermost:
        cycles += _LOOP_ENTRY_CYCLES / innermost.extent
    return _CoreCycles(
        iterations * cycles,
        iterations * arithmetic / cpu.timing.arithmetic_per_cycle,
        iterations * load_count / cpu.timing.loads_per_cycle,
        accumulators,
    )


def _spills(accesses: list[StridedAccess], vectors: list[int], tile: Mapping[str, int], cpu: Cpu) -> float:
    """Estimate how many vector registers are spilled in one iteration of a reduction's register tile.

    `tile` maps the unrolled loops to their extents. `vectors` counts the distinct vectors of each access.
    """
    accumulators, *operands = vectors
    updates = math.prod(tile.values())
    steps = updates / accumulators  # the unrolled steps of the reduction
    # In each step, the smallest reused operand stays in registers, and the others pass through one more.
    held = min((count for count in operands if count < updates), default=0) * accumulators // updates
    spills = steps * max(0, accumulators + held + 1 - cpu.registers)
    for access, count in zip(accesses[1:], operands, strict=True):
        if count < math.prod(extent for var, extent in tile.items() if var in access.strides):
            # A sliding window stays in registers from step to step. An excess evicts an accumulator as well.
            spills += 2 * max(0, accumulators + held + count - cpu.registers)
    return spills


def _access_cost(access: StridedAccess, loops: tuple[For, ...], lanes: int) -> float:
    """Return the cost of loading one vector of the access, where a contiguous vector load costs 1."""
    if not loops or loops[-1].kind != VECTORIZE:
        return 1
    vector = loops[-1]
    stride = access.strides.get(vector.var, 0) / access.size
    if stride < 1 or (stride == 1 and vector.var not in access.irregular):
        return 1
    if stride in _SHUFFLED_STRIDES and vector.var not in access.irregular:
        return stride + 1
    gather = _GATHER_COST * min(lanes, vector.extent)
    if gather > lanes and len(loops) > 1:
        outer = loops[-2]
        if access.strides.get(outer.var) == access.size and outer.var not in access.irregular:
            return max(_TRANSPOSE_COST, gather / outer.extent)
    return gather


def _distinct_vectors(access: StridedAccess, tile: Mapping[str, int]) -> int:
    """Count the distinct vectors that an access loads in the unrolled loops, whose extents are in `tile`.

    Loops of equal stride share loads: `X[i + k]` with 4 values of `i` and 3 of `k` loads 6, not 12.
    """
    spans: dict[tuple[int, bool], int] = {}
    for var, count in tile.items():
        if var in access.strides:
            stride = access.strides[var], var in access.irregular
            spans[stride] = spans.get(stride, 1) + count - 1
    return math.prod(spans.values())
