"""Builds the outer loops of an online softmax.

    parallel for each task, which is a group of row tiles, and perhaps a part of the keys:
        find the rows' bounds, pack their queries, and start their maxima and sums
        for each block of keys that a row of the task sees:
            for each tile that sees a key of the block: add those keys (see `tile`)
        store the results

If tasks share the keys, a second parallel loop merges their states and stores the results.
"""

import math
from functools import reduce

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL
from pipeline.base.errors import ScheduleError
from pipeline.base.expr import FALSE, Cast, Expr, Load, Var, conjunction, loads, variables
from pipeline.base.integers import ceil_div
from pipeline.base.target import Target
from pipeline.language.editing import load_of
from pipeline.language.linear.forms import compare, integer, number, plus, position
from pipeline.language.online import Online
from pipeline.language.operator import Axis
from pipeline.lowering.ir import PARALLEL, SERIAL, Allocate, Block, Let
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import branch, guarded, substitute
from pipeline.lowering.nest.loops import digits, nest
from pipeline.lowering.online.frame import Frame, clamped, element, loop, over_axes, parts_of, store
from pipeline.lowering.online.state import Bounds, Operands, State
from pipeline.lowering.online.tile import Keys, visit_block
from pipeline.schedule.state import Plans, StagePlan
from pipeline.schedule.steps import TileOnline


def online_nest(plan: StagePlan, plans: Plans, target: Target, sizes: Ranges) -> Block:
    """Return the statements that compute the whole of an `Online` stage."""
    stage = plan.stage
    assert isinstance(stage, Online)
    assert target.cpu
    step = plan.online_tiling or TileOnline(stage.name)
    if not isinstance(step, TileOnline) or stage.tests_values:
        raise ScheduleError(f"On '{stage.name}', bind_online and `helpers: false` are for GPUs.")
    frame = Frame(stage, step, plans, sizes, target.cpu.lanes(stage.maximum.dtype))
    return substitute(_Tasks(frame, sizes).build(), {}, sizes)


class _Tasks:
    def __init__(self, frame: Frame, sizes: Ranges) -> None:
        self.frame, self.sizes, self.stage = frame, sizes, frame.stage
        self.parts = min(frame.step.parts, frame.key.extent)
        self.task, self.part = Var(frame.name("task")), Var(frame.name("part"))
        self.batch = [axis for axis in self.stage.rows if axis != frame.row]
        self.count = math.prod(axis.extent for axis in self.batch) * frame.groups

    def build(self) -> Block:
        frame, parts = self.frame, self.parts
        if parts == 1:
            state = State(frame)
            finish = nest([frame.tile_loop], self._finish(state))
            return self._each_task(1, state.allocations + self._sweep(state) + finish)
        own = State(frame, self.count * parts, self.task)
        first = State(frame, self.count * parts, position(self.task, parts, number(0)))
        other = State(frame, self.count * parts, position(self.task, parts, plus(self.part, 1)))
        merge = nest([loop(self.part.name, parts - 1)], first.merge(other))
        finish = nest([frame.tile_loop], merge + self._finish(first))
        return own.allocations + self._each_task(parts, self._sweep(own)) + self._each_task(1, finish)

    def _each_task(self, parts: int, body: Block) -> Block:
        """Run `body` for each combination of the batch axes, the group of rows and one of `parts` parts."""
        frame, total = self.frame, self.count * parts
        rows = frame.tiles * frame.lanes
        groups = Axis(frame.group.name, frame.groups, frame.row.limit and parts_of(frame.row.limit, rows))
        axes = [*self.batch, groups, *([Axis(self.part.name, parts)] if parts > 1 else [])]
        ranges = {**self.sizes, self.task.name: (0, total - 1)}
        counts = [Simplifier({}, ranges).index(axis.limit) if axis.limit else None for axis in axes]
        values = digits(affine.variable(self.task.name), [axis.extent for axis in axes], ranges, counts)
        for axis, digit in reversed(list(zip(axes, values, strict=True))):
            value: Expr = digit
            # Under a causal mask, the last rows take longest. They go first, so that threads finish together.
            if axis is groups and any(frame.row.name in variables(stop) for stop in self.stage.stops):
                value = integer("sub", plus(groups.count, -1), digit)
            body = (Let(axis.name, value, axis.extent, body),)
        count = reduce(lambda a, b: integer("mul", a, b), (axis.count for axis in axes))
        kind = PARALLEL if frame.step.parallel else SERIAL
        return nest([loop(self.task.name, total, kind, count if any(counts) else None)], body)

    def _sweep(self, state: State) -> Block:
        """Return the pass of one task over its keys."""
        frame, bounds, extent = self.frame, Bounds(self.frame), self.frame.key.extent
        first, length, block, size, offset, count = (
            Var(frame.name(name)) for name in ("first", "length", "block", "size", "offset", "count")
        )
        start, most = position(block, frame.block, first), number(frame.block)
        operands = Operands(frame, start, size)

        def from_start(key: Expr) -> Expr:
            return clamped(integer("sub", key, start), size)

        visit = visit_block(frame, state, bounds, operands, Keys(start, offset, count))
        visit = branch(compare("lt", number(0), count), visit)
        keys = clamped(integer("sub", from_start(bounds.of_tile[1]), offset), most)
        visit = (Let(count.name, keys, frame.block + 1, visit, frame.block),)
        visit = (Let(offset.name, from_start(bounds.of_tile[0]), frame.block + 1, visit),)
        left = clamped(integer("sub", length, position(block, frame.block, number(0))), most)
        tiles = operands.for_block + nest([frame.tile_loop], visit)
        blocks = loop(block.name, ceil_div(extent, frame.block), limit=parts_of(length, frame.block))
        body = nest([blocks], (Let(size.name, left, frame.block + 1, tiles, frame.block),))

        low, high = bounds.of_task
        if self.parts > 1:
            share = parts_of(integer("sub", high, low), self.parts)
            low = integer("add", low, integer("mul", share, self.part))
            high = integer("min", high, integer("add", low, share))
        # For the cost models, a mask on indices hides half of the keys, and one from data hides none.
        halved = any(not loads(bound) for bound in self.stage.starts + self.stage.stops)
        typical = ceil_div(extent, self.parts * (2 if halved else 1))
        body = (
            Let(length.name, clamped(integer("sub", high, first), number(extent)), extent + 1, body, typical),
        )
        body = (Let(first.name, clamped(low, number(extent)), extent + 1, body),)
        prepare = bounds.compute() + nest([frame.tile_loop], operands.for_tile + state.start())
        return bounds.allocations + operands.allocations + prepare + body

    def _finish(self, state: State) -> Block:
        """Return the statements that store the results of the current tile."""
        frame, stage = self.frame, self.stage
        symbols: dict[Load, Expr] = {stage.maximum: state.maximum}
        body: Block = ()
        for place, total in enumerate(stage.sums):
            symbols[total.symbol] = state.sum(place)
            if total.is_empty in loads(stage.result):
                flags = frame.buffer(f"empty{place}", frame.lanes, dtype=BOOL)
                symbols[total.is_empty] = is_empty = element(flags, frame.lane)
                counted = frame.at(frame.expanded(conjunction(list(total.filters))), row_exists=True)
                keys = loop(frame.key.name, frame.key.extent, limit=frame.key.limit)
                search = nest([keys], branch(counted, (store(is_empty, FALSE),)))
                is_masked = compare("eq", state.maximum, frame.constant(-math.inf))
                test = (store(is_empty, is_masked), *branch(is_masked, search))
                body += (Allocate(flags), *nest([frame.row_loop], test))
        value = frame.at(frame.expanded(stage.result), symbols=symbols, row_exists=True)
        place_of_result = frame.at(load_of(stage), row_exists=True)
        assert isinstance(place_of_result, Load)
        result = store(place_of_result, value if value.dtype == stage.dtype else Cast(value, stage.dtype))
        if frame.row in stage.axes[-1:] or not stage.columns:
            loops = [*(loop(x.name, x.extent, limit=x.limit) for x in stage.columns), frame.lane_loop]
            return body + nest(loops, guarded([frame.row_exists], result))
        return body + over_axes(stage.columns, result, around_last=[frame.row_loop])
