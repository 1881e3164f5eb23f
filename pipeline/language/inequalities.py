"""Prove that a set of conditions on axes cannot all hold. The bounds check uses this to accept an access.

For example, `X[h - 1] if h >= 1 else 0` is in bounds because `h >= 1` and `h - 1 < 0` contradict each other.

The conditions are first split into cases. A case is a list of affine forms that are all `>= 0`:

- `x // c` becomes a new variable `q` with `0 <= x - c*q < c`.
- `min`, `max`, `abs` and conditional expressions split a case in two.
- A product such as `b * S`, where `S` is a run-time size, becomes a variable of its own. Each form is then
  multiplied by `S`, which is never negative, to relate that variable to the others.
- Any other expression becomes a variable of which only the interval is known.

Fourier-Motzkin elimination, with rounding to integers, then looks for a contradiction in each case. No step
loses a solution, so a proof is sound. The method is incomplete, so it may fail to prove a true claim.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import product

from pipeline.base import affine
from pipeline.base.affine import Ranges, Term, add, scale, shift
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Binary, Const, Expr, Index, Select, Unary, Var, loads, variables

Case = tuple[Index, ...]
_MOST_CASES = 256
_MOST_FORMS = 400
_MOST_PRODUCTS = 32  # from multiplying two forms
_ROUNDS = 2  # of multiplying forms by sizes; the second round bounds the products that the first has made


class _TooHard(Exception):
    """Raised to abandon a proof when the conditions split into too many cases or products."""


def contradictory(conditions: Sequence[Expr], ranges: Ranges, sizes: Collection[Term] = ()) -> bool:
    """Return True if it is proved that no point within the ranges meets all the conditions."""
    products = _Products(sizes)
    splitter = _CaseSplitter(ranges, products)
    cases: list[Case] = [()]
    try:
        for condition in conditions:
            cases = [
                case for case in _both(cases, splitter.cases(condition, True)) if not _refuted(case, ranges)
            ]
        return all(products.factors and _refuted(products.consequences(c, ranges), ranges) for c in cases)
    except _TooHard:
        return False


class _Products:
    """Linearises polynomials for the prover, by treating each product such as `b * S` as a new variable."""

    def __init__(self, sizes: Collection[Term]) -> None:
        self.sizes = set(sizes)  # variables that depend on no axis and are never negative
        self.factors: dict[Term, Counter[Term]] = {}

    def multiply(self, x: Index, y: Index) -> Index:
        if len(x.terms) * len(y.terms) > _MOST_PRODUCTS or len(self.factors) > _MOST_FORMS:
            raise _TooHard
        pairs = [
            (affine.variable(self._name(self._of(a) + self._of(b))), m * n)
            for (a, m), (b, n) in product(x.terms, y.terms)
        ]
        return affine.combine([*pairs, (x, y.offset), (y, x.offset)], -x.offset * y.offset)

    def consequences(self, case: Case, ranges: Ranges) -> Case:
        """Extend a system of inequalities (`form >= 0`) with their multiples by run-time sizes.

        For example, `b < B` gives `b * S <= (B - 1) * S`. Only multiples that involve a product in the system
        are added.
        """
        terms = {term for form in case for term, _ in form.terms}
        factors = sorted({factor for term in terms for factor in self._of(term)}, key=str)
        base = _tightest([*case, *_range_forms(factors, ranges)])
        base += [affine.variable(factor) for factor in factors if factor in self.sizes - ranges.keys()]
        forms = dict.fromkeys(base)
        for _ in range(_ROUNDS):
            known = {term for form in forms for term, _ in form.terms if term in self.factors}
            for form, term in product(base, sorted(known, key=str)):
                for own, _ in form.terms:
                    multiplier = self._of(term) - self._of(own)
                    if multiplier and self._of(own) <= self._of(term) and multiplier.keys() <= self.sizes:
                        forms[self.multiply(form, affine.variable(self._name(multiplier)))] = None
        return tuple(forms)

    def _of(self, term: Term) -> Counter[Term]:
        return self.factors.get(term) or Counter([term])

    def _name(self, factors: Counter[Term]) -> Term:
        if factors.total() == 1:
            return next(iter(factors))
        name = " * ".join(sorted(f"({factor})" for factor in factors.elements()))
        self.factors[name] = factors
        return name


def _check_case_count(count: int) -> None:
    if count > _MOST_CASES:
        raise _TooHard


def _both(first: list[Case], second: list[Case]) -> list[Case]:
    """Return the conjunction of two conditions in disjunctive normal form (lists of alternative cases)."""
    _check_case_count(len(first) * len(second))
    return [a + b for a, b in product(first, second)]


class _CaseSplitter:
    def __init__(self, ranges: Ranges, products: _Products) -> None:
        self.ranges = ranges
        self.products = products

    def cases(self, condition: Expr, holds: bool) -> list[Case]:
        """Convert `condition == holds` to disjunctive normal form: a list of systems of affine inequalities.

        The result may cover more points than the condition does, but never fewer.
        """
        match condition:
            case Const(value):
                return [()] if bool(value) == holds else []
            case Unary("not", a):
                return self.cases(a, not holds)
            case Binary("and" | "or" as op, a, b):
                first, second = self.cases(a, holds), self.cases(b, holds)
                return _both(first, second) if (op == "and") == holds else first + second
            case Binary(op, a, b) if a.dtype == INDEX and not loads(condition):
                differences = self.forms(Binary("sub", b, a, INDEX))
                return [
                    case + signs for case, form in differences for signs in _comparison_cases(op, holds, form)
                ]
        return [()]

    def forms(self, expr: Expr) -> list[tuple[Case, Index]]:
        """Return the expression as a piecewise affine function: a list of pairs of a case and an affine form.

        A case is a tuple of affine forms that are all at least 0 where that piece applies.
        """
        match expr:
            case Const(value):
                return [((), affine.constant(int(value)))]
            case Var(name):
                return [((), affine.variable(name))]
            case Unary("neg", a):
                return [(case, scale(form, -1)) for case, form in self.forms(a)]
            case Unary("abs", a):
                return [
                    ((*case, scale(x, sign)), scale(x, sign)) for case, x in self.forms(a) for sign in (1, -1)
                ]
            case Select(condition, a, b):
                arms = [
                    (self.cases(condition, holds), self.forms(arm)) for holds, arm in ((True, a), (False, b))
                ]
                _check_case_count(sum(len(cases) * len(forms) for cases, forms in arms))
                return [
                    (when + case, x) for cases, forms in arms for when, (case, x) in product(cases, forms)
                ]
            case Binary(_, a, b):
                first, second = self.forms(a), self.forms(b)
                _check_case_count(len(first) * len(second))
                return [
                    (x_case + y_case + case, form)
                    for (x_case, x), (y_case, y) in product(first, second)
                    for case, form in self.combined(expr, x, y)
                ]
        return [self.unknown(expr)]

    def combined(self, expr: Binary, x: Index, y: Index) -> list[tuple[Case, Index]]:
        """Return `expr` as a piecewise affine function, given the affine forms `x` and `y` of its operands.

        Each piece is a pair: the inequalities under which it applies, and its affine form.
        """
        match expr.op:
            case "add" | "sub":
                return [((), add(x, y, 1 if expr.op == "add" else -1))]
            case "mul" if not x.terms or not y.terms:
                return [((), scale(x, y.offset) if x.terms else scale(y, x.offset))]
            case "mul" if self._is_size(expr.a) or self._is_size(expr.b):
                return [((), self.products.multiply(x, y))]
            case "min" | "max":
                lead = add(x, y, -1) if expr.op == "max" else add(y, x, -1)
                return [((lead,), x), ((scale(lead, -1),), y)]
            case "floordiv" | "mod" if not y.terms and y.offset > 0:
                quotient = affine.variable(f"{x} // {y.offset}")
                return [self._divided(expr, x, y, quotient, scale(quotient, y.offset))]
            case "floordiv" | "mod" if self._is_size(expr.b):
                quotient = affine.variable(f"{x} // {y}")
                case, form = self._divided(expr, x, y, quotient, self.products.multiply(quotient, y))
                not_positive, unknown = self.unknown(expr)
                return [(case, form), ((*not_positive, scale(y, -1)), unknown)]
        return [self.unknown(expr)]

    def _divided(self, expr: Binary, x: Index, y: Index, quotient: Index, whole: Index) -> tuple[Case, Index]:
        """Model `x // y` or `x % y` linearly: return the constraints `0 <= remainder < y`, and the result.

        `y` is positive, and `whole` is `quotient * y`.
        """
        if self._is_size(expr) and affine.bounds(expr.a, self.ranges)[0] >= 0 and not y.terms:
            self.products.sizes.add(quotient.terms[0][0])
        remainder = add(x, whole, -1)
        return (remainder, shift(add(y, remainder, -1), -1)), quotient if expr.op == "floordiv" else remainder

    def _is_size(self, expr: Expr) -> bool:
        names = variables(expr)
        return bool(names) and names <= self.products.sizes

    def unknown(self, expr: Expr) -> tuple[Case, Index]:
        """Model a non-affine expression as a new variable. Return its bounds and the variable."""
        form = affine.variable(repr(expr))
        low, high = affine.bounds(expr, self.ranges)
        return (shift(form, -low), shift(scale(form, -1), high)), form


def _comparison_cases(op: str, holds: bool, difference: Index) -> list[Case]:
    """Express `(a op b) == holds` as alternative systems of `form >= 0`. `difference` is `b - a`."""
    at_least, at_most = difference, scale(difference, -1)
    if op in ("lt", "le"):
        strict = (op == "lt") == holds
        return [(shift(at_least if holds else at_most, -1 if strict else 0),)]
    if (op == "eq") == holds:
        return [(at_least, at_most)]
    return [(shift(at_least, -1),), (shift(at_most, -1),)]


def _tightest(forms: Iterable[Index]) -> list[Index]:
    """Divide inequalities `form >= 0` by their coefficients' GCD, and drop the redundant parallel ones."""
    offsets: dict[tuple[tuple[Term, int], ...], int] = {}
    for form in forms:
        factor = math.gcd(*(weight for _, weight in form.terms)) or 1
        terms = tuple((term, weight // factor) for term, weight in form.terms)
        offset = form.offset // factor
        offsets[terms] = min(offset, offsets.get(terms, offset))
    return [Index(terms, offset) for terms, offset in offsets.items()]


def _range_forms(terms: Iterable[Term], ranges: Ranges) -> list[Index]:
    known = [(term, *ranges[term]) for term in terms if term in ranges]
    return [form for t, low, high in known for form in (Index(((t, 1),), -low), Index(((t, -1),), high))]


def _refuted(case: Case, ranges: Ranges) -> bool:
    """Return whether Fourier-Motzkin elimination proves the inequalities unsatisfiable in `ranges`."""
    forms = [*case, *_range_forms(dict.fromkeys(term for form in case for term, _ in form.terms), ranges)]
    while len(forms := _tightest(forms)) <= _MOST_FORMS:
        if any(not form.terms and form.offset < 0 for form in forms):
            return True
        uses: dict[Term, list[tuple[Index, int]]] = {}
        for form in forms:
            for term, weight in form.terms:
                uses.setdefault(term, []).append((form, weight))
        if not uses:
            break
        # A variable whose coefficients are all 1 or -1 is eliminated exactly, so those come first.
        chosen = min(uses.values(), key=lambda found: (max(abs(weight) for _, weight in found), len(found)))
        eliminated = {form for form, _ in chosen}
        forms = [form for form in forms if form not in eliminated]
        forms += [add(scale(a, -down), b, up) for a, up in chosen if up > 0 for b, down in chosen if down < 0]
    return False
