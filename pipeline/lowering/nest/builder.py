"""Build the loop nest of an operator under a schedule.

Each stage is built from the inside out. When the body of a loop is complete, the stages that are computed at
that loop are put before it (see `producers`).
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Cast, Const, Expr, Index, Load, Var
from pipeline.base.target import Target
from pipeline.language.bounds import can_fail
from pipeline.language.demand import Ends, needed_ends
from pipeline.language.linear import Scan, Scatter, Sweep
from pipeline.language.online import Online
from pipeline.language.operator import Operator, Stage, size_ranges
from pipeline.language.padding import counted_terms
from pipeline.language.structure import substituted
from pipeline.lowering.gpu.attention.build import attention_nest
from pipeline.lowering.gpu.caches import cache
from pipeline.lowering.gpu.tensor_cores.build import product_nest
from pipeline.lowering.gpu.tensor_cores.context import Context
from pipeline.lowering.inplace.windows import find_window
from pipeline.lowering.ir import Allocate, Block, Buffer, DeviceKernel, Store
from pipeline.lowering.ir.simplify import Simplifier, actual_extents
from pipeline.lowering.ir.traversal import bind, buffers_read, guarded, shifted, split_global_allocations
from pipeline.lowering.nest.accumulate import Destination, Slot, accumulate, revisits
from pipeline.lowering.nest.data_bounds import BoundContext, bind_data_bounds
from pipeline.lowering.nest.domain import Domain, Region, make_domain, whole
from pipeline.lowering.nest.inlining import Intercept, expand
from pipeline.lowering.nest.loops import nest
from pipeline.lowering.nest.packed_reads import read_packed
from pipeline.lowering.nest.packing import CachedRead, pack, whole_dimensions
from pipeline.lowering.nest.padding import can_recompute, guard_term, missing_guards
from pipeline.lowering.nest.prefetching import with_prefetches
from pipeline.lowering.nest.producers import Producer, nest_with_producers
from pipeline.lowering.nest.scans import scan_nest
from pipeline.lowering.nest.scatters import scatter_nest
from pipeline.lowering.nest.subtotals import place_subtotals
from pipeline.lowering.nest.sweeps import SweepContext, side_by_side
from pipeline.lowering.online import online_nest
from pipeline.schedule.data import illegal
from pipeline.schedule.dataflow import elementwise_axes
from pipeline.schedule.state import Plans, StagePlan
from pipeline.schedule.steps import CacheRead, ComputeAt, FuseEpilogue
from pipeline.schedule.weights import constant_tensors


@dataclass(frozen=True)
class _Unit:
    """One loop nest to build: a stage's plan, and the stage whose values the nest stores.

    `result` is the stage itself, or the epilogue that is fused into it.
    """

    plan: StagePlan
    result: Stage
    dims: tuple[int | None, ...]  # the result's dimension for each axis of the stage; None for an extent of 1
    positions: Mapping[str, Index] = field(default_factory=dict)  # see `inplace.windows.Window`


def build_nests(operator: Operator, plans: Plans, target: Target, packed: Mapping[str, Buffer]) -> Block:
    """Build the loop nests of all the operator's stages from their scheduled plans.

    `packed` maps constant tensors to packed copies that another variant of the schedule fills, and that this
    one should read.
    """
    builder = _NestBuilder(operator, plans, target, packed)
    body: Block = tuple(map(Allocate, packed.values()))
    partners = {plan.overlap.beside for plan in plans.values() if plan.overlap}
    delayed: dict[str, Block] = {}
    for unit in builder.units:
        if unit.plan.placement is None:
            unit = _in_window(unit, operator)
            result = unit.result
            if result.name not in operator.outputs:
                body += (Allocate(Buffer(result.name, result.shape, result.dtype, "global")),)
            if isinstance(unit.plan.stage, Sweep):
                if unit.plan.stage.name in partners:
                    delayed[unit.plan.stage.name] = builder.sweep(unit)
                elif unit.plan.overlap:
                    body += side_by_side(delayed[unit.plan.overlap.beside], builder.sweep(unit))
                else:
                    body += builder.sweep(unit)
                continue
            if isinstance(unit.plan.stage, Online):
                if target.gpu:
                    body += _as_kernel(result.name, attention_nest(builder.context, unit.plan))
                else:
                    body += online_nest(unit.plan, plans, target, builder.sizes)
                continue
            nests = builder.stage(unit, whole(result.shape), builder.sizes)
            body += _as_kernel(result.name, nests) if target.gpu else nests
    return body


def _in_window(unit: _Unit, operator: Operator) -> _Unit:
    """If the unit computes an in-place output, shorten its axes to the elements that may change."""
    source = dict(operator.inplace).get(unit.result.name)
    if source is None or unit.plan.stage.combiner:
        return unit
    window = find_window(unit.result, source, operator)
    if not window.positions:
        return unit
    plan = replace(unit.plan, stage=window.stage, read_caches=())  # The indices of its loads may read data.
    return _Unit(plan, window.stage, unit.dims, window.positions)


def _as_kernel(result: str, nests: Block) -> Block:
    """Wrap a stage's statements in a GPU kernel. The host allocates global buffers, so those stay outside."""
    outside, inside = split_global_allocations(nests)
    return (*outside, DeviceKernel(result, inside))


def _units(plans: Plans) -> list[_Unit]:
    units: dict[str, _Unit] = {}
    for name, plan in plans.items():
        if plan.has_loops:
            units[name] = _Unit(plan, plan.stage, tuple(range(len(plan.stage.axes))))
        elif isinstance(plan.placement, FuseEpilogue):
            producer = units.pop(plan.placement.producer).plan  # It moves here, after all that it reads.
            own = [axis.name for axis in plan.stage.axes]
            axes = elementwise_axes(plans, plan.stage, producer.stage) or ()
            units[name] = _Unit(
                producer, plan.stage, tuple(own.index(axis) if axis else None for axis in axes)
            )
    return list(units.values())


class _NestBuilder:
    def __init__(
        self, operator: Operator, plans: Plans, target: Target, packed: Mapping[str, Buffer]
    ) -> None:
        self.plans, self.target, self.packed = plans, target, packed
        self.sizes, self.context = size_ranges(operator.sizes), Context(operator, plans, target)
        self.stages = {name: plan.stage for name, plan in plans.items()}
        self.tensors = operator.tensors | self.stages
        in_order = {tensor.name: self.tensors[tensor.name] for tensor in operator.inputs} | self.stages
        self.ends = needed_ends(in_order, operator.outputs, operator.sizes)
        self.bounds = BoundContext(plans, self.tensors, operator.sizes, bool(target.gpu))
        self.inputs = {tensor.name: tensor for tensor in operator.inputs}
        self.constants = constant_tensors(operator, plans)
        self.units = _units(plans)
        self.attached: dict[tuple[str, str], list[_Unit]] = defaultdict(list)
        for unit in reversed(self.units):
            if isinstance(place := unit.plan.placement, ComputeAt):
                self.attached[place.consumer, place.loop].append(unit)
        # The latest packed copy of each tensor. A stage that is stored whole starts as its own copy.
        self.copies = {name: (name, x.stage.shape) for name, x in plans.items() if x.placement is None}
        self.copies |= {name: (x.name, x.shape) for name, x in packed.items()}
        self.caches: dict[str, int] = defaultdict(int)  # the number of caches of each tensor so far

    def stage(self, unit: _Unit, region: Region, outer: Ranges) -> Block:
        """Build the loop nest that computes `region` of the unit's result, into a buffer of that shape.

        `outer` holds the ranges of the enclosing loops.
        """
        plan, stage = unit.plan, unit.plan.stage
        own = Region(
            tuple(affine.ZERO if dim is None else region.origin[dim] for dim in unit.dims),
            tuple(1 if dim is None else region.shape[dim] for dim in unit.dims),
        )
        domain = make_domain(plan, own, outer)
        if self.target.gpu and plan.tensorize:
            destination, _ = self._destination(unit, domain, region, own, revisited=False)
            return product_nest(self.context, plan, domain, destination)
        plan, subtotals = place_subtotals(plan, domain)
        if subtotals:
            domain = make_domain(plan, own, outer)
        domain = bind_data_bounds(self.bounds, plan, domain, own, outer, *self._ends(unit))
        before: dict[int, Block] = defaultdict(tuple)  # keyed by the number of enclosing loops
        after: dict[int, Block] = defaultdict(tuple)
        caching = self._caching(plan, domain, before)
        value = expand(self.plans, replace(stage, body=domain.body), domain.axes, domain.ranges, caching)
        destination, allocations = self._destination(
            unit, domain, region, own, bool(revisits(plan, domain, subtotals))
        )
        slot = destination.running
        if stage.combiner:
            value, exact_term = self._exclude_padding(plan, domain, value, caching)
            accumulation = accumulate(plan, domain, destination, subtotals, exact_term)
            for depth in accumulation.before:
                before[depth] += accumulation.before[depth]
                after[depth] += accumulation.after.get(depth, ())
            slot = accumulation.slot
        update = Store(slot.buffer, slot.indices, value, stage.combiner)
        if destination.finish and not stage.combiner:
            update = destination.finish(value)
        if plan.prefetches:
            update = with_prefetches(update, plan, domain, self.copies, self.inputs)
        body = guarded(domain.spatial_guards + domain.reduce_guards, update)
        ranges = dict(domain.ranges)
        for depth, level in reversed(list(enumerate(domain.levels, 1))):
            body = bind(domain.lets_at(depth), before[depth] + body + after[depth])
            for let in domain.lets_at(depth):
                del ranges[let.var]
            if units := self.attached.get((stage.name, level.name)):
                producers = [Producer(x.result, x.plan.slides, partial(self.stage, x)) for x in units]
                body = nest_with_producers(level, body, producers, ranges)
            else:
                body = nest([level], body)
            del ranges[level.var]
        return allocations + bind(domain.lets_at(0), before[0] + body + after[0])

    def _ends(self, unit: _Unit) -> tuple[Ends, Ends]:
        """Return the data-dependent ends of the unit's axes, beyond which no consumer reads its elements.

        The first mapping is for the stored result. The second is for the reduction, if an epilogue is fused
        into it.
        """
        stage, result = unit.plan.stage, unit.result
        stored = self.ends.get(result.name, {})
        if result.name == stage.name:
            return stored, {}
        names = {
            result.axes[dim].name: x.name
            for x, dim in zip(stage.axes, unit.dims, strict=True)
            if dim is not None
        }
        point = {x.name: Var(names[x.name]) if x.name in names else Const(0, INDEX) for x in result.axes}
        stored = {names[axis]: substituted(end, point) for axis, end in stored.items() if axis in names}
        return stored, {
            axis: end for axis, end in self.ends.get(stage.name, {}).items() if axis not in stored
        }

    def sweep(self, unit: _Unit) -> Block:
        """Return the statements that store the whole result of a scatter or a scan."""
        stage, boxes = unit.plan.stage, (whole(unit.result.shape), whole(unit.plan.stage.shape))
        context = SweepContext(
            unit.plan,
            self.plans,
            self.target,
            self.sizes,
            lambda at: self._destination(unit, at, *boxes, False)[0],
        )
        assert isinstance(stage, Scan | Scatter)
        return scan_nest(context, stage) if isinstance(stage, Scan) else scatter_nest(context, stage)

    def _exclude_padding(
        self, plan: StagePlan, domain: Domain, term: Expr, caching: Intercept
    ) -> tuple[Expr, Expr | None]:
        """Keep zero padding from turning a sum into NaN through `0 * inf`.

        Return the term for the inner loop, and a guarded term with which to recompute any tile that ends up
        NaN. The second is None if the first is already exact.
        """
        guards = missing_guards(term, counted_terms(plan.stage, self.stages), domain)
        if not guards:
            return term, None
        producers_at = {loop for consumer, loop in self.attached if consumer == plan.stage.name}
        if can_fail(term) or not can_recompute(plan, domain, producers_at):
            return guard_term(term, guards), None
        assert plan.write_cache
        depth = domain.depth(plan.write_cache.at)
        alive = {step.tensor for step in plan.read_caches if domain.depth(step.at) <= depth}

        def outer_caches(load: Load, uncached: Callable[[Load], Expr]) -> Expr | None:
            return caching(load, uncached) if load.tensor in alive else None

        exact = expand(
            self.plans, replace(plan.stage, body=domain.body), domain.axes, domain.ranges, outer_caches
        )
        return term, guard_term(exact, guards)

    def _destination(
        self, unit: _Unit, domain: Domain, region: Region, own: Region, revisited: bool
    ) -> tuple[Destination, Block]:
        stage, result = unit.plan.stage, unit.result
        point = tuple(domain.axes[axis.name] for axis in stage.axes)
        if unit.positions:
            moved = (unit.positions.get(axis.name, affine.variable(axis.name)) for axis in stage.axes)
            values = (expand(self.plans, replace(stage, body=x), domain.axes, domain.ranges) for x in moved)
            point = tuple(map(Simplifier({}, domain.ranges).index, values))
        placed = dict(zip(unit.dims, point, strict=True))
        indices = tuple(placed.get(dim, affine.ZERO) for dim in range(len(result.axes)))
        slot = Slot(result.name, region.position(indices, domain.ranges))
        if result is stage and stage.dtype == stage.body.dtype and not stage.finish:
            return Destination(slot, None), ()

        def with_total(reader: Stage, axes: Mapping[str, Index], total: Expr) -> Expr:
            return expand(
                self.plans,
                reader,
                axes,
                domain.ranges,
                lambda x, _: total if x.tensor == stage.name else None,
            )

        def finish(value: Expr) -> Store:
            if stage.finish:
                value = with_total(replace(stage, body=stage.finish), domain.axes, value)
            if result is not stage:
                axes = {axis.name: index for axis, index in zip(result.axes, indices, strict=True)}
                value = with_total(result, axes, value)
            return Store(
                slot.buffer, slot.indices, value if value.dtype == result.dtype else Cast(value, result.dtype)
            )

        if result.dtype == stage.body.dtype or not revisited:
            return Destination(slot, finish), ()
        scope = "local" if unit.plan.placement else "global"
        running = Buffer(f"{stage.name}.running", own.shape, stage.body.dtype, scope)
        return Destination(Slot(running.name, shifted(point, own.origin)), finish), (Allocate(running),)

    def _caching(self, plan: StagePlan, domain: Domain, before: dict[int, Block]) -> Intercept:
        """Return a hook that rewrites loads to use the stage's `cache_read` buffers.

        The hook adds the code that fills each buffer to `before`, which is keyed by loop depth.
        """
        steps: dict[str, CacheRead] = {step.tensor: step for step in plan.read_caches}
        known: dict[Load, Load] = {}

        def packed_source(load: Load, uncached: Callable[[Load], Expr]) -> Expr | None:
            """Redirect a load of a constant input to its packed copy, if it has one.

            Otherwise return None.
            """
            whole = (step := steps.get(load.tensor)) and step.at is None and self.target.cpu
            usable = load.tensor in self.packed or (whole and load.tensor not in self.plans)
            return intercept(load, uncached) if usable else None

        def intercept(load: Load, uncached: Callable[[Load], Expr]) -> Expr | None:
            if load.tensor in self.packed:
                return read_packed(load, self.packed[load.tensor], domain.ranges)
            if (step := steps.get(load.tensor)) and load not in known:
                self.caches[load.tensor] += 1
                count = self.caches[load.tensor]
                tensor = self.tensors[load.tensor]
                extents = actual_extents(tensor.shape, tensor.limits, self.sizes)
                source, gathered = whole_dimensions(load, tensor.shape, domain)
                is_constant = tensor.name in self.constants
                access = CachedRead(
                    source, tensor.shape, extents, uncached(source), is_constant, gathered=gathered
                )
                if step.at and load.tensor in self.plans and self.plans[load.tensor].is_weights:
                    value = expand(
                        self.plans, replace(plan.stage, body=source), {}, domain.ranges, packed_source
                    )
                    access = replace(access, value=value, decodes=True)
                name, depth = f"{load.tensor}.packed{count if count > 1 else ''}", domain.depth(step.at)
                fill, known[load] = (cache if self.target.gpu else pack)(step, access, domain, name)
                inner = {x.tensor for own, x in known.items() if domain.depth(steps[own.tensor].at) > depth}
                if inner and inner & buffers_read(fill):
                    raise illegal(
                        step, "its index is read from a cache in an inner loop. Move that cache out."
                    )
                before[depth] += fill
                if isinstance(fill[0], Allocate):
                    self.copies[load.tensor] = name, fill[0].buffer.shape
            return known.get(load) if step else None

        return intercept
