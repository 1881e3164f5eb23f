"""Finds the tiles of keys that a block must visit, and those among them that need a mask.

Every warp reduces the bounds of all the block's rows by shuffles. So all the threads agree on the number of
tiles, as the barriers in the loop require, without any exchange through shared memory.
"""

import math
from functools import partial, reduce

from pipeline.base import affine
from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import FALSE, Binary, Cast, Const, Expr, Index, Load, Select, conjunction
from pipeline.base.integers import ceil_div
from pipeline.language.linear.forms import compare, integer, number, plus
from pipeline.lowering.gpu.attention.frame import FLOAT, Frame, constant
from pipeline.lowering.gpu.tensor_cores.warps import own_loop
from pipeline.lowering.ir import SERIAL, Allocate, Block, Element, Let, Shuffle
from pipeline.lowering.ir.traversal import as_indices, branch
from pipeline.lowering.ir.warps import WARP
from pipeline.lowering.nest.loops import NestLoop, nest
from pipeline.lowering.online.frame import clamped, element, parts_of, store

_POSITION = "int32"
_FIRST, _COUNT, _END = "#tile.first", "#tile.count", "#key.end"


def across_lanes(place: Load, combiner: str, lanes: int) -> Block:
    """Return the shuffles that leave in `place` its reduction over each group of `lanes` adjacent lanes."""
    target = Element(place.tensor, as_indices(place.indices))
    return tuple(Shuffle(target, place, 1 << bit, combiner) for bit in range(lanes.bit_length() - 1))


class Bounds:
    """The keys that a block's rows see. `loop` runs over their tiles, and `start` is a tile's first key."""

    def __init__(self, frame: Frame) -> None:
        self.frame, stage, size = frame, frame.stage, frame.step.block
        self.tiles = ceil_div(frame.key.extent, size)
        self._buffer = frame.registers("bounds", 4, dtype=_POSITION)
        # Some row sees the keys from `first` to `end`, and every row those of the common range.
        self._first, self._end, self._common_first, self._common_end = (
            element(self._buffer, place) for place in range(4)
        )
        self.has_tail = bool(frame.key.limit or frame.key.extent % size)
        self._varies = bool(stage.starts or stage.stops or any(x.limit for x in (*stage.rows, frame.key)))
        self.first_tile = affine.variable(_FIRST) if stage.starts else affine.ZERO
        self.count = affine.variable(_COUNT) if self._varies else affine.constant(self.tiles)
        # A loop of one iteration would lose its limit.
        extent, limits = (max(self.tiles, 2), (self.count,)) if self._varies else (self.tiles, ())
        self.loop = NestLoop("", "#tile", extent, SERIAL, True, limits=limits)
        self.start = affine.scale(affine.add(self.first_tile, self.loop.index), size)
        self.warps = frame.warps.inside(
            self.loop, own_loop(_FIRST, self.tiles + 1), own_loop(_END, frame.key.extent + 1)
        )
        self.end: Expr = affine.variable(_END) if stage.stops else frame.key.count  # of the keys seen

    def around(self, body: Block) -> Block:
        """Return `body`, after the code that finds the block's tiles."""
        frame, stage, size = self.frame, self.frame.stage, self.frame.step.block
        if not self._varies:
            return body
        count = clamped(integer("sub", parts_of(self.end, size), self.first_tile), number(self.tiles))
        count = Select(frame.row_exists(frame.first_row), count, number(0), INDEX)
        body = (Let(_COUNT, count, self.tiles + 1, body, self._typical_tiles()),)
        if stage.starts:
            first = integer("floordiv", Cast(self._first, INDEX), number(size))
            body = (Let(_FIRST, first, self.tiles + 1, body),)
        if stage.stops:
            body = (Let(_END, Cast(self._end, INDEX), frame.key.extent + 1, body),)
        return (self._reduce_rows() if stage.starts or stage.stops else ()) + body

    def _typical_tiles(self) -> int:
        """Return, for the cost models, the tiles of the middle block. A bound from data hides no keys."""
        frame, first = self.frame, number(self.frame.row.extent // 2)

        def known(bounds: tuple[Expr, ...], row: Expr) -> list[int]:
            values = (frame.at(frame.expanded(x), {frame.row.name: row}) for x in bounds)
            return [int(x.value) for x in values if isinstance(x, Const)]

        start = max([0, *known(frame.stage.starts, first)])
        stop = min([frame.key.extent, *known(frame.stage.stops, plus(first, frame.height // 2))])
        return max(ceil_div(stop - start, frame.step.block), 1)

    def _of_row(self, row: Expr) -> tuple[Expr, Expr]:
        """Return the first key of an existing row, and the key after its last. The first may be negative."""
        frame, stage = self.frame, self.frame.stage
        start = reduce(partial(integer, "max"), stage.starts or [number(0)])
        stop = reduce(partial(integer, "min"), stage.stops, frame.key.count)
        axes = {frame.row.name: row}
        return frame.at(frame.expanded(start), axes), frame.at(frame.expanded(stop), axes)

    def _reduce_rows(self) -> Block:
        frame, stage = self.frame, self.frame.stage
        each = own_loop("#bounds.row", ceil_div(frame.height, WARP))
        within = affine.add(frame.warps.lane, each.index, WARP)
        row = affine.add(frame.first_row, within)
        start, stop = (Cast(clamped(x, frame.key.count), _POSITION) for x in self._of_row(row))
        wanted = [(self._first, start, "min"), (self._common_first, start, "max")] * bool(stage.starts)
        wanted += [(self._end, stop, "max"), (self._common_end, stop, "min")] * bool(stage.stops)
        limits = {"min": Const(frame.key.extent, _POSITION), "max": Const(0, _POSITION)}
        counts = conjunction([frame.row_exists(row), compare("lt", within, number(frame.height))])
        return (
            Allocate(self._buffer),
            *(store(place, limits[combiner]) for place, _, combiner in wanted),
            *nest([each], branch(counts, tuple(store(*update) for update in wanted))),
            *(stmt for place, _, combiner in wanted for stmt in across_lanes(place, combiner, WARP)),
        )

    @property
    def needs_mask(self) -> Expr:
        """Whether the current tile has a key that does not exist, or that some row does not see."""
        stage, tests = self.frame.stage, list[Expr]()
        if stage.starts:
            tests.append(compare("lt", self.start, Cast(self._common_first, INDEX)))
        if stage.stops or self.has_tail:
            end = Cast(self._common_end, INDEX) if stage.stops else self.frame.key.count
            tests.append(compare("lt", end, plus(self.start, self.frame.step.block)))
        return reduce(lambda a, b: Binary("or", a, b, BOOL), tests) if tests else FALSE

    def masked(self, score: Expr, row: Expr, key: Index) -> Expr:
        """Return the score of an existing row, or -inf if the row does not see the key."""
        start, stop = self._of_row(row)
        sees = conjunction([compare("le", start, key), compare("lt", key, stop)])
        return Select(sees, score, constant(-math.inf), FLOAT)
