"""`mode=ui`: MLflow's UI on this machine's runs, for this machine alone, in one light process."""

import os
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from pipeline.app.config.schema import MlflowSettings, hide_passwords
from pipeline.app.job import Job
from pipeline.app.terminal.console import format_path
from pipeline.app.tracking import mlflow_environment, store_uri
from pipeline.base.errors import ConfigError

_HOST = "127.0.0.1"
_LIGHT = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # it logs an error for each local artifact that is viewed
    "PYTHONWARNINGS": "ignore",
}


def run(job: Job) -> None:
    """Becomes the server, so that whatever ends the command ends the server."""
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
    job.console.print(f"MLflow on {place}, until Ctrl-C: http://{_HOST}:{config.ui.port}{page}")
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--backend-store-uri", uri, "--workers", "1"]
    command += ["--host", _HOST, "--port", str(config.ui.port), "--uvicorn-opts", "--log-level critical"]
    os.execve(sys.executable, command, mlflow_environment(**_LIGHT))


def _table_of_runs(store: Path) -> str:
    """The page of the latest run's experiment. The front page is made for agents, and shows no runs."""
    try:
        with closing(sqlite3.connect(store)) as connection:
            row = connection.execute("SELECT experiment_id FROM runs ORDER BY start_time DESC").fetchone()
    except sqlite3.Error as error:
        raise ConfigError(f"{format_path(store)} is no MLflow store: {error}. Check output_dir.") from None
    return f"/#/experiments/{row[0]}/runs?workflowType=machine_learning" if row else ""


def _check_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise ConfigError(f"ui.port={port}: {os.strerror(error.errno or 0)}. Choose another port.") from None
