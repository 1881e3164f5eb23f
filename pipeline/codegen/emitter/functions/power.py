"""Emits `x ** y`, with the special cases of C's `pow`. A result that the type can represent is exact.

`exp(y log(x))` magnifies the error of the logarithm up to 745 times, so it is computed in higher precision:
float32 in float64, and float64 in pairs of floats ("double-double" arithmetic). Most constant bases need
no more than float32, because their logarithm is known.
"""

import math
from fractions import Fraction

import numpy as np

from pipeline.base.dtypes import BITS, is_float, is_signed
from pipeline.base.powers import is_reciprocal_power, overflow_scale
from pipeline.codegen.emitter.functions.coefficients import CONSTANTS
from pipeline.codegen.emitter.functions.exponential import decompose, exp_tail, times_power_of_two
from pipeline.codegen.emitter.functions.number import Number, emits, select

_Pair = tuple[Number, Number]  # an unevaluated sum, whose second term is much smaller than the first
_LARGEST_EXPONENT = 2.0**70  # from here on, every base but 1 and -1 gives 0 or infinity
_LARGEST_BINADE = 152  # In float32, 2 ** 152 is infinite and 2 ** -152 is 0.
_TWO_THIRDS_TAIL = float(Fraction(2, 3) - Fraction(2 / 3))


@emits("pow")
def power(x: Number, y: Number) -> Number:
    if not is_float(x.dtype):
        return _integer_power(x, y)
    if y.value.known and y.value.width == 1 and is_reciprocal_power(y.value.known[0]):
        return _reciprocal_power(x, -y.value.known[0])
    if x.dtype == "float32" and x.value.known and x.value.width == 1 and _is_plain_base(x.value.known[0]):
        return _power_of_constant(float(np.float32(x.value.known[0])), y)
    size, wide_y = abs(x), y.max(-_LARGEST_EXPONENT).min(_LARGEST_EXPONENT).cast("float64")
    if x.dtype == "float32":
        result = _short_exp2(_short_log2(size) * wide_y).cast(x.dtype)
    else:
        result = _exp_of_pair(_product(_log_as_pair(size), (wide_y, x.like(0))))
        result = select(size.equals(0) | size.equals(math.inf), select(y < 0, 1 / size, size), result)
        result = select(x.differs(x) | y.differs(y), math.nan, result)
    whole, half = y.call("trunc"), y * 0.5
    result = select(whole.equals(y) & half.call("trunc").differs(half), result.copysign(x), result)
    result = select((x < 0) & (x > -math.inf) & whole.differs(y), math.nan, result)
    return select(y.equals(0) | x.equals(1), 1, result)


def _short_log2(x: Number) -> Number:
    """Return the base-2 logarithm of a float32 that is not negative, as a float64 with 39 correct bits."""
    n, f = decompose(x)
    n, f = select(x.equals(0), -math.inf, select(x < math.inf, n, x)).cast("float64"), f.cast("float64")
    s = f / (f + 2)
    return s.fma((s * s).polynomial([2 / math.log(2) / (2 * k + 1) for k in range(7)]), n)


def _short_exp2(x: Number) -> Number:
    """Return `2^x` for a float64, with 27 correct bits. That is enough to round to an exact float32 power."""
    clamped = x.max(-_LARGEST_BINADE).min(_LARGEST_BINADE)
    shifted = clamped + x.format.rounder
    n = shifted - x.format.rounder
    series = [math.log(2) ** k / math.factorial(k) for k in range(8)]
    return times_power_of_two((clamped - n).polynomial(series), shifted, n)


def _is_plain_base(base: float) -> bool:
    """Return whether `base` is a power of two, or if its only exact float32 powers are 1 and itself."""
    if not 0 < (rounded := float(np.float32(base))) < math.inf or rounded == 1:
        return False
    numerator = rounded.as_integer_ratio()[0]
    odd = numerator // (numerator & -numerator)
    return odd == 1 or (odd * odd > 1 << 24 and math.isqrt(odd) ** 2 != odd)


def _power_of_constant(base: float, y: Number) -> Number:
    """Return `base ** y` in float32, as `2^n 2^f`, where `y log2(base) = n + f`.

    `y` and the logarithm are each split after 12 bits, so that the largest part of their product is exact.
    """
    logarithm, rounder = math.log2(base), y.format.rounder
    mantissa, exponent = math.frexp(logarithm)
    head, limit = math.ldexp(round(mantissa * 4096), exponent - 12), _LARGEST_BINADE / abs(logarithm)
    clamped = y.max(-limit).min(limit)
    shifted, (upper, lower) = clamped.fma(logarithm, rounder), clamped.split()
    n = shifted - rounder
    f = upper.fma(head, -n) + lower.fma(head, clamped * (logarithm - head))
    series = (1.0, 1.0, *CONSTANTS[y.dtype].exp)
    result = times_power_of_two(
        f.polynomial([c * math.log(2) ** k for k, c in enumerate(series)]), shifted, n
    )
    return result if head == logarithm else select(y.equals(1), base, result)


def _repeated_product(x: Number, count: int) -> Number:
    if count == 1:
        return x
    half = _repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


def _reciprocal_power(x: Number, count: float) -> Number:
    """Return `x ** -count`. The base is scaled towards 1, so that the divisor stays in the normal range."""
    if count == 0.5:
        return select(x.equals(-math.inf), 0, 1 / (x + 0.0).call("sqrt"))  # Adding 0.0 turns -0.0 into 0.0.
    scale, large = overflow_scale(int(count), x.dtype), abs(x) > 1
    divisor = _repeated_product(x * select(large, x.like(scale), 1 / scale), int(count))
    return select(large, x.like(scale**count), scale**-count) / divisor


def _integer_power(x: Number, y: Number) -> Number:
    """Emit the integer power `x ** y` by square-and-multiply. For `y < 0` it is 0, unless `x` is 1 or -1."""
    result, square = x.like(1), x
    for bit in range(BITS[x.dtype]):
        result = select((y & 1 << bit).differs(0), result * square, result)
        square *= square
    return select((y < 0) & abs(x).differs(1), 0, result) if is_signed(x.dtype) else result


def _ordered_sum(large: Number, small: Number) -> _Pair:
    """Return `large + small` and its exact rounding error (Fast2Sum).

    `large` must be 0, or at least as large in magnitude as `small`.
    """
    total = large + small
    return total, small - (total - large)


def _exact_product(a: Number, b: Number) -> _Pair:
    """Return the rounded product and its error, by Dekker's method, which needs no fused multiply-add."""
    product, (a_upper, a_lower), (b_upper, b_lower) = a * b, a.split(), b.split()
    error = a_upper.fma(b_lower, a_lower.fma(b_upper, a_upper.fma(b_upper, -product)))
    return product, a_lower.fma(b_lower, error)


def _product(a: _Pair, b: _Pair) -> _Pair:
    product, error = _exact_product(a[0], b[0])
    return product, a[0].fma(b[1], a[1].fma(b[0], error))


def _log_as_pair(x: Number) -> _Pair:
    """Return `log(x)` to about 64 bits, as a double-double: two floats whose sum is the value.

    It is `n ln(2) + 2s + s^3 (2/3 + 2/5 s^2 + ...)`, with `n` and `s` as in `log`.
    """
    n, f = decompose(x)
    divisor = _ordered_sum(x.like(2), f)
    quotient = f / divisor[0]
    product, error = _product((quotient, x.like(0)), divisor)
    s = quotient, (f - product - error) / divisor[0]
    square = _product(s, s)
    higher_terms = square[0] * square[0].series(lambda k: Fraction(2, 2 * k + 5), 0.03)
    factor, factor_error = _ordered_sum(x.like(2 / 3), higher_terms)
    cubic = _product(_product(square, s), (factor, factor_error + _TWO_THIRDS_TAIL))
    ln2_head, ln2_tail = CONSTANTS[x.dtype].ln2
    total, first_error = _ordered_sum(n * ln2_head, s[0] * 2)
    total, second_error = _ordered_sum(total, cubic[0])
    return _ordered_sum(total, n.fma(ln2_tail, s[1].fma(2, first_error + second_error + cubic[1])))


def _exp_of_pair(x: _Pair) -> Number:
    """Return `exp(x)` for a double-double `x`. The error before the last rounding is under a quarter ulp."""
    constants, rounder = CONSTANTS[x[0].dtype], x[0].format.rounder
    clamped = x[0].max(constants.exp_range[0]).min(constants.exp_range[1])
    shifted = clamped.fma(1 / math.log(2), rounder)
    n = shifted - rounder
    r, r_error = _ordered_sum(
        n.fma(-constants.ln2[0], clamped), n.fma(-constants.ln2[1], select(clamped.equals(x[0]), x[1], 0))
    )
    linear, linear_error = _ordered_sum(r.like(1), r)
    rest = (r * r).fma(exp_tail(r), linear.fma(r_error, linear_error))
    return times_power_of_two(linear + rest, shifted, n)
