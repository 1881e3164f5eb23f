"""The rule that computes a chain of stages a few rows at a time, so that each row stays in cache."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from pipeline.base import affine
from pipeline.base.affine import Interval, Term
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Index, loads
from pipeline.base.target import Cpu
from pipeline.lowering.ir.traversal import as_indices
from pipeline.lowering.nest.inlining import expand
from pipeline.lowering.nest.regions import Accesses, covering_region
from pipeline.schedule.dataflow import elementwise_axes, readers
from pipeline.schedule.steps import ComputeAt, Prefetch, Reorder, Split
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.loop_order import choose_threads, fuse_tasks, leading_blocks
from pipeline.search.rules.view import View

_BUSY = 8  # instructions an element, beside which a prefetch costs nothing

Box = Mapping[str, int]  # extents by axis


def fuse_rows(draft: Draft) -> None:
    """Cut each consumer into tasks, along the axes that also cut the stages that only it needs, and compute
    those stages inside its tasks.
    """
    grouped: set[str] = set()
    for name in draft.unscheduled():
        if name not in grouped:
            group, rows = _choose_group(draft, name, grouped)
            if len(group) > 1 and _cut_into_tasks(draft, group, rows):
                grouped.update(group)


def _choose_group(draft: Draft, consumer: str, grouped: set[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The consumer, the stages to compute inside it, and the extents of the axes that cut them all."""
    stage = draft.plans[consumer].stage
    group: tuple[str, ...] = (consumer,)
    rows = {axis.name: axis.extent for axis in stage.axes if axis.extent > 1}
    for name in draft.unscheduled():
        if name in grouped or name == consumer:
            continue
        larger = (*group, name)
        cutting = draft.remember(("rows", larger), partial(axes_that_cut, draft, larger))
        kept = {axis: extent for axis, extent in rows.items() if axis in cutting}
        if math.prod(kept.values()) < max(2, draft.target.threads):
            continue
        large = draft.plans[name].stage.iterations * 4 >= math.prod(stage.shape)
        worthwhile = (large or kept == rows) and math.prod(kept.values()) >= 4 * draft.target.threads
        if draft.choose(f"{name}.fuse", [False, True], worthwhile):
            group, rows = (*group, name), kept
    return group, rows


def axes_that_cut(draft: Draft, group: tuple[str, ...]) -> set[str]:
    """The axes of the group's consumer on which a cut shrinks what is needed of its last member."""
    result = draft.result(group[-1])
    inside = {name for member in group[:-1] for name in (member, draft.result(member).name)}
    if result.name in draft.operator.outputs or not inside.issuperset(readers(draft.plans, result.name)):
        return set()
    axes = draft.plans[group[0]].stage.axes
    boxes = {axis.name: _boxes(draft, group, {axis.name: 1}).get(group[-1]) for axis in axes}
    return {name for name, box in boxes.items() if box and math.prod(box.values()) < math.prod(result.shape)}


def _cut_into_tasks(draft: Draft, group: tuple[str, ...], rows: dict[str, int]) -> bool:
    consumer, cpu = group[0], draft.target.cpu
    assert cpu
    views = [draft.view(name) for name in group]
    threads = choose_threads(
        draft, consumer, sum(v.stage.iterations * v.cost / cpu.lanes(v.dtype) for v in views)
    )
    total = math.prod(rows.values())
    ways = {size: blocks for size, blocks in leading_blocks(rows).items() if size < total}
    # A stage that reuses its operands wants tall tiles. The others want their rows to stay in L1.
    reuses = any(view.stage.combiner and _reuses(view) for view in views)
    stored = sum(math.prod(draft.result(name).shape) * itemsize(draft.result(name).dtype) for name in group)
    ideal = min(total * (cpu.l2_bytes / 4 if reuses else cpu.l1_bytes / 2) / stored, total / (2 * threads))
    blocks = ways[draft.choose_near(f"{consumer}.rows", sorted(ways), ideal)]
    blocks = {axis: size for axis, size in blocks.items() if size < rows[axis]}
    boxes = draft.remember(("boxes", group, *blocks.items()), lambda: _boxes(draft, group, blocks))
    if len(boxes) < len(group):
        return False
    draft.boxes |= boxes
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


def _reuses(view: View) -> bool:
    largest = max((read.nbytes for read in view.reads), default=0)
    return view.stage.iterations * itemsize(view.dtype) > 4 * largest


def _prefetch_next_rows(draft: Draft, views: list[View], cpu: Cpu) -> None:
    """The first stage of a task would wait for memory, so the busiest fetches the next task's rows."""
    made = {draft.result(view.stage.name).name for view in views}
    streams = [(view, read) for view in views for read in view.reads if read.nbytes > cpu.l2_bytes]
    streams = [(view, read) for view, read in streams if read.sources == {read.tensor} - made]
    if not streams:
        return
    view, read = max(streams, key=lambda stream: (stream[0].cost, stream[1].nbytes))
    name, box = view.stage.name, draft.boxes[view.stage.name]
    cut = [axis.name for axis in view.stage.axes if box[axis.name] < axis.extent]
    distance = (read.strides.get(cut[-1]) or 0) * box[cut[-1]] if cut else 0
    likely = view.cost >= _BUSY or read.nbytes >= cpu.l3_bytes / 4
    if distance and draft.choose(f"{name}.prefetch", [False, True], likely):
        draft.add(Prefetch(name, read.tensor, distance))


def _boxes(draft: Draft, group: tuple[str, ...], blocks: Box) -> dict[str, Box]:
    """What one task computes of each member, found as lowering will find it. Unread members are left out."""
    plans = draft.plans
    extents = {axis.name: axis.extent for axis in plans[group[0]].stage.axes}
    outer: dict[Term, Interval] = {
        f"#{axis}": (0, (extents[axis] - 1) // size) for axis, size in blocks.items()
    }
    origins = {axis: affine.scale(affine.variable(f"#{axis}"), size) for axis, size in blocks.items()}
    box: Box = {**extents, **blocks}
    boxes: dict[str, Box] = {}
    accesses: dict[str, Accesses] = defaultdict(list)
    for name in group:
        stage, result = plans[name].stage, draft.result(name)
        own = [axis.name for axis in stage.axes]
        matching = own if result is stage else elementwise_axes(plans, result, stage) or ()
        names = dict(zip(matching, own, strict=True))  # the stage's axis for each of the result's
        if boxes:
            if not accesses[result.name]:
                continue
            region = covering_region(accesses[result.name], result.shape, outer)
            spans = zip(result.axes, region.origin, region.shape, strict=True)
            placed = {names[axis.name]: (start, size) for axis, start, size in spans if axis.name in names}
            origins = {axis: start for axis, (start, _) in placed.items()}
            box = {axis: placed[axis][1] if axis in placed else 1 for axis in own}
        boxes[name] = box
        sizes = {**box, **{axis.name: axis.extent for axis in stage.reduce_axes}}
        ranges = dict(outer)
        ranges.update((axis, (0, size - 1)) for axis, size in sizes.items())
        point: dict[str, Index] = {
            axis: affine.add(origins.get(axis, affine.ZERO), affine.variable(axis), size > 1)
            for axis, size in sizes.items()
        }
        bodies = [expand(plans, stage, point, ranges)]
        if result is not stage:
            at = {axis.name: point.get(names.get(axis.name, ""), affine.ZERO) for axis in result.axes}
            bodies.append(expand(plans, result, at, ranges))
        for load in (load for body in bodies for load in loads(body)):
            accesses[load.tensor].append((as_indices(load.indices), ranges))
    return boxes
