"""A whole database at a glance: its records by workload and target, and which are worth keeping."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from pipeline.base.target import Target
from pipeline.database.record import TuningRecord
from pipeline.database.series import group_records, rank_versions
from pipeline.database.workload import Workload


@dataclass(frozen=True)
class Entry:
    """The records of one workload on one target, by every version of the compiler."""

    workload: Workload
    target: Target
    records: list[TuningRecord]

    def best(self, count: int) -> list[TuningRecord]:
        """The best timed records, or else the pick of the last run without a device."""
        versions = group_records(self.records)
        picks = (pick for series in versions if (pick := series.untimed_pick()))
        return list(islice(rank_versions(versions), count)) or list(islice(picks, 1))


def survey(records: Iterable[TuningRecord]) -> list[Entry]:
    entries: dict[tuple[Workload, str], Entry] = {}
    for record in records:
        if record.target:
            key = record.workload, record.target.key
            entries.setdefault(key, Entry(record.workload, record.target, [])).records.append(record)
    return list(entries.values())
