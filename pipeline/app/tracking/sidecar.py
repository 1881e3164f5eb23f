"""The process that talks to MLflow. `watchdog.py` runs it, and it imports nothing of Tilewright.

It reads pickles from stdin: first the arguments of `TrackingStore`, then batches of calls to its methods. It
answers each batch with the ids of the runs and the first failure, if there was one. A failure has a limited
effect:

    a transient status, such as 429 or 503    MLflow retries the request a few times
    no answer, or still a transient status    the remaining calls are kept, and tried again at the end
    a trace that fails                        no more traces are sent
    any other refusal                         that one call is lost

If the parent dies or sends SIGTERM, the runs that are still open are marked as killed.
"""

import getpass
import json
import os
import pickle
import re
import secrets
import shutil
import signal
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import mlflow.store.tracking.sqlalchemy_store  # noqa: F401  # slow to load, so not left until the store opens
import requests
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Span, TraceInfo, TraceLocation, TraceState
from mlflow.exceptions import MlflowException
from mlflow.tracing.client import TracingClient
from mlflow.utils.git_utils import get_git_branch, get_git_commit
from mlflow.version import VERSION

Call = tuple[Any, ...]  # the name of a method of `TrackingStore`, and its arguments

_MAX_VALUE_LENGTH = 5000  # the longest parameter or tag that every MLflow server accepts
# Without this tag, traces make the UI show the experiment as an agent's, with no table of runs.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


class TrackingStore:
    """Writes runs, metrics and traces to one MLflow store.

    The parent process numbers the runs itself, so that it need not wait for MLflow's ids. `ids` holds the
    runs that an earlier sidecar started, if that sidecar died.
    """

    def __init__(
        self, uri: str | None, experiment: str, folder: str, ids: dict[int, str], cache: Path | None
    ) -> None:
        self._uri, self._experiment_name, self._folder = uri, experiment, folder
        self._template = cache and cache / f"empty-mlflow-{VERSION}.db"
        self.ids, self.unfinished = ids, set(ids)
        self.is_open = False
        self._sends_traces = True
        self._origin = _origin_tags()  # before a store's folder becomes the working directory

    def open(self) -> None:
        uri = self._uri
        if uri is None:
            uri = _open_sqlite(Path(self._folder, "mlflow.db"), self._template)
        elif uri.startswith("sqlite:///") and "?" not in uri:
            uri = _open_sqlite(Path(uri.removeprefix("sqlite:///")), self._template)
        self.client, self.tracing = MlflowClient(uri), TracingClient(uri)
        served = uri.startswith(("http", "databricks"))
        artifacts = None if served else Path(self._folder, "artifacts").as_uri()
        try:
            with _without_retries():  # a wrong address costs one timeout, not one for each retry
                self.experiment = self._experiment(self._experiment_name, artifacts)
        except MlflowException as error:
            if _is_unanswered(error):
                raise
            self.experiment = self._experiment(self._experiment_name, artifacts)
        self.is_open = True

    def _experiment(self, name: str, artifacts: str | None) -> str:
        """Return the id of the MLflow experiment `name`, which is created if needed.

        If an experiment of that name was deleted, the name is still taken, so a suffix is added.
        """
        if not (found := self.client.get_experiment_by_name(name)):
            try:
                self.client.create_experiment(name, artifacts, _EXPERIMENT_TAGS)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # a concurrent run created it first
                    raise
            found = self.client.get_experiment_by_name(name)
        if found.lifecycle_stage != "active":
            return self._experiment(f"{name}-2", artifacts)
        return str(found.experiment_id)

    def start(self, run: int, name: str, tags: dict[str, str], parent: int | None, at: float) -> None:
        tags = {_key(key): value[:_MAX_VALUE_LENGTH] for key, value in (self._origin | tags).items()}
        if parent is not None:
            tags["mlflow.parentRunId"] = self.ids[parent]
        self.ids[run] = self.client.create_run(self.experiment, int(at * 1e3), tags, name).info.run_id
        self.unfinished.add(run)

    def params(self, run: int, params: dict[str, str]) -> None:
        batch = [Param(_key(key), value[:_MAX_VALUE_LENGTH]) for key, value in params.items()]
        self.client.log_batch(self.ids[run], params=batch)

    def metrics(self, run: int, points: list[tuple[str, float, float, int]]) -> None:
        batch = [Metric(key, value, int(at * 1e3), step) for key, value, at, step in points]
        self.client.log_batch(self.ids[run], metrics=batch)

    def tag(self, run: int, key: str, value: str) -> None:
        self.client.set_tag(self.ids[run], key, value[:_MAX_VALUE_LENGTH])

    def artifact(self, run: int, path: str) -> None:
        self.client.log_artifact(self.ids[run], path)

    def table(self, run: int, name: str, columns: dict[str, list[Any]]) -> None:
        self.client.log_table(self.ids[run], columns, name)

    def trace(self, run: int, root: dict[str, Any]) -> None:
        if not self._sends_traces:
            return
        try:
            self._write_trace(run, root)
        except Exception as error:
            self._sends_traces = False
            if not isinstance(error, NotImplementedError):  # raised for a server that predates spans
                raise RuntimeError(f"it takes no traces ({_reason(error)})") from error

    def _write_trace(self, run: int, root: dict[str, Any]) -> None:
        """Log a tree of spans, `root`, as an MLflow trace of the run with this number.

        It takes two direct requests. MLflow's own tracer takes six times as long, on background threads.
        """
        trace_id = f"tr-{secrets.token_hex(16)}"
        self.tracing.log_spans(self.experiment, list(_spans(root, trace_id, None)))
        info = TraceInfo(
            trace_id,
            TraceLocation.from_experiment_id(self.experiment),
            int(root["start"] * 1e3),
            TraceState.OK,
            request_preview=json.dumps(root["inputs"]),
            response_preview=json.dumps(root["outputs"]),
            execution_duration=int((root["end"] - root["start"]) * 1e3),
            trace_metadata={"mlflow.sourceRun": self.ids[run], "mlflow.trace_schema.version": "3"},
            tags={"mlflow.traceName": root["name"]},
        )
        self.tracing.start_trace(info)

    def end(self, run: int, status: str) -> None:
        if run in self.unfinished:
            self.client.set_terminated(self.ids[run], status)
            self.unfinished.discard(run)


def _origin_tags() -> dict[str, str]:
    """Return MLflow tags for the user's name and the working directory's Git commit and branch."""
    folder = os.getcwd()
    tags = {
        "mlflow.source.git.commit": get_git_commit(folder),
        "mlflow.source.git.branch": get_git_branch(folder),
    }
    with suppress(KeyError, OSError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    return {key: value for key, value in tags.items() if value}


def _open_sqlite(path: Path, template: Path | None) -> str:
    """Return the URI of a SQLite store, creating the store if needed.

    It is created under a lock and a temporary name, because a race or a kill breaks MLflow's own set-up. Its
    folder becomes the working directory, so that special characters in the path need not appear in the URI.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    os.chdir(path.parent)
    store, new = Path(path.name), Path(f".{path.name}.new")
    with FileLock(f".{path.name}.lock"):
        if not store.exists() or not store.stat().st_size:
            for leftover in Path().glob(f"{new}*"):
                leftover.unlink()
            _create_store(new, template)
            new.replace(store)
    return f"sqlite:///{store}"


def _create_store(path: Path, template: Path | None) -> None:
    """Create an empty SQLite store. MLflow's migrations take seconds, so `template` caches their result."""
    if template:
        with suppress(OSError, sqlite3.Error):
            _copy_empty_store(template, path)
            return
        path.unlink(missing_ok=True)
    MlflowClient(f"sqlite:///{path}").search_experiments(max_results=1)
    if template:
        with suppress(OSError):
            template.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.copyfile(path, template.with_suffix(f".{os.getpid()}")).replace(template)


def _copy_empty_store(source: Path, destination: Path) -> None:
    """Copy a store without its default experiment, which names a folder. MLflow adds that again."""
    shutil.copyfile(source, destination)
    with closing(sqlite3.connect(destination)) as store, store:
        store.execute("DELETE FROM experiments")


def _spans(span: dict[str, Any], trace_id: str, parent_id: str | None) -> Iterator[Span]:
    span_id = secrets.token_hex(8)
    attributes = {
        "traceRequestId": trace_id,
        "spanType": "TASK",
        "spanInputs": span["inputs"],
        "spanOutputs": span["outputs"],
    }
    yield Span.from_dict(
        {
            "trace_id": trace_id,
            "span_id": span_id,
            "parent_span_id": parent_id,
            "name": span["name"],
            "start_time_unix_nano": int(span["start"] * 1e9),
            "end_time_unix_nano": int(span["end"] * 1e9),
            "status": {"code": "ERROR" if span["error"] else "OK", "message": span["error"] or ""},
            "attributes": {f"mlflow.{key}": json.dumps(value) for key, value in attributes.items() if value},
        }
    )
    for child in span["children"]:
        yield from _spans(child, trace_id, span_id)


def _key(text: str) -> str:
    return re.sub(r"[^\w. -]", "_", text)[:250]


def _messages() -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(sys.stdin.buffer)


def _is_unanswered(error: Exception) -> bool:
    no_answer = (requests.ConnectionError, requests.Timeout)
    return isinstance(error, no_answer) or isinstance(error.__context__, no_answer)


def _is_transient(error: Exception) -> bool:
    return isinstance(error, MlflowException) and error.get_http_status_code() in _TRANSIENT_STATUSES


def _reason(error: Exception) -> str:
    if _is_unanswered(error):
        return "the server does not answer"
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


@contextmanager
def _without_retries() -> Iterator[None]:
    """Turn off MLflow's HTTP retries inside the `with` block, by setting its environment variable."""
    retries, os.environ[_RETRIES] = os.environ[_RETRIES], "0"
    try:
        yield
    finally:
        os.environ[_RETRIES] = retries


def _perform(store: TrackingStore, calls: list[Call], final: bool) -> tuple[list[Call], str | None]:
    """Make the queued calls on the MLflow store. Return (the calls to retry later, the first error).

    The `final` attempt continues past a transient failure, but without further retries, to end promptly.
    """
    failure = None
    with ExitStack() as settings:
        for position, (name, *arguments) in enumerate(calls):
            try:
                if store.is_open or name == "open":
                    getattr(store, name)(*arguments)
            except Exception as error:  # nothing that the store's driver raises may end the tuning run
                failure = failure or _reason(error)
                if _is_unanswered(error) or (_is_transient(error) and not final):
                    return calls[position:], failure
                if _is_transient(error):
                    settings.enter_context(_without_retries())
    return [], failure


def serve() -> None:
    """Run the MLflow process: perform and answer each batch of calls from stdin until the parent ends.

    The last batch comes with the final status of every run.
    """
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # MLflow prints links, which must not mix with the answers
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    messages = _messages()
    store = TrackingStore(*next(messages))
    pending: list[Call] = [("open",)]
    unavailable = False
    with suppress(BrokenPipeError, SystemExit):
        for batch, final_statuses in messages:
            pending, failure = pending + batch, None
            if not unavailable or final_statuses is not None:
                pending, failure = _perform(store, pending, final=final_statuses is not None)
                unavailable = bool(pending)
            if final_statuses is not None:
                _, late_failure = _perform(
                    store, [("end", *item) for item in final_statuses.items()], final=True
                )
                failure = failure or late_failure
                store.unfinished.clear()
            answers.write(pickle.dumps((store.ids, failure)))
    _perform(store, [("end", run, "KILLED") for run in store.unfinished], final=True)
