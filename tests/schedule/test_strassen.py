"""One level of Strassen's algorithm: where it applies, and that its kernels are right."""

import random
from dataclasses import replace

import pytest

from pipeline.base.documents import read_yaml
from pipeline.base.errors import ScheduleError
from pipeline.base.files import data_folder
from pipeline.language import load_operator
from pipeline.lowering import lower
from pipeline.schedule.steps import Strassen
from pipeline.search.rules import RuleSpace
from tests.support.kernels import FAST, HOST, assert_right, auto_steps

SHAPE = {"M": 22, "N": 36, "K": 18}


def space_for_small_products(op):
    rules = read_yaml(data_folder("conf") / "space" / "auto.yaml")["rules"]
    return RuleSpace(
        [{"use_strassen": {"least_extent": 2}} if "use_strassen" in x else x for x in rules], op, FAST
    )


@pytest.mark.parametrize(
    ("name", "dtype", "constant"),
    [
        ("gemm", "float64", False),
        ("gemm_nt", "float32", True),
        ("batch_matmul", "float32", False),
        ("dense_relu", "float32", True),
    ],
)
def test_the_space_offers_a_right_kernel(name, dtype, constant):
    op, rng = load_operator(name, shape=SHAPE, dtype=dtype), random.Random(name)
    op = replace(op, inputs=(op.inputs[0], *(replace(x, constant=constant) for x in op.inputs[1:])))
    steps = space_for_small_products(op).derive(
        lambda knob, choices, default: knob.endswith(".strassen") or rng.choice(choices)
    )
    assert isinstance(steps[0], Strassen)
    assert_right(op, steps, FAST)


def test_only_large_wide_products_under_fast_math_get_it():
    large, small = (load_operator("gemm", shape={"M": 2048, "N": 2048, "K": depth}) for depth in (2048, 256))
    assert Strassen("C") in auto_steps(large, FAST)
    assert Strassen("C") not in auto_steps(large, HOST) + auto_steps(small, FAST)
    narrow = load_operator("gemm", shape={"M": 2048, "N": 2048, "K": 2048}, dtype="bfloat16")
    assert Strassen("C") not in auto_steps(narrow, FAST)
    with pytest.raises(ScheduleError, match="needs math=fast"):
        lower(large, [Strassen("C")], HOST)


@pytest.mark.parametrize(
    "op",
    [
        load_operator("gemm", shape=SHAPE | {"K": 17}),
        load_operator("gemm", shape=SHAPE, dynamic={"M": [1, 22]}),
        load_operator("gemm_int8", shape=SHAPE),
    ],
)
def test_other_sums_are_refused(op):
    with pytest.raises(ScheduleError, match="not a floating-point matrix product"):
        lower(op, [Strassen("C")], FAST)
