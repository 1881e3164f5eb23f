"""The checks of a schedule that need the target or the lowered nest: placements, and limits on size."""

from pipeline.base.errors import ScheduleError
from pipeline.base.target import Target
from pipeline.lowering.ir import (
    BLOCK_AXES,
    PARALLEL,
    THREAD_AXES,
    VTHREAD,
    Allocate,
    Block,
    For,
    PrimFunc,
    blocks,
)
from pipeline.lowering.ir.traversal import loads_in, unrolled_size
from pipeline.schedule.data import illegal
from pipeline.schedule.state import WARPS, Plans, StagePlan
from pipeline.schedule.steps import ComputeAt, FuseEpilogue, Slide

MOST_UNROLLED = 8192  # stores
MOST_TEMPORARY_BYTES = 1 << 36


def check_steps_fit_target(plans: Plans, target: Target) -> None:
    foreign = (PARALLEL,) if target.gpu else (*BLOCK_AXES, *THREAD_AXES, WARPS, VTHREAD)
    for plan in plans.values():
        for loop in plan.loops:
            if loop.marked_by and loop.kind in foreign:
                instead = "bind" if target.gpu else "parallel"
                raise illegal(
                    loop.marked_by, f"the target {target.kind} has no {loop.kind} loops. Use {instead}."
                )
        if target.gpu and plan.prefetches:
            raise illegal(plan.prefetches[0], "it is for CPUs. Use a cache_read with `double_buffer`.")
        if target.gpu and plan.slides:
            raise illegal(Slide(plan.stage.name), "it is for CPUs.")
        if target.gpu and plan.overlap:
            raise illegal(plan.overlap, "it is for CPUs.")
        for cache in plan.read_caches:
            if target.cpu and (cache.scope == "shared" or cache.double_buffer or cache.vector > 1):
                raise illegal(cache, "`scope: shared`, `vector` and `double_buffer` are for GPUs.")
        if not (target.gpu and plan.tensorize):
            _refuse_tensor_core_steps(plan)


def _refuse_tensor_core_steps(plan: StagePlan) -> None:
    only = "only for a stage that a `tensorize` step puts on a GPU's tensor cores."
    for loop in plan.loops:
        if loop.marked_by and loop.kind == WARPS:
            raise illegal(loop.marked_by, f"binding to warps is {only}")
    for cache in plan.read_caches:
        if cache.stages > 1 or cache.swizzle:
            raise illegal(cache, f"`stages` and `swizzle` are {only}")
    if plan.tensorize and plan.tensorize.operand_bits:
        raise illegal(plan.tensorize, f"`operand_bits` is {only}")


def check_nest(func: PrimFunc, plans: Plans) -> None:
    if (size := unrolled_size(func.body)) > MOST_UNROLLED:
        raise ScheduleError(
            f"Unrolling makes {size} statements, over the limit of {MOST_UNROLLED}. Unroll less."
        )
    for buffer in func.buffers.values():
        if buffer.scope not in ("input", "output") and buffer.nbytes > MOST_TEMPORARY_BYTES:
            limit = f"the limit of {MOST_TEMPORARY_BYTES >> 30} GiB"
            raise ScheduleError(f"The temporary '{buffer.name}' takes {buffer.nbytes} bytes, over {limit}.")
    attached = {}
    for name, plan in plans.items():
        owner = plans[plan.placement.producer] if isinstance(plan.placement, FuseEpilogue) else plan
        if isinstance(owner.placement, ComputeAt):
            attached[name] = owner.placement
    if attached:
        _check_placements(func.body, attached, None)


def _check_placements(block: Block, unavailable: dict[str, ComputeAt], parallel: For | None) -> None:
    for stmt in block:
        for load in loads_in(stmt):
            if step := unavailable.get(load.tensor):
                raise illegal(step, f"'{load.tensor}' is also read outside that loop. Choose an outer one.")
        match stmt:
            case Allocate(buffer):
                unavailable = {name: step for name, step in unavailable.items() if name != buffer.name}
            case For() if parallel and stmt.kind == PARALLEL:
                raise ScheduleError(
                    f"The parallel loop '{stmt.var}' is computed inside the parallel loop '{parallel.var}'. "
                    "Remove one of the two `parallel` steps."
                )
            case For():
                _check_placements(stmt.body, unavailable, stmt if stmt.kind == PARALLEL else parallel)
            case _:
                for inner in blocks(stmt):
                    _check_placements(inner, unavailable, parallel)
