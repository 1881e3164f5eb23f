"""The rules that compute attention in one CUDA kernel: the online-softmax rewrite, and its tiles.

The default tile is the largest that a rough count of registers allows, unless that leaves too few blocks.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from pipeline.base.dtypes import HALVES, is_float, itemsize
from pipeline.base.errors import Illegal, ScheduleError
from pipeline.base.expr import loads, variables
from pipeline.base.integers import ceil_div, round_up
from pipeline.base.target import Gpu, Target
from pipeline.language.editing import factors
from pipeline.language.linear.forms import mentioned
from pipeline.language.online import Online
from pipeline.language.online.terms import unscaled
from pipeline.language.operator import Axis, Stage
from pipeline.lowering.gpu.attention.frame import FLOAT, expander
from pipeline.lowering.gpu.attention.operands import Operands, find_operands, length_of
from pipeline.lowering.gpu.attention.products import weight_parts
from pipeline.lowering.gpu.tensor_cores.context import Context, has_asynchronous_copies
from pipeline.lowering.gpu.tensor_cores.exactness import fits
from pipeline.lowering.instructions.matrices import MatrixInstruction, matrix_instructions
from pipeline.lowering.ir.warps import REGISTER_BYTES, ROW_BYTES, WARP
from pipeline.schedule.online import FRAGMENT_SIDE
from pipeline.schedule.rewrites import apply_rewrite
from pipeline.schedule.steps import BindOnline, Inline, OnlineSoftmax
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.gpu_threads import gpu_of
from pipeline.search.rules.online import keeps_scores

_LEAST_ROWS = 4  # With fewer rows for each tile of keys, nearly all of a fragment would be padding.
_LONGEST_SIDE = 256  # of a head. A longer one would not leave room in the registers or in shared memory.
_MANY_SCORES = 1 << 22  # From here on the stored scores cost so much memory that the rewrite is not optional.
_OTHER_REGISTERS = 72  # that a thread needs for fragments of the operands, addresses and its rows' state
_USUAL_WARPS, _USUAL_BLOCK, _USUAL_STAGES = 4, 64, 2
_LEAST_BLOCK = 32


def fuse_attention(draft: Draft) -> None:
    """Rewrite each softmax between two products as an online softmax, if one kernel can compute that."""
    for name in [stage.name for stage in reversed(draft.operator.stages)]:
        if name in draft.operator.tensors:
            offer = draft.constant_analysis(("attention", name), partial(_offer, draft, name))
            if offer and (offer.always or draft.choose(f"{name}.online", [False, True], True)):
                helpers = offer.has_helpers and draft.choose(f"{name}.helpers", [False, True], False)
                draft.add(OnlineSoftmax(name, skip_masked=True, helpers=helpers))


@dataclass(frozen=True)
class _Offer:
    always: bool
    has_helpers: bool  # whether further kernels could find more keys to skip, or test the skipped values


def _offer(draft: Draft, name: str) -> _Offer | None:
    op, gpu = draft.operator, gpu_of(draft)
    with suppress(ScheduleError, Illegal):
        alone, helped = (apply_rewrite(op, OnlineSoftmax(name, True, x)) for x in (False, True))
        stage = alone.tensors[name]
        assert isinstance(stage, Online)
        row, stages = _row_axis(stage), {each.name: each for each in alone.stages}
        operands, batch = find_operands(stage, row, lambda x: x, stages), [x for x in stage.rows if x != row]
        sides = sum(length_of(dot.axes) for dot in operands.dots), length_of(stage.columns)
        needs = _Needs(stage, operands, *_instruction(draft.target, stages, operands), gpu)
        if (
            row.extent >= _LEAST_ROWS
            and max(sides) <= _LONGEST_SIDE
            and max(length_of(batch[:1]), length_of(batch[1:])) <= gpu.grid_dims[1]
            and needs.fits(FRAGMENT_SIDE, _USUAL_WARPS, FRAGMENT_SIDE, 1)
            and not keeps_scores(op, stage)
        ):
            many = length_of((*stage.rows, stage.key)) >= _MANY_SCORES and row.extent >= 4 * FRAGMENT_SIDE
            return _Offer(many, len(helped.stages) > len(alone.stages))
    return None


def _row_axis(stage: Online) -> Axis:
    """Return the longest axis of rows that share their keys and values, or raise `Illegal`."""
    keyed = [x for each in stage.products for x in factors(each.term) if stage.key.name in variables(x)]
    used = mentioned([*keyed, *(total.value for total in stage.sums if total.value)])
    if not (shared := [axis for axis in stage.rows if axis.name not in used]):
        raise Illegal("no rows share their keys.")
    return max(shared, key=lambda axis: axis.extent)


def _inline_scaled_operands(draft: Draft, stage: Online) -> None:
    """Inline each stage that only scales the queries or the keys, so that the scale can leave the product."""
    read = dict.fromkeys(load.tensor for each in stage.products for load in loads(each.term))
    for name in read:
        if name in draft.unscheduled() and name not in (*draft.operator.outputs, *draft.stored):
            producer = draft.plans[name].stage
            bare, scaling = unscaled(producer.body)
            if not producer.combiner and scaling and any(fits(bare, half, {}) for half in HALVES):
                draft.add(Inline(name))


def bind_online(
    draft: Draft, warp_rows: list[int], warps: list[int], blocks: list[int], stages: list[int]
) -> None:
    """Map each online softmax to blocks and warps, and its products to tensor cores where the types allow.

    The arguments have the choices for the rows of a warp, the warps of a block, the keys of a tile, and the
    tiles in the pipeline.
    """
    heights, sizes = (sorted({round_up(x, FRAGMENT_SIDE) for x in each}) for each in (warp_rows, blocks))
    for name in draft.unscheduled():
        if isinstance(stage := draft.plans[name].stage, Online):
            _inline_scaled_operands(draft, stage)
            draft.add(_binding(draft, stage, heights, sorted(warps), sizes, stages))
            draft.scheduled.add(name)


def _binding(
    draft: Draft, stage: Online, heights: list[int], counts: list[int], sizes: list[int], depths: list[int]
) -> BindOnline:
    gpu, context, row = gpu_of(draft), Context(draft.operator, draft.plans, draft.target), _row_axis(stage)
    operands = find_operands(stage, row, expander(context, stage), context.stages)
    instruction, rounds = _instruction(draft.target, context.stages, operands)
    needs = _Needs(stage, operands, instruction, rounds, gpu)

    def choose(knob: str, choices: list[int], usual: int) -> int:
        return draft.choose_near(f"{stage.name}.{knob}", choices, usual)

    sizes = _up_to(sizes, stage.key.extent)
    usual_size = min(sizes, key=lambda x: abs(x - needs.usual_block))
    # A taller warp reuses each fragment of the keys more often, but fewer warps then share the rows.
    rows_for_each_warp = length_of(stage.rows) // (gpu.multiprocessors * _USUAL_WARPS)
    # Each tile repairs all the sums, so a tall warp does not pay if it leaves room for only a few keys.
    least_size = min(usual_size, _LEAST_BLOCK)
    heights = needs.fitting(_up_to(heights, row.extent), lambda x: (x, _USUAL_WARPS, least_size, 1))
    roomy = needs.fitting(heights, lambda x: (x, _USUAL_WARPS, usual_size, _USUAL_STAGES))
    height = choose("warp_rows", heights, max([roomy[0], *(x for x in roomy if x <= rows_for_each_warp)]))
    # More warps than the rows need are still of use if they share the copies of a wide tile.
    counts = _up_to(needs.fitting(counts, lambda x: (height, x, sizes[0], 1)), ceil_div(row.extent, height))
    count = choose("warps", counts, _USUAL_WARPS)
    size = choose("block", needs.fitting(sizes, lambda x: (height, count, x, _USUAL_STAGES)), usual_size)
    deepest = min(ceil_div(stage.key.extent, size), max(depths) if needs.asynchronous else 2)
    depths = sorted({min(x, deepest) for x in depths})
    depth = choose("stages", needs.fitting(depths, lambda x: (height, count, size, x)), _USUAL_STAGES)
    step = BindOnline(stage.name, row.name, height, count, size, depth)
    if not instruction:
        return step
    return replace(step, instruction=instruction.name, operand_bits=instruction.operand_bits if rounds else 0)


def _up_to(choices: list[int], needed: int) -> list[int]:
    """Return the ascending choices up to the first one that covers `needed`."""
    return choices[: 1 + sum(x < needed for x in choices)]


def _instruction(
    target: Target, stages: Mapping[str, Stage], operands: Operands
) -> tuple[MatrixInstruction | None, bool]:
    """Return the target's fastest instruction for the products, if any, and whether it may round."""
    usable = (x for x in matrix_instructions().values() if x.runs_on(target) and x.c.dtype == FLOAT)
    available, fast = sorted(usable, key=lambda x: x.cost / x.terms), target.math == "fast"
    exact = [x for x in available if x.a.dtype in HALVES and operands.fit(x.a.dtype, stages)]
    # A factor is rounded to a 16-bit type only if it comes from that type, and so is likely to be in range.
    stored = {load.dtype for x in operands.matrices for load in loads(x) if is_float(load.dtype)}
    rounding = [x for x in available if stored == {x.a.dtype}] + [x for x in available if x.always_rounds]
    return next(iter(exact + rounding * fast), None), fast


class _Needs:
    """Estimates the registers and the shared memory that a tile takes."""

    def __init__(
        self, stage: Online, operands: Operands, instruction: MatrixInstruction | None, rounds: bool, gpu: Gpu
    ) -> None:
        self.gpu, self.products = gpu, len(operands.dots)
        self.size = itemsize(instruction.a.dtype if instruction else FLOAT)
        self.depth = sum(round_up(length_of(dot.axes), FRAGMENT_SIDE) for dot in operands.dots)
        self.width = round_up(length_of(stage.columns), FRAGMENT_SIDE // 2)
        self.asynchronous = has_asynchronous_copies(gpu)
        self.usual_block = _USUAL_BLOCK if instruction else _USUAL_BLOCK // 2
        # The registers for each score, which hold the products first and the parts of the weights later.
        parts = weight_parts(instruction, rounds) * self.size / REGISTER_BYTES if instruction else 1
        self.per_score = max(self.products, parts)
        self.subtotal = 0 if instruction and rounds else min(self.width, 32 if instruction else 64)

    def fitting(self, choices: list[int], tile: Callable[[int], tuple[int, int, int, int]]) -> list[int]:
        """Return the choices whose `tile` fits the chip, or else the first one."""
        return [x for x in choices if self.fits(*tile(x))] or choices[:1]

    def fits(self, warp_rows: int, warps: int, block: int, stages: int) -> bool:
        gpu, threads = self.gpu, warps * WARP
        registers = (
            warp_rows * (self.width + self.subtotal + block * self.per_score) / WARP + _OTHER_REGISTERS
        )
        key_bytes = (self.depth + self.width) * self.size + (self.products + 1) * ROW_BYTES
        if not self.asynchronous:
            registers += block * key_bytes / threads / REGISTER_BYTES
        shared = (
            warp_rows * warps * (self.depth * self.size + self.products * ROW_BYTES)
            + stages * block * key_bytes
        )
        allowed = min(gpu.registers_per_thread, gpu.registers_per_multiprocessor // threads)
        return registers <= allowed and shared <= gpu.most_shared_bytes
