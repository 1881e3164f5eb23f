"""Bounds inference: the box of a tensor that one iteration of a loop reads."""

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Index
from pipeline.lowering.ir import Block
from pipeline.lowering.ir.traversal import as_indices, can_fault, loads_in, scoped
from pipeline.lowering.nest.domain import Region

Accesses = list[tuple[tuple[Index, ...], Ranges]]  # each with the ranges of the loops round it


def region_read(body: Block, tensor: str, shape: tuple[int, ...], outer: Ranges) -> Region | None:
    """The box has a constant shape and an origin in the `outer` loops. It may stick out of the tensor."""
    accesses = [
        (as_indices(load.indices), ranges)
        for stmt, ranges in scoped(body, outer)
        for load in loads_in(stmt)
        if load.tensor == tensor
    ]
    return covering_region(accesses, shape, outer) if accesses else None


def covering_region(accesses: Accesses, shape: tuple[int, ...], outer: Ranges) -> Region:
    spans = [
        _span([(indices[dim], ranges) for indices, ranges in accesses], extent, outer)
        for dim, extent in enumerate(shape)
    ]
    return Region(tuple(start for start, _ in spans), tuple(extent for _, extent in spans))


def _span(accesses: list[tuple[Index, Ranges]], extent: int, outer: Ranges) -> tuple[Index, int]:
    bases: set[Index] = set()
    ends: list[int] = []
    for index, ranges in accesses:
        moving, fixed = affine.partition(index, {str(name) for name in ranges if name not in outer})
        bases.add(Index(fixed.terms, 0))
        ends += affine.bounds(affine.shift(moving, fixed.offset), ranges)
    base = bases.pop()
    if bases or can_fault(base):
        return affine.ZERO, extent
    low, high = min(ends), max(ends)
    if not base.terms:
        low, high = max(low, 0), min(high, extent - 1)
    return (
        (affine.shift(base, low), high - low + 1) if 0 <= high - low < extent - 1 else (affine.ZERO, extent)
    )
