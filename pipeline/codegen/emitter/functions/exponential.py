"""Exponentials, logarithms, the hyperbolic functions and `erf`, without branches."""

import math
from fractions import Fraction

from pipeline.base.dtypes import BITS
from pipeline.codegen.emitter.functions.coefficients import CONSTANTS
from pipeline.codegen.emitter.functions.number import Number, emits, select

_EXPM1_FLOOR = -40.0  # below it, expm1 rounds to -1 in every type
_TANH_END = 20.0  # above it, tanh rounds to 1 in every type


def _reduce_by_ln2(x: Number, offset: int = 0) -> tuple[Number, Number, Number]:
    """Reduce the argument of `exp`: write `x` as `n ln(2) + r`, with an integer `n` and `|r| <= ln(2) / 2`.

    Return a float that has the integer `n + offset` in its low bits (see `rounder`), then `n` and `r`.
    """
    head, tail = CONSTANTS[x.dtype].ln2
    shifted = x.fma(1 / math.log(2), x.format.rounder + offset)
    n = shifted - (x.format.rounder + offset)
    return shifted, n, n.fma(-tail, n.fma(-head, x))


def _as_integer(shifted: Number) -> Number:
    """Return the integer that `shifted` holds in its low mantissa bits, after magic-constant rounding."""
    origin = shifted.like(shifted.format.rounder).bits()
    return shifted.bits() - origin


def _power_of_two(exponent: Number, like: Number) -> Number:
    return ((exponent + like.format.exponent_bias) << like.format.fraction_bits).bitcast(like.dtype)


def times_power_of_two(x: Number, shifted: Number, n: Number) -> Number:
    """Return `x * 2^n`. `shifted` is `n + rounder`, a float that holds the integer `n` in its low bits."""
    if x.ops.avx512 and x.value.width * BITS[x.dtype] >= 512:
        return _scalef(x, n)
    whole = _as_integer(shifted)
    half = whole >> 1  # Two factors are needed, because 2^n itself may be out of range.
    for exponent in (half, whole - half):
        x *= _power_of_two(exponent, x)
    return x


def _scalef(number: Number, exponent: Number) -> Number:
    """Return `number * 2^exponent`, in one AVX-512 instruction for each register."""
    ops, x, n = number.ops, number.value, exponent.value
    if x.width * BITS[x.dtype] > 512:
        low, high = (
            _scalef(number.wrap(ops.shuffle(x, x, lanes)), number.wrap(ops.shuffle(n, n, lanes)))
            for lanes in (range(x.width // 2), range(x.width // 2, x.width))
        )
        return number.wrap(ops.shuffle(low.value, high.value, range(x.width)))
    function = f"llvm.x86.avx512.mask.scalef.p{'s' if x.dtype == 'float32' else 'd'}.512"
    text = f"call {x.type} @{function}({x}, {n}, {x}, i{x.width} -1, i32 4)"
    return number.wrap(ops.builder.pure(text, x.dtype, x.width, x, n))


def exp_tail(r: Number) -> Number:
    """Return `(exp(r) - 1 - r) / r^2` to full relative precision, for `|r| <= ln(2) / 2`."""
    return r.series(lambda k: Fraction(1, math.factorial(k + 2)), 0.35)


@emits("exp")
def exp(x: Number) -> Number:
    """Emit `exp(x)` as `2^n exp(r)`, where `x = n ln(2) + r` and a polynomial approximates `exp(r)`."""
    constants = CONSTANTS[x.dtype]
    shifted, n, r = _reduce_by_ln2(x.max(constants.exp_range[0]).min(constants.exp_range[1]))
    return times_power_of_two(r.polynomial((1.0, 1.0, *constants.exp)), shifted, n)


@emits("exp_nonpositive")
def exp_nonpositive(x: Number) -> Number:
    """Emit `exp(x)` for `x <= 0`, with the accuracy of `exp` in two thirds of its instructions.

    The polynomial is scaled down by a fixed power of two, so that the other factor is never subnormal.
    """
    constants, form = CONSTANTS[x.dtype], x.format
    headroom = form.exponent_bias // 2
    shifted, _, r = _reduce_by_ln2(x.max(constants.exp_range[0]), form.exponent_bias + headroom)
    scaled = r.polynomial([math.ldexp(each, -headroom) for each in (1.0, 1.0, *constants.exp)])
    return scaled * (shifted.bits() << form.fraction_bits).bitcast(x.dtype)


def _half_exp(x: Number) -> Number:
    """Return `exp(x) / 2` for `x >= 0`. It is finite a little beyond the point where `exp` overflows."""
    constants = CONSTANTS[x.dtype]
    shifted, n, r = _reduce_by_ln2(x.min(constants.exp_range[1] + 1))
    return times_power_of_two(r.polynomial((1.0, 1.0, *constants.exp)), shifted - 1, n - 1)


@emits("expm1")
def expm1(x: Number) -> Number:
    """Emit `exp(x) - 1` as `2^n expm1(r) + (2^n - 1)`, where `x = n ln(2) + r`.

    Both terms are halved and the sum is doubled, because `2^n` alone may overflow.
    """
    shifted, n, r = _reduce_by_ln2(x.max(_EXPM1_FLOOR).min(CONSTANTS[x.dtype].exp_range[1]))
    reduced = (r * r).fma(exp_tail(r), r)
    half_scale = _power_of_two(_as_integer(shifted) - 1, x)
    return select(n.equals(0), reduced, half_scale.fma(reduced, half_scale - 0.5) * 2).copysign(x)


def decompose(x: Number) -> tuple[Number, Number]:
    """Write a positive `x` as `2^n (1 + f)` with `1 / 2 <= (1 + f)^2 < 2`. Return the floats `n` and `f`."""
    fraction_bits = x.format.fraction_bits
    subnormal = x < x.format.smallest_normal
    bits = select(subnormal, x * 2.0**fraction_bits, x).bits()
    exponent = (bits - x.like(math.sqrt(0.5)).bits()) >> fraction_bits
    mantissa = bits - (exponent << fraction_bits)
    n = exponent.cast("int32").cast(x.dtype)
    return select(subnormal, n - fraction_bits, n), mantissa.bitcast(x.dtype) - 1


@emits("log")
def log(x: Number) -> Number:
    """Emit `log(x)` as `n ln(2) + 2 atanh(s)`, where `x = 2^n (1 + f)` and `s = f / (2 + f)`."""
    constants = CONSTANTS[x.dtype]
    n, f = decompose(x)
    s = f / (f + 2)
    square = s * s
    tail = square.fma(square.polynomial(constants.log), -f)  # because 2s = f - s f
    result = n.fma(constants.ln2[0], f + s.fma(tail, n * constants.ln2[1]))
    result = select(x < math.inf, result, x)
    result = select(x < 0, math.nan, result)
    return select(x.equals(0), -math.inf, result)


@emits("log1p")
def log1p(x: Number) -> Number:
    """Emit `log(1 + x)`, with a correction for the rounding error in `1 + x`."""
    total = x + 1
    correction = (x - (total - 1)) / total
    return (log(total) + select(abs(correction) < 1, correction, 0)).copysign(x)


@emits("sinh")
def sinh(x: Number) -> Number:
    size, square = abs(x), x * x
    near = (size * square).fma(square.series(lambda k: Fraction(1, math.factorial(2 * k + 3)), 1), size)
    half = _half_exp(size)
    return select(size < 1, near, half - 0.25 / half).copysign(x)


@emits("cosh")
def cosh(x: Number) -> Number:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@emits("tanh")
def tanh(x: Number) -> Number:
    """Emit `tanh(|x|)` as `e / (e + 2)`, where `e = exp(2 |x|) - 1`."""
    shifted, _, r = _reduce_by_ln2(abs(x).min(_TANH_END) * 2)
    scale = _power_of_two(_as_integer(shifted), x)
    excess = scale.fma((r * r).fma(exp_tail(r), r), scale - 1)
    return (excess / (excess + 2)).copysign(x)


def _log1p_or_log_of_double(argument: Number, x: Number) -> Number:
    """Return `log1p(argument)`, or `log(2 x)` where `x` is so large that `argument` may have overflowed.

    This is the last step of `asinh(x)` and `acosh(x)`.
    """
    large = x > 2.0**x.format.fraction_bits
    return log1p(select(large, x, argument)) + select(large, x.like(math.log(2)), 0)


@emits("asinh")
def asinh(x: Number) -> Number:
    size, square = abs(x), x * x
    return _log1p_or_log_of_double(size + square / ((square + 1).call("sqrt") + 1), size).copysign(x)


@emits("acosh")
def acosh(x: Number) -> Number:
    excess = x - 1
    result = _log1p_or_log_of_double(excess + excess.fma(excess, excess + excess).call("sqrt"), x)
    return select(x < 1, math.nan, result)


@emits("atanh")
def atanh(x: Number) -> Number:
    size = abs(x)
    return (log1p((size + size) / (1 - size)) * 0.5).copysign(x)


@emits("erf")
def erf(x: Number) -> Number:
    """Emit `erf(|x|)` as `1 - 2^t`, where a polynomial gives `t`, the binary logarithm of `erfc(|x|)`.

    With `t = n + r` and an integer `n`, that is minus `2^n (2^r - 1) + (2^n - 1)`. Near zero `n` is 0 and
    nothing cancels, so one formula serves every argument.
    """
    constants = CONSTANTS[x.dtype]
    size = abs(x).min(constants.erf_end)
    slope = size.polynomial(constants.erfc)
    rounder = x.format.rounder + x.format.exponent_bias  # The sum's low bits are then the exponent of 2^n.
    shifted = size.fma(slope, rounder)
    r = size.fma(slope, rounder - shifted)
    scale = (shifted.bits() << x.format.fraction_bits).bitcast(x.dtype)
    return (scale * r).fma(r.polynomial(constants.exp2), scale - 1).copysign(x)
