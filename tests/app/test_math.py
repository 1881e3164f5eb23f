"""`math=`: it is part of a record's key, and strict keys are the released ones."""

from dataclasses import replace

import pipeline
from pipeline.compiler import Compiler
from pipeline.database import ScheduleFolder, SQLiteDatabase, TuningRecord
from pipeline.database.schedule_file import format_schedule_file
from pipeline.database.targets import target_to_data

GEMM = ("op=gemm", "op.shape.M=8", "op.shape.N=8", "op.shape.K=8")


def test_strict_is_the_default_and_adds_nothing_to_what_is_stored():
    strict, fast = pipeline.target("target.threads=1"), pipeline.target("target.threads=1", "math=fast")
    assert strict.key.endswith("/1") and "math" not in target_to_data(strict)
    assert fast == replace(strict, math="fast") and fast.key != strict.key


def test_a_fast_winner_is_never_served_to_strict(folder):
    workload, strict, fast = pipeline.workload(*GEMM), pipeline.target(), pipeline.target("math=fast")
    database, schedules = SQLiteDatabase("tuning.db"), ScheduleFolder("schedules")
    for store in (database, schedules):
        store.commit_tuning_record(TuningRecord((), workload, [1e-6], fast))
        assert store.query_tuning_record(workload, fast).target == fast
    assert Compiler(strict, database, schedules).stored(workload.operator) is None
    assert database.hints(workload, strict, 4) == []
    database.close()


def test_fast_falls_back_on_the_strict_winner():
    workload, compiler = pipeline.workload(*GEMM), Compiler(pipeline.target("math=fast"))
    compiler.database.commit_tuning_record(TuningRecord((), workload, [1e-6], pipeline.target()))
    assert compiler.best(workload.operator).steps == ()


def test_a_schedule_file_keeps_its_math_unless_it_is_overridden(folder):
    record = TuningRecord((), pipeline.workload(*GEMM), [1e-6], pipeline.target("math=fast"))
    (folder / "best.yaml").write_text(format_schedule_file(record))
    assert pipeline.target("schedule=best.yaml").math == "fast"
    assert pipeline.target("schedule=best.yaml", "math=strict").math == "strict"
