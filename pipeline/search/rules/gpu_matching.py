"""Finds the matrix instruction, if any, with which a GPU's tensor cores can compute a stage.

The stage is tiled for each instruction on trial, and the lowering's own analysis says whether that fits. The
rule `use_tensor_cores` therefore offers only what the lowering accepts.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

from pipeline.base.dtypes import HALVES, is_float
from pipeline.base.errors import Illegal, ScheduleError
from pipeline.base.expr import loads
from pipeline.language.demand import add_filters
from pipeline.language.linear import Sweep
from pipeline.language.online import Online
from pipeline.language.operator import Operator, size_ranges
from pipeline.lowering.gpu.tensor_cores.context import Context
from pipeline.lowering.gpu.tensor_cores.copies import Chunks, find_chunks
from pipeline.lowering.gpu.tensor_cores.operands import split_term
from pipeline.lowering.instructions.matrices import MatrixInstruction, matrix_instructions
from pipeline.lowering.ir.warps import ROW_BYTES
from pipeline.lowering.nest.domain import make_domain, whole
from pipeline.schedule.apply import apply_step
from pipeline.schedule.dataflow import tensors_read
from pipeline.schedule.state import Plans
from pipeline.schedule.steps import Bind, Fuse, Inline, LoopStep, Reorder, Split, SplitWeights, Tensorize
from pipeline.search.cost.operations import count_instructions
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.gpu_tiling import Product, as_product
from pipeline.search.rules.view import View, make_view

_MOST_INSTRUCTIONS = 16  # of a stage that is computed while an operand is copied to shared memory
_SHARING = 8  # the elements of a copy that share work, such as the square root of their row's norm
_MOST_INLINED = 8
_TRIAL_FRAGMENTS = 2  # along each side of the trial's tile, which then has room for the widest copies


@dataclass(frozen=True)
class Match:
    """A way to compute a stage with a matrix instruction."""

    inlined: tuple[str, ...]  # the stages that become parts of the operands
    product: Product
    instruction: MatrixInstruction
    rounds: bool
    operands: tuple[Chunks, Chunks]
    has_subtotals: bool  # whether the stage needs a second set of accumulators
    repacks: bool = False  # whether a `split_weights` step comes first

    @property
    def copy_speed(self) -> float:
        """The bytes in a chunk of each operand, added up. One that passes through registers counts half."""
        return sum(x.nbytes / (1 if x.is_plain_copy(x.prefers_transposed_tile) else 2) for x in self.operands)


def find_match(draft: Draft, name: str) -> Match | None:
    """Return the target's fastest way to compute the stage on tensor cores, or None if there is none.

    Constant weights are repacked once if that makes their copies to shared memory wider.
    """
    match = _match(draft, draft.plans, name)
    if match and match.copy_speed < 2 * ROW_BYTES:
        with suppress(Illegal):
            plans = apply_step(draft.operator, draft.plans, SplitWeights(name))
            weights = plans[f"{name}.weights"].stage
            stored = [plans[x].stage if x in plans else draft.operator.tensors[x] for x in weights.reads]
            is_copy = [(x.dtype, math.prod(x.shape)) for x in stored] == [(weights.dtype, weights.iterations)]
            if (
                is_copy
                and (repacked := _match(draft, plans, name))
                and repacked.copy_speed > match.copy_speed
            ):
                return replace(repacked, repacks=True)
    return match


def _match(draft: Draft, plans: Plans, name: str) -> Match | None:
    stage, operator = plans[name].stage, draft.operator
    if stage.combiner != "sum" or isinstance(stage, Sweep | Online) or len(stage.axes) < 2:
        return None
    if name in operator.tensors and add_filters(operator).stage(name) != operator.stage(name):
        return None  # The lowering will bound the sum by data.
    inlined = _operand_stages(operator, plans, name)
    for other in inlined:
        plans = apply_step(operator, plans, Inline(other))
    view = make_view(operator, plans, name)
    if not (product := as_product(view)):
        return None
    context = Context(operator, plans, draft.target)
    stored = {load.dtype for read in view.reads for load in loads(read.value) if is_float(load.dtype)}
    # Bytes fit either 16-bit type, so the type of the other data comes first.
    available = sorted(
        (x for x in matrix_instructions().values() if x.runs_on(draft.target)),
        key=lambda x: (x.a.dtype not in stored, x.cost / (x.rows * x.columns * x.terms), -x.operand_bits),
    )
    available = [x for x in available if x.c.dtype in (view.dtype, "float32")]

    def first_fit(instructions: list[MatrixInstruction], rounds: bool) -> Match | None:
        trials = (_try(context, inlined, view, product, each, rounds) for each in instructions)
        return next(filter(None, trials), None)

    exact = first_fit([x for x in available if not x.always_rounds], rounds=False)
    if draft.target.math == "strict" or not is_float(view.dtype) or (exact and not exact.has_subtotals):
        return exact
    # A factor is rounded to a 16-bit type only if it comes from that type, and so is likely to be in range.
    narrow = [x for x in available if x.a.dtype in HALVES and stored == {x.a.dtype}]
    return first_fit(narrow, True) or exact or first_fit([x for x in available if x.always_rounds], True)


def _operand_stages(operator: Operator, plans: Plans, name: str) -> tuple[str, ...]:
    """Return the cheap element-wise stages, such as padding, that lie between a sum and stored tensors.

    A stage that reads a reduction of its own size is left out, as it will be that reduction's epilogue.
    """
    pending = sorted(tensors_read(plans, name))
    found: list[str] = []
    for tensor in pending:
        plan = plans.get(tensor)
        if not plan or not plan.has_loops or plan.is_weights or tensor in operator.outputs:
            continue
        stage, reads = plan.stage, sorted(tensors_read(plans, tensor))
        reductions = (plans[x].stage for x in reads if x in plans and plans[x].stage.combiner)
        if stage.combiner or any(math.prod(x.shape) >= stage.iterations for x in reductions):
            continue
        tile = dict.fromkeys((axis.name for axis in stage.axes), _SHARING)
        each = count_instructions(stage.body, tile) / math.prod(tile.values())
        if each <= _MOST_INSTRUCTIONS and len(found) < _MOST_INLINED:
            found.append(tensor)
            pending += [x for x in reads if x not in pending]
    return tuple(found)


def _try(
    context: Context,
    inlined: tuple[str, ...],
    view: View,
    product: Product,
    instruction: MatrixInstruction,
    rounds: bool,
) -> Match | None:
    name, operator = view.stage.name, context.operator
    plans: Plans = context.plans
    for step in tiling_steps(view, product, instruction, rounds, (1, 1), (_TRIAL_FRAGMENTS,) * 3):
        plans = apply_step(operator, plans, step)
    domain = make_domain(plans[name], whole(view.stage.shape), size_ranges(operator.sizes))
    try:
        found = split_term(context, plans[name], domain, instruction)
    except (Illegal, ScheduleError):
        return None
    tiling = found.tiling
    a, b = (
        find_chunks(operand, side.var, context, tiling.ranges)
        for operand, side in ((found.a, tiling.rows), (found.b, tiling.columns))
    )
    if not loads(a.value) or not loads(b.value):
        return None
    return Match(inlined, product, instruction, rounds, (a, b), found.has_subtotals)


MAIN_LOOP = "sum.serial"


def tiling_steps(
    view: View,
    product: Product,
    instruction: MatrixInstruction,
    rounds: bool,
    warps: tuple[int, int],
    fragments: tuple[int, ...],
    band: int = 1,
) -> list[LoopStep]:
    """Return the steps that arrange a product's loops for tensor cores.

    A block has `warps` along its rows and columns, and a warp has `fragments` along its rows, columns and
    terms. The blocks of `band` rows of tiles run together, so that they find each other's loads in L2.
    """
    name = view.stage.name
    groups = (product.batches, product.rows, product.columns, product.sums)
    steps: list[LoopStep] = [*view.splits, Reorder(name, tuple(dim.name for x in groups for dim in x))]

    def cut(group: int, prefix: str, outer: str, **inner: int) -> tuple[str, ...]:
        loops = tuple(dim.name for dim in groups[group])
        names = tuple(f"{prefix}.{part}" for part in (outer, *inner))
        if len(loops) > 1:
            steps.append(Fuse(name, loops, f"{prefix}.all"))
        steps.append(Split(name, f"{prefix}.all" if loops[1:] else loops[0], tuple(inner.values()), names))
        return names

    row = cut(1, "row", "band", block=band, warp=warps[0], fragment=fragments[0], mma=instruction.rows)
    column = cut(2, "col", "block", warp=warps[1], fragment=fragments[1], mma=instruction.columns)
    term = cut(3, "sum", "serial", step=fragments[2], mma=instruction.terms)
    blocks = (*(dim.name for dim in product.batches), row[0], column[0], row[1])
    inner = (row[2], column[1], term[0], term[1], row[3], column[2], term[2], row[4], column[3])
    return [
        *steps,
        Reorder(name, blocks + inner),
        Fuse(name, blocks, "all.block"),
        Bind(name, "all.block", "blockIdx.x"),
        Bind(name, row[2], "warp"),
        Bind(name, column[1], "warp"),
        Tensorize(name, term[2], instruction.name, instruction.operand_bits if rounds else 0),
    ]
