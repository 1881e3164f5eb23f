"""Searches one workload, one round at a time, so that a suite can interleave several searches."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import optuna

from pipeline.base.errors import ConfigError, TilewrightError, suggestion
from pipeline.base.target import Target
from pipeline.database import Database, TuningRecord, Workload
from pipeline.language import flops
from pipeline.lowering.ir import PrimFunc
from pipeline.measure.runner import UNTIMED, Measurement, Runner, is_untimed
from pipeline.search.cost.models import CostModel, Row, analytic_score, pairwise_accuracy
from pipeline.search.pick import pick_point
from pipeline.search.sampling.algorithms import rival_algorithms
from pipeline.search.sampling.guided import GuidedSampler
from pipeline.search.sampling.points import Point, Points
from pipeline.search.sampling.policies import near
from pipeline.search.sampling.samplers import GridSampler, Study, UsedUp
from pipeline.search.settings import Settings
from pipeline.search.tuning.outcome import Round, Task, Trial
from pipeline.search.tuning.retiming import WinnerSelection
from pipeline.search.tuning.stopping import has_stalled
from pipeline.search.tuning.transfer import borrowed_knobs, lowered

_HISTORY = 500  # records that are read at the start; the database is asked about any beyond
_RECALLED = 100  # this many of the fastest records, and of the latest, are given to the sampler and the model
_SCORING_SHARE = 0.5  # of a trial's duration: the time to score candidates, in a search that ends by itself
_PROGRESS = 0.99  # only a time below this fraction of the best resets `budget.patience`


@dataclass(frozen=True)
class Shared:
    """The settings and objects that the tuners of all the workloads in one run share."""

    target: Target
    settings: Settings
    database: Database
    runner: Runner
    model: CostModel
    started: float  # by `time.monotonic`


@dataclass(frozen=True)
class _Proposal:
    point: Point
    row: Row
    predicted: float | None
    span: tuple[float, float]


class Tuner:
    """The search for one workload's fastest schedule.

    `stop` is set once the tuner will run no more trials. `progress` holds the best time after each trial.
    """

    def __init__(self, task: Task, shared: Shared) -> None:
        self.task, self.workload, self._shared = task, Workload(task.op), shared
        self.points = Points(task.space, task.op, shared.target)
        self.selection = WinnerSelection(self.workload, shared.target, shared.database, shared.runner)
        self.trials: list[Trial] = []
        self.progress: list[float] = []
        self.best = math.inf  # a drift-corrected time, or the analytic estimate if there is no device
        self.reference_seconds = 0.0
        self.stop: str | None = None
        self.error: TilewrightError | None = None
        self._flops = flops(task.op)
        self._rounds = self._trials_without_gain = 0
        self._spent: list[float] = []  # the seconds that this workload's rounds had taken after each trial
        self._origin = 0.0  # the moment, by `time.monotonic`, from which the current round counts them
        self._history: list[TuningRecord] = []
        self._sampler = self._make_sampler()
        self._study = Study(self._sampler, self.points, shared.settings.seed)

    @cached_property
    def untuned(self) -> Point:
        return pick_point(self.task.space, self.task.op, self._shared.target)

    def advance(self, trials_left: Callable[[], int]) -> None:
        """Run one round of trials, or as many of them as the budget has left.

        The first round is only the untuned pick, so it starts before any model is trained. Rounds then
        double up to their full size: early trials gain most, and a suite should spread them.
        """
        shared, before = self._shared, len(self.trials)
        self._begin_round()
        self._origin = self._clock() - (self._spent[-1] if self._spent else 0)
        size = max(min(shared.settings.search.round_trials, 2**self._rounds), shared.runner.width)
        goal = before + (size if self._rounds else 1)
        while (
            not self.stop and (count := min(goal - len(self.trials), shared.runner.width, trials_left())) > 0
        ):
            self._run(self._propose(count))
        if len(self.trials) > before:
            times = [trial.measurement.seconds for trial in self.trials]
            accuracy = pairwise_accuracy([trial.predicted for trial in self.trials], times, before)
            self.task.observer.on_round(Round(self._rounds, len(self.trials), accuracy))
        self._rounds += 1

    def _clock(self) -> float:
        return time.monotonic() - self.task.observer.overhead

    def _begin_round(self) -> None:
        shared = self._shared
        if self._rounds == 0:
            self.task.observer.on_start()
            shared.runner.prepare(self.task.op, shared.target)
            shared.database.commit_workload(self.workload)
            self._read_history()
            return
        if self._rounds == 1:
            self._recall()
        # In a suite, similar workloads improve meanwhile, so rounds 1, 2, 4, 8... read their knobs again.
        if isinstance(self._sampler, GuidedSampler) and self._rounds.bit_count() == 1:
            self._sampler.start_from(borrowed_knobs(shared.database, self.workload, shared.target))
            if self._rounds == 1:
                rivals = rival_algorithms(self.task.space, self.task.op, shared.target, self.untuned)
                self._sampler.start_from(point.knobs for point in rivals)
        if isinstance(self._sampler, GuidedSampler) and shared.settings.budget.stall_seconds and self.trials:
            typical = statistics.median(sum(trial.measurement.durations.values()) for trial in self.trials)
            self._sampler.seconds_per_plan = _SCORING_SHARE * typical or math.inf
        shared.model.refit()

    def _make_sampler(self) -> optuna.samplers.BaseSampler:
        search, seed = self._shared.settings.search, self._shared.settings.seed % 2**32
        predict = partial(self._shared.model.predict, self.workload.shash)
        samplers: Mapping[str, Callable[[], optuna.samplers.BaseSampler]] = {
            "guided": lambda: GuidedSampler(self.points, search, self._describe, predict, seed),
            "tpe": lambda: optuna.samplers.TPESampler(seed=seed),
            "random": lambda: optuna.samplers.RandomSampler(seed=seed),
            "grid": lambda: GridSampler(self.points),
        }
        if search.name not in samplers:
            hint = suggestion(search.name, samplers)
            raise ConfigError(f"search.name: unknown search '{search.name}'.{hint}")
        return samplers[search.name]()

    def _describe(self, func: PrimFunc) -> Row:
        return self._shared.model.describe(func, self._flops)

    def _read_history(self) -> None:
        database, target = self._shared.database, self._shared.target
        history = database.history(self.workload, target, _HISTORY)
        # The compiler has changed since a stale record failed, so its schedule deserves another try.
        usable = [record for record in history if record.seconds or not record.stale]
        # A time with warm caches says little about cold ones, and the other way round.
        usable = [record for record in usable if not record.seconds or record.cold == self.selection.cold]
        self._history = [record for record in usable if record.status != UNTIMED or is_untimed(target)]
        tried = {record.fingerprint for record in self._history}
        retry = {record.fingerprint for record in history} - tried
        fingerprint = self.workload.names.fingerprint
        if len(history) >= _HISTORY:
            self.points.is_known = lambda steps: (
                fingerprint(steps) not in retry and database.knows(self.workload, target, steps)
            )
        elif tried:
            self.points.is_known = lambda steps: fingerprint(steps) in tried
        for record in self._history:
            self.selection.add(record, record.seconds)
            self.best = min(self.best, record.seconds or math.inf)

    def _recall(self) -> None:
        """Resume from the database: feed this workload's earlier records to the sampler and cost model.

        Their loop nests are also marked as tried.
        """
        fastest = sorted(self._history, key=lambda record: record.seconds or math.inf)[:_RECALLED]
        records = {record.fingerprint: record for record in (*fastest, *self._history[-_RECALLED:])}
        for record, func in lowered(records.values(), self._shared.target):
            self.points.remember(func)
            if self._shared.model.learns and record.status != UNTIMED:
                self._shared.model.observe(self.workload.shash, self._describe(func), record.seconds)
            if record.seconds and record.knobs:
                point = self.points.draw(near(record.knobs))
                if not point.refusal:
                    self._study.recall(point, record.seconds)

    def _propose(self, count: int) -> list[_Proposal]:
        proposals: list[_Proposal] = []
        while len(proposals) < count:
            start = time.time()
            try:
                found = None if self._rounds else self._study.ask_for(self.untuned)
                point, func = found or self._study.ask()
            except UsedUp:
                self.stop = "exhausted"
                break
            row = self._describe(func)
            scores = self._shared.model.predict(self.workload.shash, [row])
            predicted = None if scores is None else scores.item()
            proposals.append(_Proposal(point, row, predicted, (start, time.time())))
        return proposals

    def _run(self, proposals: list[_Proposal]) -> None:
        shared, start = self._shared, time.time()
        best = self.best if self.best < math.inf and not is_untimed(shared.target) else None
        schedules = [proposal.point.steps for proposal in proposals]
        waits = [0.0]
        for index, measurement in shared.runner.measure_many(self.task.op, shared.target, schedules, best):
            waits.append(measurement.reference_seconds)
            self._record_trial(proposals[index], measurement, start)
        self.reference_seconds += max(waits)  # the workers of a cluster wait in parallel

    def _record_trial(self, proposal: _Proposal, measurement: Measurement, sent: float) -> None:
        shared, point = self._shared, proposal.point
        record = self.selection.record(point.steps, point.knobs, measurement)
        spans = {"propose": proposal.span, **_spans(measurement.durations, sent, time.time())}
        elapsed = time.monotonic() - shared.started
        number, predicted = len(self.trials), proposal.predicted
        trial = Trial(number, point.knobs, point.steps, measurement, predicted, proposal.row, spans, elapsed)
        corrected = measurement.corrected_seconds
        seconds = corrected if corrected and 0 < corrected < math.inf else None
        cost = math.exp(-analytic_score(proposal.row)) if measurement.status == UNTIMED else seconds
        shared.database.commit_tuning_record(record)
        self.trials.append(trial)
        self.selection.add(record, cost)
        self.task.observer.on_trial(trial)
        self._study.tell(point, cost)
        if not is_untimed(shared.target):
            shared.model.observe(self.workload.shash, proposal.row, seconds)
        self._note_progress(cost or math.inf)

    def _note_progress(self, cost: float) -> None:
        self._trials_without_gain = 0 if cost < _PROGRESS * self.best else self._trials_without_gain + 1
        self.best = min(self.best, cost)
        self.progress.append(self.best)
        self._spent.append(self._clock() - self._origin)
        budget = self._shared.settings.budget
        if self._trials_without_gain >= (budget.patience or math.inf):
            self.stop = self.stop or "patience"
        if budget.stall_seconds and has_stalled(
            self.progress, self._spent, len(self.untuned.free), budget.stall_seconds
        ):
            self.stop = self.stop or "stalled"


def _spans(durations: Mapping[str, float], sent: float, ended: float) -> dict[str, tuple[float, float]]:
    """Estimate when each phase of a trial started and ended, from the durations of the phases.

    The build starts when the trial is sent to the runner, and the check and the timing come last.
    """
    spans = {}
    for phase in ("measure", "check"):
        if phase in durations:
            spans[phase] = (ended - durations[phase], ended)
            ended -= durations[phase]
    return {"build": (sent, sent + durations.get("build", 0)), **dict(reversed(spans.items()))}
