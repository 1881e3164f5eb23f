"""A database that keeps its records in memory."""

from pipeline.database.record import TuningRecord
from pipeline.database.store import Database
from pipeline.database.workload import Workload, as_workload


class MemoryDatabase(Database):
    def __init__(self) -> None:
        self._workloads: set[Workload] = set()
        self._records: list[TuningRecord] = []

    def has_workload(self, workload: Workload) -> bool:
        return as_workload(workload) in self._workloads

    def commit_workload(self, workload: Workload) -> Workload:
        workload = as_workload(workload)
        self._workloads.add(workload)
        return workload

    def commit_tuning_record(self, record: TuningRecord) -> None:
        self.commit_workload(record.workload)
        self._records.append(record)

    def get_all_tuning_records(self) -> list[TuningRecord]:
        return list(self._records)

    def _supersede(self, retimed: list[TuningRecord]) -> None:
        for new in retimed:
            earlier = [old for old in self._records if _can_replace(new, old)]
            self.commit_tuning_record(new)
            if earlier:
                self._records.remove(max(earlier, key=lambda old: old.retimed))


def _can_replace(new: TuningRecord, old: TuningRecord) -> bool:
    both_timed_or_neither = (old.seconds is None) == (new.seconds is None)
    return both_timed_or_neither and old.series_key == new.series_key and old.fingerprint == new.fingerprint
