"""The driver for OpenCL devices, through `pyopencl`. Each device has one context and one in-order queue."""

import contextlib
import functools
import math
import operator
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray as HostArray

from pipeline.base.errors import DeviceError, DeviceUnavailableError
from pipeline.runtime.drivers.interface import Copy, DeviceMemory, Launches, find_device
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
# The PoCL 3.0 on PyPI calls a processor that is newer than it, such as Zen 5, "generic". Its compiler then
# rejects that name in every build (https://github.com/pocl/pocl/issues/1049).
_UNKNOWN_PROCESSOR_LOG = "unknown target CPU"
_NEWER_POCL = (
    "This PoCL is too old for this machine's processor. Run `pip uninstall pocl-binary-distribution`, and "
    "install a newer PoCL: the system's package pocl-opencl-icd, or conda-forge's pocl."
)
_CLOCK_TEST_SECONDS = 0.02


@functools.cache
def open_device(choice: str) -> "OpenClDriver":
    """Open a device. `choice` is its index, part of its or its platform's name, or empty for the first."""
    names = [f"{device.name.strip()} ({device.platform.name})" for device in _devices()]
    if not names:
        raise DeviceUnavailableError(f"There is no OpenCL device. {_INSTALL}")
    if not choice and _SIMULATOR in names[0]:
        raise DeviceUnavailableError(
            f"The only OpenCL device is {_SIMULATOR}, which runs only if named. {_INSTALL}"
        )
    return _driver(find_device("OpenCL", choice, names))


@functools.cache
def _devices() -> list[Any]:
    """List the devices of all platforms: GPUs first, and last the simulator, which claims to be a GPU."""
    devices = []
    with contextlib.suppress(cl.Error):  # OpenCL reports an empty list as an error.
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
        with self._translating_errors():
            buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))
        return DeviceMemory(buffer.int_ptr, buffer=buffer)

    def adopt(self, handle: int, offset: int, owner: object) -> DeviceMemory:
        with self._translating_errors():
            buffer = cl.Buffer.from_int_ptr(handle)
            if offset or buffer.context != self._queue.context:
                raise ArgumentError("An OpenCL tensor must be a whole buffer in Tilewright's own context.")
        return DeviceMemory(handle, owner, buffer)

    def view(self, memory: DeviceMemory, offset: int, nbytes: int) -> DeviceMemory:
        with self._translating_errors():
            buffer = memory.buffer.get_sub_region(offset, max(nbytes, 1))
        return DeviceMemory(buffer.int_ptr, memory, buffer)

    def write(self, memory: DeviceMemory, host: HostArray[Any]) -> None:
        with self._translating_errors():
            cl.enqueue_copy(self._queue, memory.buffer, host.reshape(-1).view("uint8"), is_blocking=True)

    def read(self, host: HostArray[Any], memory: DeviceMemory) -> None:
        with self._translating_errors():
            cl.enqueue_copy(self._queue, host.reshape(-1).view("uint8"), memory.buffer, is_blocking=True)

    def copy(self, destination: DeviceMemory, source: DeviceMemory, nbytes: int) -> None:
        with self._translating_errors():
            cl.enqueue_copy(self._queue, destination.buffer, source.buffer, byte_count=nbytes).wait()

    def load(self, source: str, kernels: Mapping[str, int]) -> dict[str, Any]:
        if "cl_khr_fp64" in source and not self._has_float64():
            raise DeviceUnavailableError(
                f"{self.name} does not support float64 (cl_khr_fp64). Use float32, or another device."
            )
        with self._translating_errors():
            try:
                program = cl.Program(self._queue.context, source).build(self._options(), cache_dir=False)
            except cl.Error as error:
                if _UNKNOWN_PROCESSOR_LOG in str(error):
                    raise DeviceUnavailableError(_NEWER_POCL) from error
                raise
            return {name: cl.Kernel(program, name) for name in kernels}

    def launch(self, code: dict[str, Any], launches: Launches, stream: int) -> None:
        with self._translating_errors():
            self._enqueue(code, launches)

    def record_graph(self, calls: object) -> None:
        return None

    def time(self, code: dict[str, Any], launches: Launches, number: int) -> float:
        """Run the launches `number` times, and return the total seconds.

        The device's timestamps are used if they count nanoseconds, and otherwise the host's clock.
        """
        with self._translating_errors():
            use_timestamps = self._counts_nanoseconds
            self._queue.finish()
            start = time.perf_counter()
            first = last = self._enqueue(code, launches)
            for _ in range(number - 1):
                last = self._enqueue(code, launches)
            last[-1].wait()
            host_seconds = time.perf_counter() - start
            nanoseconds: int = last[-1].profile.end - first[0].profile.start
        return nanoseconds / 1e9 if use_timestamps and nanoseconds > 0 else host_seconds

    def synchronize(self, stream: int | None = None) -> None:
        with self._translating_errors():
            self._queue.finish()

    def is_capturing(self, stream: int) -> bool:
        return False

    def record(self, stream: int) -> None:
        """Do nothing. OpenCL needs no events here, since its single queue runs all work in order."""

    def wait_for(self, stream: int, event: Any = None) -> None:
        """Do nothing. OpenCL needs no waits here, since its single queue runs all work in order."""

    def _has_float64(self) -> bool:
        return "cl_khr_fp64" in self.device.extensions.split()

    @functools.cached_property
    def _counts_nanoseconds(self) -> bool:
        """Whether the device's timestamps are in nanoseconds. On Apple silicon a tick is 42 times longer."""
        buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, 1)
        before = cl.enqueue_copy(self._queue, buffer, b"\0", is_blocking=True)
        before.wait()
        time.sleep(_CLOCK_TEST_SECONDS)
        after = cl.enqueue_copy(self._queue, buffer, b"\0", is_blocking=True)
        after.wait()
        return bool(after.profile.end - before.profile.end >= 1e9 * _CLOCK_TEST_SECONDS / 2)

    def _options(self) -> list[str]:
        """Return the build options that make division and square roots correctly rounded, where possible."""
        exact = self.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        return ["-w", "-cl-fp32-correctly-rounded-divide-sqrt"] if exact else ["-w"]

    def _enqueue(self, code: dict[str, Any], launches: Launches) -> list[Any]:
        events = []
        for step in launches:
            if isinstance(step, Copy):
                buffers = step.destination.buffer, step.source.buffer
                events.append(cl.enqueue_copy(self._queue, *buffers, byte_count=step.nbytes))
                continue
            launch, parameters = step
            kernel = code[launch.kernel]
            for position, each in enumerate(parameters):
                kernel.set_arg(position, np.int64(each) if isinstance(each, int) else each.buffer)
            items = tuple(map(operator.mul, launch.blocks, launch.block))
            try:
                events.append(cl.enqueue_nd_range_kernel(self._queue, kernel, items, launch.block))
            except cl.Error:
                self._check_work_group_size(kernel, math.prod(launch.block))
                raise
        return events

    def _check_work_group_size(self, kernel: Any, threads: int) -> None:
        """After a failed launch, raise a clear error if `threads` exceeds the kernel's work-group limit.

        The limit is not checked before a launch, because some drivers run larger groups than they report.
        """
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
        if threads > limit:
            raise DeviceError(
                f"{self.name} runs this kernel with at most {limit} threads in a block "
                f"(CL_KERNEL_WORK_GROUP_SIZE), but the schedule binds {threads}."
            )

    @functools.cached_property
    def _queue(self) -> Any:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(cl.Context([self.device]), properties=profiling)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            kind = DeviceUnavailableError if error.code in _MACHINE_ERRORS else DeviceError
            raise kind(f"OpenCL on {self.name}: {error}") from error


_driver = functools.cache(OpenClDriver)
