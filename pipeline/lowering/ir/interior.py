"""Finds the plain form that an expression takes away from the edges of a tensor.

Code that handles an edge, by clamping, mirroring, wrapping or padding, tests a condition that fails for only
a few values of the loops. The *interior* is where all such conditions hold. With `0 <= x < W`:

    expression                            in the interior    conditions            deviation
    min(max(x - 2, 0), W - 1)             x - 2              x - 2 >= 0            0 to 2
    X[x + 1] if x + 1 < W else 0          X[x + 1]           W - 2 - x >= 0

The *deviation* of an index bounds its distance from the interior form everywhere, edges included. Bounds
inference uses the deviation, and `passes/edges.py` uses the conditions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pipeline.base import affine
from pipeline.base.affine import Interval, Ranges, Term
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import (
    FALSE,
    TRUE,
    Atom,
    Binary,
    Const,
    Constraint,
    Expr,
    Index,
    Select,
    Unary,
    map_operands,
)
from pipeline.lowering.ir.simplify import Simplifier

_WIDEST_EDGE = 64  # A condition that can fail by more than this does not mark an edge.
_EXACT, _UNKNOWN = (0, 0), (-(1 << 60), 1 << 60)

Form = tuple[Index, Interval]  # an index in the interior, and its deviation


def inequalities(conditions: Sequence[Expr]) -> tuple[Index, ...]:
    """Return the index `i` of each of the conditions that has the form `i >= 0`."""
    return tuple(x.index for x in conditions if isinstance(x, Constraint) and not x.equality)


@dataclass
class Interior:
    """Converts expressions to their interior forms, and collects the conditions that those forms assume.

    Each of the `guards` and of the `conditions` is an index that is not negative. Only a condition that
    `may_assume` accepts is assumed.
    """

    ranges: Ranges
    guards: tuple[Index, ...]
    may_assume: Callable[[Index], bool] = lambda _: True
    conditions: list[Index] = field(default_factory=list)

    def __call__(self, expr: Expr) -> Expr:
        """Return the expression's interior form, which is not simplified."""
        match expr:
            case Index():
                return self.index(expr)[0]
            case Constraint(index, equality):
                index, _ = self.index(index)
                if not equality and self._assume(index, _opposite(index)):
                    return TRUE
                above = affine.shift(index, -1) if equality else None
                if self._assume(_opposite(index), index) or (above and self._assume(above, _opposite(above))):
                    return FALSE
                return Constraint(index, equality)
        return map_operands(expr, self)

    def index(self, expr: Expr) -> Form:
        if isinstance(expr, Const):
            return affine.constant(int(expr.value)), _EXACT
        assert isinstance(expr, Index)
        parts, low, high = [], 0, 0
        for term, weight in expr.terms:
            form, deviation = self._term(term)
            parts.append((form, weight))
            least, greatest = sorted(end * weight for end in deviation)
            low, high = low + least, high + greatest
        return affine.combine(parts, expr.offset), (low, high)

    def least(self, index: Index) -> int:
        """Return a lower bound of the index. Subtracting a guard from the index often gives a better one."""
        weights, candidates = dict(index.terms), [index]
        for guard in self.guards:
            multiples = {weights.get(term, 0) // weight for term, weight in guard.terms}
            candidates += [_undivided(affine.add(index, guard, -n)) for n in multiples if n > 0]
        return max(affine.bounds(candidate, self.ranges)[0] for candidate in candidates)

    def _assume(self, condition: Index, alternative: Index | None = None) -> bool:
        """Assume `condition >= 0` if it fails only at an edge, and by less than its `alternative` does."""
        if affine.reads_data(condition) or affine.may_wrap(condition, self.ranges):
            return False
        least = self.least(condition)
        if least < -_WIDEST_EDGE or (alternative and least < self.least(alternative)):
            return False
        if not self.may_assume(condition):
            return False
        self.conditions.append(condition)
        return True

    def _term(self, term: Term) -> Form:
        if isinstance(term, str):
            return affine.variable(term), _EXACT
        found = None
        match term.expr:
            case Binary("min", Index() | Const() as a, Index() | Const() as b):
                found = self._minimum(self.index(a), self.index(b))
            case Binary("max", Index() | Const() as a, Index() | Const() as b):
                found = _negated(self._minimum(_negative(self.index(a)), _negative(self.index(b))))
            case Unary("abs", Index() as a):
                form = self.index(a)
                found = _negated(self._minimum(form, _negative(form)))
            case Select(Constraint(test, False), Index() | Const() as a, Index() | Const() as b):
                found = self._choice(self.index(test), self.index(a), self.index(b))
            case Binary("mod", Index() as a, Index() | Const() as b):
                found = self._wrapped(self.index(a)[0], b)
        if found:
            return found
        inner = self(term.expr)
        if inner == term.expr:
            return affine.variable(term), _EXACT
        return Simplifier({}, self.ranges).index(inner), _UNKNOWN

    def _minimum(self, a: Form, b: Form) -> Form | None:
        for (usual, (low, high)), (rare, (rare_low, _)) in ((a, b), (b, a)):
            margin = affine.add(rare, usual, -1)
            if self._assume(margin, affine.scale(margin, -1)):
                return usual, (min(low, self.least(margin) + rare_low), high)
        return None

    def _choice(self, test: Form, a: Form, b: Form) -> Form | None:
        opposite = _opposite(test[0]), (-test[1][1], -test[1][0])
        for (condition, error), (usual, near), (rare, far) in ((test, a, b), (opposite, b, a)):
            if self._assume(condition, _opposite(condition)):
                at_edge = replace(self, guards=(*self.guards, affine.shift(_opposite(condition), -error[0])))
                gap = affine.add(rare, usual, -1)
                low, high = at_edge.least(gap) + far[0], far[1] - at_edge.least(affine.scale(gap, -1))
                return usual, (min(low, near[0]), max(high, near[1]))
        return None

    def _wrapped(self, dividend: Index, divisor: Index | Const) -> Form | None:
        """Return the interior form of `dividend % divisor`, if it wraps around only near the edges."""
        if isinstance(divisor, Const) and divisor.value <= 4 * _WIDEST_EDGE:
            return None
        period = divisor if isinstance(divisor, Index) else affine.constant(int(divisor.value))
        match period:
            # A run-time divisor is kept positive as `max(b, 1)`. Wherever there is an interior, that is `b`.
            case Index(((Atom(expr=Binary("max", Index() as size, Const(1))), 1),), 0):
                period = size
        for index in (dividend, affine.add(dividend, period, -1)):
            if self._assume(index) and self._assume(affine.add(_opposite(index), period)):
                return index, _UNKNOWN
        return None


def _opposite(condition: Index) -> Index:
    """Return the index that is not negative exactly where `condition` is negative."""
    return affine.shift(affine.scale(condition, -1), -1)


def _negative(form: Form) -> Form:
    index, (low, high) = form
    return affine.scale(index, -1), (-high, -low)


def _negated(form: Form | None) -> Form | None:
    return form and _negative(form)


def _undivided(index: Index) -> Index:
    """Rewrite each term `c * (x // c)` as `x - x % c`, so that `x` can cancel against other terms."""
    for term, weight in index.terms:
        match affine.division(term):
            case ("floordiv", dividend, divisor) if weight % divisor == 0:
                remainder = affine.opaque(Binary("mod", dividend, Const(divisor, INDEX), INDEX))
                rest = affine.add(index, affine.variable(term), -weight)
                index = affine.add(
                    affine.add(rest, dividend, weight // divisor), remainder, -weight // divisor
                )
    return index
