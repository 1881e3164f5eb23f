"""A CPU's cycles for each store of a loop nest: the larger of what its instructions and its cache misses
take, and part of the smaller, over the threads that share it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, replace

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
from pipeline.search.cost.analytic.caches import StridedAccess, find_accesses, miss_cycles
from pipeline.search.cost.analytic.estimate import Estimate
from pipeline.search.rules.view import cost

_HERTZ = 3e9
_PER_CYCLE = 2  # vector loads, and as many arithmetic instructions
_LATENCY = 4
_LOOP_CYCLES, _REGION_CYCLES, _TASK_CYCLES = 3, 2500, 40


@dataclass
class _Totals:
    """Cycles by cause, but for the last three: the sum, and two figures of the busiest store."""

    arithmetic: float = 0
    loads: float = 0
    stalls: float = 0
    l1_misses: float = 0
    l2_misses: float = 0
    l3_misses: float = 0
    threading: float = 0
    copies: float = 0  # of the stores that reduce nothing
    cycles: float = 0
    accumulators: float = 0
    balance: float = 0


def estimate(func: PrimFunc, target: Target) -> Estimate:
    assert target.cpu
    totals, busiest, regions = _Totals(), 0.0, set()
    body = map_dot_products(skip_identities(func.body), func.buffers, target.cpu, _as_wide_product)
    for store, loops, share in _stores(body, (), 1.0, target.cpu):
        parallel = next((loop for loop in loops if loop.kind == PARALLEL), None)
        speedup = parallel.extent / ceil_div(parallel.extent, target.threads) if parallel else 1
        if parallel and id(parallel) not in regions:
            regions.add(id(parallel))
            entries = math.prod(loop.extent for loop in loops[: loops.index(parallel)])
            totals.threading += entries * (_REGION_CYCLES + _TASK_CYCLES * parallel.extent / speedup)
        accesses = find_accesses(store, loops, func.buffers)
        arithmetic, loading, stalls, accumulators = _instructions(store, loops, accesses, target.cpu)
        misses = [cycles / share for cycles in miss_cycles(loops, accesses, target.cpu, speedup, share)]
        weight = share / speedup
        core, memory = max(arithmetic, loading) + 0.2 * min(arithmetic, loading) + stalls, sum(misses)
        cycles = weight * (max(core, memory) + 0.3 * min(core, memory))
        for name, value in zip(vars(totals), (arithmetic, loading, stalls, *misses), strict=False):
            vars(totals)[name] += weight * value
        totals.copies += 0 if store.combiner else cycles
        totals.cycles += cycles
        if cycles > busiest:
            busiest, totals.accumulators, totals.balance = cycles, accumulators, speedup / target.threads
    totals.cycles += totals.threading + 1
    *causes, cycles, accumulators, balance = astuple(totals)
    return Estimate(cycles / _HERTZ, (*(cause / cycles for cause in causes), accumulators, balance))


def _as_wide_product(dot: DotProduct) -> Block:
    """Model a dot-product instruction as one product of two elements, each as wide as a lane."""
    dtype = dot.store.value.dtype
    first, second = (replace(factor.load, dtype=dtype) for factor in dot.selection.factors)
    update = replace(dot.store, value=Binary("mul", first, second, dtype))
    return substitute(wrap(dot.levels, (update,)), {dot.group.var: affine.ZERO}, dot.ranges)


def _stores(
    block: Block, loops: tuple[For, ...], share: float, cpu: Cpu
) -> Iterator[tuple[Store, tuple[For, ...], float]]:
    """Each store, with its loops and the share of their iterations in which it runs."""
    for stmt in block:
        if isinstance(stmt, For):
            yield from _stores(stmt.body, (*loops, stmt) if stmt.extent > 1 else loops, share, cpu)
        elif isinstance(stmt, If):
            taken = math.prod(_chance(test, loops, cpu) for test in conjuncts(stmt.condition))
            yield from _stores(stmt.body, loops, share * taken, cpu)
            yield from _stores(stmt.orelse, loops, share * (1 - taken), cpu)
        elif isinstance(stmt, Store) and share > 0:
            yield stmt, loops, share
        else:
            for inner in blocks(stmt):
                yield from _stores(inner, loops, share, cpu)


def _chance(test: Expr, loops: tuple[For, ...], cpu: Cpu) -> float:
    if not isinstance(test, Constraint):
        return 1.0
    low, high = affine.bounds(test.index, {loop.var: (0, loop.extent - 1) for loop in loops})
    if test.equality:
        return 1 / (high - low + 1)
    spare = -low  # a vector that is partly used costs as much as a full one
    if loops and loops[-1].kind == VECTORIZE and affine.stride(test.index, loops[-1].var):
        spare -= spare % min(loops[-1].extent, cpu.vector_bytes // 4)
    return 1 - 0.9 * spare / (high - low + 1)  # and a small last tile is less efficient


def _instructions(
    store: Store, loops: tuple[For, ...], accesses: list[StridedAccess], cpu: Cpu
) -> tuple[float, float, float, int]:
    """Cycles of arithmetic, of loads and stores, and of waiting; and the vectors that one tile updates."""
    depth = max(
        (place + 1 for place, loop in enumerate(loops) if loop.kind not in (UNROLL, VECTORIZE)), default=0
    )
    lanes = cpu.lanes("float32" if store.value.dtype in HALVES else store.value.dtype)
    vector = loops[-1] if loops and loops[-1].kind == VECTORIZE else None
    tile = {
        loop.var: ceil_div(loop.extent, lanes) if loop is vector else loop.extent for loop in loops[depth:]
    }
    updates, trips = math.prod(tile.values()), math.prod(loop.extent for loop in loops[:depth])
    distinct = [_distinct(access, tile) for access in accesses]
    loading = 0.0
    for access, count in zip(accesses, distinct, strict=True):
        each, stays = _access_cost(access, loops, lanes), access.buffer.scope == "register"
        if access is accesses[0]:
            each *= 3 if store.combiner else 2
        else:
            stays |= depth > 0 and loops[depth - 1].var not in access.strides
        loading += 0 if stays and count <= cpu.registers else count * each
    accumulators, stalls = distinct[0], 0.0
    arithmetic = updates * max(cost(store.value), 1 if store.combiner else 0) / _PER_CYCLE
    # Tiles whose reduction is all written out overlap one another, and LLVM orders them so as not to spill.
    if store.combiner and depth and loops[depth - 1].reduces:
        stalls = max(0, _LATENCY * updates / accumulators - arithmetic)
        held = min((count for count in distinct[1:] if count < updates), default=0) * accumulators // updates
        stalls += 2 * max(0, accumulators + held + 1 - cpu.registers) * updates / accumulators
        for access, count in zip(accesses[1:], distinct[1:], strict=True):
            if count < math.prod(n for var, n in tile.items() if var in access.strides):
                stalls += 4 * max(0, accumulators + held + count - cpu.registers)  # a window is held too
    if vector and vector.var not in accesses[0].strides:
        stalls += 4 * updates  # folding the lanes
    entries = trips / loops[depth - 1].extent if depth else 0
    return (
        trips * arithmetic,
        trips * loading / _PER_CYCLE,
        trips * (stalls + 0.25) + entries * _LOOP_CYCLES,
        accumulators,
    )


def _access_cost(access: StridedAccess, loops: tuple[For, ...], lanes: int) -> float:
    """Of one vector, in dense loads."""
    if not loops or loops[-1].kind != VECTORIZE:
        return 1
    size = access.size
    stride = access.strides.get(loops[-1].var, 0) / size
    if stride <= 1 or stride in (2, 3, 4):
        return 1 if stride <= 1 else stride + 1
    gather = 5 * min(lanes, loops[-1].extent)
    turned = gather > lanes and len(loops) > 1 and access.strides.get(loops[-2].var) == size  # by shuffles
    return max(8, gather / loops[-2].extent) if turned else gather


def _distinct(access: StridedAccess, tile: Mapping[str, int]) -> int:
    """The vectors that one tile loads. Loops with one stride slide a window, and so share most of theirs."""
    spans: dict[int, int] = {}
    for var, count in tile.items():
        if var in access.strides:
            spans[access.strides[var]] = spans.get(access.strides[var], 1) + count - 1
    return math.prod(spans.values())
