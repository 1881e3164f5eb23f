"""Test cases for a kernel. A case is one set of inputs, with the bounds of the correct outputs."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Protocol

import numpy as np

from pipeline.base.integers import ceil_div
from pipeline.language import Input, Operator
from pipeline.language.reference import bounded_reference
from pipeline.language.reference.cropping import Box, crop
from pipeline.language.reference.independent_axes import IndependentAxis, with_extents
from pipeline.language.reference.tolerance import Tolerance
from pipeline.language.reference.values import Array
from pipeline.measure.check.expected import Expected, boxes, chunks, compare, view
from pipeline.measure.check.guard_zones import bits_of

Draw = Callable[[Input], Array]

SAMPLES = 4  # the number of regions of each output that a sampled case checks


class Case(Protocol):
    @property
    def informative(self) -> float:
        """The fraction of output elements that this test case can check, in the output where it is least.

        An element can be checked if the reference gives it finite bounds.
        """

    def input_values(self, name: str, box: Box) -> Array: ...

    def problem(self, name: str, output: Array, poison: int, exhaustive: bool) -> str | None:
        """Compare the kernel's output `name` with the reference. Return an error message, or None.

        `poison` is the bit pattern that marks unwritten elements. Without `exhaustive`, a sample may be
        compared.
        """


class _Repetition:
    """Maps each index of a long axis to its test data, which repeats `period` distinct slices.

    `period` is a power of two. Each repetition is rotated by its own random amount. A kernel that reads at a
    wrong index therefore gets different data, even if the index is wrong by a multiple of `period`.
    """

    def __init__(self, extent: int, period: int, rng: np.random.Generator) -> None:
        count = ceil_div(extent, period)
        self._rotations = rng.choice(period, count, replace=count > period)
        self._mask = period - 1

    def __call__(self, indices: range) -> range | Array:
        """Map each of the `indices` to its slice of the test data. Consecutive results are a range."""
        shift = self._mask.bit_length()
        first = (indices.start + int(self._rotations[indices.start >> shift])) & self._mask
        if indices.start >> shift == indices[-1] >> shift and first + len(indices) <= self._mask + 1:
            return range(first, first + len(indices))
        positions = np.arange(indices.start, indices.stop)
        rotated: Array = (positions + self._rotations[positions >> shift]) & self._mask
        return rotated


class CompleteCase:
    """A test case that has the lowest and highest correct value of every output element.

    Along each axis in `periods`, the inputs repeat that many distinct slices. The outputs then repeat in the
    same pattern, so only the distinct slices are computed and stored.
    """

    def __init__(
        self,
        op: Operator,
        periods: Mapping[IndependentAxis, int],
        draw: Draw,
        rng: np.random.Generator,
        tolerances: Mapping[str, Tolerance],
    ) -> None:
        distinct = with_extents(op, periods)
        self._inputs = {tensor.name: draw(tensor) for tensor in distinct.inputs}
        references = bounded_reference(distinct, list(self._inputs.values()), tolerances)
        self._expected = {
            name: Expected.of(reference, op.tensors[name].dtype)
            for name, reference in zip(op.outputs, references, strict=True)
        }
        patterns = {axis: _Repetition(axis.extent, period, rng) for axis, period in periods.items()}
        self._repetitions = {dim: pattern for axis, pattern in patterns.items() for dim in axis.dimensions}
        self.informative = min(expected.informative for expected in self._expected.values())

    def input_values(self, name: str, box: Box) -> Array:
        return self._expand(name, box, self._inputs[name])

    def problem(self, name: str, output: Array, poison: int, exhaustive: bool) -> str | None:
        expected = self._expected[name]
        parts = ((box, expected.select(partial(self._expand, name, box))) for box in chunks(output.shape))
        return compare(name, output, poison, parts)

    def _expand(self, name: str, box: Box, distinct: Array) -> Array:
        """Return the region `box` of the tensor `name`, built by repeating its `distinct` slices."""
        wanted = [
            self._repetitions[name, d](indices) if (name, d) in self._repetitions else indices
            for d, indices in enumerate(box)
        ]
        pairs = zip(wanted, distinct.shape, strict=True)
        part = view(distinct, tuple(each if isinstance(each, range) else range(n) for each, n in pairs))
        for d, positions in enumerate(wanted):
            if isinstance(positions, range):
                continue
            # `take` beats indexing, but it first copies the whole of a source that is not contiguous.
            index: tuple[slice | Array, ...] = (*[slice(None)] * d, positions)
            part = part.take(positions, d) if part.flags.c_contiguous else part[index]
        return part


class SampledCase:
    """A test case whose reference is computed for only a few rectangular regions (boxes) of each output.

    An exhaustive comparison computes the rest on demand, in boxes of the `sweep_shapes`.
    """

    def __init__(
        self,
        op: Operator,
        box_shapes: Mapping[str, tuple[int, ...]],
        sweep_shapes: Mapping[str, tuple[int, ...]],
        draw: Draw,
        rng: np.random.Generator,
        tolerances: Mapping[str, Tolerance],
    ) -> None:
        self._op, self._sweep_shapes, self._tolerances = op, sweep_shapes, tolerances
        self._inputs = {tensor.name: draw(tensor) for tensor in op.inputs}
        self._samples = {
            name: [self._evaluate(name, box) for box in _sample_boxes(op.tensors[name].shape, sizes, rng)]
            for name, sizes in box_shapes.items()
        }
        self.informative = min(
            sum(expected.informative for _, expected in samples) / len(samples)
            for samples in self._samples.values()
        )

    def input_values(self, name: str, box: Box) -> Array:
        return view(self._inputs[name], box)

    def problem(self, name: str, output: Array, poison: int, exhaustive: bool) -> str | None:
        if problem := compare(name, output, poison, self._samples[name]):
            return problem
        every_box = boxes(output.shape, self._sweep_shapes[name])
        for box in every_box if exhaustive else _first_poisoned(output, poison):
            if problem := compare(name, output, poison, [self._evaluate(name, box)]):
                return problem
        return None

    def _evaluate(self, name: str, box: Box) -> tuple[Box, Expected]:
        cropped, kept = crop(self._op, name, box)
        inputs = [self.input_values(tensor.name, kept[tensor.name]) for tensor in cropped.inputs]
        [reference] = bounded_reference(cropped, inputs, self._tolerances)
        return box, Expected.of(reference, self._op.tensors[name].dtype)


def _sample_boxes(shape: tuple[int, ...], sizes: tuple[int, ...], rng: np.random.Generator) -> list[Box]:
    """Choose the regions of an output to check: two opposite corners, and a few random places."""
    last = np.subtract(shape, sizes, dtype=np.int64)
    corners = [0 * last, last, *(rng.integers(last + 1) for _ in range(SAMPLES - 2))]
    found = (tuple(range(at, at + size) for at, size in zip(c, sizes, strict=True)) for c in corners)
    return list(dict.fromkeys(found))


def _first_poisoned(output: Array, poison: int) -> Iterator[Box]:
    """Yield the position of the first output element that still has its initial bits, `poison`, if any.

    The kernel has probably not written that element. An integer result may equal the poison by chance,
    though, so the caller compares the element with the reference.
    """
    for box in chunks(output.shape):
        poisoned = np.asarray(bits_of(view(output, box)) == poison)
        if poisoned.any():
            offset = np.unravel_index(poisoned.argmax(), poisoned.shape)
            yield tuple(indices[at : at + 1] for indices, at in zip(box, offset, strict=True))
            return
