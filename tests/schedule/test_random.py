"""The random schedules that other tests rely on really contain every kind of step, and large tiles."""

import random
from typing import get_args

from pipeline.language import parse_operator
from pipeline.lowering import lower
from pipeline.lowering.ir.traversal import unrolled_size
from pipeline.schedule.steps import Bind, BindOnline, QuantizeActivations, StageStep, Strassen, Winograd
from tests.support.cross import AVX2
from tests.support.formulas import small_operator
from tests.support.random_schedules import random_schedule

# Only a GPU's schedules bind loops, and inexact steps need fast math.
_NOT_DRAWN = {Bind, BindOnline, QuantizeActivations, Strassen, Winograd}
REPEATED = "T[i:12] = exp(X[i]) + 1\nY[i:12] = T[i] * exp(X[i])"
CLAMPED = "Y[i:40] = sum(X[min(i + k, 11)] for k in range(3))"
SCANS = "Y[i:12] = " + " + ".join(f"{name}(X[k] for k in range(i + 1))" for name in ("sum", "max", "min"))
WASTEFUL = """
T[i:8, j:2] = sum(exp(X[k]) for k in range(12) if i <= k < i + 2)
Y[i:8, j:2] = T[i, j] * sum(exp(X[k]) for k in range(12))
"""


def test_every_kind_of_step_survives_and_some_tiles_are_large():
    missing, largest = set(get_args(StageStep)) - _NOT_DRAWN, 0
    names = ["gemm_int8", "softmax", "cumsum", "dense_w4", "matrix_chain", "max_pool2d", "argmax"]
    operators = list(map(small_operator, names))
    for compute in (WASTEFUL, CLAMPED, REPEATED, SCANS):
        operators.append(parse_operator({"inputs": {"X": [12]}, "compute": compute, "outputs": ["Y"]}, "op"))
    for seed in range(400):
        op = operators[seed % len(operators)]
        schedule = random_schedule(op, AVX2, random.Random(seed))
        missing -= set(map(type, schedule))
        largest = max(largest, unrolled_size(lower(op, schedule, AVX2).body))
        if not missing and largest > 64:
            break
    assert not missing
    assert largest > 64
