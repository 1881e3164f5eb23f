"""What the runtime asks of a GPU. Each driver's package is imported when its first device is opened."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray as HostArray

from pipeline.base.errors import DeviceError

if TYPE_CHECKING:
    from pipeline.runtime.program import Launch


@dataclass(eq=False)
class DeviceMemory:
    """Device memory, which stays valid while this value lives."""

    handle: int  # as DLPack gives it: an address for CUDA, a cl_mem for OpenCL
    owner: object = None
    buffer: Any = None  # the driver's own object for it, if it has one


Launches = Sequence[tuple["Launch", Sequence[DeviceMemory]]]


class Driver(Protocol):
    """One device. Copies have ended when they return; a failure is a DeviceError; stream 0 is the default."""

    name: str
    index: int
    source_format: str
    view_alignment: int  # in bytes

    def allocate(self, nbytes: int) -> DeviceMemory: ...

    def adopt(self, handle: int, offset: int, owner: object) -> DeviceMemory:
        """Memory of another library's tensor."""

    def view(self, memory: DeviceMemory, offset: int, nbytes: int) -> DeviceMemory:
        """Return part of an allocation. The offset must be a multiple of `view_alignment`."""

    def write(self, memory: DeviceMemory, host: HostArray[Any]) -> None: ...

    def read(self, host: HostArray[Any], memory: DeviceMemory) -> None: ...

    def copy(self, destination: DeviceMemory, source: DeviceMemory, nbytes: int) -> None: ...

    def load(self, source: str, kernels: set[str]) -> Any:
        """Compiles the source, into what `launch` and `time` take as `code`."""

    def launch(self, code: Any, launches: Launches, stream: int) -> None:
        """Queues the launches, in order."""

    def time(self, code: Any, launches: Launches, number: int) -> float:
        """The seconds, by the device's clock, that `number` rounds of the launches take."""

    def synchronize(self, stream: int | None = None) -> None:
        """Waits for one stream, or for the whole device."""


def open_driver(kind: str, choice: str) -> Driver:
    """`choice` is an index, part of a device's name, or empty for the default."""
    if kind == "cuda":
        from pipeline.runtime.drivers import cuda

        return cuda.open_device(choice)
    from pipeline.runtime.drivers import opencl

    return opencl.open_device(choice)


def find_device(kind: str, choice: str, names: Sequence[str]) -> int:
    """The index that a choice stands for, among devices with these names."""
    for index, name in enumerate(names):
        if choice == str(index) or (not choice.isdecimal() and choice.lower() in name.lower()):
            return index
    listed = "; ".join(f"{index}: {name}" for index, name in enumerate(names)) or "none"
    raise DeviceError(f"There is no {kind} device '{choice}'. This machine has {listed}.")
