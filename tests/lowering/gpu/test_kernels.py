"""Hand-written and random GPU schedules, checked by running the CUDA code on the host."""

import itertools
import random

import pytest

from pipeline.base.errors import ScheduleError
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.lowering.gpu import split_kernels
from pipeline.lowering.ir import VECTORIZE, Barrier, For, If, statements
from tests.support.formulas import SMALL_SHAPES, small_operator
from tests.support.gpus import TILED_GEMM, host, problem, random_schedule, steps_of
from tests.support.random_operators import random_operator

ROWS_IN_TEAMS = """
- split: {stage: Y, loop: i, factors: [4], into: [i0, i1]}
- split: {stage: Y, loop: j, factors: [8], into: [j0, j1]}
- bind: {stage: Y, loop: i0, to: blockIdx.x}
- bind: {stage: Y, loop: i1, to: threadIdx.y}
- bind: {stage: Y, loop: j1, to: threadIdx.x}
- split: {stage: Exp, loop: j, factors: [5], into: [j0, j1]}
- bind: {stage: Exp, loop: j1, to: threadIdx.x}
- bind: {stage: Sum, loop: j, to: threadIdx.x}
- compute_at: {stage: Sum, consumer: Y, loop: i1}
- compute_at: {stage: Exp, consumer: Y, loop: i1}
- compute_at: {stage: Max, consumer: Y, loop: i1}
"""


def gemm(m, n, k):
    return load_operator("gemm", shape={"M": m, "N": n, "K": k})


def kernels(op, text):
    return split_kernels(lower(op, steps_of(text), host()))


def count(kernel, wanted):
    return sum(map(wanted, statements(kernel.body)))


def test_bind_works_in_every_loop_order():
    op = gemm(13, 19, 5)
    for number, order in enumerate(itertools.permutations(["i0", "j0", "i1", "j1", "k"])):
        steps = steps_of(f"""
        - tile: {{stage: C, loops: [i, j], factors: [8, 8], into: [i0, j0, i1, j1]}}
        - reorder: {{stage: C, loops: [{", ".join(order)}]}}
        - bind: {{stage: C, loop: i0, to: blockIdx.x}}
        - bind: {{stage: C, loop: j0, to: vthread}}
        - bind: {{stage: C, loop: i1, to: threadIdx.y}}
        """)
        (kernel,) = split_kernels(lower(op, steps, host()))
        assert (kernel.grid, kernel.block) == ((2, 1, 1), (1, 8, 1))
        assert number % 7 or problem(op, steps, host()) is None, order


@pytest.mark.parametrize("seed", range(24))
def test_random_schedules_of_shipped_operators(seed):
    op = small_operator(sorted(SMALL_SHAPES)[seed % len(SMALL_SHAPES)])
    steps = random_schedule(op, host(), random.Random(seed))
    assert problem(op, steps, host()) is None, steps


@pytest.mark.parametrize("seed", range(16))
def test_random_schedules_of_random_operators(seed):
    rng = random.Random(seed)
    op = random_operator(rng)
    steps = random_schedule(op, host(), rng)
    assert problem(op, steps, host()) is None, (op.definition, steps)


def test_a_stage_with_no_bound_loop_runs_in_one_thread_of_its_own_kernel():
    op = small_operator("softmax")
    assert [(each.grid, each.block) for each in kernels(op, "[]")] == [((1, 1, 1), (1, 1, 1))] * 4
    assert problem(op, (), host()) is None


def test_stages_computed_at_a_loop_are_shared_only_where_threads_work_together():
    op = small_operator("softmax")
    (kernel,) = kernels(op, ROWS_IN_TEAMS)
    assert kernel.block == (19, 4, 1)
    assert (kernel.buffers["Exp"].scope, kernel.buffers["Exp"].shape) == ("shared", (4, 1, 19))
    assert kernel.buffers["Max"].scope == "local"
    assert problem(op, steps_of(ROWS_IN_TEAMS), host()) is None


@pytest.mark.parametrize(("doubled", "barriers"), [("false", 2), ("true", 1)])
def test_barriers_are_few_and_under_no_test(doubled, barriers):
    op, text = gemm(37, 41, 19), TILED_GEMM.replace("double_buffer: false", f"double_buffer: {doubled}")
    (kernel,) = kernels(op, text)
    (loop,) = (stmt for stmt in kernel.body if isinstance(stmt, For) and stmt.var == "k0")
    assert loop.body.count(Barrier()) == barriers
    assert not count(kernel, lambda x: isinstance(x, If) and Barrier() in statements((x,)))
    assert problem(op, steps_of(text), host()) is None


def test_a_shared_cache_spans_the_threads_and_is_padded():
    (kernel,) = kernels(gemm(64, 64, 16), TILED_GEMM)
    assert {each.name: each.shape for each in kernel.shared} == {"A.packed": (8, 36), "B.packed": (8, 32)}


@pytest.mark.parametrize(("side", "wide"), [(64, True), (63, False)])
def test_global_accesses_are_wide_only_where_they_are_proved_aligned(side, wide):
    (kernel,) = kernels(gemm(side, side, side), TILED_GEMM)
    copies = [x.body[0] for x in statements(kernel.body) if isinstance(x, For) and x.kind == VECTORIZE]
    touched = {name for store in copies for name in (store.buffer, store.value.tensor)}
    assert touched & {"A", "B", "C"} == ({"A", "B", "C"} if wide else set())


BIND = "bind: {stage: C, loop: %s, to: %s}"
SHARED = "cache_read: {stage: C, tensor: A, %s}"


@pytest.mark.parametrize(
    ("shape", "steps", "message"),
    [
        ((64, 64, 4), [BIND % ("i", "threadIdx.x"), BIND % ("j", "threadIdx.y")], "4096 threads.* 1024"),
        ((128, 2, 2), [BIND % ("i", "threadIdx.z")], "128 values of threadIdx.z.* 64"),
        ((70000, 2, 2), [BIND % ("i", "blockIdx.y")], "70000 values of blockIdx.y.* 65535"),
        ((256, 2, 256), [SHARED % "scope: shared"], "262144 bytes of shared memory.* 232448"),
        ((512, 512, 2), ["cache_write: {stage: C}"], "262144 registers.* 255"),
        (
            (1024, 100, 2),
            [BIND % ("i", "threadIdx.x"), "cache_write: {stage: C, at: i}"],
            "100 registers.* 64",
        ),
        ((4, 4, 4), [BIND % ("k", "threadIdx.x"), "cache_write: {stage: C, at: k}"], "outside 'k'"),
        ((4, 4, 4), [SHARED % "scope: shared, double_buffer: true"], "must name an unmarked loop"),
        ((4, 4, 4), [SHARED % "at: j, vector: 4"], "need `scope: shared`"),
        ((4, 4, 4), ["parallel: {stage: C, loop: i}"], "Use bind"),
    ],
)
def test_refusals_name_the_limit_or_the_step(shape, steps, message):
    with pytest.raises(ScheduleError, match=message):
        lower(gemm(*shape), steps_of(f"[{', '.join(steps)}]"), host())


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("bind: {stage: Max, loop: i, to: blockIdx.y}", "runs in its blocks"),
        ("bind: {stage: Max, loop: j, to: threadIdx.y}", "threadIdx.y already"),
        ("cache_read: {stage: Max, tensor: X, scope: shared}", "no shared cache"),
        ("cache_read: {stage: Y, tensor: Exp, at: i1, scope: shared}", "not in global memory"),
    ],
)
def test_refusals_for_stages_computed_at_a_loop(step, message):
    with pytest.raises(ScheduleError, match=message):
        kernels(small_operator("softmax"), f"{ROWS_IN_TEAMS}- {step}")
