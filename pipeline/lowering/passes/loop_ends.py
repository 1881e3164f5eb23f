"""Turns a guard around a loop's whole body into a loop bound, and peels off a last partial iteration.

for k in range(64):                       for k in range(min(64, K // 4)): full tile
    if 4 * k + 3 < K: full tile     ->    partial tile, with K // 4 in place of k
    else: partial tile
"""

from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import (
    Constraint,
    Index,
    conjunction,
)
from pipeline.lowering.ir import (
    SERIAL,
    Block,
    For,
    If,
    statements,
)
from pipeline.lowering.ir.simplify import combined, inside
from pipeline.lowering.ir.traversal import (
    branch,
    can_fault,
    substitute,
)


def shorten_loop(loop: For, ranges: Ranges) -> Block:
    """Turn a guard around a loop's whole body into a loop bound.

    `for i in range(8): if i < 5: ...` becomes `for i in range(5): ...`. An `else` arm that only the last
    iteration takes is peeled off after the loop.
    """
    match loop.body:
        case (If(Constraint(index, False), body, orelse),) if loop.kind == SERIAL:
            step = -(affine.stride(index, loop.var) or 0)
        case _:
            return (loop,)
    innermost = not any(isinstance(stmt, For) and stmt.kind == SERIAL for stmt in statements(body))
    if step <= 0 or can_fault(index) or (orelse and not (loop.reduces or innermost)):
        return (loop,)
    last, _ = affine.divide(affine.add(index, affine.variable(loop.var), step), step, ranges)
    count = affine.shift(last, 1)
    steady: Block = ()
    if count.terms:
        steady = (replace(loop, body=body, limits=tuple(dict.fromkeys((*loop.limits, count)))),)
    elif count.offset > 0:
        steady = (replace(loop, body=body, extent=min(loop.extent, count.offset)),)
    if not orelse:
        return steady
    # No load is hoisted out of a branch, so a hot loop's last, partial iteration is peeled off.
    if not count.terms:
        return (
            steady + substitute(orelse, {loop.var: count}, ranges)
            if count.offset == loop.extent - 1
            else (loop,)
        )
    if not _ends_within(orelse, index, step):
        return (loop,)
    last = combined("max", count, affine.ZERO, ranges)
    ends = [affine.constant(loop.extent), *loop.limits]
    return steady + branch(
        conjunction(inside([last] * len(ends), ends, ranges)), substitute(orelse, {loop.var: last}, ranges)
    )


def _ends_within(block: Block, index: Index, step: int) -> bool:
    """Return whether `block`, an if-elif chain on `index`, runs none of its arms when `index < -step`."""
    match block:
        case (If(Constraint(other, False), _, orelse),) if other.terms == index.terms:
            return other.offset - index.offset <= step and _ends_within(orelse, index, step)
    return not block
