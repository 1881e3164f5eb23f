"""Turns a guard around a loop's whole body into a loop bound, and peels off a last partial iteration.

for k in range(64):                       for k in range(min(64, K // 4)): full tile
    if 4 * k + 3 < K: full tile     ->    partial tile, with K // 4 in place of k
    else: partial tile

A reduction loop that crosses a diagonal, as in a triangular product, becomes one loop for each kind of tile.
"""

from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import (
    Constraint,
    Index,
    conjunction,
)
from pipeline.language.bounds import can_fail
from pipeline.lowering.ir import (
    SERIAL,
    Block,
    For,
    If,
    statements,
)
from pipeline.lowering.ir.simplify import combined, inside
from pipeline.lowering.ir.traversal import branch, substitute

_LONG_LOOP = 32  # A shorter loop gains little from being split.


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
    if loop.reduces and loop.extent >= _LONG_LOOP and _has_inner_edge(loop, index, orelse):
        return _split(loop, loop.body, affine.ZERO, (affine.constant(loop.extent), *loop.limits), ranges)
    innermost = not any(isinstance(stmt, For) and stmt.kind == SERIAL for stmt in statements(body))
    if step <= 0 or can_fail(index) or (orelse and not (loop.reduces or innermost)):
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


def _has_inner_edge(loop: For, index: Index, orelse: Block) -> bool:
    """Return whether outer loops move the guard's edge through the loop, as in a triangular product."""
    step = affine.stride(index, loop.var)
    if not step or len(index.terms) < 2 or affine.reads_data(index):
        return False
    return step > 0 or not _ends_within(orelse, index, -step)


def _split(loop: For, block: Block, start: Index, stops: tuple[Index, ...], ranges: Ranges) -> Block:
    """Run `block` from `start` up to the least of `stops`, in one loop for each arm of its if-elif chain."""
    match block:
        case ():
            return ()
        case (If(Constraint(index, False), body, orelse),) if not affine.reads_data(index) and (
            step := affine.stride(index, loop.var)
        ):
            rest = affine.add(index, affine.variable(loop.var), -step)
            whole, _ = affine.divide(rest, abs(step), ranges)
            edge = affine.shift(whole, 1) if step < 0 else affine.scale(whole, -1)
            early, late = (body, orelse) if step < 0 else (orelse, body)
            later = combined("max", start, edge, ranges)
            return _split(loop, early, start, (*stops, edge), ranges) + _split(
                loop, late, later, stops, ranges
            )
    counts = [affine.add(stop, start, -1) for stop in stops]
    extent = min(loop.extent, *(affine.bounds(count, ranges)[1] for count in counts))
    if extent <= 0:
        return ()
    inner = {**ranges, loop.var: (0, extent - 1)}
    body = substitute(block, {loop.var: affine.add(affine.variable(loop.var), start)}, inner)
    return (
        replace(loop, body=body, extent=extent, limits=tuple(dict.fromkeys(x for x in counts if x.terms))),
    )


def _ends_within(block: Block, index: Index, step: int) -> bool:
    """Return whether `block`, an if-elif chain on `index`, runs none of its arms when `index < -step`."""
    match block:
        case (If(Constraint(other, False), _, orelse),) if other.terms == index.terms:
            return other.offset - index.offset <= step and _ends_within(orelse, index, step)
    return not block
