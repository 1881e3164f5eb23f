"""Simplifies and bounds integer expressions over run-time sizes and axes.

    simplified    (N + 2 - 3) // 1 + 1           ->   N
    upper_bound   i + 1 - max(0, i - 7), i < N   ->   min(N, 8)

Extents are stored in simplified form, so that two spellings of one extent usually compare equal.
"""

from collections.abc import Mapping
from functools import reduce

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import (
    Atom,
    Binary,
    Const,
    Expr,
    Index,
    Unary,
    Var,
    loads,
    map_operands,
    variables,
    walk,
)
from pipeline.language.folding import fold
from pipeline.language.reference.pointwise import Evaluator

_MOST_CHOICES = 6  # each `min` or `max` doubles the work of finding a bound


def simplified(expr: Expr) -> Expr:
    return _expression(linear(expr))


def linear(expr: Expr) -> Index:
    match expr:
        case Const(value):
            return affine.constant(int(value))
        case Var(name):
            return affine.variable(name)
        case Unary("neg", a):
            return affine.scale(linear(a), -1)
        case Binary("add" | "sub" as op, a, b):
            return affine.add(linear(a), linear(b), 1 if op == "add" else -1)
        case Binary("mul" | "floordiv" | "mod" | "min" | "max" as op, a, b):
            return _combined(op, linear(a), linear(b))
    if not variables(expr) and not loads(expr):
        return affine.constant(int(Evaluator({}, {}, bounded=False).unchecked(expr)))
    return affine.opaque(map_operands(expr, lambda part: simplified(part) if part.dtype == INDEX else part))


def _combined(op: str, x: Index, y: Index) -> Index:
    if op in ("floordiv", "mod") and y == affine.ZERO:
        return affine.ZERO  # The bounds check has proved that no such division is evaluated.
    if not x.terms and not y.terms:
        return affine.constant(int(fold(op, x.offset, y.offset)))
    if op == "mul" and not (x.terms and y.terms):
        return affine.scale(x, y.offset) if x.terms else affine.scale(y, x.offset)
    if op == "floordiv" and not y.terms and all(weight % y.offset == 0 for _, weight in x.terms):
        return Index(tuple((term, weight // y.offset) for term, weight in x.terms), x.offset // y.offset)
    if op in ("min", "max") and x.terms == y.terms:
        return Index(x.terms, int(fold(op, x.offset, y.offset)))
    return affine.opaque(Binary(op, _expression(x), _expression(y), INDEX))


def _expression(form: Index) -> Expr:
    """Convert an affine form to an ordinary expression tree, with added terms before subtracted ones."""
    parts: list[tuple[Expr, bool]] = []
    for term, weight in form.terms:
        factor = Var(term) if isinstance(term, str) else term.expr
        scaled = factor if abs(weight) == 1 else Binary("mul", factor, Const(abs(weight), INDEX), INDEX)
        parts.append((scaled, weight < 0))
    if not parts:
        return Const(form.offset, INDEX)
    if form.offset:
        parts.append((Const(abs(form.offset), INDEX), form.offset < 0))
    (first, negative), *rest = sorted(parts, key=lambda part: part[1])
    start = Unary("neg", first, INDEX) if negative else first
    return reduce(lambda total, part: Binary("sub" if part[1] else "add", total, part[0], INDEX), rest, start)


def upper_bound(expr: Expr, counts: Mapping[str, Expr], ranges: Ranges) -> Expr:
    """Return a symbolic upper bound on `expr` that does not mention the axes in `counts`.

    `counts` holds the number of values of each axis, and `ranges` the intervals of the axes and the sizes.
    """
    if sum(isinstance(node, Binary) and node.op in ("min", "max") for node in walk(expr)) > _MOST_CHOICES:
        return Const(affine.bounds(expr, ranges)[1], INDEX)
    return _expression(_upper(linear(expr), counts, ranges))


def lower_bound(expr: Expr, counts: Mapping[str, Expr], ranges: Ranges) -> Expr:
    return simplified(Unary("neg", upper_bound(Unary("neg", expr, INDEX), counts, ranges), INDEX))


def _upper(form: Index, counts: Mapping[str, Expr], ranges: Ranges) -> Index:
    for term, weight in form.terms:
        if isinstance(term, Atom) and term.variables & counts.keys():
            rest = affine.add(form, affine.variable(term), -weight)
            extreme = upper_bound if weight > 0 else lower_bound
            match term.expr:
                case Binary("min" | "max" as op, a, b):
                    x, y = (_upper(affine.add(rest, linear(arm), weight), counts, ranges) for arm in (a, b))
                    return _combined("max" if (op == "max") == (weight > 0) else "min", x, y)
                case Binary("floordiv" | "mul" as op, a, b) if _is_positive_size(b, counts, ranges):
                    value = _combined(op, linear(extreme(a, counts, ranges)), linear(b))
                case _:
                    low, high = affine.bounds(term.expr, ranges)
                    value = affine.constant(high if weight > 0 else low)
            return _upper(affine.add(rest, value, weight), counts, ranges)
    parts = []
    for term, weight in form.terms:
        if not isinstance(term, str) or term not in counts:
            parts.append((affine.variable(term), weight))
        elif weight > 0:
            parts.append((affine.shift(linear(counts[term]), -1), weight))
    return affine.combine(parts, form.offset)


def _is_positive_size(expr: Expr, counts: Mapping[str, Expr], ranges: Ranges) -> bool:
    return not variables(expr) & counts.keys() and affine.bounds(expr, ranges)[0] > 0
