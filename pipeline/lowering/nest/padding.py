"""Keeps stored zero padding from turning a sum into NaN, as `0 * inf` would.

A zero of padding adds nothing, even beside an infinite weight (see `language.padding`). If the padding stage
is inlined, `skip_identities` sees the condition and skips those terms. If the stage is stored or cached, the
kernel multiplies by the stored zero, and `0 * inf` is NaN. There are two remedies:

- With a write cache, the inner loop stays as it is. The finished tile is tested for NaN, and only a tile that
  has one is computed again without the padding. A guard in the loop would slow every convolution.
- Otherwise each term gets a guard.
"""

from collections.abc import Sequence

from pipeline.base.dtypes import BOOL
from pipeline.base.expr import Binary, Const, Expr, Select, conjunction, conjuncts
from pipeline.language.bounds import can_fail
from pipeline.lowering.ir import BLOCK_AXES, PARALLEL, THREAD_AXES
from pipeline.lowering.ir.simplify import Simplifier, logical
from pipeline.lowering.nest.domain import Domain
from pipeline.lowering.passes.identities import without_identities
from pipeline.schedule.state import StagePlan


def missing_guards(term: Expr, counted: Sequence[Expr], domain: Domain) -> list[Expr]:
    """Return the conditions in `counted`, which exclude zero padding, that `term` does not yet test."""
    if not counted:
        return []
    required = conjuncts(Simplifier(domain.axes, domain.ranges)(conjunction(list(counted))))
    shown = conjuncts(without_identities(term, "sum")[1])
    return [guard for guard in required if guard not in shown]


def guard_term(term: Expr, guards: list[Expr]) -> Expr:
    """Return `term if all guards hold else 0`, which keeps zero padding out of a sum."""
    condition = conjunction(guards)
    if can_fail(term):  # It is still evaluated, so that a bad index is reported. Only its NaN is dropped.
        condition = logical("or", Binary("eq", term, term, BOOL), condition)
    zero = Const(0.0, term.dtype)
    if isinstance(condition, Const):
        return term if condition.value else zero
    return Select(condition, term, zero, term.dtype)


def can_recompute(plan: StagePlan, domain: Domain, producers_at: set[str]) -> bool:
    """Return whether one thread can recompute a register tile after its loops end, if it holds a NaN.

    `producers_at` has the loops in which other stages are computed. Their buffers end with those loops.
    """
    if not plan.write_cache or domain.bound_inside(domain.depth(plan.write_cache.at)):
        return False
    inside = domain.levels[domain.depth(plan.write_cache.at) :]
    shared = (PARALLEL, *BLOCK_AXES, *THREAD_AXES)
    return not any(loop.kind in shared or loop.name in producers_at for loop in inside)
