"""No legal schedule computes a wrong result."""

import random

import numpy as np
import pytest

from pipeline.measure.check.checker import Checker
from pipeline.search import load_space
from tests.support.formulas import SMALL_SHAPES, small_operator
from tests.support.kernels import WIDTHS, assert_right, kernel, steps
from tests.support.random_operators import random_operator
from tests.support.random_schedules import random_point, random_schedule
from tests.support.written import written


@pytest.mark.parametrize("batch", range(4))
def test_gemm_under_200_random_schedules(batch):
    op, rng = small_operator("gemm", M=12, N=20, K=18), random.Random(batch)
    a, b = (np.random.default_rng(0).integers(-9, 9, x.shape).astype(np.float32) for x in op.inputs)
    reduction_first = steps("reorder: {stage: C, loops: [k, i, j]}")
    for number in range(50):
        target = rng.choice(WIDTHS)
        schedule = random_schedule(op, target, rng, reduction_first if number % 4 == 0 else ())
        c = np.full((12, 20), np.nan, np.float32)
        kernel(op, schedule, target)(a, b, c)
        assert np.array_equal(c, a @ b), schedule


@pytest.mark.parametrize("name", SMALL_SHAPES)
def test_shipped_operator(name):
    op, rng = small_operator(name), random.Random(name)
    checker = Checker(op, 0)
    for target in WIDTHS:
        assert_right(op, random_point(load_space("auto", op, target), rng), target, checker)
    assert_right(op, random_schedule(op, target, rng), target, checker)


@pytest.mark.parametrize("seed", range(60))
def test_random_operator(seed):
    rng = random.Random(seed)
    op, target = random_operator(rng), rng.choice(WIDTHS)
    checker = Checker(op, seed)
    assert_right(op, random_point(load_space("auto", op, target), rng), target, checker)
    assert_right(op, random_schedule(op, target, rng), target, checker)


def test_every_value_of_an_outer_loop_is_kept_when_a_strided_tile_straddles_the_end():
    schedule = steps(
        "split: {stage: Y, loop: i, factors: [4], into: [hi, lo]}",
        "reorder: {stage: Y, loops: [lo, hi]}",
        "vectorize: {stage: Y, loop: hi}",
    )
    assert_right(written("Y[i:17] = X[i]", X=[17]), schedule)
