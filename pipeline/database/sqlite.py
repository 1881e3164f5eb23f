"""The default store: one SQLite file, which any number of processes and threads may share."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.base.errors import ConfigError, UserError
from pipeline.base.target import Target
from pipeline.database.connection import Connection
from pipeline.database.knob_names import translate_knobs
from pipeline.database.record import TuningRecord, restore_record
from pipeline.database.series import Series
from pipeline.database.store import Database
from pipeline.database.targets import target_from_data
from pipeline.database.workload import Workload, as_workload

_IN_SERIES = "shash = ? AND target_key = ? AND version = ?"
_SHARED_KEYS = ("shash", "target", "args_info")  # keys of a record's JSON that other tables store once


class SQLiteDatabase(Database):
    """A tuning database in one SQLite file, which the first commit creates.

    The constructor refuses a newer format, or any other kind of file. A workload is stored once, under the
    names with which it was first committed. The knobs of all its records are stored in those names, and are
    translated when a renamed operator commits or queries.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._file = Connection(self.path)
        self._workloads: dict[str, Workload] = {}
        self._targets: dict[int, Target | None] = {}
        self._file.query("SELECT 1")

    def __repr__(self) -> str:
        return f"SQLiteDatabase({str(self.path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    def close(self) -> None:
        """Merge the write-ahead log into the file and close it. The next use opens it again."""
        self._file.close()
        self._targets.clear()
        self._workloads.clear()

    def has_workload(self, workload: Workload) -> bool:
        return bool(self._file.query("SELECT 1 FROM workloads WHERE shash = ?", as_workload(workload).shash))

    def commit_workload(self, workload: Workload) -> Workload:
        workload = as_workload(workload)
        with self._file.transaction() as sqlite:
            _insert_workload(sqlite, workload)
        return workload

    def commit_tuning_record(self, record: TuningRecord) -> None:
        self.commit_tuning_records([record])

    def commit_tuning_records(self, records: Iterable[TuningRecord]) -> None:
        """Commit all the records in one transaction."""
        with self._file.transaction() as sqlite:
            for record in records:
                self._insert_record(sqlite, record)

    def get_all_tuning_records(self) -> list[TuningRecord]:
        return list(self._numbered_records().values())

    def __len__(self) -> int:
        return sum(count for (count,) in self._file.query("SELECT count(*) FROM records"))

    def keep_only(self, choose: Callable[[list[TuningRecord]], Iterable[TuningRecord]]) -> int:
        """Keep only the records that `choose` selects from the full list. Return the number deleted."""
        records = self._numbered_records()
        kept = {id(record) for record in choose(list(records.values()))}
        unwanted = [(number,) for number, record in records.items() if id(record) not in kept]
        if unwanted:
            with self._file.transaction() as sqlite:
                sqlite.executemany("DELETE FROM records WHERE id = ?", unwanted)
                sqlite.execute("DELETE FROM series WHERE id NOT IN (SELECT series FROM records)")
                sqlite.execute("DELETE FROM workloads WHERE shash NOT IN (SELECT shash FROM series)")
            self._workloads.clear()
            self._file.query("VACUUM")
        return len(unwanted)

    def _insert_record(self, sqlite: sqlite3.Connection, record: TuningRecord) -> None:
        _insert_workload(sqlite, record.workload)
        data = record.as_json()
        if record.knobs:
            stored = self._workload(record.workload.shash)
            data["knobs"] = translate_knobs(record.knobs, record.workload.operator, stored.operator)
        target = json.dumps(data["target"])
        series = record.series_key
        text = json.dumps({key: value for key, value in data.items() if key not in _SHARED_KEYS})
        sqlite.execute("INSERT OR IGNORE INTO targets (json) VALUES (?)", (target,))
        sqlite.execute("INSERT OR IGNORE INTO series (shash, target_key, version) VALUES (?, ?, ?)", series)
        number = sqlite.execute(
            f"INSERT INTO records VALUES (NULL, (SELECT id FROM series WHERE {_IN_SERIES}), "
            "(SELECT id FROM targets WHERE json = ?), ?, ?, ?, ?)",
            (*series, target, record.fingerprint, record.retimed, record.seconds and record.cost, text),
        ).lastrowid
        sqlite.execute(f"UPDATE series SET last_record = ? WHERE {_IN_SERIES}", (number, *series))

    def _supersede(self, retimed: list[TuningRecord]) -> None:
        earlier = (
            f"SELECT id FROM records WHERE series = (SELECT id FROM series WHERE {_IN_SERIES}) "
            "AND fingerprint = ? AND (cost IS NULL) = ? ORDER BY +retimed DESC, id LIMIT 1"
        )
        with self._file.transaction() as sqlite:
            for record in retimed:
                values = *record.series_key, record.fingerprint, record.seconds is None
                sqlite.execute(f"DELETE FROM records WHERE id = ({earlier})", values)
                self._insert_record(sqlite, record)

    def _series(self, workload: Workload | None = None) -> list[Series]:
        select = "SELECT id, shash, target_key, version FROM series {} ORDER BY last_record DESC"
        if workload is None:
            rows = self._file.query(select.format(""))
        else:
            rows = self._file.query(select.format("WHERE shash = ?"), workload.shash)
        return [_StoredSeries(shash, key, version, self, number) for number, shash, key, version in rows]

    def _numbered_records(self) -> dict[int, TuningRecord]:
        rows = self._file.query(
            "SELECT records.id, shash, target, json FROM records JOIN series ON series.id = series ORDER BY 1"
        )
        return {number: self._record(*row) for number, *row in rows}

    def _record(self, shash: str, target: int, text: str) -> TuningRecord:
        try:
            return restore_record(json.loads(text), self._workload(shash), self._target(target))
        except (UserError, ValueError, LookupError, TypeError) as error:
            raise ConfigError(
                f"{self.path} holds a damaged record ({error}). Restore a copy of it."
            ) from error

    def _workload(self, shash: str) -> Workload:
        if shash not in self._workloads:
            [(text,)] = self._file.query("SELECT json FROM workloads WHERE shash = ?", shash)
            self._workloads[shash] = Workload.from_json(json.loads(text))
        return self._workloads[shash]

    def _target(self, number: int) -> Target | None:
        if number not in self._targets:
            [(text,)] = self._file.query("SELECT json FROM targets WHERE id = ?", number)
            data = json.loads(text)
            self._targets[number] = data and target_from_data(data, "target")
        return self._targets[number]


def _insert_workload(sqlite: sqlite3.Connection, workload: Workload) -> None:
    if not sqlite.execute("SELECT 1 FROM workloads WHERE shash = ?", (workload.shash,)).fetchone():
        text = json.dumps(workload.as_json())
        sqlite.execute("INSERT INTO workloads VALUES (?, ?)", (workload.shash, text))


@dataclass
class _StoredSeries(Series):
    database: SQLiteDatabase
    number: int

    def recent(self, limit: int | None) -> list[TuningRecord]:
        return list(self._select("ORDER BY id DESC LIMIT ?", -1 if limit is None else limit))[::-1]

    def retimings(self) -> Iterable[TuningRecord]:
        return self._select("AND retimed = 1")

    def fastest_trials(self) -> Iterator[TuningRecord]:
        read = 0
        while True:  # read pages of growing size, because most callers want only the first record
            page = "AND retimed = 0 AND cost NOT NULL ORDER BY cost, id LIMIT ? OFFSET ?"
            before = read
            for record in self._select(page, 2 * read + 8, read):
                read += 1
                yield record
            if read == before:
                return

    def records_of(self, fingerprint: str) -> Iterable[TuningRecord]:
        return self._select("AND fingerprint = ?", fingerprint)

    def _select(self, clauses: str, *values: object) -> Iterator[TuningRecord]:
        sql = f"SELECT target, json, fingerprint FROM records WHERE series = ? {clauses}"
        for target, text, fingerprint in self.database._file.query(sql, self.number, *values):
            record = self.database._record(self.shash, target, text)
            vars(record)["fingerprint"] = fingerprint  # fills the cached property
            yield record
