"""The adapter between a space and Optuna. The study is in memory, and is refilled from the database."""

import abc
import math
import random
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from pipeline.lowering.ir import PrimFunc
from pipeline.search.sampling.points import Path, Point, Points
from pipeline.search.sampling.policies import Knob

_ATTEMPTS = 4  # invalid or repeated proposals from a sampler before a random open point is used instead


class UsedUp(Exception):
    """Raised when the sampler can find no untried point in the schedule space."""


class PlanningSampler(optuna.samplers.BaseSampler, abc.ABC):
    """A sampler that chooses a whole point before each trial, then gives Optuna one knob at a time."""

    def __init__(self, points: Points) -> None:
        self.points = points
        self._answers: dict[str, int] = {}

    @abc.abstractmethod
    def plan(self) -> Point | None:
        """Choose the next point (set of knob values) to measure, or return None if none is left."""

    def learn(self, point: Point, seconds: float | None) -> None:
        """Tell the sampler the measured time of a point. `seconds` is None if the candidate failed."""

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        if "fixed_params" not in trial.system_attrs:
            if (point := self.plan()) is None:
                raise UsedUp
            self._answers = _parameters(point)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> int:
        return self._answers[param_name]

    def infer_relative_search_space(self, *_: Any, **__: Any) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {}


class GridSampler(PlanningSampler):
    """A sampler that visits every point of a space in order.

    Optuna's own needs the whole grid in advance, which knobs that depend on each other make impossible.
    """

    def plan(self) -> Point | None:
        return self.points.scan(min)


class Study:
    """Optuna's ask-and-tell interface over a space. Invalid and repeated points are pruned and redrawn."""

    def __init__(self, sampler: optuna.samplers.BaseSampler, points: Points, seed: int) -> None:
        self.study = new_study(sampler)
        self._points = points
        self._rng = random.Random(seed)
        self._running: dict[Path, optuna.Trial] = {}

    def ask(self) -> tuple[Point, PrimFunc]:
        """Return the next untried point with its lowered loop nest. Raise `UsedUp` if there is none."""
        for _ in range(_ATTEMPTS):
            if found := self._attempt():
                return found
        point = self._points.scan(self._rng.choice)
        if point and (found := self.ask_for(point)):
            return found
        raise UsedUp

    def ask_for(self, point: Point) -> tuple[Point, PrimFunc] | None:
        """Start a trial of this point, and return it with its loop nest. Return None if it is a repeat."""
        self.study.enqueue_trial(_parameters(point))
        return self._attempt()

    def tell(self, point: Point, seconds: float | None) -> None:
        trial = self._running.pop(point.path)
        if seconds:
            self.study.tell(trial, math.log(seconds))
        else:
            self.study.tell(trial, state=TrialState.PRUNED)  # TPE avoids pruned points, but not failed ones
        self._learn(point, seconds)

    def recall(self, point: Point, seconds: float) -> None:
        """Add a trial from an earlier run to the study."""
        distributions = {_parameter(knob): _distribution(knob) for knob in point.asked}
        params = _parameters(point)
        trial = optuna.create_trial(params=params, distributions=distributions, value=math.log(seconds))
        self.study.add_trial(trial)
        self._learn(point, seconds)

    def _learn(self, point: Point, seconds: float | None) -> None:
        if isinstance(self.study.sampler, PlanningSampler):
            self.study.sampler.learn(point, seconds)

    def _attempt(self) -> tuple[Point, PrimFunc] | None:
        trial = self.study.ask()
        point = self._points.draw(lambda knob: _suggest(trial, knob))
        if (func := self._points.claim(point)) is None:
            self.study.tell(trial, state=TrialState.PRUNED)
            return None
        self._running[point.path] = trial
        return point, func


def new_study(sampler: optuna.samplers.BaseSampler | None = None) -> optuna.Study:
    """Create an in-memory study without Optuna's log message."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _parameter(knob: Knob) -> str:
    """Return the name of a knob's Optuna parameter.

    The name includes the choices, because a knob's choices can vary and an Optuna parameter's cannot.
    """
    return f"{knob.name} {list(knob.choices)}"


def _parameters(point: Point) -> dict[str, int]:
    return {_parameter(knob): position for knob, position in point.answers()}


def _distribution(knob: Knob) -> BaseDistribution:
    count = len(knob.choices)
    return IntDistribution(0, count - 1) if knob.ordered else CategoricalDistribution(range(count))


def _suggest(trial: optuna.Trial, knob: Knob) -> int:
    if knob.ordered:
        return trial.suggest_int(_parameter(knob), 0, len(knob.choices) - 1)
    return int(trial.suggest_categorical(_parameter(knob), range(len(knob.choices))))
