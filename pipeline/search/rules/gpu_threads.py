"""GPU rules for memory-bound stages: element-wise stages, transposes, and reductions with little reuse.

Neighbouring threads access neighbouring elements, a vector each, so that their accesses coalesce:

    for i, j: Y[i, j] = ...    ->    for out.block in blockIdx.x, out.thread in threadIdx.x:
                                         vectorize for out.lane: Y[...] = ...

Several threads may share one output of a reduction. They are called a team, which is also the knob's name.
"""

import math
from collections.abc import Iterable, Sequence

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import loads
from pipeline.base.integers import ceil_div, round_up
from pipeline.base.target import Gpu
from pipeline.lowering.gpu.kernel import VECTOR_BYTES
from pipeline.schedule.steps import (
    Bind,
    CacheRead,
    CacheWrite,
    Fuse,
    Reorder,
    Split,
    SplitReduction,
    Unroll,
    Vectorize,
)
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.row_lengths import find_rows
from pipeline.search.rules.view import Dim, View

_VECTOR_ELEMENTS = 4  # A part of a split reduction starts at a multiple of this, to align its loads.
# These numbers set the knobs' defaults. They are estimates, and were not fitted to measurements on a GPU.
_MOST_PARTS_PER_MULTIPROCESSOR = 4  # of a split reduction
_FULL_WAVES = 2  # A GPU is kept busy by this many blocks for each multiprocessor.
_BLOCK_PART_SCALE = 16  # A part that gets a whole block has this many times `least_terms` terms.
_VECTORS_PER_MEMBER = 2  # for each thread of a team that reads contiguously
_TERMS_PER_MEMBER, _LEAST_TERMS_PER_MEMBER = 16, 4  # for each thread of any other team
_TRANSPOSED_PER_THREAD = 4  # the elements of a square tile that each thread moves


def gpu_of(draft: Draft) -> Gpu:
    assert draft.target.gpu
    return draft.target.gpu


def powers_to(most: int, least: int = 1) -> list[int]:
    """Return the powers of two from `least` to the first that reaches `most`: (6, 2) gives [2, 4, 8].

    That last power is returned even if it is below `least`.
    """
    every = [1 << bit for bit in range((most - 1).bit_length() + 1)]
    return [power for power in every if power >= least] or every[-1:]


def size_of(dims: Iterable[Dim]) -> int:
    return math.prod(dim.extent for dim in dims)


def merge(draft: Draft, stage: str, loops: Sequence[str], into: str) -> str:
    """Fuse adjacent loops, if there are several, and return the name of the resulting loop."""
    if len(loops) == 1:
        return loops[0]
    draft.add(Fuse(stage, tuple(loops), into))
    return into


def cut(
    draft: Draft, stage: str, loops: Sequence[str], prefix: str, outer: str, **inner: int
) -> tuple[str, ...]:
    """Add steps that fuse `loops` and split the result again. Return the new loops' names.

    With `prefix="x", outer="block", thread=32`, they are `x.block` and, inside it, `x.thread` of extent 32.
    """
    names = tuple(f"{prefix}.{name}" for name in (outer, *inner))
    draft.add(Split(stage, merge(draft, stage, loops, f"{prefix}.all"), tuple(inner.values()), names))
    return names


def choose_lanes(draft: Draft, view: View, extent: int, wanted: bool = True, dtype: str = "") -> int:
    """Declare the knob for a GPU thread's vector width along an axis of `extent`, and return its value.

    The widest choice fills one load with `dtype`, or else with the view's type. That is the default if
    `wanted`, and otherwise 1 is.
    """
    widths = powers_to(math.gcd(extent, VECTOR_BYTES // itemsize(dtype or view.dtype)))
    return draft.choose(f"{view.stage.name}.lanes", widths, widths[-1] if wanted else 1)


def split_across_blocks(draft: Draft, least_terms: int) -> None:
    """Split a reduction that has too few outputs to fill the GPU.

    One kernel reduces parts of at least `least_terms` terms each, and a second kernel combines the parts.
    """
    gpu = gpu_of(draft)
    for name in draft.unscheduled():
        stage = draft.plans[name].stage
        outputs, terms = math.prod(stage.shape), math.prod(axis.extent for axis in stage.reduce_axes)
        most = min(terms // least_terms, _MOST_PARTS_PER_MULTIPROCESSOR * gpu.multiprocessors)
        is_full = outputs > gpu.multiprocessors * gpu.threads_per_multiprocessor
        if most < 2 or is_full or draft.plans[name].unsplit or find_rows(draft, name):
            continue
        axis = max(stage.reduce_axes, key=lambda axis: min(axis.extent, most))
        counts = powers_to(min(most, axis.extent))
        view = draft.view(name)
        reducing = [dim for dim in view.dims if dim.reduces]
        if not view.reuses_operands() and _reduces_contiguously(view, reducing):
            # Each part will get a whole block of threads.
            ideal = min(_FULL_WAVES * gpu.multiprocessors / outputs, terms / least_terms / _BLOCK_PART_SCALE)
        else:
            # Each part will get one thread. Aim at half of the most parts that the GPU or the terms allow.
            resident_threads = gpu.multiprocessors * gpu.threads_per_multiprocessor
            ideal = min(resident_threads / outputs, terms / least_terms) / 2
        count = draft.choose_near(f"{name}.parts", counts, ideal)
        if count > 1:
            factor = ceil_div(axis.extent, count)
            if factor > _VECTOR_ELEMENTS:
                factor = round_up(factor, _VECTOR_ELEMENTS)
            draft.add(SplitReduction(name, axis.name, factor, f"{axis.name}.part"))


def transpose_in_shared(draft: Draft, side: int) -> None:
    """Schedule each stage that reads an operand transposed, so that its global accesses coalesce.

    The operand passes through shared memory in tiles of `side` by `side` elements.
    """
    for name in draft.unscheduled():
        view = draft.view(name)
        long = [dim for dim in view.dims if dim.extent >= side // 2]
        if view.stage.combiner or len(long) < 2 or long[-1] is not view.dims[-1]:
            continue
        last = long[-1].name
        transposed = [
            (read.tensor, dim.name)
            for read in view.reads
            for dim in long[:-1]
            if read.strides.get(dim.name) == 1 and (read.strides.get(last) or 0) > 1
            if all(other.cacheable for other in view.reads)
        ]
        if not transposed or not draft.choose(f"{name}.shared", [False, True], True):
            continue
        tensor, along = transposed[0]
        draft.add(*view.splits)
        rows = draft.choose_near(f"{name}.threads_y", powers_to(side), side // _TRANSPOSED_PER_THREAD)
        y_block, serial, y = cut(draft, name, [along], "y", "block", serial=ceil_div(side, rows), thread=rows)
        x_block, x = cut(draft, name, [last], "x", "block", thread=side)
        blocks = [*(dim.name for dim in view.dims if dim.name not in (along, last)), y_block, x_block]
        draft.add(Reorder(name, (*blocks, y, x, serial)))
        draft.add(Bind(name, merge(draft, name, blocks, "all.block"), "blockIdx.x"), Unroll(name, serial))
        draft.add(Bind(name, y, "threadIdx.y"), Bind(name, x, "threadIdx.x"))
        draft.add(CacheRead(name, tensor, x, (serial, y, x), "shared", pad=1))
        draft.scheduled.add(name)


def map_threads(draft: Draft, threads: int, most_unrolled: int) -> None:
    """Map each unscheduled stage to GPU threads: one for each output, or several that share its reduction.

    A block has `threads` threads by default. A reduction of up to `most_unrolled` terms is unrolled.
    """
    for name in draft.unscheduled():
        view = draft.view(name)
        draft.add(*view.splits)
        draft.scheduled.add(name)
        if view.dims:
            _map_stage(draft, view, min(threads, gpu_of(draft).threads_per_block), most_unrolled)


def _map_stage(draft: Draft, view: View, threads: int, most_unrolled: int) -> None:
    name, gpu = view.stage.name, gpu_of(draft)
    spatial = [dim for dim in view.dims if not dim.reduces]
    reducing = [dim for dim in view.dims if dim.reduces]
    outputs, terms = size_of(spatial), size_of(reducing)
    # If the reduction reads memory contiguously, the team lies along `threadIdx.x` and loads vectors.
    along = terms >= gpu.warp and (outputs == 1 or _reduces_contiguously(view, reducing))
    waves = outputs / (gpu.multiprocessors * threads)
    if along:
        lanes = choose_lanes(draft, view, view.stage.reduce_axes[-1].extent, dtype=_streamed_type(view))
        largest_team = ceil_div(terms, lanes)
        ideal = min(terms / lanes / _VECTORS_PER_MEMBER, threads)
    else:
        lanes = choose_lanes(draft, view, (spatial or reducing)[-1].extent, waves >= _FULL_WAVES)
        largest_team = ceil_div(terms, _LEAST_TERMS_PER_MEMBER)
        ideal = min(_FULL_WAVES / waves, terms / _TERMS_PER_MEMBER, threads / min(outputs, gpu.warp))
    teams = powers_to(min(largest_team, gpu.threads_per_block))
    team = draft.choose_near(f"{name}.team", teams, ideal) if terms >= gpu.warp else 1
    outer: list[str] = []
    inner = [dim.name for dim in reducing]
    vector: list[str] = []
    if spatial:
        width = 1 if along else lanes
        counts = powers_to(
            min(ceil_div(outputs, width), max(gpu.threads_per_block // team, 1)), gpu.warp // team
        )
        count = draft.choose_near(
            f"{name}.threads", counts, min(threads / team, outputs / width / gpu.multiprocessors)
        )
        block, thread, lane = cut(
            draft, name, [dim.name for dim in spatial], "out", "block", thread=count, lane=width
        )
        draft.add(
            Bind(name, block, "blockIdx.x"), Bind(name, thread, "threadIdx.y" if along else "threadIdx.x")
        )
        outer, vector = ([block, thread, lane], []) if along else ([block, thread], [lane])
    if along or team > 1:
        serial, member, lane = cut(
            draft, name, inner, "sum", "serial", thread=team, lane=lanes if along else 1
        )
        draft.add(Bind(name, member, "threadIdx.x" if along else "threadIdx.y"))
        inner, vector = ([member, serial], [lane]) if along else ([member, serial, lane], vector)
    else:
        short = (dim for place, dim in enumerate(reducing) if size_of(reducing[place:]) <= most_unrolled)
        draft.add(*(Unroll(name, dim.name) for dim in short))
    draft.add(Reorder(name, (*outer, *inner, *vector)), *(Vectorize(name, loop) for loop in vector))
    if reducing:
        draft.add(CacheWrite(name, outer[-1] if outer else None))


def _streamed_type(view: View) -> str:
    """Return the narrowest type in which the largest operand is stored, such as that of quantised weights."""
    largest = max(view.reads, key=lambda read: read.nbytes, default=None)
    stored = (load.dtype for load in (loads(largest.value) if largest else ()))
    return min((view.dtype, *stored), key=itemsize)


def _reduces_contiguously(view: View, reducing: Sequence[Dim]) -> bool:
    """Return whether a reduction loop has unit stride in the largest operand."""
    largest = max(view.reads, key=lambda read: read.nbytes, default=None)
    return any(largest and largest.strides.get(dim.name) in (1, -1) for dim in reducing)
