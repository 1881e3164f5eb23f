"""The shipped operators and suites."""

import numpy as np
import pytest

from pipeline.base.documents import read_yaml
from pipeline.base.errors import OperatorError
from pipeline.base.files import data_folder, find_data
from pipeline.language import load_operator, reference
from tests.support.formulas import formula, sample_inputs, small_operator
from tests.support.written import written

NAMES = sorted(path.stem for path in data_folder("operators").glob("*.yaml"))
GROUPED = {"C": 6, "K": 9, "groups": 3, "dilation": 2}
VARIANTS = [
    ("conv2d", GROUPED),
    ("conv2d_nchw", GROUPED),
    ("conv2d", {"pad": 0, "stride": 1}),
    ("transposed_conv2d", {"R": 4, "S": 4}),
    ("transposed_conv2d", {"stride": 3, "pad": 0}),
    ("transposed_conv2d", {"stride": 1, "pad": 2}),
]


@pytest.mark.parametrize(("name", "shape"), [(name, {}) for name in NAMES] + VARIANTS)
def test_an_operator_agrees_with_its_formula(name, shape):
    op = small_operator(name, **shape)
    inputs = sample_inputs(op)
    outputs = formula(op, inputs) if len(op.outputs) > 1 else [formula(op, inputs)]
    for found, expected in zip(reference(op, inputs), outputs, strict=True):
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(("suite", "count"), [("core", 16), ("ansor", 52)])
def test_every_workload_of_a_suite_loads(suite, count):
    workloads = read_yaml(find_data("conf/suite", suite))["workloads"]
    assert len({load_operator(row["op"], shape=row["shape"]) for row in workloads}) == count


def test_conv2d_without_groups_or_dilation_is_the_plain_one():
    plain = written(
        "Padded[n:1, h:58, w:58, c:64] = X[n, h - 1, w - 1, c] if 1 <= h < 57 and 1 <= w < 57 else 0\n"
        "Y[n:1, p:56, q:56, k:64] = sum(Padded[n, p + r, q + s, c] * F[r, s, c, k]"
        " for r in range(3) for s in range(3) for c in range(64))",
        X=[1, 56, 56, 64],
        F=[3, 3, 64, 64],
    )
    assert load_operator("conv2d").tensors == plain.tensors


def test_groups_must_divide_the_channels():
    with pytest.raises(OperatorError, match=r"(?s)does not meet this condition.*C % groups == 0"):
        load_operator("conv2d", shape={"groups": 5})
