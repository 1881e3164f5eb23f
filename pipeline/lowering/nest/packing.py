"""Read caches. A packed buffer has one dimension for each loop that moves the access, so the consumer reads
it densely, whatever the access's own indices are: for a convolution's image that is im2col.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Expr, Index, Load, variables
from pipeline.lowering.ir import PARALLEL, SERIAL, UNROLL, VECTORIZE, Allocate, Block, Buffer, Store
from pipeline.lowering.ir.simplify import Simplifier, within
from pipeline.lowering.ir.traversal import as_indices, can_fault, guarded
from pipeline.lowering.nest.domain import Domain, NestLoop, digits, nest
from pipeline.schedule.data import illegal
from pipeline.schedule.steps import CacheRead

_SHORT = 8  # a loop of at most this many vectors or elements is unrolled
MOST_INTERLEAVED = 4  # so few rows are read as vectors, which the emitter interleaves


@dataclass(frozen=True)
class CachedRead:
    """What a cache replaces: `load` of a tensor of `shape`, which is `value` if the tensor is inlined."""

    load: Load
    shape: tuple[int, ...]
    value: Expr


def pack(step: CacheRead, access: CachedRead, domain: Domain, name: str) -> tuple[Block, Load]:
    """The statements that fill the cache, and the load that reads it."""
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
    # The consumer's own guards keep it from the elements that lie outside the tensor.
    tests = [test for i, n in zip(indices, access.shape, strict=True) for test in within(i, n, ranges)]
    source = affine.flatten(indices, affine.dense_strides(access.shape))
    fill = nest(_copy_order(dims, source, shared), guarded(tests, Store(name, slot, access.value)))
    return (Allocate(buffer), *fill), Load(name, tuple(positions[level] for level in dims), buffer.dtype)


def _unfuse(
    access: CachedRead, levels: Sequence[NestLoop], ranges: Ranges
) -> tuple[CachedRead, dict[NestLoop, Index], Ranges]:
    """Take apart the fused loops, of which often only one part moves the access. Gives the access over the
    parts, and each loop or part with its value in the consumer.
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


def _copy_order(dims: list[NestLoop], source: Index, shared: bool) -> list[NestLoop]:
    """Walk the source in its own order, which the hardware prefetches, and store whole vectors."""
    if not dims:
        return []

    def distance(level: NestLoop) -> int:
        step = affine.stride(source, level.var)
        return 1 << 62 if step is None else abs(step)

    *outer, last = (replace(level, kind=SERIAL, reduces=False, tensorize=None) for level in dims)
    outer.sort(key=distance, reverse=True)
    if outer and distance(last) != 1:
        dense = outer[-1]
        if distance(dense) == 1 and last.extent <= MOST_INTERLEAVED < dense.extent:
            outer[-1], last = replace(last, kind=UNROLL), dense
        elif dense.extent <= _SHORT:
            outer[-1] = replace(dense, kind=UNROLL)
    if shared and outer:
        widest = next(
            (level for level in outer if level.extent >= _SHORT), max(outer, key=lambda x: x.extent)
        )
        outer = [replace(widest, kind=PARALLEL), *(level for level in outer if level is not widest)]
    return [*outer, replace(last, kind=VECTORIZE)]
