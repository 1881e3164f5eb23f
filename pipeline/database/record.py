"""`TuningRecord`, the stored result of measuring one schedule, and its JSON form."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pipeline.base.errors import ConfigError, suggestion
from pipeline.base.schema import READER
from pipeline.base.target import Target
from pipeline.database.knob_names import translate_knobs
from pipeline.database.targets import target_from_data, target_to_data
from pipeline.database.version import COMPILER_VERSION as COMPILER_VERSION
from pipeline.database.workload import Workload, as_workload
from pipeline.language.operator import Operator
from pipeline.schedule import Schedule, apply_steps, steps_from_data, steps_to_data
from pipeline.schedule.steps import Step, Steps

FAILURES = ("build_error", "crash", "timeout", "wrong")
STATUSES = ("ok", "untimed", *FAILURES)


def _check_time(seconds: float) -> float:
    if not abs(seconds) < 1e300:
        raise ValueError(f"expected a time in seconds, not {seconds!r}")
    return seconds


@dataclass(frozen=True)
class _RecordJson:
    """The keys and types of `TuningRecord.as_json`. The trace and the target have their own readers."""

    shash: str
    trace: Any
    version: str
    run_secs: list[Annotated[float, _check_time]] | None = None
    target: Any = None
    args_info: list[Any] | None = None
    status: str | None = None
    knobs: dict[str, Any] | None = None
    error: str | None = None
    retimed_at: Annotated[float, _check_time] | None = None
    won: bool | None = None
    cold: bool | None = None


class ArgInfo(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class MeasureCandidate:
    """A record's schedule, ready to be built and measured again."""

    sch: Schedule
    args_info: list[ArgInfo]
    trace: Steps
    workload: Workload
    target: Target | None


@dataclass(frozen=True, init=False)
class TuningRecord:
    """The result of measuring one schedule of one workload on one target.

    `trace` holds steps, or the dicts of a schedule file, in the names of the workload's operator. `status`
    defaults to "ok" with `run_secs` and to "untimed" without. `args_info` always comes from the workload.
    `Database.commit_retiming` sets `retimed_at` on records that were re-timed against each other, and `won`
    on the fastest of them. `cold` marks a time that was taken with the weights out of the caches.
    """

    trace: Steps
    workload: Workload
    run_secs: list[float] | None
    target: Target | None
    args_info: list[ArgInfo]
    status: str
    knobs: dict[str, Any]
    error: str | None
    retimed_at: float
    won: bool
    version: str
    cold: bool

    def __init__(
        self,
        trace: Iterable[Step | Mapping[str, Any]],
        workload: Workload | Operator,
        run_secs: Iterable[float] | None = None,
        target: Target | None = None,
        args_info: Iterable[ArgInfo] | None = None,
        *,
        status: str = "",
        knobs: Mapping[str, Any] | None = None,
        error: str | None = None,
        retimed_at: float = 0.0,
        won: bool = False,
        version: str = COMPILER_VERSION,
        cold: bool = False,
    ) -> None:
        workload = as_workload(workload)
        times = None if run_secs is None else [float(seconds) for seconds in run_secs]
        if status and status not in STATUSES:
            raise ConfigError(f"record: unknown status '{status}'.{suggestion(status, STATUSES)}")
        vars(self).update(
            trace=_as_steps(trace),
            workload=workload,
            run_secs=times,
            target=None if target is None else as_target(target),
            args_info=[ArgInfo(tensor.dtype, tensor.shape) for tensor in workload.operator.arguments],
            status=status or ("ok" if times else "untimed"),
            knobs=dict(knobs or {}),
            error=error,
            retimed_at=float(retimed_at),
            won=won,
            version=version,
            cold=cold,
        )

    @cached_property
    def seconds(self) -> float | None:
        """The median of `run_secs`. It is None after a failure, or if the times are not plausible."""
        times = self.run_secs
        if self.status != "ok" or not times or not all(0 <= seconds < math.inf for seconds in times):
            return None
        return statistics.median(times) or None

    @cached_property
    def cost(self) -> float:
        """The seconds by which records are ranked, or infinity if there is no time.

        It is the median of the samples for a re-timed record, and their mean for any other.
        """
        if self.seconds is None or not self.run_secs:
            return math.inf
        return self.seconds if self.retimed else sum(self.run_secs) / len(self.run_secs)

    @property
    def retimed(self) -> bool:
        return self.retimed_at > 0

    @property
    def stale(self) -> bool:
        """Whether another version of the compiler made the kernel that was timed."""
        return self.version != COMPILER_VERSION

    @property
    def series_key(self) -> tuple[str, str, str]:
        """(workload hash, target, compiler version). Times are comparable only if these are equal."""
        return self.workload.shash, self.target.key if self.target else "", self.version

    @cached_property
    def fingerprint(self) -> str:
        return self.workload.names.fingerprint(self.trace)

    def to(self, workload: Workload) -> TuningRecord:
        """Return this record for `workload`, which differs from its own only in tensor and axis names."""
        if workload.operator is self.workload.operator:
            return self
        trace = workload.names.from_canonical(self.workload.names.to_canonical(self.trace))
        knobs = translate_knobs(self.knobs, self.workload.operator, workload.operator)
        return replace(self, trace=trace, knobs=knobs, workload=workload)

    def as_measure_candidate(self) -> MeasureCandidate:
        schedule = apply_steps(self.workload.operator, self.trace)
        return MeasureCandidate(schedule, self.args_info, self.trace, self.workload, self.target)

    def as_json(self) -> dict[str, Any]:
        """Return JSON data with the trace in canonical names. Times are null if any is NaN or infinite."""
        finite = self.run_secs is not None and all(map(math.isfinite, self.run_secs))
        return {
            "shash": self.workload.shash,
            "trace": steps_to_data(self.workload.names.to_canonical(self.trace)),
            "run_secs": list(self.run_secs or ()) if finite else None,
            "target": self.target and target_to_data(self.target),
            "args_info": [[dtype, list(shape)] for dtype, shape in self.args_info],
            "status": self.status,
            "knobs": dict(self.knobs),
            "error": self.error,
            "retimed_at": self.retimed_at,
            "won": self.won,
            "version": self.version,
        } | ({"cold": True} if self.cold else {})

    @staticmethod
    def from_json(data: Any, workload: Workload) -> TuningRecord:
        """Read and validate a record from JSON data. An illegal step raises a ScheduleError that names it."""
        workload = as_workload(workload)
        checked = READER.read(_RecordJson, data, "record")
        if not workload.is_stored_as(checked.shash):
            raise ConfigError(f"record: it was made for workload {checked.shash}, not for {workload.shash}.")
        target = None if checked.target is None else target_from_data(checked.target, "record: target")
        record = restore_record(vars(checked), workload, target)
        if record.status not in FAILURES:  # an illegal step may be the failure that the record reports
            apply_steps(workload.operator, record.trace)
        return record


def restore_record(data: Mapping[str, Any], workload: Workload, target: Target | None) -> TuningRecord:
    """Rebuild a record from the output of `as_json`, without the validation of `from_json`."""
    return TuningRecord(
        workload.names.from_canonical(steps_from_data(data["trace"], "record: trace")),
        workload,
        data.get("run_secs"),
        target,
        status=data.get("status") or "",
        knobs=data.get("knobs"),
        error=data.get("error"),
        retimed_at=data.get("retimed_at") or 0.0,
        won=bool(data.get("won")),
        version=data["version"],
        cold=bool(data.get("cold")),
    )


def as_target(value: Target) -> Target:
    if not isinstance(value, Target):
        raise TypeError(f"Expected a target, as pipeline.target(...) gives, not {value!r:.60}.")
    return value


def _as_steps(trace: Iterable[Step | Mapping[str, Any]]) -> Steps:
    items = tuple(trace)
    if len(steps := tuple(item for item in items if isinstance(item, Step))) == len(items):
        return steps
    return steps_from_data([steps_to_data((i,))[0] if isinstance(i, Step) else i for i in items], "trace")
