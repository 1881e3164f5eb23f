"""No legal schedule computes a wrong result at any run-time size."""

import random

import pytest

from pipeline.codegen.gpu import emulate
from pipeline.lowering import lower
from pipeline.search import load_space
from tests.support.dynamic import assert_right_at, random_dynamic_operator, size_samples
from tests.support.kernels import WIDTHS, kernel
from tests.support.random_schedules import random_point, random_schedule


@pytest.mark.parametrize("seed", range(40))
def test_random_operator(seed):
    rng = random.Random(seed)
    op, target = random_dynamic_operator(rng), rng.choice(WIDTHS)
    for schedule in (random_point(load_space("auto", op, target), rng), random_schedule(op, target, rng)):
        assert_right_at(op, kernel(op, schedule, target), size_samples(op, rng), schedule)
