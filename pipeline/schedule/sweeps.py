"""The `linearize` step, and the rules for scheduling the scatter and scan stages ("sweeps") that it makes."""

import math
from dataclasses import replace

from pipeline.base.errors import Illegal
from pipeline.base.expr import Expr, Var, conjunction, conjuncts
from pipeline.base.integers import ceil_div
from pipeline.language.editing import load_of
from pipeline.language.linear import KeyedScan, Scan, Scatter, Sweep, linear_stages
from pipeline.language.linear.forms import compare, filtered, fresh, integer, names, number, plus
from pipeline.language.linear.scatters import in_range
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.structure import substituted
from pipeline.schedule.dataflow import readers
from pipeline.schedule.loops import check_new_names
from pipeline.schedule.state import Plans, Schedule, StagePlan, naive_plan
from pipeline.schedule.steps import (
    Bind,
    CacheRead,
    CacheWrite,
    ComputeAt,
    FuseEpilogue,
    Inline,
    Overlap,
    Prefetch,
    Split,
    SplitReduction,
    StageStep,
    Tensorize,
    Vectorize,
)

# A carry with at most this many iterations as a plain reduction stays one, because that is fully parallel.
_SHORT_CARRY = 1 << 20


def linearize(operator: Operator, plan: StagePlan) -> tuple[Stage, ...]:
    name = plan.stage.name
    if plan.stage != operator.tensors.get(name) or name not in linear_stages(operator):
        raise Illegal(f"'{name}' is not written as a scatter or a running reduction, or is linear already.")
    return linear_stages(operator)[name]


def linearize_unscheduled(operator: Operator, schedule: Schedule) -> Plans:
    """Apply `linearize` to each scatter or scan that no step mentions, and return the new plans.

    Such stages then take linear time even under `schedule=naive`.
    """
    plans, keys = schedule.plans, ("stage", "consumer", "producer")
    named = {getattr(step, key, None) for step in schedule.trace for key in keys}
    if all(name in named or not plan.stage.combiner for name, plan in plans.items()):
        return plans
    result: dict[str, StagePlan] = {}
    for name, plan in plans.items():
        parts = linear_stages(operator).get(name, ()) if name not in named else ()
        # Looking through a mask adds reads, which might be of a stage that a step has placed elsewhere.
        added = {tensor for part in parts for tensor in part.reads} - plan.stage.reads
        if not parts or any(tensor in named for tensor in added):
            result[name] = plan
        else:
            result |= {part.name: naive_plan(part) for part in parts}
    needed = set(operator.outputs)
    for name, plan in reversed(result.items()):
        if name in needed or name in named:
            needed |= plan.stage.reads
        else:
            result[name] = replace(plan, placement=Inline(name))  # a mask that nothing reads any more
    return result


def check_sweep_step(plans: Plans, step: StageStep) -> None:
    """Raise `Illegal` if the step is not allowed on a scatter or scan stage.

    `plans` must be the final plans.
    """
    plan = plans[step.stage]
    host = plans.get(step.consumer) if isinstance(step, ComputeAt) else None
    if host and isinstance(host.stage, Sweep):
        raise Illegal(f"'{host.stage.name}' is linearized, so no stage can be computed in its loops.")
    if not isinstance(stage := plan.stage, Sweep):
        return
    if isinstance(step, ComputeAt | CacheRead | CacheWrite | Prefetch | Tensorize):
        raise Illegal(f"'{stage.name}' is linearized, so it takes only steps on its own loops.")
    reducing = [loop.name for loop in plan.loops if loop.reduces]
    if isinstance(step, Vectorize) and step.loop in reducing and isinstance(stage, Scatter | KeyedScan):
        raise Illegal(f"two lanes of '{step.loop}' may have the same key. Vectorise a spatial loop.")
    if isinstance(stage, Scan):
        if isinstance(step, Bind) and step.loop in reducing:
            raise Illegal(f"the iterations of '{step.loop}' must run in order. Use split_reduction.")
        if reducing != _natural_order(plan):
            raise Illegal(f"the reduction loops of '{stage.name}' must stay in their order.")


def overlap_obstacle(operator: Operator, plans: Plans, step: Overlap) -> str | None:
    """Return why the dataflow keeps the step's two stages from running at once, or None if it does not.

    The earlier stage is delayed until the later one starts. A fused epilogue counts as part of its stage.
    """
    if not all(isinstance(plans[name].stage, Sweep) for name in (step.stage, step.beside)):
        return "both stages must be linearized."
    if operator.inplace:
        return "an operator with an in-place output must run its stages in order."
    order = list(plans)
    epilogues = {
        x.producer: x.stage for plan in plans.values() if isinstance(x := plan.placement, FuseEpilogue)
    }
    first, second = (epilogues.get(name, name) for name in (step.beside, step.stage))
    if order.index(first) >= order.index(second):
        return f"'{first}' must be an earlier stage than '{second}'."
    early = [name for name in readers(plans, first) if order.index(name) <= order.index(second)]
    return f"'{first}' cannot wait for '{second}', because '{early[0]}' reads it." if early else None


def _natural_order(plan: StagePlan) -> list[str] | None:
    """Return the order of a scan's reduction loops that visits its terms in sequence, or None."""
    order = [axis.name for axis in plan.stage.reduce_axes]
    for relation in plan.relations:
        old, new = (
            ([relation.loop], relation.into)
            if isinstance(relation, Split)
            else (list(relation.loops), (relation.into,))
        )
        if old[0] in order:
            start = order.index(old[0])
            if order[start : start + len(old)] != old:
                return None
            order[start : start + len(old)] = new
    return order


def split_sweep(sweep: Sweep, step: SplitReduction) -> tuple[Stage, ...]:
    """Apply `split_reduction` to a scatter or a scan, and return the stages that replace it.

    Each chunk of a scatter fills its own copy of the result, and the copies are then combined. A scan first
    reduces each chunk, then scans those totals into `carry`, and then scans each chunk from its carry.
    """
    axis = next((axis for axis in sweep.reduce_axes if axis.name == step.loop), None)
    if axis is None:
        raise Illegal(f"'{step.loop}' is not a reduction loop of '{sweep.name}'.")
    if step.factor < 1:
        raise Illegal("the factor must be 1 or more.")
    slots = (sweep.slots,) if isinstance(sweep, KeyedScan) else ()
    check_new_names((step.into,), list(names((*sweep.axes, *sweep.reduce_axes, *slots))))
    factor = min(step.factor, axis.extent)
    count = axis.limit and integer("floordiv", plus(axis.limit, factor - 1), number(factor))
    parts = Axis(step.into, ceil_div(axis.extent, factor), count)
    position = integer("add", integer("mul", Var(parts.name), number(factor)), Var(axis.name))
    exists = [compare("lt", position, axis.count)] if axis.limit or axis.extent % factor else []

    def moved(expr: Expr) -> Expr:
        return substituted(expr, {axis.name: position})

    def body(*conditions: Expr) -> Expr:
        guards = [*exists, *conjuncts(moved(sweep.guard)), *conditions]
        return filtered(guards, moved(sweep.term), sweep.combiner)

    dtype, name, batch = sweep.body.dtype, f"{sweep.name}.partial", (parts, *sweep.batch_axes)
    inner = tuple(Axis(axis.name, factor) if other is axis else other for other in sweep.reduce_axes)
    indices = tuple(map(moved, sweep.indices))
    split = replace(sweep, body=body(), reduce_axes=inner, batch_axes=batch, indices=indices)
    if not isinstance(split, Scan):
        indices = (Var(parts.name), *indices)
        copies = replace(split, name=name, axes=(parts, *sweep.axes), dtype=dtype, indices=indices)
        return copies, Stage(sweep.name, sweep.axes, load_of(copies), sweep.dtype, (parts,), sweep.combiner)

    totals = Stage(name, batch, split.body, dtype, inner, sweep.combiner)
    if isinstance(split, KeyedScan):
        split = replace(split, key=moved(split.key), lookup=moved(split.lookup))
        totals = Scatter(
            name,
            (*batch, split.slots),
            body(*in_range(split.key, split.slots)),
            dtype,
            inner,
            sweep.combiner,
            batch_axes=batch,
            indices=(*load_of(totals).indices, split.key),
        )
    carry = _carry(f"{sweep.name}.carry", totals, split.initial)
    return totals, carry, replace(split, initial=load_of(carry), exists=conjunction(exists))


def _carry(name: str, totals: Stage, initial: Expr) -> Stage:
    """Return the stage that computes each chunk's carry-in: the exclusive scan of the chunks' `totals`."""
    parts, *others = totals.axes
    part = Var(parts.name)
    if parts.extent * math.prod(totals.shape) <= _SHORT_CARRY:
        earlier = replace(parts, name=fresh(parts.name, names(totals.axes)))
        term = substituted(load_of(totals), {parts.name: Var(earlier.name)})
        body = filtered([compare("lt", Var(earlier.name), part)], term, totals.combiner)
        return Stage(name, totals.axes, body, totals.dtype, (earlier,), totals.combiner)
    previous = substituted(load_of(totals), {parts.name: plus(part, -1)})
    body = filtered([compare("le", number(1), part)], previous, totals.combiner)
    return Scan(
        name,
        totals.axes,
        body,
        totals.dtype,
        (parts,),
        totals.combiner,
        batch_axes=tuple(others),
        indices=load_of(totals).indices,
        initial=initial,
    )
