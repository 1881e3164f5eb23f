"""The SQLite file: its schema, how it is created and recognised, and its errors in plain words."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.base.errors import ConfigError, TilewrightError
from pipeline.database.store import StorageError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"TlWr", "big")
_PATIENCE_SECONDS = 60.0  # for another process's write
_SYNC_SECONDS = 1.0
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
    """One connection that threads take turns on. It opens on first use, and only a write creates the file.

    A commit goes to the write-ahead log, which outlives a killed process. The log is forced to the disk
    by the first commit that comes a second after the last time.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._sqlite: sqlite3.Connection | None = None
        self._process = os.getpid()
        self._synced = 0.0

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._guard():
            sqlite = self._open(create=False)
            return sqlite.execute(sql, values).fetchall() if sqlite else []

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
        if self._process != os.getpid():  # neither a connection nor a lock may cross a fork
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
        sqlite = sqlite3.connect(
            self._address(),
            timeout=_PATIENCE_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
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

    def _address(self) -> str:
        """In a folder that cannot be written there is no room for the log's index, nor any need for it."""
        frozen = not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists()
        return self.path.as_uri() + ("?immutable=1" if frozen and self.path.exists() else "")

    def _is_ours(self, sqlite: sqlite3.Connection) -> bool:
        """False for an empty file. Any other is refused, even one of a byte (to SQLite, empty)."""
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
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:  # a change of journal mode does not wait for other creators
            try:
                sqlite.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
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


def _explain(error: Exception, path: Path) -> TilewrightError:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_NOTADB:
            return _not_a_database(path)
        case sqlite3.SQLITE_CORRUPT:
            return ConfigError(f"{path} is a damaged database ({error}). Restore a copy, or move it away.")
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            mend = "The disk is full or failing. Free some space; the records so far are kept."
        case sqlite3.SQLITE_BUSY:
            mend = "Another process has held it for a minute. Try again when that one ends."
        case _:
            mend = "Check that its folder can be written and that the disk is not full."
    return StorageError(f"Cannot use the tuning database {path}: {error}. {mend}")
