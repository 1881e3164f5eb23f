"""Constant folding. Arithmetic on constants has Python's meaning, and limits keep its cost bounded."""

import operator
from collections.abc import Callable
from typing import Any

from pipeline.base import limits
from pipeline.base.functions import BUILTINS
from pipeline.language.source import Refusal

Number = int | float  # includes bool

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv,
    "floordiv": operator.floordiv, "mod": operator.mod, "min": min, "max": max,
    "lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne,
    "neg": operator.neg, "abs": abs,
    **{name: builtin.fold for name, builtin in BUILTINS.items()},
}  # fmt: skip


def fold(op: str, *operands: Number) -> Number:
    """Return the result of an operation or a built-in function on constants."""
    try:
        return checked(_OPERATIONS[op](*operands))
    except ZeroDivisionError:
        raise Refusal("This divides by zero.") from None
    except OverflowError:
        raise Refusal("The constant is too large for a float64. Write inf if you mean it.") from None
    except (ValueError, TypeError):
        name = (BUILTINS[op].symbol if op in BUILTINS else None) or op
        raise Refusal(f"'{name}' is not defined for {' and '.join(map(repr, operands))}.") from None


def checked(value: object) -> Number:
    """Return `value` if it is a valid constant. Raise `Refusal` for NaN, a non-number or a huge integer."""
    if not isinstance(value, int | float) or value != value:
        raise Refusal(f"{value!r:.40} is not a real number.")
    if isinstance(value, int) and value.bit_length() > limits.CONSTANT_BITS:
        raise Refusal(f"The integer is past the limit on constants, {limits.CONSTANT_BITS} bits.")
    return value
