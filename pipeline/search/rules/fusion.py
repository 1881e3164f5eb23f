"""Rules that change the set of stages: they inline a stage, split a reduction, or fuse an epilogue."""

import math
from collections import Counter
from functools import partial

from pipeline.base.dtypes import is_float
from pipeline.base.expr import Cast, Expr, height, loads, walk
from pipeline.base.integers import ceil_div
from pipeline.base.limits import EXPRESSION_DEPTH
from pipeline.language.bounds import can_fail
from pipeline.language.linear import Scatter
from pipeline.schedule.dataflow import elementwise_axes
from pipeline.schedule.steps import FuseEpilogue, Inline, SplitReduction
from pipeline.schedule.weights import constant_tensors
from pipeline.search.cost.operations import count_instructions
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.groups import is_widened_factor
from pipeline.search.rules.row_lengths import find_rows

_ROUNDING_COST = 4  # the instructions that convert a float to an integer, with saturation
_FEW_OUTPUTS = 4096  # A reduction with more outputs keeps the threads busy without being split.
_LEAST_TERMS_PER_THREAD = 64  # Shorter parts would spend their time on combining the partial results.
_OUTPUTS_PER_THREAD = 4  # With fewer outputs the threads are unevenly loaded, so splitting is the default.


def inline(draft: Draft, cheap: int, most_copies: int) -> None:
    """Inline each stage that is not a reduction, unless that makes more than `most_copies` copies of it.

    Where inlining repeats the stage's work, it is a knob. The knob is on by default if the repeats add at
    most `cheap` instructions for each element.
    """
    # For each tensor, if it were inlined: how often it would be evaluated, how many copies of its expression
    # there would be, and how deep they would be nested. Consumers come first, and add to these counts.
    evaluations: Counter[str] = Counter()
    copies: Counter[str] = Counter()
    depths: Counter[str] = Counter()
    stages = [plan.stage for plan in draft.plans.values()]
    keys = {
        x.tensor for each in stages if isinstance(each, Scatter) for key in each.indices for x in loads(key)
    }
    for stage in reversed(stages):
        name = stage.name
        own_cost, depth, reads = draft.remember_about([], name, partial(_summarize, stage.body))
        fits = copies[name] <= most_copies and depths[name] + depth <= EXPRESSION_DEPTH
        inlined = fits and not stage.combiner and name not in (*draft.operator.outputs, *draft.scheduled)
        # A scatter stalls on an address that comes from a gather, so such keys are stored first.
        inlined = inlined and not (name in keys and can_fail(stage.body)) and name not in draft.stored
        if not draft.plans[name].has_loops:  # An earlier rule has inlined it.
            inlined = True
        elif inlined and (repeats := evaluations[name] / stage.iterations - 1) > 0:
            cpu = draft.target.cpu
            pays = repeats * own_cost <= cheap or bool(cpu and is_widened_factor(stage, cpu))
            inlined = draft.choose(f"{name}.inline", [False, True], pays)
        if not inlined:
            evaluations[name], copies[name], depths[name] = stage.iterations, 1, 0
        elif draft.plans[name].has_loops:
            draft.add(Inline(name))
        for tensor, distinct_loads, all_loads in reads:
            evaluations[tensor] += evaluations[name] * distinct_loads
            copies[tensor] += copies[name] * all_loads
            depths[tensor] = max(depths[tensor], depths[name] + depth)


def _summarize(body: Expr) -> tuple[int, int, list[tuple[str, int, int]]]:
    """Return an expression's instruction count, its depth, and its loads of each tensor.

    Each tensor is listed as (name, distinct loads, all loads).
    """
    every = loads(body)
    distinct, total = Counter(x.tensor for x in set(every)), Counter(x.tensor for x in every)
    return (
        count_instructions(body) + _ROUNDING_COST * sum(map(_is_rounding, walk(body))),
        height(body),
        [(name, distinct[name], count) for name, count in total.items()],
    )


def _is_rounding(node: Expr) -> bool:
    return isinstance(node, Cast) and is_float(node.a.dtype) and not is_float(node.dtype)


def split_reductions(draft: Draft, least_terms: int) -> None:
    """Parallelise each long reduction with few outputs, by splitting it into partial reductions.

    A reduction is long if it has at least `least_terms` terms in all.
    """
    threads = draft.target.threads
    for name in draft.unscheduled():
        stage = draft.plans[name].stage
        axis = next((axis for axis in stage.reduce_axes if axis.extent >= threads), None)
        outputs = math.prod(stage.shape)
        long = (
            stage.iterations >= least_terms
            and stage.iterations // outputs >= _LEAST_TERMS_PER_THREAD * threads
        )
        if threads == 1 or axis is None or outputs > _FEW_OUTPUTS or not long or draft.plans[name].unsplit:
            continue
        if find_rows(draft, name):
            continue
        counts = [1, *(count for count in (threads, 2 * threads, 8 * threads) if count <= axis.extent)]
        default = threads if outputs < _OUTPUTS_PER_THREAD * threads else 1
        count = draft.choose(f"{name}.parts", counts, default)
        if count > 1:
            draft.add(SplitReduction(name, axis.name, ceil_div(axis.extent, count), f"{axis.name}.part"))


def fuse_epilogues(draft: Draft, cheap: int) -> None:
    """Fuse each element-wise stage, such as a bias or a ReLU, into the reduction that it reads.

    The stage then runs while the reduction's tile is in registers. If it costs more than `cheap`
    instructions, unrolling it generates much code, so a knob decides.
    """
    constants = constant_tensors(draft.operator, draft.plans)
    for name in draft.unscheduled():
        producer = _epilogue_producer(draft, name, set() if name in constants else constants)
        if producer and (
            draft.view(name).cost <= cheap or draft.choose(f"{name}.epilogue", [False, True], True)
        ):
            draft.add(FuseEpilogue(name, producer))


def _epilogue_producer(draft: Draft, name: str, computed_once: set[str]) -> str | None:
    """Return the largest reduction that can take the stage `name` as its fused epilogue, or None.

    The reductions in `computed_once` are left alone, since the epilogue would make every call repeat them.
    """
    plans, read = draft.plans, draft.reads(name) - computed_once
    producers = [
        plan.stage
        for other, plan in plans.items()
        if other in read and plan.stage.combiner and other not in draft.operator.outputs
        if draft.readers(other) == [name]
        and elementwise_axes(plans, plans[name].stage, plan.stage) is not None
    ]
    return max(producers, key=lambda stage: stage.iterations).name if producers else None
