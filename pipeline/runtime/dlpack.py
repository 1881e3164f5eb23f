"""DLPack capsules, in and out.

A capsule's deleter may run on any thread and at any time, so it cannot be written in Python. NumPy makes
the capsules that go out, with its own deleter, and their type and device are then corrected in place.
"""

import ctypes
import math
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray as HostArray

from pipeline.runtime.datatype import DataType
from pipeline.runtime.devices import CPU, DLPACK_TYPES, Device
from pipeline.runtime.drivers import DeviceMemory
from pipeline.runtime.errors import ArgumentError, ArgumentTypeError

_KINDS = {number: kind for kind, number in DLPACK_TYPES.items()} | {3: "cpu", 13: "cuda"}  # pinned, managed
_VERSION = (1, 0)
_LEGACY_STREAM = 1  # DLPack's number for CUDA's default stream
_READ_ONLY = 1
_STAND_IN = ctypes.c_uint8()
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
    fresh, used = b"dltensor", b"used_dltensor"  # a capsule keeps a pointer to its name: these must live on


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )
    fresh, used = b"dltensor_versioned", b"used_dltensor_versioned"


def _capsule_function(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_valid = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_get_pointer = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)
_set_name = _capsule_function("PyCapsule_SetName", ctypes.c_int)


class Borrowed:
    """Another library's tensor, whose memory stays valid while this value lives."""

    def __init__(self, source: Any, stream: int = 0) -> None:
        """`source` has `__dlpack__`, or is a capsule. Its pending work is ordered before the CUDA stream."""
        capsule = _ask(source, stream) if hasattr(source, "__dlpack__") else source
        managed = _contents(capsule)
        if managed.major != _VERSION[0]:
            raise ArgumentError(f"DLPack {managed.major} is not supported.")
        _set_name(capsule, managed.used)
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
        """A tensor on the CPU as an array, which keeps it alive."""
        shape, element = self.dtype.storage_shape(self.shape), self.dtype.numpy
        if 0 in shape:  # its address may be null
            return np.empty(shape, element)
        strides = [stride * self.dtype.itemsize for stride in self.strides or _dense_strides(self.shape)]
        layout = {"shape": shape, "strides": (*strides, element.itemsize)[: len(shape)]}
        data = (self.handle + self.offset, not self.writable)
        return _array(self, typestr=f"<u{element.itemsize}", data=data, **layout).view(element)


def host_capsule(host: HostArray[Any], dtype: DataType, max_version: Any) -> Any:
    """`host` has a vector type's lanes as its last dimension."""
    capsule = host.view(f"u{host.itemsize}").__dlpack__(max_version=max_version)
    tensor = _contents(capsule).tensor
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
    """NumPy is shown a stand-in of the same shape, which repeats one byte and keeps the memory alive."""
    data = (ctypes.addressof(_STAND_IN), not writable)
    stand_in = _array(memory, typestr="|u1", data=data, shape=shape, strides=(0,) * len(shape))
    capsule = stand_in.__dlpack__(max_version=max_version)
    tensor = _contents(capsule).tensor
    tensor.data, tensor.device_type, tensor.device_id = memory.handle, device.device_type, device.index
    tensor.code, tensor.bits, tensor.lanes = dtype.type_code, dtype.bits, dtype.lanes
    for dimension, stride in enumerate(_dense_strides(shape) if tensor.strides else ()):
        tensor.strides[dimension] = stride
    return capsule


def _array(owner: object, **interface: object) -> HostArray[Any]:
    return np.asarray(SimpleNamespace(__array_interface__={"version": 3, **interface}, owner=owner))


def _dense_strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[dimension + 1 :]) for dimension in range(len(shape))]


def _ask(source: Any, stream: int) -> Any:
    on_cuda = _KINDS.get(source.__dlpack_device__()[0]) == "cuda"
    ordering = {"stream": stream or _LEGACY_STREAM} if on_cuda else {}
    try:
        return source.__dlpack__(max_version=_VERSION, **ordering)
    except TypeError:  # a library from before DLPack 1.0
        return source.__dlpack__(**ordering)


def _contents(capsule: object) -> _Legacy | _Versioned:
    for layout in (_Versioned, _Legacy):
        if _is_valid(capsule, layout.fresh):
            return layout.from_address(_get_pointer(capsule, layout.fresh))
    raise ArgumentTypeError(f"Expected a DLPack tensor or an unused capsule, not {type(capsule).__name__}.")
