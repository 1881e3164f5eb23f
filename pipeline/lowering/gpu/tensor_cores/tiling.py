"""Reads the loops of a tensorized stage, and refuses an order that tensor cores cannot run. The order is:

    i0, j0          spatial loops, bound to blocks
    iw, jw          spatial loops, bound to warps
    k0              the *main loop*, at which both operands are cached in shared memory
    k1, i1, j1      any loops, which are unrolled
    k2, i2, j2      the instruction's terms (the tensorized loop), rows and columns

Everything inside the blocks but the main loop is then replaced by three coordinates in the block's tile: ROW,
COLUMN and TERM. Above, `64 * iw + 16 * i1 + i2` becomes ROW.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.errors import Illegal
from pipeline.base.expr import TRUE, Expr, Index, variables
from pipeline.lowering.instructions.matrices import MatrixInstruction
from pipeline.lowering.ir import BLOCK_AXES, SERIAL, UNROLL
from pipeline.lowering.ir.simplify import Simplifier, below
from pipeline.lowering.nest.domain import Domain
from pipeline.lowering.nest.loops import NestLoop, digits
from pipeline.schedule.state import WARPS

ROW, COLUMN, TERM = "#row", "#column", "#term"


@dataclass(frozen=True)
class Loops:
    """The loops of a tensorized stage, in the groups that this module's first lines show."""

    blocks: Sequence[NestLoop]
    warps: Sequence[NestLoop]
    main: NestLoop
    unrolled: Sequence[NestLoop]
    term: NestLoop
    row: NestLoop
    column: NestLoop


def group_loops(domain: Domain, instruction: MatrixInstruction) -> Loops:
    """Divide a tensorized stage's loops into their groups, or raise `Illegal`."""
    levels = domain.levels
    if len(levels) < 3 or not levels[-3].tensorize or levels[-2].reduces or levels[-1].reduces:
        raise Illegal("the tensorized loop must enclose just two loops: one over rows and one over columns.")
    *outer, term, row, column = levels
    for loop, most, what in (
        (term, instruction.terms, "terms"),
        (row, instruction.rows, "rows"),
        (column, instruction.columns, "columns"),
    ):
        if loop.extent > most:
            raise Illegal(f"'{loop.name}' has {loop.extent} iterations, and the instruction {most} {what}.")
    place = next((place for place, loop in enumerate(outer) if loop.reduces), None)
    if place is None or outer[place].kind != SERIAL:
        raise Illegal("the outermost reduction loop must be an unmarked loop other than the tensorized one.")
    main, unrolled = outer[place], outer[place + 1 :]
    for loop in outer[:place]:
        if loop.kind not in (*BLOCK_AXES, WARPS):
            raise Illegal(f"'{loop.name}' is outside '{main.name}', so it must be bound to blocks or warps.")
    for loop in (*unrolled, row, column):
        if loop.kind not in (SERIAL, UNROLL):
            raise Illegal(f"'{loop.name}' is inside '{main.name}', so it cannot be marked {loop.kind}.")
    blocks, warps = ([x for x in outer[:place] if x.kind in kinds] for kinds in (BLOCK_AXES, (WARPS,)))
    return Loops(blocks, warps, main, unrolled, term, row, column)


@dataclass(frozen=True)
class Side:
    """One coordinate of a block's tile, and the loops that it stands for."""

    var: str
    warps: Sequence[NestLoop]
    unrolled: Sequence[NestLoop]
    innermost: NestLoop
    size: int  # the instruction's extent. `innermost` is shorter if the whole axis is.

    @property
    def loops(self) -> list[NestLoop]:
        return [*self.warps, *self.unrolled, self.innermost]

    @property
    def fragments(self) -> int:
        """The number of the instruction's tiles that one warp has along this side."""
        return math.prod(loop.extent for loop in self.unrolled)

    @property
    def extent(self) -> int:
        return math.prod(loop.extent for loop in self.warps) * self.fragments * self.size

    def loop_values(self, ranges: Ranges) -> dict[str, Index]:
        extents = [*(loop.extent for loop in self.loops[:-1]), self.size]
        values = digits(affine.variable(self.var), extents, ranges)
        return {loop.var: value for loop, value in zip(self.loops, values, strict=True)}

    def guards(self, ranges: Ranges) -> list[Expr]:
        """Return the condition, if one is needed, under which the coordinate is a point of the loops."""
        exists = below(self.loop_values(ranges)[self.innermost.var], self.innermost.extent, ranges)
        return [] if exists == TRUE else [exists]


class Tiling:
    """The three sides of a block's tile. `column_vars` has the variables that index the second operand."""

    def __init__(
        self, loops: Loops, instruction: MatrixInstruction, column_vars: Collection[str], ranges: Ranges
    ) -> None:
        def spatial(group: Sequence[NestLoop], of_columns: bool) -> list[NestLoop]:
            return [x for x in group if not x.reduces and (x.var in column_vars) == of_columns]

        self.loops = loops
        self.rows, self.columns = (
            Side(var, spatial(loops.warps, of_columns), spatial(loops.unrolled, of_columns), innermost, size)
            for var, of_columns, innermost, size in (
                (ROW, False, loops.row, instruction.rows),
                (COLUMN, True, loops.column, instruction.columns),
            )
        )
        self.terms = Side(TERM, (), [x for x in loops.unrolled if x.reduces], loops.term, instruction.terms)
        self.sides = self.rows, self.columns, self.terms
        self.ranges: Ranges = {**ranges, **{side.var: (0, side.extent - 1) for side in self.sides}}

    @cached_property
    def values(self) -> dict[str, Index]:
        """The value of each loop inside a block, apart from the main loop, in terms of the coordinates."""
        return {var: value for side in self.sides for var, value in side.loop_values(self.ranges).items()}

    def in_coordinates(self, expr: Expr) -> Expr:
        return Simplifier(self.values, self.ranges)(expr)

    def varies_along_sum(self, expr: Expr) -> bool:
        return not variables(expr).isdisjoint((TERM, self.loops.main.var))

    def first_of_warp(self, side: Side, warp: Index, ranges: Ranges) -> Index:
        """Return the coordinate along `side` at which the part of the warp number `warp` starts."""
        warps = self.loops.warps
        values = dict(zip(warps, digits(warp, [x.extent for x in warps], ranges), strict=False))
        extents = [*(loop.extent for loop in side.warps), side.fragments * side.size]
        return affine.flatten([*(values[x] for x in side.warps), affine.ZERO], affine.dense_strides(extents))

    def term_loops(self) -> list[NestLoop]:
        """Return plain loops over all the terms of the sum."""
        return [replace(self.loops.main, limits=()), NestLoop("", TERM, self.terms.extent, SERIAL, True)]
