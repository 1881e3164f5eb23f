"""A winner of another thread count or of a compatible chip is used in place of the untuned pick."""

from dataclasses import replace

import pytest

import pipeline
from pipeline.compiler import Compiler
from pipeline.database import MemoryDatabase, ScheduleFolder, TuningRecord
from pipeline.schedule.steps import Parallel

GEMM = ["op=gemm", "op.shape.M=192", "op.shape.N=192", "op.shape.K=192"]


@pytest.fixture(scope="module")
def tuned():
    target, workload = pipeline.target("target=haswell", "target.threads=1"), pipeline.workload(*GEMM)
    return TuningRecord(Compiler(target).untuned(workload.operator).steps, workload, [1e-3], target)


def test_a_one_thread_winner_in_a_folder_is_given_parallel_loops(tuned, tmp_path):
    (folder := ScheduleFolder(tmp_path)).put(tuned)
    with pytest.warns(UserWarning, match="1 thread.*4 threads"):
        choice = Compiler(replace(tuned.target, threads=4), schedules=folder).best(tuned.workload.operator)
    assert choice.steps[:-1] == tuned.trace and isinstance(choice.steps[-1], Parallel)


def test_only_a_chip_with_the_same_registers_borrows_from_the_database(tuned):
    op, database = tuned.workload.operator, MemoryDatabase()
    database.commit_tuning_record(tuned)
    with pytest.warns(UserWarning, match="haswell.*znver2"):
        assert Compiler(replace(tuned.target, chip="znver2"), database).stored(op).steps == tuned.trace
    assert Compiler(pipeline.target("target=skylake_avx512", "target.threads=1"), database).stored(op) is None


def test_strict_math_borrows_no_fast_winner(tuned, tmp_path):
    fast = TuningRecord(tuned.trace, tuned.workload, [1e-3], replace(tuned.target, math="fast"))
    (folder := ScheduleFolder(tmp_path)).put(fast)
    assert Compiler(tuned.target, schedules=folder).stored(tuned.workload.operator) is None
