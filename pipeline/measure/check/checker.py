"""Decides whether a kernel is correct.

The kernel runs on random inputs, where each output must lie within the reference's error bound. It then runs
on small integers. Their sums are exact in any order, so the bound is zero or tiny and one lost term shows.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from pipeline.base.errors import KernelError, OperatorError
from pipeline.language import Input, Operator
from pipeline.language.operator import array_shape
from pipeline.language.reference.tolerance import Tolerance
from pipeline.language.reference.values import Array
from pipeline.measure.check.cases import Case
from pipeline.measure.check.data import random_values, small_sizes, small_values
from pipeline.measure.check.expected import chunks, view
from pipeline.measure.check.guard_zones import GuardedArray, bits_of, poison
from pipeline.measure.check.plan import is_large, plan_check
from pipeline.runtime import Device, NDArray
from pipeline.runtime.devices import CPU

_QUICK_SECONDS = 0.25  # a quick check of a large operator starts no further case after this long
_ENOUGH_INFORMATIVE = 0.75


class Checker:
    """Checks compiled kernels of one operator against its NumPy reference, which is computed only once.

    Use it from one thread at a time. With a GPU as `device`, the kernels' arrays are in the GPU's memory.
    `tolerances` are the errors that the kernels' inexact steps declare.
    """

    def __init__(
        self, op: Operator, seed: int, device: Device = CPU, tolerances: Mapping[str, Tolerance] = {}
    ) -> None:
        self._op, self._seed, self._device, self._tolerances = op, seed, device, tolerances
        self._plan, self.is_large = plan_check(op), is_large(op)
        sizes = small_sizes(op)
        self._plan.require_memory(1 + len(sizes))
        self._buffers = {x.name: GuardedArray(array_shape(x), x.dtype, device) for x in op.arguments}
        rng = np.random.default_rng(seed % (1 << 64))
        self._cases = self._make_cases("random inputs", random_values, rng)
        if any(tensor.sample for tensor in op.inputs):
            self._cases.insert(0, ("the inputs in op.data", self._sample_case(rng)))
        for size in sizes:
            try:
                self._cases += self._make_cases("small integers", partial(small_values, size=size), rng)
            except OperatorError:  # small values make a divisor zero, but a second poison is still needed
                self._cases.append(self._cases[0])

    def __reduce__(self) -> tuple[type["Checker"], tuple[Operator, int, Device, Mapping[str, Tolerance]]]:
        return Checker, (self._op, self._seed, self._device, self._tolerances)

    def check(self, run: Callable[..., object], quick: bool = False) -> str | None:
        """Check a kernel, called as `run(*inputs, *outputs)`. Return an error message, or None.

        `quick` matters only for a large operator. It allows the check to stop after the first case, and to
        compare a sample of the outputs where the reference for all of them is expensive.
        """
        start = time.perf_counter()
        for number, (label, case) in enumerate(self._cases):
            self._fill_buffers(case, number)
            try:
                run(*self._upload())
                problem = self._problem(case, number, exhaustive=not quick)
            except KernelError as error:
                problem = f"the kernel reported a failure that the reference does not have: {error}"
            if problem:
                return f"on {label}, {problem}"
            if quick and self.is_large and time.perf_counter() - start > _QUICK_SECONDS:
                break
        return None

    def timing_arrays(self) -> list[Array]:
        """Return host arrays to time a kernel on: inputs, then outputs. The next `check` overwrites them."""
        self._fill_buffers(self._cases[0][1], 0)
        return [buffer.array for buffer in self._buffers.values()]

    def timing_arrays_on_device(self) -> list[Array | NDArray]:
        """Return arrays on the kernel's device to time it on: the inputs, then the outputs.

        An in-place output is the same array as its input, as it is in real use.
        """
        self._fill_buffers(self._cases[0][1], 0)
        arrays = dict(zip(self._buffers, self._upload(), strict=True))
        return list((arrays | {output: arrays[source] for output, source in self._op.inplace}).values())

    def _sample_case(self, rng: np.random.Generator) -> Case:
        """Make a test case from the inputs in `op.data`. Inputs that it lacks get random values."""

        def draw(tensor: Input) -> Array:
            whole = tuple(map(range, array_shape(tensor)))
            return (
                tensor.sample.array if tensor.sample else self._cases[0][1].input_values(tensor.name, whole)
            )

        try:
            return plan_check(self._op, may_repeat=False).make_case(draw, rng, self._tolerances)
        except KernelError as error:
            raise OperatorError(
                f"Operator '{self._op.name}' fails on the inputs in op.data: {error}."
            ) from None

    def _make_cases(
        self, label: str, values: Callable[..., Array], rng: np.random.Generator
    ) -> list[tuple[str, Case]]:
        """Make the test cases, starting with random inputs of both signs.

        Positive inputs are added if the signed ones fail or give mostly NaN, as they do under a logarithm.
        """
        cases = []
        for signed in (True, False):
            try:
                case = self._plan.make_case(partial(values, rng=rng, signed=signed), rng, self._tolerances)
            except KernelError as error:
                failure = error
                continue
            cases.append((label, case))
            if case.informative > _ENOUGH_INFORMATIVE:
                break
        if not cases:
            raise OperatorError(
                f"Operator '{self._op.name}' cannot be checked: on {label}, {failure}. Give the inputs "
                "that cause this a range that avoids it: {shape: [N], range: [low, high]}."
            )
        return cases

    def _fill_buffers(self, case: Case, number: int) -> None:
        for tensor in self._op.arguments:
            buffer, bits = self._buffers[tensor.name], poison(tensor.dtype, number)
            buffer.poison_zones(bits)
            if tensor.name in self._op.outputs:
                bits_of(buffer.array).fill(bits)
            else:
                for box in chunks(array_shape(tensor)):
                    view(buffer.array, box)[...] = case.input_values(tensor.name, box)

    def _upload(self) -> list[Array | NDArray]:
        return [buffer.to_device() for buffer in self._buffers.values()]

    def _problem(self, case: Case, number: int, exhaustive: bool) -> str | None:
        for name, buffer in self._buffers.items():
            buffer.read_back()
            if side := buffer.damaged_zone():
                return f"the kernel wrote outside '{name}', in the guard zone {side} it"
        for tensor in self._op.inputs:
            bits = bits_of(self._buffers[tensor.name].array)
            for box in chunks(array_shape(tensor)):
                if not np.array_equal(view(bits, box), bits_of(case.input_values(tensor.name, box))):
                    return f"the kernel changed its input '{tensor.name}'"
        for name in self._op.outputs:
            unwritten = poison(self._op.tensors[name].dtype, number)
            if problem := case.problem(name, self._buffers[name].array, unwritten, exhaustive):
                return problem
        return None
