"""Evaluates stages one tile at a time, so that memory does not grow with the length of a reduction."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from operator import add

import numpy as np

from pipeline.base.dtypes import INDEX, is_float
from pipeline.base.expr import Checked, Const, Expr, Load, Var, conjunction, map_operands, variables
from pipeline.language.contraction import in_cheapest_order
from pipeline.language.demand import add_filters
from pipeline.language.linear import Sweep, linearized
from pipeline.language.operator import Operator, Stage, array_shape, has_empty_tensor, identity
from pipeline.language.padding import counted_terms
from pipeline.language.positions import finds_extreme
from pipeline.language.ragged import Bound, data_bounds
from pipeline.language.reference.envelope import envelope, suits_envelope
from pipeline.language.reference.pointwise import Evaluator, Tile, tiles
from pipeline.language.reference.positions import bound_position
from pipeline.language.reference.ragged import row_groups
from pipeline.language.reference.rounding import UNIT, Bounded, settle
from pipeline.language.reference.sums import (
    REGROUPED_FROM,
    Contraction,
    Sum,
    add_terms,
    bound_product,
    contract,
    contraction,
)
from pipeline.language.reference.sweeps import LINEAR_FROM, evaluate_sweep
from pipeline.language.reference.tolerance import EXACT, Tolerance, widened
from pipeline.language.reference.values import Array, held_as
from pipeline.language.structure import substituted

_POINTS = 1 << 15  # the size of a tile, chosen so that its temporaries stay in cache
_ENVELOPE_POINTS = 1 << 17  # the size of a tile under an envelope, which has fewer temporaries
_MATRIX_POINTS = 1 << 19  # the size of a matrix for BLAS; small enough for exact sums of integer limbs


def reference(op: Operator, inputs: Sequence[Array]) -> list[Array]:
    """Compute the operator's outputs with NumPy, as float64 or exact integers.

    Raise KernelError for inputs on which a kernel would fail.
    """
    return [output.value for output in _run(op, inputs, bounded=False)]


def bounded_reference(
    op: Operator, inputs: Sequence[Array], tolerances: Mapping[str, Tolerance] = {}
) -> list[Bounded]:
    """Compute the operator's outputs with NumPy, each with the error bound that a correct kernel must meet.

    The bound does not include the final rounding of a half-precision output. It does include the errors that
    `tolerances` allows to some sums.
    """
    return _run(op, inputs, bounded=True, tolerances=tolerances)


def _run(
    op: Operator, inputs: Sequence[Array], bounded: bool, tolerances: Mapping[str, Tolerance] = {}
) -> list[Bounded]:
    """Evaluate all stages with NumPy, and return the outputs, with error bounds if `bounded` is set.

    An empty tensor is padded to its static shape, so that a load under a false guard finds an element.
    """
    if op.sizes:
        raise ValueError(f"'{op.name}' has run-time sizes. Choose their values with at_sizes.")
    tensors: dict[str, Bounded] = {}
    for tensor, array in zip(op.inputs, inputs, strict=True):
        if np.shape(array) != (shape := array_shape(tensor)):
            raise ValueError(f"'{tensor.name}' must have the shape {shape}, not {np.shape(array)}")
        held = np.zeros(tensor.shape) if 0 in shape else array
        tensors[tensor.name] = Bounded(np.asarray(held, held_as(tensor.dtype)))
    op = in_cheapest_order(op, REGROUPED_FROM)
    stages = {stage.name: stage for stage in linearized(add_filters(op), LINEAR_FROM).stages}
    if has_empty_tensor(op):
        stages = {name: replace(x, body=_without_empty_gathers(x.body, op)) for name, x in stages.items()}
    with np.errstate(all="ignore"):
        for stage in stages.values():
            if isinstance(stage, Sweep):
                tensors[stage.name] = evaluate_sweep(stage, tensors, bounded)
            else:
                counted, is_position = counted_terms(stage, stages), bounded and finds_extreme(stage, stages)
                tolerance = tolerances.get(stage.name, EXACT)
                evaluator = _StageEvaluator(stage, tensors, bounded, counted, is_position, tolerance)
                tensors[stage.name] = evaluator.result(data_bounds(stage, op.tensors | stages))
    return [_cropped(tensors[name], array_shape(stages[name])) for name in op.outputs]


def _without_empty_gathers(expr: Expr, op: Operator) -> Expr:
    """Make each gather from an empty dimension fail, although that dimension is held with one element."""
    expr = map_operands(expr, lambda operand: _without_empty_gathers(operand, op))
    if not isinstance(expr, Load) or expr.tensor not in op.tensors:
        return expr
    pairs = zip(expr.indices, array_shape(op.tensors[expr.tensor]), strict=True)
    return replace(
        expr, indices=tuple(Checked(x.a, 0) if isinstance(x, Checked) and not n else x for x, n in pairs)
    )


def _cropped(tensor: Bounded, shape: tuple[int, ...]) -> Bounded:
    return tensor.map(lambda array: array[tuple(map(slice, shape))]) if 0 in shape else tensor


def _broadcast(array: Array, tile: Tile) -> Array:
    return np.broadcast_to(array, [len(values) for values in tile.values()])


class _StageEvaluator:
    def __init__(
        self,
        stage: Stage,
        tensors: Mapping[str, Bounded],
        bounded: bool,
        counted: Sequence[Expr] = (),
        is_position: bool = False,
        tolerance: Tolerance = EXACT,
    ) -> None:
        self.stage = stage
        self.counted = list(counted)  # the conditions under which a term is no padding
        self.finds_extreme = is_position
        self.tolerance = tolerance
        self.largest_size = 0.0  # of the sums so far: see `Sum.size`
        self.tensors = tensors
        self.bounded = bounded
        self.dtype = stage.body.dtype
        self.extents = {axis.name: axis.extent for axis in stage.axes + stage.reduce_axes}
        self.reduced = tuple(range(len(stage.axes), len(self.extents)))
        self.count = math.prod(axis.extent for axis in stage.reduce_axes)
        self.enveloped = bounded and suits_envelope(stage, tensors)

    def result(self, bounds: Sequence[Bound] = ()) -> Bounded:
        value = np.empty(self.stage.shape, held_as(self.dtype))
        if any(axis.limit == Const(0, INDEX) for axis in self.stage.axes + self.stage.reduce_axes):
            value[...] = identity(self.stage.combiner or "sum", self.dtype).value
            return Bounded(value)
        reduced = {Var(axis.name) for axis in self.stage.reduce_axes}
        if bounds := [bound for bound in bounds if bound.position in reduced]:
            return self.ragged_result(bounds, value)
        radius = None
        for region, part in self.regions(self.blas_contraction()):
            value[region] = part.value
            if part.radius is not None:
                radius = np.zeros(value.shape) if radius is None else radius
                radius[region] = part.radius
        if error := self.tolerance.result_error:
            return widened(Bounded(value, radius), self.largest_size, self.count, error, self.dtype)
        return Bounded(value, radius)

    def ragged_result(self, bounds: Sequence[Bound], value: Array) -> Bounded:
        """Evaluate a reduction with data-dependent bounds into `value`, grouping its rows by length."""
        value[...], radius = identity(self.stage.combiner or "", self.dtype).value, np.zeros(value.shape)

        def evaluate(ends: Stage) -> Bounded:
            return _StageEvaluator(ends, self.tensors, self.bounded).result()

        for group in row_groups(self.stage, bounds[0], evaluate):
            moved = partial(substituted, values=group.point)
            rest = [Bound(x.position, moved(x.end), x.place, tuple(map(moved, x.guards))) for x in bounds[1:]]
            tensors, counted = {**self.tensors, **group.tables}, list(map(moved, self.counted))
            part = _StageEvaluator(
                group.stage, tensors, self.bounded, counted, self.finds_extreme, self.tolerance
            ).result(rest)
            group.store(part.value, value)
            if part.radius is not None:
                group.store(part.radius, radius)
        return Bounded(value, radius if radius.any() else None)

    def blas_contraction(self) -> Contraction | None:
        """Factor the stage's term for a BLAS matrix product, or return None if that would not help.

        It does not help if a computed factor spans every axis, as in a squared distance, because that factor
        is as large as the whole sum.
        """
        found = contraction(self.stage)
        if found and self.enveloped:
            axes = variables(self.stage.body)
            computed = (side for side in (found.left, found.right) if not isinstance(side, Load))
            if any(variables(side) == axes for side in computed):
                return None
        return found

    def regions(self, sides: Contraction | None) -> Iterator[tuple[tuple[slice, ...], Bounded]]:
        spatial = [axis.name for axis in self.stage.axes]
        if sides:
            summed = {axis.name for axis in self.stage.reduce_axes}
            matrices = [variables(side) | summed for side in (sides.left, sides.right)]
            boxes = tiles(self.extents, [spatial, *matrices], _MATRIX_POINTS)
        else:
            boxes = tiles(self.extents, [self.extents], _ENVELOPE_POINTS if self.enveloped else _POINTS)
        for ranges, group in groupby(boxes, key=lambda tile: [tile[name] for name in spatial]):
            region = tuple(slice(values.start, values.stop) for values in ranges)
            yield region, self.combine(group, sides)

    def combine(self, group: Iterable[Tile], sides: Contraction | None) -> Bounded:
        match self.stage.combiner:
            case None:
                return self.evaluator(next(iter(group))).evaluate(self.stage.body)
            case "sum":
                total = reduce(add, (self.sum(tile, sides) for tile in group))
                self.largest_size = max(self.largest_size, float(np.max(total.size)))
                return total.bound(self.count, self.dtype) if self.bounded else Bounded(total.value)
            case "prod":
                return self.product(group)
            case _ if self.finds_extreme:
                return bound_position(self.stage, map(self.evaluator, group))
            case combiner:
                parts = (self.extreme(combiner, tile) for tile in group)
                return reduce(lambda a, b: self.evaluator({}).apply(combiner, (a, b), self.dtype), parts)

    def evaluator(self, tile: Tile) -> Evaluator:
        return Evaluator(self.tensors, tile, self.bounded)

    def terms(self, tile: Tile) -> Bounded:
        evaluator = self.evaluator(tile)
        terms = evaluator.evaluate(self.stage.body).map(lambda array: _broadcast(array, tile))
        if not self.counted:
            return terms
        counts = evaluator.unchecked(conjunction(self.counted))
        return terms.map(lambda array: np.where(counts, array, 0))

    def sum(self, tile: Tile, sides: Contraction | None) -> Sum:
        if sides:
            product = contract(sides, self.evaluator(tile), self.stage, self.tolerance.operand_bits)
            return product or self.sum_termwise(tile)
        return self.sum_of_terms(tile).inexact(self.tolerance.product_error)

    def sum_of_terms(self, tile: Tile) -> Sum:
        found = envelope(self.stage.body, self.evaluator(tile)) if self.enveloped else None
        # Skip the envelope if its looser size bound would lose the proof that the sum is exact.
        if found and not 0 < found.grid < found.size * self.count * UNIT[self.dtype]:
            terms = _broadcast(found.value, tile)
            count = math.prod(terms.shape[dimension] for dimension in self.reduced)
            return Sum(terms.sum(self.reduced), count * found.size, count * found.radius, found.grid)
        return add_terms(self.terms(tile), self.reduced, self.bounded)

    def sum_termwise(self, tile: Tile) -> Sum:
        """Sum one tile's terms without BLAS, halving its longest reduction axis until pieces are small."""
        name = max((axis.name for axis in self.stage.reduce_axes), key=lambda name: len(tile[name]))
        values = tile[name]
        if len(values) == 1 or math.prod(map(len, tile.values())) <= _POINTS:
            return self.sum(tile, None)
        middle = len(values) // 2
        first, second = ({**tile, name: half} for half in (values[:middle], values[middle:]))
        return self.sum_termwise(first) + self.sum_termwise(second)

    def extreme(self, combiner: str, tile: Tile) -> Bounded:
        function = np.max if combiner == "max" else np.min
        if self.enveloped and (found := envelope(self.stage.body, self.evaluator(tile))):
            return settle(function(_broadcast(found.value, tile), self.reduced), found.radius, self.dtype)
        terms = self.terms(tile)
        value = np.asarray(function(terms.value, self.reduced))
        if terms.radius is None:
            return Bounded(value)
        radius = terms.radius.max(self.reduced)
        if is_float(self.dtype):  # the error of a term that cannot be the extreme does not matter
            low, high = (function(terms.value + sign * terms.radius, self.reduced) for sign in (-1, 1))
            tighter = np.isfinite(radius) & np.isfinite(value)
            radius = np.where(tighter, np.maximum(high - value, value - low), radius)
        return settle(value, radius, self.dtype)

    def product(self, group: Iterable[Tile]) -> Bounded:
        value, outer, peak = np.ones((), held_as(self.dtype)), np.ones(()), np.ones(())
        inexact = np.asarray(False)
        for terms in map(self.terms, group):
            value = value * terms.value.prod(self.reduced, value.dtype)
            sizes = np.abs(terms.value) + terms.error
            outer = outer * sizes.prod(self.reduced)
            peak = peak * np.maximum(sizes, 1).prod(self.reduced)  # an upper bound on any partial product
            if terms.radius is not None:
                inexact = inexact | terms.radius.any(self.reduced)
        if not self.bounded or not is_float(self.dtype):
            return (
                settle(value, np.where(inexact, np.inf, 0), self.dtype) if inexact.any() else Bounded(value)
            )
        return bound_product(value, outer, peak, self.count, self.dtype)
