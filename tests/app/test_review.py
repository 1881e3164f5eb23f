"""Winners in version control: their names, the timing that replaced one, and `mode=review`."""

import pytest
import yaml

import pipeline
from pipeline import search
from pipeline.database import ScheduleFolder, TuningRecord
from pipeline.measure import Measurement
from pipeline.measure.local import LocalRunner
from tests.support.command import command

GEMM = ["op=gemm", "op.shape.M=4", "op.shape.N=16", "op.shape.K=8"]
SPLIT = [{"split": {"stage": "C", "loop": "j", "factors": [8], "into": ["j0", "j1"]}}]
REVIEW = ["mode=review", "schedules=new", "against=old", "runner.retime_rounds=1"]

pytestmark = pytest.mark.usefixtures("folder")


def record(steps, *overrides):
    return TuningRecord(steps, pipeline.workload(*GEMM), [1e-6], pipeline.target(*overrides))


def test_a_name_shows_the_shape_and_a_replacement_keeps_the_name_and_the_paired_times():
    winners = ScheduleFolder("winners")
    path = winners.put(record([]))
    assert path.name.startswith("gemm-M4_N16_K8-")
    released_name = path.rename(path.with_name(path.name.replace("-M4_N16_K8", "")))
    assert winners.offer(record(SPLIT), lambda _: (3e-6, 2e-6)) == released_name
    assert yaml.safe_load(released_name.read_text())["replaced"] == {"old_seconds": 3e-6, "new_seconds": 2e-6}
    assert [each.trace for each in winners.get_all_tuning_records()] == [record(SPLIT).trace]


@pytest.fixture
def changed():
    ScheduleFolder("old").put(record([]))
    return ScheduleFolder("new").put(record(SPLIT))


@pytest.mark.parametrize(("times", "status", "cell"), [([2, 2, 1], 0, "1.00x"), ([2, 2, 2], 1, "0.50x")])
def test_only_a_slowdown_that_repeats_fails(changed, monkeypatch, times, status, cell):
    times = iter(times)
    monkeypatch.setattr(search, "compare_over_range", lambda *_: [next(times), 1])
    done = command(*REVIEW)
    assert done.status == status, done.err
    assert done.out.startswith("| Schedule |") and f"| previous | {cell} |" in done.out


def test_a_wrong_kernel_an_illegal_step_and_a_damaged_file_each_fail(changed, monkeypatch):
    monkeypatch.setattr(LocalRunner, "compare", lambda *_: [Measurement("wrong", error="C[0, 0] differs")])
    changed.with_name("illegal.yaml").write_text(changed.read_text().replace("loop: j", "loop: q"))
    changed.with_name("conflict.yaml").write_text("<<<<<<< HEAD\n" + changed.read_text())
    done = command(*REVIEW)
    assert done.status == 1 and done.out.count("FAILED") == 3 and "differs" in done.out


@pytest.mark.parametrize("arguments", [[], ["schedules=nowhere"], ["schedules=new", "against=nowhere"]])
def test_a_missing_folder_does_not_pass(changed, arguments):
    assert command("mode=review", *arguments).status == 2
