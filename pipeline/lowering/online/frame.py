"""The variables, buffers and expressions that the parts of an online softmax's loop nest share.

A *task* covers some *tiles* of rows, and a tile has one row in each vector lane. Every buffer has the lanes
as its last dimension. So the maximum and the sums of different rows never need a reduction across lanes, and
the keys and values are read one scalar at a time, wherever they lie in memory.

Statements are built from plain expressions here. `online_nest` brings them to normal form at the end.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import is_float
from pipeline.base.expr import Binary, Const, Expr, Index, Load, Select, Var, loads, map_operands, variables
from pipeline.base.integers import ceil_div
from pipeline.language.linear.forms import compare, integer, number, plus, position
from pipeline.language.online import Online
from pipeline.language.operator import Axis
from pipeline.lowering.ir import SERIAL, VECTORIZE, Block, Buffer, Store
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import guarded
from pipeline.lowering.nest.inlining import expand
from pipeline.lowering.nest.loops import NestLoop, nest
from pipeline.schedule.state import Plans
from pipeline.schedule.steps import TileOnline

NARROW_UNROLL = 8  # the keys or columns in the register tile of a last tile that has only one vector of rows


def index(expr: Expr | int) -> Index:
    return affine.constant(expr) if isinstance(expr, int) else Simplifier({}, {}).index(expr)


def loop(
    var: str, extent: int, kind: str = SERIAL, limit: Expr | None = None, reduces: bool = False
) -> NestLoop:
    return NestLoop(var, var, extent, kind, reduces, limits=(index(limit),) if limit else ())


def element(buffer: Buffer, *indices: Expr | int) -> Load:
    return Load(buffer.name, tuple(map(index, indices)), buffer.dtype)


def store(place: Load, value: Expr, combiner: str | None = None) -> Store:
    return Store(place.tensor, tuple(map(index, place.indices)), value, combiner)


def arithmetic(op: str, a: Expr, b: Expr) -> Expr:
    return Binary(op, a, b, a.dtype)


def parts_of(count: Expr, size: int) -> Expr:
    return integer("floordiv", plus(count, size - 1), number(size))


def clamped(value: Expr, most: Expr) -> Expr:
    return integer("max", integer("min", value, most), number(0))


def over_axes(axes: Sequence[Axis], *body: Store, around_last: Sequence[NestLoop] = ()) -> Block:
    """Return a nest over the axes with the last one vectorised, and the loops `around_last` around that."""
    if not axes:
        return nest(around_last, body)
    *outer, last = axes
    exists = [compare("lt", Var(last.name), last.limit)] if last.limit else []
    loops = [*(loop(x.name, x.extent, limit=x.limit) for x in outer), *around_last]
    return nest([*loops, loop(last.name, last.extent, VECTORIZE)], guarded(exists, *body))


class Frame:
    """The layout of one `Online` stage under a `tile_online` step."""

    def __init__(self, stage: Online, step: TileOnline, plans: Plans, sizes: Ranges, vector: int) -> None:
        self.stage, self.step, self._plans, self.vector = stage, step, plans, vector
        self.dtype, self.key = stage.maximum.dtype, stage.key
        self.row = next((x for x in stage.rows if x.name == step.rows), Axis(self.name("row"), 1))
        self.lanes = step.lanes
        self.tiles = min(step.tiles, ceil_div(self.row.extent, self.lanes))
        self.block = min(step.block, self.key.extent)
        self.groups = ceil_div(self.row.extent, self.tiles * self.lanes)
        axes = (*stage.axes, self.key, *(axis for each in stage.products for axis in each.axes))
        self._ranges: Ranges = {**sizes, **{axis.name: (0, axis.extent - 1) for axis in axes}}

        self.group, self.tile, self.lane = (Var(self.name(x)) for x in ("group", "tile", "lane"))
        self.first_row = position(position(self.group, self.tiles, self.tile), self.lanes, number(0))
        self.this_row = integer("add", self.first_row, self.lane)
        self.row_exists = compare("lt", self.this_row, self.row.count)
        self.rows_left = integer("sub", self.row.count, self.first_row)
        self.lane_loop = loop(self.lane.name, self.lanes, VECTORIZE if self.lanes > 1 else SERIAL)
        self.row_loop = loop(self.lane.name, self.lanes, limit=self.rows_left)
        earlier_tiles = position(self.group, self.tiles, number(0))
        tiles_left = integer("sub", parts_of(self.row.count, self.lanes), earlier_tiles)
        self.tile_loop = loop(self.tile.name, self.tiles, limit=tiles_left)

    def name(self, purpose: str) -> str:
        return f"{self.stage.name}.{purpose}"

    def buffer(self, purpose: str, *shape: int, dtype: str = "", scope: str = "local") -> Buffer:
        return Buffer(self.name(purpose), shape, dtype or self.dtype, scope)

    def constant(self, value: float) -> Const:
        return Const(value, self.dtype)

    def expanded(self, expr: Expr) -> Expr:
        """Return one of the stage's expressions in normal form, with the inlined stages substituted."""
        return expand(self._plans, replace(self.stage, body=expr), {}, self._ranges)

    def at(
        self,
        expr: Expr,
        axes: Mapping[str, Expr] | None = None,
        symbols: Mapping[Load, Expr] | None = None,
        row_exists: bool = False,
    ) -> Expr:
        """Evaluate an expanded expression in the current lane, with values for its other axes and symbols.

        Unless the caller knows that the `row_exists`, a lane beyond the last row repeats that row.
        """
        last_row = integer("max", plus(self.row.count, -1), number(0))
        row = self.this_row if row_exists or self.lanes == 1 else integer("min", self.this_row, last_row)
        values = {name: index(value) for name, value in {self.row.name: row, **(axes or {})}.items()}
        return Simplifier(values, {}, lambda load: (symbols or {}).get(load, load))(expr)


def with_operands(term: Expr, without: set[str], replacement: Callable[[Expr], Expr]) -> Expr:
    """Replace the largest parts of `term` that load floats and do not depend on the variables `without`.

    For `Q[i, d] * 2 * K[j, d]` and `{"j"}`, that is `Q[i, d] * 2`.
    """
    if is_float(term.dtype) and not without & variables(term):
        return replacement(term) if loads(term) else term
    if isinstance(term, Select | Load):  # A condition may be what keeps the loads of its arms in bounds.
        return term
    return map_operands(term, lambda operand: with_operands(operand, without, replacement))
