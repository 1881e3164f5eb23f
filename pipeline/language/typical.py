"""Estimates the average trip counts of data-dependent loops, for cost models and for counting FLOPs.

The average is over the inputs that kernels are timed on: the user's own if there are any, and otherwise test
data, whose row pointers rise to their total and whose lengths are centred on the middle of their range.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

import numpy as np

from pipeline.base import affine
from pipeline.base.dtypes import INDEX, is_float
from pipeline.base.expr import Const, Expr, Var, loads, variables
from pipeline.language.demand import on_inputs
from pipeline.language.operator import Axis, Input, Operator, Size, Stage, size_ranges
from pipeline.language.ragged import Bound, Tensors, data_bounds, ranges_of, unchecked
from pipeline.language.reference.pointwise import Evaluator, tiles
from pipeline.language.reference.rounding import Bounded
from pipeline.language.reference.values import Array
from pipeline.language.structure import substituted

_MOST_ROWS = 1 << 24  # If an end has more values than this, the average is over the first of them.
_TILE_POINTS = 1 << 18


def typical_end(bound: Bound, stage: Stage, tensors: Tensors, sizes: Sequence[Size]) -> Fraction:
    """Estimate the mean value of `end` in a data-dependent bound `position < end`, over the stage's rows.

    Each value is first clamped to the range of `position`.
    """
    axes = stage.axes + stage.reduce_axes
    ranges = size_ranges(sizes) | {axis.name: (0, axis.extent - 1) for axis in axes}
    low, high = affine.bounds(bound.position, ranges)
    rows = tuple(axis for axis in axes if axis.name in variables(bound.end))
    end = on_inputs(unchecked(bound.end), tensors)
    inputs = tuple(dict.fromkeys(tensors[load.tensor] for load in loads(end))) if end else ()
    if end and (mean := _mean(end, rows, inputs, tuple(sizes), low, high + 1)) is not None:
        return mean
    return Fraction(high + 1, math.prod(axis.extent for axis in rows) if bound.pointers else 1)


@lru_cache(maxsize=256)
def _mean(
    end: Expr, rows: tuple[Axis, ...], inputs: tuple[Input, ...], sizes: tuple[Size, ...], low: int, high: int
) -> Fraction | None:
    typical = {size.name: Const(size.typical, INDEX) for size in sizes}

    def number(expr: Expr) -> int:
        return int(Evaluator({}, {}, bounded=False).unchecked(substituted(expr, typical)))

    arrays = {}
    for tensor in inputs:
        if tensor.sample:
            arrays[tensor.name] = (
                tensor.sample.array if tensor.sample.array.size else np.zeros(tensor.shape, int)
            )
        elif tensor.offsets and tensor.shape:
            pointers = max(number(tensor.limits[-1] or Const(tensor.shape[-1], INDEX)), 2)
            if pointers > _MOST_ROWS:  # Listing them would take more memory than an estimate is worth.
                return None
            steps = np.arange(pointers) * number(tensor.offsets) // (pointers - 1)
            arrays[tensor.name] = np.broadcast_to(steps, (*tensor.shape[:-1], pointers))
        elif tensor.range and not is_float(tensor.dtype):
            arrays[tensor.name] = np.broadcast_to(middle(tensor), tensor.shape)
        else:
            return None
    extents = {axis.name: max(min(number(axis.count), axis.extent), 1) for axis in rows}
    held = {name: Bounded(array) for name, array in arrays.items()}
    total = points = 0
    for tile in tiles(extents, [extents], _TILE_POINTS):
        values = Evaluator(held, tile, bounded=False).unchecked(substituted(end, typical))
        values = np.broadcast_to(np.clip(values, low, high), [len(each) for each in tile.values()])
        total, points = total + int(values.sum()), points + values.size
        if points >= _MOST_ROWS:
            break
    return Fraction(total, points)


def middle(tensor: Input) -> Array:
    """Return the midpoint of an input's value range. Test data for a length input is centred on it."""
    assert tensor.range
    return np.asarray(int(tensor.range[0] + tensor.range[1]) // 2, tensor.dtype)


def typical_counts(
    stage: Stage, tensors: Tensors, sizes: Sequence[Size], ends: Mapping[str, Expr] | None = None
) -> dict[str, Fraction]:
    """Return the mean trip count of each axis of the stage that has a data-dependent bound.

    `ends` gives further upper bounds, by axis name.
    """
    bounds = data_bounds(stage, tensors, sizes) + [
        Bound(Var(name), end) for name, end in (ends or {}).items()
    ]
    counts: dict[str, Fraction] = {}
    for bound in bounds:
        if isinstance(bound.position, Var):
            mean = typical_end(bound, stage, tensors, sizes)
            counts[bound.position.name] = min(mean, counts.get(bound.position.name, mean))
    return counts


def typical_iterations(op: Operator) -> int:
    """Return the total iteration count of all stages, taking each sparse (CSR) row at its mean length."""
    return sum(with_mean_rows(stage, op).iterations for stage in op.stages)


def with_mean_rows(stage: Stage, op: Operator) -> Stage:
    """Shorten each of the stage's loops over a sparse (CSR) row to the mean row length, for estimates.

    Other data-dependent loops keep their full extent, because all of their iterations may run.
    """
    names = {name for name, bound in ranges_of(stage).items() if bound.pointers}
    counts = typical_counts(stage, op.tensors, op.sizes) if names else {}
    return typical_stage(stage, {name: count for name, count in counts.items() if name in names})


def typical_stage(stage: Stage, counts: Mapping[str, Fraction]) -> Stage:
    """Return the stage with the named axes' extents replaced by `counts`. Use it only for cost estimates."""

    def shortened(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(replace(x, extent=max(math.ceil(counts.get(x.name, x.extent)), 1)) for x in axes)

    return (
        replace(stage, axes=shortened(stage.axes), reduce_axes=shortened(stage.reduce_axes))
        if counts
        else stage
    )
