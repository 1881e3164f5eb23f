"""Removes the run-time loop limits that would make a GPU block's threads diverge around a barrier.

A limit only saves work, because the guard that it comes from is still in the loop's body.
"""

from dataclasses import replace
from functools import partial

from pipeline.base.expr import variables
from pipeline.lowering.ir import (
    THREAD_AXES,
    VTHREAD,
    Allocate,
    Block,
    CrossReduce,
    For,
    Let,
    Stmt,
    statements,
)
from pipeline.lowering.ir.traversal import map_blocks


def drop_divergent_limits(
    block: Block, threads: frozenset[str] = frozenset(), vthreads: frozenset[str] = frozenset()
) -> Block:
    """Remove a loop's run-time limit if it differs between GPU threads that must iterate in lockstep.

    That applies to virtual threads always, and to real threads if the loop may contain a barrier. `threads`
    and `vthreads` name the enclosing variables that differ between them.
    """
    result: list[Stmt] = []
    for stmt in block:
        inner = partial(drop_divergent_limits, threads=threads, vthreads=vthreads)
        if isinstance(stmt, For):
            if stmt.limits:
                varying = vthreads | threads if any(map(_cooperates, statements(stmt.body))) else vthreads
                stmt = replace(stmt, limits=tuple(x for x in stmt.limits if not variables(x) & varying))
            if stmt.kind in THREAD_AXES:
                inner = partial(inner, threads=threads | {stmt.var})
            elif stmt.kind == VTHREAD:
                inner = partial(inner, vthreads=vthreads | {stmt.var})
        elif isinstance(stmt, Let) and threads:  # Its value may come from a buffer of the thread's own.
            inner = partial(inner, threads=threads | {stmt.var})
        result.append(map_blocks(stmt, inner))
    return tuple(result)


def _cooperates(stmt: Stmt) -> bool:
    """Return whether the statement may make a GPU block's threads exchange data, and so need a barrier.

    That includes allocating a `local` buffer, which a later pass can still move to shared memory.
    """
    return isinstance(stmt, CrossReduce) or (isinstance(stmt, Allocate) and stmt.buffer.scope != "register")
