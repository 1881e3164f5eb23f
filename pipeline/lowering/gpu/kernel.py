"""A GPU kernel: its parameters, its launch geometry and its statements."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Expr, Index, Load
from pipeline.language.operator import Size, size_ranges
from pipeline.lowering.ir import (
    BLOCK_AXES,
    THREAD_AXES,
    Block,
    Buffer,
    DeviceKernel,
    Element,
    For,
    PrimFunc,
    Store,
    statements,
)
from pipeline.lowering.ir.traversal import buffers_read, buffers_written, flat_index

AXES = (*BLOCK_AXES, *THREAD_AXES)
PRIVATE = ("local", "register")
_GLOBAL = ("input", "output", "global")
VECTOR_BYTES = 16  # The widest access. Every buffer in memory is aligned to this size.


def hardware(axis: str) -> str:
    """Return the IR variable name for a GPU axis, such as "#threadIdx.x". No schedule's loop can have it."""
    return f"#{axis}"


@dataclass(frozen=True)
class Kernel:
    """One GPU kernel. After the GPU passes, `body` is the code that each thread runs.

    The emitters then rely on three invariants. No loop is bound to blocks or threads: the `hardware`
    variables have replaced those loops. No barrier is under a guard. Each vector loop is a plain copy of
    adjacent, aligned elements.
    """

    parameters: tuple[Buffer, ...]
    extents: Mapping[str, int]  # The number of blocks or threads along each of the AXES.
    body: Block
    sizes: tuple[Size, ...] = ()  # The function's run-time sizes, which are further parameters.
    condition: Expr | None = None  # The sizes at which the kernel is launched, if that is not at all of them.

    def with_body(self, body: Block) -> "Kernel":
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
        return {**self.size_ranges, **{hardware(axis): (0, n - 1) for axis, n in self.extents.items()}}

    @cached_property
    def size_ranges(self) -> Ranges:
        return size_ranges(self.sizes)

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        return PrimFunc("", self.parameters, self.body).buffers

    @property
    def shared(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers.values() if buffer.scope == "shared"]

    def index(self, axis: str) -> Index:
        return affine.variable(hardware(axis)) if self.extents[axis] > 1 else affine.ZERO

    def flat(self, access: Load | Store | Element) -> Index:
        buffer = self.buffers[access.tensor if isinstance(access, Load) else access.buffer]
        return flat_index(access, buffer)

    def as_function(self) -> PrimFunc:
        """Wrap the body in loops over its blocks and threads, so that it can be printed or verified."""
        body = self.body
        for axis in (*THREAD_AXES, *BLOCK_AXES):
            body = (For(hardware(axis), self.extents[axis], axis, body),)
        return PrimFunc("kernel", self.parameters, body, sizes=self.sizes)


def linear(dims: Iterable[tuple[Index, int]]) -> tuple[Index, int]:
    """Flatten (index, extent) pairs in row-major order. Return the flat index and the total extent."""
    position, count = affine.ZERO, 1
    for index, extent in dims:
        position, count = affine.add(index, position, extent), count * extent
    return position, count


def make_kernel(region: DeviceKernel, func: PrimFunc) -> Kernel:
    """Make a `Kernel` from a `DeviceKernel` statement.

    Its parameters are the global buffers that it uses. Each block or thread axis is as long as the longest
    loop that is bound to it.
    """
    used = buffers_read(region.body) | buffers_written(region.body)
    parameters = tuple(each for each in func.buffers.values() if each.name in used and each.scope in _GLOBAL)
    loops = [stmt for stmt in statements(region.body) if isinstance(stmt, For)]
    extents = {axis: max((loop.extent for loop in loops if loop.kind == axis), default=1) for axis in AXES}
    return Kernel(parameters, extents, region.body, func.sizes, region.condition)
