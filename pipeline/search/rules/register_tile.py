"""A reduction's register tile (the outputs that are accumulated in registers), and queries on it."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.base.integers import ceil_div
from pipeline.search.rules.loop_order import LoopOrder
from pipeline.search.rules.view import Dim, Read

_MOST_STENCIL_UPDATES = 100  # the most updates in a fully unrolled stencil, which bounds its code size


@dataclass(frozen=True)
class RegisterTile:
    """The block of a reduction's results that stays in vector registers: some vectors, in some rows."""

    vector: Dim
    lanes: int
    rows: tuple[Dim, ...]
    counts: Mapping[str, int]  # the number of registers along the vector dim and along each row dim

    def extent(self, dim: Dim) -> int:
        return self.counts.get(dim.name, 1) * (self.lanes if dim == self.vector else 1)

    def tiles(self, dim: Dim) -> int:
        return ceil_div(dim.extent, self.extent(dim))


def registers_needed(tile: RegisterTile) -> int:
    """Return how many vector registers a tile needs: its accumulators, plus those for operands."""
    accumulators, vectors = math.prod(tile.counts.values()), tile.counts[tile.vector.name]
    held = tile.counts[tile.rows[-1].name] if tile.vector.reduces and len(tile.rows) > 1 else vectors
    return accumulators + (held if accumulators > vectors else 0) + 1


def reuse(layout: LoopOrder, read: Read) -> int:
    """Return how many outputs use each element of an operand. For `A[i, k]` in a GEMM, that is N."""
    return math.prod(dim.extent for dim in layout.spatial if dim.name not in read.strides)


def is_unrolled_stencil(layout: LoopOrder, tile: RegisterTile) -> bool:
    """Return whether the stage is a stencil that is small enough to unroll fully in this register tile.

    Adjacent outputs then share their loads, as in a sliding window.
    """
    updates = math.prod(tile.counts.values()) * math.prod(dim.extent for dim in layout.reducing)
    return updates <= _MOST_STENCIL_UPDATES and any(
        distinct_load_fraction(layout, tile, read) < 1 for read in layout.view.reads
    )


def distinct_load_fraction(layout: LoopOrder, tile: RegisterTile, read: Read) -> float:
    """Return the fraction of an operand's loads in an unrolled register tile that are distinct.

    For `X[i + k]` with 4 outputs and 3 taps, 6 of the 12 loads are distinct, which gives 0.5.
    """
    share = 1.0
    for row, tap in itertools.product(tile.rows, () if tile.vector.reduces else layout.reducing):
        step, unit, count = read.strides.get(row.name), read.strides.get(tap.name), tile.counts[row.name]
        if step and unit and step % unit == 0 and 0 < step // unit < tap.extent:
            share *= ((count - 1) * step // unit + tap.extent) / (count * tap.extent)
    return share
