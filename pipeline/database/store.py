"""The `Database` base class, which implements every query on top of four storage methods."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Self

from pipeline.base.errors import TilewrightError
from pipeline.base.gpu_names import is_alias
from pipeline.base.integers import ceil_div
from pipeline.base.target import FAST_SUFFIX, Target
from pipeline.database.ranking import rank, untimed_pick
from pipeline.database.record import FAILURES, TuningRecord, as_target
from pipeline.database.series import Series, group_records
from pipeline.database.workload import Workload, as_workload
from pipeline.lowering import lower
from pipeline.lowering.ir import PrimFunc
from pipeline.schedule import Schedule, apply_steps
from pipeline.schedule.steps import Steps

_RECORDS_PER_WORKLOAD = 32  # the fewest records of one workload that are useful to a cost model


class StorageError(TilewrightError, OSError):
    """A store cannot be read or written, as on a full disk."""


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[Database] = []


_scopes = _Scopes()


class Database(ABC):
    """A store of tuning records. A subclass implements the four abstract methods and inherits the queries.

    A query returns its records with the tensor and axis names of the workload that it was given.
    """

    @abstractmethod
    def has_workload(self, workload: Workload) -> bool: ...

    @abstractmethod
    def commit_workload(self, workload: Workload) -> Workload:
        """Store the workload, unless an equal one is already stored, and return it."""

    @abstractmethod
    def commit_tuning_record(self, record: TuningRecord) -> None: ...

    @abstractmethod
    def get_all_tuning_records(self) -> list[TuningRecord]:
        """Return every record, failures included, in the order of the commits."""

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
        """Return the database of this thread's innermost `with` block."""
        return _scopes.stack[-1] if _scopes.stack else None

    def commit_retiming(
        self, records: Iterable[TuningRecord], winner: TuningRecord | None = None
    ) -> list[TuningRecord]:
        """Commit records of one workload and target that were timed in alternation. Return them as stored.

        The fastest of them wins, unless the caller names the winner.
        """
        records = list(records)
        versions = [s for r in records[:1] if r.target for s in self._series_for(r.workload, r.target)]
        earlier = (record.retimed_at + 1e-3 for series in versions for record in series.retimings())
        now = max(
            [time.time(), *earlier]
        )  # later than every earlier re-timing, even if the clock was set back
        winner = winner or min(
            (r for r in records if r.seconds), key=lambda record: record.seconds or 0, default=None
        )
        stamped = [replace(record, retimed_at=now, won=record is winner) for record in records]
        self._supersede(stamped)
        return stamped

    def commit_tuning_records(self, records: Iterable[TuningRecord]) -> None:
        for record in records:
            self.commit_tuning_record(record)

    def get_top_k(self, workload: Workload, target: Target, k: int) -> list[TuningRecord]:
        """Return the `k` best timed records on this target. The winner of the last re-timing is first.

        If the target has none, the records that were stored under another name of the same GPU are used.
        """
        if k < 0:
            raise ValueError(f"k must not be negative, but is {k}.")
        workload = as_workload(workload)
        key, groups = as_target(target).key, _grouped(self._series(workload))
        own = [versions for versions in groups if versions[0].target_key == key]
        aliases = [versions for versions in groups if is_alias(versions[0].target_key, key)]
        for versions in own + aliases:
            if best := list(islice(rank(versions), k)):
                return [record.to(workload) for record in best]
        return []

    def query_tuning_record(self, workload: Workload, target: Target) -> TuningRecord | None:
        """Return the best tuning record of a workload on a target, or None.

        If the target's GPU is absent and nothing was timed, return the schedule that the last run chose.
        """
        workload = as_workload(workload)
        found: Iterable[TuningRecord | None] = self.get_top_k(workload, target, 1)
        if not found and target.gpu and target.gpu.absent:
            found = [untimed_pick(self._series_for(workload, target))]
        return next((record.to(workload) for record in found if record), None)

    def query_schedule(self, workload: Workload, target: Target) -> Schedule | None:
        record = self.query_tuning_record(workload, target)
        return apply_steps(record.workload.operator, record.trace) if record else None

    def query_ir_module(self, workload: Workload, target: Target) -> PrimFunc | None:
        """Return the lowered loop nest of the workload's best schedule on the target, or None."""
        record = self.query_tuning_record(workload, target)
        return lower(record.workload.operator, record.trace, target) if record else None

    def history(self, workload: Workload, target: Target, limit: int | None = None) -> list[TuningRecord]:
        """Return the records of a workload and target from this release of Tilewright, oldest first.

        With a `limit`, return that many of the latest records, plus the best ones.
        """
        versions = [series for series in self._series_for(workload, target) if series.of_this_release]
        records = _recent(versions, limit)
        if len(records) == limit:
            known = {record.fingerprint for record in records}
            best = islice(rank(versions), _RECORDS_PER_WORKLOAD)
            records = [record for record in best if record.fingerprint not in known] + records
        return [record.to(workload) for record in records]

    def knows(self, workload: Workload, target: Target, trace: Steps) -> bool:
        """Return whether this release has a record of the schedule `trace` for this workload and target."""
        fingerprint = workload.names.fingerprint(trace)
        versions = (series for series in self._series_for(workload, target) if series.of_this_release)
        return any(record for series in versions for record in series.records_of(fingerprint))

    def has_checked(self, workload: Workload, target: Target, trace: Steps) -> bool:
        """Return whether the schedule `trace` passed its correctness check on this target.

        Only records from the current version of the compiler count.
        """
        fingerprint = workload.names.fingerprint(trace)
        fresh = (series for series in self._series_for(workload, target) if not series.stale)
        statuses = {record.status for series in fresh for record in series.records_of(fingerprint)}
        return "ok" in statuses and statuses.isdisjoint(FAILURES)

    def hints(self, workload: Workload, target: Target, limit: int) -> list[TuningRecord]:
        """Return the workload's best records from other targets and releases, most similar target first.

        A search uses them as starting points. Records made under fast math are left out for strict math.
        """
        others = _grouped(
            series
            for series in self._series(workload)
            if series.target_key != target.key or not series.of_this_release
            if target.math == "fast" or not series.target_key.endswith(FAST_SUFFIX)
        )
        others.sort(key=lambda versions: _differences(versions[0].target_key, target.key))
        hints: dict[str, TuningRecord] = {}
        for record in _interleave(islice(rank(versions), limit) for versions in others[:limit]):
            hints.setdefault(record.fingerprint, record)
        return [record.to(workload) for record in islice(hints.values(), limit)]

    def experience(self, target: Target, limit: int) -> list[TuningRecord]:
        """Return this release's timed records on a target, for a cost model to learn from.

        The most recently tuned workloads come first. Each gives its best record and then its last trials.
        """
        workloads = _grouped(s for s in self._series() if s.target_key == target.key and s.of_this_release)
        workloads = workloads[: ceil_div(limit, _RECORDS_PER_WORKLOAD)]
        records: list[TuningRecord] = []
        for position, versions in enumerate(workloads):
            share = (limit - len(records)) // (len(workloads) - position)
            distinct: dict[str, TuningRecord] = {}
            for record in chain(islice(rank(versions), 1), reversed(_recent(versions, share))):
                if record.seconds is not None and record.cold == next(iter(distinct.values()), record).cold:
                    distinct.setdefault(record.fingerprint, record)
            records += islice(distinct.values(), share)
        return records

    def _supersede(self, retimed: list[TuningRecord]) -> None:
        """Commit the records of a final re-timing. This default only adds them.

        A store that can delete lets each replace an earlier record of the same schedule, preferably a
        re-timed one, so that it holds one record for each trial. A timed record replaces only a timed one,
        and a record without a time replaces only another without.
        """
        self.commit_tuning_records(retimed)

    def _series(self, workload: Workload | None = None) -> list[Series]:
        """Return the records, grouped by workload, target and compiler version, with the latest group first.

        A store that has an index overrides this method.
        """
        records = self.get_all_tuning_records()
        return group_records(record for record in records if workload is None or record.workload == workload)

    def _series_for(self, workload: Workload, target: Target) -> list[Series]:
        key = as_target(target).key
        return [series for series in self._series(workload) if series.target_key == key]


def _grouped(all_series: Iterable[Series]) -> list[list[Series]]:
    """Group the series that differ only in the compiler's version, keeping their order."""
    groups: dict[tuple[str, str], list[Series]] = {}
    for series in all_series:
        groups.setdefault((series.shash, series.target_key), []).append(series)
    return list(groups.values())


def _recent(versions: list[Series], limit: int | None) -> list[TuningRecord]:
    """Return the last `limit` records of these series, oldest first."""
    records: list[TuningRecord] = []
    for series in versions:
        remaining = None if limit is None else limit - len(records)
        records = series.recent(remaining) + records
    return records


def _differences(key: str, other: str) -> list[bool]:
    """Return which `/`-separated parts of two target keys differ, as a sort key for similarity."""
    return [mine != theirs for mine, theirs in zip(key.split("/"), other.split("/"), strict=False)]


def _interleave(groups: Iterable[Iterable[TuningRecord]]) -> Iterator[TuningRecord]:
    return (record for row in zip_longest(*groups) for record in row if record)
