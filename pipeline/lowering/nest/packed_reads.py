"""Reads a tensor from a packed copy that another schedule has made, by inverting that copy's layout.

W.packed[j0, k, j1] = W[k, 16 * j0 + j1]    gives    W[k, j]  ->  W.packed[j // 16, k, j % 16]
"""

from collections.abc import Sequence

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Index, Load
from pipeline.lowering.ir import Buffer, Packing
from pipeline.lowering.ir.traversal import as_indices
from pipeline.lowering.nest.loops import NestLoop


def find_packing(load: Load, shape: Sequence[int], loops: Sequence[NestLoop]) -> Packing | None:
    """Return the layout of the packed copy that `loops` make of `load`, or None if the copy is partial.

    Each index must be a mixed-radix combination of loops, such as `16 * j0 + j1`, that covers its dimension.
    """
    extents: dict[affine.Term, int] = {loop.var: loop.extent for loop in loops}
    sources: dict[affine.Term, tuple[int, int]] = {}
    for dim, (index, extent) in enumerate(zip(as_indices(load.indices), shape, strict=True)):
        reach = 1
        for term, weight in sorted(index.terms, key=lambda item: item[1]):
            if term in sources or term not in extents or not 0 < weight <= reach:
                return None
            sources[term], reach = (dim, weight), weight * extents[term]
        if index.offset or reach < extent or len({weight for _, weight in index.terms}) < len(index.terms):
            return None
    return Packing(load.tensor, tuple(sources[loop.var] for loop in loops))


def read_packed(load: Load, buffer: Buffer, ranges: Ranges) -> Load:
    assert buffer.packing
    sources, remainders = buffer.packing.sources, list(as_indices(load.indices))
    slot: dict[int, Index] = {}
    for place in sorted(range(len(sources)), key=lambda place: -sources[place][1]):
        dim, weight = sources[place]
        index = remainders[dim]
        slot[place], remainders[dim] = (
            affine.divide(index, weight, ranges) if weight > 1 else (index, affine.ZERO)
        )
    return Load(buffer.name, tuple(slot[place] for place in range(len(sources))), load.dtype)
