"""The tuning run of one workload: its folder, its MLflow run and the files of its winner.

A run ends in two phases. `save` writes the results that must not be lost, and may time kernels. `publish`
draws the report and sends the rest to MLflow; nothing may be timed after that until the tracker is flushed.
"""

import time
from dataclasses import dataclass
from pathlib import Path

from pipeline import search
from pipeline.app.job import Job
from pipeline.app.report import Report, render_report
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import ShowProgress
from pipeline.app.tracking import TrackedRun, Tracker
from pipeline.app.tuning import profile
from pipeline.app.tuning.gains import Gains, find_gains
from pipeline.app.tuning.trial_log import TrialLog
from pipeline.base.atomic import write_atomic
from pipeline.base.yaml_text import dump_yaml
from pipeline.bench import Peaks
from pipeline.database import TuningRecord
from pipeline.database.schedule_file import format_schedule_file
from pipeline.database.version import COMPILER_VERSION
from pipeline.measure import Runner
from pipeline.runtime import Module
from pipeline.schedule.steps import Steps
from pipeline.search import Outcome

_EARLY_STOP_STATUSES = {"interrupted": "KILLED", "error": "FAILED"}
_REPORT, _LOOP_NEST = "report.html", "loop_nest.txt"
_DESCRIPTION = (
    "`seconds` and `gflops` are the winner's, re-timed after the search. `best_seconds` and `best_gflops` "
    "follow the fastest single trial, which noise can flatter, and end on the re-timed figures."
)


@dataclass(frozen=True)
class TuneResult:
    """The result of tuning one workload: the best kernel, its tuning record, and the run's folder."""

    module: Module
    record: TuningRecord
    run_dir: Path


class TuningRun:
    """The files and the MLflow run of one workload's search.

    The caller passes `task` to the search and the search's outcome to `save`. It then calls `publish`,
    flushes the tracker, and calls `write_result`.
    """

    outcome: Outcome

    def __init__(
        self, job: Job, tracker: Tracker, show: ShowProgress, parent: TrackedRun | None = None
    ) -> None:
        self.job = job
        space = job.compiler.space_for(job.operator)  # an invalid space is refused before any folder is made
        folder = job.schedule_folder  # a damaged file in this folder is also refused before the search
        shared = folder.query_tuning_record(job.workload, job.target) if folder else None
        self._previous = shared or job.database.query_tuning_record(job.workload, job.target)
        self.gains = Gains()
        name = f"{describe.operator_text(job.operator)} on {job.target.kind}, {job.config.search.name}"
        self.tracked = tracker.start_run(name, job.settings_data(), _tags(job), parent)
        self._trial_log = TrialLog(job, self.tracked, show)
        self.task = search.Task(
            job.operator, space, observer=self._trial_log, rivals=(shared.trace,) if shared else ()
        )
        self.result: TuneResult | None = None
        self.shared_file: Path | None = None  # the file in `schedules`, if this run wrote it
        self.stages: list[profile.StageTime] = []
        self._warning: str | None = None
        self._texts: dict[str, str] = {}

    @property
    def seconds(self) -> float | None:
        return self.outcome.winner.measurement.seconds if self.outcome.winner else None

    @property
    def untuned_seconds(self) -> float | None:
        return self.seconds * self.gains.untuned if self.seconds and self.gains.untuned else None

    @property
    def interrupted(self) -> bool:
        return self.outcome.stop == "interrupted"

    @property
    def ran_out_of_time(self) -> bool:
        return self._trial_log.ran_out_of_time(self.outcome)

    @property
    def report_path(self) -> Path | None:
        """The report's path, or None if there is none. An interrupted run skips the report."""
        return self.job.run_dir / _REPORT if self.job.config.report and not self.interrupted else None

    @property
    def timed_here(self) -> bool:
        """Whether the winner was timed on this machine's CPU, in a run that was not cut short."""
        local = self.job.target.cpu and self.job.config.runner.name == "local"
        return bool(local and self.seconds and self.outcome.stop not in _EARLY_STOP_STATUSES)

    def save(self, outcome: Outcome, runner: Runner) -> None:
        """Write the search's result, and the best schedule with its generated code, to the run's folder.

        After an interrupt, the kernel is not built and no code is written. Neither is it for a kernel of a
        network, which is built as a whole.
        """
        job, self.outcome = self.job, outcome
        for name in (_REPORT, _LOOP_NEST, *describe.source_names(job.target)):
            (job.run_dir / name).unlink(missing_ok=True)  # left by an earlier run in the same folder
        self.write_result()
        if not outcome.winner:
            return
        record = outcome.winner.record
        self._write("best.yaml", format_schedule_file(record))
        if self.interrupted:
            return
        winner = job.compiler.given(job.operator, outcome.winner.steps, "the winner")
        self._write(_LOOP_NEST, f"{winner.func}\n")
        if not job.config.network:
            self.result = TuneResult(job.compiler.build(winner), record, job.run_dir)
            for name, text in describe.sources(self.result.module, job.target).items():
                self._write(name, text)

        self.gains = find_gains(job, outcome, self._previous, runner)

        def times_of(schedules: list[Steps]) -> list[float | None]:
            retimed = {finalist.steps: finalist.measurement.seconds for finalist in outcome.finalists}
            if all(steps in retimed for steps in schedules):
                return [retimed[steps] for steps in schedules]
            return search.compare_over_range(runner, job.operator, job.target, schedules)

        if job.schedule_folder and outcome.stop not in _EARLY_STOP_STATUSES:
            self.shared_file = job.schedule_folder.offer(record, times_of)

    def time_stages(self, runner: Runner) -> None:
        if self.timed_here and self.outcome.winner and self.seconds:
            self.stages = profile.time_stages(self.job, runner, self.outcome.winner.steps, self.seconds)

    def warn_if_far_below_roofline(self) -> None:
        winner = self.outcome.winner
        self._warning = (
            profile.roofline_warning(self.job, winner.measurement, self.stages) if winner else None
        )
        if self._warning:
            self.job.console.warn(self._warning)
            self.tracked.set_tag("roofline_warning", self._warning)

    def publish(self, peaks: Peaks | None = None, numpy_ratio: float | None = None) -> None:
        job, outcome, tracked = self.job, self.outcome, self.tracked
        self._trial_log.close(outcome.trials)
        speed = {"seconds": self.seconds, "gflops": describe.gflops(job.operator, self.seconds)}
        tracked.log_metrics(speed | {"trials": len(outcome.trials), "numpy_ratio": numpy_ratio})
        tracked.log_metrics({"speedup": self.gains.untuned, "speedup_over_previous": self.gains.previous})
        # MLflow's tables show a metric's last value, which must be the re-timed one and not a lucky trial's.
        tracked.log_metrics({f"best_{name}": value for name, value in speed.items()}, len(outcome.trials))
        if self.stages:
            tracked.log_table("stages.json", profile.stage_data(self.stages))
        tracked.show_time(self.seconds)
        tracked.set_tag("stop", outcome.stop)
        tracked.tracker.send()  # MLflow works while the report is drawn
        if self.report_path:
            stages = [(stage.nest.name, stage.seconds, stage.share) for stage in self.stages]
            report = Report(
                job.operator,
                job.target,
                outcome,
                dict(self._texts),
                peaks,
                numpy_ratio,
                stages,
                self._warning,
            )
            self._write(_REPORT, render_report(report, dump_yaml(job.settings_data())))
        for name in ("trials.jsonl", *self._texts):
            tracked.log_artifact(job.run_dir / name)
        tracked.end("FAILED" if outcome.error else _EARLY_STOP_STATUSES.get(outcome.stop, "FINISHED"))

    def write_result(self) -> None:
        job = self.job
        result = {
            "op": job.operator.name,
            "shape": job.operator.definition.get("shape", {}),
            "dynamic": job.operator.definition.get("dynamic", {}),
            "target": job.target.kind,
            "chip": job.target.chip,
            "threads": job.target.threads,
            "timed": not describe.absence(job.target),
            "seconds": self.seconds,
            "gflops": describe.gflops(job.operator, self.seconds),
            "untuned_seconds": self.untuned_seconds,
            "gain_over_previous": 1.0 if self.gains.kept_previous else self.gains.previous,
            "stages": profile.stage_data(self.stages),
            "trials": len(self.outcome.trials),
            "refused": dict(self.outcome.refused),
            "stop": self.outcome.stop,
            "wall_seconds": round(time.monotonic() - job.started, 3),
            "mlflow_run_id": self.tracked.id,
        }
        job.write_result(result)

    def _write(self, name: str, text: str) -> None:
        write_atomic(self.job.run_dir / name, text)
        self._texts[name] = text


def _tags(job: Job) -> dict[str, str]:
    return {
        "op": job.operator.name,
        "shape": describe.shape_text(job.operator),
        "target": str(job.target),
        "search": job.config.search.name,
        "workload": job.workload.shash,
        "compiler": COMPILER_VERSION,
        "run_dir": str(job.run_dir),
        "mlflow.note.content": _DESCRIPTION,
        "mlflow.source.name": "pipeline",
        "mlflow.source.type": "LOCAL",
    }
