"""Turns data-dependent bounds, such as a sparse row's length, into variables that limit loops.

    for i:                                          for i:
        for p in range(NNZ):                            let p.length = checked(Ptr[i + 1] - Ptr[i])
            if p < checked(Ptr[i + 1] - Ptr[i]):  ->    let p.first = checked(Ptr[i]) if p.length > 0 else 0
                ... Data[checked(Ptr[i] + p)]           let p.count = p.length, if the last entry exists too
                                                        for p in range(p.count): ... Data[p.first + p]

The `Let` goes just inside the loops that select the row. If a schedule puts one of those inside the bounded
loop, the filter stays in the body, which is right but visits every point. Row pointers refuse that instead.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.errors import ScheduleError
from pipeline.base.expr import (
    Binary,
    Checked,
    Const,
    Constraint,
    Expr,
    Index,
    Select,
    Var,
    conjunction,
    map_operands,
    operands,
    variables,
)
from pipeline.language.bounds import can_fail
from pipeline.language.linear.forms import Linear, compare, integer, number, plus
from pipeline.language.operator import Size
from pipeline.language.ragged import Bound, Tensors, checked_value, data_bounds, split_filters, with_filters
from pipeline.language.typical import typical_end
from pipeline.lowering.ir import VECTORIZE, VTHREAD, Let
from pipeline.lowering.ir.simplify import Simplifier, constraint, within
from pipeline.lowering.nest.domain import Domain, Region, divide_early, make_domain
from pipeline.lowering.nest.inlining import expand
from pipeline.lowering.nest.trip_counts import at_least_once, limit_loops
from pipeline.schedule.state import Plans, StagePlan


@dataclass(frozen=True)
class BoundContext:
    """The operator-wide state that is needed to lower data-dependent loop bounds."""

    plans: Plans
    tensors: Tensors
    sizes: Sequence[Size]
    on_gpu: bool


def bind_data_bounds(
    context: BoundContext,
    plan: StagePlan,
    domain: Domain,
    region: Region,
    outer: Ranges,
    stored: Mapping[str, Expr] | None = None,
    computed: Mapping[str, Expr] | None = None,
) -> Domain:
    """Return `domain` with each data-dependent bound evaluated once, in a `Let`, and used to end loops early.

    For some spatial axes, `stored` has the end of the elements that are read later, and `computed` the end of
    those whose reduction matters.
    """
    bounds = data_bounds(plan.stage, context.tensors, context.sizes)
    if not (bounds or stored or computed):
        return domain
    binder = _Binder(context, plan, domain)
    for name, end in (stored or {}).items():
        binder.bind_points(Bound(Var(name), end))
    for bound in bounds:
        binder.bind_filter(bound)
    for name, end in (computed or {}).items() if plan.stage.combiner else ():
        binder.bind_terms(Bound(Var(name), end))
    return binder.finish(region, outer)


class _Binder:
    def __init__(self, context: BoundContext, plan: StagePlan, domain: Domain) -> None:
        self.context, self.plan, self.domain = context, plan, domain
        self.axes = {axis.name: axis for axis in plan.stage.axes + plan.stage.reduce_axes}
        self.written = dict(self.axes)  # before any of them gets a variable as its limit
        self.lengths: dict[str, Bound] = {}  # the bound that each variable holds
        self.conditions, self.term = split_filters(plan.stage)
        self.replaced: dict[Expr, Expr] = {}  # each filter and check that a variable stands for
        self.lets: list[tuple[int, Let]] = []  # each with the number of loops around it
        self.point_guards: list[Expr] = []
        self.term_guards: list[Expr] = []
        self.limited: set[Expr] = set()  # the filters that became the limits of their axes
        reducing = [depth for depth, loop in enumerate(domain.levels) if loop.reduces]
        self.first_reduction = min(reducing, default=len(domain.levels))
        self.accumulator = domain.depth(plan.write_cache.at) if plan.write_cache else self.first_reduction

    def _depths(self, names: set[str]) -> list[int]:
        """Return the nesting depths of the loops that the named axes were split or fused into."""
        used = {var for name in names & self.axes.keys() for var in variables(self.domain.axes[name])}
        return [depth for depth, loop in enumerate(self.domain.levels) if loop.var in used]

    def _in_loops(self, expr: Expr, domain: Domain) -> Expr:
        """Rewrite an expression over the stage's axes to use loop variables, expanding inlined stages."""
        stage, values = replace(self.plan.stage, body=expr), dict(domain.axes)
        stage = replace(stage, body=divide_early(stage, domain.pieces, values))
        return expand(self.context.plans, stage, values, domain.ranges)

    def _place(self, bound: Bound, outside: int) -> int | None:
        """Return the outermost loop depth at which a data-dependent bound can be evaluated.

        Return None if that is deeper than `outside`, or is inside a vector or virtual-thread loop.
        """
        value = self._in_loops(self._rewritten(bound.guarded_end(0)), self.domain)
        used = variables(self._where_row_exists(value, bound, self.domain))
        depths = [at + 1 for at, loop in enumerate(self.domain.levels) if loop.var in used]
        depth = max([0, *depths, *(at for at, let in self.lets if let.var in used)])
        in_lockstep = any(loop.kind in (VECTORIZE, VTHREAD) for loop in self.domain.levels[:depth])
        return None if depth > outside or in_lockstep else depth

    def bind_points(self, bound: Bound) -> None:
        if (depth := self._place(bound, min(self.first_reduction, self.accumulator))) is not None:
            self.point_guards.append(self._condition(bound, depth)[0])

    def bind_terms(self, bound: Bound) -> None:
        if (depth := self._place(bound, self.first_reduction)) is not None:
            self.term_guards.append(self._condition(bound, depth)[0])

    def bind_filter(self, bound: Bound) -> None:
        reduced = variables(bound.position) & {axis.name for axis in self.plan.stage.reduce_axes}
        outside = (
            min(self._depths(reduced), default=len(self.domain.levels)) if reduced else self.first_reduction
        )
        if (depth := self._place(bound, outside)) is None:
            if bound.pointers and reduced and isinstance(bound.position, Var):
                rows = ", ".join(sorted(bound.rows & self.axes.keys()))
                raise ScheduleError(
                    f"The loop '{bound.position.name}' of '{self.plan.stage.name}' runs between row "
                    f"pointers, so it must be inside the loops over {rows}, which select the row. "
                    "Those loops cannot be vectorised or be virtual threads."
                )
            return
        written = self.conditions[bound.place]
        condition, count = self._condition(bound, depth)
        # A GPU may have to drop a limit, and a loop outside the accumulator must know its last iteration.
        may_limit = not (self.context.on_gpu and depth and outside < self.accumulator)
        if isinstance(bound.position, Var) and reduced:
            axis = self.axes[bound.position.name]
            if len(bound.guards) == bound.place:
                count = self._hoist_checks(bound, count, depth)
                condition = compare("lt", bound.position, count)
            if may_limit and axis.extent > 1:
                if axis.limit:
                    count = self._let(
                        f"{axis.name}.end", integer("min", count, axis.limit), axis.extent + 1, depth
                    )
                self.axes[axis.name] = replace(axis, limit=count)
                self.limited.add(written)
        self.replaced[written] = condition
        if written not in self.limited:
            self.term_guards.append(condition)

    def _condition(self, bound: Bound, depth: int) -> tuple[Expr, Expr]:
        """Evaluate the end of the bound `position < end` in a new `Let` at loop depth `depth`.

        Return the bound's condition in terms of the new variable, and that variable. The end is clamped to
        the range of `position`.
        """
        ranges = dict(self.domain.ranges)
        ranges.update((name, (0, axis.extent - 1)) for name, axis in self.axes.items())
        low, high = affine.bounds(bound.position, ranges)
        end = self._rewritten(bound.end)
        least, greatest = affine.bounds(end, ranges)
        end = end if least >= low else integer("max", end, number(low))
        end = end if greatest <= high + 1 else integer("min", end, number(high + 1))
        typical = typical_end(bound, self.plan.stage, self.context.tensors, self.context.sizes)
        name = bound.position.name if isinstance(bound.position, Var) else "bound"
        value = plus(end, -low)
        if bound.guards:
            value = Select(self._rewritten(conjunction(list(bound.guards))), value, number(0), INDEX)
        pointers = bound.pointers if not bound.guards else None
        start = pointers[0] if pointers and not can_fail(pointers[0]) else None
        count = self._let(f"{name}.length", value, high + 2 - low, depth, math.ceil(typical - low), start)
        self.lengths[count.name] = bound
        return compare("lt", bound.position, plus(count, low)), count

    def _where_row_exists(self, value: Expr, bound: Bound, domain: Domain) -> Expr:
        """Guard a row's loop bound, `value`, so that it is 0 for the rows beyond the stage's edge."""
        others = {loop.var for loop in domain.levels} - variables(value)
        guards = []
        for axis in (axis for name, axis in self.axes.items() if name in bound.rows):
            count = Simplifier({}, domain.ranges).index(self.written[axis.name].count)
            for guard in within(domain.axes[axis.name], count, domain.ranges):
                if isinstance(guard, Constraint):  # One point of the other loops is enough.
                    moving = Index(tuple(term for term in guard.index.terms if term[0] in others), 0)
                    most = affine.bounds(moving, domain.ranges)[1]
                    guard = constraint(affine.shift(affine.add(guard.index, moving, -1), most), domain.ranges)
                guards.append(guard)
        return Simplifier({}, domain.ranges)(Select(conjunction(guards), value, number(0), INDEX))

    def _hoist_checks(self, bound: Bound, length: Expr, depth: int) -> Expr:
        """Hoist bounds checks out of a loop of `length` iterations, checking only the two end indices.

        This applies to accesses like `Data[Ptr[i] + p]` that every iteration makes. Return the checked trip
        count.
        """
        assert isinstance(bound.position, Var)
        name, most = bound.position.name, self.axes[bound.position.name].extent

        def loops_of(expr: Expr) -> set[str]:
            used = variables(self._in_loops(expr, self.domain))
            return used & {loop.var for loop in self.domain.levels}

        checks: dict[Expr, list[Checked]] = defaultdict(list)
        for check in dict.fromkeys(_unconditional_checks([*self.conditions, self.term][bound.place + 1])):
            index = Linear.of(checked_value(check)[0])
            offset = index.without(name).expr
            is_per_row = variables(offset) & self.axes.keys() <= bound.rows and loops_of(offset) <= loops_of(
                bound.guarded_end(0)
            )
            if index.weight(name) == 1 and is_per_row:
                checks[offset].append(check)
        fits = []
        for offset, group in checks.items():
            extent = min(check.extent for check in group)
            value = Select(
                compare("lt", number(0), length), Checked(self._rewritten(offset), extent), number(0), INDEX
            )
            first = self._let(f"{name}.first", value, extent, depth, 0)
            sizes = (test.b for check in group if isinstance(test := checked_value(check)[1], Binary))
            fits += [compare("le", integer("add", first, length), end) for end in (number(extent), *sizes)]
            self.replaced |= dict.fromkeys(group, integer("add", first, bound.position))
        if not fits:
            return length
        count = Checked(Select(conjunction(fits), length, number(-1), INDEX), most + 1)
        return self._let(f"{name}.count", count, most + 1, depth)

    def _let(
        self,
        name: str,
        value: Expr,
        extent: int,
        depth: int,
        typical: int | None = None,
        start: Expr | None = None,
    ) -> Var:
        """Bind `value` to a new variable at loop depth `depth`, and return that variable.

        The other arguments are the fields of `Let`. `typical` defaults to that of the most recently bound
        length.
        """
        while name in (*self.domain.ranges, *self.axes, *(let.var for _, let in self.lets)):
            name += "'"
        if typical is None:
            typical = next(let.typical for _, let in reversed(self.lets) if let.var in self.lengths)
        self.lets.append((depth, Let(name, value, extent, (), typical, start)))
        return Var(name)

    def _rewritten(self, expr: Expr) -> Expr:
        return self.replaced.get(expr) or map_operands(expr, self._rewritten) if self.replaced else expr

    def finish(self, region: Region, outer: Ranges) -> Domain:
        if not self.lets:
            return self.domain
        stage = self.plan.stage
        if stage.combiner:  # The guards come first, where `skip_identities` finds them.
            kept = [self._rewritten(x) for x in self.conditions if x not in self.replaced]
            body = with_filters(
                stage, self.term_guards, with_filters(stage, kept, self._rewritten(self.term))
            )
            stage = replace(stage, body=body, reduce_axes=tuple(self.axes[x.name] for x in stage.reduce_axes))
        ranges = dict(outer)
        ranges.update((let.var, (0, let.extent - 1)) for _, let in self.lets)
        domain = make_domain(replace(self.plan, stage=stage), region, ranges)

        def value(expr: Expr) -> Expr:
            return self._in_loops(expr, domain)

        def final(let: Let) -> Let:
            if not (bound := self.lengths.get(let.var)):
                return replace(let, value=value(let.value))
            start = let.start and self._where_row_exists(value(let.start), bound, domain)
            return replace(let, value=self._where_row_exists(value(let.value), bound, domain), start=start)

        lets = tuple((depth, final(let)) for depth, let in self.lets)
        points, terms = (
            [value(guard) for guard in guards] for guards in (self.point_guards, self.term_guards)
        )
        points = [guard for guard in points if not isinstance(guard, Const) or not guard.value]
        domain = replace(domain, lets=lets, spatial_guards=domain.spatial_guards + points)
        return self._with_limits(domain, points, terms)

    def _with_limits(self, domain: Domain, points: list[Expr], terms: list[Expr]) -> Domain:
        """Give the domain's loops run-time limits that stop them where a data-dependent guard fails.

        `points` are the guards on spatial loops, and `terms` those on reduction loops.
        """
        cache = self.plan.write_cache
        for_points, for_terms = (
            limit_loops(domain.levels, guards, domain.ranges, cache.partial if cache else ())
            for guards in (points, terms)
        )
        levels = []
        for depth, loop in enumerate(domain.levels):
            found = for_terms[depth] if loop.reduces else for_points[depth]
            if loop.reduces and depth < self.accumulator:
                found = (
                    replace(found, limits=()) if self.context.on_gpu else at_least_once(found, domain.ranges)
                )
            later = domain.bound_inside(depth)
            limits = (limit for limit in (*loop.limits, *found.limits) if not variables(limit) & later)
            levels.append(replace(loop, limits=tuple(dict.fromkeys(limits))))
        guards = [*domain.limit_guards, *(guard for guard in points + terms if isinstance(guard, Constraint))]
        return replace(domain, levels=tuple(levels), limit_guards=guards)


def _unconditional_checks(expr: Expr) -> Iterator[Checked]:
    """Yield the run-time index checks in `expr` that are not under any condition."""
    if isinstance(expr, Checked):
        yield expr
    is_conditional = isinstance(expr, Select) or (
        isinstance(expr, Binary) and expr.dtype == BOOL and expr.op in ("and", "or")
    )
    for operand in operands(expr)[:1] if is_conditional else operands(expr):
        yield from _unconditional_checks(operand)
