"""The rules that rewrite scatters and scans (*sweeps*) to run in linear time, and schedule them."""

import math
from dataclasses import replace

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Var
from pipeline.base.integers import ceil_div, round_up
from pipeline.language.linear import KeyedScan, Scan, Scatter, Sweep, linear_stages
from pipeline.language.linear.forms import fresh, mentioned, names
from pipeline.language.operator import Axis
from pipeline.schedule.steps import (
    Bind,
    Linearize,
    Overlap,
    Parallel,
    Reorder,
    SplitReduction,
    Unroll,
    Vectorize,
)
from pipeline.schedule.sweeps import overlap_obstacle
from pipeline.schedule.weights import constant_tensors
from pipeline.search.cost.operations import count_instructions
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.gpu_threads import cut, gpu_of
from pipeline.search.rules.loop_order import choose_threads, fuse_tasks

# By how many times the formula as written has more iterations. Between the two it is a knob, because that
# formula runs in vectors.
_SAVING = (3, 6)
_TASKS_PER_THREAD = 4
_TERMS_PER_COPY = 4  # the fewest terms, for each element of a table, that pay for one more copy of it
_ROW_VECTORS = 256  # the most vectors of totals that a scan keeps across rows
_PAGE_BYTES = 4096
_CHEAP_INSTRUCTIONS = 8  # for each element, in all the stages beside a scan
_CACHED_SHARE = 1 / 4  # of L3, for a result that stays there with its input
_LEAST_OVERLAPPED = 1 << 15  # the terms of a sweep that pay for moving its data to another core
_GPU_THREADS = 256
_GPU_SCAN_RUN = 32  # the terms that one GPU thread scans
_GPU_SCATTER_RUN = 1024  # the fewest terms that get a copy of a scatter's result


def linearize(draft: Draft) -> None:
    """Add steps that compute each scatter and scan in linear instead of quadratic time, and schedule it."""
    for name, parts in draft.constant_analysis("linear", lambda: linear_stages(draft.operator)).items():
        stage = draft.plans[name].stage
        if name in draft.scheduled or stage != draft.operator.tensors[name]:
            continue
        saving = stage.iterations / max(part.iterations for part in parts)
        if isinstance(parts[0], Scatter):  # It may try several bins for each term, and still saves them all.
            saving = max(saving, _table_size(parts[0]))
        is_knob = _SAVING[0] < saving <= _SAVING[1]
        if draft.choose(f"{name}.linear", [False, True], True) if is_knob else saving > _SAVING[1]:
            draft.add(Linearize(name))
    if _is_mostly_serial(draft) and draft.choose("serial", [False, True], True):
        draft.target = replace(draft.target, threads=1)
    # Splitting a sweep adds sweeps, which are arranged in their turn.
    while sweeps := [x for name in draft.unscheduled() if isinstance(x := draft.plans[name].stage, Sweep)]:
        (_on_gpu if draft.target.gpu else _on_cpu)(draft, sweeps[0])


def overlap_sweeps(draft: Draft) -> None:
    """Pair up the long scatters and scans that have only one thread each, and that can run at once."""
    long = [
        name
        for name, plan in draft.plans.items()
        if isinstance(plan.stage, Sweep) and plan.stage.entries >= _LEAST_OVERLAPPED
    ]
    if draft.all_threads == 1 or len(long) < 2:
        return
    threaded = {step.stage for step in draft.steps if isinstance(step, Parallel)}
    taken = threaded | constant_tensors(draft.operator, draft.plans)
    serial = [name for name in long if name not in taken]
    while serial:
        later = serial.pop()
        steps = (Overlap(later, name) for name in reversed(serial))
        step = next((x for x in steps if not overlap_obstacle(draft.operator, draft.plans, x)), None)
        if step and draft.choose(f"{later}.overlap", [False, True], True):
            draft.add(step)
            serial.remove(step.beside)


def _is_mostly_serial(draft: Draft) -> bool:
    """Return whether no stage is much longer than a sweep that runs on one thread, with its result in L2.

    Threads would then lose more than they save on the other stages, by moving the data between their caches.
    """
    stages, cpu, threads = (
        [plan.stage for plan in draft.plans.values()],
        draft.target.cpu,
        draft.target.threads,
    )
    if not cpu or threads == 1:
        return False

    def dominates(sweep: Sweep) -> bool:
        if math.prod(sweep.shape) * itemsize(sweep.dtype) > 2 * cpu.l2_bytes or len(stages) == 1:
            return False
        if isinstance(sweep, Scatter):  # It is scalar code, so it outweighs any vector stage of its length.
            is_serial = sweep.iterations == sweep.entries < 2 * _TERMS_PER_COPY * _table_size(sweep)
            return is_serial and all(x.iterations <= 2 * sweep.entries for x in stages)
        width = vector.extent if (vector := _contiguous(sweep)) else 0
        is_serial = sweep.iterations == sweep.entries * width and width * itemsize(sweep.dtype) < _PAGE_BYTES
        work = sum(x.iterations * count_instructions(x.body) for x in stages if x is not sweep)
        is_longest = all(x.iterations <= 2 * sweep.iterations for x in stages)
        return is_serial and is_longest and work <= _CHEAP_INSTRUCTIONS * sweep.iterations

    return any(dominates(stage) for stage in stages if isinstance(stage, Sweep))


def _contiguous(sweep: Sweep) -> Axis | None:
    """Return the innermost axis of a scatter's or scan's result if it is a batch axis, or else None."""
    last = [axis for axis in sweep.axes if axis.extent > 1][-1:]
    return last[0] if last and last[0] in sweep.batch_axes and not isinstance(sweep, KeyedScan) else None


def _table_size(sweep: Sweep) -> int:
    """Return how many partial results each part needs when a scatter or scan is split into parts.

    The count is for one index of the batch axes. For a histogram, it is the number of bins.
    """
    if isinstance(sweep, Scatter):
        return math.prod(axis.extent for axis in sweep.keyed_axes)
    return sweep.slots.extent if isinstance(sweep, KeyedScan) else 1


def _is_split(draft: Draft, sweep: Sweep) -> bool:
    return draft.plans[sweep.name].unsplit is not None


def _split(draft: Draft, sweep: Sweep, count: int) -> None:
    axis = max(sweep.reduce_axes, key=lambda axis: axis.extent)
    factor = ceil_div(axis.extent, count)
    part = fresh(f"{axis.name}.part", names((*sweep.axes, *sweep.batch_axes)))
    draft.add(SplitReduction(sweep.name, axis.name, round_up(factor, 16) if factor > 64 else factor, part))


def _choose_column_blocks(draft: Draft, sweep: Sweep, width: int, count: int) -> int:
    """Choose whether `count` threads share the `width` columns of a row. Return `count`, or else 1.

    The threads visit the same rows together. Within a page, each one's prefetcher then takes cache lines
    that another is about to write. A scan that streams from main memory gains even so.
    """
    if count < 2 or not (cpu := draft.target.cpu):
        return 1
    size = itemsize(sweep.dtype)
    streams = isinstance(sweep, Scan) and sweep.iterations * size > cpu.l3_bytes * _CACHED_SHARE
    likely = streams or width // count * size >= _PAGE_BYTES
    return count if draft.choose(f"{sweep.name}.share_rows", [False, True], likely) else 1


def _on_cpu(draft: Draft, sweep: Sweep) -> None:
    name, cpu, vector = sweep.name, draft.target.cpu, _contiguous(sweep)
    assert cpu
    lanes = cpu.lanes(sweep.body.dtype)
    in_lanes = isinstance(sweep, Scan) and not isinstance(sweep, KeyedScan) and not vector
    rows = [axis for axis in sweep.batch_axes if axis != vector]
    row_count, width = math.prod(axis.extent for axis in rows), vector.extent if vector else 1
    work = 4 * row_count * sweep.entries * (ceil_div(width, lanes) if not in_lanes else 2 / lanes)
    threads = choose_threads(draft, name, work)
    blocks = ceil_div(width, _ROW_VECTORS * lanes) if isinstance(sweep, Scan) else 1
    if row_count * blocks < threads:
        # Threads can share a long row. Otherwise they share the terms, which costs a table or a pass more.
        blocks = max(blocks, _choose_column_blocks(draft, sweep, width, min(threads, width // (4 * lanes))))
        reuse = sweep.entries / _table_size(sweep)
        count = min(ceil_div(threads, row_count), int(reuse / _TERMS_PER_COPY))
        if blocks < threads and count > 1 and not _is_split(draft, sweep):
            pays = isinstance(sweep, Scatter | KeyedScan) or count > 2
            if draft.choose(f"{name}.parts", [1, count], count if pays else 1) > 1:
                _split(draft, sweep, count)
                return
    draft.scheduled.add(name)
    tasks, inner = [axis.name for axis in rows], [axis.name for axis in sweep.reduce_axes]
    if vector and blocks > 1:
        columns = round_up(ceil_div(width, blocks), 2 * lanes)
        block, column = cut(draft, name, [vector.name], vector.name, "block", column=columns)
        tasks, inner = [*tasks, block], [*inner, column]
    elif vector:
        inner.append(vector.name)
    else:
        last = inner.pop()
        inner += cut(draft, name, [last], last, "outer", inner=lanes if in_lanes else 4)
    draft.add(Reorder(name, (*tasks, *inner)))
    if threads > 1 and row_count * blocks > _TASKS_PER_THREAD * threads:
        size = ceil_div(row_count * blocks, _TASKS_PER_THREAD * threads)
        tasks = list(cut(draft, name, tasks, "rows", "task", row=size)[:1])
    fuse_tasks(draft, name, tasks, "rows.task", threads > 1 and row_count * blocks > 1)
    keys = mentioned(index for index in sweep.indices if not isinstance(index, Var))
    if vector and isinstance(sweep, Scatter) and vector.name in keys:
        return  # Each lane would have its own address, which is slower than scalar code.
    draft.add((Vectorize if vector or in_lanes else Unroll)(name, inner[-1]))


def _on_gpu(draft: Draft, sweep: Sweep) -> None:
    name, gpu = sweep.name, gpu_of(draft)
    batch, table = sweep.iterations // sweep.entries, _table_size(sweep)
    longest = max(axis.extent for axis in sweep.reduce_axes)
    if isinstance(sweep, Scatter):  # Copies of a small result spread the atomic updates.
        count = 1 if _is_split(draft, sweep) else sweep.entries // max(_GPU_SCATTER_RUN, 4 * table)
    elif batch >= gpu.multiprocessors * _GPU_THREADS or f"{name}.carry" in draft.plans:
        count = 1
    else:
        count = sweep.entries // max(_GPU_SCAN_RUN, table // 4)
    if min(count, longest) > 1:
        _split(draft, sweep, min(count, longest))
        return
    draft.scheduled.add(name)
    threads = min(_GPU_THREADS, gpu.threads_per_block)
    vector = _contiguous(sweep)
    spatial = [axis.name for axis in sorted(sweep.batch_axes, key=lambda axis: axis == vector)]
    reducing = [axis.name for axis in sweep.reduce_axes]
    draft.add(Reorder(name, (*spatial, *reducing)))
    if isinstance(sweep, Scan):
        if spatial:
            block, thread = cut(draft, name, spatial, "out", "block", thread=threads)
            draft.add(Bind(name, block, "blockIdx.x"), Bind(name, thread, "threadIdx.x"))
        return
    across = min(vector.extent, threads) if vector else 1
    down = min(threads // across, gpu.block_dims[1])
    term_block, term_thread = cut(draft, name, reducing, "term", "block", thread=down)
    draft.add(Bind(name, term_thread, "threadIdx.y" if across > 1 else "threadIdx.x"))
    grid = ["blockIdx.x", "blockIdx.y"][:: 1 if sweep.entries / down >= batch / across else -1]
    draft.add(Bind(name, term_block, grid[0]))
    if spatial:
        block, thread = cut(draft, name, spatial, "out", "block", thread=across)
        draft.add(Bind(name, block, grid[1]), *[Bind(name, thread, "threadIdx.x")] * (across > 1))
