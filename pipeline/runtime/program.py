"""A compiled operator as plain data. An exported library stores these records."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from pipeline.runtime.datatype import DataType
from pipeline.runtime.errors import LoadError

FORMAT = 1  # The format version of these records and of the native tables in codegen/native/.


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
    """An uninitialised buffer in a GPU's global memory, which passes values between launches."""

    name: str
    nbytes: int
    constant: bool = False  # whether the setup launches fill it, so that it can be kept between calls


@dataclass(frozen=True)
class Launch:
    """One launch of a GPU kernel."""

    kernel: str  # the kernel's name in the source code
    grid: tuple[int, int, int]  # in blocks
    block: tuple[int, int, int]
    buffers: tuple[str, ...]  # for each parameter, the name of an argument, a temporary or the fault flag


@dataclass(frozen=True)
class LaunchPlan:
    """The launches that compute an operator on a GPU, in order.

    The `setup` launches come first and read only constant inputs. `fault` names an int32 flag that starts at
    zero. A kernel sets its bit 0 for a gather out of range, and its bit 1 for an integer division by zero.
    """

    launches: tuple[Launch, ...]
    setup: tuple[Launch, ...] = ()
    temporaries: tuple[Temporary, ...] = ()
    fault: str | None = None


@dataclass(frozen=True)
class Program:
    """A compiled operator. `cpu` is set for the kind "cpu", and `plan` for "cuda" and "opencl"."""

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


class Toolchain(Protocol):
    """What a module needs from the compiler. `codegen` supplies it, since the runtime has no compiler."""

    def assembly(self, program: Program) -> str: ...

    def library(self, programs: Mapping[str, Program], manifest: str) -> bytes:
        """Return one object file that holds each program under its symbol, and their support code."""
