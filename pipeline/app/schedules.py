"""Resolving `schedule=best|naive|PATH` to a schedule."""

from collections.abc import Sequence

from pipeline.app.job import Job, read_schedule
from pipeline.app.terminal.console import plural
from pipeline.compiler import Choice
from pipeline.database import Workload
from pipeline.language.operator import Operator


def choose(job: Job, op: Operator | None = None, name: str | None = None) -> Choice:
    """Resolve a schedule's `name` ("best", "naive" or a path) for the operator `op`, and lower it.

    The arguments default to the job's `schedule=` and the job's operator.
    """
    op, name, compiler = op or job.operator, name or job.config.schedule, job.compiler
    if name == "best":
        return compiler.best(op)
    if name == "naive":
        return compiler.given(op, (), name)
    file = read_schedule(name)
    same_workload = file.operator is not None and Workload(file.operator) == Workload(op)
    same_target = file.target is not None and file.target.key == job.target.key
    return compiler.given(
        op, file.steps_for(op), name, file.version if same_workload and same_target else None
    )


def warn_if_untuned(job: Job, choices: Sequence[Choice], checked: bool = False) -> None:
    """Print one warning that lists the operators whose schedules in `choices` were never tuned.

    `checked` says that the caller checks their kernels against the reference.
    """
    untuned = [choice.operator.name for choice in choices if choice.untuned]
    if not untuned:
        return
    never = "never measured" if checked else "never measured or checked against the reference"
    if job.config.many:
        job.console.warn(
            f"untuned on {job.target}: {plural(len(untuned), 'workload')} ({', '.join(untuned)}). Their "
            f"schedules are first picks that were {never}. Tune with the same overrides."
        )
    else:
        job.console.warn(
            f"{untuned[0]} is untuned for this shape on {job.target}, so its schedule is a first pick that "
            f"was {never}. Tune it with the same overrides."
        )
