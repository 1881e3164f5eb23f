"""Winograd's algorithm: where it applies, that its kernels are right, and that wrong ones are caught."""

import random
from dataclasses import replace

import numpy as np
import pytest

from pipeline.base.errors import ScheduleError
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.lowering.ir import PARALLEL
from pipeline.measure.check.sizes import RangeChecker
from pipeline.schedule.rewrites import winograd
from pipeline.schedule.rewrites.winograd.transforms import POINTS, matrices
from pipeline.schedule.steps import Winograd
from pipeline.search import first_pick, load_space
from pipeline.search.rules.winograd import cost
from tests.support.kernels import FAST, HOST, WIDTHS, assert_right, auto_steps, kernel
from tests.support.written import written

SMALL = {"N": 2, "H": 9, "W": 11, "C": 20, "K": 24}
STEP = Winograd("Y", (4, 2), (1, 2, 4), (16, 8))


def with_constant_weights(op):
    return replace(op, inputs=(op.inputs[0], *(replace(x, constant=True) for x in op.inputs[1:])))


def conv(name="conv2d", **shape):
    return with_constant_weights(load_operator(name, shape=SMALL | shape))


def spelt(term, rest="", head="Y[p:7, q:9, k:16]", **inputs):
    loops = "for r in range(3) for s in range(3) for c in range(16)"
    inputs = {"X": [9, 11, 16], "F": [3, 3, 16, 16]} | inputs
    term, _, condition = term.partition(";")
    return with_constant_weights(written(f"{head} = sum({term} {loops} {condition})\n{rest}", **inputs))


def tiles_of(steps):
    return [step.tile for step in steps if isinstance(step, Winograd)]


@pytest.mark.parametrize("size", POINTS)
def test_the_matrices_convolve(size):
    rng, each = np.random.default_rng(0), matrices(size)
    data, weights = rng.random(size + 2), rng.random(3)
    result = np.array(each.output) @ ((np.array(each.weights) @ weights) * (np.array(each.data) @ data))
    np.testing.assert_allclose(result, np.correlate(data, weights), rtol=1e-12)


CONVOLUTIONS = {
    "channels first": conv("conv2d_nchw", H=12, W=19),
    "epilogue": conv("conv2d_bn_relu", pad=2),
    "groups": conv(C=32, K=64, groups=2, pad=0),
    "volume": conv("conv3d", N=1, D=3, C=8),
    "filter": spelt("F[r, s, c, k] * X[p + r - 1, q + s - 1, c]; if p + r >= 1 and s >= 1 - q"),
    "flipped": spelt("abs(X[p + 2 - r, q + s, c]) * Scale[c] * F[r, s, c, k] * Scale[k]", Scale=[16]),
    "pooled": spelt(
        "X[p + r, q + s, c] * F[r, s, c, k]",
        "Y[k:16] = max(T[p, q, k] for p in range(7) for q in range(9))",
        "T[p:7, q:9, k:16]",
    ),
    "blocked": spelt(
        "X[c // 8, p + r, q + s, c % 8] * F[g, r, s, c, k]",
        head="Y[g:2, p:7, q:9, k:16]",
        X=[2, 9, 11, 8],
        F=[2, 3, 3, 16, 16],
    ),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_space_offers_a_right_kernel(name, monkeypatch):
    monkeypatch.setattr(cost, "_CUTOFF", 100)  # These convolutions are too small to gain.
    op, rng = CONVOLUTIONS[name], random.Random(name)
    target = replace(rng.choice(WIDTHS[:2]), math="fast")

    def choose(knob, choices, default):
        return rng.choice([choice for choice in choices if choice != "direct"])

    steps = load_space("auto", op, target).derive(choose)
    assert tiles_of(steps)
    assert_right(op, steps, target)


def test_a_run_time_batch():
    shape = {"N": 2, "H": 16, "W": 16, "C": 32, "K": 32}
    op = load_operator("conv2d", shape=shape, dynamic={"N": [0, 5]}, constants=["F"])
    steps = first_pick(load_space("auto", op, FAST), op, FAST)[1]
    assert tiles_of(steps)
    assert_right(op, steps, FAST)


def test_the_variants_of_a_batch_share_their_weights_and_pad_no_single_image():
    shape = {"N": 8, "H": 7, "W": 7, "C": 128, "K": 128}
    op = load_operator("conv2d", shape=shape, dynamic={"N": [1, 8]}, constants=["F"])
    steps = first_pick(load_space("auto", op, FAST), op, FAST)[1]
    assert [step.block[0] for step in steps if isinstance(step, Winograd)][-1] == 1
    assert [name for name in lower(op, steps, FAST).buffers if "Y.weights" in name] == ["Y.weights"]


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_the_step_alone_is_a_schedule(dtype):
    op = load_operator("conv2d", shape=SMALL | {"C": 1, "K": 3}, dtype=dtype)
    assert_right(op, (Winograd("Y", (4, 4), (3, 2, 1), (4, 2)),), FAST)


def test_only_fast_math_allows_it():
    op = conv(H=28, W=28, C=64, K=64)
    assert tiles_of(auto_steps(op, FAST)) and not tiles_of(auto_steps(op, HOST))
    with pytest.raises(ScheduleError, match="needs math=fast"):
        lower(op, (STEP,), HOST)


@pytest.mark.parametrize(
    ("shape", "tiles"),
    [
        ({"H": 56, "W": 56, "C": 64, "K": 64}, [(4, 4)]),
        ({"H": 7, "W": 7, "C": 512, "K": 512}, [(2, 2)]),
        ({"H": 2, "W": 2, "C": 512, "K": 512}, []),
        ({"H": 56, "W": 56, "C": 1, "K": 64}, []),
        ({"H": 56, "W": 56, "C": 64, "K": 64, "groups": 64}, []),
    ],
)
def test_the_default_tile_follows_the_cost(shape, tiles):
    assert tiles_of(auto_steps(conv(N=1, **shape), replace(WIDTHS[1], math="fast"))) == tiles


@pytest.mark.parametrize(("threads", "channels"), [(2, 80), (6, 96)])
def test_threads_share_the_channels_of_a_small_image_but_no_transformed_data(threads, channels):
    op, target = conv(N=1, H=8, W=8, C=16, K=channels), replace(WIDTHS[1], math="fast", threads=threads)
    steps = auto_steps(op, target, **{"Y.winograd": "4x4", "Y.tiles": "1x2x2"})
    (loop,) = lower(op, steps, target).body
    assert tiles_of(steps) and (loop.kind, loop.extent) == (PARALLEL, threads)
    assert_right(op, steps, target)


@pytest.mark.parametrize(
    "op",
    [
        conv(stride=2),
        conv(dilation=2),
        conv(S=5),
        spelt("X[p + r, q + s, c] * F[r, s, c, k]; if r != s"),
        spelt("X[p + r, q + s, c] * F[r, s, c, k]; if p + s > 1"),
        spelt("(X[p + r, q + s, c] + X[p, q + s, c]) * F[r, s, c, k]"),
        spelt("X[p + r, q + s, c] * F[r, s, c, (k + p) % 16]"),
        spelt("X[p + r, q + s, c] * F[r, s, c, k] * p"),
        spelt("abs(X[p + r, q + s, c] - F[r, s, c, k])"),
    ],
)
def test_other_sums_are_refused(op):
    with pytest.raises(ScheduleError, match="not a floating-point convolution"):
        lower(op, (STEP,), FAST)


def test_a_wrong_kernel_is_caught(monkeypatch):
    op, steps = conv(N=1, H=4, W=4, C=512, K=8), (replace(STEP, tile=(4, 4)),)
    module, checker = kernel(op, steps, FAST), RangeChecker(op, 0)
    assert checker.check(module, steps=steps) is None
    assert checker.check(module), "Without the step, its error is not allowed."

    def loses_one_term(x, f, y):
        module(x, f, y)
        y[0, 1, 2, 3] -= x[0, 0, 1, 7] * f[0, 0, 7, 3]

    assert "Y[0, 1, 2, 3]" in checker.check(loses_one_term, steps=steps)
    right = matrices(4)
    rounded = tuple(tuple(round(x, 3) for x in row) for row in right.output)
    monkeypatch.setattr(winograd, "matrices", lambda size: replace(right, output=rounded))
    assert checker.check(kernel(op, steps, FAST), steps=steps)
