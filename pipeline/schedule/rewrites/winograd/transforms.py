"""The three linear transforms of Winograd's algorithm F(m, 3), which gives m outputs of a 3-tap filter.

A convolution is a product of polynomials. The algorithm evaluates the data and the filter at m + 2 points,
multiplies those values in pairs, and interpolates the outputs from the products:

    outputs = output @ ((weights @ filter) * (data @ inputs))

The points are 0, infinity, and pairs of opposite signs. The two rows of a pair differ only in the signs of
their odd terms, so they share nearly all their arithmetic.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce

from numpy.polynomial.polynomial import polyfromroots, polyval

from pipeline.base.expr import Binary, Const, Expr
from pipeline.language.linear.forms import selected

TAPS = 3
# The positive points for each tile size. For F(4, 3), these have half the error of the usual 1 and 2.
POINTS = {2: (1.0,), 4: (math.sqrt(0.5), math.sqrt(2))}

Row = tuple[float, ...]
Element = Callable[[int], Expr]  # gives one element of the vector that is transformed


@dataclass(frozen=True)
class Matrices:
    data: tuple[Row, ...]
    weights: tuple[Row, ...]
    output: tuple[Row, ...]


@cache
def matrices(size: int) -> Matrices:
    """Return the matrices of F(size, 3). The points are ordered as 0, each pair, and infinity."""
    points = [0.0, *(sign * point for point in POINTS[size] for sign in (1, -1))]
    others = [polyfromroots([other for other in points if other != point]) for point in points]
    data: list[Iterable[float]] = [*([*row, 0] for row in others), list(polyfromroots(points))]
    weights: list[Iterable[float]] = [
        [x**tap / polyval(x, row) for tap in range(TAPS)] for x, row in zip(points, others, strict=True)
    ]
    weights.append([0, 0, 1])
    output = [[*(point**power for point in points), power == size - 1] for power in range(size)]
    return Matrices(_rounded(data), _rounded(weights), _rounded(output))


def _rounded(matrix: Sequence[Iterable[float]]) -> tuple[Row, ...]:
    """Round away the noise of computing a matrix, so that its zeros and ones are exact."""
    return tuple(tuple(round(float(x), 14) for x in row) for row in matrix)


def evaluated(matrix: Sequence[Row], index: Expr, element: Element) -> Expr:
    """Return element `index` of the product of a data or weights matrix with a vector."""

    def row_value(row: Row) -> Expr:
        terms = [(weight, element(place)) for place, weight in enumerate(row)]
        even, odd = ([term for term in terms[parity::2] if term[0]] for parity in (0, 1))
        if not even or not odd:
            return _combination(even + odd)
        lead = odd[-1][0]  # Dividing by it leaves the same odd part in both rows of a pair.
        return _combination([(1, _combination(even)), (lead, _combination([(x / lead, e) for x, e in odd]))])

    return selected(index, [row_value(row) for row in matrix])


def interpolated(matrix: Sequence[Row], index: Expr, element: Element) -> Expr:
    """Return element `index` of the product of an output matrix with a vector."""

    def row_value(power: int, row: Row) -> Expr:
        last = len(row) - 1
        pairs = [
            (row[place], _combination([(1, element(place)), ((-1) ** power, element(place + 1))]))
            for place in range(1, last, 2)
        ]
        return _combination([*pairs, *((row[end], element(end)) for end in (0, last) if row[end])])

    return selected(index, [row_value(power, row) for power, row in enumerate(matrix)])


def _combination(terms: Sequence[tuple[float, Expr]]) -> Expr:
    """Return the sum of weighted terms, with no multiplication by 1 or -1."""

    def scaled(weight: float, term: Expr) -> Expr:
        return term if weight == 1 else Binary("mul", Const(float(weight), term.dtype), term, term.dtype)

    def add(total: Expr, pair: tuple[float, Expr]) -> Expr:
        weight, term = pair
        return Binary("sub" if weight < 0 else "add", total, scaled(abs(weight), term), term.dtype)

    first, *rest = sorted(terms, key=lambda pair: pair[0] != 1)
    return reduce(add, rest, scaled(*first))
