"""The thread pool of codegen/native/."""

import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.native import elementwise, parallel_module
from tests.support.process import run_python

# Counts the visits to each index, and fails if its thread number is too large or is in use by another task.
VISIT = """
  %allowed = icmp ult i32 %thread, {threads}
  br i1 %allowed, label %visit, label %bad
visit:
  %mark = getelementptr [16 x i32], ptr %p1, i32 %thread
  %taken = atomicrmw xchg ptr %mark, i32 1 acquire
  %place = getelementptr i8, ptr %p0, i64 %i
  %visits = load i8, ptr %place
  %more = add i8 %visits, 1
  store i8 %more, ptr %place
  store atomic i32 0, ptr %mark release, align 4
  ret i32 %taken
bad:
  ret i32 2"""


@functools.cache
def visitor(count, threads):
    arguments = [("Visits", (count + 8,), "uint8", "output"), ("Marks", (threads, 16), "int32", "output")]
    return parallel_module("visit", arguments, VISIT.format(threads=threads), count, threads=threads)


def visit(count, threads):
    visits = np.zeros(count + 8, np.uint8)
    visitor(count, threads)(visits, np.zeros((threads, 16), np.int32))
    assert visits[:count].min(initial=1) == visits[:count].max(initial=1) == 1
    assert not visits[count:].any()


JOBS = [(0, 2), (1, 2), (2, 2), (3, 5), (17, 1), (100, 5), (1001, 2), (5003, 3)]


def test_each_index_runs_once_as_jobs_of_different_widths_alternate():
    for _ in range(300):
        for count, threads in JOBS:
            visit(count, threads)


def test_more_indices_than_a_blocks_range_can_count():
    visit((1 << 24) + 1, 2)


def test_tasks_do_run_together_also_after_the_workers_have_slept_and_after_a_fork():
    """Each of the tasks waits for all to have started, so a lost wake-up or a missing worker fails it."""
    source = '''
        import os, time, numpy as np, psutil
        from tests.support.native import parallel_module

        task = """
          atomicrmw add ptr %p0, i32 1 seq_cst
          br label %wait
        wait:
          %spins = phi i64 [ 0, %0 ], [ %next, %again ]
          %arrived = load atomic i32, ptr %p0 seq_cst, align 4
          %all = icmp eq i32 %arrived, 3
          br i1 %all, label %met, label %again
        again:
          %next = add i64 %spins, 1
          %patient = icmp ult i64 %spins, 20000000000
          br i1 %patient, label %wait, label %alone
        met:
          ret i32 0
        alone:
          ret i32 1"""
        meet = parallel_module("meet", [("Arrived", (), "int32", "output")], task, 3, threads=3)
        process = psutil.Process()
        before = {thread.id for thread in process.threads()}
        for pause in (0, 0, 0.0003, 0.02) * 5:
            meet(np.zeros((), np.int32))
            time.sleep(pause)
        workers = {thread.id for thread in process.threads()} - before
        assert len(workers) == 2
        while any(psutil.Process(worker).status() != "sleeping" for worker in workers):
            time.sleep(0.01)
        assert all(os.sched_getaffinity(worker) == os.sched_getaffinity(0) for worker in workers)
        if os.fork() == 0:
            meet(np.zeros((), np.int32))
            os._exit(0)
        assert os.wait()[1] == 0
        meet(np.zeros((), np.int32))
    '''
    if sys.platform != "linux":
        pytest.skip("reads the state of threads as Linux gives it")
    run_python(source)


def test_concurrent_calls_have_their_own_workspace():
    add = elementwise(shape=(20_000,), nbytes=1 << 20)

    def call(number):
        x = np.full(20_000, number, np.float32)
        for _ in range(50):
            assert_array_equal(add(x, x), 2 * x)

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(call, range(12)))


def test_a_workspace_that_cannot_be_allocated_is_an_error():
    x = np.ones((4, 6), np.float32)
    with pytest.raises(MemoryError, match="workspace of 'add'"):
        elementwise(nbytes=1 << 60)(x, x)
