"""The time of each stage, and the warning about a kernel far below the roofline."""

import json
from types import SimpleNamespace

import pytest

from pipeline import bench
from pipeline.app.tuning import profile
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.lowering.clocks import Nest, add_clocks
from pipeline.measure import Measurement
from pipeline.schedule.steps import CacheRead
from tests.support.command import command
from tests.support.recorded import AVX2

TWO_STAGES = """
shape: {M: 64, K: 512}
inputs: {A: [M, K]}
compute: |
  Heavy[i:M, j:M] = sum(A[i, k] * A[j, k] for k in range(K))
  Light[i:M] = Heavy[i, i] + 1
outputs: [Heavy, Light]
"""


@pytest.mark.parametrize("sizes", [(), ("op.dynamic.M=[32,64]",)])
def test_a_replay_measures_each_loop_nest(folder, sizes):
    (folder / "two.yaml").write_text(TWO_STAGES)
    done = command("op=./two.yaml", *sizes, "mode=replay", "schedule=naive", "runner.retime_rounds=1")
    heavy, light = (line.split() for line in done.out.partition("Stages")[2].splitlines())
    assert (heavy[-1], light[-1]) == ("Heavy", "Light")
    assert int(heavy[-2].rstrip("%")) >= 90  # it has 30,000 times the work


def test_a_nest_that_only_packs_an_input_is_named_after_the_copy():
    op = load_operator("gemm", shape={"M": 8, "N": 8, "K": 8})
    _, nests = add_clocks(lower(op, [CacheRead("C", "B")], AVX2), op)
    assert [nest.name for nest in nests] == ["B.packed", "C"]


def test_a_tuning_run_keeps_the_times_of_its_stages(folder):
    (folder / "two.yaml").write_text(TWO_STAGES)
    done = command("op=./two.yaml", "budget.trials=1", "tracking=none", "runner.retime_rounds=1")
    [run] = (path.parent for path in folder.glob("outputs/*/result.json"))
    result = json.loads((run / "result.json").read_text())
    assert sum(stage["seconds"] for stage in result["stages"]) == pytest.approx(result["seconds"])
    assert "Stages" in done.out and "Time of each stage" in (run / "report.html").read_text()
    assert "readcyclecounter" not in (run / "kernel.ll").read_text()


@pytest.mark.parametrize(
    ("name", "shape", "seconds", "warns"),
    [
        ("gemm", {"M": 512, "N": 512, "K": 512}, 0.1, True),
        ("gemm", {"M": 512, "N": 512, "K": 512}, 0.005, False),
        ("gemm", {"M": 8, "N": 8, "K": 8}, 0.001, False),
        ("softmax", {"M": 1024, "N": 1024}, 0.001, False),
        ("softmax", {"M": 1024, "N": 1024}, 0.02, True),
    ],
)
def test_only_a_kernel_far_below_the_roofline_is_warned_of(monkeypatch, name, shape, seconds, warns):
    monkeypatch.setattr(bench, "peaks", lambda target: bench.Peaks(100, 200))
    job = SimpleNamespace(operator=load_operator(name, shape=shape), target=AVX2)
    stages = [profile.StageTime(Nest("Y", vectorized=False, parallel=True), 1, seconds)]
    warning = profile.roofline_warning(job, Measurement("ok", seconds, (seconds,)), stages)
    assert ("no vectors" in warning) if warns else warning is None
