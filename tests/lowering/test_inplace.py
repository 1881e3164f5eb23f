"""Outputs that may be the same array as an input."""

import ctypes
import mmap
import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline import runtime
from pipeline.base.errors import OperatorError
from pipeline.codegen import build
from pipeline.codegen.gpu import emulate
from pipeline.language import operator_from_stages, parse_operator, structural_hash
from pipeline.lowering import lower
from pipeline.lowering.ir import For, statements
from pipeline.measure.check.checker import Checker
from tests.support import gpus
from tests.support.kernels import HOST, auto_steps, kernel, steps
from tests.support.random_schedules import random_schedule

POS = {"shape": [], "dtype": "int32", "range": [-3, "T + 3"]}
APPEND = "Out[t:T, d:D] = New[d] if t == Pos else Cache[t, d]"
APPEND_INPUTS = {"New": ["D"], "Pos": POS}
SOFTMAX = "Sum[t:T] = sum(exp(Cache[t, d]) for d in range(D))\nOut[t:T, d:D] = exp(Cache[t, d]) / Sum[t]"
SCORES = "\nScore[t:T] = sum({}[t, d] * New[d] for d in range(D))"


def operator(compute, inputs=APPEND_INPUTS, outputs=("Out",), inplace=None, shape=None, **keys):
    definition = {
        "shape": {"T": 11, "D": 20, **(shape or {})},
        "inputs": {"Cache": ["T", "D"], **inputs},
        "compute": compute,
        "outputs": list(outputs),
        "inplace": {"Out": "Cache"} if inplace is None else inplace,
    }
    return parse_operator(definition | keys, "update")


# Each operator, with the number of rows that its loops must visit.
FORMULAS = {
    "row": (operator(APPEND), 1),
    "rows": (
        operator(
            "Out[t:T, d:D] = New[t - Pos, d] if Pos <= t < Pos + 3 else Cache[t, d]",
            {"New": [3, "D"], "Pos": POS},
        ),
        3,
    ),
    "nested": (
        operator(
            "Out[t:T, d:D] = Cache[t, d] if t < Pos else "
            "(Cache[t, d] + New[d] if t - Pos < 2 else Cache[t, d])"
        ),
        2,
    ),
    "leading rows": (operator("Out[t:T, d:D] = New[d] if t < 4 else Cache[t, d]"), 4),
    "ring": (operator("Out[t:T, d:D] = Cache[t, d] if t != Pos % T else New[d]"), 1),
    "a position for each column": (
        operator(
            "Out[t:T, d:D] = New[d] if Pos[d] == t else Cache[t, d]",
            {"New": ["D"], "Pos": POS | {"shape": ["D"]}},
        ),
        1,
    ),
    "halves that are read again": (
        operator(APPEND + SCORES.format("Out"), outputs=["Out", "Score"], dtype="float16"),
        1,
    ),
    "old values for a later stage": (operator(APPEND + SCORES.format("Cache"), outputs=["Out", "Score"]), 1),
    "condition on the old value": (operator("Out[t:T, d:D] = 0 if Cache[t, d] < 0 else Cache[t, d]", {}), 11),
    "softmax": (operator(SOFTMAX, {}), 11),
    "product": (
        operator(
            "Out[t:T, d:D] = Cache[t, d] + sum(A[t, k] * B[k, d] for k in range(9))",
            {"A": ["T", 9], "B": [9, "D"]},
        ),
        11,
    ),
    "shift of a copy": (
        operator("Old[t:T, d:D] = Cache[t, d]\nOut[t:T, d:D] = Old[t - 1, d] if t > 0 else 0", {}),
        11,
    ),
}


def with_one_array(op, function):
    """Return a function of separate arrays that passes one array for `Cache` and `Out`."""

    def call(cache, *others):
        out = others[len(op.inputs) - 1]
        out[...] = cache
        function(out, *others)

    return call


def assert_right_both_ways(op, function, schedule):
    checker = Checker(op, 0)
    for call in (function, with_one_array(op, function)):
        assert checker.check(call) is None, schedule


@pytest.mark.parametrize("name", FORMULAS)
def test_one_array_and_two_give_the_formulas_result(name):
    op, rng = FORMULAS[name][0], random.Random(name)
    for schedule in (auto_steps(op), random_schedule(op, HOST, rng)):
        assert_right_both_ways(op, kernel(op, schedule), schedule)
    schedule = auto_steps(op, gpus.host())
    assert_right_both_ways(op, emulate(lower(op, schedule, gpus.host())), schedule)


@pytest.mark.parametrize("name", FORMULAS)
def test_only_rows_that_may_change_are_visited(name):
    op, rows = FORMULAS[name]
    func = lower(op, (), HOST)
    assert (
        min(loop.extent for loop in statements(func.body) if isinstance(loop, For) and loop.var == "t")
        == rows
    )
    assert not func.updates[0].snapshot


@pytest.mark.parametrize("target", [lambda: HOST, gpus.opencl], ids=["cpu", "opencl"])
def test_a_schedule_that_reads_overwritten_elements_gets_a_snapshot(target):
    op = FORMULAS["shift of a copy"][0]
    func = lower(op, steps("inline: {stage: Old}"), target())
    assert func.updates[0].snapshot
    cache = np.arange(220, dtype="float32").reshape(11, 20)
    expected = np.vstack([0 * cache[:1], cache[:-1]])
    module = build(func, target())
    assert_array_equal(module(cache), expected)
    module(cache, cache)
    assert_array_equal(cache, expected)


def test_elements_that_keep_their_value_are_not_touched():
    page = mmap.PAGESIZE
    append = kernel(operator(APPEND, shape={"T": 3, "D": page // 4}))
    cache = np.frombuffer(mmap.mmap(-1, 3 * page), "float32").reshape(3, -1)
    for row in (0, 2):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(cache[row].ctypes.data), page, 0) == 0
    append(cache, np.ones(page // 4, "float32"), 1, cache)
    assert cache[1].all()


def test_a_range_whose_length_is_an_input():
    number = {"shape": [], "dtype": "int64"}
    op = operator(
        "Out[t:T, d:D] = 1 if First <= t <= Last else Cache[t, d]", {"First": number, "Last": number}
    )
    assert any(isinstance(loop, For) and loop.limits for loop in statements(lower(op, (), HOST).body))
    fill, rows = kernel(op), np.arange(11)
    for first, last in [
        (2, 5),
        (5, 2),
        (-4, 0),
        (10, 99),
        (11, 12),
        (-(2**63), 2**63 - 1),
        (2**63 - 1, -(2**63)),
    ]:
        cache = np.zeros((11, 20), "float32")
        fill(cache, first, last, cache)
        assert_array_equal(cache[:, 19], (first <= rows) & (rows <= last))


def test_an_output_that_never_changes():
    op = operator("Out[t:T, d:D] = Cache[t, d]", {})
    assert_right_both_ways(op, kernel(op), "the default schedule")


def test_calls(tmp_path):
    append = kernel(FORMULAS["row"][0])
    append.export_library(tmp_path / "append.so")
    new, expected = np.ones(20, "float32"), np.zeros((11, 20), "float32")
    expected[4] = 1
    for function in (append, pickle.loads(pickle.dumps(append)), runtime.load_module(tmp_path / "append.so")):
        for cache in (np.zeros((11, 20), "float32"), np.zeros((20, 11), "float32").T):
            assert_array_equal(function(cache, new, 4), expected)
            assert not cache.any()
            for position in (-(2**31), -1, 11, 2**31 - 1, 4):
                function(cache, new, position, cache)
            assert_array_equal(cache, expected)
    rows = np.zeros((12, 20), "float32")
    with pytest.raises(runtime.ArgumentError, match=r"'Out'.* overlaps 'Cache'"):
        append(rows[1:], new, 4, rows[:-1])
    with pytest.raises(runtime.ArgumentError, match=r"'Out'.* overlaps 'New'"):
        append(rows[1:], rows[1], 4, rows[1:])


@pytest.mark.parametrize(
    ("compute", "keys", "message"),
    [
        ("Out[t:T, d:D] = Cache[T - 1 - t, d]", {}, "another of its elements may already have overwritten"),
        (
            APPEND + "\nChange[t:T, d:D] = Out[t, d] - Cache[t, d]",
            {"outputs": ["Out", "Change"]},
            "'Change' reads 'Cache' after 'Out' has overwritten it",
        ),
        ("Out[t:T] = Cache[t, 0]", {}, r"'Out' is float32\[11\] and 'Cache' is float32\[11, 20\]"),
        (APPEND, {"inplace": {"Cache": "Out"}}, r"'Cache' is not an output. Write \{Out: Cache\}"),
        (APPEND, {"inplace": {"Out": "Cach"}}, "'Cach' is not an input"),
        (APPEND, {"inplace": ["Out"]}, "inplace: Expected a mapping"),
        (APPEND, {"constants": ["Cache"]}, "'Cache' is constant"),
    ],
)
def test_refusals(compute, keys, message):
    with pytest.raises(OperatorError, match=message):
        operator(compute, **keys)


def test_the_key_is_part_of_the_workload():
    op = FORMULAS["row"][0]
    again = operator_from_stages("again", op.inputs, op.stages, op.outputs, inplace=op.inplace)
    assert structural_hash(again) == structural_hash(op) != structural_hash(operator(APPEND, inplace={}))
