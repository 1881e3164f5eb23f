"""Parallel loops run on the process's OpenMP threads, where a library such as PyTorch has loaded them."""

import ctypes.util
import importlib.util
import sys
import textwrap

import pytest

from tests.support.cross import need
from tests.support.native import parallel_module
from tests.support.process import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="OpenMP's threads are used only on Linux")

# Each iteration records its thread number, and what the function at the given address returns.
TASK = """
  %function = load ptr, ptr %p0
  %answer = call i32 %function()
  %place = getelementptr [2 x i32], ptr %p1, i64 %i
  %second = getelementptr i32, ptr %place, i64 1
  store i32 %answer, ptr %place
  store i32 %thread, ptr %second
  ret i32 0"""

PRELUDE = """
    import ctypes, os, signal, sys, time, numpy as np
    from pipeline import runtime

    signal.alarm(100)

    def ask(function):
        '''Return the set of the function's answers in a loop that may use three threads.'''
        seen = np.full((500, 2), -1, np.int32)
        kernel(ctypes.cast(function, ctypes.c_void_p).value, seen)
        assert set(seen[:, 1]) <= {0, 1, 2}
        return set(seen[:, 0])

    def team_size():
        (size,) = ask(ctypes.CDLL(None).omp_get_num_threads)
        return size

    def team_size_when_calm():
        '''On a busy machine the runtime avoids OpenMP for a while, so wait for a call that uses it.'''
        while (size := team_size()) == 1:
            time.sleep(0.01)
        return size

    def load_openmp(threads):
        library = ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
        library.omp_set_num_threads(threads)
        return library

    def in_forked_child(function):
        if os.fork() == 0:
            signal.alarm(50)
            function()
            os._exit(0)
        assert os.wait()[1] == 0
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    need("cc")
    if not ctypes.util.find_library("gomp"):
        pytest.skip("needs libgomp")
    arguments = [("Function", (), "uint64", "input"), ("Seen", (500, 2), "int32", "output")]
    path = tmp_path_factory.mktemp("openmp") / "ask.so"
    parallel_module("ask", arguments, TASK, 500, threads=3).export_library(path)
    return lambda source: run_python(textwrap.dedent(PRELUDE) + textwrap.dedent(source), path)


def test_the_team_is_used_whole_and_only_if_it_is_large_enough(run):
    run("""
        openmp, kernel = load_openmp(5), runtime.load_module(sys.argv[1])
        assert team_size() == 5
        for too_few, enough in [(2, 3), (1, 4)]:
            time.sleep(0.3)
            openmp.omp_set_num_threads(too_few)
            assert team_size() == 1
            openmp.omp_set_num_threads(enough)
            assert team_size_when_calm() == enough
    """)


def test_a_forked_child_does_not_wait_for_the_parents_team(run):
    run("""
        openmp = load_openmp(3)
        openmp.GOMP_parallel(openmp.omp_get_thread_num, None, 0, 0)

        def load_and_call():
            global kernel
            kernel = runtime.load_module(sys.argv[1])
            assert team_size() == 1

        def call():
            assert team_size() == 1

        in_forked_child(load_and_call)
        kernel = runtime.load_module(sys.argv[1])
        assert team_size() == 3
        time.sleep(0.3)
        in_forked_child(call)
        assert team_size_when_calm() == 3
    """)


def test_nested_and_concurrent_calls(run):
    run("""
        from concurrent.futures import ThreadPoolExecutor

        openmp, kernel, levels = load_openmp(3), runtime.load_module(sys.argv[1]), []
        body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: levels.append(ask(openmp.omp_get_level)))
        openmp.GOMP_parallel(body, None, 0, 0)
        assert levels == [{1}] * 3, "a call inside a parallel region starts no nested region"

        def call(_):
            openmp.omp_set_num_threads(3)
            return team_size()

        with ThreadPoolExecutor(4) as threads:
            assert {3} <= set(threads.map(call, range(100))) <= {1, 3}
    """)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_pytorch_is_found_when_it_is_imported_after_the_first_call(run):
    run("""
        kernel = runtime.load_module(sys.argv[1])
        assert ask(ctypes.CDLL(None).getpid) == {os.getpid()}
        import torch

        torch.set_num_threads(3)
        assert team_size() == 3
        time.sleep(0.3)
        torch.set_num_threads(1)
        assert team_size() == 1
    """)
