"""`mode=db`, and the database as runs use it."""

import json
import resource
import shutil
import time
from dataclasses import replace

import pytest

import pipeline
from pipeline.database import MemoryDatabase, SQLiteDatabase, TuningRecord
from tests.support.command import command, start
from tests.support.planted import PlantedRunner, fault
from tests.support.records import CPU, factors, gemm, record, split
from tests.support.runs import audit, logged_trials

GEMM = "op=gemm", "op.shape.M=12", "op.shape.N=20", "op.shape.K=18"
QUICK = "tracking=none", "report=false", "bench.peers=[]", "cost_model=analytic", "runner.retime_seconds=0.05"


@pytest.fixture
def database(folder):
    database = SQLiteDatabase(folder / "outputs" / "tuning.db")
    database.commit_tuning_records(
        [record(2, 3e-3), record(3, 1e-3), record(4, 2e-3), record(5, status="crash")]
    )
    database.commit_retiming([record(3, 2.5e-3), record(4, 2.25e-3)])
    database.commit_tuning_record(record(6, 1.0, workload=gemm(13), version="0.0.1"))
    return database


def test_list(database):
    lines = [" ".join(line.split()) for line in command("mode=db").out.splitlines()]
    assert "outputs/tuning.db: 5 records" in lines
    assert any("M=12" in line and "haswell, 2 threads) 4 1 2.25 ms" in line for line in lines)
    assert any("M=13" in line and "stale" in line for line in lines)
    assert "M=13" not in command("mode=db", *GEMM).out
    assert ["M=13" in command("mode=db", f"op={name}").out for name in ("gemm", "softmax")] == [True, False]


@pytest.mark.parametrize("action", ["list", "validate", "prune"])
def test_without_a_database_nothing_is_created(folder, action):
    assert command("mode=db", f"db.action={action}").status == 0 and not list(folder.iterdir())


def test_export_and_merge(database, folder):
    assert command("mode=db", "db.action=export", "db.file=all.jsonl").status == 0
    (folder / "all.jsonl").write_text("{damaged\n" + (folder / "all.jsonl").read_text())
    merge = "mode=db", "db.action=merge", "output_dir=other"
    first = command(*merge, "db.file=all.jsonl")
    assert first.status == 0 and "5 new records" in first.out and "all.jsonl, line 1:" in first.err
    assert "0 new records" in command(*merge, "db.file=all.jsonl").out
    assert "0 new records" in command(*merge, "db.file=outputs/tuning.db").out
    assert SQLiteDatabase("other/tuning.db").get_all_tuning_records() == database.get_all_tuning_records()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["db.action=merge"], "db.file"),
        (["db.action=merge", "db.file=missing.jsonl"], "missing.jsonl"),
        (["db.action=merge", "db.file=notes.txt"], "notes.txt, line 1"),
        (["db.action=export", "db.file=outputs/tuning.db"], "JSON Lines"),
        (["db.action=export", "output_dir=elsewhere"], "elsewhere/tuning.db"),
        (["db.action=prun"], "Did you mean 'prune'"),
        (["db.action=prune", "db.keep=0"], "db.keep"),
        (["db.action=prune", "db.keep=1", "op.shape.M=13"], "No operator is named"),
        (["database=none"], "database=none"),
    ],
)
def test_wrong_input_exits_2_and_loses_nothing(database, folder, arguments, message):
    (folder / "notes.txt").write_text("hello")
    finished = command("mode=db", *arguments)
    assert finished.status == 2 and message in finished.err and len(database) == 5


def test_prune_keeps_the_best_of_each_workload(database):
    assert "Removed 1 record" in command("mode=db", "db.action=prune", *GEMM).out
    assert factors(database.get_top_k(gemm(), CPU, 9)) == [4, 3, 2]
    command("mode=db", "db.action=prune", "db.keep=1")
    assert factors(database.get_all_tuning_records()) == [4, 6]


def test_prune_for_a_suite_leaves_other_workloads_alone(database, folder):
    for size, left in ((13, 5), (12, 2)):
        (folder / "mine.yaml").write_text(f"workloads: [{{op: gemm, shape: {{M: {size}, N: 20, K: 18}}}}]")
        command("mode=db", "db.action=prune", "db.keep=1", "suite=mine.yaml")
        assert len(database) == left


def test_validate_refreshes_what_is_right_and_retires_what_is_not(database):
    here = pipeline.target("target.threads=1")
    illegal = TuningRecord([{"unroll": {"stage": "C", "loop": "gone"}}], gemm(14), [1.0], here)
    elsewhere = record(4, 1.0, target=replace(here, chip="another"))
    database.commit_tuning_records([record(4, 9.0, target=here, version="0.0.1"), illegal, elsewhere])
    finished = command("mode=db", "db.action=validate", *QUICK)
    assert finished.status == 1 and "1 of 2 records failed" in finished.err and "skipped" in finished.out
    best = database.query_tuning_record(gemm(), here)
    assert best.retimed and not best.stale and best.seconds < 9.0
    assert database.query_tuning_record(gemm(14), here) is None


def test_validate_retires_a_kernel_that_is_wrong(folder, monkeypatch):
    database = SQLiteDatabase("outputs/tuning.db")
    database.commit_tuning_record(TuningRecord(fault("top_half"), gemm(), [1.0], pipeline.target()))
    monkeypatch.setattr("pipeline.measure.LocalRunner", PlantedRunner)
    finished = command("mode=db", "db.action=validate", *QUICK)
    assert finished.status == 1 and "wrong" in finished.out
    assert database.query_tuning_record(gemm(), pipeline.target()) is None


def test_a_run_refuses_a_file_that_is_no_database(folder):
    (folder / "outputs").mkdir()
    (path := folder / "outputs" / "tuning.db").write_text("my notes " * 99)
    finished = command(*GEMM, *QUICK, "budget.trials=1")
    assert finished.status == 2 and "tuning.db" in finished.err and path.read_text() == "my notes " * 99


def test_a_run_uses_the_current_database_and_measures_a_hint_again(folder):
    with MemoryDatabase() as database:
        database.commit_tuning_record(record(7, 1e-9, target=replace(CPU, chip="another")))
        result = pipeline.tune(*GEMM, *QUICK, "budget.trials=3")
    history = database.history(gemm(), pipeline.target())
    assert any(r.trace == record(7).trace and r.seconds > 1e-9 for r in history)
    assert database.query_tuning_record(gemm(), pipeline.target()) == result.record
    assert not (folder / "outputs" / "tuning.db").exists()


def test_after_kills_nothing_is_lost_and_no_candidate_is_tried_twice(folder):
    run, outputs = (*GEMM, *QUICK), folder / "outputs"
    for trials in (3, 7):
        process = start(*run, "budget.trials=50")
        while len(logged_trials(outputs)) < trials and process.poll() is None:
            time.sleep(0.02)
        process.kill()
        process.communicate()
    before, lost, _ = audit(outputs)
    assert before >= 7 and not lost
    assert command(*run, "budget.trials=4").status == 0
    assert audit(outputs) == (before + 4, 0, 0)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("killed", [False, True])
def test_list_works_on_a_full_disk(database, folder, killed):
    """After a kill, the records are in the write-ahead log, whose index a full disk has no room for."""
    if not killed:
        database.close()
    shutil.copytree(folder / "outputs", folder / "full", ignore=shutil.ignore_patterns("*-shm"))
    process = start("mode=db", "output_dir=full")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))  # long before its imports are done
    out, err = process.communicate()
    assert (process.returncode, err) == (0, "") and "5 records" in out
    assert len(SQLiteDatabase(folder / "full/tuning.db")) == 5


def test_a_run_repeats_no_stale_time_but_retries_a_stale_failure(folder):
    (folder / "space.yaml").write_text(f"knobs: {{n: [2, 3, 4]}}\nsteps: {split('n')}")
    stale = {"target": pipeline.target(), "version": "0.1.0"}
    with MemoryDatabase() as database:
        database.commit_tuning_records([record(2, 1.0, **stale), record(3, status="wrong", **stale)])
        result = pipeline.tune(*GEMM, *QUICK, "space=space.yaml")
    trials = map(json.loads, (result.run_dir / "trials.jsonl").read_text().splitlines())
    assert sorted(trial["knobs"]["n"] for trial in trials) == [3, 4] and not result.record.stale
