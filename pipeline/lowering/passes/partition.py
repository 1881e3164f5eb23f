"""Take tests of indices out of the tiles: full tiles run without guards, and each edge gets its own copy.

A test inside a tile is `base + inner >= 0`. `inner` is over the tile's unrolled and vector loops, which the
emitter knows as constants. `base` is over the loops outside, and takes few values for which the outcome
differs within the tile. So the loop that completes `base` branches on it:

    for i0 in range(85):                     for i0 in range(85):
        for i1 in unroll(6):          ->         if i0 < 84: for i1 in unroll(6): ...
            if i0 * 6 + i1 < 509: ...            else:       for i1 in unroll(6): if i1 < 5: ...

Remainders, padding and the holes of a transposed convolution are all this one case.
"""

import itertools
import math
from collections.abc import Iterator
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
    Stmt,
    blocks,
    expressions,
    statements,
)
from pipeline.lowering.ir.simplify import constraint, logical, negate
from pipeline.lowering.ir.traversal import (
    branch,
    can_fault,
    does_nothing,
    enter,
    map_blocks,
    map_expressions,
    substitute,
    unrolled_size,
)

_BUDGET = 2400  # unrolled stores that the copies of one nest may come to
_MOST_EDGES = 6  # values of one base that get a copy each
_MOST_VALUES = 1 << 14  # of a base, to list one by one


@dataclass(frozen=True)
class _Test:
    """A constraint on `base * weight + inner`."""

    base: Index
    weight: int
    inner: Interval
    equality: bool

    def outcome(self, value: int) -> bool | None:
        low, high = (value * self.weight + end for end in self.inner)
        if high < 0 or (self.equality and low > 0):
            return False
        return True if low >= 0 and (not self.equality or high == 0) else None


def partition_loops(block: Block) -> Block:
    return _descend(block, {}, _BUDGET, frozenset())


def _descend(block: Block, ranges: Ranges, budget: int, done: frozenset[Index]) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if not isinstance(stmt, For):
            result.append(map_blocks(stmt, lambda arm: _descend(arm, ranges, budget, done)))
            continue
        visit = _descend if stmt.kind in (UNROLL, VECTORIZE) else _cut
        share = budget // stmt.extent if stmt.kind == UNROLL else budget
        body = visit(stmt.body, enter(ranges, stmt), share, done)
        if not does_nothing(body):
            result += _tighten(replace(stmt, body=body), ranges)
    return tuple(result)


def _cut(block: Block, ranges: Ranges, budget: int, done: frozenset[Index]) -> Block:
    """Branch on one base that the loops so far complete, round the statements that test it."""
    found = [[test for test in _tests(stmt, ranges, ranges) if test.base not in done] for stmt in block]
    for base in dict.fromkeys(test.base for tests in found for test in tests):
        places = [place for place, tests in enumerate(found) if any(test.base == base for test in tests)]
        span = block[places[0] : places[-1] + 1]
        allocations = tuple(stmt for stmt in span if isinstance(stmt, Allocate))
        span = tuple(stmt for stmt in span if not isinstance(stmt, Allocate))
        tests = list({test for tests in found for test in tests if test.base == base})
        for edges in (_MOST_EDGES, 0):
            segments = _segments(tests, ranges, edges)
            copies = [_assume(span, base, segment, ranges) for segment in segments]
            size, once = sum(map(unrolled_size, copies)), unrolled_size(span)
            if segments and size <= max(budget, once):
                share = budget * once // max(size, 1)
                chain = _chain(base, segments, [_cut(copy, ranges, share, done | {base}) for copy in copies])
                head = _cut(block[: places[0]], ranges, budget, done)
                return head + allocations + chain + _cut(block[places[-1] + 1 :], ranges, budget, done)
    return _descend(block, ranges, budget, done)


def _tests(stmt: Stmt, outer: Ranges, ranges: Ranges) -> Iterator[_Test]:
    """The tests in a statement that involve `outer` loops, and otherwise only unrolled and vector loops."""
    if isinstance(stmt, For):
        known = enter(ranges, stmt) if stmt.kind in (UNROLL, VECTORIZE) else ranges
        for inner in stmt.body:
            yield from _tests(inner, outer, known)
        return
    for inner in itertools.chain(*blocks(stmt)):
        yield from _tests(inner, outer, ranges)
    # A test with two arms stands where it belongs: branching on it sooner would copy all that is between.
    tested = () if isinstance(stmt, If) and stmt.orelse else expressions(stmt)[-1:]
    for node in (node for expr in tested for node in walk(expr)):
        if isinstance(node, Constraint) and variables(node) <= ranges.keys():
            moving, fixed = affine.partition(node.index, {str(name) for name in ranges if name not in outer})
            if fixed.terms and not can_fault(fixed):
                weight = math.gcd(*(value for _, value in fixed.terms)) * (1 if fixed.terms[0][1] > 0 else -1)
                base = Index(tuple((term, value // weight) for term, value in fixed.terms), 0)
                yield _Test(
                    base, weight, affine.bounds(affine.shift(moving, fixed.offset), ranges), node.equality
                )


def _segments(tests: list[_Test], ranges: Ranges, most_edges: int) -> list[Interval]:
    """Runs of the base's values with the same outcomes. A few undecided values stand alone."""
    values = _values(tests, ranges)
    outcomes = {value: tuple(test.outcome(value) for test in tests) for value in values}
    apart = sum(None in outcome for outcome in outcomes.values()) <= most_edges

    def kind(value: int) -> object:
        return outcomes[value] if None not in outcomes[value] else (value if apart else None)

    runs = [list(run) for _, run in itertools.groupby(values, kind)]
    return [(run[0], run[-1]) for run in runs] if len(runs) > 1 or len(values) == 1 else []


def _values(tests: list[_Test], ranges: Ranges) -> list[int]:
    """The base's values in order; where they are many, at least both ends of each run of equal outcomes."""
    base = tests[0].base
    spans = [(affine.bounds(affine.variable(term), ranges), weight) for term, weight in base.terms]
    if len(spans) > 1 and math.prod(high - low + 1 for (low, high), _ in spans) <= _MOST_VALUES:
        values = {0}
        for (low, high), weight in spans:
            values = {value + weight * step for value in values for step in range(low, high + 1)}
        return sorted(values)
    low, high = affine.bounds(base, ranges)
    turns = {low, high, *(-end // test.weight for test in tests for end in test.inner)}
    near = (turn + step for turn in turns for step in range(-_MOST_EDGES - 2, _MOST_EDGES + 3))
    return sorted({value for value in near if low <= value <= high})


def _assume(block: Block, base: Index, segment: Interval, ranges: Ranges) -> Block:
    """The block with the tests folded that `low <= base <= high` decides."""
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
            return decided if isinstance(decided, Const) else expr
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
    """Where the whole body is under an upper bound on the loop's variable, end the loop there instead."""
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
        steady = (replace(loop, body=body, limits=(*loop.limits, count)),)
    elif count.offset > 0:
        steady = (replace(loop, body=body, extent=min(loop.extent, count.offset)),)
    if not orelse:
        return steady
    # Keep a hot loop free of branches, which no load is hoisted out of: its one last iteration follows it.
    if count.terms or count.offset != loop.extent - 1:
        return (loop,)
    return steady + substitute(orelse, {loop.var: count}, ranges)
