"""The schedule under construction, which the rules of a space extend one after another."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

from pipeline.base import affine
from pipeline.base.target import Target
from pipeline.language.operator import Axis, Operator, Stage, size_ranges
from pipeline.schedule.apply import STRUCTURAL_STEPS, apply_step
from pipeline.schedule.dataflow import tensors_read
from pipeline.schedule.rewrites import apply_rewrite
from pipeline.schedule.rewrites.winograd.convolution import Convolution
from pipeline.schedule.state import Plans, naive_plan
from pipeline.schedule.steps import (
    FuseEpilogue,
    Inline,
    Linearize,
    RewriteStep,
    SplitReduction,
    SplitWeights,
    Step,
)
from pipeline.search.rules.view import View, make_view
from pipeline.search.space.interface import Choose, V

T = TypeVar("T")


class Draft:
    """A schedule under construction: the steps so far, and what later rules need to know about them.

    `plans` reflects only the steps that change the set of stages (`STRUCTURAL_STEPS`), not the steps on
    loops. `memo` caches analyses for all the points of one space. A rewrite replaces `operator`, and the
    rewritten operator has a memo of its own.
    """

    def __init__(self, operator: Operator, target: Target, choose: Choose, memo: dict[Any, Any]) -> None:
        self.target, self._choose = target, choose
        self.all_threads = target.threads  # A rule may lower `target.threads` for the loops.
        self.steps: list[Step] = []
        # For a stage that other stages are computed in: the loop over its tasks, and the axes that they cut.
        self.row_loops: dict[str, str] = {}
        self.row_axes: dict[str, tuple[str, ...]] = {}
        self.boxes: dict[str, Mapping[str, int]] = {}  # each fused stage's extents within one task
        self.scheduled: set[str] = set()  # the stages whose loops a rule has arranged
        self.stored: set[str] = set()  # the stages that an instruction must read from memory
        self.whole: set[str] = set()  # the stages that must not be computed a few rows at a time
        self.winograd: dict[str, Convolution] = {}  # what each `winograd` step has replaced
        self._epilogues: dict[str, str] = {}  # by producer
        # Numbers that stand for the steps so far that changed the stages, and for the splits among those.
        self._structure = self._splits = -1
        self._start_from(operator, memo)

    def _start_from(self, operator: Operator, memo: dict[Any, Any]) -> None:
        self.operator, self._memo = operator, memo
        self.plans: Plans = {stage.name: naive_plan(stage) for stage in operator.stages}
        self._dataflow = _Dataflow(self.plans)

    def add(self, *steps: Step) -> None:
        for step in steps:
            self.steps.append(step)
            if isinstance(step, RewriteStep):
                operator = self.constant_analysis(step, partial(apply_rewrite, self.operator, step))
                self._start_from(operator, self.constant_analysis(("memo", step), dict))
            if not isinstance(step, STRUCTURAL_STEPS):
                continue
            self.plans = apply_step(self.operator, self.plans, step)
            self._structure = self._number((self._structure, step))
            if isinstance(step, FuseEpilogue):
                self._epilogues[step.producer] = step.stage
            else:
                self._dataflow = _Dataflow(self.plans)
            if isinstance(step, SplitReduction | SplitWeights | Linearize):
                self._splits = self._number((self._splits, step))

    def choose(self, name: str, choices: Sequence[V], default: V | None = None) -> V:
        """Declare the tunable knob `name` with these choices, and return the value picked for it.

        If there is only one choice, it is returned and no knob is declared.
        """
        return choices[0] if len(choices) == 1 else self._choose(name, choices, default)

    def choose_near(self, name: str, choices: Sequence[int], ideal: float) -> int:
        """Like `choose`, with the choice that is nearest to `ideal` by ratio as the default."""
        return self.choose(name, choices, min(choices, key=lambda x: abs(math.log(x / max(ideal, 0.5)))))

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key` for the current set of stages."""
        return self.constant_analysis((key, self._structure), compute)

    def remember_about(self, names: Sequence[str], key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key` for the current form of the stages in `names`.

        Unlike with `remember`, inlining an unrelated stage does not invalidate the result.
        """
        versions = tuple((name, self._dataflow.inlined_into(name)) for name in names)
        return self.constant_analysis((key, versions, self._splits), compute)

    def constant_analysis(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key`. The result may depend on no steps but rewrites."""
        if key not in self._memo:
            self._memo[key] = compute()
        result: T = self._memo[key]
        return result

    def least_extent(self, axis: Axis) -> int:
        """Return the axis's extent, or the smallest positive one that it may have at run time."""
        if not axis.limit:
            return axis.extent
        return max(1, affine.bounds(axis.limit, size_ranges(self.operator.sizes))[0])

    def view(self, name: str) -> View:
        return self.remember_about([name], "view", lambda: make_view(self.operator, self.plans, name))

    def reads(self, name: str) -> set[str]:
        """Return the tensors that a stage reads, directly or through inlined stages."""
        return self._dataflow.reads[name]

    def readers(self, tensor: str) -> list[str]:
        """Return the names of the stages that read a tensor, leaving out inlined stages."""
        return self._dataflow.readers[tensor]

    def result(self, name: str) -> Stage:
        """Return the epilogue stage that is fused into the stage `name`, or else that stage itself."""
        return self.plans[self._epilogues.get(name, name)].stage

    def unscheduled(self) -> list[str]:
        """Return the stages that have loops which no rule has arranged yet, consumers first."""
        return [
            name
            for name, plan in reversed(list(self.plans.items()))
            if plan.has_loops and name not in self.scheduled
        ]

    def _number(self, key: Hashable) -> int:
        """Intern `key`: return a small integer that stands for it and is cheaper to hash."""
        return self.constant_analysis(("number", key), lambda: len(self._memo))


class _Dataflow:
    """An index of which stages read which tensors, so that the rules need not search the stages."""

    def __init__(self, plans: Plans) -> None:
        self._plans = plans

    @cached_property
    def reads(self) -> dict[str, set[str]]:
        kept = (name for name, plan in self._plans.items() if not isinstance(plan.placement, Inline))
        return {name: tensors_read(self._plans, name) for name in kept}

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        readers = defaultdict(list)
        for name, tensors in self.reads.items():
            for tensor in tensors:
                readers[tensor].append(name)
        return readers

    def inlined_into(self, name: str) -> frozenset[str]:
        return frozenset(x for x in self.reads[name] if x in self._plans and x not in self.reads)
