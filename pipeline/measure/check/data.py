"""Generates the inputs that kernels are checked and timed on, within each input's `range`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from pipeline.base.dtypes import BITS, BOOL, integer_range, is_float, numpy_dtype
from pipeline.base.expr import Const
from pipeline.language import Input, Operator
from pipeline.language.operator import array_shape
from pipeline.language.reference.values import Array
from pipeline.language.typical import middle

_EXACT_SUM = 1 << 23  # float32 adds whole numbers exactly up to twice this
_LONG_SUM = 1 << 16  # in a longer sum, a square root can hide the loss of one small term
_EMPTY_ROW_WEIGHT = 0.13  # an eighth of the exponential distribution lies below this
_BATCH = 1 << 16  # values generated at a time, which keeps the float64 temporaries in cache


def random_values(tensor: Input, rng: np.random.Generator, signed: bool) -> Array:
    """Return random data for an input, within its `range` if it has one.

    Without a range, floats lie between -1 and 1, and integers have every magnitude but are never 0.
    """
    if tensor.offsets:
        return _row_pointers(tensor, rng)
    values = _in_batches(tensor, lambda batch: _random_batch(batch, rng, signed))
    return _centred(values, tensor) if _is_length(tensor) else values


def _is_length(tensor: Input) -> bool:
    return tensor.is_length and bool(tensor.range) and not is_float(tensor.dtype)


def _centred(lengths: Array, tensor: Input) -> Array:
    """Adjust random sequence lengths so that their mean is the middle of the input's range.

    The second half mirrors the first, so the amount of work that is timed does not depend on the seed.
    """
    assert tensor.range
    flat, half = lengths.reshape(-1), lengths.size // 2
    flat[half : 2 * half] = int(tensor.range[0] + tensor.range[1]) - 1 - flat[:half].astype(object)
    flat[2 * half :] = middle(tensor)
    return lengths


def _row_pointers(tensor: Input, rng: np.random.Generator) -> Array:
    """Return random row offsets for a sparse (CSR) matrix. About one row in eight is empty."""
    assert isinstance(tensor.offsets, Const)
    *batch, count = array_shape(tensor)
    pointers = np.zeros((*batch, count), numpy_dtype(tensor.dtype))
    if count > 1 and pointers.size:
        weights = rng.exponential(size=(*batch, count - 1))
        weights[(weights < _EMPTY_ROW_WEIGHT) & (weights < weights.max(-1, keepdims=True))] = 0
        if count > 3:
            np.put_along_axis(weights, weights.argmin(-1, keepdims=True), 0, -1)
        sums = weights.cumsum(-1)
        pointers[..., 1:] = np.rint(sums / sums[..., -1:] * tensor.offsets.value)
    return pointers


def _in_batches(tensor: Input, generate: Callable[[Input], Array]) -> Array:
    values = np.empty(math.prod(array_shape(tensor)), numpy_dtype(tensor.dtype))
    for start in range(0, values.size, _BATCH):
        batch = values[start : start + _BATCH]
        batch[...] = generate(replace(tensor, shape=batch.shape))
    return values.reshape(array_shape(tensor))


def _random_batch(tensor: Input, rng: np.random.Generator, signed: bool) -> Array:
    dtype = numpy_dtype(tensor.dtype)
    if is_float(tensor.dtype):
        low, high = tensor.range or (-1.0 if signed else 0.0, 1.0)
        share = rng.random(tensor.shape)
        values = np.asarray(low * (1 - share) + high * share).astype(dtype)
        rounded = values.astype(np.float64)
        values[(rounded < low) | (rounded >= high)] = low / 2 + high / 2
        return values
    if tensor.range or tensor.dtype == BOOL:
        low, high = tensor.range or (0, 2)
        return np.asarray(rng.integers(int(low), int(high), tensor.shape, dtype))
    least, greatest = integer_range(tensor.dtype)
    values = np.asarray(rng.integers(least if signed else 0, greatest, tensor.shape, dtype, endpoint=True))
    values >>= rng.integers(0, BITS[tensor.dtype] - 7, tensor.shape, dtype)
    values[values == 0] = 1
    return values


def small_values(tensor: Input, rng: np.random.Generator, signed: bool, size: int) -> Array:
    """Return small nonzero whole numbers for an input, so that sums are exact and every term counts.

    Their magnitude is at most `size`. If the input has a range, they are the whole numbers nearest to 0 in
    it, or halves, quarters and so on if the range is narrow.
    """
    if tensor.dtype == BOOL or tensor.offsets:
        return random_values(tensor, rng, signed)
    if _is_length(
        tensor
    ):  # Lengths cover their whole range, and favour its ends. A single one is the largest.
        assert tensor.range
        lengths = _in_batches(tensor, lambda batch: _random_batch(batch, rng, signed))
        lengths.flat[1::4], lengths.flat[::4] = tensor.range[0], tensor.range[1] - 1
        return lengths
    low, high = tensor.range or (-size if signed and not tensor.dtype.startswith("u") else 0, size + 1)
    steps = [2.0**-power for power in range(9)] if tensor.range and is_float(tensor.dtype) else [1]
    for step in steps if max(-low, high) < 2**52 else []:
        first, last = math.ceil(low / step), math.ceil(high / step) - 1
        centre = min(max(0, first), last)
        multiples = range(max(first, centre - size), min(last, centre + size) + 1)
        choices = np.array([multiple * step for multiple in multiples if multiple], numpy_dtype(tensor.dtype))
        choices = choices[[low <= float(choice) < high for choice in choices]]
        if len(choices) >= (1 if step == steps[-1] else 2):
            return _in_batches(tensor, partial(_choose_batch, choices, rng))
    return random_values(tensor, rng, signed)


def _choose_batch(choices: Array, rng: np.random.Generator, tensor: Input) -> Array:
    return choices.take(rng.integers(0, len(choices), tensor.shape, np.uint8))


def small_sizes(op: Operator) -> list[int]:
    """Return the largest input magnitude for each test that runs the kernel on small integers.

    The first magnitude is the largest that keeps the longest sum exact. A run with magnitude 1 follows for
    very long sums and for products, where larger values would hide a lost term.
    """
    terms = [stage.iterations // math.prod(stage.shape) for stage in op.stages if stage.combiner == "sum"]
    longest = max(terms, default=1)
    size = 3 if longest * 5 < _EXACT_SUM else 2 if longest * 2 <= _EXACT_SUM else 1
    has_product = any(stage.combiner == "prod" for stage in op.stages)
    return [size, 1] if size > 1 and (longest > _LONG_SUM or has_product) else [size]
