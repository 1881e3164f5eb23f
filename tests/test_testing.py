import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline import runtime
from pipeline.base.dtypes import BITS
from pipeline.testing import create_calculator, generate_input_data
from tests.support.native import elementwise


@pytest.mark.parametrize("dtype", BITS)
def test_default_ranges(dtype):
    data = generate_input_data((200, 500), dtype, seed=1)
    assert (data.shape, data.dtype.name) == ((200, 500), dtype)
    least, most = float(data.min()), float(data.max())
    if "float" in dtype:
        assert 0 <= least < 0.01 < 0.99 < most < 1
    else:
        assert (least, most) == {"bool": (0, 1), "int8": (-128, 127), "uint8": (0, 255)}.get(dtype, (0, 9999))


def test_bounds_survive_rounding():
    assert set(generate_input_data(500, "int8", low=-2, high=1).tolist()) == {-2, -1, 0}
    assert generate_input_data(500, "int32", low=9990).min() >= 9990
    for dtype in ("float16", "bfloat16"):
        data = generate_input_data(5000, dtype, low=-0.3, high=-0.2).astype(np.float64)
        assert -0.3 <= data.min() < data.max() < -0.2


def test_seeds_and_scalars():
    assert_array_equal(
        generate_input_data(9, "float32", seed=3), generate_input_data([9], np.float32, seed=3)
    )
    assert (generate_input_data(9, "float64") != generate_input_data(9, "float64")).any()
    assert generate_input_data((), "float32").shape == generate_input_data((), "int32").shape == ()


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        ("complex64", {}),
        ("int8x4", {}),
        ("float32", {"low": 2}),
        ("float16", {"high": 1e9}),
        ("uint8", {"low": -1}),
        ("int32", {"low": 3, "high": 3}),
    ],
)
def test_impossible_data_is_refused(dtype, bounds):
    with pytest.raises(ValueError, match=dtype):
        generate_input_data(4, dtype, **bounds)


def test_a_calculator_matches_by_name():
    calculate, sub = create_calculator("cpu"), elementwise("fsub")
    x, y = generate_input_data((2, 4, 6), "float32")
    arguments = calculate(sub, runtime.cpu(), {"B": y, "A": x})
    assert_array_equal([each.numpy() for each in arguments], [x, y, x - y])
    with pytest.raises(TypeError, match=r"'B'.*missing"):
        calculate(sub, runtime.cpu(), {"A": x})
    with pytest.raises(ValueError, match="no argument 'D'"):
        calculate(sub, runtime.cpu(), {"A": x, "B": y, "D": y})
    with pytest.raises(ValueError, match="for cpu"):
        calculate(sub, runtime.cuda(), {"A": x, "B": y})
    with pytest.raises(ValueError, match="metal"):
        create_calculator("metal")
