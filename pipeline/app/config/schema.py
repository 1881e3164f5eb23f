"""The typed config. The defaults are in `conf/`, and are not repeated here.

`docs/keys.md` is generated from these classes, with each field's comment as the key's meaning.
"""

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
    """Which operator to work on, and what to change in its file."""

    # A name from `operators/`, or the path of an operator file. `op=` is short for `op.name=`.
    name: str | None
    shape: dict[str, Any]  # Values for the parameters in the file's `shape`, as in `op.shape.M=509`.
    # Ranges for the sizes that vary at run time, as in `'op.dynamic.M=[1,512]'`. `null` makes a size static.
    dynamic: dict[str, Any]
    dtype: str | None  # The inputs' element type.
    # The inputs that stay the same from call to call and are packed once, as in `op.constants=[B]`.
    constants: tuple[str, ...] | None
    # A file from `numpy.savez` with your own inputs, on which kernels are timed and also checked.
    data: str | None

    @property
    def changed(self) -> bool:
        """Whether the user has overridden any setting of the operator's file, such as its shape or type."""
        return bool(self.shape or self.dynamic or self.dtype or self.data or self.constants is not None)


@dataclass(frozen=True)
class MlflowSettings:
    kind: Literal["mlflow"]  # Set by `tracking=`.
    uri: str | None  # MLflow's store or server. `null` means `mlflow.db` in `output_dir`.
    experiment: str  # The name of the MLflow experiment.
    interval: float  # The seconds of search between two updates of the MLflow run.
    timeout: int  # The seconds to wait for an MLflow server's answer.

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
    path: Path | None  # A `.so`, `.o` or `.tar` file, or a folder. `null` means a new run folder.


@dataclass(frozen=True)
class BenchSettings:
    seconds: float  # The seconds of timing for each workload, shared by our kernel and the libraries.
    rounds: int  # The number of rounds. Each round times our kernel and every library once.
    # Whether to time each workload a second time, with its weights constant and packed in advance.
    constants: bool
    # The libraries to time, if they are installed. Without `numpy`, tuning also skips its comparison with
    # NumPy.
    peers: tuple[Literal["numpy", "torch", "inductor", "onnxruntime", "openvino", "scipy", "opencv"], ...]
    reference: str | None  # Your own `MODULE:FUNCTION` to time. It runs code, so only an override may set it.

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
    # Sizes for the model's symbolic dimensions, as in `onnx.dims.batch=1`. For a network, a range such as
    # `[1,32]` makes a run-time size.
    dims: Dims
    # The layout of the convolutions and poolings that `model=` extracts. ONNX's own is `channels_first`.
    layout: Literal["channels_last", "channels_first"]


@dataclass(frozen=True)
class CacheSettings:
    dir: Path | None  # Where networks' graphs and compiled kernels are cached. `null` turns the cache off.
    gigabytes: float  # Beyond this size, the least recently used entries are deleted.

    def __post_init__(self) -> None:
        require_positive("cache", self, "gigabytes")


@dataclass(frozen=True)
class DbSettings:
    action: Literal["list", "export", "merge", "validate", "prune"]  # What to do with the records.
    file: Path | None  # The file that `export` writes or `merge` reads.
    keep: int  # How many records `prune` keeps for each workload and target.

    def __post_init__(self) -> None:
        require_positive("db", self, "keep")
        if self.file and self.action not in ("export", "merge"):
            raise ConfigError("db.file is written by db.action=export and read by db.action=merge: add one.")


@dataclass(frozen=True)
class ReviewSettings:
    tolerance: float  # How much slower than its baseline a schedule may be, as a fraction.

    def __post_init__(self) -> None:
        require_positive("review", self, "tolerance")


@dataclass(frozen=True)
class UiSettings:
    port: int  # The port on 127.0.0.1.

    def __post_init__(self) -> None:
        if not 0 < self.port < 1 << 16:
            raise ConfigError(f"ui.port must be from 1 to 65535, not {self.port}.")


@dataclass(frozen=True)
class Config:
    """Every key that the command takes."""

    # What to do.
    mode: Literal["tune", "show", "features", "replay", "review", "export", "bench", "db", "ui"]
    # The operator to work on. A key that is not set keeps the value in the operator's file.
    op: OperatorSettings
    suite: str | None  # A list of operators to tune in one run: a name from `conf/suite/`, or a path.
    model: Path | None  # An ONNX file, whose layers are tuned as separate kernels.
    # A whole network in place of `op`: an ONNX file, or a run's `network.yaml` or folder.
    network: Path | None
    onnx: OnnxSettings  # How `network=` and `model=` read an ONNX file.
    target: TargetSettings  # The chip to compile for.
    math: Math  # `fast` also allows the steps that trade accuracy for speed.
    space: str  # The schedules to search: a name from `conf/space/`, or the path of a space file.
    search: SearchSettings  # The strategy that proposes candidates.
    cost_model: CostModelSettings  # The model that ranks candidates before they are measured.
    budget: Budget  # The limits of a search, which stops at the first that it reaches. `null` lifts a limit.
    runner: RunnerSettings  # Where and how candidates are built and timed.
    # The schedule for every mode except `tune`: `best`, `naive`, or a schedule file or a run's folder.
    schedule: str
    # What to compare with. For `mode=replay` it is a second schedule, and for `mode=review` a second folder.
    against: str | None
    trial: int | None  # For `mode=features`: a trial of the run whose folder `schedule` names.
    # `none` neither reads nor keeps trials, so that searches can be compared from the same start.
    database: Literal["sqlite", "none"]
    schedules: Path | None  # A folder that keeps each winning schedule as a file, for version control.
    tracking: MlflowSettings | NoTracking  # The logging of runs to MLflow.
    seed: int  # The seed for the search's random choices, and for the inputs on which kernels are checked.
    output_dir: Path  # The folder for the tuning database, MLflow's store and the runs' folders.
    report: bool  # Whether a run writes `report.html`.
    cache: CacheSettings  # The cache on disk.
    export: ExportSettings  # For `mode=export`.
    bench: BenchSettings  # For `mode=bench`.
    review: ReviewSettings  # For `mode=review`.
    db: DbSettings  # For `mode=db`.
    ui: UiSettings  # For `mode=ui`.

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
