"""Rejects GPU schedules that read another thread's private data, or exceed a hardware limit."""

from pipeline.base.errors import ScheduleError
from pipeline.base.integers import ceil_div
from pipeline.base.target import Gpu, Target, capability
from pipeline.lowering.gpu import split_kernels
from pipeline.lowering.gpu.kernel import AXES, PRIVATE, Kernel
from pipeline.lowering.gpu.shared_memory import lay_out
from pipeline.lowering.ir import (
    BLOCK_AXES,
    SERIAL,
    THREAD_AXES,
    Allocate,
    Block,
    PrimFunc,
    blocks,
    statements,
)
from pipeline.lowering.ir.traversal import buffers_written, unrolled_size
from pipeline.lowering.ir.warps import REGISTER_BYTES, WARP, WarpWide, required_capability, runs
from pipeline.lowering.nest.legality import MOST_UNROLLED
from pipeline.schedule.data import illegal
from pipeline.schedule.dataflow import tensors_read
from pipeline.schedule.state import Loop, Plans, StagePlan
from pipeline.schedule.steps import CacheRead, ComputeAt, FuseEpilogue, Inline


def check_bindings(plans: Plans) -> None:
    for plan in plans.values():
        taken = {loop.kind for loop in _enclosing_loops(plans, plan)}
        for loop in plan.loops:
            if loop.marked_by and plan.placement and loop.kind in BLOCK_AXES:
                raise illegal(loop.marked_by, "a stage that is computed inside another runs in its blocks.")
            if loop.marked_by and loop.kind in THREAD_AXES and loop.kind in taken:
                raise illegal(
                    loop.marked_by, f"the stage is computed inside a loop that is {loop.kind} already."
                )
        if plan.write_cache:
            for loop in _loops_down_to(plan, plan.write_cache.at):
                if loop.reduces and loop.kind in THREAD_AXES:
                    raise illegal(
                        plan.write_cache,
                        f"it must stand outside '{loop.name}', which reduces across threads.",
                    )
        for cache in plan.read_caches:
            _check_cache(plans, plan, cache)


def _loops_down_to(plan: StagePlan, at: str | None) -> tuple[Loop, ...]:
    return plan.loops[: plan.names.index(at) + 1] if at else ()


def _enclosing_loops(plans: Plans, plan: StagePlan) -> tuple[Loop, ...]:
    if not isinstance(plan.placement, ComputeAt):
        return ()
    consumer = plans[plan.placement.consumer]
    return _enclosing_loops(plans, consumer) + _loops_down_to(consumer, plan.placement.loop)


def _check_cache(plans: Plans, plan: StagePlan, step: CacheRead) -> None:
    if step.scope == "local":
        if step.double_buffer or step.pad or step.vector > 1:
            raise illegal(step, "on a GPU, `pad`, `vector` and `double_buffer` need `scope: shared`.")
        return
    if plan.placement:
        raise illegal(step, "a stage that is computed inside another can have no shared cache.")
    inlined = step.tensor in plans and isinstance(plans[step.tensor].placement, Inline)
    for name in sorted((tensors_read(plans, step.tensor) if inlined else {step.tensor}) & plans.keys()):
        place = plans[name].placement
        if isinstance(
            plans[place.producer].placement if isinstance(place, FuseEpilogue) else place, ComputeAt
        ):
            raise illegal(step, f"'{name}' is computed at a loop, and so is not in global memory.")
    if step.double_buffer and [loop.kind for loop in _loops_down_to(plan, step.at)[-1:]] != [SERIAL]:
        raise illegal(
            step, "`double_buffer` fetches one iteration ahead, so `at` must name an unmarked loop."
        )


def check_limits(func: PrimFunc, target: Target) -> None:
    assert target.gpu
    for kernel in split_kernels(func):
        _check_instructions(kernel, target)
        for what, used, limit, hint in _demands(kernel, target.gpu):
            if used > limit:
                stored = buffers_written(kernel.body)
                name = next(buffer.name for buffer in kernel.parameters if buffer.name in stored)
                raise ScheduleError(
                    f"The kernel of '{name}' needs {used} {what}, "
                    f"over the limit of {limit} on {target.chip}. {hint}"
                )


def _check_instructions(kernel: Kernel, target: Target) -> None:
    assert target.gpu
    needed = max(map(required_capability, statements(kernel.body)), default=0)
    if needed > (capability(target.gpu.arch) if target.kind == "cuda" else 0):
        raise ScheduleError(
            f"The schedule needs a CUDA chip of sm_{needed} or later, and {target.chip} is none."
        )
    if kernel.threads % WARP and any(isinstance(stmt, WarpWide) for stmt in statements(kernel.body)):
        raise ScheduleError(
            f"Warp-wide instructions need whole warps of {WARP} threads, but a block has {kernel.threads}."
        )


def _demands(kernel: Kernel, gpu: Gpu) -> list[tuple[str, int, int, str]]:
    """List the GPU resources that the kernel uses, such as shared memory, as (name, used, limit, advice)."""
    split_hint, dims = "Split the bound loop.", zip(AXES, (*gpu.grid_dims, *gpu.block_dims), strict=True)
    registers = min(gpu.registers_per_thread, gpu.registers_per_multiprocessor // kernel.threads)
    return [
        ("threads a block", kernel.threads, gpu.threads_per_block, split_hint),
        *((f"values of {axis}", kernel.extents[axis], limit, split_hint) for axis, limit in dims),
        (
            "bytes of shared memory",
            shared_bytes(kernel),
            gpu.most_shared_bytes,
            "Cache less, or at an inner loop.",
        ),
        (
            "registers a thread for its private tiles",
            # Auxiliary buffers do not make a schedule illegal: the assembler spills what is rarely used.
            private_registers(kernel.body, auxiliary=False),
            registers,
            "Use smaller tiles.",
        ),
        ("unrolled statements", unrolled_size(kernel.body), MOST_UNROLLED, "Unroll less."),
    ]


def shared_bytes(kernel: Kernel) -> int:
    return lay_out(kernel.shared)[1]


def private_registers(block: Block, auxiliary: bool = True) -> int:
    """Return how many 32-bit registers a thread's private buffers take at their peak.

    Buffers that are marked auxiliary count only if `auxiliary` is true. Narrow elements take a register
    each, except in the fragments of matrix instructions.
    """
    fragments = {run.buffer for stmt in statements(block) for run in runs(stmt)}
    return _peak_registers(block, auxiliary, fragments)


def _peak_registers(block: Block, auxiliary: bool, fragments: set[str]) -> int:
    used = peak = 0
    for stmt in block:
        if (
            isinstance(stmt, Allocate)
            and stmt.buffer.scope in PRIVATE
            and (auxiliary or not stmt.buffer.auxiliary)
        ):
            packed = ceil_div(stmt.buffer.nbytes, REGISTER_BYTES)
            used += packed if stmt.buffer.name in fragments else max(packed, stmt.buffer.size)
        nested = (_peak_registers(inner, auxiliary, fragments) for inner in blocks(stmt))
        peak = max(peak, used + max(nested, default=0))
    return peak
