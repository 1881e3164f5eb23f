"""Move the work that depends only on constant inputs into the function's `setup`."""

from dataclasses import replace
from itertools import compress
from operator import not_

from pipeline.lowering.ir import Allocate, Block, PrimFunc, Stmt, statements
from pipeline.lowering.ir.traversal import buffers_read, buffers_written, uses_sizes


def hoist_constants(func: PrimFunc) -> PrimFunc:
    once, body = split_constant_work(func)
    setup = (Allocate(replace(x.buffer, scope="constant")) if isinstance(x, Allocate) else x for x in once)
    return replace(func, setup=tuple(setup), body=body) if once else func


def split_constant_work(func: PrimFunc) -> tuple[Block, Block]:
    """Split the function's body into the statements that depend only on constant inputs, and the rest.

    A buffer varies between calls if a statement that writes it uses a size, or touches a buffer that varies.
    """
    if not func.constants:
        return (), func.body
    effects = [_effects(stmt) for stmt in func.body]
    varying = {buffer.name for buffer in func.arguments} - set(func.constants)
    for stmt, (_, written) in zip(func.body, effects, strict=True):
        if uses_sizes((stmt,), func.buffers, func.ranges):
            varying |= written
    while (
        spread := {name for read, written in effects if (read | written) & varying for name in written}
        - varying
    ):
        varying |= spread
    varies = [bool((read | written) & varying) for read, written in effects]
    return tuple(compress(func.body, map(not_, varies))), tuple(compress(func.body, varies))


def _effects(stmt: Stmt) -> tuple[set[str], set[str]]:
    """Return the buffers that the statement reads, and those that it writes or allocates.

    Buffers that are allocated in a nested block are left out.
    """
    if isinstance(stmt, Allocate):
        return set(), {stmt.buffer.name}
    private = {inner.buffer.name for inner in statements((stmt,)) if isinstance(inner, Allocate)}
    return buffers_read((stmt,)) - private, buffers_written((stmt,)) - private
