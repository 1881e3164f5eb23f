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

from dataclasses import replace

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
)
from pipeline.lowering.ir import (
    UNROLL,
    VECTORIZE,
    Allocate,
    Block,
    For,
    If,
    Let,
    Stmt,
)
from pipeline.lowering.ir.simplify import constraint, logical, negate
from pipeline.lowering.ir.traversal import (
    branch,
    does_nothing,
    enter,
    map_blocks,
    map_expressions,
    ranges_where,
    substitute,
    unrolled_size,
)
from pipeline.lowering.passes.loop_ends import shorten_loop
from pipeline.lowering.passes.tile_guards import find_guards, segmentations

_BUDGET = 2400  # the most unrolled stores in all the copies of one nest


def partition_loops(block: Block, sizes: Ranges) -> Block:
    """Separate full tiles from edge tiles, so that the full tiles run without bounds guards.

    `sizes` has the ranges of the run-time sizes. A top-level branch, which chooses a variant, narrows them.
    """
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
        # Each stage in a sliding loop reaches the edges in its own iterations, so it gets its own branches.
        parts = [(inner,) for inner in stmt.body] if stmt.slides else [stmt.body]
        body = tuple(inner for part in parts for inner in visit(part, enter(ranges, stmt), share, done))
        if not does_nothing(body):
            result += shorten_loop(replace(stmt, body=body), ranges)
    return tuple(result)


def _branch_on_bases(block: Block, ranges: Ranges, budget: int, done: frozenset[Index]) -> Block:
    """Specialise the block for full and edge tiles, by branching on the outer-loop part (base) of its guards.

    `budget` limits the unrolled size of all copies, and `done` holds the bases that were already branched on.
    """
    found = [
        [guard for guard in find_guards(stmt, ranges, ranges) if guard.base not in done] for stmt in block
    ]
    for base in dict.fromkeys(guard.base for guards in found for guard in guards):
        places = [place for place, guards in enumerate(found) if any(guard.base == base for guard in guards)]
        span = block[places[0] : places[-1] + 1]
        allocations = tuple(stmt for stmt in span if isinstance(stmt, Allocate))
        span = tuple(stmt for stmt in span if not isinstance(stmt, Allocate))
        guards = list({guard for guards in found for guard in guards if guard.base == base})
        for segments in segmentations(guards, ranges):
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


def _assume(block: Block, base: Index, segment: Interval, ranges: Ranges, lanes: int) -> Block:
    """Simplify the block's guards, assuming that the index `base` lies in the interval `segment`.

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
