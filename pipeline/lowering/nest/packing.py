"""Lower a CPU's `cache_read` step: copy what a stage reads into a buffer in the order that it reads it.

The packed buffer has one dimension for each loop that indexes the access, so the stage reads it contiguously,
whatever the original indices were. Packing the image of a convolution in this way is im2col. A dimension that
a gather indexes is copied whole, so `X[m, Ids[p]]` can be read as `X.packed[Ids[p], m]`.

    for k in range(K):                          B.packed[k, j1] = B[k, 16 * j0 + j1]    # for all k and j1
        for j1 in range(16):              ->    for k in range(K):
            ... B[k, 16 * j0 + j1]                  for j1 in range(16):
                                                        ... B.packed[k, j1]
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.base import affine
from pipeline.base.affine import Ranges, Term
from pipeline.base.expr import Expr, Index, Load, loads, variables
from pipeline.base.strides import Stride, find_strides
from pipeline.language.bounds import can_fail
from pipeline.lowering.ir import PARALLEL, SERIAL, UNROLL, VECTORIZE, Allocate, Block, Buffer, Store
from pipeline.lowering.ir.simplify import Simplifier, inside
from pipeline.lowering.ir.traversal import as_indices, guarded
from pipeline.lowering.nest.domain import Domain
from pipeline.lowering.nest.loops import NestLoop, digits, nest
from pipeline.lowering.nest.packed_reads import find_packing
from pipeline.lowering.nest.trip_counts import limit_loops
from pipeline.schedule.steps import CacheRead

_SHORT_LOOP = 8  # a copy loop with at most this many iterations is unrolled
MOST_INTERLEAVED = 4  # up to this many rows are read as vectors, which the emitter then interleaves


@dataclass(frozen=True)
class CachedRead:
    """A load that a `cache_read` step replaces, with what is needed to fill the cache."""

    load: Load
    shape: tuple[int, ...]  # of the tensor
    extents: tuple[Index, ...]  # the tensor's actual extents
    value: Expr  # the load itself, or the stage's expression if the tensor is inlined
    constant: bool  # whether the tensor is the same in every call
    decodes: bool = False  # whether `value` reads packed copies, which are in the order of the stage's loops
    # The loop over each whole dimension that stands in `load` for an index from data, with that index.
    gathered: Mapping[NestLoop, Index] = field(default_factory=dict)


def whole_dimensions(load: Load, shape: Sequence[int], domain: Domain) -> tuple[Load, dict[NestLoop, Index]]:
    """Make a load cacheable, by replacing each data-dependent index with a loop over its dimension.

    Return the new load, and the original index that each new loop stands for.
    """
    indices, gathered = list(as_indices(load.indices)), {}
    for dim, index in enumerate(indices):
        if can_fail(index) or variables(index) & domain.bound_inside(-1):
            loop = NestLoop("", f"{load.tensor}#{dim}", shape[dim], SERIAL, False)
            gathered[loop], indices[dim] = index, affine.variable(loop.var)
    return replace(load, indices=tuple(indices)), gathered


def pack(step: CacheRead, access: CachedRead, domain: Domain, name: str) -> tuple[Block, Load]:
    """Lower a CPU `cache_read` into a new packed buffer called `name`.

    Return the statements that allocate and fill the buffer, and the load that replaces the original access.
    """
    inner = domain.levels[domain.depth(step.at) :]
    shared = any(level.kind == PARALLEL for level in inner)
    ranges: Ranges = {**domain.ranges, **{loop.var: (0, loop.extent - 1) for loop in access.gathered}}
    unfuse, positions = _unfuse(access, inner, ranges)
    positions = {**access.gathered, **positions}
    load = replace(access.load, indices=tuple(map(unfuse.index, access.load.indices)))
    access, ranges = replace(access, load=load, value=unfuse(access.value)), unfuse.ranges
    indices, used = as_indices(access.load.indices), variables(access.load)
    place = {loop: index for index, loop in enumerate(step.layout)}
    dims = sorted(
        (level for level in positions if level.var in used), key=lambda level: place.get(level.name, -1)
    )
    shape = [level.extent for level in dims]
    if shape:
        shape[-1] += step.pad
    packing = find_packing(access.load, access.shape, dims) if access.constant else None
    buffer = Buffer(name, tuple(shape), access.load.dtype, "global" if shared else "local", packing=packing)
    slot = tuple(level.index for level in dims)
    # Elements outside the tensor stay uninitialised. The consumer's own guards keep it from reading them.
    guards = inside(indices, access.extents, ranges)
    if not access.constant:  # A constant is packed once, for all sizes. Otherwise the unused part is skipped.
        unavailable = {level.var for level in (*inner, *positions)} - {level.var for level in dims}
        unavailable |= domain.bound_inside(domain.depth(step.at))
        wanted = (unfuse(guard) for guard in domain.limit_guards if not loads(guard))
        guards += [guard for guard in wanted if guard not in guards and not variables(guard) & unavailable]
    static = inside(indices, tuple(map(affine.constant, access.shape)), ranges)
    source = find_strides(indices, access.shape)
    order = _same_order(dims) if access.decodes and not shared else _copy_order(dims, source, shared)
    loops = limit_loops(order, [x for x in guards if x not in static], ranges)
    fill = nest(loops, guarded(guards, Store(name, slot, access.value)))
    return (Allocate(buffer), *fill), Load(name, tuple(positions[level] for level in dims), buffer.dtype)


def _unfuse(
    access: CachedRead, levels: Sequence[NestLoop], ranges: Ranges
) -> tuple[Simplifier, dict[NestLoop, Index]]:
    """Split the fused loops inside a cache back into their parts, as often only one indexes the access.

    Return the substitution that puts an expression in terms of the parts, and the value of each loop or part
    in the consumer.
    """
    positions: dict[NestLoop, Index] = {}
    values: dict[str, Index] = {}
    atoms: dict[Term, Index] = {}
    for level in levels:
        parts = {
            replace(level, var=f"{level.var}'{place}", extent=extent, parts=(), limits=()): value
            for place, (value, extent) in enumerate(() if level.kind in (UNROLL, VECTORIZE) else level.parts)
        }
        extents = [part.extent for part in parts]
        ranges = {**ranges, **{part.var: (0, part.extent - 1) for part in parts}}
        if parts and list(parts.values()) == digits(level.index, extents, ranges):
            values[level.var] = affine.flatten((part.index for part in parts), affine.dense_strides(extents))
        elif parts:  # The fusion divides by run-time counts, so each part is a term of its own.
            own = {
                term: part.index
                for part, value in parts.items()
                for term, _ in value.terms
                if value == affine.variable(term) and term != level.var
            }
            rewritten = map(Simplifier({}, ranges, atoms=own), (access.load, access.value))
            if any(level.var in variables(expr) for expr in rewritten):
                parts, own = {}, {}
            atoms |= own
        positions |= parts or {level: level.index}
    return Simplifier(values, ranges, atoms=atoms), positions


def _same_order(dims: list[NestLoop]) -> list[NestLoop]:
    """Return a packing copy's loops in the given order, keeping unrolled ones and vectorising the last."""
    kinds = [*(UNROLL if level.kind == UNROLL else SERIAL for level in dims[:-1]), VECTORIZE]
    pairs = zip(dims, kinds, strict=False)
    return [replace(level, kind=kind, reduces=False, tensorize=None) for level, kind in pairs]


def _copy_order(dims: list[NestLoop], source: Mapping[str, Stride], shared: bool) -> list[NestLoop]:
    """Return the loops of a packing copy, ordered to read the source sequentially and to store whole vectors.

    `source` has each loop's stride in the source. If the buffer is `shared` by threads, one loop becomes
    parallel.
    """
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
