"""A warp's fragments in registers: those of the two operands, and the accumulators of their product."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

from pipeline.base import affine
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Const, Expr, Index, Load
from pipeline.lowering.gpu.tensor_cores.tiles import SharedTile, can_load_matrices
from pipeline.lowering.gpu.tensor_cores.warps import Warps, own_loop
from pipeline.lowering.instructions.matrices import Layout, MatrixInstruction
from pipeline.lowering.ir import Block, Buffer, Element, LoadMatrix, MatrixMultiply, Store
from pipeline.lowering.ir.warps import REGISTER_BYTES, WARP
from pipeline.lowering.nest.loops import nest

_MATRIX_LINES, _MOST_MATRICES = 8, 4  # One `ldmatrix` loads up to four matrices, each of 8 lines of 16 bytes.


@dataclass(frozen=True)
class Fragments:
    """The fragments of one operand for `count` instructions that lie side by side."""

    name: str
    layout: Layout
    count: int

    @cached_property
    def buffer(self) -> Buffer:
        return Buffer(self.name, (self.count * self.layout.count,), self.layout.dtype, "register")

    def at(self, fragment: Index, element: Index = affine.ZERO) -> Load:
        return Load(self.name, (affine.add(element, fragment, self.layout.count),), self.layout.dtype)

    def load(self, tile: SharedTile, slot: Index, side: Index, term: Index, warps: Warps) -> Block:
        """Return the code that loads the fragments from a tile, in which the first starts at (side, term)."""
        layout = self.layout

        def source(lane: Index, element: Index, known: Warps, line: Index = affine.ZERO) -> Load:
            fragment, element = affine.divide(element, layout.count, known.ranges)
            across, along = layout.position(lane, element, known.ranges)
            across = affine.combine([(side, 1), (fragment, layout.shape[0]), (across, 1)])
            first, line_of_tile, last = tile.at(slot, across, affine.add(term, along))
            return Load(tile.name, (first, affine.add(line_of_tile, line), last), tile.dtype)

        if not (can_load_matrices(tile.dtype, tile.transposed) and _has_matrix_registers(layout)):
            each = own_loop(f"{self.name}#element", self.buffer.size)
            value = source(warps.lane, each.index, warps.inside(each))
            return nest([each], (Store(self.name, (each.index,), value),))
        registers, per_register = self.buffer.nbytes // REGISTER_BYTES, REGISTER_BYTES // itemsize(tile.dtype)
        matrices = math.gcd(registers, _MOST_MATRICES)
        each = own_loop(f"{self.name}#load", registers // matrices)
        known = warps.inside(each)
        # Each group of eight lanes names the lines of one matrix, which starts at the element of lane 0.
        matrix, line = affine.divide(warps.lane, _MATRIX_LINES, known.ranges)
        matrix = affine.divide(matrix, matrices, known.ranges)[1] if matrices > 1 else affine.ZERO
        first = affine.scale(each.index, matrices * per_register)
        lines = source(affine.ZERO, affine.add(first, matrix, per_register), known, line)
        return nest([each], (LoadMatrix(Element(self.name, (first,)), lines, matrices, tile.transposed),))


@cache
def _has_matrix_registers(layout: Layout) -> bool:
    """Return whether the lanes share each register of a fragment as `ldmatrix` shares a matrix among them."""
    per_register = REGISTER_BYTES // itemsize(layout.dtype)

    def position(lane: int, element: int) -> tuple[int, int]:
        side, term = layout.position(affine.constant(lane), affine.constant(element), {})
        return side.offset, term.offset

    for element in range(layout.count):
        side, term = position(0, element - element % per_register)
        for lane in range(WARP):
            line, word = divmod(lane, WARP // _MATRIX_LINES)
            if position(lane, element) != (side + line, term + word * per_register + element % per_register):
                return False
    return True


@dataclass(frozen=True)
class Accumulators:
    """A warp's sums: a grid of `rows` by `columns` fragments, the first of which starts at `origin`."""

    name: str
    instruction: MatrixInstruction
    rows: int
    columns: int
    origin: tuple[Index, Index]
    dtype: str | None = None  # if the sums are kept in another type than the instruction's

    @cached_property
    def buffer(self) -> Buffer:
        layout = self.instruction.c
        return Buffer(
            self.name, (self.rows, self.columns, layout.count), self.dtype or layout.dtype, "register"
        )

    def at(self, *indices: Index) -> Load:
        return Load(self.name, indices, self.buffer.dtype)

    def position(self, lane: Index, indices: tuple[Index, ...], warps: Warps) -> tuple[Index, Index]:
        """Return the row and the column, in the block's tile, of the element of a lane's buffer."""
        layout = self.instruction.c
        within = layout.position(lane, indices[2], warps.ranges)
        row, column = (
            affine.combine([(self.origin[dim], 1), (indices[dim], layout.shape[dim]), (within[dim], 1)])
            for dim in range(2)
        )
        return row, column

    def for_each(self, body: Callable[[tuple[Index, ...], Warps], Block], warps: Warps) -> Block:
        """Return unrolled loops over a lane's elements. `body` gets an element's indices in the buffer."""
        dims = zip(("row", "column", "element"), self.buffer.shape, strict=True)
        loops = [own_loop(f"{self.name}#{dim}", extent) for dim, extent in dims]
        return nest(loops, body(tuple(loop.index for loop in loops), warps.inside(*loops)))

    def clear(self, warps: Warps) -> Block:
        zero: Expr = Const(0, self.buffer.dtype)
        return self.for_each(lambda indices, _: (Store(self.name, indices, zero, initial=True),), warps)

    def add_product(self, a: Fragments, b: Fragments) -> Block:
        row, column = own_loop(f"{self.name}#row", self.rows), own_loop(f"{self.name}#column", self.columns)
        total = Element(self.name, (row.index, column.index, affine.ZERO))
        multiply = MatrixMultiply(self.instruction.intrinsic, total, a.at(row.index), b.at(column.index))
        return nest([row, column], (multiply,))
