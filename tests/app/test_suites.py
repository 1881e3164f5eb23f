"""Suites, models and benchmarks, as a user types them."""

import json
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

import pipeline
from pipeline.runtime import load_module
from tests.support.command import command
from tests.support.onnx_models import save_model

SUITE = """workloads:
  - {name: product, op: gemm, shape: {M: 8, N: 16, K: 12}, count: 2}
  - {name: again, op: gemm, shape: {M: 8, N: 16, K: 12}, count: 3}
  - {name: odd, op: {inputs: {X: [9]}, compute: "Y[i:9] = X[8 - i] * 3", outputs: [Y]}}
"""
UNCHECKABLE = '  - {name: hopeless, op: {dtype: int32, inputs: {X: [9]}, compute: "Y[i:9] = 1 // (X[i] - X[i])", outputs: [Y]}}\n'  # noqa: E501
QUICK = ["report=false", "runner.retime_rounds=1", "search.round_trials=2", "cost_model=analytic"]
BRIEF = ["mode=bench", "bench.seconds=0.02", "bench.rounds=2", "bench.peers=[numpy]"]


def test_a_suite_is_tuned_benchmarked_and_exported(folder):
    Path("mine.yaml").write_text(SUITE + UNCHECKABLE)
    tuned = command("suite=mine.yaml", "budget.trials=5", "hydra.run.dir=run", *QUICK)
    assert tuned.status == 2 and "1 of 3 workloads failed:\n  hopeless: " in tuned.err
    assert all(
        word in tuned.out for word in ("Layer", "Count", "Share", "100.0%", "stands for the equal again")
    )
    result = json.loads(Path("run/result.json").read_text())
    product, odd, hopeless = result["workloads"]
    assert (product["count"], result["trials"], hopeless["seconds"]) == (5, 5, None)
    assert result["seconds"] == pytest.approx(5 * product["seconds"] + odd["seconds"])
    assert len(list(Path("run/schedules").iterdir())) == 2 and Path("run/odd/best.yaml").exists()

    client = MlflowClient(f"sqlite:///{folder}/outputs/mlflow.db")
    parent = client.get_run(result["mlflow_run_id"])
    children = client.search_runs(
        [parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
    )
    assert parent.data.metrics["seconds"] == result["seconds"]
    assert {run.data.tags["op"]: run.info.status for run in children} == {
        "product": "FINISHED", "odd": "FINISHED", "hopeless": "FAILED",
    }  # fmt: skip

    timed = command("suite=run/suite.yaml", "bench.constants=true", "hydra.run.dir=timed", *BRIEF)
    assert timed.status == 1 and "Not timed: hopeless" in timed.err
    assert "odd: no library is known" in timed.out and "Weighted total of 1 row" in timed.out
    product, odd, _ = json.loads(Path("timed/bench.json").read_text())["rows"]
    assert product["tuned"] and product["constant_weights"]["constants"] == ["B"] and not odd["peers"]
    assert product["ratio"]["value"] == pytest.approx(
        product["peers"]["NumPy"]["seconds"] / product["seconds"]
    )
    assert "| product | 5 |" in Path("timed/bench.md").read_text()

    Path("mine.yaml").write_text(SUITE)
    exported = command(
        "suite=mine.yaml", "mode=export", "database=none", "schedules=run/schedules", "export.path=lib"
    )
    assert (exported.status, exported.err) == (0, "")
    library, a, b = load_module("lib/mine.so"), np.ones((8, 12), "f"), np.full((12, 16), 2, "f")
    assert (library["product"](a, b) == 24).all()
    assert library["odd"](np.arange(9, dtype="f")).tolist() == list(range(24, -1, -3))


def test_a_model_is_listed_and_tuned(folder):
    save_model("net.onnx", "float[n,7] x", "p = MatMul(x, w) r = Relu(p) y = Neg(r)", {"w": (7, 5)})
    refused = command("model=net.onnx")
    assert refused.status == 2 and "onnx.dims.n=SIZE" in refused.err and not Path("outputs").exists()
    listed = command("model=net.onnx", "onnx.dims.n=3", "mode=show", "hydra.run.dir=run")
    assert "Not covered: 1 Neg." in listed.out and "matmul_relu_3x5x7" in listed.out

    result = pipeline.tune("model=net.onnx", "onnx.dims.n=3", "budget.trials=1", "tracking=none", *QUICK)
    x, w = np.ones((3, 7), "f"), np.tile(np.arange(-2, 3, dtype="f"), (7, 1))
    for library in (result.module, pipeline.build("suite=run/suite.yaml")):
        assert library["matmul_relu_3x5x7"].bind(B=w)(x).tolist() == [[0, 0, 0, 7, 14]] * 3


def test_one_untuned_workload_says_so(folder):
    timed = command("op=softmax", "op.shape.M=4", "op.shape.N=9", *BRIEF)
    assert timed.status == 0 and "Untuned: 1 row" in timed.out and "Measured peaks" in timed.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["suite=resnet5"], "Did you mean 'resnet50'"),
        (["suite=core", "op=gemm"], "Give one of them"),
        (["suite=core", "op.shape.M=3"], "change one operator"),
        (["suite=core", "mode=replay"], "takes one workload"),
        (["suite=core", "mode=export", "schedule=best.yaml"], "schedules=DIR"),
        (["model=missing.onnx"], "no such file"),
        (["op=gemm", "onnx.dims.n=1"], "add model="),
        (["op=gemm", "mode=bench", "bench.rounds=0"], "bench.rounds"),
        (["op=gemm", "mode=bench", "bench.peers=[pytorch]"], "Did you mean 'torch'"),
    ],
)
def test_wrong_input_is_named(folder, arguments, message):
    finished = command(*arguments)
    assert finished.status == 2 and message in finished.err
