"""A GPU kernel, and how a function's statements fall into kernels."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Index, Load
from pipeline.lowering.ir import (
    BLOCK_AXES,
    THREAD_AXES,
    Allocate,
    Block,
    Buffer,
    For,
    PrimFunc,
    Stmt,
    Store,
    statements,
)
from pipeline.lowering.ir.traversal import buffers_read, buffers_written, flat_index

AXES = (*BLOCK_AXES, *THREAD_AXES)
PRIVATE = ("local", "register")
VECTOR_BYTES = 16  # of the widest access; every buffer in memory starts at a multiple of it


def hardware(axis: str) -> str:
    """The variable for a block's or a thread's own index. No schedule can give a loop this name."""
    return f"#{axis}"


@dataclass(frozen=True)
class Kernel:
    """Once the passes have run, `body` is what each thread runs. It has no bound loop and reads the
    `hardware` variables, no barrier stands under a test, and a vector loop is a plain copy of adjacent,
    aligned elements.
    """

    parameters: tuple[Buffer, ...]
    extents: Mapping[str, int]  # of each of the AXES
    body: Block

    def running(self, body: Block) -> "Kernel":
        return replace(self, body=body)

    @property
    def grid(self) -> tuple[int, int, int]:
        x, y, z = (self.extents[axis] for axis in BLOCK_AXES)
        return x, y, z

    @property
    def block(self) -> tuple[int, int, int]:
        x, y, z = (self.extents[axis] for axis in THREAD_AXES)
        return x, y, z

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @cached_property
    def ranges(self) -> Ranges:
        return {hardware(axis): (0, extent - 1) for axis, extent in self.extents.items()}

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        return PrimFunc("", self.parameters, self.body).buffers

    @property
    def shared(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers.values() if buffer.scope == "shared"]

    def index(self, axis: str) -> Index:
        return affine.variable(hardware(axis)) if self.extents[axis] > 1 else affine.ZERO

    def flat(self, access: Load | Store) -> Index:
        buffer = self.buffers[access.tensor if isinstance(access, Load) else access.buffer]
        return flat_index(access, buffer)

    def as_function(self) -> PrimFunc:
        """The kernel inside loops over its blocks and threads, to be printed or verified."""
        body = self.body
        for axis in (*THREAD_AXES, *BLOCK_AXES):
            body = (For(hardware(axis), self.extents[axis], axis, body),)
        return PrimFunc("kernel", self.parameters, body)


def linear(dims: Iterable[tuple[Index, int]]) -> tuple[Index, int]:
    """The row-major position of indices with these extents, and how many positions there are."""
    position, count = affine.ZERO, 1
    for index, extent in dims:
        position, count = affine.add(index, position, extent), count * extent
    return position, count


def geometry(body: Block) -> dict[str, int]:
    """Each axis is as long as the longest loop that is bound to it."""
    loops = [stmt for stmt in statements(body) if isinstance(stmt, For)]
    return {axis: max((loop.extent for loop in loops if loop.kind == axis), default=1) for axis in AXES}


def root_stages(func: PrimFunc) -> Iterator[tuple[Block, tuple[Buffer, ...]]]:
    """The statements of each stage that is computed whole, and the global buffers that they touch.

    A stage begins with its allocations and caches, and ends with the last statement that stores its result.
    """
    whole = {name: each for name, each in func.buffers.items() if each.scope in ("input", "output", "global")}
    stages: list[list[Stmt]] = [[]]
    stored: set[str] = set()
    for stmt in func.body:
        if isinstance(stmt, Allocate) and stmt.buffer.name in whole:
            continue
        written = buffers_written((stmt,)) & whole.keys()
        if stored and not written & stored:
            stages.append([])
            stored = set()
        stages[-1].append(stmt)
        stored |= written
    for body in map(tuple, stages):
        touched = buffers_read(body) | buffers_written(body)
        yield body, tuple(buffer for name, buffer in whole.items() if name in touched)
