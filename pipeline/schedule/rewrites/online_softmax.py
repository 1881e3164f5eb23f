"""The `online_softmax` rewrite, which turns a stage into one pass over the keys (see `language/online/`).

The rewrite also derives from the mask the range of keys that each row can see. `j <= i` gives the stop
`i + 1` directly. For any other mask, such as a tensor, two new stages find each row's first and last key.

A key whose score is -inf still adds `0 * V[j, d]` to the formula's sum, which is NaN if that value is not
finite. So a third new stage tests the values, and the masked keys are skipped only if all are finite.
"""

import math
from dataclasses import replace
from functools import reduce

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import Binary, Cast, Const, Expr, Select, Var, conjunction, loads, variables
from pipeline.language.bounds import can_fail
from pipeline.language.editing import replace_stages
from pipeline.language.linear.forms import integer, mentioned, names, number, plus, read
from pipeline.language.online import Online, Softmax, WeightedSum, find_softmax
from pipeline.language.online.terms import margin, meaning
from pipeline.language.operator import Axis, Input, Operator, Stage
from pipeline.language.ragged import as_bound, is_safe_everywhere, unchecked
from pipeline.schedule.loops import Illegal

_POSITION = "int32"  # the type of a key's position


def online_softmax(op: Operator, stage: Stage, skip_masked: bool) -> Operator:
    """Replace `stage` by an `Online` stage, and remove the stages that nothing reads any more."""
    if not (found := find_softmax(op, stage)):
        raise Illegal(
            f"'{stage.name}' is not computed from a maximum and from sums of exp(x - maximum) over one axis."
        )
    if found.key.extent >= 1 << 31:
        raise Illegal("the axis of the softmax is too long.")
    return replace_stages(op, {stage.name: _Rewriter(op, stage, found).stages(skip_masked)})


def _bound(condition: Expr, key: str) -> tuple[bool, Expr] | None:
    """Solve a condition for the key: return `(True, stop)` for `key < stop`, or `(False, start)`."""
    if bound := as_bound(condition):
        return (True, bound.end) if bound.position == Var(key) else None
    if loads(condition) or can_fail(condition) or not (form := margin(condition)) or not form.weight(key):
        return None
    weight, rest = form.weight(key), form.without(key).expr
    quotient = rest if abs(weight) == 1 else integer("floordiv", rest, number(abs(weight)))
    return (True, plus(quotient, 1)) if weight < 0 else (False, integer("sub", number(0), quotient))


class _Rewriter:
    def __init__(self, op: Operator, stage: Stage, found: Softmax) -> None:
        self.op, self.stage, self.found, self.key = op, stage, found, found.key
        symbols = (Input(x.symbol.tensor, (), x.symbol.dtype) for x in found.products)
        self.tensors = op.tensors | {symbol.name: symbol for symbol in symbols}
        self.valued = [each for each in found.sums if each.value]
        self.helpers: list[Stage] = []
        self.starts: list[Expr] = []
        self.stops: list[Expr] = []

    def stages(self, skip_masked: bool) -> list[Stage]:
        """Return the helper stages, followed by the `Online` stage."""
        found, stage = self.found, self.stage
        bounded, others = self._split_mask(skip_masked)
        score = self._score(others)
        scanned = skip_masked and self._scan(others)
        for each in found.products:
            self._require_safe(each.term, each.axes)
        for total in self.valued:
            assert total.value
            self._require_safe(total.value)
        guards = [x for total in self.valued for x in total.guards]
        exact = frozenset(x for x in guards if meaning(x) in bounded)
        drops_zeros = scanned or not all(map(self._is_guard, bounded))
        test_values = drops_zeros or (skip_masked and not all(self._ends_loop(x, exact) for x in guards))
        finite = conjunction(list(map(self._is_finite, self.valued))) if test_values and self.valued else None
        parts = [score, found.result, *self.starts, *self.stops, *(each.term for each in found.products)]
        parts += [x for total in found.sums for x in (total.value, finite, *total.filters) if x]
        read_values = dict.fromkeys(x for part in parts for x in loads(part) if not self._is_symbol(x.tensor))
        dtype = found.maximum.dtype
        zero: Expr = Const(0.0, dtype)
        body = reduce(lambda a, b: Binary("add", a, Cast(b, dtype), dtype), read_values, zero)
        online = Online(
            stage.name, stage.axes, body, stage.dtype, (self.key,), "sum",
            rows=found.rows, products=found.products, score=score, scale=found.scale, maximum=found.maximum,
            sums=found.sums, result=found.result, starts=tuple(self.starts), stops=tuple(self.stops),
            bounded=exact, finite=finite,
        )  # fmt: skip
        return [*self.helpers, online]

    def _is_symbol(self, name: str) -> bool:
        return name not in self.op.tensors and all(name != helper.name for helper in self.helpers)

    def _is_safe(self, expr: Expr, axes: tuple[Axis, ...] = ()) -> bool:
        domain = replace(self.stage, reduce_axes=(self.key, *axes))
        return is_safe_everywhere(expr, domain, self.tensors, self.op.sizes)

    def _require_safe(self, expr: Expr, axes: tuple[Axis, ...] = ()) -> None:
        if not self._is_safe(expr, axes):
            raise Illegal("an index depends on data, or is in bounds only where the mask holds.")

    def _is_guard(self, meant: object) -> bool:
        return all(meant in map(meaning, total.guards) for total in self.valued)

    def _ends_loop(self, guard: Expr, exact: frozenset[Expr]) -> bool:
        """Return whether a guard is one bound for all the rows that share their values."""
        own_rows = mentioned(total.value for total in self.valued if total.value)
        return guard in exact and variables(guard) & names(self.found.rows) <= own_rows

    def _split_mask(self, skip_masked: bool) -> tuple[set[object], list[Expr]]:
        """Turn conditions of the mask into starts and stops. Return their meanings, and the other ones."""
        lists = [self.found.mask, *(total.filters for total in self.found.sums)]
        checked = [x for each in lists for x in each if can_fail(x)]
        if any(can_fail(x) for each in lists for x in each[1:]):
            raise Illegal("a condition that can fail is guarded by another one.")
        bounded: set[object] = set()
        others: list[Expr] = []
        for condition in dict.fromkeys([*checked, *self.found.mask]):
            bound = _bound(condition, self.key.name)
            wanted = skip_masked or condition in checked or self._is_guard(meaning(condition))
            if bound and wanted and self._is_safe(unchecked(bound[1])):
                (self.stops if bound[0] else self.starts).append(bound[1])
                bounded.add(meaning(condition))
            else:
                others.append(condition)
        return bounded, others

    def _score(self, others: list[Expr]) -> Expr:
        """Return the score with the conditions `others`, or with the whole mask if that guards its loads."""
        score = self.found.score
        nothing = Const(-math.inf, score.dtype)
        masked = Select(conjunction(others), score, nothing, score.dtype) if others else score
        if not self._is_safe(masked):
            masked = Select(conjunction([*self.found.mask, *others]), score, nothing, score.dtype)
            self._require_safe(masked)
        return masked

    def _helper(self, purpose: str, term: Expr, combiner: str, over: tuple[Axis, ...] = ()) -> Expr:
        """Add a reduction of `term` over the keys and the axes `over`, and return a load of it."""
        rows = tuple(axis for axis in self.found.rows if axis.name in variables(term))
        stage = Stage(f"{self.stage.name}.{purpose}", rows, term, term.dtype, (self.key, *over), combiner)
        self.helpers.append(stage)
        return read(stage)

    def _scan(self, conditions: list[Expr]) -> bool:
        """Add stages that find the first and the last key that pass the conditions. Return whether it did."""
        key = Var(self.key.name)
        usable = [x for x in conditions if key.name in variables(x) and self._is_safe(x)]
        usable = [x for x in usable if all(x.tensor in self.op.tensors for x in loads(x))]
        stored = [self.op.tensors[load.tensor] for x in usable for load in loads(x)]
        if not usable or any(isinstance(x, Stage) and x.combiner for x in stored):
            return False
        visible, position = conjunction(usable), Cast(key, _POSITION)
        first = Select(visible, position, Const(self.key.extent, _POSITION), _POSITION)
        last = Select(visible, position, Const(-1, _POSITION), _POSITION)
        self.starts.append(Cast(self._helper("first", first, "min"), INDEX))
        self.stops.append(plus(Cast(self._helper("last", last, "max"), INDEX), 1))
        return True

    def _is_finite(self, total: WeightedSum) -> Expr:
        """Add a stage that is NaN if a value of the sum is not finite, and return the test that it is 0."""
        assert total.value
        zero = Const(0.0, total.value.dtype)
        term = Binary("mul", total.value, zero, zero.dtype)
        probe = self._helper(f"probe{self.found.sums.index(total)}", term, "sum", total.columns)
        return Binary("eq", probe, zero, BOOL)
