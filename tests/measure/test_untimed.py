from pipeline.app.terminal import describe
from pipeline.language import load_operator, parameters
from pipeline.measure.check import emulated as untimed
from tests.support.gpus import TILED_GEMM, host, steps_of


def test_a_small_operator_is_checked_as_it_is():
    op = load_operator("gemm", shape={"M": 40, "N": 40, "K": 9})
    problem, notes = untimed.Emulator(op, host(), 0).check(steps_of(TILED_GEMM))
    assert problem is None and set(notes) == {"bank_conflicts", "wasted_sectors"}
    assert "sectors are uncoalesced" in describe.memory_text(notes)


def test_a_large_one_is_checked_on_a_smaller_shape_and_says_so():
    op = load_operator("gemm", shape={"M": 4099, "N": 4096, "K": 8})
    problem, notes = untimed.Emulator(op, host(), 0).check(steps_of(TILED_GEMM))
    assert (problem, notes["checked_shape"]) == (None, "M=1027 N=1024")


def test_a_smaller_shape_keeps_the_operator_valid():
    op = load_operator("conv2d", shape={"C": 300, "K": 300, "groups": 75, "N": 8})
    small = untimed.emulated_operator(op)
    assert parameters(small)["C"] % parameters(small)["groups"] == 0
    assert small.stages[-1].iterations < op.stages[-1].iterations


def test_a_wrong_kernel_is_reported(monkeypatch):
    monkeypatch.setattr(untimed, "emulate", lambda func: lambda *arrays: None)
    op = load_operator("add", shape={"M": 4, "N": 4})
    assert "not written" in untimed.Emulator(op, host(), 0).check(())[0]
