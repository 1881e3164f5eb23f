"""Proofs that conditions on axes cannot all hold.

Conditions are split into cases, each a list of affine forms that are all `>= 0`. `x // c` becomes a new
variable `q` with `0 <= x - c*q < c`; `min`, `max`, `abs` and choices split the case; anything else is a
variable known only by its interval. Fourier-Motzkin elimination, rounded to integers, then seeks a
contradiction in each case. No step loses a solution, so a proof is sound; the lack of one means nothing.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import product

from pipeline.base import affine
from pipeline.base.affine import Ranges, Term, add, scale, shift
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Binary, Const, Expr, Index, Select, Unary, Var, loads

Case = tuple[Index, ...]
_MOST_CASES = 256
_MOST_FORMS = 400


class _TooHard(Exception):
    pass


def contradictory(conditions: Sequence[Expr], ranges: Ranges) -> bool:
    splitter = _Splitter(ranges)
    cases: list[Case] = [()]
    try:
        for condition in conditions:
            cases = [
                case for case in _both(cases, splitter.cases(condition, True)) if not _refuted(case, ranges)
            ]
    except _TooHard:
        return False
    return not cases


def _few(count: int) -> None:
    if count > _MOST_CASES:
        raise _TooHard


def _both(first: list[Case], second: list[Case]) -> list[Case]:
    _few(len(first) * len(second))
    return [a + b for a, b in product(first, second)]


class _Splitter:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges

    def cases(self, condition: Expr, holds: bool) -> list[Case]:
        """Cases that cover every point where the condition has that truth value."""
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
                return [case + signs for case, form in differences for signs in _signs(op, holds, form)]
        return [()]

    def forms(self, expr: Expr) -> list[tuple[Case, Index]]:
        """The value as an affine form, case by case."""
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
                _few(sum(len(cases) * len(forms) for cases, forms in arms))
                return [
                    (when + case, x) for cases, forms in arms for when, (case, x) in product(cases, forms)
                ]
            case Binary(_, a, b):
                first, second = self.forms(a), self.forms(b)
                _few(len(first) * len(second))
                return [
                    (x_case + y_case + case, form)
                    for (x_case, x), (y_case, y) in product(first, second)
                    for case, form in self.combined(expr, x, y)
                ]
        return [self.unknown(expr)]

    def combined(self, expr: Binary, x: Index, y: Index) -> list[tuple[Case, Index]]:
        match expr.op:
            case "add" | "sub":
                return [((), add(x, y, 1 if expr.op == "add" else -1))]
            case "mul" if not x.terms or not y.terms:
                return [((), scale(x, y.offset) if x.terms else scale(y, x.offset))]
            case "min" | "max":
                lead = add(x, y, -1) if expr.op == "max" else add(y, x, -1)
                return [((lead,), x), ((scale(lead, -1),), y)]
            case "floordiv" | "mod" if not y.terms and y.offset > 0:
                quotient = affine.variable(f"{x} // {y.offset}")
                remainder = add(x, quotient, -y.offset)
                case = (remainder, shift(scale(remainder, -1), y.offset - 1))
                return [(case, quotient if expr.op == "floordiv" else remainder)]
        return [self.unknown(expr)]

    def unknown(self, expr: Expr) -> tuple[Case, Index]:
        form = affine.variable(repr(expr))
        low, high = affine.bounds(expr, self.ranges)
        return (shift(form, -low), shift(scale(form, -1), high)), form


def _signs(op: str, holds: bool, difference: Index) -> list[Case]:
    """The cases of `a op b`, where the difference is `b - a`."""
    at_least, at_most = difference, scale(difference, -1)
    if op in ("lt", "le"):
        strict = (op == "lt") == holds
        return [(shift(at_least if holds else at_most, -strict),)]
    if (op == "eq") == holds:
        return [(at_least, at_most)]
    return [(shift(at_least, -1),), (shift(at_most, -1),)]


def _tightest(forms: Iterable[Index]) -> list[Index]:
    """Each form divided by its common factor and rounded; of parallel forms, the strictest."""
    offsets: dict[tuple[tuple[Term, int], ...], int] = {}
    for form in forms:
        factor = math.gcd(*(weight for _, weight in form.terms)) or 1
        terms = tuple((term, weight // factor) for term, weight in form.terms)
        offset = form.offset // factor
        offsets[terms] = min(offset, offsets.get(terms, offset))
    return [Index(terms, offset) for terms, offset in offsets.items()]


def _refuted(case: Case, ranges: Ranges) -> bool:
    forms = list(case)
    for term in dict.fromkeys(term for form in case for term, _ in form.terms if term in ranges):
        low, high = ranges[term]
        forms += [shift(affine.variable(term), -low), Index(((term, -1),), high)]
    while len(forms := _tightest(forms)) <= _MOST_FORMS:
        if any(not form.terms and form.offset < 0 for form in forms):
            return True
        uses: dict[Term, list[tuple[Index, int]]] = {}
        for form in forms:
            for term, weight in form.terms:
                uses.setdefault(term, []).append((form, weight))
        if not uses:
            break
        # Weights of one lose nothing to rounding, so they go first.
        chosen = min(uses.values(), key=lambda found: (max(abs(weight) for _, weight in found), len(found)))
        spent = {form for form, _ in chosen}
        forms = [form for form in forms if form not in spent]
        forms += [add(scale(a, -down), b, up) for a, up in chosen if up > 0 for b, down in chosen if down < 0]
    return False
