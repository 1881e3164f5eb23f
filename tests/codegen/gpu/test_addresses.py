"""CUDA code makes no misaligned or out-of-bounds access. A GPU would fault on one, but a CPU may not."""

import random

import pytest

from pipeline.codegen.emitter.expressions import ExpressionEmitter
from pipeline.codegen.gpu import cuda
from pipeline.language import load_operator
from tests.support.formulas import small_operator
from tests.support.gpus import TILED_GEMM, host, problem, random_schedule, steps_of, valid_point
from tests.support.written import written

PADDED = written("Y[i:9, j:16] = X[i - 1, j - 4] if i >= 1 and j >= 4 else 0", X=[8, 12])


@pytest.mark.parametrize("draw", [valid_point, random_schedule])
@pytest.mark.parametrize("name", ["gemm", "conv2d", "softmax"])
def test_every_access_is_inside_its_buffer_and_as_aligned_as_it_says(name, draw):
    op = small_operator(name)
    assert problem(op, draw(op, host(), random.Random(2)), host()) is None


@pytest.mark.parametrize("pad", [1, 4])
def test_wide_accesses_around_a_double_buffer(pad):
    steps = steps_of(TILED_GEMM.replace("false", "true").replace("pad: 4", f"pad: {pad}"))
    assert problem(load_operator("gemm", shape={"M": 33, "N": 36, "K": 20}), steps, host()) is None


def test_a_load_that_ignores_its_guard_is_caught(monkeypatch):
    assert problem(PADDED, (), host()) is None
    monkeypatch.setattr(ExpressionEmitter, "_where", lambda self, expr, mask: self.value(expr))
    assert "a read of X is outside its buffer" in problem(PADDED, (), host())


def test_an_overstated_alignment_is_caught(monkeypatch):
    place = cuda.CudaEmitter.place
    monkeypatch.setattr(cuda.CudaEmitter, "place", lambda *given: place(*given)._replace(align=8))
    assert "is misaligned" in problem(PADDED, (), host())
