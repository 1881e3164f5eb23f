"""Move the work that depends only on constant inputs into the function's `setup`."""

from dataclasses import replace

from pipeline.lowering.ir import Allocate, PrimFunc, Stmt, statements
from pipeline.lowering.ir.traversal import buffers_read, buffers_written, uses_sizes


def hoist_constants(func: PrimFunc) -> PrimFunc:
    """Move the statements that depend only on constant inputs into the function's `setup`.

    A buffer varies between calls if a statement that writes it also touches a buffer that varies.
    """
    if not func.constants:
        return func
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
    setup: list[Stmt] = []
    body: list[Stmt] = []
    for stmt, (read, written) in zip(func.body, effects, strict=True):
        if (read | written) & varying:
            body.append(stmt)
        else:
            setup.append(
                Allocate(replace(stmt.buffer, scope="constant")) if isinstance(stmt, Allocate) else stmt
            )
    return replace(func, setup=tuple(setup), body=tuple(body))


def _effects(stmt: Stmt) -> tuple[set[str], set[str]]:
    """Return the buffers from outside that the statement reads, and those that it writes or allocates."""
    if isinstance(stmt, Allocate):
        return set(), {stmt.buffer.name}
    private = {inner.buffer.name for inner in statements((stmt,)) if isinstance(inner, Allocate)}
    return buffers_read((stmt,)) - private, buffers_written((stmt,)) - private
