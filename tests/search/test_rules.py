import math
import random
from dataclasses import replace

import pytest

from pipeline.base.errors import ConfigError
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.lowering.ir import For, statements
from pipeline.measure.check.checker import Checker
from pipeline.schedule import steps as s
from pipeline.search import first_pick, load_space
from pipeline.search.cost.analytic import estimate
from pipeline.search.rules import RuleSpace
from tests.support.cross import AVX2, AVX512
from tests.support.kernels import HOST, assert_right, auto_steps, kernel, steps
from tests.support.random_schedules import random_point
from tests.support.written import written


def _of_kind(schedule, kind):
    return [step for step in schedule if isinstance(step, kind)]


def _parallel_loops(op):
    func = lower(op, auto_steps(op, AVX2), AVX2)
    return [stmt for stmt in statements(func.body) if isinstance(stmt, For) and stmt.kind == "parallel"]


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "attention", "dense_gelu", "frobenius_norm"])
def test_a_chain_of_stages_is_one_parallel_region(name):
    assert len(_parallel_loops(load_operator(name))) == 1


def test_the_busiest_stage_of_a_row_prefetches_the_next_rows():
    op = load_operator("softmax", shape={"M": 300, "N": 2000})
    schedule = auto_steps(op, AVX2, **{"Y.rows": 2})
    assert _of_kind(schedule, s.Prefetch) == [s.Prefetch("Exp", "X", 4000)]
    assert "prefetcht0" in kernel(op, schedule, AVX2).get_source("asm")
    assert_right(op, schedule)


def test_the_tiles_of_one_strip_of_weights_prefetch_the_next_strip():
    op = load_operator("gemm", shape={"M": 12, "N": 480, "K": 256}, constants=["B"])
    schedule = auto_steps(op, AVX2)
    [step] = _of_kind(schedule, s.Prefetch)
    assert step.tensor == "B" and step.at
    assert kernel(op, schedule, AVX2).get_source("ll").count("call void @llvm.prefetch") == 1
    assert_right(op, schedule)


def test_blocks_of_run_time_rows_suit_a_usual_call_and_not_the_bound():
    shape = {"N": 384, "K": 1536}
    op = load_operator("gemm", shape=shape, constants=["B"], dynamic={"M": (1, 16384)})
    schedule = auto_steps(op, AVX2)
    [rows] = [step for step in _of_kind(schedule, s.Split) if step.loop == "i"]
    assert math.prod(rows.factors) <= 256
    assert [step.tensor for step in _of_kind(schedule, s.CacheRead) + _of_kind(schedule, s.Prefetch)] == [
        "B"
    ] * 2


def test_small_work_stays_on_one_thread():
    assert not _parallel_loops(load_operator("gemm", shape={"M": 8, "N": 8, "K": 8}))


def test_a_full_reduction_is_shared_among_threads():
    assert _of_kind(auto_steps(load_operator("frobenius_norm"), AVX2), s.SplitReduction)


def test_a_transposed_operand_is_packed_unless_the_reduction_is_the_better_vector():
    square = auto_steps(load_operator("gemm_nt"), AVX2)
    assert [step.tensor for step in _of_kind(square, s.CacheRead)] == ["B"]
    (vector,) = _of_kind(auto_steps(load_operator("gemm_nt", shape={"M": 1}), AVX2), s.Vectorize)
    assert vector.loop.startswith("k")


def test_rules_see_no_names():
    renamed = written(
        "Out[y:1024, x:1024] = sum(P[y, z] * Q[z, x] for z in range(1024))",
        outputs=["Out"],
        P=[1024, 1024],
        Q=[1024, 1024],
    )
    factors = [
        [step.factors for step in _of_kind(auto_steps(op), s.Split)]
        for op in (renamed, load_operator("gemm"))
    ]
    assert factors[0] == factors[1] != []


@pytest.mark.parametrize(
    "op",
    [
        load_operator("gemm", shape={"M": 1, "N": 1000, "K": 512}),
        load_operator("gemm", shape={"M": 1, "N": 1, "K": 1}),
        load_operator("gemm", shape={"M": 101, "N": 203, "K": 307}, dtype="float16"),
        load_operator("conv2d", shape={"H": 19, "W": 23, "C": 24, "K": 72, "groups": 3}),
        load_operator("attention", shape={"heads": 3, "seq": 50, "size": 24}),
        written("Y[()] = max(X[i, j] for i in range(301) for j in range(203))", X=[301, 203]),
        written("Y[i:100003] = X[100002 - i]", X=[100003]),
        written("Y[i:301, j:7] = 2.5"),
        written("Y[i0:64, task:50] = sum(X[i0, i1] * X[task, i1] for i1 in range(99))", X=[64, 99]),
    ],
    ids=lambda op: op.name,
)
def test_shapes_large_enough_for_threads_and_blocks(op):
    space, rng, checker = load_space("auto", op, HOST), random.Random(0), Checker(op, 0)
    for schedule in (None, *(random_point(space, rng) for _ in range(3))):
        assert_right(op, schedule, HOST, checker)


def test_a_long_chain_of_stages_has_a_valid_point():
    chain = [f"T{n + 1}[i:9] = T{n}[i] * 0.5 + T{n}[8 - i] * 0.5" for n in range(60)]
    assert_right(written("\n".join(chain), outputs=["T60"], T0=[9]))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["fuse_row"], "Did you mean 'fuse_rows'"),
        (["tile_reductions"], "most_unrolled"),
        ([{"tile_reductions": {"most_unrolled": 0}}], "1 or more"),
        ("inline", "must be a list"),
    ],
)
def test_wrong_rules(rules, message):
    with pytest.raises(ConfigError, match=message):
        RuleSpace(rules, load_operator("gemm"), HOST)


@pytest.mark.parametrize("target", [AVX2, AVX512])
def test_the_analytic_model_knows_what_matters(target):
    op = load_operator("gemm")

    def seconds(rows, vectors, *more):
        width = vectors * target.cpu.lanes("float32")
        schedule = steps(
            f"tile: {{stage: C, loops: [j, i], factors: [{width}, {rows}], into: [j0, i0, j1, i1]}}",
            "reorder: {stage: C, loops: [k, i1, j1]}",
            "cache_write: {stage: C, at: i0}",
            "unroll: {stage: C, loop: i1}",
            "vectorize: {stage: C, loop: j1}",
            *more,
        )
        return estimate(lower(op, schedule, target), target).seconds

    packed = "cache_read: {stage: C, tensor: B, at: j0}"
    good = seconds(6, 2, packed)
    assert seconds(6, 2, packed, "parallel: {stage: C, loop: j0}") < 0.6 * good
    assert good < min(seconds(1, 1, packed), seconds(16, 4, packed), seconds(6, 2))


def test_a_short_sliding_window_is_written_out_and_a_long_one_is_not():
    def unrolled(**shape):
        schedule = auto_steps(load_operator("depthwise_conv2d", shape=shape), AVX512)
        return {step.loop for step in _of_kind(schedule, s.Unroll)}

    assert {"r", "s"} <= unrolled(H=40, W=40, C=80)
    assert "r" not in unrolled(H=40, W=40, C=80, R=11, S=11)


@pytest.mark.parametrize("size", [3000, 4096])
def test_the_untuned_pick_of_a_product_beyond_the_caches_packs_a_wide_panel(size):
    op = load_operator("gemm", shape=dict.fromkeys("MNK", size))
    knobs, _ = first_pick(load_space("auto", op, AVX2), op, AVX2)
    assert knobs["C.B.pack"] and knobs["C.j.block"] >= 4
    assert knobs["C.A.pack"] and knobs["C.A.pack_at"] == "whole"


@pytest.mark.parametrize("name", ["gemm", "dense_relu"])
def test_a_result_beyond_the_caches_is_prefetched_between_reduction_blocks(name):
    op = load_operator(name, shape={"M": 211, "N": 203, "K": 300})
    target = replace(HOST, cpu=replace(HOST.cpu, l1_bytes=1 << 11, l2_bytes=1 << 14, l3_bytes=1 << 16))
    schedule = first_pick(load_space("auto", op, target), op, target)[1]
    [step] = _of_kind(schedule, s.Prefetch)
    assert step.tensor == step.stage and step.distance % 203 == 0
    assert "llvm.prefetch" in kernel(op, schedule, target).get_source("ll")
    assert_right(op, schedule, target)
