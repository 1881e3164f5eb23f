"""Replaces data-dependent trip counts in a loop nest by their averages, for the cost models.

let count = ..., typically 32
for k in range(min(131072, count)): ...      ->      for k in range(32): ...
"""

from dataclasses import replace
from functools import lru_cache, partial

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Constraint, conjuncts
from pipeline.lowering.ir import VECTORIZE, Block, For, If, Let, PrimFunc, Stmt, statements
from pipeline.lowering.ir.traversal import enter, map_blocks, ranges_inside, substitute


@lru_cache(maxsize=8)  # The analytic model and the features both need the result.
def at_typical_bounds(func: PrimFunc) -> PrimFunc:
    """Return the function with each data-dependent loop bound replaced by its average value.

    The result is only for cost estimates, and does not compute the same values.
    """
    if not any(isinstance(stmt, Let) for stmt in statements(func.body)):
        return func
    return replace(func, body=_visit(func.body, func.ranges))


def _visit(block: Block, ranges: Ranges) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Let):
            result += _visit(substitute(stmt.body, {stmt.var: affine.constant(stmt.typical)}, ranges), ranges)
            continue
        if isinstance(stmt, For) and (extent := _trip_count(stmt, ranges)) < stmt.extent:
            stmt = replace(stmt, extent=extent, limits=tuple(limit for limit in stmt.limits if limit.terms))
            stmt = replace(stmt, body=substitute(stmt.body, {}, enter(ranges, stmt)))
        result.append(map_blocks(stmt, partial(_visit, ranges=ranges_inside(ranges, stmt))))
    return tuple(result)


def _trip_count(loop: For, ranges: Ranges) -> int:
    ends = [affine.bounds(limit, ranges)[1] for limit in loop.limits]
    if loop.kind == VECTORIZE and len(loop.body) == 1 and isinstance(guard := loop.body[0], If):
        tests = (test for test in conjuncts(guard.condition) if isinstance(test, Constraint))
        ends += [x.index.offset + 1 for x in tests if x.index.terms == ((loop.var, -1),) and not x.equality]
    return max(min([loop.extent, *ends]), 1)
