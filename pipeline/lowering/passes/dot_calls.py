"""Build the calls that compute a matched dot product, with the corrections for its zero points.

An instruction multiplies raw elements. In wrapping arithmetic, zero points can be taken out exactly:

    sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a) + za * zb * sum(1)

Each extra sum is the same instruction with ones in place of a factor. It has its own accumulator, which the
rows or columns of a register tile share, and is applied once, after the reduction loops:

    sums[j] = 0
    for k in range(K):
        sums[j] <- dot(1, B[k, j, r] for r in range(4))
        for i in unroll(6):
            acc[i, j] <- dot(A[i, k, r], B[k, j, r] for r in range(4))
    for i in unroll(6):
        acc[i, j] += -za * sums[j]

A factor that was converted to the other sign has a zero point of 128 or -128, so it is corrected likewise.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import (
    TRUE,
    Binary,
    Const,
    Expr,
    Index,
    Load,
    Unary,
    conjunction,
    conjuncts,
    variables,
)
from pipeline.lowering.instructions.selection import Selection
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
from pipeline.lowering.ir.simplify import Simplifier

Level = For | If  # one level of a perfect nest; its body is ignored


@dataclass(frozen=True)
class DotProduct:
    """A perfect loop nest that was matched to a dot-product instruction.

    The instruction replaces the short reduction loop `group` and the update `store`.
    """

    levels: tuple[Level, ...]  # outermost first, without the group loop
    group: For
    store: Store
    selection: Selection
    ranges: Ranges  # of the loops that enclose the nest

    def call(self, accumulator: Element, operands: Iterable[Expr]) -> Call:
        axes = ((self.group.var, self.group.extent),)
        name = self.selection.instruction.name
        return Call(name, (accumulator,), tuple(operands), axes, self.store.prefetch)

    def is_summed(self, loop: For) -> bool:
        """Return whether all iterations of the loop update the same accumulator."""
        return all(loop.var not in variables(index) for index in self.store.indices)


def wrap(levels: Sequence[Level], body: Block) -> Block:
    """Put `body` inside the levels of a perfect nest."""
    for level in reversed(levels):
        body = (replace(level, body=body),)
    return body


def build_calls(dot: DotProduct, numbers: Iterator[int]) -> Block:
    """Return the instruction calls and zero-point corrections that replace a matched dot-product nest.

    `numbers` makes the names of new buffers unique.
    """
    store, factors = dot.store, dot.selection.factors
    main = dot.call(Element(store.buffer, store.indices), (factor.narrow for factor in factors))
    corrections = list(_corrections(dot))
    if not corrections:
        return wrap(dot.levels, (main,))
    outside, reduction, tile = _split_levels(dot)
    summed = {loop.var for loop in nest_loops(reduction + tile) if dot.is_summed(loop)}
    before: Block = ()
    updates: Block = ()
    innermost: Block = ()
    terms: list[Expr] = []
    for weight, operands in corrections:
        levels = _project(dot, tile, operands)
        dims = [loop for loop in nest_loops(levels) if loop.var not in summed]
        shape = tuple(loop.extent for loop in dims)
        sums = Buffer(f"{store.buffer}.correction{next(numbers)}", shape, store.value.dtype, "register")
        indices = tuple(affine.variable(loop.var) for loop in dims)
        clear = Store(sums.name, indices, Const(0, sums.dtype), initial=True)
        before += (Allocate(sums), *wrap(dims, (clear,)))
        update = (dot.call(Element(sums.name, indices), operands),)
        if not any(dims[-1].var in variables(operand) for operand in operands):
            # In the main loop, the sum of a broadcast factor would take a register for each row.
            before += wrap(reduction + levels, update)
        elif levels == tile:
            innermost += update  # Each vector is used by both calls, and its register is then free.
        else:
            updates += wrap(levels, update)
        terms.append(Binary("mul", weight, Load(sums.name, indices, sums.dtype), sums.dtype))
    total = terms[0]
    for term in terms[1:]:
        total = Binary("add", total, term, total.dtype)
    after = wrap(_without(reduction + tile, summed), (Store(store.buffer, store.indices, total, "sum"),))
    return wrap(outside, before + wrap(reduction, updates + wrap(tile, (*innermost, main))) + after)


def _corrections(dot: DotProduct) -> Iterator[tuple[Expr, tuple[Expr, Expr]]]:
    """Yield the extra sums that a quantised dot product needs for its zero points, as (weight, operands).

    For `sum((a - za) * b)`, the correction is `-za * sum(1 * b)`, which gives `(-za, (1, b))`.
    """
    first, second = dot.selection.factors
    first_ones, second_ones = Const(1, first.narrow.dtype), Const(1, second.narrow.dtype)
    if first.has_zero_point:
        yield _negated(first.zero_point), (first_ones, second.narrow)
    if second.has_zero_point:
        yield _negated(second.zero_point), (first.narrow, second_ones)
    if first.has_zero_point and second.has_zero_point:
        both = Binary("mul", first.zero_point, second.zero_point, first.zero_point.dtype)
        yield both, (first_ones, second_ones)


def _negated(value: Expr) -> Expr:
    return Const(-value.value, value.dtype) if isinstance(value, Const) else Unary("neg", value, value.dtype)


def _split_levels(dot: DotProduct) -> tuple[list[Level], list[Level], list[Level]]:
    """Split a dot-product nest into its outer levels, its reduction loops and its register tile.

    The tile is the innermost unrolled and vector loops. The correction goes after as many loops as possible,
    but not after one that changes a zero point or a guard that may keep a zero point's load in bounds.
    """
    fixed = {name for factor in dot.selection.factors for name in variables(factor.zero_point)}
    fixed |= {
        name for names in map(variables, nest_conditions(dot.levels)) if names & fixed for name in names
    }
    outside: list[Level] = list(dot.levels)
    reduction: list[Level] = []
    tile: list[Level] = []
    while outside:
        level = outside[-1]
        in_tile = not reduction
        if isinstance(level, For):
            in_tile &= level.kind in (UNROLL, VECTORIZE)
            if dot.is_summed(level):
                if level.var in fixed or level.kind not in (SERIAL, UNROLL):
                    break
            elif not in_tile:
                break
        (tile if in_tile else reduction).insert(0, outside.pop())
    return outside, reduction, tile


def _project(dot: DotProduct, tile: list[Level], operands: Iterable[Expr]) -> list[Level]:
    """Return the register tile's loops and guards, minus the loops that do not affect `operands`.

    For example, the correction `sum(B[k, j])` needs no loop over the tile's rows.
    """
    loops = nest_loops(tile)
    needed = {name for operand in operands for name in variables(operand)}
    repeated = {
        loop.var
        for loop in loops
        if loop.kind == UNROLL and not dot.is_summed(loop) and loop.var not in needed
    }
    guards = nest_conditions(tile)
    # A guard that ties a loop to any other variable selects different terms in each of its iterations.
    while tied := {name for names in map(variables, guards) if names - repeated for name in names & repeated}:
        repeated -= tied
    # If no iteration passes the guards that would be dropped, the operands may be out of bounds.
    dropped = conjunction([guard for guard in guards if variables(guard) & repeated])
    points = _points([loop for loop in loops if loop.var in repeated])
    runs = any(Simplifier(point, dot.ranges)(dropped) == TRUE for point in points)
    return _without(tile, repeated) if runs else tile


def _points(loops: list[For]) -> Iterator[dict[str, Index]]:
    for values in itertools.product(*(range(loop.extent) for loop in loops)):
        yield {loop.var: affine.constant(value) for loop, value in zip(loops, values, strict=True)}


def _without(levels: Sequence[Level], names: set[str]) -> list[Level]:
    """Return a perfect nest's levels without the loops in `names` and the conditions that mention them."""
    kept: list[Level] = []
    for level in levels:
        if isinstance(level, For):
            if level.var not in names:
                kept.append(level)
        elif guards := [guard for guard in conjuncts(level.condition) if not variables(guard) & names]:
            kept.append(replace(level, condition=conjunction(guards)))
    return kept


def nest_loops(levels: Sequence[Level]) -> list[For]:
    return [level for level in levels if isinstance(level, For)]


def nest_conditions(levels: Sequence[Level]) -> list[Expr]:
    """Return the expressions that relate a nest's variables: guards' conjuncts, and each `limit - var`."""
    found: list[Expr] = []
    for level in levels:
        if isinstance(level, If):
            found += conjuncts(level.condition)
        else:
            found += (affine.add(limit, affine.variable(level.var), -1) for limit in level.limits)
    return found
