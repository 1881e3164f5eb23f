"""What a run says while it is slow."""

import time
from types import SimpleNamespace

import pytest

from pipeline.app.terminal import console
from pipeline.app.tuning.trial_log import TrialLog
from pipeline.language import load_operator
from pipeline.measure import Measurement
from pipeline.search import Budget, Trial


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
