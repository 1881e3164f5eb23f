"""The `online_softmax` rewrite, which turns a stage into one pass over the keys (see `language/online/`).

It proves that the pass reads nothing out of bounds, and turns as much of the mask as it can into a range of
keys for each row (see `masked_keys`).
"""

import math
from dataclasses import replace
from functools import reduce
from itertools import takewhile

from pipeline.base.errors import Illegal
from pipeline.base.expr import Binary, Cast, Const, Expr, Select, conjunction, loads, variables
from pipeline.language.bounds import can_fail
from pipeline.language.editing import replace_stages
from pipeline.language.linear.forms import mentioned, names
from pipeline.language.online import Online, Softmax, find_softmax
from pipeline.language.online.terms import meaning
from pipeline.language.operator import Axis, Input, Operator, Stage
from pipeline.language.ragged import is_safe_everywhere, unchecked
from pipeline.schedule.rewrites.masked_keys import KeyRanges, solve_for_key
from pipeline.schedule.rewrites.sharing import reduction_pattern, share


def online_softmax(op: Operator, stage: Stage, skip_masked: bool, helpers: bool) -> Operator:
    """Replace `stage` by an `Online` stage, and remove the stages that nothing reads any more."""
    if any(each.combiner == "max" for each in op.stages):
        op, stage = _without_repeats(op, stage.name)
    if not (found := find_softmax(op, stage)):
        raise Illegal(
            f"'{stage.name}' is not computed from a maximum and from sums of exp(x - maximum) over one axis."
        )
    if found.key.extent >= 1 << 31:
        raise Illegal("the axis of the softmax is too long.")
    return replace_stages(op, {stage.name: _Rewriter(op, stage, found).stages(skip_masked, helpers)})


def _without_repeats(op: Operator, reader: str) -> tuple[Operator, Stage]:
    """Make equal reductions one, since a formula may write its scores or their maximum several times."""
    first: dict[object, str] = {}
    for name in takewhile(lambda name: name != reader, [each.name for each in op.stages]):
        each = op.tensors.get(name)
        if isinstance(each, Stage) and each.combiner and not isinstance(each, Online):
            source = first.setdefault(reduction_pattern(each), name)
            op = op if source == name else share(op, each, source)
    return op, next(each for each in op.stages if each.name == reader)


class _Rewriter:
    def __init__(self, op: Operator, stage: Stage, found: Softmax) -> None:
        self.op, self.stage, self.found, self.key = op, stage, found, found.key
        symbols = (Input(x.symbol.tensor, (), x.symbol.dtype) for x in found.products)
        self.tensors = op.tensors | {symbol.name: symbol for symbol in symbols}
        self.valued = [each for each in found.sums if each.value]
        self.ranges = KeyRanges(stage.name, found, self._is_safe)

    def stages(self, skip_masked: bool, helpers: bool) -> list[Stage]:
        """Return the helper stages, followed by the `Online` stage."""
        found, stage = self.found, self.stage
        bounded, others = self._split_mask(skip_masked)
        score = self._score(others)
        for each in found.products:
            self._require_safe(each.term, each.axes)
        for total in self.valued:
            assert total.value
            self._require_safe(total.value)
        ranges, is_plain = self.ranges, None
        if skip_masked and helpers:
            is_covered = ranges.search_mask(others)
            ranges.search_bias()
            if is_covered and ranges.plain_tests and self._is_safe(ranges.plain_score):
                is_plain = conjunction(ranges.plain_tests)
        guards = [x for total in self.valued for x in total.guards]
        exact = frozenset(x for x in guards if meaning(x) in bounded)
        drops_zeros = bool(self.ranges.helpers) or not all(map(self._is_guard, bounded))
        test_values = drops_zeros or (skip_masked and not all(self._ends_loop(x, exact) for x in guards))
        tests = list(map(self.ranges.is_finite, self.valued)) if test_values and helpers else []
        finite = conjunction(tests) if tests else None
        parts = [
            score,
            found.result,
            *self.ranges.starts,
            *self.ranges.stops,
            *(each.term for each in found.products),
        ]
        parts += [x for total in found.sums for x in (total.value, finite, is_plain, *total.filters) if x]
        read_values = dict.fromkeys(x for part in parts for x in loads(part) if not self._is_symbol(x.tensor))
        dtype = found.maximum.dtype
        zero: Expr = Const(0.0, dtype)
        body = reduce(lambda a, b: Binary("add", a, Cast(b, dtype), dtype), read_values, zero)
        online = Online(
            stage.name, stage.axes, body, stage.dtype, (self.key,), "sum",
            rows=found.rows, products=found.products, score=score, scale=found.scale, maximum=found.maximum,
            sums=found.sums, result=found.result, bounded=exact, finite=finite,
            starts=tuple(ranges.starts), stops=tuple(ranges.stops),
            is_plain=is_plain, plain_score=is_plain and ranges.plain_score,
            tests_values=drops_zeros and not helpers,
        )  # fmt: skip
        return [*found.helpers, *ranges.helpers, online]

    def _is_symbol(self, name: str) -> bool:
        return name not in self.op.tensors and all(
            name != x.name for x in (*self.found.helpers, *self.ranges.helpers)
        )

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
            bounds = solve_for_key(condition, self.key.name)
            wanted = skip_masked or condition in checked or self._is_guard(meaning(condition))
            if bounds and wanted and all(self._is_safe(unchecked(end)) for _, end in bounds):
                for is_stop, end in bounds:
                    (self.ranges.stops if is_stop else self.ranges.starts).append(end)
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
