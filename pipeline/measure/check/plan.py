"""Chooses how an operator is checked, so that the reference stays affordable at any size.

- A small operator gets the full reference.
- A large one gets inputs that repeat along its independent axes. Every output element is still compared.
- If that does not save enough, only a few rectangular regions (boxes) of each output are compared at first.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import psutil

from pipeline.base.dtypes import itemsize
from pipeline.base.errors import OperatorError
from pipeline.base.integers import ceil_div
from pipeline.language import Input, Operator, Stage
from pipeline.language.operator import has_empty_tensor
from pipeline.language.reference.cost import reference_cost
from pipeline.language.reference.cropping import crop
from pipeline.language.reference.independent_axes import IndependentAxis, independent_axes, with_extents
from pipeline.language.reference.tolerance import Tolerance
from pipeline.measure.check.cases import SAMPLES, Case, CompleteCase, Draw, SampledCase

_LARGE_COST = 1 << 25  # in the units of `reference_cost`; about a second
_REDUCTION = 16  # a shrunken operator or a box should cost at most `_LARGE_COST` divided by this
_SWEEP_REDUCTION = 4  # likewise for the boxes of a full check. Larger ones repeat less of their shared work.
_LEAST_PERIOD = 16
_USEFUL_HALVING = 0.8  # a box is halved only if its cost falls to this fraction or below
_REFERENCE_BYTES = 16  # for each element: a float64 value and its error bound


def is_large(op: Operator) -> bool:
    """Return whether the operator's NumPy reference is too slow to compute in full before a search."""
    return reference_cost(op) > _LARGE_COST


@dataclass(frozen=True)
class Plan:
    """How an operator's check is kept affordable: by repeating its inputs, or by sampling its outputs.

    `periods` says after how many slices the inputs repeat along an axis, and `box_shapes` gives the shape of
    each output's sampled regions. At most one has entries. If neither has, the full reference is computed.
    """

    op: Operator
    periods: dict[IndependentAxis, int] = field(default_factory=dict)
    box_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by output

    def make_case(
        self, draw: Draw, rng: np.random.Generator, tolerances: Mapping[str, Tolerance] = {}
    ) -> Case:
        if self.box_shapes:
            return SampledCase(self.op, self.box_shapes, self._sweep_shapes, draw, rng, tolerances)
        return CompleteCase(self.op, self.periods, draw, rng, tolerances)

    @cached_property
    def _sweep_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: _choose_box_shape(self.op, name, _SWEEP_REDUCTION) for name in self.box_shapes}

    def require_memory(self, cases: int) -> None:
        """Raise an OperatorError if the check needs more memory than the machine has."""
        stored = with_extents(self.op, self.periods)
        evaluated = [_central_crop(self.op, *each) for each in self._sweep_shapes.items()] or [stored]
        elements = max(sum(math.prod(tensor.shape) for tensor in op.tensors.values()) for op in evaluated)
        each_case = sum(map(nbytes, stored.inputs))
        each_case += sum(2 * nbytes(op.tensors[name]) for op in evaluated for name in op.outputs)
        needed = sum(map(nbytes, self.op.arguments)) + cases * each_case + elements * _REFERENCE_BYTES
        if needed > (memory := psutil.virtual_memory().total):
            raise OperatorError(
                f"Checking '{self.op.name}' needs about {needed / 2**30:,.1f} GiB, past the limit of this "
                f"machine's memory, {memory / 2**30:,.1f} GiB. Use a smaller shape."
            )


def nbytes(tensor: Input | Stage) -> int:
    return math.prod(tensor.shape) * itemsize(tensor.dtype)


def plan_check(op: Operator, may_repeat: bool = True) -> Plan:
    if not is_large(op):
        return Plan(op)
    periods = _choose_periods(op) if may_repeat else {}
    repeated_cost = reference_cost(with_extents(op, periods))
    if repeated_cost > _LARGE_COST and not has_empty_tensor(op):
        box_shapes = {name: _choose_box_shape(op, name, _REDUCTION) for name in op.outputs}
        box_cost = sum(reference_cost(_central_crop(op, *each)) for each in box_shapes.items())
        if box_cost * SAMPLES < repeated_cost:
            return Plan(op, box_shapes=box_shapes)
    return Plan(op, periods)


def _choose_periods(op: Operator) -> dict[IndependentAxis, int]:
    """Choose after how many slices the test inputs repeat along each axis, so that the reference is cheap.

    Only axes whose slices are computed independently qualify. The longest is halved until the cost is low.
    """
    periods = {axis: axis.extent for axis in independent_axes(op)}
    while periods and reference_cost(with_extents(op, periods)) * _REDUCTION > _LARGE_COST:
        longest = max(periods, key=periods.__getitem__)
        if periods[longest] <= _LEAST_PERIOD:
            break
        periods[longest] = 1 << ((periods[longest] - 1).bit_length() - 1)
    return {axis: period for axis, period in periods.items() if period < axis.extent}


def _choose_box_shape(op: Operator, output: str, reduction: int) -> tuple[int, ...]:
    """Choose the shape of an output's sampled regions, by halving dimensions until a region is cheap.

    Each halving keeps the cost of an element low, so elements that share their work stay together.
    """

    @cache
    def cost(sizes: tuple[int, ...]) -> float:
        return reference_cost(_central_crop(op, output, sizes))

    sizes = op.tensors[output].shape
    while (current := cost(sizes)) * reduction > _LARGE_COST:
        halved = [(*sizes[:d], ceil_div(size, 2), *sizes[d + 1 :]) for d, size in enumerate(sizes)]
        useful = [each for each in halved if cost(each) <= _USEFUL_HALVING * current]
        if not useful:
            break
        sizes = min(useful, key=lambda each: cost(each) / math.prod(each))
    return sizes


def _central_crop(op: Operator, output: str, sizes: tuple[int, ...]) -> Operator:
    starts = [(extent - size) // 2 for extent, size in zip(op.tensors[output].shape, sizes, strict=True)]
    return crop(op, output, tuple(range(at, at + size) for at, size in zip(starts, sizes, strict=True)))[0]
