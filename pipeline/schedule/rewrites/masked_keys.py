"""Finds, for the `online_softmax` rewrite, the range of keys that a mask leaves to each row.

The condition `j <= i` gives the stop `i + 1` directly. For a mask that is a tensor, or an additive one, new
stages find each row's first and last key when the kernel runs:

    Y.first[i] = min(j for j in range(T) if Mask[i, j])        Y.last[i] = max(j for ...)

Skipping a key must not lose a NaN that the formula gives, as `0 * inf` and `inf + -inf` do. So further stages
test that the values are finite, and that no product is large enough to outweigh an additive mask.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    Var,
    conjunction,
    loads,
    variables,
    walk,
)
from pipeline.language.bounds import can_fail
from pipeline.language.editing import factors, load_of, product
from pipeline.language.linear.forms import Linear, compare, filtered, integer, mentioned, number, plus
from pipeline.language.online import Softmax, WeightedSum
from pipeline.language.online.terms import magnitude, unscaled
from pipeline.language.operator import Axis, Stage
from pipeline.language.ragged import as_bound, negated
from pipeline.schedule.rewrites.index_conditions import inequalities

_POSITION = "int32"  # the type of a key's position
_HIDDEN = 2.0**13  # A bias below minus this, such as the usual -10000, is taken to hide its key.
_UNDERFLOW = 1024.0  # A key whose exponent is this far below the greatest has a weight of exactly 0.
_ROUNDING = 1.125  # A computed sum exceeds the bound on its exact value by less than this factor.
_LEAST_SHARING = 4  # Searching a stored bias pays only if this many rows, as of several heads, share it.


def solve_for_key(condition: Expr, key: str) -> list[tuple[bool, Expr]]:
    """Return bounds that together mean the condition, or none.

    `(True, stop)` is `key < stop`, and `(False, start)` is `key >= start`.
    """
    if bound := as_bound(condition):
        return [(True, bound.end)] if bound.position == Var(key) else []
    if isinstance(condition, Unary) and condition.op == "not":
        condition = negated(condition.a)
    bounds = []
    for form in map(Linear.of, [] if can_fail(condition) else inequalities(condition, key) or []):
        weight, rest = form.weight(key), form.without(key).expr
        if not weight or key in variables(rest):
            return []
        end = rest if abs(weight) == 1 else integer("floordiv", rest, number(abs(weight)))
        bounds.append((True, plus(end, 1)) if weight < 0 else (False, integer("sub", number(0), end)))
    return bounds


class KeyRanges:
    """Collects the `starts` and `stops` of a softmax's rows, and the `helpers` that those read.

    `is_safe` says whether an expression can be evaluated at every row and key.
    """

    def __init__(self, name: str, found: Softmax, is_safe: Callable[[Expr], bool]) -> None:
        self._name, self._found, self._is_safe, self._key = name, found, is_safe, found.key
        self.helpers: list[Stage] = []
        self.starts: list[Expr] = []
        self.stops: list[Expr] = []
        self.plain_tests: list[Expr] = []  # these two are as `is_plain` and `plain_score` of `Online`
        self.plain_score = found.score

    def search_mask(self, conditions: Sequence[Expr]) -> bool:
        """Bound the keys by the first and the last that pass the conditions. Return whether all were used."""
        if usable := [x for x in conditions if self._key.name in variables(x) and self._is_safe(x)]:
            start, stop = self._search("", conjunction(usable))
            self.starts.append(start)
            self.stops.append(stop)
            self.plain_tests.append(self._fills("count", conjunction(usable), start, stop))
        return len(usable) == len(conditions)

    def search_bias(self) -> None:
        """If the score is a product plus a bias, bound the keys by those whose bias is not very negative."""
        found, dtype = self._found, self._found.score.dtype
        parts = self._product_and_bias(found.score) if len(found.products) == 1 else None
        scaled, bias = parts or (found.score, None)
        if not bias or self._key.name not in variables(bias):
            return
        counted_bias = filtered(found.mask, bias, "max") if found.mask else bias
        sharing = math.prod(x.extent for x in found.rows if x.name not in variables(counted_bias))
        hides = any(isinstance(x, Const) and abs(x.value) > _HIDDEN for x in walk(bias))
        pays = sharing >= _LEAST_SHARING or (hides and not loads(bias))
        if not pays or not self._is_safe(bias) or not self._is_safe(counted_bias):
            return
        if not (largest := self._largest_product(magnitude(unscaled(scaled)[1]) * _ROUNDING)):
            return
        is_hidden = compare("lt", bias, Const(-_HIDDEN, dtype))
        slack = Binary("add", largest, Const(_UNDERFLOW / 2 / found.scale, dtype), dtype)
        hidden = self._reduce("hidden_bias", filtered([is_hidden], bias, "max"), "max")
        greatest = self._reduce("top_bias", counted_bias, "max")
        may_skip = compare("lt", Binary("add", hidden, slack, dtype), Binary("sub", greatest, slack, dtype))
        start, stop = self._search("_bias", Unary("not", is_hidden, BOOL))
        self.starts.append(Select(may_skip, start, number(0), INDEX))
        self.stops.append(Select(may_skip, stop, self._key.count, INDEX))
        is_zero = Binary("eq", bias, Const(0.0, dtype), BOOL)
        self.plain_tests += [may_skip, self._fills("count_bias", is_zero, start, stop)]
        self.plain_score = scaled

    def is_finite(self, total: WeightedSum) -> Expr:
        """Add a stage that is NaN if a value of the sum is not finite, and return the test that it is 0."""
        assert total.value
        zero = Const(0.0, total.value.dtype)
        term = Binary("mul", total.value, zero, zero.dtype)
        probe = self._reduce(f"probe{self._found.sums.index(total)}", term, "sum", total.columns)
        return Binary("eq", probe, zero, BOOL)

    def _reduce(
        self,
        purpose: str,
        term: Expr,
        combiner: str,
        inner: Sequence[Axis] = (),
        kept: set[str] | None = None,
    ) -> Expr:
        """Add a stage that reduces `term` over all its axes but the rows `kept`, and return a load of it.

        By default, all the rows are kept. `inner` has the term's axes other than the rows and the key.
        """
        used = variables(term)
        rows = [axis for axis in self._found.rows if axis.name in used]
        axes = tuple(axis for axis in rows if kept is None or axis.name in kept)
        over = [*(x for x in rows if x not in axes), *([self._key] if self._key.name in used else []), *inner]
        name = f"{self._name}.{purpose}"
        self.helpers.append(Stage(name, axes, term, term.dtype, tuple(over or [self._key]), combiner))
        return load_of(self.helpers[-1])

    def _search(self, suffix: str, visible: Expr) -> tuple[Expr, Expr]:
        position = Cast(Var(self._key.name), _POSITION)
        first = Select(visible, position, Const(self._key.extent, _POSITION), _POSITION)
        last = Select(visible, position, Const(-1, _POSITION), _POSITION)
        start = Cast(self._reduce(f"first{suffix}", first, "min"), INDEX)
        return start, plus(Cast(self._reduce(f"last{suffix}", last, "max"), INDEX), 1)

    def _fills(self, purpose: str, condition: Expr, start: Expr, stop: Expr) -> Expr:
        """Return whether all the keys from `start` to `stop` pass a condition that no other key passes."""
        count = self._reduce(purpose, Cast(condition, _POSITION), "sum")
        return compare("le", integer("sub", stop, start), Cast(count, INDEX))

    def _product_and_bias(self, score: Expr) -> tuple[Expr, Expr | None] | None:
        """Match a score to `product * literal + bias`, and return its two terms.

        `x if condition else -1e30` counts as `x` plus a bias, since that has the same weights.
        """
        symbol = self._found.products[0].symbol
        if unscaled(score)[0] == symbol:
            return score, None
        if not isinstance(score, Select | Binary):
            return None
        x, other = (score.a, score.b) if symbol in loads(score.a) else (score.b, score.a)
        if symbol in loads(other) or not (inner := self._product_and_bias(x)):
            return None
        scaled, bias = inner
        if isinstance(score, Binary):
            if score.op == "sub" and x is score.a:
                other = Unary("neg", other, x.dtype)
            elif score.op != "add":
                return None
            return scaled, Binary("add", bias, other, x.dtype) if bias else other
        if symbol in loads(score.condition) or not (isinstance(other, Const) and other.value < -_HIDDEN):
            return None
        kept = bias or Const(0.0, x.dtype)
        return scaled, replace(score, a=kept) if x is score.a else replace(score, b=kept)

    def _largest_product(self, scale: float) -> Expr | None:
        """Return a bound on the magnitude of the scaled products, from the largest element of each factor."""
        (total,) = self._found.products
        parts = factors(total.term)
        keyed = mentioned(x for x in parts if self._key.name in variables(x))
        if all(axis.name in keyed or axis.extent == 1 for axis in self._found.rows):
            return None  # Finding that bound would cost as much as the products do.
        bounds: list[Expr] = [Const(scale * math.prod(x.extent for x in total.axes), total.term.dtype)]
        for place, factor in enumerate(parts):
            size: Expr = Unary("abs", factor, factor.dtype)
            bounds.append(
                self._reduce(f"largest{place}", size, "max", total.axes, keyed)
                if loads(size) or variables(size)
                else size
            )
        return product(bounds)
