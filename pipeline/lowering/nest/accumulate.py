"""Build the statements around a reduction's update: start the accumulators, combine them, store the result.

    for k0:                                             # a write cache may stand inside reduction loops
        allocate acc[i1, j1]; acc = identity            # before
        for k1, i1, j1: acc[i1, j1] += ...              # the update, which the caller builds
        C[i, j] = acc if k0 == 0 else C[i, j] + acc     # after; the last k0 also applies the epilogue

A long sum has further accumulators inside or outside that one (see `subtotals`). Each is added to the next
one out when its loops end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pipeline.base import affine
from pipeline.base.dtypes import BOOL
from pipeline.base.expr import Binary, Expr, Index, Load, conjunction
from pipeline.language.operator import identity
from pipeline.lowering.ir import (
    BLOCK_AXES,
    SERIAL,
    THREAD_AXES,
    VECTORIZE,
    Allocate,
    Block,
    Buffer,
    CrossReduce,
    Store,
)
from pipeline.lowering.ir.simplify import constraint
from pipeline.lowering.ir.traversal import branch, guarded
from pipeline.lowering.nest.domain import Domain
from pipeline.lowering.nest.loops import NestLoop, nest
from pipeline.lowering.nest.trip_counts import trip_count
from pipeline.schedule.reduction import OPERATIONS
from pipeline.schedule.state import StagePlan


@dataclass(frozen=True)
class Slot:
    """A reference to the buffer element `buffer[indices]`, such as an accumulator or a reduction's result."""

    buffer: str
    indices: tuple[Index, ...]


@dataclass(frozen=True)
class Destination:
    """Where a reduction stores its results.

    `running` holds unfinished results between the iterations of outer reduction loops. `finish` builds the
    store of a complete result. It is None if `running` is the final destination.
    """

    running: Slot
    finish: Callable[[Expr], Store] | None


@dataclass
class Accumulation:
    """The statements that surround a reduction's update, and the element that the update adds to (`slot`).

    `before[n]` and `after[n]` begin and end the body of the nth loop.
    """

    slot: Slot
    before: dict[int, Block] = field(default_factory=dict)
    after: dict[int, Block] = field(default_factory=dict)


def accumulate(
    plan: StagePlan,
    domain: Domain,
    destination: Destination,
    subtotals: Sequence[str],
    exact_term: Expr | None = None,
) -> Accumulation:
    """Build the statements that initialise, combine and store a reduction's accumulators.

    Each iteration of a loop named in `subtotals` gets a fresh partial sum, for accuracy. If `exact_term` is
    given, a register tile that contains a NaN is recomputed from that term.
    """
    return _Accumulators(plan, domain, destination).build(sorted(map(domain.depth, subtotals)), exact_term)


def revisits(plan: StagePlan, domain: Domain, subtotals: Sequence[str]) -> list[NestLoop]:
    """Return the reduction loops outside all accumulators, which update the stored result repeatedly."""
    depth = min(map(domain.depth, (plan.write_cache.at, *subtotals))) if plan.write_cache else 0
    return _reducing(domain.levels[:depth])


def _reducing(loops: Sequence[NestLoop]) -> list[NestLoop]:
    return [loop for loop in loops if loop.reduces and loop.extent > 1]


def _spatial(loops: Sequence[NestLoop]) -> list[NestLoop]:
    return [loop for loop in loops if not loop.reduces]


class _Accumulators:
    def __init__(self, plan: StagePlan, domain: Domain, destination: Destination) -> None:
        assert plan.stage.combiner
        self.name, self.combiner, self.dtype = plan.stage.name, plan.stage.combiner, plan.stage.body.dtype
        self.domain, self.destination, self.cache = domain, destination, plan.write_cache
        self.prefetch_distances = [step.distance for step in plan.prefetches if step.tensor == self.name]
        loops = domain.levels
        first = next((depth for depth, loop in enumerate(loops) if loop.reduces), len(loops))
        self.depth = domain.depth(self.cache.at) if self.cache else first
        # Each iteration of these two kinds of reduction loop has its own accumulator.
        self.across = [loop for loop in loops if loop.reduces and loop.kind in (VECTORIZE, *THREAD_AXES)]
        partial = self.cache.partial if self.cache else ()
        self.copies = [
            loop for loop in loops[self.depth :] if loop.name in partial and loop not in self.across
        ]

    def build(self, subtotals: list[int], exact_term: Expr | None) -> Accumulation:
        """Build the reduction's nested accumulators, outermost first.

        `subtotals` has the loop depth at which each extra partial sum starts. `exact_term` is as in
        `accumulate`.
        """
        result = Accumulation(self.destination.running)
        parent: Slot | None = None
        for depth in sorted([self.depth, *subtotals]):
            tile = self._tile(depth)
            if depth == self.depth and not (self.cache or self.destination.finish or self.across):
                result.before[depth] = self._start(result.slot, tile)
            elif depth == self.depth:
                result.before[depth], result.slot = self._allocate("acc", tile)
                result.after[depth] = self._finish_tile(result.slot, parent, exact_term)
            else:
                number = subtotals.index(depth) + 1
                result.before[depth], result.slot = self._allocate(f"subtotal{number}", tile, auxiliary=True)
                result.after[depth] = self._pass_on(result.slot, parent, depth, tile)
            parent = result.slot
        return result

    def _tile(self, depth: int) -> list[NestLoop]:
        """Return the loops that form the dimensions of an accumulator allocated at loop depth `depth`."""
        private = self.copies + self.across if depth >= self.depth else []
        return [loop for loop in self.domain.levels[depth:] if not loop.reduces or loop in private]

    def _read(self, slot: Slot) -> Load:
        return Load(slot.buffer, slot.indices, self.dtype)

    def _combine(self, into: Slot, slot: Slot) -> Store:
        return Store(into.buffer, into.indices, self._read(slot), self.combiner)

    def _for_each(self, loops: Sequence[NestLoop], body: Block) -> Block:
        return nest(loops, guarded(self.domain.spatial_guards, *body))

    def _start(self, slot: Slot, loops: Sequence[NestLoop]) -> Block:
        store = Store(slot.buffer, slot.indices, identity(self.combiner, self.dtype), initial=True)
        return self._for_each([replace(loop, reduces=False) for loop in loops], (store,))

    def _declare(self, suffix: str, loops: Sequence[NestLoop], auxiliary: bool) -> tuple[Allocate, Slot]:
        dims = [loop for loop in loops if loop.kind not in BLOCK_AXES + THREAD_AXES]
        shape = tuple(dim.extent for dim in dims)
        buffer = Buffer(f"{self.name}.{suffix}", shape, self.dtype, "register", auxiliary=auxiliary)
        return Allocate(buffer), Slot(buffer.name, tuple(dim.index for dim in dims))

    def _allocate(
        self, suffix: str, loops: Sequence[NestLoop], auxiliary: bool = False
    ) -> tuple[Block, Slot]:
        allocation, slot = self._declare(suffix, loops, auxiliary)
        return (allocation, *self._start(slot, loops)), slot

    def _finish_tile(self, slot: Slot, parent: Slot | None, exact_term: Expr | None) -> Block:
        """Return the code after a register tile's reduction loops, which merges its partial sums.

        The tile in `slot` is added to the enclosing accumulator `parent`, or stored if there is none.
        """
        spatial = _spatial(self.domain.levels[self.depth :])
        block: Block = ()
        if self.copies:
            indices = [loop.index for loop in self.copies]
            first = Slot(slot.buffer, tuple(affine.ZERO if x in indices else x for x in slot.indices))
            later = constraint(affine.combine(((index, 1) for index in indices), -1), self.domain.ranges)
            fold = guarded(self.domain.spatial_guards, self._combine(first, slot))
            block += nest(self._tile(self.depth), branch(later, fold))
            slot = first
        if self.across:
            allocation, total = self._allocate("total", spatial)
            update = self._for_each(spatial + self.across, (self._combine(total, slot),))
            kinds = tuple(loop.kind for loop in self.across)
            block += (*allocation, CrossReduce(total.buffer, self.combiner, kinds, update))
            slot = total
        store = self._pass_on(slot, parent, self.depth, spatial)
        if exact_term is None:
            return block + store
        probe, has_no_nan = self._probe_for_nan(slot, spatial)
        return block + probe + branch(has_no_nan, store, self._recompute(exact_term, parent))

    def _probe_for_nan(self, slot: Slot, spatial: list[NestLoop]) -> tuple[Block, Expr]:
        """Return code that sums the accumulator tile, and the condition that this sum is not NaN."""
        zero = identity(self.combiner, self.dtype)
        block: Block = ()
        loops, guards = spatial, self.domain.spatial_guards
        lanes = [loop for loop in spatial if loop.kind == VECTORIZE]
        for suffix, kept in (("probe_lanes", lanes), ("probe", [])) if lanes else (("probe", []),):
            allocation, total = self._declare(suffix, kept, auxiliary=True)
            block += (allocation, *nest(kept, (Store(total.buffer, total.indices, zero, initial=True),)))
            update = nest(loops, guarded(guards, self._combine(total, slot)))
            across_lanes = lanes and not kept
            block += (CrossReduce(total.buffer, "sum", (VECTORIZE,), update),) if across_lanes else update
            slot, loops, guards = total, [replace(loop, reduces=True) for loop in kept], []
        return block, Binary("eq", self._read(slot), self._read(slot), BOOL)

    def _recompute(self, term: Expr, parent: Slot | None) -> Block:
        """Return the slow path for a tile that contains a NaN: recompute each element from the exact `term`.

        That term skips zero padding, which can give a false NaN as `0 * inf`.
        """
        loops = [replace(loop, kind=SERIAL) for loop in self.domain.levels[self.depth :]]
        allocation, slot = self._declare("exact", [], auxiliary=True)
        start = Store(slot.buffer, (), identity(self.combiner, self.dtype), initial=True)
        update = guarded(self.domain.reduce_guards, Store(slot.buffer, (), term, self.combiner))
        total = nest([loop for loop in loops if loop.reduces], update)
        element = (allocation, start, *total, *self._pass_on(slot, parent, self.depth, []))
        return self._for_each(_spatial(loops), element)

    def _pass_on(self, slot: Slot, parent: Slot | None, depth: int, loops: list[NestLoop]) -> Block:
        """Return code that adds the accumulator `slot` to `parent`, or else to the stored result.

        `depth` is the accumulator's loop depth, and `loops` run over its elements.
        """
        if parent:
            return self._for_each([replace(x, reduces=False) for x in loops], (self._combine(parent, slot),))
        outer = _reducing(self.domain.levels[:depth])
        value, running, finish = self._read(slot), self.destination.running, self.destination.finish

        def each(store: Store) -> Block:
            ahead = tuple((store.buffer, distance) for distance in self.prefetch_distances)
            return self._for_each(loops, (replace(store, prefetch=ahead),))

        def is_visit(iterations: list[Index]) -> Expr:
            offsets = (affine.add(loop.index, at, -1) for loop, at in zip(outer, iterations, strict=True))
            return conjunction([constraint(offset, self.domain.ranges, True) for offset in offsets])

        first = each(Store(running.buffer, running.indices, value))
        if not outer:
            return each(finish(value)) if finish else first
        later = each(self._combine(running, slot))
        if finish:
            is_last = is_visit([affine.shift(trip_count(loop, self.domain.ranges), -1) for loop in outer])
            last = each(finish(Binary(OPERATIONS[self.combiner], self._read(running), value, self.dtype)))
            twice = len(outer) == 1 and outer[0].extent == 2
            later = last if twice else branch(is_last, last, later)
            if any(loop.limits for loop in outer):  # The first iteration may also be the last.
                first = branch(is_last, each(finish(value)), first)
        return branch(is_visit([affine.ZERO] * len(outer)), first, later)
