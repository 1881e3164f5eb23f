"""Workloads, their tuning records, and the stores that keep them."""

from pipeline.database.folder import ScheduleFolder
from pipeline.database.memory import MemoryDatabase
from pipeline.database.record import ArgInfo, MeasureCandidate, TuningRecord
from pipeline.database.sqlite import SQLiteDatabase
from pipeline.database.store import Database, StorageError
from pipeline.database.workload import Workload

__all__ = [
    "ArgInfo", "Database", "MeasureCandidate", "MemoryDatabase", "SQLiteDatabase", "ScheduleFolder",
    "StorageError", "TuningRecord", "Workload",
]  # fmt: skip
