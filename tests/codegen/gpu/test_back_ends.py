"""Both GPU back ends give right results: CUDA code in the emulator, and OpenCL code on a device."""

import random
import re

import numpy as np
import pytest

from pipeline import codegen
from pipeline.base.errors import DeviceError, KernelError
from pipeline.codegen.gpu import emulate
from pipeline.codegen.gpu.plan import index_type, plan_launches
from pipeline.language import load_operator, reference
from pipeline.lowering import lower
from pipeline.lowering.gpu import split_kernels
from pipeline.measure.check.guard_zones import GuardedArray
from pipeline.search import first_pick, load_space
from tests.support.formulas import SMALL_SHAPES, sample_inputs, small_operator
from tests.support.gpus import assemble, host, named, needs_ptxas, opencl, problem, steps_of, valid_point
from tests.support.random_operators import random_operator
from tests.support.written import written

NAMES = sorted(SMALL_SHAPES)
both = pytest.mark.parametrize("target", [host, opencl])


def run(op, target, *inputs):
    func = lower(op, (), target)
    arrays = [GuardedArray(tensor.shape, tensor.dtype).array for tensor in op.arguments]
    for array, values in zip(arrays, inputs, strict=False):
        array[...] = values
    (emulate(func) if target.gpu.absent else codegen.build(func, target))(*arrays)
    return arrays[len(inputs) :]


def picked(op, target):
    return lower(op, first_pick(load_space("auto", op, target), op, target)[1], target)


@both
@pytest.mark.parametrize("name", NAMES)
def test_a_random_point_of_every_operator_is_right(name, target):
    op = small_operator(name)
    steps = valid_point(op, target(), random.Random(name))
    assert problem(op, steps, target()) is None, steps


@needs_ptxas
@pytest.mark.parametrize("name", NAMES)
def test_ptx_assembles(name, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.codegen.gpu.ptx.resource_notes", lambda *_: {})
    op = small_operator(name)
    steps = valid_point(op, host(), random.Random(name))
    for chip, arch in (("a100", "sm_80"), ("h100", "sm_90")):
        ptx = codegen.build(lower(op, steps, named(chip)), named(chip)).get_source("ptx")
        assert f".target {arch}" in ptx
        assemble(ptx, arch, tmp_path)


@both
@pytest.mark.parametrize("seed", range(4))
def test_random_operators(seed, target):
    rng = random.Random(seed)
    op = random_operator(rng)
    assert problem(op, valid_point(op, target(), rng), target()) is None, op.definition


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_every_operator_on_a_gpu(name):
    target = named("cuda")
    if target.gpu.absent:
        pytest.skip(target.gpu.absent)
    op, rng = small_operator(name), random.Random(0)
    for _ in range(4):
        steps = valid_point(op, target, rng)
        assert problem(op, steps, target) is None, steps
    op = load_operator(name)
    assert problem(op, first_pick(load_space("auto", op, target), op, target)[1], target) is None


@both
def test_arithmetic_at_its_edges(target):
    op = written(
        "Q[i:6] = A[i] // B[i]\nR[i:6] = A[i] % B[i]\nW[i:6] = int8(A[i]) * int8(B[i]) - abs(int8(A[i]))\n"
        "F[i:6] = X[i] % 0.1\nM[i:6] = max(X[i], 1)\nI[i:6] = int32(X[i])\nH[i:6] = float16(X[i])\n"
        "G[i:6] = bfloat16(X[i])",
        list("QRWFMIHG"), A=([6], "int32"), B={"shape": [6], "dtype": "int32", "range": [1, 9]}, X=[6],
    )  # fmt: skip
    a, b = np.int32([-(2**31), -7, 7, -128, 100, 0]), np.int32([-1, 2, -2, 3, 100, 5])
    x = np.float32([np.nan, -3e9, 12345.678, 1e30, -0.25, 1.00390625])
    with np.errstate(all="ignore"):
        small = a.astype(np.int8)
        expected = [
            a // b,
            a % b,
            small * b.astype(np.int8) - abs(small),
            x % np.float32(0.1),
            np.maximum(x, 1),
        ]
        expected += [[0, -(2**31), 12345, 2**31 - 1, 0, 1], x.astype(np.float16)]
    *outputs, rounded = run(op, target(), a, b, x)
    for found, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(rounded.astype(np.float32), x.astype(rounded.dtype).astype(np.float32))


@both
def test_a_zero_of_float_division_has_the_sign_that_python_gives(target):
    a, b = np.float32([[-4, 4, -0.0, 0, -1, 1, -5, 5], [2, -2, 2, -2, -2, 2, 2, -2]])
    op = written("Q[i:8] = A[i] // B[i]\nR[i:8] = A[i] % B[i]", ["Q", "R"], A=[8], B=[8])
    assert np.array(run(op, target(), a, b)).tobytes() == np.array(np.divmod(a, b)).tobytes()


@both
def test_a_float64_is_rounded_to_float16_once(target):
    x = np.array([1 + 2**-11 + 2**-30, -1 - 3 * 2**-11 + 2**-30, 1 + 2**-11, 65520 - 2**-20, np.nan])
    op = written("Y[i:5] = float16(X[i])", X=([5], "float64"))
    np.testing.assert_array_equal(*run(op, target(), x), x.astype(np.float16))


@both
@pytest.mark.parametrize("use", ["H[i] * 2246822519000 % 1000", "(H[i] * 2246822519 < 0)"])
def test_an_inlined_stage_of_indices_wraps(use, target):
    op = written(f"H[i:32] = i * 2654435761\nY[i:32] = X[i] + {use}", X=([32], "int64"))
    assert problem(op, steps_of("- inline: {stage: H}"), target()) is None


@both
def test_faults_are_errors(target):
    op = written("Y[i:3] = X[Ids[i]] // D[i]", X=([4], "int32"), Ids=([3], "int32"), D=([3], "int32"))
    assert run(op, target(), [5, 6, 7, 8], [3, 0, 1], [2, 1, 4])[0].tolist() == [4, 5, 1]
    with pytest.raises(KernelError, match="gather"):
        run(op, target(), 1, [0, 4, -1], 1)
    with pytest.raises(KernelError, match="zero"):
        run(op, target(), 1, 0, [1, 0, 1])


@both
def test_users_names_never_reach_the_code(target):
    op = written(
        "größe[int:3, M_PI:2] = kernel[int, M_PI] + float[int]\ngroe[faults:3] = größe[faults, 1]",
        kernel=[3, 2], float=[3],
    )  # fmt: skip
    assert codegen.build(lower(op, (), target()), target()).get_source().isascii()
    assert problem(op, (), target()) is None


def test_work_on_constant_inputs_is_done_once():
    op = written("T[i:8] = exp(W[i])\nY[i:8] = T[7 - i] * X[i]", W={"shape": [8], "constant": True}, X=[8])
    func = lower(op, (), opencl())
    _, plan = plan_launches(func)
    assert (len(plan.setup), len(plan.launches), [each.constant for each in plan.temporaries]) == (
        1,
        1,
        [True],
    )
    w, x = sample_inputs(op)
    np.testing.assert_allclose(
        codegen.build(func, opencl()).bind(W=w)(x), reference(op, [w, x])[0], rtol=1e-5
    )


@pytest.mark.parametrize(("rows", "dtype"), [(1 << 10, "int32"), (1 << 17, "int64")])
def test_indices_are_narrow_only_where_they_fit(rows, dtype):
    func = picked(load_operator("add", shape={"M": rows, "N": 1 << 15}), host())
    assert index_type(*split_kernels(func)) == dtype
    assert (
        f"const {'int' if dtype == 'int32' else 'long'} blockIdx"
        in codegen.build(func, opencl()).get_source()
    )


@both
def test_wide_indices_are_right(target):
    op = written("Y[i:9] = X[(i * 5000000011) % 7] + (i * 3000000000 >= 7000000000)", X=[7])
    assert index_type(*split_kernels(lower(op, (), target()))) == "int64"
    assert problem(op, (), target()) is None


def test_the_gemm_for_an_h100_has_the_known_good_form():
    func = picked(load_operator("gemm"), host())
    module = codegen.build(func, host())
    ptx = module.get_source("ptx")
    (kernel,) = split_kernels(func)
    assert len(kernel.shared) == 2 and kernel.buffers["C.acc"].size >= 64
    assert set(re.findall(r"(?:ld\.global\.nc|st\.global|ld\.shared)\.(\w+)", ptx)) == {"v4"}
    assert ".local" not in ptx
    assert module.notes.get("spill_bytes", 0) == 0


@needs_ptxas
def test_ptxas_counts_are_noted():
    op = small_operator("gemm")
    notes = codegen.build(lower(op, (), host()), host()).notes
    assert notes["registers"] > 0 and notes["spill_bytes"] == 0


def test_a_call_with_no_device_says_so():
    if not named("cuda").gpu.absent:
        pytest.skip("This machine has a GPU.")
    op = small_operator("add")
    with pytest.raises(DeviceError, match="CUDA device"):
        codegen.build(lower(op, (), host()), host())(*sample_inputs(op))
