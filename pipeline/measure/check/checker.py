"""Whether a kernel is right.

It runs on random inputs, where each output must lie within the reference's error bound, and again on small
integers, where sums are exact in any order, so that the bound is nothing or nearly and one lost term shows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil

from pipeline.base.dtypes import HALVES, integer_range, is_float, itemsize, numpy_dtype
from pipeline.base.errors import KernelError, OperatorError
from pipeline.language import Input, Operator
from pipeline.language.reference import Bounded, bounded_reference
from pipeline.language.reference.values import Array
from pipeline.measure.check.data import random_values, small_sizes, small_values
from pipeline.measure.check.guard_zones import GuardedArray, bits_of, poison

Draw = Callable[[Input, np.random.Generator, bool], Array]


class _Expected:
    """The least and greatest right value of each element of an output, flattened."""

    def __init__(self, reference: Bounded, dtype: str) -> None:
        value = reference.value.reshape(-1)
        radius = np.broadcast_to(reference.error, reference.value.shape).reshape(-1)
        free = np.isinf(radius)
        if is_float(dtype):
            compared_in = "float32" if dtype in HALVES else dtype
            with np.errstate(all="ignore"):  # rounding is monotonic, so rounded ends hold the rounded value
                ends = [(value + sign * radius).astype(numpy_dtype(dtype)) for sign in (-1, 1)]
            self.lower, self.upper = (end.astype(compared_in, copy=False) for end in ends)
            self.free = np.flatnonzero(free)  # anything will do there, but poison
            self.nan = np.flatnonzero(np.isnan(value) & ~free)
            self.informative = np.count_nonzero(np.isfinite(value) & ~free) / value.size
        else:
            whole = np.where(free, 0, radius).astype(np.int64).astype(dtype)
            self.lower, self.upper = value - whole, value + whole
            self.lower[free], self.upper[free] = integer_range(dtype)
            self.free = self.nan = np.empty(0, np.intp)
            self.informative = np.count_nonzero(~free) / value.size

    def problem(self, name: str, output: Array, poisoned: int) -> str | None:
        bits = bits_of(output).reshape(-1)
        values = output.reshape(-1).astype(self.lower.dtype, copy=False)
        right = values >= self.lower
        right &= values <= self.upper
        right[self.free] = bits[self.free] != poisoned
        right[self.nan] = np.isnan(values[self.nan]) & (bits[self.nan] != poisoned)
        if right.all():
            return None
        first = int(right.argmin())
        place = ", ".join(map(str, np.unravel_index(first, output.shape))) or "()"
        low, high = str(self.lower[first]), str(self.upper[first])
        wanted = low if low == high else f"between {low} and {high}"
        found = "was not written" if bits[first] == poisoned else f"is {values[first]!s}, not {wanted}"
        return f"{name}[{place}] {found} ({np.count_nonzero(~right):,} of {right.size:,} are wrong)"


@dataclass(frozen=True)
class _Case:
    label: str
    inputs: list[Array]
    expected: list[_Expected]


class Checker:
    """Computes the references once. It reuses its buffers, so one thread uses it at a time."""

    def __init__(self, op: Operator, seed: int) -> None:
        self._op = op
        self._seed = seed
        draws: list[tuple[str, Draw]] = [("random inputs", random_values)]
        draws += [("small integers", partial(small_values, size=size)) for size in small_sizes(op)]
        _check_memory(op, len(draws))
        rng = np.random.default_rng(seed % (1 << 64))
        self._cases = self._make_cases(*draws[0], rng)
        for label, draw in draws[1:]:
            try:
                self._cases += self._make_cases(label, draw, rng)
            except OperatorError:  # small values make a divisor zero; a second poison is still needed
                self._cases.append(self._cases[0])
        self._buffers = [GuardedArray(tensor.shape, tensor.dtype) for tensor in op.arguments]

    def __reduce__(self) -> tuple[type["Checker"], tuple[Operator, int]]:
        return Checker, (self._op, self._seed)

    def check(self, run: Callable[..., object]) -> str | None:
        """What is wrong with `run(*inputs, *outputs)`, or None if it is right."""
        for number, case in enumerate(self._cases):
            try:
                run(*self._arguments(case, number))
            except KernelError as error:
                return f"on {case.label}, the kernel reported a failure that the reference has not: {error}"
            if problem := self._problem(case, number):
                return f"on {case.label}, {problem}"
        return None

    def timing_arrays(self) -> list[Array]:
        """Aligned inputs of random values, then outputs. The next `check` overwrites them."""
        return self._arguments(self._cases[0], 0)

    def _make_cases(self, label: str, draw: Draw, rng: np.random.Generator) -> list[_Case]:
        """Signed inputs; then positive ones if those fail or give much NaN, as under a log with no range."""
        op = self._op
        cases = []
        for signed in (True, False):
            inputs = [draw(tensor, rng, signed) for tensor in op.inputs]
            try:
                references = bounded_reference(op, inputs)
            except KernelError as error:
                failure = error
                continue
            expected = [
                _Expected(r, op.tensors[name].dtype) for name, r in zip(op.outputs, references, strict=True)
            ]
            cases.append(_Case(label, inputs, expected))
            if all(output.informative > 0.75 for output in expected):
                break
        if not cases:
            mend = "Give the inputs behind it a range that avoids this: {shape: [N], range: [low, high]}."
            raise OperatorError(f"Operator '{op.name}' cannot be checked: on {label}, {failure}. {mend}")
        return cases

    def _arguments(self, case: _Case, number: int) -> list[Array]:
        contents = [*case.inputs, *(None for _ in self._op.outputs)]
        for tensor, buffer, values in zip(self._op.arguments, self._buffers, contents, strict=True):
            buffer.reset(poison(tensor.dtype, number), values)
        return [buffer.array for buffer in self._buffers]

    def _problem(self, case: _Case, number: int) -> str | None:
        buffers = list(zip(self._op.arguments, self._buffers, strict=True))
        for tensor, buffer in buffers:
            if side := buffer.damaged_zone():
                return f"the kernel wrote outside '{tensor.name}', in the guard zone {side} it"
        for (tensor, buffer), values in zip(buffers, case.inputs, strict=False):
            if not np.array_equal(bits_of(buffer.array), bits_of(values)):
                return f"the kernel changed its input '{tensor.name}'"
        for (tensor, buffer), expected in zip(buffers[len(case.inputs) :], case.expected, strict=True):
            if problem := expected.problem(tensor.name, buffer.array, poison(tensor.dtype, number)):
                return problem
        return None


def _check_memory(op: Operator, runs: int) -> None:
    """Refuse at once what would otherwise end in the system killing the process."""
    reference = sum(math.prod(tensor.shape) * 16 for tensor in op.tensors.values())
    copies = sum(math.prod(tensor.shape) * itemsize(tensor.dtype) * (1 + 2 * runs) for tensor in op.arguments)
    if (needed := reference + copies) > (memory := psutil.virtual_memory().total):
        raise OperatorError(
            f"Checking '{op.name}' needs about {needed / 2**30:,.1f} GiB, past the limit of this machine's "
            f"memory, {memory / 2**30:,.1f} GiB. Use a smaller shape."
        )
