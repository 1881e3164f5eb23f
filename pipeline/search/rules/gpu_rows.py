"""The GPU rule that fuses a chain of row-wise stages, such as softmax, into one kernel.

Each block takes one row. Its threads reduce the row together, keep the intermediate values in shared memory
or registers, and then compute the row of the output. Without the rule, each stage is a kernel of its own.
"""

import math

from pipeline.base.dtypes import itemsize
from pipeline.base.integers import ceil_div
from pipeline.schedule.steps import Bind, ComputeAt, Reorder, Vectorize
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.footprints import LARGEST_GROUP, Group, axes_that_cut
from pipeline.search.rules.gpu_threads import choose_lanes, cut, gpu_of, merge, powers_to
from pipeline.search.rules.gpu_tiling import as_product

_VECTORS_PER_THREAD = 2  # of a row, by default, so that each thread has several loads in flight


def fuse_rows_in_blocks(draft: Draft, threads: int) -> None:
    """Fuse each element-wise stage and the row reductions that it reads into one GPU kernel.

    One thread block computes one row, as in softmax. By default a block has at most `threads` threads.
    """
    for name in draft.unscheduled():
        stage = draft.plans[name].stage
        if name in draft.scheduled or stage.combiner or len(stage.axes) < 2:
            continue
        group = _row_wise_group(draft, name)
        reduces = any(draft.plans[member].stage.combiner for member in group)
        if reduces and draft.choose(f"{name}.fuse", [False, True], True):
            _fuse(draft, group, threads)
            draft.scheduled.update(group)


def _row_wise_group(draft: Draft, consumer: str) -> Group:
    """Return `consumer`, followed by the producers that can be computed one row at a time with it.

    Producers are added as long as one row of each fits in shared memory.
    """
    *leading, _ = draft.plans[consumer].stage.axes
    rows = math.prod(axis.extent for axis in leading)
    axes = {axis.name for axis in leading if axis.extent > 1}
    group: Group = (consumer,)
    room = gpu_of(draft).shared_bytes // 2  # The other half is left for the reductions' scratch buffers.
    for name in draft.unscheduled():
        if not axes or len(group) == LARGEST_GROUP:
            break
        if name == consumer or axes_that_cut(draft, group, name, axes) != axes:
            continue
        result, reduces = draft.result(name), draft.plans[name].stage.combiner
        size = ceil_div(math.prod(result.shape), rows)
        nbytes = size * itemsize(result.dtype)
        if nbytes <= room and not (reduces and (size > 1 or as_product(draft.view(name)))):
            group, room = (*group, name), room - nbytes
    return group


def _fuse(draft: Draft, group: Group, threads: int) -> None:
    consumer, gpu = group[0], gpu_of(draft)
    *leading, last = draft.plans[consumer].stage.axes
    lanes = choose_lanes(draft, draft.view(consumer), last.extent)
    counts = powers_to(min(ceil_div(last.extent, lanes), gpu.threads_per_block), gpu.warp)
    count = draft.choose_near(
        f"{consumer}.team", counts, min(threads, last.extent / lanes / _VECTORS_PER_THREAD)
    )
    block = merge(draft, consumer, [axis.name for axis in leading], "all.block")
    draft.add(Bind(consumer, block, "blockIdx.x"))
    for name in group:
        stage = draft.plans[name].stage
        along = [axis.name for axis in ([last] if name == consumer else stage.reduce_axes or stage.axes)]
        if along and (name == consumer or stage.iterations > math.prod(axis.extent for axis in leading)):
            serial, thread, lane = cut(draft, name, along, "row", "serial", thread=count, lane=lanes)
            draft.add(
                Reorder(name, (thread, serial)), Bind(name, thread, "threadIdx.x"), Vectorize(name, lane)
            )
        if name != consumer:
            draft.add(ComputeAt(name, consumer, block))
