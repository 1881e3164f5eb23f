"""The tuner's side of tracking: calls are queued, and sent to the sidecar in batches between timings."""

import os
import pickle
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline.app.config.schema import Config, MlflowSettings, hide_passwords
from pipeline.app.terminal.console import Console, format_path

_PATIENCE = 120  # seconds for one batch. A server that is silent fails sooner, by tracking.timeout.
_Answer = tuple[dict[int, str], str | None]  # the runs' ids, and what failed


@dataclass(frozen=True)
class Span:
    """A part of a trace, from one Unix time to another."""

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
    """What opens the runs: a server's address, or the command for a local store."""
    tracking, words = config.tracking, ["python", "-m", "pipeline", "mode=ui"]
    assert isinstance(tracking, MlflowSettings)
    if tracking.served:
        return hide_passwords(str(tracking.uri))
    if tracking.uri:
        words.append(hide_passwords(f"tracking.uri={tracking.uri}"))
    elif (folder := format_path(config.output_dir)) != "outputs":
        words.append(f"output_dir={folder}")
    return shlex.join(words)


def mlflow_environment(**defaults: str) -> dict[str, str]:
    """For a process that imports MLflow: it sends nothing to its makers, unless the user has said so."""
    quiet = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_DISABLE_AGENT_HINT": "1",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    return quiet | defaults | dict(os.environ)


class Tracker:
    """A context manager. With `tracking=none`, or after a failure, it drops what it is given."""

    def __init__(self, config: Config, console: Console) -> None:
        self._config, self._console = config, console
        self._settings = config.tracking if isinstance(config.tracking, MlflowSettings) else None
        self._runs: list[TrackedRun] = []
        self._calls: list[tuple[Any, ...]] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._courier = ThreadPoolExecutor(1)  # so that neither Ctrl-C nor a deadline cuts a message in two
        self._answers: list[Future[_Answer]] = []
        self._flushed = time.monotonic()
        self.ids: dict[int, str] = {}

    @property
    def enabled(self) -> bool:
        return self._settings is not None

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._process or not kind:  # a run that fails before its first update is not worth a store
                for run in self._runs:
                    run.end("FINISHED" if not kind else "KILLED" if kind is KeyboardInterrupt else "FAILED")
                self.flush()
        finally:
            self._stop()

    def start_run(
        self,
        name: str,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
        parent: "TrackedRun | None" = None,
    ) -> "TrackedRun":
        """`params` may be nested: they are logged under dotted keys."""
        run = TrackedRun(self, len(self._runs))
        self._runs.append(run)
        self.queue("start", run.number, name, dict(tags), parent and parent.number, time.time())
        self.queue("params", run.number, _flatten(params))
        return run

    def queue(self, *call: Any) -> None:
        if self.enabled:
            self._calls.append(call)

    def tick(self, elapsed: float) -> None:
        """Flush if an update is due, but not early in the search: loading MLflow takes seconds."""
        waited = time.monotonic() - self._flushed
        if self._settings and min(waited, elapsed) >= self._settings.interval:
            self.flush()

    def send(self) -> None:
        """Hand over what is queued, without waiting. Nothing may be timed until `flush` has returned."""
        for run in self._runs:
            run.queue_metrics()
        if self._settings and self._calls:
            calls, self._calls = self._calls, []
            self._answers.append(self._courier.submit(self._exchange, self._settings, calls))

    def flush(self) -> None:
        self.send()
        while self._answers:
            try:
                ids, failure = self._answers[0].result(_PATIENCE)
            except TimeoutError:
                ids, failure = {}, "it gave no answer"
            except (OSError, EOFError):
                ids, failure = {}, "its process ended"
            del self._answers[0]
            self.ids |= ids
            if failure:
                self._give_up(failure)
        self._flushed = time.monotonic()

    def _exchange(self, settings: MlflowSettings, calls: list[tuple[Any, ...]]) -> _Answer:
        messages: list[Any] = [calls]
        if not self._process:
            self._process = _start_sidecar(settings)
            folder = str(self._config.output_dir.absolute())
            messages.insert(0, (settings.uri, settings.experiment, folder))
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):  # it has failed, and its answer says why
            self._process.stdin.write(b"".join(map(pickle.dumps, messages)))
            self._process.stdin.flush()
        answer: _Answer = pickle.load(self._process.stdout)
        return answer

    def _give_up(self, reason: str) -> None:
        self._console.warn(
            hide_passwords(f"MLflow at {store_uri(self._config)} is not logging this run: {reason:.200}. ")
            + "The run goes on without it."
        )
        self._stop()

    def _stop(self) -> None:
        self._settings, self._answers = None, []
        self._courier.shutdown(wait=False, cancel_futures=True)
        if self._process:
            self._process.kill()
            self._courier.shutdown()
            with suppress(BrokenPipeError), self._process:  # closes its pipes, and reaps it
                pass


class TrackedRun:
    """One MLflow run."""

    def __init__(self, tracker: Tracker, number: int) -> None:
        self.tracker, self.number = tracker, number
        self._points: list[tuple[str, float, float, int]] = []
        self._ended = False

    @property
    def id(self) -> str | None:
        """Known after the tracker's first flush."""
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

    def log_artifact(self, path: Path) -> None:
        self.tracker.queue("artifact", self.number, str(path.absolute()))

    def log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        keys = dict.fromkeys(key for row in rows for key in row)
        self.tracker.queue("table", self.number, name, {key: [row.get(key) for row in rows] for key in keys})

    def log_trace(self, root: Span) -> None:
        self.tracker.queue("trace", self.number, asdict(root))

    def end(self, status: str = "FINISHED") -> None:
        if not self._ended:
            self._ended = True
            self.queue_metrics()
            self.tracker.queue("end", self.number, status)


def _start_sidecar(settings: MlflowSettings) -> subprocess.Popen[bytes]:
    here = Path(__file__).parent
    return subprocess.Popen(
        [sys.executable, "-P", here / "watchdog.py", here / "sidecar.py"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=mlflow_environment(
            MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
            MLFLOW_HTTP_REQUEST_TIMEOUT=str(settings.timeout),
            OPENBLAS_NUM_THREADS="1",
        ),
        start_new_session=True,  # Ctrl-C is for the tuner, which still has its last words to log
    )


def _flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in data.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = "null" if value is None else str(value)
    return flat
