"""What a run says while it is slow."""

import time
from types import SimpleNamespace

import pytest

from pipeline.app.terminal import console
from pipeline.app.tuning.trial_log import TrialLog
from pipeline.language import load_operator
from pipeline.measure import Measurement
from pipeline.search import Budget, Trial
from tests.support.command import command


def test_piped_output_gets_a_line_when_the_status_stands_still(capsys, monkeypatch):
    monkeypatch.setattr(console, "_REMINDER_SECONDS", 0.01)
    printed, deadline = "", time.monotonic() + 30
    with console.Console().progress() as show:
        show(0.5, "3 trials")
        while "(3 trials)" not in printed:
            assert time.monotonic() < deadline
            time.sleep(0.01)
            printed += capsys.readouterr().err
    assert "Still working" in printed


def test_piped_output_gets_an_occasional_line_while_the_status_moves(capsys, monkeypatch):
    with console.Console().progress() as show:
        show(0.25, "3 trials")
        monkeypatch.setattr(console, "_LINE_SECONDS", 0)
        show(0.5, "6 trials")
    assert capsys.readouterr().err == "50% done: 6 trials\n"


@pytest.mark.parametrize(("what", "warning"), [
    ("op=one.yaml", "no real search: the time was up after 1 trial."),
    ("suite=two.yaml", "no search for 2 of 2 workloads"),
])  # fmt: skip
def test_a_budget_that_ends_before_any_search_is_named(what, warning, folder, monkeypatch):
    monkeypatch.setattr("pipeline.app.tuning.trial_log._SLOW_TRIAL_SECONDS", 1e9)
    (folder / "one.yaml").write_text("{inputs: {X: [8]}, compute: 'Y[i:8] = X[i] + 1', outputs: [Y]}")
    (folder / "two.yaml").write_text("workloads: [one.yaml, {op: transpose, shape: {M: 8, N: 8}}]")
    bare = "tracking=none", "report=false", "bench.peers=[]", "runner.retime_rounds=1", "runner.builders=1"
    done = command(what, "budget.seconds=0.001", *bare)
    assert done.status == 0 and warning in done.err


@pytest.mark.parametrize(("size", "seconds", "trials", "words"), [
    (8192, 8.0, None, ["reference", "allows no real search", "in full"]),
    (8192, 8.0, 2, ["reference", "in full"]),
    (4096, 1.0, None, ["reference", "in full"]),
    (1024, 0.02, None, []),
])  # fmt: skip
def test_a_large_workload_is_announced_and_a_short_budget_is_named(
    size, seconds, trials, words, tmp_path, capsys
):
    op = load_operator("gemm", shape=dict.fromkeys("MNK", size))
    config = SimpleNamespace(budget=Budget(trials, 20, None))
    job = SimpleNamespace(operator=op, config=config, run_dir=tmp_path, started=0, console=console.Console())
    tracked = SimpleNamespace(log_metrics=lambda *_: None, tracker=SimpleNamespace(tick=lambda _: None))
    log = TrialLog(job, tracked, lambda *_: None)
    log.on_start()
    log.on_trial(Trial(0, {}, (), Measurement("ok", seconds, durations={"check": seconds}), None, [], {}, 1))
    log.on_retiming(2)
    lines = capsys.readouterr().err.splitlines()
    assert all(word in line for word, line in zip(words, lines, strict=True))


def test_a_warning_may_come_from_generated_code_that_has_no_module():
    with pytest.warns(UserWarning, match="no search"):
        exec("warn('no search')", {"warn": console.LibraryConsole().warn})
