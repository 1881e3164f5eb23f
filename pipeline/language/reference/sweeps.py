"""Evaluates scatters and running reductions in linear time, with the error bounds of ordinary reductions.

Each kind of sweep gives a `Fold`, which combines one value for each term into one for each element. The
bounds are built from folds of the terms, of their magnitudes and of their radii.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pipeline.base.dtypes import is_float
from pipeline.language.linear import KeyedScan, Scan, Scatter, Sweep
from pipeline.language.operator import identity
from pipeline.language.reference.pointwise import Evaluator
from pipeline.language.reference.rounding import Bounded, magnitude, settle
from pipeline.language.reference.sums import Sum, bound_product, common_grid
from pipeline.language.reference.values import Array

Fold = Callable[[np.ufunc, Array, Any], Array]  # takes the operation, the terms and the identity

# A stage with fewer iterations is evaluated as written, which also checks how its formula was recognised.
LINEAR_FROM = 1 << 20
_OPERATIONS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def evaluate_sweep(sweep: Sweep, tensors: Mapping[str, Bounded], bounded: bool) -> Bounded:
    tile = {axis.name: range(axis.extent) for axis in sweep.batch_axes + sweep.reduce_axes}
    points = _Points(sweep, Evaluator(tensors, tile, bounded))
    if isinstance(sweep, Scatter):
        return _scatter(sweep, points)
    assert isinstance(sweep, Scan)
    terms = points.spread(points.evaluator.evaluate(sweep.body))
    if not isinstance(sweep, KeyedScan):
        return _combine(sweep, terms, points.arranged(_accumulate), bounded)
    guard = points.evaluator.evaluate(sweep.guard).value
    key = points.spread(points.evaluator.evaluate(sweep.key, (guard,)))
    lookup = points.spread(points.evaluator.evaluate(sweep.lookup))
    fold = _keyed_fold(key.value, lookup.value, -1 if sweep.exclusive else 1)
    result = _combine(sweep, terms, points.arranged(fold), bounded)
    certain = key.radius is None and lookup.radius is None
    return result if certain else Bounded(result.value, np.full(sweep.shape, np.inf))


class _Points:
    """The iteration space of a scatter or a scan. An array over it has one dimension for each loop."""

    def __init__(self, sweep: Sweep, evaluator: Evaluator) -> None:
        self.sweep, self.evaluator = sweep, evaluator
        self.shape = tuple(map(len, evaluator.tile.values()))

    def spread(self, values: Bounded) -> Bounded:
        return values.map(lambda array: np.broadcast_to(array, self.shape))

    def arranged(self, fold: Fold) -> Fold:
        """Wrap a scan function so that each iteration's result lands at that iteration's output index."""
        indices = tuple(self.evaluator.evaluate(index).value for index in self.sweep.indices)

        def arranged_fold(operation: np.ufunc, terms: Array, start: Any) -> Array:
            result = np.empty(self.sweep.shape, terms.dtype)
            result[indices] = fold(operation, terms, start)
            return result

        return arranged_fold


def _accumulate(operation: np.ufunc, terms: Array, start: Any) -> Array:
    return operation.accumulate(terms, -1, terms.dtype)


def _keyed_fold(keys: Array, lookups: Array, step: int) -> Fold:
    """Return a function that scans by key: each result combines the terms so far whose key equals its lookup.

    With a `step` of 1 a position's own term is included, and with -1 it is not. The function works by sorting
    each row's terms and lookups together by key.
    """
    events = np.stack([keys, lookups][::step], -1).reshape(*keys.shape[:-1], -1)
    order = np.argsort(events, -1, kind="stable")
    events = np.take_along_axis(events, order, -1)

    def fold(operation: np.ufunc, terms: Array, start: Any) -> Array:
        values = np.stack([terms, np.full_like(terms, start)][::step], -1).reshape(events.shape)
        values = np.take_along_axis(values, order, -1)
        distance = 1
        while (same := events[..., distance:] == events[..., :-distance]).any():
            later = values[..., distance:]
            later[...] = np.where(same, operation(later, values[..., :-distance]), later)
            distance *= 2
        result = np.empty_like(values)
        np.put_along_axis(result, order, values, -1)
        return result[..., int(step > 0) :: 2]

    return fold


def _scatter(scatter: Scatter, points: _Points) -> Bounded:
    evaluator = points.evaluator
    guard = points.spread(evaluator.evaluate(scatter.guard))
    terms = points.spread(evaluator.evaluate(scatter.term, (guard.value,)))
    indices = [points.spread(evaluator.evaluate(index, (guard.value,))) for index in scatter.indices]
    places = np.ravel_multi_index([index.value[guard.value] for index in indices], scatter.shape)

    def fold(operation: np.ufunc, values: Array, start: Any) -> Array:
        result = np.full(math.prod(scatter.shape), start, values.dtype)
        operation.at(result, places, values)
        return result.reshape(scatter.shape)

    kept = terms.map(lambda array: array[guard.value])
    result = _combine(scatter, kept, fold, evaluator.bounded)
    reach = sum(index.error for index in indices)
    doubtful = np.asarray((guard.error > 0) | (guard.value & (reach > 0)))
    if not doubtful.any():
        return result
    # Rounding may move a doubtful term to a neighbouring element, or leave it out.
    sizes = (np.abs(terms.value, dtype=np.float64) + terms.error)[doubtful]
    sizes = sizes * (1 + 2.0**-10) if scatter.combiner == "sum" else np.full_like(sizes, np.inf)
    near = [index.map(lambda array: array[doubtful]) for index in indices]
    extra = np.zeros(scatter.shape)
    if max(np.max(index.error) for index in near) > 1:
        extra += sizes.sum()
    for steps in itertools.product(*((0,) if index.radius is None else (-1, 0, 1) for index in near)):
        moved = [index.value + step for index, step in zip(near, steps, strict=True)]
        np.add.at(extra.reshape(-1), np.ravel_multi_index(moved, scatter.shape, mode="clip"), sizes)
    return settle(result.value, result.error + extra, scatter.body.dtype)


def _combine(sweep: Sweep, terms: Bounded, fold: Fold, bounded: bool) -> Bounded:
    combiner, dtype = sweep.combiner or "", sweep.body.dtype
    value = fold(_OPERATIONS[combiner], terms.value, identity(combiner, dtype).value)
    if not bounded or not terms.value.size or (terms.radius is None and not is_float(dtype)):
        return Bounded(value)
    carried: Any = 0.0
    if terms.radius is not None:
        carried = fold(np.maximum if combiner in ("max", "min") else np.add, terms.radius, 0)
    if combiner in ("max", "min"):
        return settle(value, carried, dtype)
    if not is_float(dtype):
        return settle(value, carried if combiner == "sum" else np.where(carried > 0, np.inf, 0), dtype)
    counts = fold(np.add, np.ones(terms.value.shape), 0)
    if combiner == "sum":
        total = Sum(value, fold(np.add, magnitude(terms.value), 0), carried, common_grid(terms))
        return total.bound(counts, dtype)
    sizes = np.abs(terms.value) + terms.error
    outer, peak = fold(np.multiply, sizes, 1), fold(np.multiply, np.maximum(sizes, 1), 1)
    return bound_product(value, outer, peak, counts, dtype)
