"""Under fast math the checker allows a step's declared error, and still rejects wrong kernels.

The tests declare errors for steps that are really exact, so that kernels in NumPy can play the inexact ones.
"""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.base.errors import ScheduleError
from pipeline.language import load_operator
from pipeline.language.reference.tolerance import EXACT, Tolerance
from pipeline.lowering import lower
from pipeline.measure.check import standards
from pipeline.measure.check.sizes import RangeChecker
from pipeline.schedule import accuracy
from pipeline.schedule.steps import Contract, Unroll, Variant
from tests.support.kernels import FAST, HOST
from tests.support.written import written

GEMM = load_operator("gemm", shape={"M": 8, "N": 8, "K": 512})
INEXACT = (Unroll("C", "i"),)


@pytest.fixture
def declare(monkeypatch):
    def declared(tolerance, kind=Unroll):
        monkeypatch.setattr(accuracy, "declared_error", lambda x: tolerance if type(x) is kind else EXACT)

    return declared


def problem(op, function, steps):
    def run(*arrays, sizes=None):
        arrays[-1][...] = function(*arrays[:-1])

    return RangeChecker(op, 0).check(run, steps=steps)


def truncated(array):
    """Keep 11 significant bits."""
    return (array.view(np.uint32) & 0xFFFFE000).view(np.float32)


def narrow_product(a, b):
    return truncated(a) @ truncated(b)


def noisy(product, error):
    return product + error * np.abs(product).max() * np.random.default_rng(0).uniform(-1, 1, product.shape)


def test_an_inexact_step_needs_fast_math(declare):
    declare(Tolerance(operand_bits=11))
    lower(GEMM, INEXACT, FAST)
    with pytest.raises(ScheduleError, match=r"unroll.*needs math=fast"):
        lower(GEMM, INEXACT, HOST)


@pytest.mark.parametrize(
    ("tolerance", "product"),
    [
        (Tolerance(operand_bits=11), narrow_product),
        (Tolerance(result_error=1e-4), lambda a, b: noisy(a @ b, 9e-5)),
    ],
)
def test_an_error_is_allowed_only_with_its_step_and_hides_no_bug(declare, tolerance, product):
    declare(tolerance)
    assert problem(GEMM, product, INEXACT) is None
    assert problem(GEMM, product, ())

    def loses_one_term(a, b):
        result = product(a, b)
        result[3, 5] -= a[3, -1] * b[-1, 5]
        return result

    assert "C[3, 5]" in problem(GEMM, loses_one_term, INEXACT)
    assert problem(GEMM, lambda a, b: product(a[:, [1, 0, *range(2, 512)]].copy(), b), INEXACT)
    assert problem(GEMM, lambda a, b: noisy(a @ b, 3e-4), INEXACT)


def test_an_error_is_allowed_only_to_its_own_sum(declare):
    declare(Tolerance(operand_bits=11))
    op = written(
        "C[i:8] = sum(A[i, k] * B[k] for k in range(9)) + 1\n"
        "Y[i:8] = 1e-6 * C[i] + sum(B[k] * A[i, k] for k in range(9))",
        A=[8, 9],
        B=[9],
    )
    assert problem(op, lambda a, b: 1e-6 * (narrow_product(a, b) + 1) + a @ b, INEXACT) is None
    assert problem(op, lambda a, b: 1e-6 * (a @ b + 1) + narrow_product(a, b), INEXACT)


def test_an_error_is_allowed_only_at_the_sizes_of_its_variant(declare):
    declare(Tolerance(operand_bits=11))
    op = load_operator("gemm", shape={"M": 8, "N": 4, "K": 9}, dynamic={"M": [1, 8]})
    steps = (Variant((("M", 1, 2),)), *INEXACT)
    assert problem(op, lambda a, b: narrow_product(a, b) if len(a) <= 2 else a @ b, steps) is None
    assert "with M = 8" in problem(op, narrow_product, steps)


def test_a_coarse_error_adds_a_tight_check_against_the_rewritten_operator(declare, monkeypatch):
    declare(Tolerance(result_error=0.2), Contract)
    formula = "Y[i:8, j:8] = sum({} * B[k, j] for k in range(512))"
    op, rounded = (
        written(formula.format(x), A=[8, 512], B=[512, 8]) for x in ("A[i, k]", "float16(A[i, k])")
    )
    monkeypatch.setattr(standards, "apply_rewrites", lambda *_: (replace(op, stages=rounded.stages), []))
    steps = (Contract("Y", ("k",)),)
    assert problem(op, lambda a, b: a.astype(np.float16) @ b, steps) is None
    assert "as rewritten" in problem(op, lambda a, b: a[:, 1:].astype(np.float16) @ b[1:], steps)
    assert "as rewritten" not in problem(op, lambda a, b: 0 * a @ b, steps)
