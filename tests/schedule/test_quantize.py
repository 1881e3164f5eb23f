"""Under fast math, products with quantised weights round their activations and multiply integers."""

import random
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from pipeline import codegen
from pipeline.base.errors import ScheduleError
from pipeline.compiler import Compiler
from pipeline.language import load_operator, parse_operator
from pipeline.lowering import lower, specialize
from pipeline.measure.check.sizes import RangeChecker
from pipeline.schedule.steps import QuantizeActivations, Tensorize, Variant
from pipeline.search import load_space
from tests.lowering.test_narrow_weights import NIBBLES, SCALES, SPELLINGS, assert_narrow
from tests.support.cross import AARCH64, AVX2, AVX512, run_on_aarch64
from tests.support.emulated_instructions import emulate
from tests.support.kernels import FAST, HOST, assert_right, auto_steps, kernel
from tests.support.random_schedules import random_point, random_schedule

BYTES = {"shape": ["N", "K"], "dtype": "uint8"}
FORMS = {
    **{name: SPELLINGS[name] for name in SPELLINGS if "float16" not in name and name != "from a table"},
    "along the columns": (
        *SPELLINGS["along the columns"][:2],
        {"W": {"shape": ["K", "N // 2"], "dtype": "uint8"}},
    ),
    "a scale and a minimum": (
        "",
        "(float32(W[j, k // 2] >> 4 * (k % 2) & 15) * S[j, k // 32] + Least[j, k // 32])",
        {"W": NIBBLES, "S": SCALES, "Least": SCALES},
    ),
    "two bits, signed": (
        "",
        "float32(W[j, k // 4] << 6 - 2 * (k % 4) >> 6) / S[j, k // 48]",
        {"W": {"shape": ["N", "K // 4"], "dtype": "int8"}, "S": {"shape": ["N", "K // 48"], "range": [1, 2]}},
    ),
    "bytes with zero points, and a gain": (
        "",
        "Gain[k] * float32(int32(W[j, k]) - int32(Z[j])) * S[j]",
        {"W": BYTES, "Z": {"shape": ["N"], "dtype": "uint8"}, "S": ["N"], "Gain": ["K"]},
    ),
    "a difference that wraps": (
        "",
        "float32(W[j, k] - Z[j])",
        {"W": BYTES, "Z": {"shape": ["N"], "dtype": "uint8"}},
    ),
}


def fast(target, features=""):
    cpu = replace(target.cpu, features=f"{target.cpu.features},{features}".rstrip(","))
    return replace(target, cpu=cpu, math="fast")


TARGET = fast(AVX2) if HOST.cpu.has("avx2") else FAST


def product(form, rows, columns=70, depth=96):
    stages, factors, weights = FORMS.get(form) or SPELLINGS[form]
    definition = {
        "shape": {"M": rows, "N": columns, "K": depth},
        "inputs": {"X": ["M", "K"], **weights},
        "constants": list(weights),
        "compute": f"{stages}\nY[i:M, j:N] = sum(X[i, k] * {factors} for k in range(K))",
        "outputs": ["Y"],
    }
    return parse_operator(definition, "product")


def rewrites(schedule):
    return [step for step in schedule if isinstance(step, QuantizeActivations)]


@pytest.mark.parametrize("form", FORMS)
def test_every_spelling_multiplies_integers_and_is_right(form):
    rng = random.Random(form)
    op = product(form, rng.choice([1, 3, 7]))
    schedule = auto_steps(op, TARGET)
    assert rewrites(schedule)
    assert_right(op, schedule, TARGET)
    large = product(form, 1, 1024, 3072)
    assert_narrow(lower(large, auto_steps(large, TARGET), TARGET))


@pytest.mark.parametrize(("form", "depth"), [("by division", 64), ("bytes", 150)])
def test_random_points_are_right(form, depth):
    op, rng = product(form, 11, 84, depth), random.Random(form)
    points = (random_point(load_space("auto", op, TARGET), rng) for _ in range(20))
    assert_right(op, next(filter(rewrites, points)), TARGET)


@pytest.mark.parametrize("seed", range(2))
def test_random_schedules_after_the_rewrite_are_right(seed):
    op, start = product("in words, with zero points", 2, 5, 32), [QuantizeActivations("Y", 8, 3)]
    assert_right(op, random_schedule(op, FAST, random.Random(seed), start), FAST)


@pytest.mark.parametrize("form", ["from a table", "float16"])
def test_other_weights_keep_their_activations(form):
    op = product(form, 1)
    assert not rewrites(auto_steps(op, TARGET))
    with pytest.raises(ScheduleError, match=r"not integers of at most 8 bits|indices from data"):
        lower(op, [QuantizeActivations("Y", 32, 16)], TARGET)


def test_strict_math_and_a_block_that_spans_two_scales_are_refused():
    op = product("in the sum", 1)
    assert not rewrites(auto_steps(op, HOST))
    with pytest.raises(ScheduleError, match="needs math=fast"):
        lower(op, [QuantizeActivations("Y", 32, 16)], HOST)
    with pytest.raises(ScheduleError, match="one scale for 48 terms"):
        lower(op, [QuantizeActivations("Y", 48, 16)], TARGET)


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        (fast(AVX2), ["pmaddubsw", "pmaddwd_s16u8"]),
        (fast(AVX512, "+avx512vnni"), ["vpdpbusd", "vpdpbusd"]),
        (fast(AARCH64, "+dotprod"), ["sdot", "sdot"]),
    ],
)
def test_each_target_uses_its_best_instruction_without_corrections(target, instructions):
    for form, instruction in zip(("in the sum", "bytes"), instructions, strict=True):
        op = product(form, 4, 64)
        schedule = auto_steps(op, target)
        assert [step.instruction for step in schedule if isinstance(step, Tensorize)] == [instruction]
        assert "correction" not in str(specialize(lower(op, schedule, target), target))
        assert instruction.partition("_")[0] + "\t" in kernel(op, schedule, target).get_source("asm")


def test_vnni_is_right_with_its_meaning_in_place_of_its_code(monkeypatch):
    assert_right(product("in the sum", 3), target=fast(emulate("vpdpbusd", monkeypatch)))


@pytest.mark.parametrize("form", ["in the sum", "bytes"])
def test_aarch64_is_right(form, tmp_path):
    op, target = product(form, 2, 64, 32), fast(AARCH64, "+dotprod")
    schedule = auto_steps(op, target)
    module = kernel(op, schedule, target)

    def run(*arrays):
        arrays[-1][...] = run_on_aarch64(module, arrays[:-1], tmp_path)[0]

    assert RangeChecker(op, 0).check(run, quick=True, steps=schedule) is None


@pytest.mark.parametrize("name", ["dense_w4", "dense_w8"])
def test_special_activations_stay_in_their_rows(name):
    op, rng = load_operator(name, shape={"M": 7, "N": 64, "K": 256}), np.random.default_rng(0)
    w = rng.integers(0, 256, op.inputs[1].shape, np.uint8).view(op.inputs[1].dtype)
    scale = np.full(op.inputs[2].shape, 1e-4, np.float32)
    x = rng.standard_normal((7, 256), np.float32)
    x[0], x[1, :128], x[2], x[3], x[4], x[5, 9], x[6, 9] = 0, 0, x[2] * 1e33, x[3] * 1e-33, -1, np.inf, np.nan
    result, exact = (np.asarray(kernel(op, target=target)(x, w, scale)) for target in (TARGET, HOST))
    assert (result[0] == 0).all() and np.isnan(result[5:]).all()
    errors = np.abs(result - exact)[1:5].max(1) / np.abs(exact[1:5]).max(1)
    assert (errors[:3] < 2e-2).all() and errors[3] < 1e-5  # Equal activations are rounded exactly.


def test_variants_share_one_copy_of_the_weights():
    op = load_operator("dense_w4", shape={"N": 256, "K": 512}, dynamic={"M": (1, 8)})
    schedule = (*auto_steps(op, TARGET), Variant((("M", 1, 2),)), *auto_steps(op, TARGET, **{"Y.rows": 1}))
    func = lower(op, schedule, TARGET)
    assert len(rewrites(schedule)) == 2
    assert_narrow(func)
    assert RangeChecker(op, 0).check(codegen.build(func, TARGET), steps=schedule) is None


@pytest.mark.parametrize(("depth", "fused"), [(250, True), (256, False)])
def test_onnx_models_multiply_integers(depth, fused):
    pytest.importorskip("onnxruntime")
    from pipeline.frontends.onnx import import_model
    from pipeline.graph.passes import optimize
    from pipeline.graph.plan import build_network
    from tests.support.onnx_models import by_onnxruntime, make_model

    rng, columns = np.random.default_rng(0), 200
    w, z = (rng.integers(0, 256, (columns, *shape), np.uint8) for shape in ((8, 16), (4,)))
    weights = {"w": w, "s": (columns, 8), "z": z, "b": (columns,)}
    body = f"p = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits=4, block_size=32>(x, w, s, z)"
    if not fused:
        body = "d = DequantizeLinear<axis=0, block_size=32>(w, s, z) p = MatMul(x, d)"
        w, z = (rng.integers(-8, 8, (length, columns)).astype(ml_dtypes.int4) for length in (depth, 8))
        weights |= {"w": w, "s": (8, columns), "z": z}
    model = make_model(f"float[1, 3, {depth}] x", f"{body} t = Add(p, b) y = Relu(t)", weights)
    graph, x = optimize(import_model(model), TARGET), rng.standard_normal((1, 3, depth), np.float32)
    (node,) = graph.nodes
    assert rewrites(Compiler(TARGET).untuned(node.operator).steps)
    result, expected = build_network(graph, Compiler(TARGET))(x), by_onnxruntime(model, {"x": x})[0]
    np.testing.assert_allclose(np.asarray(result), expected, atol=2e-2 * expected.max())
