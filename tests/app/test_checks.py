"""What an export checks, what `build` says it did not check, and what a search says when its tools fail."""

import logging
import platform
import sys

import pytest

import pipeline
from pipeline.app.config.compose import compose
from pipeline.database import SQLiteDatabase, TuningRecord
from pipeline.database.schedule_file import format_schedule_file, format_steps
from pipeline.lowering import lower
from pipeline.search.cost.models import make_model
from pipeline.search.sampling import points
from tests.support.command import command
from tests.support.planted import PlantedRunner, fault
from tests.support.records import CPU, gemm, record, split

GEMM = "op=gemm", "op.shape.M=12", "op.shape.N=20", "op.shape.K=18"
EXPORT = *GEMM, "mode=export", "export.path=gemm.so"
QUICK = "tracking=none", "report=false", "bench.peers=[]", "runner.retime_rounds=2"

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("source", ["file", "stale record"])
def test_a_wrong_kernel_is_not_exported(folder, monkeypatch, source):
    monkeypatch.setattr("pipeline.measure.LocalRunner", PlantedRunner)
    wrong = TuningRecord(fault("top_half"), gemm(), [1.0], pipeline.target(), version="0.1.0")
    (folder / "wrong.yaml").write_text(format_schedule_file(wrong))
    SQLiteDatabase("outputs/tuning.db").commit_tuning_record(wrong)
    done = command(*EXPORT, "schedule=wrong.yaml" if source == "file" else "schedule=best")
    assert done.status == 1 and "nothing was exported (wrong)" in done.err
    assert not list(folder.glob("gemm.*"))


def test_an_export_checks_a_kernel_unless_tuning_has(monkeypatch):
    assert "gemm agrees with the reference" in command(*EXPORT).out
    SQLiteDatabase("outputs/tuning.db").commit_tuning_record(record(4, 1.0, target=pipeline.target()))
    monkeypatch.delattr("pipeline.measure.open_runner")
    assert "1 kernel, during tuning" in command(*EXPORT).out


def test_an_export_for_another_machine_says_that_it_is_not_checked(folder):
    done = command(*EXPORT, "target=neoverse_n1" if platform.machine() == "x86_64" else "target=haswell")
    assert "1 kernel not checked" in done.err and "Checked" not in done.out


def test_build_says_what_was_not_checked(folder, caplog):
    caplog.set_level(logging.INFO, "pipeline")
    with pytest.warns(UserWarning, match="never measured or checked"):
        pipeline.build(*GEMM)
    here = pipeline.target()
    (folder / "mine.yaml").write_text(format_steps(record(4).trace))
    (folder / "tuned.yaml").write_text(format_schedule_file(record(4, 1.0, target=here)))
    (folder / "stale.yaml").write_text(format_schedule_file(record(4, 1.0, target=here, version="0.1.0")))
    for name in ("mine", "tuned", "stale"):
        pipeline.build(*GEMM, f"schedule={name}.yaml")
    unchecked, stale = caplog.records
    assert unchecked.levelname == "WARNING" and "(mine.yaml) has not been checked" in unchecked.message
    assert stale.levelname == "INFO" and "(stale.yaml) was checked under compiler 0.1.0" in stale.message


@pytest.fixture
def crashing(folder, monkeypatch):
    """A space of three points, on two of which the compiler crashes."""

    def lower_or_crash(op, steps, target):
        if steps[0].factors != (2,):
            raise KeyError("planted")
        return lower(op, steps, target)

    monkeypatch.setattr(points, "lower", lower_or_crash)
    monkeypatch.setattr(points, "_reported_crashes", set())
    (folder / "space.yaml").write_text(f"knobs: {{n: [2, 3, 4]}}\nsteps: {split('n')}")
    return *GEMM, *QUICK, "space=space.yaml"


@pytest.mark.filterwarnings("always:The compiler crashed")
def test_a_crash_of_the_compiler_is_shown_once_and_counted(crashing):
    done = command(*crashing)
    assert done.status == 0 and "1 trial; the compiler crashed on 2 candidates" in done.out
    assert done.err.count("Traceback") == 1 and "in lower_or_crash" in done.err and "- split:" in done.err


def test_a_crash_of_the_compiler_fails_a_test(crashing):
    with pytest.raises(RuntimeWarning, match="planted"):
        pipeline.lower(*crashing)


def test_a_broken_xgboost_is_reported_at_once_and_the_model_still_predicts(folder, monkeypatch):
    (folder / "xgboost/lib").mkdir(parents=True)
    (folder / "xgboost/lib/libxgboost.so").write_text("not a library")
    (folder / "xgboost/__init__.py").write_text("raise ValueError('Library not loaded: libomp.dylib')")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "xgboost", raising=False)
    with pytest.warns(UserWarning, match="libomp.dylib.*brew install libomp") as warned:
        model = make_model(compose([]).config.cost_model, CPU, 0)
        rows = [model.describe(lower(gemm().operator, record(n).trace, CPU), 1) for n in range(1, 13)]
        for row in rows:
            model.observe("gemm", row, 1.0)
        model.refit()
    assert len(warned) == 1 and len(set(model.predict("gemm", rows))) > 1
