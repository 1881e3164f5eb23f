"""A compiled operator as plain data, which is what an exported file stores, and what running one takes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from pipeline.base.errors import DeviceError
from pipeline.runtime.datatype import DataType
from pipeline.runtime.errors import LoadError

if TYPE_CHECKING:
    from pipeline.runtime.devices import Device
    from pipeline.runtime.ndarray import NDArray

FORMAT = 1  # of these records and of the native tables in codegen/native/


@dataclass(frozen=True)
class Argument:
    name: str
    shape: tuple[int, ...]
    dtype: str
    role: str  # "input", "constant" (an input that can be bound) or "output"

    @cached_property
    def datatype(self) -> DataType:
        return DataType(self.dtype)

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.datatype.itemsize

    @property
    def label(self) -> str:
        return f"'{self.name}' ({self.dtype}{list(self.shape)})"


@dataclass(frozen=True)
class CpuCode:
    triple: str
    chip: str
    features: str
    workspace_bytes: int
    constants_bytes: int


@dataclass(frozen=True)
class Temporary:
    """A buffer in a GPU's global memory, at first uninitialised."""

    name: str
    nbytes: int
    constant: bool = False  # filled by the setup launches, and kept for the others


@dataclass(frozen=True)
class Launch:
    kernel: str  # its name in the source
    grid: tuple[int, int, int]  # in blocks
    block: tuple[int, int, int]
    buffers: tuple[str, ...]  # its parameters: names of arguments, of temporaries, or the plan's `fault`


@dataclass(frozen=True)
class LaunchPlan:
    """`setup` reads only constant inputs. `fault` names one int32, zero at first, where kernels set bit 0
    for a gather out of range and bit 1 for an integer division by zero.
    """

    launches: tuple[Launch, ...]
    setup: tuple[Launch, ...] = ()
    temporaries: tuple[Temporary, ...] = ()
    fault: str | None = None


@dataclass(frozen=True)
class Program:
    """`cpu` is set for the kind "cpu", `plan` for "cuda" and "opencl"."""

    name: str
    kind: str
    arguments: tuple[Argument, ...]  # the inputs, then the outputs
    sources: Mapping[str, str]  # by format, the most readable first
    cpu: CpuCode | None = None
    plan: LaunchPlan | None = None

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **dataclasses.asdict(self)}

    @staticmethod
    def from_json(data: dict[str, Any], where: str) -> Program:
        check_format(data, where)
        arguments, plan = _records(Argument, data["arguments"]), data["plan"]
        if plan:
            launches, setup = _records(Launch, plan["launches"]), _records(Launch, plan["setup"])
            plan = LaunchPlan(launches, setup, _records(Temporary, plan["temporaries"]), plan["fault"])
        cpu = data["cpu"] and CpuCode(**data["cpu"])
        return Program(data["name"], data["kind"], arguments, data["sources"], cpu, plan)


def check_format(data: dict[str, Any], where: str) -> None:
    if data["format"] != FORMAT:
        raise LoadError(
            f"{where} has format {data['format']}, and this Tilewright reads format {FORMAT}. "
            "Load it with the version that exported it, or export it again."
        )


def _records(record: type, rows: list[dict[str, Any]]) -> tuple[Any, ...]:
    return tuple(
        record(**{key: tuple(value) if isinstance(value, list) else value for key, value in row.items()})
        for row in rows
    )


class Executable(Protocol):
    """Runs a program on arrays that are checked, dense, aligned, and on one device of its kind.

    `constants` is what `prepare` gave, or None to prepare them within the call.
    """

    def default_device(self) -> Device:
        """Where to run when no argument says. Raises DeviceError if the program cannot run here."""

    def shortcut(self, constants: Any) -> Callable[[tuple[Any, ...]], int] | None:
        """A call on unchecked values that gives a native status, `errors.REFUSED` if it did not run."""

    def prepare(self, arrays: Sequence[NDArray | None], device: Device) -> Any:
        """Does the work that depends only on the constant inputs. The other arrays may be None."""

    def run(self, arrays: Sequence[NDArray], constants: Any, stream: int, wait: bool) -> None: ...

    def time(self, arrays: Sequence[NDArray], constants: Any, number: int) -> float:
        """The seconds that `number` runs take together."""


@dataclass(frozen=True)
class Unavailable:
    """The kernel of a program that this machine cannot run."""

    reason: str

    def shortcut(self, constants: object) -> None:
        return None

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise DeviceError(self.reason)

    default_device = prepare = run = time = _refuse


class Toolchain(Protocol):
    """The compiler, as far as a module needs it. The runtime never imports one: `codegen` supplies it."""

    def assembly(self, program: Program) -> str: ...

    def library(self, programs: Mapping[str, Program], manifest: str) -> bytes:
        """One object file with each program under its symbol, and all that they need to run."""
