"""The tables that `mode=features` prints."""

import json

import pytest

from pipeline.database.schedule_file import format_schedule_file
from tests.support.command import command
from tests.support.records import record, split


@pytest.fixture
def run(folder):
    """Return the folder of an earlier run, whose trial log ends in a line that a kill cut short."""
    (run := folder / "run").mkdir()
    (run / "best.yaml").write_text(format_schedule_file(record(4, 1.0)))
    trials = [
        {"trial": n, "knobs": {"width": factor}, "steps": split(factor)} for n, factor in enumerate((5, 4))
    ]
    (run / "trials.jsonl").write_text(
        "".join(f"{json.dumps(trial)}\n" for trial in trials) + '{"trial": 2, "kn'
    )
    return run


def lines(*arguments):
    finished = command("mode=features", *arguments)
    assert finished.status == 0, finished.err
    return {" ".join(line.split()) for line in finished.out.splitlines()}


def test_a_schedule_file(run):
    expected = {"width 4", "j1 serial 4 4 4320 4 1 1 0", "j1 A_0 0 1 4 0 0", "float_mul 4320"}
    assert expected <= lines("schedule=run/best.yaml")


@pytest.mark.parametrize("path", ["run", "run/best.yaml", "run/trials.jsonl"])
def test_a_trial_of_an_earlier_run(run, path):
    assert {"width 5", "j1 serial 5 4 4320 5 1 1 0"} <= lines(f"schedule={path}", "trial=0")


def test_a_trial_of_a_run_that_left_no_winner(run):
    (run / "best.yaml").unlink()
    assert "op=" in command("mode=features", "schedule=run", "trial=0").err
    assert "width 5" in lines("schedule=run", "trial=0", "op=gemm")


@pytest.mark.parametrize(("arguments", "message"), [(["schedule=run"], "0 to 1"), (["op=gemm"], "schedule=")])
def test_a_trial_that_is_not_there(run, arguments, message):
    finished = command("mode=features", "trial=2", *arguments)
    assert finished.status == 2 and message in finished.err
