"""`mode=replay`: rebuild, check and time a schedule; with `against=`, two schedules in alternation."""

import difflib

from pipeline.app.job import Job
from pipeline.app.network.replay import replay_network
from pipeline.app.schedules import choose
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import format_seconds
from pipeline.app.tuning import profile
from pipeline.base.errors import TilewrightError
from pipeline.compiler import Choice
from pipeline.measure import Measurement
from pipeline.schedule import format_step


def run(job: Job) -> None:
    if job.config.network:
        replay_network(job)
        return
    op, against = job.operator, job.config.against
    with job.runner() as runner:
        choices = [choose(job), choose(job, name=against)] if against else [choose(job)]
        job.announce("Replaying")
        with job.console.waiting("checking and timing"):
            measurements = runner.compare(op, job.target, [choice.steps for choice in choices])
            seconds = None if against else measurements[0].seconds
            stages = profile.time_stages(job, runner, choices[0].steps, seconds) if seconds else []
    job.result = {"seconds": measurements[0].seconds, "gflops": describe.gflops(op, measurements[0].seconds)}
    if against:
        job.console.print(_changes(*choices))
    width = max(len(choice.origin) for choice in choices)
    for choice, measurement in zip(choices, measurements, strict=True):
        job.console.print(f"  {choice.origin:<{width}}  {_verdict(job, measurement)}")
    if against and (first := measurements[0].seconds) and (second := measurements[1].seconds):
        job.console.print(
            f"Timed in alternation, the first runs at {second / first:.2f} times the speed of the second."
        )
    elif recorded := _recorded(job):
        job.console.print(recorded)
    if stages:
        job.console.print_fields({"Stages": profile.stage_lines(stages)})
    if warning := profile.roofline_warning(job, measurements[0], stages):
        job.console.warn(warning)
    for choice, measurement in zip(choices, measurements, strict=True):
        if measurement.error:
            raise TilewrightError(f"{choice.origin}: {measurement.status}: {measurement.error}")


def _verdict(job: Job, measurement: Measurement) -> str:
    if measurement.error:
        return measurement.status
    speed = describe.speed_text(job.operator, measurement.seconds) if measurement.seconds else "untimed"
    memory = describe.memory_text(measurement.notes)
    return f"{speed}; ok, {describe.agreement(measurement)}" + (f"; {memory}" if memory else "")


def _changes(first: Choice, second: Choice) -> str:
    old, new = ([format_step(step) for step in choice.steps] for choice in (first, second))
    lines = difflib.unified_diff(old, new, first.origin, second.origin, n=0, lineterm="")
    return "\n".join(line for line in lines if not line.startswith("@@")) or "The steps are the same."


def _recorded(job: Job) -> str | None:
    """Describe the time stored in the schedule file, if it was measured for this workload and target."""
    file = job.schedule_file
    if not (file and file.seconds and file.target):
        return None
    if file.operator != job.operator or file.target.key != job.target.key:
        return None
    stale = f" (stale: compiler {file.version} made it)" if file.stale else ""
    return f"The file records {format_seconds(file.seconds)}{stale}."
