"""The SQLite file: its schema, how it is created and recognised, and the messages for its errors."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pipeline.base.errors import ConfigError, TilewrightError
from pipeline.database.store import StorageError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"TlWr", "big")
_BUSY_TIMEOUT = 60.0  # seconds to wait for another process to finish writing
_SYNC_SECONDS = 1.0
_CANNOT_WRITE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
_SCHEMA = """
    CREATE TABLE workloads (shash TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE targets (id INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
    CREATE TABLE series (
        id INTEGER PRIMARY KEY, shash TEXT NOT NULL, target_key TEXT NOT NULL, version TEXT NOT NULL,
        last_record INTEGER NOT NULL DEFAULT 0, UNIQUE (shash, target_key, version));
    CREATE TABLE records (
        id INTEGER PRIMARY KEY AUTOINCREMENT, series INTEGER NOT NULL, target INTEGER NOT NULL,
        fingerprint TEXT NOT NULL, retimed INTEGER NOT NULL, cost REAL, json TEXT NOT NULL);
    CREATE INDEX records_in_order ON records (series);
    CREATE INDEX records_by_cost ON records (series, retimed, cost);
    CREATE INDEX records_by_steps ON records (series, fingerprint)
"""


class Connection:
    """A connection to the SQLite tuning database, which threads share under a lock.

    It opens on first use, and only a write creates the file. A commit goes to the write-ahead log, which
    survives a killed process. A commit also syncs the log to the disk if the last sync was more than a second
    ago.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._sqlite: sqlite3.Connection | None = None
        self._process = os.getpid()
        self._synced = 0.0

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._guard():
            try:
                sqlite = self._open(create=False)
            except sqlite3.OperationalError as error:
                if _error_code(error) not in _CANNOT_WRITE:
                    raise
                return self._query_on_full_disk(sql, values)
            return sqlite.execute(sql, values).fetchall() if sqlite else []

    def _query_on_full_disk(self, sql: str, values: tuple[object, ...]) -> list[Any]:
        """Run a read query when the disk is too full for SQLite to create its shared-memory index file.

        In exclusive locking mode SQLite keeps that index in memory. The lock lasts for this query only.
        """
        with closing(self._connect(immutable=not self._has_log())) as sqlite:
            sqlite.execute("PRAGMA locking_mode = EXCLUSIVE")
            return sqlite.execute(sql, values).fetchall() if self._is_ours(sqlite) else []

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._guard():
            sqlite = self._open(create=True)
            assert sqlite
            with sqlite:
                sqlite.execute("BEGIN IMMEDIATE")
                yield sqlite
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                sqlite.execute("PRAGMA wal_checkpoint(PASSIVE)")
                self._synced = time.monotonic()

    def close(self) -> None:
        with self._lock:
            if self._sqlite:
                self._sqlite.close()
                self._sqlite = None

    @contextmanager
    def _guard(self) -> Iterator[None]:
        if self._process != os.getpid():  # a forked child must not reuse the connection or the lock
            self._process, self._lock, self._sqlite = os.getpid(), threading.RLock(), None
        with self._lock:
            try:
                yield
            except (sqlite3.DatabaseError, OSError) as error:
                if isinstance(error, TilewrightError):
                    raise
                raise _explain(error, self.path) from error

    def _open(self, create: bool) -> sqlite3.Connection | None:
        if self._sqlite or not (create or self.path.exists()):
            return self._sqlite
        if self.path.is_dir():
            raise ConfigError(f"{self.path} is a folder, not a tuning database. Name a file.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        read_only = self.path.exists() and not os.access(self.path.parent, os.W_OK)
        sqlite = self._connect(immutable=read_only and not self._has_log())
        try:
            if not self._is_ours(sqlite):
                if not create:
                    return None
                self._create(sqlite)
            sqlite.execute("PRAGMA synchronous = NORMAL")
            weakref.finalize(self, sqlite.close)
            self._sqlite = sqlite
            return sqlite
        finally:
            if not self._sqlite:
                sqlite.close()

    def _connect(self, immutable: bool) -> sqlite3.Connection:
        """Open the file. An immutable connection needs no other file, but ignores the write-ahead log."""
        uri = self.path.as_uri() + ("?immutable=1" if immutable else "")
        return sqlite3.connect(
            uri, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True
        )

    def _has_log(self) -> bool:
        return Path(f"{self.path}-wal").exists()

    def _is_ours(self, sqlite: sqlite3.Connection) -> bool:
        """Return True for a tuning database and False for an empty file, and refuse anything else.

        SQLite treats a file of one byte as empty, so the size is tested too.
        """
        application, version, tables = sqlite.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application == _APPLICATION_ID and version > FORMAT_VERSION:
            raise ConfigError(
                f"{self.path} has format version {version}, newer than the version {FORMAT_VERSION} that "
                "this Tilewright reads. It was left untouched. Upgrade Tilewright, or use another output_dir."
            )
        if application == _APPLICATION_ID:
            return True
        if application or version or tables or self.path.stat().st_size == 1:
            raise _not_a_database(self.path)
        return False

    def _create(self, sqlite: sqlite3.Connection) -> None:
        deadline = time.monotonic() + _BUSY_TIMEOUT
        while True:  # SQLite does not apply its busy timeout to a change of journal mode
            try:
                sqlite.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if _error_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        with sqlite:
            sqlite.execute("BEGIN IMMEDIATE")
            if not self._is_ours(sqlite):
                for statement in _SCHEMA.split(";"):
                    sqlite.execute(statement)
                sqlite.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                sqlite.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _not_a_database(path: Path) -> ConfigError:
    return ConfigError(
        f"{path} is not a Tilewright tuning database. It was left untouched. Use another output_dir."
    )


def _error_code(error: Exception) -> int:
    """Return SQLite's primary result code, which is the low byte of the extended one."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _explain(error: Exception, path: Path) -> TilewrightError:
    match _error_code(error):
        case sqlite3.SQLITE_NOTADB:
            return _not_a_database(path)
        case sqlite3.SQLITE_CORRUPT:
            return ConfigError(f"{path} is a damaged database ({error}). Restore a copy, or move it away.")
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            advice = "The disk is full or failing. Free some space; the records so far are kept."
        case sqlite3.SQLITE_BUSY:
            advice = "Another process has kept it locked for a minute. Try again when that process ends."
        case _:
            advice = "Check that its folder can be written and that the disk is not full."
    return StorageError(f"Cannot use the tuning database {path}: {error}. {advice}")
