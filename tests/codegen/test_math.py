import numpy as np
import pytest

from tests.support.kernels import WIDTHS, kernel
from tests.support.written import written


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize("name", ["max", "min"])
def test_nan_propagates(name, target):
    x = np.tile(np.linspace(-1, 1, 37, dtype=np.float32), (38, 1))
    np.fill_diagonal(x, np.nan)
    compute = f"""
Y[i:38] = {name}(X[i, j] for j in range(37))
Z[i:38, j:37] = {name}(X[i, j], X[37 - i, j])
W[i:38, j:37] = {name}(0, X[i, j])
"""
    got = kernel(written(compute, outputs=list("YZW"), X=[38, 37]), target=target)(x)
    pair = np.maximum if name == "max" else np.minimum
    for one, expected in zip(got, (pair.reduce(x, 1), pair(x, x[::-1]), pair(0, x)), strict=True):
        np.testing.assert_array_equal(one, expected)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint64", "float32"])
def test_division_floors(dtype):
    least = np.iinfo(dtype).min if "int" in dtype else 0.5
    values = (
        np.array([least, 7, -7, 1, -1, 100, 3, -3, 8])
        .astype(np.int64 if "int" in dtype else dtype)
        .astype(dtype)
    )
    divisors = values[values != 0]
    box = f"[i:9, j:{divisors.size}]"
    op = written(f"Y{box} = A[i] // B[j]\nZ{box} = A[i] % B[j]", ["Y", "Z"], dtype, A=[9], B=[divisors.size])
    quotient, remainder = kernel(op)(values, divisors)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(quotient, values[:, None] // divisors)
        np.testing.assert_array_equal(remainder, values[:, None] % divisors)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_round_to_nearest_even(dtype):
    bits = np.random.default_rng(0).integers(0, 1 << 32, 5000, dtype=np.uint32)
    x = np.concatenate([bits, bits & 0xFFFF8000, bits & 0xFFFFF000]).view(np.float32)
    y = kernel(written(f"Y[i:{x.size}] = {dtype}(X[i])", X=[x.size]))(x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(y.astype(np.float32), x.astype(y.dtype).astype(np.float32))
