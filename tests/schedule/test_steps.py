import random

import pytest

from pipeline.base.errors import ScheduleError
from pipeline.lowering import lower
from pipeline.schedule import apply_steps, format_step, steps_from_data, steps_to_data
from pipeline.schedule.steps import Split
from tests.support.formulas import small_operator
from tests.support.kernels import HOST, steps
from tests.support.random_schedules import random_schedule
from tests.support.written import written


@pytest.mark.parametrize("name", ["attention", "conv2d_bn_relu"])
def test_steps_survive_data_and_text(name):
    schedule = random_schedule(small_operator(name), HOST, random.Random(1))
    assert len(schedule) > 5
    assert steps_from_data(steps_to_data(schedule)) == schedule
    assert steps(*map(format_step, schedule)) == schedule


def test_names_that_yaml_would_misread_stay_names():
    step = Split("größe", "on", (2,), ("null", "y"))
    assert steps(format_step(step)) == (step,)


def test_tile_puts_the_outer_loops_first():
    tiled = steps("tile: {stage: C, loops: [j, k], factors: [16, 4], into: [j0, k0, j1, k1]}")
    schedule = apply_steps(small_operator("gemm"), tiled)
    assert schedule.plans["C"].names == ["i", "j0", "k0", "j1", "k1"]
    assert schedule.trace == tiled


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"split": {}}, "must be a list"),
        (["split"], "step 1 must be one"),
        ([{"spilt": {}}], "Did you mean 'split'"),
        ([{"unroll": {"stage": "C", "lop": "i"}}], "Did you mean 'loop'"),
        ([{"unroll": {"stage": "C"}}], "loop"),
        ([{"unroll": {"stage": "C", "loop": 3}}], "loop: expected a name"),
        ([{"split": {"stage": "C", "loop": "i", "factors": 8, "into": ["a", "b"]}}], "square brackets"),
        ([{"split": {"stage": "C", "loop": "i", "factors": [2.5], "into": ["a", "b"]}}], "factors"),
    ],
)
def test_malformed_steps(data, message):
    with pytest.raises(ScheduleError, match=message):
        steps_from_data(data)


SPLIT = "split: {stage: C, loop: i, factors: [4], into: [i0, i1]}"


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("gemm", ["unroll: {stage: D, loop: i}"], "no stage 'D'"),
        ("gemm", [SPLIT, "unroll: {stage: C, loop: i}"], "its loops are i0, i1, j, k"),
        ("gemm", ["split: {stage: C, loop: i, factors: [0], into: [a, b]}"], "1 or more"),
        ("gemm", ["split: {stage: C, loop: i, factors: [2], into: [a]}"], "needs 2 names"),
        ("gemm", ["split: {stage: C, loop: i, factors: [2], into: [a, j]}"], "a loop 'j' already"),
        ("gemm", ["split: {stage: C, loop: i, factors: [2], into: [a, 'b; c']}"], "not a valid loop name"),
        ("gemm", ["unroll: {stage: C, loop: i}", SPLIT], "marked unroll already"),
        ("gemm", ["parallel: {stage: C, loop: k}"], "would race"),
        ("gemm", ["parallel: {stage: C, loop: i}", "parallel: {stage: C, loop: j}"], "Fuse the two"),
        ("gemm", ["vectorize: {stage: C, loop: j}"], "only the innermost"),
        ("gemm", ["fuse: {stage: C, loops: [j, k], into: f}"], "cannot be fused"),
        ("gemm", ["fuse: {stage: C, loops: [j, i], into: f}"], "adjacent"),
        ("gemm", ["reorder: {stage: C, loops: [j, j]}"], "none twice"),
        ("gemm", ["bind: {stage: C, loop: i, to: blockIdx.x}"], "target cpu has no blockIdx.x"),
        ("gemm", ["bind: {stage: C, loop: i, to: blockidx.x}"], "Did you mean 'blockIdx.x'"),
        ("gemm", ["inline: {stage: C}"], "reduction cannot be inlined"),
        ("gemm", ["cache_read: {stage: C, tensor: C}"], "does not read"),
        ("gemm", ["cache_read: {stage: C, tensor: A, at: j, layout: [i]}"], "not inside the cache"),
        ("gemm", ["cache_read: {stage: C, tensor: A, scope: shared}"], "for GPUs"),
        ("gemm", ["cache_write: {stage: C, at: i, partial: [j]}"], "not a reduction loop inside"),
        ("gemm", [SPLIT, "split_reduction: {stage: C, loop: k, factor: 2, into: p}"], "Put it first"),
        ("gemm", ["prefetch: {stage: C, tensor: D, distance: 64}"], "does not read"),
        ("add", ["inline: {stage: C}"], "stored whole"),
        ("softmax", ["compute_at: {stage: Exp, consumer: Sum, loop: i}"], "also read outside"),
        ("softmax", ["fuse_epilogue: {stage: Exp, producer: Max}"], "one element of 'Max' for each"),
        ("softmax", ["compute_at: {stage: Sum, consumer: Sum, loop: i}"], "inside itself"),
    ],
)
def test_an_illegal_step_is_named(name, lines, message):
    with pytest.raises(ScheduleError, match=message) as caught:
        lower(small_operator(name), steps(*lines), HOST)
    assert format_step(steps(*lines)[-1]) in str(caught.value)


def test_parallel_loops_do_not_nest():
    schedule = steps(
        "parallel: {stage: Y, loop: i}",
        "compute_at: {stage: Sum, consumer: Y, loop: i}",
        "parallel: {stage: Sum, loop: i}",
    )
    with pytest.raises(ScheduleError, match="inside the parallel loop 'i'"):
        lower(small_operator("softmax"), schedule, HOST)


def test_unrolling_has_a_limit():
    schedule = steps("unroll: {stage: C, loop: i}", "unroll: {stage: C, loop: k}")
    with pytest.raises(ScheduleError, match="over the limit of 8192"):
        lower(small_operator("gemm", M=1000, K=1000), schedule, HOST)


@pytest.mark.parametrize(("link", "count"), [("T{0}[i] + T{0}[3 - i]", 40), ("abs(-abs(-T{0}[i]) + 1)", 250)])
def test_inlining_has_a_limit(link, count):
    chain = [f"T{n + 1}[i:4] = {link.format(n)}" for n in range(count)]
    op = written("\n".join(chain), outputs=[f"T{count}"], T0=[4])
    with pytest.raises(ScheduleError, match="Inlin"):
        lower(op, steps(*(f"inline: {{stage: T{n}}}" for n in range(1, count))), HOST)
