"""Results that must not depend on the schedule: long sums, subtracted means, and zeros of padding."""

import random

import numpy as np
import pytest

from pipeline import codegen
from pipeline.codegen.gpu import emulate
from pipeline.language import load_operator
from pipeline.language.reference import reference
from pipeline.lowering import lower
from pipeline.search import load_space
from tests.support import gpus, random_schedules
from tests.support.kernels import HOST, assert_right, auto_steps, steps
from tests.support.written import written

TARGETS = {"cpu": lambda: HOST, "cuda": gpus.host, "opencl": gpus.opencl}


@pytest.fixture(params=TARGETS)
def target(request):
    return TARGETS[request.param]()


def on_each_target(name, cases):
    """Run every case on the CPU and with CUDA, and the first with OpenCL, which compiles slowly."""
    pairs = [(case, kind) for case in cases for kind in ("cpu", "cuda")]
    return pytest.mark.parametrize((name, "target"), [*pairs, (pairs[0][0], "opencl")], indirect=["target"])


def built(op, schedule, target):
    func = lower(op, schedule, target)
    kernel = emulate(func) if target.gpu and target.gpu.absent else codegen.build(func, target)

    def run(*inputs):
        output = np.empty(op.stages[-1].shape, op.stages[-1].dtype)
        kernel(*inputs, output)
        return output

    return run


def schedules(op, target, count):
    """Yield the defaults of the automatic space and `count` of its other points. A CPU also gets `naive`."""
    rng, space = random.Random(0), load_space("auto", op, target)
    yield auto_steps(op, target)
    for _ in range(count):
        yield gpus.valid_point(op, target, rng) if target.gpu else random_schedules.random_point(space, rng)
    if target.cpu:
        yield ()


def random_count(target):
    """Return how many random schedules to try. OpenCL gets fewer, because it compiles slowly."""
    return 0 if target.kind == "opencl" else 2


def filled(op, value):
    return [np.full(tensor.shape, value, tensor.dtype) for tensor in op.inputs]


LONG_SUMS = {
    "columns": (written("Y[j:16] = sum(X[i, j] for i in range(1048576)) / 1048576", X=[1048576, 16]), 0.7),
    "prime rows": (written("Y[i:2] = sum(X[i, j] for j in range(500009)) / 500009", X=[2, 500009]), 0.7),
    "two axes": (
        written("Y[c:3] = sum(X[n, c, h] for n in range(701) for h in range(449)) / 314749", X=[701, 3, 449]),
        0.7,
    ),
    "product": (
        written(
            "Y[i:4, j:8] = sum(A[i, k] * B[k, j] for k in range(100003)) / 100003",
            A=[4, 100003],
            B=[100003, 8],
        ),
        0.49,
    ),
}


@on_each_target("name", LONG_SUMS)
def test_a_long_sum_is_accurate(name, target):
    op, expected = LONG_SUMS[name]
    for schedule in schedules(op, target, 2 if target.cpu else 0):
        np.testing.assert_allclose(built(op, schedule, target)(*filled(op, 0.7)), expected, rtol=1e-5)


def test_a_sum_of_100_million_terms_is_accurate():
    op = written("Y[()] = sum(A[i] * A[j] for i in range(10007) for j in range(10007))", A=[10007])
    np.testing.assert_allclose(built(op, (), HOST)(*filled(op, 0.7)), 0.49 * 10007**2, rtol=1e-5)


def test_many_visits_to_a_write_cache_are_accurate():
    op, expected = LONG_SUMS["columns"]
    schedule = steps(
        "split: {stage: Y.sum, loop: i, factors: [3], into: [i0, i1]}",
        "reorder: {stage: Y.sum, loops: [i0, j, i1]}",
        "cache_write: {stage: Y.sum, at: j}",
    )
    np.testing.assert_allclose(built(op, schedule, HOST)(*filled(op, 0.7)), expected, rtol=1e-5)


@pytest.mark.parametrize("target", ["cpu", "cuda"], indirect=True)
def test_subtotals_lose_no_term_under_random_schedules(target):
    op = written(
        "Y[i:3, j:5] = 2 * sum(A[i, j, k] * B[r, k] for r in range(7) for k in range(613))",
        A=[3, 5, 613],
        B=[7, 613],
    )
    rng = random.Random(0)
    for _ in range(3):
        if target.gpu:
            assert gpus.problem(op, gpus.random_schedule(op, target, rng), target) is None
        else:
            assert_right(op, random_schedules.random_schedule(op, target, rng))


def test_an_ordinary_matrix_product_has_one_accumulator(target):
    op = load_operator("gemm", shape={"M": 256, "N": 256, "K": 8192})
    assert "subtotal" not in str(lower(op, auto_steps(op, target), target))


def test_subtotals_do_not_make_a_large_gpu_tile_illegal():
    op, target = load_operator("gemm", shape={"M": 256, "N": 128, "K": 32768}), gpus.host()
    tile = {"C.parts": 1, "C.rows": 16, "C.columns": 8, "C.threads_y": 16, "C.threads_x": 16}
    nest = str(lower(op, auto_steps(op, target, **tile), target))
    assert "C.subtotal2: float32[4, 2, 4, 4]" in nest


def normalised(op, schedule, target, x):
    length = x.shape[1]
    return built(op, schedule, target)(x, np.ones(length, x.dtype), np.zeros(length, x.dtype))


@on_each_target("length", [768, 7, 5003])
def test_layer_norm_of_a_constant_row_is_zero(length, target):
    op = load_operator("layer_norm", shape={"M": 4, "N": length})
    x = np.repeat(np.float32([[12345.678], [-0.1], [7.7e20], [999.99]]), length, 1)
    for schedule in schedules(op, target, random_count(target) // 2):
        assert not normalised(op, schedule, target, x).any()


@pytest.mark.parametrize(
    "compute",
    [
        "Y[i:300, j:4] = X[i, j] - sum(X[k, j] for k in range(300)) / 300",
        "S[j:4] = sum(X[k, j] for k in range(300))\nY[i:300, j:4] = S[j] * (1 / 300) - X[i, j]",
        "M[()] = sum(X[k, c] / 1200 for k in range(300) for c in range(4))\nY[i:300, j:4] = X[i, j] - M",
        "Z[i:300, j:4] = X[i, j] * 2\nM[j:4] = sum(Z[k, j] for k in range(300)) / 300\n"
        "Y[i:300, j:4] = (Z[i, j] - M[j]) / 2",
    ],
    ids=["in place", "reciprocal", "divided terms", "of a stage"],
)
def test_a_subtracted_mean_is_within_one_rounding(compute):
    op = written(compute, X=[300, 4])
    x = (12345.678 + 0.01 * np.random.default_rng(0).standard_normal((300, 4))).astype(np.float32)
    for schedule in schedules(op, HOST, 0):
        np.testing.assert_allclose(
            built(op, schedule, HOST)(x), reference(op, [x])[0], atol=np.spacing(x.max())
        )


def test_a_subtracted_mean_keeps_infinities_and_extremes(target):
    op = written("Y[i:6, j:8] = X[i, j] - sum(X[i, k] for k in range(8)) / 8", X=[6, 8])
    x = np.ones((6, 8), np.float32)
    x[0, 0], x[1, 1], x[2, 4], x[3, ::4], x[4, ::4] = np.inf, -np.inf, np.nan, np.inf, 1e38
    x[5, 0] = 1e7
    with np.errstate(invalid="ignore"):
        expected = x - x.mean(1, keepdims=True, dtype=np.float64)
    np.testing.assert_allclose(built(op, auto_steps(op, target), target)(x), expected, rtol=1e-6)


def test_a_chain_of_subtracted_means_can_be_inlined():
    lines = (f"S{n + 1}[j:9] = S{n}[j] - sum(S{n}[k] for k in range(9)) / 9" for n in range(8))
    assert_right(written("\n".join(lines), S0=[9]), steps(*(f"inline: {{stage: S{n}}}" for n in range(1, 8))))


def test_subtracted_means_are_right_under_random_schedules():
    op, rng = load_operator("layer_norm", shape={"M": 3, "N": 11}), random.Random(0)
    x = np.full((3, 11), 12345.678, np.float32)
    for _ in range(4):
        schedule = random_schedules.random_schedule(op, HOST, rng)
        assert_right(op, schedule)
        assert not normalised(op, schedule, HOST, x).any()


def test_padding_adds_nothing_beside_an_infinite_weight():
    op = written(
        "P[l:4] = X[l - 1] if 1 <= l < 3 else 0\nY[p:2] = sum(P[p + r] * F[r] for r in range(3))",
        X=[2],
        F=[3],
    )
    inputs = np.ones(2, np.float32), np.float32([np.inf, 1, 1])
    assert reference(op, inputs)[0].tolist() == [2, np.inf]
    for schedule in schedules(op, HOST, 0):
        assert built(op, schedule, HOST)(*inputs).tolist() == [2, np.inf]


PADDED = {
    "channels last": load_operator("conv2d", shape={"H": 5, "W": 6, "C": 3, "K": 9}),
    "channels first": load_operator("conv2d_nchw", shape={"H": 5, "W": 9, "C": 3, "K": 4}),
    "staged product": written(
        "P[l:11] = X[l - 2] if l >= 2 else 0\nT[p:9, r:3] = 2 * P[p + r] * F[r]\n"
        "Y[p:9] = sum(T[p, r] for r in range(3))",
        X=[9],
        F=[3],
    ),
}


@on_each_target("name", PADDED)
def test_padding_gives_one_answer_under_every_schedule(name, target):
    op, rng = PADDED[name], random.Random(0)
    image, weights = filled(op, 1)
    weights.flat[0], weights.flat[-1] = np.inf, np.nan if weights.ndim > 1 else 1
    (expected,) = reference(op, [image, weights])
    assert np.isinf(expected).any() and np.isfinite(expected.flat[0])
    draw = gpus.random_schedule if target.gpu else random_schedules.random_schedule
    count = random_count(target)
    for schedule in (*schedules(op, target, count), *(draw(op, target, rng) for _ in range(count))):
        np.testing.assert_array_equal(built(op, schedule, target)(image, weights), expected, str(schedule))
