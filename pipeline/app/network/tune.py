"""`mode=tune` for a network: profile it, search its heavy kernels under one budget, check it and time it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pipeline import search
from pipeline.app.job import Job, SuiteEntryJob
from pipeline.app.network import allocation
from pipeline.app.network.file import FILE_NAME, KernelEntry, write_network_file
from pipeline.app.network.loaded import LoadedNetwork
from pipeline.app.network.summary import Summary
from pipeline.app.network.winners import Selection, select, with_schedules
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import ShowProgress
from pipeline.app.tracking import Tracker
from pipeline.app.tuning.single import TuningRun
from pipeline.base.errors import TilewrightError
from pipeline.database import ScheduleFolder, TuningRecord, Workload
from pipeline.measure import Runner, RunnerError
from pipeline.runtime import Network
from pipeline.schedule.steps import Steps
from pipeline.search.tuning.retiming import WinnerSelection


@dataclass(frozen=True)
class NetworkResult:
    """The result of tuning a network: the compiled network, and each kernel's tuning record by name.

    The times are None if nothing was timed.
    """

    module: Network
    records: Mapping[str, TuningRecord]
    run_dir: Path
    seconds: float | None
    untuned_seconds: float | None


def tune_network(job: Job) -> NetworkResult:
    if job.config.runner.name != "local":
        with job.runner():  # The graph depends on the target, which the cluster's workers detect.
            pass
    with Tracker(job.config, job.console, job.parent_run) as tracker:
        tuning = _NetworkRun(job, tracker)
        try:
            tuning.tune()
        finally:
            for kernel_run in tuning.saved_runs.values():
                kernel_run.publish()
        trials = {position: len(each.outcome.trials) for position, each in tuning.saved_runs.items()}
        summary = Summary(
            tuning.network, tuning.selection, trials, tuning.verdict, tuning.config.runner.cache
        )
        summary.show()
        summary.publish(tuning.tracked)
    for kernel_run in tuning.saved_runs.values():
        kernel_run.write_result()
    summary.write_result(tuning.tracked.id)
    summary.show_output_paths(tuning.tracked.id)
    module = tuning.selection.build.module
    return NetworkResult(module, tuning.records, job.run_dir, summary.seconds, summary.untuned_seconds)


def _times_for_replacement(outcome: search.Outcome, schedules: list[Steps]) -> tuple[float | None, float]:
    """Return (old time, new time) for a saved schedule and its replacement, so that the new one wins.

    The new schedule has already proved faster inside the network. If it was not also faster when timed alone,
    the result is (None, 0.0), so that the saved file is still replaced.
    """
    retimed = {finalist.steps: finalist.measurement.seconds for finalist in outcome.finalists}
    old, new = map(retimed.get, schedules)
    return (old, new) if old and new and new < old else (None, 0.0)


class _NetworkRun:
    """The state of one `mode=tune` run on a network.

    Kernels are identified by their index in the network. Only those that are searched get a `TuningRun`.
    """

    def __init__(self, job: Job, tracker: Tracker) -> None:
        self.job, self.network = job, LoadedNetwork(job)
        network, self._tracker = self.network, tracker
        job.announce("Tuning", str(network))
        self._start = network.build()
        can_run = job.config.runner.name == "local" and not network.why_not_runnable
        self._samples = network.samples(self._start) if can_run else []
        with job.console.waiting("timing the kernels"):
            self._seconds = allocation.kernel_seconds(network, self._start, self._samples)
        self._searched = allocation.worth_searching(network, self._start, self._seconds)
        self.config = allocation.search_config(network, self._start, self._searched)
        tags = {"network": network.name, "target": str(job.target), "search": job.config.search.name}
        name = f"{network.name} on {job.target.kind}, {job.config.search.name}"
        self.tracked = tracker.start_run(name, job.settings_data(), tags)
        self._runs: dict[int, TuningRun] = {}
        self.saved_runs: dict[int, TuningRun] = {}
        self.records: dict[str, TuningRecord] = {}
        self.selection = Selection(self._start)
        self.verdict: str | None = None
        self._trials = 0

    def tune(self) -> None:
        job, network = self.job, self.network
        with job.runner(self.config.runner) as runner:
            with job.console.progress() as show:
                outcomes = self._search(runner, show)
            lost = next((x.error for x in outcomes.values() if isinstance(x.error, RunnerError)), None)
            interrupted = any(outcome.stop == "interrupted" for outcome in outcomes.values())
            try:
                if not (lost or interrupted):
                    self._select(outcomes, runner)
            finally:
                self._save(outcomes, runner)
        if lost or interrupted:
            raise lost or KeyboardInterrupt
        self.verdict = network.check(self.selection.build) if self._samples else None
        if folder := job.schedule_folder:
            for outcome in outcomes.values():
                if outcome.winner:
                    folder.offer(outcome.winner.record, partial(_times_for_replacement, outcome))

    def _search(self, runner: Runner, show: ShowProgress) -> dict[int, search.Outcome]:
        job, tasks = self.job, []
        for position in self._searched:
            kernel, start = self.network.kernels[position], self._start.compiled.kernels[position]
            progress = partial(self._progress, show, kernel.name)
            entry = SuiteEntryJob(job, kernel.operator, self.config)
            self._runs[position] = each = TuningRun(entry, self._tracker, progress, self.tracked)
            rivals, seconds = () if start.untuned else (start.steps,), self._seconds[position]
            tasks.append(replace(each.task, weight=len(kernel.nodes), rivals=rivals, seconds=seconds))
        outcomes = search.tune_suite(tasks, job.target, self.config.search_settings, job.database, runner)
        return dict(zip(self._runs, outcomes, strict=True))

    def _progress(self, show: ShowProgress, name: str, done: float, text: str) -> None:
        self._trials += 1
        show(min(max(done, self._trials / (self.config.budget.trials or float("inf"))), 1), f"{name}: {text}")

    def _select(self, outcomes: dict[int, search.Outcome], runner: Runner) -> None:
        """Choose each kernel's schedule by timing the whole network.

        Where that choice differs from the winner of the kernel's own search, store it as the database's best.
        """
        job, network = self.job, self.network
        workloads = [Workload(kernel.operator) for kernel in network.kernels]
        winners = {workloads[n]: each.winner.steps for n, each in outcomes.items() if each.winner}
        searched = network.build(with_schedules(network, winners))
        self.selection = Selection(searched)
        if not self._samples:
            return
        rivals = [self._start]
        if job.network_file and job.schedule_folder:
            rivals.append(network.build(job.compiler.stored))
        if not all(kernel.untuned for kernel in rivals[-1].compiled.kernels):
            rivals.append(network.build(lambda op: None))
        with job.console.waiting("timing the whole network"):
            self.selection = select(network, searched, rivals, self._samples)
        for position, steps in enumerate(self.selection.build.schedules):
            if steps != searched.schedules[position]:
                records = WinnerSelection(workloads[position], job.target, job.database, runner)
                winner = records.install(steps, {}, runner)
                if (result := winner.measurement).failed:
                    name = network.kernels[position].name
                    raise TilewrightError(f"{name} failed its check ({result.status}): {result.error}")
                if position in outcomes:
                    outcomes[position] = replace(outcomes[position], winner=winner, finalists=(winner,))

    def _save(self, outcomes: dict[int, search.Outcome], runner: Runner) -> None:
        """Write network.yaml, with a schedule for every kernel, so that it needs no database."""
        job, folder, entries = self.job, ScheduleFolder(self.job.run_dir / "schedules"), []
        for position, kernel in enumerate(self.network.kernels):
            steps, outcome = self.selection.build.schedules[position], outcomes.get(position)
            record = TuningRecord(steps, Workload(kernel.operator), None, job.target)
            self.records[kernel.name] = record = (
                outcome.winner.record if outcome and outcome.winner else record
            )
            entries.append(
                KernelEntry(folder.put(record), kernel.name, len(kernel.nodes), kernel.nodes[0].sources)
            )
        write_network_file(
            job.run_dir / FILE_NAME, self.network.model, self.network.dims, job.target, entries
        )
        for position, outcome in outcomes.items():
            self._runs[position].save(outcome, runner)
            self.saved_runs[position] = self._runs[position]
            name = self.network.kernels[position].name
            if outcome.error and not isinstance(outcome.error, RunnerError):
                job.console.warn(f"{name} could not be tuned: {outcome.error}")
            if crashes := describe.crash_text(outcome):
                job.console.print(f"{name}: {crashes}.")
