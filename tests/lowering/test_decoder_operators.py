"""The parts of a decoder agree with their NumPy formulas at any number of tokens, on every back end."""

import numpy as np
import pytest

from pipeline import codegen
from pipeline.codegen.gpu import emulate
from pipeline.language import load_operator
from pipeline.lowering import lower
from tests.support import gpus
from tests.support.formulas import SMALL_SHAPES, formula, sample_inputs, small_operator
from tests.support.kernels import HOST, auto_steps

TOKENS = {
    "causal_attention": "seq",
    "dense_w4": "M",
    "dense_w8": "M",
    "rms_norm": "M",
    "rotary_embedding": "seq",
    "swiglu": "M",
}
# PoCL takes far longer to build these unrolled tiles than Oclgrind takes to interpret them.
TARGETS = {"cpu": lambda: HOST, "cuda": gpus.host, "opencl": lambda: gpus.opencl("Oclgrind")}


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("name", TOKENS)
def test_one_kernel_serves_any_number_of_tokens(name, kind):
    size, target = TOKENS[name], TARGETS[kind]()
    op = load_operator(name, shape=SMALL_SHAPES[name], dynamic={size: (1, 40)})
    func = lower(op, auto_steps(op, target), target)
    run = emulate(func) if target.gpu and target.gpu.absent else codegen.build(func, target)
    for tokens in (1, 35):
        static = small_operator(name, **{size: tokens})
        inputs, output = sample_inputs(static), np.full(static.arguments[-1].shape, np.nan, np.float32)
        run(*inputs, output, sizes={size: tokens})
        expected = formula(static, inputs)
        np.testing.assert_allclose(output, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
