"""Helpers for testing kernels: random input data, and a function that runs a module on named inputs."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray as HostArray

from pipeline import runtime
from pipeline.base.dtypes import integer_range, is_float
from pipeline.base.errors import suggestion
from pipeline.runtime import ArgumentError, ArgumentTypeError, DataType, Device, Module, NDArray
from pipeline.runtime.arguments import checked

__all__ = ["create_calculator", "generate_input_data"]

Calculator = Callable[[Module, Device, Mapping[str, Any]], list[NDArray]]
_WIDE_INTEGERS = (0, 10_000)


def generate_input_data(
    shape: int | Iterable[int],
    dtype: Any,
    *,
    low: float | None = None,
    high: float | None = None,
    seed: int | None = None,
) -> HostArray[Any]:
    """Return uniformly distributed values that are at least `low` and less than `high`.

    The default range is [0, 1) for floats, every value for `bool`, `int8` and `uint8`, and [0, 10000) for
    wider integers.
    """
    datatype = DataType(dtype)
    if datatype.lanes > 1:
        raise ArgumentError(f"Cannot generate data of the type {datatype}.")
    generator, size = np.random.default_rng(seed), tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if is_float(datatype):
        return _floats(generator, size, datatype, 0 if low is None else low, 1 if high is None else high)
    least, greatest = integer_range(datatype)
    usual_low, usual_high = (least, greatest + 1) if datatype.bits == 8 else _WIDE_INTEGERS
    low, high = usual_low if low is None else low, usual_high if high is None else high
    if not (least <= low < high <= greatest + 1 and math.ceil(low) < high):
        raise _bad_bounds(datatype, low, high)
    return generator.integers(math.ceil(low), math.ceil(high), size, datatype.numpy)


def _floats(
    generator: np.random.Generator, size: tuple[int, ...], datatype: DataType, low: float, high: float
) -> HostArray[Any]:
    """Return uniform random floats of `datatype` in [low, high), even after rounding to that type."""
    scalar = datatype.numpy.type
    with np.errstate(over="ignore"):
        least, most = scalar(low), scalar(high)
    if not (np.isfinite(least) and np.isfinite(most)):
        raise _bad_bounds(datatype, low, high)
    if float(least) < low:
        least = np.nextafter(least, scalar(math.inf))
    if float(most) >= high:
        most = np.nextafter(most, scalar(-math.inf))
    if least > most:
        raise _bad_bounds(datatype, low, high)
    return np.asarray(generator.uniform(low, high, size).clip(float(least), float(most)), datatype.numpy)


def _bad_bounds(datatype: DataType, low: float, high: float) -> ArgumentError:
    return ArgumentError(f"low={low} and high={high} must enclose a value of {datatype}, within its range.")


def create_calculator(backend: str) -> Calculator:
    """Return a function `f(module, device, inputs_by_name)` that runs a module and returns its arguments.

    They are returned in order, as NDArrays on the device. An output that is not given starts as zeros.
    """
    kind = runtime.device(backend).kind

    def calculate(module: Module, device: Device, inputs_by_name: Mapping[str, Any]) -> list[NDArray]:
        if runtime.device(device).kind != kind:
            raise ArgumentError(f"This calculator is for {kind}, not for the device {device}.")
        names = [argument.name for argument in module.arguments]
        for name in inputs_by_name.keys() - names:
            raise ArgumentError(f"'{module.entry_name}' has no argument '{name}'.{suggestion(name, names)}")
        arrays = []
        for argument in module.arguments:
            if argument.name in inputs_by_name:
                arrays.append(runtime.array(checked(argument, inputs_by_name[argument.name]), device))
            elif argument.role == "output":
                arrays.append(runtime.array(np.zeros(argument.shape, argument.datatype.numpy), device))
            else:
                raise ArgumentTypeError(f"The input {argument.label} is missing.")
        module(*arrays)
        return arrays

    return calculate
