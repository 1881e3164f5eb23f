"""`mode=ui`: serve MLflow's UI for the local runs on 127.0.0.1, with a single worker."""

import json
import os
import socket
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

from pipeline.app.config.schema import MlflowSettings, hide_passwords
from pipeline.app.job import Job
from pipeline.app.terminal.console import format_path
from pipeline.app.tracking import mlflow_environment, store_uri
from pipeline.base.errors import ConfigError

_HOST = "127.0.0.1"
_SERVER_ENVIRONMENT = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # it logs an error for each local artifact that is viewed
    "PYTHONWARNINGS": "ignore",
}
_VIEW_NAME = "tilewright"
_COLUMN_WIDTHS = {  # in pixels; the first five fit beside the panel that MLflow opens on a first visit
    "tags.`op`": 80,
    "tags.`shape`": 140,
    "tags.`target`": 130,
    "tags.`time`": 85,
    "metrics.`gflops`": 85,
    "metrics.`speedup`": 90,
    "metrics.`seconds`": 210,
}
_VIEW = {
    "selectedColumns": list(_COLUMN_WIDTHS),
    "columnOrder": list(_COLUMN_WIDTHS),
    "columnWidths": _COLUMN_WIDTHS,
    # `created` is an alias of the start time. Under the usual name, the UI hides child runs in their parent.
    "orderByKey": "attributes.`created`",
    "orderByAsc": False,
}


def run(job: Job) -> None:
    """Serve MLflow's UI. The server replaces this process, so that ending the command ends the server."""
    config, uri = job.config, store_uri(job.config)
    tracking = config.tracking if isinstance(config.tracking, MlflowSettings) else None
    if tracking and tracking.served:
        job.console.print(f"The runs are on a server. Open {hide_passwords(uri)}")
        return
    _check_port(config.ui.port)
    place, page = hide_passwords(uri), ""
    if not (tracking and tracking.uri):
        place = format_path(store := config.output_dir / "mlflow.db")
        if not store.is_file():
            raise ConfigError(f"{place} does not exist. Tune something first, or name the right output_dir.")
        page = _table_of_runs(store)
        os.chdir(config.output_dir)
        uri = f"sqlite:///{store.name}"
    elif uri.startswith("sqlite:///") and (store := Path(uri.removeprefix("sqlite:///"))).is_file():
        page = _table_of_runs(store)
    job.console.print(f"MLflow on {place}, until Ctrl-C: http://{_HOST}:{config.ui.port}{page}")
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--backend-store-uri", uri, "--workers", "1"]
    command += ["--host", _HOST, "--port", str(config.ui.port), "--uvicorn-opts", "--log-level critical"]
    os.execve(sys.executable, command, mlflow_environment(**_SERVER_ENVIRONMENT))


def _table_of_runs(store: Path) -> str:
    """Return the URL path of MLflow's table of runs for the latest experiment in the SQLite `store`.

    A URL cannot choose the table's columns, so they are saved as a view in one of the experiment's tags.
    """
    try:
        with closing(sqlite3.connect(store)) as connection:
            row = connection.execute("SELECT experiment_id FROM runs ORDER BY start_time DESC").fetchone()
            if not row:
                return ""
            page = f"/#/experiments/{row[0]}/runs?workflowType=machine_learning"
            with suppress(sqlite3.OperationalError), connection:  # a read-only store keeps MLflow's columns
                connection.execute(
                    "INSERT OR REPLACE INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)",
                    (f"mlflow.sharedViewState.{_VIEW_NAME}", json.dumps(_VIEW), row[0]),
                )
                page += f"&viewStateShareKey={_VIEW_NAME}"
            return page
    except sqlite3.Error as error:
        raise ConfigError(
            f"{format_path(store)} is not an MLflow store: {error}. Check output_dir."
        ) from None


def _check_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise ConfigError(f"ui.port={port}: {os.strerror(error.errno or 0)}. Choose another port.") from None
