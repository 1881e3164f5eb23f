"""Dimensions that may depend on a graph's run-time sizes.

A `Dim` is an `int` or a `SymbolicDim`: a polynomial with integer coefficients whose factors are sizes, floor
divisions, minima and maxima. Arithmetic keeps the polynomial in one canonical form and returns an `int`
whenever no size remains, so `==` means "equal at every size" as far as polynomial algebra can tell.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from math import gcd, prod
from typing import Any

from pipeline.language.builder import Printed
from pipeline.language.operator import Size as Size
from pipeline.runtime.formula import Formula

_OPERATIONS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "min": min, "max": max}


@dataclass(frozen=True)
class _Opaque:
    """A non-polynomial factor of a dimension: a floor division by a positive divisor, a min or a max."""

    operation: str
    a: Dim
    b: Dim

    @cached_property
    def name(self) -> str:
        if self.operation == "//":
            return f"({_operand(self.a)} // {_operand(self.b)})"
        return f"{self.operation}({self.a}, {self.b})"


_Factor = Size | _Opaque
_Monomial = tuple[_Factor, ...]


def _on_dims(method: Callable[[Any, Dim], Dim]) -> Callable[[Any, Dim], Dim]:
    """Wrap an arithmetic method so that it returns NotImplemented for an operand that is not a dimension.

    Python then tries the operand's reflected method, such as that of a builder's `Term`.
    """
    return lambda self, other: method(self, other) if isinstance(other, Dim) else NotImplemented


@dataclass(frozen=True, repr=False)
class SymbolicDim(Printed):
    """A dimension that depends on run-time sizes. It is made by `symbol` and by arithmetic.

    `str` gives its expression in the operator language.
    """

    terms: tuple[tuple[_Monomial, int], ...]

    @_on_dims
    def __add__(self, other: Dim) -> Dim:
        return _polynomial([*self.terms, *_terms(other)])

    @_on_dims
    def __mul__(self, other: Dim) -> Dim:
        return _polynomial((a + b, m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    @_on_dims
    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    @_on_dims
    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    @_on_dims
    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            scale = [] if monomial and abs(coefficient) == 1 else [str(abs(coefficient))]
            text += " - " if coefficient < 0 else " + "
            text += " * ".join([*scale, *(factor.name for factor in monomial)])
        return text[3:] if text.startswith(" + ") else f"-{text[3:]}"


Dim = int | SymbolicDim
Shape = tuple[Dim, ...]


def symbol(size: Size) -> Dim:
    """Return a run-time size as a symbolic dimension, or as an `int` if its range has only one value."""
    return size.low if size.low == size.high else SymbolicDim((((size,), 1),))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def sizes_in(dims: Iterable[Dim]) -> set[Size]:
    found: set[Size] = set()
    for factor in (factor for dim in dims for monomial, _ in _terms(dim) for factor in monomial):
        found |= {factor} if isinstance(factor, Size) else sizes_in((factor.a, factor.b))
    return found


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    def value(factor: _Factor) -> int:
        if isinstance(factor, Size):
            return sizes[factor.name]
        return _OPERATIONS[factor.operation](evaluate(factor.a, sizes), evaluate(factor.b, sizes))

    return sum(coefficient * prod(map(value, monomial)) for monomial, coefficient in _terms(dim))


def as_formula(dim: Dim) -> Formula:
    """Convert a dimension to the nested tuples that the runtime evaluates, such as `("+", "M", 1)`."""

    def factor(each: _Factor) -> Formula:
        return (
            each.name if isinstance(each, Size) else (each.operation, as_formula(each.a), as_formula(each.b))
        )

    def term(monomial: _Monomial, coefficient: int) -> Formula:
        scale: list[Formula] = [] if monomial and coefficient == 1 else [coefficient]
        return reduce(lambda a, b: ("*", a, b), [*scale, *map(factor, monomial)])

    return reduce(lambda a, b: ("+", a, b), [term(*each) for each in _terms(dim)])


def bounds(dim: Dim) -> tuple[int, int]:
    """Return an interval that holds every value of the dimension."""
    low = high = 0
    for monomial, coefficient in _terms(dim):
        term = (coefficient, coefficient)
        for factor in monomial:
            term = _combine(operator.mul, term, _factor_bounds(factor))
        low, high = low + term[0], high + term[1]
    return low, high


def at_most(a: Dim, b: Dim) -> bool:
    """Return whether `a <= b` can be proved for all sizes. False means "unknown" as well as "no"."""
    gap = b - a
    if bounds(gap)[0] >= 0:
        return True
    for monomial, coefficient in _terms(gap):
        match monomial:
            case (_Opaque("min" | "max" as operation, x, y),):
                rest = gap - _polynomial([(monomial, coefficient)])
                holds = any if (operation == "max") == (coefficient > 0) else all
                return holds(at_most(0, rest + coefficient * operand) for operand in (x, y))
    return False


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else _opaque("min", *sorted((a, b), key=str))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return b
    return a if at_most(b, a) else _opaque("max", *sorted((a, b), key=str))


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """Return the polynomial `q` for which `q * b == a`, or None if there is none."""
    if b == 0:
        return None
    divisor, scale = _terms(b)[0]
    quotient: Dim = 0
    while a != 0:  # This is long division, and the terms are sorted with the leading one first.
        monomial, coefficient = _terms(a)[0]
        if coefficient % scale or not Counter(divisor) <= Counter(monomial):
            return None
        rest = tuple((Counter(monomial) - Counter(divisor)).elements())
        step = _polynomial([(rest, coefficient // scale)])
        quotient, a = quotient + step, a - step * b
    return quotient


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if at_most(b, -1):
        return -a // -b
    if not at_most(1, b):
        raise ZeroDivisionError(f"The divisor {b} may be zero.")
    whole: Dim = 0
    if isinstance(b, int):
        whole = _polynomial((monomial, coefficient // b) for monomial, coefficient in _terms(a))
        a = a - whole * b
        common = gcd(b, *(coefficient for monomial, coefficient in _terms(a) if monomial))
        a, b = (
            _polynomial((monomial, coefficient // common) for monomial, coefficient in _terms(a)),
            b // common,
        )
        for term in _terms(a):
            match term:
                case (
                    (_Opaque("//", inner, int(divisor)),),
                    1,
                ):  # (x // m + y) // n is (x + m * y) // (m * n).
                    return whole + (inner + (a - _polynomial([term])) * divisor) // (divisor * b)
    low, high = _combine(operator.floordiv, bounds(a), bounds(b))
    return whole + (low if low == high else _opaque("//", a, b))


def _opaque(operation: str, a: Dim, b: Dim) -> Dim:
    return SymbolicDim((((_Opaque(operation, a, b),), 1),))


def _terms(dim: Dim) -> tuple[tuple[_Monomial, int], ...]:
    return dim.terms if isinstance(dim, SymbolicDim) else (((), dim),)


def _polynomial(terms: Iterable[tuple[_Monomial, int]]) -> Dim:
    """Build a dimension from (monomial, coefficient) pairs, with like terms collected and sorted.

    The order is graded lexicographic. If no size remains, the result is an `int`.
    """
    collected: Counter[_Monomial] = Counter()
    for monomial, coefficient in terms:
        collected[tuple(sorted(monomial, key=lambda factor: factor.name))] += coefficient
    kept = [term for term in collected.items() if term[1]]
    kept.sort(key=lambda term: (-len(term[0]), [factor.name for factor in term[0]]))
    return SymbolicDim(tuple(kept)) if kept and kept[0][0] else collected[()]


def _factor_bounds(factor: _Factor) -> tuple[int, int]:
    if isinstance(factor, Size):
        return factor.low, factor.high
    return _combine(_OPERATIONS[factor.operation], bounds(factor.a), bounds(factor.b))


def _combine(operation: Callable[[int, int], int], a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    corners = [operation(x, y) for x in a for y in b]
    return min(corners), max(corners)


def _operand(dim: Dim) -> str:
    return str(dim) if str(dim).isidentifier() or str(dim).isdigit() else f"({dim})"
