"""The rule that computes a chain of stages a few rows at a time, so that the rows stay in cache.

    for i, j: E[i, j] = exp(X[i, j])                  parallel for i.row:
    for i, j: S[i] += E[i, j]                  ->         for i in 4 rows, j: E[i, j] = exp(X[i, j])
    for i, j: Y[i, j] = E[i, j] / S[i]                    for i in 4 rows, j: S[i] += E[i, j]
                                                          for i in 4 rows, j: Y[i, j] = E[i, j] / S[i]

One iteration of the outer loop is a task. The rule chooses the group of stages and the size of a task. Later
rules arrange each stage's loops within a task.
"""

import math

from pipeline.base.dtypes import itemsize
from pipeline.base.target import Cpu
from pipeline.schedule.steps import ComputeAt, Prefetch, Reorder, Split
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.footprints import LARGEST_GROUP, Group, axes_that_cut, task_boxes
from pipeline.search.rules.loop_order import choose_threads, fuse_tasks, leading_blocks
from pipeline.search.rules.view import View

_COST_THAT_HIDES_PREFETCH = 8  # instructions for each element
_ROWS_PER_THREAD = 4  # Fusion is the default only if it leaves this many rows to share among the threads.
_TASKS_PER_THREAD = 2  # the fewest, by default
_LARGE_PRODUCER = 1 / 4  # A producer with less work, relative to the consumer's size, is not worth an axis.
# The fractions of a cache that one task's results may fill.
_L1_SHARE, _L2_SHARE = 1 / 2, 1 / 4
_L3_SHARE = 1 / 4  # An input larger than this fraction of L3 is likely to come from main memory.


def fuse_rows(draft: Draft) -> None:
    """Tile each consumer stage by rows, and compute the producers that only it reads inside each tile."""
    # Inside a task, narrow weights would be packed in every call, or be decoded for only a few rows.
    ungrouped = [name for name in draft.unscheduled() if not any(x.narrow for x in draft.view(name).reads)]
    ungrouped = [name for name in ungrouped if name not in draft.boxes]
    while ungrouped:
        consumer = ungrouped.pop(0)
        group, rows = _choose_group(draft, consumer, ungrouped)
        if len(group) > 1 and _cut_into_tasks(draft, group, rows):
            ungrouped = [name for name in ungrouped if name not in group]


def _choose_group(draft: Draft, consumer: str, candidates: list[str]) -> tuple[Group, dict[str, int]]:
    """Choose which of the `candidates` to compute inside the row tiles of `consumer`.

    Return the consumer followed by those producers, and the extents of the axes along which all can be tiled.
    """
    stage, threads = draft.plans[consumer].stage, draft.target.threads
    group: Group = (consumer,)
    rows = {axis.name: axis.extent for axis in stage.axes if axis.extent > 1}
    needed = draft.reads(consumer) | draft.reads(draft.result(consumer).name)
    for name in candidates:
        result = draft.result(name).name
        if result not in needed or name in draft.whole:
            continue
        cutting = axes_that_cut(draft, group, name, rows)
        kept = {axis: extent for axis, extent in rows.items() if axis in cutting}
        if math.prod(kept.values()) < max(2, threads):
            continue
        large = draft.plans[name].stage.iterations >= _LARGE_PRODUCER * math.prod(stage.shape)
        worthwhile = (large or kept == rows) and math.prod(kept.values()) >= _ROWS_PER_THREAD * threads
        if draft.choose(f"{name}.fuse", [False, True], worthwhile):
            group, rows = (*group, name), kept
            needed |= draft.reads(name) | draft.reads(result)
            if len(group) == LARGEST_GROUP:
                break
    return group, rows


def _cut_into_tasks(draft: Draft, group: Group, rows: dict[str, int]) -> bool:
    """Add steps that tile the consumer `group[0]` along the axes `rows`, and fuse its producers.

    Return False, and add no step, if a tile would not read every producer in the group.
    """
    consumer, cpu = group[0], draft.target.cpu
    assert cpu
    views = [draft.view(name) for name in group]
    threads = choose_threads(
        draft, consumer, sum(v.stage.iterations * v.cost / cpu.lanes(v.dtype) for v in views)
    )
    total = math.prod(rows.values())
    options = {size: blocks for size, blocks in leading_blocks(rows).items() if size < total}
    # A stage that reuses its operands needs many rows in a task. Otherwise the rows should stay in L1.
    reuses = any(view.stage.combiner and view.reuses_operands() for view in views)
    stored = sum(math.prod(draft.result(name).shape) * itemsize(draft.result(name).dtype) for name in group)
    if not reuses:  # The rows of an input should stay there too, if several stages read them.
        reads = [read for view in views for read in {read.tensor: read for read in view.reads}.values()]
        stored = max([stored, *(x.nbytes for x in reads if sum(y.tensor == x.tensor for y in reads) > 1)])
    room = cpu.l2_bytes * _L2_SHARE if reuses else cpu.l1_bytes * _L1_SHARE
    if reuses and any(view.varies(dim) for view in views for dim in view.dims if dim.reduces):
        room *= 2  # Rows are usually shorter than their bound.
    ideal = min(total * room / stored, total / (_TASKS_PER_THREAD * threads))
    blocks = options[draft.choose_near(f"{consumer}.rows", sorted(options), ideal)]
    blocks = {axis: size for axis, size in blocks.items() if size < rows[axis]}
    boxes = task_boxes(draft, group, blocks)
    if len(boxes) < len(group):
        return False
    draft.boxes.update(boxes)
    draft.row_axes[consumer] = tuple(blocks)
    stage = draft.plans[consumer].stage
    outer = [f"{axis}.row" for axis in blocks]
    draft.add(*(Split(consumer, axis, (blocks[axis],), (f"{axis}.row", axis)) for axis in blocks))
    draft.add(Reorder(consumer, (*outer, *(axis.name for axis in stage.axes))))
    loop = draft.row_loops[consumer] = fuse_tasks(draft, consumer, outer, "all.rows", threads > 1)[-1]
    draft.add(*(ComputeAt(name, consumer, loop) for name in group[1:]))
    if not reuses:
        _prefetch_next_rows(draft, views, cpu)
    return True


def _prefetch_next_rows(draft: Draft, views: list[View], cpu: Cpu) -> None:
    """Declare a knob that prefetches the next tile's input rows during this tile's costliest stage.

    Otherwise the next task's first stage would wait for those rows to arrive from memory.
    """
    computed = {draft.result(view.stage.name).name for view in views}
    streams = [(view, read) for view in views for read in view.reads if read.nbytes > cpu.l2_bytes]
    streams = [(view, read) for view, read in streams if read.sources == {read.tensor} - computed]
    if not streams:
        return
    view, read = max(streams, key=lambda stream: (stream[0].cost, stream[1].nbytes))
    name, box = view.stage.name, draft.boxes[view.stage.name]
    cut = [axis.name for axis in view.stage.axes if box[axis.name] < axis.extent]
    distance = (read.strides.get(cut[-1]) or 0) * box[cut[-1]] if cut else 0
    likely = view.cost >= _COST_THAT_HIDES_PREFETCH or read.nbytes >= cpu.l3_bytes * _L3_SHARE
    likely |= any(x.tensor == read.tensor for other, x in streams if other is not view)  # Its loads hit L1.
    if distance and draft.choose(f"{name}.prefetch", [False, True], likely):
        draft.add(Prefetch(name, read.tensor, distance))
