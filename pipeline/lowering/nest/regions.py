"""Bounds inference: find the box of a tensor that one iteration of a loop reads.

`compute_at` computes a producer over that box. In

    for i0 in range(16):
        for i1 in range(4), r in range(3): ... P[4 * i0 + i1 + r] ...

one iteration of `i0` reads the 6 elements of `P` from `4 * i0` on. A clamped or mirrored index counts as its
interior form, widened by its deviation (see `ir/interior.py`). A dimension whose accesses do not share an
origin is taken whole.
"""

from collections.abc import Iterator

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Index, conjuncts, height
from pipeline.language.bounds import can_fail
from pipeline.lowering.ir import Block, If, Stmt, blocks
from pipeline.lowering.ir.interior import Form, Interior, inequalities
from pipeline.lowering.ir.traversal import as_indices, loads_in, ranges_inside, ranges_where
from pipeline.lowering.nest.domain import Region

# In a chain of stages with non-affine indices, each origin contains the previous one. This limit stops that
# growth.
_DEEPEST_ORIGIN = 32

Accesses = list[tuple[tuple[Index, ...], Ranges]]  # the indices of each access, and its loops' ranges


def region_read(body: Block, tensor: str, shape: tuple[int, ...], outer: Ranges) -> Region | None:
    """Return the box of the tensor that `body` reads, or None if it does not read the tensor."""
    found = [
        (as_indices(load.indices), ranges, guards)
        for stmt, ranges, guards in _with_guards(body, outer, ())
        for load in dict.fromkeys(loads_in(stmt))
        if load.tensor == tensor
    ]
    if not found:
        return None
    spans = []
    for dim, extent in enumerate(shape):
        span = _span([((indices[dim], (0, 0)), ranges) for indices, ranges, _ in found], extent, outer)
        if span[1] == extent:
            forms = [(Interior(ranges, guards).index(x[dim]), ranges) for x, ranges, guards in found]
            span = _span(forms, extent, outer)
        spans.append(span)
    return _as_region(spans)


def _with_guards(
    block: Block, ranges: Ranges, guards: tuple[Index, ...]
) -> Iterator[tuple[Stmt, Ranges, tuple[Index, ...]]]:
    """Yield every statement with the ranges of its loops, and its guards as indices that are not negative."""
    for stmt in block:
        yield stmt, ranges, guards
        if isinstance(stmt, If):
            known = guards + inequalities(conjuncts(stmt.condition))
            yield from _with_guards(stmt.body, ranges_where(ranges, stmt.condition), known)
            yield from _with_guards(stmt.orelse, ranges, guards)
        else:
            for inner in blocks(stmt):
                yield from _with_guards(inner, ranges_inside(ranges, stmt), guards)


def covering_region(accesses: Accesses, shape: tuple[int, ...], outer: Ranges) -> Region:
    """Return a box that holds all the accesses. It may extend beyond the tensor.

    The box has a constant shape, and its origin depends only on the `outer` loops.
    """
    return _as_region(
        [
            _span([((indices[dim], (0, 0)), ranges) for indices, ranges in accesses], extent, outer)
            for dim, extent in enumerate(shape)
        ]
    )


def _as_region(spans: list[tuple[Index, int]]) -> Region:
    return Region(tuple(start for start, _ in spans), tuple(extent for _, extent in spans))


def _span(accesses: list[tuple[Form, Ranges]], extent: int, outer: Ranges) -> tuple[Index, int]:
    """Return the start and the length of an interval that covers all accesses along one tensor dimension.

    The start depends only on the `outer` loops. If there is no such interval, the whole `extent` is returned.
    """
    bases: set[Index] = set()
    ends: list[int] = []
    for (index, (below, above)), ranges in accesses:
        moving, fixed = affine.partition(index, {str(name) for name in ranges if name not in outer})
        bases.add(Index(fixed.terms, 0))
        low, high = affine.bounds(affine.shift(moving, fixed.offset), ranges)
        ends += low + below, high + above
    base = bases.pop()
    if bases or can_fail(base) or height(base) > _DEEPEST_ORIGIN:
        return affine.ZERO, extent
    low, high = min(ends), max(ends)
    if not base.terms:
        low, high = max(low, 0), min(high, extent - 1)
    if 0 <= high - low < extent - 1:
        return affine.shift(base, low), high - low + 1
    return affine.ZERO, extent
