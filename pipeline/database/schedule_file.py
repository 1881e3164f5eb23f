"""Reads and writes schedule files: a run's `best.yaml`, or steps that a person wrote."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.base.documents import read_document
from pipeline.base.errors import ConfigError
from pipeline.base.target import Target
from pipeline.base.values import as_int, as_number, check_keys
from pipeline.base.yaml_text import dump_yaml
from pipeline.database.record import COMPILER_VERSION, TuningRecord
from pipeline.database.targets import target_from_data, target_to_data
from pipeline.database.workload import Workload, operator_from_data, operator_to_data
from pipeline.language.operator import Operator
from pipeline.schedule import format_step, steps_from_data
from pipeline.schedule.steps import Steps

FORMAT_VERSION = 1
_PAIRED_KEYS = ("old_seconds", "new_seconds")


@dataclass(frozen=True)
class ScheduleFile:
    """A parsed schedule file. `seconds` is the time that was measured with that `version` of the compiler."""

    path: Path
    steps: Steps
    operator: Operator | None
    target: Target | None
    seconds: float | None
    version: str

    @property
    def stale(self) -> bool:
        return self.version != COMPILER_VERSION

    def steps_for(self, operator: Operator) -> Steps:
        """Return the steps, translated to `operator`'s names if it is a renaming of the file's operator."""
        if self.operator is None or Workload(self.operator) != Workload(operator):
            return self.steps
        return TuningRecord(self.steps, self.operator).to(Workload(operator)).trace


def format_schedule_file(record: TuningRecord, paired: tuple[float, float] | None = None) -> str:
    """Return a tuning record as the YAML text of a schedule file, laid out for readable diffs.

    `paired` holds the times of the schedule that this one replaces and of this one, taken in alternation.
    """
    header = {"format_version": FORMAT_VERSION, "operator": operator_to_data(record.workload.operator)}
    if record.target:
        header["target"] = target_to_data(record.target)
    header["measured"] = {
        "seconds": record.seconds and float(f"{record.seconds:.6g}"),
        "compiler": record.version,
    }
    if paired:
        header["replaced"] = {key: float(f"{x:.6g}") for key, x in zip(_PAIRED_KEYS, paired, strict=True)}
    return f"{dump_yaml(header)}{format_steps(record.trace)}\n"


def format_steps(steps: Steps) -> str:
    """Return the `steps` key of a schedule file, with one step on each line."""
    return "steps:" + ("".join(f"\n  - {format_step(step)}" for step in steps) or " []")


def read_schedule_file(path: str | Path) -> ScheduleFile:
    document = read_document(path)
    data = document.data

    def where(key: str) -> str:
        return f"{path}, line {document.lines.get((key,), 1)}: {key}"

    check_format(data.get("format_version", FORMAT_VERSION), FORMAT_VERSION, str(path))
    check_keys(data, ("format_version", "operator", "target", "measured", "replaced"), ("steps",), str(path))
    check_keys(data.get("replaced") or {}, _PAIRED_KEYS, (), where("replaced"))
    return ScheduleFile(
        Path(path),
        steps_from_data([] if data["steps"] is None else data["steps"], str(path)),
        None if data.get("operator") is None else operator_from_data(data["operator"], where("operator")),
        None if data.get("target") is None else target_from_data(data["target"], where("target")),
        *_measurement(data.get("measured") or {}, where("measured")),
    )


def check_format(value: Any, newest: int, where: str) -> None:
    version = as_int(value, f"{where}: format_version")
    if version > newest:
        raise ConfigError(
            f"{where} has format version {version}, newer than the version {newest} that this Tilewright "
            "reads. Upgrade Tilewright."
        )
    if version < 1:
        raise ConfigError(f"{where}: there is no format version {version}. Write {newest}.")


def _measurement(data: Any, where: str) -> tuple[float | None, str]:
    check_keys(data, ("seconds", "compiler"), (), where)
    seconds = None if data.get("seconds") is None else as_number(data["seconds"], f"{where}.seconds")
    if seconds is not None and not 0 < seconds < 1e300:
        raise ConfigError(f"{where}.seconds: expected a positive time, not {seconds!r:.60}. Remove the line.")
    return seconds, str(data.get("compiler", COMPILER_VERSION))
