"""Finds the guards inside a tile, and the values of the outer loops that need their own copy of the tile.

The guard `6 * i0 + i1 < 509`, with `i1` unrolled, has the base `i0`. It holds throughout the tile while the
base is from 0 to 83, so those values form one segment, and 84 forms another. See `partition`.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.affine import Interval, Ranges
from pipeline.base.expr import (
    Constraint,
    Index,
    variables,
    walk,
)
from pipeline.language.bounds import can_fail
from pipeline.lowering.ir import (
    UNROLL,
    VECTORIZE,
    For,
    If,
    Let,
    Stmt,
    blocks,
    expressions,
)
from pipeline.lowering.ir.traversal import enter

_MOST_EDGES = 6  # the most values of one base that get a copy each
_MOST_VECTOR_EDGES = 8  # the most copies for the values at which a run-time extent ends within a tile
_MOST_VALUES = 1 << 14  # the most values of a base that are listed one by one


@dataclass(frozen=True)
class TileGuard:
    """A guard inside a tile, in the form `base * weight + inner >= 0` (or `== 0` with `equality`).

    `base` depends on the outer loops. `inner` is the interval that the tile's unrolled and vector loops add.
    """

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


def find_guards(stmt: Stmt, outer: Ranges, ranges: Ranges, vector: For | None = None) -> Iterator[TileGuard]:
    """Yield the guards in `stmt` that combine `outer` loops with only unrolled and vector loops.

    `ranges` also holds the unrolled and vector loops entered so far, and `vector` is the enclosing vector
    loop.
    """
    if isinstance(stmt, For):
        known = enter(ranges, stmt) if stmt.kind in (UNROLL, VECTORIZE) else ranges
        for inner in stmt.body:
            yield from find_guards(inner, outer, known, stmt if stmt.kind == VECTORIZE else None)
        return
    for inner in itertools.chain(*blocks(stmt)):
        yield from find_guards(inner, outer, ranges, vector)
    # A branch with two arms is left where it is, because an earlier branch would copy the code in between.
    tested = () if isinstance(stmt, Let) or (isinstance(stmt, If) and stmt.orelse) else expressions(stmt)[-1:]
    for node in (node for expr in tested for node in walk(expr)):
        if isinstance(node, Constraint) and variables(node) <= ranges.keys():
            moving, fixed = affine.partition(node.index, {str(name) for name in ranges if name not in outer})
            if fixed.terms and not can_fail(fixed):
                weight = math.gcd(*(value for _, value in fixed.terms)) * _sign(fixed, outer)
                base = Index(tuple((term, value // weight) for term, value in fixed.terms), 0)
                span = affine.bounds(affine.shift(moving, fixed.offset), ranges)
                # A run-time extent is the only variable that enters the guard of a remainder with a plus.
                varies = isinstance(stmt, If) and stmt.remainder and any(n > 0 for _, n in fixed.terms)
                cut = vector and varies and affine.stride(moving, vector.var) == -1 and not node.equality
                yield TileGuard(base, weight, span, node.equality, vector.extent if vector and cut else 0)


def _sign(fixed: Index, outer: Ranges) -> int:
    """Return 1 or -1, whichever makes `fixed` grow with its innermost loop, so full tiles come first."""
    weights = dict(fixed.terms)
    innermost = next((name for name in reversed(list(outer)) if name in weights), fixed.terms[0][0])
    return 1 if weights[innermost] > 0 else -1


def segmentations(guards: list[TileGuard], ranges: Ranges) -> Iterator[list[Interval]]:
    """Yield ways to split the guards' outer-loop index (base) into intervals that share code, finest first.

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


def _values(guards: list[TileGuard], ranges: Ranges) -> list[int]:
    """Return the sorted values of the guards' shared outer-loop index (base) to consider for partitioning.

    If there are many, keep only those near a point where a guard's outcome changes.
    """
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
