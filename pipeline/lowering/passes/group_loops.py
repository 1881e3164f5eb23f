"""Reshapes a loop marked by `tensorize` into a perfect nest whose guards do not depend on that loop.

Only such a nest can become an instruction. Loop partitioning may have split the loop's body into cases, and
an edge of a tensor may cut some groups short:

    for r in tensorize(4):                 for r in tensorize(4):
        for k in vectorize(8):                 for k in vectorize(8):
            if 4 * k + r < 30:       ->            if k < 7: ...
                ...                        for r in unroll(4):
                                               for k in vectorize(8):
                                                   if 4 * k + r < 30 and k >= 7: ...

Every statement in the loop adds to the same sum, so only the order of the terms changes.
"""

from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import FALSE, TRUE, Expr, conjunction, conjuncts, variables
from pipeline.lowering.ir import VECTORIZE, Block, For, If, Stmt, Store, expressions
from pipeline.lowering.ir.simplify import Simplifier, logical, negate
from pipeline.lowering.ir.traversal import branch, enter, map_blocks


def perfect_nest(block: Block) -> list[Stmt]:
    """Return the perfectly nested statements at the start of `block`, outermost first.

    The list ends at the first statement whose body is not exactly one statement.
    """
    nest: list[Stmt] = []
    while len(block) == 1:
        nest.append(stmt := block[0])
        block = stmt.body if isinstance(stmt, For) or (isinstance(stmt, If) and not stmt.orelse) else ()
    return nest


def sink(group: For) -> Block | None:
    """Move a tensorized loop one level inward, into the cases that loop partitioning split its body into.

    Return None if the loop cannot move, or already heads a perfect nest.
    """

    def in_group(block: Block) -> Block:
        return (replace(group, body=block),) if block else ()

    match group.body:
        case (For() | If() as inner,):
            depends_on_group = any(group.var in variables(expr) for expr in expressions(inner))
            is_vector = isinstance(inner, For) and inner.kind == VECTORIZE
            if depends_on_group or is_vector or isinstance(perfect_nest(group.body)[-1], Store):
                return None
            return (map_blocks(inner, in_group),)
        case (_, _, *_):
            return tuple(replace(group, body=(stmt,)) for stmt in group.body)
    return None


def separate_partial_groups(group: For, ranges: Ranges) -> Block | None:
    """Split a tensorized loop that has a guard on its variable into two nests.

    The first covers the groups of terms that are wholly in bounds, and can use the instruction. The second
    covers the others in a plain unrolled loop.
    """
    *levels, store = perfect_nest((group,))
    guards = [level for level in levels if isinstance(level, If) and group.var in variables(level.condition)]
    if not guards or not isinstance(store, Store):
        return None
    for level in levels:
        ranges = enter(ranges, level) if isinstance(level, For) else ranges

    def for_whole_group(condition: Expr) -> Expr:
        copies = (
            Simplifier({group.var: affine.constant(at)}, ranges)(condition) for at in range(group.extent)
        )
        result: Expr = TRUE
        for guard in dict.fromkeys(guard for copy in copies for guard in conjuncts(copy)):
            result = logical("and", result, guard)
        return result

    is_whole = for_whole_group(conjunction([guard.condition for guard in guards]))
    if is_whole == FALSE:
        return (replace(group, tensorize=None),)
    whole: Block = (store,)
    partial = branch(negate(is_whole), (store,))
    for level in reversed(levels):
        if isinstance(level, If):
            whole = branch(for_whole_group(level.condition), whole, remainder=level.remainder)
            partial = branch(level.condition, partial, remainder=level.remainder)
        elif isinstance(level, For):
            whole = (replace(level, body=whole),) if whole else ()
            partial = (replace(level, body=partial, tensorize=None),) if partial else ()
    return whole + partial
