"""The process that talks to MLflow. It runs as a script, and imports nothing of Tilewright.

It reads the arguments of `TrackingStore`, then batches of calls on it, as pickles from stdin. It answers
each batch with the runs' ids and what failed, if anything. When its parent is gone, it marks open runs as
killed.
"""

import json
import os
import pickle
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Span, TraceInfo, TraceLocation, TraceState
from mlflow.exceptions import MlflowException
from mlflow.tracing.client import TracingClient

_VALUE_LENGTH = 5000  # that every MLflow server takes, for a parameter or a tag
_TABLE_OF_RUNS = {"mlflow.experimentKind": "custom_model_development"}  # else traces mark it as an agent's
_SILENT = "the server does not answer"


class TrackingStore:
    """Runs are numbered by the parent, which does not wait for their ids."""

    def __init__(self, uri: str | None, experiment: str, folder: str) -> None:
        if uri is None:
            uri = _open_sqlite(Path(folder, "mlflow.db"))
        elif uri.startswith("sqlite:///") and "?" not in uri:
            uri = _open_sqlite(Path(uri.removeprefix("sqlite:///")))
        self.client, self.tracing = MlflowClient(uri), TracingClient(uri)
        served = uri.startswith(("http", "databricks"))
        self.experiment = self._experiment(experiment, None if served else Path(folder, "artifacts").as_uri())
        self.ids: dict[int, str] = {}
        self.unfinished: set[int] = set()

    def _experiment(self, name: str, artifacts: str | None) -> str:
        """A deleted experiment keeps its name, so its successor gets a number."""
        if not (found := self.client.get_experiment_by_name(name)):
            try:
                self.client.create_experiment(name, artifacts, _TABLE_OF_RUNS)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run was quicker
                    raise
            found = self.client.get_experiment_by_name(name)
        if found.lifecycle_stage != "active":
            return self._experiment(f"{name}-2", artifacts)
        return str(found.experiment_id)

    def start(self, run: int, name: str, tags: dict[str, str], parent: int | None, at: float) -> None:
        tags = {_key(key): value[:_VALUE_LENGTH] for key, value in tags.items()}
        if parent is not None:
            tags["mlflow.parentRunId"] = self.ids[parent]
        self.ids[run] = self.client.create_run(self.experiment, int(at * 1e3), tags, name).info.run_id
        self.unfinished.add(run)

    def params(self, run: int, params: dict[str, str]) -> None:
        batch = [Param(_key(key), value[:_VALUE_LENGTH]) for key, value in params.items()]
        self.client.log_batch(self.ids[run], params=batch)

    def metrics(self, run: int, points: list[tuple[str, float, float, int]]) -> None:
        batch = [Metric(key, value, int(at * 1e3), step) for key, value, at, step in points]
        self.client.log_batch(self.ids[run], metrics=batch)

    def tag(self, run: int, key: str, value: str) -> None:
        self.client.set_tag(self.ids[run], key, value[:_VALUE_LENGTH])

    def artifact(self, run: int, path: str) -> None:
        self.client.log_artifact(self.ids[run], path)

    def table(self, run: int, name: str, columns: dict[str, list[Any]]) -> None:
        self.client.log_table(self.ids[run], columns, name)

    def trace(self, run: int, root: dict[str, Any]) -> None:
        """A whole trace in two writes. MLflow's tracer takes six times as long, on background threads."""
        trace_id = f"tr-{secrets.token_hex(16)}"
        try:
            self.tracing.log_spans(self.experiment, list(_spans(root, trace_id, None)))
        except NotImplementedError:  # an older server
            return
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
        self.client.set_terminated(self.ids[run], status)
        self.unfinished.discard(run)


def _open_sqlite(path: Path) -> str:
    """Make the store under a lock and a temporary name: MLflow's own set-up survives no race and no kill.

    The folder becomes the working directory, so that no character of its path has to fit into a URI.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    os.chdir(path.parent)
    store, new = Path(path.name), Path(f".{path.name}.new")
    with FileLock(f".{path.name}.lock"):
        if not store.exists() or not store.stat().st_size:
            for leftover in Path().glob(f"{new}*"):
                leftover.unlink()
            MlflowClient(f"sqlite:///{new}").search_experiments(max_results=1)
            new.replace(store)
    return f"sqlite:///{store}"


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


def _reason(error: Exception) -> str:
    text = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return _SILENT if re.match(r"API request to \S+ failed with (timeout )?exception", text) else text


def _perform(store: TrackingStore, batch: list[tuple[Any, ...]]) -> str | None:
    """The first failure. Later calls are still made, so that a refused artifact leaves no run open."""
    failure = None
    for name, *arguments in batch:
        try:
            getattr(store, name)(*arguments)
        except Exception as error:
            failure = failure or _reason(error)
            if _reason(error) == _SILENT:
                break
    return failure


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # MLflow prints links
    messages = _messages()
    try:
        store = TrackingStore(*next(messages))
        with suppress(BrokenPipeError):
            for batch in messages:
                failure = _perform(store, batch)
                answers.write(pickle.dumps((store.ids, failure)))
        for run in list(store.unfinished):
            store.end(run, "KILLED")
    except Exception as error:  # whatever the store's driver raises, it costs the run a warning only
        answers.write(pickle.dumps(({}, _reason(error))))


if __name__ == "__main__":
    serve()
    os._exit(0)  # nothing is buffered, and unloading MLflow takes half a second
