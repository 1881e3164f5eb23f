"""Arithmetic on affine forms, and interval analysis of integer expressions.

An affine form (an `Index`) is `sum(term * coefficient) + offset`. A term is a variable, or an `Atom` that
wraps a non-affine expression such as `i // 3`. Terms are sorted and no coefficient is zero, so equal forms
compare equal. Division uses the variables' ranges to avoid atoms: with `0 <= i1 < 8`,

    (8 * i0 + i1) // 8    ->    i0                    (8 * i0 + i1) % 8    ->    i1
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

from pipeline.base.dtypes import INDEX
from pipeline.base.expr import (
    Atom,
    Binary,
    Checked,
    Const,
    Expr,
    Index,
    Load,
    Select,
    Unary,
    Var,
    variables,
    walk,
)
from pipeline.base.functions import BUILTINS
from pipeline.base.notation import format_expr

Term = str | Atom
Interval = tuple[int, int]  # both ends included
Ranges = Mapping[Term, Interval]

ZERO = Index((), 0)
_UNBOUNDED = (-(1 << 63), (1 << 63) - 1)
_SAFE_MAGNITUDE = 1 << 62  # The difference of two smaller values cannot overflow.


def constant(value: int) -> Index:
    return Index((), value)


def variable(term: Term) -> Index:
    return Index(((term, 1),), 0)


@functools.lru_cache(maxsize=4096)  # A stencil's clamped indices recur in every stage and every pass.
def opaque(expr: Expr) -> Index:
    """Wrap an integer expression that has no affine form as a single term."""
    key, has_load = format_expr(expr), False
    for node in walk(expr):
        has_load |= isinstance(node, Load)
        if isinstance(node, Const) and node.dtype != INDEX:  # The text does not show a constant's type.
            key += f" {node.dtype}"
    return variable(Atom(key, expr, frozenset(variables(expr)), has_load))


def combine(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """Return the affine form `sum(index * weight for index, weight in parts) + offset`."""
    total: dict[Term, int] = {}
    for index, weight in parts:
        offset += index.offset * weight
        for term, coefficient in index.terms:
            total[term] = total.get(term, 0) + coefficient * weight
    for term in total:
        if not isinstance(term, str) and (rejoined := _rejoin(term, total)):
            return combine(rejoined, offset)
    terms = [item for item in total.items() if item[1]]
    if len(terms) > 1:
        terms.sort(key=lambda item: str(item[0]))
    return Index(tuple(terms), offset)


def _rejoin(atom: Atom, total: dict[Term, int]) -> list[tuple[Index, int]] | None:
    """Rewrite `(x // c) * c + x % c` to `x` within the sum `total`, where `atom` is the term `x % c`.

    Return the new sum as parts for `combine`, or None if the pattern is absent. The rewrite gives a fused
    loop a single stride in a dense buffer.
    """
    parts = division(atom)
    if not parts or parts[0] != "mod" or not total[atom]:
        return None
    _, dividend, divisor = parts
    for other, weight in total.items():
        if weight == total[atom] * divisor and division(other) == ("floordiv", dividend, divisor):
            rest = [(variable(term), value) for term, value in total.items() if term not in (atom, other)]
            return [*rest, (dividend, total[atom])]
    return None


def add(a: Index, b: Index, weight: int = 1) -> Index:
    """Return `a + b * weight`."""
    return combine(((a, 1), (b, weight))) if b.terms else shift(a, b.offset * weight)


def shift(index: Index, offset: int) -> Index:
    return Index(index.terms, index.offset + offset)


def scale(index: Index, weight: int) -> Index:
    if not weight:
        return ZERO
    return Index(tuple((term, value * weight) for term, value in index.terms), index.offset * weight)


def flatten(indices: Iterable[Index], strides: Iterable[int]) -> Index:
    """Return the offset of an element in a buffer with these strides."""
    return combine(zip(indices, strides, strict=True))


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def division(term: Term) -> tuple[str, Index, int] | None:
    """Return the operation, dividend and divisor of a term `x // c` or `x % c` with a positive `c`."""
    if isinstance(term, Atom):
        match term.expr:
            case Binary("floordiv" | "mod" as op, Index() as dividend, Const(int(divisor))) if divisor > 0:
                return op, dividend, divisor
    return None


def mentions(term: Term, names: frozenset[str] | set[str]) -> bool:
    return term in names if isinstance(term, str) else not term.variables.isdisjoint(names)


def partition(index: Index, names: frozenset[str] | set[str]) -> tuple[Index, Index]:
    """Split an index in two: the terms that mention any of the named variables, and the rest.

    With the names `{"i"}`, `4 * i + j + 1` gives `4 * i` and `j + 1`.
    """
    inside = tuple(item for item in index.terms if mentions(item[0], names))
    outside = tuple(item for item in index.terms if not mentions(item[0], names))
    return Index(inside, 0), Index(outside, index.offset)


def stride(index: Index, name: str) -> int | None:
    """Return how much the index grows when the variable grows by one, or None if that varies."""
    found = 0
    for term, coefficient in index.terms:
        if term == name:
            found = coefficient
        elif not isinstance(term, str) and name in term.variables:
            return None
    return found


def reads_data(index: Index) -> bool:
    """Return whether the index depends on a value that is loaded from a tensor."""
    return any(not isinstance(term, str) and term.reads_data for term, _ in index.terms)


def may_wrap(index: Index, ranges: Ranges) -> bool:
    """Return whether the index may reach 2**62 in magnitude, so that a difference could overflow."""
    low, high = bounds(index, ranges)
    return low <= -_SAFE_MAGNITUDE or high >= _SAFE_MAGNITUDE


def divide(index: Index, divisor: int, ranges: Ranges) -> tuple[Index, Index]:
    """Return the floored quotient and the remainder of a division by a positive constant."""
    if reads_data(index):  # Such a sum may overflow, so it cannot be divided term by term.
        return _quotient_and_remainder(index, divisor)
    whole = Index(
        tuple((t, c // divisor) for t, c in index.terms if c % divisor == 0), index.offset // divisor
    )
    rest = Index(tuple((t, c) for t, c in index.terms if c % divisor), index.offset % divisor)
    low, high = bounds(rest, ranges)
    if low // divisor == high // divisor:
        return shift(whole, low // divisor), shift(rest, -(low // divisor) * divisor)
    # (x * f + y) // (f * g) is x // g where 0 <= y < f.
    factors = {abs(c) for _, c in rest.terms if divisor % c == 0}
    factors.add(math.gcd(divisor, *(c for _, c in rest.terms)))
    for factor in sorted(factors - {1}, reverse=True):
        small = Index(tuple((t, c) for t, c in rest.terms if c % factor), rest.offset % factor)
        low, high = bounds(small, ranges)
        if low >= 0 and high < factor:
            large = Index(
                tuple((t, c // factor) for t, c in rest.terms if c % factor == 0), rest.offset // factor
            )
            quotient, remainder = divide(large, divisor // factor, ranges)
            return add(whole, quotient), add(small, remainder, factor)
    quotient, remainder = _quotient_and_remainder(rest, divisor)
    return add(whole, quotient), remainder


def _quotient_and_remainder(index: Index, divisor: int) -> tuple[Index, Index]:
    by = Const(divisor, INDEX)
    return opaque(Binary("floordiv", index, by, INDEX)), opaque(Binary("mod", index, by, INDEX))


def bounds(expr: Expr, ranges: Ranges) -> Interval:
    """Return an interval that holds every value of an integer expression.

    `ranges` gives the interval of each variable, and may also give intervals for non-affine terms.
    """
    if isinstance(expr, Index):
        low = high = expr.offset
        for term, coefficient in expr.terms:
            known = ranges.get(term)
            if known is None:
                known = _UNBOUNDED if isinstance(term, str) else bounds(term.expr, ranges)
            least, greatest = known if coefficient > 0 else known[::-1]
            low += coefficient * least
            high += coefficient * greatest
    else:
        low, high = _bounds_of_node(expr, ranges) if expr.dtype == INDEX else _UNBOUNDED
    return (low, high) if _UNBOUNDED[0] <= low and high <= _UNBOUNDED[1] else _UNBOUNDED


def _bounds_of_node(expr: Expr, ranges: Ranges) -> Interval:
    match expr:
        case Const(value):
            return int(value), int(value)
        case Var(name):
            return ranges.get(name, _UNBOUNDED)
        case Checked(_, extent):
            return 0, extent - 1
        case Select(_, a, b):
            (a_low, a_high), (b_low, b_high) = bounds(a, ranges), bounds(b, ranges)
            return min(a_low, b_low), max(a_high, b_high)
        case Unary("neg" | "abs" as op, a):
            return bounds_of_unary(op, bounds(a, ranges))
        case Binary(op, a, b):
            return bounds_of_binary(op, bounds(a, ranges), bounds(b, ranges))
    return _UNBOUNDED


def bounds_of_unary(op: str, a: Interval) -> Interval:
    """Return an interval that holds `-x` or `abs(x)` for each `x` in `a`, ignoring overflow."""
    low, high = a
    return (-high, -low) if op == "neg" else (max(0, low, -high), max(-low, high))


def bounds_of_binary(op: str, a: Interval, b: Interval) -> Interval:
    """Return an interval that holds `x op y` for each `x` in `a` and `y` in `b`, ignoring overflow."""
    match op:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "mul":
            corners = [x * y for x in a for y in b]
        case "floordiv" if b[0] > 0 or b[1] < 0:
            corners = [x // y for x in a for y in b]
        case "floordiv":
            corners = [a[0], a[1], -a[0], -a[1], 0]
        case "mod" if b[0] == b[1] > 0 and a[0] // b[0] == a[1] // b[0]:
            return a[0] % b[0], a[1] % b[0]
        case "mod":
            return min(0, b[0] + 1), max(0, b[1] - 1)
        case _ if op in BUILTINS and (interval := BUILTINS[op].interval):
            return interval(a, b) or _UNBOUNDED
        case _:
            return _UNBOUNDED
    return min(corners), max(corners)
