"""Checks the steps around a `tensorize` step on a GPU: the instruction, the caches and the placements."""

from pipeline.base.dtypes import is_float, itemsize
from pipeline.base.errors import Illegal, suggestion
from pipeline.base.expr import loads
from pipeline.base.target import Target
from pipeline.lowering.gpu.tensor_cores.masks import Masked
from pipeline.lowering.gpu.tensor_cores.operands import Product
from pipeline.lowering.instructions.matrices import MatrixInstruction, matrix_instructions
from pipeline.lowering.ir.warps import ROW_BYTES
from pipeline.schedule.data import illegal
from pipeline.schedule.dataflow import tensors_read
from pipeline.schedule.state import Plans, StagePlan
from pipeline.schedule.steps import CacheRead, ComputeAt, Tensorize

# The most instructions that may add to one floating-point accumulator. Each adds its own rounding error.
MOST_ADDITIONS = 8192


def instruction_of(step: Tensorize, target: Target) -> MatrixInstruction:
    """Return the instruction that a step names, or raise `Illegal` if the step cannot use it."""
    if target.kind != "cuda":
        raise Illegal(f"the target {target.kind} has no instructions.")
    known = matrix_instructions()
    if not (instruction := known.get(step.instruction)):
        raise Illegal(f"CUDA has no instruction '{step.instruction}'.{suggestion(step.instruction, known)}")
    if not instruction.runs_on(target):
        raise Illegal(
            f"the instruction needs sm_{instruction.capability}, which {target.chip} does not have."
        )
    bits = instruction.operand_bits
    if step.operand_bits and not 0 < step.operand_bits <= bits:
        raise Illegal(f"`operand_bits` must be from 1 to {bits}." if bits else "integers cannot be rounded.")
    if instruction.always_rounds and not step.operand_bits:
        raise Illegal(f"the instruction rounds its operands. Add `operand_bits: {bits}`, and use math=fast.")
    return instruction


def check_product(plans: Plans, plan: StagePlan, product: Product) -> None:
    """Raise an error for a placement or a cache that a tensorized stage cannot have."""
    name, loops = plan.stage.name, product.tiling.loops
    for other in plans.values():
        if isinstance(step := other.placement, ComputeAt) and name in (step.stage, step.consumer):
            raise illegal(step, f"'{name}' is tensorized, so it is a kernel of its own.")
    outside = {None, *(loop.name for loop in (*loops.blocks, *loops.warps))}
    if (cache := plan.write_cache) and (cache.partial or cache.at not in outside):
        raise illegal(cache, f"tensor cores keep one set of accumulators throughout '{loops.main.name}'.")
    used = [operand_cache(plans, plan, operand) for operand in (product.a, product.b)]
    for read, operand in zip(used, (product.a, product.b), strict=True):
        if read.pad % (least := ROW_BYTES // itemsize(operand.value.dtype)):
            raise illegal(read, f"`pad` must be a multiple of {least}, to keep the rows aligned to 16 bytes.")
    for read in plan.read_caches:
        if read not in used:
            raise illegal(
                read, "a tensorized stage has one cache for each of its two operands, and no other."
            )
        if read.scope != "shared" or read.at != loops.main.name:
            raise illegal(
                read, f"an operand of tensor cores needs `scope: shared` and `at: {loops.main.name}`."
            )
        if read.slots != used[0].slots:
            raise illegal(read, "the caches of both operands must have the same number of `stages`.")
    additions = loops.main.extent * product.tiling.terms.fragments
    if is_float(plan.stage.body.dtype) and additions > MOST_ADDITIONS:
        raise Illegal(
            f"a sum of over {MOST_ADDITIONS} instructions would lose accuracy. Use split_reduction first."
        )


def operand_cache(plans: Plans, plan: StagePlan, operand: Masked) -> CacheRead:
    """Return the `cache_read` step of an operand, which names a tensor or an inlined stage that it reads."""
    sources = {load.tensor for load in loads(operand.value)}

    def stored_sources(tensor: str) -> set[str]:
        if tensor not in plans or plans[tensor].has_loops:
            return {tensor}
        return {tensor, *tensors_read(plans, tensor)}

    for step in plan.read_caches:
        if sources & stored_sources(step.tensor):
            return step
    if not sources:
        raise Illegal("one of the operands reads no tensor.")
    raise Illegal(
        f"tensor cores read their operands from shared memory. Add a cache_read of '{min(sources)}'."
    )
