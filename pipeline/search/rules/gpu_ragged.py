"""The GPU rule for reductions whose length differs between rows, as in a sparse product."""

import itertools
import math

from pipeline.schedule.steps import Bind, CacheWrite, Reorder
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.gpu_threads import cut, gpu_of, powers_to
from pipeline.search.rules.row_lengths import Rows, find_rows


def map_ragged(draft: Draft, threads: int) -> None:
    """Map each variable-length reduction, such as a sparse product, to GPU blocks of `threads` threads.

    Each output element is computed by one thread, or by several that divide its terms among them.
    """
    for name in draft.unscheduled():
        if rows := find_rows(draft, name):
            _map_stage(draft, name, rows, threads)


def _map_stage(draft: Draft, name: str, rows: Rows, threads: int) -> None:
    view, gpu = draft.view(name), gpu_of(draft)
    draft.add(*view.splits)
    draft.scheduled.add(name)
    spatial = [dim for dim in view.dims if not dim.reduces]
    inner = [dim.name for dim in view.dims if dim.reduces]
    # Threads on one row read its entries together. Threads on different rows need teams to do so.
    shared = math.prod(
        dim.extent for dim in itertools.takewhile(lambda x: x.name not in rows.dims, spatial[::-1])
    )
    along = next((loop for loop in inner if loop in rows.lengths and loop not in rows.dims), None)
    team = 1
    if along:
        ideal = min(gpu.warp / shared, rows.lengths[along] / 2)
        team = draft.choose_near(f"{name}.team", powers_to(gpu.warp), ideal)
    outer: list[str] = []
    if spatial:
        counts = powers_to(max(min(4 * threads, gpu.threads_per_block) // team, 1), gpu.warp // team)
        count = draft.choose_near(f"{name}.threads", counts, threads / team)
        outer += cut(draft, name, [dim.name for dim in spatial], "out", "block", thread=count)
        draft.add(
            Bind(name, outer[0], "blockIdx.x"),
            Bind(name, outer[1], "threadIdx.y" if team > 1 else "threadIdx.x"),
        )
    if along and team > 1:
        serial, member = cut(draft, name, [along], "sum", "serial", thread=team)
        draft.add(Bind(name, member, "threadIdx.x"))
        place = inner.index(along)
        inner[place : place + 1] = member, serial
    draft.add(Reorder(name, (*outer, *inner)), CacheWrite(name, outer[-1] if outer else None))
