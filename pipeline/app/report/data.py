"""The data from which a run's report is rendered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.base.target import Target
from pipeline.bench import Peaks
from pipeline.language.operator import Operator
from pipeline.search import Outcome, Trial


@dataclass(frozen=True)
class Report:
    operator: Operator
    target: Target
    outcome: Outcome
    files: Mapping[str, str]  # the winner's schedule, loop nest and code, by file name
    peaks: Peaks | None
    numpy_ratio: float | None
    stages: Sequence[tuple[str, float, float]] = ()  # each top-level loop nest's name, seconds and share
    warning: str | None = None

    @property
    def seconds(self) -> float | None:
        return self.outcome.winner.measurement.seconds if self.outcome.winner else None

    @property
    def timed(self) -> list[Trial]:
        """The trials that have a time, leaving out any that were timed at other than the typical sizes."""
        return [trial for trial in self.outcome.trials if trial.measurement.seconds and not trial.sizes]
