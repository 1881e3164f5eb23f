"""Attention in one CUDA kernel is right in the emulator, and has the form known to be fast."""

import re
from dataclasses import replace

import numpy as np
import pytest

from pipeline import codegen
from pipeline.base.errors import ScheduleError
from pipeline.codegen.gpu import emulate
from pipeline.graph.passes import optimize
from pipeline.language import load_operator, parse_operator
from pipeline.lowering import lower
from pipeline.schedule.accuracy import tolerances
from pipeline.schedule.steps import BindOnline, OnlineSoftmax
from pipeline.search import load_space
from tests.lowering import test_online as spellings
from tests.support.gpu_attention import attention
from tests.support.gpus import needs_ptxas
from tests.support.kernels import HOST, kernel
from tests.support.tensor_cores import chip, emulated_problem, run

ALONE = OnlineSoftmax("Y", skip_masked=True, helpers=False)
SMALL_TILES = BindOnline("Y", "i", warps=2, block=16, instruction="mma_f16")


def default_steps(op, target):
    return load_space("auto", op, target).derive(lambda _, choices, default=None: default or choices[0])


def instructions_in(steps):
    return [step.instruction for step in steps if isinstance(step, BindOnline)]


@pytest.mark.parametrize(
    ("name", "math", "dtype", "score", "instruction"),
    [
        ("a100", "strict", "float16", "window", "mma_f16"),
        ("h100", "fast", "bfloat16", "mask tensor", "mma_bf16"),
        ("l4", "fast", "float32", "causal", "mma_tf32"),
        ("t4", "strict", "float16", "two products", "mma_f16_k8"),
        ("h100", "strict", "float32", "plain", None),
    ],
)
def test_grouped_queries_of_odd_sizes(name, math, dtype, score, instruction):
    op = attention({"H": 2, "G": 1, "T": 70, "U": 75, "D": 13, "E": 10}, dtype, score)
    steps = default_steps(op, target := chip(name, math))
    assert instructions_in(steps) == [instruction]
    assert emulated_problem(op, steps, target) is None


@pytest.mark.parametrize("query", ["Scaled[b, h, i, d]", "Q[b, h, i, d] / (h + 3)"])
def test_a_scale_on_the_queries_keeps_them_narrow(query):
    definition = attention({"T": 16, "U": 16, "D": 8}, "float16").definition
    compute = definition["compute"].replace("Q[b, h, i, d]", query)
    if "Scaled" in query:
        compute = "Scaled[b:B, h:H, i:T, d:D] = Q[b, h, i, d] * 0.3" + compute
    op, target = parse_operator({**definition, "compute": compute}, "scaled"), chip("a100")
    steps = default_steps(op, target)
    assert instructions_in(steps) == ["mma_f16"] and emulated_problem(op, steps, target) is None


@pytest.mark.parametrize(
    ("spelling", "helpers"), [("empty rows", False), ("filter", False), ("bool mask", True)]
)
def test_rows_without_keys_and_values_that_are_not_finite(spelling, helpers):
    op, target = spellings.attention(spelling, "float16"), chip("a100")
    knobs = {"Y.helpers": helpers, "Y.warp_rows": 32, "Y.warps": 1, "Y.block": 16}
    steps = load_space("auto", op, target).derive(
        lambda name, choices, default=None: knobs.get(name, default or choices[0])
    )
    emulated, formula = emulate(lower(op, steps, target)), kernel(op, ())
    for tensor, key, special in [(2, 0, 1), (2, 20, np.nan), (2, 7, np.inf), (1, 7, np.inf), (1, 20, np.nan)]:
        inputs = spellings.random_inputs(op, np.random.default_rng(0), special=False)
        inputs[tensor][0, key, 1] = special
        if spelling == "bool mask":
            inputs[3][:, 16:] = inputs[3][5] = False
        np.testing.assert_allclose(run(emulated, op, *inputs), formula(*inputs), 2e-3, 1e-4)


def test_run_time_sizes():
    op = attention({"H": 1, "T": 20, "U": 20, "D": 8}, "float16", "causal", dynamic={"U": [1, 40]})
    assert emulated_problem(op, (ALONE, SMALL_TILES), chip("a100")) is None


def test_only_a_step_that_rounds_may_have_the_error_of_rounding():
    op, rounding = attention({"T": 16, "U": 16, "D": 8}, "float16"), replace(SMALL_TILES, operand_bits=11)
    assert not tolerances(op, (ALONE, SMALL_TILES))
    assert set(tolerances(op, (ALONE, rounding))) == {"Dot", "Z", "Y.sum"}
    with pytest.raises(ScheduleError, match="needs math=fast"):
        lower(op, (ALONE, rounding), chip("a100"))


@needs_ptxas
def test_the_default_has_the_known_good_form():
    op, target = load_operator("causal_attention", dtype="float16"), chip("a100", "fast")
    module = codegen.build(lower(op, steps := default_steps(op, target), target), target)
    ptx = module.get_source("ptx")
    assert ptx.count(".entry") == 1 and "mma.sync" in ptx and module.notes["spill_bytes"] == 0
    assert not re.search(r"(ld|st)\.(shared|local)", ptx)
    small = load_operator("causal_attention", dtype="float16", shape={"heads": 1, "groups": 1, "seq": 128})
    run(emulated := emulate(lower(small, steps, target)), small, 1, 1, 1)
    shared = [site for site in emulated.counts if site.is_shared]
    assert {site.kind for site in shared} == {"copy", "ldmatrix"} and not any(x.excess for x in shared)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [({"T": 1}, "float16"), ({"D": 256}, "float32"), ({"D": 300}, "float16"), ({}, "float64")],
)
def test_what_the_kernel_cannot_do_gets_the_ordinary_lowering(shape, dtype):
    op, target = attention({"T": 2048, "U": 2048, "D": 16, **shape}, dtype), chip("t4")
    steps = default_steps(op, target)
    assert not instructions_in(steps)
    lower(op, steps, target)


@pytest.mark.parametrize(
    ("steps", "name", "message"),
    [
        ((ALONE,), "a100", "needs the step bind_online"),
        ((ALONE, SMALL_TILES), "t4", "sm_80"),
        ((ALONE, SMALL_TILES), None, "are for GPUs"),
        ((ALONE, replace(SMALL_TILES, block=24)), "a100", "multiples of 16"),
        ((ALONE, replace(SMALL_TILES, instruction="mma_bf16")), "a100", "may not fit bfloat16"),
        ((ALONE, replace(SMALL_TILES, rows="h")), "a100", "the values depend on 'h'"),
    ],
)
def test_illegal_steps_are_refused(steps, name, message):
    with pytest.raises(ScheduleError, match=message):
        lower(attention({"T": 16, "U": 16, "D": 8}, "float16"), steps, chip(name) if name else HOST)


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Transpose<perm=[0, 1, 3, 2]>(x) s = MatMul(x, t) p = Softmax(s) n = IsNaN(p) "
        "w = Where(n, zero, p) y = MatMul(w, x)",
        "a = Reshape(x, joined) y = com.microsoft.MultiHeadAttention<num_heads=2>(a, a, a)",
    ],
    ids=["spelt out", "one node"],
)
def test_half_precision_attention_in_a_network_uses_tensor_cores(nodes):
    pytest.importorskip("onnxruntime")
    from pipeline.frontends.onnx import import_model
    from tests.support.onnx_models import make_model

    weights, target = {"zero": np.float16(0), "joined": np.array([1, 32, 32])}, chip("h100")
    graph = optimize(import_model(make_model("float16[1, 2, 32, 16] x", nodes, weights)), target)
    assert [x for node in graph.nodes for x in instructions_in(default_steps(node.operator, target))] == [
        "mma_f16"
    ]
