"""Queues the tuner's MLflow calls, and sends them to the logging process in batches between timings."""

import shlex
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline.app.config.schema import Config, MlflowSettings, hide_passwords
from pipeline.app.terminal.console import Console, format_path, format_seconds
from pipeline.app.tracking.client import SidecarClient, SidecarLost
from pipeline.measure import Runner


@dataclass(frozen=True)
class Span:
    """One timed span of an MLflow trace. `start` and `end` are Unix times."""

    name: str
    start: float
    end: float
    inputs: dict[str, Any] | None = None
    outputs: dict[str, Any] | None = None
    error: str | None = None
    children: tuple["Span", ...] = ()


def store_uri(config: Config) -> str:
    given = config.tracking.uri if isinstance(config.tracking, MlflowSettings) else None
    return given or f"sqlite:///{config.output_dir.absolute() / 'mlflow.db'}"


def ui_command(config: Config) -> str:
    """Return how to open the MLflow UI: the server's address, or the command that serves a local store."""
    tracking, command = config.tracking, ["python", "-m", "pipeline", "mode=ui"]
    assert isinstance(tracking, MlflowSettings)
    if tracking.served:
        return hide_passwords(str(tracking.uri))
    if tracking.uri:
        command.append(hide_passwords(f"tracking.uri={tracking.uri}"))
    elif (folder := format_path(config.output_dir)) != "outputs":
        command.append(f"output_dir={folder}")
    return shlex.join(command)


class Tracker:
    """Logs runs to MLflow through a child process. With `tracking=none` it discards all calls.

    As a context manager, it ends every run when it exits.
    """

    def __init__(self, config: Config, console: Console, parent_id: str | None = None) -> None:
        """Create a tracker. `parent_id` names an existing MLflow run under which to nest its runs."""
        self._config, self._console, self._parent_id = config, console, parent_id
        self._settings = config.tracking if isinstance(config.tracking, MlflowSettings) else None
        self._runs: list[TrackedRun] = []
        self._calls: list[tuple[Any, ...]] = []
        self._sidecar: SidecarClient | None = None
        self._lost_sidecar = self._warned = self._loads_early = self._has_sent = False
        self._flushed = time.monotonic()
        self.ids: dict[int, str] = {}

    @property
    def enabled(self) -> bool:
        return self._settings is not None

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._has_sent or not kind:  # A run that fails before its first update is not logged.
                self._finish("FINISHED" if not kind else "KILLED" if kind is KeyboardInterrupt else "FAILED")
        finally:
            self._close_sidecar()

    def start_run(
        self,
        name: str,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
        parent: "TrackedRun | None" = None,
    ) -> "TrackedRun":
        """Start an MLflow run and return its handle. Nested `params` are logged under dotted keys."""
        run = TrackedRun(self, len(self._runs))
        self._runs.append(run)
        if self._parent_id and not parent:
            tags = {**tags, "mlflow.parentRunId": self._parent_id}
        self.queue("start", run.number, name, dict(tags), parent and parent.number, time.time())
        self.queue("params", run.number, _flatten(params))
        return run

    def queue(self, *call: Any) -> None:
        if self.enabled:
            self._calls.append(call)

    def load_between_timings(self, runner: Runner) -> None:
        """Let MLflow load from now on, whenever `runner` is not checking or timing a kernel."""
        self._loads_early, runner.undisturbed = True, self.paused
        if self.enabled:
            self._start_sidecar()

    def paused(self) -> AbstractContextManager[None]:
        """Return a context in which MLflow does not load, so that a kernel can be timed."""
        return self._sidecar.paused() if self._sidecar else nullcontext()

    def tick(self, elapsed: float) -> None:
        """Send the queued calls to MLflow if `tracking.interval` has passed since the last update.

        `elapsed` is the search's time so far. The first update waits too, as MLflow takes seconds to load.
        """
        if self._loads_early and self._sidecar and self._sidecar.is_loading():
            return
        waited = time.monotonic() - self._flushed
        if self._settings and min(waited, elapsed) >= self._settings.interval:
            self.flush()

    def send(self) -> None:
        """Send the queued calls to MLflow without waiting. Time no kernel until `flush` has returned."""
        for run in self._runs:
            run.queue_metrics()
        if self._calls and not self._lost_sidecar:
            self._send()

    def flush(self) -> None:
        self.send()
        self._await_answers()
        self._flushed = time.monotonic()

    def _finish(self, status: str) -> None:
        """End every open MLflow run with `status`, and send the remaining calls.

        If the logging process has died, start another, so that no run stays RUNNING.
        """
        for run in self._runs:
            run.end(status)
        statuses = {run.number: run.status or status for run in self._runs}
        if self.enabled and statuses and not self._lost_sidecar:
            self._send(statuses)
            self._await_answers()
        if self._lost_sidecar and self.ids:
            self._send(statuses)
            self._await_answers()

    def _start_sidecar(self) -> SidecarClient:
        assert self._settings
        if self._sidecar is None:
            config = self._config
            self._sidecar = SidecarClient(self._settings, config.output_dir, dict(self.ids), config.cache.dir)
        return self._sidecar

    def _send(self, final_statuses: dict[int, str] | None = None) -> None:
        calls, self._calls, self._has_sent = self._calls, [], True
        self._start_sidecar().send(calls, final_statuses)

    def _await_answers(self) -> None:
        while self._sidecar and self._sidecar.owes_answer:
            try:
                ids, failure = self._sidecar.receive()
            except SidecarLost as error:
                ids, failure, self._lost_sidecar = {}, str(error), True
                self._close_sidecar()
            self.ids |= ids
            if failure and not self._warned:
                self._warned = True
                text = f"MLflow at {store_uri(self._config)}: {failure:.200}. "
                self._console.warn(hide_passwords(text) + "The run continues, but its log may be incomplete.")

    def _close_sidecar(self) -> None:
        if sidecar := self._sidecar:
            self._sidecar = None
            sidecar.close()


class TrackedRun:
    """One MLflow run."""

    def __init__(self, tracker: Tracker, number: int) -> None:
        self.tracker, self.number = tracker, number
        self._points: list[tuple[str, float, float, int]] = []
        self.status: str | None = None  # set when the run ends

    @property
    def id(self) -> str | None:
        """MLflow's id of the run, which is known after the tracker's first flush."""
        return self.tracker.ids.get(self.number)

    def log_metrics(self, values: Mapping[str, float | None], step: int = 0) -> None:
        now = time.time()
        self._points += [(key, float(value), now, step) for key, value in values.items() if value is not None]

    def queue_metrics(self) -> None:
        if self._points:
            self.tracker.queue("metrics", self.number, self._points)
            self._points = []

    def set_tag(self, key: str, value: str) -> None:
        self.tracker.queue("tag", self.number, key, value)

    def show_time(self, seconds: float | None) -> None:
        """Tag the run with its time as text, because MLflow's table cuts the exponent off a small metric."""
        if seconds:
            self.set_tag("time", format_seconds(seconds))

    def log_artifact(self, path: Path) -> None:
        self.tracker.queue("artifact", self.number, str(path.absolute()))

    def log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        keys = dict.fromkeys(key for row in rows for key in row)
        self.tracker.queue("table", self.number, name, {key: [row.get(key) for row in rows] for key in keys})

    def log_trace(self, root: Span) -> None:
        self.tracker.queue("trace", self.number, asdict(root))

    def end(self, status: str = "FINISHED") -> None:
        if self.status is None:
            self.status = status
            self.queue_metrics()
            self.tracker.queue("end", self.number, status)


def _flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in data.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = "null" if value is None else str(value)
    return flat
