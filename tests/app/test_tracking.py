"""The tracker on real stores, and on servers that fail."""

import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pipeline.app.config.compose import compose
from pipeline.app.config.overrides import expand
from pipeline.app.config.schema import MlflowSettings
from pipeline.app.terminal.console import LibraryConsole
from pipeline.app.tracking import Tracker
from pipeline.app.tracking.tracker import _start_sidecar

pytestmark = pytest.mark.usefixtures("folder")


def tracker(*arguments):
    return Tracker(compose(expand(arguments, sweep=False)[0]).config, LibraryConsole())


def query(sql):
    with closing(sqlite3.connect("outputs/mlflow.db")) as connection:
        return connection.execute(sql).fetchall()


def test_runs_at_once_share_a_new_store_and_show_while_they_run(folder):
    (folder / "outputs").mkdir()
    (folder / "outputs/.mlflow.db.new").write_text("what a kill left while the store was being made")

    def work(name):
        with tracker("tracking.interval=1e-9") as tracking:
            parent = tracking.start_run(name, {"op": {"shape": {"a[0]=,": 1}}}, {})
            child = tracking.start_run(f"{name} child", {}, {}, parent)
            child.log_metrics({"seconds": 2.0, "gflops": None})
            tracking.tick(elapsed=1)
            assert query(f"select key, value from metrics where run_uuid = '{child.id}'") == [
                ("seconds", 2.0)
            ]
        return child.id, parent.id

    with ThreadPoolExecutor() as pool:
        families = list(pool.map(work, ["first", "second"]))
    assert sorted(query("select run_uuid, value from tags where key = 'mlflow.parentRunId'")) == sorted(
        families
    )
    assert query("select status from runs") == [("FINISHED",)] * 4


def test_mlflow_is_not_loaded_on_the_way_to_the_first_trials(folder):
    with pytest.raises(RuntimeError), tracker("tracking.interval=1e-9") as tracking:
        tracking.start_run("run", {}, {})
        tracking.tick(elapsed=0)
        raise RuntimeError
    assert not list(folder.iterdir())


def test_a_silent_server_costs_one_warning(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.warns(UserWarning) as warned:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{server.getsockname()[1]}")
        with tracker("tracking.timeout=1") as tracking:
            run = tracking.start_run("run", {}, {})
            tracking.flush()
            run.log_metrics({"seconds": 1})
    [warning] = warned
    assert "does not answer" in str(warning.message) and "secret" not in str(warning.message)
    assert run.id is None


def test_the_sidecar_ends_with_its_parent_even_while_mlflow_loads(folder, monkeypatch):
    (folder / "mlflow.py").write_text("import time\ntime.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    with _start_sidecar(MlflowSettings("mlflow", None, "tests", 1, 1)) as sidecar:
        try:
            sidecar.stdin.close()  # which is all that it sees of its parent's death
            assert sidecar.wait(30) == -signal.SIGALRM
        finally:
            sidecar.kill()
