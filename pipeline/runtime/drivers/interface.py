"""The operations that the runtime needs from a GPU driver."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray as HostArray

from pipeline.base.errors import DeviceUnavailableError
from pipeline.runtime.program import Launch


@dataclass(eq=False)
class DeviceMemory:
    """Memory on a GPU. It stays valid as long as this object is alive."""

    handle: int  # DLPack's data pointer: an address for CUDA, a cl_mem for OpenCL
    owner: object = None  # the tensor or larger allocation that the memory belongs to
    buffer: Any = None  # the pyopencl buffer, for OpenCL


@dataclass(frozen=True)
class Copy:
    """A copy within a device, which is queued like a launch."""

    destination: DeviceMemory
    source: DeviceMemory
    nbytes: int


# Each launch, whose grid consists of numbers, with the values of its parameters: memory, or int64 sizes.
Launches = Sequence[tuple[Launch, Sequence[DeviceMemory | int]] | Copy]


class Driver(Protocol):
    """The driver of one GPU. Every failure raises DeviceError.

    A stream is a CUDA stream handle, and 0 is the default stream. OpenCL has only the default stream.
    A copy first waits for the work that `record` has marked, and has finished when it returns.
    """

    name: str
    index: int
    source_format: str

    @property
    def view_alignment(self) -> int:
        """The alignment, in bytes, that the offset of a view must have."""

    def allocate(self, nbytes: int) -> DeviceMemory: ...

    def adopt(self, handle: int, offset: int, owner: object) -> DeviceMemory:
        """Wrap the memory of another library's tensor, which `owner` keeps alive."""

    def view(self, memory: DeviceMemory, offset: int, nbytes: int) -> DeviceMemory:
        """Return part of an allocation."""

    def write(self, memory: DeviceMemory, host: HostArray[Any]) -> None: ...

    def read(self, host: HostArray[Any], memory: DeviceMemory) -> None: ...

    def copy(self, destination: DeviceMemory, source: DeviceMemory, nbytes: int) -> None: ...

    def load(self, source: str, kernels: Mapping[str, int]) -> Any:
        """Compile GPU source code with these kernels, and return the handle that `launch` and `time` take.

        `kernels` maps each name to the bytes of dynamic shared memory that its launches ask for.
        """

    def launch(self, code: Any, launches: Launches, stream: int) -> None:
        """Queue the launches on the stream, in order."""

    def record_graph(self, calls: Sequence[tuple[Any, Launches]]) -> Callable[[int], None] | None:
        """Record launches as a CUDA graph, and return a function that replays it on a stream.

        Each of the `calls` is a pair of `code` and `launches`, as for `launch`. Return None if the device has
        no graphs.
        """

    def time(self, code: Any, launches: Launches, number: int) -> float:
        """Run the launches `number` times on the default stream, and return the total time in seconds."""

    def synchronize(self, stream: int | None = None) -> None:
        """Wait for one stream, or by default for the whole device."""

    def is_capturing(self, stream: int) -> bool:
        """Return whether launches on the stream are being captured into a CUDA graph instead of run."""

    def record(self, stream: int) -> Any:
        """Record and return an event after the work queued on `stream`, for later work to wait on."""

    def wait_for(self, stream: int, event: Any = None) -> None:
        """Make the stream's later work wait for an event from `record`, or by default for all such events."""


def find_device(kind: str, choice: str, names: Sequence[str]) -> int:
    """Return the index of the device that `choice` selects, given the names of all the devices."""
    for index, name in enumerate(names):
        if choice == str(index) or (not choice.isdecimal() and choice.lower() in name.lower()):
            return index
    listed = "; ".join(f"{index}: {name}" for index, name in enumerate(names)) or "none"
    raise DeviceUnavailableError(f"There is no {kind} device '{choice}'. This machine has {listed}.")
