"""A compiled operator as plain data. An exported library stores these records."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, cast

from pipeline.base.integers import round_up
from pipeline.runtime.datatype import DataType
from pipeline.runtime.errors import LoadError
from pipeline.runtime.formula import Formula, SizeValues, evaluator, format_formula, sizes_in
from pipeline.runtime.plan import ARENA, GPU_ALIGNMENT, Place, Plan

# The newest format version of these records. Version 2 added the fields below, which are stored only where
# they are set. A program that sets none of them is stored as version 1, which every release can load.
FORMAT = 2
_VERSION_2_FIELDS = ("sizes", "dims", "updates", "snapshot", "kernels", "network", "shared_bytes")


@dataclass(frozen=True)
class Size:
    """A run-time size, which each call infers from its arguments' shapes. `low` and `high` are inclusive."""

    name: str
    low: int
    high: int


@dataclass(frozen=True)
class Argument:
    name: str
    shape: tuple[int, ...]  # the largest shape, if it depends on run-time sizes
    dtype: str
    role: str  # "input", "constant" (an input that can be bound) or "output"
    dims: tuple[Formula, ...] | None = None  # the shape at run time, unless it is static
    updates: str | None = None  # for an in-place output, the input that may be the same array
    snapshot: bool = False  # whether the kernel then reads a copy of that input, made before it starts

    @cached_property
    def datatype(self) -> DataType:
        return DataType(self.dtype)

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.datatype.itemsize

    @property
    def shape_text(self) -> str:
        return f"[{', '.join(map(format_formula, self.dims or self.shape))}]"

    @property
    def label(self) -> str:
        return f"'{self.name}' ({self.dtype}{self.shape_text})"

    def nbytes_at(self, sizes: SizeValues) -> int:
        return math.prod(self.shape_at(sizes)) * self.datatype.itemsize

    def shape_at(self, sizes: SizeValues) -> tuple[int, ...]:
        if not self.dims:
            return self.shape
        return tuple([evaluator(dim)(sizes) if type(dim) is not int else dim for dim in self.dims])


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
    grid: tuple[Formula, Formula, Formula]  # in blocks
    block: tuple[int, int, int]
    buffers: tuple[str, ...]  # for each parameter, the name of an argument, a temporary or the fault flag
    sizes: tuple[str, ...] = ()  # the run-time sizes that follow the buffers, as int64 parameters
    shared_bytes: int = 0  # the dynamic shared memory of a CUDA block

    @property
    def blocks(self) -> tuple[int, int, int]:
        """The grid as three integers. It must not depend on run-time sizes; see `launches_at`."""
        return cast(tuple[int, int, int], self.grid)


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

    @property
    def all_launches(self) -> tuple[Launch, ...]:
        return self.setup + self.launches

    @property
    def kernels(self) -> dict[str, int]:
        """The name of each kernel, with the dynamic shared memory that its launch asks for."""
        return {launch.kernel: launch.shared_bytes for launch in self.all_launches}

    def workspace(self, offset: int) -> dict[str, Place]:
        """Place the non-constant temporaries in a network's arena from `offset` on, by name."""
        places = {}
        for temporary in self.temporaries:
            if not temporary.constant:
                places[temporary.name] = Place(ARENA, offset, temporary.nbytes)
                offset += round_up(temporary.nbytes, GPU_ALIGNMENT)
        return places

    def launches_at(self, sizes: SizeValues) -> tuple[Launch, ...]:
        """Return `launches` with their grids evaluated at these run-time sizes. Empty grids are left out."""
        if not sizes:
            return self.launches
        launches = []
        for launch in self.launches:
            x, y, z = (evaluator(extent)(sizes) for extent in launch.grid)
            if min(x, y, z) > 0:
                launches.append(dataclasses.replace(launch, grid=(x, y, z)))
        return tuple(launches)


@dataclass(frozen=True)
class Program:
    """A compiled operator. `cpu` is set for the kind "cpu", and `plan` for "cuda" and "opencl".

    A network has no code of its own. `network` is its plan, which calls `kernels`.
    """

    name: str
    kind: str
    arguments: tuple[Argument, ...]  # the inputs, then the outputs
    sources: Mapping[str, str]  # by format, the most readable first
    cpu: CpuCode | None = None
    plan: LaunchPlan | None = None
    sizes: tuple[Size, ...] = ()
    kernels: tuple[Program, ...] = ()
    network: Plan | None = None

    @property
    def format(self) -> int:
        in_place = any(argument.updates for argument in self.arguments)
        asks_for_memory = self.plan and any(self.plan.kernels.values())
        return FORMAT if self.sizes or self.network or in_place or asks_for_memory else 1

    @property
    def workspace_bytes(self) -> int:
        """The size of a kernel's temporaries in a network's arena."""
        if self.cpu:
            return self.cpu.workspace_bytes
        assert self.plan
        return max((each.offset + each.nbytes for each in self.plan.workspace(0).values()), default=0)

    @cached_property
    def step_labels(self) -> tuple[str, ...]:
        return tuple(step.label for step in self.network.steps) if self.network else ()

    @property
    def spare_bytes(self) -> int:
        """The size of the memory that stands in for an empty argument, which a kernel may still read.

        A masked load reads the first element, and a failed gather reads index 0 of the empty dimension.
        """
        return max(
            (
                math.prod(max(extent, 1) for other, extent in enumerate(argument.shape) if other != axis)
                * argument.datatype.itemsize
                for program in (self, *self.kernels)
                for argument in program.arguments
                for axis, dim in enumerate(argument.dims or argument.shape)
                if program._may_be_zero(dim)
            ),
            default=0,
        )

    def _may_be_zero(self, dim: Formula) -> bool:
        if isinstance(dim, str):
            return any(size.name == dim and size.low == 0 for size in self.sizes)
        return dim == 0 or bool(sizes_in(dim))

    def as_json(self) -> dict[str, Any]:
        def record(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: value for key, value in fields if value or key not in _VERSION_2_FIELDS}

        return {"format": self.format, **dataclasses.asdict(self, dict_factory=record)}

    @staticmethod
    def from_json(data: dict[str, Any], where: str) -> Program:
        check_format(data, where)
        arguments, plan = _records(Argument, data["arguments"]), data["plan"]
        if plan:
            launches, setup = _records(Launch, plan["launches"]), _records(Launch, plan["setup"])
            plan = LaunchPlan(launches, setup, _records(Temporary, plan["temporaries"]), plan["fault"])
        cpu = data["cpu"] and CpuCode(**data["cpu"])
        sizes = _records(Size, data.get("sizes", []))
        kernels = tuple(
            Program.from_json(each | {"format": FORMAT}, where) for each in data.get("kernels", ())
        )
        network = Plan.from_json(data["network"]) if "network" in data else None
        return Program(
            data["name"], data["kind"], arguments, data["sources"], cpu, plan, sizes, kernels, network
        )


def check_format(data: dict[str, Any], where: str) -> None:
    if data["format"] not in range(1, FORMAT + 1):
        raise LoadError(
            f"{where} has format {data['format']}, and this Tilewright reads formats 1 to {FORMAT}. "
            "Load it with the version that exported it, or export it again."
        )


def _records(record: type, rows: list[dict[str, Any]]) -> tuple[Any, ...]:
    return tuple(record(**{key: _as_tuples(value) for key, value in row.items()}) for row in rows)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


class Toolchain(Protocol):
    """The compiler services, supplied by `codegen`, that a module needs to export or show its code."""

    def assembly(self, program: Program) -> str: ...

    def library(self, programs: Mapping[str, Program], manifest: str) -> bytes:
        """Return one object file that holds each program under its symbol, and their support code."""
