"""Tuning, storing and replaying an operator with run-time sizes, as a user does."""

import json

import numpy as np
import pytest

import pipeline
from pipeline.database import SQLiteDatabase, Workload
from pipeline.language import parse_operator
from pipeline.schedule import format_step
from pipeline.schedule.steps import Variant
from tests.support.command import command

DENSE = ["op=dense_relu", "op.shape.N=40", "op.shape.K=24", "op.constants=[W]", "op.dynamic.M=[0,17]"]
BARE = ["tracking=none", "report=false", "runner.retime_rounds=1", "runner.min_repeat_ms=1", "bench.peers=[]"]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    output = f"output_dir={tmp_path_factory.mktemp('sizes')}"
    return output, [pipeline.tune(*DENSE, *BARE, output, "budget.trials=4") for _ in range(2)]


def test_one_run_serves_the_whole_range(tuned):
    result, rng = tuned[1][0], np.random.default_rng(0)
    w, bias = rng.standard_normal((24, 40), np.float32), rng.standard_normal(40, np.float32)
    dense = result.module.bind(W=w)
    for rows in range(18):
        x = rng.standard_normal((rows, 24), np.float32)
        np.testing.assert_allclose(dense(x, bias), np.maximum(x @ w + bias, 0), atol=1e-4)
    trials = [json.loads(line) for line in (result.run_dir / "trials.jsonl").read_text().splitlines()]
    assert [trial["trial"] for trial in trials] == [0, 1, 2, 3]
    assert {trial.get("sizes", {}).get("M") for trial in trials} == {None, 1, 3}


def test_the_latest_run_is_what_the_database_and_the_schedule_file_give(tuned):
    output, (_, second) = tuned
    expected = str(pipeline.lower(f"schedule={second.run_dir / 'best.yaml'}"))
    assert str(pipeline.lower(*DENSE, output)) == expected
    assert "X: float32[M, 24]" in expected


@pytest.mark.parametrize("mode", ["show", "replay", "features", "bench", "export"])
def test_the_other_modes_take_a_range(tuned, mode, tmp_path):
    extra = {
        "export": [f"export.path={tmp_path / 'dense.so'}"],
        "bench": ["bench.rounds=2", "bench.seconds=0.01"],
    }
    done = command(*DENSE, *BARE, tuned[0], f"mode={mode}", *extra.get(mode, []))
    assert done.status == 0, done.err
    assert "M=17[0..17]" in done.out or mode == "features"


def test_a_variant_is_found_under_other_names_of_its_sizes(tmp_path):
    def operator(size):
        definition = {
            "shape": {size: 9},
            "dynamic": {size: [1, 9]},
            "inputs": {"X": [size]},
            "outputs": ["Y"],
        }
        return parse_operator(definition | {"compute": f"Y[i:{size}] = X[i]"}, "copy")

    target = pipeline.target()
    database = SQLiteDatabase(tmp_path / "tuning.db")
    record = pipeline.database.TuningRecord(
        (Variant((("N", 1, 4),)),), Workload(operator("N")), [1e-6], target
    )
    database.commit_tuning_record(record)
    found = database.query_tuning_record(Workload(operator("Length")), target)
    database.close()
    assert list(map(format_step, found.trace)) == ["variant: {Length: [1, 4]}"]


def test_a_range_is_tuned_for_a_gpu_that_is_absent(tmp_path):
    overrides = ["op=softmax", "op.shape.M=3", "op.dynamic.N=[1,9]", "target=h100", "budget.trials=2"]
    result = pipeline.tune(*overrides, *BARE, f"output_dir={tmp_path}")
    assert result.record.status == "untimed" and [size.name for size in result.module.sizes] == ["N"]
