"""Runs the jobs of a sweep, and then writes their combined table, report and exported libraries."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.app.config.compose import Request
from pipeline.app.config.schema import NoTracking
from pipeline.app.folders import SweepFolders
from pipeline.app.job import Job, SweepState
from pipeline.app.statuses import DONE, INTERRUPTED
from pipeline.app.sweep.results import Row, SweepTable
from pipeline.app.terminal.console import Console, format_path
from pipeline.app.tracking import TrackedRun, Tracker, ui_command

_TIMING_MODES = ("tune", "replay", "bench")


def run_sweep(requests: Sequence[Request], console: Console, run_job: Callable[[Job], int]) -> int:
    """Run every job, even after one fails, and return the worst exit status."""
    for request in requests:  # a misspelt operator is reported before the first job starts
        Job(request, console).settings_data()
    state, config = SweepState(SweepFolders(requests)), requests[0].config
    tunes = any(request.config.mode == "tune" for request in requests)
    rows: list[Row] = []
    worst = DONE
    with Tracker(config if tunes else replace(config, tracking=NoTracking("none")), console) as tracker:
        parent = _start_parent(tracker, requests)
        for number, request in enumerate(requests):
            if number:
                console.print()
            console.print(f"[{number + 1}/{len(requests)}] {' '.join(request.varied_texts)}")
            job, own = Job(request, console, state), request.config
            if (own.tracking, own.output_dir) == (config.tracking, config.output_dir):
                job.parent_run = parent.id
            status = run_job(job)
            rows.append(Row.of(job, {DONE: "ok", INTERRUPTED: "interrupted"}.get(status, "failed")))
            if (worst := max(worst, status)) == INTERRUPTED:
                break
        if any(request.config.mode in _TIMING_MODES for request in requests):
            report = config.report and worst != INTERRUPTED
            places = _publish(SweepTable(rows), state.folders.summary, parent, console, report)
            console.print_fields(places | ({"MLflow UI": ui_command(config)} if parent.id else {}))
        parent.end({DONE: "FINISHED", INTERRUPTED: "KILLED"}.get(worst, "FAILED"))
    _write_libraries(state, console, complete=worst == DONE)
    return worst


def _start_parent(tracker: Tracker, requests: Sequence[Request]) -> TrackedRun:
    """Start the sweep's MLflow run, whose parameters are the values of each key that varies."""
    values: dict[str, dict[str, None]] = {}
    for request in requests:
        for key, text in request.varied_values.items():
            values.setdefault(key, {})[text] = None
    name = f"sweep of {', '.join(values)}" if values else "sweep"
    parent = tracker.start_run(name, {key: ",".join(texts) for key, texts in values.items()}, {"sweep": name})
    tracker.flush()  # the jobs need its id
    return parent


def _publish(
    table: SweepTable, folder: Path, parent: TrackedRun, console: Console, report: bool
) -> dict[str, str]:
    console.print()
    console.print(table.for_terminal())
    paths = {"Table": table.write_csv(folder)} | ({"Report": table.write_report(folder)} if report else {})
    parent.log_table("sweep.json", table.records)
    for path in paths.values():
        parent.log_artifact(path)
    return {label: format_path(path) for label, path in paths.items()}


def _write_libraries(state: SweepState, console: Console, complete: bool) -> None:
    for path, modules in state.libraries.items():
        if not complete:
            console.warn(f"{format_path(path)} was not written, because a job did not finish.")
            continue
        from pipeline.app.modes.export import write_library

        console.print()
        write_library(console, modules, path)
        console.print_fields({"Kernels": ", ".join(module.entry_name for module in modules)})
