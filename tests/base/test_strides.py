"""Stride analysis."""

import pytest

from pipeline.base import affine
from pipeline.base.strides import find_strides

i, j = affine.variable("i"), affine.variable("j")
quotient, remainder = affine.divide(i, 3, {"i": (0, 23)})


@pytest.mark.parametrize(
    ("indices", "shape", "expected"),
    [
        ((affine.shift(i, 1), affine.scale(j, -2)), (64, 8), {"i": (8, 8), "j": (-2, -2)}),
        ((i, i), (8, 8), {"i": (9, 9)}),
        ((remainder, quotient), (3, 8), {"i": (None, 8)}),
        ((quotient, j), (8, 5), {"i": (None, 0), "j": (1, 1)}),
        ((quotient, remainder), (8, 3), {"i": (1, 1)}),  # A fused loop over a dense array has one stride.
    ],
)
def test_exact_and_usual_strides(indices, shape, expected):
    found = find_strides(indices, shape)
    assert {name: (stride.exact, stride.usual) for name, stride in found.items()} == expected
