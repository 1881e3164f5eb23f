"""Lowers a data-dependent `range(...)` to an axis with a static extent, and a filter on its terms.

    sum(Data[p] for p in range(Ptr[i], Ptr[i + 1]))
    ->  sum(Data[Ptr[i] + p] for p in range(NNZ) if p < checked(Ptr[i + 1] - Ptr[i], NNZ + 1))

The extent is the most iterations that the tensors in the loop allow, and a longer range is a run-time error.
This tree is safe as it stands, so a pass that rewrites operators needs no knowledge of such loops. Their
speed comes from `ragged.py`, which finds the filter again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL, INDEX, integer_range, is_float
from pipeline.base.expr import (
    Binary,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    Var,
    conjuncts,
    loads,
    map_operands,
    variables,
)
from pipeline.language.arithmetic import Typed, condition
from pipeline.language.bounds import without_data
from pipeline.language.extents import extent_of
from pipeline.language.operator import Axis, Input, Stage
from pipeline.language.ragged import row_pointers
from pipeline.language.ranges import Loop, position
from pipeline.language.source import Refusal
from pipeline.language.symbolic import simplified, upper_bound

_ZERO = Const(0, INDEX)
_LARGEST_VALUE = 1 << 40  # of a tensor's element, as far as the longest range is concerned
_UNBOUNDED = 1 << 24  # If only the form of its ends bounds a range this long, it counts as unbounded.


def widened(expr: Expr) -> Expr:
    """Convert a loop bound's arithmetic to `int64`, so that `Pos - 1` cannot wrap in a narrow type."""
    match expr:
        case Const(value):
            return Const(int(value), INDEX)
        case Binary("add" | "sub" | "mul" | "min" | "max") | Unary("neg"):
            return replace(map_operands(expr, widened), dtype=INDEX)
        case Cast(a, dtype) if a.dtype != BOOL and not is_float(a.dtype) and (dtype == INDEX or not loads(a)):
            return widened(a)
    return expr if expr.dtype == INDEX else Cast(expr, INDEX)


def _integer(op: str, a: Expr, b: Expr | int) -> Expr:
    return Binary(op, a, Const(b, INDEX) if isinstance(b, int) else b, INDEX)


@dataclass
class DataRange:
    """A `range` with an end that is loaded from a tensor, as in `range(Ptr[i], Ptr[i + 1])`.

    The loop's body is parsed twice. The first pass calls `observe` on each access, to bound the trip count.
    """

    name: str
    start: Expr
    stop: Expr
    step: int
    guards: int  # the number of conditions that hold around every term
    # For each access, the most iterations that keep it in bounds, by whether it is under a further condition.
    spans: dict[bool, list[Expr]] = field(default_factory=lambda: {False: [], True: []})
    entries: Expr | None = None  # the extent of a dimension that the row pointers point into

    @property
    def count(self) -> Expr:
        """The range's trip count, as an expression. It is negative if the ends are out of order."""
        first, last = (self.start, self.stop) if self.step > 0 else (self.stop, self.start)
        distance = last if first == _ZERO else _integer("sub", last, first)
        step = abs(self.step)
        return distance if step == 1 else _integer("floordiv", _integer("add", distance, step - 1), step)

    def observe(
        self, index: Expr, extent: Expr, guards: Sequence[Expr], counts: Mapping[str, Expr], ranges: Ranges
    ) -> None:
        """Record how many iterations this loop can run before `index` leaves a dimension of size `extent`.

        `guards` are the conditions around the access. `counts` has the trip count of each enclosing axis that
        always runs in full.
        """
        tests = [test for guard in guards[self.guards :] for test in conjuncts(guard)]
        if any(self.name in variables(without_data(test, True)) for test in tests):
            return  # The condition may be what keeps the access in bounds.
        is_guarded, index = bool(tests), widened(index)
        whole = {} if is_guarded else {x: n for x, n in counts.items() if x not in variables(self.count)}
        span = None if loads(index) else _iterations_below(index, extent, self.name, whole, ranges)
        if span := span or _iterations_within(index, extent, self.name):
            self.spans[is_guarded].append(simplified(span))
        pointers = row_pointers(self.count)
        if pointers and not is_guarded and simplified(_integer("sub", index, pointers[0])) == Var(self.name):
            self.entries = self.entries or extent

    def trial_loop(self) -> Loop:
        return self._loop(Axis(self.name, 2), Checked(self.count, 3))

    def loop(self, tensors: Mapping[str, Input | Stage], ranges: Ranges) -> Loop:
        longest = self._longest(tensors, ranges)
        axis, count = Axis(self.name, *extent_of(longest, ranges)), self.count
        if pointers := row_pointers(count):  # Pointers that decrease are an error, and not an empty range.
            if self.entries:
                count = _integer("sub", _at_most(pointers[1], self.entries, ranges), pointers[0])
        else:
            count = _integer("max", count, 0)
        if pointers or loads(self.start):  # The accesses are checked against the run-time sizes anyway.
            return self._loop(replace(axis, limit=None), Checked(count, axis.extent + 1))
        return self._loop(axis, _at_most(count, axis.count, ranges))

    def _loop(self, axis: Axis, count: Expr) -> Loop:
        start = (
            int(self.start.value) if isinstance(self.start, Const) else Typed(self.start, INDEX, weak=True)
        )
        exists = condition(Binary("lt", Var(axis.name), count, BOOL))
        return Loop(axis, position(axis.name, start, self.step), (exists,), descends=self.step < 0)

    def _longest(self, tensors: Mapping[str, Input | Stage], ranges: Ranges) -> Expr:
        """Return an upper bound on the loop's trip count that does not depend on data.

        The bound comes from the expressions of the ends, the accesses in the body, or the inputs' declared
        `range`.
        """
        by_form = _greatest(self.count, {}, ranges)
        found = list(dict.fromkeys(self.spans[False]))
        if not found and self.spans[True] and by_form >= _UNBOUNDED:
            found = [reduce(lambda a, b: _integer("max", a, b), dict.fromkeys(self.spans[True]))]
        if found:
            found += [Const(by_form, INDEX)] * all(by_form < affine.bounds(x, ranges)[1] for x in found)
            longest = reduce(lambda a, b: _integer("min", a, b), found)
            return longest if affine.bounds(longest, ranges)[0] >= 0 else _integer("max", longest, 0)
        if by_form >= _UNBOUNDED and (by_form := _greatest(self.count, tensors, ranges)) >= _UNBOUNDED:
            raise Refusal(
                "Nothing bounds the length of this range, because its variable does not step through a "
                "tensor. Bound it, as in range(min(Length, 1024)), or give its input a 'range'."
            )
        return Const(by_form, INDEX)


def _at_most(value: Expr, most: Expr, ranges: Ranges) -> Expr:
    """Return the value, with a run-time check that it lies between 0 and `most` inclusive."""
    if not isinstance(most, Const):
        value = Select(Binary("le", value, most, BOOL), value, Const(-1, INDEX), INDEX)
    return Checked(value, affine.bounds(most, ranges)[1] + 1)


def _greatest(count: Expr, declared: Mapping[str, Input | Stage], ranges: Ranges) -> int:
    """Return an upper bound on the expression `count`, whatever data it loads.

    A load from an input in `declared` is assumed to lie in that input's declared `range`.
    """
    counts: dict[str, Expr] = {}
    names: dict[Expr, str] = {}

    def visit(expr: Expr) -> Expr:
        if not isinstance(expr, Load | Cast):
            return map_operands(expr, visit)
        source = expr.a if isinstance(expr, Cast) else expr
        low, high = (
            (0, 1)
            if source.dtype == BOOL
            else integer_range(INDEX if is_float(source.dtype) else source.dtype)
        )
        tensor = declared.get(source.tensor) if isinstance(source, Load) else None
        if isinstance(tensor, Input) and tensor.range and not is_float(tensor.dtype):
            low, high = int(tensor.range[0]), int(tensor.range[1]) - 1
        elif isinstance(tensor, Input) and tensor.offsets:
            low, high = 0, affine.bounds(tensor.offsets, ranges)[1]
        low, high = max(low, -_LARGEST_VALUE), min(high, _LARGEST_VALUE)
        name = names.setdefault(expr, f"#{len(names)}")
        counts[name] = Const(high - low + 1, INDEX)
        return _integer("add", Var(name), low)

    expr = visit(count)
    known = dict(ranges)
    known.update((name, (0, affine.bounds(n, {})[1] - 1)) for name, n in counts.items())
    return min(affine.bounds(x, known)[1] for x in (expr, upper_bound(expr, counts, known)))


def _operand_with(name: str, operands: Sequence[Expr]) -> tuple[Expr, Expr] | None:
    """Order two operands so that the one that mentions the variable `name` comes first.

    Return None if both mention it, or if neither does.
    """
    a, b = operands
    if (name in variables(a)) == (name in variables(b)):
        return None
    return (a, b) if name in variables(a) else (b, a)


def _iterations_within(index: Expr, values: Expr, name: str) -> Expr | None:
    """Return how many consecutive values of the axis `name` keep `index` in a window of size `values`.

    For `2 * k + c` and a window of 10, the result is 5. It is None if the index has an unsupported form.
    """
    match index:
        case Var():
            return values if index.name == name else None
        case Unary("neg", a):
            return _iterations_within(a, values, name)
        case Binary("add" | "sub", a, b) if pair := _operand_with(name, (a, b)):
            return _iterations_within(pair[0], values, name)
        case Binary("mul", Const(int(factor)), a) | Binary("mul", a, Const(int(factor))) if factor:
            rounded_up = _integer("add", values, abs(factor) - 1)
            return _iterations_within(a, _integer("floordiv", rounded_up, abs(factor)), name)
        case Binary("floordiv", a, Const(int(divisor))) if divisor:
            return _iterations_within(a, _integer("mul", values, abs(divisor)), name)
    return None


def _iterations_below(
    index: Expr, end: Expr, name: str, whole: Mapping[str, Expr], ranges: Ranges
) -> Expr | None:
    """Return the first value of the axis `name` at which an increasing `index` is certain to reach `end`.

    `whole` has the trip counts of the other axes that run in full. Return None if the index has an
    unsupported form.
    """
    match index:
        case Var():
            return end if index.name == name else None
        case Binary("add" | "sub" as op, a, b) if (pair := _operand_with(name, (a, b))) and (
            op == "add" or pair[0] is a
        ):
            rest = pair[1] if op == "add" else Unary("neg", pair[1], INDEX)
            if variables(rest) <= whole.keys():
                rest = upper_bound(rest, whole, ranges)
            else:
                rest = Const(affine.bounds(rest, ranges)[0], INDEX)
            return _iterations_below(pair[0], _integer("sub", end, rest), name, whole, ranges)
        case Binary("mul", Const(int(factor)), a) | Binary("mul", a, Const(int(factor))) if factor > 0:
            rounded_up = _integer("add", end, factor - 1)
            return _iterations_below(a, _integer("floordiv", rounded_up, factor), name, whole, ranges)
        case Binary("floordiv", a, Const(int(divisor))) if divisor > 0:
            return _iterations_below(a, _integer("mul", end, divisor), name, whole, ranges)
    return None
