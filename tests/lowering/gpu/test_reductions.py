"""Reductions across threads use shuffles on CUDA, for every arrangement of threads that allows them."""

import pytest

from pipeline import codegen
from pipeline.lowering import lower
from pipeline.lowering.gpu import split_kernels
from pipeline.lowering.ir import Shuffle, statements
from tests.support.gpus import host, named, needs_ptxas, problem, steps_of
from tests.support.written import written


def rows_in_a_block(rows, team, axis, combiner="sum"):
    """Return a reduction of rows, and steps that give each row of a block `team` threads along `axis`."""
    op = written(
        f"Y[i:{2 * rows + 1}] = {combiner}(X[i, k] for k in range({team + 7}))", X=[2 * rows + 1, team + 7]
    )
    steps = f"""
    - split: {{stage: Y, loop: i, factors: [{rows}], into: [i0, i1]}}
    - split: {{stage: Y, loop: k, factors: [{team}], into: [k0, k1]}}
    - bind: {{stage: Y, loop: i0, to: blockIdx.x}}
    - bind: {{stage: Y, loop: i1, to: threadIdx.{"y" if axis == "x" else "x"}}}
    - bind: {{stage: Y, loop: k1, to: threadIdx.{axis}}}
    """
    return op, steps_of(steps)


@pytest.mark.parametrize(
    ("rows", "team", "axis", "distances", "shared_buffers"),
    [
        (4, 32, "x", [1, 2, 4, 8, 16], 0),
        (8, 4, "x", [1, 2], 0),
        (2, 96, "x", [1, 2, 4, 8, 16], 1),
        (1, 1024, "x", [1, 2, 4, 8, 16] * 2, 1),
        (4, 24, "x", [1, 2, 4], 1),
        (16, 34, "x", [1] * 2, 1),
        (8, 16, "y", [8, 16], 1),
        (32, 4, "y", [], 1),  # Each warp has one thread of every row.
        (3, 32, "y", [], 2),
        (3, 16, "x", [], 1),  # The last warp is not whole.
    ],
)
@pytest.mark.parametrize("combiner", ["sum", "max"])
def test_shuffles_combine_the_lanes_of_a_group(rows, team, axis, distances, shared_buffers, combiner):
    op, steps = rows_in_a_block(rows, team, axis, combiner)
    [kernel] = split_kernels(lower(op, steps, host()))
    assert [x.distance for x in statements(kernel.body) if isinstance(x, Shuffle)] == distances
    assert len(kernel.shared) == shared_buffers
    assert problem(op, steps, host()) is None


@needs_ptxas
@pytest.mark.parametrize("chip", ["t4", "h100"])
def test_a_reduction_within_a_warp_assembles_with_no_barrier(chip):
    module = codegen.build(lower(*rows_in_a_block(4, 32, "x"), named(chip)), named(chip))
    ptx = module.get_source("ptx")
    assert module.notes["registers"] and ptx.count("shfl.sync.bfly") == 5 and "bar.sync" not in ptx
