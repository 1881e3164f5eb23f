"""The errors beyond rounding that the reference can allow to a floating-point sum.

A schedule's inexact steps declare them under `math=fast` (see `schedule/accuracy.py`). They widen the error
bound of one sum, and the reference carries that bound through the later stages like any other.
"""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.language.reference.rounding import Bounded, magnitude, settle
from pipeline.language.reference.values import Array


@dataclass(frozen=True)
class Tolerance:
    """The error of a sum beyond the rounding of its own type. The two kinds of error add up.

    With `operand_bits`, both operands of each product are rounded or truncated to that many significant
    bits. An operand that fits those bits, as a small integer does, has no error.

    With `result_error`, each element may be off by that fraction of the result's scale (see `widened`). The
    error is relative to the whole result, because a transform or a shared scale factor spreads the error of
    a large element to its small neighbours.
    """

    operand_bits: int | None = None
    result_error: float = 0.0

    def __or__(self, other: "Tolerance") -> "Tolerance":
        """Return the tolerance of a sum to which both steps apply."""
        bits = min(filter(None, (self.operand_bits, other.operand_bits)), default=None)
        return Tolerance(bits, self.result_error + other.result_error)

    @property
    def product_error(self) -> float:
        """The relative error of a product of two rounded operands."""
        return (1 + 2.0 ** (1 - self.operand_bits)) ** 2 - 1 if self.operand_bits else 0.0

    @property
    def relative_error(self) -> float:
        """Both kinds of error as one number, for comparisons that have only the results to go by."""
        return self.product_error + self.result_error


EXACT = Tolerance()


def with_rounding(operand: Bounded, bits: int | None) -> Bounded:
    """Widen an operand's error bound by the error of keeping only `bits` significant bits."""
    if bits is None:
        return operand
    scaled = np.ldexp(np.frexp(operand.value)[0], bits)
    is_exact = (scaled == np.rint(scaled)) & (operand.error == 0)
    rounding = np.where(is_exact, 0, (magnitude(operand.value) + operand.error) * 2.0 ** (1 - bits))
    return settle(operand.value, operand.error + rounding, "float64")


def widened(result: Bounded, size: float, terms: int, error: float, dtype: str) -> Bounded:
    """Widen the error bound of a whole sum by the fraction `error` of its scale.

    The scale is the largest magnitude in the result. If the terms cancel, it is at least the usual magnitude
    of a sum with random signs, which is `size` (the largest sum of the terms' magnitudes) over the square
    root of the number of terms. One infinity or NaN can spread, so it leaves the whole result unspecified.
    """
    value: Array = result.value
    scale = max(np.abs(value).max(), size / math.sqrt(terms)) if np.isfinite(value).all() else math.inf
    return settle(value, np.broadcast_to(result.error + error * scale, value.shape), dtype)
