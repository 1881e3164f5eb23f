"""Turns what a caller passes into arrays that a kernel can take, or says which argument is wrong and why."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.runtime.devices import CPU, Device
from pipeline.runtime.errors import ArgumentError, ArgumentTypeError
from pipeline.runtime.ndarray import NDArray, share
from pipeline.runtime.program import Argument

_GPU_ALIGNMENT = 16  # kernels load 128 bits at a time


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_numpy(value: Any) -> Any:
    """The value's memory as a NumPy array, where that is cheap to get; otherwise the value."""
    if isinstance(value, NDArray):
        return value.host if value.dtype.lanes == 1 else value
    if is_torch(value):
        try:
            return value.numpy()
        except (TypeError, RuntimeError):  # bfloat16, on a GPU, or with a gradient
            return value
    return value


def checked(argument: Argument, value: Any, stream: int = 0) -> NDArray:
    """The value's own memory, once its type and shape are known to be right."""
    if isinstance(value, np.ndarray | np.generic):
        _check_kind(argument, value.dtype.name, value.shape)
        array = NDArray.viewing(np.asarray(value), argument.datatype)
    else:
        array = _shared(argument, value, stream)
        _check_kind(argument, array.dtype, array.shape)
    if argument.role == "output":
        if not array.writable or isinstance(value, np.generic):
            raise ArgumentError(f"Argument {argument.label} is an output, but the array is read-only.")
        if array.host is not None and _repeats_elements(array.host):
            raise ArgumentError(f"Argument {argument.label} is an output, but its elements overlap.")
    return array


def _shared(argument: Argument, value: Any, stream: int) -> NDArray:
    if not hasattr(value, "__dlpack__"):
        raise ArgumentTypeError(
            f"Argument {argument.label} must be a NumPy array, an NDArray or a DLPack tensor, "
            f"not {type(value).__name__}."
        )
    if is_torch(value):
        if argument.role != "output":
            value = value.detach().resolve_neg()
        elif value.is_neg():  # DLPack would drop the pending sign
            raise ArgumentError(f"Argument {argument.label} is an output, but the tensor is a negated view.")
    try:
        return share(value, stream)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ArgumentError(f"Argument {argument.label} cannot be used: {error}") from error


def _check_kind(argument: Argument, dtype: str, shape: tuple[int, ...]) -> None:
    if dtype != argument.dtype:
        raise ArgumentTypeError(f"Argument {argument.label} was given the wrong dtype, {dtype}.")
    if shape != argument.shape:
        raise ArgumentError(f"Argument {argument.label} was given the wrong shape, {shape}.")


def _repeats_elements(host: np.ndarray[Any, Any]) -> bool:
    """Whether some dimension steps by less than the span of those with smaller steps."""
    span = host.itemsize
    for stride, extent in sorted(zip(map(abs, host.strides), host.shape, strict=True)):
        if extent > 1 and stride < span:
            return True
        span += stride * (extent - 1)
    return False


def check_apart(given: Sequence[tuple[Argument, NDArray]]) -> None:
    """Refuses an output that shares memory with an argument before it."""
    for position, (argument, array) in enumerate(given):
        for other, earlier in given[:position] if argument.role == "output" else ():
            if _overlap(array, earlier):
                raise ArgumentError(f"Argument {argument.label} is an output, and overlaps {other.label}.")


def _overlap(one: NDArray, other: NDArray) -> bool:
    if one.device != other.device:
        return False
    if one.host is not None:
        return np.shares_memory(one.host, other.host)
    if one.device.kind == "opencl":
        return one.address == other.address
    return one.address < other.address + other.nbytes and other.address < one.address + one.nbytes


def common_device(kind: str, given: Sequence[tuple[Argument, NDArray]]) -> Device | None:
    """The one GPU that arguments are on, if any is. Arrays on the CPU go with every device."""
    device = None
    for argument, array in given:
        if array.device == CPU:
            continue
        if array.device.kind != kind or device not in (None, array.device):
            raise ArgumentError(
                f"Argument {argument.label} is on the device {array.device}, "
                f"but the kernel runs on {device or kind}."
            )
        device = array.device
    return device


def staged(array: NDArray, device: Device) -> NDArray:
    """The array itself if a kernel on the device can use it as it is, otherwise a copy."""
    if (host := array.host) is not None:
        usable = host.flags.c_contiguous and host.flags.aligned and host.dtype.isnative
    else:
        usable = device.kind == "opencl" or array.address % _GPU_ALIGNMENT == 0
    return array if usable and array.device == device else array.copyto(device)


def returned_like(output: NDArray, model: Any) -> Any:
    """A new output as the kind of array that the model is, on the model's side of the bus."""
    if isinstance(model, NDArray):
        return output if output.device == model.device else output.copyto(model.device)
    if is_torch(model):
        return sys.modules["torch"].from_dlpack(staged(output, CPU) if model.is_cpu else output)
    return np.asarray(output)
