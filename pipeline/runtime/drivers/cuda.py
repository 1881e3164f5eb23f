"""NVIDIA GPUs, through the driver API of `cuda-bindings`.

Everything happens in the device's primary context, which PyTorch and other users of the CUDA runtime share.
It is pushed for each operation and popped after, so that the calling thread's own context is left alone.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray as HostArray

from pipeline.base.errors import DeviceError, DeviceUnavailableError
from pipeline.runtime.drivers import DeviceMemory, Launches, find_device

_LOG_BYTES = 8192
_MACHINE_ERRORS = {"CUDA_ERROR_OUT_OF_MEMORY", "CUDA_ERROR_DEVICE_UNAVAILABLE"}


@functools.cache
def open_device(choice: str) -> "CudaDriver":
    """`choice` is an index, part of a name, or empty for the first device."""
    try:
        _call("cuInit", 0)
    except DeviceError as error:
        raise DeviceError(f"There is no usable CUDA device: {error}") from None
    except (ImportError, RuntimeError) as error:
        missing = "the package cuda-bindings" if isinstance(error, ImportError) else "NVIDIA's driver"
        raise DeviceError(f"There is no CUDA device: {missing} is not installed.") from error
    names = [_name(index) for index in range(_call("cuDeviceGetCount"))]
    return _driver(find_device("CUDA", choice, names))


def _api() -> Any:
    from cuda.bindings import driver

    return driver


def _call(function: str, *arguments: object) -> Any:
    """Calls the driver, checks its return code, and gives the result that follows the code, if any."""
    status, *results = getattr(_api(), function)(*arguments)
    if status != _api().CUresult.CUDA_SUCCESS:
        kind = DeviceUnavailableError if status.name in _MACHINE_ERRORS else DeviceError
        raise kind(f"{function} failed with {status.name}.")
    return results[0] if results else None


def _name(index: int) -> str:
    padded: bytes = _call("cuDeviceGetName", 256, _call("cuDeviceGet", index))
    return padded.partition(b"\0")[0].decode()


@dataclass(eq=False)
class _Code:
    """The functions of a module, which is unloaded when this value dies."""

    functions: dict[str, Any]


class CudaDriver:
    source_format = "ptx"
    view_alignment = 256

    def __init__(self, index: int) -> None:
        self.index = index
        self.name = _name(index)
        self._device = _call("cuDeviceGet", index)

    def attribute(self, name: str) -> int:
        """One of the CU_DEVICE_ATTRIBUTE_ values, named without that prefix."""
        key = getattr(_api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call("cuDeviceGetAttribute", key, self._device))

    def allocate(self, nbytes: int) -> DeviceMemory:
        with self._current():
            address = _call("cuMemAlloc", max(nbytes, 1))
        memory = DeviceMemory(int(address))
        self._release_with(memory, "cuMemFree", address)
        return memory

    def adopt(self, handle: int, offset: int, owner: object) -> DeviceMemory:
        return DeviceMemory(handle + offset, owner)

    def view(self, memory: DeviceMemory, offset: int, nbytes: int) -> DeviceMemory:
        return DeviceMemory(memory.handle + offset, memory)

    def write(self, memory: DeviceMemory, host: HostArray[Any]) -> None:
        self._transfer("cuMemcpyHtoD", memory.handle, host.ctypes.data, host.nbytes)

    def read(self, host: HostArray[Any], memory: DeviceMemory) -> None:
        self._transfer("cuMemcpyDtoH", host.ctypes.data, memory.handle, host.nbytes)

    def copy(self, destination: DeviceMemory, source: DeviceMemory, nbytes: int) -> None:
        self.synchronize()  # the default stream does not wait for a non-blocking one, such as PyTorch's
        self._transfer("cuMemcpyDtoD", destination.handle, source.handle, nbytes)

    def load(self, source: str, kernels: set[str]) -> _Code:
        option, log = _api().CUjit_option, bytearray(_LOG_BYTES)
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        with self._current():
            try:
                module = _call("cuModuleLoadDataEx", source.encode() + b"\0", 2, options, [log, len(log)])
            except DeviceError as error:
                details = log.partition(b"\0")[0].decode(errors="replace")
                raise type(error)(f"{self.name} refused the PTX: {error} {details}".strip()) from None
            code = _Code({})
            self._release_with(code, "cuModuleUnload", module)
            code.functions = {name: _call("cuModuleGetFunction", module, name.encode()) for name in kernels}
        return code

    def launch(self, code: _Code, launches: Launches, stream: int) -> None:
        with self._current():
            self._enqueuer(code, launches, stream)()

    def time(self, code: _Code, launches: Launches, number: int) -> float:
        enqueue = self._enqueuer(code, launches, 0)
        with self._current(), self._event() as start, self._event() as end:
            _call("cuEventRecord", start, 0)
            for _ in range(number):
                enqueue()
            _call("cuEventRecord", end, 0)
            _call("cuEventSynchronize", end)
            return float(_call("cuEventElapsedTime", start, end)) / 1e3

    def synchronize(self, stream: int | None = None) -> None:
        with self._current():
            if stream is None:
                _call("cuCtxSynchronize")
            else:
                _call("cuStreamSynchronize", stream)

    @staticmethod
    def _enqueuer(code: _Code, launches: Launches, stream: int) -> Callable[[], None]:
        """Lays the parameters out once, so that timed launches follow each other closely."""
        prepared = []
        for launch, memories in launches:
            values = np.array([memory.handle for memory in memories], np.uint64)
            pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
            geometry = (code.functions[launch.kernel], *launch.grid, *launch.block)
            prepared.append((geometry, pointers.ctypes.data, (values, pointers)))

        def enqueue() -> None:
            for geometry, parameters, _kept_alive in prepared:
                _call("cuLaunchKernel", *geometry, 0, stream, parameters, 0)

        return enqueue

    def _transfer(self, function: str, destination: int, source: int, nbytes: int) -> None:
        """These copies may return early, and a non-blocking stream would not wait for them."""
        with self._current():
            _call(function, destination, source, nbytes)
            _call("cuStreamSynchronize", 0)

    @functools.cached_property
    def _context(self) -> Any:
        """Made on first use, as it takes device memory that merely asking for limits need not."""
        return _call("cuDevicePrimaryCtxRetain", self._device)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")

    @contextlib.contextmanager
    def _event(self) -> Iterator[Any]:
        event = _call("cuEventCreate", 0)
        try:
            yield event
        finally:
            self._release("cuEventDestroy", event)

    def _release_with(self, holder: object, function: str, handle: object) -> None:
        def release() -> None:
            with contextlib.suppress(DeviceError):
                self.synchronize()  # a launch on a caller's stream may still be using it
            self._release(function, handle)

        weakref.finalize(holder, release).atexit = False

    def _release(self, function: str, handle: object) -> None:
        """After a fault every call fails alike. The one that met it has raised: this must not hide it."""
        with contextlib.suppress(DeviceError), self._current():
            _call(function, handle)


_driver = functools.cache(CudaDriver)
