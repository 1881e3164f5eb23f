"""What a task of an online softmax keeps between blocks of keys: its sums, its bounds and its operands."""

import math
from collections.abc import Sequence
from functools import partial, reduce

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import Binary, Cast, Expr, Load, Select, Unary, Var, conjunction, variables
from pipeline.language.linear.forms import compare, integer, number
from pipeline.language.operator import Axis
from pipeline.lowering.ir import Allocate, Block, Buffer, Store
from pipeline.lowering.ir.traversal import branch, guarded
from pipeline.lowering.nest.loops import NestLoop, nest
from pipeline.lowering.online.frame import (
    NARROW_UNROLL,
    Frame,
    arithmetic,
    clamped,
    element,
    loop,
    over_axes,
    store,
    with_operands,
)

_POSITION = "int32"  # The bounds have as many lanes in a vector as the scores.


def _loops(axes: Sequence[Axis]) -> list[NestLoop]:
    return [loop(axis.name, axis.extent, limit=axis.limit) for axis in axes]


def _point(axes: Sequence[Axis]) -> list[Expr]:
    return [Var(axis.name) for axis in axes]


class State:
    """The running maximum and sums of each row of a task.

    If several tasks share the keys of a row, all `tasks` states are kept for merging, and this is number
    `task`.
    """

    def __init__(self, frame: Frame, tasks: int = 1, task: Expr | None = None) -> None:
        self.frame, self._task = frame, task or number(0)
        new = partial(frame.buffer, scope="global" if task else "local")
        self._maxima = new("maxima", tasks, frame.tiles, frame.lanes)
        self._sums = [
            new(f"sums{place}", tasks, frame.tiles, *(axis.extent for axis in total.columns), frame.lanes)
            for place, total in enumerate(frame.stage.sums)
        ]
        self._shift, self._repair = (frame.buffer(name, frame.lanes) for name in ("shift", "repair"))
        self.allocations: Block = tuple(map(Allocate, (self._maxima, *self._sums)))
        self.maximum = element(self._maxima, self._task, frame.tile, frame.lane)

    def sum(self, place: int, columns: Sequence[Expr] | None = None) -> Load:
        columns = _point(self.frame.stage.sums[place].columns) if columns is None else columns
        return element(self._sums[place], self._task, self.frame.tile, *columns, self.frame.lane)

    def _each_sum(self, place: int, body: Store) -> Block:
        columns, lanes = self.frame.stage.sums[place].columns, self.frame.lane_loop
        if lanes.extent == 1:
            return over_axes(columns, body, around_last=[lanes])
        return nest([*_loops(columns), lanes], (body,))

    def start(self) -> Block:
        frame = self.frame
        body = nest([frame.lane_loop], (store(self.maximum, frame.constant(-math.inf)),))
        for place in range(len(self._sums)):
            body += self._each_sum(place, store(self.sum(place), frame.constant(0.0)))
        return body

    def raise_maximum(self, candidate: Expr, lanes: NestLoop) -> Block:
        """Return statements that raise the maximum to `candidate`. `weight` and `add` need them first."""
        frame, new = self.frame, arithmetic("max", self.maximum, candidate)
        is_masked = compare("eq", new, frame.constant(-math.inf))
        body = (
            store(element(self._shift, frame.lane), Select(is_masked, frame.constant(0.0), new, frame.dtype)),
            store(element(self._repair, frame.lane), self.weight(self.maximum)),
            store(self.maximum, new),
        )
        return (Allocate(self._shift), Allocate(self._repair), *nest([lanes], body))

    def weight(self, score: Expr) -> Expr:
        frame = self.frame
        exponent = arithmetic("sub", score, element(self._shift, frame.lane))
        if frame.stage.scale != 1:
            exponent = arithmetic("mul", exponent, frame.constant(frame.stage.scale))
        # The exponent is never positive. Saying so selects cheaper code for `exp`.
        return Unary("exp", arithmetic("min", exponent, frame.constant(-0.0)), frame.dtype)

    def add(self, place: int, columns: Sequence[Expr] | None, terms: Expr) -> Store:
        """Return the store that rescales a sum to the new maximum, and adds `terms` to it."""
        total = self.sum(place, columns)
        repaired = arithmetic("mul", total, element(self._repair, self.frame.lane))
        return store(total, arithmetic("add", repaired, terms))

    def merge(self, other: "State") -> Block:
        body = self.raise_maximum(other.maximum, self.frame.lane_loop)
        for place in range(len(self._sums)):
            terms = arithmetic("mul", other.sum(place), self.weight(other.maximum))
            body += self._each_sum(place, self.add(place, None, terms))
        return body


class Bounds:
    """The keys that each row sees, and their union and intersection over each tile."""

    def __init__(self, frame: Frame) -> None:
        self.frame, stage = frame, frame.stage
        self._rows = frame.buffer("row_bounds", frame.tiles, 2, frame.lanes, dtype=_POSITION)
        self._tiles = frame.buffer("tile_bounds", frame.tiles, 6, dtype=INDEX)
        self._task = frame.buffer("task_bounds", 2, dtype=INDEX)
        self.exist = bool(stage.starts or stage.stops or stage.finite)
        by_row = any(frame.row.name in variables(bound) for bound in stage.starts + stage.stops)
        self.needs_mask = bool(stage.starts or stage.stops) and bool(
            stage.finite or (by_row and frame.lanes > 1)
        )
        self.allocations: Block = tuple(map(Allocate, (self._rows, self._tiles, self._task))) * self.exist
        first, end, self._common_first, self._common_end, self._finite, self._plain = (
            element(self._tiles, frame.tile, place) for place in range(6)
        )
        self._ends = first, end, element(self._task, 0), element(self._task, 1)
        whole = number(0), frame.key.count
        self.of_tile: tuple[Expr, Expr] = self._ends[:2] if self.exist else whole
        self.of_task: tuple[Expr, Expr] = self._ends[2:] if self.exist else whole
        self.is_finite = compare("eq", self._finite, number(1))
        self.is_plain = compare("eq", self._plain, number(1))

    def compute(self) -> Block:
        if not self.exist:
            return ()
        frame, stage, count, zero = self.frame, self.frame.stage, self.frame.key.count, number(0)
        first, end, task_first, task_end = self._ends
        start, stop = (element(self._rows, frame.tile, side, frame.lane) for side in (0, 1))

        def in_lane(op: str, bounds: Sequence[Expr], default: Expr) -> Expr:
            bound = clamped(reduce(partial(integer, op), bounds or [default]), count)
            return Cast(frame.at(frame.expanded(bound)), _POSITION)

        row: Block = (
            store(start, in_lane("max", stage.starts, zero)),
            store(stop, in_lane("min", stage.stops, count)),
        )
        row += (store(first, Cast(start, INDEX), "min"), store(self._common_first, Cast(start, INDEX), "max"))
        row += (store(end, Cast(stop, INDEX), "max"), store(self._common_end, Cast(stop, INDEX), "min"))
        if stage.finite:
            everything = store(first, zero), store(end, count), store(self._finite, zero)
            row += branch(frame.at(frame.expanded(stage.finite)), (), everything)
        if stage.is_plain:
            row += branch(frame.at(frame.expanded(stage.is_plain)), (), (store(self._plain, zero),))
        places = first, end, self._common_first, self._common_end, self._finite, self._plain
        tile: Block = tuple(map(store, places, (count, zero, zero, count, number(1), number(1))))
        tile += nest([loop(frame.lane.name, frame.lanes)], row)
        tile += (store(task_first, first, "min"), store(task_end, end, "max"))
        return (store(task_first, count), store(task_end, zero), *nest([frame.tile_loop], tile))

    def row_sees(self, key: Expr) -> Expr:
        stage, key = self.frame.stage, Cast(key, _POSITION)
        start, stop = (element(self._rows, self.frame.tile, side, self.frame.lane) for side in (0, 1))
        tests = (stage.starts, compare("le", start, key)), (stage.stops, compare("lt", key, stop))
        return conjunction([test for bounds, test in tests if bounds])

    def some_row_misses(self, first: Expr, last: Expr) -> Expr:
        """Return the condition that a row of the tile does not see all the keys from `first` to `last`."""
        early, late = compare("lt", first, self._common_first), compare("le", self._common_end, last)
        return Binary("or", early, late, BOOL)


class Operands:
    """The terms of the products and the values of the sums, reading packed copies where there are any.

    Whatever does not depend on the key, as the queries do not, is copied once for each task. With `pack`,
    whatever does not depend on the row is copied for each block, in which the variable `slot` is its place.
    """

    def __init__(self, frame: Frame, block_start: Expr, block_count: Expr) -> None:
        self.frame, self.slot = frame, frame.name("slot")
        self._start, self._count = block_start, block_count
        self._buffers: list[Buffer] = []
        self.for_tile: Block = ()
        self.for_block: Block = ()
        self.terms, self.values = [], {}

        def with_packed_keys(term: Expr, axes: Sequence[Axis]) -> Expr:
            of_row = {frame.row.name, frame.tile.name, frame.lane.name}
            return (
                with_operands(term, of_row, partial(self._pack_for_block, axes)) if frame.step.pack else term
            )

        for product in frame.stage.products:
            term = frame.expanded(product.term)
            term = with_operands(term, {frame.key.name}, partial(self._pack_for_tile, product.axes))
            self.terms.append(with_packed_keys(term, product.axes))
        for place, total in enumerate(frame.stage.sums):
            if total.value:
                self.values[place] = with_packed_keys(frame.expanded(total.value), total.columns)
        self.allocations: Block = tuple(map(Allocate, self._buffers))

    def _buffer(self, operand: Expr, *shape: int) -> Buffer:
        self._buffers.append(self.frame.buffer(f"packed{len(self._buffers)}", *shape, dtype=operand.dtype))
        return self._buffers[-1]

    def _pack_for_tile(self, axes: Sequence[Axis], operand: Expr) -> Expr:
        frame = self.frame
        buffer = self._buffer(operand, frame.tiles, *(axis.extent for axis in axes), frame.lanes)
        copy = element(buffer, frame.tile, *_point(axes), frame.lane)
        fill = store(copy, frame.at(operand, row_exists=True))
        if frame.lanes == 1:
            self.for_tile += over_axes(axes, fill, around_last=[frame.lane_loop])
            return copy
        loops = [*_loops(axes), frame.lane_loop]
        # Leftover data in the unused lanes could be subnormal, which is slow.
        clear = nest(loops, (store(copy, Cast(frame.constant(0.0), operand.dtype)),))
        self.for_tile += branch(compare("lt", frame.rows_left, number(frame.lanes)), clear)
        self.for_tile += nest(loops, guarded([frame.row_exists], fill))
        return copy

    def _pack_for_block(self, axes: Sequence[Axis], operand: Expr) -> Expr:
        frame, slot = self.frame, Var(self.slot)
        if frame.key.name not in variables(operand):
            return operand
        buffer = self._buffer(
            operand, frame.block + max(frame.step.unroll, NARROW_UNROLL), *(axis.extent for axis in axes)
        )
        copy = element(buffer, slot, *_point(axes))
        value = frame.at(operand, {frame.key.name: integer("add", self._start, slot)})
        keys = loop(self.slot, frame.block, limit=self._count)
        self.for_block += over_axes(axes, store(copy, value), around_last=[keys])
        return copy
