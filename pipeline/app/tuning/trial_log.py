"""Reports a running search to trials.jsonl, the terminal, and MLflow's metrics, traces and table."""

import json
import math
import time
from collections.abc import Sequence
from typing import Any

from pipeline import search
from pipeline.app.job import Job
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import ShowProgress, format_seconds, plural
from pipeline.app.tracking import Span, TrackedRun
from pipeline.language import at_sizes
from pipeline.measure.check.plan import is_large
from pipeline.schedule import format_step, steps_to_data
from pipeline.search import Outcome, Round, Trial

_LEAST_USEFUL_TRIALS = 5
_SLOW_TRIAL_SECONDS = 0.5  # faster trials never cause a warning about the budget


class TrialLog(search.Observer):
    def __init__(self, job: Job, tracked: TrackedRun, show: ShowProgress) -> None:
        self.job, self.tracked, self.show = job, tracked, show
        self.path = job.run_dir / "trials.jsonl"
        self.path.write_text("")
        self._best = math.inf
        self._round: list[Trial] = []
        self._rounds = 0
        self._reference_seconds = 0.0
        self._warned_of_budget = False

    def on_start(self) -> None:
        self._announce_if_large("preparing the inputs and the reference, outside the budget")

    def on_trial(self, trial: Trial) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            wall = round(time.monotonic() - self.job.started, 3)
            file.write(json.dumps(_json_line(trial) | {"wall_seconds": wall}) + "\n")
        self._round.append(trial)
        if (seconds := trial.measurement.seconds) and not trial.sizes:
            self._best = min(self._best, seconds)
            best = {"best_seconds": self._best, "best_gflops": describe.gflops(self.job.operator, self._best)}
            self.tracked.log_metrics({"trial_seconds": seconds} | best, trial.number)
        self._reference_seconds += trial.measurement.reference_seconds
        self._show(trial)
        if trial.number == 0:
            self._warn_if_budget_is_short(trial)
        start = time.monotonic()
        self.tracked.tracker.tick(trial.elapsed)
        self.overhead += time.monotonic() - start

    def on_round(self, round_: Round) -> None:
        self.tracked.log_metrics({"model_accuracy": round_.accuracy}, round_.number)
        self._trace_round()

    def on_retiming(self, count: int) -> None:
        self._announce_if_large(f"re-timing {plural(count, 'finalist')}, then checking the winner in full")
        self.show(1, f"re-timing {plural(count, 'finalist')}")

    def close(self, trials: Sequence[Trial]) -> None:
        """Finish logging a search to MLflow: send the last round's trace and the table of all trials."""
        self._trace_round()
        if trials and self.tracked.tracker.enabled:
            names = search.feature_names(self.job.config.cost_model, len(trials[0].features))
            self.tracked.log_table("trials_table.json", [_table_row(trial, names) for trial in trials])

    def ran_out_of_time(self, outcome: Outcome) -> bool:
        """Return whether the time budget ended after too few trials, and the user was not yet warned."""
        too_few = len(outcome.trials) < min(_LEAST_USEFUL_TRIALS, self.job.config.budget.trials or math.inf)
        timed = not describe.absence(self.job.target)
        return outcome.stop == "seconds" and too_few and timed and not self._warned_of_budget

    def _announce_if_large(self, activity: str) -> None:
        if is_large(at_sizes(self.job.operator)):
            self.job.console.note(f"{describe.operator_text(self.job.operator)}: {activity}")

    def _warn_if_budget_is_short(self, trial: Trial) -> None:
        budget, durations = self.job.config.budget, trial.measurement.durations
        each = durations.get("check", 0) + durations.get("measure", 0)
        if not (budget.seconds and trial.measurement.seconds and each > _SLOW_TRIAL_SECONDS):
            return
        if budget.seconds / each < min(_LEAST_USEFUL_TRIALS, budget.trials or math.inf):
            self._warned_of_budget = True
            self.job.console.warn(
                f"One trial of {describe.operator_text(self.job.operator)} takes {format_seconds(each)}, so "
                f"budget.seconds={budget.seconds:g} allows no real search. For 30 trials, use "
                f"budget.seconds={math.ceil(30 * each)}."
            )

    def _show(self, trial: Trial) -> None:
        budget, count = self.job.config.budget, trial.number + 1
        spent = trial.elapsed - self.overhead - self._reference_seconds
        done = max(count / (budget.trials or math.inf), spent / (budget.seconds or math.inf))
        best = f", best {describe.speed_text(self.job.operator, self._best)}" if self._best < math.inf else ""
        self.show(min(done, 1), f"{spent:.0f} s, {plural(count, 'trial')}{best}")

    def _trace_round(self) -> None:
        spans = tuple(_span(trial) for trial in self._round if trial.spans)
        if spans and self.tracked.tracker.enabled:
            inputs = {"operator": describe.operator_text(self.job.operator), "round": self._rounds}
            outputs = {"trials": len(spans), "best_seconds": self._best if self._best < math.inf else None}
            self.tracked.log_trace(_enclosing_span(f"round {self._rounds}", spans, inputs, outputs))
            self._rounds += 1
        self._round = []


def _json_line(trial: Trial) -> dict[str, Any]:
    measurement = trial.measurement
    return {
        "trial": trial.number,
        "status": measurement.status,
        "seconds": measurement.seconds,
        "predicted": trial.predicted,
        "knobs": dict(trial.knobs),
        "steps": steps_to_data(trial.steps),
        "error": measurement.error,
    } | {key: dict(value) for key, value in (("notes", measurement.notes), ("sizes", trial.sizes)) if value}


def _table_row(trial: Trial, feature_names: Sequence[str]) -> dict[str, Any]:
    line = _json_line(trial)
    return (
        {key: line[key] for key in ("trial", "status", "seconds", "predicted")}
        | {"steps": "\n".join(map(format_step, trial.steps)), "error": line["error"]}
        | {f"{phase}_seconds": end - start for phase, (start, end) in trial.spans.items()}
        | {f"knob.{name}": str(value) for name, value in trial.knobs.items()}
        | {f"size.{name}": value for name, value in trial.sizes.items()}
        | {f"note.{name}": value for name, value in trial.measurement.notes.items()}
        | {
            f"feature.{name}": round(float(x), 4)
            for name, x in zip(feature_names, trial.features, strict=False)
        }
    )


def _span(trial: Trial) -> Span:
    phases = tuple(Span(name, start, end) for name, (start, end) in trial.spans.items())
    measurement = trial.measurement
    outputs = {"status": measurement.status, "seconds": measurement.seconds, "predicted": trial.predicted}
    return _enclosing_span(f"trial {trial.number}", phases, dict(trial.knobs), outputs, measurement.error)


def _enclosing_span(
    name: str,
    parts: tuple[Span, ...],
    inputs: dict[str, Any],
    outputs: dict[str, Any],
    error: str | None = None,
) -> Span:
    start, end = min(part.start for part in parts), max(part.end for part in parts)
    return Span(name, start, end, inputs, outputs, error, parts)
