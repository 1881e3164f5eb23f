"""The checker accepts right kernels, and rejects kernels with deliberate bugs."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from pipeline.base.dtypes import BITS, numpy_dtype
from pipeline.base.errors import KernelError, OperatorError
from pipeline.language import load_operator
from pipeline.measure.check.checker import Checker
from tests.support.formulas import WITH_ONE_OUTPUT, formula, small_operator
from tests.support.written import written

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def kernel(function):
    def run(*arrays):
        arrays[-1][...] = function(*arrays[:-1])

    return run


def gemm(dtype="float32", **shape):
    return Checker(load_operator("gemm", shape={"M": 6, "N": 5, "K": 7, **shape}, dtype=dtype), 0)


def off_diagonal(matrix):
    return 1 - np.eye(*matrix.shape, dtype=matrix.dtype)


def in_sequence(terms):
    return np.cumsum(terms, axis=-1, dtype=terms.dtype)[..., -1]


def slightly_off(values):
    return values * 1.001 if values.dtype.kind == "f" else values + 1


@pytest.mark.parametrize("name", WITH_ONE_OUTPUT)
def test_a_formula_passes_and_a_slightly_other_one_does_not(name):
    op = small_operator(name)
    checker = Checker(op, 0)
    assert checker.check(kernel(lambda *inputs: formula(op, inputs))) is None
    assert checker.check(kernel(lambda *inputs: slightly_off(formula(op, inputs))))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_two_kernels_that_each_write_half_are_both_wrong(dtype):
    checker = gemm(dtype)
    for half in (slice(0, 3), slice(3, 6)):

        def run(a, b, c, half=half):
            c[half] = (a @ b)[half]

        assert "was not written" in checker.check(run)


def test_no_right_value_hides_an_unwritten_one():
    for value in range(256):
        assert Checker(written(f"Y[()] = uint8({value})"), 0).check(lambda y: None)
    assert Checker(written("Y[i:4] = log(-1 - abs(X[i]))", X=[4]), 0).check(lambda x, y: None)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("terms", [4608, 1_000_000])
def test_a_dropped_term_is_seen_and_a_new_order_is_not(terms, dtype):
    checker = gemm(dtype, M=1, N=1, K=terms)

    def products(a, b):
        return np.multiply(a[0], b[:, 0], dtype=np.promote_types(dtype, "float32"))

    assert checker.check(kernel(lambda a, b: in_sequence(products(a, b)[::-1]))) is None
    assert checker.check(kernel(lambda a, b: products(a, b).sum())) is None
    for lost in (0, terms // 3, terms - 1):
        assert checker.check(kernel(lambda a, b, lost=lost: np.delete(products(a, b), lost).sum()))


@pytest.mark.parametrize("rows", [5, 1000, 1024])
def test_a_dropped_term_is_seen_below_a_square_root(rows):
    checker = Checker(load_operator("frobenius_norm", shape={"M": rows}), 0)
    assert checker.check(kernel(lambda x: np.sqrt(in_sequence(x.ravel() ** 2)))) is None
    assert checker.check(kernel(lambda x: np.sqrt((x.ravel()[:-1] ** 2).sum())))


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("sum((A[i, k] - B[j, k] * 0.5)**2 + 1 {})", lambda a, b: in_sequence((a - b * 0.5) ** 2 + 1)),
        ("sum(abs(A[i, k] - B[j, k]) {} if k != j)", lambda a, b: (abs(a - b) * off_diagonal(b)).sum(-1)),
        ("min(A[i, k] / 3 + B[j, k] {})", lambda a, b: (a / 3 + b).min(-1)),
        ("max(log(A[i, k] + 0.99) - B[j, k] {})", lambda a, b: (np.log(a + 0.99) - b).max(-1)),
    ],
)
def test_a_large_reduction_that_is_no_product_is_checked_as_closely(text, function):
    compute = "Y[i:64, j:65] = " + text.format("for k in range(1024)")
    checker = Checker(written(compute, A=[64, 1024], B=[65, 1024]), 0)
    assert checker.check(kernel(lambda a, b: function(a[:, None], b))) is None
    assert checker.check(kernel(lambda a, b: function(a[:, None, :-1], b[:, :-1])))


def test_a_dropped_factor_is_seen():
    checker = Checker(written("Y[i:20] = prod(X[i, k] for k in range(999))", X=[20, 999]), 0)
    assert checker.check(kernel(lambda x: x.prod(1))) is None
    assert checker.check(kernel(lambda x: x[:, 1:].prod(1)))


def test_a_spare_lane_that_adds_to_a_reduction_is_seen():
    checker = Checker(written("Y[i:17] = sum(exp(X[i, k]) for k in range(17))", X=[17, 17]), 0)
    assert checker.check(kernel(lambda x: np.exp(x).sum(1))) is None
    assert checker.check(kernel(lambda x: np.exp(np.pad(x, [(0, 0), (0, 1)])).sum(1)))


@pytest.mark.parametrize(("offset", "side"), [(30, "after"), (-1, "before")])
def test_a_write_outside_a_buffer_is_seen(offset, side):
    def run(a, b, c):
        c[...] = a @ b
        as_strided(c, (2,), (offset * 4,))[1] = 0

    assert f"outside 'C', in the guard zone {side}" in gemm().check(run)


def test_a_changed_input_is_seen_and_does_not_spoil_the_next_check():
    def run(a, b, c):
        c[...] = a @ b
        b[2, 2] += 1

    checker = gemm()
    assert "changed its input 'B'" in checker.check(run)
    assert checker.check(kernel(np.matmul)) is None


def test_a_failure_of_the_kernel_is_wrong():
    def run(*arrays):
        raise KernelError("a gather is out of range")

    assert "out of range" in gemm().check(run)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("log(X[i])", np.log),
        ("sqrt(X[i] * 3)", lambda x: np.sqrt(x * 3)),
        ("exp(X[i] * 200)", lambda x: np.exp(x * 200)),
        ("X[i] * 1e30 * 1e30 * 1e-30 if X[i] > 0 else X[i]", lambda x: np.where(x > 0, np.inf, x)),
        ("exp(X[i] + (-inf if i % 2 else 0))", lambda x: np.exp(x) * (np.arange(x.size) % 2 == 0)),
        ("1 / (X[i] if i % 2 else 0)", lambda x: 1 / np.where(np.arange(x.size) % 2, x, 0)),
        ("tanh(X[i])", lambda x: np.tanh(x) * np.float32(1 + 4e-7)),
        ("X[i] / 3", lambda x: x * np.float32(1 / 3)),
        ("X[i] * X[i] - 0.3", lambda x: x.astype(np.float64) ** 2 - np.float32(0.3)),
        ("X[i] + (X[i] * 0.1 * 10 < X[i])", lambda x: x + (x * 0.1 * 10 < x)),
        ("int32(X[i] / 0.1 * 7) + int32(X[i] * 1e4)", lambda x: np.int32(x / 0.1 * 7) + np.int32(x * 1e4)),
        ("X[i] // 0.1 + X[i] % 0.1", lambda x: np.floor(x / 0.1) + (x - np.floor(x / 0.1) * 0.1)),
    ],
)
def test_what_float32_does_at_the_edges_passes_and_an_error_does_not(text, function):
    checker = Checker(written(f"Y[i:20000] = {text}", X=[20000]), 0)
    assert checker.check(kernel(function)) is None
    assert checker.check(kernel(lambda x: function(x) + 5))


def test_a_nan_must_be_kept_and_must_not_be_made():
    checker = Checker(written("Y[i:99] = max(log(X[i]), 0)", X=[99]), 0)
    assert "not nan" in checker.check(kernel(lambda x: np.fmax(np.log(x), 0)))
    assert "is nan" in gemm().check(kernel(lambda a, b: np.nan))


def test_a_sum_that_signed_inputs_make_nan_is_still_checked():
    checker = Checker(written("Y[()] = sum(log(X[k]) for k in range(99))", X=[99]), 0)
    assert checker.check(kernel(lambda x: np.log(x).sum())) is None
    assert checker.check(kernel(lambda x: np.log(x)[1:].sum()))


def test_a_bool_output_must_be_written_and_right():
    checker = Checker(written("Y[i:99] = A[i] | B[i]", dtype="bool", A=[99], B=[99]), 0)
    assert checker.check(np.logical_or) is None
    assert "are wrong" in checker.check(np.logical_xor)
    assert "not written" in checker.check(lambda a, b, y: np.copyto(y, False, where=~(a | b)))


@pytest.mark.parametrize("dtype", BITS)
def test_inputs_honour_their_range_and_are_aligned(dtype):
    ranges = [[0.1, 0.101], [3, 100]] if "float" in dtype else [[0, 1], [3, 100]]
    ranges = [[0, 1], [1, 2]] if dtype == "bool" else ranges
    inputs = {name: {"shape": [999], "range": ends} for name, ends in zip("AB", ranges, strict=True)}
    checker = Checker(written("Y[i:999] = B[i]", dtype=dtype, **inputs), 0)

    def run(a, b, y):
        for array, (low, high) in zip((a, b), ranges, strict=True):
            assert array.dtype == numpy_dtype(dtype) and array.ctypes.data % 64 == 0
            assert low <= float(array.min()) and float(array.max()) < high
        y[...] = b

    assert checker.check(run) is None
    run(*checker.timing_arrays())


def test_data_avoids_a_zero_divisor_or_the_user_is_told():
    checker = Checker(written("Y[i:999] = 100 // (Q[i] + 1)", Q=([999], "int8")), 0)
    assert checker.check(kernel(lambda q: 100 // (q + 1))) is None
    with pytest.raises(OperatorError, match=r"divided by zero.*range"):
        Checker(written("Y[i:9] = 100 // (Q[i] - Q[i])", Q=([9], "int8")), 0)


def test_an_operator_too_large_to_check_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=32 << 30))
    stages = "T0[i:2**33] = X[i]\n" + "\n".join(f"T{n + 1}[i:2**33] = T{n}[i]" for n in range(200))
    with pytest.raises(OperatorError, match="this machine's memory"):
        Checker(written(stages, X=[2**33]), 0)


def test_the_seed_fixes_the_inputs_across_processes():
    first, other = Checker(small_operator("add"), 1), Checker(small_operator("add"), 2)
    inputs = [checker.timing_arrays()[0] for checker in (first, pickle.loads(pickle.dumps(first)), other)]
    assert np.array_equal(inputs[0], inputs[1]) and not np.array_equal(inputs[0], inputs[2])
    assert inputs[0].min() < 0 < inputs[0].max()
