"""Virtual threads: one real thread runs them all in lockstep, so that they share its loads and its barriers.

The virtual-thread loop sinks to the innermost level, and each buffer that differs between virtual threads
gets a dimension for them:

    for v in vthread(2):                   allocate acc[2]
        allocate acc                ->     for k: for v in unroll(2): acc[v] += ...
        for k: acc += ...
"""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.base.affine import Ranges
from pipeline.base.expr import variables
from pipeline.lowering.gpu.replication import replicate
from pipeline.lowering.ir import (
    SERIAL,
    UNROLL,
    VECTORIZE,
    VTHREAD,
    Allocate,
    Block,
    CrossReduce,
    For,
    Stmt,
    expressions,
    statements,
)
from pipeline.lowering.ir.traversal import buffers_read, buffers_written, enter, map_blocks

_MOST_UNROLLED = 32


def sink_vthreads(block: Block, ranges: Ranges) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if not isinstance(stmt, For):
            result.append(map_blocks(stmt, lambda arm: sink_vthreads(arm, ranges)))
            continue
        inner = enter(ranges, stmt)
        loop = replace(stmt, body=sink_vthreads(stmt.body, inner))
        result += (
            _sink(replicate(loop.body, _differing(loop), loop, inner), loop)
            if loop.kind == VTHREAD
            else (loop,)
        )
    return tuple(result)


def _leaves(block: Block) -> Iterator[Stmt]:
    for stmt in block:
        yield from _leaves(stmt.body) if isinstance(stmt, For | CrossReduce) else (stmt,)


def _mentions(stmt: Stmt, var: str) -> bool:
    return any(var in variables(expr) for inner in statements((stmt,)) for expr in expressions(inner))


def _differing(loop: For) -> set[str]:
    """Return the buffers that the loop's body allocates and whose contents differ between virtual threads."""
    own = {stmt.buffer.name for stmt in statements(loop.body) if isinstance(stmt, Allocate)}
    effects = [
        (_mentions(stmt, loop.var), buffers_read((stmt,)), buffers_written((stmt,)) & own)
        for stmt in _leaves(loop.body)
    ]
    found: set[str] = set()
    while (
        more := {name for moves, read, written in effects if moves or read & found for name in written}
        - found
    ):
        found |= more
    return found


def _sink(block: Block, loop: For) -> Block:
    def statement(stmt: Stmt) -> Stmt:
        if isinstance(stmt, CrossReduce) or (isinstance(stmt, For) and stmt.kind != VECTORIZE):
            return replace(stmt, body=_sink(stmt.body, loop))
        if _mentions(stmt, loop.var):
            return replace(loop, kind=UNROLL if loop.extent <= _MOST_UNROLLED else SERIAL, body=(stmt,))
        return stmt

    return tuple(map(statement, block))
