"""The rules that bring an operator to the form that the other rules expect, however its formula is spelt.

The other rules take each stage as it is written: they do not look for a product behind a stage of products,
or for a `tanh` that a loop repeats. These rules decide which of the rewrites for such spellings pay. An
operator that needs none gets no step and no knob.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

from pipeline.base.dtypes import itemsize
from pipeline.base.errors import ScheduleError
from pipeline.base.expr import Binary, Const, Load, Select, Unary, Var, loads, variables, walk
from pipeline.language.bounds import can_fail
from pipeline.language.linear import linear_stages
from pipeline.language.linear.forms import Linear
from pipeline.language.linear.terms import split_terms
from pipeline.language.operator import Input, Operator, Stage
from pipeline.language.ragged import as_bound, split_filters
from pipeline.schedule.rewrites import apply_rewrite
from pipeline.schedule.rewrites.sharing import costly_calls, reduction_pattern
from pipeline.schedule.steps import (
    Absorb,
    DropAxes,
    Hoist,
    Reindex,
    RewriteStep,
    Share,
    SolveConditions,
    StoreEdges,
    Tabulate,
)
from pipeline.search.cost.operations import count_instructions
from pipeline.search.rules.draft import Draft

_LEAST_ITERATIONS = 1024  # A smaller stage is left as it is written.
_MOST_REWRITES = 8  # of one kind, for one stage
_MOST_READ = 0.75  # If a larger share of a stage is read, the stage is computed whole.
_LEAST_EDGE_READS = 32  # of each element of a padded image. With fewer, the rules for stencils do better.
_STORED_ELEMENT = 16  # the instructions that a hoisted element must save, to pay for its store and its loads
_FREE_INSTRUCTIONS = 3  # An element-wise stage waits for memory, which hides this much arithmetic.

Finder = Callable[[Operator, Stage], Iterator[RewriteStep]]


def normalize(draft: Draft) -> None:
    """Add the rewrites that expose windows and products to the later rules, and that merge equal work."""
    finders: list[Finder] = [_broadcasts, _hiding_stages, _windows]
    if draft.target.cpu:  # On a GPU, another stage may be another launch, and arithmetic is cheap.
        finders += [_edges, _common_work, _rearranged_producers]
    _offer(draft, "normalize", finders)


def hoist_invariants(draft: Draft) -> None:
    """Give a stage of its own to each part of an expression that its loops would repeat often."""
    _offer(draft, "hoist", [_invariants])


def _offer(draft: Draft, knob: str, finders: list[Finder]) -> None:
    steps = draft.constant_analysis(knob, partial(_rewrites, draft.operator, finders))
    if steps and draft.choose(knob, [False, True], True):
        draft.add(*steps)


def _rewrites(op: Operator, finders: list[Finder]) -> list[RewriteStep]:
    """Apply each finder to each stage, for as long as it finds a rewrite that pays."""
    steps: list[RewriteStep] = []
    in_place = {output for output, _ in op.inplace}  # Their formulas say which elements are stored.
    for find in finders:
        names = [stage.name for stage in op.stages if stage.name not in in_place]
        backwards = find is _rearranged_producers  # What a reader needs spreads to its producers' producers.
        for name in reversed(names) if backwards else names:
            for _ in range(_MOST_REWRITES):
                stage = op.tensors.get(name)
                if not isinstance(stage, Stage) or (stage.iterations < _LEAST_ITERATIONS and not backwards):
                    break
                if not (step := next(find(op, stage), None)):
                    break
                steps.append(step)
                op = apply_rewrite(op, step)
    return steps


def _attempt(op: Operator, step: RewriteStep) -> Operator | None:
    try:
        return apply_rewrite(op, step)
    except ScheduleError:
        return None


def _largest(op: Operator) -> int:
    """Return the size of the largest tensor, which a new stage may not exceed."""
    return max(math.prod(tensor.shape) for tensor in op.tensors.values())


def _broadcasts(op: Operator, stage: Stage) -> Iterator[RewriteStep]:
    used = variables(stage.body)
    repeats = any(axis.extent > 1 and axis.name not in used for axis in stage.axes)
    if (
        repeats
        and (stage.combiner or stage.name not in op.outputs)
        and _attempt(op, step := DropAxes(stage.name))
    ):
        yield step


def _rearranged_producers(op: Operator, stage: Stage) -> Iterator[RewriteStep]:
    """Find the stages of which this stage reads only a part, or that it transposes, reverses or unflattens.

    The later rules run vectors along a stage's last axis by preference, so it should be the reader's too.
    """
    for load in dict.fromkeys(loads(stage.body)):
        source = op.tensors[load.tensor]
        if (
            not isinstance(source, Stage)
            or source.iterations < _LEAST_ITERATIONS
            or not _is_private(op, source)
        ):
            continue
        used = [axis for axis in stage.axes + stage.reduce_axes if axis.name in variables(load)]
        own, share = (
            [Var(axis.name) for axis in used],
            math.prod(x.extent for x in used) / math.prod(source.shape),
        )
        is_permuted = list(load.indices) != own and set(load.indices) == set(own)
        joined = {
            x.name for x, index in zip(source.axes, load.indices, strict=True) if len(variables(index)) > 1
        }
        is_reversed = bool(source.combiner) and any(
            Linear.of(index).weight(axis.name) == -1 for index in load.indices for axis in used
        )
        is_moved = (
            share == 1 and not stage.combiner and (is_permuted or is_reversed or _divides(source, joined))
        )
        step = Reindex(stage.name, source.name)
        saves_work = share <= _MOST_READ and not _copies_an_input(op, source)
        if (is_moved or saves_work) and (result := _attempt(op, step)):
            stays_linear = is_moved and (is_permuted or source.name in linear_stages(result))
            if stays_linear or source.name not in linear_stages(op):
                yield step


def _copies_an_input(op: Operator, stage: Stage) -> bool:
    """Return whether the stage only copies or pads an input. Shrinking such a stage saves no work."""
    reads_inputs = all(isinstance(op.tensors[name], Input) for name in stage.reads)
    return reads_inputs and not stage.combiner and not count_instructions(stage.body)


def _divides(stage: Stage, axes: set[str]) -> bool:
    quotients = (x for x in walk(stage.body) if isinstance(x, Binary) and x.op == "floordiv")
    return any(variables(quotient) & axes for quotient in quotients)


def _is_private(op: Operator, stage: Stage) -> bool:
    return stage.name not in op.outputs and sum(stage.name in x.reads for x in op.stages) == 1


def _hiding_stages(op: Operator, stage: Stage) -> Iterator[RewriteStep]:
    """Find the stages that hide a reduction's structure: its inner loops, its products or its conditions."""
    if not stage.combiner or can_fail(stage.body):
        return
    for load in loads(stage.body):
        source = op.tensors[load.tensor]
        if not isinstance(source, Stage) or can_fail(source.body):
            continue
        read_once = _is_private(op, source) and stage.iterations <= math.prod(source.shape)
        if source.combiner:
            hides = read_once and not any(map(loads, split_filters(source)[0]))
        else:
            hides = _is_mask(source) or _is_patches(op, source) or (read_once and _is_outer_product(source))
        step = Absorb(stage.name, source.name)
        if hides and _attempt(op, step) and linear_stages(op).keys().isdisjoint((stage.name, source.name)):
            yield step


def _is_mask(stage: Stage) -> bool:
    match stage.body:
        case Select(condition, Const(1), Const(0)):
            return not loads(condition) or as_bound(condition) is not None
    return False


def _is_patches(op: Operator, stage: Stage) -> bool:
    """Return whether the stage only copies overlapping windows of a tensor, as im2col does."""
    reads = loads(stage.body)
    if (
        len(reads) != 1
        or count_instructions(stage.body)
        or math.prod(stage.shape) <= 2 * math.prod(op.tensors[reads[0].tensor].shape)
    ):
        return False
    return any(len(variables(index)) > 1 for index in reads[0].indices)


def _is_outer_product(stage: Stage) -> bool:
    """Return whether the stage combines several tensors, none of which is indexed by all of its axes."""
    axes = {axis.name for axis in stage.axes if axis.extent > 1}
    reads = set(loads(stage.body))
    return len(reads) > 1 and not any(axes <= variables(load) for load in reads)


def _windows(op: Operator, stage: Stage) -> Iterator[RewriteStep]:
    """Find a reduction's windows, unless it reads a stage that is computed outside the windows anyway."""
    if not stage.combiner or not _attempt(op, step := SolveConditions(stage.name)):
        return
    stages = {each.name: each for each in op.stages}
    reduced = {axis.name for axis in stage.reduce_axes}
    compared = [variables(condition) for condition in split_terms(stage, stages).filters]
    largest_sum = max(math.prod(each.shape) for each in op.stages if each.combiner)
    stored = [
        variables(load)
        for load in loads(stage.body)
        if load.tensor in stages
        and math.prod(stages[load.tensor].shape) <= largest_sum
        and all(isinstance(x, Var) for x in load.indices)
    ]
    if not any(
        names & reduced and names - reduced and names <= axes for names in compared for axes in stored
    ):
        yield step


def _edges(op: Operator, stage: Stage) -> Iterator[RewriteStep]:
    """Find a convolution that clamps, mirrors or wraps its window, and reads each padded element often."""
    if stage.combiner and (result := _attempt(op, step := StoreEdges(stage.name))):
        parts = [x for x in result.stages if x.name not in op.tensors]
        if stage.iterations >= _LEAST_EDGE_READS * sum(x.iterations for x in parts):
            yield step


def _common_work(op: Operator, stage: Stage) -> Iterator[RewriteStep]:
    calls = set(costly_calls(stage).values())
    if not calls and not stage.combiner:
        return
    calls = {x for x in calls if _LEAST_ITERATIONS <= math.prod(axis.extent for axis in x[1]) <= _largest(op)}
    for earlier in op.stages[: op.stages.index(stage)]:
        if earlier.reads & stage.reads:
            equal = stage.combiner and reduction_pattern(stage) == reduction_pattern(earlier)
            if (equal or calls & set(costly_calls(earlier).values())) and _attempt(
                op, step := Share(stage.name, earlier.name)
            ):
                yield step


def _invariants(op: Operator, stage: Stage) -> Iterator[RewriteStep]:
    """Find the parts of an expression that its loops repeat, and yield the rewrite that saves the most."""
    cost = count_instructions(stage.body)
    free = 1 if stage.combiner else _FREE_INSTRUCTIONS
    inputs = (x for name in stage.reads if isinstance(x := op.tensors[name], Input))
    has_narrow_weights = any(x.constant and itemsize(x.dtype) < itemsize(stage.body.dtype) for x in inputs)
    if type(stage) is not Stage or cost <= free or can_fail(stage.body) or has_narrow_weights:
        return
    every = [axis.name for axis in stage.axes + stage.reduce_axes if axis.extent > 1]
    # Code generation itself hoists what does not vary in the innermost loop.
    inner = {axis.name for axis in stage.reduce_axes} or set(every[-1:])
    nodes = [node for node in walk(stage.body) if isinstance(node, Binary | Unary | Load)]
    groups = dict.fromkeys(frozenset(variables(node)) for node in nodes)
    names = [axis.name for axis in stage.axes + stage.reduce_axes]
    steps: list[RewriteStep] = [
        Hoist(stage.name, tuple(x for x in names if x in group))
        for group in groups
        if group & inner and not group >= set(every)
    ]
    sliding = (
        x.tensor
        for x in nodes
        if isinstance(x, Load) and not all(isinstance(i, Var | Const) for i in x.indices)
    )
    steps += (Tabulate(stage.name, tensor) for tensor in dict.fromkeys(sliding))
    savings = {}
    for step in steps:
        if result := _attempt(op, step):
            parts = [x for x in result.stages if x.name not in op.tensors]
            rest = next(x for x in result.stages if x.name == stage.name)
            saved = max(cost, free) - max(count_instructions(rest.body), free)
            added = sum(x.iterations * (count_instructions(x.body) + _STORED_ELEMENT) for x in parts)
            if all(x.iterations <= _largest(op) for x in parts):
                savings[step] = saved * stage.iterations - added
    if (
        savings
        and savings[best := max(savings, key=savings.__getitem__)] > 0
        and stage.name not in linear_stages(op)
    ):
        yield best
