"""No legal schedule computes a wrong result at any run-time size, with or without variants."""

import random

import numpy as np
import pytest

from pipeline import codegen
from pipeline.base.errors import KernelError, ScheduleError
from pipeline.codegen.gpu import emulate
from pipeline.language import load_operator, parse_operator
from pipeline.lowering import lower
from pipeline.lowering.ir.traversal import buffers_read
from pipeline.measure.check.sizes import RangeChecker, sizes_to_check
from pipeline.schedule import format_step
from pipeline.search import first_pick, load_space
from pipeline.search.variants import assemble, split_range
from tests.support.dynamic import assert_right_at, random_dynamic_operator, size_samples
from tests.support.formulas import SMALL_SHAPES
from tests.support.gpus import named
from tests.support.kernels import HOST, WIDTHS, kernel, steps
from tests.support.random_schedules import random_point, random_schedule

H100 = named("h100")
DYNAMIC = {
    "gemm": {"M": (0, 40), "N": (1, 37), "K": (0, 300)},
    "dense_gelu": {"M": (1, 70)},
    "gemm_int8": {"K": (1, 41)},
    "attention": {"seq": (1, 35)},
    "softmax": {"N": (1, 2100)},
    "layer_norm": {"M": (1, 5), "N": (1, 70)},
    "conv2d_bn_relu": {"N": (1, 2), "H": (2, 19), "W": (2, 19)},
    "transpose": {"M": (1, 40), "N": (1, 40)},
    "embedding": {"V": (1, 30), "N": (0, 20)},
}


def dynamic(name, **changes):
    shape = {key: value for key, value in SMALL_SHAPES[name].items() if key not in DYNAMIC[name]}
    return load_operator(name, shape=shape, dynamic=DYNAMIC[name], **changes)


def with_random_variants(op, target, rng):
    main, parts = split_range(op)
    draw = lambda part: random_point(load_space("auto", part.op, target), rng)  # noqa: E731
    return assemble(draw(main), [(part.box, draw(part)) for part in parts if rng.random() < 0.6])


@pytest.mark.parametrize("seed", range(12))
def test_random_operator(seed):
    rng = random.Random(seed)
    op, target = random_dynamic_operator(rng), rng.choice(WIDTHS)
    for schedule in (with_random_variants(op, target, rng), random_schedule(op, target, rng)):
        assert_right_at(op, kernel(op, schedule, target), size_samples(op, rng), schedule)


@pytest.mark.parametrize("name", DYNAMIC)
def test_shipped_operator(name):
    rng = random.Random(name)
    op = dynamic(name, constants={"dense_gelu": ["W"], "gemm_int8": ["B"]}.get(name, []))
    for schedule in (with_random_variants(op, HOST, rng), random_schedule(op, HOST, rng)):
        assert_right_at(op, kernel(op, schedule), size_samples(op, rng, 4), schedule)


@pytest.mark.parametrize("name", ["gemm", "attention", "layer_norm", "embedding"])
def test_variants_on_a_gpu(name):
    op, rng = dynamic(name), random.Random(name)
    schedule = with_random_variants(op, H100, rng)
    assert_right_at(op, emulate(lower(op, schedule, H100)), size_samples(op, rng), schedule)


def test_variants_with_other_tiles_share_one_packed_copy_of_the_weights():
    op = load_operator("gemm_nt", shape={"N": 100, "K": 70}, dynamic={"M": (1, 50)}, constants=["B"])
    main = steps(
        "tile: {stage: C, loops: [i, j], factors: [6, 16], into: [i0, j0, i1, j1]}",
        "reorder: {stage: C, loops: [k, i1, j1]}",
        "vectorize: {stage: C, loop: j1}",
        "cache_read: {stage: C, tensor: B, layout: [j0, k, j1]}",
    )
    variant = steps(
        "variant: {M: [1, 2]}",
        "split: {stage: C, loop: j, factors: [24], into: [j0, j1]}",
        "reorder: {stage: C, loops: [k, j1]}",
        "vectorize: {stage: C, loop: j1}",
        "cache_read: {stage: C, tensor: B, layout: [j0, k, j1]}",
    )
    alone, both = (lower(op, schedule, HOST) for schedule in (main, main + variant))
    assert both.setup == alone.setup
    assert "B" not in buffers_read(both.body) and "B.packed" in buffers_read(both.body[0].body)
    assert RangeChecker(op, 0).check(codegen.build(both, HOST), steps=main + variant) is None


def test_the_check_covers_the_ends_of_each_variant_and_the_edges_of_tiles():
    op = load_operator("conv1d", shape={"R": 3, "stride": 2, "pad": 1}, dynamic={"L": (1, 500)})
    stage = op.stages[-1]
    axis = next(axis.name for axis in stage.axes if axis.limit)
    schedule = steps(
        f"split: {{stage: {stage.name}, loop: {axis}, factors: [7], into: [a, b]}}", "variant: {L: [2, 20]}"
    )
    lengths = {sizes["L"] for sizes in sizes_to_check(op, schedule)}
    assert {1, 2, 20, 500} <= lengths
    assert {26, 27, 29} <= lengths  # These give 13, 14 and 15 outputs, and the variant serves the first tile.


def test_a_kernel_that_is_wrong_only_beside_a_tiles_edge_fails_the_full_check():
    op = load_operator("add", shape={"M": 2}, dynamic={"N": (1, 100)})
    stage = op.stages[0]
    schedule = steps(f"split: {{stage: {stage.name}, loop: j, factors: [12], into: [a, b]}}")
    module = kernel(op, schedule)

    def faulty(*arrays, sizes):
        module(*arrays)
        arrays[-1][0, -1] += sizes["N"] % 12 == 1 and sizes["N"] > 1

    checker = RangeChecker(op, 0)
    assert checker.check(faulty, quick=True, steps=schedule) is None
    assert "with N = 13" in checker.check(faulty, steps=schedule)


def test_a_gather_is_checked_against_the_actual_extent():
    module, table = kernel(dynamic("embedding")), np.ones((5, 19), np.float32)
    assert module(table, np.array([4], np.int32)).shape == (1, 19)
    with pytest.raises(KernelError):
        module(table, np.array([5], np.int32))


def test_a_mean_over_a_varying_length_is_exact_for_a_constant_row():
    x, ones = np.full((1, 61), 12345.678, np.float32), np.ones(61, np.float32)
    assert not kernel(dynamic("layer_norm"))(x, ones, 0 * ones).any()


def test_a_variant_names_a_size_and_serves_a_static_operator_by_its_value():
    op = load_operator("gemm", shape={"M": 2, "N": 8, "K": 8})
    schedule = steps("variant: {M: [1, 4]}", "unroll: {stage: C, loop: k}")
    assert format_step(schedule[0]) == "variant: {M: [1, 4]}"
    assert "unroll" in str(lower(op, schedule, HOST))
    assert "unroll" not in str(lower(parse_operator(op.definition, "gemm", shape={"M": 5}), schedule, HOST))
    with pytest.raises(ScheduleError, match="no size 'Q'"):
        lower(op, steps("variant: {Q: [1, 4]}"), HOST)


def test_the_untuned_pick_has_variants_only_for_part_of_the_range():
    op = load_operator("softmax", shape={"M": 64}, dynamic={"N": (1, 1024)})
    _, schedule = first_pick(load_space("auto", op, HOST), op, HOST)
    variants = [format_step(step) for step in schedule if format_step(step).startswith("variant")]
    assert 1 <= len(variants) <= 5 and "1024" not in "".join(variants)
