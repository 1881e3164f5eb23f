"""Converts among the values that callers pass: NumPy arrays, PyTorch tensors, NDArrays and numbers."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.base.dtypes import integer_range, is_float, numpy_dtype
from pipeline.runtime.errors import ArgumentError
from pipeline.runtime.ndarray import NDArray, aligned_empty, empty
from pipeline.runtime.program import Argument

ShapedOutputs = Sequence[tuple[Argument, tuple[int, ...]]]  # each output with its shape in one call

_PYTHON_NUMBERS = (bool, int, float)
_BFLOAT16_PRECISION = 8  # significant bits
_BFLOAT16_MIN_EXPONENT = -125  # of the smallest normal number, as math.frexp counts


def is_torch(value: object) -> bool:
    """Return whether the value is a PyTorch tensor, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "Tensor", ()))


def tensor_as_numpy(tensor: Any) -> Any:
    """Return a NumPy view of a PyTorch CPU tensor. Unlike `Tensor.numpy`, this handles `bfloat16`."""
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(numpy_dtype("bfloat16"))
    return tensor.numpy()


def accepts_bool(argument: Argument) -> bool:
    """Return whether a bool array may be given for the argument. Its bytes are then read as 0 and 1."""
    return argument.dtype in ("uint8", "int8") and argument.role != "output"


def as_numpy(argument: Argument, value: Any) -> Any:
    """Return the value as a NumPy array if that is cheap, and otherwise unchanged. No array is copied."""
    if is_torch(value):
        try:
            value = tensor_as_numpy(value)
        except (TypeError, RuntimeError):  # The tensor is on a GPU, or requires a gradient.
            return value
    elif isinstance(value, NDArray):
        return value.host if value.dtype.lanes == 1 else value
    elif not isinstance(value, np.ndarray):
        return number_as_array(argument, value)
    if value.dtype.kind == "b" and accepts_bool(argument):
        return value.view(argument.datatype.numpy)
    return value


def number_as_array(argument: Argument, value: Any) -> Any:
    """Convert a Python or NumPy number for a scalar input to a 0-d array. Return other values unchanged."""
    if argument.shape or argument.role == "output":
        return value
    dtype = argument.datatype.numpy
    if isinstance(value, np.generic) and value.dtype == dtype:
        return np.asarray(value)
    if not _is_number(value):
        return value
    number = value.item() if isinstance(value, np.generic) else value
    convert = _to_float if is_float(argument.dtype) else _to_integer
    return np.asarray(convert(argument, number), dtype)


def _is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in "biuf" or value.dtype.name == "bfloat16"
    return isinstance(value, int | float)


def _to_integer(argument: Argument, number: Any) -> int:
    low, high = integer_range(argument.dtype)
    if not low <= number <= high or number != int(number):
        raise ArgumentError(
            f"Argument {argument.label} must be a whole number from {low} to {high}, but was given {number}."
        )
    return int(number)


def _to_float(argument: Argument, number: Any) -> Any:
    """Round the number to the argument's type. A finite number that would become infinite is an error."""
    try:
        wide = _round_to_bfloat16(float(number)) if argument.dtype == "bfloat16" else float(number)
    except OverflowError:  # The number is beyond the range of float64.
        wide = math.inf
    with np.errstate(over="ignore"):
        rounded = argument.datatype.numpy.type(wide)
    if math.isinf(rounded) and abs(number) != math.inf:
        raise ArgumentError(f"Argument {argument.label} was given a number that is too large for its type.")
    return rounded


def _round_to_bfloat16(number: float) -> float:
    """Round to bfloat16 in one step. The type's constructor rounds twice, which can change the result."""
    if not math.isfinite(number):
        return number
    last_bit = max(math.frexp(number)[1], _BFLOAT16_MIN_EXPONENT) - _BFLOAT16_PRECISION
    return math.copysign(math.ldexp(round(math.ldexp(number, -last_bit)), last_bit), number)


def new_outputs(outputs: ShapedOutputs, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Allocate a call's output arrays, of the same kind and on the same device as its first array input.

    The kind is a PyTorch tensor or an NDArray. Any other input gives NumPy arrays.
    """
    first: Any = None
    for first in inputs:
        if type(first) not in _PYTHON_NUMBERS:
            break
    if type(first) is not np.ndarray:  # The usual case skips the slower tests.
        if is_torch(first):
            return tuple([_new_tensor(each, shape, first.device) for each, shape in outputs])
        if isinstance(first, NDArray):
            return tuple([empty(shape, each.datatype, first.device) for each, shape in outputs])
    return tuple([aligned_empty(shape, each.datatype.numpy) for each, shape in outputs])


def _new_tensor(argument: Argument, shape: tuple[int, ...], device: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.empty(size=shape, dtype=getattr(torch, argument.dtype), device=device)
