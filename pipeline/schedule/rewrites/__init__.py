"""Rewrites: the steps that change an operator's algorithm, and not only its loops.

A rewrite turns an `Operator` into another that has the same inputs and outputs, and other stages. Rewrites
come first in a schedule, and the remaining steps refer to the rewritten operator's stages. The workload and
the check of its results stay those of the formula that the user wrote.

To add a rewrite, add its step to `RewriteStep`, and a case to `_dispatch`. A stored schedule must also serve
an operator whose names differ (see `database/names.py`). So name each new stage `STAGE.purpose`, after a
stage of the original operator, and give it that stage's axis names, or names of the form `AXIS.purpose`.
"""

from collections.abc import Sequence

from pipeline.base.errors import Illegal, suggestion
from pipeline.base.expr import Expr
from pipeline.language.contraction import contract, merge_sums
from pipeline.language.demand import implied_filters
from pipeline.language.online import Online
from pipeline.language.operator import Operator, Stage
from pipeline.schedule.data import illegal
from pipeline.schedule.rewrites.edges import store_edges
from pipeline.schedule.rewrites.hoisting import hoist, tabulate
from pipeline.schedule.rewrites.integers import narrow_integers
from pipeline.schedule.rewrites.online_softmax import online_softmax
from pipeline.schedule.rewrites.positions import search_by_chunks
from pipeline.schedule.rewrites.quantize import with_quantized_activations
from pipeline.schedule.rewrites.sharing import absorb, drop_axes, reindex, share
from pipeline.schedule.rewrites.strassen import split_into_seven
from pipeline.schedule.rewrites.taps import expand_reduction, separate_filter
from pipeline.schedule.rewrites.windows import solve_conditions
from pipeline.schedule.rewrites.winograd import transform_convolution
from pipeline.schedule.steps import (
    Absorb,
    Contract,
    DropAxes,
    ExpandReduction,
    Hoist,
    LoopStep,
    MergeSums,
    NarrowIntegers,
    OnlineSoftmax,
    QuantizeActivations,
    Reindex,
    RewriteStep,
    SearchByChunks,
    SeparateFilter,
    Share,
    SolveConditions,
    StageStep,
    StoreEdges,
    Strassen,
    Tabulate,
    Winograd,
)


def apply_rewrites(operator: Operator, steps: Sequence[StageStep]) -> tuple[Operator, list[LoopStep]]:
    """Apply the rewrites among `steps`. Return the rewritten operator, and the other steps."""
    others: list[LoopStep] = []
    for step in steps:
        if not isinstance(step, RewriteStep):
            others.append(step)
        elif others:
            raise illegal(step, "a rewrite must come before all steps that are not rewrites.")
        else:
            operator = apply_rewrite(operator, step)
    return operator, others


def apply_rewrite(operator: Operator, step: RewriteStep) -> Operator:
    """Return the rewritten operator, or raise ScheduleError if the rewrite does not apply."""
    stage = operator.tensors.get(step.stage)
    try:
        if not isinstance(stage, Stage):
            names = [each.name for each in operator.stages]
            raise Illegal(f"there is no stage '{step.stage}'.{suggestion(step.stage, names)}")
        if isinstance(stage, Online):
            raise Illegal(f"'{stage.name}' is an online softmax already.")
        if isinstance(step, MergeSums) and isinstance(operator.tensors.get(step.producer), Online):
            raise Illegal(f"'{step.producer}' is an online softmax, and not a plain sum.")
        edits_others = isinstance(step, DropAxes | Reindex | Absorb | Share | SearchByChunks)
        if edits_others and any(isinstance(each, Online) for each in operator.stages):
            raise Illegal("it must come before an online softmax.")
        result = _dispatch(operator, stage, step)
        # An online softmax keeps its bounds in its own fields, and an inexact step may spread a NaN anyway.
        is_exempt = isinstance(step, OnlineSoftmax | QuantizeActivations | Winograd)
        if not is_exempt and _bounds(result, stage) != _bounds(operator, stage):
            raise Illegal("it would change which terms are the zeros beyond a bound from data.")
        return result
    except Illegal as reason:
        raise illegal(step, str(reason)) from None


def _bounds(operator: Operator, stage: Stage) -> set[Expr]:
    return set(implied_filters(operator).get(stage.name, ()))


def _dispatch(operator: Operator, stage: Stage, step: RewriteStep) -> Operator:
    match step:
        case OnlineSoftmax():
            return online_softmax(operator, stage, step.skip_masked, step.helpers)
        case QuantizeActivations():
            return with_quantized_activations(operator, stage, step)
        case DropAxes():
            return drop_axes(operator, stage)
        case Reindex():
            return reindex(operator, stage, step.producer)
        case Absorb():
            return absorb(operator, stage, step.producer)
        case SolveConditions():
            return solve_conditions(operator, stage)
        case Share():
            return share(operator, stage, step.source)
        case Hoist():
            return hoist(operator, stage, step.loops)
        case Tabulate():
            return tabulate(operator, stage, step.tensor)
        case StoreEdges():
            return store_edges(operator, stage)
        case SearchByChunks():
            return search_by_chunks(operator, stage, step.length)
        case SeparateFilter():
            return separate_filter(operator, stage, step.loop)
        case ExpandReduction():
            return expand_reduction(operator, stage)
        case NarrowIntegers():
            return narrow_integers(operator, stage)
        case MergeSums():
            return merge_sums(operator, stage, step.producer)
        case Strassen():
            return split_into_seven(operator, stage)
        case Winograd():
            return transform_convolution(operator, stage, step)
        case Contract():
            return contract(operator, stage, step.loops)
