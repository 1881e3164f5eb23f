"""The interface through which a function runs a program, whatever the kind of device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from pipeline.base.errors import DeviceError
from pipeline.runtime.devices import Device
from pipeline.runtime.formula import SizeValues
from pipeline.runtime.ndarray import NDArray


class Executable(Protocol):
    """The interface that runs a compiled program on a CPU or a GPU.

    The caller has checked that the arrays are dense, aligned and on one suitable device. `constants` is the
    result of `prepare`. If it is None, the call prepares the constant inputs itself. `sizes` holds the
    run-time sizes, which agree with the arrays' shapes.
    """

    def default_device(self) -> Device:
        """Return the device to use when no argument is on a GPU, or raise DeviceError if there is none."""

    def shortcut(self, constants: Any) -> Callable[[tuple[Any, ...]], int] | None:
        """Return a fast native entry point that checks its own arguments, or None if there is none.

        The entry point returns a status, which is `errors.REFUSED` if it could not use the arguments.
        """

    def prepare(self, arrays: Sequence[NDArray | None], device: Device) -> Any:
        """Precompute what depends only on the constant inputs, such as packed weights, for `run` to use.

        The entries of `arrays` for the other arguments may be None.
        """

    def run(
        self, arrays: Sequence[NDArray], constants: Any, stream: int, wait: bool, sizes: SizeValues
    ) -> None:
        """Run the program once. Unless `wait` is set, a GPU may still be working when this returns."""

    def time(self, arrays: Sequence[NDArray], constants: Any, number: int, sizes: SizeValues) -> float:
        """Return the total time of `number` runs, in seconds."""


@dataclass(frozen=True)
class Unavailable:
    """A stand-in for code that this machine cannot run. Every use raises DeviceError with `reason`."""

    reason: str

    def shortcut(self, constants: object) -> None:
        return None

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise DeviceError(self.reason)

    default_device = prepare = run = time = profile = _refuse
