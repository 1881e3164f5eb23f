"""Loop nests as text, before and after `specialize`. `pytest --update-golden` rewrites them."""

from pathlib import Path

import pytest

from pipeline.language import load_operator
from pipeline.lowering import lower, specialize
from tests.support.cross import AVX2
from tests.support.kernels import steps

_GEMM = (
    "tile: {stage: C, loops: [j, k], factors: [16, 8], into: [j0, k0, j1, k1]}",
    "split: {stage: C, loop: i, factors: [6], into: [i0, i1]}",
    "reorder: {stage: C, loops: [j0, k0, i0, k1, i1, j1]}",
    "parallel: {stage: C, loop: j0}",
    "unroll: {stage: C, loop: i1}",
    "vectorize: {stage: C, loop: j1}",
    "cache_write: {stage: C, at: i0}",
)
CASES = {
    "gemm_naive": ("gemm", {"shape": {"M": 4, "N": 5, "K": 6}}, ()),
    "gemm_packed": (
        "gemm",
        {"shape": {"M": 20, "N": 32, "K": 19}},
        (*_GEMM, "cache_read: {stage: C, tensor: B, at: k0}"),
    ),
    "gemm_constant": (
        "gemm",
        {"shape": {"M": 12, "N": 32, "K": 8}, "constants": ["B"]},
        (*_GEMM, "cache_read: {stage: C, tensor: B}"),
    ),
    "conv1d_padding": (
        "conv1d",
        {"shape": {"L": 16, "C": 4, "K": 8, "R": 3, "stride": 1, "pad": 1}},
        (
            "inline: {stage: Padded}",
            "split: {stage: Y, loop: p, factors: [4], into: [p0, p1]}",
            "reorder: {stage: Y, loops: [p0, r, c, p1, k]}",
            "cache_write: {stage: Y, at: p0}",
            "unroll: {stage: Y, loop: p1}",
            "vectorize: {stage: Y, loop: k}",
        ),
    ),
    "transpose_tiles": ("transpose", {"shape": {"M": 16, "N": 20}}, ("vectorize: {stage: Y, loop: i}",)),
    "softmax_rows": (
        "softmax",
        {"shape": {"M": 4, "N": 20}},
        (
            "parallel: {stage: Y, loop: i}",
            *(f"compute_at: {{stage: {stage}, consumer: Y, loop: i}}" for stage in ("Max", "Exp", "Sum")),
            "split: {stage: Max, loop: j, factors: [8], into: [j0, j1]}",
            "vectorize: {stage: Max, loop: j1}",
        ),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_loop_nest(case, request):
    name, overrides, lines = CASES[case]
    func = lower(load_operator(name, **overrides), steps(*lines), AVX2)
    text = f"{func}\n\n{specialize(func, AVX2)}\n"
    path = Path(__file__).with_name("golden") / f"{case}.txt"
    if request.config.getoption("--update-golden"):
        path.write_text(text)
    assert text == path.read_text()
