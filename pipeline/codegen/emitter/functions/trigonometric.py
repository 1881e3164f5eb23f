"""`sin`, `cos`, `tan` and their inverses.

The direct functions write their argument as `quadrant * pi / 2 + r` with `|r| <= pi / 4`, and evaluate Taylor
series in `r`. Moderate arguments are reduced by the method of Cody and Waite. A vector that holds a larger
one takes a branch to the method of Payne and Hanek, which is right for every finite float.
"""

import functools
import math
from fractions import Fraction

from pipeline.codegen.emitter.functions.number import Number, emits, repeat_while, select

_PI_BITS = 1280  # enough for the largest float64 and the window of bits below it
_MODERATE_BITS = {"float32": 13, "float64": 20}  # an argument is moderate below this power of two
# The window of 2 / pi must cover the mantissa, the leading bits that can cancel (about 30 for float32 and 61
# for float64) and the result.
_WINDOW_WORDS = {"float32": 3, "float64": 6}
_WORD_MASK = (1 << 32) - 1
_QUARTER_PI_SQUARED = 0.62


@functools.cache
def _pi() -> Fraction:
    """Compute pi by Machin's formula, in fixed point."""
    one = 1 << _PI_BITS + 32

    def inverse_tangent(n: int) -> int:
        """Return `atan(1 / n)` in fixed point, scaled by `one`."""
        terms: list[int] = [one // n**power // power for power in range(1, _PI_BITS // 2, 2)]
        return sum(terms[::2]) - sum(terms[1::2])

    return Fraction(16 * inverse_tangent(5) - 4 * inverse_tangent(239), one)


def _pieces(value: Fraction, lengths: list[int]) -> list[float]:
    """Split `value` into floats that sum to nearly `value`. The nth has `lengths[n]` significant bits."""
    pieces = []
    for length in lengths:
        unit = Fraction(2) ** (math.frexp(value)[1] - length)
        pieces.append(float(round(value / unit) * unit))
        value -= Fraction(pieces[-1])
    return pieces


def _reduce(x: Number) -> tuple[Number, Number]:
    """Reduce an angle: write `|x|` as `quadrant * pi / 2 + r` with `|r| <= pi / 4`. Return `(r, quadrant)`.

    Only the two lowest bits of the quadrant are meaningful.
    """
    size, digits, moderate_bits = abs(x), x.format.fraction_bits + 1, _MODERATE_BITS[x.dtype]
    shifted = size.fma(2 / math.pi, x.format.rounder)
    n, r = shifted - x.format.rounder, size
    for piece in _pieces(_pi() / 2, [digits - moderate_bits] * 3 + [digits]):  # n times a short one is exact
        r = n.fma(-piece, r)

    def is_large(size: Number, *_: Number) -> Number:
        return size >= 2.0**moderate_bits

    def reduce_large(size: Number, r: Number, quadrant: Number) -> tuple[Number, Number, Number]:
        large, (large_r, large_quadrant) = is_large(size), _reduce_large(size)
        large_r = select(size < math.inf, large_r, math.nan)
        return size, select(large, large_r, r), select(large, large_quadrant, quadrant)

    _, r, quadrant = repeat_while((size, r, shifted.bits()), is_large, reduce_large, once=True)
    return r, quadrant


def _reduce_large(x: Number) -> tuple[Number, Number]:
    """Reduce a large positive angle to `quadrant * pi / 2 + r` by Payne-Hanek, and return `(r, quadrant)`.

    The mantissa is multiplied by 2 / pi in fixed point, modulo 4, using words of 32 bits. Only a window of
    the bits of 2 / pi matters. Higher bits add multiples of 4, and lower ones too little. The top word of the
    product holds the quadrant and 30 bits of the fraction.
    """
    form, count = x.format, _WINDOW_WORDS[x.dtype]
    exponent = (x.bits() >> form.fraction_bits).cast("uint32")
    window = _window_of_two_over_pi(2 * form.exponent_bias - exponent, x)
    mantissa = (x.bits() & (1 << form.fraction_bits) - 1 | 1 << form.fraction_bits).cast("uint64")
    product = [mantissa.like(0)] * count
    for position in range(form.fraction_bits // 32 + 1):
        word, carry = mantissa >> 32 * position & _WORD_MASK, mantissa.like(0)
        for index in range(position, count):
            total = word * window[index - position].cast("uint64") + product[index] + carry
            product[index], carry = total & _WORD_MASK, total >> 32
    top = product.pop().cast("int32")
    quadrant = (top + (1 << 29)) >> 30
    fraction = (top - (quadrant << 30)).cast("float64") * 2.0**-30
    for index, word in enumerate(reversed(product), 1):  # From the top down, so that cancellation is exact.
        fraction = word.cast("uint32").cast("float64").fma(2.0 ** (-30 - 32 * index), fraction)
    head, tail = _pieces(_pi() / 2, [53, 53])
    return fraction.fma(head, fraction * tail).cast(x.dtype), quadrant.cast(form.integer)


def _window_of_two_over_pi(shift: Number, x: Number) -> list[Number]:
    """Return the bits of 2 / pi that matter for reducing one argument, as 32-bit words, lowest first.

    The argument's exponent is `shift` below the largest possible one. The bits are cut from one long constant
    by a barrel shifter of selections, which needs no table.
    """
    form, count = x.format, _WINDOW_WORDS[x.dtype]
    bits = int(2 / _pi() * 2 ** (form.exponent_bias - form.fraction_bits + 32 * count - 2))
    stride = (form.exponent_bias + 1) // 32
    words = [shift.like(bits >> 32 * index & _WORD_MASK) for index in range(count + stride)]
    while stride := stride // 2:
        moves = (shift & 32 * stride).differs(0)
        words = [select(moves, words[index + stride], words[index]) for index in range(count + stride)]
    return [words[index + 1].call("fshr", words[index], shift) for index in range(count)]


def _sin_and_cos(r: Number) -> tuple[Number, Number]:
    square = r * r

    def tail(first_power: int) -> Number:
        return square.series(
            lambda k: Fraction((-1) ** (k + 1), math.factorial(2 * k + first_power)), _QUARTER_PI_SQUARED
        )

    return (r * square).fma(tail(3), r), square.fma(tail(2), 1)


def _sin_in_quadrant(r: Number, quadrant: Number) -> Number:
    sine, cosine = _sin_and_cos(r)
    result = select((quadrant & 1).equals(0), sine, cosine)
    return select((quadrant & 2).equals(0), result, -result)


def _times_sign(result: Number, x: Number) -> Number:
    return result * x.like(1).copysign(x)


@emits("sin")
def sin(x: Number) -> Number:
    return _times_sign(_sin_in_quadrant(*_reduce(x)), x)


@emits("cos")
def cos(x: Number) -> Number:
    r, quadrant = _reduce(x)
    return _sin_in_quadrant(r, quadrant + 1)


@emits("tan")
def tan(x: Number) -> Number:
    r, quadrant = _reduce(x)
    (sine, cosine), even = _sin_and_cos(r), (quadrant & 1).equals(0)
    return _times_sign(select(even, sine, -cosine) / select(even, cosine, sine), x)


@emits("atan2")
def atan2(y: Number, x: Number) -> Number:
    """Emit `atan2(y, x)`, the angle of the point `(x, y)`.

    The angle is found in the first octant, as `k pi / 4 + atan(t)` with `|t| <= 1 / 2`, and is then
    reflected.
    """
    width, height = abs(x), abs(y)
    steep = height > width
    ratio = select(steep, width, height) / select(steep, height, width)
    ratio = select(width.equals(height), select(width > 0, x.like(1), 0), ratio)  # 0 / 0, inf / inf
    upper = ratio > 0.5
    t = select(upper, (ratio - 1) / (ratio + 1), ratio)
    square = t * t
    angle = (t * square).fma(square.series(lambda k: Fraction((-1) ** (k + 1), 2 * k + 3), 0.25), t)
    k = select(upper, x.like(1), 0)
    for reflects, axis in ((steep, 2), (x.bits() < 0, 4)):
        k, angle = select(reflects, axis - k, k), select(reflects, -angle, angle)
    digits = x.format.fraction_bits + 1
    head, tail = _pieces(_pi() / 4, [digits - 2, digits])
    return k.fma(head, k.fma(tail, angle)).copysign(y)


@emits("atan")
def atan(x: Number) -> Number:
    return atan2(x, x.like(1))


def _other_leg(x: Number) -> Number:
    return ((1 - x) * (x + 1)).call("sqrt")


@emits("asin")
def asin(x: Number) -> Number:
    return atan2(x, _other_leg(x))


@emits("acos")
def acos(x: Number) -> Number:
    return atan2(_other_leg(x), x)
