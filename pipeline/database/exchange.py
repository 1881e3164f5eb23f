"""Exports, reads and merges records as JSON Lines.

Each line is self-contained, so files can be split and concatenated, and a damaged line loses only one record.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pipeline.base.atomic import write_atomic
from pipeline.base.errors import ConfigError, UserError
from pipeline.base.values import check_keys
from pipeline.database.record import TuningRecord
from pipeline.database.schedule_file import check_format
from pipeline.database.store import Database, StorageError
from pipeline.database.workload import Workload

FORMAT_VERSION = 1
_BLANK_CHARACTERS = " \t\r\n\xa0\ufeff\u200b\x1a"


def export_records(records: Iterable[TuningRecord], path: Path) -> None:
    workloads: dict[Workload, Any] = {}
    lines = []
    for record in records:
        if record.workload not in workloads:
            workloads[record.workload] = record.workload.as_json()
        line = {
            "format_version": FORMAT_VERSION,
            "workload": workloads[record.workload],
            "record": record.as_json(),
        }
        lines.append(json.dumps(line) + "\n")
    try:
        write_atomic(path, "".join(lines))
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error


def read_records(path: Path) -> tuple[list[TuningRecord], list[str]]:
    """Return the file's records, and an error message for each damaged line."""
    records, errors = [], []
    workloads: dict[str, Workload] = {}
    for number, line in numbered_lines(path):
        try:
            records.append(_read_line(line, workloads))
        except UserError as error:
            errors.append(f"{path}, line {number}: {error}")
    return records, errors


def merge_records(database: Database, records: Iterable[TuningRecord]) -> int:
    """Commit the records that the database lacks, and return their number."""
    known = set(map(_identity, database.get_all_tuning_records()))
    new = {key: record for record in records if (key := _identity(record)) not in known}
    for workload in dict.fromkeys(record.workload for record in new.values()):
        database.commit_workload(workload)
    if new:
        database.commit_tuning_records(new.values())
    return len(new)


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each non-blank line of a JSON Lines file, in any Unicode encoding."""
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        with path.open(encoding=encoding, errors="replace") as text:
            for number, line in enumerate(text, 1):
                if line := line.strip(_BLANK_CHARACTERS):
                    yield number, line
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None


def parse_line(line: str) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise ConfigError(f"not one whole JSON object ({error.msg}, column {error.colno}).") from None
    except (ValueError, RecursionError):
        raise ConfigError("a value is too long or nested too deeply.") from None


def _read_line(line: str, workloads: dict[str, Workload]) -> TuningRecord:
    data = parse_line(line)
    if isinstance(data, dict) and "format_version" in data:
        check_format(data["format_version"], FORMAT_VERSION, "the line")
    check_keys(data, (), ("format_version", "workload", "record"), "the line")
    if (key := repr(data["workload"])) not in workloads:
        workloads[key] = Workload.from_json(data["workload"])
    return TuningRecord.from_json(data["record"], workloads[key])


def _identity(record: TuningRecord) -> tuple[object, ...]:
    times = None if record.seconds is None else tuple(record.run_secs or ())
    return record.series_key, record.fingerprint, record.status, times, record.retimed_at
