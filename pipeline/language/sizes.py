"""Specialises an operator with run-time sizes: to one value of each size, or to narrower ranges."""

from collections.abc import Mapping
from dataclasses import replace

from pipeline.base.affine import Ranges
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Checked, Const, Expr, Load, Var, map_operands, variables, walk
from pipeline.language.data_ranges import infer_ranges
from pipeline.language.extents import extent_of
from pipeline.language.loader import declared_ranges
from pipeline.language.operator import Axis, Input, Operator, Size, Stage, size_ranges
from pipeline.language.symbolic import simplified


def at_sizes(op: Operator, values: Mapping[str, int] | None = None) -> Operator:
    """Specialise the operator to fixed values of its run-time sizes.

    An omitted size takes its typical value.
    """
    if not op.sizes:
        return op
    chosen = {size.name: (values or {}).get(size.name, size.typical) for size in op.sizes}
    static = narrowed(op, {name: (value, value) for name, value in chosen.items()})
    definition = {key: value for key, value in static.definition.items() if key != "dynamic"}
    return replace(static, definition=definition, sizes=())


def at_typical_sizes(op: Operator) -> Operator:
    """Fix each run-time size at its typical value, for cost models. The signature is unchanged."""
    return narrowed(op, {size.name: (size.typical, size.typical) for size in op.sizes})


def narrowed(op: Operator, ranges: Mapping[str, tuple[int, int]]) -> Operator:
    """Restrict the operator's run-time sizes to narrower `ranges`. Its signature is unchanged."""
    sizes = tuple(_narrowed_size(size, *ranges.get(size.name, (size.low, size.high))) for size in op.sizes)
    if not sizes:
        return op
    specialiser = _Specialiser(size_ranges(sizes))
    declared = declared_ranges(op, {size.name: size.high for size in sizes})
    inputs = [replace(specialiser.input(tensor), range=declared.get(tensor.name)) for tensor in op.inputs]
    if [size.typical for size in sizes] != [size.typical for size in op.sizes]:
        inputs = [replace(tensor, sample=None) for tensor in inputs]  # They have other shapes now.
    stages = tuple(map(specialiser.stage, op.stages))
    definition = {
        **op.definition,
        "shape": {**op.definition["shape"], **{size.name: size.typical for size in sizes}},
        "dynamic": {size.name: [size.low, size.high] for size in sizes},
    }
    return replace(
        op, inputs=infer_ranges(inputs, stages, sizes), stages=stages, definition=definition, sizes=sizes
    )


def _narrowed_size(size: Size, low: int, high: int) -> Size:
    if not size.low <= low <= high <= size.high:
        raise ValueError(f"[{low}, {high}] is not inside the range of {size}.")
    return Size(size.name, low, high, min(max(size.typical, low), high))


class _Specialiser:
    """Rewrites inputs and stages for narrower size ranges: tightens extents, and substitutes fixed sizes."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._fixed = {name: Const(low, INDEX) for name, (low, high) in ranges.items() if low == high}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def input(self, tensor: Input) -> Input:
        axes = [self._axis(Axis("", *pair)) for pair in zip(tensor.shape, tensor.limits, strict=True)]
        self._shapes[tensor.name] = shape = tuple(axis.extent for axis in axes)
        offsets = tensor.offsets and simplified(self._expr(tensor.offsets))
        return replace(tensor, shape=shape, limits=tuple(axis.limit for axis in axes), offsets=offsets)

    def stage(self, stage: Stage) -> Stage:
        axes, reduce_axes = (tuple(map(self._axis, group)) for group in (stage.axes, stage.reduce_axes))
        stage = replace(stage, axes=axes, reduce_axes=reduce_axes, body=self._expr(stage.body))
        self._shapes[stage.name] = stage.shape
        return stage

    def _axis(self, axis: Axis) -> Axis:
        if axis.limit is None:
            return axis
        extent, limit = extent_of(self._expr(axis.limit), self._ranges)
        return Axis(axis.name, min(extent, axis.extent), limit)

    def _expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Var):
            return self._fixed.get(expr.name, expr)
        expr = map_operands(expr, self._expr)
        if isinstance(expr, Load):
            pairs = zip(expr.indices, self._shapes[expr.tensor], strict=True)
            indices = tuple(Checked(i.a, extent) if isinstance(i, Checked) else i for i, extent in pairs)
            return replace(expr, indices=indices)
        is_index = all(node.dtype == INDEX and not isinstance(node, Load | Checked) for node in walk(expr))
        return simplified(expr) if is_index and not variables(expr) else expr
