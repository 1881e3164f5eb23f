"""Give a long sum whose length comes from data a second version, for the rows that fit in one subtotal.

A row of a sparse matrix may have a million entries, so its sum is blocked for accuracy. Most rows have a few,
and would spend more time on entering the loops over the blocks than on their terms:

    for p.block in range((count + 127) // 128):          if 1 <= count <= 128:
        subtotal = 0                               ->        subtotal = 0; for p in range(count): ...
        for p in range(...): ...                         else: the loop over the blocks

Both versions add the terms in the same order.
"""

from collections.abc import Mapping
from functools import partial

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Index, conjunction
from pipeline.lowering.ir import SERIAL, Allocate, Block, For, Let, Stmt
from pipeline.lowering.ir.simplify import Simplifier, constraint
from pipeline.lowering.ir.traversal import branch, map_blocks, ranges_inside, substitute


def version_short_sums(block: Block, ranges: Ranges, typical: Mapping[str, Index] = {}) -> Block:
    """`typical` has the usual value of each data-dependent bound around the block."""
    result: list[Stmt] = []
    for stmt in block:
        if typical and _is_block_loop(stmt):
            once, limits = _first_blocks((stmt,), ranges)
            usual = [Simplifier(typical, ranges).index(limit) for limit in limits]
            if all(not limit.terms and limit.offset <= 1 for limit in usual):
                tests = [constraint(affine.shift(limit, -1), ranges, equality=True) for limit in limits]
                result += branch(conjunction(tests), once, (stmt,))
                continue
        known = {**typical, stmt.var: affine.constant(stmt.typical)} if isinstance(stmt, Let) else typical
        visit = partial(version_short_sums, ranges=ranges_inside(ranges, stmt), typical=known)
        result.append(map_blocks(stmt, visit))
    return tuple(result)


def _is_block_loop(stmt: Stmt) -> bool:
    """Return whether this is a loop with a run-time limit, whose iterations each start a subtotal."""
    if not (isinstance(stmt, For) and stmt.kind == SERIAL and stmt.reduces and len(stmt.limits) == 1):
        return False
    return isinstance(first := stmt.body[0], Allocate) and first.buffer.auxiliary


def _first_blocks(block: Block, ranges: Ranges) -> tuple[Block, list[Index]]:
    """Replace each loop over blocks by its first iteration. Also return the limits of those loops."""
    result: list[Stmt] = []
    limits: list[Index] = []
    for stmt in block:
        if isinstance(stmt, For) and _is_block_loop(stmt):
            body, inner = _first_blocks(substitute(stmt.body, {stmt.var: affine.ZERO}, ranges), ranges)
            result += body
            limits += [*stmt.limits, *inner]
        else:
            result.append(stmt)
    return tuple(result), limits
