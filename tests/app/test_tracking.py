"""The tracker on real stores, and on servers that fail."""

import signal
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pipeline.app.config.compose import compose
from pipeline.app.config.overrides import expand
from pipeline.app.config.schema import MlflowSettings
from pipeline.app.terminal.console import LibraryConsole
from pipeline.app.tracking import Span, Tracker
from pipeline.app.tracking.client import SidecarClient, _start_sidecar
from tests.support.mlflow_server import StandInServer

pytestmark = pytest.mark.usefixtures("folder")
SETTINGS = MlflowSettings("mlflow", None, "tests", 1, 1)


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
    with open("locks", "w") as locks, _start_sidecar(SETTINGS, locks.fileno()) as sidecar:
        try:
            sidecar.stdin.close()  # which is all that it sees of its parent's death
            assert sidecar.wait(30) == -signal.SIGALRM
        finally:
            sidecar.kill()


def test_mlflow_stops_loading_during_a_timing(folder, monkeypatch):
    (folder / "mlflow.py").write_text(
        "import importlib.util\n"
        "while True:\n"
        "    open('progress', 'ab', 0).write(b'.')\n"
        "    importlib.util.find_spec('absent')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(folder))
    (progress := folder / "progress").touch()
    with closing(SidecarClient(SETTINGS, folder, {}, None)) as sidecar:
        for _ in range(2):
            size = progress.stat().st_size
            while progress.stat().st_size == size:
                time.sleep(0.01)
            with sidecar.paused():
                size = progress.stat().st_size
                time.sleep(0.1)
                assert progress.stat().st_size == size


def test_a_store_that_is_copied_from_the_cache_names_no_other_folder(folder):
    for name in ("first", "outputs"):
        with tracker(f"output_dir={name}") as tracking:
            tracking.start_run(name, {}, {})
    assert query("select name from runs") == [("outputs",)]
    places = [place for (place,) in query("select artifact_location from experiments")]
    assert len(places) == 2 and all(str(folder / "outputs") in place for place in places)


@pytest.fixture
def server(monkeypatch):
    with StandInServer() as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
        yield server


def test_transient_statuses_are_retried_and_a_refusal_loses_only_its_own_call(server):
    server.failures = {
        "get-by-name": [503],
        "create": [429],
        "log-batch": [502],
        "traces": [501],
        "set-tag": [403],
    }
    with pytest.warns(UserWarning, match="no traces") as warned, tracker() as tracking:
        run = tracking.start_run("run", {}, {})
        for step in range(2):
            run.log_trace(Span("round", 1.0, 2.0))
            run.set_tag("step", str(step))
            run.log_metrics({"seconds": step})
            tracking.flush()
    assert len(warned) == 1 and server.requests.count("traces") == 1 and not any(server.failures.values())
    assert (server.metrics, server.tags, server.statuses) == ([0, 1], ["1"], {run.id: "FINISHED"})


def test_calls_wait_out_an_outage_and_a_run_ends_even_if_they_fail_again(server):
    with pytest.warns(UserWarning, match="status 503"), tracker() as tracking:
        run = tracking.start_run("run", {}, {})
        tracking.flush()
        server.failures = {"log-batch": [503] * 4, "set-tag": [None] * 4}
        for step in range(2):
            run.log_metrics({"seconds": step})
            tracking.flush()
        assert not server.metrics
        run.set_tag("stop", "error")
        run.end("FAILED")
    assert (server.metrics, server.statuses) == ([0, 1], {run.id: "FAILED"})


def test_a_run_ends_although_the_sidecar_died(server):
    with pytest.warns(UserWarning, match="process ended"), tracker() as tracking:
        run = tracking.start_run("run", {}, {})
        tracking.flush()
        tracking._sidecar._process.kill()
    assert server.statuses == {run.id: "FINISHED"}
