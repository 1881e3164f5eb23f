"""The tuning loop, which shares one budget, runner and cost model among one or more workloads."""

from __future__ import annotations

import math
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.base.errors import TilewrightError, UserError
from pipeline.base.target import Target
from pipeline.database import Database
from pipeline.measure.runner import Runner, RunnerError, WorkloadError, is_untimed
from pipeline.search.cost.models import make_model
from pipeline.search.settings import Settings
from pipeline.search.tuning.allocation import expected_saving
from pipeline.search.tuning.outcome import Finalist, Outcome, SearchError, Task
from pipeline.search.tuning.transfer import train_on_other_workloads

if TYPE_CHECKING:
    from pipeline.search.tuning.tuner import Tuner


@dataclass(frozen=True)
class Allowance:
    """The number of trials and the seconds that one call of `tune_together` may use."""

    trials: int
    seconds: float

    @classmethod
    def of(cls, settings: Settings, target: Target) -> Allowance:
        longest = settings.search.untimed_seconds if is_untimed(target) else math.inf
        return cls(settings.budget.trials or sys.maxsize, min(settings.budget.seconds or math.inf, longest))

    def share(self, fraction: float) -> Allowance:
        return (
            self if fraction == 1 else Allowance(math.ceil(self.trials * fraction), self.seconds * fraction)
        )


def tune_together(
    tasks: Sequence[Task],
    target: Target,
    settings: Settings,
    database: Database,
    runner: Runner,
    allowance: Allowance,
) -> list[Outcome]:
    """Tune several workloads under one budget, and return the outcome of each.

    After the search, the best few schedules of each workload are timed again to choose its winner.

    Each round of trials goes to the task where it should most reduce the weighted total time. A task that the
    allowance never reaches gets its untuned schedule, after a check.
    """
    from pipeline.search.tuning.tuner import Shared, Tuner  # late, since Optuna is slow to import

    started = time.monotonic()
    model = make_model(settings.cost_model, target, settings.seed)
    shared = Shared(target, settings, database, runner, model, started)
    tuners = [Tuner(task, shared) for task in tasks]
    budget = _Budget(tuners, allowance, started)
    finalists: dict[Tuner, list[Finalist]] = {}
    stop, error = None, None
    try:
        for tuner in tuners:
            _advance(tuner, budget)
        if budget.trials_left() and not is_untimed(target):
            train_on_other_workloads(model, database, {tuner.workload for tuner in tuners})
        while budget.trials_left() and (active := [tuner for tuner in tuners if not tuner.stop]):
            _advance(max(active, key=lambda tuner: expected_saving(_weight(tuner), tuner.progress)), budget)
        for tuner in tuners:
            tuner.stop = tuner.stop or budget.stop_reason()
        for tuner in tuners:
            with _isolated_failure(tuner):
                finalists[tuner] = _retime(tuner, target, settings, runner)
    except KeyboardInterrupt:
        stop = "interrupted"
    except RunnerError as lost:
        stop, error = "error", lost
    return [_outcome(tuner, finalists.get(tuner), target, stop, error) for tuner in tuners]


def _weight(tuner: Tuner) -> float:
    """Return the factor that converts a workload's kernel time into its part of the suite's total time."""
    first = next((seconds for seconds in tuner.progress if seconds < math.inf), None)
    return tuner.task.seconds / first if tuner.task.seconds and first else tuner.task.weight


class _Budget:
    """The limits on trials and time, which all the tuners share."""

    def __init__(self, tuners: list[Tuner], allowance: Allowance, started: float) -> None:
        self._tuners, self._trials, self._deadline = tuners, allowance.trials, started + allowance.seconds

    def trials_left(self) -> int:
        """Return how many more trials may start. The very first trial may start even if the time is up."""
        used = sum(len(tuner.trials) for tuner in self._tuners)
        excluded = sum(tuner.task.observer.overhead + tuner.reference_seconds for tuner in self._tuners)
        return 0 if used and time.monotonic() - excluded >= self._deadline else self._trials - used

    def stop_reason(self) -> str:
        return "trials" if sum(len(tuner.trials) for tuner in self._tuners) >= self._trials else "seconds"


@contextmanager
def _isolated_failure(tuner: Tuner) -> Iterator[None]:
    """Catch a workload's error in the `with` block, and stop only that workload's tuner."""
    try:
        yield
    except (UserError, WorkloadError) as error:
        tuner.stop, tuner.error = "error", error


def _advance(tuner: Tuner, budget: _Budget) -> None:
    if budget.trials_left():
        with _isolated_failure(tuner):
            tuner.advance(budget.trials_left)


def _retime(tuner: Tuner, target: Target, settings: Settings, runner: Runner) -> list[Finalist]:
    if tuner.error:
        return []
    if is_untimed(target):
        if not tuner.trials:
            tuner.selection.check_untimed(tuner.untuned.steps, tuner.untuned.knobs, runner)
        return []
    required = [(tuner.untuned.steps, tuner.untuned.knobs), *((steps, {}) for steps in tuner.task.rivals)]
    finalists = tuner.selection.finalists(settings.search.finalists, required)
    if not finalists:
        return []
    tuner.task.observer.on_retiming(len(finalists))
    return tuner.selection.retime(finalists, runner)


def _outcome(
    tuner: Tuner,
    finalists: list[Finalist] | None,
    target: Target,
    stop: str | None,
    error: TilewrightError | None,
) -> Outcome:
    """Choose a workload's winner and assemble the result of its search.

    `stop` and `error` are set if the run was cut short. `finalists` is None if there was no final re-timing.
    """
    if is_untimed(target):
        winner = tuner.selection.pick_untimed()
    elif finalists is None:
        winner = tuner.selection.best_so_far()
    else:
        winner = next((finalist for finalist in finalists if finalist.measurement.seconds), None)
    error = tuner.error or error
    if winner is None and error is None and stop is None:
        error = _failure(tuner, finalists or [])
    stop = stop or ("error" if error else tuner.stop)
    assert stop
    refused = dict(tuner.points.refused)
    untuned = tuner.untuned.steps if finalists else None
    return Outcome(winner, tuple(finalists or ()), tuple(tuner.trials), refused, stop, error, untuned)


def _failure(tuner: Tuner, finalists: list[Finalist]) -> SearchError:
    results = [trial.measurement for trial in tuner.trials] + [each.measurement for each in finalists]
    failures = [result for result in results if result.failed]
    if not failures:
        return SearchError(
            f"No kernel for {tuner.workload} works: all failed in earlier runs, and are not tried again."
            " Use database=none to see why."
        )
    counts = Counter(result.status for result in failures)
    summary = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    reason = next(result.error for result in failures if result.status == counts.most_common(1)[0][0])
    return SearchError(f"No kernel for {tuner.workload} works ({summary}). The reason: {reason}")
