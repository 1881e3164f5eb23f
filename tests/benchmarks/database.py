"""A lookup among many records, and how much later a run's first trial ends for them.

python -m tests.benchmarks.database [--records 100000] [--rounds 3]
"""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pipeline
from pipeline.database import SQLiteDatabase, TuningRecord
from tests.support.command import start
from tests.support.runs import logged_trials

SHAPE = "op=gemm", "op.shape.N=128", "op.shape.K=128"


def schedule(number):
    factors = [2 + number % 61, 2 + number // 61 % 61, 2 + number // 61**2 % 61]
    into = ["i0", "j0", "k0", "i1", "j1", "k1"]
    return [
        {"tile": {"stage": "C", "loops": ["i", "j", "k"], "factors": factors, "into": into}},
        {"reorder": {"stage": "C", "loops": ["k1", "i1", "j1"]}},
        {"parallel": {"stage": "C", "loop": "i0"}},
        {"vectorize": {"stage": "C", "loop": "j1"}},
    ]


def fill(path, count, workloads, target):
    """Fill a database with records that have made-up times."""
    times = random.Random(0)
    with closing(SQLiteDatabase(path)) as database:
        database.commit_tuning_records(
            TuningRecord(
                schedule(number // len(workloads)),
                workloads[number % len(workloads)],
                [times.uniform(1e-3, 2e-3)],
                target,
            )
            for number in range(count)
        )


def lookup_seconds(path, workload, target):
    """Return the time that it takes to open the database and find the best record."""
    began = time.perf_counter()
    with closing(SQLiteDatabase(path)) as database:
        assert database.query_tuning_record(workload, target)
        return time.perf_counter() - began


def first_trial_seconds(output_dir):
    known, began = len(logged_trials(output_dir)), time.perf_counter()
    process = start(*SHAPE, "op.shape.M=128", "budget.trials=1", "tracking=none", f"output_dir={output_dir}")
    while len(logged_trials(output_dir)) == known and process.poll() is None:
        time.sleep(0.01)
    seconds = time.perf_counter() - began
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    options, target = parser.parse_args(), pipeline.target()
    count = options.records
    for spread in (1, 200):
        workloads = [pipeline.workload(*SHAPE, f"op.shape.M={128 + number}") for number in range(spread)]
        with tempfile.TemporaryDirectory() as folder:
            full = Path(folder) / "full"
            fill(full / "tuning.db", count, workloads, target)
            lookup = statistics.median(
                lookup_seconds(full / "tuning.db", workloads[0], target) for _ in range(21)
            )
            rounds = [
                [first_trial_seconds(path) for path in (Path(folder) / str(n), full)]
                for n in range(options.rounds)
            ]
        empty, filled = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{count:,} records of {spread} workloads: lookup {lookup * 1e3:.2f} ms; "
            f"first trial after {filled:.2f} s, against {empty:.2f} s with none"
        )


if __name__ == "__main__":
    main()
