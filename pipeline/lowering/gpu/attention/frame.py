"""The coordinates that the parts of an attention kernel share.

The scores and the sums lie in registers as the accumulators of a matrix instruction do. A *fragment* has 16
rows and 8 columns. Four adjacent lanes, a *quad*, share two of its rows, and each holds two adjacent columns.

Statements are built from plain expressions here. `build` brings them to normal form at the end.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import TRUE, Binary, Const, Expr, Index, Load, conjunction, variables
from pipeline.base.integers import ceil_div
from pipeline.language.linear.forms import compare, integer, plus
from pipeline.language.online import Online
from pipeline.language.operator import Axis, size_ranges
from pipeline.lowering.gpu.attention.operands import find_operands, length_of
from pipeline.lowering.gpu.tensor_cores.context import Context
from pipeline.lowering.gpu.tensor_cores.fragments import Accumulators
from pipeline.lowering.gpu.tensor_cores.warps import Warps, own_loop
from pipeline.lowering.instructions.matrices import MatrixInstruction
from pipeline.lowering.ir import UNROLL, Block, Buffer
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.nest.inlining import expand
from pipeline.lowering.nest.loops import digits, nest
from pipeline.lowering.online.frame import index
from pipeline.schedule.steps import BindOnline

FLOAT = "float32"
QUAD, PAIR = 4, 2  # the lanes that share a row, and the adjacent columns that each holds of a fragment


def expander(context: Context, stage: Online) -> Callable[[Expr], Expr]:
    """Return a function that substitutes the inlined stages in one of the stage's expressions."""
    axes = (*stage.axes, stage.key, *(axis for each in stage.products for axis in each.axes))
    ranges = dict(size_ranges(context.operator.sizes))
    ranges.update((axis.name, (0, axis.extent - 1)) for axis in axes)
    return lambda expr: expand(context.plans, replace(stage, body=expr), {}, ranges)


def constant(value: float) -> Const:
    return Const(value, FLOAT)


class Point(NamedTuple):
    """Values for some of the stage's axes, and the conditions under which the axes have those values."""

    axes: Mapping[str, Index]
    guards: tuple[Expr, ...]


class Row(NamedTuple):
    """One of a thread's rows: the upper or the lower `half` of a `fragment`, at `position` on its axis."""

    fragment: Index
    half: Index
    position: Index

    def of(self, sums: Accumulators, column: Index, within: Index) -> Load:
        return sums.at(self.fragment, column, affine.add(within, self.half, PAIR))


class Frame:
    """The layout of one `Online` stage under a `bind_online` step. `layout` places the accumulators."""

    def __init__(self, context: Context, stage: Online, step: BindOnline, layout: MatrixInstruction) -> None:
        self.context, self.stage, self.step, self.layout, self.key = context, stage, step, layout, stage.key
        self.row = next(axis for axis in stage.rows if axis.name == step.rows)
        self.expanded = expander(context, stage)
        self.operands = find_operands(stage, self.row, self.expanded, context.stages)
        self.height = step.warp_rows * step.warps
        # An inexact step need not give the NaN that a hidden value gives when it is multiplied by 0.
        self.tests_values = stage.tests_values and not step.operand_bits

        # Neighbouring blocks take the rows of one head, and so find its keys and values in the L2 cache.
        batch = [axis for axis in stage.rows if axis != self.row]
        outer, inner, group = self.blocks = [
            own_loop("#batch.outer", length_of(batch[:1]), "blockIdx.z"),
            own_loop("#batch.inner", length_of(batch[1:]), "blockIdx.y"),
            own_loop("#rows", ceil_div(self.row.extent, self.height), "blockIdx.x"),
        ]
        self.warps = Warps(step.warps, size_ranges(context.operator.sizes)).inside(*self.blocks)
        first, rest = (
            self.point(*x, self.warps.ranges) for x in ((batch[:1], outer.index), (batch[1:], inner.index))
        )
        self.batch = Point({**first.axes, **rest.axes}, first.guards + rest.guards)
        self.first_row = affine.scale(group.index, self.height)
        # Under a causal mask, the last rows take longest. They go first, so that the blocks finish together.
        if not self.row.limit and any(self.row.name in variables(stop) for stop in stage.stops):
            self.first_row = affine.shift(affine.scale(self.first_row, -1), (group.extent - 1) * self.height)

    def name(self, purpose: str) -> str:
        return f"{self.stage.name}.{purpose}"

    def registers(self, purpose: str, *shape: int, dtype: str = FLOAT) -> Buffer:
        return Buffer(self.name(purpose), shape, dtype, "register")

    def for_rows(self, purpose: str, dtype: str = FLOAT) -> Buffer:
        """Return registers with an element for each of a thread's rows."""
        return self.registers(purpose, self.step.warp_rows // self.layout.rows, PAIR, dtype=dtype)

    def accumulators(self, purpose: str, columns: int) -> Accumulators:
        origin = affine.scale(self.warps.warp, self.step.warp_rows), affine.ZERO
        shape = self.step.warp_rows // self.layout.rows, ceil_div(columns, self.layout.columns)
        return Accumulators(self.name(purpose), self.layout, *shape, origin)

    @staticmethod
    def point(axes: Sequence[Axis], position: Index, ranges: Ranges) -> Point:
        """Return the point that has the number `position` among those of `axes`, in row-major order."""
        axes = axes or [Axis("#none", 1)]
        values = digits(position, [axis.extent for axis in axes], ranges)
        guards = (
            Simplifier({}, ranges)(compare("lt", x, axis.count)) for x, axis in zip(values, axes, strict=True)
        )
        named = {axis.name: value for value, axis in zip(values, axes, strict=True)}
        return Point(named, tuple(guard for guard in guards if guard != TRUE))

    def at(self, expr: Expr, axes: Mapping[str, Expr], symbols: Mapping[Load, Expr] | None = None) -> Expr:
        """Evaluate an expanded expression in the block's batch, with values for other axes and symbols."""
        values = {**self.batch.axes, **{name: index(value) for name, value in axes.items()}}
        return Simplifier(values, {}, lambda load: (symbols or {}).get(load, load))(expr)

    def row_exists(self, position: Expr) -> Expr:
        return conjunction([*self.batch.guards, compare("lt", position, self.row.count)])

    @staticmethod
    def nearest(axis: Axis, position: Expr) -> Expr:
        """Return `position`, or the last one of the axis if it lies beyond. The axis must not be empty."""
        return integer("min", position, plus(axis.count, -1))

    def each_row(self, body: Callable[[Row], Block], kind: str = UNROLL) -> Block:
        """Return loops over the rows of a thread. In serial loops, all rows use the first row's registers."""
        fragments = self.step.warp_rows // self.layout.rows
        fragment, half = loops = [
            own_loop("#row.fragment", fragments, kind),
            own_loop("#row.half", PAIR, kind),
        ]
        indices = fragment.index, affine.ZERO, affine.scale(half.index, PAIR)
        within = self.accumulators("", 1).position(self.warps.lane, indices, self.warps.inside(*loops))[0]
        place = (fragment.index, half.index) if kind == UNROLL else (affine.ZERO, affine.ZERO)
        return nest(loops, body(Row(*place, affine.add(self.first_row, within))))

    def each_column(self, sums: Accumulators, row: Row, body: Callable[[Load, Index], Block]) -> Block:
        """Return unrolled loops over a thread's elements of one row. `body` gets each with its column."""
        fragment, within = loops = [
            own_loop("#column.fragment", sums.columns),
            own_loop("#column.pair", PAIR),
        ]
        indices = affine.ZERO, fragment.index, within.index
        column = sums.position(self.warps.lane, indices, self.warps.inside(*loops))[1]
        return nest(loops, body(row.of(sums, fragment.index, within.index), column))

    def score(self, row: Expr, key: Expr, products: Sequence[Expr]) -> Expr:
        """Return the score of a row and a key that exist, from the sums of the stage's products."""
        axes = {self.row.name: row, self.key.name: key}
        symbols = {
            dot.symbol: Binary("mul", total, self.at(dot.scale, axes), FLOAT) if dot.scale else total
            for dot, total in zip(self.operands.dots, products, strict=True)
        }
        return self.at(self.expanded(self.stage.score), axes, symbols)
