"""Computes a tuned schedule's speed-up over the untuned schedule and over the previous best one."""

from dataclasses import dataclass

from pipeline.app.job import Job
from pipeline.app.terminal.console import format_seconds
from pipeline.database import TuningRecord
from pipeline.measure import Runner
from pipeline.schedule.steps import Steps
from pipeline.search import Outcome


@dataclass(frozen=True)
class Gains:
    """The tuned schedule's speed-ups over the untuned schedule and over the previous best schedule.

    A speed-up is None if the two were not compared.
    """

    untuned: float | None = None
    previous: float | None = None
    kept_previous: bool = False

    def text(self, seconds: float) -> str:
        """Describe the speed-ups in words. `seconds` is the tuned kernel's time."""
        gains = {"the untuned pick": self.untuned, "the previous winner": self.previous}
        parts = [
            f"{gain:.2f} times the speed of {name} ({format_seconds(gain * seconds)})"
            for name, gain in gains.items()
            if gain
        ]
        return "; ".join([*parts, "the previous winner is still the best"] if self.kept_previous else parts)


def find_gains(job: Job, outcome: Outcome, previous: TuningRecord | None, runner: Runner) -> Gains:
    if not (outcome.winner and outcome.winner.measurement.seconds and outcome.finalists) or outcome.error:
        return Gains()

    def fingerprint(steps: Steps) -> str:
        return TuningRecord(steps, job.workload).fingerprint

    winner, untuned = outcome.winner.record, outcome.untuned
    kept = previous is not None and previous.fingerprint == winner.fingerprint
    times = {each.record.fingerprint: each.measurement.seconds for each in outcome.finalists}
    if job.operator.sizes and not job.config.network:
        # Each part of the range had its own search, so the whole schedules have not met yet.
        untuned = job.compiler.untuned(job.operator).steps
        whole = {fingerprint(x): x for x in (winner.trace, untuned, *([previous.trace] if previous else []))}
        if len(whole) > 1:
            measured = runner.compare(job.operator, job.target, list(whole.values()))
            times = {key: each.seconds for key, each in zip(whole, measured, strict=True)}

    def gain(steps: Steps | None) -> float | None:
        ours, theirs = times.get(winner.fingerprint), None if steps is None else times.get(fingerprint(steps))
        return theirs / ours if ours and theirs else None

    return Gains(gain(untuned), gain(previous.trace) if previous and not kept else None, kept)
