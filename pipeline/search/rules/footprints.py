"""Predict how much of each producer one task of a consumer needs, as bounds inference will find it.

The rules that fuse stages by rows work on a group: a consumer, followed by producers that only the group
reads. A task is one block of the consumer's axes. For softmax, a task of 4 rows of `Y[512, 768]` needs 4
elements of the row sums and 4 x 768 exponentials.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.affine import Interval, Term
from pipeline.base.expr import Index, loads
from pipeline.lowering.ir.traversal import as_indices
from pipeline.lowering.nest.inlining import expand
from pipeline.lowering.nest.regions import Accesses, covering_region
from pipeline.schedule.dataflow import elementwise_axes
from pipeline.search.rules.draft import Draft

# The most stages in a group. A longer chain becomes several groups, which keeps the time to analyse and to
# compile it linear. Storing one tensor in so many stages costs little.
LARGEST_GROUP = 16

Box = Mapping[str, int]  # extents by axis
Group = tuple[str, ...]


@dataclass(frozen=True)
class _Footprint:
    boxes: Mapping[str, Box]  # what one task computes of each member
    accesses: Mapping[str, Accesses]  # what those members read, by tensor


def task_boxes(draft: Draft, group: Group, blocks: Box) -> Mapping[str, Box]:
    """Return the extents of the region of each stage in `group` that one tile of the consumer needs.

    `group` is a consumer followed by the producers fused into it, and `blocks` has the consumer's tile sizes.
    A producer that the tile does not read is left out.
    """
    return _footprint(draft, group, blocks).boxes


def axes_that_cut(draft: Draft, group: Group, candidate: str, axes: Iterable[str]) -> set[str]:
    """Return the consumer's `axes` along which a tile needs only a part of the producer `candidate`.

    The consumer is `group[0]`. For `Y[i, j] = E[i, j] / S[i]` and the producer `S`, the result is `{i}`. It
    is empty if the producer is also needed outside the group, and so cannot be fused.
    """
    result = draft.result(candidate)
    inside = {name for member in group for name in (member, draft.result(member).name)}
    if result.name in draft.operator.outputs or not inside.issuperset(draft.readers(result.name)):
        return set()
    boxes = {axis: task_boxes(draft, (*group, candidate), {axis: 1}).get(candidate) for axis in axes}
    return {axis for axis, box in boxes.items() if box and math.prod(box.values()) < math.prod(result.shape)}


def _footprint(draft: Draft, group: Group, blocks: Box) -> _Footprint:
    """Return the tensor regions that a group of fused stages accesses for one tile of size `blocks`.

    The footprint of every prefix of the group is cached, so a new member costs only its own analysis.
    """
    if not group:
        return _Footprint({}, {})
    stages = [name for member in group for name in (member, draft.result(member).name)]
    return draft.remember_about(
        stages,
        ("footprint", *blocks.items()),
        lambda: _add_last_member(draft, group, blocks, _footprint(draft, group[:-1], blocks)),
    )


def _add_last_member(draft: Draft, group: Group, blocks: Box, before: _Footprint) -> _Footprint:
    plans, name = draft.plans, group[-1]
    extents = {axis.name: axis.extent for axis in plans[group[0]].stage.axes}
    # The variable `#axis` counts the tasks along an axis.
    tasks: dict[Term, Interval] = {f"#{axis}": (0, (extents[axis] - 1) // n) for axis, n in blocks.items()}
    stage, result = plans[name].stage, draft.result(name)
    own = [axis.name for axis in stage.axes]
    matching = own if result is stage else elementwise_axes(plans, result, stage) or ()
    own_axis = dict(zip(matching, own, strict=True))  # the stage's axis for each axis of the result
    if len(group) == 1:
        origins = {axis: affine.scale(affine.variable(f"#{axis}"), size) for axis, size in blocks.items()}
        box = {**extents, **blocks}
    elif result.name in before.accesses:
        region = covering_region(before.accesses[result.name], result.shape, tasks)
        spans = zip(result.axes, region.origin, region.shape, strict=True)
        placed = {own_axis[axis.name]: (start, size) for axis, start, size in spans if axis.name in own_axis}
        origins = {axis: start for axis, (start, _) in placed.items()}
        box = {axis: placed[axis][1] if axis in placed else 1 for axis in own}
    else:
        return before

    sizes = {**box, **{axis.name: axis.extent for axis in stage.reduce_axes}}
    ranges = dict(tasks)
    ranges.update((axis, (0, size - 1)) for axis, size in sizes.items())
    point: dict[str, Index] = {
        axis: affine.add(origins.get(axis, affine.ZERO), affine.variable(axis) if size > 1 else affine.ZERO)
        for axis, size in sizes.items()
    }
    bodies = [expand(plans, stage, point, ranges)]
    if result is not stage:
        at = {axis.name: point.get(own_axis.get(axis.name, ""), affine.ZERO) for axis in result.axes}
        bodies.append(expand(plans, result, at, ranges))
    accesses = dict(before.accesses)
    for load in dict.fromkeys(load for body in bodies for load in loads(body)):
        accesses[load.tensor] = [*accesses.get(load.tensor, ()), (as_indices(load.indices), ranges)]
    return _Footprint({**before.boxes, name: box}, accesses)
