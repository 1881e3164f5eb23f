"""Which kernels a network's run searches, and which schedules it keeps, given their times."""

from types import SimpleNamespace as Stub

import numpy as np
import pytest

from pipeline.app.network import allocation, winners
from pipeline.bench.results import Times
from pipeline.language import load_operator
from pipeline.search import Budget


def network_of(count, seconds=300):
    kernels = [Stub(operator=load_operator("gemm", shape={"M": size + 1})) for size in range(count)]
    job = Stub(config=Stub(budget=Budget(None, seconds, None)), console=Stub(note=print), compiler=None)
    return Stub(job=job, kernels=kernels)


@pytest.mark.parametrize(
    ("budget", "untuned", "expected"),
    [(300, [1, 1, 1, 1, 1], [1, 3, 4]), (6, [1, 1, 1, 1, 1], [1, 3]), (1, [1, 0, 1, 1, 1], [3])],
)
def test_light_kernels_get_no_trials_and_a_later_run_moves_on(budget, untuned, expected):
    build = Stub(compiled=Stub(kernels=[Stub(untuned=each) for each in untuned]))
    assert allocation.worth_searching(network_of(5, budget), build, [0.5, 60, 1, 35, 3.5]) == expected


@pytest.mark.parametrize(("mixed_seconds", "expected"), [(4.0, ["new", "old"]), (5.5, ["old", "old"])])
def test_each_kernel_keeps_its_faster_schedule_unless_the_whole_is_slower(
    monkeypatch, mixed_seconds, expected
):
    searched, untuned = Stub(schedules=["new", "new"], seconds=5), Stub(schedules=["old", "old"], seconds=5)
    network = network_of(2)
    network.build = lambda chosen: Stub(schedules=list(chosen.values()), seconds=mixed_seconds)
    monkeypatch.setattr(winners, "with_schedules", lambda network, chosen: chosen)
    monkeypatch.setattr(winners, "time_kernels", lambda *_: np.array([[1.0, 4.0], [2.0, 3.0]]))
    monkeypatch.setattr(winners, "time_whole", lambda job, builds, _: [Times((x.seconds,)) for x in builds])
    selection = winners.select(network, searched, [untuned], [None])
    assert selection.build.schedules == expected and selection.comparisons[0].speedup >= 1
