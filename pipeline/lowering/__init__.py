"""Lower an operator and a schedule to a loop nest. This file calls the passes in the order that they run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pipeline.base.target import Target
from pipeline.language.demand import add_filters
from pipeline.language.operator import Input, Operator, Stage, size_ranges
from pipeline.language.sizes import narrowed
from pipeline.lowering.gathers import check_actual_extents, check_blocks
from pipeline.lowering.gpu.limits import check_bindings, check_limits
from pipeline.lowering.gpu.reductions import allow_shuffles
from pipeline.lowering.inplace.stores import update_in_place
from pipeline.lowering.ir import Block, Buffer, PrimFunc
from pipeline.lowering.ir.simplify import actual_extents
from pipeline.lowering.ir.verify import verify
from pipeline.lowering.means import shift_means
from pipeline.lowering.nest.builder import build_nests
from pipeline.lowering.nest.legality import check_nest, check_steps_fit_target
from pipeline.lowering.passes.balance import balance_rows
from pipeline.lowering.passes.constants import hoist_constants
from pipeline.lowering.passes.identities import skip_identities
from pipeline.lowering.passes.partition import partition_loops
from pipeline.lowering.passes.short_sums import version_short_sums
from pipeline.lowering.passes.tensorize import check_tensorized, tensorize_loops
from pipeline.lowering.passes.transposes import transpose_loads
from pipeline.lowering.passes.vectors import split_vectors
from pipeline.lowering.variants import Case, join_variants, packed_constants
from pipeline.schedule import Step, apply_steps
from pipeline.schedule.accuracy import check_math
from pipeline.schedule.rewrites import apply_rewrites
from pipeline.schedule.steps import RewriteStep, StageStep
from pipeline.schedule.sweeps import linearize_unscheduled
from pipeline.schedule.variants import box_of, split_variants

__all__ = ["PrimFunc", "lower", "specialize"]


def lower(operator: Operator, steps: Iterable[Step], target: Target) -> PrimFunc:
    """Build the loop nest that the schedule describes, or raise a ScheduleError.

    A loop that its tile size does not divide is rounded up, and its body is guarded. Vectorised and unrolled
    loops are still loops. The cost models read this form, and `specialize` prepares it for code generation.
    """
    main_steps, branches = split_variants(steps)
    boxes = [(box, own) for variant, own in branches if (box := box_of(variant, operator)) is not None]
    if boxes and not boxes[0][0] and not any(tensor.constant for tensor in operator.inputs):
        main_steps, boxes = boxes[0][1], []  # One variant serves all sizes, and needs no packed weights.
    func = _lower_schedule(operator, main_steps, target, {})
    if boxes:
        packed = packed_constants(func)
        variants = []
        for box, own in boxes:
            part = narrowed(operator, box)
            same = _same_stages(operator, main_steps, part, own)
            usable = packed
            if _rewrites(own) != _rewrites(main_steps):  # New stages of one name may then differ in value.
                usable = {name: copy for name, copy in packed.items() if name in operator.tensors}
            variants.append(Case(box, _lower_schedule(part, own, target, usable), usable, same))
        func = join_variants(func, variants)
    # On a GPU, the launch plan moves whole constant kernels into the setup.
    return func if target.gpu else hoist_constants(func)


def _same_stages(
    operator: Operator, steps: Sequence[StageStep], part: Operator, part_steps: Sequence[StageStep]
) -> set[str]:
    """Return the names of the tensors that the main schedule and a variant compute in the same way."""
    main, same = apply_rewrites(operator, steps)[0].tensors, set(operator.tensors)
    for stage in apply_rewrites(part, part_steps)[0].stages:
        if stage == main.get(stage.name) and stage.reads <= same:
            same.add(stage.name)
    return same


def _rewrites(steps: Sequence[StageStep]) -> list[RewriteStep]:
    return [step for step in steps if isinstance(step, RewriteStep)]


def _lower_schedule(
    operator: Operator, steps: Sequence[StageStep], target: Target, packed: Mapping[str, Buffer]
) -> PrimFunc:
    check_math(steps, target)
    operator, steps = apply_rewrites(operator, steps)
    prepared = check_actual_extents(check_blocks(shift_means(add_filters(operator))))
    plans = linearize_unscheduled(prepared, apply_steps(prepared, steps))
    check_steps_fit_target(plans, target)
    if target.gpu:
        check_bindings(plans)
    arguments = tuple(_argument(tensor, operator) for tensor in operator.arguments)
    constants = tuple(tensor.name for tensor in operator.inputs if tensor.constant)
    func = PrimFunc(
        operator.name,
        arguments,
        build_nests(operator, plans, target, packed),
        constants=constants,
        sizes=operator.sizes,
    )
    func = update_in_place(func, operator.inplace)
    if target.kind == "cuda":
        func = replace(func, body=allow_shuffles(func.body))
    check_nest(func, plans)
    check_tensorized(func, target)
    if target.gpu:
        check_limits(func, target)
    return func


def _argument(tensor: Input | Stage, operator: Operator) -> Buffer:
    scope = "output" if tensor.name in operator.outputs else "input"
    extents = (
        actual_extents(tensor.shape, tensor.limits, size_ranges(operator.sizes)) if any(tensor.limits) else ()
    )
    return Buffer(tensor.name, tensor.shape, tensor.dtype, scope, dynamic_shape=extents)


def specialize(func: PrimFunc, target: Target) -> PrimFunc:
    """Run the CPU passes that precede code generation, such as vector splitting and loop partitioning."""

    def run(block: Block) -> Block:
        assert target.cpu
        block = version_short_sums(skip_identities(block), func.ranges)
        block = split_vectors(block, func.buffers, target.cpu, func.ranges)
        block = partition_loops(block, func.ranges)
        block = tensorize_loops(block, func.buffers, target.cpu)
        return balance_rows(transpose_loads(block, func.buffers), func.ranges, target.threads)

    special = replace(func, setup=run(func.setup), body=run(func.body))
    verify(special)
    return special
