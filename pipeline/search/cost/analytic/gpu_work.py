"""Count what an average warp of a GPU kernel does, without running it.

Each access is evaluated for the first warp in the first iteration of every loop. A guard is assumed to hold,
unless it bounds a serial loop or the thread indices. The emulator counts the same memory transactions by
running the kernel, and the tests compare the two.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Binary, Constraint, Expr, Index, Load, conjuncts, variables
from pipeline.base.integers import ceil_div
from pipeline.base.transactions import IDLE, sectors, wavefronts
from pipeline.lowering.gpu import Kernel
from pipeline.lowering.gpu.kernel import PRIVATE, VECTOR_BYTES, hardware
from pipeline.lowering.gpu.shared_memory import swizzle_of
from pipeline.lowering.ir import (
    SERIAL,
    THREAD_AXES,
    AsyncCopy,
    Barrier,
    Block,
    Element,
    For,
    If,
    Let,
    LoadMatrix,
    MatrixMultiply,
    Shuffle,
    Stmt,
    Store,
    WaitCopies,
    blocks,
    statements,
    writes,
)
from pipeline.lowering.ir.traversal import loads_in, ranges_where
from pipeline.lowering.ir.warps import MATRIX_INTRINSICS, ROW_BYTES, WARP
from pipeline.search.cost.operations import count_instructions

_GLOBAL_ACCESS_COST = 2  # instructions, with the address; each non-affine term of the index adds as many
_EXPOSED_WHEN_PIPELINED = (
    0.25  # the fraction of a load's latency that a prefetch into registers does not hide
)

Lanes = NDArray[np.int64]


class CopyWaits(NamedTuple):
    """A wait for asynchronous copies that runs `runs` times, for copies started `lead` iterations earlier."""

    runs: int
    lead: int


@dataclass
class Work:
    instructions: float = 0
    matrix_flops: float = 0  # scaled to the time that as many float16 operations would take
    wavefronts: float = 0  # of shared memory
    sectors: float = 0  # of global memory
    waits: float = 0  # the successive waits for loads from global memory
    copy_waits: list[CopyWaits] = field(default_factory=list)
    barriers: float = 0


class _Loop(NamedTuple):
    stmt: For
    trips: int


def count_work(kernel: Kernel, warp: int) -> Work:
    """Count the work of one warp, which has `warp` threads."""
    counter = _Counter(kernel, warp)
    counter.visit(kernel.body, (), {})
    return counter.work


class _Counter:
    def __init__(self, kernel: Kernel, warp: int) -> None:
        self.kernel, self.work = kernel, Work()
        self.lanes = min(warp, kernel.threads)
        coordinates = np.unravel_index(np.arange(kernel.threads), kernel.block, "F")
        self.threads = {hardware(axis): each for axis, each in zip(THREAD_AXES, coordinates, strict=True)}
        self.warp = {name: each[: self.lanes] for name, each in self.threads.items()}
        self.waits: dict[tuple[str, ...], float] = {}  # The loads of one iteration are in flight together.
        self.share = 1.0  # the fraction of the warps that pass the enclosing guards

    def visit(self, block: Block, loops: tuple[_Loop, ...], typical: Mapping[str, Lanes]) -> None:
        """Add the work of a block. `typical` has the mean values of the enclosing `Let`s."""
        for stmt in block:
            match stmt:
                case For():
                    from_data = (limit for limit in stmt.limits if variables(limit) & typical.keys())
                    trips = min([stmt.extent, *(max(int(_evaluate(x, typical)[0]), 1) for x in from_data)])
                    self.visit(stmt.body, (*loops, _Loop(stmt, trips)), typical)
                case Let():
                    self.visit(stmt.body, loops, {**typical, stmt.var: np.full(1, stmt.typical)})
                case If(condition, body, ()):
                    outer, self.share = self.share, min(self.share, self._warps_that_pass(condition))
                    self.visit(body, _shortened(loops, condition), typical)
                    self.share = outer
                case If():
                    self.visit(stmt.body, loops, typical)
                case _ if inner := blocks(stmt):
                    self.visit(inner[0], loops, typical)
                case _:
                    self.add(stmt, loops)

    def _warps_that_pass(self, guard: Expr) -> float:
        """Return the fraction of the warps that have a lane within the guard's bounds on thread indices."""
        passes = np.ones(self.kernel.threads, bool)
        for part in conjuncts(guard):
            if isinstance(part, Constraint) and variables(part) <= self.threads.keys():
                values = _evaluate(part.index, self.threads)
                passes &= values == 0 if part.equality else values >= 0
        return float(np.logical_or.reduceat(passes, range(0, len(passes), self.lanes)).mean())

    def add(self, stmt: Stmt, loops: tuple[_Loop, ...]) -> None:
        work, serial = self.work, [loop for loop in loops if loop.stmt.kind == SERIAL]
        runs, copies = (
            math.prod(loop.trips for loop in serial),
            self.share * math.prod(loop.trips for loop in loops),
        )
        match stmt:
            case Barrier():
                work.barriers += runs
            case Store():
                fused = stmt.combiner == "sum" and isinstance(stmt.value, Binary) and stmt.value.op == "mul"
                work.instructions += (
                    copies * (count_instructions(stmt.value) + bool(stmt.combiner and not fused)) + runs
                )
                self._add_plain_accesses(stmt, loops)
            case Shuffle():  # The data passes through the crossbar of shared memory.
                work.instructions += copies * (1 + count_instructions(stmt.value) + bool(stmt.combiner))
                work.wavefronts += copies
            case MatrixMultiply():
                shape = MATRIX_INTRINSICS[stmt.intrinsic]
                work.instructions += copies
                work.matrix_flops += copies * shape.m * shape.n * shape.k * itemsize(shape.a)
            case LoadMatrix():
                self._add_access(stmt.source, ROW_BYTES, copies, lanes=8 * stmt.count)
            case AsyncCopy():
                self._add_access(stmt.source, stmt.nbytes, copies)
                self._add_access(stmt.destination, stmt.nbytes, copies)
            case WaitCopies():
                work.copy_waits.append(CopyWaits(runs, _lead(stmt, serial[-1].stmt) if serial else 0))

    def _add_plain_accesses(self, store: Store, loops: tuple[_Loop, ...]) -> None:
        """Add the loads and the store of a statement.

        An unrolled loop that does not index an access does not repeat it, and one with stride 1 merges its
        accesses into vectors where alignment allows.
        """
        written = self.kernel.buffers[store.buffer]
        accesses: list[Load | Element] = [*dict.fromkeys(loads_in(store)), *writes(store)]
        for access in accesses:
            buffer, flat = self.kernel.buffers[_name(access)], self.kernel.flat(access)
            if buffer.scope in PRIVATE:
                continue
            moving = variables(flat)
            repeats = [loop for loop in loops if loop.stmt.kind == SERIAL or loop.stmt.var in moving]
            flat, repeats = _distinct_elements(flat, repeats)
            width = _merged_width(flat, repeats, VECTOR_BYTES // itemsize(buffer.dtype))
            self._add_access(
                access,
                width * itemsize(buffer.dtype),
                self.share * math.prod(x.trips for x in repeats) / width,
            )
            if buffer.scope != "shared" and (buffer is not written or store.combiner):
                serial = [loop for loop in loops if loop.stmt.kind == SERIAL]
                exposed = _EXPOSED_WHEN_PIPELINED if written.pipelined and written.scope in PRIVATE else 1
                key, runs = tuple(loop.stmt.var for loop in serial), math.prod(loop.trips for loop in serial)
                self.waits[key] = max(self.waits.get(key, 0), runs * exposed)
                self.work.waits = sum(self.waits.values())

    def _add_access(
        self, access: Load | Element, nbytes: int, count: float, lanes: int | None = None
    ) -> None:
        """Add `count` instructions, in each of which the first `lanes` lanes access `nbytes` each."""
        buffer, flat = self.kernel.buffers[_name(access)], self.kernel.flat(access)
        offsets = np.broadcast_to(_evaluate(flat, self.warp), self.lanes)[:lanes]
        if buffer.swizzle:
            swizzle = swizzle_of(buffer)
            offsets = offsets ^ (offsets >> swizzle.shift & swizzle.mask)
        addresses = np.full((1, WARP), IDLE)
        addresses[0, : len(offsets)] = (
            offsets * itemsize(buffer.dtype) % (1 << 48)
        )  # A padded read starts below 0.
        if buffer.scope == "shared":
            self.work.instructions += count
            self.work.wavefronts += count * wavefronts(addresses, nbytes)[0]
        else:
            non_affine = sum(1 for term, _ in flat.terms if not isinstance(term, str))
            self.work.instructions += count * _GLOBAL_ACCESS_COST * (1 + non_affine)
            self.work.sectors += count * sectors(addresses, nbytes)[0]


def _name(access: Load | Element) -> str:
    return access.tensor if isinstance(access, Load) else access.buffer


def _shortened(loops: tuple[_Loop, ...], guard: Expr) -> tuple[_Loop, ...]:
    """Leave out the iterations of serial loops in which the guard fails."""
    serial: Ranges = {loop.var: (0, trips - 1) for loop, trips in loops if loop.kind == SERIAL}
    counts = {var: high - low + 1 for var, (low, high) in ranges_where(serial, guard).items()}
    return tuple(_Loop(loop, counts.get(loop.var, trips)) for loop, trips in loops)


def _distinct_elements(flat: Index, loops: list[_Loop]) -> tuple[Index, list[_Loop]]:
    """Shorten each unrolled loop whose iterations share elements, as two 4-bit weights share a byte.

    `W[lane // 2]` over 8 lanes becomes `W[lane]` over 4.
    """
    terms, shortened = dict(flat.terms), []
    for stmt, trips in loops:
        own = [term for term in terms if affine.mentions(term, {stmt.var})]
        parts = affine.division(own[0]) if len(own) == 1 and stmt.kind != SERIAL else None
        if parts and parts[0] != "mod" and parts[1] == affine.variable(stmt.var):
            terms[stmt.var] = terms.pop(own[0])
            shortened.append(_Loop(replace(stmt, extent=(count := ceil_div(trips, parts[2]))), count))
        else:
            shortened.append(_Loop(stmt, trips))
    return Index(tuple(terms.items()), flat.offset), shortened


def _merged_width(flat: Index, loops: list[_Loop], widest: int) -> int:
    """Return how many adjacent elements the compiler accesses at once, by merging unrolled iterations."""
    width, rest = 1, dict(flat.terms)
    unrolled = [loop.stmt for loop in loops if loop.stmt.kind != SERIAL and loop.stmt.var in rest]
    for loop in sorted(unrolled, key=lambda loop: rest[loop.var]):
        if rest[loop.var] == width:
            width *= loop.extent
            del rest[loop.var]
    return math.gcd(width, widest, flat.offset, *rest.values())


def _lead(wait: WaitCopies, loop: For) -> int:
    """Return how many iterations of the loop run between the start of a copy and the wait that ends it."""
    first = next(stmt for stmt in statements(loop.body) if isinstance(stmt, AsyncCopy | WaitCopies))
    return wait.pending + isinstance(first, WaitCopies)


def _evaluate(index: Index, lanes: Mapping[str, Lanes]) -> Lanes:
    """Evaluate an index for the given values of some variables, with every other variable at 0.

    A non-affine term other than a division is approximated by the sum of the given variables in it.
    """
    total = np.full(1, index.offset)
    for term, weight in index.terms:
        if parts := affine.division(term):
            op, dividend, divisor = parts
            quotient, remainder = np.divmod(_evaluate(dividend, lanes), divisor)
            value = remainder if op == "mod" else quotient
        else:
            value = sum(
                (each for name, each in lanes.items() if affine.mentions(term, {name})), np.zeros(1, np.int64)
            )
        total = total + weight * value
    return total
