"""What a mode is given: the config, and the things that it names, each found on first use."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pipeline import lowering, measure, search
from pipeline.app.config.compose import DATA_FOLDERS, Request
from pipeline.app.config.schema import NAMED_SCHEDULES, hide_passwords
from pipeline.app.config.targets import adopt_target, make_target, runnable_target
from pipeline.app.folders import folder_name, make_folder, make_run_folder
from pipeline.app.terminal import describe
from pipeline.app.terminal.console import Console
from pipeline.base.atomic import write_atomic
from pipeline.base.errors import ConfigError, ScheduleError, suggestion
from pipeline.base.files import find_data
from pipeline.base.target import Target
from pipeline.base.yaml_text import dump_yaml
from pipeline.database import Database, MemoryDatabase, ScheduleFolder, SQLiteDatabase, Workload
from pipeline.database.schedule_file import ScheduleFile, read_schedule_file
from pipeline.language import load_operator, parse_operator
from pipeline.language.operator import Operator
from pipeline.lowering.ir import PrimFunc
from pipeline.schedule.steps import Steps
from pipeline.search.space.interface import Knobs, Space


@dataclass(frozen=True)
class Choice:
    """A schedule, and where it came from."""

    steps: Steps
    knobs: Knobs
    origin: str
    untuned: bool = False  # `best` was asked for, and nothing has been measured


class Job:
    """A context manager: it closes the database that it opened."""

    def __init__(self, request: Request, console: Console, sweep: bool = False) -> None:
        self.request, self.config, self.console, self.sweep = request, request.config, console, sweep
        self.started = time.monotonic()
        self._parent: Job | None = None
        self._own_database: SQLiteDatabase | None = None

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        if self._own_database:
            self._own_database.close()

    def child(self, operator: Operator) -> "Job":
        """This job for one workload of a suite: the same target and database, and a folder inside its own."""
        child = Job(self.request, self.console)
        child._parent, child.operator = self, operator
        child.target, child.database = self.target, self.database
        return child

    @cached_property
    def schedule_file(self) -> ScheduleFile | None:
        return None if self.config.schedule in NAMED_SCHEDULES else _read_schedule(self.config.schedule)

    @property
    def has_operator(self) -> bool:
        return bool(self.config.op.name or (self.schedule_file and self.schedule_file.operator))

    @cached_property
    def operator(self) -> Operator:
        op = self.config.op
        changes: dict[str, Any] = {"shape": op.shape, "dtype": op.dtype, "constants": op.constants}
        if op.name:
            return load_operator(self.find("op", op.name), **changes)
        if not self.schedule_file:
            raise ConfigError("No operator is named. Add op=gemm, or op=PATH; --help lists the shipped ones.")
        if not (stored := self.schedule_file.operator):
            raise ConfigError(
                f"{self.config.schedule} holds only steps. Name the operator too, as in op=gemm."
            )
        return parse_operator(stored.definition, stored.name, **changes)

    @cached_property
    def target(self) -> Target:
        return self._target_maker()()

    def _target_maker(self) -> partial[Target]:
        if self.schedule_file and self.schedule_file.target and not self.request.gives("target"):
            return partial(adopt_target, self.schedule_file.target, self.config.target)
        return partial(make_target, self.config.target)

    @cached_property
    def workload(self) -> Workload:
        return Workload(self.operator)

    @cached_property
    def space(self) -> Space:
        return search.load_space(self.find("space", self.config.space), self.operator, self.target)

    def find(self, key: str, name: str) -> str:
        """The path of an op's, a space's or a suite's file in --config-dir, if it is there; else the name."""
        if config_dir := self.request.config_dir:
            for folder, suffix in itertools.product((key, DATA_FOLDERS[key]), (".yaml", ".yml")):
                if (path := config_dir / folder / f"{name}{suffix}").is_file():
                    return str(path)
        return name

    @cached_property
    def database(self) -> Database:
        """Its file is made by the first record, so a job that only reads leaves nothing behind."""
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

    def choose(self, name: str) -> Choice:
        """The schedule `best`, `naive`, or the one at a path."""
        find_data(DATA_FOLDERS["space"], self.find("space", self.config.space))  # even if it is not needed
        if name == "naive":
            return Choice((), {}, name)
        if name != "best":
            steps = _read_schedule(name).steps_for(self.operator)
            try:
                lowering.lower(self.operator, steps, self.target)
            except ScheduleError as error:
                raise ScheduleError(f"{name}: {error}") from None
            return Choice(steps, {}, name)
        stores = {"the schedules folder": self.schedule_folder, "the database": self.database}
        for origin, store in stores.items():
            if store is not None and (record := store.query_tuning_record(self.workload, self.target)):
                return Choice(record.trace, record.knobs, f"the best in {origin}")
        knobs, steps = search.first_pick(self.space, self.operator, self.target)
        return Choice(steps, knobs, "the untuned pick", untuned=True)

    @cached_property
    def choice(self) -> Choice:
        """What `schedule=` names."""
        return self.choose(self.config.schedule)

    @cached_property
    def steps(self) -> Steps:
        """The steps of `choice`, with a warning if they are untuned."""
        if self.choice.untuned:
            self.console.warn(
                f"{self.operator.name} is untuned for this shape on {self.target}, so its schedule is a "
                "first pick that was never measured. Tune it with the same overrides."
            )
        return self.choice.steps

    @cached_property
    def func(self) -> PrimFunc:
        return lowering.lower(self.operator, self.steps, self.target)

    @contextmanager
    def runner(self) -> Iterator[measure.Runner]:
        """From here on, `target` is what the runner's machines have."""
        with measure.open_runner(self.config.runner, self.config.seed) as runner:
            self.target = runner.detect(partial(runnable_target, self._target_maker()))
            yield runner

    def announce(self, verb: str, subject: str = "") -> None:
        """The first lines: why there is no device, if there is none, and what is being worked on."""
        if absence := describe.absence(self.target):
            self.console.print(absence)
        self.console.print(f"{verb} {subject or describe.operator_text(self.operator)} on {self.target}")

    def settings_data(self) -> dict[str, Any]:
        """The config as plain data, with the operator's own values filled in."""
        config = self.config
        if self._parent:
            config = replace(config, suite=None, model=None, onnx=replace(config.onnx, dims={}))
        if self._parent or self.has_operator:
            op = self.operator
            shape, dtype = dict(op.definition.get("shape", {})), op.definition.get("dtype")
            name = op.name if self._parent else config.op.name or op.name
            config = replace(config, op=replace(config.op, name=name, shape=shape, dtype=dtype))
        return config.as_data()

    @cached_property
    def run_dir(self) -> Path:
        """A new folder, unless the user named one. It holds the config, where Hydra would put it."""
        path = self._make_run_dir().absolute()
        if self.request.hydra.output_subdir and not self._parent:
            folder = path / self.request.hydra.output_subdir
            texts = [hide_passwords(override.text) for override in self.request.overrides]
            write_atomic(folder / "config.yaml", dump_yaml(self.settings_data()))
            write_atomic(folder / "overrides.yaml", dump_yaml(texts))
        return path

    def _make_run_dir(self) -> Path:
        if self._parent:
            return make_folder(self._parent.run_dir / folder_name(self.operator.name), "output_dir", new=True)
        if many := self.config.suite or self.config.model:
            return make_run_folder(self.request, self.sweep, Path(many).stem)
        return make_run_folder(self.request, self.sweep, self.operator.name if self.has_operator else "run")


def _read_schedule(name: str) -> ScheduleFile:
    """The file, or the `best.yaml` of a run's folder."""
    path = Path(name).expanduser()
    if not path.exists() and not path.suffix and path.name == name:
        raise ConfigError(f"'{name}' is no schedule, and no file.{suggestion(name, NAMED_SCHEDULES)}")
    return read_schedule_file(path / "best.yaml" if path.is_dir() else path)
