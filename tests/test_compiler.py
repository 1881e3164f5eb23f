"""The compiler's entry point."""

import subprocess
import sys

import pytest

from pipeline.base.errors import ScheduleError
from pipeline.compiler import Compiler
from pipeline.database import MemoryDatabase, ScheduleFolder, TuningRecord
from tests.support.command import ROOT
from tests.support.records import CPU, gemm, record

ILLEGAL = [{"unroll": {"stage": "C", "loop": "gone"}}]
WITHOUT_HYDRA = """
import sys
import numpy as np
from pipeline.codegen.hardware.host import host_target
from pipeline.compiler import Compiler
from tests.support.records import gemm

compiler = Compiler(host_target(1))
choice = compiler.best(gemm().operator)
assert choice.untuned and choice.steps
assert (compiler.build(choice)(np.ones((12, 18), "f"), np.ones((18, 20), "f")) == 18).all()
assert not {"hydra", "omegaconf", "pipeline.app", "optuna", "mlflow"} & set(sys.modules)
"""


def test_it_builds_a_kernel_without_hydra():
    subprocess.run([sys.executable, "-c", WITHOUT_HYDRA], check=True, cwd=ROOT)


def test_the_folder_comes_before_the_database_and_is_no_evidence_of_a_check(tmp_path):
    compiler = Compiler(CPU, MemoryDatabase(), ScheduleFolder(tmp_path))
    renamed = gemm(12, "X Y Z", "a b c").operator
    for store, factor, checked in ((compiler.database, 4, True), (compiler.schedules, 5, False)):
        store.commit_tuning_record(record(factor, float(factor)))
        choice = compiler.best(renamed)
        assert (choice.steps[0].loop, choice.steps[0].factors, choice.untuned) == ("b", (factor,), False)
        assert compiler.is_checked(choice) == checked


def test_a_stale_winner_that_no_longer_lowers_is_skipped_with_a_warning():
    compiler = Compiler(CPU)
    compiler.database.commit_retiming(
        [TuningRecord(ILLEGAL, gemm(), [1.0], CPU, version="0.1.0"), record(4, 2.0)]
    )
    with pytest.warns(UserWarning, match="0.1.0 is skipped"):
        assert compiler.best(gemm().operator).steps == record(4).trace
    compiler.database.commit_retiming([TuningRecord(ILLEGAL, gemm(), [1.0], CPU)])
    with pytest.raises(ScheduleError, match="gone"):
        compiler.best(gemm().operator)
