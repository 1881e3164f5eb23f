"""The spellings of one computation give the same values and the same amount of work."""

import numpy as np
import pytest

from pipeline.base.errors import ScheduleError
from pipeline.database.names import Names
from pipeline.language import load_operator, parse_operator
from pipeline.lowering import lower
from pipeline.schedule.rewrites import apply_rewrites
from pipeline.schedule.steps import (
    Absorb,
    DropAxes,
    Hoist,
    Reindex,
    RewriteStep,
    SearchByChunks,
    Share,
    SolveConditions,
    StoreEdges,
    Tabulate,
)
from pipeline.search import first_pick, load_space
from pipeline.search.cost.operations import count_instructions
from pipeline.search.rules import spellings as rule
from tests.benchmarks import spellings
from tests.support.cross import AVX2
from tests.support.kernels import assert_right, auto_steps, kernel

INPUTS = {"A": [40, 48], "B": [48, 40], "X": [1100], "Ids": {"shape": [40], "dtype": "int32"}}


def operator(compute, outputs=("Y",), **keys):
    inputs = {name: shape for name, shape in INPUTS.items() if f"{name}[" in compute}
    return parse_operator({"inputs": inputs, "compute": compute, "outputs": list(outputs), **keys}, "op")


def work(op):
    stages = apply_rewrites(op, auto_steps(op, AVX2))[0].stages
    return sum(stage.iterations * (1 + count_instructions(stage.body)) for stage in stages)


@pytest.mark.parametrize("name", spellings.GROUPS)
def test_the_benchmarks_spellings_agree(name, monkeypatch):
    monkeypatch.setattr(rule, "_LEAST_ITERATIONS", 1)
    monkeypatch.setattr(rule, "_STORED_ELEMENT", 0)
    spellings.checked_calls(spellings.operators(name, "small"), kernel)


@pytest.mark.parametrize(
    "name",
    [
        "scaled_product",
        "softmax",
        "max_pool",
        "filter",
        "cosine_similarity",
        "activated_operand",
        "diagonal",
        "strided_product",
        "reflected_convolution",
    ],
)
def test_no_spelling_repeats_work(name):
    amounts = {key: work(op) for key, op in spellings.operators(name, "shape").items()}
    assert max(amounts.values()) <= 2.5 * min(amounts.values()), amounts


@pytest.mark.parametrize("name", ["gemm", "conv2d", "transposed_conv2d", "layer_norm", "softmax", "dense_w4"])
def test_a_plain_formula_is_left_alone(name):
    assert not any(isinstance(step, RewriteStep) for step in auto_steps(load_operator(name), AVX2))


@pytest.mark.parametrize(
    ("condition", "terms"),
    [
        ("abs(k - 2 * i) <= 2", 5),
        ("k // 3 == i", 3),
        ("i - 3 < k <= i and X[k] > 0", 3),
        ("k == 1099 - i", 1),
        ("max(i - 2, 4) <= k < min(i + 2, 30)", 4),
        ("not k < i + 1090 and k < i + 1097", 7),
        ("(k + 1) // 2 >= i and k // 2 < i + 2", 5),
        ("3 * k + 1 == i", 1),
        ("i == 50 - 2 * k", 1),
    ],
)
@pytest.mark.parametrize("combiner", ["sum", "max"])
def test_a_window_visits_only_its_terms(condition, terms, combiner):
    op = operator(f"Y[i:40] = {combiner}(X[k] * (k - i) for k in range(1100) if {condition})")
    assert apply_rewrites(op, auto_steps(op))[0].stages[0].iterations == 40 * terms
    assert_right(op)


def test_the_untuned_pick_keeps_the_rewrites():
    op = spellings.operators("stencil", "shape")["moving range"]
    assert SolveConditions("Y.sum") in first_pick(load_space("auto", op, AVX2), op, AVX2)[1]


def test_a_window_follows_a_run_time_size():
    compute = "Y[i:N] = sum(X[k] for k in range(max(i - 2, 0), min(i + 3, N)))"
    definition = {"shape": {"N": 900}, "dynamic": {"N": [1, 2000]}, "inputs": {"X": ["N"]}}
    op = parse_operator({**definition, "compute": compute, "outputs": ["Y"]}, "op")
    assert SolveConditions("Y") in auto_steps(op)
    run = kernel(op)
    for x in (np.arange(size, dtype=np.float32) for size in (1, 2, 7, 1999)):
        np.testing.assert_array_equal(run(x), np.convolve(x, np.ones(5))[2:-2])


def test_a_key_that_is_out_of_range_selects_no_term():
    op = operator("Y[i:40, j:40] = sum(B[k, j] for k in range(48) if Ids[i] == k)")
    assert SolveConditions("Y") in auto_steps(op)
    table, ids = np.arange(48 * 40, dtype=np.float32).reshape(48, 40), np.arange(-20, 60, 2, np.int32)
    np.testing.assert_array_equal(kernel(op)(table, ids), (ids[:, None] == np.arange(48)) @ table)


def test_a_scale_still_keeps_its_sum_from_overflowing():
    op = operator("Y[i:40, j:40] = sum(A[i, k] / X[i] * B[k, j] / X[j] for k in range(48))")
    assert any(isinstance(step, Hoist) for step in auto_steps(op))
    arrays = (np.full(tensor.shape, 2.0**100, np.float32) for tensor in op.inputs)
    assert (kernel(op)(*arrays) == 48).all()


def test_a_function_under_a_sliding_window_is_computed_once_and_padding_stays_zero():
    op = operator("Y[i:1100] = sum(exp(X[i + r - 3]) * X[r] for r in range(7) if 3 <= i + r < 1103)")
    assert Tabulate("Y", "X") in auto_steps(op)
    assert_right(op)


@pytest.mark.parametrize(
    ("read", "dtype"),
    [
        ("A[min(i + r, 39), max(j + s - 1, 0)]", "float16"),
        ("A[abs(2 * i - 2 * r) % 40, (s - 2 * j) % 48]", "float32"),
        ("A[min(i + r, 39), j + s] * (i + r < 39)", "float32"),
    ],
)
def test_the_edges_of_a_window_are_stored(read, dtype):
    compute = f"Y[c:5, i:38, j:9] = sum({read} * B[3 * r + s, c] for r in range(3) for s in range(3))"
    assert_right(operator(compute, dtype=dtype), [StoreEdges("Y")])


@pytest.mark.parametrize("bit", [1, 4, 5])
def test_an_index_with_a_flipped_bit(bit):
    x, i = np.arange(1100, dtype=np.float32), np.arange(1000)
    got = kernel(operator(f"Y[i:1000] = X[i ^ {bit}] * ((i - 500) ^ {bit})"))(x)
    np.testing.assert_array_equal(got, x[i ^ bit] * ((i - 500) ^ bit))


def test_a_product_that_may_wrap_is_not_widened():
    inputs = {name: {"shape": [32, 64], "dtype": "uint8"} for name in "AB"}
    compute = "Y[i:32, j:32] = sum(int32(int16(A[i, k]) * int16(B[j, k])) for k in range(64))"
    assert_right(parse_operator({"inputs": inputs, "compute": compute, "outputs": ["Y"]}, "op"))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_outputs_are_shared_and_broadcast(dtype):
    row = "sum(exp(A[i, k]) for k in range(48))"
    op = operator(f"Y[i:40, j:48] = {row}\nZ[i:40] = {row}\nW[i:40] = {row}", "YZW", dtype=dtype)
    assert {DropAxes, Share} <= set(map(type, auto_steps(op)))
    assert_right(op)


@pytest.mark.parametrize("function", ["argmax", "argmin"])
def test_a_search_by_chunks_finds_the_first_extreme_or_nan(function):
    op = operator(f"Y[()] = {function}(X[k] for k in range(1100))")
    assert any(isinstance(step, SearchByChunks) for step in auto_steps(op))
    run, sign = kernel(op), 1 if function == "argmax" else -1
    for places, value in [
        ((), 0),
        ((1099,), 2),
        ((1020, 1030), 2),
        ((700, 3), np.inf),
        ((1090, 130), np.nan),
    ]:
        for background in (1, -np.inf):
            x = np.full(1100, background, np.float32)
            x[list(places)] = value
            assert run(sign * x) == getattr(np, function)(sign * x)


def test_a_written_search_has_no_position_in_a_row_with_nan():
    op = operator("M[()] = max(X[k] for k in range(1100))\nY[()] = min(k for k in range(1100) if X[k] == M)")
    assert SearchByChunks("Y", 128) in auto_steps(op)
    run, x = kernel(op), np.arange(1100, dtype=np.float32) % 500
    assert run(x) == 499
    x[1000] = np.nan
    assert run(x) == np.iinfo(np.int64).max


@pytest.mark.parametrize("bounds", ["i + 1", "i, 40", "max(i - 30, 0), i + 1", "40 - i"])
def test_a_product_that_crosses_a_diagonal(bounds):
    assert_right(operator(f"Y[i:40, j:40] = sum(A[i, k] * B[k, j] for k in range({bounds}))"))


def test_a_mask_on_data_hides_both_operands():
    op = operator("Y[i:40, j:40] = sum(A[i, k] * B[k, j] for k in range(48) if X[k] > 0)")
    assert SolveConditions("Y") in auto_steps(op)
    a, b, x = (np.ones(tensor.shape, np.float32) for tensor in op.inputs)
    a[:, 3], b[3], x[3] = np.inf, np.nan, 0
    assert (kernel(op)(a, b, x) == 47).all()


def test_stored_steps_serve_a_renamed_operator():
    text = "Y[i:40, j:40] = sum(sum(tanh(A[i, k + l]) * exp(B[k, j]) for k in range(40)) for l in range(8))"
    op, other = operator(text), operator(text.replace("k", "m").replace("l", "k").replace("Y", "Z"), "Z")
    assert_right(other, Names(other).from_canonical(Names(op).to_canonical(auto_steps(op))))


@pytest.mark.parametrize(
    ("compute", "step", "reason"),
    [
        ("Y[i:40] = A[i, 0]", DropAxes("Y"), "all of its axes"),
        ("T[i:9] = X[0]\nY[i:40] = T[Ids[i]]", DropAxes("T"), "checked at run time"),
        ("T[i:9] = X[i]\nY[i:40] = T[Ids[i]]", Absorb("Y", "T"), "checked at run time"),
        ("Y[()] = max(sum(A[i, k] for k in range(48)) for i in range(40))", Absorb("Y", "Y.sum"), "term"),
        ("Y[i:40] = sum(A[i, k] for k in range(i + 1))", SolveConditions("Y"), "no condition"),
        ("T[i:9] = exp(X[i])\nY[i:9] = exp(X[i + 1]) * T[i]", Share("Y", "T"), "in common"),
        ("Y[i:40, j:9] = exp(A[i - 1, 0]) * j if i else 0", Hoist("Y", ("k",)), "must name loops"),
        ("Y[i:40, j:9] = exp(A[i - 1, 0]) * j if i > j else 0", Hoist("Y", ("i",)), "nothing"),
        ("T[i:9] = exp(X[i])\nY[i:10] = T[i - 1] if i else 0", Reindex("Y", "T"), "through a condition"),
        ("T[i:9] = exp(X[i])\nY[i:8] = T[i] + T[i + 1]", Reindex("Y", "T"), "read once"),
        ("Y[i:40] = sum(X[min(i + k, 30) + k] for k in range(3))", StoreEdges("Y"), "no sliding window"),
        ("Y[i:40] = exp(X[i] + i)", Tabulate("Y", "X"), "nothing"),
    ],
)  # fmt: skip
def test_an_illegal_rewrite_is_refused(compute, step, reason):
    with pytest.raises(ScheduleError, match=reason):
        lower(operator(compute), [step], AVX2)


def test_a_strided_read_of_a_plain_copy_is_not_reindexed():
    shape = {"H": 28, "W": 28, "C": 16, "K": 16, "R": 1, "S": 1, "stride": 2, "pad": 0}
    assert not any(isinstance(step, Reindex) for step in auto_steps(load_operator("conv2d", shape=shape)))
