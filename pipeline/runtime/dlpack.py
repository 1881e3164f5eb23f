"""Imports and exports tensors as DLPack capsules.

A capsule's deleter may run on any thread and at any time, so it cannot be written in Python. To export a
tensor, we let NumPy make a capsule with its own deleter, and then correct the type and the device in place.
"""

import contextlib
import ctypes
import math
import sys
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray as HostArray

from pipeline.runtime.datatype import DataType
from pipeline.runtime.devices import CPU, DLPACK_TYPES, Device
from pipeline.runtime.drivers import DeviceMemory
from pipeline.runtime.errors import ArgumentError, ArgumentTypeError

_CUDA_PINNED, _CUDA_MANAGED = 3, 13
_KINDS = {number: kind for kind, number in DLPACK_TYPES.items()} | {
    _CUDA_PINNED: "cpu",
    _CUDA_MANAGED: "cuda",
}
_VERSION = (1, 0)
_LEGACY_STREAM = 1  # DLPack's number for CUDA's default stream
_READ_ONLY, _IS_COPIED = 1, 2  # bits of a versioned capsule's flags
_PLACEHOLDER_BYTE = ctypes.c_uint8()
_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Legacy(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", ctypes.c_void_p), ("deleter", _Deleter))
    major, flags = 1, 0
    # A capsule points to its name without copying it, so the names must outlive every capsule.
    unused_name, used_name = b"dltensor", b"used_dltensor"


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )
    unused_name, used_name = b"dltensor_versioned", b"used_dltensor_versioned"


def _capsule_function(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_valid = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_get_pointer = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)
_set_name = _capsule_function("PyCapsule_SetName", ctypes.c_int)


class Borrowed:
    """A tensor imported from another library through DLPack. Its memory is valid while this object lives."""

    def __init__(self, source: Any, stream: int = 0) -> None:
        """Import a DLPack capsule, or an object with `__dlpack__`.

        The CUDA `stream` is made to wait for the source's pending work.
        """
        capsule = _request_capsule(source, stream) if hasattr(source, "__dlpack__") else source
        managed = _managed_tensor(capsule)
        if managed.major != _VERSION[0]:
            raise ArgumentError(f"DLPack {managed.major} is not supported.")
        _set_name(capsule, managed.used_name)
        if managed.deleter:
            weakref.finalize(self, managed.deleter, ctypes.addressof(managed)).atexit = False
        tensor = managed.tensor
        if tensor.device_type not in _KINDS:
            raise ArgumentError(f"DLPack's device type {tensor.device_type} is not supported.")
        kind = _KINDS[tensor.device_type]
        self.device = CPU if kind == "cpu" else Device(kind, tensor.device_id)
        self.dtype = DataType.from_dlpack(tensor.code, tensor.bits, tensor.lanes)
        self.shape = tuple(tensor.shape[: tensor.ndim])
        self.strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
        self.handle, self.offset = tensor.data or 0, tensor.byte_offset
        self.writable = not managed.flags & _READ_ONLY

    @property
    def dense(self) -> bool:
        triples = zip(self.shape, self.strides or (), _dense_strides(self.shape), strict=False)
        return 0 in self.shape or all(extent == 1 or given == wanted for extent, given, wanted in triples)

    def view(self) -> HostArray[Any]:
        """Return a CPU tensor as a NumPy array that shares its memory and keeps it alive."""
        shape, element = self.dtype.storage_shape(self.shape), self.dtype.numpy
        if 0 in shape:  # The address of an empty tensor may be null.
            return np.empty(shape, element)
        strides = [stride * self.dtype.itemsize for stride in self.strides or _dense_strides(self.shape)]
        layout = {"shape": shape, "strides": (*strides, element.itemsize)[: len(shape)]}
        data = (self.handle + self.offset, not self.writable)
        return _array(self, typestr=f"<u{element.itemsize}", data=data, **layout).view(element)


def host_capsule(host: HostArray[Any], dtype: DataType, max_version: Any) -> Any:
    """Export a NumPy array as a DLPack capsule. For a vector type, its last dimension holds the lanes."""
    capsule = host.view(f"u{host.itemsize}").__dlpack__(max_version=max_version)
    tensor = _managed_tensor(capsule).tensor
    tensor.code, tensor.lanes = dtype.type_code, dtype.lanes
    if dtype.lanes > 1:
        tensor.ndim -= 1
        for dimension in range(tensor.ndim if tensor.strides else 0):
            tensor.strides[dimension] //= dtype.lanes
    return capsule


def device_capsule(
    memory: DeviceMemory,
    shape: tuple[int, ...],
    dtype: DataType,
    device: Device,
    writable: bool,
    max_version: Any,
) -> Any:
    """Export GPU memory as a DLPack capsule.

    NumPy makes the capsule for a placeholder that keeps the memory alive, and its fields are then
    overwritten.
    """
    data = (ctypes.addressof(_PLACEHOLDER_BYTE), not writable)
    placeholder = _array(memory, typestr="|u1", data=data, shape=shape, strides=(0,) * len(shape))
    capsule = placeholder.__dlpack__(max_version=max_version)
    tensor = _managed_tensor(capsule).tensor
    tensor.data, tensor.device_type, tensor.device_id = memory.handle, device.device_type, device.index
    tensor.code, tensor.bits, tensor.lanes = dtype.type_code, dtype.bits, dtype.lanes
    for dimension, stride in enumerate(_dense_strides(shape) if tensor.strides else ()):
        tensor.strides[dimension] = stride
    return capsule


def mark_as_copy(capsule: Any) -> None:
    """Set a DLPack capsule's flag that says that its tensor is a copy. Before DLPack 1.0 there is none."""
    managed = _managed_tensor(capsule)
    if isinstance(managed, _Versioned):
        managed.flags |= _IS_COPIED


def _array(owner: object, **interface: object) -> HostArray[Any]:
    return np.asarray(SimpleNamespace(__array_interface__={"version": 3, **interface}, owner=owner))


def _dense_strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[dimension + 1 :]) for dimension in range(len(shape))]


def _request_capsule(source: Any, stream: int) -> Any:
    on_cuda = _KINDS.get(source.__dlpack_device__()[0]) == "cuda"
    ordering = {"stream": stream or _LEGACY_STREAM} if on_cuda else {}
    torch: Any = sys.modules.get("torch")
    # PyTorch exports only tensors of its current device.
    from_torch = on_cuda and torch and isinstance(source, torch.Tensor)
    with torch.cuda.device(source.device) if from_torch else contextlib.nullcontext():
        try:
            return source.__dlpack__(max_version=_VERSION, **ordering)
        except TypeError:  # A library from before DLPack 1.0 takes no max_version.
            return source.__dlpack__(**ordering)


def _managed_tensor(capsule: object) -> _Legacy | _Versioned:
    for layout in (_Versioned, _Legacy):
        if _is_valid(capsule, layout.unused_name):
            return layout.from_address(_get_pointer(capsule, layout.unused_name))
    raise ArgumentTypeError(f"Expected a DLPack tensor or an unused capsule, not {type(capsule).__name__}.")
