"""Interleaved rounds, speed ratios and the processes of a benchmark."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from pipeline import codegen, lowering
from pipeline.base.errors import KernelError
from pipeline.bench import arena, contenders
from pipeline.bench.clock import cores_to_fill, pinned_threads, time_interleaved
from pipeline.bench.peers import NUMPY
from pipeline.bench.results import Contest, Ratio, Times
from pipeline.bench.rows import Row, Total, bytes_touched, geometric_mean
from pipeline.codegen.hardware.host import host_target
from pipeline.language import load_operator
from tests.support.formulas import small_operator


def test_contenders_time_interleaved_in_a_rotating_order():
    calls = []
    timers = {name: lambda seconds, name=name: calls.append((name, seconds)) or len(calls) for name in "abc"}
    assert time_interleaved(timers, 4.5, 3) == {"a": (1, 6, 8), "b": (2, 4, 9), "c": (3, 5, 7)}
    assert {seconds for _, seconds in calls} == {0.5}


def test_threads_are_kept_apart_for_one_round_only():
    if not (cores := cores_to_fill(1 << 20)):
        pytest.skip("it needs two cores, and threads that can be pinned")
    with ThreadPoolExecutor(1) as pool:

        def masks():
            return os.sched_getaffinity(0), pool.submit(os.sched_getaffinity, 0).result()

        before = masks()
        with pinned_threads(len(cores)):
            ours, theirs = masks()
        assert len(ours) == len(theirs) == 1 and ours != theirs and masks() == before


def test_figures_compare_with_each_rows_fastest_library():
    op = small_operator("gemm")
    first = Contest(Times((1, 2, 1)), {"slow": Times((9, 9, 9)), "fast": Times((4, 4, 5))})
    second = Contest(Times((2,)), {"slow": Times((2,))})
    assert (first.fastest, first.ratio) == ("fast", Ratio(4, 2, 5))
    rows = [Row(op, count, "", True, contest) for count, contest in ((1, first), (3, second), (5, None))]
    assert geometric_mean(rows) == pytest.approx(2)
    assert geometric_mean(rows, cap=2.25) == pytest.approx(1.5)
    assert (Total.of(rows, "slow"), Total.of(rows, "fast")) == (Total(2, 7, 15), Total(1, 1, 4))


def test_a_decoding_step_touches_only_the_cached_rows_that_it_reads():
    caches = 2 * 12 * 2048 * 64 * 4
    assert bytes_touched(load_operator("decode_step")) == pytest.approx(caches / 2, rel=0.01)


def test_a_peer_has_equal_threads_and_no_handicap(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    with closing(arena._start_peer(NUMPY, 3)) as child:
        child.call(60, "warm_up")
        environment = psutil.Process(child.pid).environ()
    assert environment["OPENBLAS_NUM_THREADS"] == environment["OMP_NUM_THREADS"] == "3"
    assert not {"OPENBLAS_CORETYPE", "OMP_WAIT_POLICY"} & environment.keys()


def test_a_wrong_kernel_of_ours_is_never_timed(monkeypatch):
    monkeypatch.setattr(contenders, "bound_call", lambda *_: lambda: None)
    with pytest.raises(KernelError, match="was not written"):
        contenders.Ours().load(small_operator("add"), host_target(1), (), 0)


def test_the_ratio_to_numpy_needs_a_counterpart_that_agrees():
    target, gemm = host_target(1), small_operator("gemm", M=11, N=11)

    def ratio(op, built):
        return arena.numpy_ratio(op, target, codegen.build(lowering.lower(built, (), target), target), 0)

    assert ratio(gemm, gemm) > 0
    assert ratio(gemm, small_operator("gemm_nt", M=11, N=11)) is None
    assert ratio(small_operator("conv1d"), small_operator("conv1d")) is None
