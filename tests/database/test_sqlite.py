import pickle
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from pipeline.base.errors import UserError
from pipeline.database import SQLiteDatabase, StorageError
from tests.support.command import ROOT
from tests.support.records import CPU, factors, gemm, record

SAMPLE = Path(__file__).parent / "samples" / "format1.db"
WRITER = """
import sys
from pipeline.database import SQLiteDatabase
from tests.support.records import record
print("ready", flush=True)
for path in sys.stdin:
    database = SQLiteDatabase(path.strip())
    for number in range(1, int(sys.argv[1]) + 1):
        database.commit_tuning_record(record(number, 1.0))
        print(number, flush=True)
"""


def writers(count, records):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    started = [
        subprocess.Popen([sys.executable, "-c", WRITER, str(records)], **options) for _ in range(count)
    ]
    assert all(process.stdout.readline() == "ready\n" for process in started)
    return started


def test_reading_a_missing_store_creates_nothing(tmp_path):
    database = SQLiteDatabase(tmp_path / "new" / "t.db")
    assert len(database) == 0 and database.query_tuning_record(gemm(), CPU) is None
    assert not list(tmp_path.iterdir())


def test_records_outlive_the_object_and_reach_other_ones(tmp_path):
    path = tmp_path / "a b?#%é" / "t.db"
    reader, writer = SQLiteDatabase(path), SQLiteDatabase(str(path))
    writer.commit_tuning_record(record(4, 1.0))
    assert reader.get_all_tuning_records() == [record(4, 1.0)]
    assert len(pickle.loads(pickle.dumps(writer))) == 1
    reader.close()
    writer.close()
    assert list(path.parent.iterdir()) == [path]


def test_the_sample_of_format_1_still_loads(tmp_path):
    database = SQLiteDatabase(shutil.copy(SAMPLE, tmp_path))
    assert factors(database.get_top_k(gemm(), CPU, 9)) == [4, 8] and len(database) == 3
    assert database.query_ir_module(gemm(), CPU) and database.knows(gemm(), CPU, record(2).trace)


def newer(path):
    shutil.copy(SAMPLE, path)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")


def foreign(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE runs (id)")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (newer, "format version 2, newer"),
        (foreign, "not a Tilewright tuning database"),
        (lambda path: path.write_text("some notes\n" * 50), "not a Tilewright tuning database"),
        (lambda path: path.write_text("\n"), "not a Tilewright tuning database"),
        (lambda path: path.write_bytes(SAMPLE.read_bytes()[:5000]), "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_left_untouched(tmp_path, make, message):
    make(path := tmp_path / "t.db")
    before = path.read_bytes()
    with pytest.raises(UserError, match=rf"t\.db.*{message}"):
        SQLiteDatabase(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_an_empty_file_becomes_a_store(tmp_path):
    (path := tmp_path / "t.db").touch()
    SQLiteDatabase(path).commit_tuning_record(record(4, 1.0))
    assert len(SQLiteDatabase(path)) == 1


def test_threads_share_one_object(tmp_path):
    database = SQLiteDatabase(tmp_path / "t.db")

    def work(number):
        database.commit_tuning_record(record(number, float(number)))
        return database.knows(gemm(), CPU, record(number).trace)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 81)))
    assert len(database) == 80


def test_four_processes_create_one_store_at_once(tmp_path):
    paths = [tmp_path / str(number) / "t.db" for number in range(10)]
    processes = writers(4, 3)
    for path in paths:
        for process in processes:
            print(path, file=process.stdin, flush=True)
        assert [process.stdout.readline() for process in processes for _ in range(3)] == [
            "1\n",
            "2\n",
            "3\n",
        ] * 4
    for process in processes:
        process.communicate()
    assert [len(SQLiteDatabase(path)) for path in paths] == [12] * 10


def test_a_kill_loses_no_commit(tmp_path):
    moments = random.Random(0)
    for number, process in enumerate(writers(3, 10**6)):
        print(path := tmp_path / f"{number}.db", file=process.stdin, flush=True)
        time.sleep(moments.uniform(0, 0.05) * number)
        process.kill()
        committed = len(process.communicate()[0].split())
        database = SQLiteDatabase(path)
        assert factors(database.get_all_tuning_records())[:committed] == list(range(1, committed + 1))
        database.commit_tuning_record(record(2, 1.0))


def test_a_full_disk_is_a_clear_error_and_keeps_the_records(tmp_path):
    database = SQLiteDatabase(tmp_path / "t.db")
    database.commit_tuning_record(record(4, 1.0))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(StorageError, match=r"t\.db.*disk is full"):
            database.commit_tuning_record(record(5, status="crash", error="x" * (1 << 21)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    database.commit_tuning_record(record(6, 1.0))
    assert factors(database.get_all_tuning_records()) == [4, 6]


def test_a_lookup_reads_a_few_records_however_many_there_are(tmp_path, monkeypatch):
    database = SQLiteDatabase(tmp_path / "t.db")
    database.commit_tuning_records(record(number, 1000.0 - number) for number in range(1, 300))
    read, original = [], database._record
    monkeypatch.setattr(database, "_record", lambda *row: read.append(row) or original(*row))
    assert factors([database.query_tuning_record(gemm(), CPU)]) == [299] and len(read) < 5
