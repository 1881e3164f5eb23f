"""A sweep in MLflow: its runs in the store, and the page that `mode=ui` links to in a real browser."""

import getpass
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import chdir, closing

import pytest

from tests.support.command import command, start

SWEEP = ["-m", "op=gemm", "op.shape.M=4,8", "op.shape.N=8", "op.shape.K=8", "budget.trials=2"]
QUICK = ["report=false", "bench.peers=[]", "cost_model=none", "runner.repeats=1", "runner.retime_rounds=1"]
GIT = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
OFFLINE = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with chdir(path := tmp_path_factory.mktemp("project")):
        subprocess.run([*GIT, "init", "-q"], check=True)
        subprocess.run([*GIT, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
        done = command(*SWEEP, *QUICK)
    assert done.status == 0, done.err
    return path


def by_run(project, table):
    runs = {}
    with closing(sqlite3.connect(project / "outputs/mlflow.db")) as connection:
        for run, key, value in connection.execute(f"select run_uuid, key, value from {table}"):
            runs.setdefault(run, {})[key] = value
    return runs


def test_a_sweep_is_a_parent_run_and_every_run_names_its_commit_and_user(project):
    tags = by_run(project, "tags")
    [parent] = [run for run in tags if "sweep" in tags[run]]
    assert [tags[run]["mlflow.parentRunId"] for run in tags if run != parent] == [parent, parent]
    assert list(project.glob(f"outputs/artifacts/{parent}/**/sweep.csv"))
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project, text=True).strip()
    origins = {(each["mlflow.source.git.commit"], each["mlflow.user"]) for each in tags.values()}
    assert origins == {(commit, getpass.getuser())}


def test_the_best_figures_end_on_the_retimed_ones(project):
    first, second = by_run(project, "latest_metrics").values()
    for metrics in (first, second):
        assert (metrics["best_gflops"], metrics["best_seconds"]) == (metrics["gflops"], metrics["seconds"])


@pytest.fixture
def link(project):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with start("mode=ui", f"ui.port={port}", cwd=project) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            while server.poll() is None:
                with socket.socket() as client:
                    if not client.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.2)
            yield address
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_link_opens_on_the_figures(project, link):
    """The screenshots stay in pytest's temporary folder."""
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.set_default_timeout(120_000)
        page.goto(link)
        page.get_by_text("M=8 N=8 K=8", exact=True).wait_for()
        page.screenshot(path=project / "table.png")
        for name in ("op", "shape", "target", "time", "gflops"):
            header = page.get_by_role("columnheader").filter(has_text=re.compile(f"^{name}$"))
            api.expect(header).to_be_in_viewport(ratio=0.9)
        api.expect(page.get_by_role("gridcell", name=re.compile(r"^[\d.]+ [nu]s$"))).to_have_count(2)

        runs = ",".join(f'"{run}"' for run in by_run(project, "latest_metrics"))
        page.goto(f'{link.partition("#")[0]}#/compare-runs?runs=[{runs}]&experiments=["1"]')
        first_metric = page.get_by_role("link", name="best_gflops")
        first_metric.scroll_into_view_if_needed()
        page.screenshot(path=project / "compare.png")
        browser.close()
