"""Quantised and half-precision constant weights stay narrow however they are spelt, and are right."""

import random

import ml_dtypes
import numpy as np
import pytest

from pipeline import codegen
from pipeline.base.errors import ScheduleError
from pipeline.compiler import Compiler
from pipeline.language import load_operator, parse_operator
from pipeline.lowering import lower
from pipeline.lowering.ir.traversal import buffers_read
from pipeline.measure.check.sizes import RangeChecker
from pipeline.schedule.steps import Variant
from pipeline.search import load_space
from tests.support import gpus
from tests.support.cross import AVX2
from tests.support.kernels import HOST, WIDTHS, assert_right, auto_steps, kernel, steps
from tests.support.random_schedules import random_point, random_schedule
from tests.support.written import written

NIBBLES, SCALES = {"shape": ["N", "K // 2"], "dtype": "uint8"}, ["N", "K // 32"]
# Each spelling has its stages, the factors after X[i, k], and the constant inputs.
SPELLINGS = {
    "by division": (
        "D[j:N, k:K] = (float32(W[j, k//2] % 16 if k % 2 == 0 else W[j, k//2] // 16) - 8) * S[j, k // 32]",
        "D[j, k]",
        {"W": NIBBLES, "S": SCALES},
    ),
    "in the sum": (
        "",
        "(float32(W[j, k // 2] >> 4 * (k % 2) & 15) - 8) * S[j, k // 32]",
        {"W": NIBBLES, "S": SCALES},
    ),
    "in words, with zero points": (
        "Q[k:K, j:N] = W[k // 8, j] >> 4 * (k % 8) & 15\n"
        "Zero[g:K // 32, j:N] = Z[g, j] % 16\n"
        "D[k:K, j:N] = float32(Q[k, j] - Zero[k // 32, j]) * S[k // 32, j]",
        "D[k, j]",
        {
            "W": {"shape": ["K // 8", "N"], "dtype": "int32"},
            "Z": {"shape": ["K // 32", "N"], "dtype": "int32"},
            "S": {"shape": ["K // 32", "N"], "dtype": "float16"},
        },
    ),
    "along the columns": (
        "",
        "float32(W[k, j // 2] // 16 if j % 2 else W[k, j // 2] % 16)",
        {"W": {"shape": ["K", "N // 2"], "dtype": "int8"}},
    ),
    "from a table": (
        "D[j:N, k:K] = Table[W[j, k // 2] >> 4 * (k % 2) & 15] * S[j, k // 32]",
        "D[j, k]",
        {"W": NIBBLES, "S": SCALES, "Table": [16]},
    ),
    "bytes": (
        "D[k:K, j:N] = W[k, j] * S[j]",
        "D[k, j]",
        {"W": {"shape": ["K", "N"], "dtype": "int8"}, "S": ["N"]},
    ),
    "float16": (
        "D[k:K, j:N] = float32(W[j, k])",
        "D[k, j]",
        {"W": {"shape": ["N", "K"], "dtype": "float16"}},
    ),
    "bfloat16": ("", "W[k, j]", {"W": {"shape": ["K", "N"], "dtype": "bfloat16"}}),
}


def product(spelling, rows, columns=202, depth=96):
    stages, factors, weights = SPELLINGS[spelling]
    definition = {
        "shape": {"M": rows, "N": columns, "K": depth},
        "inputs": {"X": ["M", "K"], **weights},
        "constants": list(weights),
        "compute": f"{stages}\nY[i:M, j:N] = sum(X[i, k] * {factors} for k in range(K))",
        "outputs": ["Y"],
    }
    return parse_operator(definition, "product")


def assert_narrow(func):
    """What a bound kernel keeps, and what it allocates in a call, are each about the weights' own size."""
    given = sum(func.buffers[name].nbytes for name in func.constants)
    kept = {x.name for x in func.buffers.values() if x.scope == "constant"}
    kept |= buffers_read(func.body) & set(func.constants)
    assert sum(func.buffers[name].nbytes for name in kept) < 1.1 * given
    assert sum(x.nbytes for x in func.buffers.values() if x.scope in ("local", "global")) < given


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_weights_stay_narrow_for_few_rows_and_for_many(spelling):
    for rows in (1, 4, 64):
        op = product(spelling, rows, 4096, 4096)
        assert_narrow(lower(op, auto_steps(op, AVX2), AVX2))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_place_of_decoding_is_right(spelling):
    rng = random.Random(spelling)
    assert_right(product(spelling, 1))
    op, target = product(spelling, 19), rng.choice(WIDTHS)
    for place in ("registers", "cache"):
        assert_right(op, auto_steps(op, **{"Y.decode_in": place}))
    assert_right(op, random_point(load_space("auto", op, target), rng), target)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_a_function_of_four_bits_has_the_right_value_for_every_byte(dtype):
    fields = [
        "w & 15",
        "w >> 4",
        "w // 16",
        "w % 16",
        "w >> 2 & 3",
        "w << 4 >> 4",
        "(w >> 4 & 15 ^ 8) - 8",
        "w & 31",
    ]
    lines = [f"Y{n}[i:256] = (float32({x.replace('w', 'W[i]')}) - 3) * 0.5" for n, x in enumerate(fields)]
    op = written("\n".join(lines), [f"Y{n}" for n in range(len(fields))], W=([256], dtype))
    run, w = kernel(op), (np.arange(256) * 4099).astype(dtype)
    for field, got in zip(fields, run(w), strict=True):
        np.testing.assert_array_equal(got, (eval(field, {"w": w}).astype(np.float32) - 3) * 0.5, field)
    assert ("vperm" in run.get_source("asm")) >= HOST.cpu.has("avx512f")


@pytest.mark.parametrize("size", [3, 16, 21, 48])
def test_a_small_table_is_read_by_shuffles(size):
    op = written("Y[i:100] = T[Ids[i]] if i % 7 else T[i % 3]", T=[size], Ids=([100], "uint8"))
    for target in WIDTHS:
        assert_right(op, target=target)
    assert "gather" not in kernel(op).get_source("asm") or size > 3 * HOST.cpu.lanes("int32")


@pytest.mark.parametrize("seed", range(6))
def test_random_schedules_after_the_weights_are_split_off(seed):
    rng = random.Random(seed)
    op = product(rng.choice(list(SPELLINGS)), 5, 6, 64)
    start = steps("split_weights: {stage: Y}", "inline: {stage: Y.weights}")
    assert_right(op, random_schedule(op, HOST, rng, start))


@pytest.mark.parametrize("target", [gpus.host, gpus.opencl])
def test_on_a_gpu_no_floats_are_stored(target):
    op = product("by division", 3)
    schedule = auto_steps(op, target())
    assert "D" not in lower(op, schedule, target()).buffers
    assert gpus.problem(op, schedule, target()) is None


def test_variants_for_few_rows_decode_the_same_packed_bytes():
    op = load_operator("dense_w4", shape={"N": 1000, "K": 512}, dynamic={"M": (1, 80)})
    choice = Compiler(AVX2).untuned(op)
    assert any(isinstance(step, Variant) for step in choice.steps)
    assert_narrow(choice.func)
    module = codegen.build(lower(op, choice.steps, HOST), HOST)
    assert RangeChecker(op, 0).check(module, steps=choice.steps) is None


@pytest.mark.parametrize(("rows", "depth", "fused"), [(1, 1024, True), (20, 1000, True), (2, 1024, False)])
def test_four_bits_from_onnx_stay_narrow(rows, depth, fused):
    pytest.importorskip("onnxruntime")
    from pipeline.frontends.onnx import import_model
    from pipeline.graph.passes import optimize
    from pipeline.graph.plan import build_network
    from tests.support.onnx_models import by_onnxruntime, make_model

    rng, columns = np.random.default_rng(0), 480
    weights = {
        "w": rng.integers(0, 256, (columns, 32, 16), np.uint8),
        "s": (columns, 32),
        "z": rng.integers(0, 256, (columns, 16), np.uint8),
    }
    body = f"y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits=4, block_size=32>(x, w, s, z)"
    if not fused:
        body = "d = DequantizeLinear<axis=0, block_size=32>(w, s, z) y = MatMul(x, d)"
        w, z = (rng.integers(-8, 8, (length, columns)).astype(ml_dtypes.int4) for length in (depth, 32))
        weights = {"w": w, "s": (32, columns), "z": z}
    model = make_model(f"float[{rows}, {depth}] x", body, weights)
    graph, x = optimize(import_model(model), HOST), rng.standard_normal((rows, depth), np.float32)
    (node,) = graph.nodes
    assert_narrow(Compiler(HOST).untuned(node.operator).func)
    result = build_network(graph, Compiler(HOST))(x)
    np.testing.assert_allclose(np.asarray(result), by_onnxruntime(model, {"x": x})[0], atol=2e-3)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("gemm", {}, "not a product of constant weights"),
        ("add", {}, "not a plain sum"),
        ("gemm", {"constants": ["B"], "dynamic": {"K": (1, 9)}}, "run-time sizes"),
    ],
)
def test_a_sum_without_weights_is_refused(name, options, reason):
    with pytest.raises(ScheduleError, match=reason):
        lower(load_operator(name, **options), steps("split_weights: {stage: C}"), HOST)
