"""`bench.reference`: the user's own function as a contender."""

import json

import pytest

from tests.support.command import command

BENCH = ["op=./two.yaml", "mode=bench", "bench.peers=[]", "bench.seconds=0.02", "bench.rounds=2"]


@pytest.fixture(autouse=True)
def files(folder, monkeypatch):
    monkeypatch.setattr("pipeline.bench.peaks", lambda target: None)
    compute = "compute: |\n  B[i:8] = A[i] * 2\n  C[i:8] = A[i] + 1\n"
    (folder / "two.yaml").write_text(f"inputs: {{A: [8]}}\n{compute}outputs: [B, C]")
    (folder / "mine.py").write_text("right = lambda a: (a * 2, a + 1)\nwrong = lambda a: (a * 2, a)\n")


def test_the_function_is_timed_beside_the_kernel(folder):
    done = command(*BENCH, "bench.reference=mine:right", "hydra.run.dir=run")
    assert done.status == 0 and "Reference" in done.out, done.err
    assert json.loads((folder / "run/bench.json").read_text())["geometric_mean"] > 0


def test_a_function_with_another_result_is_not_timed():
    done = command(*BENCH, "bench.reference=mine:wrong")
    assert done.status == 2 and "8 of 8 elements differ" in done.out


def test_a_missing_function_is_one_message():
    done = command(*BENCH, "bench.reference=mine:rihgt")
    assert done.status == 2 and "rihgt" in done.err and "Traceback" not in done.err


@pytest.mark.parametrize(
    "setting",
    [
        "bench: {reference: 'mine:right'}",
        "hydra: {mode: MULTIRUN, sweeper: {params: {bench.reference: 'mine:right'}}}",
    ],
)
def test_no_file_may_name_the_function(folder, setting):
    (folder / "conf/experiment").mkdir(parents=True)
    (folder / "conf/experiment/shared.yaml").write_text(f"# @package _global_\n{setting}")
    done = command(*BENCH, "-cd", "conf", "+experiment=shared")
    assert done.status == 2 and "runs code" in done.err
