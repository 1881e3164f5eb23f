"""Applies a schedule's steps to an operator, and checks that they are legal.

Each step is first applied to its stage's plan. A step that refers to a loop, such as a cache's `at`, is
checked only at the end, because later steps may still split or reorder the loops.
"""

from collections.abc import Iterable
from dataclasses import replace

from pipeline.base.errors import Illegal, suggestion
from pipeline.base.limits import TENSOR_BYTES
from pipeline.language.linear import Sweep
from pipeline.language.online import Online
from pipeline.language.operator import Operator
from pipeline.schedule import loops
from pipeline.schedule.data import illegal
from pipeline.schedule.dataflow import elementwise_axes, readers, tensors_read
from pipeline.schedule.loops import position
from pipeline.schedule.online import tile_online
from pipeline.schedule.reduction import split_reduction
from pipeline.schedule.rewrites import apply_rewrites
from pipeline.schedule.state import PARALLEL, SERIAL, VECTORIZE, Loop, Plans, Schedule, StagePlan, naive_plan
from pipeline.schedule.steps import (
    Bind,
    BindOnline,
    CacheRead,
    CacheWrite,
    ComputeAt,
    Fuse,
    FuseEpilogue,
    Inline,
    Linearize,
    LoopStep,
    Overlap,
    Parallel,
    Prefetch,
    Reorder,
    Slide,
    Split,
    SplitReduction,
    SplitWeights,
    Step,
    Tensorize,
    Tile,
    TileOnline,
    Unroll,
    Vectorize,
)
from pipeline.schedule.sweeps import check_sweep_step, linearize, overlap_obstacle, split_sweep
from pipeline.schedule.variants import split_variants
from pipeline.schedule.weights import constant_tensors, split_weights

# The steps that change the set of stages.
STRUCTURAL_STEPS = (Inline, FuseEpilogue, SplitReduction, SplitWeights, Linearize)

_MOST_LOOPS = 64
_MOST_STAGES = 4  # of a pipelined cache


def apply_steps(operator: Operator, steps: Iterable[Step]) -> Schedule:
    """Apply the steps to the operator, and return the resulting loop structure of each stage.

    Raise ScheduleError for an illegal step. The steps that follow a `Variant` are recorded in the trace, but
    are not applied.
    """
    trace = tuple(steps)
    operator, main = apply_rewrites(operator, split_variants(trace)[0])
    plans: Plans = {stage.name: naive_plan(stage) for stage in operator.stages}
    step: LoopStep | None = None
    try:
        for step in main:
            plans = apply_step(operator, plans, step)
        for step in main:
            _check(operator, plans, step)
            check_sweep_step(plans, step)
    except Illegal as reason:
        assert step
        raise illegal(step, str(reason)) from None
    return Schedule(trace, plans)


def _plan(plans: Plans, name: str) -> StagePlan:
    if name not in plans:
        raise Illegal(f"there is no stage '{name}'.{suggestion(name, plans)}")
    if not plans[name].has_loops:
        raise Illegal(f"'{name}' is inlined or fused into another stage, and has no loops of its own.")
    return plans[name]


def apply_step(operator: Operator, plans: Plans, step: LoopStep) -> Plans:
    """Apply one schedule step to the stages' plans, and return the new plans.

    The checks that depend on the final loop order are left to `apply_steps`.
    """
    plan = _plan(plans, step.stage)
    if isinstance(step, TileOnline | BindOnline):
        return {**plans, step.stage: tile_online(plan, step)}
    if isinstance(plan.stage, Online):
        raise Illegal(f"'{step.stage}' is an online softmax, whose only step is tile_online or bind_online.")
    if isinstance(step, STRUCTURAL_STEPS) and plan != naive_plan(plan.stage):
        raise Illegal(f"it would discard the earlier steps on '{step.stage}'. Put it first.")
    if isinstance(step, Linearize):
        return _replaced(plans, plan, [naive_plan(part) for part in linearize(operator, plan)])
    if isinstance(step, SplitWeights):
        weights, rest = split_weights(plan.stage, constant_tensors(operator, plans))
        if weights.name in plans:
            raise Illegal(f"the weights of '{step.stage}' are a stage already.")
        parts_of_sum = [replace(naive_plan(weights), is_weights=True), replace(plan, stage=rest)]
        return _replaced(plans, plan, parts_of_sum)
    if isinstance(step, SplitReduction):
        stage = plan.stage
        parts = split_sweep(stage, step) if isinstance(stage, Sweep) else split_reduction(stage, step)
        if parts[0].name in plans:
            raise Illegal(f"'{step.stage}' is split already. Split '{parts[0].name}'.")
        partial, *between, total = map(naive_plan, parts)
        partial, total = (replace(part, unsplit=plan.unsplit or stage) for part in (partial, total))
        return _replaced(plans, plan, [partial, *between, total])
    plan = _transform(plan, step)
    if len(plan.loops) > _MOST_LOOPS:
        raise Illegal(f"a stage may have at most {_MOST_LOOPS} loops.")
    return {**plans, step.stage: plan}


def _replaced(plans: Plans, old: StagePlan, new: list[StagePlan]) -> Plans:
    return {plan.stage.name: plan for each in plans.values() for plan in (new if each is old else [each])}


def _transform(plan: StagePlan, step: LoopStep) -> StagePlan:
    match step:
        case Split():
            return loops.split(plan, step)
        case Tile():
            return loops.tile(plan, step)
        case Fuse():
            return loops.fuse(plan, step)
        case Reorder():
            return loops.reorder(plan, step)
        case Parallel() | Vectorize() | Unroll() | Tensorize() | Bind():
            return loops.mark(plan, step)
        case Inline() | ComputeAt() | FuseEpilogue() if plan.placement is None:
            return replace(plan, placement=step)
        case Slide() if not plan.slides:
            return replace(plan, slides=True)
        case Overlap() if plan.overlap is None:
            return replace(plan, overlap=step)
        case CacheWrite() if plan.write_cache is None:
            return replace(plan, write_cache=step)
        case CacheRead() if all(cache.tensor != step.tensor for cache in plan.read_caches):
            return replace(plan, read_caches=(*plan.read_caches, step))
        case Prefetch() if all(other.tensor != step.tensor for other in plan.prefetches):
            return replace(plan, prefetches=(*plan.prefetches, step))
    raise Illegal(f"'{plan.stage.name}' already has a step of this kind, and can have only one.")


def _check(operator: Operator, plans: Plans, step: LoopStep) -> None:
    plan = plans[step.stage]
    match step:
        case Vectorize() if plan.loops[-1].name != step.loop:
            raise Illegal(
                f"only the innermost loop can be vectorised; the loops are {', '.join(plan.names)}."
            )
        case Inline() if plan.stage.combiner:
            raise Illegal("a reduction cannot be inlined. Use compute_at.")
        case Inline() if step.stage in operator.outputs:
            raise Illegal("an output must be stored whole, so it cannot be inlined.")
        case ComputeAt():
            _check_compute_at(operator, plans, step)
        case Slide():
            _check_slide(plans, plan)
        case Overlap():
            _check_overlap(operator, plans, step)
        case FuseEpilogue():
            _check_epilogue(operator, plans, step)
        case CacheWrite():
            _check_cache_write(plan, step)
        case CacheRead():
            _check_cache_read(plans, plan, step)
        case Prefetch():
            if step.tensor != step.stage:
                _check_reads(plans, step)
            _loops_inside(plan, step.at)
            if abs(step.distance) > TENSOR_BYTES:
                raise Illegal("the distance is more than any tensor holds.")


def _loops_inside(plan: StagePlan, at: str | None) -> tuple[Loop, ...]:
    if at is None:
        return plan.loops
    place = position(plan, at)
    if plan.loops[place].kind == VECTORIZE:
        raise Illegal(f"nothing can be placed inside the vectorised loop '{at}'.")
    return plan.loops[place + 1 :]


def _check_compute_at(operator: Operator, plans: Plans, step: ComputeAt) -> None:
    _loops_inside(_plan(plans, step.consumer), step.loop)
    for name, plan in plans.items():
        fused_here = isinstance(plan.placement, FuseEpilogue) and plan.placement.producer == step.stage
        if name in operator.outputs and (fused_here or name == step.stage):
            raise Illegal(f"the output '{name}' must be stored whole.")
    placement: object = step
    for _ in plans:
        if not isinstance(placement, ComputeAt) or placement.consumer not in plans:
            return
        placement = plans[placement.consumer].placement
    raise Illegal("the stage would be computed inside itself.")


def _check_slide(plans: Plans, plan: StagePlan) -> None:
    if not isinstance(place := plan.placement, ComputeAt):
        raise Illegal(f"'{plan.stage.name}' needs a compute_at step, which names the loop to slide along.")
    host = _plan(plans, place.consumer)
    if (kind := host.loops[position(host, place.loop)].kind) != SERIAL:
        raise Illegal(f"the iterations of '{place.loop}' must run in order, but it is marked {kind}.")


def _check_overlap(operator: Operator, plans: Plans, step: Overlap) -> None:
    pair = _plan(plans, step.stage), _plan(plans, step.beside)
    if obstacle := overlap_obstacle(operator, plans, step):
        raise Illegal(obstacle)
    if any(loop.kind == PARALLEL for plan in pair for loop in plan.loops):
        raise Illegal("neither stage may have a parallel loop.")
    partners = [plan.overlap.beside for plan in plans.values() if plan.overlap]
    if step.stage in partners or partners.count(step.beside) > 1:
        raise Illegal("a stage can overlap with only one other.")


def _check_epilogue(operator: Operator, plans: Plans, step: FuseEpilogue) -> None:
    producer = _plan(plans, step.producer).stage
    if not producer.combiner:
        raise Illegal(f"'{producer.name}' is not a reduction. Inline it instead.")
    if producer.name in operator.outputs or readers(plans, producer.name) != [step.stage]:
        raise Illegal(f"'{producer.name}' must be read only by '{step.stage}', and must not be an output.")
    if elementwise_axes(plans, plans[step.stage].stage, producer) is None:
        raise Illegal(f"'{step.stage}' must read one element of '{producer.name}' for each of its own.")


def _check_cache_write(plan: StagePlan, step: CacheWrite) -> None:
    if not plan.stage.combiner:
        raise Illegal(f"'{step.stage}' is not a reduction, so it has nothing to accumulate.")
    reducing = {loop.name for loop in _loops_inside(plan, step.at) if loop.reduces}
    if invalid := [name for name in step.partial if name not in reducing]:
        raise Illegal(f"'{invalid[0]}' is not a reduction loop inside the cache.")


def _check_reads(plans: Plans, step: CacheRead | Prefetch) -> None:
    read = sorted(tensors_read(plans, step.stage))
    if step.tensor not in read:
        raise Illegal(f"'{step.stage}' does not read '{step.tensor}'.{suggestion(step.tensor, read)}")


def _check_cache_read(plans: Plans, plan: StagePlan, step: CacheRead) -> None:
    _check_reads(plans, step)
    inside = [loop.name for loop in _loops_inside(plan, step.at)]
    if step.scope not in ("local", "shared"):
        raise Illegal("`scope` must be local or shared.")
    if step.pad < 0 or step.vector not in (1, 2, 4, 8, 16):
        raise Illegal("`pad` must be 0 or more, and `vector` must be 1, 2, 4, 8 or 16.")
    if not 1 <= step.stages <= _MOST_STAGES:
        raise Illegal(f"`stages` must be from 1 to {_MOST_STAGES}.")
    if step.pad and step.swizzle:
        raise Illegal("`pad` and `swizzle` both avoid bank conflicts. Use only one of them.")
    for index, name in enumerate(step.layout):
        position(plan, name)
        if name in step.layout[:index] or (step.scope == "local" and name not in inside):
            raise Illegal(f"`layout` names '{name}' twice, or that loop is not inside the cache.")
