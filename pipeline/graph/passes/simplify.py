"""Simplifies a tensor's expression after a substitution. No rule here changes a value."""

from collections.abc import Sequence

from pipeline.base.dtypes import BOOL, HALVES, is_float
from pipeline.base.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    Binary,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    map_operands,
)
from pipeline.graph.dims import Shape
from pipeline.graph.passes.indices import Linear, is_index, is_nonnegative, linear, position_of
from pipeline.language.arithmetic import Typed, as_expr, cast_number
from pipeline.lowering.ir.simplify import logical


def at_point(expr: Expr, point: Sequence[Expr]) -> Expr:
    """Return the expression with each axis replaced by its entry in `point`."""
    position = position_of(expr)
    return map_operands(expr, lambda x: at_point(x, point)) if position is None else point[position]


def simplify(expr: Expr, extents: Shape) -> Expr:
    if position_of(expr) is not None:
        return expr
    if is_index(expr):
        return linear(expr, extents).expr()
    expr = map_operands(expr, lambda operand: simplify(operand, extents))
    match expr:
        case Binary(op, a, b) if op in COMPARISONS and is_index(a) and is_index(b):
            return _decided(op, linear(b, extents).plus(linear(a, extents), -1), extents) or expr
        case Binary("and" | "or" as op, a, b):
            return logical(op, a, b)
        case Unary("not", Const(value)):
            return FALSE if value else TRUE
        case Select(Const(value), a, b):
            return a if value else b
        case Binary("mul" | "div", a, Const(1)) | Binary("mul", Const(1), a):
            return a
        case Binary("add" | "sub", a, Const(0)) if not is_float(expr.dtype):
            return a
        case Cast(a, dtype):
            return convert(a, dtype)
    return expr


def _decided(op: str, gap: Linear, extents: Shape) -> Expr | None:
    """Fold the comparison `0 op gap` to true or false, or return None if the extents do not decide it."""
    opposite, one = Linear({}).plus(gap, -1), Linear({}, 1)
    positive, negative = (is_nonnegative(side.plus(one, -1), extents) for side in (gap, opposite))
    zero = gap == Linear({})
    holds, fails = {
        "lt": (positive, is_nonnegative(opposite, extents)),
        "le": (is_nonnegative(gap, extents), negative),
        "eq": (zero, positive or negative),
        "ne": (positive or negative, zero),
    }[op]
    return TRUE if holds else FALSE if fails else None


def convert(expr: Expr, dtype: str) -> Expr:
    """Cast an expression to `dtype`, folding the cast of a constant and dropping a redundant one."""
    if expr.dtype == dtype:
        return expr
    match expr:
        case Const(value, source):
            return literal(cast_number(value, source), dtype)
        case Cast(a, "float32") if a.dtype == dtype and dtype in HALVES:
            return a
        case Select(condition, Const(1), Const(0)) if dtype == BOOL:
            return condition
        case _ if expr.dtype == BOOL and dtype not in HALVES:
            return as_expr(Typed(expr, BOOL), dtype)
    return Cast(expr, dtype)


def literal(value: int | float, dtype: str) -> Const:
    number = cast_number(value, dtype)
    if dtype == BOOL:
        return TRUE if number else FALSE
    written = as_expr(number, dtype)  # The parser's spelling makes equal literals compare equal.
    assert isinstance(written, Const)
    return Const(written.value, dtype)
