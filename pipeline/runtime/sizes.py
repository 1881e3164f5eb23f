"""Reads a program's run-time sizes from the shapes of a call's arguments.

An extent *shows* a size if it rises or falls strictly with that size, and every other size in its formula is
already known. `M + 1` and `2 * H` show their sizes, and `past + S` shows one once the other is known.
`H // 2` shows nothing, and is only checked. The caller states a size that no extent shows.
codegen/native/c/sizes.c follows the readings that are planned here.
"""

import bisect
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from pipeline.base.errors import suggestion
from pipeline.runtime.errors import ArgumentError, ArgumentTypeError
from pipeline.runtime.formula import Formula, SizeValues, evaluator, format_formula, sizes_in
from pipeline.runtime.program import Argument, Size

_SAMPLED_VALUES = 256  # at each end of a size's range, to test whether an extent is monotonic


@dataclass(frozen=True)
class Reading:
    """A rule for inferring one run-time size from dimension `axis` of the argument at `position`.

    `formula` gives that dimension in terms of the sizes, such as `M + 1`.
    """

    size: Size
    position: int
    axis: int
    formula: Formula


def plan_readings(
    sizes: Sequence[Size], arguments: Sequence[Argument], known: frozenset[str] = frozenset()
) -> list[Reading]:
    """Choose for each run-time size the argument dimension to infer it from, in dependency order.

    The sizes in `known` are given by the caller, and need no reading.
    """
    candidates = [
        Reading(size, position, axis, formula)
        for position, argument in enumerate(arguments)
        for axis, formula in enumerate(argument.dims or ())
        for size in sizes
        if size.name in sizes_in(formula) and _is_monotonic(formula, size, tuple(sizes))
    ]
    # A plain extent is preferred, because a product such as `B * S` says nothing about S when B is 0.
    candidates.sort(key=lambda reading: isinstance(reading.formula, tuple))
    readings = []
    while ready := [each for each in candidates if sizes_in(each.formula) - known == {each.size.name}]:
        readings.append(ready[0])
        known |= {ready[0].size.name}
    return readings


@functools.lru_cache(maxsize=1024)
def _is_monotonic(formula: Formula, size: Size, sizes: tuple[Size, ...]) -> bool:
    """Return whether an extent rises or falls strictly with a size, judging by sample values.

    A wrong answer cannot admit a bad call, because every extent is checked afterwards.
    """
    if formula == size.name:
        return True
    highs, span = {each.name: each.high for each in sizes}, range(size.low, size.high + 1)
    samples = sorted({*span[:_SAMPLED_VALUES], *span[-_SAMPLED_VALUES:]})
    extents = [evaluator(formula)(highs | {size.name: value}) for value in samples]
    steps = [b - a for a, b in itertools.pairwise(extents)]
    return all(step > 0 for step in steps) or all(step < 0 for step in steps)


class SizeReader:
    """Infers run-time sizes from the shapes of a call's arrays. The caller states those in `explicit`."""

    def __init__(
        self, sizes: Sequence[Size], arguments: Sequence[Argument], explicit: frozenset[str] = frozenset()
    ) -> None:
        self._sizes = {size.name: size for size in sizes}
        for name in explicit - self._sizes.keys():
            raise ArgumentError(f"The kernel has no run-time size '{name}'.{suggestion(name, self._sizes)}")
        self._arguments = arguments
        self._readings = {each.size.name: each for each in plan_readings(sizes, arguments, explicit)}
        self.missing = [name for name in self._sizes if name not in self._readings and name not in explicit]
        self._extents = [
            (position, axis, formula, evaluator(formula))
            for position, argument in enumerate(arguments)
            for axis, formula in enumerate(argument.dims or ())
            if sizes_in(formula) and sizes_in(formula).isdisjoint(self.missing)
        ]
        self._explicit_extents = [each for each in self._extents if sizes_in(each[2]) & explicit]

    def solve(self, arrays: Sequence[Any], explicit: Mapping[str, Any] | None = None) -> dict[str, int]:
        """Infer the run-time sizes from the arrays' shapes, without checking that all the shapes agree."""
        values = {}
        if explicit:
            for name, value in explicit.items():
                values[name] = self._checked_value(self._sizes[name], value)
        for name, reading in self._readings.items():
            extent, size = arrays[reading.position].shape[reading.axis], reading.size
            if reading.formula == name and size.low <= extent <= size.high:
                values[name] = extent
            else:
                self._invert(reading, extent, values)
        if explicit:
            self._check(self._explicit_extents, arrays, values)
        return values

    def read(self, arrays: Sequence[Any], explicit: Mapping[str, Any] | None = None) -> dict[str, int]:
        """Infer the run-time sizes, and check every dimension against them. The ranks must be right."""
        values = self.solve(arrays, explicit)
        self._check(self._extents, arrays, values)
        return values

    def _invert(self, reading: Reading, extent: int, values: dict[str, int]) -> None:
        """Solve `reading.formula == extent` for the reading's size, and store the result in `values`.

        For example, `M + 1 == 9` gives M = 8. If no value in the size's range fits, raise an error.
        """
        size, evaluate = reading.size, evaluator(reading.formula)

        def extent_at(value: int) -> int:
            values[size.name] = value
            return evaluate(values)

        first = extent_at(size.low)
        slope = extent_at(size.low + 1) - first
        value = size.low + (extent - first) // slope if slope else size.low  # exact for a linear formula
        if size.low <= value <= size.high and extent_at(value) == extent:
            return
        sign, span = -1 if slope < 0 else 1, range(size.low, size.high)
        value = size.low + bisect.bisect_left(span, sign * extent, key=lambda each: sign * extent_at(each))
        if extent_at(value) != extent:
            allowed = f"{size.name} from {size.low} to {size.high}"
            if reading.formula == size.name:
                problem = f"the kernel was built for {allowed}"
            else:
                others = sizes_in(reading.formula) - {size.name}
                problem = f"{format_formula(reading.formula)} is not {extent} for any {allowed}"
                problem += f", with {self._origins(others, values)}" if others else ""
            raise self._error(reading.position, reading.axis, extent, problem)

    def _check(
        self,
        extents: Sequence[tuple[int, int, Formula, Callable[[SizeValues], int]]],
        arrays: Sequence[Any],
        values: SizeValues,
    ) -> None:
        for position, axis, formula, evaluate in extents:
            extent, expected = arrays[position].shape[axis], evaluate(values)
            if extent != expected:
                problem = f"should have {expected}, with {self._origins(sizes_in(formula), values)}"
                raise self._error(position, axis, extent, problem)

    def _origins(self, names: frozenset[str], values: SizeValues) -> str:
        def origin(name: str) -> str:
            reading = self._readings.get(name)
            return f"argument {self._arguments[reading.position].label}" if reading else "`sizes`"

        return " and ".join(f"{name} = {values[name]} from {origin(name)}" for name in sorted(names))

    def _error(self, position: int, axis: int, extent: int, problem: str) -> ArgumentError:
        label = self._arguments[position].label
        return ArgumentError(f"Argument {label} has extent {extent} in dimension {axis}, but {problem}.")

    @staticmethod
    def _checked_value(size: Size, value: Any) -> int:
        if type(value) is not int and not isinstance(value, Integral):
            raise ArgumentTypeError(f"The size {size.name} must be an integer, not {value!r:.60}.")
        if not size.low <= int(value) <= size.high:
            raise ArgumentError(
                f"The size {size.name} is {value}, but the kernel was built for "
                f"{size.name} from {size.low} to {size.high}."
            )
        return int(value)
