"""GPU kernels have no data races, and both Oclgrind and the emulator would notice if they had."""

import random
from dataclasses import replace

import pytest

from pipeline.base.expr import Constraint
from pipeline.codegen.gpu import plan
from pipeline.language import load_operator
from pipeline.lowering.gpu import split_kernels
from pipeline.lowering.ir import Barrier, If
from pipeline.lowering.ir.traversal import map_blocks
from tests.support.formulas import small_operator
from tests.support.gpus import TILED_GEMM, host, opencl, problem, steps_of, valid_point

GEMM = load_operator("gemm", shape={"M": 33, "N": 36, "K": 20})


@pytest.fixture
def oclgrind(monkeypatch, capfd):
    """Provide a function that checks a kernel under Oclgrind, and returns the problem and Oclgrind's log."""
    monkeypatch.setenv("OCLGRIND_DATA_RACES", "1")
    monkeypatch.setenv("OCLGRIND_MAX_ERRORS", "100000")
    target = opencl("Oclgrind")
    return lambda op, steps: (problem(op, steps, target), capfd.readouterr().err)


def change_barrier(monkeypatch, number, change):
    """Patch lowering so that one barrier of each later kernel is replaced by `change(kernel)`."""

    def spoil(kernel):
        seen = iter(range(100))

        def visit(block):
            kept = [
                change(kernel) if x == Barrier() and next(seen) == number else [map_blocks(x, visit)]
                for x in block
            ]
            return tuple(stmt for stmts in kept for stmt in stmts)

        return replace(kernel, body=visit(kernel.body))

    monkeypatch.setattr(plan, "split_kernels", lambda func: tuple(map(spoil, split_kernels(func))))


@pytest.mark.parametrize("name", ["gemm", "conv2d", "softmax", "layer_norm", "frobenius_norm", "transpose"])
def test_oclgrind_finds_nothing(name, oclgrind):
    op = small_operator(name, **({"M": 21} if name == "transpose" else {}))
    assert oclgrind(op, valid_point(op, host(), random.Random(1))) == (None, "")


def test_oclgrind_finds_nothing_in_a_double_buffer(oclgrind):
    assert oclgrind(GEMM, steps_of(TILED_GEMM.replace("false", "true"))) == (None, "")


@pytest.mark.parametrize("number", [0, 1])
def test_a_removed_barrier_is_caught_by_oclgrind(number, oclgrind, monkeypatch):
    change_barrier(monkeypatch, number, lambda kernel: [])
    op = load_operator("gemm", shape={"M": 8, "N": 8, "K": 16})
    assert "data race" in oclgrind(op, steps_of(TILED_GEMM))[1]


@pytest.mark.parametrize("number", [0, 1])
def test_a_removed_barrier_is_caught_on_the_host(number, monkeypatch):
    assert problem(GEMM, steps_of(TILED_GEMM), host()) is None
    change_barrier(monkeypatch, number, lambda kernel: [])
    assert "no barrier separates them" in problem(GEMM, steps_of(TILED_GEMM), host())


def test_a_barrier_that_some_threads_skip_is_caught_on_the_host(monkeypatch):
    change_barrier(
        monkeypatch,
        0,
        lambda kernel: [Barrier(), If(Constraint(kernel.index("threadIdx.x"), True), (Barrier(),))],
    )
    assert "waited at a barrier" in problem(GEMM, steps_of(TILED_GEMM), host())
