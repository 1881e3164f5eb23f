"""The check in a GPU's memory, against OpenCL kernels with planted faults."""

from dataclasses import replace

import pytest

from pipeline import codegen, runtime
from pipeline.base import affine
from pipeline.base.expr import Const
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.lowering.ir import Store
from pipeline.measure.check.checker import Checker
from pipeline.measure.workloads import device_of
from tests.support.gpus import TILED_GEMM, opencl, steps_of

OP = load_operator("gemm", shape={"M": 32, "N": 32, "K": 8})


def with_extra_store(stmt, extra):
    """Add a store to the innermost loop that writes C."""
    if isinstance(stmt, Store):
        return (stmt, extra) if stmt.buffer == "C" else (stmt,)
    if not hasattr(stmt, "body"):
        return (stmt,)
    return (replace(stmt, body=tuple(new for old in stmt.body for new in with_extra_store(old, extra))),)


@pytest.mark.parametrize(
    ("row", "problem"), [(32, "guard zone after"), (-1, "guard zone before"), (None, None)]
)
def test_a_write_outside_an_output_is_seen(row, problem):
    target = opencl()
    func = lower(OP, steps_of(TILED_GEMM), target)
    if row is not None:
        [func] = with_extra_store(func, Store("C", (affine.constant(row), affine.ZERO), Const(1, "float32")))
    found = Checker(OP, 0, device_of(target)).check(codegen.build(func, target))
    assert problem in found if problem else found is None


def test_a_changed_input_is_seen():
    target = opencl()
    module = codegen.build(lower(OP, steps_of(TILED_GEMM), target), target)

    def run(a, b, c):
        assert isinstance(a, runtime.NDArray) and a.device == device_of(target)
        module(a, b, c)
        a.copyfrom(a.numpy() * 2)

    assert "changed its input 'A'" in Checker(OP, 0, device_of(target)).check(run)
