"""Bring an expression to the normal form that every pass expects.

Integer arithmetic on loop variables becomes an affine `Index`, and a comparison of indices becomes a
`Constraint`. Whatever the ranges of the loops decide is folded. With `i = 8 * i0 + i1` and `0 <= i1 < 8`:

    X[i // 8] if i % 8 < 8 and i < 20 else 0    ->    X[i0] if 8 * i0 + i1 < 20 else 0

Floating-point arithmetic is never rearranged.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.affine import Ranges, Term
from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    Binary,
    Checked,
    Const,
    Constraint,
    Expr,
    Index,
    Load,
    Select,
    Unary,
    Var,
    loads,
    map_operands,
)


@dataclass(frozen=True)
class Simplifier:
    """Simplifies expressions, replacing the variables in `values` and passing each load to `on_load`."""

    values: Mapping[str, Index]
    ranges: Ranges
    on_load: Callable[[Load], Expr] | None = None
    atoms: Mapping[Term, Index] | None = None  # replacements for whole terms, such as `f // N`

    def __call__(self, expr: Expr) -> Expr:
        match expr:
            case Const():
                return expr
            case Var() | Index():
                return _as_value(self.index(expr))
            case Load():
                load = Load(expr.tensor, tuple(map(self.index, expr.indices)), expr.dtype)
                return self.on_load(load) if self.on_load else load
            case Constraint():
                return constraint(self.index(expr.index), self.ranges, expr.equality)
            case Binary("and" | "or"):
                return logical(expr.op, self(expr.a), self(expr.b))
            case Binary():
                return self._binary(expr.op, self(expr.a), self(expr.b), expr.dtype)
            case Unary("not"):
                return negate(self(expr.a))
            case Select():
                condition = self(expr.condition)
                if isinstance(condition, Const):
                    return self(expr.a if condition.value else expr.b)
                return _as_term(Select(condition, self(expr.a), self(expr.b), expr.dtype))
        result = map_operands(expr, self)
        if isinstance(result, Unary) and result.op in ("neg", "abs") and (operand := _as_index(result.a)):
            low, high = affine.bounds(operand, self.ranges)
            if result.op == "neg" or low >= 0 or high <= 0:
                return _as_value(affine.scale(operand, 1 if result.op == "abs" and low >= 0 else -1))
        return affine.opaque(result) if isinstance(result, Checked) else _as_term(result)

    def index(self, expr: Expr) -> Index:
        """Simplify an integer expression to an affine form. Its non-affine parts become opaque terms."""
        if isinstance(expr, Var):
            return self.values.get(expr.name) or affine.variable(expr.name)
        if not isinstance(expr, Index):
            result = self(expr)
            return _as_index(result) or affine.opaque(result)
        if all(isinstance(term, str) and term not in self.values for term, _ in expr.terms):
            return expr
        return affine.combine(((self._term(term), weight) for term, weight in expr.terms), expr.offset)

    def _term(self, term: Term) -> Index:
        if self.atoms and term in self.atoms:
            return self.atoms[term]
        return self.index(Var(term) if isinstance(term, str) else term.expr)

    def _binary(self, op: str, a: Expr, b: Expr, dtype: str) -> Expr:
        x, y = _as_index(a), _as_index(b)
        # Arithmetic on values from a tensor may overflow, so it is not rearranged.
        if x is None or y is None or affine.reads_data(x) or affine.reads_data(y):
            return _as_term(Binary(op, a, b, dtype))
        if op in ("add", "sub"):
            return _as_value(affine.add(x, y, 1 if op == "add" else -1))
        if op == "mul" and not (x.terms and y.terms):
            return _as_value(affine.scale(x, y.offset) if x.terms else affine.scale(y, x.offset))
        # The rules above hold modulo 2**64. Those below do not, and an inlined stage's values may be large.
        if affine.may_wrap(x, self.ranges) or affine.may_wrap(y, self.ranges):
            return _as_term(Binary(op, a, b, dtype))
        if op in COMPARISONS:
            difference = affine.shift(affine.add(y, x, -1), -1 if op == "lt" else 0)
            condition = constraint(difference, self.ranges, op in ("eq", "ne"))
            return negate(condition) if op == "ne" else condition
        if op in ("floordiv", "mod") and not y.terms and y.offset > 0:
            quotient, remainder = affine.divide(x, y.offset, self.ranges)
            return _as_value(remainder if op == "mod" else quotient)
        if op in ("floordiv", "mod") and affine.bounds(y, {})[0] < 1 <= affine.bounds(y, self.ranges)[0]:
            # This form shows that the division cannot fault, even to code that has no ranges.
            b = affine.opaque(Binary("max", y, Const(1, INDEX), INDEX))
        if op in ("min", "max"):
            low, high = affine.bounds(affine.add(x, y, -1), self.ranges)
            if low >= 0 or high <= 0:
                return a if (low >= 0) == (op == "max") else b
        return _as_term(Binary(op, a, b, dtype))


def _as_index(expr: Expr) -> Index | None:
    if isinstance(expr, Const) and expr.dtype == INDEX:
        return affine.constant(int(expr.value))
    return expr if isinstance(expr, Index) else None


def _as_value(index: Index) -> Expr:
    return index if index.terms else Const(index.offset, INDEX)


def _as_term(expr: Expr) -> Expr:
    """Wrap non-affine arithmetic on indices as one term, so that a sum that contains it stays affine."""
    return affine.opaque(expr) if expr.dtype == INDEX and not loads(expr) else expr


def constraint(index: Index, ranges: Ranges, equality: bool = False) -> Expr:
    """Return the simplified condition `index >= 0`, or with `equality`, `index == 0`.

    The result is a constant if the variables' `ranges` decide it.
    """
    low, high = affine.bounds(index, ranges)
    if high < 0 or (equality and low > 0):
        return FALSE
    if low >= 0 and (not equality or high == 0):
        return TRUE
    factor = math.gcd(*(weight for _, weight in index.terms))
    if factor > 1:
        if equality and index.offset % factor:
            return FALSE
        index = Index(tuple((term, weight // factor) for term, weight in index.terms), index.offset // factor)
    return Constraint(index, equality)


def combined(op: str, a: Index, b: Index, ranges: Ranges) -> Index:
    """Return the simplified affine form of `a op b`, for an `op` such as "mul", "min" or "floordiv"."""
    return Simplifier({}, ranges).index(Binary(op, a, b, INDEX))


def below(index: Index, extent: int | Index, ranges: Ranges) -> Expr:
    """Return the condition `index < extent`."""
    end = affine.constant(extent) if isinstance(extent, int) else extent
    return constraint(affine.shift(affine.add(end, index, -1), -1), ranges)


def within(index: Index, extent: int | Index, ranges: Ranges, upper: bool = True) -> list[Expr]:
    """Return the guards for `0 <= index < extent`, leaving out those that the variables' `ranges` prove.

    If `upper` is false, only `0 <= index` is considered.
    """
    guards = constraint(index, ranges), below(index, extent, ranges) if upper else TRUE
    return [guard for guard in guards if guard != TRUE]


def inside(indices: Sequence[Index], extents: Sequence[Index], ranges: Ranges) -> list[Expr]:
    """Return the guards that keep `indices` within `extents`, leaving out those that `ranges` proves."""
    return [guard for pair in zip(indices, extents, strict=True) for guard in within(*pair, ranges)]


def actual_extents(shape: Sequence[int], limits: Sequence[Expr | None], ranges: Ranges) -> tuple[Index, ...]:
    simplify = Simplifier({}, ranges)
    pairs = zip(shape, limits, strict=True)
    return tuple(simplify.index(limit) if limit else affine.constant(extent) for extent, limit in pairs)


def negate(condition: Expr) -> Expr:
    """Return the opposite condition, with the negation pushed inward where possible."""
    match condition:
        case Const(value):
            return FALSE if value else TRUE
        case Constraint(index, False):
            return Constraint(affine.shift(affine.scale(index, -1), -1))
        case Unary("not", inner):
            return inner
        case Binary("and" | "or" as op, a, b):
            return logical("or" if op == "and" else "and", negate(a), negate(b))
    return Unary("not", condition, BOOL)


def logical(op: str, a: Expr, b: Expr) -> Expr:
    """Return `a and b` or `a or b`, folded if either is a constant."""
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Const):
            return other if bool(one.value) == (op == "and") else one
    return Binary(op, a, b, BOOL)
