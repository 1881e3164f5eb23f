"""Gives loops run-time trip counts, so that they stop at a dynamic extent instead of its static upper bound.

Tiles keep their static sizes. The guard at an extent's end stays in the body, and each loop around it stops
where no later iteration can pass that guard:

    for i0 in range(86):                      for i0 in range(min(86, (M - 1) // 6 + 1)):
        for i1 in unroll(6):           ->         for i1 in unroll(6):
            if 6 * i0 + i1 < M: ...                   if 6 * i0 + i1 < M: ...

Loop partitioning later removes the guard from the full tiles.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Constraint, Expr, Index
from pipeline.lowering.ir import LIMITED_KINDS
from pipeline.lowering.ir.simplify import combined
from pipeline.lowering.nest.loops import NestLoop


def limit_loops(
    loops: Sequence[NestLoop], guards: Sequence[Expr], ranges: Ranges, exempt: Collection[str] = ()
) -> list[NestLoop]:
    """Give each loop a run-time limit at the iteration from which one of the guards always fails.

    For the guard `6 * i0 + i1 < M`, the loop `i0` stops at `ceil(M / 6)`. A loop named in `exempt` gets no
    limit.
    """
    limited = []
    for depth, loop in enumerate(loops, 1):
        inner = {each.var for each in loops[depth:]}
        may_stop = loop.kind in LIMITED_KINDS and loop.name not in exempt
        found = (_limit(loop, guard, inner, ranges) for guard in guards if may_stop)
        limited.append(replace(loop, limits=tuple(dict.fromkeys(filter(None, found)))))
    return limited


def _limit(loop: NestLoop, guard: Expr, inner: set[str], ranges: Ranges) -> Index | None:
    """Return the iteration of `loop` from which `guard` fails throughout the `inner` loops, or None."""
    if not isinstance(guard, Constraint) or (step := -(affine.stride(guard.index, loop.var) or 0)) <= 0:
        return None
    moving, fixed = affine.partition(affine.add(guard.index, loop.index, step), inner)
    slack = affine.shift(fixed, affine.bounds(moving, ranges)[1])
    limit = affine.shift(affine.divide(slack, step, ranges)[0], 1)
    return limit if affine.bounds(limit, ranges)[0] < loop.extent else None


def at_least_once(loop: NestLoop, ranges: Ranges) -> NestLoop:
    limits = (combined("max", limit, affine.constant(1), ranges) for limit in loop.limits)
    return replace(loop, limits=tuple(limits))


def trip_count(loop: NestLoop, ranges: Ranges) -> Index:
    count = affine.constant(loop.extent)
    for limit in loop.limits:
        count = combined("min", count, limit, ranges)
    return count
