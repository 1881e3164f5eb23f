"""The GPU rule that gives each row of a chain of row-wise stages to one block, in one kernel."""

import math
from functools import partial

from pipeline.base.dtypes import itemsize
from pipeline.base.integers import ceil_div
from pipeline.schedule.steps import Bind, ComputeAt, Reorder, Vectorize
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.gpu_threads import choose_lanes, cut, gpu_of, merge, powers_to
from pipeline.search.rules.gpu_tiling import as_product
from pipeline.search.rules.rows import axes_that_cut


def fuse_rows_in_blocks(draft: Draft, threads: int) -> None:
    """A block's threads, `threads` at most by default, reduce the row together and then finish it."""
    for name in draft.unscheduled():
        stage = draft.plans[name].stage
        if name in draft.scheduled or stage.combiner or len(stage.axes) < 2:
            continue
        taken = frozenset(draft.scheduled)
        group = draft.remember(("block rows", name, taken), partial(_row_wise, draft, name))
        reduces = any(draft.plans[member].stage.combiner for member in group)
        if reduces and draft.choose(f"{name}.fuse", [False, True], True):
            _fuse(draft, group, threads)
            draft.scheduled.update(group)


def _row_wise(draft: Draft, consumer: str) -> tuple[str, ...]:
    """The consumer, and the stages of which each of its rows needs its own part, if that fits in a block."""
    *leading, _ = draft.plans[consumer].stage.axes
    rows, axes = (
        math.prod(axis.extent for axis in leading),
        {axis.name for axis in leading if axis.extent > 1},
    )
    group: tuple[str, ...] = (consumer,)
    room = gpu_of(draft).shared_bytes // 2
    for name in draft.unscheduled():
        if name == consumer or not axes or not axes <= axes_that_cut(draft, (*group, name)):
            continue
        result, reduces = draft.result(name), draft.plans[name].stage.combiner
        size = ceil_div(math.prod(result.shape), rows)
        nbytes = size * itemsize(result.dtype)
        if nbytes <= room and not (reduces and (size > 1 or as_product(draft.view(name)))):
            group, room = (*group, name), room - nbytes
    return group


def _fuse(draft: Draft, group: tuple[str, ...], threads: int) -> None:
    consumer, gpu = group[0], gpu_of(draft)
    *leading, last = draft.plans[consumer].stage.axes
    lanes = choose_lanes(draft, draft.view(consumer), last.extent)
    counts = powers_to(min(ceil_div(last.extent, lanes), gpu.threads_per_block), gpu.warp)
    count = draft.choose_near(f"{consumer}.team", counts, min(threads, last.extent / lanes / 2))
    block = merge(draft, consumer, [axis.name for axis in leading], "all.block")
    draft.add(Bind(consumer, block, "blockIdx.x"))
    for name in group:
        stage = draft.plans[name].stage
        along = [axis.name for axis in ([last] if name == consumer else stage.reduce_axes or stage.axes)]
        if along and (name == consumer or stage.iterations > math.prod(axis.extent for axis in leading)):
            turn, thread, lane = cut(draft, name, along, "row", "turn", thread=count, lane=lanes)
            draft.add(Reorder(name, (thread, turn)), Bind(name, thread, "threadIdx.x"), Vectorize(name, lane))
        if name != consumer:
            draft.add(ComputeAt(name, consumer, block))
