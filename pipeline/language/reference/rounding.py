"""How far a right kernel's value may lie from the reference's, operation by operation.

The bounds allow any order of summing, fused multiply-adds, division by a reciprocal, flushing of subnormals,
and functions that are a few ulp off. Where a comparison, a floor or a cast could fall either way, both
outcomes are allowed. Where nothing can be said, as on the brink of overflow, the radius is infinite.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from pipeline.base.dtypes import BOOL, integer_range, is_float
from pipeline.base.expr import COMPARISONS
from pipeline.language.reference.values import FUNCTIONS, Array, convert

# A rounding's relative error. float64's is inflated, because the reference's own arithmetic is no better.
UNIT = {"float32": 2.0**-24, "float64": 2.0**-51}
# Roundings allowed for an operation. Those of sqrt are few, so that it hides no term of a long sum below it.
_ROUNDINGS = {"add": 2, "sub": 2, "mul": 2, "div": 6, "sqrt": 4}
_FUNCTION_ROUNDINGS = 32


@dataclass(frozen=True)
class Bounded:
    """A right kernel gives `value` within `radius`, which broadcasts against it. None is zero throughout.

    An infinite radius allows anything, NaN included. With a finite one, a value that is not finite must be
    met exactly. A condition's radius is 1 where it could go either way.
    """

    value: Array
    radius: Array | None = None

    @property
    def error(self) -> Any:
        return 0.0 if self.radius is None else self.radius

    def map(self, change: Callable[[Array], Array]) -> "Bounded":
        """Select or rearrange elements."""
        radius = None if self.radius is None else change(np.broadcast_to(self.radius, self.value.shape))
        return Bounded(np.asarray(change(self.value)), radius)


def magnitude(values: Array) -> Array:
    """Absolute values, with 0 for those that are not finite."""
    size = np.abs(values, dtype=np.float64)
    return size if np.isfinite(size.max()) else np.where(np.isfinite(size), size, 0)


def settle(value: Array, radius: Any, dtype: str) -> Bounded:
    """Account for the ends of the type's range, and for a radius that came out as NaN."""
    value, radius = np.asarray(value), np.asarray(radius, np.float64)
    if np.isnan(widest := radius.max()):
        radius, widest = np.where(np.isnan(radius), np.inf, radius), np.inf
    if is_float(dtype):
        greatest = float(np.finfo(dtype).max)
        if not max(value.max(), -value.min()) + widest <= greatest:
            size = magnitude(value)
            overflows = size - radius > greatest * 1.001
            radius = np.where(overflows, 0, np.where(size + radius > greatest, np.inf, radius))
            value = np.where(overflows, value * np.inf, value)
    elif widest and dtype != BOOL:
        low, high = integer_range(dtype)
        wraps = (value - radius < max(low, -(2**52))) | (value + radius > min(high, 2**52))
        radius = np.where(wraps & (radius > 0), np.inf, radius)
    return Bounded(value, radius if radius.any() else None)


def _distance(a: Array, b: Array) -> Array:
    """Zero between equal infinities and between NaNs; NaN or infinite where just one is not finite."""
    gap = np.abs(np.subtract(a, b, dtype=np.float64))
    if np.isnan(gap.max()):
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gap)
    return gap


def through(function: Callable[..., Any], value: Array, *operands: Bounded) -> Any:
    """The radius of a function that is monotonic, the same way in each operand."""
    if all(operand.radius is None for operand in operands):
        return 0.0
    low = function(*(np.asarray(operand.value - operand.error) for operand in operands))
    high = function(*(np.asarray(operand.value + operand.error) for operand in operands))
    radius = np.maximum(_distance(low, value), _distance(high, value))
    widest = reduce(np.maximum, (operand.error for operand in operands))
    return np.where(np.isinf(widest), np.inf, radius) if np.isinf(widest.max()) else radius


def _is_float32(values: Array) -> Any:
    return values.astype(np.float32) == values


def _is_exact(op: str, value: Array, operands: tuple[Bounded, ...], dtype: str) -> Any:
    """Where every way to compute the operation gives just this value, as on small integers."""
    exact = _is_float32(value)
    for operand in operands:
        if operand.radius is not None:
            exact = exact & (operand.radius == 0)
        if dtype == "float64":
            exact = exact & _is_float32(operand.value)
    if op == "div":  # the reciprocal of a power of two is exact too
        exact = exact & (np.abs(np.frexp(operands[1].value)[0]) == 0.5)
    return exact


def _carried(op: str, value: Array, a: Bounded, b: Bounded, dtype: str) -> Any:
    """What the operands' radii contribute to a binary operation's."""
    if op == "div":
        margin = np.abs(b.value) - b.error
        return np.where(margin > 0, (a.error + magnitude(value) * b.error) / margin, np.inf)
    if a.radius is None and b.radius is None:
        return 0.0
    if op in ("add", "sub"):
        return a.error + b.error
    if op == "mul":
        radius = magnitude(a.value) * b.error + (magnitude(b.value) + b.error) * a.error
        if not np.isfinite(value).all():  # infinity, times a value of unknown sign
            radius = np.where(~np.isfinite(value) & (_may_be_zero(a) | _may_be_zero(b)), np.inf, radius)
        return radius
    if op in ("min", "max") and is_float(dtype):
        return through(FUNCTIONS[op], value, a, b)
    if op in ("min", "max"):
        return np.maximum(a.error, b.error)
    return np.where(a.error + b.error > 0, np.inf, 0)


def _may_be_zero(x: Bounded) -> Any:
    return (np.abs(x.value) <= x.error) & (x.error > 0)


def _function_radius(op: str, value: Array, operands: tuple[Bounded, ...], dtype: str) -> Any:
    x = operands[0]
    if op in ("tanh", "erf"):
        return x.error * 1.13  # the steepest slope
    if op == "sqrt":
        return through(np.sqrt, value, x)
    x = Bounded(x.value, x.error + 2 * UNIT[dtype] * magnitude(x.value))  # reducing the argument rounds it
    if op == "pow":
        return np.where(_may_be_zero(x), np.inf, through(lambda base: base ** operands[1].value, value, x))
    return through(FUNCTIONS[op], value, x)


def _floored_radius(op: str, value: Array, a: Bounded, b: Bounded, dtype: str) -> Any:
    """`//` and `%` on floats jump where the quotient crosses a whole number."""
    quotient = np.asarray(a.value / b.value)
    radius = _carried("div", quotient, a, b, dtype) + _ROUNDINGS["div"] * UNIT[dtype] * np.abs(quotient)
    radius = np.where(_is_exact(op, quotient, (a, b), dtype), 0, radius)
    jump = through(np.floor, np.floor_divide(a.value, b.value), Bounded(quotient, radius))
    if op == "mod":
        rounding = 4 * UNIT[dtype] * (np.abs(a.value) + np.abs(b.value))
        jump = jump * np.abs(b.value) + a.error + (np.abs(quotient) + 1 + jump) * b.error + rounding
    return np.where(np.isfinite(value) & np.isfinite(b.value), jump, np.inf)


def _doubt(op: str, operands: tuple[Bounded, ...]) -> Any:
    if op == "not":
        return operands[0].error
    a, b = operands
    reach = a.error + b.error
    if op in COMPARISONS:
        near = np.abs(np.subtract(a.value, b.value, dtype=np.float64)) <= reach
        return (near & (reach > 0)) | np.isinf(reach)
    decides = op == "or"
    return (reach > 0) & ~((a.value == decides) & (a.error == 0)) & ~((b.value == decides) & (b.error == 0))


def bound_operation(op: str, value: Array, operands: tuple[Bounded, ...], dtype: str) -> Bounded:
    """`value` is the operation's result on the operands' values."""
    if op in ("neg", "abs"):
        return settle(value, operands[0].error, dtype)
    if not is_float(dtype) and all(operand.radius is None for operand in operands):
        return Bounded(value)
    if dtype == BOOL:
        return settle(value, _doubt(op, operands), dtype)
    if not is_float(dtype) or op in ("min", "max"):
        return settle(value, _carried(op, value, operands[0], operands[1], dtype), dtype)
    if op in ("floordiv", "mod"):
        return settle(value, _floored_radius(op, value, operands[0], operands[1], dtype), dtype)
    size = magnitude(value)
    if op in ("add", "sub", "mul", "div"):
        radius = _carried(op, value, operands[0], operands[1], dtype)
        exact = _is_exact(op, value, operands, dtype)
        if op in ("add", "sub"):  # by the terms, so that a bias may be added at any point of a sum
            size = magnitude(operands[0].value) + magnitude(operands[1].value)
    else:
        radius = _function_radius(op, value, operands, dtype)
        exact = (value == 0) & (operands[0].value == 0) & (operands[0].error == 0)
    rounding = _ROUNDINGS.get(op, _FUNCTION_ROUNDINGS) * UNIT[dtype] * (size + radius) + underflow(dtype)
    return settle(value, np.where(exact, radius, radius + rounding), dtype)


def underflow(dtype: str) -> float:
    return 4 * float(np.finfo(dtype).smallest_normal)


def bound_cast(value: Array, x: Bounded, dtype: str) -> Bounded:
    if x.radius is None:
        return Bounded(value)
    if x.value.dtype.kind != "f" and not is_float(dtype):
        return settle(value, x.radius, dtype)
    radius = np.where(x.radius > 0, through(partial(convert, dtype=dtype), value, x), 0)
    return settle(value, radius, "float64" if is_float(dtype) else dtype)


def bound_choice(value: Array, test: Bounded, a: Bounded, b: Bounded, dtype: str) -> Bounded:
    if test.radius is None and a.radius is None and b.radius is None:
        return Bounded(value)
    radius = np.where(test.value, a.error, b.error)
    if test.radius is not None:
        either = _distance(a.value, b.value) + np.maximum(a.error, b.error)
        radius = np.where(test.radius > 0, either if is_float(dtype) else np.maximum(either, 1), radius)
    return settle(value, radius, dtype)
