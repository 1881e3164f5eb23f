"""`db.action=validate`: rebuild stored winners, check them against the reference and time them again."""

from dataclasses import replace

from pipeline.app.config.targets import adopt_target
from pipeline.app.job import Job
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import format_seconds, plural
from pipeline.base.errors import ScheduleError, TilewrightError
from pipeline.base.target import Target
from pipeline.database import TuningRecord
from pipeline.lowering import lower
from pipeline.measure import Measurement, Runner
from pipeline.measure.runner import BUILD_ERROR, OK, UNTIMED


def validate_records(job: Job, stored: list[TuningRecord], files: list[TuningRecord]) -> None:
    """Rebuild, check and time the records from the database (`stored`) and from schedule `files`.

    The results for `stored` are committed, so that a schedule that now fails is no longer used.
    """
    if not (stored or files):
        job.console.print("There is no record to validate.")
        return
    statuses = []
    with job.runner() as runner:
        for position, record in enumerate(stored + files):
            name = f"{describe.operator_text(record.workload.operator)} on {record.target}"
            is_stored = position < len(stored)
            name += "" if is_stored else " (schedule file)"
            if not (target := _target_here(job, record)):
                job.console.print(f"{name}: skipped, it is for another machine")
                continue
            with job.console.waiting(f"checking {name}"):
                result = _measure(runner, record, target)
            if is_stored and result.status != UNTIMED:
                again = TuningRecord(
                    record.trace, record.workload, result.run_secs or None, target,
                    status=result.status, knobs=record.knobs, error=result.error,
                )  # fmt: skip
                job.database.commit_retiming([again])
            statuses.append(result.status)
            job.console.print(f"{name}: {_verdict(record, result)}")
    if failed := sum(status not in (OK, UNTIMED) for status in statuses):
        raise TilewrightError(
            f"{failed} of {plural(len(statuses), 'record')} failed validation. Tune those again."
        )
    job.console.print(f"Validated {plural(len(statuses), 'record')}.")


def _target_here(job: Job, record: TuningRecord) -> Target | None:
    """Return the record's target if its kernel can be checked here.

    A CPU must be the job's own, with any thread count. GPU code can be checked without the GPU.
    """
    if record.target is None:
        return None
    if record.target.gpu:
        return adopt_target(record.target, job.config.target)
    same_chip = (
        replace(job.target, threads=record.target.threads, math=record.target.math).key == record.target.key
    )
    return record.target if same_chip else None


def _measure(runner: Runner, record: TuningRecord, target: Target) -> Measurement:
    """Check and time the record in the runner's worker process, where a crash is harmless."""
    op = record.workload.operator
    try:
        lower(op, record.trace, target)
    except ScheduleError as error:
        return Measurement(BUILD_ERROR, error=str(error))
    [result] = runner.compare(op, target, [record.trace])
    return result


def _verdict(record: TuningRecord, result: Measurement) -> str:
    if result.error:
        return f"{result.status}: {result.error}"
    now = format_seconds(result.seconds) if result.seconds else "untimed"
    if not record.seconds:
        return f"ok, {now}"
    stale = ", stale" if record.stale else ""
    return f"ok, {now} (recorded: {format_seconds(record.seconds)}{stale})"
