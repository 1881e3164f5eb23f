"""Cases that a close reading of the compiler found, and random schedules had not."""

import re

import numpy as np
import pytest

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
