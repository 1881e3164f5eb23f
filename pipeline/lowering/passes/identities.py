"""Skips the terms of a reduction that an index condition makes zero, as in a padded convolution.

    acc += (X[h - 1] if h >= 1 else 0) * F[r]    ->    if h >= 1: acc += X[h - 1] * F[r]

Loop partitioning can then remove the condition from the inner loop. Skipping is exact even if `F[r]` is
infinite, because the language defines a zero of padding to add nothing (see `language.padding`).
"""

from dataclasses import replace

from pipeline.base.dtypes import BOOL
from pipeline.base.expr import Binary, Cast, Const, Expr, Select, conjunction, loads
from pipeline.language.bounds import can_fail
from pipeline.language.operator import identity
from pipeline.lowering.ir import Block, Stmt, Store
from pipeline.lowering.ir.simplify import negate
from pipeline.lowering.ir.traversal import branch, map_blocks


def skip_identities(block: Block) -> Block:
    """Turn index conditions that zero a reduction's term, as padding does, into guards on its update."""
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Store) and stmt.combiner:
            value, guard = without_identities(stmt.value, stmt.combiner)
            result += branch(guard, (replace(stmt, value=value),))
        else:
            result.append(map_blocks(stmt, skip_identities))
    return tuple(result)


def without_identities(term: Expr, combiner: str) -> tuple[Expr, Expr]:
    """Split a reduction's term into a simpler term and a guard, outside which the term is the identity.

    In a sum, `(X[h - 1] if h >= 1 else 0) * F[r]` gives `X[h - 1] * F[r]` and `h >= 1`.
    """
    guards: list[Expr] = []

    def strip(value: Expr) -> Expr:
        match value:
            case Select(condition, a, b) if not loads(condition) and not can_fail(condition):
                for guard, kept, other in ((condition, a, b), (negate(condition), b, a)):
                    if isinstance(other, Const) and other.value == identity(combiner, other.dtype).value:
                        guards.append(guard)
                        return strip(kept)
            case Binary("mul", a, b) if combiner == "sum":
                # A factor that can fault is evaluated even when the other factor is zero.
                a, b = (factor if can_fail(other) else strip(factor) for factor, other in ((a, b), (b, a)))
                one = Const(1, value.dtype)  # It is what remains of a mask factor such as `(k <= i)`.
                return a if b == one else b if a == one else Binary("mul", a, b, value.dtype)
            case Cast(a) if combiner == "sum" and a.dtype != BOOL:
                return Cast(strip(a), value.dtype)
        return value

    return strip(term), conjunction(guards)
