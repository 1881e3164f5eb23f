"""Proves that a factor loses nothing when it is stored in the narrow type of a matrix instruction's operand.

The language computes in `float32` or `int32`, so a factor arrives widened: `float32(A[i, k])`. It fits
`float16` if `A` does, and so do `max(float32(A[i, k]), 0)` and a weight of 8 bits less its zero point.
"""

import math
from collections.abc import Mapping

import numpy as np

from pipeline.base.affine import Interval
from pipeline.base.dtypes import integer_range, is_float, numpy_dtype
from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Select, Unary
from pipeline.language.operator import Stage

_WHOLE_NUMBERS = {"float16": 1 << 11, "bfloat16": 1 << 8, "float32": 1 << 24}  # are all exact up to this one
# Sums of products of small integers stay within 2 ** 23, so that even truncation leaves them exact.
_SMALL, EXACT_TERMS = 256, 128
_MOST_STAGES = 4  # that are searched for the origin of a stored value


def fits(expr: Expr, dtype: str, stages: Mapping[str, Stage], depth: int = _MOST_STAGES) -> bool:
    """Return whether every value of the expression is a value of `dtype`."""
    if expr.dtype == dtype:
        return True
    if (interval := _whole_values(expr)) and _holds(dtype, interval):
        return True
    match expr:
        case Const(value) if is_float(dtype):
            with np.errstate(over="ignore"):
                return float(np.array(value).astype(numpy_dtype(dtype))) == value
        case Cast(a, "float32") if is_float(a.dtype):
            return fits(a, dtype, stages, depth)
        case Unary("neg" | "abs", a) if is_float(dtype):
            return fits(a, dtype, stages, depth)
        case Select(_, a, b) | Binary("min" | "max", a, b):
            return fits(a, dtype, stages, depth) and fits(b, dtype, stages, depth)
        case Load(name) if depth and (stage := stages.get(name)):
            is_elementwise = not stage.combiner and stage.dtype == stage.body.dtype
            return is_elementwise and fits(stage.body, dtype, stages, depth - 1)
    return False


def is_small_integer(expr: Expr) -> bool:
    """Return whether a `float32` sum of EXACT_TERMS products of such values has no rounding error."""
    interval = _whole_values(expr)
    return interval is not None and max(map(abs, interval)) <= _SMALL


def narrowed(expr: Expr, dtype: str) -> Expr:
    """Convert a factor to an operand's type, by removing the cast that widened it if there is one."""
    inner = expr
    while isinstance(inner, Cast) and inner.dtype != dtype and _is_widening(inner):
        inner = inner.a
    return inner if inner.dtype == dtype else Cast(expr, dtype)


def _is_widening(cast: Cast) -> bool:
    if is_float(cast.a.dtype):
        return cast.dtype == "float32" and cast.a.dtype != "float64"
    return _holds(cast.dtype, integer_range(cast.a.dtype))


def _holds(dtype: str, interval: Interval) -> bool:
    limit = _WHOLE_NUMBERS.get(dtype, 1 << 53)
    low, high = (-limit, limit) if is_float(dtype) else integer_range(dtype)
    return low <= interval[0] and interval[1] <= high


def _whole_values(expr: Expr) -> Interval | None:
    """Return an interval that holds the expression's values, or None if they may not be whole numbers."""
    found: Interval | None = None
    match expr:
        case Const(value) if math.isfinite(value) and value == int(value):
            found = int(value), int(value)
        case Cast(a):
            found = _whole_values(a)
        case Binary("add" | "sub" as op, a, b) if (x := _whole_values(a)) and (y := _whole_values(b)):
            found = (x[0] + y[0], x[1] + y[1]) if op == "add" else (x[0] - y[1], x[1] - y[0])
        case Select(_, a, b) if (x := _whole_values(a)) and (y := _whole_values(b)):
            found = min(x[0], y[0]), max(x[1], y[1])
        case Binary("bitand", _, Const(int(mask))) if mask >= 0:
            found = 0, mask
    if found and _holds(expr.dtype, found):
        return found
    return None if is_float(expr.dtype) else integer_range(expr.dtype)
