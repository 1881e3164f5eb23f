"""`mode=review`: check and re-time a folder of schedules for CI, and print a Markdown table.

Times from different days or machines cannot be compared, so a recorded time never fails a review. A slowdown
is measured against a baseline that is timed in alternation, and counts only if it shows in every attempt.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline import search
from pipeline.app.config.targets import adopt_target
from pipeline.app.job import Job
from pipeline.app.terminal import describe
from pipeline.app.terminal.bench_tables import markdown_table
from pipeline.app.terminal.console import format_seconds, plural
from pipeline.base.errors import ConfigError, ScheduleError, TilewrightError, UserError
from pipeline.base.target import Target
from pipeline.codegen.hardware.host import why_not_runnable
from pipeline.database import ScheduleFolder, Workload
from pipeline.database.schedule_file import read_schedule_file
from pipeline.language import Operator
from pipeline.measure import Runner, WorkloadError
from pipeline.schedule.steps import Steps

_ATTEMPTS = 3
_HEADERS = ("Schedule", "Target", "Recorded", "Now", "Baseline", "Speed-up", "Verdict")


@dataclass
class _Row:
    name: str
    target: Target | None = None
    recorded: float | None = None
    seconds: float | None = None
    baseline: str = "-"
    speedup: float | None = None
    verdict: str = "ok"
    failed: bool = False
    skipped: bool = False

    def cells(self) -> list[str]:
        times = (format_seconds(seconds) if seconds else "-" for seconds in (self.recorded, self.seconds))
        speedup = f"{self.speedup:.2f}x" if self.speedup else "-"
        verdict = f"FAILED: {self.verdict:.300}" if self.failed else self.verdict
        return [self.name, str(self.target or "-"), *times, self.baseline, speedup, verdict]


def run(job: Job) -> None:
    folder, against = job.schedule_folder, job.config.against
    if not folder or not (paths := folder.files()):
        raise ConfigError("mode=review needs a folder that holds schedule files: add schedules=DIR.")
    if against and not Path(against).expanduser().is_dir():
        raise ConfigError(
            f"against={against}: no such folder. Name a copy of the schedules before the change."
        )
    base, rows = ScheduleFolder(against) if against else None, []
    with job.runner() as runner, job.console.progress() as show:
        for number, path in enumerate(paths):
            show(number / len(paths), path.name)
            rows.append(row := _Row(path.name))
            try:
                _review(job, runner, path, base, row)
            except (UserError, WorkloadError) as error:
                row.verdict, row.failed = str(error), True
    job.console.print(markdown_table([_HEADERS, *(row.cells() for row in rows)]))
    job.console.print(f"\nChecked and timed on {job.target}.")
    if failed := sum(row.failed for row in rows):
        raise TilewrightError(f"{failed} of {plural(len(rows), 'schedule')} failed the review.")
    if all(row.skipped for row in rows):
        raise TilewrightError("No schedule could be checked on this machine.")


def _review(job: Job, runner: Runner, path: Path, base: ScheduleFolder | None, row: _Row) -> None:
    file = read_schedule_file(path)
    if not (file.operator and file.target):
        row.verdict, row.skipped = "skipped: it names no operator or no target", True
        return
    op, target = (
        file.operator,
        adopt_target(file.target, job.config.target) if file.target.gpu else file.target,
    )
    row.name, row.target, row.recorded = describe.operator_text(op), target, file.seconds
    if target.cpu and job.config.runner.name == "local":
        reason = why_not_runnable(target.cpu.triple, target.cpu.features)
    else:
        reason = "it is for another chip" if target.cpu and not _is_this_machine(job, target) else ""
    if reason:
        row.verdict, row.skipped = f"skipped: {reason}", True
        return
    compiler = replace(job.compiler, target=target)
    compiler.given(op, file.steps, path.name)
    [result] = runner.compare(op, target, [file.steps])  # alone, since only the fastest is checked in full
    if result.failed:
        row.verdict, row.failed = f"{result.status}: {result.error}", True
        return
    row.seconds = result.seconds
    if not (result.seconds and _is_this_machine(job, target)):
        row.verdict = "correct; its speed is not judged on this machine"
        return
    row.baseline, baseline = _baseline(job, op, target, base)
    if baseline == file.steps:
        row.verdict = "ok, the same steps"
        return
    least = 1 / (1 + job.config.review.tolerance)
    row.speedup = _speedup(runner, op, target, file.steps, baseline, least)
    if row.speedup and row.speedup < least:
        row.verdict, row.failed = f"slower in {_ATTEMPTS} timings out of {_ATTEMPTS}", True


def _is_this_machine(job: Job, target: Target) -> bool:
    if target.gpu:
        return True  # `adopt_target` has already marked a GPU that is absent.
    same_chip = replace(job.target, threads=target.threads, math=target.math).key == target.key
    return same_chip and target.threads <= job.target.threads


def _baseline(job: Job, op: Operator, target: Target, base: ScheduleFolder | None) -> tuple[str, Steps]:
    """Return the label and the steps of the schedule that a reviewed schedule is compared with.

    That is the one in the folder `base` if it is still legal, and otherwise the untuned schedule.
    """
    compiler = replace(job.compiler, target=target)
    if base and (record := base.query_tuning_record(Workload(op), target)):
        with suppress(ScheduleError):
            return "previous", compiler.given(op, record.trace, "the baseline").steps
    return "untuned", compiler.untuned(op).steps


def _speedup(
    runner: Runner, op: Operator, target: Target, steps: Steps, baseline: Steps, least: float
) -> float | None:
    """Time the schedule `steps` against `baseline`. Return its speed-up, or None if the baseline fails.

    A speed-up below `least` is measured again, and the best attempt counts.
    """
    best = 0.0
    for _ in range(_ATTEMPTS):
        new, old = search.compare_over_range(runner, op, target, [steps, baseline])
        if not new:
            raise WorkloadError("it failed while it was timed")
        if not old:
            return None
        if (best := max(best, old / new)) >= least:
            break
    return best
