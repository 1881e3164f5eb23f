"""The GPU rules' defaults, and how the analytic model responds to each effect that it covers."""

import re
from dataclasses import replace

import pytest

from pipeline import codegen
from pipeline.language import flops, load_operator
from pipeline.lowering import lower
from pipeline.lowering.gpu import split_kernels
from pipeline.schedule.steps import CacheRead
from pipeline.search import load_space
from pipeline.search.cost.analytic import estimate
from tests.support.formulas import SMALL_SHAPES
from tests.support.gpus import host, named, problem, steps_of
from tests.support.random_schedules import default_point
from tests.support.written import written


def default(op, **knobs):
    return default_point(load_space("auto", op, host()), **knobs)


def kernels(name, **shape):
    op = load_operator(name, shape=shape)
    return split_kernels(lower(op, default(op), host()))


@pytest.mark.parametrize("name", sorted(SMALL_SHAPES))
def test_the_defaults_are_valid_and_use_many_threads(name):
    assert min(kernel.threads for kernel in kernels(name)) >= 32


@pytest.mark.parametrize(
    ("name", "count", "tiles"),
    [("conv2d_bn_relu", 1, 2), ("dense_gelu", 1, 2), ("transpose", 1, 1), ("add", 1, 0), ("softmax", 1, 0),
     ("layer_norm", 1, 0), ("frobenius_norm", 2, 0)],
)  # fmt: skip
def test_what_is_fused_and_cached(name, count, tiles):
    found = kernels(name)
    assert len(found) == count
    assert sum(".packed" in buffer.name for buffer in found[0].shared) == tiles


@pytest.mark.parametrize(
    ("op", "knobs"),
    [
        (written("Y[()] = max(X[i] for i in range(20011))", X=[20011]), {}),
        (written("Y[j:5] = sum(X[i, j] for i in range(700))", X=[700, 5]), {}),
        (written("Y[()] = X[()] + 1", X=[]), {}),
        (load_operator("gemm", shape={"M": 1, "N": 1, "K": 1}), {}),
        (load_operator("gemm", shape={"M": 9, "N": 12, "K": 1030}), {"C.parts": 4}),
        (load_operator("conv2d", shape={"H": 6, "W": 5, "C": 8, "K": 16, "groups": 2}), {}),
        (load_operator("softmax", shape={"M": 3, "N": 1000}, dtype="float16"), {}),
    ],
)
def test_unusual_shapes_are_right(op, knobs):
    assert problem(op, default(op, **knobs), host()) is None


def seconds(op, steps, **chip):
    target = host()
    target = replace(target, gpu=replace(target.gpu, **chip))
    return estimate(lower(op, steps, target), target).seconds


# Every knob that matters is given, so that these tests do not depend on the rules' defaults.
GEMM_TILE = {"C.rows": 8, "C.columns": 8, "C.threads_y": 16, "C.threads_x": 16, "C.depth": 8}


def large_gemm(**knobs):
    op = load_operator("gemm", shape=dict.fromkeys("MNK", 4096))
    return op, default(op, **GEMM_TILE | knobs)


def test_a_large_product_is_bound_by_the_peak_rate():
    op, steps = large_gemm()
    gpu, time = host().gpu, seconds(op, steps)
    assert 1 < time / (flops(op) / (gpu.gflops * 1e9)) < 2
    assert seconds(op, steps, gflops=gpu.gflops / 2) > 1.7 * time
    assert seconds(op, steps, gbytes_per_second=gpu.gbytes_per_second / 2) < 1.3 * time


def test_a_large_sum_of_two_arrays_is_bound_by_the_bandwidth():
    op = load_operator("add", shape={"M": 8192, "N": 8192})
    gpu, steps = host().gpu, default(op)
    time = seconds(op, steps)
    assert 1 < time / (3 * 4 * 8192**2 / (gpu.gbytes_per_second * 1e9)) < 2
    assert seconds(op, steps, gbytes_per_second=gpu.gbytes_per_second / 2) > 1.7 * time
    assert seconds(op, steps, gflops=gpu.gflops / 2) < 1.3 * time


def test_the_model_charges_for_a_tile_with_no_reuse_and_for_one_that_spills():
    good = seconds(*large_gemm())
    assert seconds(*large_gemm(**{"C.rows": 1, "C.columns": 1})) > 3 * good
    assert seconds(*large_gemm(), registers_per_thread=96) > 2 * good


def test_the_model_charges_for_bank_conflicts():
    """Without padding, a warp that reads a column of a 32 x 32 tile hits one bank 32 times."""
    op = load_operator("transpose", shape={"M": 4096, "N": 4096})
    padded = default(op)
    unpadded = tuple(replace(step, pad=0) if isinstance(step, CacheRead) else step for step in padded)
    assert seconds(op, unpadded) > 1.3 * seconds(op, padded)


def test_the_model_charges_for_idle_multiprocessors():
    op = written("Y[()] = sum(X[i] for i in range(16777216))", X=[16777216])
    assert seconds(op, default(op, **{"Y.parts": 1})) > 20 * seconds(op, default(op, **{"Y.parts": 256}))


def test_the_model_credits_double_buffering_where_no_other_block_hides_the_latency():
    op = load_operator("gemm", shape={"M": 256, "N": 256, "K": 1024})
    knobs = GEMM_TILE | {"C.rows": 2, "C.columns": 2, "C.parts": 1}
    single, double = (default(op, **knobs, **{"C.double_buffer": flag}) for flag in (False, True))
    assert seconds(op, single) > 1.3 * seconds(op, double)


def test_the_model_prefers_coalesced_accesses():
    op = load_operator("add")
    text = "[bind: {stage: C, loop: %s, to: blockIdx.x}, bind: {stage: C, loop: %s, to: threadIdx.x}]"
    along, across = (estimate(lower(op, steps_of(text % tuple(x)), host()), host()) for x in ("ij", "ji"))
    assert 2 * along.seconds < across.seconds


@pytest.mark.parametrize("name", ["dense_w4", "dense_w8"])
def test_one_row_loads_its_narrow_weights_in_words(name):
    op, target = load_operator(name, shape={"M": 1, "N": 6, "K": 576}, dtype="float16"), named("a100")
    steps = default_point(load_space("auto", op, target))
    assert not re.search(
        r"ld\.global\S*8\s", codegen.build(lower(op, steps, target), target).get_source("ptx")
    )
    assert problem(op, steps, host()) is None
