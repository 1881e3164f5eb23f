"""Checked calls into NVIDIA's driver through `cuda-bindings`, on any driver from release 525 on."""

import contextlib
import ctypes
import functools
from collections.abc import Callable
from typing import Any

from pipeline.base.errors import DeviceError, DeviceUnavailableError

_LIBRARY = "libcuda.so.1"
_OLDEST_API = 12000  # CUDA 12.0, which came with driver 525
_UPDATE = "Update NVIDIA's driver to release 525 or later."
_FIRST_ELAPSED_TIME_API = 2000

# These statuses describe the machine, not the kernel that met them. Each may have advice for the user.
_MACHINE_ERRORS = {
    "OUT_OF_MEMORY": "The GPU's memory is full. nvidia-smi lists the processes that use it.",
    "DEVICE_UNAVAILABLE": "The GPU is in exclusive mode, and another process is using it.",
    "NOT_INITIALIZED": "CUDA cannot be used after a fork. Start child processes with the 'spawn' method.",
    "SYSTEM_DRIVER_MISMATCH": "The driver's library and its kernel module differ. A reboot may help.",
    "STUB_LIBRARY": f"The toolkit's stub of {_LIBRARY} was loaded. Remove its folder from LD_LIBRARY_PATH.",
    "UNSUPPORTED_PTX_VERSION": "The driver is too old for this PTX. Update it.",
    "CALL_REQUIRES_NEWER_DRIVER": _UPDATE,
} | dict.fromkeys(
    [
        "NO_DEVICE", "DEINITIALIZED", "DEVICE_NOT_LICENSED", "ECC_UNCORRECTABLE", "SYSTEM_NOT_READY",
        "COMPAT_NOT_SUPPORTED_ON_DEVICE", "JIT_COMPILER_NOT_FOUND", "JIT_COMPILATION_DISABLED",
        "MPS_CONNECTION_FAILED", "MPS_RPC_FAILURE", "MPS_SERVER_NOT_READY", "MPS_MAX_CLIENTS_REACHED",
        "MPS_MAX_CONNECTIONS_REACHED", "NOT_SUPPORTED", "NOT_PERMITTED", "OPERATING_SYSTEM", "INVALID_DEVICE",
        "NVLINK_UNCORRECTABLE",
    ],
    "",
)  # fmt: skip


@functools.cache
def bindings() -> Any:
    from cuda.bindings import driver

    return driver


def initialize() -> None:
    """Initialise the driver, or raise DeviceUnavailableError with the reason why it cannot be used."""
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        raise _no_device("NVIDIA's driver is not installed.") from None
    version = ctypes.c_int()
    if library.cuDriverGetVersion(ctypes.byref(version)) == 0 and version.value < _OLDEST_API:
        major, minor = version.value // 1000, version.value % 1000 // 10
        raise _no_device(f"the driver supports only CUDA {major}.{minor}. {_UPDATE}")
    try:
        call("cuInit", 0)
    except ImportError as error:
        raise _no_device("the package cuda-bindings is not installed.") from error
    except DeviceError as error:
        raise _no_device(str(error)) from None


def call(function: str, *arguments: object) -> Any:
    """Call a driver function, check its status, and return its first result if it has any."""
    try:
        status, *results = getattr(bindings(), function)(*arguments)
    except RuntimeError as error:  # The bindings raise this when the driver lacks the function.
        raise DeviceUnavailableError(f"{function} cannot be called: {error}. {_UPDATE}") from error
    if status != 0:
        raise _error(function, status)
    return results[0] if results else None


def call_quietly(function: str, *arguments: object) -> None:
    """Call a CUDA driver function and ignore its error, so that a clean-up cannot hide an earlier fault."""
    with contextlib.suppress(DeviceError):
        call(function, *arguments)


def relaxed_mode() -> Any:
    return bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def create(cleanup: contextlib.ExitStack, destroy: str, function: str, *arguments: object) -> Any:
    """Create a CUDA object by the driver call `function`, and return its handle.

    The driver function `destroy` releases it when `cleanup` is closed.
    """
    handle = call(function, *arguments)
    cleanup.callback(call_quietly, destroy, handle)
    return handle


def capture_graph(enqueue: Callable[[Any], object]) -> Any:
    """Return an executable graph of the work that `enqueue` puts on a stream. The caller must destroy it."""
    with contextlib.ExitStack() as cleanup:
        non_blocking = int(bindings().CUstream_flags.CU_STREAM_NON_BLOCKING)
        stream = create(cleanup, "cuStreamDestroy", "cuStreamCreate", non_blocking)
        call("cuStreamBeginCapture", stream, relaxed_mode())
        try:
            enqueue(stream)
        except BaseException:
            with contextlib.suppress(DeviceError):  # This error would hide the first one.
                create(cleanup, "cuGraphDestroy", "cuStreamEndCapture", stream)
            raise
        return call("cuGraphInstantiate", create(cleanup, "cuGraphDestroy", "cuStreamEndCapture", stream), 0)


def elapsed_seconds(start: Any, end: Any) -> float:
    """Return the time between two events that have completed."""
    milliseconds = ctypes.c_float()
    if status := _elapsed_time_function()(ctypes.byref(milliseconds), int(start), int(end)):
        raise _error("cuEventElapsedTime", status)
    return milliseconds.value / 1e3


@functools.cache
def _elapsed_time_function() -> Any:
    """Return the driver's first version of cuEventElapsedTime, which works on drivers older than 570."""
    address = call("cuGetProcAddress", b"cuEventElapsedTime", _FIRST_ELAPSED_TIME_API, 0)
    if not address:
        raise DeviceUnavailableError(f"The driver has no function cuEventElapsedTime. {_UPDATE}")
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)(int(address))


def _error(function: str, status: int) -> DeviceError:
    name = bindings().CUresult(status).name
    message = f"{function} failed with {name}."
    advice = _MACHINE_ERRORS.get(name.removeprefix("CUDA_ERROR_"))
    return DeviceError(message) if advice is None else DeviceUnavailableError(f"{message} {advice}".strip())


def _no_device(reason: str) -> DeviceUnavailableError:
    return DeviceUnavailableError(f"There is no CUDA device: {reason}", reason)
