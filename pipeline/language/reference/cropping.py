"""Derives a smaller operator that computes only a rectangular region of one output.

Going backward from the output, interval arithmetic on the indices gives the box that is read of each earlier
tensor. Every tensor is then cut to its box, and the indices are shifted to match. For elements 100 to 109:

    Y[i:998] = X[i] + X[i + 2]    becomes    Y[i:10] = X[i + 100 - 100] + X[i + 100 + 2 - 100], on X[100:112]
"""

from collections.abc import Mapping
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Binary, Const, Expr, Load, Var, loads, map_operands
from pipeline.language.operator import Axis, Operator, Stage

Box = tuple[range, ...]  # the indices of each dimension


def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(indices.start, indices.stop) for indices in box)


def crop(op: Operator, output: str, box: Box) -> tuple[Operator, dict[str, Box]]:
    """Return a smaller operator that computes only the region `box` of the output `output`.

    Also return the region of each original tensor that the smaller operator uses.
    """
    boxes = _required_boxes(op, output, box)
    inputs = tuple(replace(x, shape=tuple(map(len, boxes[x.name]))) for x in op.inputs if x.name in boxes)
    stages = tuple(_crop_stage(stage, boxes) for stage in op.stages if stage.name in boxes)
    return replace(op, inputs=inputs, stages=stages, outputs=(output,)), boxes


def _required_boxes(op: Operator, output: str, box: Box) -> dict[str, Box]:
    boxes = {output: box}
    for stage in reversed(op.stages):
        if stage.name not in boxes:
            continue
        ranges: dict[affine.Term, affine.Interval] = {a.name: (0, a.extent - 1) for a in stage.reduce_axes}
        ranges |= {a.name: (r[0], r[-1]) for a, r in zip(stage.axes, boxes[stage.name], strict=True)}
        for load in loads(stage.body):
            pairs = zip(load.indices, op.tensors[load.tensor].shape, strict=True)
            read = tuple(_clamped(affine.bounds(index, ranges), extent) for index, extent in pairs)
            boxes[load.tensor] = tuple(map(_hull, read, boxes.get(load.tensor, read)))
    return boxes


def _clamped(interval: affine.Interval, extent: int) -> range:
    """Clamp an interval of indices to a tensor's extent.

    Indices outside a tensor occur only under a false guard, where the value that is read does not matter.
    """
    first, last = (min(max(end, 0), extent - 1) for end in interval)
    return range(first, last + 1)


def _hull(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop))


def _crop_stage(stage: Stage, boxes: Mapping[str, Box]) -> Stage:
    box = dict(zip((axis.name for axis in stage.axes), boxes[stage.name], strict=True))

    def shift(expr: Expr) -> Expr:
        match expr:
            case Var(name) if name in box:
                return _plus(expr, box[name].start)
            case Load(tensor, indices):
                pairs = zip(indices, boxes[tensor], strict=True)
                return replace(expr, indices=tuple(_plus(shift(index), -r.start) for index, r in pairs))
        return map_operands(expr, shift)

    axes = tuple(Axis(name, len(indices)) for name, indices in box.items())
    return replace(stage, axes=axes, body=shift(stage.body))


def _plus(index: Expr, offset: int) -> Expr:
    return Binary("add", index, Const(offset, INDEX), INDEX) if offset else index
