"""The CPU rules for image pipelines, which are chains of stages that each read a small window of the last.

`separate_filters` and `simplify_stencils` rewrite a pipeline to element-wise stages on narrow integers.
`slide_windows` then computes the stages together, one row at a time. Each thread takes a strip of rows, and
keeps only the last few rows of each intermediate stage:

    for y, x: B[y, x] = X[y, x] + X[y, x + 1]          parallel for y.strip:
    for y, x: Y[y, x] = B[y, x] + B[y + 1, x]    ->        for y.row in the strip, starting one row early:
                                                               for x: B[(y + 1) % 2, x] = ...
                                                               for x: Y[y, x] = B[y % 2, x] + ...

`vectorize_elementwise` arranges the loops within a row.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce

from pipeline.base import affine
from pipeline.base.dtypes import BITS, BOOL, is_float
from pipeline.base.errors import ScheduleError
from pipeline.base.expr import Binary, Expr, Index, Load, Unary, loads, operands, variables, walk
from pipeline.base.integers import ceil_div
from pipeline.language.linear import linear_stages
from pipeline.language.operator import Operator, Stage
from pipeline.language.sizes import at_typical_sizes
from pipeline.lowering.means import shift_means
from pipeline.schedule.rewrites import apply_rewrite
from pipeline.schedule.rewrites.taps import has_constant_taps, why_not_expandable
from pipeline.schedule.state import naive_plan
from pipeline.schedule.steps import (
    Absorb,
    ComputeAt,
    ExpandReduction,
    NarrowIntegers,
    QuantizeActivations,
    Reorder,
    SeparateFilter,
    Slide,
    Split,
    Winograd,
)
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.footprints import LARGEST_GROUP
from pipeline.search.rules.image_rows import Rows, image_rows
from pipeline.search.rules.loop_order import block_sizes, choose_threads, fuse_tasks

_MOST_CHANNELS = 4  # A sum over more channels than this is a matrix product.
_MOST_GATHERED_TAPS = 8  # A longer run of taps is loaded faster as a vector of its own.
_MOST_REGULAR_TAPS = 128  # More taps run well as a reduction, unless their loads are irregular.
_USUAL_SEPARATED_SHARE = 0.6  # A smaller saving may not repay the store between the passes.
# In a shorter row, masked vectors beat the scalar code for the edges. Gathers lose in all but the shortest.
_SHORTEST_ROW, _SHORTEST_IRREGULAR_ROW = 128, 16
_TALLEST_WINDOW = 64
_STRIPS_PER_THREAD = 4
_STRIP_PER_WARM_UP = 16  # By default, a strip has at least this many rows for each that it computes twice.


def rows_of(draft: Draft, name: str) -> Rows | None:
    return draft.remember_about([name], "image rows", partial(_rows, draft, name))


def _rows(draft: Draft, name: str) -> Rows | None:
    shortest = _SHORTEST_IRREGULAR_ROW if _is_irregular(draft, name) else _SHORTEST_ROW
    return image_rows(draft.operator, draft.plans, name, shortest)


def _is_irregular(draft: Draft, name: str) -> bool:
    """Return whether the stage would vectorise badly along its last axis.

    That is so if the operator clamps or mirrors an index, which needs gathers, or if the last axis holds only
    the few channels of a pixel.
    """
    clamps = draft.constant_analysis("clamps", partial(_clamps_an_index, draft.operator))
    shape = draft.plans[name].stage.shape
    return clamps or (len(shape) > 2 and 2 < shape[-1] <= _MOST_CHANNELS)


def _clamps_an_index(op: Operator) -> bool:
    indices = (index for stage in op.stages for load in loads(stage.body) for index in load.indices)
    nodes = (node for index in indices if not loads(index) for node in walk(index))
    return any(isinstance(node, Unary | Binary) and node.op in ("min", "max", "abs") for node in nodes)


def separate_filters(draft: Draft) -> None:
    """Compute each separable filter of an image in two passes, one for each direction."""
    for name in _filters(draft):
        step, share = draft.constant_analysis(("separation", name), partial(_separation, draft, name))
        if step and draft.choose(f"{name}.separate", [False, True], share < _USUAL_SEPARATED_SHARE):
            draft.add(step)


def simplify_stencils(draft: Draft) -> None:
    """Write out the taps of an image pipeline's filters, and narrow its integers."""
    if any(isinstance(step, QuantizeActivations | Winograd) for step in draft.steps):
        return  # The short sums that these rewrites create are not filters, and have rules of their own.
    draft.add(*draft.constant_analysis("stored taps", partial(_stored_taps, draft.operator)))
    filters = [name for name in _filters(draft) if _is_short(draft, draft.operator.stage(name))]
    if filters and draft.choose(f"{filters[-1]}.expand", [False, True], True):
        draft.add(*map(ExpandReduction, filters))
    draft.add(*draft.constant_analysis("narrowing", partial(_narrowing, draft)))


def _filters(draft: Draft) -> list[str]:
    """Return the reductions that filter an image with a window, or mix its few channels."""

    def find() -> list[str]:
        op = draft.operator
        plain = [
            x
            for x in op.stages
            if x.combiner and x.name not in linear_stages(op) and has_constant_taps(op, x)
        ]
        filters = [x.name for x in plain if (rows := rows_of(draft, x.name)) and _is_filter(x, rows)]
        if not filters or shift_means(op) != op:
            return []
        every_rows = filter(None, (rows_of(draft, stage.name) for stage in op.stages))
        return filters if any(rows.moves_along_row for rows in every_rows) else []

    return draft.constant_analysis("filters", find)


def _stored_taps(op: Operator) -> list[Absorb]:
    """Return the steps that put into its filters each stage that has an axis for each direction of a window.

    The weights of a bilateral filter are such a stage. Stored, they would have no long last axis.
    """
    steps: list[Absorb] = []
    for source in op.stages[::-1]:
        terms = math.prod(source.shape[-2:])
        if source.combiner or len(source.shape) < 4 or not _MOST_CHANNELS < terms <= _MOST_REGULAR_TAPS:
            continue
        readers = [x for x in op.stages if source.name in x.reads]
        if not all(tuple(axis.extent for axis in x.reduce_axes) == source.shape[-2:] for x in readers):
            continue
        with suppress(ScheduleError):
            absorbed = reduce(apply_rewrite, new := [Absorb(x.name, source.name) for x in readers], op)
            plans = {stage.name: naive_plan(stage) for stage in absorbed.stages}
            found = (
                (plans[x.name].stage, image_rows(absorbed, plans, x.name, _SHORTEST_IRREGULAR_ROW))
                for x in readers
            )
            if all(rows and _is_filter(stage, rows) for stage, rows in found):
                steps, op = steps + new, absorbed
    return steps


def _separation(draft: Draft, name: str) -> tuple[SeparateFilter | None, float]:
    """Return the step that separates a filter, if it saves terms, and the share of the terms that remain.

    The first pass runs down the columns, so that the second needs only one row of its result.
    """
    op, stage, rows = draft.operator, draft.operator.stage(name), rows_of(draft, name)
    assert rows
    along_row = {var for x in rows.accesses for var in x.variables_with(rows.columns)}
    for axis in stage.reduce_axes:
        with suppress(ScheduleError):
            stages = apply_rewrite(op, step := SeparateFilter(name, axis.name)).stages
            terms = sum(x.iterations for x in stages if x.name == name or x.name not in op.tensors)
            if axis.name not in along_row and terms < stage.iterations:
                return step, terms / stage.iterations
    return None, 1


def _is_short(draft: Draft, stage: Stage) -> bool:
    terms = math.prod(axis.extent for axis in stage.reduce_axes)
    return not why_not_expandable(draft.operator, stage) and (
        terms <= _MOST_REGULAR_TAPS or _is_irregular(draft, stage.name)
    )


def _is_filter(stage: Stage, rows: Rows) -> bool:
    if rows.gathers and max(axis.extent for axis in stage.reduce_axes) > _MOST_GATHERED_TAPS:
        return False
    shifted = (index for access in rows.accesses for index in access.indices if len(variables(index)) > 1)
    windows = {name for index in shifted for name in _outside_loads(index)}
    mixed = math.prod(axis.extent for axis in stage.reduce_axes if axis.name not in windows)
    own = {axis.name for axis in stage.axes if axis.extent > 1}
    # If no load depends on all the axes, the outputs share their loads, and a register tile is faster.
    shares_loads = not any(own <= variables(access.load) for access in rows.accesses)
    terms = stage.iterations // math.prod(stage.shape)
    return mixed <= _MOST_CHANNELS and (not shares_loads or bool(rows.channels and terms <= _MOST_CHANNELS))


def _outside_loads(expr: Expr) -> set[str]:
    """Return the variables that an index uses, apart from those that only index its own loads."""
    if isinstance(expr, Load):
        return set()
    direct = {term for term, _ in expr.terms if isinstance(term, str)} if isinstance(expr, Index) else set()
    return direct.union(*map(_outside_loads, operands(expr)))


def _narrowing(draft: Draft) -> list[NarrowIntegers]:
    """Return the step that narrows an element-wise operator on 8-bit or 16-bit integers, if it applies."""
    op = draft.operator
    types = {tensor.dtype for tensor in op.arguments}
    has_narrow = any(BITS[dtype] < 32 and dtype != BOOL and not is_float(dtype) for dtype in types)
    if has_narrow and not op.inplace and not any(stage.combiner for stage in op.stages):
        with suppress(ScheduleError):
            apply_rewrite(op, step := NarrowIntegers(op.stages[-1].name))
            return [step]
    return []


@dataclass(frozen=True)
class _Member:
    """How a stage moves with the consumer that it is computed in.

    For each of the consumer's outer axes, `axes` has the stage's own axis and its step along that axis.
    `warm_up` is the number of the consumer's rows by which the stage must start earlier.
    """

    axes: tuple[tuple[str, int], ...]
    warm_up: int = 0
    slides: bool = False


def slide_windows(draft: Draft) -> None:
    """Compute each image pipeline in strips of rows, with a rolling buffer for each intermediate stage."""
    for consumer in draft.unscheduled():
        stage = draft.plans[consumer].stage
        if consumer in draft.boxes or stage.combiner or consumer in dict(draft.operator.inplace):
            continue
        group = draft.remember(
            ("sliding group", consumer, *draft.boxes), partial(_find_group, draft, consumer)
        )
        if _is_pipeline(draft, group) and draft.choose(f"{consumer}.slide", [False, True], True):
            _cut_into_strips(draft, consumer, group)


def _is_pipeline(draft: Draft, group: Mapping[str, _Member]) -> bool:
    """Return whether the group suits strips. If no window slides, `fuse_rows` could also take a reduction."""
    if any(member.slides for member in group.values()):
        return True
    if len(group) < 2 or any(plan.stage.combiner for plan in draft.plans.values()):
        return False
    return any(rows.moves_along_row for name in group if (rows := rows_of(draft, name)))


def _find_group(draft: Draft, consumer: str) -> dict[str, _Member]:
    """Return the consumer, followed by the producers that only the group reads, and only through a window."""
    candidates = [
        x for x in draft.unscheduled() if x not in draft.boxes and not draft.plans[x].stage.combiner
    ]
    if not draft.reads(consumer) & {*candidates} or not (rows := rows_of(draft, consumer)) or not rows.outer:
        return {}
    group = {consumer: _Member(tuple((axis.name, 1) for axis in rows.outer))}
    for name in candidates:
        is_private = name not in draft.operator.outputs and group.keys() >= set(draft.readers(name))
        if is_private and len(group) < LARGEST_GROUP and (member := _as_member(draft, name, group)):
            group[name] = member
    return group


def _as_member(draft: Draft, name: str, group: Mapping[str, _Member]) -> _Member | None:
    """Return how the stage `name` moves with the group that reads it, or None if it has no small window."""
    rows = rows_of(draft, name)
    reads = list(_moves(draft, name, group))
    if not rows or len({axes for axes, _, _ in reads}) != 1 or not (axes := reads[0][0]):
        return None
    if [axis for axis, _ in axes] != [axis.name for axis in rows.outer]:
        return None
    *batch, (height, step) = (
        (
            max(spans[at][1] for _, spans, _ in reads) - min(spans[at][0] for _, spans, _ in reads) + 1,
            axes[at][1],
        )
        for at in range(len(axes))
    )
    if height > _TALLEST_WINDOW or any(window != (1, 1) for window in batch):
        return None
    warm_up = max(reader.warm_up for _, _, reader in reads) + ceil_div(max(height - step, 0), step)
    return _Member(axes, warm_up, height > step)


def _moves(
    draft: Draft, name: str, group: Mapping[str, _Member]
) -> Iterator[tuple[tuple[tuple[str, int], ...], list[affine.Interval], _Member]]:
    """For each load of the stage `name`, yield its axes as in `_Member`, its offsets on them, and its reader.

    The axes are empty if the load does not move forward with each of the consumer's outer axes.
    """
    own = draft.plans[name].stage.axes
    for reader in draft.readers(name):
        rows, member = rows_of(draft, reader), group[reader]
        assert rows
        for access in (access for access in rows.accesses if access.load.tensor == name):
            axes, spans = [], []
            for axis, step in member.axes:
                match [(dim, form) for dim, form in enumerate(access.forms) if axis in variables(form[0])]:
                    case [(dim, (Index(((str(), weight),), offset), (below, above)))] if weight > 0:
                        axes.append((own[dim].name, weight * step))
                        spans.append((offset + below, offset + above + weight * (step - 1)))
            yield tuple(axes) if len(axes) == len(member.axes) else (), spans, member


def _cut_into_strips(draft: Draft, consumer: str, group: Mapping[str, _Member]) -> None:
    stage, cpu = draft.plans[consumer].stage, draft.target.cpu
    assert cpu
    views = [draft.view(name) for name in group]
    work = sum(
        view.stage.iterations * (view.cost + len(view.reads)) / cpu.lanes(view.dtype) for view in views
    )
    threads = choose_threads(draft, consumer, work)
    *batch, height = (axis for axis, _ in group[consumer].axes)
    typical = {axis.name: axis.extent for axis in at_typical_sizes(draft.operator).stage(consumer).axes}
    rows = next(axis.extent for axis in stage.axes if axis.name == height)
    strip = rows
    if threads > 1:
        images, warm_up = math.prod(typical[axis] for axis in batch), max(x.warm_up for x in group.values())
        affordable = typical[height] * images // (max(warm_up * _STRIP_PER_WARM_UP, 1) * threads)
        strips = ceil_div(threads * min(max(affordable, 1), _STRIPS_PER_THREAD), images)
        strip = draft.choose_near(f"{consumer}.strip", block_sizes(rows), typical[height] / strips)
    tasks, loop = [f"{axis}.row" for axis in batch] + [f"{height}.strip"], f"{height}.row"
    draft.add(*(Split(consumer, axis, (1,), (f"{axis}.row", axis)) for axis in batch))
    draft.add(Split(consumer, height, (strip, 1), (tasks[-1], loop, height)))
    draft.add(Reorder(consumer, (*tasks, loop, *(axis.name for axis in stage.axes))))
    fuse_tasks(draft, consumer, tasks, "all.strips", threads > 1)
    for name, member in group.items():
        own = draft.plans[name].stage
        draft.boxes[name] = {axis.name: axis.extent for axis in own.axes} | dict(member.axes)
        if name != consumer:
            draft.add(ComputeAt(name, consumer, loop), *[Slide(name)] * member.slides)
