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
        """The best timed records, or else the pick of the last run without a device.

        Older re-timings than the winner's are left out: alone with it, one from a quiet day would pass it.
        """
        versions = group_records(self.records)
        ranked = rank_versions(versions)
        if winner := next(ranked, None):
            others = (record for record in ranked if record.retimed_at in (0, winner.retimed_at))
            return [winner, *islice(others, count - 1)]
        return [pick for series in versions if (pick := series.untimed_pick())][:1]


def survey(records: Iterable[TuningRecord]) -> list[Entry]:
    entries: dict[tuple[Workload, str], Entry] = {}
    for record in records:
        if record.target:
            key = record.workload, record.target.key
            entries.setdefault(key, Entry(record.workload, record.target, [])).records.append(record)
    return list(entries.values())
