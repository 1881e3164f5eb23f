"""A series is the set of records of one workload, on one target, by one version of the compiler."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field

from pipeline.database.record import TuningRecord
from pipeline.database.version import COMPILER_VERSION, is_this_release


@dataclass
class Series(ABC):
    """The tuning records of one workload, target and compiler version, with the basic lookups on them.

    Every query of `Database` is written in terms of these lookups.
    """

    shash: str
    target_key: str
    version: str

    @property
    def stale(self) -> bool:
        return self.version != COMPILER_VERSION

    @property
    def of_this_release(self) -> bool:
        return is_this_release(self.version)

    @abstractmethod
    def recent(self, limit: int | None) -> list[TuningRecord]:
        """Return the last `limit` records, oldest first."""

    @abstractmethod
    def retimings(self) -> Iterable[TuningRecord]:
        """Return the records from searches' final re-timings, failures included, in any order."""

    @abstractmethod
    def fastest_trials(self) -> Iterable[TuningRecord]:
        """Return the timed records of ordinary trials, not of final re-timings, fastest first."""

    @abstractmethod
    def records_of(self, fingerprint: str) -> Iterable[TuningRecord]:
        """Return the records of the schedule whose steps have this hash."""


@dataclass
class ListSeries(Series):
    """The records of one workload, target and compiler version, as a plain list in memory."""

    records: list[TuningRecord] = field(default_factory=list)

    def recent(self, limit: int | None) -> list[TuningRecord]:
        return self.records[0 if limit is None else max(0, len(self.records) - limit) :]

    def retimings(self) -> Iterable[TuningRecord]:
        return (record for record in self.records if record.retimed)

    def fastest_trials(self) -> Iterable[TuningRecord]:
        trials = (record for record in self.records if record.seconds and not record.retimed)
        return sorted(trials, key=lambda record: record.cost)

    def records_of(self, fingerprint: str) -> Iterable[TuningRecord]:
        return (record for record in self.records if record.fingerprint == fingerprint)


def group_records(records: Iterable[TuningRecord]) -> list[Series]:
    """Group records by workload, target and compiler version, with the latest group first."""
    found: dict[tuple[str, str, str], ListSeries] = {}
    for record in records:
        if record.target:
            key = record.series_key
            found[key] = found.pop(key) if key in found else ListSeries(*key)
            found[key].records.append(record)
    return [*reversed(found.values())]
