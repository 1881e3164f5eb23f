"""Reads and writes `network.yaml`: a model, its dimensions, a target and each kernel's schedule."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.app.config.compose import READER
from pipeline.app.config.schema import Dims
from pipeline.base.atomic import write_atomic
from pipeline.base.documents import read_yaml
from pipeline.base.errors import ConfigError
from pipeline.base.target import Target
from pipeline.base.yaml_text import dump_yaml
from pipeline.database import Workload
from pipeline.database.schedule_file import ScheduleFile, check_format, read_schedule_file
from pipeline.database.targets import target_from_data, target_to_data

FILE_NAME = "network.yaml"

_FORMAT_VERSION = 1
_HEADER = "# Paths start at this file's folder. The model is the first of those listed that exists.\n"


@dataclass(frozen=True)
class KernelEntry:
    """One kernel's entry in network.yaml. Only `schedule` is read back; the rest is for human readers."""

    schedule: Path
    name: str | None = None
    calls: int | None = None
    nodes: tuple[str, ...] = ()  # of its first call


@dataclass(frozen=True)
class _Contents:
    model: tuple[Path, ...]
    format_version: int = _FORMAT_VERSION
    dims: Dims | None = field(default_factory=dict)
    target: Any = None
    kernels: tuple[KernelEntry, ...] = ()


@dataclass(frozen=True)
class NetworkFile:
    path: Path
    model: Path
    dims: Dims
    target: Target | None
    schedules: tuple[Path, ...]

    def read_schedules(self) -> dict[Workload, ScheduleFile]:
        files = {}
        for file in map(read_schedule_file, self.schedules):
            if not file.operator:
                raise ConfigError(f"{file.path} holds only steps, but {self.path} needs its operator too.")
            files[Workload(file.operator)] = file
        return files


def find_network_file(path: Path) -> Path | None:
    """Return the network.yaml that `path` names or contains, or None if `path` is a model file."""
    if os.path.isfile(path / FILE_NAME):
        return path / FILE_NAME
    return path if path.suffix.lower() in (".yaml", ".yml") else None


def read_network_file(path: Path) -> NetworkFile:
    data = read_yaml(path)
    check_format(data.get("format_version", _FORMAT_VERSION), _FORMAT_VERSION, str(path))
    if "steps" in data:
        raise ConfigError(f"{path} is the schedule of one kernel, not a network. Write schedule={path}.")
    contents = READER.read(_Contents, data, str(path))
    models = [path.parent / model for model in contents.model]
    if not (found := [model for model in models if os.path.isfile(model)]):
        places = " or ".join(map(os.path.normpath, models)) or "an empty list"
        raise ConfigError(f"{path}: model: there is no file at {places}. Write the ONNX file's path there.")
    target = None if contents.target is None else target_from_data(contents.target, f"{path}: target")
    schedules = tuple(path.parent / kernel.schedule for kernel in contents.kernels)
    return NetworkFile(path, found[0], contents.dims or {}, target, schedules)


def write_network_file(
    path: Path, model: Path, dims: Mapping[str, Any], target: Target, kernels: Sequence[KernelEntry]
) -> None:
    """Write network.yaml.

    The model's path is written twice. The relative path survives a move of the project, and the absolute path
    survives a copy of the run's folder.
    """
    model = model.parent.resolve() / model.name
    data = {
        "format_version": _FORMAT_VERSION,
        "model": [os.path.relpath(model, path.parent.resolve()), str(model)],
        "dims": dict(dims),
        "target": target_to_data(target),
        "kernels": [
            {
                "name": kernel.name,
                "schedule": os.path.relpath(kernel.schedule, path.parent),
                "calls": kernel.calls,
                "nodes": list(kernel.nodes),
            }
            for kernel in kernels
        ],
    }
    write_atomic(path, _HEADER + dump_yaml(data))
