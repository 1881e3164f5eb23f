"""Index arithmetic in which extents and strides may depend on run-time sizes.

An index is brought to a `Linear` form, whose coefficients are dimensions. The axes' extents then decide most
divisions, which is how two reshapes cancel. With `s` in `range(seq)`:

    X[(b * seq + s) // seq, (b * seq + s) % seq]    ->    X[b, s]

`base.affine` does the same for loop nests, where every coefficient is a number.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce

from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Binary, Const, Expr, Unary, Var, map_operands, operands, walk
from pipeline.graph.dims import Dim, Shape, at_most, exact_quotient, maximum, minimum


@dataclass(frozen=True)
class DimVar(Var):
    """A symbolic dimension in an expression. Its name is its text in the operator language."""

    dim: Dim = 0


def from_dim(dim: Dim) -> Expr:
    return Const(dim, INDEX) if isinstance(dim, int) else DimVar(f"({dim})", dim=dim)


@lru_cache(maxsize=64)
def axis(position: int) -> Var:
    """Return the index variable of a stage's axis, such as `#0`. Reduction axes are numbered last."""
    return Var(f"#{position}")


def position_of(expr: Expr) -> int | None:
    """Return n if the expression is just the index variable of axis n, and otherwise None."""
    return int(expr.name[1:]) if isinstance(expr, Var) and expr.name[0] == "#" else None


def axes_in(expr: Expr) -> set[int]:
    return {position for node in walk(expr) if (position := position_of(node)) is not None}


def is_index(expr: Expr) -> bool:
    """Return whether the expression is integer arithmetic on axes, sizes and numbers alone."""
    if expr.dtype != INDEX or not isinstance(expr, Const | Var | Binary | Unary):
        return False
    return all(map(is_index, operands(expr)))


def indices_in(expr: Expr) -> Iterator[Expr]:
    """Yield the largest parts of the expression that are index arithmetic."""
    if is_index(expr):
        yield expr
    else:
        for operand in operands(expr):
            yield from indices_in(operand)


def divisions_in(expr: Expr) -> list[Binary]:
    nodes = (node for node in walk(expr) if isinstance(node, Binary) and node.op in ("floordiv", "mod"))
    return [node for node in nodes if is_index(node) and axes_in(node.a)]


def arithmetic(op: str, a: Expr, b: Expr | Dim) -> Expr:
    return Binary(op, a, b if isinstance(b, Expr) else from_dim(b), INDEX)


@dataclass(frozen=True)
class Linear:
    """An index as `sum(term * coefficient) + offset`. A term is an axis or a non-linear expression."""

    terms: Mapping[Expr, Dim]
    offset: Dim = 0

    def plus(self, other: "Linear", weight: Dim = 1) -> "Linear":
        terms = dict(self.terms)
        for term, coefficient in other.terms.items():
            terms[term] = terms.get(term, 0) + coefficient * weight
        return Linear({t: c for t, c in terms.items() if c != 0}, self.offset + other.offset * weight)

    def expr(self) -> Expr:
        ordered = sorted(self.terms.items(), key=lambda item: (sorted(axes_in(item[0])), str(item[0])))
        parts = [term if weight == 1 else arithmetic("mul", term, weight) for term, weight in ordered]
        if self.offset != 0 or not parts:
            parts.append(from_dim(self.offset))
        return reduce(lambda a, b: arithmetic("add", a, b), parts)


_ZERO = Linear({})


@lru_cache(maxsize=1 << 14)
def linear(expr: Expr, extents: Shape) -> Linear:
    """Convert an index expression to `Linear` form, simplifying with the axes' `extents`."""
    match expr:
        case Const(value):
            return Linear({}, int(value))
        case DimVar():
            return Linear({}, expr.dim)
        case Unary("neg", a):
            return _ZERO.plus(linear(a, extents), -1)
        case Binary(op, a, b) if found := _binary(op, linear(a, extents), linear(b, extents), extents):
            return found
    return Linear({map_operands(expr, lambda operand: linear(operand, extents).expr()): 1})


def _binary(op: str, a: Linear, b: Linear, extents: Shape) -> Linear | None:
    if op in ("add", "sub"):
        return _rejoined(a.plus(b, 1 if op == "add" else -1), extents)
    if op == "mul" and not (a.terms and b.terms):
        return _ZERO.plus(a, b.offset) if a.terms else _ZERO.plus(b, a.offset)
    if op in ("floordiv", "mod") and not b.terms and at_most(1, b.offset):
        quotient, remainder = divide(a, b.offset, extents)
        return quotient if op == "floordiv" else remainder
    if op in ("min", "max"):
        if not a.terms and not b.terms:
            return Linear({}, (minimum if op == "min" else maximum)(a.offset, b.offset))
        for smaller, larger in ((a, b), (b, a)):
            if is_nonnegative(larger.plus(smaller, -1), extents):
                return smaller if op == "min" else larger
    return None


def divide(index: Linear, divisor: Dim, extents: Shape) -> tuple[Linear, Linear]:
    """Return `index // divisor` and `index % divisor`, simplified with the axes' `extents`.

    The divisor must be positive.
    """
    if not index.terms:
        return Linear({}, index.offset // divisor), Linear({}, index.offset % divisor)
    quotients = {term: exact_quotient(weight, divisor) for term, weight in index.terms.items()}
    static = isinstance(index.offset, int) and isinstance(divisor, int)
    shift = index.offset // divisor if static else exact_quotient(index.offset, divisor) or 0
    whole = Linear({term: weight for term, weight in quotients.items() if weight is not None}, shift)
    rest = index.plus(whole, -divisor)
    if _is_below(rest, divisor, extents):
        return whole, rest
    for factor in rest.terms.values():  # (x * f + y) // (f * g) is x // g where 0 <= y < f.
        smaller = exact_quotient(divisor, factor)
        if smaller is not None and at_most(1, factor) and factor != 1:
            high, low = divide(rest, factor, extents)
            if low.terms.keys() <= rest.terms.keys():
                quotient, remainder = divide(high, smaller, extents)
                return whole.plus(quotient), low.plus(remainder, factor)
    dividend = rest.expr()
    quotient = Linear({arithmetic("floordiv", dividend, divisor): 1})
    if isinstance(dividend, Binary) and dividend.op == "floordiv":
        inner = linear(dividend.b, extents)
        if not inner.terms and at_most(1, inner.offset):
            quotient = divide(linear(dividend.a, extents), inner.offset * divisor, extents)[0]
    return whole.plus(quotient), Linear({arithmetic("mod", dividend, divisor): 1})


def _rejoined(index: Linear, extents: Shape) -> Linear:
    """Simplify `x // c * c + x % c` to `x` wherever it occurs in an index."""
    for term, weight in index.terms.items():
        if isinstance(term, Binary) and term.op == "mod" and not (divisor := linear(term.b, extents)).terms:
            quotient = linear(arithmetic("floordiv", term.a, term.b), extents)
            expanded = linear(term.a, extents).plus(quotient, -divisor.offset)
            result = index.plus(Linear({term: 1}), -weight).plus(expanded, weight)
            if len(divisions_in(result.expr())) < len(divisions_in(index.expr())):
                return _rejoined(result, extents)
    return index


def is_nonnegative(index: Linear, extents: Shape) -> bool:
    """Return whether `index >= 0` can be proved."""
    ends = _interval(index, extents)
    return ends is not None and at_most(0, ends[0])


def _is_below(index: Linear, limit: Dim, extents: Shape) -> bool:
    ends = _interval(index, extents)
    return ends is not None and at_most(0, ends[0]) and at_most(ends[1], limit - 1)


def _interval(index: Linear, extents: Shape) -> tuple[Dim, Dim] | None:
    low = high = index.offset
    for term, weight in index.terms.items():
        ends = _interval_of_term(term, extents)
        if ends is None or not ((rises := at_most(0, weight)) or at_most(weight, 0)):
            return None
        least, greatest = ends if rises else ends[::-1]
        low, high = low + weight * least, high + weight * greatest
    return low, high


def _interval_of_term(term: Expr, extents: Shape) -> tuple[Dim, Dim] | None:
    if (position := position_of(term)) is not None:
        return 0, extents[position] - 1
    if not isinstance(term, Binary) or term.op not in ("floordiv", "mod"):
        return None
    divisor = linear(term.b, extents)
    if divisor.terms or not at_most(1, divisor.offset):
        return None
    if term.op == "mod":
        return 0, divisor.offset - 1
    if (ends := _interval(linear(term.a, extents), extents)) is None:
        return None
    count = exact_quotient(ends[1] + 1, divisor.offset)
    return ends[0] // divisor.offset, ends[1] // divisor.offset if count is None else count - 1
