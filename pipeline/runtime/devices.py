"""The devices that kernels run on. Each is named by its kind and its index."""

from __future__ import annotations

from dataclasses import dataclass

from pipeline.base.errors import DeviceError, suggestion
from pipeline.base.target import Target
from pipeline.runtime.drivers import Driver, open_driver
from pipeline.runtime.errors import ArgumentError

DLPACK_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4}


@dataclass(frozen=True)
class Device:
    """A CPU or a GPU, identified by its kind and index. Its driver is opened on first use."""

    kind: str
    index: int = 0

    def __post_init__(self) -> None:
        if self.kind not in DLPACK_TYPES:
            raise ArgumentError(f"Unknown device '{self.kind}'.{suggestion(self.kind, DLPACK_TYPES)}")
        if not isinstance(self.index, int) or self.index < 0:
            raise ArgumentError(f"A device's index must be a non-negative integer, not {self.index!r}.")

    @property
    def device_type(self) -> int:
        """The DLPack device type of this kind of device."""
        return DLPACK_TYPES[self.kind]

    @property
    def driver(self) -> Driver:
        """The driver of this GPU. Raises DeviceError, with the reason, if the device does not exist."""
        return open_driver(self.kind, str(self.index))

    @property
    def exist(self) -> bool:
        if self.kind == "cpu":
            return self.index == 0
        try:
            return self.driver.index == self.index
        except DeviceError:
            return False

    def sync(self) -> None:
        """Wait until the device has finished all its work."""
        if self.kind != "cpu":
            self.driver.synchronize()

    def __repr__(self) -> str:
        return f"{self.kind}({self.index})"


CPU = Device("cpu")


def cpu(index: int = 0) -> Device:
    return Device("cpu", index)


def cuda(index: int = 0) -> Device:
    return Device("cuda", index)


def opencl(index: int = 0) -> Device:
    """Return an OpenCL device. The devices of all platforms share one numbering, with GPUs first."""
    return Device("opencl", index)


def device(name: str | Device, index: int = 0) -> Device:
    return name if isinstance(name, Device) else Device(name, index)


def enabled(target: str | Target | Device) -> bool:
    """Return whether this machine has a device of the target's kind."""
    kind = target if isinstance(target, str) else target.kind
    return kind in DLPACK_TYPES and Device(kind).exist
