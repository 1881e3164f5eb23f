"""Skip the terms of a reduction that a test of indices makes the identity, such as a padded convolution's.

    acc += (X[h - 1] if h >= 1 else 0) * F[r]    ->    if h >= 1: acc += X[h - 1] * F[r]

So a literal zero of padding adds nothing, even beside an infinite weight.
"""

from dataclasses import replace

from pipeline.base.expr import Binary, Cast, Const, Expr, Select, conjunction, loads
from pipeline.lowering.ir import Block, Stmt, Store
from pipeline.lowering.ir.simplify import negate
from pipeline.lowering.ir.traversal import branch, can_fault, map_blocks
from pipeline.schedule.reduction import identity


def skip_identities(block: Block) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Store) and stmt.combiner:
            tests: list[Expr] = []
            value = _strip(stmt.value, stmt.combiner, tests)
            result += branch(conjunction(tests), (replace(stmt, value=value),))
        else:
            result.append(map_blocks(stmt, skip_identities))
    return tuple(result)


def _strip(value: Expr, combiner: str, tests: list[Expr]) -> Expr:
    """The value where it is not the identity. The conditions for that are added to `tests`."""
    match value:
        case Select(condition, a, b) if not loads(condition) and not can_fault(condition):
            for test, kept, other in ((condition, a, b), (negate(condition), b, a)):
                if isinstance(other, Const) and other.value == identity(combiner, other.dtype).value:
                    tests.append(test)
                    return _strip(kept, combiner, tests)
        case Binary("mul", a, b) if combiner == "sum":
            # A factor that can fault is evaluated even beside a zero.
            a, b = (x if can_fault(other) else _strip(x, combiner, tests) for x, other in ((a, b), (b, a)))
            return Binary("mul", a, b, value.dtype)
        case Cast(a) if combiner == "sum" and a.dtype != "bool":
            return Cast(_strip(a, combiner, tests), value.dtype)
    return value
