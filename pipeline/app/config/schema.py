"""The typed config. The defaults are in `conf/`, and are not repeated here."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from pipeline.app.config.targets import TargetSettings
from pipeline.base.errors import ConfigError
from pipeline.base.target import Math
from pipeline.base.values import require_positive
from pipeline.measure.runner import RunnerSettings
from pipeline.search.settings import Budget, CostModelSettings, SearchSettings, Settings

NAMED_SCHEDULES = ("best", "naive")

Dims = dict[str, str | list | int]  # type: ignore[type-arg]  # The importer checks a list's items.


@dataclass(frozen=True)
class OperatorSettings:
    name: str | None
    shape: dict[str, Any]
    dynamic: dict[str, Any]
    dtype: str | None
    constants: tuple[str, ...] | None
    data: str | None

    @property
    def changed(self) -> bool:
        """Whether the user has overridden any setting of the operator's file, such as its shape or type."""
        return bool(self.shape or self.dynamic or self.dtype or self.data or self.constants is not None)


@dataclass(frozen=True)
class MlflowSettings:
    kind: Literal["mlflow"]
    uri: str | None
    experiment: str
    interval: float
    timeout: int

    def __post_init__(self) -> None:
        require_positive("tracking", self, "interval", "timeout")

    @property
    def served(self) -> bool:
        """Whether `uri` names an MLflow server, which has its own UI, and not a local store."""
        return (self.uri or "").startswith(("http:", "https:", "databricks"))


@dataclass(frozen=True)
class NoTracking:
    kind: Literal["none"]


@dataclass(frozen=True)
class ExportSettings:
    path: Path | None


@dataclass(frozen=True)
class BenchSettings:
    seconds: float
    rounds: int
    constants: bool
    peers: tuple[Literal["numpy", "torch", "inductor", "onnxruntime", "openvino", "scipy", "opencv"], ...]
    reference: str | None

    def __post_init__(self) -> None:
        if self.reference and not re.fullmatch(r"[\w.]+:[\w.]+", self.reference):
            raise ConfigError(f"bench.reference={self.reference}: write MODULE:FUNCTION, as in baseline:run.")
        require_positive("bench", self, "seconds", "rounds")
        if self.seconds / self.rounds > 300:
            raise ConfigError(
                f"bench.seconds={self.seconds} makes a round last over 300 s. Raise bench.rounds."
            )


@dataclass(frozen=True)
class OnnxSettings:
    dims: Dims
    layout: Literal["channels_last", "channels_first"]


@dataclass(frozen=True)
class CacheSettings:
    dir: Path | None
    gigabytes: float

    def __post_init__(self) -> None:
        require_positive("cache", self, "gigabytes")


@dataclass(frozen=True)
class DbSettings:
    action: Literal["list", "export", "merge", "validate", "prune"]
    file: Path | None
    keep: int

    def __post_init__(self) -> None:
        require_positive("db", self, "keep")
        if self.file and self.action not in ("export", "merge"):
            raise ConfigError("db.file is written by db.action=export and read by db.action=merge: add one.")


@dataclass(frozen=True)
class ReviewSettings:
    tolerance: float

    def __post_init__(self) -> None:
        require_positive("review", self, "tolerance")


@dataclass(frozen=True)
class UiSettings:
    port: int

    def __post_init__(self) -> None:
        if not 0 < self.port < 1 << 16:
            raise ConfigError(f"ui.port must be from 1 to 65535, not {self.port}.")


@dataclass(frozen=True)
class Config:
    mode: Literal["tune", "show", "features", "replay", "review", "export", "bench", "db", "ui"]
    op: OperatorSettings
    suite: str | None
    model: Path | None
    network: Path | None
    onnx: OnnxSettings
    target: TargetSettings
    math: Math
    space: str
    search: SearchSettings
    cost_model: CostModelSettings
    budget: Budget
    runner: RunnerSettings
    schedule: str
    against: str | None
    trial: int | None
    database: Literal["sqlite", "none"]
    schedules: Path | None
    tracking: MlflowSettings | NoTracking
    seed: int
    output_dir: Path
    report: bool
    cache: CacheSettings
    export: ExportSettings
    bench: BenchSettings
    review: ReviewSettings
    db: DbSettings
    ui: UiSettings

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 1 << 32:
            raise ConfigError(f"seed must be from 0 to {(1 << 32) - 1}, not {self.seed}.")
        if self.against and self.mode not in ("replay", "review"):
            raise ConfigError("against= names a second schedule to time: add mode=replay.")
        if self.mode == "review" and (self.op.name or self.many or self.network):
            raise ConfigError(
                "mode=review covers every file in schedules=DIR. Leave op, suite, model and network out."
            )
        if self.bench.reference and (self.mode != "bench" or self.network):
            raise ConfigError("bench.reference is timed beside an operator or a suite, by mode=bench.")
        if self.trial is not None and self.mode != "features":
            raise ConfigError(
                "trial= names a trial of an earlier run: add mode=features, or write budget.trials."
            )
        if self.db.action != "list" and self.mode != "db":
            raise ConfigError(f"db.action={self.db.action} needs mode=db: add it.")
        if self.onnx.dims and not (self.model or self.network):
            raise ConfigError(
                "onnx.dims sets the symbolic dimensions of a model: add model=PATH or network=PATH."
            )
        for name, setting in self.onnx.dims.items() if self.model else ():
            if not isinstance(setting, int):
                raise ConfigError(f"onnx.dims.{name} must be an integer for model=, not {setting!r}.")
        if self.network and (self.op.name or self.op.changed or self.many or self.schedule != "best"):
            raise ConfigError("network= takes none of op, suite, model and schedule. Leave those out.")
        if self.network and self.trial is not None:
            raise ConfigError("trial= is a trial of one kernel. Replace network= by schedule=RUN/KERNEL.")
        if self.many:
            self._check_many("suite" if self.suite else "model")

    def _check_many(self, key: str) -> None:
        if sum(map(bool, (self.op.name, self.suite, self.model))) > 1:
            raise ConfigError("op=, suite= and model= each say what to work on. Give one of them.")
        if self.op.changed:
            fix = "Edit the suite's file" if self.suite else "Set a dimension by onnx.dims.NAME=SIZE"
            raise ConfigError(f"The keys under op. change one operator, not a {key}. {fix}.")
        if self.mode in ("features", "replay"):
            fix = "Leave it out, and name a file of the run's schedules folder: schedule=PATH"
            raise ConfigError(f"mode={self.mode} takes one workload, not {key}=. {fix}.")
        if self.schedule not in NAMED_SCHEDULES:
            raise ConfigError(
                f"schedule= names one workload's file. For a {key}, name a folder: schedules=DIR."
            )

    @property
    def many(self) -> bool:
        return bool(self.suite or self.model)

    @property
    def search_settings(self) -> Settings:
        return Settings(self.search, self.cost_model, self.budget, self.seed)

    def as_data(self) -> dict[str, Any]:
        """Return the config as plain data with passwords hidden, for display and logging."""
        return asdict(self, dict_factory=lambda items: {key: _plain(value) for key, value in items})


def _plain(value: Any) -> Any:
    if isinstance(value, str | Path):
        return hide_passwords(str(value))
    return list(value) if isinstance(value, tuple) else value


def hide_passwords(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]+@", "***@", text)
