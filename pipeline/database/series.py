"""The records whose times can be compared, and which of them is best."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pipeline.database.record import COMPILER_VERSION, TuningRecord


@dataclass
class Series(ABC):
    """The records of one workload, on one target, by one version of the compiler."""

    target_key: str
    version: str

    @property
    def stale(self) -> bool:
        return self.version != COMPILER_VERSION

    @abstractmethod
    def recent(self, limit: int | None) -> list[TuningRecord]:
        """The last records, oldest first."""

    @abstractmethod
    def retimings(self) -> Iterable[TuningRecord]:
        """The re-timed records, failures included, in any order."""

    @abstractmethod
    def fastest_trials(self) -> Iterable[TuningRecord]:
        """The other records that have a time, by cost."""

    @abstractmethod
    def holds(self, fingerprint: str) -> bool: ...

    def ranked(self) -> Iterator[TuningRecord]:
        """The timed records, best first: the winner, those re-timed in turns with it, then the rest by cost.

        A schedule's latest re-timing supersedes its other records. Times from different days say little, so
        the winner is one that won its latest re-timing: of several that never met, the fastest.
        """
        retimings = (record for record in self.retimings() if record.status != "untimed")
        latest = {record.fingerprint: record for record in sorted(retimings, key=_moment)}
        retimed = sorted(_timed(latest.values()), key=_cost)
        winner = min(retimed, key=lambda record: not record.won, default=None)
        moment = winner and winner.retimed_at
        yield from (record for record in retimed if record.retimed_at == moment)
        yield from heapq.merge(
            (record for record in retimed if record.retimed_at != moment),
            (record for record in self.fastest_trials() if record.fingerprint not in latest),
            key=_cost,
        )

    def untimed_pick(self) -> TuningRecord | None:
        """What the latest run without a device chose."""
        picks = (record for record in self.retimings() if record.status == "untimed")
        return max(picks, key=_moment, default=None)


def rank_versions(versions: Iterable[Series]) -> Iterator[TuningRecord]:
    """Stale records come last, and what this compiler found out about a schedule overrules them."""
    ordered = sorted(versions, key=lambda series: series.stale)
    for position, series in enumerate(ordered):
        for record in series.ranked():
            if not any(earlier.holds(record.fingerprint) for earlier in ordered[:position]):
                yield record


def _timed(records: Iterable[TuningRecord]) -> Iterator[TuningRecord]:
    return (record for record in records if record.seconds is not None)


def _cost(record: TuningRecord) -> float:
    return record.cost


def _moment(record: TuningRecord) -> float:
    return record.retimed_at


@dataclass
class ListSeries(Series):
    records: list[TuningRecord] = field(default_factory=list)

    def recent(self, limit: int | None) -> list[TuningRecord]:
        return self.records[0 if limit is None else max(0, len(self.records) - limit) :]

    def retimings(self) -> Iterable[TuningRecord]:
        return (record for record in self.records if record.retimed)

    def fastest_trials(self) -> Iterable[TuningRecord]:
        return sorted(_timed(record for record in self.records if not record.retimed), key=_cost)

    def holds(self, fingerprint: str) -> bool:
        return any(record.fingerprint == fingerprint for record in self.records)


def group_records(records: Iterable[TuningRecord]) -> list[Series]:
    """The series of these records, the one with the last record first."""
    found: dict[tuple[str, str, str], ListSeries] = {}
    for record in records:
        if record.target:
            key = record.series_key
            found[key] = found.pop(key) if key in found else ListSeries(*key[1:])
            found[key].records.append(record)
    return [*reversed(found.values())]
