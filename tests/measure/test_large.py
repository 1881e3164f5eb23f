"""The cheaper checks of large operators, against planted faults. A low threshold keeps the tests small."""

import numpy as np
import pytest

from pipeline.language import load_operator
from pipeline.language.reference import reference
from pipeline.language.reference.cropping import crop, slices
from pipeline.language.reference.independent_axes import independent_axes
from pipeline.measure.check import checker as checker_module
from pipeline.measure.check import expected, plan
from pipeline.measure.check.checker import Checker
from pipeline.measure.check.data import random_values
from tests.support.formulas import WITH_ONE_OUTPUT, formula, small_operator
from tests.support.written import written


@pytest.fixture(autouse=True)
def low_threshold(monkeypatch):
    monkeypatch.setattr(plan, "_LARGE_COST", 1 << 15)
    monkeypatch.setattr(checker_module, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(expected, "_CHUNK_ELEMENTS", 1 << 11)


def softmax(x):
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def blur(x, weights=(1, 1, 1)):
    padded = np.pad(x, 1, "edge")
    rows = sum(weight * padded[r : r + len(x)] for r, weight in enumerate(weights))
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


BLUR = """T[i:301, j:203] = X[max(i - 1, 0), j] + X[i, j] + X[min(i + 1, 300), j]
Y[i:301, j:203] = T[i, max(j - 1, 0)] + T[i, j] + T[i, min(j + 1, 202)]"""
CAUSAL = "Y[i:301, j:203] = sum(X[i, k] * W[k, j] * (j + 1) for k in range(40) if k <= i)"
MASK = np.tri(301, 40, dtype="float32")

# Each has an operator, a correct kernel, and a kernel that drops the last term of a sum.
REPEATED = {
    "gemm": (
        load_operator("gemm", shape={"M": 301, "N": 203, "K": 64}),
        np.matmul,
        lambda a, b: a[:, :-1] @ b[:-1],
    ),
    "gemm_int8": (
        load_operator("gemm_int8", shape={"M": 301, "N": 203, "K": 64}),
        lambda a, b: a.astype("int32") @ b,
        lambda a, b: a[:, :-1].astype("int32") @ b[:-1],
    ),
    "softmax": (
        load_operator("softmax", shape={"M": 1001, "N": 50}),
        softmax,
        lambda x: np.exp(x) / np.exp(x)[:, :-1].sum(1, keepdims=True),
    ),
    "attention": (
        load_operator("attention", shape={"heads": 2, "seq": 131, "size": 16}),
        lambda q, k, v: softmax(q @ k.mT / 4) @ v,
        lambda q, k, v: softmax(q @ k.mT / 4)[..., :-1] @ v[:, :-1],
    ),
}
SAMPLED = {
    "blur": (written(BLUR, X=[301, 203]), blur, lambda x: blur(x, (1, 1, 0))),
    "causal": (
        written(CAUSAL, X=[301, 40], W=[40, 203]),
        lambda x, w: (x * MASK) @ w * np.arange(1, 204),
        lambda x, w: (x * MASK)[:, :-1] @ w[:-1] * np.arange(1, 204),
    ),
}


def kernel(function, damage=lambda y: None):
    def run(*arrays):
        arrays[-1][...] = function(*arrays[:-1])
        damage(arrays[-1].reshape(-1, arrays[-1].shape[-1]))

    return run


def add_one(*index):
    def damage(y):
        y[index] += 1 + abs(y[index])

    return damage


@pytest.mark.parametrize("name", REPEATED | SAMPLED)
def test_the_quick_check_finds_a_wrong_edge_a_dropped_term_and_an_unwritten_element(name):
    op, correct, dropped = (REPEATED | SAMPLED)[name]
    chosen = plan.plan_check(op)
    assert chosen.periods if name in REPEATED else chosen.box_shapes
    checker = Checker(op, 0)
    assert checker.check(kernel(correct), quick=True) is None and checker.check(kernel(correct)) is None
    assert checker.check(kernel(dropped), quick=True)
    for edge in (np.s_[-2:, :], np.s_[:, -3:], np.s_[:1, :], np.s_[-1:, -1:]):
        assert checker.check(kernel(correct, add_one(*edge)), quick=True)

    def skip_one(*arrays):
        before = arrays[-1].flat[2345]
        arrays[-1][...] = correct(*arrays[:-1])
        arrays[-1].flat[2345] = before

    assert "was not written" in checker.check(skip_one, quick=True)


@pytest.mark.parametrize("name", REPEATED | SAMPLED)
def test_one_wrong_element_is_found_wherever_it_is(name):
    op, correct, _ = (REPEATED | SAMPLED)[name]
    checker, rng = Checker(op, 0), np.random.default_rng(1)
    for row, column in rng.integers((262, 16), size=(6, 2)):
        problem = checker.check(kernel(correct, add_one(row, column)), quick=name in REPEATED)
        assert f"{column}] is " in problem and "(1 of" in problem


def test_a_term_dropped_from_one_element_of_a_long_sum_is_found():
    def run(a, b, c):
        c[...] = a @ b
        c[37, 21] -= a[37, 5] * b[5, 21]

    assert "C[37, 21]" in Checker(load_operator("gemm", shape={"M": 40, "N": 40, "K": 9000}), 0).check(run)


@pytest.mark.parametrize("distance", [1, 16, 32, 64, 128, 256])
def test_repeated_rows_do_not_hide_a_kernel_that_reads_the_wrong_row(distance):
    checker = Checker(REPEATED["gemm"][0], 0)
    assert checker.check(kernel(lambda a, b: a[np.arange(301) % distance] @ b), quick=True)


def test_a_changed_input_is_found_among_repeated_rows():
    def run(a, b, c):
        c[...] = a @ b
        a[299, 7] += 1

    assert "changed its input 'A'" in Checker(REPEATED["gemm"][0], 0).check(run, quick=True)


def test_only_a_large_operator_stops_after_one_call():
    for op, count in ((REPEATED["gemm"][0], 1), (small_operator("gemm"), 2)):
        calls = []
        assert Checker(op, 0).check(kernel(np.matmul, calls.append), quick=True) is None
        assert len(calls) == count


@pytest.mark.parametrize(
    ("compute", "independent"),
    [
        ("Y[i:8, j:8] = X[i, j] + X[j, i]", {"X0 X1 Y0 Y1"}),
        ("Y[i:8, j:8] = sum(X[i, k] for k in range(8)) * X[i, j]", {"X0 Y0"}),
        ("Y[i:8, j:8] = X[i, j] if j < 3 else 0", {"X0 Y0"}),
        ("Y[i:7, j:8] = X[i, j]", {"X1 Y1"}),
        ("Y[i:8, j:8] = X[i, j] - X[0, j]", {"X1 Y1"}),
        ("Y[i:8, j:8] = X[int32(abs(X[i, 0])), j]", set()),
    ],
)
def test_an_axis_is_independent_only_if_nothing_depends_on_the_position_along_it(compute, independent):
    op = written(compute, X=[8, 8])
    named = ([f"{x}{d}" for x, d in axis.dimensions if x in ("X", "Y")] for axis in independent_axes(op))
    assert {" ".join(sorted(names)) for names in named if any("X" in name for name in names)} == independent


@pytest.mark.parametrize("name", WITH_ONE_OUTPUT)
def test_every_shipped_operator_can_be_cropped_and_checked_cheaply(name, monkeypatch):
    op, rng = small_operator(name), np.random.default_rng(0)
    inputs = {tensor.name: random_values(tensor, rng, True) for tensor in op.inputs}
    [whole] = reference(op, list(inputs.values()))
    for _ in range(3):
        box = tuple(range(*sorted(rng.choice(extent + 1, 2, replace=False))) for extent in whole.shape)
        cropped, kept = crop(op, op.outputs[0], box)
        [part] = reference(cropped, [inputs[x.name][slices(kept[x.name])] for x in cropped.inputs])
        np.testing.assert_allclose(part, whole[slices(box)], atol=1e-12)
    monkeypatch.setattr(plan, "_LARGE_COST", plan.reference_cost(op) * 0.9)
    monkeypatch.setattr(plan, "_LEAST_PERIOD", 2)
    assert (
        Checker(op, 0).check(kernel(lambda *arrays: formula(op, arrays)) if whole.ndim else scalar(op))
        is None
    )


def scalar(op):
    return lambda *arrays: arrays[-1].fill(formula(op, arrays[:-1]))
