"""The database's interface, and every query in terms of four storage methods."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Self

from pipeline.base.errors import TilewrightError
from pipeline.base.integers import ceil_div
from pipeline.base.target import Target
from pipeline.database.record import TuningRecord, as_target
from pipeline.database.series import Series, group_records, rank_versions
from pipeline.database.workload import Workload, as_workload
from pipeline.lowering import lower
from pipeline.lowering.ir import PrimFunc
from pipeline.schedule import Schedule, apply_steps
from pipeline.schedule.steps import Steps

_RECORDS_TO_LEARN_FROM = 32  # of one workload, at least


class StorageError(TilewrightError, OSError):
    """A store cannot be read or written, as on a full disk."""


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[Database] = []


_scopes = _Scopes()


class Database(ABC):
    """A subclass implements the four abstract methods, and gets the rest.

    Queries answer in the names of the workload that they are asked with.
    """

    @abstractmethod
    def has_workload(self, workload: Workload) -> bool: ...

    @abstractmethod
    def commit_workload(self, workload: Workload) -> Workload:
        """Keep the workload, unless an equal one is there, and return it."""

    @abstractmethod
    def commit_tuning_record(self, record: TuningRecord) -> None: ...

    @abstractmethod
    def get_all_tuning_records(self) -> list[TuningRecord]:
        """In the order of their commits, failures included."""

    def __len__(self) -> int:
        return len(self.get_all_tuning_records())

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        _scopes.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()

    @staticmethod
    def current() -> Database | None:
        """The database of this thread's innermost `with` block."""
        return _scopes.stack[-1] if _scopes.stack else None

    def commit_retiming(self, records: Iterable[TuningRecord]) -> list[TuningRecord]:
        """Commit records of one workload and target that were timed in turns, and return them as stored."""
        records = list(records)
        series = [s for r in records[:1] if r.target for s in self._series_for(r.workload, r.target)]
        earlier = (record.retimed_at + 1e-3 for one in series for record in one.retimings())
        moment = max([time.time(), *earlier])  # later than the others, even if the clock was set back
        winner = min((r for r in records if r.seconds), key=lambda record: record.seconds or 0, default=None)
        stamped = [replace(record, retimed_at=moment, won=record is winner) for record in records]
        self._supersede(stamped)
        return stamped

    def commit_tuning_records(self, records: Iterable[TuningRecord]) -> None:
        for record in records:
            self.commit_tuning_record(record)

    def get_top_k(self, workload: Workload, target: Target, k: int) -> list[TuningRecord]:
        """The best timed records on this target: the re-timing's winner first, and stale records last."""
        if k < 0:
            raise ValueError(f"k must not be negative, but is {k}.")
        workload = as_workload(workload)
        ranked = rank_versions(self._series_for(workload, target))
        return [record.to(workload) for record in islice(ranked, k)]

    def query_tuning_record(self, workload: Workload, target: Target) -> TuningRecord | None:
        """The best record. Where the device is absent and nothing was timed, a run's untimed pick."""
        workload = as_workload(workload)
        found: Iterable[TuningRecord | None] = self.get_top_k(workload, target, 1)
        if not found and target.gpu and target.gpu.absent:
            found = (series.untimed_pick() for series in self._series_for(workload, target))
        return next((record.to(workload) for record in found if record), None)

    def query_schedule(self, workload: Workload, target: Target) -> Schedule | None:
        record = self.query_tuning_record(workload, target)
        return apply_steps(record.workload.operator, record.trace) if record else None

    def query_ir_module(self, workload: Workload, target: Target) -> PrimFunc | None:
        """The function that the best record lowers to."""
        record = self.query_tuning_record(workload, target)
        return lower(record.workload.operator, record.trace, target) if record else None

    def history(self, workload: Workload, target: Target, limit: int | None = None) -> list[TuningRecord]:
        """What this compiler has tried, oldest first. A limit keeps that many of the last, and the best."""
        records: list[TuningRecord] = []
        for series in self._series_for(workload, target):
            if not series.stale:
                records = series.recent(limit)
                if len(records) == limit:
                    known = {record.fingerprint for record in records}
                    best = islice(series.ranked(), _RECORDS_TO_LEARN_FROM)
                    records = [record for record in best if record.fingerprint not in known] + records
        return [record.to(workload) for record in records]

    def knows(self, workload: Workload, target: Target, trace: Steps) -> bool:
        """Whether this compiler has tried these steps."""
        fingerprint = workload.names.fingerprint(trace)
        return any(s.holds(fingerprint) for s in self._series_for(workload, target) if not s.stale)

    def hints(self, workload: Workload, target: Target, limit: int) -> list[TuningRecord]:
        """Schedules worth measuring: the best of other targets and versions, nearest target first."""
        others = [
            series for series in self._series(workload) if series.stale or series.target_key != target.key
        ]
        others.sort(key=lambda series: _differences(series.target_key, target.key))
        hints: dict[str, TuningRecord] = {}
        for record in _in_turns(islice(series.ranked(), limit) for series in others[:limit]):
            hints.setdefault(record.fingerprint, record)
        return [record.to(workload) for record in islice(hints.values(), limit)]

    def experience(self, target: Target, limit: int) -> list[TuningRecord]:
        """Timed records on this target, the latest workloads first: each one's best, then its last trials."""
        chosen = [series for series in self._series() if series.target_key == target.key and not series.stale]
        chosen = chosen[: ceil_div(limit, _RECORDS_TO_LEARN_FROM)]
        records: list[TuningRecord] = []
        for left, series in zip(range(len(chosen), 0, -1), chosen, strict=True):
            share = (limit - len(records)) // left
            distinct: dict[str, TuningRecord] = {}
            for record in chain(islice(series.ranked(), 1), reversed(series.recent(share))):
                if record.seconds is not None:
                    distinct.setdefault(record.fingerprint, record)
            records += islice(distinct.values(), share)
        return records

    def _supersede(self, retimed: list[TuningRecord]) -> None:
        """Commit the records. A store that can delete puts each in the place of one earlier record of its
        schedule, a re-timed one first and only one that is timed if it is, so as to hold one record a trial.
        """
        self.commit_tuning_records(retimed)

    def _series(self, workload: Workload | None = None) -> list[Series]:
        """The series of one workload or of all, the most recently used first. A store may index them."""
        records = self.get_all_tuning_records()
        return group_records(record for record in records if workload is None or record.workload == workload)

    def _series_for(self, workload: Workload, target: Target) -> list[Series]:
        key = as_target(target).key
        return [series for series in self._series(workload) if series.target_key == key]


def _differences(key: str, other: str) -> list[bool]:
    return [mine != theirs for mine, theirs in zip(key.split("/"), other.split("/"), strict=False)]


def _in_turns(groups: Iterable[Iterable[TuningRecord]]) -> Iterator[TuningRecord]:
    return (record for turn in zip_longest(*groups) for record in turn if record)
