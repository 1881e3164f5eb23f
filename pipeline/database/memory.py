"""A database that lasts as long as its process."""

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
