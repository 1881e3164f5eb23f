"""The loop nest that feeds the printer, the features and every emitter.

    PrimFunc = arguments, setup: Block, body: Block
    Block    = tuple of Stmt
    Stmt     = For | If | Store | Allocate | Barrier

Expressions are `base.expr`'s in normal form: no `Var`, every index an `Index`, every comparison of indices a
`Constraint`. Buffers are dense and row-major. A loop never shadows one that encloses it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.base.affine import dense_strides
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Expr, Index
from pipeline.schedule.state import BLOCK_AXES as BLOCK_AXES
from pipeline.schedule.state import PARALLEL as PARALLEL
from pipeline.schedule.state import SERIAL as SERIAL
from pipeline.schedule.state import THREAD_AXES as THREAD_AXES
from pipeline.schedule.state import UNROLL as UNROLL
from pipeline.schedule.state import VECTORIZE as VECTORIZE
from pipeline.schedule.state import VTHREAD as VTHREAD


@dataclass(frozen=True, slots=True)
class Buffer:
    """Scopes: "input" and "output" are arguments; "global" is a whole temporary, seen by every thread;
    "constant" is one that `setup` fills; "local" belongs to the thread that allocates it, "register" too
    and is an accumulator; "shared" belongs to a GPU block.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    scope: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * itemsize(self.dtype)

    @property
    def strides(self) -> tuple[int, ...]:
        return dense_strides(self.shape)


@dataclass(frozen=True, slots=True)
class For:
    """`var` counts from 0 to the least of `extent` and `limits`. Only a serial loop has limits."""

    var: str
    extent: int
    kind: str  # SERIAL, UNROLL, VECTORIZE, PARALLEL, VTHREAD, or one of BLOCK_AXES and THREAD_AXES
    body: Block
    reduces: bool = False
    limits: tuple[Index, ...] = ()


@dataclass(frozen=True, slots=True)
class If:
    """A `remainder` test only cuts a rounded-up tile down to the points that exist."""

    condition: Expr
    body: Block
    orelse: Block = ()
    remainder: bool = False


@dataclass(frozen=True, slots=True)
class Store:
    """`buffer[indices] = value`, or with a combiner `buffer[indices] = combiner(buffer[indices], value)`."""

    buffer: str
    indices: tuple[Index, ...]
    value: Expr
    combiner: str | None = None
    initial: bool = False  # starts a reduction
    prefetch: tuple[tuple[str, int], ...] = ()  # a hint: tensors, and how many elements past their loads


@dataclass(frozen=True, slots=True)
class Allocate:
    """The buffer lives, at first uninitialised, until the end of the enclosing block."""

    buffer: Buffer


@dataclass(frozen=True, slots=True)
class Barrier:
    """All threads of a GPU block meet here, and see each other's stores to shared buffers."""


Stmt = For | If | Store | Allocate | Barrier
Block = tuple[Stmt, ...]


def statements(block: Block) -> Iterator[Stmt]:
    """Every statement, in program order."""
    stack = list(block[::-1])
    while stack:
        stmt = stack.pop()
        yield stmt
        if isinstance(stmt, For):
            stack.extend(stmt.body[::-1])
        elif isinstance(stmt, If):
            stack.extend((stmt.body + stmt.orelse)[::-1])


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions of this statement alone."""
    match stmt:
        case Store():
            return (*stmt.indices, stmt.value)
        case If():
            return (stmt.condition,)
        case For():
            return stmt.limits
    return ()
