"""The driver for NVIDIA GPUs.

All work happens in the device's primary context, which PyTorch and other users of the CUDA runtime share.
Each operation pushes that context and pops it afterwards, so the calling thread's own context is unchanged.

Waiting for the whole context stalls every stream, and is an error while any stream is being captured into a
graph. Launches that nobody waits for are therefore tracked with one event for each stream.
"""

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray as HostArray

from pipeline.base.errors import DeviceError, DeviceUnavailableError
from pipeline.base.integers import ceil_div
from pipeline.runtime.drivers.cuda_api import (
    bindings,
    call,
    call_quietly,
    capture_graph,
    create,
    elapsed_seconds,
    initialize,
    relaxed_mode,
)
from pipeline.runtime.drivers.interface import Copy, DeviceMemory, Launches, find_device

_LOG_BYTES = 8192
_POINTER_BYTES = 8
_PER_THREAD_STREAM = 2  # This one handle names a different stream in each thread.
# A timing graph holds at most this many launches. More would take longer to build than to run.
_MAX_GRAPH_LAUNCHES = 256


@functools.cache
def open_device(choice: str) -> "CudaDriver":
    """Open a device. `choice` is its index, part of its name, or empty for the first device."""
    initialize()
    names = [_device_name(index) for index in range(call("cuDeviceGetCount"))]
    return _driver(find_device("CUDA", choice, names))


def _device_name(index: int) -> str:
    padded: bytes = call("cuDeviceGetName", 256, call("cuDeviceGet", index))
    return padded.partition(b"\0")[0].decode()


@dataclass(eq=False)
class _Code:
    """The kernels of a loaded module, by name. The module is unloaded when this object is collected."""

    functions: dict[str, Any]


class CudaDriver:
    source_format = "ptx"
    view_alignment = 256

    def __init__(self, index: int) -> None:
        self.index = index
        self.name = _device_name(index)
        self._device = call("cuDeviceGet", index)
        self._stream_events: dict[tuple[int, int], Any] = {}

    def attribute(self, name: str) -> int:
        """Return a device attribute. `name` leaves out the prefix CU_DEVICE_ATTRIBUTE_."""
        key = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", key, self._device))

    def allocate(self, nbytes: int) -> DeviceMemory:
        with self._outside_capture():
            address = call("cuMemAlloc", max(nbytes, 1))
        memory = DeviceMemory(int(address))
        self._release_when_collected(memory, "cuMemFree", address)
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
        self.synchronize()  # Another library may still be writing the source, on a stream of its own.
        self._transfer("cuMemcpyDtoD", destination.handle, source.handle, nbytes)

    def load(self, source: str, kernels: Mapping[str, int]) -> _Code:
        option, log = bindings().CUjit_option, bytearray(_LOG_BYTES)
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        with self._outside_capture():
            try:
                module = call("cuModuleLoadDataEx", source.encode() + b"\0", 2, options, [log, len(log)])
            except DeviceUnavailableError:
                raise
            except DeviceError as error:
                details = log.partition(b"\0")[0].decode(errors="replace")
                raise DeviceError(f"{self.name} rejected the PTX: {error} {details}".strip()) from None
            code = _Code({})
            self._release_when_collected(code, "cuModuleUnload", module)
            code.functions = {name: call("cuModuleGetFunction", module, name.encode()) for name in kernels}
            for name, nbytes in kernels.items():
                if nbytes:
                    self._allow_shared_memory(code.functions[name], nbytes)
        return code

    def _allow_shared_memory(self, function: Any, nbytes: int) -> None:
        """Opt in to more than 48 KiB of shared memory, without which the function's launch would fail."""
        if nbytes > (limit := self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")):
            raise DeviceError(
                f"The kernel needs {nbytes} bytes of shared memory, and {self.name} has {limit} for a block. "
                "Build the kernel for this chip."
            )
        key = bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", function, key, nbytes)

    def launch(self, code: _Code, launches: Launches, stream: int) -> None:
        with self._current():
            _enqueue(code, launches, stream)

    def record_graph(self, calls: Sequence[tuple[_Code, Launches]]) -> Callable[[int], None]:
        def enqueue(stream: Any) -> None:
            for code, launches in calls:
                _enqueue(code, launches, stream)

        return self.capture(enqueue)

    def capture(self, enqueue: Callable[[Any], object]) -> Callable[[int], None]:
        """Record what `enqueue` puts on a stream as a CUDA graph, and return a function that replays it."""

        def replay(stream: int) -> None:
            with self._current():
                call("cuGraphLaunch", executable, stream)

        with self._outside_capture():
            executable = capture_graph(enqueue)
        self._release_when_collected(replay, "cuGraphExecDestroy", executable)
        return replay

    def time(self, code: _Code, launches: Launches, number: int) -> float:
        """Run the launches `number` times, and return the total seconds on the GPU.

        They run as a CUDA graph, since Python queues small kernels more slowly than they run. The timing
        events are nodes of the graph, so the latency of launching the graph is not measured either.
        """
        replays = ceil_div(number, max(_MAX_GRAPH_LAUNCHES // max(len(launches), 1), 1))
        runs_per_replay = ceil_div(number, replays)
        as_node = int(bindings().CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL)
        with self._outside_capture(), contextlib.ExitStack() as cleanup:
            start, end = (create(cleanup, "cuEventDestroy", "cuEventCreate", 0) for _ in range(2))

            def enqueue(stream: Any) -> None:
                call("cuEventRecordWithFlags", start, stream, as_node)
                _enqueue(code, launches, stream, runs_per_replay)
                call("cuEventRecordWithFlags", end, stream, as_node)

            executable = capture_graph(enqueue)
            cleanup.callback(call_quietly, "cuGraphExecDestroy", executable)
            seconds = 0.0
            for _ in range(replays):
                call("cuGraphLaunch", executable, 0)
                call("cuStreamSynchronize", 0)
                seconds += elapsed_seconds(start, end)
        return seconds * number / (replays * runs_per_replay)

    def time_after(self, copy: Copy, run: Callable[[], object]) -> float:
        """Queue the copy, call `run`, and return the GPU time of what `run` queues on the default stream."""
        with self._current(), contextlib.ExitStack() as cleanup:
            start, end = (create(cleanup, "cuEventDestroy", "cuEventCreate", 0) for _ in range(2))
            _enqueue(_Code({}), [copy], 0)
            call("cuEventRecord", start, 0)
            run()
            call("cuEventRecord", end, 0)
            call("cuEventSynchronize", end)
            return elapsed_seconds(start, end)

    def synchronize(self, stream: int | None = None) -> None:
        with self._current():
            if stream is None:
                call("cuCtxSynchronize")
            else:
                call("cuStreamSynchronize", stream)

    def is_capturing(self, stream: int) -> bool:
        if stream == 0:  # The default stream cannot be captured.
            return False
        with self._current():
            return int(call("cuStreamIsCapturing", stream)) != 0

    def record(self, stream: int) -> Any:
        key = stream, threading.get_ident() if stream == _PER_THREAD_STREAM else 0
        with self._current():
            if key not in self._stream_events:
                untimed = int(bindings().CUevent_flags.CU_EVENT_DISABLE_TIMING)
                self._stream_events.setdefault(key, call("cuEventCreate", untimed))
            call("cuEventRecord", self._stream_events[key], stream)
        return self._stream_events[key]

    def wait_for(self, stream: int, event: Any = None) -> None:
        if event is None and self.is_capturing(stream):
            with self._outside_capture():  # A graph cannot depend on work outside it, so the host waits.
                self._finish_recorded_work()
            return
        with self._current():
            for each in list(self._stream_events.values()) if event is None else [event]:
                call("cuStreamWaitEvent", stream, each, 0)

    def _finish_recorded_work(self) -> None:
        for event in list(self._stream_events.values()):
            call("cuEventSynchronize", event)

    def _transfer(self, function: str, destination: int, source: int, nbytes: int) -> None:
        with self._outside_capture():
            self._finish_recorded_work()
            call(function, destination, source, nbytes)
            call("cuStreamSynchronize", 0)  # The copy may return early, and other streams would not wait.

    @functools.cached_property
    def _context(self) -> Any:
        """The device's primary CUDA context. It is created on first use, since it takes device memory."""
        return call("cuDevicePrimaryCtxRetain", self._device)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call_quietly("cuCtxPopCurrent")

    @contextlib.contextmanager
    def _outside_capture(self) -> Iterator[None]:
        """Make the CUDA context current, and allow calls such as allocations during a stream capture.

        By default CUDA rejects such calls while a stream is being captured, and abandons the capture.
        """
        with self._current():
            previous = call("cuThreadExchangeStreamCaptureMode", relaxed_mode())
            try:
                yield
            finally:
                call_quietly("cuThreadExchangeStreamCaptureMode", previous)

    def _release_when_collected(self, holder: object, function: str, handle: object) -> None:
        def release() -> None:
            with contextlib.suppress(DeviceError), self._outside_capture():
                self._finish_recorded_work()  # A launch on a caller's stream may still use the handle.
                call(function, handle)

        weakref.finalize(holder, release).atexit = False


def _enqueue(code: _Code, launches: Launches, stream: Any, times: int = 1) -> None:
    """Queue the kernel launches and copies on a CUDA stream, and repeat the whole sequence `times` times."""
    calls: list[tuple[Any, ...]] = []
    kept_alive = []
    for step in launches:
        if isinstance(step, Copy):
            calls.append(
                ("cuMemcpyDtoDAsync", step.destination.handle, step.source.handle, step.nbytes, stream)
            )
            continue
        launch, parameters = step
        array = ctypes.c_uint64 * len(parameters)
        values = array(*[each if isinstance(each, int) else each.handle for each in parameters])
        first = ctypes.addressof(values)
        pointers = array(*range(first, first + ctypes.sizeof(values), _POINTER_BYTES))
        kept_alive.append((pointers, values))
        geometry = code.functions[launch.kernel], *launch.blocks, *launch.block, launch.shared_bytes
        calls.append(("cuLaunchKernel", *geometry, stream, ctypes.addressof(pointers), 0))
    for each in calls * times:
        call(*each)


_driver = functools.cache(CudaDriver)
