"""Lower a CPU's `cache_read` step: copy what a stage reads into a buffer in the order that it reads it.

The packed buffer has one dimension for each loop that indexes the access, so the stage reads it contiguously,
whatever the original indices were. Packing the image of a convolution in this way is im2col.

    for k in range(K):                          B.packed[k, j1] = B[k, 16 * j0 + j1]    # for all k and j1
        for j1 in range(16):              ->    for k in range(K):
            ... B[k, 16 * j0 + j1]                  for j1 in range(16):
                                                        ... B.packed[k, j1]
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Expr, Index, Load, variables
from pipeline.base.strides import Stride, find_strides
from pipeline.lowering.ir import PARALLEL, SERIAL, UNROLL, VECTORIZE, Allocate, Block, Buffer, Store
from pipeline.lowering.ir.simplify import Simplifier, within
from pipeline.lowering.ir.traversal import as_indices, can_fault, guarded
from pipeline.lowering.nest.domain import Domain, NestLoop, digits, nest
from pipeline.schedule.data import illegal
from pipeline.schedule.steps import CacheRead

_SHORT_LOOP = 8  # a copy loop with at most this many iterations is unrolled
MOST_INTERLEAVED = 4  # up to this many rows are read as vectors, which the emitter then interleaves


@dataclass(frozen=True)
class CachedRead:
    """The access that a cache replaces."""

    load: Load
    shape: tuple[int, ...]  # of the tensor
    value: Expr  # the load itself, or the stage's expression if the tensor is inlined


def pack(step: CacheRead, access: CachedRead, domain: Domain, name: str) -> tuple[Block, Load]:
    """Return the statements that fill the cache, and the load that reads from it."""
    if any(map(can_fault, access.load.indices)):
        raise illegal(step, "a gather, or an index with a variable divisor, cannot be cached.")
    inside = domain.levels[domain.depth(step.at) :]
    shared = any(level.kind == PARALLEL for level in inside)
    access, positions, ranges = _unfuse(access, inside, domain.ranges)
    indices, used = as_indices(access.load.indices), variables(access.load)
    place = {loop: index for index, loop in enumerate(step.layout)}
    dims = sorted(
        (level for level in positions if level.var in used), key=lambda level: place.get(level.name, -1)
    )
    shape = [level.extent for level in dims]
    if shape:
        shape[-1] += step.pad
    buffer = Buffer(name, tuple(shape), access.load.dtype, "global" if shared else "local")
    slot = tuple(level.index for level in dims)
    # Elements outside the tensor stay uninitialised. The consumer's own guards keep it from reading them.
    bounds = zip(indices, access.shape, strict=True)
    guards = [guard for index, extent in bounds for guard in within(index, extent, ranges)]
    source = find_strides(indices, access.shape)
    fill = nest(_copy_order(dims, source, shared), guarded(guards, Store(name, slot, access.value)))
    return (Allocate(buffer), *fill), Load(name, tuple(positions[level] for level in dims), buffer.dtype)


def _unfuse(
    access: CachedRead, levels: Sequence[NestLoop], ranges: Ranges
) -> tuple[CachedRead, dict[NestLoop, Index], Ranges]:
    """Split fused loops back into their parts, because often only one part indexes the access.

    Return the access in terms of the parts, the value of each loop or part in the consumer, and the ranges.
    """
    positions: dict[NestLoop, Index] = {}
    values = {}
    for level in levels:
        if not level.parts or level.kind in (UNROLL, VECTORIZE):
            positions[level] = level.index
            continue
        parts = [
            replace(level, var=f"{level.var}'{place}", extent=n, parts=())
            for place, n in enumerate(level.parts)
        ]
        strides = affine.dense_strides(level.parts)
        values[level.var] = affine.flatten((part.index for part in parts), strides)
        positions |= zip(parts, digits(level.index, level.parts, ranges), strict=True)
        ranges = {**ranges, **{part.var: (0, part.extent - 1) for part in parts}}
    if values:
        simplify = Simplifier(values, ranges)
        load = replace(access.load, indices=tuple(map(simplify.index, access.load.indices)))
        access = CachedRead(load, access.shape, simplify(access.value))
    return access, positions, ranges


def _copy_order(dims: list[NestLoop], source: Mapping[str, Stride], shared: bool) -> list[NestLoop]:
    """Order the copy's loops to read the source sequentially, which prefetches well, and store vectors."""
    if not dims:
        return []

    def source_stride(level: NestLoop) -> int:
        step = source[level.var].exact
        return 1 << 62 if step is None else abs(step)

    *outer, last = (replace(level, kind=SERIAL, reduces=False, tensorize=None) for level in dims)
    outer.sort(key=source_stride, reverse=True)
    if outer and source_stride(last) != 1:
        dense = outer[-1]
        if source_stride(dense) == 1 and last.extent <= MOST_INTERLEAVED < dense.extent:
            outer[-1], last = replace(last, kind=UNROLL), dense
        elif dense.extent <= _SHORT_LOOP:
            outer[-1] = replace(dense, kind=UNROLL)
    if shared and outer:
        widest = next(
            (level for level in outer if level.extent >= _SHORT_LOOP), max(outer, key=lambda x: x.extent)
        )
        outer = [replace(widest, kind=PARALLEL), *(level for level in outer if level is not widest)]
    return [*outer, replace(last, kind=VECTORIZE)]
