"""A folder of schedule files for version control, with the best schedule of each workload and target."""

import hashlib
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.base.atomic import write_atomic
from pipeline.base.errors import ConfigError, UserError
from pipeline.base.gpu_names import is_alias
from pipeline.base.target import Target
from pipeline.database.record import TuningRecord, as_target
from pipeline.database.schedule_file import ScheduleFile, format_schedule_file, read_schedule_file
from pipeline.database.store import Database, StorageError
from pipeline.database.version import is_this_release
from pipeline.database.workload import Workload, as_workload
from pipeline.schedule.steps import Steps

TimeSchedules = Callable[[list[Steps]], Sequence[float | None]]

_GENERATED_NAME = re.compile(r".*-[0-9a-f]{12}-(cpu|cuda|opencl)-.*-[0-9a-f]{6}")


class ScheduleFolder(Database):
    """A tuning database that is a folder of YAML files, one best schedule for each workload and target.

    Files are named `OPERATOR-SHAPE-HASH-TARGET.yaml`, but a run's `best.yaml` is found under any other name
    too. A file counts as the best even if it holds no time, so users can edit files by hand.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"schedules: {self.path} is a file. Name a folder.")

    def has_workload(self, workload: Workload) -> bool:
        return any(record.workload == as_workload(workload) for record in self.get_all_tuning_records())

    def commit_workload(self, workload: Workload) -> Workload:
        return as_workload(workload)

    def commit_tuning_record(self, record: TuningRecord) -> None:
        """Write the record if its time beats the stored one. To time both schedules again, use `offer`."""
        if record.target and record.seconds is not None:
            path, held = self._locate(record.workload, record.target)
            if not held or _replaces(record, held):
                _write(path, record)

    def offer(self, record: TuningRecord, race: TimeSchedules) -> Path | None:
        """Save a run's best schedule and return its path, or None if the existing file is as good.

        `race` receives the file's steps and the winner's, times them in alternation, and returns their
        times, with None for a failure.
        """
        assert record.target
        path, held = self._locate(record.workload, record.target)
        paired = None
        if held and held.fingerprint == record.fingerprint:
            if record.seconds is None or (held.seconds is not None and not held.stale):
                return None
        elif held:
            if record.seconds is None:
                return None
            old, new = race([held.trace, record.trace])
            if new is None or (old is not None and old <= new):
                return None
            paired = (old, new) if old else None
        _write(path, record, paired)
        return path

    def put(self, record: TuningRecord) -> Path:
        """Write the record in place of any file for its workload and target, and return the path."""
        assert record.target
        path, _ = self._locate(record.workload, record.target)
        _write(path, record)
        return path

    def get_all_tuning_records(self) -> list[TuningRecord]:
        files = _readable(self.files())
        return [_as_record(file, Workload(file.operator)) for file in files if file.operator]

    def get_top_k(self, workload: Workload, target: Target, k: int) -> list[TuningRecord]:
        workload = as_workload(workload)
        _, held = self._locate(workload, as_target(target))
        if target.kind == "cuda" and (held is None or held.seconds is None):
            held = self._timed_under_alias(workload, target) or held
        return [held] if held and k > 0 else []

    def _timed_under_alias(self, workload: Workload, target: Target) -> TuningRecord | None:
        """Return the workload's timed record that is stored under another name of the target's GPU."""
        timed = (record for record in self.for_any_chip(workload, target.kind) if record.seconds)
        return next((x for x in timed if x.target and is_alias(x.target.key, target.key)), None)

    def for_any_chip(self, workload: Workload, kind: str) -> list[TuningRecord]:
        """Return the workload's records for all targets of one kind."""
        marker = f"-{workload.shash[:12]}-{kind}-"
        paths = (
            path for path in self.files() if marker in path.stem or not _GENERATED_NAME.fullmatch(path.stem)
        )
        files = (file for file in _readable(paths) if file.target and file.target.kind == kind)
        return [_as_record(x, workload) for x in files if x.operator and Workload(x.operator) == workload]

    def files(self) -> list[Path]:
        return sorted(path for path in self.path.glob("*") if path.suffix.lower() in (".yaml", ".yml"))

    def _locate(self, workload: Workload, target: Target) -> tuple[Path, TuningRecord | None]:
        """Return the path for this workload and target, and the record there if the file exists."""
        ending = f"-{workload.shash[:12]}-{_label(target)}"
        files = self.files()
        for path in files:
            if path.stem.endswith(ending):
                file = read_schedule_file(path)
                if not _is_for(file, workload, target):
                    raise ConfigError(
                        f"{path}: the file is named for {workload} on {target}, but holds another operator "
                        "or target. Rename or remove it."
                    )
                return path, _as_record(file, workload, target)
        for file in _readable(path for path in files if not _GENERATED_NAME.fullmatch(path.stem)):
            if file.operator and file.target and _is_for(file, workload, target):
                return file.path, _as_record(file, workload)
        return self.path / f"{_slug(workload.operator.name)}-{_shape_label(workload)}{ending}.yaml", None


def _replaces(new: TuningRecord, held: TuningRecord) -> bool:
    if not is_this_release(held.version) or (held.stale and held.fingerprint == new.fingerprint):
        return True
    return held.seconds is not None and new.cost < held.cost


def _readable(paths: Iterable[Path]) -> Iterator[ScheduleFile]:
    for path in paths:
        try:
            yield read_schedule_file(path)
        except UserError as error:
            warnings.warn(f"Skipped a file in the folder of schedules: {error}", stacklevel=2)


def _is_for(file: ScheduleFile, workload: Workload, target: Target) -> bool:
    same_workload = not file.operator or Workload(file.operator) == workload
    return same_workload and (file.target or target).key == target.key


def _as_record(file: ScheduleFile, workload: Workload, target: Target | None = None) -> TuningRecord:
    times = None if file.seconds is None else [file.seconds]
    return TuningRecord(
        file.steps_for(workload.operator), workload, times, file.target or target, version=file.version
    )


def _write(path: Path, record: TuningRecord, paired: tuple[float, float] | None = None) -> None:
    try:
        write_atomic(path, format_schedule_file(record, paired))
    except OSError as error:
        raise StorageError(f"Cannot write the schedule file {path}: {error.strerror}.") from error


def _shape_label(workload: Workload) -> str:
    """Format a workload's shape for a file name, as in `M64_N32`.

    An operator without shape parameters shows the shape of its last output.
    """
    op = workload.operator
    text = "_".join(f"{name}{value}" for name, value in op.definition.get("shape", {}).items())
    text = text or "x".join(map(str, op.arguments[-1].shape)) or "scalar"
    return re.sub(r"[^A-Za-z0-9]+", "_", text)[:60].strip("_")


def _label(target: Target) -> str:
    threads = f"-{target.threads}t" if target.cpu else ""
    digest = hashlib.sha256(target.key.encode()).hexdigest()[:6]
    return f"{target.kind}-{_slug(target.chip)}{threads}-{digest}"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:60] or "unnamed"
