"""The functions whose results are exact or correctly rounded: rounding, remainders and bit operations."""

import math
import operator

from pipeline.base.dtypes import BITS, is_signed
from pipeline.codegen.emitter.functions.number import Number, emits, repeat_while, select

emits("sqrt")(lambda x: x.call("sqrt"))
emits("floor")(lambda x: x.call("floor"))
emits("ceil")(lambda x: x.call("ceil"))
emits("trunc")(lambda x: x.call("trunc"))
emits("round")(lambda x: x.call("rint"))
emits("isnan")(lambda x: x.differs(x))
emits("isinf")(lambda x: abs(x).equals(math.inf))
emits("bitand")(operator.and_)
emits("bitor")(operator.or_)
emits("bitxor")(operator.xor)


@emits("sign")
def sign(x: Number) -> Number:
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def _is_valid_shift(count: Number) -> Number:
    """Return the condition that a shift count is not negative and is less than the type's bit width.

    LLVM leaves any other shift undefined, whereas NumPy shifts all the bits out.
    """
    return count.cast(f"uint{BITS[count.dtype]}") < BITS[count.dtype]


@emits("lshift")
def lshift(x: Number, count: Number) -> Number:
    return select(_is_valid_shift(count), x << count, 0)


@emits("rshift")
def rshift(x: Number, count: Number) -> Number:
    if is_signed(x.dtype):
        return x >> select(_is_valid_shift(count), count, BITS[x.dtype] - 1)
    return select(_is_valid_shift(count), x >> count, 0)


@emits("fmod")
def fmod(a: Number, b: Number) -> Number:
    """Compute C's `fmod` exactly, by long division.

    LLVM's `frem` is not used, because it calls a scalar library function on CPUs and rounds on NVPTX.
    """
    size, divisor = abs(a), abs(b)
    # NaN ends the loop at once, and is the result for an infinite dividend or a divisor of 0 or NaN.
    rest = select((size < math.inf) & (divisor > 0), size, math.nan)
    rest, _ = repeat_while((rest, divisor), operator.ge, _subtract_multiple)
    return rest.copysign(a)


def _subtract_multiple(rest: Number, divisor: Number) -> tuple[Number, Number]:
    """Do one long-division step of `fmod`: reduce `rest` by a multiple of `divisor`, and return both.

    The multiple is `quotient * step`, where `step` is the divisor times a power of two. The quotient is so
    short that its products with the two halves of `step` are exact.
    """
    form = rest.format
    fraction_mask = (1 << form.fraction_bits) - 1
    normalized = select(divisor < form.smallest_normal, divisor * 2.0**form.fraction_bits, divisor)
    aligned = ((rest.bits() & ~fraction_mask) | (normalized.bits() & fraction_mask)).bitcast(rest.dtype)
    scaled = aligned * 2.0 ** (1 - form.fraction_bits // 2)
    step = select((scaled > divisor) & (rest >= form.smallest_normal), scaled, divisor)
    minus_quotient = -(rest / step).call("trunc")
    upper, lower = step.split()
    left = minus_quotient.fma(lower, minus_quotient.fma(upper, rest))
    left = select(left < 0, left + step, left)  # The division may have rounded up to a whole number.
    return select(rest >= divisor, left, rest), divisor


def _has_wrong_sign(remainder: Number, b: Number) -> Number:
    return remainder.differs(0) & ((remainder < 0) ^ (b < 0))


@emits("mod")
def float_mod(a: Number, b: Number) -> Number:
    remainder = fmod(a, b)
    return select(_has_wrong_sign(remainder, b), remainder + b, remainder).copysign(b)


@emits("floordiv")
def float_floordiv(a: Number, b: Number) -> Number:
    """Compute `a // b` for floats by the same steps as NumPy, so that the results are identical."""
    remainder, ratio = fmod(a, b), a / b
    quotient = (a - remainder) / b
    quotient = select(_has_wrong_sign(remainder, b), quotient - 1, quotient)
    floor = quotient.call("floor")
    return select(b.equals(0), ratio, select(quotient - floor > 0.5, floor + 1, floor).copysign(ratio))
