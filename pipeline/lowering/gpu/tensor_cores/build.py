"""Builds the loop nest of a stage that a schedule has tensorized for a GPU."""

import math
from collections.abc import Callable
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.dtypes import is_float
from pipeline.base.errors import Illegal
from pipeline.base.expr import Binary, Cast, Const, Expr, Index, Load, conjunction, variables
from pipeline.language.padding import counted_terms
from pipeline.lowering.gpu.tensor_cores.context import Context, has_asynchronous_copies
from pipeline.lowering.gpu.tensor_cores.copies import Chunks, Copy, find_chunks, plan_copy
from pipeline.lowering.gpu.tensor_cores.epilogue import Result, store_sums
from pipeline.lowering.gpu.tensor_cores.exactness import EXACT_TERMS
from pipeline.lowering.gpu.tensor_cores.fragments import Accumulators, Fragments
from pipeline.lowering.gpu.tensor_cores.legality import check_product, instruction_of, operand_cache
from pipeline.lowering.gpu.tensor_cores.main_loop import SlotOf, pipelined_loop
from pipeline.lowering.gpu.tensor_cores.masks import Masked
from pipeline.lowering.gpu.tensor_cores.operands import Product, split_term
from pipeline.lowering.gpu.tensor_cores.tiles import SharedTile
from pipeline.lowering.gpu.tensor_cores.tiling import COLUMN, ROW, TERM, Side
from pipeline.lowering.gpu.tensor_cores.warps import Warps, own_loop
from pipeline.lowering.instructions.matrices import MatrixInstruction
from pipeline.lowering.ir import Allocate, Block, Buffer, Store
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import branch, substitute
from pipeline.lowering.nest.accumulate import Destination
from pipeline.lowering.nest.domain import Domain
from pipeline.lowering.nest.loops import NestLoop, nest
from pipeline.lowering.nest.padding import guard_term, missing_guards
from pipeline.lowering.nest.trip_counts import limit_loops
from pipeline.schedule.data import illegal
from pipeline.schedule.state import StagePlan
from pipeline.schedule.steps import CacheRead


def product_nest(context: Context, plan: StagePlan, domain: Domain, destination: Destination) -> Block:
    """Return the statements of a tensorized stage's kernel, or raise a ScheduleError."""
    assert plan.tensorize
    try:
        instruction = instruction_of(plan.tensorize, context.target)
        product = split_term(context, plan, domain, instruction)
        check_product(context.plans, plan, product)
        return _Builder(context, plan, domain, instruction, product).build(destination)
    except Illegal as reason:
        raise illegal(plan.tensorize, str(reason)) from None


class _Builder:
    def __init__(
        self,
        context: Context,
        plan: StagePlan,
        domain: Domain,
        instruction: MatrixInstruction,
        product: Product,
    ) -> None:
        self.context, self.plan, self.domain, self.product = context, plan, domain, product
        self.name, self.instruction, self.tiling = plan.stage.name, instruction, product.tiling
        tiling = product.tiling
        self.warps = Warps(math.prod(loop.extent for loop in tiling.loops.warps), tiling.ranges)
        rows, columns, _ = tiling.sides
        row, column = (tiling.first_of_warp(x, self.warps.warp, self.warps.ranges) for x in (rows, columns))
        self.sums = Accumulators(
            f"{self.name}.acc",
            instruction,
            rows.fragments,
            columns.fragments,
            (row, column),
            plan.stage.body.dtype,
        )

    def build(self, destination: Destination) -> Block:
        product, tiling, warps = self.product, self.tiling, self.warps
        a, b = self._copy("a", product.a, tiling.rows), self._copy("b", product.b, tiling.columns)
        loop = pipelined_loop(
            self._main_loop(), [a, b], lambda slot: self._multiply(a.tile, b.tile, slot), warps.ranges
        )
        result = self._result(destination)
        stores = store_sums(self.sums, result, warps, self._recompute())
        body = (Allocate(self.sums.buffer), *self.sums.clear(warps), *loop, *self._finish_sums(), *stores)
        return nest(tiling.loops.blocks, warps.run(body))

    def _main_loop(self) -> NestLoop:
        """Return the main loop, ending where the rest of an operand is zero in the whole of a block."""
        inner = [own_loop(side.var, side.extent) for side in self.tiling.sides]
        conditions = [*self.product.a.conditions, *self.product.b.conditions]
        return limit_loops([self.tiling.loops.main, *inner], conditions, self.tiling.ranges)[0]

    def _copy(self, suffix: str, operand: Masked, side: Side) -> Copy:
        context = self.context
        step = operand_cache(context.plans, self.plan, operand)
        chunks = find_chunks(operand, side.var, context, self.tiling.ranges, step.vector)
        transposed = self._is_transposed(step, chunks, side)
        assert context.target.gpu
        asynchronous = has_asynchronous_copies(context.target.gpu) and chunks.is_plain_copy(transposed)
        slots = min(step.slots, self.tiling.loops.main.extent, step.slots if asynchronous else 2)
        shape = side.extent, self.tiling.terms.extent, slots
        tile = SharedTile(
            f"{self.name}.{suffix}", chunks.value.dtype, *shape, transposed, step.swizzle, step.pad
        )
        return plan_copy(tile, chunks, side.var, self.warps, asynchronous)

    def _is_transposed(self, step: CacheRead, chunks: Chunks, side: Side) -> bool:
        """Return whether the elements of one term are adjacent in the tile. The last of `layout` decides."""
        is_spatial = {loop.name: not loop.reduces for loop in side.loops + self.tiling.terms.loops}
        named = [is_spatial[name] for name in step.layout if name in is_spatial]
        return named[-1] if named else chunks.prefers_transposed_tile

    def _multiply(self, first: SharedTile, second: SharedTile, slot: SlotOf) -> Block:
        """Return the code that adds the product of two tiles to the accumulators."""
        instruction, sums, scale = self.instruction, self.sums, self.product.scale
        a = Fragments(f"{first.name}.fragments", instruction.a, sums.rows)
        b = Fragments(f"{second.name}.fragments", instruction.b, sums.columns)
        steps = self.tiling.terms.fragments
        step = own_loop("#step", max(filter(self._can_share_accumulators, range(1, steps + 1)), default=1))
        group = own_loop("#group", steps // step.extent)
        warps = self.warps.inside(group, step)
        term = affine.scale(affine.add(step.index, group.index, step.extent), instruction.terms)

        def add_products(into: Accumulators) -> Block:
            loaded = a.load(first, slot(first), sums.origin[0], term, warps)
            loaded += b.load(second, slot(second), sums.origin[1], term, warps)
            return nest([step], (Allocate(a.buffer), Allocate(b.buffer), *loaded, *into.add_product(a, b)))

        if not self.product.has_subtotals:
            return add_products(sums)
        part = replace(sums, name=f"{self.name}.subtotal", dtype=None)
        factor = scale and Simplifier({TERM: term}, warps.ranges)(scale.expr)

        def converted(indices: tuple[Index, ...]) -> Expr:
            value = (
                Cast(part.at(*indices), sums.buffer.dtype) if self.product.as_floats else part.at(*indices)
            )
            return Binary("mul", value, factor, factor.dtype) if factor else value

        update = self._update_sums(converted, warps, "sum")
        return nest([group], (Allocate(part.buffer), *part.clear(warps), *add_products(part), *update))

    def _can_share_accumulators(self, steps: int) -> bool:
        """Return whether so many instructions in a row have one scale, and keep an integer sum exact."""
        terms, scale = self.tiling.terms, self.product.scale
        if terms.fragments % steps or (self.product.as_floats and steps * terms.size > EXACT_TERMS):
            return False
        group, within = own_loop("#group", terms.fragments // steps), own_loop("#step", steps * terms.size)
        term = affine.add(within.index, group.index, within.extent)
        simplify = Simplifier({TERM: term}, self.warps.inside(group, within).ranges)
        return not scale or within.var not in variables(simplify(scale.expr))

    def _update_sums(
        self, value: Callable[[tuple[Index, ...]], Expr], warps: Warps, combiner: str | None = None
    ) -> Block:
        """Return code that updates each accumulator by its `value`, which may use ROW and COLUMN."""

        def update(indices: tuple[Index, ...], known: Warps) -> Block:
            coordinates = dict(
                zip((ROW, COLUMN), self.sums.position(known.lane, indices, known), strict=True)
            )
            store = Store(self.sums.name, indices, value(indices), combiner)
            return substitute((store,), coordinates, known.ranges)

        return self.sums.for_each(update, warps)

    def _finish_sums(self) -> Block:
        """Return the code that applies the scales and the conditions that are the same for all terms."""
        scale, filters = self.product.final_scale, self.product.filters

        def finished(indices: tuple[Index, ...]) -> Expr:
            total = self.sums.at(*indices)
            return Masked(Binary("mul", total, scale.expr, total.dtype) if scale else total, filters).expr

        return self._update_sums(finished, self.warps) if scale or filters else ()

    def _result(self, destination: Destination) -> Result:
        tiling, slot = self.tiling, destination.running
        total = Load("#total", (), self.sums.buffer.dtype)
        store = destination.finish(total) if destination.finish else Store(slot.buffer, slot.indices, total)

        def store_sum(value: Expr) -> Store:
            simplify = Simplifier(tiling.values, tiling.ranges, lambda load: value if load == total else load)
            return Store(store.buffer, tuple(map(simplify.index, store.indices)), simplify(store.value))

        return Result(self.context.buffer(store.buffer), store_sum, self.product.point_guards)

    def _recompute(self) -> tuple[Block, Load] | None:
        """Return the code for one exact sum, if a term that does not count may have become `0 * inf`."""
        stage, product = self.plan.stage, self.product
        term = self.context.term(self.plan, self.domain)
        padding = missing_guards(term, counted_terms(stage, self.context.stages), self.domain)
        if not is_float(term.dtype) or not (padding or product.one_sided or product.scale):
            return None
        term = self.tiling.in_coordinates(guard_term(term, padding) if padding else term)
        total = Buffer(f"{self.name}.exact", (), term.dtype, "register", auxiliary=True)
        update = branch(conjunction(list(product.term_guards)), (Store(total.name, (), term, "sum"),))
        start = Store(total.name, (), Const(0, term.dtype), initial=True)
        code = (Allocate(total), start, *nest(self.tiling.term_loops(), update))
        return code, Load(total.name, (), total.dtype)
