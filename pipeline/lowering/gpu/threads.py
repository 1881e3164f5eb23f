"""Replaces the loops that are bound to GPU blocks and threads by their indices, giving per-thread code.

    for t in threadIdx.x(32): Y[t] = ...      ->      if tid < 32: Y[tid] = ...

A statement outside every loop over one thread axis is run redundantly by all the threads along that axis
if it writes a private buffer, and by only the first of them if it writes memory. So a private buffer holds
what its thread needs, unless a thread loop inside its scope writes it. Such a buffer must become shared.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import TRUE, Const, Index, Select, conjunction
from pipeline.lowering.gpu.kernel import AXES, PRIVATE, Kernel
from pipeline.lowering.gpu.replication import replicate
from pipeline.lowering.ir import (
    THREAD_AXES,
    Allocate,
    AsyncCopy,
    Block,
    For,
    If,
    Let,
    LoadMatrix,
    MatrixMultiply,
    Shuffle,
    Stmt,
    Store,
    expressions,
    statements,
)
from pipeline.lowering.ir.simplify import Simplifier, below
from pipeline.lowering.ir.traversal import (
    branch,
    buffers_read,
    buffers_written,
    enter,
    guarded,
    map_blocks,
    substitute,
)

_SMALL = 8  # Up to this many elements, recomputing a stage in each thread is cheaper than a barrier.


def share_stages(block: Block) -> Block:
    """Move to shared memory each `compute_at` stage that several threads compute or read together."""
    return _share(block, {})[0]


def _share(block: Block, ranges: Ranges) -> tuple[Block, set[str]]:
    result: list[Stmt] = []
    names: set[str] = set()

    def share_inside(inner: Block) -> Block:
        body, found = _share(inner, ranges)
        names.update(found)
        return body

    for stmt in block:
        match stmt:
            case Allocate(buffer) if buffer.scope == "local":
                thread_loops = tuple(_thread_loops(block))
                read = buffer.size > _SMALL and buffer.name in buffers_read(thread_loops)
                if read or buffer.name in buffers_written(thread_loops):
                    stmt = Allocate(replace(buffer, scope="shared"))
                    names.add(buffer.name)
            case For():
                inner = enter(ranges, stmt)
                body, found = _share(stmt.body, inner)
                stmt = replace(
                    stmt, body=replicate(body, found, stmt, inner) if stmt.kind in THREAD_AXES else body
                )
                names |= found
            case _:
                stmt = map_blocks(stmt, share_inside)
        result.append(stmt)
    return tuple(result), names


def _thread_loops(block: Block) -> Iterator[For]:
    return (stmt for stmt in statements(block) if isinstance(stmt, For) and stmt.kind in THREAD_AXES)


def assign_threads(kernel: Kernel) -> Block:
    """Replace each loop bound to a GPU axis by its body, with the block or thread index as its variable.

    Threads beyond a loop's extent are masked by guards on stores, so that every thread still reaches each
    barrier.
    """

    def visit(block: Block, ranges: Ranges, values: Mapping[str, Index], extents: Mapping[str, int]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            match stmt:
                case For() if stmt.kind in AXES:
                    bound = {**values, stmt.var: kernel.index(stmt.kind)}
                    result += visit(stmt.body, ranges, bound, {**extents, stmt.kind: stmt.extent})
                case For(extent=1):
                    result += visit(stmt.body, ranges, {**values, stmt.var: affine.ZERO}, extents)
                case For():
                    body = visit(stmt.body, enter(ranges, stmt), values, extents)
                    limits = tuple(map(Simplifier(values, ranges).index, stmt.limits))
                    result.append(replace(stmt, body=body, limits=limits))
                case Let():  # An idle thread must not read a row that does not exist.
                    busy = conjunction([below(kernel.index(axis), n, ranges) for axis, n in extents.items()])
                    value = Simplifier(values, ranges)(Select(busy, stmt.value, Const(0, INDEX), INDEX))
                    body = visit(stmt.body, enter(ranges, stmt), values, extents)
                    result.append(replace(stmt, value=value, start=None, body=body))
                case If():
                    body, orelse = (visit(arm, ranges, values, extents) for arm in (stmt.body, stmt.orelse))
                    result += branch(Simplifier(values, ranges)(stmt.condition), body, orelse)
                case Store():
                    private = kernel.buffers[stmt.buffer].scope in PRIVATE
                    active = extents if private else dict.fromkeys(THREAD_AXES, 1) | dict(extents)
                    guards = [below(kernel.index(axis), extent, ranges) for axis, extent in active.items()]
                    result += guarded([x for x in guards if x != TRUE], *substitute((stmt,), values, ranges))
                case AsyncCopy() | LoadMatrix() | MatrixMultiply() | Shuffle():
                    whole = all(extents.get(axis, 1) == kernel.extents[axis] for axis in AXES)
                    assert whole, "Every thread must reach a warp's instruction."
                    result += substitute((stmt,), values, ranges)
                case _:
                    assert not expressions(stmt), f"Threads cannot be assigned to a {type(stmt).__name__}."
                    result.append(map_blocks(stmt, lambda inner: visit(inner, ranges, values, extents)))
        return tuple(result)

    return visit(kernel.body, kernel.ranges, {}, {})
