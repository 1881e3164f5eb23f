"""The interface of a runner, which turns schedules into checked measurements."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Literal, Protocol

from pipeline.base.errors import ConfigError, TilewrightError
from pipeline.base.target import Target
from pipeline.base.values import require_positive
from pipeline.language.operator import Operator
from pipeline.lowering.clocks import Nest
from pipeline.schedule.steps import Steps

OK, BUILD_ERROR, CRASH, TIMEOUT, WRONG, UNTIMED = "ok", "build_error", "crash", "timeout", "wrong", "untimed"
SLOW_CALL_SECONDS = 0.25  # a kernel that takes longer is called as few times as possible


class RunnerError(TilewrightError, RuntimeError):
    """Raised when measuring cannot go on because a worker or the device is unavailable."""


class WorkloadError(TilewrightError, RuntimeError):
    """Raised when a workload's test inputs or reference outputs cannot be made, so nothing can be checked."""


def is_untimed(target: Target) -> bool:
    """Return whether the target is a GPU that is absent, so that its kernels are emulated and not timed."""
    return bool(target.gpu and target.gpu.absent)


def is_cold(cache: str | None, op: Operator) -> bool:
    """Return whether `runner.cache` has the operator's kernels timed with their weights out of the caches."""
    return cache == "cold" and any(tensor.constant for tensor in op.inputs)


@dataclass(frozen=True)
class RunnerSettings:
    """The `runner` group of the config. `cache` is optional, since users' own runner files may lack it."""

    name: str  # Set by `runner=`.
    build_timeout: float  # The seconds that compiling one candidate may take.
    # The seconds that checking or timing one candidate may take. A slow operator gets more.
    run_timeout: float
    builders: int  # How many candidates are compiled at once, up to the number of cores.
    repeats: int  # The number of timing samples for a promising candidate.
    min_repeat_ms: float  # A sample calls the kernel repeatedly for at least this many milliseconds.
    retime_rounds: int  # The most rounds in which the fastest candidates are timed again at the end.
    retime_seconds: float  # The time limit of those rounds, which applies after the third.
    max_growth_mb: float  # A child process is replaced when its memory has grown by more megabytes than this.
    # For `dask`: the scheduler, as `tcp://HOST:PORT`. `null` starts a cluster on 127.0.0.1.
    address: str | None
    connect_timeout: float  # For `dask`: the seconds to wait for the scheduler, and for a worker to join.
    tls_ca_file: str | None  # For a `tls://` address: the authority's certificate.
    tls_cert: str | None  # For a `tls://` address: your certificate.
    tls_key: str | None  # For a `tls://` address: your key.
    # With `cold`, constant inputs come from memory at every timed call. `null` means `cold` for a network
    # with large weights, and otherwise `warm`.
    cache: Literal["warm", "cold"] | None = None

    def __post_init__(self) -> None:
        require_positive("runner", self, "build_timeout", "run_timeout", "connect_timeout", "max_growth_mb")
        require_positive("runner", self, "builders", "repeats", "min_repeat_ms")
        require_positive("runner", self, "retime_rounds", "retime_seconds")
        if self.address and self.name != "dask":
            raise ConfigError("runner.address names a Dask scheduler: add runner=dask.")


@dataclass(frozen=True)
class Measurement:
    """The result of building, checking and timing one schedule.

    `seconds` and `run_secs` are set only if the status is `ok`, and `error` only if it is a failure.
    """

    status: str
    seconds: float | None = None
    run_secs: tuple[float, ...] = ()
    error: str | None = None
    durations: Mapping[str, float] = field(default_factory=dict)  # of "build", "check" and "measure"
    notes: Mapping[str, int | float | str] = field(default_factory=dict)
    drift: float = 1.0  # the factor by which the machine was slower than usual; see `measure.drift`
    reference_seconds: float = 0.0  # spent waiting for the reference, which the search budget excludes

    @property
    def corrected_seconds(self) -> float | None:
        """The fastest sample, corrected for drift. A search ranks by this time, but never reports it."""
        return min(self.run_secs) / self.drift if self.run_secs else None

    @property
    def failed(self) -> bool:
        return self.status not in (OK, UNTIMED)


class Runner(Protocol):
    """Builds, checks and times schedules, on this machine or on a cluster.

    A local runner checks and times kernels inside `undisturbed()`, which a caller may replace by a context
    that pauses its own background work.
    """

    undisturbed: Callable[[], AbstractContextManager[object]] = nullcontext
    cache: str | None = None  # the setting `runner.cache`

    @property
    def width(self) -> int:
        """The number of schedules that `measure_many` can work on in parallel."""

    def detect(self, make_target: Callable[[], Target]) -> Target:
        """Return the target, by calling the picklable `make_target` on the machines that will measure."""

    def prepare(self, op: Operator, target: Target) -> None:
        """Start computing the operator's reference outputs in the background. This call is optional."""

    def measure_many(
        self, op: Operator, target: Target, schedules: Sequence[Steps], best_seconds: float | None = None
    ) -> Iterator[tuple[int, Measurement]]:
        """Measure the schedules, and yield the position and the measurement of each as it finishes.

        A candidate that is much slower than `best_seconds` gets fewer samples.
        """

    def compare(self, op: Operator, target: Target, schedules: Sequence[Steps]) -> list[Measurement]:
        """Check the schedules, and time them in interleaved rounds on one machine.

        Each result's `seconds` is the median of its rounds. The fastest schedule whose status is `ok` has
        passed the full check, however large the operator is.
        """

    def profile(self, op: Operator, target: Target, steps: Steps) -> list[tuple[Nest, float]]:
        """Return each top-level loop nest of a checked schedule, with its measured share of a call's time.

        The list is empty if the runner cannot measure that, as on a GPU or a cluster.
        """
        return []

    def close(self) -> None: ...

    def measure(
        self, op: Operator, target: Target, steps: Steps, best_seconds: float | None = None
    ) -> Measurement:
        [(_, measurement)] = self.measure_many(op, target, [steps], best_seconds)
        return measurement

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
