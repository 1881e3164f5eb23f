"""Builds the kernel of an `Online` stage that a `bind_online` step has mapped to a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pipeline.base import affine
from pipeline.base.dtypes import is_float, itemsize
from pipeline.base.errors import Illegal, ScheduleError
from pipeline.base.expr import Cast, Expr, Index, Load, conjuncts
from pipeline.base.integers import round_up
from pipeline.language.editing import load_of
from pipeline.language.linear.forms import compare
from pipeline.language.online import Online
from pipeline.language.operator import Axis
from pipeline.lowering.gpu.attention.bounds import Bounds
from pipeline.lowering.gpu.attention.frame import FLOAT, Frame, Point, Row
from pipeline.lowering.gpu.attention.nonfinite import store_or_recompute
from pipeline.lowering.gpu.attention.operands import length_of
from pipeline.lowering.gpu.attention.products import Cores, OrdinaryCores, Slot, TensorCores
from pipeline.lowering.gpu.attention.state import State
from pipeline.lowering.gpu.tensor_cores.context import Context, has_asynchronous_copies
from pipeline.lowering.gpu.tensor_cores.copies import SLOT, Chunks, Copy, find_chunks, plan_copy
from pipeline.lowering.gpu.tensor_cores.epilogue import Result
from pipeline.lowering.gpu.tensor_cores.exactness import narrowed
from pipeline.lowering.gpu.tensor_cores.fragments import Accumulators
from pipeline.lowering.gpu.tensor_cores.legality import MOST_ADDITIONS, instruction_of
from pipeline.lowering.gpu.tensor_cores.main_loop import SlotOf, pipelined_loop
from pipeline.lowering.gpu.tensor_cores.masks import Masked
from pipeline.lowering.gpu.tensor_cores.tiles import SharedTile
from pipeline.lowering.gpu.tensor_cores.tiling import COLUMN, ROW, TERM
from pipeline.lowering.gpu.tensor_cores.warps import own_loop
from pipeline.lowering.instructions.matrices import matrix_instructions
from pipeline.lowering.ir import Allocate, Block, CommitCopies, Stmt, Store, WaitCopies
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import as_indices, branch, substitute
from pipeline.lowering.ir.warps import ROW_BYTES
from pipeline.lowering.nest.loops import nest
from pipeline.lowering.online.frame import arithmetic, store
from pipeline.schedule.data import illegal
from pipeline.schedule.state import StagePlan
from pipeline.schedule.steps import BindOnline, Tensorize

_ORDINARY_LAYOUT = "mma_tf32"  # The ordinary cores keep their sums as this instruction does.
_ROW, _COLUMN, _TERM = map(affine.variable, (ROW, COLUMN, TERM))


def attention_nest(context: Context, plan: StagePlan) -> Block:
    """Return the statements of the kernel that computes an `Online` stage, or raise a ScheduleError."""
    stage, step = plan.stage, plan.online_tiling
    assert isinstance(stage, Online)
    if not isinstance(step, BindOnline):
        raise ScheduleError(f"On a GPU, the online softmax '{stage.name}' needs the step bind_online.")
    try:
        return _Builder(*_choose_cores(context, stage, step)).build()
    except Illegal as reason:
        raise illegal(step, str(reason)) from None


def _choose_cores(context: Context, stage: Online, step: BindOnline) -> tuple[Frame, Cores]:
    if context.target.kind != "cuda":
        raise Illegal("it is for CUDA.")
    if not step.instruction:
        frame = Frame(context, stage, step, matrix_instructions()[_ORDINARY_LAYOUT])
        return frame, OrdinaryCores(frame)
    instruction = instruction_of(
        Tensorize(stage.name, "", step.instruction, step.operand_bits), context.target
    )
    if not is_float(dtype := instruction.a.dtype):
        raise Illegal("the instruction must multiply floats.")
    frame = Frame(context, stage, step, instruction)
    if not step.operand_bits and not frame.operands.fit(dtype, context.stages):
        raise Illegal(f"an operand may not fit {dtype}. With math=fast, `operand_bits` allows rounding it.")
    return frame, TensorCores(frame, instruction)


class _Operand(NamedTuple):
    """A matrix of a product. A tile has `sides` values of the coordinate `side`, by `terms` terms."""

    name: str
    chunks: Chunks
    side: str
    sides: int
    terms: int


class _Builder:
    def __init__(self, frame: Frame, cores: Cores) -> None:
        self.frame, self.cores, self.bounds, self.state = frame, cores, Bounds(frame), State(frame)
        self.width = self.state.sums.columns * frame.layout.columns

    def build(self) -> Block:
        frame, bounds, state = self.frame, self.bounds, self.state
        queries, keys = zip(*map(self._dot_operands, range(len(frame.operands.dots))), strict=True)
        values = self._value_operand()
        # A tile of a pipeline with one stage has one slot. Otherwise the queries wait in the first group.
        streams = [self._copy(x, min(frame.step.stages, bounds.tiles), True) for x in (*keys, values)]
        waits = any(not copy.finish for copy in streams)
        resident = [self._copy(x, 1, waits) for x in queries]

        def compute(slot: SlotOf) -> Block:
            *key_slots, value_slot = (Slot(copy.tile, slot(copy.tile)) for copy in streams)
            return self._visit_tile([Slot(copy.tile) for copy in resident], key_slots, value_slot)

        body: Block = ()
        for copy in resident:
            filling = substitute(
                copy.registers + copy.start + copy.finish, {SLOT: affine.ZERO}, frame.warps.ranges
            )
            body += (Allocate(copy.tile.buffer), *filling)
        sweep = pipelined_loop(bounds.loop, streams, compute, bounds.warps.ranges)
        if waits:  # If the loop has no iteration, nothing else waits for the queries.
            sweep = (CommitCopies(), *sweep, WaitCopies(0))
        sweep += frame.each_row(lambda row: state.complete(row, self.cores.scale))
        sweep += store_or_recompute(frame, bounds, state, values.chunks, self._result())
        body += state.allocations + frame.each_row(state.start) + bounds.around(sweep)
        return substitute(nest(frame.blocks, frame.warps.run(body)), {}, frame.warps.outer)

    def _operand(
        self,
        name: str,
        value: Expr,
        side: str,
        shape: tuple[int, int],
        flat: tuple[Sequence[Axis], Index],
        own: Point,
    ) -> _Operand:
        """Cut a matrix into chunks. One coordinate runs over the axes of `flat`, and `own` has the other."""
        frame = self.frame
        ranges = {**self.bounds.warps.ranges, side: (0, shape[0] - 1), TERM: (0, shape[1] - 1)}
        point, simplify = frame.point(*flat, ranges), Simplifier({}, ranges)
        value = simplify(narrowed(frame.at(value, {**point.axes, **own.axes}), self.cores.dtype))
        operand = Masked(value, (*point.guards, *map(simplify, own.guards)))
        return _Operand(frame.name(name), find_chunks(operand, side, frame.context, ranges), side, *shape)

    def _keys(self, coordinate: Index) -> Point:
        """Return the keys of the current tile. The loop runs only in a block whose batch exists."""
        key, position = self.frame.key, affine.add(self.bounds.start, coordinate)
        return Point({key.name: position}, (compare("lt", position, key.count),) * self.bounds.has_tail)

    def _dot_operands(self, number: int) -> tuple[_Operand, _Operand]:
        frame, dot = self.frame, self.frame.operands.dots[number]
        depth, row = round_up(length_of(dot.axes), self.cores.terms), affine.add(frame.first_row, _ROW)
        rows, terms = Point({frame.row.name: row}, (frame.row_exists(row),)), (dot.axes, _TERM)
        return (
            self._operand(f"queries{number}", dot.query, ROW, (frame.height, depth), terms, rows),
            self._operand(
                f"keys{number}", dot.key, COLUMN, (frame.step.block, depth), terms, self._keys(_COLUMN)
            ),
        )

    def _value_operand(self) -> _Operand:
        frame, shape = self.frame, (self.width, self.frame.step.block)
        matrix = partial(
            self._operand, "values", frame.operands.value, COLUMN, shape, (frame.stage.columns, _COLUMN)
        )
        keys = self._keys(_TERM)
        whole = matrix(keys)
        if not frame.stage.stops or frame.tests_values or whole.chunks.along == TERM:
            return whole
        # A cache may hold NaN beyond its length, which would make every thread compute its sums again.
        return matrix(Point(keys.axes, (compare("lt", keys.axes[frame.key.name], self.bounds.end),)))

    def _copy(self, operand: _Operand, stages: int, may_wait: bool) -> Copy:
        name, chunks, side, sides, terms = operand
        gpu, transposed = self.frame.context.target.gpu, chunks.prefers_transposed_tile
        assert gpu
        asynchronous = may_wait and has_asynchronous_copies(gpu) and chunks.is_plain_copy(transposed)
        # Eight lines fall into different banks if they are swizzled, or are an odd number of chunks long.
        chunk = ROW_BYTES // itemsize(self.cores.dtype)
        length = (sides if transposed else terms) // chunk
        swizzle = length.bit_count() == 1 and bool(self.frame.step.instruction)
        pad = 0 if swizzle or length % 2 else chunk
        slots = stages if asynchronous else min(stages, 2)
        tile = SharedTile(name, self.cores.dtype, sides, terms, slots, transposed, swizzle, pad)
        return plan_copy(tile, chunks, side, self.bounds.warps, asynchronous)

    def _visit_tile(self, queries: Sequence[Slot], keys: Sequence[Slot], values: Slot) -> Block:
        frame, body = self.frame, tuple[Stmt, ...]()
        products = [frame.accumulators(f"scores{number}", frame.step.block) for number in range(len(keys))]
        for scores, *pair in zip(products, queries, keys, strict=True):
            body += (
                Allocate(scores.buffer),
                *scores.clear(frame.warps),
                *self.cores.add_scores(scores, *pair),
            )
        body += self._score(products) + self.state.exponentiate(products[0])
        return body + self.cores.prepare(products[0]) + self._add_values(products[0], values)

    def _score(self, products: Sequence[Accumulators]) -> Block:
        """Return the code that replaces the first product by the masked scores."""
        frame, bounds, scores = self.frame, self.bounds, products[0]

        def update(value: Callable[[Load, Expr, Index], Expr]) -> Block:
            def of_row(row: Row) -> Block:
                def of_key(place: Load, column: Index) -> Block:
                    new = value(
                        place, frame.nearest(frame.row, row.position), affine.add(bounds.start, column)
                    )
                    return (store(place, new),) if new != place else ()

                return frame.each_column(scores, row, of_key)

            return frame.each_row(of_row)

        def score(place: Load, row: Expr, key: Index) -> Expr:
            totals = [replace(place, tensor=each.name) for each in products]
            return frame.score(row, frame.nearest(frame.key, key) if bounds.has_tail else key, totals)

        return update(score) + branch(bounds.needs_mask, update(bounds.masked))

    def _add_values(self, weights: Accumulators, values: Slot) -> Block:
        """Return the code that repairs the sums and adds the tile's weighted values.

        Usually a tile's terms are summed on their own first, a few columns at a time. That keeps the tensor
        cores' truncation from growing with the number of keys. It takes registers but no instructions, as the
        repair becomes a fused multiply-add.
        """
        frame, sums = self.frame, self.state.sums
        if frame.step.operand_bits and frame.key.extent <= MOST_ADDITIONS * self.cores.terms:
            repair = frame.each_row(self.state.repair_sums)
            return repair + self.cores.add_values(sums, weights, values, affine.ZERO, frame.warps)
        count = max(x for x in range(1, self.cores.most_fragments + 1) if sums.columns % x == 0)
        group, part = (
            own_loop("#group", sums.columns // count),
            frame.accumulators("part", count * frame.layout.columns),
        )
        column = affine.scale(group.index, count * frame.layout.columns)

        def merge(row: Row) -> Block:
            def add(subtotal: Load, _: Index) -> Block:
                first, fragment, number = as_indices(subtotal.indices)
                total = sums.at(first, affine.add(fragment, group.index, count), number)
                return store(subtotal, arithmetic("mul", total, self.state.repair(row)), "sum"), store(
                    total, subtotal
                )

            return frame.each_column(part, row, add)

        add = self.cores.add_values(part, weights, values, column, frame.warps.inside(group))
        return nest([group], (Allocate(part.buffer), *part.clear(frame.warps), *add, *frame.each_row(merge)))

    def _result(self) -> Result:
        frame, stage, row = self.frame, self.frame.stage, affine.add(self.frame.first_row, _ROW)
        ranges = {**frame.warps.ranges, ROW: (0, frame.height - 1), COLUMN: (0, self.width - 1)}
        point = frame.point(stage.columns, _COLUMN, ranges)
        place = frame.at(load_of(stage), {**point.axes, frame.row.name: row})
        assert isinstance(place, Load)
        guards = [*conjuncts(Simplifier({}, ranges)(frame.row_exists(row))), *point.guards]

        def store_result(value: Expr) -> Store:
            return store(place, value if stage.dtype == FLOAT else Cast(value, stage.dtype))

        return Result(frame.context.buffer(stage.name), store_result, guards)
