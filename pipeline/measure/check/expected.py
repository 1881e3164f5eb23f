"""Compares an output with the reference's error bounds, one cache-sized chunk at a time."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import EllipsisType

import numpy as np

from pipeline.base.dtypes import computed_in, integer_range, is_float, numpy_dtype
from pipeline.language.reference import Bounded
from pipeline.language.reference.cropping import Box, slices
from pipeline.language.reference.values import Array
from pipeline.measure.check.guard_zones import bits_of

_CHUNK_ELEMENTS = 1 << 17


def chunks(shape: tuple[int, ...]) -> Iterator[Box]:
    """Yield small contiguous regions that tile `shape` in row-major order, for cache-sized processing."""
    steps = [max(_CHUNK_ELEMENTS // (math.prod(shape[d + 1 :]) or 1), 1) for d in range(len(shape))]
    return boxes(shape, steps)


def boxes(shape: tuple[int, ...], sizes: Iterable[int]) -> Iterator[Box]:
    """Yield the rectangular regions of these `sizes` that tile `shape`, each as a range for every axis."""
    pieces = [
        [range(start, min(start + size, extent)) for start in range(0, extent, size)]
        for extent, size in zip(shape, sizes, strict=True)
    ]
    return itertools.product(*pieces)


def view(array: Array, box: Box) -> Array:
    """Return a view of a region of the array. Unlike slicing, this gives an array for a scalar too."""
    index: tuple[slice | EllipsisType, ...] = (*slices(box), ...)
    return array[index]


@dataclass(frozen=True)
class Expected:
    """The least and the greatest correct value of each output element. Both are NaN where NaN is required."""

    lower: Array
    upper: Array
    unconstrained: Array | None  # marks float elements that may hold anything but poison
    informative: float  # the fraction of elements that have finite bounds

    @staticmethod
    def of(reference: Bounded, dtype: str) -> "Expected":
        value = reference.value
        radius = np.broadcast_to(reference.error, value.shape)
        unbounded = np.isinf(radius)
        informative = np.count_nonzero(np.isfinite(value) & ~unbounded) / value.size if value.size else 1.0
        if not is_float(dtype):
            least, greatest = (np.asarray(end, computed_in(dtype)) for end in integer_range(dtype))
            slack = np.where(unbounded, 0, radius).astype(np.int64).astype(least.dtype)
            lower = np.where(unbounded, least, value - slack)
            return Expected(lower, np.where(unbounded, greatest, value + slack), None, informative)
        with np.errstate(all="ignore"):  # rounding is monotonic, so rounded ends enclose the rounded value
            ends = [np.asarray(value + sign * radius).astype(numpy_dtype(dtype)) for sign in (-1, 1)]
        lower, upper = (end.astype(computed_in(dtype), copy=False) for end in ends)
        return Expected(lower, upper, np.asarray(unbounded) if unbounded.any() else None, informative)

    def select(self, pick: Callable[[Array], Array]) -> "Expected":
        """Return the bounds of the elements that `pick` takes from an array."""
        unconstrained = None if self.unconstrained is None else pick(self.unconstrained)
        return Expected(pick(self.lower), pick(self.upper), unconstrained, self.informative)

    def accepts(self, output: Array, poison: int) -> Array:
        """Return a mask of the correct elements of `output`. `poison` is an unwritten element's bits."""
        # A bool is compared as a byte, because a conversion would turn poison into True.
        values = bits_of(output) if output.dtype == bool else output.astype(self.lower.dtype, copy=False)
        correct = np.asarray((values >= self.lower) & (values <= self.upper))
        if values.dtype.kind != "f" or (self.unconstrained is None and correct.all()):
            return correct
        correct |= np.isnan(self.lower) & np.isnan(values)
        if self.unconstrained is not None:
            correct |= self.unconstrained
        return np.asarray(correct & (bits_of(output) != poison))


def compare(name: str, output: Array, poison: int, parts: Iterable[tuple[Box, Expected]]) -> str | None:
    """Compare regions of an output with their bounds. Describe the first wrong element, or return None.

    `poison` is the bit pattern of an element that the kernel has not written.
    """
    first, wrong, compared = None, 0, 0
    for box, expected in parts:
        part = view(output, box)
        correct = expected.accepts(part, poison)
        compared += correct.size
        if not correct.all():
            wrong += int(np.count_nonzero(~correct))
            offset = np.unravel_index(correct.argmin(), correct.shape)
            index = ", ".join(str(indices[at]) for indices, at in zip(box, offset, strict=True)) or "()"
            low, high = str(expected.lower[offset]), str(expected.upper[offset])
            wanted = low if low == high else f"between {low} and {high}"
            value = part.astype(expected.lower.dtype)[offset]
            found = "was not written" if bits_of(part)[offset] == poison else f"is {value!s}, not {wanted}"
            first = first or f"{name}[{index}] {found}"
    scope = "" if compared == output.size else " sampled"
    return first and f"{first} ({wrong:,} of {compared:,}{scope} are wrong)"
