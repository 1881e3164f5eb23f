"""A real scheduler and two workers, each a process of its own, on 127.0.0.1."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest

from pipeline import search
from pipeline.base.errors import ConfigError
from pipeline.codegen.hardware.host import host_target
from pipeline.database import MemoryDatabase
from pipeline.measure import RunnerError, open_runner
from tests.support.recorded import FOLDER, gemm, runner_settings, settings
from tests.support.remote import chip_by_name

pytest.importorskip("distributed")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
OP = gemm("small")


def dask_settings(address, **changes):
    quick = {"min_repeat_ms": 0.1, "retime_rounds": 3, "connect_timeout": 60}
    return runner_settings(name="dask", address=address, **quick | changes)


@pytest.fixture
def cluster(tmp_path):
    """Start a Dask cluster, and provide its address and its processes by name."""
    with ExitStack() as stack:

        def start(module, *arguments):
            process = subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.{module}", *arguments, *LOOPBACK],
                env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "TMPDIR": str(tmp_path)},
                cwd=tmp_path, stderr=subprocess.DEVNULL,
            )  # fmt: skip
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        contact = tmp_path / "scheduler.json"
        processes = {"scheduler": start("dask_scheduler", "--port", "0", "--scheduler-file", contact)}
        for name in ("one", "two"):
            options = ("--scheduler-file", contact, "--name", name, "--no-nanny", "--nthreads", "1")
            processes[name] = start("dask_worker", *options)
        deadline = time.monotonic() + 120
        while not contact.exists() or not contact.read_text().endswith("}"):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        yield json.loads(contact.read_text())["address"], processes


def tune(runner, target, trials, database, observer):
    task = search.Task(OP, search.load_space(str(FOLDER / "space.yaml"), OP, target), observer)
    return search.tune(task, target, settings("random", "none", trials), database, runner)


def test_a_cluster_that_loses_a_worker_and_then_its_scheduler(cluster, caplog):
    address, processes = cluster
    with open_runner(dask_settings(address), 0) as runner:
        runner._client.wait_for_workers(2)
        assert runner.detect(chip_by_name).chip in ("one", "two")
        [kept] = (worker.name for worker in runner._admitted.values())
        other = "two" if kept == "one" else "one"
        assert f"worker '{other}'" in caplog.text and f"cpu ({other}," in caplog.text

    with open_runner(dask_settings(address), 0) as runner:
        target = runner.detect(partial(host_target, 1))
        assert len(runner._admitted) == 2 and runner.width == 1  # they share a CPU
        submit, submitted = runner._submit, []

        def submit_and_kill(worker, function):
            future = submit(worker, function)
            submitted.append(runner._admitted[worker].name)
            if len(submitted) == 3:
                orphans.extend(psutil.Process(processes[submitted[-1]].pid).children())
                processes[submitted[-1]].kill()
            return future

        orphans, database, runner._submit = [], MemoryDatabase(), submit_and_kill
        outcome = tune(runner, target, 5, database, search.Observer())
        assert [trial.measurement.status for trial in outcome.trials] == ["ok"] * 5
        assert len({trial.steps for trial in outcome.trials}) == 5
        assert len(database) == 5
        assert len(submitted) == 7 and submitted[2] not in submitted[3:]  # 5 trials, a retry, the re-timing
        assert orphans and outcome.winner.record.retimed

        class Saboteur(search.Observer):
            def on_trial(self, trial):
                processes["scheduler"].kill()

        runner._settings = replace(runner._settings, connect_timeout=2)
        outcome = tune(runner, target, 5, database, Saboteur())
        assert isinstance(outcome.error, RunnerError) and address in str(outcome.error)
        assert len(outcome.trials) == 1 and outcome.winner


def test_with_no_address_a_cluster_starts_on_loopback():
    before = set(psutil.Process().children())
    with open_runner(dask_settings(None), 0) as runner:
        assert runner.measure(OP, runner.detect(partial(host_target, 1)), ()).status == "ok"
        assert {connection.laddr.ip for connection in psutil.Process().net_connections()} == {"127.0.0.1"}
    assert set(psutil.Process().children()) <= before


def test_an_unreachable_scheduler_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(RunnerError, match=f"{address} cannot be reached"):
            open_runner(dask_settings(address, connect_timeout=0.3), 0)


@pytest.mark.parametrize(
    ("address", "changes", "message"),
    [("nonsense", {}, "tcp://HOST:PORT"), ("tls://127.0.0.1:0", {"tls_cert": "absent.pem"}, "absent.pem")],
)
def test_bad_settings_are_refused_before_connecting(address, changes, message):
    with pytest.raises(ConfigError, match=message):
        open_runner(dask_settings(address, **changes), 0)
