"""Let several calls of a dot-product instruction share one widening.

Some instructions add their products to the two halves of each lane, and must widen those halves before they
could overflow. The operands' ranges say how many calls may come before that:

    for k in range(8):                                     halves[j] = 0
        acc[j] <- dot(A[k, r], B[k, j, r] for r)    ->     for k in range(8):
                                                               halves[j] <- dot(A[k, r], B[k, j, r] for r)
                                                           acc[j] <- dot(halves[j])
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.expr import Const, Load, variables
from pipeline.lowering.ir import (
    SERIAL,
    UNROLL,
    VECTORIZE,
    Allocate,
    Block,
    Buffer,
    Call,
    Element,
    For,
    If,
    Store,
)
from pipeline.lowering.passes.dot_calls import DotProduct, Level, nest_conditions, nest_loops, wrap


def build_chain(dot: DotProduct, numbers: Iterator[int]) -> Block | None:
    """Return the calls that replace a matched nest, or None if they cannot share a widening.

    `numbers` makes the names of new buffers unique.
    """
    store, factors = dot.store, dot.selection.factors
    if not dot.selection.instruction.widen or any(factor.has_zero_point for factor in factors):
        return None
    outside, chain, tile = _split_levels(dot)
    if not chain:
        return None
    dims, dtype = nest_loops(tile), store.value.dtype
    name, indices = f"{store.buffer}.halves{next(numbers)}", tuple(affine.variable(x.var) for x in dims)
    halves = Buffer(name, tuple(loop.extent for loop in dims), dtype, "register")
    clear = Store(name, indices, Const(0, dtype), initial=True)
    update = replace(dot.call(Element(name, indices), (x.narrow for x in factors)), in_halves=True)
    widen = Call(update.function, (Element(store.buffer, store.indices),), (Load(name, indices, dtype),))
    body = (Allocate(halves), *wrap(dims, (clear,)), *wrap([*chain, *tile], (update,)), *wrap(tile, (widen,)))
    return wrap(outside, body)


def _split_levels(dot: DotProduct) -> tuple[list[Level], list[For], list[Level]]:
    """Split a nest into its outer levels, the loops that share a widening, and its register tile."""
    outside, chain, tile = list(dot.levels), list[For](), list[Level]()
    while outside and _is_in_tile(dot, outside[-1]):
        tile.insert(0, outside.pop())
    guarded = {name for condition in nest_conditions(tile) for name in variables(condition)}
    while outside and isinstance(loop := outside[-1], For) and loop.kind in (SERIAL, UNROLL):
        calls = math.prod(each.extent for each in (loop, *chain))
        if not dot.is_summed(loop) or loop.var in guarded or calls > dot.selection.longest_chain:
            break
        chain.insert(0, loop)
        outside.pop()
    return outside, chain, tile


def _is_in_tile(dot: DotProduct, level: Level) -> bool:
    if isinstance(level, If):
        return True
    return level.kind in (UNROLL, VECTORIZE) and (level.extent == 1 or not dot.is_summed(level))
