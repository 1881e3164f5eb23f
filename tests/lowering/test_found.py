"""Regression tests for compiler bugs that the random schedules did not find."""

import re

import numpy as np
import pytest

from pipeline.base.errors import OperatorError
from pipeline.codegen.cpu import emit_kernel
from pipeline.lowering import lower
from pipeline.runtime.errors import KernelError
from tests.support.kernels import HOST, assert_right, kernel, steps
from tests.support.written import written


def test_a_guard_on_spare_lanes_still_ends_the_reduction():
    op = written("Y[j:5] = sum(X[r, k, j] + 1 for r in range(3) for k in range(5))", X=[3, 5, 5])
    schedule = steps(
        "split: {stage: Y, loop: k, factors: [3], into: [k0, k1]}",
        "fuse: {stage: Y, loops: [r, k0, k1], into: f}",
        "split: {stage: Y, loop: f, factors: [2], into: [f0, f1]}",
        "split: {stage: Y, loop: j, factors: [4], into: [j0, j1]}",
        "reorder: {stage: Y, loops: [j0, f0, f1, j1]}",
        "cache_write: {stage: Y, at: j0}",
        "unroll: {stage: Y, loop: f1}",
        "vectorize: {stage: Y, loop: j1}",
    )
    assert_right(op, schedule)


def test_caches_that_share_an_address_do_not_share_loads():
    op = written("Y[i:1, j:32] = A[j] + 1\nZ[i:1, j:32] = B[j] + 1", ["Y", "Z"], A=[32], B=[32])
    schedule = steps(
        "cache_read: {stage: Y, tensor: A, at: i}",
        "cache_read: {stage: Z, tensor: B, at: i}",
        "vectorize: {stage: Y, loop: j}",
        "vectorize: {stage: Z, loop: j}",
    )
    assert_right(op, schedule)


def test_a_padded_transposition():
    assert_right(written("Y[i:32, j:32] = X[j, i - 1] if i >= 1 else 0", X=[32, 31]))


@pytest.mark.parametrize("use", ["H[i] * 2246822519000 % 1000", "(H[i] * 2246822519000 < 0)"])
def test_an_inlined_stage_of_indices_wraps(use):
    assert_right(written(f"H[i:32] = i * 2654435761\nY[i:32] = X[i] + {use}", X=[32]))


def test_a_gather_beside_padding_is_checked():
    compute = "Y[()] = sum((X[k - 1] if k >= 1 else 0) * X[Ids[k]] for k in range(4))"
    op = written(compute, X=[4], Ids=([4], "int32"))
    with pytest.raises(KernelError, match="gather"):
        kernel(op)(np.ones(4, np.float32), np.array([9, 0, 0, 0], np.int32))


def test_a_tensor_that_an_inlined_stage_gathers_is_not_packed():
    compute = (
        "G[k:64, j:64] = B[Ids[k], j]\nY[i:64, j:64] = sum(A[i, k] * (B[k, j] + G[k, j]) for k in range(64))"
    )
    assert_right(written(compute, A=[64, 64], B={"shape": [64, 64], "constant": True}, Ids=([64], "int32")))


def test_one_instruction_serves_a_signed_and_an_unsigned_value():
    compute = "Y[i:8] = float32(Q[i] + Q[i]) + float32(uint8(Q[i]) + uint8(Q[i]))"
    assert_right(written(compute, Q=([8], "int8")))


def test_a_guard_still_guards_once_its_axis_is_a_constant():
    func = lower(written("Y[i:1] = X[i - 1] if i > 0.5 else 0", X=[4]), (), HOST)
    text = emit_kernel(func, HOST).text
    (pointer,) = re.findall(r"load float, ptr (%\w+)", text)
    assert f"{pointer} = select" in text


def test_copies_of_a_tile_that_differ_in_the_sign_of_a_zero():
    op = written("Y[i:4] = X[i] / (0.0 if i < 2 else -0.0)", X=[4])
    assert kernel(op, ())(np.ones(4, np.float32)).tolist() == [np.inf, np.inf, -np.inf, -np.inf]


@pytest.mark.parametrize("guard", ["float32(i) + 1e8 <= 1e8", "exp(i) < 2"])
def test_a_guard_proves_only_what_the_kernel_computes(guard):
    with pytest.raises(OperatorError, match="can leave 'X'"):
        written(f"Y[i:8] = X[i] if {guard} else 0", X=[1])


def test_indices_that_differ_only_in_the_type_of_their_constants():
    op = written("Y[i:2] = X[i] + (int64(int32(i > 0) * 100 * 2) - int64(int8(i > 0) * 100 * 2))", X=[2])
    assert kernel(op)(np.zeros(2, np.float32)).tolist() == [0, 256]


@pytest.mark.parametrize(("dtype", "number"), [("float16", 100_000), ("float32", 2**24 + 1)])
def test_a_constant_stage_keeps_an_integer_that_the_default_type_cannot_hold(dtype, number):
    op = written(f"C[i:2] = {number}\nY[i:2] = Q[i] + C[i]", ["C", "Y"], dtype, Q=([2], "int64"))
    assert [output.tolist() for output in kernel(op)(np.zeros(2, np.int64))] == [[number] * 2] * 2


@pytest.mark.parametrize(("sign", "function"), [("%", np.mod), ("//", np.floor_divide)])
def test_a_zero_of_float_division_has_the_sign_that_python_gives(sign, function):
    a, b = np.array([[-4, 4, -0.0, 0, -1, 1, -5, 5], [2, -2, 2, -2, -2, 2, 2, -2]], np.float32)
    op = written(f"Y[i:8] = A[i] {sign} B[i]", A=[8], B=[8])
    assert kernel(op)(a, b).tobytes() == function(a, b).tobytes()


def test_a_float64_is_rounded_to_float16_once():
    near_ties = [
        sign * (1 + tie * 2**-11 + off)
        for sign in (1, -1)
        for tie in (1, 3)
        for off in (2**-30, 0, -(2**-30))
    ]
    x = np.array([*near_ties, 65520 - 2**-20, 1e300, 1e-300, -np.inf, np.nan])
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16)
    op = written(f"Y[i:{len(x)}] = float16(X[i])", X=([len(x)], "float64"))
    np.testing.assert_array_equal(kernel(op)(x), expected)
