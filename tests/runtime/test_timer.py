import numpy as np
import pytest

from pipeline import runtime
from pipeline.runtime.timer import profile
from tests.support.native import parallel_module


def test_the_warm_up_and_setup_run_once_and_the_kernel_number_times_a_repeat():
    count = "atomicrmw add ptr %p1, i64 {} monotonic"
    arguments = [("W", (), "int64", "input"), ("Runs", (), "int64", "output")]
    task, setup = count.format(1) + "\nret i32 0", count.format(1000)
    module = parallel_module("count", arguments, task, 1, setup=setup, constants=("W",))
    runs = np.zeros((), np.int64)
    mean, results = module.time_evaluator("count", runtime.cpu(), number=7, repeat=3)(np.int64(0), runs)
    assert runs == 1000 + 1 + 7 * 3
    assert len(results) == 3
    assert mean == pytest.approx(sum(results) / 3)


def test_number_grows_until_a_repeat_is_long_enough():
    numbers = []

    def stopwatch(number):
        numbers.append(number)
        return 0.0 if number < 5 else number * 1e-6

    result = profile(stopwatch, number=2, repeat=3, least_seconds=0.05)
    assert result.results == pytest.approx([1e-6] * 3)
    assert numbers[:2] == [1, 2]
    assert len(numbers) <= 7
    assert all(50_000 <= number <= 100_000 for number in numbers[-3:])


def test_a_stopped_clock_is_an_error():
    with pytest.raises(runtime.DeviceError, match="clock is not running"):
        profile(lambda number: 0.0, number=1, repeat=1, least_seconds=0.002)


@pytest.mark.parametrize("options", [{"number": 0}, {"repeat": 1.5}, {"min_repeat_ms": float("nan")}])
def test_senseless_counts_are_refused(add, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        add.time_evaluator("add", runtime.cpu(), **options)


def test_the_device_and_arguments_are_checked(add, a, b):
    with pytest.raises(ValueError, match=r"cuda\(0\)"):
        add.time_evaluator("add", runtime.cuda())(a, b)
    with pytest.raises(ValueError, match="'B'"):
        add.time_evaluator("add", runtime.cpu())(a, b[1:])
