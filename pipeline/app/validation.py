"""`db.action=validate`: rebuild stored winners, check them against the reference and time them again."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pipeline import codegen, runtime, testing
from pipeline.app.config.targets import adopt_target
from pipeline.app.job import Job
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import format_seconds, plural
from pipeline.base.errors import ScheduleError, TilewrightError
from pipeline.base.target import Target
from pipeline.database import TuningRecord
from pipeline.lowering import lower
from pipeline.measure import Measurement, Runner
from pipeline.measure.check.checker import Checker
from pipeline.measure.runner import BUILD_ERROR, OK, UNTIMED, WRONG


def validate_records(job: Job, stored: list[TuningRecord], files: list[TuningRecord]) -> None:
    """Verdicts on `stored` are committed, so that a failure is no longer best. `files` are only judged."""
    if not (stored or files):
        job.console.print("There is no record to validate.")
        return
    statuses = []
    with job.runner() as runner:
        for position, record in enumerate(stored + files):
            name = f"{describe.operator_text(record.workload.operator)} on {record.target}"
            name += " (schedule file)" * (position >= len(stored))
            if not (target := _target_here(job, record)):
                job.console.print(f"{name}: skipped, it is for another machine")
                continue
            result = _measure(job, runner, record, target)
            if position < len(stored) and result.status != UNTIMED:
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
    """A CPU must be the job's own, with any thread count. A GPU's code can be checked without the GPU."""
    if record.target is None:
        return None
    if record.target.gpu:
        return adopt_target(record.target, job.config.target)
    same_chip = replace(job.target, threads=record.target.threads).key == record.target.key
    return record.target if same_chip else None


def _measure(job: Job, runner: Runner, record: TuningRecord, target: Target) -> Measurement:
    """First in the runner's worker, where a crash is harmless. What passes is then run as a user would."""
    op = record.workload.operator
    try:
        func = lower(op, record.trace, target)
    except ScheduleError as error:
        return Measurement(BUILD_ERROR, error=str(error))
    [result] = runner.compare(op, target, [record.trace])
    if result.status != OK or job.config.runner.address:
        return result
    module, calculate = codegen.build(func, target), testing.create_calculator(target.kind)
    names = [tensor.name for tensor in op.arguments]

    def run(*arrays: NDArray[np.generic]) -> None:
        results = calculate(module, runtime.device(target.kind), dict(zip(names, arrays, strict=True)))
        for array, value in list(zip(arrays, results, strict=True))[len(op.inputs) :]:
            array[...] = value.numpy()

    fault = Checker(op, job.config.seed).check(run)
    return Measurement(WRONG, error=fault) if fault else result


def _verdict(record: TuningRecord, result: Measurement) -> str:
    if result.error:
        return f"{result.status}: {result.error}"
    now = format_seconds(result.seconds) if result.seconds else "untimed"
    if not record.seconds:
        return f"ok, {now}"
    return f"ok, {now} (recorded: {format_seconds(record.seconds)}{', stale' * record.stale})"
