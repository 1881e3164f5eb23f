"""Checks a compiled network end to end, against the NumPy reference of its unoptimised graph.

A kernel's error has a proven bound, but a network's has none that is useful: one changed rounding before a
quantisation moves the outputs by a percent. So outputs that miss a tight tolerance get a second test. The
reference runs again with noise of the size of rounding errors, which shows how far this network magnifies
them, and the outputs may differ by a small multiple of that. If the kernels have inexact steps
(`math=fast`), the operands of sums get noise of the size of those steps' errors.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pipeline.base.dtypes import is_float, numpy_dtype
from pipeline.graph.execute import by_reference, run_graph
from pipeline.graph.graph import Array, Graph, Value
from pipeline.language import Operator, at_sizes, flops
from pipeline.language.reference.cost import reference_cost

Sizes = Mapping[str, int]

# Both are relative: the tolerance to an output's largest magnitude, and the noise to each element.
_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_ROUNDING_NOISE = {"float64": 4e-15, "float32": 2e-6, "float16": 5e-4, "bfloat16": 4e-3}
# Several runs are made, because noise changes a borderline rounding in only some of them.
_NOISE_LEVELS = (1, 2, 4)
_NOISE_MARGIN = 4
_NOISE_PER_DECLARED_ERROR = 1 / 8  # A declared error bounds the worst element, and noise is the usual error.
_MEANINGLESS = 0.25  # If noise can explain a difference of this size, the check shows nothing.
_MOST_REFERENCE_COST = 1 << 27  # The reference takes a few seconds at this cost.


@dataclass(frozen=True)
class Agreement:
    """The result of comparing a network's outputs with the reference's.

    `error` is the largest `difference` of any output from the reference. `noise` is how far the reference's
    own outputs moved when noise was added.
    """

    passed: bool
    error: float
    noise: float = 0.0

    @property
    def conclusive(self) -> bool:
        return max(self.error, self.noise) < _MEANINGLESS


def sample_sizes(graph: Graph) -> list[Sizes]:
    """Return up to three sets of run-time sizes to test at: typical, intermediate and smallest nonzero."""
    typical = {size.name: size.typical for size in graph.sizes}
    smallest = {size.name: min(max(size.low, 1), size.high) for size in graph.sizes}
    between = {name: round(math.sqrt(typical[name] * smallest[name])) for name in typical}
    return _distinct([typical, between, smallest])


def checkable_sizes(graph: Graph) -> list[Sizes]:
    """Return the run-time sizes to check a network at: `sample_sizes`, halved while the check is slow."""
    samples = sample_sizes(graph)
    smallest = samples[-1]

    def reduced(sizes: Sizes) -> Sizes:
        reducible = [name for name in sizes if sizes[name] > smallest[name]]
        costs = (reference_cost(at_sizes(node.operator, sizes)) for node in graph.nodes)
        if not reducible or sum(costs) <= _MOST_REFERENCE_COST:
            return sizes
        name = max(reducible, key=lambda name: sizes[name] / max(smallest[name], 1))
        return reduced({**sizes, name: max(sizes[name] // 2, smallest[name])})

    return _distinct([reduced(sizes) for sizes in samples])


def _distinct(points: Sequence[Sizes]) -> list[Sizes]:
    return [point for number, point in enumerate(points) if point not in points[:number]]


def random_inputs(graph: Graph, sizes: Sizes, seed: int, positive: bool = False) -> list[Array]:
    """Return a random array for each input of the graph.

    `positive` draws only positive floats, for a network that divides by an input or takes its root. An
    integer input that indexes a table is drawn from the table's whole range. Byte inputs are treated as
    pixels. Any other integer input is treated as a mask, in which the first element of each row is set.
    """
    rng = np.random.default_rng(seed)

    def draw(value: Value) -> Array:
        shape = value.shape_at(sizes)
        if is_float(value.dtype):
            return rng.uniform(0.25, 0.75, shape) if positive else rng.standard_normal(shape)
        if positive:
            return np.ones(shape)
        if bounds := _index_range(graph, value):
            return rng.integers(*bounds, shape)
        if value.dtype in ("int8", "uint8"):
            return rng.integers(0, 256, shape)
        return np.where(np.arange(shape[-1]) == 0, 1, rng.integers(0, 2, shape)) if shape else np.ones(())

    return [np.asarray(draw(value)).astype(numpy_dtype(value.dtype)) for value in graph.inputs]


def _index_range(graph: Graph, value: Value) -> tuple[int, int] | None:
    """Return the range of indices that keeps every gather by the input `value` in bounds, or None."""
    ranges = [
        tensor.range
        for node in graph.consumers.get(value, ())
        for argument, tensor in zip(node.inputs, node.operator.inputs, strict=True)
        if argument is value and tensor.range
    ]
    low, high = max([0, *(low for low, _ in ranges)]), min((high for _, high in ranges), default=0)
    return (int(low), int(high)) if low < high else None


def difference(ours: Array, expected: Array) -> float:
    """Return the largest error of `ours`, as a fraction of the largest magnitude in `expected`.

    For integers, such as predicted classes, return the fraction of elements that differ if that is less.
    """
    if ours.shape != expected.shape:
        return math.inf
    got, wanted = ours.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(wanted) & np.isfinite(got)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return math.inf
    got, wanted = got[finite], wanted[finite]
    largest = float(np.abs(got - wanted).max(initial=0) / (np.abs(wanted).max(initial=0) or 1))
    return min(largest, float(np.mean(ours != expected))) if largest and ours.dtype.kind in "iub" else largest


def is_close(outputs: Sequence[Array], expected: Sequence[Array]) -> bool:
    """Return whether each output matches its expected array within the tolerance for its data type."""
    pairs = zip(outputs, expected, strict=True)
    return all(difference(ours, theirs) <= _TOLERANCES.get(ours.dtype.name, 0) for ours, theirs in pairs)


def check_outputs(
    original: Graph, inputs: Sequence[Array], outputs: Sequence[Array], declared_error: float = 0.0
) -> Agreement:
    """Compare a compiled network's outputs with the NumPy reference of its unoptimised graph, `original`.

    `declared_error` is the largest relative error that a step of the network's kernels declares.
    """
    expected = run_graph(original, inputs)
    errors = np.array([*map(difference, outputs, expected)])
    if is_close(outputs, expected):
        return Agreement(True, float(errors.max()))
    tolerances = np.array([_TOLERANCES.get(value.dtype, 0) for value in original.outputs])
    noise, rng = np.zeros(len(errors)), np.random.default_rng(0)
    for level in _NOISE_LEVELS:
        noisy = run_graph(original, inputs, partial(_with_noise, rng, level, declared_error))
        noise = np.maximum(noise, [*map(difference, noisy, expected)])
        if (errors <= np.maximum(tolerances, _NOISE_MARGIN * noise)).all():
            return Agreement(True, float(errors.max()), float(noise.max()))
    return Agreement(False, float(errors.max()), float(noise.max()))


def _with_noise(
    rng: np.random.Generator, level: int, declared_error: float, op: Operator, inputs: Sequence[Array]
) -> list[Array]:
    """Run an operator's NumPy reference on inputs perturbed by `level` times the usual rounding error.

    No noise is added for an operator that only moves or compares data. Whole numbers get none either, because
    they were not rounded. A model relies on their exactness when it computes `(1 - mask) * -1e38`.
    """

    has_sum = any(stage.combiner == "sum" for stage in op.stages)
    least_noise = declared_error * _NOISE_PER_DECLARED_ERROR if has_sum else 0.0

    def perturbed(array: Array) -> Array:
        if array.dtype.name not in _ROUNDING_NOISE:
            return array
        noise = level * max(_ROUNDING_NOISE[array.dtype.name], least_noise)
        with np.errstate(over="ignore"):
            noisy = np.asarray(array * rng.uniform(1 - noise, 1 + noise, array.shape)).astype(array.dtype)
        return np.where(np.isfinite(noisy) & (array != np.floor(array)), noisy, array)

    return by_reference(op, [*map(perturbed, inputs)] if flops(op) else inputs)
