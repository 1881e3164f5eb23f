"""The chains of an expensive epilogue are interleaved, and still give the same results."""

from pipeline.codegen.emitter.interleaving import interleaved
from pipeline.language import load_operator
from tests.support.kernels import assert_right

FIRST = ["  %v1 = load %p", "  %v2 = exp %v1", "  %v3 = load %bias", "  store %v2, %v3"]
SECOND = ["  %v4 = add %q, %v3", "  %v5 = load %q", "  %v6 = exp %v5", "  store %v6, %v4"]


def test_chains_alternate_but_a_shared_value_is_defined_before_its_use():
    order = [FIRST[0], FIRST[1], SECOND[1], FIRST[2], SECOND[0], SECOND[2], FIRST[3], SECOND[3]]
    assert interleaved(FIRST + SECOND, 2) == order


def test_code_with_a_branch_keeps_its_order():
    lines = [*FIRST, "if1.True:", *SECOND]
    assert interleaved(lines, 2) == lines


def test_an_interleaved_epilogue_with_partial_tiles_is_right():
    assert_right(load_operator("dense_gelu", shape={"M": 13, "N": 53, "K": 20}))
