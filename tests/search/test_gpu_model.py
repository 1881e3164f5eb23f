"""The analytic GPU model counts the transactions that the emulator sees, and prefers what is known to pay."""

from dataclasses import replace

import pytest

from pipeline.base.target import capability
from pipeline.codegen.gpu import emulate
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.lowering.gpu import split_kernels
from pipeline.search import load_space
from pipeline.search.cost.analytic.gpu import estimate_kernel
from pipeline.search.cost.analytic.gpu_work import count_work
from pipeline.search.pick import first_pick
from tests.support.gpus import TILED_GEMM, host, named, steps_of
from tests.support.warp_kernels import arrays_for, emulated, pipelined_gemm


def assert_counts_agree(kernel, run):
    run(*arrays_for(kernel))
    work, warps = count_work(kernel, 32), kernel.threads // 32
    for predicted, is_shared in ((work.wavefronts, True), (work.sectors, False)):
        counted = sum(count.transactions for count in run.counts if count.is_shared == is_shared)
        assert predicted * warps == counted


@pytest.mark.parametrize("swizzled", [True, False])
def test_the_counts_of_a_tensor_core_product(swizzled):
    kernel = pipelined_gemm(rows=128, swizzled=swizzled)
    assert_counts_agree(kernel, emulated(kernel))


@pytest.mark.parametrize(
    ("old", "new"), [("", ""), ("pad: 4", "pad: 0"), ("pad: 4", "pad: 1"), ("vector: 4", "vector: 1")]
)
def test_the_counts_of_a_tiled_product(old, new):
    op = load_operator("gemm", shape={"M": 32, "N": 32, "K": 64})
    func = lower(op, steps_of(TILED_GEMM.replace(old, new)), host())
    assert_counts_agree(*split_kernels(func), emulate(func))


@pytest.mark.parametrize(
    ("name", "dtype"), [("gemm", "float16"), ("gemm", None), ("transpose", None), ("add", None)]
)
def test_the_counts_of_an_untuned_pick(name, dtype):
    op = load_operator(name, dtype=dtype, shape=dict.fromkeys(["M", "N", "K"][: 2 + (name == "gemm")], 128))
    func = lower(op, first_pick(load_space("auto", op, host()), op, host())[1], host())
    assert_counts_agree(*split_kernels(func), emulate(func))


def seconds(chip="a100", changes=(), rows=1 << 16, **options):
    gpu = replace(named(chip).gpu, **dict(changes))
    return estimate_kernel(pipelined_gemm(rows, 4096, **options), gpu, capability(gpu.arch)).seconds


def test_bank_conflicts_cost_time():
    assert seconds(swizzled=False) > 2 * seconds()


def test_the_tensor_cores_set_a_floor():
    assert seconds(changes={"matrix_gflops": 10_000}) > 2 * (1 << 16) * 128 * 4096 / 1e13 > 4 * seconds()


def test_more_stages_hide_the_latency_of_a_lone_block():
    quick = {"gflops": 3e5, "matrix_gflops": 4e6}  # Its iterations are much shorter than a copy's latency.
    two, three, four = (seconds("h100", quick, rows=64, stages=stages) for stages in (2, 3, 4))
    assert two > 1.5 * three > 1.5 * four


def test_more_stages_leave_room_for_fewer_blocks():
    gpu = named("a100").gpu
    occupancies = [estimate_kernel(pipelined_gemm(1 << 16, stages=n), gpu, 80).terms[-3] for n in (2, 3, 4)]
    assert occupancies == [blocks * 128 / 2048 for blocks in (3, 2, 1)]
