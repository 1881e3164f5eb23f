"""`mode=db`: list, export, merge, validate or prune the tuning database."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from pipeline.app import suites
from pipeline.app.job import Job
from pipeline.app.network.loaded import LoadedNetwork
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import format_path, plural, table
from pipeline.app.validation import validate_records
from pipeline.base.errors import ConfigError
from pipeline.database import SQLiteDatabase, TuningRecord, Workload
from pipeline.database.exchange import export_records, merge_records, read_records
from pipeline.database.record import FAILURES
from pipeline.database.survey import Entry, survey
from pipeline.language import Operator
from pipeline.search.variants import split_range

_MAX_ERRORS_SHOWN = 50


def run(job: Job) -> None:
    if not isinstance(database := job.database, SQLiteDatabase):
        raise ConfigError("mode=db works on output_dir/tuning.db: leave database=none out.")
    actions = {"list": _list, "export": _export, "merge": _merge, "validate": _validate, "prune": _prune}
    actions[job.config.db.action](job, database)


def _list(job: Job, database: SQLiteDatabase) -> None:
    stores = {database.path: database.get_all_tuning_records()}
    if folder := job.schedule_folder:
        stores[folder.path] = folder.get_all_tuning_records()
    for path, records in stores.items():
        entries = survey(_in_scope(job, records))
        count = sum(len(entry.records) for entry in entries)
        job.console.print(f"{format_path(path)}: {plural(count, 'record')}")
        if entries:
            listing = table("workload", "hash", "target", "records", "failed", "best")
            for row in sorted(map(_row, entries)):
                listing.add_row(*row)
            job.console.print(listing)


def _row(entry: Entry) -> tuple[str, ...]:
    op, best = entry.workload.operator, "none"
    for record in entry.best(1):
        best = describe.speed_text(op, record.seconds) if record.seconds else "untimed"
        if record.stale:
            best += f" (stale: compiler {record.version})"
    failed = sum(record.status in FAILURES for record in entry.records)
    counts = f"{len(entry.records):,}", f"{failed:,}"
    return describe.operator_text(op), entry.workload.shash[:12], str(entry.target), *counts, best


def _export(job: Job, database: SQLiteDatabase) -> None:
    path = job.config.db.file or job.config.output_dir / "tuning.jsonl"
    if path.is_dir() or path.suffix.lower() == ".db":
        raise ConfigError(f"db.file={path}: an export is JSON Lines. Name a file such as records.jsonl.")
    if not database.path.exists():
        raise ConfigError(
            f"There is no {format_path(database.path)} to export. Set output_dir to its folder."
        )
    records = _in_scope(job, database.get_all_tuning_records())
    export_records(records, path)
    job.console.print(f"Exported {plural(len(records), 'record')} to {format_path(path)}.")


def _merge(job: Job, database: SQLiteDatabase) -> None:
    if (path := job.config.db.file) is None:
        raise ConfigError("db.action=merge needs the file to read: add db.file=records.jsonl.")
    records, errors = _read(path)
    if errors and not records:
        raise ConfigError(f"No line holds a record, so nothing was merged. {errors[0]}")
    for error in errors[:_MAX_ERRORS_SHOWN]:
        job.console.warn(error)
    records = _in_scope(job, records)
    added = merge_records(database, records)
    skipped = f"; {plural(len(errors), 'damaged line')} skipped" if errors else ""
    job.console.print(
        f"Merged {plural(added, 'new record')} into {format_path(database.path)}; "
        f"{len(records) - added:,} already there{skipped}."
    )


def _read(path: Path) -> tuple[list[TuningRecord], list[str]]:
    if path.suffix.lower() != ".db" or not path.exists():
        return read_records(path)
    with closing(SQLiteDatabase(path)) as other:
        return other.get_all_tuning_records(), []


def _validate(job: Job, database: SQLiteDatabase) -> None:
    entries = survey(_in_scope(job, database.get_all_tuning_records()))
    best = [record for entry in entries for record in entry.best(1)]
    files = _in_scope(job, job.schedule_folder.get_all_tuning_records()) if job.schedule_folder else []
    validate_records(job, best, files)


def _prune(job: Job, database: SQLiteDatabase) -> None:
    covers = _scope(job)

    def worth_keeping(records: list[TuningRecord]) -> list[TuningRecord]:
        others = [record for record in records if not covers(record.workload)]
        return others + [record for entry in survey(records) for record in entry.best(job.config.db.keep)]

    removed = database.keep_only(worth_keeping)
    job.console.print(
        f"Removed {plural(removed, 'record')} from {format_path(database.path)}; {len(database):,} left."
    )


def _in_scope(job: Job, records: list[TuningRecord]) -> list[TuningRecord]:
    covers = _scope(job)
    return [record for record in records if covers(record.workload)]


def _scope(job: Job) -> Callable[[Workload], bool]:
    """Return a predicate for the workloads that this `mode=db` command applies to.

    They are those that `network=`, `suite=`, `model=` or `op=` names. Without any of these, all workloads
    match.
    """
    if job.config.network:
        return _among([kernel.operator for kernel in LoadedNetwork(job).kernels])
    if job.config.many:
        return _among([entry.op for entry in suites.read(job).entries])
    if job.config.op.changed:
        return _among([job.operator])
    if job.has_operator:
        return lambda workload: workload == job.workload or workload.operator.name == job.operator.name
    return lambda workload: True


def _among(operators: list[Operator]) -> Callable[[Workload], bool]:
    """Return a predicate that tests whether a workload belongs to one of the operators.

    That includes the sub-ranges of an operator's run-time sizes, under which its trials are stored.
    """
    splits = (split_range(op) for op in operators if op.sizes)
    parts = [part.op for main, others in splits for part in (main, *others)]
    return set(map(Workload, operators + parts)).__contains__
