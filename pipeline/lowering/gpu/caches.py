"""Read caches on a GPU. As on a CPU, a cache has a dimension for each loop that moves the access.

A `local` cache is one thread's. A `shared` one also spans the threads and virtual threads of the block, which
fill it together: neighbouring threads fetch neighbouring elements of the source, whoever reads them later.
"""

from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.expr import TRUE, Const, Expr, Index, Load, Select, conjunction, variables
from pipeline.base.integers import ceil_div
from pipeline.lowering.gpu.kernel import AXES, linear
from pipeline.lowering.ir import (
    BLOCK_AXES,
    SERIAL,
    THREAD_AXES,
    UNROLL,
    VECTORIZE,
    VTHREAD,
    Allocate,
    Block,
    Buffer,
    Store,
)
from pipeline.lowering.ir.simplify import Simplifier, below, within
from pipeline.lowering.ir.traversal import as_indices, branch, can_fault, guarded, substitute
from pipeline.lowering.nest.domain import Domain, NestLoop, nest
from pipeline.lowering.nest.packing import CachedRead
from pipeline.schedule.data import illegal
from pipeline.schedule.steps import CacheRead

DOUBLED = ".double"  # ends the name of a buffer that is read in one half while the other is filled
PREFETCHED = ".next"  # and of the registers that hold the next iteration's elements meanwhile
_MOST_UNROLLED = 16  # fetches of one thread


@dataclass(frozen=True)
class Cache:
    """`load` reads it. `first` and `last` begin and end each iteration; `ahead` stands before the loop."""

    load: Load
    first: Block
    last: Block = ()
    ahead: Block = ()


def cache(step: CacheRead, access: CachedRead, domain: Domain, name: str) -> Cache:
    if can_fault(access.load):
        raise illegal(step, "a gather, or an index with a variable divisor, cannot be cached.")
    depth, used = domain.depth(step.at), variables(access.load)
    spanned = (*THREAD_AXES, VTHREAD) if step.scope == "shared" else ()
    moving = [
        level
        for place, level in enumerate(domain.levels)
        if level.var in used and (place >= depth or level.kind in spanned)
    ]
    apart = [level for level in moving if level.kind in (BLOCK_AXES if spanned else AXES)]
    order = {loop: place for place, loop in enumerate(step.layout)}
    dims = sorted((level for level in moving if level not in apart), key=lambda x: order.get(x.name, -1))
    pairs = zip(as_indices(access.load.indices), access.shape, strict=True)
    exists = conjunction([test for index, extent in pairs for test in within(index, extent, domain.ranges)])
    dtype = access.load.dtype
    value = access.value if exists == TRUE else Select(exists, access.value, Const(0, dtype), dtype)
    if spanned:
        return _shared(step, access, domain, name, dims, apart, value)
    slot = tuple(level.index for level in dims)
    buffer = Buffer(name, tuple(level.extent for level in dims), dtype, "register")
    loops = [replace(level, kind=VECTORIZE if level is dims[-1] else UNROLL) for level in dims]
    fill = nest((replace(level, reduces=False) for level in apart + loops), (Store(name, slot, value),))
    return Cache(Load(name, slot, dtype), (Allocate(buffer), *fill))


def _shared(
    step: CacheRead,
    access: CachedRead,
    domain: Domain,
    name: str,
    dims: list[NestLoop],
    blocks: list[NestLoop],
    value: Expr,
) -> Cache:
    shape, slot = _rows(dims, domain, step.pad)
    fill = _Fill(step, sorted(dims, key=lambda level: -_distance(access, level)), blocks, domain, name)
    dtype = value.dtype
    if not step.double_buffer:
        stores = fill.each(Store(name, slot, value))
        return Cache(Load(name, slot, dtype), (Allocate(Buffer(name, shape, dtype, "shared")), *stores))

    loop = domain.levels[domain.depth(step.at) - 1]
    both = Buffer(name + DOUBLED, (2, *shape), dtype, "shared")
    held = Buffer(name + PREFETCHED, (fill.turns.extent, fill.lanes.extent), dtype, "register")
    own = (fill.turns.index, fill.lanes.index)
    current = (affine.divide(loop.index, 2, domain.ranges)[1], *slot)
    following = affine.shift(loop.index, 1)

    def at(iteration: Index, store: Store) -> Block:
        return substitute(fill.each(store), {loop.var: iteration}, domain.ranges)

    more = below(following, loop.extent, domain.ranges)
    return Cache(
        Load(both.name, current, dtype),
        first=(Allocate(held), *branch(more, at(following, Store(held.name, own, value)))),
        last=branch(more, at(following, Store(both.name, current, Load(held.name, own, dtype)))),
        ahead=(Allocate(both), *at(affine.ZERO, Store(both.name, current, value))),
    )


def _rows(dims: list[NestLoop], domain: Domain, pad: int) -> tuple[tuple[int, ...], tuple[Index, ...]]:
    """The shape and the consumer's indices. Neighbours that are parts of one axis make one dimension."""
    axes = [variables(index) for index in domain.axes.values()]
    runs: list[list[NestLoop]] = [[]]
    for level in dims:
        if runs[-1] and not any({runs[-1][-1].var, level.var} <= names for names in axes):
            runs.append([])
        runs[-1].append(level)
    merged = [linear((level.index, level.extent) for level in run) for run in runs]
    *outer, row = (count for _, count in merged)
    return (*outer, row + pad), tuple(index for index, _ in merged)


def _distance(access: CachedRead, level: NestLoop) -> int:
    """How far the loop's first step moves the access in its tensor."""
    flat, _ = linear(zip(as_indices(access.load.indices), access.shape, strict=True))
    origin = dict.fromkeys(variables(flat), affine.ZERO)
    start, moved = (Simplifier(origin | {level.var: affine.constant(at)}, {}).index(flat) for at in (0, 1))
    return abs(moved.offset - start.offset) or 1 << 62


class _Fill:
    """Deals the points of `dims` out to the block's threads, a vector to each in each turn."""

    def __init__(
        self, step: CacheRead, dims: list[NestLoop], blocks: list[NestLoop], domain: Domain, name: str
    ) -> None:
        threads = [level for axis in THREAD_AXES[::-1] for level in domain.levels if level.kind == axis]
        inside = domain.levels[domain.depth(step.at) :]
        _, count = linear((level.index, level.extent) for level in dims)
        _, team = linear((level.index, level.extent) for level in threads)
        turns = ceil_div(count, team * step.vector)
        self.turns = NestLoop("", f"{name}#turn", turns, UNROLL if turns <= _MOST_UNROLLED else SERIAL, False)
        self.lanes = NestLoop("", f"{name}#lane", step.vector, VECTORIZE, False)
        own = (self.turns, self.lanes)
        self._ranges = dict(domain.ranges)
        self._ranges.update((level.var, (0, level.extent - 1)) for level in own)
        bound = blocks + [level for level in threads if level in inside]
        self._loops = [replace(level, reduces=False) for level in (*bound, *own) if level.extent > 1]
        position, _ = linear((level.index, level.extent) for level in (self.turns, *threads, self.lanes))
        self._exists = below(position, count, self._ranges)
        self._point: dict[str, Index] = {}
        for level in reversed(dims):
            if level is dims[0]:
                self._point[level.var] = position
            else:
                position, self._point[level.var] = affine.divide(position, level.extent, self._ranges)

    def each(self, store: Store) -> Block:
        """The loops in which each thread makes the store at its own points."""
        return nest(self._loops, guarded([self._exists], *substitute((store,), self._point, self._ranges)))
