"""`mode=tune` for a suite or a model. Its workloads share one budget and one parent MLflow run."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pipeline import bench, search
from pipeline.app import suites
from pipeline.app.job import Job, SuiteEntryJob
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import (
    ShowProgress,
    format_number,
    format_path,
    format_seconds,
    plural,
    table,
)
from pipeline.app.tracking import TrackedRun, Tracker, ui_command
from pipeline.app.tuning.gains import Gains
from pipeline.app.tuning.single import TuningRun
from pipeline.base.errors import TilewrightError, UserError
from pipeline.database import ScheduleFolder, TuningRecord
from pipeline.language import flops
from pipeline.measure import Runner
from pipeline.models import Suite, SuiteEntry
from pipeline.runtime import Module


@dataclass(frozen=True)
class SuiteResult:
    """The result of tuning a suite. `module[name]` is a workload's kernel, and `records[name]` its record."""

    module: Module
    records: Mapping[str, TuningRecord]
    run_dir: Path


def tune_suite(job: Job) -> SuiteResult:
    suite = suites.read(job)
    with Tracker(job.config, job.console, job.parent_run) as tracker:
        with job.runner() as runner, job.console.progress() as show:
            job.announce("Tuning", f"{suite.name}, {plural(len(suite.entries), 'workload')},")
            tuning = _SuiteRun(job, suite, tracker, show)
            tuning.search(runner)
        tuning.show()
        tuning.publish()
    tuning.write_results()
    tuning.show_output_paths()
    return tuning.finish()


class _SuiteRun:
    def __init__(self, job: Job, suite: Suite, tracker: Tracker, show: ShowProgress) -> None:
        self.job, self.suite, self._show = job, suite, show
        self.runs: dict[str, TuningRun] = {}
        self.errors: dict[str, TilewrightError] = {}
        tags = {"suite": suite.name, "target": str(job.target), "search": job.config.search.name}
        name = f"{suite.name} on {job.target.kind}, {job.config.search.name}"
        self.tracked: TrackedRun = tracker.start_run(name, job.settings_data(), tags)
        self._trials = 0
        for entry in suite.entries:
            try:
                progress = partial(self._progress, entry.name)
                self.runs[entry.name] = TuningRun(
                    SuiteEntryJob(job, entry.op), tracker, progress, self.tracked
                )
            except UserError as error:  # such as a space that does not suit this workload
                self.errors[entry.name] = error
        if not self.runs:
            raise next(iter(self.errors.values()))
        self._file = suites.write(job, suite)

    def search(self, runner: Runner) -> None:
        job, counts = self.job, {entry.name: entry.count for entry in self.suite.entries}
        tasks = [replace(run.task, weight=counts[name]) for name, run in self.runs.items()]
        outcomes = search.tune_suite(tasks, job.target, job.config.search_settings, job.database, runner)
        folder = ScheduleFolder(job.run_dir / "schedules")
        for (name, run), outcome in zip(self.runs.items(), outcomes, strict=True):
            run.save(outcome, runner)
            if outcome.error:
                self.errors[name] = outcome.error
            if outcome.winner:
                folder.put(outcome.winner.record)

    def _progress(self, name: str, done: float, text: str) -> None:
        self._trials += 1
        share = max(done, self._trials / (self.job.config.budget.trials or float("inf")))
        self._show(min(share, 1), f"{name}: {text}")

    @property
    def interrupted(self) -> bool:
        return any(run.interrupted for run in self.runs.values())

    @property
    def total(self) -> float | None:
        """The suite's total seconds: each timed workload's seconds, times how often it occurs."""
        return sum(entry.count * (self._seconds(entry) or 0) for entry in self.suite.entries) or None

    def _seconds(self, entry: SuiteEntry) -> float | None:
        return self.runs[entry.name].seconds if entry.name in self.runs else None

    def _layers(self) -> list[dict[str, Any]]:
        total, layers = self.total, []
        for entry in self.suite.entries:
            seconds, run = self._seconds(entry), self.runs.get(entry.name)
            layers.append(
                {
                    "name": entry.name,
                    "count": entry.count,
                    "seconds": seconds,
                    "gflops": describe.gflops(entry.op, seconds),
                    "share": entry.count * seconds / total if seconds and total else None,
                    "trials": len(run.outcome.trials) if run else 0,
                    "merged": list(entry.merged),
                    "error": str(self.errors[entry.name]) if entry.name in self.errors else None,
                }
            )
        return layers

    def _figures(self) -> dict[str, Any]:
        work = sum(entry.count * flops(entry.op) for entry in self.suite.entries if self._seconds(entry))
        counts = {entry.name: entry.count for entry in self.suite.entries if self._seconds(entry)}
        untuned = [count * (self.runs[name].untuned_seconds or 0) for name, count in counts.items()]
        return {
            "seconds": self.total,
            "untuned_seconds": sum(untuned) if untuned and all(untuned) else None,
            "gflops": work / self.total / 1e9 if self.total else None,
            "trials": sum(len(run.outcome.trials) for run in self.runs.values()),
        }

    def show(self) -> None:
        layers, grid = self._layers(), table("Layer", "Count", "Time", "GFLOP/s", "Share", "Trials")
        counted = [layer for layer in layers if (layer["seconds"] if self.total else not layer["error"])]
        total = {
            "name": "Total" if len(counted) == len(layers) else "Total of the rest",
            "count": sum(layer["count"] for layer in counted),
            "share": self.total and 1,
            "error": None,
        }
        for layer in (*layers, total | self._figures()):
            grid.add_row(*_cells(layer))
        self.job.console.print(grid)
        if self.total and (untuned := self._figures()["untuned_seconds"]):
            self.job.console.print_fields({"Gain": Gains(untuned / self.total).text(self.total)})
        for entry in self.suite.entries:
            if entry.merged:
                self.job.console.print(f"{entry.name} also stands for the equal {', '.join(entry.merged)}.")
        for name, run in self.runs.items():
            if crashes := describe.crash_text(run.outcome):
                self.job.console.print(f"{name}: {crashes}.")
        self._warn_if_budget_was_short()

    def _warn_if_budget_was_short(self) -> None:
        """Warn about the workloads for which the budget allowed no search at all.

        A workload with only a few trials gets no warning, since a suite gives few to light workloads on
        purpose.
        """
        short = [run for run in self.runs.values() if run.ran_out_of_time and len(run.outcome.trials) <= 1]
        if short:
            self.job.console.warn(
                f"budget.seconds={self.job.config.budget.seconds:g} allowed no search for {len(short)} of "
                f"{plural(len(self.runs), 'workload')}. Give it more."
            )

    def publish(self) -> None:
        job, tracked = self.job, self.tracked
        timed_here = any(run.timed_here for run in self.runs.values())
        peaks = bench.peaks(job.target) if timed_here and job.config.report else None
        tracked.log_metrics(self._figures())
        tracked.show_time(self.total)
        tracked.log_table("layers.json", self._layers())
        tracked.log_artifact(self._file)
        for run in self.runs.values():
            run.publish(peaks)
        tracked.end("KILLED" if self.interrupted else "FAILED" if self.errors else "FINISHED")

    def write_results(self) -> None:
        job = self.job
        for run in self.runs.values():
            run.write_result()
        result = {
            "suite": self.suite.name,
            "target": job.target.kind,
            "timed": not describe.absence(job.target),
            **self._figures(),
            "wall_seconds": round(time.monotonic() - job.started, 3),
            "mlflow_run_id": self.tracked.id,
            "workloads": self._layers(),
        }
        job.write_result(result)

    def show_output_paths(self) -> None:
        job = self.job
        places = {"Suite": self._file, "Schedules": job.run_dir / "schedules", "Runs": job.run_dir}
        lines = {label: format_path(path) for label, path in places.items() if path.exists()}
        lines |= {"Shared": format_path(job.config.schedules)} if job.config.schedules else {}
        job.console.print_fields(lines | ({"MLflow UI": ui_command(job.config)} if self.tracked.id else {}))

    def finish(self) -> SuiteResult:
        if self.interrupted:
            raise KeyboardInterrupt
        if self.errors:
            by_user = all(isinstance(error, UserError) for error in self.errors.values())
            reasons = "".join(f"\n  {name}: {error}" for name, error in self.errors.items())
            text = f"{len(self.errors)} of {plural(len(self.suite.entries), 'workload')} failed:{reasons}"
            raise UserError(text) if by_user else TilewrightError(text)
        results = {name: run.result for name, run in self.runs.items() if run.result}
        library = suites.join([result.module for result in results.values()])
        records = {name: result.record for name, result in results.items()}
        return SuiteResult(library, records, self.job.run_dir)


def _cells(layer: Mapping[str, Any]) -> list[str]:
    no_time = "failed" if layer["error"] else "-"
    return [
        layer["name"],
        f"{layer['count']:,}",
        format_seconds(layer["seconds"]) if layer["seconds"] else no_time,
        format_number(layer["gflops"]) if layer["gflops"] else "-",
        f"{layer['share']:.1%}" if layer["share"] else "-",
        f"{layer['trials']:,}",
    ]
