"""The table of built-in functions, which includes `**` and the bitwise operators.

In the IR a call is a `Unary` or `Binary` node whose `op` is a key of `BUILTINS`. The record holds what every
layer needs to know about the function, except its LLVM code, which is in `codegen/emitter/functions/`. No
field has a default, so a record with a missing field fails on import.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pipeline.base import limits

Interval = tuple[int, int]  # both ends are included
Ends = tuple[Any, Any]  # two arrays: the least and the greatest value that an operand may have


@dataclass(frozen=True)
class Slope:
    """An error bound for a built-in function: it multiplies its operand's error by at most `steepest`."""

    steepest: float


@dataclass(frozen=True)
class Monotonic:
    """An error bound for a built-in function that is monotonic in each operand.

    The extremes of such a function over a box of operand values lie at the box's corners. `unless` takes the
    `Ends` of each operand, and says where the box holds a pole, a jump or a turning point.
    `operand_roundings` widens the first operand, for code that rounds it during range reduction.
    """

    unless: Callable[..., Any] | None = None
    operand_roundings: int = 0


@dataclass(frozen=True)
class Discrete:
    """An error bound for an integer or boolean function: an inexact operand may give any result at all."""


@dataclass(frozen=True)
class Classifies:
    """An error bound for a predicate such as `isnan`: no finite error in the operand changes the result."""


@dataclass(frozen=True)
class Builtin:
    """Everything that the compiler knows about one built-in function, such as `exp`.

    `integers` says what integer operands do. "promoted" converts them to floats, "native" keeps them, and
    "only" also refuses floats. Any other text is a formula in `x` and `y` that replaces the call.
    """

    arity: Literal[1, 2]
    symbol: str | None  # of an infix operator; any other function is called by its name
    integers: str
    fold: Callable[..., Any]  # evaluates constants, with Python's meaning
    numpy: Callable[..., Any]  # evaluates arrays in the reference
    interval: Callable[[Interval, Interval], Interval | None] | None  # bounds an integer result
    sensitivity: Slope | Monotonic | Discrete | Classifies  # how errors in the operands reach the result
    roundings: int  # the relative error that checks allow the function itself, in unit roundoffs
    exact: bool  # whether all back ends give the correctly rounded result, so that proofs may rely on it
    cost: int  # in simple vector instructions
    long_chain: bool  # whether its instructions depend on each other so much that wider vectors run faster
    opencl: str  # the name of a function of OpenCL C, or of a helper in `codegen/gpu/opencl_helpers.py`


def _approximated(
    fold: Callable[..., Any],
    numpy: Callable[..., Any],
    sensitivity: Slope | Monotonic,
    cost: int,
    opencl: str,
    arity: Literal[1, 2] = 1,
) -> Builtin:
    """Return the `Builtin` record of a float function, such as `exp`, that is accurate to a few ulp."""
    return Builtin(
        arity, symbol=None, integers="promoted", fold=fold, numpy=numpy, interval=None,
        sensitivity=sensitivity, roundings=32, exact=False, cost=cost, long_chain=True, opencl=opencl,
    )  # fmt: skip


def _exact(
    fold: Callable[..., Any],
    numpy: Callable[..., Any],
    sensitivity: Monotonic | Classifies,
    cost: int,
    opencl: str,
    integers: str,
    arity: Literal[1, 2] = 1,
) -> Builtin:
    """Return the `Builtin` record of a float function, such as `floor`, whose result is exact."""
    return Builtin(
        arity, symbol=None, integers=integers, fold=fold, numpy=numpy, interval=None,
        sensitivity=sensitivity, roundings=0, exact=True, cost=cost, long_chain=False, opencl=opencl,
    )  # fmt: skip


def _bitwise(
    symbol: str,
    fold: Callable[..., Any],
    numpy: Callable[..., Any],
    interval: Callable[[Interval, Interval], Interval | None],
    opencl: str,
) -> Builtin:
    """Return the `Builtin` record of a bitwise operator, such as `&` or `<<`."""
    return Builtin(
        2, symbol=symbol, integers="only", fold=fold, numpy=numpy, interval=interval,
        sensitivity=Discrete(), roundings=0, exact=True, cost=1, long_chain=False, opencl=opencl,
    )  # fmt: skip


def _erf(x: Any) -> Any:
    from scipy.special import erf  # SciPy is slow to import, and few operators need it.

    return erf(x)


def _power_of_arrays(base: Any, exponent: Any) -> Any:
    if base.dtype.kind == "f":
        return np.float_power(base, exponent)  # np.power has shortcuts that differ from C's pow
    # NumPy refuses a negative exponent. Here the result is truncated, so it is 0 unless the base is 1 or -1.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


def _power_of_constants(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        exponent = min(exponent, limits.CONSTANT_BITS + 1)  # the result is refused as too large either way
    return base**exponent


def _shift_constant_left(value: Any, count: Any) -> Any:
    return value << min(count, limits.CONSTANT_BITS + 1)  # the result is refused as too large either way


def _holds_zero(x: Ends) -> Any:
    return (x[0] <= 0) & (x[1] >= 0)


def _holds_pole_of_tan(x: Ends) -> Any:
    return (x[1] - x[0] > 1) | (np.tan(x[0]) > np.tan(x[1]))


def _power_breaks(base: Ends, exponent: Ends) -> Any:
    return _holds_zero(base) | ((base[0] < 0) & (exponent[0] < exponent[1]))


def _crosses_branch_cut(y: Ends, x: Ends) -> Any:
    return _holds_zero(y) & (x[0] <= 0)


def _quotient_jumps(a: Ends, b: Ends) -> Any:
    quotients = [np.rint((x - np.fmod(x, y)) / y) for x in a for y in b]
    return _holds_zero(b) | np.logical_or.reduce([each != quotients[0] for each in quotients[1:]])


def _or_interval(a: Interval, b: Interval) -> Interval:
    """Return an interval that holds `x | y` and `x ^ y`, for any `x` in `a` and `y` in `b`."""
    limit = 1 << max(max(end, ~end).bit_length() for end in (*a, *b))
    return 0 if a[0] >= 0 and b[0] >= 0 else -limit, limit - 1


def _and_interval(a: Interval, b: Interval) -> Interval:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else _or_interval(a, b)


def _left_shift_interval(a: Interval, counts: Interval) -> Interval | None:
    corners = [x << count for x in a for count in counts] if counts[0] >= 0 and counts[1] < 64 else []
    return (min(corners), max(corners)) if corners else None


def _right_shift_interval(a: Interval, counts: Interval) -> Interval:
    counts = counts if counts[0] >= 0 else (0, 64)  # a negative count acts like a large one
    corners = [x >> count for x in a for count in counts]
    return min(corners), max(corners)


def _power_interval(base: Interval, exponent: Interval) -> Interval | None:
    size = max(-base[0], base[1], 1)
    if size > 1 and exponent[1] > 64:
        return None
    greatest: int = size ** max(exponent[1], 0)
    return 0 if base[0] >= 0 else -greatest, greatest


_INTEGER_FMOD = "x % y - (y if x % y != 0 and (x < 0) != (y < 0) else 0)"

BUILTINS = {
    "exp": _approximated(math.exp, np.exp, Monotonic(operand_roundings=2), 16, "exp"),
    "expm1": _approximated(math.expm1, np.expm1, Monotonic(), 20, "expm1"),
    "log": _approximated(math.log, np.log, Monotonic(operand_roundings=2), 16, "log"),
    "log1p": _approximated(math.log1p, np.log1p, Monotonic(), 24, "log1p"),
    "erf": _approximated(math.erf, _erf, Slope(1.13), 16, "erf"),
    "sin": _approximated(math.sin, np.sin, Slope(1), 24, "sin"),
    "cos": _approximated(math.cos, np.cos, Slope(1), 24, "cos"),
    "tan": _approximated(math.tan, np.tan, Monotonic(_holds_pole_of_tan), 30, "tan"),
    "asin": _approximated(math.asin, np.arcsin, Monotonic(), 48, "asin"),
    "acos": _approximated(math.acos, np.arccos, Monotonic(), 48, "acos"),
    "atan": _approximated(math.atan, np.arctan, Slope(1), 40, "atan"),
    "atan2": _approximated(math.atan2, np.arctan2, Monotonic(_crosses_branch_cut), 40, "atan2", arity=2),
    "sinh": _approximated(math.sinh, np.sinh, Monotonic(), 30, "sinh"),
    "cosh": _approximated(math.cosh, np.cosh, Monotonic(_holds_zero), 24, "cosh"),
    "tanh": _approximated(math.tanh, np.tanh, Slope(1.13), 16, "tanh"),
    "asinh": _approximated(math.asinh, np.arcsinh, Slope(1), 48, "asinh"),
    "acosh": _approximated(math.acosh, np.arccosh, Monotonic(), 40, "acosh"),
    "atanh": _approximated(math.atanh, np.arctanh, Monotonic(), 36, "atanh"),
    # The error allowed to sqrt is small, so that it cannot hide a lost term of a long sum under the root.
    "sqrt": Builtin(
        1, symbol=None, integers="promoted", fold=math.sqrt, numpy=np.sqrt, interval=None,
        sensitivity=Monotonic(), roundings=4, exact=True, cost=16, long_chain=False, opencl="sqrt",
    ),
    "pow": Builtin(
        2, symbol="**", integers="native", fold=_power_of_constants, numpy=_power_of_arrays,
        interval=_power_interval, sensitivity=Monotonic(_power_breaks, operand_roundings=2), roundings=32,
        exact=False, cost=100, long_chain=True, opencl="power",
    ),
    "floor": _exact(math.floor, np.floor, Monotonic(), 1, "floor", integers="x"),
    "ceil": _exact(math.ceil, np.ceil, Monotonic(), 1, "ceil", integers="x"),
    "trunc": _exact(math.trunc, np.trunc, Monotonic(), 1, "trunc", integers="x"),
    "round": _exact(round, np.rint, Monotonic(), 1, "rint", integers="x"),
    "sign": _exact(
        lambda x: type(x)((x > 0) - (x < 0)), np.sign, Monotonic(), 4, "sign", integers="(x > 0) - (x < 0)"
    ),
    "fmod": _exact(
        math.fmod, np.fmod, Monotonic(_quotient_jumps), 30, "fmod", integers=_INTEGER_FMOD, arity=2
    ),
    "isnan": _exact(math.isnan, np.isnan, Classifies(), 1, "isnan", integers="x != x"),
    "isinf": _exact(math.isinf, np.isinf, Classifies(), 2, "isinf", integers="x != x"),
    "bitand": _bitwise("&", operator.and_, np.bitwise_and, _and_interval, "bitand"),
    "bitor": _bitwise("|", operator.or_, np.bitwise_or, _or_interval, "bitor"),
    "bitxor": _bitwise("^", operator.xor, np.bitwise_xor, _or_interval, "bitxor"),
    "lshift": _bitwise("<<", _shift_constant_left, np.left_shift, _left_shift_interval, "lshift"),
    "rshift": _bitwise(">>", operator.rshift, np.right_shift, _right_shift_interval, "rshift"),
}  # fmt: skip
