import ctypes
import mmap
import random

import numpy as np
import pytest

from pipeline.base.errors import KernelError
from pipeline.base.integers import round_up
from pipeline.measure.check.checker import Checker
from pipeline.search import load_space
from tests.support.cross import AARCH64, AVX2, AVX512, run_on_aarch64
from tests.support.formulas import formula, sample_inputs, small_operator
from tests.support.kernels import HOST, WIDTHS, assert_right, kernel, steps
from tests.support.random_schedules import random_point
from tests.support.written import written

VECTORIZED = steps("vectorize: {stage: Y, loop: j}")


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize("schedule", [None, VECTORIZED])
def test_spare_lanes_add_nothing(target, schedule):
    x = -1 - np.random.default_rng(0).random((17, 17), np.float32)
    largest = kernel(written("Y[i:17] = max(X[i, j] for j in range(17))", X=[17, 17]), schedule, target)
    total = kernel(written("Y[()] = sum(exp(X[j]) for j in range(17))", X=[17]), schedule, target)
    np.testing.assert_array_equal(largest(x), x.max(1))
    np.testing.assert_allclose(total(x[0]), np.exp(x[0]).sum(), 1e-6)


def test_the_same_call_twice():
    op = small_operator("attention", heads=8, seq=70)
    module, inputs = kernel(op), sample_inputs(op)
    copies = [array.copy() for array in inputs]
    assert np.array_equal(module(*inputs), module(*inputs))
    assert all(map(np.array_equal, inputs, copies))


def _between_guard_pages(array, at_end):
    """Return a copy of the array that ends, or starts, right beside an unreadable page."""
    page = mmap.PAGESIZE
    size = round_up(array.nbytes, page)
    whole = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for start in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(whole.ctypes.data + start), page, 0) == 0
    start = page + (size - array.nbytes) * at_end
    copy = whole[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "name", ["gemm_nt", "conv2d", "conv2d_nchw", "max_pool2d", "transposed_conv2d", "transpose"]
)
def test_nothing_outside_an_input_is_read(name):
    op, rng = small_operator(name), random.Random(0)
    inputs = sample_inputs(op)
    for target in WIDTHS:
        module = kernel(op, random_point(load_space("auto", op, target), rng), target)
        for at_end in (False, True):
            got = module(*(_between_guard_pages(array, at_end) for array in inputs))
            np.testing.assert_allclose(got, np.reshape(formula(op, inputs), got.shape), 1e-4, 1e-4)


@pytest.mark.parametrize("schedule", [(), VECTORIZED, steps("parallel: {stage: Y, loop: j}")])
@pytest.mark.parametrize(("value", "message"), [("X[I[j] - 1]", "range"), ("X[0] // I[j]", "zero")])
def test_a_fault_is_an_error_unless_a_condition_guards_it(schedule, value, message):
    x, i = np.arange(10, 15, dtype=np.int32), np.full(21, 2, np.int32)
    unguarded, guarded = (
        kernel(
            written(f"Y[j:21] = {value}{guard}", dtype="int32", X=[5], I={"shape": [21], "range": [1, 6]}),
            schedule,
        )
        for guard in ("", " if I[j] > 0 else -1")
    )
    expected = unguarded(x, i)
    i[19], expected[19] = 0, -1
    with pytest.raises(KernelError, match=message):
        unguarded(x, i)
    np.testing.assert_array_equal(guarded(x, i), expected)


def test_indices_have_64_bits():
    rows, columns = 3, (1 << 30) + 5
    x = np.zeros((rows, columns), np.int8)  # never touched but for its last column
    x[:, -1] = 1, 2, 3
    module = kernel(written(f"Y[j:3] = X[j, {columns - 1}]", dtype="int8", X=[rows, columns]), VECTORIZED)
    assert module(x).tolist() == [1, 2, 3]


def test_a_tile_too_large_for_the_stack():
    schedule = steps("reorder: {stage: C, loops: [k, i, j]}", "cache_write: {stage: C}")
    assert_right(small_operator("gemm", M=2048, N=2048, K=2), schedule)


def test_constant_inputs_are_packed_when_bound():
    op = written(
        "Y[i:40, j:70] = sum(A[i, k] * B[j, k] for k in range(33))",
        A=[40, 33],
        B={"shape": [70, 33], "constant": True},
    )
    a, b = (array.round() for array in sample_inputs(op))
    module, expected = kernel(op), a @ b.T
    np.testing.assert_array_equal(module(a, b), expected)
    np.testing.assert_array_equal(module.bind(B=b)(a), expected)


@pytest.mark.parametrize(("target", "fma"), [(AVX2, "ps\t%ymm"), (AVX512, "ps\t%zmm"), (AARCH64, "fmla\tv")])
def test_any_host_generates_a_gemm_whose_inner_loop_spills_nothing(target, fma):
    assembly = kernel(small_operator("gemm", M=384, N=384, K=384), target=target).get_source("asm")
    hottest = max(assembly.split(".LBB"), key=lambda block: block.count(fma))
    assert hottest.count(fma) >= 8
    assert "Spill" not in hottest and "Reload" not in hottest


@pytest.mark.parametrize("name", ["gemm", "conv2d", "attention", "dense_gelu"])
def test_aarch64_code_is_right(name, tmp_path):
    op = small_operator(name)
    module = kernel(op, target=AARCH64)

    def run(*arrays):
        count = len(op.inputs)
        arrays[count][...] = run_on_aarch64(module, arrays[:count], tmp_path)[0]

    assert Checker(op, 0).check(run) is None


@pytest.mark.parametrize("shape", [{"M": 48, "N": 32}, {"M": 53, "N": 37}])
@pytest.mark.parametrize("target", [*WIDTHS[:2], HOST])
def test_a_transposition_uses_shuffles(shape, target):
    op = small_operator("transpose", **shape)
    assert "shufflevector" in kernel(op, target=target).get_source("ll")
    assert_right(op, target=target)


def test_a_padded_transposition_with_edges_on_both_sides():
    padded = "(X[i - 1, j - 2] if i >= 1 and j >= 2 else 0)"
    op = written(f"Y[j:21, i:19] = {padded} + Z[i, j]", X=[18, 19], Z=[19, 21])
    schedule = steps("vectorize: {stage: Y, loop: i}")
    assert_right(op, schedule, WIDTHS[1])


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize("columns", [2, 5, 16, 19])
def test_a_tile_across_the_rows_of_its_output_is_stored_by_rows(columns, target):
    op = small_operator("gemm", M=21, N=2 * columns + 2, K=3)
    schedule = steps(
        f"split: {{stage: C, loop: j, factors: [{columns}], into: [j0, j1]}}",
        "reorder: {stage: C, loops: [j0, k, j1, i]}",
        "cache_write: {stage: C, at: j0}",
        "unroll: {stage: C, loop: j1}",
        "vectorize: {stage: C, loop: i}",
    )
    lone = columns % target.cpu.lanes("float32") == 1
    assert ("scatter" in kernel(op, schedule, target).get_source("ll")) == lone
    assert_right(op, schedule, target)


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize("planes", [2, 3, 4])
def test_planes_are_interleaved_without_a_scatter(planes, target):
    op = written(f"Y[h:5, w:53, c:{planes}] = X[c, h, w]", dtype="uint8", X=[planes, 5, 53])
    assert "scatter" not in kernel(op, target=target).get_source("ll")
    assert_right(op, target=target)


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("columns", [128, 333])
def test_a_function_of_a_long_row_runs_in_several_registers(columns, dtype, target):
    op = written(f"Y[i:3, j:{columns}] = tanh(X[i, j]) * exp(S[i])", dtype=dtype, X=[3, columns], S=[3])
    lanes = target.cpu.lanes("float64" if dtype == "float64" else "float32") * target.cpu.registers // 8
    assert f"fdiv <{lanes} x " in kernel(op, target=target).get_source("ll")
    assert_right(op, target=target)


@pytest.mark.parametrize("target", [AVX2, AVX512])
def test_a_maximum_that_propagates_nan_keeps_its_instruction(target):
    op = written("Y[j:64] = max(X[i, j] for i in range(9))", X=[9, 64])
    assert "vmaxps" in kernel(op, target=target).get_source("asm")


def test_llvm_keeps_the_mask_moves_that_it_would_fold_wrongly(monkeypatch):
    op = written(
        "Y[i:17] = min(max(A[P], T[j, Ids[i]]) * (k < i and B[k] == B[i])"
        " for k in range(2) for j in range(5))",
        dtype="uint8",
        A=[8],
        B=[17],
        T=[5, 8],
        P=([], "int64"),
        Ids=[17],
    )
    schedule = steps(
        "cache_read: {stage: Y, tensor: T, at: i}",
        "vectorize: {stage: Y, loop: j}",
        "cache_write: {stage: Y, partial: [k, j]}",
    )
    assert "vmovmskps" not in kernel(op, schedule, AVX512).get_source("asm")
    monkeypatch.setattr("pipeline.codegen.cpu._CpuEmitter._keep_mask_moves", lambda _: None)
    assert "vmovmskps" in kernel(op, schedule, AVX512).get_source("asm")
