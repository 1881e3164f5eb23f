"""`mode=tune`: search for one workload's fastest schedule, and print the result."""

import time
from dataclasses import replace

from pipeline import bench, search
from pipeline.app.job import Job
from pipeline.app.network.tune import NetworkResult, tune_network
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import format_path, plural
from pipeline.app.tracking import Tracker, ui_command
from pipeline.app.tuning.profile import stage_lines
from pipeline.app.tuning.single import TuneResult, TuningRun
from pipeline.app.tuning.suite import SuiteResult, tune_suite
from pipeline.base.errors import ConfigError
from pipeline.measure.runner import SLOW_CALL_SECONDS, RunnerSettings


def run(job: Job) -> TuneResult | SuiteResult | NetworkResult:
    config, console = job.config, job.console
    if config.schedule != "best":
        raise ConfigError(
            f"schedule={config.schedule}: tuning searches for a schedule. To time this one, add mode=replay."
        )
    if config.network:
        return tune_network(job)
    if config.many:
        return tune_suite(job)
    op = job.operator
    with Tracker(config, console, job.parent_run) as tracker:
        with job.runner(_runner_settings(job)) as runner:
            runner.prepare(op, job.target)
            if config.budget.stall_seconds and config.runner.name == "local":
                tracker.load_between_timings(runner)  # not under a given budget, whose seconds it would use
            job.announce("Tuning")
            with console.progress() as show:
                tuning = TuningRun(job, tracker, show)
                outcome = search.tune(tuning.task, job.target, config.search_settings, job.database, runner)
                tuning.save(outcome, runner)
                tuning.time_stages(runner)
        if outcome.error and not (outcome.trials or outcome.winner):
            raise outcome.error  # there is nothing to report or to log
        console.print_fields(_summary(tuning))
        if tuning.ran_out_of_time:
            console.warn(
                f"budget.seconds={config.budget.seconds:g} allowed no real search: the time was up after "
                f"{plural(len(outcome.trials), 'trial')}. Give it more."
            )
        with tracker.paused():
            peaks, numpy_ratio = _compare(tuning)
            tuning.warn_if_far_below_roofline()
        tuning.publish(peaks, numpy_ratio)
    tuning.write_result()
    console.print_fields(_output_paths(tuning))
    if tuning.interrupted:
        raise KeyboardInterrupt
    if outcome.error:
        raise outcome.error
    assert tuning.result
    return tuning.result


def _runner_settings(job: Job) -> RunnerSettings:
    """Return the runner's settings. A search that ends by itself is short, and so is its final re-timing."""
    settings, stall = job.config.runner, job.config.budget.stall_seconds
    if stall and not job.request.gives("runner.retime_seconds"):
        return replace(settings, retime_seconds=min(settings.retime_seconds, stall / 2))
    return settings


def _compare(tuning: TuningRun) -> tuple[bench.Peaks | None, float | None]:
    """Measure the machine's peak speeds and the tuned kernel's speed-up over NumPy, and return both.

    The speed-up is also printed. A figure that was not asked for, or cannot be measured here, is None.
    """
    job = tuning.job
    if not (tuning.timed_here and tuning.result):
        return None, None
    if job.config.report:
        bench.fma_peak(job.target)  # an extra reading, in case the machine is busy during the later one
    wanted, module = "numpy" in job.config.bench.peers, tuning.result.module
    if wanted and (tuning.seconds or 0) > SLOW_CALL_SECONDS:
        job.console.note("Timing the winner beside NumPy; bench.peers=[] skips this")
    with job.console.waiting("timing beside NumPy"):
        ratio = bench.numpy_ratio(job.operator, job.target, module, job.config.seed) if wanted else None
    if ratio:
        job.console.print_fields({"NumPy": f"the winner runs at {ratio:.2f} times its speed"})
    return bench.peaks(job.target) if job.config.report else None, ratio


def _summary(tuning: TuningRun) -> dict[str, str]:
    job, outcome = tuning.job, tuning.outcome
    lines = {"Search": f"{time.monotonic() - job.started:.0f} s, {describe.search_text(outcome)}"}
    if tuning.seconds:
        caveat = "" if outcome.finalists else " (not re-timed)"
        lines["Winner"] = describe.speed_text(job.operator, tuning.seconds) + caveat
        if gains := tuning.gains.text(tuning.seconds):
            lines["Gain"] = gains
        if tuning.stages:
            lines["Stages"] = stage_lines(tuning.stages)
    elif outcome.winner:
        lines["Winner"] = "untimed: checked on this host, and chosen by the analytic model"
        trials = (trial for trial in outcome.trials if trial.steps == outcome.winner.steps)
        notes = next((trial.measurement.notes for trial in trials), {})
        if shape := notes.get("checked_shape"):
            lines["Checked"] = f"on a smaller shape, {shape}, since the full one is too slow for the host"
        if memory := describe.memory_text(notes):
            lines["Memory"] = memory
    return lines


def _output_paths(tuning: TuningRun) -> dict[str, str]:
    job, lines = tuning.job, {}
    if tuning.outcome.winner:
        lines["Schedule"] = format_path(job.run_dir / "best.yaml")
        if job.target.gpu and tuning.result:
            lines["Code"] = format_path(job.run_dir / describe.source_names(job.target)[0])
        if job.config.schedules:
            kept = f"{format_path(job.config.schedules)} is unchanged"
            lines["Shared"] = format_path(tuning.shared_file) if tuning.shared_file else kept
    else:
        lines["Trials"] = format_path(job.run_dir / "trials.jsonl")
    if tuning.report_path:
        lines["Report"] = format_path(tuning.report_path)
    if tuning.tracked.id:
        lines["MLflow UI"] = ui_command(job.config)
    return lines
