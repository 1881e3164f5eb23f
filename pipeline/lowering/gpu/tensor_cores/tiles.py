"""An operand's tile in shared memory."""

from dataclasses import dataclass
from functools import cached_property

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Index
from pipeline.lowering.ir import Buffer
from pipeline.lowering.ir.warps import ROW_BYTES


@dataclass(frozen=True)
class SharedTile:
    """A tile of `sides` rows or columns by `terms` terms, with a copy (a *slot*) for each pipeline stage."""

    name: str
    dtype: str
    sides: int
    terms: int
    slots: int = 1
    transposed: bool = False  # whether the elements of one term are adjacent, instead of those of one side
    swizzle: bool = False
    pad: int = 0  # the unused elements after each line of adjacent elements

    @cached_property
    def buffer(self) -> Buffer:
        lines, length = (self.terms, self.sides) if self.transposed else (self.sides, self.terms)
        length += self.pad
        if self.swizzle:
            length = 1 << (length - 1).bit_length()
        line_bytes = length * itemsize(self.dtype)
        swizzle = line_bytes if self.swizzle and line_bytes > ROW_BYTES else 0
        return Buffer(self.name, (self.slots, lines, length), self.dtype, "shared", swizzle=swizzle)

    def at(self, slot: Index, side: Index, term: Index) -> tuple[Index, ...]:
        return (slot, term, side) if self.transposed else (slot, side, term)


def can_load_matrices(dtype: str, transposed: bool) -> bool:
    """Return whether `ldmatrix` can read fragments from such a tile. It transposes only 16-bit elements."""
    return not transposed or itemsize(dtype) == 2
