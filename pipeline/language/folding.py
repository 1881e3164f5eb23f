"""Arithmetic on constants, with Python's meaning and bounded cost."""

import math
import operator
from collections.abc import Callable
from typing import Any

from pipeline.base import limits
from pipeline.language.source import Refusal

Number = int | float  # bool included

_TOO_LARGE = f"The integer is past the limit on constants, {limits.CONSTANT_BITS} bits."


def _power(base: Number, exponent: Number) -> Any:
    if (
        isinstance(base, int)
        and isinstance(exponent, int)
        and abs(base) > 1
        and exponent > limits.CONSTANT_BITS
    ):
        raise Refusal(_TOO_LARGE)
    return base**exponent


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv,
    "floordiv": operator.floordiv, "mod": operator.mod, "pow": _power, "min": min, "max": max,
    "lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne,
    "neg": operator.neg, "abs": abs,
    "exp": math.exp, "log": math.log, "sqrt": math.sqrt, "tanh": math.tanh, "erf": math.erf,
}  # fmt: skip


def fold(op: str, *operands: Number) -> Number:
    try:
        return checked(_FUNCTIONS[op](*operands))
    except ZeroDivisionError:
        raise Refusal("This divides by zero.") from None
    except OverflowError:
        raise Refusal("The constant is too large for a float64. Write inf if you mean it.") from None
    except (ValueError, TypeError):
        raise Refusal(f"'{op}' is not defined for {' and '.join(map(repr, operands))}.") from None


def checked(value: object) -> Number:
    """The value, if it may be a constant."""
    if not isinstance(value, int | float) or value != value:
        raise Refusal(f"{value!r:.40} is not a real number.")
    if isinstance(value, int) and value.bit_length() > limits.CONSTANT_BITS:
        raise Refusal(_TOO_LARGE)
    return value
