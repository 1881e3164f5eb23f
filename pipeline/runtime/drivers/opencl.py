"""OpenCL devices, through `pyopencl`. Each has one context and one in-order queue, and no streams."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray as HostArray

from pipeline.base.errors import DeviceError, DeviceUnavailableError
from pipeline.runtime.drivers import DeviceMemory, Launches, find_device
from pipeline.runtime.drivers.pocl import name_unknown_processor
from pipeline.runtime.errors import ArgumentError

_SIMULATOR = "Oclgrind"
# These statuses describe the machine. Drivers return OUT_OF_RESOURCES for faulty kernels as well.
_MACHINE_ERRORS = {
    cl.status_code.DEVICE_NOT_FOUND,
    cl.status_code.DEVICE_NOT_AVAILABLE,
    cl.status_code.COMPILER_NOT_AVAILABLE,
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
}
_INSTALL = (
    "Install your GPU's OpenCL driver, or PoCL to run on the CPU: `pip install 'tilewright[pocl]'` on x86-64 "
    "Linux, or the system's package pocl-opencl-icd."
)


@functools.cache
def open_device(choice: str) -> "OpenClDriver":
    """`choice` is an index, part of a device's or a platform's name, or empty for the first real device."""
    names = [f"{device.name.strip()} ({device.platform.name})" for device in _devices()]
    if not names:
        raise DeviceError(f"There is no OpenCL device. {_INSTALL}")
    if not choice and _SIMULATOR in names[0]:
        raise DeviceError(f"The only OpenCL device is {_SIMULATOR}, which runs only if named. {_INSTALL}")
    return _driver(find_device("OpenCL", choice, names))


@functools.cache
def _devices() -> list[Any]:
    """GPUs first; the simulator, which claims to be one, last."""
    devices = []
    with contextlib.suppress(cl.Error):  # "none found" is an error in OpenCL
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                devices += platform.get_devices()
    return sorted(devices, key=lambda each: (_SIMULATOR in each.name, not each.type & cl.device_type.GPU))


class OpenClDriver:
    source_format = "cl"

    def __init__(self, index: int) -> None:
        self.index = index
        self.device = _devices()[index]
        self.name = str(self.device.name).strip()

    @property
    def view_alignment(self) -> int:
        return int(self.device.mem_base_addr_align) // 8  # OpenCL reports it in bits

    def allocate(self, nbytes: int) -> DeviceMemory:
        with self._reporting():
            buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))
        return DeviceMemory(buffer.int_ptr, buffer=buffer)

    def adopt(self, handle: int, offset: int, owner: object) -> DeviceMemory:
        with self._reporting():
            buffer = cl.Buffer.from_int_ptr(handle)
            if offset or buffer.context != self._queue.context:
                raise ArgumentError("An OpenCL tensor must be a whole buffer in Tilewright's own context.")
        return DeviceMemory(handle, owner, buffer)

    def view(self, memory: DeviceMemory, offset: int, nbytes: int) -> DeviceMemory:
        with self._reporting():
            buffer = memory.buffer.get_sub_region(offset, max(nbytes, 1))
        return DeviceMemory(buffer.int_ptr, memory, buffer)

    def write(self, memory: DeviceMemory, host: HostArray[Any]) -> None:
        with self._reporting():
            cl.enqueue_copy(self._queue, memory.buffer, host.reshape(-1).view("uint8"), is_blocking=True)

    def read(self, host: HostArray[Any], memory: DeviceMemory) -> None:
        with self._reporting():
            cl.enqueue_copy(self._queue, host.reshape(-1).view("uint8"), memory.buffer, is_blocking=True)

    def copy(self, destination: DeviceMemory, source: DeviceMemory, nbytes: int) -> None:
        with self._reporting():
            cl.enqueue_copy(self._queue, destination.buffer, source.buffer, byte_count=nbytes).wait()

    def load(self, source: str, kernels: set[str]) -> dict[str, Any]:
        with self._reporting():
            program = cl.Program(self._queue.context, source).build(self._options(), cache_dir=False)
            return {name: cl.Kernel(program, name) for name in kernels}

    def launch(self, code: dict[str, Any], launches: Launches, stream: int) -> None:
        with self._reporting():
            self._enqueue(code, launches)

    def time(self, code: dict[str, Any], launches: Launches, number: int) -> float:
        with self._reporting():
            first = last = self._enqueue(code, launches)
            for _ in range(number - 1):
                last = self._enqueue(code, launches)
            last[-1].wait()
            return float(last[-1].profile.end - first[0].profile.start) / 1e9

    def synchronize(self, stream: int | None = None) -> None:
        with self._reporting():
            self._queue.finish()

    def _options(self) -> list[str]:
        """By default OpenCL lets a division or a square root be several ulp off."""
        exact = self.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        return ["-w", "-cl-fp32-correctly-rounded-divide-sqrt"] if exact else ["-w"]

    def _enqueue(self, code: dict[str, Any], launches: Launches) -> list[Any]:
        events = []
        for launch, memories in launches:
            kernel = code[launch.kernel]
            for position, memory in enumerate(memories):
                kernel.set_arg(position, memory.buffer)
            items = tuple(blocks * threads for blocks, threads in zip(launch.grid, launch.block, strict=True))
            events.append(cl.enqueue_nd_range_kernel(self._queue, kernel, items, launch.block))
        return events

    @functools.cached_property
    def _queue(self) -> Any:
        name_unknown_processor(self.device)
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(cl.Context([self.device]), properties=profiling)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            kind = DeviceUnavailableError if error.code in _MACHINE_ERRORS else DeviceError
            raise kind(f"OpenCL on {self.name}: {error}") from error


_driver = functools.cache(OpenClDriver)
