"""Grouping the records of a database by workload and target, for listing, validating and pruning."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from pipeline.base.target import Target
from pipeline.database.ranking import rank, untimed_pick
from pipeline.database.record import TuningRecord
from pipeline.database.series import group_records
from pipeline.database.workload import Workload


@dataclass(frozen=True)
class Entry:
    """The records of one workload on one target, by every version of the compiler."""

    workload: Workload
    target: Target
    records: list[TuningRecord]

    def best(self, count: int) -> list[TuningRecord]:
        """Return the `count` fastest records. If none was timed, return the last GPU-less run's choice."""
        versions = group_records(self.records)
        pick = untimed_pick(versions)
        return list(islice(rank(versions), count)) or ([pick] if pick else [])


def survey(records: Iterable[TuningRecord]) -> list[Entry]:
    entries: dict[tuple[Workload, str], Entry] = {}
    for record in records:
        if record.target:
            key = record.workload, record.target.key
            entries.setdefault(key, Entry(record.workload, record.target, [])).records.append(record)
    return list(entries.values())
