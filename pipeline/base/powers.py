"""Helpers for powers with a small constant exponent, which are computed without a logarithm.

The front end turns `x ** 3` into multiplications. It keeps `x ** -3` and `x ** -0.5` as `pow` nodes, because
`1 / (x * x * x)` and `1 / sqrt(x)` are wrong at the ends of the range. The back ends compute those formulas
and correct the ends.
"""

import math

from pipeline.base.dtypes import is_float
from pipeline.base.expr import Binary, Const, Expr, Unary

LONGEST_FLOAT_PRODUCT = 8  # the highest power of a float that is computed by multiplying


def is_reciprocal_power(exponent: float) -> bool:
    """Return whether `x ** exponent` is computed as a reciprocal, like `1 / sqrt(x)` or `1 / (x * x)`."""
    return exponent == -0.5 or -exponent in range(1, LONGEST_FLOAT_PRODUCT + 1)


def overflow_scale(count: int, dtype: str) -> float:
    """Return a power of two `s` that scales `x` down to avoid overflow in computing `x ** -count`.

    `(x * s) ** count` is finite wherever `x ** -count` is not 0.
    """
    subnormal_bits = 24 if dtype == "float32" else 53
    return 2.0 ** -math.ceil(subnormal_bits / count)


def repeated_product(x: Expr, count: int) -> Expr:
    """Return `x ** count` by repeated squaring, for a count of at least 1."""
    if count == 1:
        return x
    half = repeated_product(x, count // 2)
    square = Binary("mul", half, half, x.dtype)
    return Binary("mul", square, x, x.dtype) if count % 2 else square


def expand_reciprocal_power(expr: Expr) -> Expr:
    """Rewrite `x ** -0.5` to `1 / sqrt(x)`, `x ** -2` to `1 / (x * x)`, etc. Leave other nodes unchanged."""
    match expr:
        case Binary("pow", x, Const(exponent), dtype) if is_float(dtype) and is_reciprocal_power(exponent):
            divisor = Unary("sqrt", x, dtype) if exponent == -0.5 else repeated_product(x, int(-exponent))
            return Binary("div", Const(1.0, dtype), divisor, dtype)
    return expr
