"""The behaviour that all databases share, including a store that a user implements."""

import threading
from dataclasses import replace

import pytest

from pipeline.database import Database, MemoryDatabase, SQLiteDatabase, TuningRecord, Workload
from pipeline.database.survey import survey
from pipeline.schedule import apply_steps
from tests.support.records import ABSENT_CUDA, CPU, CUDA, factors, gemm, record

OTHER_TARGETS = [
    replace(CPU, threads=1),
    replace(CPU, cpu=replace(CPU.cpu, features="+avx")),
    replace(CPU, chip="znver3"),
    CUDA,
]


class UsersDatabase(Database):
    def __init__(self):
        self.workloads, self.rows = {}, []

    def has_workload(self, workload):
        return workload.shash in self.workloads

    def commit_workload(self, workload):
        self.workloads.setdefault(workload.shash, workload.as_json())
        return workload

    def commit_tuning_record(self, record):
        self.rows.append((record.as_json(), record.workload.as_json()))

    def get_all_tuning_records(self):
        return [TuningRecord.from_json(row, Workload.from_json(workload)) for row, workload in self.rows]


@pytest.fixture(params=["memory", "sqlite", "user"])
def db(request, tmp_path):
    kinds = {
        "memory": MemoryDatabase,
        "sqlite": lambda: SQLiteDatabase(tmp_path / "t.db"),
        "user": UsersDatabase,
    }
    return kinds[request.param]()


def top(db, k=9):
    return factors(db.get_top_k(gemm(), CPU, k))


def test_an_empty_database_misses(db):
    assert db and len(db) == 0 and not db.has_workload(gemm())
    for query in (db.query_tuning_record, db.query_schedule, db.query_ir_module):
        assert query(gemm(), CPU) is None
    assert db.commit_workload(gemm()) == gemm()
    assert db.has_workload(gemm(12, "X Y Z")) and not db.has_workload(gemm(13)) and len(db) == 0


def test_only_timed_records_are_ranked(db):
    records = [
        record(2, 3.0),
        record(3),
        record(4, 1.0, 1.5),
        record(5, status="crash", error="SIGSEGV"),
        record(4, 2.0),
    ]
    records += [record(6, 0.1, status="wrong"), record(7, 0.1, 0.1, 9.0)]
    db.commit_tuning_records(records)
    assert (top(db), top(db, 1), top(db, 0)) == ([4, 4, 2, 7], [4], [])
    assert db.get_all_tuning_records() == db.history(gemm(), CPU) == records and len(db) == 7
    with pytest.raises(ValueError, match="negative"):
        top(db, -1)


def test_many_records_are_ranked_whole(db):
    db.commit_tuning_records([record(n, 100.0 - n) for n in range(1, 41)])
    assert top(db, 99) == list(range(40, 0, -1))


def test_the_queries_answer_in_the_names_that_they_are_asked_with(db):
    db.commit_tuning_record(record(4, 1.0))
    renamed = gemm(12, "X Y Z", "a b c")
    found = db.query_tuning_record(renamed, CPU)
    assert (found.trace[0].stage, found.trace[0].loop, found.run_secs) == ("Z", "b", [1.0])
    assert db.query_schedule(renamed, CPU) == apply_steps(renamed.operator, found.trace)
    assert "b1" in str(db.query_ir_module(renamed, CPU))
    assert db.knows(renamed, CPU, found.trace) and not db.knows(gemm(), CPU, record(5).trace)


def test_the_winner_of_the_retiming_beats_a_lucky_trial(db):
    db.commit_tuning_records([record(2, 1.0), record(3, 1.2), record(4, 1.3)])
    db.commit_retiming([record(2, 2.0), record(3, 1.5, 1.5, 9.0)])
    assert top(db) == [3, 2, 4]


def test_the_latest_retiming_beats_one_from_a_quieter_day(db, monkeypatch):
    db.commit_retiming([record(2, 1.0), record(3, 1.1)])
    monkeypatch.setattr("time.time", lambda: 5.0)
    db.commit_retiming([record(2, 1.5), record(4, 1.4)])
    assert top(db) == [4, 2, 3]
    pruned = MemoryDatabase()
    pruned.commit_tuning_records(survey(db.get_all_tuning_records())[0].best(9))
    assert top(pruned) == [4, 2, 3]


def test_a_shipped_store_holds_one_record_a_trial(db):
    db.commit_tuning_records([record(2, 1.0), record(2, 1.1), record(3, 1.2), record(2, 1.0, target=CUDA)])
    for seconds in (2.0, 3.0):
        db.commit_retiming([record(2, seconds), record(3, seconds + 1)])
    db.commit_retiming([record(2, target=ABSENT_CUDA)])
    assert [r.seconds for r in db.get_top_k(gemm(), CPU, 9)] == [3.0, 4.0]
    if not isinstance(db, UsersDatabase):
        assert [r.seconds for r in db.get_all_tuning_records()] == [1.1, 1.0, 3.0, 4.0, None]


def test_a_slower_retiming_that_left_the_winner_out_does_not_replace_it(db):
    db.commit_retiming([record(2, 1.0)])
    db.commit_retiming([record(3, 5.0)])
    assert top(db) == [2, 3]
    db.commit_retiming([record(4, 0.5)])
    assert top(db, 1) == [4]


def test_a_winner_that_fails_later_is_no_longer_best(db):
    db.commit_tuning_records([record(2, 1.0), record(4, 1.0)])
    db.commit_retiming([record(2, 1.1), record(3, 1.2)])
    db.commit_retiming([record(2, status="wrong")])
    assert top(db) == [3, 4]


@pytest.mark.parametrize("other", OTHER_TARGETS)
def test_another_targets_record_is_only_a_hint(db, other):
    db.commit_tuning_record(record(4, 1.0, target=other))
    assert db.query_tuning_record(gemm(), CPU) is None and not db.knows(gemm(), CPU, record(4).trace)
    assert (db.history(gemm(), CPU), factors(db.hints(gemm(), CPU, 3))) == ([], [4])


def test_hints_come_from_the_nearest_target_first_and_once_each(db):
    for factor, target in enumerate(OTHER_TARGETS, 2):
        db.commit_tuning_records([record(factor, 1.0, target=target), record(9, 2.0, target=target)])
    assert factors(db.hints(gemm(), CPU, 9)) == [2, 3, 4, 5, 9]


def test_another_versions_record_replays_and_is_stale(db):
    db.commit_tuning_records([record(2, 1.0, version="0.0.1"), record(3, 1.1, version="0.0.1")])
    assert db.query_tuning_record(gemm(), CPU).stale and db.query_ir_module(gemm(), CPU)
    assert (db.history(gemm(), CPU), factors(db.hints(gemm(), CPU, 9))) == ([], [2, 3])
    db.commit_tuning_records([record(4, 5.0), record(2, status="wrong")])
    assert top(db) == [4, 3]


def test_an_untimed_pick_serves_only_while_the_device_is_absent(db):
    db.commit_tuning_record(record(2, target=ABSENT_CUDA))
    assert db.query_tuning_record(gemm(), ABSENT_CUDA) is None
    db.commit_retiming([record(3, target=ABSENT_CUDA)])
    assert factors([db.query_tuning_record(gemm(), ABSENT_CUDA)]) == [3]
    assert db.query_tuning_record(gemm(), CUDA) is None and not db.get_top_k(gemm(), ABSENT_CUDA, 1)
    db.commit_tuning_record(record(3, 1.0, target=CUDA))
    assert db.query_tuning_record(gemm(), ABSENT_CUDA).seconds == 1.0


def test_a_limited_history_keeps_the_best(db):
    db.commit_tuning_records([record(n, float(n)) for n in range(1, 61)])
    limited = factors(db.history(gemm(), CPU, 5))
    assert limited[0] == 1 and limited[-5:] == [56, 57, 58, 59, 60] and len(limited) < 60


def test_experience_holds_each_recent_workloads_best(db):
    for m in (13, 14):
        db.commit_tuning_records([record(n, float(n), workload=gemm(m)) for n in range(1, 41)])
    db.commit_tuning_records([record(2, workload=gemm(14), status="crash"), record(2, 1.0, target=CUDA)])
    found = db.experience(CPU, 64)
    assert [r.workload for r in found if r.seconds == 1.0] == [gemm(14), gemm(13)]
    assert len(found) == 64 and all(r.seconds for r in found)


def test_with_nests_and_is_per_thread():
    seen = []
    with MemoryDatabase() as outer:
        with pytest.raises(KeyError), MemoryDatabase() as inner:
            assert Database.current() is inner
            raise KeyError
        thread = threading.Thread(target=lambda: seen.append(Database.current()))
        thread.start()
        thread.join()
        assert Database.current() is outer
    assert seen == [None] and Database.current() is None


RELEASED = "0.1.0"


def store_a_released_run(db):
    db.commit_tuning_records([record(5, 1.5, version=RELEASED), record(6, status="wrong", version=RELEASED)])
    db.commit_retiming([record(2, 2.0, version=RELEASED), record(3, 2.1, version=RELEASED)])


@pytest.mark.parametrize("version", [RELEASED, "0.1.0+0123456789ab", "0.0.1"])
def test_a_stale_winner_stays_best_until_it_loses_a_retiming(db, version):
    db.commit_retiming([record(2, 2.0, version=version), record(3, 2.1, version=version)])
    db.commit_tuning_records([record(4, 1.0), record(2, 9.0), record(2, status="timeout")])
    assert top(db) == [2, 3, 4] and db.query_tuning_record(gemm(), CPU).stale
    assert factors(survey(db.get_all_tuning_records())[0].best(1)) == [2]
    db.commit_retiming([record(2, 3.0), record(4, 2.9)])
    assert top(db) == [4, 2, 3] and not db.query_tuning_record(gemm(), CPU).stale


def test_a_stale_winner_that_is_now_wrong_is_retired(db):
    store_a_released_run(db)
    db.commit_tuning_record(record(2, status="wrong"))
    assert top(db) == [3, 5]


def test_stale_records_of_this_release_answer_every_query(db):
    store_a_released_run(db)
    db.commit_tuning_records([record(7, 8.0), record(8, status="crash")])
    assert top(db) == [2, 3, 5, 7]
    assert factors(db.history(gemm(), CPU)) == [5, 6, 2, 3, 7, 8]
    assert [n for n in range(2, 9) if db.knows(gemm(), CPU, record(n).trace)] == [2, 3, 5, 6, 7, 8]
    assert factors(db.experience(CPU, 9)) == [2, 7, 3, 5]


def test_only_a_fresh_record_that_never_failed_counts_as_a_check(db):
    store_a_released_run(db)
    db.commit_tuning_records([record(4, 1.0), record(7, 1.0), record(7, status="wrong")])
    db.commit_tuning_record(record(4, target=ABSENT_CUDA))
    assert [n for n in range(2, 9) if db.has_checked(gemm(), CPU, record(n).trace)] == [4]
    assert not db.has_checked(gemm(), ABSENT_CUDA, record(4).trace)


def test_knobs_come_back_in_the_names_of_the_query(db):
    knobs = {"C.i.rows": 6, "C.partial.B.pack": True, "C.vector": "j.lo", "C.order": "rows", "k": 4}
    renamed = {"A.rows.rows": 6, "A.partial.C.pack": True, "A.vector": "i.lo", "A.order": "rows", "k": 4}
    other = gemm(12, "B C A", "rows i j")
    db.commit_tuning_record(record(4, 2.0, knobs=knobs))
    assert db.query_tuning_record(other, CPU).knobs == renamed
    if not isinstance(db, UsersDatabase):
        db.commit_tuning_record(replace(record(5, 1.0).to(other), knobs=renamed))
        assert [found.knobs for found in db.get_top_k(gemm(), CPU, 2)] == [knobs, knobs]
