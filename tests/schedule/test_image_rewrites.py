"""The rewrites `narrow_integers`, `expand_reduction` and `separate_filter` keep an operator's results."""

import random

import numpy as np
import pytest

from pipeline.base.dtypes import integer_range
from pipeline.base.errors import OperatorError, ScheduleError
from pipeline.language import reference
from pipeline.schedule.rewrites import apply_rewrite
from pipeline.schedule.steps import ExpandReduction, NarrowIntegers, SeparateFilter
from tests.support.kernels import assert_right, auto_steps, kernel
from tests.support.written import written

_INPUTS = {"A": "uint8", "B": "int8", "D": "int16", "E": "int32"}
_FORMS = [
    "{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {n}", "{a} + {n}", "-{a}", "abs({a})", "{a} // {n}",
    "{a} // -{n}", "{a} >> {k}", "{a} << {k}", "{a} & {n}", "{a} ^ {b}", "{a} | {b}", "min({a}, {b})",
    "max({a}, {n})", "{a} if {a} < {b} else {b}", "int32(uint8({a}))", "int32(int16({a}))", "int64({a})",
    "int32(uint32({a}) >> {k})", "{a} // (1 + int32(A[i]))", "int32({a} > {n})", "{a} % {n}",
]  # fmt: skip


def _expression(rng, leaves, depth):
    if not depth:
        return f"int32({rng.choice(leaves)}[i])"
    a, b = (f"({_expression(rng, leaves, rng.randrange(depth))})" for _ in range(2))
    return rng.choice(_FORMS).format(
        a=a, b=b, n=rng.choice([1, 2, 3, 9, 128, 255, 256, 300]), k=rng.randrange(18)
    )


@pytest.mark.parametrize("seed", range(4))
def test_narrowing_changes_no_result(seed):
    rng, data, narrowed = random.Random(seed), np.random.default_rng(seed), 0
    inputs = []
    for dtype in _INPUTS.values():
        low, high = integer_range(dtype)
        ends, anywhere = data.choice([low, high, 0, 1], 400), data.integers(low, high, 400)
        inputs.append(np.where(data.random(400) < 0.5, ends, anywhere).astype(dtype))
    for number in range(60):
        leaves = [*rng.choice(["A", "AB", "ABDE"])]
        result = rng.choice(["uint8", "int8", "int16", "int32", "float32"])
        first, second = _expression(rng, leaves, 3), _expression(rng, ["S", *leaves], 3)
        compute = f"S[i:400] = {first}\nY[i:400] = {result}({second})"
        try:
            op = written(compute, **{name: ([400], dtype) for name, dtype in _INPUTS.items()})
            rewritten = apply_rewrite(op, NarrowIntegers("Y"))
        except (OperatorError, ScheduleError):
            continue
        narrowed += 1
        (expected,), (found,) = reference(op, inputs), reference(rewritten, inputs)
        if number % 10 == 0:
            kernel(op, (NarrowIntegers("Y"),))(*inputs, found := np.empty(400, result))
        assert np.array_equal(found, expected), compute
    assert narrowed > 40


@pytest.mark.parametrize(
    ("stage", "result", "dtype"),
    [
        ("int32(X[i]) * 257", "S[i]", "uint16"),
        ("int32(X[i]) * 258", "S[i]", "int32"),
        ("int32(X[i]) - 256", "S[i]", "int16"),
        ("int32(X[i]) * K[i]", "uint8(S[i] // 256)", "uint16"),
        ("int32(X[i]) * K[i]", "uint8(S[i] // 512)", "int32"),
    ],
)
def test_a_stage_gets_the_narrowest_type(stage, result, dtype):
    compute = f"S[i:4] = {stage}\nY[i:4] = {result}\nZ[i:4] = int32(X[i]) // 3"
    op = written(compute, ["Y", "Z"], X=([4], "uint8"), K=([4], "int32"))
    assert apply_rewrite(op, NarrowIntegers("Z")).stage("S").dtype == dtype


def test_padding_adds_nothing_to_an_expanded_sum_beside_an_infinite_weight():
    op = written(
        "P[i:6] = X[i - 1] if 1 <= i <= 4 else 0\nY[i:4] = sum(P[i + r] * K[r] for r in range(3))",
        X=[4],
        K=[3],
    )
    y = np.empty(4, np.float32)
    kernel(op, (ExpandReduction("Y"),))(np.ones(4, np.float32), np.array([np.inf, 1, 1], np.float32), y)
    assert y.tolist() == [2, np.inf, np.inf, np.inf]


@pytest.mark.parametrize(
    ("term", "message"),
    [("X[i]", "not a plain reduction"), ("sum(X[k] for k in range(2000))", "more than 1024 terms")],
)
def test_only_a_short_reduction_is_expanded(term, message):
    with pytest.raises(ScheduleError, match=message):
        apply_rewrite(written(f"Y[i:4] = {term}", X=[2000]), ExpandReduction("Y"))


def _window(term, combiner="sum", condition=""):
    compute = f"Y[y:3, x:130] = {combiner}({term} for r in range(5) for s in range(5) {condition})"
    return written(compute, X=[7, 264], K=[5], M=[5, 5])


@pytest.mark.parametrize(
    "arguments",
    [
        ["K[r] * X[y + r, max(2 * x + s - 2, 0)] * K[s]"],
        ["abs(X[y + r - 2, x + s - 2])", "min", "if y + r >= 2 and x + s >= 2"],
    ],
)
def test_a_separable_window_takes_two_passes(arguments):
    op = _window(*arguments)
    assert_right(op, (SeparateFilter("Y", "s"),) if len(arguments) == 1 else None)
    assert SeparateFilter("Y", "r") in auto_steps(op, **{"Y.separate": True})


@pytest.mark.parametrize(
    "arguments",
    [
        ["M[r, s] * X[y + r, x + s]"],
        ["X[y + r, x + s] - X[y, x]"],
        ["X[y + r, x + s] - X[y + r, x + 4 - s]"],
        ["X[y + r, x + s + r]"],
        ["K[s] * X[y + r, x + s]", "max"],
        ["X[y + r, x + s]", "max", "if r + s < 5"],
    ],
)
def test_a_window_that_is_not_separable_is_refused(arguments):
    with pytest.raises(ScheduleError, match="not separable"):
        apply_rewrite(_window(*arguments), SeparateFilter("Y", "r"))
