"""`NDArray`, an array on the CPU or a GPU, and the functions that create and import one."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray as HostArray

from pipeline.base.errors import DeviceError
from pipeline.runtime import devices, dlpack
from pipeline.runtime.datatype import DataType
from pipeline.runtime.devices import CPU, Device
from pipeline.runtime.drivers import DeviceMemory
from pipeline.runtime.errors import ArgumentError, ArgumentTypeError

_ALIGNMENT = 64
_NO_STREAM = -1  # A DLPack consumer passes this as its stream when it needs no synchronisation.


@dataclass(frozen=True, eq=False, repr=False)
class NDArray:
    """An array on a device, made by `empty`, `array` or `from_dlpack`. GPU arrays are always contiguous."""

    data: HostArray[Any] | DeviceMemory
    shape: tuple[int, ...]
    dtype: DataType
    device: Device = CPU
    writable: bool = True

    @staticmethod
    def viewing(host: HostArray[Any], dtype: DataType) -> NDArray:
        """Return an array that shares the memory of a NumPy array."""
        return NDArray(host, host.shape, dtype, CPU, host.flags.writeable)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def address(self) -> int:
        """The address of the first element. For OpenCL it is the buffer's handle."""
        return self.data.handle if isinstance(self.data, DeviceMemory) else self.data.ctypes.data

    @property
    def host(self) -> HostArray[Any] | None:
        """The underlying NumPy array, or None for an array on a GPU."""
        return None if isinstance(self.data, DeviceMemory) else self.data

    @property
    def memory(self) -> DeviceMemory | None:
        """The underlying GPU memory, or None for an array on the CPU."""
        return self.data if isinstance(self.data, DeviceMemory) else None

    def numpy(self) -> HostArray[Any]:
        """Return a copy as a NumPy array."""
        host = aligned_empty(self.dtype.storage_shape(self.shape), self.dtype.numpy)
        if not isinstance(self.data, DeviceMemory):
            host[...] = self.data
        elif host.size:
            self.device.driver.read(host, self.data)
        return host

    def copyfrom(self, source: Any) -> NDArray:
        """Copy `source` into this array, and return this array.

        A source that is not an NDArray is converted to this array's dtype.
        """
        if isinstance(source, NDArray):
            return source.copyto(self)
        host = np.asarray(from_dlpack(source) if _is_dlpack_tensor(source) else source, self.dtype.numpy)
        if host.shape != self.dtype.storage_shape(self.shape):
            raise ArgumentError(f"Cannot copy an array of shape {host.shape} into {self!r}.")
        self._check_writable()
        if not isinstance(self.data, DeviceMemory):
            self.data[...] = host
        elif host.size:
            self.device.driver.write(self.data, np.ascontiguousarray(host))
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        """Copy into an array of the same shape and dtype, or a new array on a device, and return it."""
        if isinstance(target, Device):
            target = empty(self.shape, self.dtype, target)
        if not isinstance(target, NDArray):
            raise ArgumentTypeError(f"copyto takes an NDArray or a device, not {type(target).__name__}.")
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
        return np.array(self.numpy() if self.memory else self.data, dtype, copy=copy)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """Export the array as a DLPack capsule. The consumer's CUDA `stream` waits for running kernels."""
        if dl_device is None or tuple(dl_device) == self.__dlpack_device__():
            source = self.copyto(self.device) if copy else self
        elif dl_device[0] == CPU.device_type and copy is not False:
            source = self.copyto(CPU)
        else:
            raise BufferError(f"Cannot export {self!r} to the DLPack device {dl_device}.")
        if isinstance(source.data, DeviceMemory):
            if stream != _NO_STREAM:
                self.device.driver.wait_for(stream or 0)
            capsule = dlpack.device_capsule(
                source.data, self.shape, self.dtype, self.device, source.writable, max_version
            )
        else:
            capsule = dlpack.host_capsule(source.data, self.dtype, max_version)
        if source is not self:
            dlpack.mark_as_copy(capsule)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.index

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.numpy(), self.shape, self.dtype, self.device)

    def __repr__(self) -> str:
        return f"<NDArray {self.dtype}{list(self.shape)} on {self.device}>"


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray[Any]:
    """Return an uninitialised NumPy array that starts on a cache line."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw))  # type: ignore[arg-type, unused-ignore]
    return np.ndarray(shape, dtype, raw, -address % _ALIGNMENT)


def empty(shape: int | Iterable[int], dtype: Any = "float32", device: Device | str = CPU) -> NDArray:
    """Return an uninitialised array, aligned to at least 64 bytes."""
    extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    if any(extent < 0 for extent in extents):
        raise ArgumentError(f"The shape {extents} has a negative extent.")
    datatype, device = DataType(dtype), devices.device(device)
    if device == CPU:
        return NDArray(aligned_empty(datatype.storage_shape(extents), datatype.numpy), extents, datatype)
    if device.kind == "cpu":
        raise DeviceError(f"There is no {device}. The one device {CPU} stands for all the cores.")
    return NDArray(device.driver.allocate(math.prod(extents) * datatype.itemsize), extents, datatype, device)


def device_view(whole: NDArray, offset: int, shape: tuple[int, ...], dtype: Any) -> NDArray:
    """Return an array that shares the memory of a GPU array, starting `offset` bytes into it."""
    assert whole.memory
    driver, datatype = whole.device.driver, DataType(dtype)
    nbytes = math.prod(shape) * datatype.itemsize
    if offset % driver.view_alignment or not 0 <= offset <= whole.nbytes - nbytes:
        raise ArgumentError(
            f"A view of {nbytes} bytes at offset {offset} must lie within {whole!r}, "
            f"and start at a multiple of {driver.view_alignment} bytes."
        )
    return NDArray(driver.view(whole.memory, offset, nbytes), shape, datatype, whole.device, whole.writable)


def array(source: Any, device: Device | str = CPU) -> NDArray:
    """Copy an NDArray, a DLPack tensor, or anything that NumPy takes as an array, to the device."""
    if isinstance(source, NDArray) or _is_dlpack_tensor(source):
        return from_dlpack(source).copyto(devices.device(device))
    host = np.asarray(source)
    return empty(host.shape, host.dtype, device).copyfrom(host)


def from_dlpack(source: Any) -> NDArray:
    """Return an array that shares the memory of an object with `__dlpack__`, or of a DLPack capsule."""
    return share(source, stream=0)


def share(source: Any, stream: int) -> NDArray:
    """Like `from_dlpack`, but make the given CUDA stream wait for the source's pending work."""
    if isinstance(source, NDArray):
        return source
    if isinstance(source, np.ndarray) and source.dtype.isnative:  # NumPy cannot export bfloat16.
        return NDArray.viewing(np.asarray(source).view(), DataType(source.dtype))
    tensor = dlpack.Borrowed(source, stream)
    if tensor.device == CPU:
        return NDArray(tensor.view(), tensor.shape, tensor.dtype, CPU, tensor.writable)
    if not tensor.dense:
        raise ArgumentError(f"A tensor on {tensor.device} must be contiguous.")
    memory = tensor.device.driver.adopt(tensor.handle, tensor.offset, tensor)
    return NDArray(memory, tensor.shape, tensor.dtype, tensor.device, tensor.writable)


def _is_dlpack_tensor(source: object) -> bool:
    return hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray)


def _restore(host: HostArray[Any], shape: tuple[int, ...], dtype: DataType, device: Device) -> NDArray:
    return empty(shape, dtype, device).copyfrom(host)
