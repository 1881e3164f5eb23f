"""A `Job` is what a mode receives: the config, and the objects that it names, each loaded on first use."""

import itertools
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pipeline import measure
from pipeline.app.config.compose import DATA_FOLDERS, Request
from pipeline.app.config.schema import NAMED_SCHEDULES, Config, hide_passwords
from pipeline.app.config.targets import adopt_target, make_target, runnable_target, with_math
from pipeline.app.folders import SweepFolders, folder_name, make_folder, make_run_folder
from pipeline.app.network.file import NetworkFile, find_network_file, read_network_file
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import Console
from pipeline.base.atomic import write_atomic
from pipeline.base.cache import Cache
from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.files import find_data
from pipeline.base.target import Target
from pipeline.base.yaml_text import dump_yaml
from pipeline.compiler import Compiler
from pipeline.database import Database, MemoryDatabase, ScheduleFolder, SQLiteDatabase, Workload
from pipeline.database.schedule_file import ScheduleFile, read_schedule_file
from pipeline.language import load_operator, parse_operator
from pipeline.language.operator import Operator
from pipeline.language.samples import with_samples
from pipeline.runtime import Module

_NAMING_KEYS = ("op.name", "suite", "model", "network", "export.path")


@dataclass
class SweepState:
    """The state that a sweep's jobs share: their folders, and the kernels to export to each library."""

    folders: SweepFolders
    libraries: dict[Path, list[Module]] = field(default_factory=dict)


class Job:
    """One run of a mode such as `tune`: its config, and the operator, target and database that it names.

    As a context manager, it closes the database that it opened.
    """

    def __init__(self, request: Request, console: Console, sweep: SweepState | None = None) -> None:
        self.request, self.config, self.console, self.sweep = request, request.config, console, sweep
        self.started = time.monotonic()
        self.parent_run: str | None = None  # the id of the sweep's MLflow run
        self.result: dict[str, Any] = {}  # the mode's figures, for a sweep's table
        self._target: Target | None = None
        self._own_database: SQLiteDatabase | None = None

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        if self._own_database:
            self._own_database.close()

    @cached_property
    def schedule_file(self) -> ScheduleFile | None:
        return None if self.config.schedule in NAMED_SCHEDULES else read_schedule(self.config.schedule)

    @cached_property
    def network_file(self) -> NetworkFile | None:
        path = find_network_file(self.config.network) if self.config.network else None
        return read_network_file(path) if path else None

    @property
    def has_operator(self) -> bool:
        return bool(self.config.op.name or (self.schedule_file and self.schedule_file.operator))

    @cached_property
    def operator(self) -> Operator:
        """The job's operator, from `op=` or else from the schedule file, with any sample data attached."""
        op, data = self._load_operator(), self.config.op.data
        return with_samples(op, Path(data).expanduser()) if data else op

    def _load_operator(self) -> Operator:
        op = self.config.op
        changes: dict[str, Any] = {
            key: getattr(op, key) for key in ("shape", "dynamic", "dtype", "constants")
        }
        if op.name:
            return load_operator(self.find("op", op.name), **changes)
        if self.config.network:
            raise ConfigError(
                "network= has many kernels, and this needs one. Replace it by schedule=PATH, with a file "
                "from the schedules folder of the network's run."
            )
        if not self.schedule_file:
            raise ConfigError("No operator is named. Add op=gemm, or op=PATH; --help lists the shipped ones.")
        if not (stored := self.schedule_file.operator):
            raise ConfigError(
                f"{self.config.schedule} holds only steps. Name the operator too, as in op=gemm."
            )
        return parse_operator(stored.definition, stored.name, **changes)

    @cached_property
    def workload(self) -> Workload:
        return Workload(self.operator)

    @property
    def target(self) -> Target:
        """The target to compile for, as detected here or, once `runner` is open, on its machines."""
        if self._target is None:
            self._target = self._target_factory()()
        return self._target

    def _target_factory(self) -> partial[Target]:
        """Return a picklable function that creates the job's target.

        The target and the fast-math setting of a schedule or network file apply unless `target=` or `math=`
        is given.
        """
        file = self.schedule_file or self.network_file
        stored = file.target if file else None
        make, math = partial(make_target, self.config.target), self.config.math
        if stored and not self.request.gives("target"):
            make = partial(adopt_target, stored, self.config.target)
        if stored and stored.math == "fast" and not self.request.gives("math"):
            math = "fast"
        return partial(with_math, make, math)

    @cached_property
    def database(self) -> Database:
        """The job's tuning database. Its file is not created until the first record is written."""
        if self.config.database == "none":
            return MemoryDatabase()
        if (current := Database.current()) is not None:
            return current
        self._own_database = SQLiteDatabase(self.config.output_dir / "tuning.db")
        return self._own_database

    @cached_property
    def schedule_folder(self) -> ScheduleFolder | None:
        path = self.config.schedules
        if path and path.exists() and not path.is_dir():
            raise ConfigError(f"schedules={path}: this is a file. Name a folder, or write schedule={path}.")
        return ScheduleFolder(path) if path else None

    @property
    def compiler(self) -> Compiler:
        """The compiler for the current `target`. A misspelt `space=` is refused even if it is never used."""
        space = find_data(DATA_FOLDERS["space"], self.find("space", self.config.space))
        return Compiler(self.target, self.database, self.schedule_folder, str(space))

    @property
    def cache(self) -> Cache | None:
        settings = self.config.cache
        return Cache(settings.dir, int(settings.gigabytes * 1e9)) if settings.dir else None

    def find(self, key: str, name: str) -> str:
        """Return the path of the operator, space or suite `name` in --config-dir, or else `name` itself.

        `key` is "op", "space" or "suite".
        """
        if config_dir := self.request.config_dir:
            for folder, suffix in itertools.product((key, DATA_FOLDERS[key]), (".yaml", ".yml")):
                if (path := config_dir / folder / f"{name}{suffix}").is_file():
                    return str(path)
        return name

    @contextmanager
    def runner(self, settings: measure.RunnerSettings | None = None) -> Iterator[measure.Runner]:
        """Open the runner that builds and times kernels, and detect the target on its machines."""
        with measure.open_runner(settings or self.config.runner, self.config.seed) as runner:
            self._target = runner.detect(partial(runnable_target, self._target_factory()))
            yield runner

    def announce(self, verb: str, subject: str = "") -> None:
        """Print the opening line, such as `Tuning gemm ... on TARGET`, and a notice if the GPU is absent."""
        if absence := describe.absence(self.target):
            self.console.print(absence)
        self.console.print(f"{verb} {subject or describe.operator_text(self.operator)} on {self.target}")

    def settings_data(self) -> dict[str, Any]:
        """Return the config as plain data, with the operator's own shape and type filled in."""
        config = self.config
        if self.has_operator:
            config = _with_operator(config, self.operator, config.op.name or self.operator.name)
        return config.as_data()

    @property
    def kernel_suffix(self) -> str:
        """The suffix, such as `_M_64`, that distinguishes this job's kernel names within a sweep."""
        varied = self.request.varied_values.items()
        text = "".join(f"_{key.split('.')[-1]}_{value}" for key, value in varied if key not in _NAMING_KEYS)
        return re.sub(r"[^A-Za-z0-9]+", "_", text).rstrip("_")

    def write_result(self, result: dict[str, Any]) -> None:
        self.result = result
        write_atomic(self.run_dir / "result.json", json.dumps(result, indent=2) + "\n")

    @property
    def has_run_dir(self) -> bool:
        return "run_dir" in vars(self)

    @cached_property
    def run_dir(self) -> Path:
        """The run's folder, created on first use. The config is saved in it, where Hydra would save it."""
        network = self.network_file.model if self.network_file else self.config.network
        if source := self.config.suite or self.config.model or network:
            name = Path(source).stem
        else:
            name = self.operator.name if self.has_operator else "run"
        make = self.sweep.folders.make_job_folder if self.sweep else make_run_folder
        path = make(self.request, name).absolute()
        if self.request.hydra.output_subdir:
            folder = path / self.request.hydra.output_subdir
            texts = [hide_passwords(override.text) for override in self.request.overrides]
            write_atomic(folder / "config.yaml", dump_yaml(self.settings_data()))
            write_atomic(folder / "overrides.yaml", dump_yaml(texts))
        return path


class SuiteEntryJob(Job):
    """The job for one workload of a suite or a network. It shares its parent job's target and database."""

    def __init__(self, suite_job: Job, operator: Operator, config: Config | None = None) -> None:
        super().__init__(replace(suite_job.request, config=config or suite_job.config), suite_job.console)
        self._suite_job, self._operator = suite_job, operator

    @cached_property
    def operator(self) -> Operator:
        return self._operator

    @property
    def target(self) -> Target:
        return self._suite_job.target

    @cached_property
    def database(self) -> Database:
        return self._suite_job.database

    def settings_data(self) -> dict[str, Any]:
        onnx = replace(self.config.onnx, dims={})
        config = replace(self.config, suite=None, model=None, network=None, onnx=onnx)
        return _with_operator(config, self.operator, self.operator.name).as_data()

    @cached_property
    def run_dir(self) -> Path:
        return make_folder(self._suite_job.run_dir / folder_name(self.operator.name), "output_dir", new=True)


def _with_operator(config: Config, op: Operator, name: str) -> Config:
    shape, dtype = dict(op.definition.get("shape", {})), op.definition.get("dtype")
    dynamic = {**config.op.dynamic, **op.definition.get("dynamic", {})}
    return replace(config, op=replace(config.op, name=name, shape=shape, dynamic=dynamic, dtype=dtype))


def read_schedule(name: str) -> ScheduleFile:
    """Read a schedule file, or the `best.yaml` in a run's folder."""
    path = Path(name).expanduser()
    if not path.exists() and not path.suffix and path.name == name:
        raise ConfigError(
            f"'{name}' is neither a named schedule nor a file.{suggestion(name, NAMED_SCHEDULES)}"
        )
    return read_schedule_file(path / "best.yaml" if path.is_dir() else path)
