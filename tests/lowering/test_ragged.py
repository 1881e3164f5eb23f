"""Loops with bounds from data mean what they mean in Python, under every schedule and on every back end."""

import random
import re
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse

from pipeline.base.errors import KernelError, OperatorError, ScheduleError
from pipeline.codegen.gpu import emulate
from pipeline.features.sites import find_sites
from pipeline.language import flops, load_operator, operator_from_stages, reference
from pipeline.language.bounds import can_fail
from pipeline.lowering import lower, specialize
from pipeline.lowering.ir import Store, statements
from pipeline.measure.check.checker import Checker
from pipeline.search import load_space
from tests.support import gpus
from tests.support.dynamic import assert_right_at, size_samples
from tests.support.formulas import small_operator
from tests.support.kernels import HOST, WIDTHS, assert_right, auto_steps, kernel, steps
from tests.support.ragged import random_dynamic_ragged_operator, random_ragged_operator
from tests.support.random_schedules import random_point, random_schedule
from tests.support.written import written

SCALAR = ([], "int32")
X = np.arange(1, 13, dtype=np.float32) ** 2


def in_python(text, **values):
    """Evaluate the formula as Python does. A dictionary fails on a negative index, as a tensor does."""
    try:
        return eval(text, {"X": dict(enumerate(X)), **values})
    except KeyError:
        return KernelError


def outcome(run, *arrays):
    try:
        return float(np.ravel(run(*arrays))[0])
    except KernelError:
        return KernelError


@pytest.mark.parametrize(
    "text",
    [
        "sum(X[k] for k in range(A))",
        "sum(X[k] * k for k in range(A, B))",
        "sum(X[k] for k in range(max(0, B - 3), B + 1))",
        "sum(X[k] for k in range(A, B, 3))",
        "sum(X[k] * k for k in range(B, A, -2))",
        "sum(X[B - k] for k in range(A))",
        "sum(X[k + r] for k in range(A) for r in range(3))",
        "sum(X[k // 2] for k in range(1, A))",
        "sum(X[k] for k in range(B - 4, B) if k >= 0)",
        "sum(X[j] * k for k in range(min(A, 20)) for j in range(k, B))",
        "1 + sum(sum(X[k] * j for j in range(3)) for k in range(A)) if B > 0 else 2",
    ],
)
def test_a_range_means_what_it_means_in_python(text):
    op = written(f"Y[()] = {text}", X=[12], A=SCALAR, B=SCALAR)
    rewritten = operator_from_stages("again", op.inputs, op.stages, op.outputs)
    runs = [kernel(op), kernel(rewritten, ()), lambda *arrays: reference(op, arrays)]
    for a in (-3, 0, 5, 10, 12, 13, 25):
        for b in (-1, 4, 11, 12, 13):
            arrays = X, np.array(a, np.int32), np.array(b, np.int32)
            assert [outcome(run, *arrays) for run in runs] == [in_python(text, A=a, B=b)] * 3, (a, b)


def test_a_range_that_nothing_bounds_is_refused():
    with pytest.raises(OperatorError, match="Nothing bounds the length of this range"):
        written("Y[()] = sum(X[k % 12] for k in range(A))", X=[12], A=SCALAR)


@pytest.mark.parametrize("density", [0, 0.02, 0.3])
def test_the_sparse_products_agree_with_scipy(density):
    rng = np.random.default_rng(0)
    w = scipy.sparse.random_array((60, 48), density=density, format="csr", dtype=np.float32, rng=rng)
    blocks, x = w.tobsr((4, 8)), rng.standard_normal((21, 48), np.float32)
    csr, expected = (w.data, w.indices, w.indptr), x @ w.T
    cases = [
        ("dense_csr", {"M": 21, "N": 60, "NNZ": w.nnz}, (x, *csr), expected),
        ("csr_dense", {"M": 60, "N": 21, "NNZ": w.nnz}, (*csr, x.T.copy()), expected.T),
        (
            "dense_bsr",
            {"M": 21, "N": 60, "R": 4, "C": 8, "Blocks": len(blocks.data)},
            (x, blocks.data, blocks.indices, blocks.indptr),
            expected,
        ),
    ]
    for name, shape, arrays, wanted in cases:
        op = load_operator(name, shape={**shape, "K": 48})
        np.testing.assert_allclose(kernel(op)(*arrays), wanted, atol=1e-5)


@pytest.mark.parametrize("back_end", ["cpu", "cuda", "opencl", "reference"])
def test_a_bad_pointer_or_index_is_an_error(back_end):
    op = load_operator("csr_dense", shape={"M": 3, "K": 5, "N": 9, "NNZ": 6})
    if back_end == "reference":
        run = lambda *arrays: reference(op, arrays[:4])  # noqa: E731
    elif back_end == "cuda":
        run = emulate(lower(op, auto_steps(op, gpus.host()), gpus.host()))
    else:
        module = kernel(op, target=HOST if back_end == "cpu" else gpus.opencl())
        run = lambda *arrays: module(*arrays[:4])  # noqa: E731

    def call(pointers, last_index=4):
        indices = np.array([0, 1, 2, 3, 4, last_index], np.int32)
        ones = (np.ones(shape, np.float32) for shape in (6, (5, 9), (3, 9)))
        run(next(ones), indices, np.array(pointers, np.int32), *ones)

    call([0, 2, 2, 6])
    for pointers in (
        [-1, 2, 2, 6],
        [0, 2, 2, 7],
        [0, 3, 2, 6],
        [-1] * 4,
        [7] * 4,
        [0, 2**31 - 1, -(2**31), 6],
    ):
        with pytest.raises(KernelError):
            call(pointers)
    for index in (-1, 5):
        with pytest.raises(KernelError):
            call([0, 2, 2, 6], index)


def test_threads_that_share_rows_by_entries_compute_every_row():
    rng = np.random.default_rng(0)
    op = load_operator("embedding_bag", shape={"V": 50, "D": 8}, dynamic={"B": (0, 999), "N": (0, 9999)})
    schedule = steps(
        "parallel: {stage: Y, loop: b}",
        "vectorize: {stage: Y, loop: d}",
        "reorder: {stage: Y, loops: [p, d]}",
    )
    assert "b#task" in str(specialize(lower(op, schedule, HOST), HOST))
    module, table = kernel(op, schedule), rng.integers(-9, 9, (50, 8)).astype(np.float32)
    for lengths in ([], [3], [0] * 40, [900] + [0] * 500, [1] * 500 + [900], rng.zipf(2, 700) % 99):
        offsets = np.cumsum([0, *lengths], dtype=np.int32)
        ids, result = (
            rng.integers(0, 50, offsets[-1], np.int32),
            np.full((len(lengths), 8), np.nan, np.float32),
        )
        module(table, ids, offsets, result)
        assert result.tolist() == [table[ids[a:b]].sum(0).tolist() for a, b in pairwise(offsets)]


@pytest.mark.parametrize("width", [1, 16])
def test_short_and_long_rows_take_their_own_versions_of_a_blocked_sum(width):
    lengths = [0, 1, *range(120, 132), 499, 500, 501, 1999, 2000, 2001, 2049, 9000, *[2] * 4000]
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    op = load_operator("embedding_bag", shape={"V": 9, "D": width, "B": len(lengths), "N": int(offsets[-1])})
    func = lower(op, auto_steps(op), HOST)
    assert re.search(r"if .*p\.count.* == ", str(specialize(func, HOST)))
    table = np.arange(9 * width, dtype=np.float32).reshape(9, width)
    ids = np.random.default_rng(0).integers(0, 9, offsets[-1], np.int32)
    expected = [table[ids[start:end]].sum(0) for start, end in pairwise(offsets)]
    np.testing.assert_array_equal(kernel(op)(table, ids, offsets), expected)


def test_the_entries_of_a_row_are_checked_once():
    op = written("Y[i:9] = sum(X[p] for p in range(Ptr[i], Ptr[i + 1]))", X=[99], Ptr=([10], "int32"))
    assert not any(can_fail(x.value) for x in statements(lower(op, (), HOST).body) if isinstance(x, Store))
    with pytest.raises(ScheduleError, match="must be inside the loops over i"):
        lower(op, steps("reorder: {stage: Y, loops: [p, i]}"), HOST)


def test_work_is_counted_by_entries():
    op = load_operator("csr_dense")
    assert flops(op) == 2 * 131072 * 64
    assert max(site.iterations for site in find_sites(lower(op, auto_steps(op), HOST))) == 131072 * 64


ATTENTION = """
S[t:256] = sum(Q[d] * K[t, d] for d in range(8)) if t < Length else -inf
M[()] = max(S[t] for t in range(256))
E[t:256] = exp(S[t] - M) if t < Length else 0
Y[d:8] = sum(E[t] * V[t, d] for t in range(256)) / sum(E[t] for t in range(256))
"""


def test_guarded_attention_costs_only_its_rows():
    length = {"shape": [], "dtype": "int32", "range": [16, 17]}
    op = written(ATTENTION, Q=[8], K=[256, 8], V=[256, 8], Length=length)
    short = written(
        re.sub(" if t < Length else .*", "", ATTENTION).replace("256", "16"), Q=[8], K=[16, 8], V=[16, 8]
    )
    work = [sum(site.iterations for site in find_sites(lower(x, (), HOST))) for x in (op, short)]
    assert work[0] < 1.1 * work[1] and flops(op) == flops(short)
    q, k, v = (np.random.default_rng(0).standard_normal(x.shape, np.float32) for x in op.inputs[:3])
    k[16:] = v[16:] = np.nan
    np.testing.assert_allclose(kernel(op)(q, k, v, 16), kernel(short)(q, k[:16], v[:16]), atol=1e-6)


@pytest.mark.parametrize("name", ["csr_dense", "dense_csr", "dense_bsr"])
def test_run_time_sizes(name):
    ranges = {"M": (1, 20), "Blocks" if name == "dense_bsr" else "NNZ": (0, 70)}
    op = load_operator(name, shape=small_operator(name).definition["shape"], dynamic=ranges)
    assert_right_at(op, kernel(op), size_samples(op, random.Random(0)))


@pytest.mark.parametrize("seed", range(10))
def test_random_operator(seed):
    rng = random.Random(seed)
    op, target = random_ragged_operator(rng), rng.choice(WIDTHS)
    checker = Checker(op, seed)
    assert_right(op, random_point(load_space("auto", op, target), rng), target, checker)
    assert_right(op, random_schedule(op, target, rng), target, checker)


@pytest.mark.parametrize("seed", range(4))
def test_random_operator_with_run_time_sizes(seed):
    rng = random.Random(seed)
    op = random_dynamic_ragged_operator(rng)
    schedule = random_schedule(op, HOST, rng)
    assert_right_at(op, kernel(op, schedule), size_samples(op, rng, 1), schedule)


@pytest.mark.parametrize("seed", range(100, 106))
def test_random_operator_on_a_gpu(seed):
    rng = random.Random(seed)
    op, target = random_ragged_operator(rng), gpus.host() if seed % 3 else gpus.opencl()
    for schedule in (auto_steps(op, target), gpus.random_schedule(op, target, rng)):
        assert gpus.problem(op, schedule, target) is None, op.definition


def test_only_a_cpu_caches_a_gather():
    op, schedule = small_operator("embedding"), steps("cache_read: {stage: Y, tensor: Table}")
    assert_right(op, schedule)
    with pytest.raises(ScheduleError, match="cannot be cached on a GPU"):
        lower(op, schedule, gpus.host())


def test_a_gather_is_prefetched_without_leaving_its_indices():
    op = load_operator("embedding_bag", shape={"V": 9, "D": 20, "B": 5}, dynamic={"N": (0, 30)})
    schedule = steps("prefetch: {stage: Y, tensor: Table, distance: 16}")
    assert "prefetch Table at" in str(lower(op, schedule, HOST))
    assert_right_at(op, kernel(op, schedule), [{"N": 0}, {"N": 3}, {"N": 30}])
