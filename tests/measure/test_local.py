"""The real worker processes, with real kernels and planted faults."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from pipeline.codegen.hardware.host import host_target
from pipeline.language import load_operator
from pipeline.measure import LocalRunner, RunnerError
from pipeline.schedule.steps import Unroll
from tests.support.planted import EverythingLargeExecutor, PlantedRunner, ScriptedExecutor, fault
from tests.support.recorded import runner_settings
from tests.support.records import CUDA

OP = load_operator("gemm", shape={"M": 32, "N": 32, "K": 32})
TARGET = host_target(1)
QUICK = {"min_repeat_ms": 0.1, "retime_rounds": 4}


@pytest.fixture(scope="module")
def runner():
    with PlantedRunner(runner_settings(max_growth_mb=64, **QUICK)) as runner:
        yield runner


def test_a_good_kernel_is_checked_and_timed(runner):
    result = runner.measure(OP, TARGET, ())
    assert (result.status, result.error, len(result.run_secs)) == ("ok", None, 5)
    assert min(result.run_secs) <= result.seconds <= max(result.run_secs)
    assert list(result.durations) == ["build", "check", "measure"]


def test_each_fault_costs_one_trial(runner):
    expected = {
        "top_half": ("wrong", "C"),
        "bottom_half": ("wrong", "C"),
        "segfault": ("crash", "Segmentation fault"),
        "llvm_abort": ("build_error", "cannot select"),
        "fine": ("ok", ""),
    }
    results = dict(runner.measure_many(OP, TARGET, [fault(name) for name in expected]))
    for index, (status, message) in enumerate(expected.values()):
        assert results[index].status == status and message in (results[index].error or "")
        assert (results[index].seconds is None) == (status != "ok")


def test_an_illegal_schedule_is_a_build_error(runner):
    result = runner.measure(OP, TARGET, (Unroll("C", "nowhere"),))
    assert result.status == "build_error" and "nowhere" in result.error


@pytest.mark.parametrize("name", ["device_fault", "leak"])
def test_the_worker_is_replaced_after_a_device_fault_or_growth(runner, name):
    runner.measure(OP, TARGET, ())
    before = runner._executor.pid
    assert runner.measure(OP, TARGET, fault(name)).status == ("ok" if name == "leak" else "crash")
    assert not psutil.pid_exists(before)


def test_finalists_are_timed_equally_often_even_if_one_crashes(runner):
    first, crashed, last = runner.compare(OP, TARGET, [fault("a"), fault("segfault_when_timed"), fault("b")])
    assert (first.status, crashed.status, last.status) == ("ok", "crash", "ok")
    assert 3 <= len(first.run_secs) <= 4 and 3 <= len(last.run_secs) <= 4


@pytest.mark.parametrize("name", ["device_busy", "device_busy_when_timed"])
def test_a_busy_device_ends_the_run_and_is_no_measurement(runner, name):
    with pytest.raises(RunnerError, match=r"GPU cannot be used.*OUT_OF_MEMORY"):
        runner.measure(OP, TARGET, fault(name))
    with pytest.raises(RunnerError, match="GPU cannot be used"):
        runner.compare(OP, TARGET, [(), fault(name)])


def test_a_device_that_cannot_be_opened_ends_the_run_before_any_check(runner):
    missing = replace(CUDA, gpu=replace(CUDA.gpu, device="no such card"))
    with pytest.raises(RunnerError, match="GPU cannot be used"):
        runner._select(OP, missing, None)


def test_the_winner_of_a_large_workload_gets_the_full_check(monkeypatch):
    monkeypatch.setattr(
        PlantedRunner, "executor", f"tests.support.planted:{EverythingLargeExecutor.__name__}"
    )
    with PlantedRunner(runner_settings(builders=1, **QUICK)) as runner:
        trial = runner.measure(OP, TARGET, fault("wrong_on_integers"))
        [finalist] = runner.compare(OP, TARGET, [fault("wrong_on_integers")])
    assert (trial.status, finalist.status) == ("ok", "wrong") and "C[7, 7]" in finalist.error


def test_a_build_and_a_kernel_that_never_end():
    with PlantedRunner(runner_settings(build_timeout=2, run_timeout=1.5, **QUICK)) as runner:
        results = dict(runner.measure_many(OP, TARGET, [fault("endless"), fault("slow_build")]))
        assert [results[index].status for index in (0, 1)] == ["timeout", "timeout"]
        assert "run_timeout" in results[0].error and "build_timeout" in results[1].error
        runner._settings = runner_settings(**QUICK)
        assert runner.measure(OP, TARGET, ()).status == "ok"


def test_many_builds_leave_memory_descriptors_and_temporary_files_level(tmp_path, monkeypatch):
    """This is a short version of `tests.benchmarks.hard_cases builds`, which makes 2,000 builds."""

    def usage():
        children = [psutil.Process(child.pid) for child in (runner._executor, runner._pool.children[0])]
        return sum(p.num_fds() for p in (*children, psutil.Process())), sum(
            p.memory_info().rss for p in children
        )

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    with LocalRunner(runner_settings(builders=1, **QUICK)) as runner:
        list(runner.measure_many(OP, TARGET, [()] * 10))
        pid, (descriptors, memory) = runner._executor.pid, usage()
        assert {result.status for _, result in runner.measure_many(OP, TARGET, [()] * 50)} == {"ok"}
        assert (runner._executor.pid, usage()[0]) == (pid, descriptors)
        assert usage()[1] - memory < 16 << 20
        assert not list(tmp_path.iterdir())
    assert not psutil.pid_exists(pid)


UNGUARDED = """
from pipeline.codegen.hardware.host import host_target
from pipeline.language import load_operator
from tests.support.planted import EverythingLargeExecutor, PlantedRunner, fault
from tests.support.recorded import runner_settings
op = load_operator("gemm", shape={"M": 4, "N": 4, "K": 4})
runner = PlantedRunner(runner_settings(run_timeout=600))
print(runner.measure(op, host_target(1), ()).status, flush=True)
runner.measure(op, host_target(1), fault("endless"))
"""


def test_workers_ignore_ctrl_c_and_die_with_a_killed_parent(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as parent:
        try:
            assert parent.stdout.readline() == b"ok\n"
            workers = psutil.Process(parent.pid).children()
            for worker in workers:
                worker.send_signal(signal.SIGINT)
            time.sleep(0.5)
            assert len(workers) == 2 and not any(map(gone, workers))
        finally:
            parent.kill()
    deadline = time.monotonic() + 30
    while not all(map(gone, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def executor():
    executor = ScriptedExecutor(runner_settings(), 0)
    executor.prepare(OP, TARGET)
    executor.measure(1e-3, None)
    executor.calls = 0
    return executor


def test_a_candidate_far_behind_is_stopped_early(executor):
    assert len(executor.measure(1.0, 1e-3)[0]) == 1 and executor.calls == 0
    assert len(executor.measure(5e-3, 1e-3)[0]) == 2 and executor.calls == 2
    assert len(executor.measure(1.1e-3, 1e-3)[0]) == 5


def test_a_slow_kernel_is_timed_by_the_call_of_its_check(executor):
    assert executor.measure(0.9, 1.0)[0] == [0.9] and executor.calls == 0


def test_a_better_kernel_is_recognised_while_the_machine_is_slow(executor):
    executor.slowness = 1.5
    assert executor.measure(1e-3, 1e-3)[1] == 1  # one slow reading may be a burst
    samples, drift = executor.measure(0.9e-3, 1e-3)
    assert samples == pytest.approx([1.35e-3] * 5) and 0.98e-3 < min(samples) / drift < 1e-3


def test_a_worse_kernel_is_recognised_when_the_machine_speeds_up(executor):
    executor.slowness = 0.5
    for cost in (1.2e-3, 0.9e-3):
        samples, drift = executor.measure(cost, 1e-3)
        assert min(samples) == pytest.approx(cost / 2) and min(samples) / drift == pytest.approx(cost)


def test_corrected_times_keep_to_the_scale_of_an_earlier_run():
    executor = ScriptedExecutor(runner_settings(), 0)
    executor.prepare(OP, TARGET)
    executor.slowness = 2
    executor.measure(1.2e-3, 1e-3)
    executor.slowness = 1
    assert executor.measure(1.1e-3, 1e-3)[1] == 1


def test_the_executor_keeps_a_bounded_number_of_references(executor, monkeypatch):
    monkeypatch.setattr("pipeline.measure.workloads._MOST_WORKLOADS", 3)
    for rows in range(1, 6):
        executor.prepare(load_operator("gemm", shape={"M": rows, "N": 2, "K": 2}), TARGET)
    assert [each.op.stages[0].shape[0] for each in executor._cache.workloads] == [3, 4, 5]
