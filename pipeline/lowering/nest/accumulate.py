"""The statements round a reduction's update: starting it, and with a write cache, storing the tile.

for k0:                                 # the cache may stand inside reduction loops
  allocate acc[i1, j1]; acc = identity  # before
  for k1, i1, j1: acc[i1, j1] += ...    # update
  C[i, j] = acc if k0 == 0 else C[i, j] + acc   # after; the last k0 also applies the epilogue
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.expr import Binary, Expr, Index, Load, conjunction
from pipeline.lowering.ir import BLOCK_AXES, THREAD_AXES, VECTORIZE, Allocate, Block, Buffer, Store
from pipeline.lowering.ir.simplify import constraint
from pipeline.lowering.ir.traversal import branch, guarded
from pipeline.lowering.nest.domain import Domain, NestLoop, nest
from pipeline.schedule.reduction import OPERATIONS, identity
from pipeline.schedule.state import StagePlan


@dataclass(frozen=True)
class Slot:
    """An element of a buffer."""

    buffer: str
    indices: tuple[Index, ...]


@dataclass(frozen=True)
class Destination:
    """`finish` stores a complete result. `running` holds the unfinished ones between visits to a tile."""

    running: Slot
    finish: Callable[[Expr], Store] | None  # None where `running` is the result


@dataclass(frozen=True)
class Accumulation:
    """`before` and `after` stand inside `depth` loops, round the rest. The update goes to `slot`."""

    depth: int
    before: Block
    slot: Slot
    after: Block = ()


def accumulate(plan: StagePlan, domain: Domain, destination: Destination) -> Accumulation:
    combiner, dtype, levels = plan.stage.combiner, plan.stage.body.dtype, domain.levels
    assert combiner
    first = next((depth for depth, level in enumerate(levels) if level.reduces), len(levels))
    depth = domain.depth(plan.write_cache.at) if plan.write_cache else first
    spatial = [level for level in levels[depth:] if not level.reduces]

    def start(slot: Slot, over: list[NestLoop]) -> Block:
        store = Store(slot.buffer, slot.indices, identity(combiner, dtype), initial=True)
        return nest(over, guarded(domain.spatial_guards, store))

    def register(suffix: str, over: list[NestLoop]) -> tuple[Block, Slot]:
        dims = [level for level in over if level.kind not in BLOCK_AXES + THREAD_AXES]
        buffer = Buffer(f"{plan.stage.name}.{suffix}", tuple(dim.extent for dim in dims), dtype, "register")
        slot = Slot(buffer.name, tuple(dim.index for dim in dims))
        return (Allocate(buffer), *start(slot, [replace(level, reduces=False) for level in over])), slot

    across = [level for level in levels if level.reduces and level.kind in (VECTORIZE, *THREAD_AXES)]
    if not (plan.write_cache or destination.finish or across):
        return Accumulation(depth, start(destination.running, spatial), destination.running)

    names = plan.write_cache.partial if plan.write_cache else ()
    copies = [level for level in levels[depth:] if level.name in names and level not in across]
    tile = [level for level in levels[depth:] if not level.reduces or level in copies or level in across]
    before, slot = register("acc", tile)
    after: Block = ()
    result = slot
    if copies:  # fold the other copies into the first
        indices = [level.index for level in copies]
        result = Slot(
            slot.buffer, tuple(affine.ZERO if index in indices else index for index in slot.indices)
        )
        later = constraint(affine.combine(((index, 1) for index in indices), -1), domain.ranges)
        fold = Store(result.buffer, result.indices, _read(slot, dtype), combiner)
        after += nest(tile, branch(later, guarded(domain.spatial_guards, fold)))
    if across:  # a store that does not move with a vector or thread loop combines across it
        allocation, total = register("total", spatial)
        fold = Store(total.buffer, total.indices, _read(result, dtype), combiner)
        after += allocation + nest(spatial + across, guarded(domain.spatial_guards, fold))
        result = total
    after += _store_tile(_read(result, dtype), combiner, domain, depth, destination)
    return Accumulation(depth, before, slot, after)


def revisits(plan: StagePlan, domain: Domain) -> list[NestLoop]:
    """The reduction loops outside the write cache."""
    depth = domain.depth(plan.write_cache.at) if plan.write_cache else 0
    return [level for level in domain.levels[:depth] if level.reduces and level.extent > 1]


def _read(slot: Slot, dtype: str) -> Load:
    return Load(slot.buffer, slot.indices, dtype)


def _store_tile(value: Load, combiner: str, domain: Domain, depth: int, destination: Destination) -> Block:
    spatial = [level for level in domain.levels[depth:] if not level.reduces]
    outer = [level for level in domain.levels[:depth] if level.reduces and level.extent > 1]
    running, finish = destination.running, destination.finish

    def each(store: Store) -> Block:
        return nest(spatial, guarded(domain.spatial_guards, store))

    def visit(offsets: list[int]) -> Expr:
        pairs = zip(outer, offsets, strict=True)
        return conjunction(
            [constraint(affine.shift(level.index, -at), domain.ranges, True) for level, at in pairs]
        )

    first = each(Store(running.buffer, running.indices, value))
    if not outer:
        return each(finish(value)) if finish else first
    later = each(Store(running.buffer, running.indices, value, combiner))
    if finish:
        last = each(finish(Binary(OPERATIONS[combiner], _read(running, value.dtype), value, value.dtype)))
        twice = len(outer) == 1 and outer[0].extent == 2
        later = last if twice else branch(visit([level.extent - 1 for level in outer]), last, later)
    return branch(visit([0] * len(outer)), first, later)
