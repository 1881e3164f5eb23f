"""Recognise quantised weights, however a formula spells them.

A weight is *quantised* if it is `(code - zero) * scale + bias`, where the *code* is an integer with at most
256 values, and the other three are the same throughout a block of the sum's terms:

    (float32(W[j, k // 2] % 16 if k % 2 == 0 else W[j, k // 2] // 16) - 8) * Scale[j, k // 32]

This weight has a code from 0 to 15 and the zero 8, and its scale is the same in each block of 32 terms.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.affine import Interval, Ranges
from pipeline.base.dtypes import INDEX, integer_range, is_float
from pipeline.base.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Index,
    Select,
    Unary,
    Var,
    loads,
    operands,
    variables,
)
from pipeline.language.symbolic import linear

_MOST_CODES = 256
_EXACT_INTEGERS = 256  # Every float type holds the integers up to this size exactly.
FLOAT = "float32"


@dataclass(frozen=True)
class Weight:
    """The value `(code - zero) * scale + bias`. An absent part is None, and all but `code` are `float32`."""

    code: Expr
    values: Interval  # of the code
    zero: Expr | None = None
    scale: Expr | None = None
    bias: Expr | None = None

    @property
    def fields(self) -> int:
        """How many codes a byte can hold."""
        span = self.values[1] - self.values[0]
        return 4 if span < 4 else 2 if span < 16 else 1

    def times(self, op: str, factor: Expr) -> "Weight":
        """Return the weight multiplied (`op` is "mul") or divided ("div") by `factor`."""
        factor = _as_float(factor)
        scale = (
            factor if op == "mul" and not self.scale else _binary(op, self.scale or Const(1.0, FLOAT), factor)
        )
        return replace(self, scale=scale, bias=self.bias and _binary(op, self.bias, factor))

    def plus(self, op: str, amount: Expr) -> "Weight":
        """Return the weight with `amount` added (`op` is "add") or subtracted ("sub")."""
        if self.scale:
            return replace(self, bias=_moved(self.bias, op, amount))
        return replace(self, zero=_moved(self.zero, "add" if op == "sub" else "sub", amount))


def match_weight(expr: Expr, ranges: Ranges, is_uniform: Callable[[Expr], bool]) -> Weight | None:
    """Take a quantised weight apart, or return None. `is_uniform` tests for values that a block shares."""

    def inner(operand: Expr) -> Weight | None:
        return match_weight(operand, ranges, is_uniform)

    found = None
    match expr:
        case Binary("add" | "sub" | "mul" | "div" as op, a, b) if not _may_wrap(expr, ranges):
            if op in ("add", "mul") and is_uniform(a):
                a, b = b, a
            if is_uniform(b) and (weight := inner(a)):
                found = weight.plus(op, b) if op in ("add", "sub") else weight.times(op, b)
            elif op == "sub" and is_uniform(a) and (weight := inner(b)):
                found = weight.times("mul", Const(-1.0, FLOAT)).plus("add", a)
        case Unary("neg", a) if is_float(expr.dtype) and (weight := inner(a)):
            found = weight.times("mul", Const(-1.0, FLOAT))
        case Cast(a, dtype) if is_float(
            dtype
        ):  # Rounding a weight changes it far less than the rewrite does.
            found = inner(a)
        case Cast(a) if not is_float(a.dtype) and not _may_wrap(expr, ranges):
            found = inner(a)
    if found or not (values := integer_values(expr, ranges)) or values[1] - values[0] >= _MOST_CODES:
        return found
    return Weight(expr, values) if loads(expr) else None


def integer_values(expr: Expr, ranges: Ranges) -> Interval | None:
    """Return an interval that holds the expression's values if they are all integers, or else None."""
    values = _unwrapped_values(expr, ranges)
    if is_float(expr.dtype):
        return values if values and max(-values[0], values[1]) <= _EXACT_INTEGERS else None
    return values if values and _fits(values, expr.dtype) else integer_range(expr.dtype)


def _unwrapped_values(expr: Expr, ranges: Ranges) -> Interval | None:
    """Bound the exact result of the expression's last operation, before it is wrapped or rounded."""
    if expr.dtype == INDEX and not loads(expr):
        return affine.bounds(expr, ranges)
    match expr:
        case Const(value) if float(value).is_integer():
            return int(value), int(value)
        case Cast(a):
            return integer_values(a, ranges)
        case Select(_, a, b) if (x := integer_values(a, ranges)) and (y := integer_values(b, ranges)):
            return min(x[0], y[0]), max(x[1], y[1])
        case Binary(op, a, b) if (x := integer_values(a, ranges)) and (y := integer_values(b, ranges)):
            return affine.bounds(Binary(op, Var("x"), Var("y"), INDEX), {"x": x, "y": y})
    return None


def _may_wrap(expr: Expr, ranges: Ranges) -> bool:
    if is_float(expr.dtype):
        return False
    return not ((values := _unwrapped_values(expr, ranges)) and _fits(values, expr.dtype))


def _fits(values: Interval, dtype: str) -> bool:
    least, greatest = integer_range(dtype)
    return least <= values[0] and values[1] <= greatest


def is_same_in_block(expr: Expr, axis: str, block: int) -> bool:
    """Return whether the expression depends on the axis only through `axis // block`."""
    if axis not in variables(expr):
        return True
    match expr:
        case Var():
            return False
        case Binary("floordiv", Binary("mod", a, Const(int(x))), Const() as divisor) if x % block == 0:
            return is_same_in_block(Binary("floordiv", a, divisor, a.dtype), axis, block)
        case Binary("floordiv", Binary("floordiv", a, Const(int(x))), Const(int(y))) if x > 0 and y > 0:
            return is_same_in_block(Binary("floordiv", a, Const(x * y, INDEX), INDEX), axis, block)
        case Binary("floordiv", a, Const(int(divisor))) if (
            not loads(a) and a.dtype == INDEX and divisor % block == 0
        ):
            # The dividend may be a flattened index, such as `4096 * j + k`.
            if _is_aligned_sum(a, axis, block):
                return True
    return all(is_same_in_block(operand, axis, block) for operand in operands(expr))


def _is_aligned_sum(index: Expr, axis: str, block: int) -> bool:
    """Return whether the index is the axis plus a multiple of `block` that does not depend on the axis."""
    form = linear(index)
    others = [(term, weight) for term, weight in form.terms if term != axis]
    rest = Index(tuple(others), form.offset)
    is_aligned = all(weight % block == 0 for weight in (form.offset, *(weight for _, weight in others)))
    return (axis, 1) in form.terms and is_aligned and axis not in variables(rest)


def _as_float(expr: Expr) -> Expr:
    if isinstance(expr, Const):
        return Const(float(expr.value), FLOAT)
    return expr if expr.dtype == FLOAT else Cast(expr, FLOAT)


def _binary(op: str, a: Expr, b: Expr) -> Expr:
    return Binary(op, a, b, FLOAT)


def _moved(value: Expr | None, op: str, amount: Expr) -> Expr | None:
    """Return `value + amount` or `value - amount`, where None stands for zero."""
    value, amount = value or Const(0.0, FLOAT), _as_float(amount)
    if isinstance(value, Const) and isinstance(amount, Const):
        total = value.value + amount.value if op == "add" else value.value - amount.value
        return Const(total, FLOAT) if total else None
    return amount if op == "add" and value == Const(0.0, FLOAT) else _binary(op, value, amount)
