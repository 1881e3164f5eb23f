"""Formulas on which a rewrite once gave a wrong result or failed, against NumPy."""

import re

import numpy as np
import pytest

from pipeline.language import parse_operator
from tests.support.kernels import assert_right, auto_steps, kernel, narrowed
from tests.support.written import written

INPUTS = {
    "A": [12, 14], "B": [14, 13], "C": [13, 15], "Image": [9, 146], "X": [14], "Q": [20, 8], "K": [70, 8],
    "Length": {"shape": [], "dtype": "int32", "range": [0, 8]},
}  # fmt: skip
LOG_SUM_EXP = (
    "M[i:20] = max({0} for j in range({1}))\nY[i:20] = M[i] + log(sum(exp({0} - M[i]) for j in range({1})))"
)


def build(compute):
    """Return the untuned kernel, and random inputs for it. `Length` is 5."""
    inputs = {name: shape for name, shape in INPUTS.items() if re.search(rf"\b{name}\b", compute)}
    op = parse_operator({"inputs": inputs, "compute": compute, "outputs": ["Y"]}, "op")
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1, 1, x.shape).astype(np.float32) if x.shape else np.int32(5) for x in op.inputs]
    return kernel(op), arrays


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_the_loops_of_a_merged_sum_do_not_clash_with_those_of_its_tiles():
    run, (b, c, x) = build(
        "Y[j:15] = sum(X[t] * sum(B[t, l] * C[l, j] for l in range(13)) for t in range(14))"
    )
    assert_close(run(b, c, x), x @ b @ c)


def test_a_contraction_leaves_out_the_terms_beyond_a_bound():
    run, (a, b, c, length) = build(
        "E[i:12, t:14] = A[i, t] if t < Length else 0\n"
        "Y[j:15] = sum(E[i, t] * B[t, l] * C[l, j] for t in range(14) for l in range(13) for i in range(12))"
    )
    b[length:] = np.nan
    assert_close(run(a, b, c, length), a[:, :length].sum(0) @ b[:length] @ c)


def test_a_softmax_counts_the_padding_of_its_window():
    run, (q, k) = build(
        "S[i:20, j:70] = sum(Q[i, d] * K[j, d] for d in range(8))\n"
        + LOG_SUM_EXP.format("(S[i, i + j - 3] if i + j >= 3 else 0)", 7)
    )
    scores = np.pad(q @ k.T, [(0, 0), (3, 0)])
    assert_close(run(q, k), [np.logaddexp.reduce(scores[i, i : i + 7]) for i in range(20)])


@pytest.mark.parametrize("end", ["5", "Length"])
def test_the_product_of_a_softmax_leaves_out_its_padding(end):
    run, (q, k, *length) = build(
        f"S[i:20, j:70] = sum((Q[i, d] if d < {end} else 0) * K[j, d] for d in range(8))\n"
        + LOG_SUM_EXP.format("S[i, j]", 70)
    )
    k[:, 5:] = np.nan
    assert_close(run(q, k, *length), np.logaddexp.reduce(q[:, :5] @ k[:, :5].T, 1))


def test_a_filter_leaves_out_the_taps_beyond_a_bound():
    run, (image, x, length) = build(
        "Y[y:9, x:140] = sum(Image[y, x + r] * (X[r] if r < Length else 0) for r in range(7))"
    )
    image[:, 144:] = np.nan
    assert_close(run(image, x, length), sum(image[:, r : r + 140] * x[r] for r in range(length)))


def test_an_online_softmax_over_one_key_is_not_taken_for_a_filter():
    compute = (
        "S[h:4, i:19, j:1] = sum(Q[h, i, d] * K[h, j, d] for d in range(5))\n"
        "E[h:4, i:19, j:1] = exp(S[h, i, j] - max(S[h, i, k] for k in range(1)))\n"
        "Y[h:4, i:19, e:7] = sum(E[h, i, j] * V[h, j, e] for j in range(1))"
    )
    op = written(compute, Q=[4, 19, 5], K=[4, 1, 5], V=[4, 1, 7])
    assert_right(op, auto_steps(op, **{"Y.online": True}))


def test_a_pixel_as_wide_as_a_vector_is_not_taken_for_a_transposition():
    op = written(
        "Y[y:5, x:140, c:4] = X[y, x, c] + X[y, x + 1, c] if c < 3 else 1", X=([5, 141, 4], "float64")
    )
    assert_right(op, target=narrowed(32))
