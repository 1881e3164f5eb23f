"""The CPU rule that vectorises and parallelises the stages without a reduction.

for i, j: Y[i, j] = ...    ->    parallel for task:
                                     for i in a block of rows:
                                         vectorize for j: Y[i, j] = ...
"""

import math

from pipeline.base import affine
from pipeline.base.expr import variables
from pipeline.base.integers import ceil_div
from pipeline.lowering.nest.packing import MOST_INTERLEAVED
from pipeline.schedule.steps import Fuse, Unroll, Vectorize
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.image_rows import Rows
from pipeline.search.rules.loop_order import LoopOrder, block_sizes, choose_threads, leading_blocks
from pipeline.search.rules.stencils import rows_of
from pipeline.search.rules.view import Dim, make_view

_LEAST_LANE_USE = 1 / 4  # If the last axis fills no more of a vector, a longer axis may be vectorised.
_LEAST_TASK_VECTORS = 16  # A smaller task would not repay the cost of claiming it.
_TRANSPOSE_BLOCK = 2  # the default side of a transposing block, in vectors
_SHORT_ROW_VECTORS = 16  # In a longer row, one partial vector wastes little.
_SHARING_VECTORS, _USUAL_SHARING_VECTORS = (1, 2, 4, 8), 4  # that use one vector of gather indices


def vectorize_elementwise(draft: Draft, task_elements: int) -> None:
    """Schedule each element-wise stage: vectorise its last axis and parallelise its outer axes.

    A parallel task has about `task_elements` elements. A stage that reads an operand transposed is computed
    in square tiles instead.
    """
    for name in draft.unscheduled():
        if not draft.plans[name].stage.combiner:
            rows = rows_of(draft, name) if name not in dict(draft.operator.inplace) else None
            view = draft.view(name)
            if view.splits and rows and rows.resamples:  # Splitting would leave no long loop along the row.
                view = make_view(draft.operator, draft.plans, name, splits_axes=False)
            layout = LoopOrder(draft, name, view)
            if layout.spatial:
                _arrange_loops(layout, rows, task_elements)


def _arrange_loops(layout: LoopOrder, rows: Rows | None, task_elements: int) -> None:
    draft, name, view, cpu = layout.draft, layout.name, layout.view, layout.draft.target.cpu
    assert cpu
    lanes = cpu.lanes(view.dtype)
    threads = choose_threads(draft, name, layout.work(lanes))
    if name not in draft.boxes and not view.splits:
        _fuse_short_rows(layout, lanes)
    period = _merge_channels(layout, rows, lanes) if rows else 1
    if rows and rows.gathers and _arrange_gathers(layout, rows, period, threads):
        return
    dims = layout.spatial
    vector = dims[-1]
    longer = [dim for dim in dims if dim.extent > vector.extent][-1:]
    if longer and (vector.extent <= lanes * _LEAST_LANE_USE or (rows and vector.extent <= MOST_INTERLEAVED)):
        by_name = {dim.name: dim for dim in (vector, *longer)}
        vector = by_name[draft.choose(f"{name}.vector", list(by_name), longer[0].name)]
    # Short dimensions after the vector's are unrolled around it, so that their stores merge into vectors.
    short = dims[dims.index(vector) + 1 :]
    pixel = math.prod(dim.extent for dim in short)
    # `across` has the dimension along which a transposed operand is contiguous, if there is one.
    transposed = [read for read in view.reads if abs(read.strides.get(vector.name) or 0) >= lanes]
    across = [dim for dim in dims if any(read.strides.get(dim.name) == 1 for read in transposed)][-1:]
    if across and across == short and pixel <= MOST_INTERLEAVED:  # Whole pixels move, as in a rotated image.
        outer = dims[: dims.index(vector)]
        by_pixel = [x for x in outer if any(abs(y.strides.get(x.name) or 0) == pixel for y in transposed)]
        across = by_pixel[-1:]
    elif across or pixel > lanes:
        short = []
    order = [*(dim for dim in dims if dim not in (vector, *across, *short)), *across, vector]
    units = {dim.name: lanes if dim in (*across, vector) else 1 for dim in order}
    units[vector.name] *= period
    counts = {dim.name: ceil_div(dim.extent, units[dim.name]) for dim in order}
    blocks = counts
    if across:
        blocks = dict.fromkeys(counts, 1)
        for dim in (*across, vector):
            sizes = block_sizes(counts[dim.name])
            blocks[dim.name] = draft.choose_near(f"{name}.{dim.name}.block", sizes, _TRANSPOSE_BLOCK)
    elif threads > 1:
        options = {
            size: block
            for size, block in leading_blocks(counts).items()
            if size >= min(_LEAST_TASK_VECTORS, counts[vector.name])
        }
        ideal = min(task_elements / lanes, math.prod(counts.values()) / threads)
        blocks = options[draft.choose_near(f"{name}.block", sorted(options), ideal)]
    for dim in order:
        block, unit = blocks[dim.name], units[dim.name]
        layout.cut(dim, *((block, unit) if short else (block * unit,)))
    unrolled, inner = [dim.name for dim in short], layout.loops([vector], 2)
    layout.arrange(layout.loops(order, 0), [*layout.loops(order, 1), *unrolled, *inner], threads > 1)
    draft.add(*(Unroll(name, loop) for loop in unrolled))
    draft.add(*(Vectorize(name, loop) for loop in inner or layout.loops([vector], 1)))


def _fuse_short_rows(layout: LoopOrder, lanes: int) -> None:
    """Fuse a stage's innermost loops into one, if the last alone is too short to fill its vectors.

    Loops are fused only if every operand is contiguous across them, as in `Y[i, j] = X[i, j] + 1`.
    """
    view, dims = layout.view, layout.dims
    last = dims[-1]
    joined = [last]
    varying = {
        axis.name for axis in view.stage.axes if axis.limit
    }  # Nothing outside these has a static stride.
    for dim in dims[-2::-1]:
        length = math.prod(inner.extent for inner in joined)
        steps = [(read.strides.get(dim.name, 0), read.strides.get(last.name, 0)) for read in view.reads]
        contiguous = all(inner is not None and outer == inner * length for outer, inner in steps)
        if (
            length % lanes == 0
            or length > _SHORT_ROW_VECTORS * lanes
            or not contiguous
            or joined[0].name in varying
            or view.guarded & {dim.name, last.name}
        ):
            break
        joined.insert(0, dim)
    if len(joined) > 1 and last.extent > 1:
        _fuse_last(layout, len(joined))


def _fuse_last(layout: LoopOrder, count: int) -> None:
    """Fuse the stage's `count` innermost loops into one, which takes the name of the last."""
    kept, joined = layout.dims[:-count], layout.dims[-count:]
    layout.draft.add(Fuse(layout.name, tuple(dim.name for dim in joined), joined[-1].name))
    layout.dims = [*kept, Dim(joined[-1].name, math.prod(dim.extent for dim in joined), False)]
    layout.spatial = [dim for dim in layout.dims if dim.extent > 1]


def _merge_channels(layout: LoopOrder, rows: Rows, lanes: int) -> int:
    """Fuse the few channels of an image with its columns, if its loads keep the channels last.

    Return the number of elements in a pixel of the fused loop, or 1 if nothing was fused.
    """
    names = [dim.name.removesuffix(".hi") for dim in layout.dims]
    if not rows.channels or rows.columns.name not in names or rows.channels.extent % lanes == 0:
        return 1
    own, outer = affine.variable(rows.channels.name), {axis.name for axis in rows.outer}
    images = [x for x in rows.accesses if x.dimensions_of(rows.columns) and x.dimensions_of(rows.channels)]
    keeps_channels = bool(images) and all(access.indices[-1] == own for access in images)
    # The channels of a pixel share its coordinates. Coordinates that differ in each row are worth sharing.
    warps = any(
        variables(x.indices[dim]) & outer for x in rows.gathers for dim in x.dimensions_of(rows.columns)
    )
    likely = keeps_channels and not warps and rows.channels.name not in layout.view.guarded
    if not layout.draft.choose(f"{layout.name}.merge", [False, True], likely):
        return 1
    count = len(names) - names.index(rows.columns.name)
    period = math.prod(dim.extent for dim in layout.dims[1 - count :])
    _fuse_last(layout, count)
    return period


def _arrange_gathers(layout: LoopOrder, rows: Rows, period: int, threads: int) -> bool:
    """Unroll an axis that the gathers' indices do not depend on, so that several vectors share those indices.

    That is the rows of a resized image, or the channels of a warped one. Return False if there is none.
    """
    draft, name, cpu = layout.draft, layout.name, layout.draft.target.cpu
    assert cpu
    used = {var for x in rows.gathers for var in x.variables_with(rows.columns)}
    vector = (
        layout.spatial[-1]
        if period > 1
        else next((x for x in layout.spatial if x.name == rows.columns.name), None)
    )
    sharing = [dim for dim in layout.spatial if dim is not vector and dim.name not in used]
    if not vector or not sharing or layout.view.splits:
        return False
    shared = sharing[-1]
    counts = [count for count in _SHARING_VECTORS if count < shared.extent]
    counts += [shared.extent] * (shared.extent <= _SHARING_VECTORS[-1])
    count = draft.choose_near(f"{name}.{shared.name}.unroll", counts, _USUAL_SHARING_VECTORS)
    lanes = min(cpu.lanes(layout.view.dtype), cpu.lanes("int32"))  # of the vector of offsets
    outer = [dim for dim in layout.spatial if dim is not vector]
    layout.cut(vector, math.lcm(lanes, period))
    for dim in outer:
        layout.cut(dim, count if dim is shared else 1)
    tasks, unrolled, inner = layout.loops(outer, 0), layout.loops([shared], 1), layout.loops([vector], 1)
    steps = layout.loops([vector], 0)
    layout.arrange(tasks or steps, [*(steps if tasks else ()), *unrolled, *inner], threads > 1)
    draft.add(*(Unroll(name, loop) for loop in unrolled), *(Vectorize(name, loop) for loop in inner))
    return True
