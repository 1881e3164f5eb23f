"""Arrays on any device."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray as HostArray

from pipeline.base.errors import DeviceError
from pipeline.runtime import devices, dlpack
from pipeline.runtime.datatype import DataType
from pipeline.runtime.devices import CPU, Device
from pipeline.runtime.drivers import Memory
from pipeline.runtime.errors import ArgumentError, ArgumentTypeError

_ALIGNMENT = 64


class NDArray:
    """Made by `empty`, `array` or `from_dlpack`. On a GPU it is always dense.

    `view` is its layout as a NumPy array, with a vector type's lanes as a last dimension. On the CPU that is
    the data. On a GPU the data is in `memory`, the view's address is only that memory's handle, and its
    elements must never be touched.
    """

    __slots__ = ("__weakref__", "_view", "device", "dtype", "memory")

    def __init__(self, view: HostArray[Any], dtype: DataType, device: Device, memory: Memory | None) -> None:
        self._view = view
        self.dtype = dtype
        self.device = device
        self.memory = memory

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape[:-1] if self.dtype.lanes > 1 else self._view.shape

    @property
    def nbytes(self) -> int:
        return self._view.nbytes

    @property
    def address(self) -> int:
        """Of the first element; for OpenCL, the buffer's handle."""
        return self._view.ctypes.data

    @property
    def writable(self) -> bool:
        return self._view.flags.writeable

    @property
    def host(self) -> HostArray[Any] | None:
        """The data itself, if it is on the CPU."""
        return None if self.memory else self._view

    def numpy(self) -> HostArray[Any]:
        """A copy."""
        if self.memory is None:
            return self._view.copy()
        host = aligned_empty(self._view.shape, self.dtype.numpy)
        if host.size:
            self.device.driver.read(host, self.memory)
        return host

    def copyfrom(self, source: Any) -> NDArray:
        """Fills this array, and returns it. Values that are no NDArray are converted to its type."""
        if isinstance(source, NDArray):
            return source.copyto(self)
        host = np.asarray(from_dlpack(source) if _is_foreign(source) else source, self.dtype.numpy)
        if host.shape != self._view.shape:
            raise ArgumentError(f"Cannot copy shape {host.shape} into shape {self._view.shape}.")
        self._check_writable()
        if self.memory is None:
            self._view[...] = host
        elif host.size:
            self.device.driver.write(self.memory, np.ascontiguousarray(host))
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        """Copies into an array of the same shape and type, or into a new one on a device, and returns that."""
        if isinstance(target, Device):
            target = empty(self.shape, self.dtype, target)
        if not isinstance(target, NDArray):
            raise ArgumentTypeError(
                f"The target must be an NDArray or a device, not {type(target).__name__}."
            )
        if (target.shape, target.dtype) != (self.shape, self.dtype):
            raise ArgumentError(f"Cannot copy {self!r} into {target!r}.")
        if not (self.memory and target.memory and self.device == target.device):
            return target.copyfrom(np.asarray(self))
        target._check_writable()
        if self.nbytes and self.address != target.address:
            self.device.driver.copy(target.memory, self.memory, self.nbytes)
        return target

    def _check_writable(self) -> None:
        if not self.writable:
            raise ArgumentError(f"Cannot copy into {self!r}: it is read-only.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray[Any]:
        if self.memory and copy is False:
            raise ArgumentError(f"NumPy cannot view {self!r} without a copy.")
        return np.array(self.numpy() if self.memory else self._view, dtype, copy=copy)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """The consumer's stream needs no ordering, as calls and copies end before they return."""
        if dl_device is None or tuple(dl_device) == self.__dlpack_device__():
            source = self.copyto(self.device) if copy else self
        elif dl_device[0] == CPU.device_type and copy is not False:
            source = self.copyto(CPU)
        else:
            raise BufferError(f"Cannot hand {self!r} over to the DLPack device {dl_device}.")
        return dlpack.capsule_of(source._view, source.dtype, source.device, max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.index

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.numpy(), self.shape, self.dtype, self.device)

    def __repr__(self) -> str:
        return f"<NDArray {self.dtype}{list(self.shape)} on {self.device}>"


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray[Any]:
    """`numpy.empty`, starting on a cache line."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw))  # type: ignore[arg-type, unused-ignore]
    return np.ndarray(shape, dtype, raw, -address % _ALIGNMENT)


def empty(shape: int | Iterable[int], dtype: Any = "float32", device: Device | str = CPU) -> NDArray:
    """An uninitialised array, aligned to at least 64 bytes."""
    extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    if any(extent < 0 for extent in extents):
        raise ArgumentError(f"The shape {extents} has a negative extent.")
    datatype, device = DataType(dtype), devices.device(device)
    if device == CPU:
        lanes = (datatype.lanes,) if datatype.lanes > 1 else ()
        return NDArray(aligned_empty(extents + lanes, datatype.numpy), datatype, CPU, None)
    if device.kind == "cpu":
        raise DeviceError(f"There is no {device}: all of the cores together are {CPU}.")
    memory = device.driver.allocate(math.prod(extents) * datatype.itemsize)
    return NDArray(dlpack.array_at(memory.handle, extents, datatype, memory), datatype, device, memory)


def array(source: Any, device: Device | str = CPU) -> NDArray:
    """A copy, on the device, of an NDArray, a DLPack tensor, or anything that NumPy takes as an array."""
    if isinstance(source, NDArray) or _is_foreign(source):
        return from_dlpack(source).copyto(devices.device(device))
    host = np.asarray(source)
    return empty(host.shape, host.dtype, device).copyfrom(host)


def from_dlpack(source: Any) -> NDArray:
    """An array that shares the memory of an object with `__dlpack__`, or of a DLPack capsule."""
    return share(source, stream=0)


def share(source: Any, stream: int) -> NDArray:
    """`from_dlpack`, with the source's pending work ordered before a CUDA stream."""
    if isinstance(source, NDArray):
        return source
    if isinstance(source, np.ndarray) and source.dtype.isnative:  # its own capsules cannot hold bfloat16
        return NDArray(np.asarray(source).view(), DataType(source.dtype), CPU, None)
    tensor = dlpack.Borrowed(source, stream)
    view = tensor.view()
    if tensor.device == CPU:
        return NDArray(view, tensor.dtype, CPU, None)
    if not view.flags.c_contiguous:
        raise ArgumentError(f"A tensor on {tensor.device} must be contiguous.")
    memory = tensor.device.driver.adopt(tensor.handle, tensor.offset, tensor)
    return NDArray(view, tensor.dtype, tensor.device, memory)


def _is_foreign(source: object) -> bool:
    return hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray)


def _restore(host: HostArray[Any], shape: tuple[int, ...], dtype: DataType, device: Device) -> NDArray:
    return empty(shape, dtype, device).copyfrom(host)
