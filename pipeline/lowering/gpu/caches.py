"""Lowers `cache_read` on a GPU. The cache has one dimension for each loop that indexes the cached access.

A `local` cache belongs to one thread. A `shared` cache also has dimensions for the block's threads and
virtual threads, which fill it cooperatively. Neighbouring threads fetch neighbouring elements of the source,
so the loads coalesce, no matter which thread reads an element later.
"""

import math
from dataclasses import replace

from pipeline.base.expr import TRUE, Const, Expr, Index, Load, Select, conjunction, variables
from pipeline.base.integers import ceil_div
from pipeline.base.strides import find_strides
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
    PipelinedCopy,
    Store,
)
from pipeline.lowering.ir.simplify import below, inside
from pipeline.lowering.ir.traversal import as_indices, guarded, substitute
from pipeline.lowering.nest.domain import Domain
from pipeline.lowering.nest.loops import NestLoop, digits, nest
from pipeline.lowering.nest.packing import CachedRead
from pipeline.schedule.data import illegal
from pipeline.schedule.steps import CacheRead

_MOST_UNROLLED = 16  # A thread's loop over its share of a fill is unrolled up to this many fetches.


def cache(step: CacheRead, access: CachedRead, domain: Domain, name: str) -> tuple[Block, Load]:
    """Lower a GPU `cache_read` into a new buffer called `name`.

    Return the statements that allocate and fill the buffer, and the load that replaces the original access.
    """
    if access.gathered:
        raise illegal(step, "a gather, or an index with a variable divisor, cannot be cached on a GPU.")
    depth, used = domain.depth(step.at), variables(access.load)
    spanned = (*THREAD_AXES, VTHREAD) if step.scope == "shared" else ()
    indexing = [
        level
        for place, level in enumerate(domain.levels)
        if level.var in used and (place >= depth or level.kind in spanned)
    ]
    bound = [level for level in indexing if level.kind in (BLOCK_AXES if spanned else AXES)]
    order = {loop: place for place, loop in enumerate(step.layout)}
    dims = sorted((level for level in indexing if level not in bound), key=lambda x: order.get(x.name, -1))
    exists = conjunction(inside(as_indices(access.load.indices), access.extents, domain.ranges))
    dtype = access.load.dtype
    value = access.value if exists == TRUE else Select(exists, access.value, Const(0, dtype), dtype)
    if spanned:
        return _shared(step, access, domain, name, dims, bound, value)
    slot = tuple(level.index for level in dims)
    buffer = Buffer(name, tuple(level.extent for level in dims), dtype, "register")
    loops = [replace(level, kind=VECTORIZE if level is dims[-1] else UNROLL) for level in dims]
    fill = nest((replace(level, reduces=False) for level in bound + loops), (Store(name, slot, value),))
    return (Allocate(buffer), *fill), Load(name, slot, dtype)


def _shared(
    step: CacheRead,
    access: CachedRead,
    domain: Domain,
    name: str,
    dims: list[NestLoop],
    blocks: list[NestLoop],
    value: Expr,
) -> tuple[Block, Load]:
    shape, slot = _rows(dims, domain, step.pad)
    source_order = sorted(dims, key=lambda level: -_source_stride(access, level))
    fill = _cooperative_fill(Store(name, slot, value), step, source_order, blocks, domain)
    allocation = Allocate(Buffer(name, shape, value.dtype, "shared"))
    if step.double_buffer:
        fill = (PipelinedCopy(name, fill),)
    return (allocation, *fill), Load(name, slot, value.dtype)


def _rows(dims: list[NestLoop], domain: Domain, pad: int) -> tuple[tuple[int, ...], tuple[Index, ...]]:
    """Return the shape of a shared cache over the loops `dims`, and the indices of the current element.

    Adjacent loops over parts of one axis share a dimension. The last dimension gets `pad` extra elements.
    """
    axes = [variables(index) for index in domain.axes.values()]
    runs: list[list[NestLoop]] = [[]]
    for level in dims:
        if runs[-1] and not any({runs[-1][-1].var, level.var} <= names for names in axes):
            runs.append([])
        runs[-1].append(level)
    merged = [linear((level.index, level.extent) for level in run) for run in runs]
    *outer, row = (count for _, count in merged)
    return (*outer, row + pad), tuple(index for index, _ in merged)


def _source_stride(access: CachedRead, level: NestLoop) -> int:
    """Return the access's stride along a loop in the source tensor. A stride of 0 gives a huge sort key."""
    stride = find_strides(as_indices(access.load.indices), access.shape).get(level.var)
    return abs(stride.usual) if stride and stride.usual else 1 << 62


def _cooperative_fill(
    store: Store, step: CacheRead, dims: list[NestLoop], blocks: list[NestLoop], domain: Domain
) -> Block:
    """Return loops in which a GPU block's threads run `store` together, to fill a shared cache.

    The points of the loops `dims` are dealt out so that each thread copies one vector in each round.
    """
    threads = [level for axis in reversed(THREAD_AXES) for level in domain.levels if level.kind == axis]
    points = math.prod(level.extent for level in dims)
    count = ceil_div(points, math.prod(level.extent for level in threads) * step.vector)
    fetches = NestLoop(
        "", f"{store.buffer}#fetch", count, UNROLL if count <= _MOST_UNROLLED else SERIAL, False
    )
    lanes = NestLoop("", f"{store.buffer}#lane", step.vector, VECTORIZE, False)
    ranges = {**domain.ranges, fetches.var: (0, count - 1), lanes.var: (0, lanes.extent - 1)}
    position, _ = linear((level.index, level.extent) for level in (fetches, *threads, lanes))
    coordinates = digits(position, [level.extent for level in dims], ranges)
    point = dict(zip((level.var for level in dims), coordinates, strict=False))
    inner = domain.levels[domain.depth(step.at) :]
    loops = (*blocks, *(level for level in threads if level in inner), fetches, lanes)
    body = guarded([below(position, points, ranges)], *substitute((store,), point, ranges))
    return nest((replace(level, reduces=False) for level in loops if level.extent > 1), body)
