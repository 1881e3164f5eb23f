"""The inputs of a search, the events that it reports while it runs, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pipeline.base.errors import TilewrightError
from pipeline.database import TuningRecord
from pipeline.language.operator import Operator
from pipeline.measure.runner import Measurement
from pipeline.schedule.steps import Steps
from pipeline.search.space.interface import Knobs, Space


class SearchError(TilewrightError, RuntimeError):
    """The search found no kernel that works."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One candidate schedule that was measured, and so counted against the budget."""

    number: int  # from 0, within its workload and this run
    knobs: Knobs
    steps: Steps
    measurement: Measurement
    predicted: float | None  # minus the logarithm of the seconds that the cost model expected
    features: NDArray[np.float32]
    spans: Mapping[str, tuple[float, float]]  # "propose", "build", "check", "measure": Unix start and end
    elapsed: float  # seconds since the search began
    sizes: Mapping[str, int] = field(default_factory=dict)  # where it was timed, if not at the typical sizes


@dataclass(frozen=True)
class Round:
    number: int
    trials: int  # so far
    # Of the pairs of trials that include one from this round, the fraction that the model ranked correctly.
    accuracy: float | None


class Observer:
    """Receives a search's events. No kernel is being timed on this machine while a method runs."""

    overhead = 0.0  # seconds spent in these methods that the budget excludes

    def on_start(self) -> None:
        """Called before the reference is computed and the first trial is measured."""

    def on_trial(self, trial: Trial) -> None:
        """Called when a trial has ended and has been stored in the database."""

    def on_round(self, round_: Round) -> None:
        """Called after each round of trials, before the cost model learns from them."""

    def on_retiming(self, count: int) -> None:
        """Called when the search is over, before its `count` best schedules are timed again."""


@dataclass(frozen=True)
class Task:
    """One operator to tune, with the space of schedules to search."""

    op: Operator
    space: Space
    observer: Observer = field(default_factory=Observer)
    weight: float = 1.0  # how often the workload runs in its suite
    rivals: tuple[Steps, ...] = ()  # other schedules to include in the final re-timing
    seconds: float | None = None  # its measured part of a network's run, which then replaces `weight`


@dataclass(frozen=True)
class Finalist:
    steps: Steps
    knobs: Knobs
    measurement: Measurement
    record: TuningRecord


@dataclass(frozen=True)
class Outcome:
    """The result of one workload's search. If `winner` is None, the search failed or was interrupted.

    `stop` is "trials", "seconds", "patience", "stalled", "exhausted", "interrupted" or "error".
    """

    winner: Finalist | None
    finalists: tuple[Finalist, ...]  # best first; empty if they were not re-timed
    trials: tuple[Trial, ...]
    refused: Mapping[str, int]  # points that cost no budget, by reason
    stop: str
    error: TilewrightError | None
    untuned: Steps | None = None  # the space's first pick, which is among the finalists unless it failed
