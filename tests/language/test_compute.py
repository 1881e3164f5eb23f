import itertools
import random
from contextlib import suppress

import numpy as np
import pytest

from pipeline.base.dtypes import BITS, BOOL, HALVES, computed_in
from pipeline.base.errors import OperatorError
from pipeline.base.expr import Binary, Select, Unary, loads, walk
from pipeline.base.notation import format_expr
from pipeline.language import evaluate, reference
from pipeline.language.reference import envelope
from pipeline.measure.check.checker import Checker
from tests.support.python_kernel import EmptyReduction, python_kernel
from tests.support.random_operators import random_operator
from tests.support.written import written

TENSORS = {dtype: ([4], dtype) for dtype in BITS}


def summary(op):
    return [(stage.name, "".join(axis.name for axis in stage.axes), stage.dtype) for stage in op.stages]


@pytest.mark.parametrize("in_envelopes", [False, True])
def test_random_operators_mean_what_python_makes_of_their_text(in_envelopes, monkeypatch):
    if in_envelopes:
        monkeypatch.setattr(envelope, "_LEAST_ITERATIONS", 0)
        monkeypatch.setattr(envelope, "_LEAST_REUSE", 0)
    compared = 0
    for seed in range(150):
        op = random_operator(random.Random(seed))
        with suppress(EmptyReduction):
            assert Checker(op, seed).check(python_kernel(op)) is None, op.definition
            compared += 1
    assert compared > 100


def test_random_operators_keep_the_invariants_that_lowering_needs():
    for seed in range(150):
        op = random_operator(random.Random(seed))
        for stage in op.stages:
            assert stage.dtype in BITS
            assert stage.body.dtype == computed_in(stage.dtype)
            assert all(op.tensors[load.tensor].dtype == load.dtype for load in loads(stage.body))
            for node in walk(stage.body):
                assert not isinstance(node, Binary | Unary | Select) or node.dtype not in HALVES
                assert not isinstance(node, Binary | Select) or node.a.dtype == node.b.dtype
                assert not isinstance(node, Select) or node.condition.dtype == BOOL != node.dtype


def test_tensors_promote_as_in_numpy():
    for a, b in itertools.combinations_with_replacement(set(BITS) - {"bfloat16"}, 2):
        op = written("Y[i:4] = A[i] + B[i]", A=TENSORS[a], B=TENSORS[b])
        assert op.stages[0].dtype == ("int32" if {a, b} == {"int8", "uint8"} else np.result_type(a, b).name)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("int8[i] * 2 + i", "int8"),
        ("int8[i] * 0.5", "float64"),
        ("int32[i] / 2", "float64"),
        ("float16[i] * sqrt(2) + i / 3", "float16"),
        ("bfloat16[i] + int8[i]", "bfloat16"),
        ("bfloat16[i] + float16[i]", "float32"),
        ("float32[i] * (int64[i] > 0)", "float32"),
        ("float32[i] if i else -inf", "float32"),
        ("exp(int32[i])", "float64"),
        ("sum(int32(int8[k]) for k in range(4))", "int32"),
        ("sum(float32[k] > 0 for k in range(4))", "int64"),
        ("float32[i] / sum(1 for k in range(4) if k <= i)", "float32"),
        ("float32[i] > 0", "uint8"),
        ("i", "int64"),
        ("i / 2", "float32"),
        ("0", "float32"),
    ],
)
def test_a_stages_type_comes_from_its_expression(text, dtype):
    assert written(f"Y[i:4] = {text}", **TENSORS).stages[-1].dtype == dtype


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Q[i] + Q[i]", [0, -14, 0, -2]),
        ("Q[i] // 2", [-64, -4, 0, 63]),
        ("Q[i] % -3", [-2, -1, 0, -2]),
        ("Q[i] < 1000", [1, 1, 1, 1]),
        ("Q[i] == i * 128", [0, 0, 0, 0]),
        ("Q[i] < uint64(i)", [1, 1, 1, 0]),
        ("uint64(Q[i]) <= Q[i]", [0, 0, 1, 1]),
        ("int8(float32(Q[i]) * 1.5)", [-128, -10, 0, 127]),
        ("uint64(float32(Q[i]) * inf)", [0, 0, 0, 2**64 - 1]),
        ("int8(300) + i", [44, 45, 46, 47]),
        ("Q[i] or 5", [-128, -7, 5, 127]),
        ("Q[i] and i", [0, 1, 0, 3]),
        ("(i > 1) + (i > 2)", [0, 0, 1, 2]),
        ("(i > 2) if i % 2 else (i < 1)", [1, 0, 0, 1]),
        ("1 if Q[i] > 0 else -1 if Q[i] < 0 else 0.5", [-1, -1, 0.5, 1]),
        ("max(i, 1, Q[i])", [1, 1, 2, 127]),
        ("(i + 1) ** -1", [1, 1 / 2, 1 / 3, 1 / 4]),
        ("float32(float16(2049 + i))", [2048, 2050, 2052, 2052]),
        ("sum(k for k in range(9, 0, -4)) * i", [0, 15, 30, 45]),
        ("max(Q[k] for k in range(4) if k < i)", [-128, -128, -7, 0]),
        ("max(Q[k] > -8 for k in range(4) if k < i)", [0, 0, 1, 1]),
        ("min(Q[k] > -8 for k in range(4) if k < i)", [1, 0, 0, 0]),
        ("prod(k + 1 for k in range(4) if k <= i if k)", [1, 2, 6, 24]),
        ("i + sum(i for i in range(3))", [3, 4, 5, 6]),
        ("Q[i] if 2 > 1 else Q[i + 9]", [-128, -7, 0, 127]),
        ("100 // Q[i] if Q[i] else 0", [-1, -15, 0, 0]),
    ],
)
def test_values(text, expected):
    (found,) = reference(
        written(f"Y[i:4] = {text}", Q=([4], "int8")), [np.array([-128, -7, 0, 127], np.int8)]
    )
    assert found.tolist() == pytest.approx(expected, rel=1e-7 if found.dtype.kind == "f" else 0, abs=0)


def test_naming_a_weak_value_does_not_change_its_type():
    op = written("Count[i:4] = i + 1\nMask[i:4] = X[i] > 0\nY[i:4] = X[i] / Count[i] * (Mask[i] - 1)", X=[4])
    assert op.stages[-1].dtype == "float32"
    assert reference(op, [np.array([1, -4, 1, -8])])[0].tolist() == [0, 2, 0, 2]


def test_half_precision_is_rounded_only_at_the_outputs():
    op = written("T[i:4] = X[i] * 3\nU[i:4] = T[i] + 1\nY[i:4] = U[i] * 2", ["T", "Y"], "float16", X=[4])
    assert summary(op) == [
        ("T.wide", "i", "float32"), ("T", "i", "float16"), ("U", "i", "float32"), ("Y", "i", "float16"),
    ]  # fmt: skip
    assert format_expr(op.tensors["U"].body) == "T.wide[i] + 1.0"


def test_a_nested_reduction_gets_a_stage_over_the_axes_that_it_uses():
    op = written(
        "Unused[i:4] = i\n"
        "Y[i:4, j:5] = (max(sum(X[k, r] for r in range(5)) for k in range(4))"
        " + sum(X[i, r] for r in range(5)) if j else 0)",
        X=[4, 5],
    )
    assert [row[:2] for row in summary(op)] == [("Y.sum", "k"), ("Y.max", ""), ("Y.sum2", "i"), ("Y", "ij")]


@pytest.mark.parametrize(
    ("term", "ids"), [("X[i - 1]", [0, 0]), ("X[Ids[i]]", [9, 0]), ("8 // Ids[i]", [0, 4])]
)
def test_a_nested_reduction_keeps_the_guards_that_it_needs(term, ids):
    op = written(
        f"Y[i:2, j:2] = sum({term} for k in range(2)) if i == 1 + j else 0", X=[1], Ids=([2], "int32")
    )
    assert reference(op, [np.array([2]), np.array(ids)])[0].tolist() == [[0, 0], [4, 0]]


def test_small_positive_powers_become_products():
    body = written("Y[i:4] = X[i]**3 + X[i]**-0.5 + X[i]**1.5", X=[4]).stages[0].body
    assert format_expr(body) == "X[i] * X[i] * X[i] + X[i] ** -0.5 + X[i] ** 1.5"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Y[i:4] = Q[i] / Q[i]", "two integer tensors"),
        ("Y[i:4] = Q[i] + 200", "200 does not fit in int8"),
        ("Y[i:4] = Q[i] ** -1", "negative power"),
        ("Y[i:4] = X[i] << 1", "takes integers"),
        ("Y[i:4] = Q[i] // 0", "divides by zero"),
        ("Y[i:4] = X[i / 2]", "must be an integer"),
        ("Y[i:4] = X[i, i]", "1 dimensions, but 2 indices"),
        ("Y[i:4] = X", "1 dimensions, but 0 indices"),
        ("Y[i:4] = x[i]", "Did you mean 'X'"),
        ("Y[i:4] = Y[i]", "reads itself"),
        ("Y[i:4] = expp(X[i])", "Did you mean 'exp'"),
        ("Y[i:4] = np.exp(X[i])", "plain names"),
        ("Y[i:4] = X[i] ^ 2", r"'\*\*'"),
        ("Y[i:4] = 'text'", "not a real number"),
        ("Y[i:4] = __import__('os')", "Unknown function"),
        ("Y[i:4] = sum([X[k] for k in range(4)])", "one generator"),
        ("Y[i:4] = sum(X[k] for k in range(0, 4, i))", "step cannot vary"),
        ("Y[i:4] = sum(X[k] for k in range(3, 1))", "out of order"),
        ("Y[i:4] = sum(X[k] for k in X)", "runs over range"),
        ("Y[i:4] = sum(X[i] for i in range(4))", "'i' is taken"),
        ("Y[i:4, i:4] = 1", "'i' is taken"),
        ("Y[i] = X[i]", "a name and an extent"),
        ("Y[i:4] += X[i]", "defined once"),
        ("X[i:4] = 1", "already defined"),
        ("a = 1\na = 2", "line 2: 'a' is already defined"),
        ("a = X[0]", "A constant cannot read a tensor"),
        ("a = inf - inf", "not a real number"),
        ("a = log(-1)", "not defined"),
        ("import os", "A statement is"),
    ],
)
def test_a_fault_is_explained(text, message):
    with pytest.raises(OperatorError, match=message):
        written(text, X=[4], Q=([4], "int8"))


LIMITS = {
    "constants, 128 bits": ["a = 9**9**9**9", "a = 2**99 * 2**99"],
    "1,000 constants": ["\n".join(f"a{n} = 1" for n in range(1001))],
    "256 stages": ["\n".join(f"T{n}[i:4] = 1" for n in range(257))],
    "16 axes": [f"Y[{', '.join(f'a{n}:1' for n in range(17))}] = 1"],
    "iterations": ["Y[i:2**20] = sum(1 for k in range(2**64 - 1))"],
    "tensor's memory": ["Y[i:2**20, j:2**20] = 1"],
    "20,000 operations": ["Y[i:4] = " + "(" * 9 + "X[i]" + ")**8" * 9],
    r"2\*\*62": ["Y[i:4] = i * 2**61", "Y[i:4] = int64(float64(i) * 1e30) + 1"],
    "depth": [
        *("Y[i:4] = " + " + ".join(["X[i]"] * count) for count in (200, 100_000)),
        "Y[i:4] = " + " and ".join(["i > 0"] * 5000),
        "Y[i:4] = " + " < ".join(["i"] * 5000),
        "Y[i:4] = " + "(" * 5000 + "1" + ")" * 5000,
        "Y[i:4] = " + "Q[" * 190 + "i" + "]" * 190,
        "Y[()] = sum(1 for k in range(4)" + " if k" * 5000 + ")",
    ],
}


@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_is_named(limit):
    for text in LIMITS[limit]:
        with pytest.raises(OperatorError, match=f"limit.*{limit}"):
            written(text, X=[4], Q=([4], "int8"))


def test_scalar_expressions_are_pythons():
    values = {"a": 7, "b": -2, "on": False}
    for text in [
        "a // b + a % b",
        "0 < a <= 7 != b",
        "on or a",
        "not on and a / b",
        "max(a, b, 9) ** 2",
        "on and 1//0",
    ]:
        assert repr(evaluate(text, values)) == repr(eval(text, dict(values)))
    with pytest.raises(OperatorError, match="divides by zero"):
        evaluate("a % (b + 2)", values)
