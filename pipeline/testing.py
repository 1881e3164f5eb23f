"""Input data and calculators, for testing kernels."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray as HostArray

from pipeline import runtime
from pipeline.base.dtypes import is_float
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
    """Uniform values from `low` up to, but without, `high`.

    The defaults are [0, 1) for floats, the whole range for `int8` and `uint8`, and else [0, 10000).
    """
    datatype = DataType(dtype)
    if datatype.lanes > 1 or datatype == "bool":
        raise ArgumentError(f"Cannot generate data of the type {datatype}.")
    generator, size = np.random.default_rng(seed), tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if is_float(datatype):
        return _floats(generator, size, datatype, 0 if low is None else low, 1 if high is None else high)
    limits = np.iinfo(datatype.numpy)
    usual_low, usual_high = (limits.min, limits.max + 1) if datatype.bits == 8 else _WIDE_INTEGERS
    low, high = usual_low if low is None else low, usual_high if high is None else high
    if not (limits.min <= low < high <= limits.max + 1 and math.ceil(low) < high):
        raise _bad_bounds(datatype, low, high)
    return generator.integers(math.ceil(low), math.ceil(high), size, datatype.numpy)


def _floats(
    generator: np.random.Generator, size: tuple[int, ...], datatype: DataType, low: float, high: float
) -> HostArray[Any]:
    """Rounding to the type could cross a bound, so values are clipped to the nearest ones inside."""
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
    """A function `f(module, device, inputs_by_name)` that runs the module and returns all of its arguments.

    They come back in order, as NDArrays on the device. An output starts as zeros unless it is given.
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
