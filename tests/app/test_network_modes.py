"""`network=` in every mode, as a user types it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

import pipeline
from pipeline.app.network import loaded
from pipeline.database import MemoryDatabase
from pipeline.runtime import load_module
from tests.support.command import command
from tests.support.cross import need

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore:.*untuned")

HEADER = '<ir_version: 10, opset_import: ["": 21]>'
MLP = """
    mlp (float[batch, 64] x) => (float[batch, 16] y) {
        ["<first>"] hidden = MatMul(x, w1)
        [activation] positive = Relu(hidden)
        [second] y = MatMul(positive, w2)
    }
"""
RNG = np.random.default_rng(0)
WEIGHTS = {"w1": RNG.standard_normal((64, 128), "float32"), "w2": RNG.standard_normal((128, 16), "float32")}
X = RNG.standard_normal((3, 64), "float32")
RANGED, FIXED = ("network=mlp.onnx", "onnx.dims.batch=[2,4]"), ("network=mlp.onnx", "onnx.dims.batch=3")
QUICK = ("runner.retime_rounds=1", "runner.builders=1", "cost_model=analytic", "target.threads=1")
UNTRACKED = (*QUICK, "tracking=none", "report=false")


def save(text=MLP, weights=WEIGHTS, path="mlp.onnx"):
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, path)


def succeed(*arguments):
    done = command(*arguments)
    assert done.status == 0, done.err
    return done


def assert_computes(net):
    np.testing.assert_allclose(net(X), np.maximum(X @ WEIGHTS["w1"], 0) @ WEIGHTS["w2"], atol=1e-3)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A folder with a model, its database, and the results of tuning it in `run`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("tuned"))
        save()
        done = succeed(*RANGED, *QUICK, "budget.trials=5", "runner.cache=cold", "hydra.run.dir=run")
    return folder, done


@pytest.fixture
def project(tuned, folder):
    """A copy of that folder, as after a clone."""
    shutil.copytree(tuned[0], folder, dirs_exist_ok=True)
    return folder


def test_tuning_shares_the_budget_then_checks_and_times_the_network(tuned):
    folder, done = tuned
    assert "agrees with the reference" in done.out and "times the untuned speed" in done.out
    result = json.loads((folder / "run/result.json").read_text())
    assert result["checked"] and result["cache"] == "cold"
    assert result["trials"] == sum(kernel["trials"] for kernel in result["kernels"]) == 5
    assert sum(kernel["share"] for kernel in result["kernels"]) == pytest.approx(1)
    assert [each["sizes"]["batch"] for each in result["sizes"]] == [4, 3, 2]
    report = (folder / "run/report.html").read_text()
    assert "&lt;first&gt;" in report and "<first>" not in report and "Share" in report

    client = MlflowClient(f"sqlite:///{folder}/outputs/mlflow.db")
    parent = client.get_run(result["mlflow_run_id"])
    children = client.search_runs(
        [parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
    )
    assert parent.data.metrics["seconds"] == result["seconds"]
    assert [run.info.status for run in (parent, *children)] == ["FINISHED"] * 3


def test_network_yaml_rebuilds_the_same_kernels_without_the_database(project):
    from_database = pipeline.build(*RANGED, "target.threads=1")
    shutil.rmtree("outputs")
    for source in ("run/network.yaml", "run"):
        rebuilt = pipeline.build(f"network={source}")
        assert rebuilt.get_source() == from_database.get_source()
    assert_computes(rebuilt)

    [schedule, _] = Path("run/schedules").iterdir()
    schedule.write_text(schedule.read_text().partition("\nsteps:")[0] + "\nsteps: []\n")
    edited = pipeline.build("network=run")
    assert edited.get_source() != rebuilt.get_source()
    assert_computes(edited)
    schedule.unlink()
    lost = command("network=run", "mode=show")
    assert lost.status == 2 and schedule.name in lost.err


def test_a_copied_run_finds_its_model_and_other_dimensions_are_warned_of(project):
    shutil.copytree("run", "winners/deep/mlp")
    shown = succeed("network=winners/deep/mlp/network.yaml", "mode=show")
    assert "<first>, activation" in shown.out and "winners/deep/mlp/schedules" in shown.out and not shown.err
    assert "has no schedule for 2 of 2 kernels" in succeed("network=run", "mode=show", FIXED[1]).err


def test_replay_features_and_db(project):
    replayed = succeed("network=run/network.yaml", "mode=replay", "against=untuned", "runner.retime_rounds=1")
    assert all(text in replayed.out for text in ("agrees with the reference", "speed of untuned", "Share"))
    assert succeed("network=run", "mode=features").out.count("Per loop (itervar)") == 2
    assert "0 records" not in succeed("network=run", "mode=db").out
    assert "0 records" in succeed(*FIXED, "mode=db").out


def test_export_checks_the_network_and_writes_nothing_if_it_is_wrong(project, monkeypatch):
    need("cc")
    exported = succeed("network=run/network.yaml", "mode=export", "export.path=lib/net.so")
    assert "agrees with the reference" in exported.out and Path("lib/net.h").exists()
    assert_computes(load_module("lib/net.so"))

    optimized_graph = loaded.optimized_graph
    save(weights=WEIGHTS | {"w2": WEIGHTS["w2"] * np.float32(1.002)}, path="other.onnx")
    monkeypatch.setattr(loaded, "optimized_graph", lambda _, *rest: optimized_graph("other.onnx", *rest))
    wrong = command("network=run", "mode=export", "export.path=wrong.so")
    assert wrong.status == 1 and "failed its check" in wrong.err and not Path("wrong.so").exists()


def test_bench_runs_the_whole_network_beside_onnx_runtime(folder):
    pytest.importorskip("onnxruntime")
    save()
    brief = ("mode=bench", "bench.seconds=0.02", "bench.rounds=2", "bench.peers=[onnxruntime]")
    assert "untuned" in succeed(*FIXED, *brief, "hydra.run.dir=run").err
    [row] = json.loads(Path("run/bench.json").read_text())["rows"]
    assert row["peers"]["ONNX Runtime"]["difference"] < 1e-5 and row["ratio"]["value"] > 0


def test_a_winner_that_loses_inside_the_network_is_not_kept(folder, monkeypatch):
    """The search is made to return the naive schedule, which is many times slower than the untuned pick."""
    save()

    def naive_wins(tasks, target, settings, database, runner):
        for task in tasks:
            record = pipeline.database.TuningRecord((), pipeline.database.Workload(task.op), [1e-9], target)
            [record] = database.commit_retiming([record])
            winner = pipeline.search.Finalist((), {}, pipeline.measure.Measurement("ok", 1e-9), record)
            yield pipeline.search.Outcome(winner, (winner,), (), {}, "trials", None)

    monkeypatch.setattr(pipeline.search, "tune_suite", naive_wins)
    untuned = pipeline.build(*FIXED, *QUICK)
    with MemoryDatabase():
        result = pipeline.tune(*FIXED, *UNTRACKED, "runner.retime_rounds=5", "schedules=shared")
        assert pipeline.build(*FIXED, *QUICK).get_source() == untuned.get_source()
    assert result.module.get_source() == untuned.get_source() and result.seconds == result.untuned_seconds
    assert pipeline.build(*FIXED, *QUICK, "schedules=shared").get_source() == untuned.get_source()
    assert json.loads((result.run_dir / "result.json").read_text())["cache"] == "warm"


@pytest.mark.parametrize("mode", ["tune", "show", "export"])
def test_a_model_that_cannot_be_compiled_or_is_damaged_is_wrong_input(folder, mode):
    text = "bad (float[4] x) => (int64[1, n] y, float[m] z) { [where] y = NonZero(x) [once] z = Unique(x) }"
    save(text, {})
    refused = command("network=mlp.onnx", f"mode={mode}", *UNTRACKED)
    assert refused.status == 2 and "'where'" in refused.err and "'once'" in refused.err
    save()
    Path("mlp.onnx").write_bytes(Path("mlp.onnx").read_bytes()[:1000])
    damaged = command(*FIXED, f"mode={mode}", *UNTRACKED)
    assert damaged.status == 2 and "damaged" in damaged.err and not Path("outputs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: absent.onnx", "no file at absent.onnx"),
        ("model: mlp.onnx\ndim: {batch: 2}", "Did you mean 'dims'"),
        ("model: mlp.onnx\nformat_version: 2", "Upgrade"),
        ("steps: []", "Write schedule="),
    ],
)
def test_a_wrong_network_file_names_the_cause(folder, text, message):
    save()
    Path("network.yaml").write_text(text)
    done = command("network=network.yaml", "mode=show")
    assert done.status == 2 and message in done.err


def test_functions_of_one_kernel_refuse_a_network(folder):
    for function in (pipeline.lower, pipeline.workload):
        with pytest.raises(pipeline.ConfigError, match="many kernels"):
            function(*FIXED)


def test_ctrl_c_leaves_a_network_file_that_builds(folder, monkeypatch):
    def interrupt(self, trial):
        raise KeyboardInterrupt

    save()
    monkeypatch.setattr("pipeline.app.tuning.trial_log.TrialLog.on_trial", interrupt)
    assert command(*FIXED, *UNTRACKED, "hydra.run.dir=run").status == 130
    assert_computes(pipeline.build("network=run"))
