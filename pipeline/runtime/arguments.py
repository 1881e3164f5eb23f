"""Checks the arguments of a call, and copies those that a kernel cannot use in place."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.runtime.conversion import accepts_bool, is_torch, number_as_array
from pipeline.runtime.datatype import DataType
from pipeline.runtime.devices import CPU, Device
from pipeline.runtime.errors import ArgumentError, ArgumentTypeError
from pipeline.runtime.ndarray import NDArray, share
from pipeline.runtime.program import Argument

_GPU_ALIGNMENT = 16  # in bytes, because GPU kernels load 128 bits at a time


def checked(argument: Argument, value: Any, stream: int = 0) -> NDArray:
    """Check a caller's value against a kernel argument's type and shape, and return it as an NDArray.

    The array shares the value's memory. A mismatch raises an error that names the argument.
    """
    value = number_as_array(argument, value)
    if isinstance(value, np.ndarray | np.generic):
        _check_type_and_shape(argument, value.dtype.name, value.shape)
        array = NDArray.viewing(np.asarray(value), DataType(value.dtype))
    else:
        array = _share(argument, value, stream)
        _check_type_and_shape(argument, array.dtype, array.shape)
    if array.dtype != argument.dtype:  # a bool mask
        data = array.data if array.host is None else array.host.view(argument.datatype.numpy)
        array = dataclasses.replace(array, data=data, dtype=argument.datatype)
    if argument.role == "output":
        if not array.writable or isinstance(value, np.generic):
            raise ArgumentError(f"Argument {argument.label} is an output, but the array is read-only.")
        if array.host is not None and _overlaps_itself(array.host):
            raise ArgumentError(f"Argument {argument.label} is an output, but its elements overlap.")
    return array


def _share(argument: Argument, value: Any, stream: int) -> NDArray:
    if not hasattr(value, "__dlpack__"):
        number = "a real number, " if not argument.shape and argument.role != "output" else ""
        raise ArgumentTypeError(
            f"Argument {argument.label} must be {number}a NumPy array, an NDArray or a DLPack tensor, "
            f"not {type(value).__name__}."
        )
    if is_torch(value):
        if argument.role != "output":
            value = value.detach().resolve_neg()
        elif value.is_neg():  # DLPack cannot express PyTorch's lazy negation.
            raise ArgumentError(f"Argument {argument.label} is an output, but the tensor is a negated view.")
    try:
        return share(value, stream)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ArgumentError(f"Argument {argument.label} cannot be used: {error}") from error


def _check_type_and_shape(argument: Argument, dtype: str, shape: tuple[int, ...]) -> None:
    if dtype != argument.dtype and not (dtype == "bool" and accepts_bool(argument)):
        raise ArgumentTypeError(f"Argument {argument.label} was given the wrong dtype, {dtype}.")
    if shape != argument.shape and not _has_static_extents(argument, shape):
        raise ArgumentError(f"Argument {argument.label} was given the wrong shape, {shape}.")


def _has_static_extents(argument: Argument, shape: tuple[int, ...]) -> bool:
    """Return whether `shape` has the rank and fixed extents of an argument with run-time sizes.

    `SizeReader` checks the extents that vary.
    """
    if argument.dims is None or len(shape) != len(argument.dims):
        return False
    return all(
        dim == extent for dim, extent in zip(argument.dims, shape, strict=True) if isinstance(dim, int)
    )


def _overlaps_itself(host: np.ndarray[Any, Any]) -> bool:
    """Return whether two elements of an array may share memory, as they do in a broadcast view."""
    if not host.size:
        return False
    span = host.itemsize
    for stride, extent in sorted(zip(map(abs, host.strides), host.shape, strict=True)):
        if extent > 1 and stride < span:
            return True
        span += stride * (extent - 1)
    return False


def check_no_overlap(given: Sequence[tuple[Argument, NDArray]]) -> None:
    """Raise an error if an output shares memory with an earlier argument, unless it is updated in place."""
    for position, (argument, array) in enumerate(given):
        for other, earlier in given[:position] if argument.role == "output" else ():
            if _overlap(array, earlier) and not (argument.updates == other.name and is_same(array, earlier)):
                raise ArgumentError(f"Argument {argument.label} is an output, and overlaps {other.label}.")


def is_same(one: NDArray, other: NDArray) -> bool:
    """Return whether two arrays of equal shape and type are the same memory, with the same strides."""
    if one.device != other.device or one.address != other.address:
        return False
    if one.host is None or other.host is None:
        return True
    steps = zip(one.shape, one.host.strides, other.host.strides, strict=False)
    return one.host.dtype == other.host.dtype and all(a == b for extent, a, b in steps if extent > 1)


def _overlap(one: NDArray, other: NDArray) -> bool:
    if one.device != other.device or not (one.nbytes and other.nbytes):
        return False
    if one.host is not None:
        return np.shares_memory(one.host, other.host)
    if one.device.kind == "opencl":
        return one.address == other.address
    return one.address < other.address + other.nbytes and other.address < one.address + one.nbytes


def common_device(kind: str, given: Sequence[tuple[Argument, NDArray]]) -> Device | None:
    """Return the GPU that the arguments are on, or None. Arrays on the CPU can be copied to any device."""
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
    """Return an array that a kernel on `device` can use: this one if it qualifies, or else a copy.

    It qualifies if it is contiguous, aligned and on that device.
    """
    if (host := array.host) is not None:
        usable = host.flags.c_contiguous and host.flags.aligned and host.dtype.isnative
    else:
        usable = device.kind == "opencl" or array.address % _GPU_ALIGNMENT == 0
    return array if usable and array.device == device else array.copyto(device)
