"""Recognises scans (running reductions, such as prefix sums), and rewrites them to take linear time.

    Y[i:N] = sum(X[k] for k in range(N) if k < i)        for i:  total += X[i - 1] if i >= 1;  Y[i] = total

Related forms are rewritten into stages that are recognised in their turn:

    more reduction axes      `Y.terms` reduces the others, and `Y` runs over that
    k < N - i                `Y` is stored backwards
    k < f(i), for any f      `Y.prefix` runs over all of k, and `Y` reads it at f(i)
    key(e) <= v              `Y.bins` is the scatter by that key, and `Y` runs over the bins
    key(k) == key(i) too     a keyed scan, which has a total for each key
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.dtypes import BOOL, INDEX, is_float
from pipeline.base.expr import (
    Binary,
    Const,
    Expr,
    Load,
    Var,
    loads,
    variables,
)
from pipeline.language.bounds import can_fail
from pipeline.language.editing import in_memory_order, load_of
from pipeline.language.linear.forms import (
    Linear,
    as_index,
    compare,
    filtered,
    fresh,
    integer,
    mentioned,
    names,
    number,
    plus,
)
from pipeline.language.linear.slots import choose_slots
from pipeline.language.linear.sweeps import KeyedScan, Scan
from pipeline.language.operator import Axis, Operator, Stage, identity, size_ranges
from pipeline.language.structure import substituted


@dataclass(frozen=True)
class Bound:
    """The condition that limits a running reduction's terms, such as `k <= i - 1`.

    It is `position <= end + offset`, or with `reverse`, `position >= end + offset`. `position` depends on the
    reduction axes. `end` depends on the spatial axes along which the total accumulates.
    """

    position: Expr
    end: Expr
    offset: int
    reverse: bool


def _bounds(condition: Expr, reduced: set[str]) -> Iterator[Bound]:
    """Yield each way to read an integer comparison as a scan's bound, such as `k <= i - 1` for `k < i`.

    `reduced` names the reduction axes.
    """
    if not isinstance(condition, Binary) or condition.op not in ("lt", "le") or is_float(condition.a.dtype):
        return
    strict = condition.op == "lt"
    if not loads(condition) and condition.a.dtype == INDEX:
        difference = Linear.of(condition.a, condition.b)
        for name in sorted(reduced):
            if (sign := difference.weight(name)) in (1, -1):
                form = difference.without(name).times(-sign)
                if not mentioned(form.weights) & reduced:
                    yield Bound(Var(name), Linear(form.weights).expr, form.offset - sign * strict, sign < 0)
                    return
    # Arithmetic on data may wrap, so no term of it is moved to the other side.
    for position, end, reverse in ((condition.a, condition.b, False), (condition.b, condition.a, True)):
        if variables(position) & reduced and not variables(end) & reduced and end.dtype == INDEX:
            form = Linear({end: 1}) if loads(end) else Linear.of(end)
            offset = form.offset + (strict if reverse else -strict)
            yield Bound(position, Linear(form.weights).expr, offset, reverse)


def _unclamped(count: Expr) -> Expr:
    match count:
        case Binary("max", length, Const(0)):
            return length
    return count


def as_running(stage: Stage, conditions: Sequence[Expr], term: Expr, op: Operator) -> list[Stage] | None:
    """Rewrite a reduction of `term` as a scan, if one of `conditions` is a bound such as `k <= i`.

    Return the new stages, of which the last has the original name, or None.
    """
    reduced, spatial = names(stage.reduce_axes), names(axis for axis in stage.axes if axis.extent > 1)
    for condition in conditions:
        for bound in _bounds(condition, reduced):
            running = (variables(bound.end) & spatial) - mentioned([term, bound.position])
            others = [other for other in conditions if other != condition]
            if running and (found := _Running(stage, bound, running, others, term, op).stages()):
                return found
    return None


class _Running:
    def __init__(
        self, stage: Stage, bound: Bound, running: set[str], conditions: list[Expr], term: Expr, op: Operator
    ) -> None:
        self.stage, self.bound, self.term, self.op = stage, bound, term, op
        self.inner = [condition for condition in conditions if not variables(condition) & running]
        self.others = [condition for condition in conditions if condition not in self.inner]
        self.batch = tuple(axis for axis in stage.axes if axis.name not in running)
        self.along = next((axis for axis in stage.axes if Var(axis.name) == bound.end), None)
        self.across = next((axis for axis in stage.reduce_axes if Var(axis.name) == bound.position), None)
        self.taken = names((*stage.axes, *stage.reduce_axes)) | {size.name for size in op.sizes}

    def stages(self) -> list[Stage] | None:
        stage, along, across = self.stage, self.along, self.across
        if mentioned(self.others) & names(stage.reduce_axes):
            return (
                self.keyed(along, across) if along and across and self.starts_empty(along, across) else None
            )
        if along and across and not self.others and self.starts_empty(along, across):
            scan = self.scan(along, across)
            if len(stage.reduce_axes) == 1:
                return [scan]
            rest = tuple(axis for axis in stage.reduce_axes if axis != across)
            body = self.shifted_body(along, across, Var(along.name))
            return self.over(self.part("terms", stage.axes, body, rest), along)
        # The forms below may evaluate terms that no element needs, so no term may be able to fail.
        if any(map(can_fail, (self.term, self.bound.position, *self.inner))):
            return None
        if self.others:
            whole = self.part("unguarded", stage.axes, self.body(self.condition()), stage.reduce_axes)
            return [whole, self.pointwise(filtered(self.others, load_of(whole), stage.combiner))]
        if across:
            return self.mirrored(across) or self.through_prefix(across)
        return self.through_bins(along) if along else None

    def condition(self) -> Expr:
        bound = self.bound
        op, end = (
            ("lt", bound.end) if loads(bound.end) and bound.offset else ("le", plus(bound.end, bound.offset))
        )
        return compare(op, *((end, bound.position) if bound.reverse else (bound.position, end)))

    def body(self, *conditions: Expr) -> Expr:
        return filtered([*conditions, *self.inner], self.term, self.stage.combiner)

    def part(self, suffix: str, axes: tuple[Axis, ...], body: Expr, reduce_axes: tuple[Axis, ...]) -> Stage:
        return Stage(f"{self.stage.name}.{suffix}", axes, body, body.dtype, reduce_axes, self.stage.combiner)

    def pointwise(self, body: Expr) -> Stage:
        return replace(self.stage, body=body, reduce_axes=(), combiner=None)

    def starts_empty(self, along: Axis, across: Axis) -> bool:
        """Return whether the first output has at most one term, which a one-pass scan requires.

        `along` is the output axis and `across` the reduction axis: `i` and `k` in the bound `k <= i`.
        """
        if not self.bound.reverse:
            return self.bound.offset <= 0
        return self.excess(across, along) <= self.bound.offset

    def excess(self, longer: Axis, shorter: Axis) -> int:
        """Return an upper bound on how many more values the axis `longer` has than `shorter`.

        Both axes are assumed not to be empty.
        """
        difference = Linear.of(_unclamped(longer.count), _unclamped(shorter.count)).expr
        return affine.bounds(difference, size_ranges(self.op.sizes))[1]

    def shifted_body(self, along: Axis, across: Axis, element: Expr) -> Expr:
        """Return the term that a scan adds for the output at `element`: `X[i - 1]` if `k < i`.

        `along` is the output axis (`i`), and `across` is the reduction axis (`k`).
        """
        position, offset = plus(element, self.bound.offset), self.bound.offset
        exists = [compare("le", number(0), position)] if offset < 0 else []
        if self.excess(along, across) + offset > 0:
            exists.append(compare("lt", position, across.count))
        return substituted(self.body(*exists), {across.name: position})

    def element(self, along: Axis) -> Expr:
        """Return the output index of the scan's current iteration. A reverse scan starts at the end."""
        forward = Var(along.name)
        return integer("sub", plus(along.count, -1), forward) if self.bound.reverse else forward

    def scan(self, along: Axis, across: Axis) -> Scan:
        stage, element = self.stage, self.element(along)
        return Scan(
            stage.name,
            stage.axes,
            self.shifted_body(along, across, element),
            stage.dtype,
            (along,),
            stage.combiner,
            batch_axes=self.batch,
            indices=tuple(element if axis == along else Var(axis.name) for axis in stage.axes),
            initial=identity(stage.combiner or "", self.term.dtype),
        )

    def mirrored(self, across: Axis) -> list[Stage] | None:
        """If the bound falls as an axis rises, as in `k < N - i`, return a scan that stores backwards."""
        stage, falling = self.stage, Linear.of(self.bound.end).times(-1).expr
        along = next((axis for axis in stage.axes if Var(axis.name) == falling and not axis.limit), None)
        if not along or len(stage.reduce_axes) > 1:
            return None
        bound = replace(self.bound, end=falling, offset=self.bound.offset - (along.extent - 1))
        rising = _Running(stage, bound, {along.name}, self.inner, self.term, self.op)
        if along in self.batch or not rising.starts_empty(along, across):
            return None
        scan, last = rising.scan(along, across), number(along.extent - 1)
        pairs = zip(stage.axes, scan.indices, strict=True)
        return [
            replace(scan, indices=tuple(integer("sub", last, x) if axis == along else x for axis, x in pairs))
        ]

    def over(self, terms: Stage, along: Axis) -> list[Stage]:
        """Return the stage `terms`, and a scan of it on the axis `along` that replaces this stage."""
        axis = replace(along, name=fresh(along.name, self.taken))
        term = substituted(load_of(terms), {along.name: Var(axis.name)})
        bound = Bound(Var(axis.name), Var(along.name), 0, self.bound.reverse)
        return [terms, _Running(self.stage, bound, {along.name}, [], term, self.op).scan(along, axis)]

    def through_prefix(self, across: Axis) -> list[Stage] | None:
        """Rewrite the reduction as a scan into a stage `Y.prefix`, which each output indexes by its bound.

        `Y.prefix[j]` combines the terms before position `j`, or in reverse, the terms from position `j` on.
        """
        bound = self.bound
        cut = Axis(fresh("cut", self.taken), across.extent + 1, across.limit and plus(across.limit, 1))
        position, end = Var(across.name), Var(cut.name)
        condition = compare("le", end, position) if bound.reverse else compare("lt", position, end)
        batch = tuple(axis for axis in self.batch if axis.name in mentioned([self.term, *self.inner]))
        # An axis along which the terms are contiguous stays last, so that vectors can run along it.
        last = [x for x in in_memory_order(self.term, (*batch, across))[-1:] if x != across and x.extent > 1]
        axes = (*(axis for axis in batch if axis not in last), cut, *last)
        prefix = self.part("prefix", axes, self.body(condition), self.stage.reduce_axes)
        offset = bound.offset + (not bound.reverse)
        clamped = integer("min", integer("max", bound.end, number(-offset)), plus(across.count, -offset))
        indices = tuple(plus(clamped, offset) if axis == cut else Var(axis.name) for axis in axes)
        return [prefix, self.pointwise(Load(prefix.name, indices, prefix.dtype))]

    def through_bins(self, along: Axis) -> list[Stage]:
        """Scatter each term into the bin of the first output that includes it, and then scan over the bins.

        A term that no output includes is dropped.
        """
        bound = self.bound
        if bound.reverse:
            key = integer("min", bound.position, plus(along.count, bound.offset - 1))
        else:
            key = integer("max", bound.position, number(bound.offset))
        equation = compare("eq", plus(key, -bound.offset), Var(along.name))
        body = filtered([*self.inner, equation], self.term, self.stage.combiner)
        return self.over(self.part("bins", self.stage.axes, body, self.stage.reduce_axes), along)

    def keyed(self, along: Axis, across: Axis) -> list[Stage] | None:
        match self.others:
            case [Binary("eq", a, b)] if a.dtype != BOOL and not is_float(a.dtype):
                key, lookup = (a, b) if across.name in variables(a) else (b, a)
            case _:
                return None
        crossed = along.name in variables(key) or across.name in variables(lookup)
        # Here the keys are evaluated apart from each other, and before the conditions written after them.
        if crossed or len(self.stage.reduce_axes) > 1 or any(map(can_fail, (self.term, a, b, *self.inner))):
            return None
        key, lookup = as_index(key), as_index(lookup)
        same = substituted(key, {across.name: Var(along.name)}) == lookup
        table = choose_slots(self.op, self.stage, lookup, along, same)
        key, lookup = table.slot(key), table.slot(lookup)
        slots, literal = Axis(fresh("key", self.taken), table.count), self.stage if table.may_miss else None
        element, scan = self.element(along), self.scan(along, across)
        # A rank looks its total up and then adds to it, which touches one slot where the other order touches
        # two. That order also evaluates the last term, which no element has, so the term must load nothing.
        is_rank = same and self.bound == Bound(Var(across.name), Var(along.name), -1, False)
        exclusive = is_rank and self.excess(along, across) <= 1 and not loads(self.body())
        position = element if exclusive else plus(element, self.bound.offset)
        if exclusive:
            scan = replace(scan, body=substituted(self.body(), {across.name: position}))
        key, lookup = substituted(key, {across.name: position}), substituted(lookup, {along.name: element})
        fields = {name: getattr(scan, name) for name in scan.__dataclass_fields__}
        return [
            KeyedScan(**fields, key=key, lookup=lookup, slots=slots, literal=literal, exclusive=exclusive)
        ]
