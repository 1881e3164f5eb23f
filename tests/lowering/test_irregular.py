"""Scatters, running reductions and positions of extremes, each beside a brute-force statement in NumPy."""

import itertools
import random
import re

import numpy as np
import pytest
import scipy.sparse

from pipeline import codegen
from pipeline.base.errors import KernelError, ScheduleError
from pipeline.codegen.gpu import emulate
from pipeline.language import at_sizes, flops, load_operator, parse_operator, reference
from pipeline.language.linear import linear_stages, linearized
from pipeline.language.operator import array_shape
from pipeline.language.reference import stages
from pipeline.lowering import lower
from pipeline.measure.check.checker import Checker
from pipeline.measure.check.guard_zones import GuardedArray
from pipeline.schedule.steps import Linearize
from pipeline.search import load_space
from tests.support import gpus
from tests.support.kernels import HOST, WIDTHS, assert_right, auto_steps, kernel, steps
from tests.support.random_operators import random_irregular_operator
from tests.support.random_schedules import random_point, random_schedule
from tests.support.written import written

E, V, D = 83, 23, 5
_RNG = np.random.default_rng(0)
X = _RNG.integers(-3, 4, (E, D)).astype(np.float32)
IDS, JS = (_RNG.integers(-2, count + 2, E).astype(np.int32) for count in (V, D))
DATA = {"X": X, "W": X[:, 1] / 4 + 0.125, "Ids": IDS, "Js": JS, "Wide": IDS[:, None] + np.arange(D) % 3}
DATA["Bad"] = np.where(
    np.arange(E * D).reshape(E, D) % 97 == 11, np.float32([np.inf, np.nan] * 2 + [-np.inf]), X
)
W, WIDE, BAD = DATA["W"], DATA["Wide"], DATA["Bad"]
BINS, POSITIONS = np.arange(V)[:, None], np.arange(E)
HOT = BINS == IDS  # [V, E]
UP_TO, BEFORE = POSITIONS[:, None] >= POSITIONS, POSITIONS[:, None] > POSITIONS  # [i, k]
SAME = IDS[:, None] == IDS


def over(function, selected, terms, start):
    """Reduce the terms that each row of `selected` picks."""
    return np.array([function.reduce(terms[row], 0, initial=start) for row in selected])


def times(selected, terms):
    with np.errstate(invalid="ignore"):
        return (selected[:, :, None] * terms).sum(1)


_EACH, _ALL = "for e in range(E)", "for k in range(E)"
# fmt: off
FORMULAS = {
    f"Y[v:V, d:D] = sum(X[e, d] {_EACH} if Ids[e] == v)": HOT @ X,
    f"Y[d:D, v:V] = sum(0 if v != Ids[e] else X[e, d] {_EACH})": (HOT @ X).T,
    f"Y[v:V, d:D] = sum(Bad[e, d] if v == Ids[e] else 0 {_EACH})": over(np.add, HOT, BAD, 0),
    f"Y[v:V, d:D] = sum(Bad[e, d] * (Ids[e] == v) {_EACH})": times(HOT, BAD),
    f"Hot[e:E, v:V] = Ids[e] == v\nY[v:V, d:D] = sum(Hot[e, v] * X[e, d] * W[e] {_EACH})": HOT * W @ X,
    f"Y[v:V] = sum(Ids[e] == v {_EACH})": HOT.sum(1),
    f"Y[v:V] = sum(1 {_EACH} if v > 2 and Ids[e] // 2 + 1 == v and W[e] > 0)":
        ((IDS // 2 + 1 == BINS) & (BINS > 2) & (W > 0)).sum(1),
    f"Y[v:V] = sum(int32(W[e] * 10) == v {_EACH})": ((W * 10).astype(int) == BINS).sum(1),
    f"Y[v:V] = sum(floor(W[e] * 8) == v - 4 {_EACH})": (np.floor(W * 8) == BINS - 4).sum(1),
    f"Y[v:V] = sum(v / 8 - 1 <= W[e] < (v + 1) / 8 - 1 {_EACH})": (np.floor(W * 8) + 8 == BINS).sum(1),
    f"Y[v:V] = sum(Js[e] {_EACH} if Ids[e] <= 3 * v + 4 and Ids[e] > 3 * v)":
        ((3 * BINS < IDS) & (3 * BINS + 4 >= IDS)) @ JS,
    f"Y[v:V, u:D] = sum(W[e] {_EACH} if Ids[e] == v and Js[e] == u)":
        HOT * W @ (JS[:, None] == np.arange(D)),
    f"Y[v:4, u:6] = sum(W[e] {_EACH} if Ids[e] == 6 * v + u)":
        (W @ (IDS[:, None] == np.arange(24))).reshape(4, 6),
    f"Y[v:V, d:D] = sum(X[e, d] {_EACH} if Wide[e, d] == v)": ((BINS[:, :, None] == WIDE) * X).sum(1),
    f"Y[v:V] = sum(Wide[e, d] == v {_EACH} for d in range(D))": (WIDE.ravel() == BINS).sum(1),
    f"Y[v:V, d:D] = max(Bad[e, d] {_EACH} if Ids[e] == v)": over(np.maximum, HOT, BAD, -np.inf),
    f"Y[v:V] = min(int8(Js[e]) {_EACH} if Ids[e] == v)": over(np.minimum, HOT, JS, 127),
    f"Y[v:V] = max(W[e] if Ids[e] == v else 0 {_EACH})": np.where(HOT, W, 0).max(1),
    f"Y[v:V] = prod(W[e] {_EACH} if Ids[e] == v)": over(np.multiply, HOT, W, 1),
    f"Y[v:V] = max(W[e] > 0 {_EACH} if Ids[e] == v)": (HOT & (W > 0)).any(1),
    f"Y[v:V] = sum((W[e] - X[v, 0]) ** 2 {_EACH} if Ids[e] == v)": (HOT * (W - X[:V, :1]) ** 2).sum(1),
    f"Y[v:V, d:D] = sum(X[e, d] {_EACH} if Ids[e] == v) / max(sum(Ids[e] == v {_EACH}), 1)":
        HOT @ X / np.maximum(HOT.sum(1), 1)[:, None],
    "Y[i:E] = sum(W[k] for k in range(i + 1))": UP_TO @ W,
    "Y[d:D, i:E] = sum(X[k, d] for k in range(i))": (BEFORE @ X).T,
    "Y[i:E, d:D] = sum(X[k, d] for k in range(i, E))": UP_TO.T @ X,
    "Y[i:E, d:D] = sum(X[k, d] for k in range(E - i))": (UP_TO @ X)[::-1],
    "Y[i:E] = sum(W[k] for k in range(E - 1 - i))": (BEFORE @ W)[::-1],
    f"Y[v:V] = sum(W[k] {_ALL} if k + v < 9 and Ids[k] > 3)": (POSITIONS + BINS < 9) @ (W * (IDS > 3)),
    f"Y[v:V] = sum(W[k] {_ALL} if k + v < 40)": (POSITIONS + BINS < 40) @ W,
    f"Y[v:V] = max(W[k] {_ALL} if k + v > E + 3)": over(np.maximum, POSITIONS + BINS > E + 3, W, -np.inf),
    f"Y[i:E] = sum(W[k] {_ALL} if k >= E - 1 - i)": (UP_TO.T @ W)[::-1],
    f"Y[i:E] = sum(W[k] {_ALL} if k > i and Ids[k] < 9)": BEFORE.T @ (W * (IDS < 9)),
    f"Y[i:E] = sum(W[k] {_ALL} if i >= k) / (i + 1)": UP_TO @ W / (POSITIONS + 1),
    f"Y[i:E, d:D] = sum(Bad[k, d] * (k <= i) {_ALL})": over(np.add, UP_TO, BAD, 0),
    f"Mask[i:E, k:E] = k <= i\nY[i:E, d:D] = sum(Mask[i, k] * Bad[k, d] {_ALL})": times(UP_TO, BAD),
    f"Y[d:D, i:E] = max(Bad[k, d] {_ALL} if k < i)": over(np.maximum, BEFORE, BAD, -np.inf).T,
    f"Y[i:E] = min(Ids[k] {_ALL} if k >= i)": over(np.minimum, UP_TO.T, IDS, 2**31 - 1),
    "Y[i:E] = prod(sign(W[k]) for k in range(i + 1))": over(np.multiply, UP_TO, np.sign(W), 1),
    "Y[i:E, j:D] = sum(X[k, d] for k in range(i + 1) for d in range(j + 1))": X.cumsum(0).cumsum(1),
    "Y[v:V] = sum(W[k] for k in range(3 * v + 2))": (3 * BINS + 2 > POSITIONS) @ W,
    f"Y[i:E] = sum(W[k] {_ALL} if k < Ids[i])": (IDS[:, None] > POSITIONS) @ W,
    f"Y[v:V] = sum(Ids[e] <= v {_EACH})": (BINS >= IDS).sum(1),
    "Y[v:V] = sum(1 for e in range(2 * E) if e < v and Ids[e] == v)": (HOT & (BINS > POSITIONS)).sum(1),
    "Y[e:E] = sum(Ids[k] == Ids[e] for k in range(e))": (SAME & BEFORE).sum(1),
    "Y[e:E, d:D] = max(X[k, d] for k in range(e, E) if Ids[e] == Ids[k])":
        over(np.maximum, SAME & UP_TO.T, X, -np.inf),
}
POSITION_FORMULAS = {
    "Y[e:E] = argmax(X[e, d] for d in range(D))": X.argmax(1),
    f"Y[d:D] = argmin(Bad[e, d] {_EACH})": BAD.argmin(0),
    f"Y[()] = argmax(Wide[e, d] {_EACH} for d in range(D))": WIDE.argmax(),
    "Y[()] = argmax(W[e] > 0 for e in range(E - 1, 2, -1))": np.flatnonzero(W > 0)[-1],
    f"Y[d:D] = argmax(-inf + 0 * X[e, d] {_EACH} if Ids[e] > 20)": np.full(D, np.argmax(IDS > 20)),
    f"Y[v:V] = argmax(W[e] {_EACH} if Ids[e] == v + 9)": [
        np.where(row, W, -np.inf).argmax() if row.any() else -1 for row in BINS + 9 == IDS
    ],
    "Y[i:E] = W[argmin(abs(W[k] - W[i] / 2) for k in range(E))]": W[np.abs(W - W[:, None] / 2).argmin(1)],
}
# fmt: on
CASES = {**FORMULAS, **POSITION_FORMULAS}


def operator_of(text, **shape):
    used = {name: (list(x.shape), x.dtype.name) for name, x in DATA.items() if f"{name}[" in text}
    return written(text, shape={"E": E, "V": V, "D": D, **shape}, **used), [DATA[name] for name in used]


def build(op, schedule, target):
    func = lower(op, schedule, target)
    return emulate(func) if target.gpu and target.gpu.absent else codegen.build(func, target)


def run(op, schedule, target, inputs):
    return call(build(op, schedule, target), op, inputs)


def call(module, op, inputs):
    arrays = [GuardedArray(array_shape(tensor), tensor.dtype).array for tensor in op.arguments]
    for array, values in zip(arrays, inputs, strict=False):
        array[...] = values
    for _ in range(2):  # A table must be filled again by every call.
        module(*arrays)
    return arrays[len(inputs) :]


def linear_point(op, target):
    def choose(name, choices, default=None):
        return choices[-1] if name.endswith((".linear", ".parts")) or default is None else default

    return load_space("auto", op, target).derive(choose)


@pytest.mark.parametrize("text", CASES)
def test_a_formula_agrees_with_numpy(text, monkeypatch):
    op, inputs = operator_of(text)
    results = [reference(op, inputs), run(op, (), HOST, inputs)]
    results += [run(op, linear_point(op, target), target, inputs) for target in (HOST, gpus.host())]
    monkeypatch.setattr(stages, "LINEAR_FROM", 0)
    for (found,) in [*results, reference(op, inputs)]:
        np.testing.assert_allclose(found, CASES[text], rtol=1e-6)


@pytest.mark.parametrize("text", FORMULAS)
def test_a_formula_takes_linear_time(text):
    op, _ = operator_of(text)
    assert max(stage.iterations for stage in linearized(op).stages) <= (E + 1) * D
    assert flops(op) <= 4 * E * D


@pytest.mark.parametrize(
    "part", ["Ids[e] == v)", "sum(Ids", "max(Bad[e", "int8(", "prod(W", "range(i))", "(Ids[k]"]
)
def test_opencl_agrees_with_numpy(part):
    text, expected = next(case for case in CASES.items() if part in case[0])
    op, inputs = operator_of(text)
    (found,) = run(op, linear_point(op, gpus.opencl()), gpus.opencl(), inputs)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("text", [text for text in CASES if not re.search(r"X\[v|range\([23] \*", text)][::3])
def test_sizes_may_vary_at_run_time(text):
    static, _ = operator_of(text)
    shapes = {x.name: {"shape": ["E", "D"][: len(x.shape)], "dtype": x.dtype} for x in static.inputs}
    op = parse_operator(static.definition | {"inputs": shapes}, "varying", dynamic={"E": (0, E)})
    assert linear_stages(op).keys() == linear_stages(static).keys()
    modules = [build(op, linear_point(op, target), target) for target in (HOST, gpus.host())]
    for count, module in itertools.product((0, 1, 17, 48, E), modules):
        inputs, actual = [DATA[name][:count] for name in shapes], at_sizes(op, {"E": count})
        np.testing.assert_allclose(call(module, actual, inputs), reference(actual, inputs), rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "Y[i:E] = sum(W[k] * W[i] for k in range(i))",
        "Y[i:E] = sum(W[k] for k in range(E) if i - 9 < k <= i)",
        "Y[i:E] = sum(W[k] < W[i] for k in range(E))",
        f"Y[v:V] = sum(W[e] {_EACH} if Ids[e] == v or Js[e] == v)",
        f"Y[v:V] = sum(W[e] {_EACH} if Wide[e, v % D] == v)",
        f"Y[v:V] = prod(W[e] * (Ids[e] == v) {_EACH})",
    ],
)
def test_a_formula_that_only_looks_alike_is_left_as_written(text):
    assert not linear_stages(operator_of(text)[0])


@pytest.mark.parametrize("seed", range(6))
def test_random_operator(seed):
    rng = random.Random(seed)
    op, target = random_irregular_operator(rng), rng.choice(WIDTHS)
    checker = Checker(op, seed)
    assert_right(op, random_point(load_space("auto", op, target), rng), target, checker)
    assert_right(op, random_schedule(op, target, rng), target, checker)
    assert gpus.problem(op, gpus.random_schedule(op, gpus.host(), rng), gpus.host()) is None


@pytest.mark.parametrize("target", [lambda: HOST, gpus.host])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Y[v:64] = sum(X[e] for e in range(N) if Ids[e] == v)", lambda n: n * (np.arange(64) == 0)),
        ("Y[i:N] = sum(X[k] for k in range(i + 1))", lambda n: np.arange(1, n + 1)),
    ],
)
def test_a_long_sum_stays_accurate(text, expected, target):
    n = 1 << (20 if target() is HOST else 17)
    op = written(text, shape={"N": n}, X=[n], Ids=([n], "int32"))
    for schedule in ((), auto_steps(op, target())):
        (found,) = run(op, schedule, target(), [np.full(n, 0.7, np.float32), np.zeros(n, np.int32)])
        np.testing.assert_allclose(found, 0.7 * expected(n), rtol=1e-5)


@pytest.mark.parametrize("crowded", [False, True])
def test_a_scatter_of_rows_is_accurate_whether_or_not_one_key_has_most_terms(crowded):
    op = load_operator("scatter_add", shape={"E": 1 << 16, "V": 4096, "D": 8})
    ids = (np.arange(1 << 16) % (1 if crowded else 4096)).astype(np.int32)
    found = np.asarray(kernel(op)(np.full((1 << 16, 8), 0.7, np.float32), ids))
    np.testing.assert_allclose(found.T, np.tile(0.7 * np.bincount(ids, minlength=4096), (8, 1)), rtol=1e-5)


def test_a_scatter_may_update_a_table_in_place():
    text = f"Y[v:V, d:D] = T[v, d] + sum(X[e, d] {_EACH} if Ids[e] == v)"
    op = written(text, shape={"E": E, "V": V, "D": D}, T=[V, D], X=[E, D], Ids=([E], "int32"))
    op, table = (
        parse_operator(op.definition | {"inplace": {"Y": "T"}}, "in_place"),
        np.ones((V, D), np.float32),
    )
    kernel(op, linear_point(op, HOST))(table, X, IDS, table)
    np.testing.assert_array_equal(table, 1 + HOT @ X)


@pytest.mark.parametrize(
    "part",
    [
        "argmax(C[k] for k in range(45))",
        "sum(C[k] for k in range(i + 1))",
        "sum(C[k] for k in range(45) if k % 7 == i)",
    ],
)
def test_a_reduction_of_constants_runs_in_the_setup(part):
    op = written(f"T[i:45] = {part}\nY[i:45] = T[44 - i] + X[i]", C={"shape": [45], "constant": True}, X=[45])
    assert lower(op, auto_steps(op), HOST).setup
    assert_right(op)
    assert gpus.problem(op, auto_steps(op, gpus.host()), gpus.host()) is None


def test_a_parallel_scatter_gives_the_same_bits_twice():
    op = load_operator("scatter_add", shape={"E": 1 << 16, "V": 16, "D": 3})
    module = kernel(op)
    assert "parallel" in str(lower(op, auto_steps(op), HOST))
    x, ids = _RNG.normal(size=(1 << 16, 3)).astype(np.float32), _RNG.integers(0, 16, 1 << 16, np.int32)
    assert len({np.asarray(module(x, ids)).tobytes() for _ in range(20)}) == 1


@pytest.mark.parametrize("name", ["scatter_add", "histogram", "cumsum", "csr_transpose"])
def test_a_shipped_operator_is_right_at_its_full_size(name):
    assert_right(load_operator(name))


@pytest.mark.parametrize(("rows", "columns", "density"), [(40, 50, 0.02), (3, 2, 1.0), (200, 9, 0.6)])
@pytest.mark.parametrize("target", [lambda: HOST, gpus.host])
def test_transposition_agrees_with_scipy(rows, columns, density, target):
    matrix = scipy.sparse.random_array((rows, columns), density=density, format="csr", dtype="float32", rng=0)
    op = load_operator("csr_transpose", shape={"M": rows, "N": columns, "NNZ": matrix.nnz})
    expected = matrix.T.tocsr()
    found = run(op, linear_point(op, target()), target(), [matrix.data, matrix.indices, matrix.indptr])
    for ours, theirs in zip(found, (expected.data, expected.indices, expected.indptr), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dynamic", [{}, {"NNZ": (0, 9)}])
def test_an_empty_matrix_is_transposed(dynamic):
    module = kernel(load_operator("csr_transpose", shape={"M": 2, "N": 3, "NNZ": 0}, dynamic=dynamic))
    matrix = scipy.sparse.csr_array((2, 3), dtype=np.float32)
    found = module(matrix.data, matrix.indices, matrix.indptr)
    assert [np.asarray(array).tolist() for array in found] == [[], [], [0, 0, 0, 0]]


def test_transposition_reports_a_column_out_of_range():
    op = load_operator("csr_transpose", shape={"M": 2, "N": 3, "NNZ": 2})
    with pytest.raises(KernelError):
        run(op, (), HOST, [[1, 2], [0, 3], [0, 1, 2]])


def test_a_schedule_for_the_formula_as_written_still_applies():
    op, inputs = operator_of(text := next(iter(FORMULAS)))
    schedule = steps("reorder: {stage: Y, loops: [v, e, d]}", "vectorize: {stage: Y, loop: d}")
    assert "for v in range(23):\n        for d" in str(lower(op, schedule, HOST))
    np.testing.assert_array_equal(run(op, schedule, HOST, inputs)[0], FORMULAS[text])


@pytest.mark.parametrize(
    ("name", "lines", "reason"),
    [
        ("histogram", ["vectorize: {stage: Counts, loop: k}"], "may have the same key"),
        ("histogram", ["parallel: {stage: Counts, loop: k}"], "would race"),
        ("cumsum", ["cache_write: {stage: Y}"], "only steps on its own loops"),
        ("cumsum", ["linearize: {stage: Y}"], "linear already"),
        (
            "cumsum",
            ["split: {stage: Y, loop: j, factors: [8], into: [a, b]}", "reorder: {stage: Y, loops: [b, a]}"],
            "must stay in their order",
        ),
    ],
)
def test_a_step_that_would_break_a_sweep_is_refused(name, lines, reason):
    op = load_operator(name)
    with pytest.raises(ScheduleError, match=reason):
        lower(op, (Linearize(op.outputs[0]), *steps(*lines)), HOST)


@pytest.mark.parametrize(
    "text",
    [
        "Y[v:100] = sum(exp(X[e]) for e in range(N) if int32(X[e] * 100.1) == v)",
        "Y[v:100] = sum(v / 100 <= X[e] < (v + 1) / 100 for e in range(N))",
        "Y[i:N] = sum(exp(X[k]) * (k <= i) for k in range(N))",
    ],
)
def test_the_linear_reference_passes_a_right_kernel_and_not_a_shifted_one(text):
    op = written(text, shape={"N": 100_000}, X=[100_000])
    module, checker = kernel(op), Checker(op, 0)
    assert checker.check(module) is None
    assert checker.check(lambda x, y: np.copyto(y, np.roll(module(x), 1)))


def test_the_check_of_an_argmax_over_rounded_terms_is_tight():
    op = written("Y[i:9] = argmax(exp(X[i, j]) for j in range(50))", X=[9, 50])
    checker = Checker(op, 0)
    assert checker.check(lambda x, y: np.copyto(y, x.argmax(1))) is None
    assert checker.check(lambda x, y: np.copyto(y, (x.argmax(1) + 1) % 50))


def test_a_cache_cannot_take_its_index_from_a_cache_further_in():
    op = written("Y[i:6] = argmax(X[i, k] for k in range(12))", X=[6, 12])

    def schedule(terms_at, chunk_at):
        return steps(
            "search_by_chunks: {stage: Y.argmax, length: 4}",
            "split: {stage: Y.argmax.offset, loop: i, factors: [2], into: [a, b]}",
            f"cache_read: {{stage: Y.argmax.offset, tensor: X, at: {terms_at}}}",
            f"cache_read: {{stage: Y.argmax.offset, tensor: Y.argmax.chunk, at: {chunk_at}}}",
        )

    assert_right(op, schedule("b", "a"))
    with pytest.raises(ScheduleError, match="inner loop"):
        lower(op, schedule("a", "b"), HOST)
