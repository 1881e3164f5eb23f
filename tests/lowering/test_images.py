"""Image pipelines: rolling buffers, peeled edges, merged channels and gathers from windows."""

import random

import numpy as np
import pytest

from pipeline.base.errors import ScheduleError
from pipeline.codegen.cpu import emit_kernel
from pipeline.language import parse_operator
from pipeline.lowering import lower
from pipeline.measure.check.checker import Checker
from pipeline.runtime.errors import KernelError
from pipeline.search import load_space
from pipeline.search.pick import first_pick
from tests.support.cross import AVX2
from tests.support.dynamic import assert_right_at
from tests.support.images import NAMES, image_operator
from tests.support.kernels import HOST, WIDTHS, assert_right, auto_steps, kernel, steps
from tests.support.random_schedules import random_point, random_schedule
from tests.support.written import written

SIZES = {"H": 13, "W": 131, "C": 3, "P": 9, "Q": 149}
ROWS = "P[y:20, x:9] = X[y, x] * 2\nY[y:18, x:9] = P[y, x] + P[y + 2, x]"
SLIDE = "compute_at: {stage: P, consumer: Y, loop: y}", "slide: {stage: P}"


@pytest.mark.parametrize("name", NAMES)
def test_a_pipeline_is_right(name):
    op, rng = image_operator(name, **SIZES), random.Random(name)
    assert_right(op, checker=(checker := Checker(op, 0)))
    target = rng.choice(WIDTHS)
    assert_right(op, random_point(load_space("auto", op, target), rng), target, checker)


@pytest.mark.parametrize("name", ["blur", "blur_vertical_first", "dilate", "resize_nearest"])
def test_a_pipeline_is_right_at_sizes_that_leave_no_interior(name):
    op = image_operator(name, {"H": [4, 40], "W": [4, 300]}, **SIZES)
    widths = [(4, 4), (5, 11), (40, 35), (7, 36), (6, 37), (33, 300)]
    assert_right_at(op, kernel(op), [{"H": height, "W": width} for height, width in widths])


@pytest.mark.parametrize("name", ["blur", "blur_clamped_stages", "blur_vertical_first", "blur_weights"])
def test_each_spelling_of_a_blur_has_a_small_16_bit_buffer_and_only_plain_loads(name):
    op = image_operator(name, H=200, W=300, C=3)
    func = lower(op, first_pick(load_space("auto", op, AVX2), op, AVX2)[1], AVX2)
    (buffer,) = (x for x in func.buffers.values() if x not in func.arguments)
    assert buffer.dtype == "uint16" and buffer.shape[0] <= 5
    text = emit_kernel(func, AVX2).text
    assert "load <32 x i8>" in text and "llvm.masked" not in text


@pytest.mark.parametrize(
    "index",
    [
        "min(max(I, 0), 299)",
        "299 - abs(299 - abs(I))",
        "(I) % 300",
        "-(I) if I < 0 else 598 - (I) if I > 299 else I",
    ],
)
def test_edges_stay_out_of_the_interior(index):
    op = written(f"Y[x:300] = X[{index.replace('I', 'x - 3')}] + X[{index.replace('I', 'x + 2')}]", X=[300])
    schedule = steps("vectorize: {stage: Y, loop: x}")
    assert "load <8 x float>" in emit_kernel(lower(op, schedule, AVX2), AVX2).text
    assert_right(op, schedule)


def test_an_edge_that_wraps_at_a_run_time_size_stays_out_of_the_interior():
    definition = {"shape": {"N": 200}, "dynamic": {"N": [1, 300]}, "inputs": {"X": ["N"]}, "outputs": ["Y"]}
    op = parse_operator(definition | {"compute": "Y[x:N] = X[(x - 3) % N] + X[(x + 2) % N]"}, "wrap")
    assert "srem <" not in (text := emit_kernel(lower(op, auto_steps(op), HOST), HOST).text)
    assert "urem <" not in text
    assert_right_at(op, kernel(op), [{"N": size} for size in (1, 2, 21, 300)])


@pytest.mark.parametrize("seed", range(8))
def test_a_chain_of_rolling_buffers_under_a_random_schedule(seed):
    rng = random.Random(seed)
    edge = rng.choice(["min(max({}, 0), 16)", "16 - abs(16 - abs({}))"]).format
    op = written(
        f"A[y:17, x:7] = X[{edge('y - 1')}, x] * 3\n"
        f"B[y:17, x:7] = sum(A[{edge('y + r - 2')}, x] for r in range(4))\n"
        f"Y[y:8, x:7] = B[{edge('2 * y - 1')}, x] + B[2 * y + 2, x] - A[2 * y, x]",
        X=[17, 7],
    )
    factors = [rng.choice([2, 3, 8]), rng.choice([1, 2])]
    start = steps(
        f"split: {{stage: Y, loop: y, factors: {factors}, into: [s, t, y]}}",
        *(f"compute_at: {{stage: {name}, consumer: Y, loop: t}}" for name in "AB"),
        *(f"slide: {{stage: {name}}}" for name in rng.choice(["A", "B", "AB"])),
    )
    assert_right(op, random_schedule(op, HOST, rng, start) if seed % 2 else start)


def test_a_rolling_buffer_holds_one_window_and_each_row_is_computed_once():
    text = str(lower(written(ROWS, X=[20, 9]), steps(*SLIDE), HOST))
    assert "local P: float32[3, 9]" in text
    assert "for y in range(20)" in text and "P[y % 3, x] = X[y, x] * 2.0" in text


@pytest.mark.parametrize(
    ("compute", "lines", "message"),
    [
        (ROWS, SLIDE[1:], "needs a compute_at"),
        (ROWS, (*SLIDE, "parallel: {stage: Y, loop: y}"), "must run in order"),
        (f"{ROWS}\nZ[x:9] = Y[0, x] + P[0, x]", SLIDE, "also read outside that loop"),
    ],
)
def test_an_illegal_slide_is_refused(compute, lines, message):
    with pytest.raises(ScheduleError, match=message):
        lower(written(compute, X=[20, 9]), steps(*lines), HOST)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16"])
@pytest.mark.parametrize("width", [3, 150])
def test_a_gather_is_right_whether_or_not_its_offsets_are_close(dtype, width):
    op = written("Y[y:5, x:150] = X[y, At[x]]", X=([5, width], dtype), At=([150], "int32"))
    run, rng = kernel(op), np.random.default_rng(0)
    x, y = rng.integers(0, 200, (5, width)).astype(dtype), np.empty((5, 150), dtype)
    rising = np.arange(150, dtype=np.int32) * width // 150
    for at in (rising, rising[::-1].copy(), rng.permutation(rising)):
        run(x, at, y)
        assert np.array_equal(y, x[:, at])
    for wrong in (-1, width):
        with pytest.raises(KernelError):
            run(x, np.where(np.arange(150) == 77, wrong, rising).astype(np.int32), y)


def test_two_taps_are_right_whether_or_not_they_are_adjacent():
    op = written("Y[i:48] = X[(At[i] + 1) % 900] - 2 * X[At[i]]", X=[900], At=([48], "int32"))
    assert_right(op)
    x, y, run = np.arange(900, dtype=np.float32) ** 2, np.empty(48, np.float32), kernel(op)
    at = np.linspace(0, 899, 48).astype(np.int32)
    run(x, at, y)
    assert np.array_equal(y, x[(at + 1) % 900] - 2 * x[at])
    with pytest.raises(KernelError):
        run(x, at - 1, y)


def test_only_the_chosen_lanes_of_a_gather_report_an_error():
    run = kernel(written("Y[i:16] = X[At[i]] if At[i] < 50 else -1", X=[40], At=([16], "int32")))
    x, at, y = np.arange(40, dtype=np.float32), np.arange(16, dtype=np.int32), np.empty(16, np.float32)
    at[3] = 1 << 30
    run(x, at, y)
    assert np.array_equal(y, np.where(at < 50, at, -1))
    at[3] = 45
    with pytest.raises(KernelError):
        run(x, at, y)


def test_a_vector_of_floats_saturates_to_int32():
    x = np.array([np.nan, np.inf, -np.inf, 2.0**31, -(2.0**31), 2147483520, -1.9, -3e9], np.float32)
    y = np.empty(8, np.int32)
    kernel(written("Y[i:8] = int32(X[i])", X=[8]))(x, y)
    assert y.tolist() == [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 2147483520, -1, -(2**31)]


@pytest.mark.parametrize(("source", "dtype"), [("uint16", "uint8"), ("int32", "uint8"), ("int32", "int16")])
def test_a_last_vector_of_one_narrowed_lane_writes_nothing_beyond_it(source, dtype):
    op = written(f"Y[y:3, x:129] = {dtype}(X[y, x] >> 8)", X=([3, 129], source))
    assert_right(op, steps("vectorize: {stage: Y, loop: x}"))


@pytest.mark.parametrize(("index", "entries"), [("X[i]", 256), ("X[i] // 2", 150)])
def test_a_table_of_bytes(index, entries):
    op = written(f"Y[i:300] = T[{index}]", X=([300], "uint8"), T=([entries], "int8"))
    x, y = np.arange(300).astype(np.uint8), np.empty(300, np.int8)
    table = np.random.default_rng(0).permutation(entries).astype(np.int8)
    kernel(op)(x, table, y)
    assert np.array_equal(y, table[x if entries == 256 else x // 2])
