"""The schedule that rules write, one after another."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from pipeline.base.target import Target
from pipeline.language.operator import Operator, Stage
from pipeline.schedule.apply import apply_step
from pipeline.schedule.state import Plans, naive_plan
from pipeline.schedule.steps import FuseEpilogue, Inline, SplitReduction, Step
from pipeline.search.rules.view import View, make_view
from pipeline.search.space.interface import Choose, V

T = TypeVar("T")


class Draft:
    """`plans` follows only the steps that change what the stages are, and never those on loops."""

    def __init__(self, operator: Operator, target: Target, choose: Choose, memo: dict[Any, Any]) -> None:
        self.operator, self.target = operator, target
        self.steps: list[Step] = []
        self.plans: Plans = {stage.name: naive_plan(stage) for stage in operator.stages}
        self.row_loops: dict[str, str] = {}  # of a stage that others are computed in: the loop of its tasks
        self.row_axes: dict[str, tuple[str, ...]] = {}  # and the axes that those cut
        self.boxes: dict[str, Mapping[str, int]] = {}  # of a fused stage: its axes' extents in one task
        self.scheduled: set[str] = set()  # stages whose loops a rule has laid out
        self._choose, self._memo = choose, memo
        self._structure: tuple[Step, ...] = ()

    def add(self, *steps: Step) -> None:
        for step in steps:
            if isinstance(step, Inline | FuseEpilogue | SplitReduction):
                self.plans = apply_step(self.plans, step)
                self._structure += (step,)
            self.steps.append(step)

    def choose(self, name: str, choices: Sequence[V], default: V | None = None) -> V:
        """A knob with one choice is no knob."""
        return choices[0] if len(choices) == 1 else self._choose(name, choices, default)

    def choose_near(self, name: str, choices: Sequence[int], ideal: float) -> int:
        return self.choose(name, choices, min(choices, key=lambda x: abs(math.log(x / max(ideal, 0.5)))))

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """An analysis of the stages as they now are, shared by all the points of a space."""
        return self.constant_analysis((key, self._structure), compute)

    def constant_analysis(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The same, for one that no step changes."""
        if key not in self._memo:
            self._memo[key] = compute()
        result: T = self._memo[key]
        return result

    def view(self, name: str) -> View:
        return self.remember(("view", name), lambda: make_view(self.operator, self.plans, name))

    def result(self, name: str) -> Stage:
        """The stage whose values the named stage's loops store: its fused epilogue, or itself."""
        fused = (
            plan for plan in self.plans.values() if plan.placement == FuseEpilogue(plan.stage.name, name)
        )
        return next(fused, self.plans[name]).stage

    def unscheduled(self) -> list[str]:
        """The stages that have loops which no rule has laid out, consumers first."""
        return [
            name
            for name, plan in reversed(list(self.plans.items()))
            if plan.has_loops and name not in self.scheduled
        ]
