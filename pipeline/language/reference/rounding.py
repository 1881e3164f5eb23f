"""Error bounds: how far a correct kernel's value may lie from the reference's, operation by operation.

The bounds allow any order of summing, fused multiply-adds, division by a reciprocal, flushing of subnormals,
and functions that are a few ulp off. Where rounding could tip a comparison, a floor or a cast, both outcomes
are allowed. Where no bound is known, as close to overflow, the radius is infinite.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from pipeline.base.dtypes import BOOL, integer_range, is_float
from pipeline.base.expr import COMPARISONS
from pipeline.base.functions import BUILTINS, Builtin, Classifies, Discrete, Monotonic, Slope
from pipeline.language.reference.values import FUNCTIONS, Array, convert

# The relative error of one rounding. That of float64 is inflated, because the reference rounds as much.
UNIT = {"float32": 2.0**-24, "float64": 2.0**-51}
_ROUNDINGS = {"add": 2, "sub": 2, "mul": 2, "div": 6}  # the error allowed to an operation, in those units


@dataclass(frozen=True)
class Bounded:
    """A reference value with an error bound: a correct kernel gives `value` to within `radius`.

    `radius` broadcasts against `value`, and None means 0. An infinite radius allows anything, NaN included.
    With a finite radius, a value that is not finite must be matched exactly. The radius of a condition is 1
    where it could be either true or false.
    """

    value: Array
    radius: Array | None = None

    @property
    def error(self) -> Any:
        return 0.0 if self.radius is None else self.radius

    def map(self, change: Callable[[Array], Array]) -> "Bounded":
        """Apply an indexing or reshaping function to both the values and their error bounds."""
        radius = None if self.radius is None else change(np.broadcast_to(self.radius, self.value.shape))
        return Bounded(np.asarray(change(self.value)), radius)


def magnitude(values: Array) -> Array:
    """Return the absolute values, with 0 for those that are not finite."""
    size = np.abs(values, dtype=np.float64)
    return size if np.isfinite(size.max()) else np.where(np.isfinite(size), size, 0)


def settle(value: Array, radius: Any, dtype: str) -> Bounded:
    """Pair reference values with their error bound, `radius`.

    The bound becomes infinite where it is NaN, or where the value may overflow `dtype`.
    """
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
    """Return `|a - b|`, taking the distance between equal infinities or between two NaNs as 0."""
    gap = np.abs(np.subtract(a, b, dtype=np.float64))
    if np.isnan(gap.max()):
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gap)
    return gap


def _ends(x: Bounded) -> tuple[Array, Array]:
    return np.asarray(x.value - x.error), np.asarray(x.value + x.error)


def _monotonic_radius(function: Callable[..., Any], value: Array, *operands: Bounded) -> Any:
    """Return the error bound of a monotonic function, from its values at the ends of its operands' ranges."""
    if all(operand.radius is None for operand in operands):
        return 0.0
    ends = [(operand.value,) if operand.radius is None else _ends(operand) for operand in operands]
    radius = reduce(np.maximum, (_distance(function(*corner), value) for corner in itertools.product(*ends)))
    widest = reduce(np.maximum, (operand.error for operand in operands))
    return np.where(np.isinf(widest), np.inf, radius) if np.isinf(widest.max()) else radius


def _is_float32(values: Array) -> Any:
    return values.astype(np.float32) == values


def _is_exact(op: str, value: Array, operands: tuple[Bounded, ...], dtype: str) -> Any:
    """Return a mask of the elements for which `op` has no rounding error, as with small integers."""
    exact = _is_float32(value)
    for operand in operands:
        if operand.radius is not None:
            exact = exact & (operand.radius == 0)
        if dtype == "float64":
            exact = exact & _is_float32(operand.value)
    if op == "div":  # the reciprocal of a power of two is exact too
        exact = exact & (np.abs(np.frexp(operands[1].value)[0]) == 0.5)
    return exact


def _propagated(op: str, value: Array, a: Bounded, b: Bounded, dtype: str) -> Any:
    """Return the part of a binary operation's error bound that comes from the errors of its operands."""
    if op == "div":
        margin = np.abs(b.value) - b.error
        return np.where(margin > 0, (a.error + magnitude(value) * b.error) / margin, np.inf)
    if a.radius is None and b.radius is None:
        return 0.0
    if op in ("add", "sub"):
        return a.error + b.error
    if op == "mul":
        radius = magnitude(a.value) * b.error + (magnitude(b.value) + b.error) * a.error
        if not np.isfinite(value).all():  # An infinity may be multiplied by a value of unknown sign.
            radius = np.where(~np.isfinite(value) & (_may_be_zero(a) | _may_be_zero(b)), np.inf, radius)
        return radius
    if op in ("min", "max") and is_float(dtype):
        return _monotonic_radius(FUNCTIONS[op], value, a, b)
    if op in ("min", "max"):
        return np.maximum(a.error, b.error)
    return np.where(a.error + b.error > 0, np.inf, 0)


def _may_be_zero(x: Bounded) -> Any:
    return (np.abs(x.value) <= x.error) & (x.error > 0)


def _propagated_by_function(builtin: Builtin, value: Array, operands: tuple[Bounded, ...], dtype: str) -> Any:
    """Return the part of a built-in function's error bound that comes from the errors of its operands."""
    error = sum(operand.error for operand in operands)
    match builtin.sensitivity if operands[0].value.dtype.kind == "f" else Discrete():
        case Discrete():
            return np.where(error > 0, np.inf, 0)
        case Classifies():
            return np.isinf(error)
        case Slope(steepest):
            return error * steepest
        case Monotonic(unless, operand_roundings):
            if operand_roundings:
                x, *others = operands
                widening = operand_roundings * UNIT[dtype] * magnitude(x.value)
                operands, error = (Bounded(x.value, x.error + widening), *others), error + widening
            radius = _monotonic_radius(builtin.numpy, value, *operands)
            return np.where(unless(*map(_ends, operands)) & (error > 0), np.inf, radius) if unless else radius


def _bound_function(builtin: Builtin, value: Array, operands: tuple[Bounded, ...], dtype: str) -> Bounded:
    radius = _propagated_by_function(builtin, value, operands, dtype)
    if is_float(dtype) and builtin.roundings:
        exact = (value == 0) & (operands[0].value == 0) & (operands[0].error == 0)
        rounding = builtin.roundings * UNIT[dtype] * (magnitude(value) + radius) + underflow(dtype)
        radius = np.where(exact, radius, radius + rounding)
    return settle(value, radius, dtype)


def _floored_radius(op: str, value: Array, a: Bounded, b: Bounded, dtype: str) -> Any:
    """Return the error bound of `//` or `%` on floats. Both jump where the quotient passes a whole number."""
    quotient = np.asarray(a.value / b.value)
    radius = _propagated("div", quotient, a, b, dtype) + _ROUNDINGS["div"] * UNIT[dtype] * np.abs(quotient)
    radius = np.where(_is_exact(op, quotient, (a, b), dtype), 0, radius)
    jump = _monotonic_radius(np.floor, np.floor_divide(a.value, b.value), Bounded(quotient, radius))
    if op == "mod":
        rounding = 4 * UNIT[dtype] * (np.abs(a.value) + np.abs(b.value))
        jump = jump * np.abs(b.value) + a.error + (np.abs(quotient) + 1 + jump) * b.error + rounding
    return np.where(np.isfinite(value) & np.isfinite(b.value), jump, np.inf)


def _is_uncertain(op: str, operands: tuple[Bounded, ...]) -> Any:
    """Return a mask of where the operands' errors could flip a comparison or a logical operation."""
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
    """Attach an error bound to `value`, the result of `op`, for its rounding and its operands' errors."""
    if op in ("neg", "abs"):
        return settle(value, operands[0].error, dtype)
    if not is_float(dtype) and all(operand.radius is None for operand in operands):
        return Bounded(value)
    if op in BUILTINS:
        return _bound_function(BUILTINS[op], value, operands, dtype)
    if dtype == BOOL:
        return settle(value, _is_uncertain(op, operands), dtype)
    if not is_float(dtype) or op in ("min", "max"):
        return settle(value, _propagated(op, value, operands[0], operands[1], dtype), dtype)
    if op in ("floordiv", "mod"):
        return settle(value, _floored_radius(op, value, operands[0], operands[1], dtype), dtype)
    radius = _propagated(op, value, operands[0], operands[1], dtype)
    exact = _is_exact(op, value, operands, dtype)
    # A sum is measured by its terms, so that a kernel may add a bias at any point of a reduction.
    size = sum(magnitude(operand.value) for operand in operands) if op in ("add", "sub") else magnitude(value)
    rounding = _ROUNDINGS[op] * UNIT[dtype] * (size + radius) + underflow(dtype)
    return settle(value, np.where(exact, radius, radius + rounding), dtype)


def underflow(dtype: str) -> float:
    """Return the absolute error that flushing subnormals to zero can add to one operation."""
    return 4 * float(np.finfo(dtype).smallest_normal)


def bound_cast(value: Array, x: Bounded, dtype: str) -> Bounded:
    if x.radius is None:
        return Bounded(value)
    if x.value.dtype.kind != "f" and not is_float(dtype):
        return settle(value, x.radius, dtype)
    radius = np.where(x.radius > 0, _monotonic_radius(partial(convert, dtype=dtype), value, x), 0)
    return settle(value, radius, "float64" if is_float(dtype) else dtype)


def bound_choice(value: Array, test: Bounded, a: Bounded, b: Bounded, dtype: str) -> Bounded:
    if test.radius is None and a.radius is None and b.radius is None:
        return Bounded(value)
    radius = np.where(test.value, a.error, b.error)
    if test.radius is not None:
        either = _distance(a.value, b.value) + np.maximum(a.error, b.error)
        radius = np.where(test.radius > 0, either if is_float(dtype) else np.maximum(either, 1), radius)
    return settle(value, radius, dtype)
