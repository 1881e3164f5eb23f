"""Loop partitioning: full tiles run without guards, and each tile at an edge gets its own copy of the code.

A guard inside a tile has the form `base + inner >= 0`. `inner` is a sum over the tile's unrolled and vector
loops, whose values the emitter knows as constants. `base` is a sum over the outer loops and the run-time
sizes. Only a few values of `base` make the guard differ within the tile, so the innermost of its loops
branches on it:

    for i0 in range(85):                     for i0 in range(85):
        for i1 in unroll(6):          ->         if i0 < 84: for i1 in unroll(6): ...
            if i0 * 6 + i1 < 509: ...            else:       for i1 in unroll(6): if i1 < 5: ...

This covers remainders, padding, the holes of a transposed convolution, and extents that vary. With `M` in
place of 509, the base is `6 * i0 - M`, and there is a copy for each number of remaining rows.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.affine import Interval, Ranges
from pipeline.base.expr import (
    Binary,
    Const,
    Constraint,
    Expr,
    Index,
    Select,
    Unary,
    conjunction,
    map_operands,
    variables,
    walk,
)
from pipeline.lowering.ir import (
    SERIAL,
    UNROLL,
    VECTORIZE,
    Allocate,
    Block,
    For,
    If,
    Let,
    Stmt,
    blocks,
    expressions,
    statements,
)
from pipeline.lowering.ir.simplify import combined, constraint, inside, logical, negate
from pipeline.lowering.ir.traversal import (
    branch,
    can_fault,
    does_nothing,
    enter,
    map_blocks,
    map_expressions,
    ranges_where,
    substitute,
    unrolled_size,
)

_BUDGET = 2400  # the most unrolled stores in all the copies of one nest
_MOST_EDGES = 6  # the most values of one base that get a copy each
_MOST_VECTOR_EDGES = 8  # the most copies for the values at which a run-time extent ends within a tile
_MOST_VALUES = 1 << 14  # the most values of a base that are listed one by one


@dataclass(frozen=True)
class _Guard:
    """A constraint on `base * weight + inner`."""

    base: Index
    weight: int
    inner: Interval
    equality: bool
    lanes: int = 0  # the width of the vector loop, if the guard cuts that loop short at a run-time extent

    def outcome(self, value: int) -> bool | None:
        low, high = (value * self.weight + end for end in self.inner)
        if high < 0 or (self.equality and low > 0):
            return False
        return True if low >= 0 and (not self.equality or high == 0) else None


def partition_loops(block: Block, sizes: Ranges) -> Block:
    """A branch outside all loops chooses a variant, and so narrows the ranges of the sizes."""
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, If):
            taken, other = (ranges_where(sizes, test) for test in (stmt.condition, negate(stmt.condition)))
            body, orelse = partition_loops(stmt.body, taken), partition_loops(stmt.orelse, other)
            result.append(replace(stmt, body=body, orelse=orelse))
        else:
            result += _descend((stmt,), sizes, _BUDGET, frozenset())
    return tuple(result)


def _descend(block: Block, ranges: Ranges, budget: int, done: frozenset[Index]) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Let):
            result.append(replace(stmt, body=_branch_on_bases(stmt.body, enter(ranges, stmt), budget, done)))
            continue
        if not isinstance(stmt, For):
            result.append(map_blocks(stmt, lambda arm: _descend(arm, ranges, budget, done)))
            continue
        visit = _descend if stmt.kind in (UNROLL, VECTORIZE) else _branch_on_bases
        share = budget // stmt.extent if stmt.kind == UNROLL else budget
        body = visit(stmt.body, enter(ranges, stmt), share, done)
        if not does_nothing(body):
            result += _tighten(replace(stmt, body=body), ranges)
    return tuple(result)


def _branch_on_bases(block: Block, ranges: Ranges, budget: int, done: frozenset[Index]) -> Block:
    """Put a branch around the statements whose guards have a base that the enclosing loops determine."""
    found = [[guard for guard in _guards(stmt, ranges, ranges) if guard.base not in done] for stmt in block]
    for base in dict.fromkeys(guard.base for guards in found for guard in guards):
        places = [place for place, guards in enumerate(found) if any(guard.base == base for guard in guards)]
        span = block[places[0] : places[-1] + 1]
        allocations = tuple(stmt for stmt in span if isinstance(stmt, Allocate))
        span = tuple(stmt for stmt in span if not isinstance(stmt, Allocate))
        guards = list({guard for guards in found for guard in guards if guard.base == base})
        for segments in _segmentations(guards, ranges):
            lanes = max(guard.lanes for guard in guards)
            copies = [_assume(span, base, segment, ranges, lanes) for segment in segments]
            size, once = sum(map(unrolled_size, copies)), unrolled_size(span)
            if size <= max(budget, once):
                share = budget * once // max(size, 1)
                chain = _chain(
                    base, segments, [_branch_on_bases(copy, ranges, share, done | {base}) for copy in copies]
                )
                head = _branch_on_bases(block[: places[0]], ranges, budget, done)
                return (
                    head
                    + allocations
                    + chain
                    + _branch_on_bases(block[places[-1] + 1 :], ranges, budget, done)
                )
    return _descend(block, ranges, budget, done)


def _guards(stmt: Stmt, outer: Ranges, ranges: Ranges, vector: For | None = None) -> Iterator[_Guard]:
    """Yield the guards that involve `outer` loops, and otherwise only unrolled and vector loops."""
    if isinstance(stmt, For):
        known = enter(ranges, stmt) if stmt.kind in (UNROLL, VECTORIZE) else ranges
        for inner in stmt.body:
            yield from _guards(inner, outer, known, stmt if stmt.kind == VECTORIZE else None)
        return
    for inner in itertools.chain(*blocks(stmt)):
        yield from _guards(inner, outer, ranges, vector)
    # A branch with two arms is left where it is, because an earlier branch would copy the code in between.
    tested = () if isinstance(stmt, Let) or (isinstance(stmt, If) and stmt.orelse) else expressions(stmt)[-1:]
    for node in (node for expr in tested for node in walk(expr)):
        if isinstance(node, Constraint) and variables(node) <= ranges.keys():
            moving, fixed = affine.partition(node.index, {str(name) for name in ranges if name not in outer})
            if fixed.terms and not can_fault(fixed):
                weight = math.gcd(*(value for _, value in fixed.terms)) * _sign(fixed, outer)
                base = Index(tuple((term, value // weight) for term, value in fixed.terms), 0)
                span = affine.bounds(affine.shift(moving, fixed.offset), ranges)
                # A run-time extent is the only variable that enters the guard of a remainder with a plus.
                varies = isinstance(stmt, If) and stmt.remainder and any(n > 0 for _, n in fixed.terms)
                cut = vector and varies and affine.stride(moving, vector.var) == -1 and not node.equality
                yield _Guard(base, weight, span, node.equality, vector.extent if vector and cut else 0)


def _sign(fixed: Index, outer: Ranges) -> int:
    """Return the sign that makes a base rise with its innermost loop, so that the full tiles come first."""
    weights = dict(fixed.terms)
    innermost = next((name for name in reversed(list(outer)) if name in weights), fixed.terms[0][0])
    return 1 if weights[innermost] > 0 else -1


def _segmentations(guards: list[_Guard], ranges: Ranges) -> Iterator[list[Interval]]:
    """Yield ways to group the base's values into runs that share a copy of the code, finest first.

    A value is undecided if it leaves a guard to the tile's own loops. If there are few such values, each gets
    a copy. Otherwise those with equally many whole vectors may share one, in which one vector is masked.
    """
    values = _values(guards, ranges)
    outcomes = {value: tuple(guard.outcome(value) for guard in guards) for value in values}
    cut = next((guard for guard in guards if guard.lanes), None)

    def vectors(value: int) -> tuple[int, bool]:
        assert cut
        whole, rest = divmod(value * cut.weight + cut.inner[1] + 1, cut.lanes)
        return whole, bool(rest)

    undecided = [value for value in values if None in outcomes[value]]
    keys: list[Callable[[int], object]] = [lambda value: value] if len(undecided) <= _MOST_EDGES else []
    if cut and not keys:
        keys += [vectors, lambda value: vectors(value)[0]]
        keys = [key for key in keys if len(set(map(key, undecided))) <= _MOST_VECTOR_EDGES]
    keys.append(lambda _: None)
    for key in keys:
        kinds = {value: key(value) if None in outcome else [outcome] for value, outcome in outcomes.items()}
        runs = [list(run) for _, run in itertools.groupby(values, kinds.__getitem__)]
        if len(runs) > 1 or len(values) == 1:
            yield [(run[0], run[-1]) for run in runs]


def _values(guards: list[_Guard], ranges: Ranges) -> list[int]:
    """Return the base's values in order. If there are many, keep those near a change of some outcome."""
    base = guards[0].base
    spans = [(affine.bounds(affine.variable(term), ranges), weight) for term, weight in base.terms]
    if len(spans) > 1 and math.prod(high - low + 1 for (low, high), _ in spans) <= _MOST_VALUES:
        values = {0}
        for (low, high), weight in spans:
            values = {value + weight * step for value in values for step in range(low, high + 1)}
        return sorted(values)
    low, high = affine.bounds(base, ranges)
    changes = {low, high, *(-end // guard.weight for guard in guards for end in guard.inner)}
    near = (change + step for change in changes for step in range(-_MOST_EDGES - 2, _MOST_EDGES + 3))
    edges = (sorted(-end // guard.weight for end in guard.inner) for guard in guards if guard.lanes)
    between = (value for first, last in edges for value in range(first, last))
    return sorted({value for value in itertools.chain(near, between) if low <= value <= high})


def _assume(block: Block, base: Index, segment: Interval, ranges: Ranges, lanes: int) -> Block:
    """Return the block, with every guard folded that `low <= base <= high` decides.

    If the segment is shorter than a vector of `lanes`, each remaining guard on the base also gets the bounds
    that hold throughout the segment. The emitter then needs a mask for only one vector of a tile.
    """
    low, high = segment
    first, unit = base.terms[0]
    if low == high and base == affine.variable(first) and isinstance(first, str):
        return substitute(block, {first: affine.constant(low)}, ranges)

    def fold(expr: Expr, known: Ranges) -> Expr:
        if isinstance(expr, Constraint):
            weight = dict(expr.index.terms).get(first, 0) // unit
            rest = affine.add(expr.index, base, -weight)
            if len(rest.terms) != len(expr.index.terms) - len(base.terms):
                return expr
            if low == high:
                return constraint(affine.shift(rest, weight * low), known, expr.equality)
            widened = affine.add(rest, affine.variable("#base"), weight)
            decided = constraint(widened, {**known, "#base": segment}, expr.equality)
            if isinstance(decided, Const) or high - low >= lanes or expr.equality:
                return decided if isinstance(decided, Const) else expr
            certain, possible = (
                constraint(affine.shift(rest, x), known) for x in sorted((weight * low, weight * high))
            )
            return logical("or", certain, logical("and", possible, expr))
        match changed := map_operands(expr, lambda operand: fold(operand, known)):
            case Select(Const(value), a, b):
                return a if value else b
            case Binary("and" | "or" as op, a, b):
                return logical(op, a, b)
            case Unary("not", a):
                return negate(a)
        return changed

    return map_expressions(block, ranges, fold)


def _chain(base: Index, segments: list[Interval], copies: list[Block]) -> Block:
    chain = copies[-1]
    for (_, high), copy, following in reversed(list(zip(segments, copies, copies[1:], strict=False))):
        if copy != following:
            chain = branch(Constraint(affine.shift(affine.scale(base, -1), high)), copy, chain)
    return chain


def _tighten(loop: For, ranges: Ranges) -> Block:
    """If the whole body is under an upper bound on the loop's variable, end the loop at that bound."""
    match loop.body:
        case (If(Constraint(index, False), body, orelse),) if loop.kind == SERIAL:
            step = -(affine.stride(index, loop.var) or 0)
        case _:
            return (loop,)
    innermost = not any(isinstance(stmt, For) and stmt.kind == SERIAL for stmt in statements(body))
    if step <= 0 or can_fault(index) or (orelse and not (loop.reduces or innermost)):
        return (loop,)
    last, _ = affine.divide(affine.add(index, affine.variable(loop.var), step), step, ranges)
    count = affine.shift(last, 1)
    steady: Block = ()
    if count.terms:
        steady = (replace(loop, body=body, limits=tuple(dict.fromkeys((*loop.limits, count)))),)
    elif count.offset > 0:
        steady = (replace(loop, body=body, extent=min(loop.extent, count.offset)),)
    if not orelse:
        return steady
    # No load is hoisted out of a branch, so a hot loop's last, partial iteration is peeled off.
    if not count.terms:
        return (
            steady + substitute(orelse, {loop.var: count}, ranges)
            if count.offset == loop.extent - 1
            else (loop,)
        )
    if not _ends_within(orelse, index, step):
        return (loop,)
    last = combined("max", count, affine.ZERO, ranges)
    ends = [affine.constant(loop.extent), *loop.limits]
    return steady + branch(
        conjunction(inside([last] * len(ends), ends, ranges)), substitute(orelse, {loop.var: last}, ranges)
    )


def _ends_within(block: Block, index: Index, step: int) -> bool:
    """Return whether a chain of branches does nothing once `index` is below `-step`."""
    match block:
        case (If(Constraint(other, False), _, orelse),) if other.terms == index.terms:
            return other.offset - index.offset <= step and _ends_within(orelse, index, step)
    return not block
