"""Peel the edges off a vector loop, so that its interior has plain contiguous loads and needs no masks.

    for x in vectorize(100):                    for x in unroll(2): Y[x] = X[0]
        Y[x] = X[max(x - 2, 0)]         ->      for x.step in range(13):
                                                    let x.first = min(2 + 8 * x.step, 92)
                                                    for x in vectorize(8): Y[x.first + x] = X[x.first + x - 2]

The edges run as scalar code. The interior's last vector is moved back to end with the interior, and so
computes some elements twice. Many chips cannot mask a load or a store of 8-bit or 16-bit elements, so a long
loop over such elements is treated in the same way even if it has no edges.

A loop that fuses the columns of an image with its three channels has the indices `x // 3` and `x % 3`. Such a
loop has a *period* of 3, and this module calls the elements of one period a *pixel*. The interior advances by
whole pixels, three vectors at a time, so that each lane's channel is a constant.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Atom, Expr, Index, Select, conjuncts, loads, variables, walk
from pipeline.base.integers import ceil_div
from pipeline.language.bounds import can_fail
from pipeline.lowering.ir import SERIAL, UNROLL, Block, For, If, Let, Store, statements
from pipeline.lowering.ir.interior import Interior, inequalities
from pipeline.lowering.ir.simplify import Simplifier, combined, constraint
from pipeline.lowering.ir.traversal import guarded, substitute

LONGEST_PERIOD = 16
_LONG_LOOP_VECTORS = 8
_MOST_UNROLLED_LOADS = 64  # in one edge


def peel_edges(loop: For, width: int, can_mask: bool, ranges: Ranges) -> Block | None:
    """Return the vector loop as two edges and an interior, or None if that is impossible or gains nothing.

    The interior has vectors of `width` lanes. `can_mask` says whether the chip can mask the loop's accesses.
    """
    match loop.body:
        case (Store() as store,):
            guards = []
        case (If(condition, (Store() as store,), ()),) if not can_fail(condition) and not loads(condition):
            guards = conjuncts(condition)
        case _:
            return None
    if loop.reduces or store.combiner or any(load.tensor == store.buffer for load in loads(store.value)):
        return None
    varying = [guard for guard in guards if loop.var in variables(guard)]
    row = _Row(replace(loop, body=guarded(varying, store)), _period(loop, store, varying), ranges)
    is_long = loop.extent >= _LONG_LOOP_VECTORS * width
    is_affine = all(affine.stride(x, loop.var) is not None for x in _indices([store.value, *varying]))
    if row.period > LONGEST_PERIOD or (is_affine and (can_mask or not is_long)):
        return None
    block = row.peeled(store, varying, width, pays=is_long and (row.period > 1 or not can_mask))
    return block and guarded([guard for guard in guards if guard not in varying], *block)


def _indices(expressions: Iterable[Expr]) -> Iterator[Index]:
    return (node for expr in expressions for node in walk(expr) if isinstance(node, Index))


def _period(loop: For, store: Store, guards: list[Expr]) -> int:
    """Return the least step of the loop that leaves the remainder of each of its divisions unchanged."""

    def period_of(term: Atom, scale: int) -> int:
        """`scale` is the product of the divisors around the term."""
        parts = affine.division(term)
        if not parts or parts[2] > LONGEST_PERIOD or term.reads_data or loop.var not in term.variables:
            return 1
        _, dividend, divisor = parts
        own = divisor * scale // math.gcd(divisor * scale, dict(dividend.terms).get(loop.var, 0))
        inner = (node for index in _indices([dividend]) for node, _ in index.terms if isinstance(node, Atom))
        return math.lcm(own, *(period_of(node, scale * divisor) for node in inner))

    indices = _indices([*store.indices, store.value, *guards])
    atoms = {term for index in indices for term, _ in index.terms if isinstance(term, Atom)}
    return math.lcm(*(period_of(atom, 1) for atom in atoms))


@dataclass(frozen=True)
class _Row:
    """A vector loop whose variable is `period * pixel + channel`."""

    loop: For
    period: int
    ranges: Ranges

    @property
    def pixel(self) -> str:
        return f"{self.loop.var}'pixel"

    @property
    def channel(self) -> str:
        return f"{self.loop.var}'channel"

    @property
    def pixels(self) -> int:
        return ceil_div(self.loop.extent, self.period)

    def peeled(self, store: Store, guards: list[Expr], width: int, pays: bool) -> Block | None:
        """Return the edges and the interior. Unless it `pays` anyway, give up if the store has no edges."""
        ranges = {**self.ranges, self.pixel: (0, self.pixels - 1), self.channel: (0, self.period - 1)}
        channel = affine.variable(self.channel) if self.period > 1 else affine.ZERO
        position = affine.add(channel, affine.variable(self.pixel), self.period)
        by_pixel = Simplifier({self.loop.var: position}, ranges)
        guards = [part for guard in guards for part in conjuncts(by_pixel(guard))]
        limits = inequalities(guards)
        if len(limits) < len(guards) or not all(map(self._bounds_pixel, limits)):
            return None
        limits += (affine.add(affine.constant(self.loop.extent - 1), position, -1),)
        somewhere = [self._without_channel(limit, ranges, for_all=False) for limit in limits]
        interior = Interior(ranges, tuple(somewhere), self._bounds_pixel)
        value = interior(by_pixel(store.value))
        if not interior.conditions and not pays:
            return None
        everywhere = [self._without_channel(x, ranges, for_all=True) for x in (*limits, *interior.conditions)]
        (first, end), (_, last) = self._solve(everywhere), self._solve(somewhere)
        longest = affine.bounds(affine.add(end, first, -1), self.ranges)[1]
        while width > 1 and self._step(width) > longest:
            width //= 2
        if width == 1:
            return None
        store = replace(store, indices=tuple(map(by_pixel.index, store.indices)), value=value)
        return self._loops(store, first, end, last, width)

    def _bounds_pixel(self, condition: Index) -> bool:
        return bool(affine.stride(condition, self.pixel)) and not can_fail(condition)

    def _without_channel(self, condition: Index, ranges: Ranges, for_all: bool) -> Index:
        """Return the condition that `condition >= 0` holds for all of a pixel's channels, or for any."""
        moving, fixed = affine.partition(condition, {self.channel})
        index = affine.shift(fixed, affine.bounds(moving, ranges)[0 if for_all else 1])
        factor = math.gcd(*(weight for _, weight in index.terms))
        return Index(tuple((term, weight // factor) for term, weight in index.terms), index.offset // factor)

    def _solve(self, conditions: list[Index]) -> tuple[Index, Index]:
        """Return the first pixel that meets all the conditions, and the pixel after the last that does."""
        offsets: dict[tuple[tuple[affine.Term, int], ...], list[int]] = defaultdict(list)
        for condition in conditions:
            offsets[condition.terms].append(condition.offset)
        starts, ends = [affine.ZERO], [affine.constant(self.pixels)]
        for terms, found in offsets.items():
            weight = dict(terms)[self.pixel]
            rest = affine.partition(Index(terms, min(found)), {self.pixel})[1]
            quotient, _ = affine.divide(rest, abs(weight), self.ranges)
            if weight > 0:
                starts.append(affine.scale(quotient, -1))
            else:
                ends.append(affine.shift(quotient, 1))
        first = self._fold("min", [self._fold("max", starts), affine.constant(self.pixels)])
        return first, self._fold("min", ends)

    def _fold(self, op: str, indices: list[Index]) -> Index:
        return reduce(lambda a, b: combined(op, a, b, self.ranges), indices)

    def _step(self, width: int) -> int:
        """Return the fewest pixels that fill a whole number of vectors."""
        return width // math.gcd(width, self.period)

    def _loops(self, store: Store, first: Index, end: Index, last: Index, width: int) -> Block:
        """Return the loops over the pixels up to `first`, from there to `end`, and from there to `last`."""
        var, step, ranges = self.loop.var, self._step(width), self.ranges
        # An interior that is shorter than one step is left to the second edge.
        fits = constraint(affine.shift(affine.add(end, first, -1), -step), ranges)
        end = Simplifier({}, ranges).index(Select(fits, end, first, INDEX))
        length = affine.add(end, first, -1)
        count, _ = affine.divide(affine.shift(length, step - 1), step, ranges)
        steps, start, vectors = f"{var}'step", f"{var}'first", f"{var}'"
        unrolled = step * self.period // width
        inner = {**ranges, start: (0, self.pixels - step), vectors: (0, unrolled - 1), var: (0, width - 1)}
        element = affine.add(affine.variable(var), affine.variable(vectors), width if unrolled > 1 else 0)
        pixel, channel = affine.divide(element, self.period, inner)
        point = {self.pixel: affine.add(pixel, affine.variable(start)), self.channel: channel}
        lanes = replace(self.loop, extent=width, body=substitute((store,), point, inner))
        ahead = affine.add(first, affine.variable(steps), step)
        moved_back = combined("min", ahead, affine.shift(end, -step), {**ranges, steps: (0, self.pixels)})
        body = Let(start, moved_back, self.pixels - step + 1, (For(vectors, unrolled, UNROLL, (lanes,)),))
        interior = self._counted(For(steps, ceil_div(self.pixels, step), SERIAL, (body,)), count)
        return self._edge(affine.ZERO, first) + interior + self._edge(end, last)

    def _counted(self, loop: For, count: Index) -> Block:
        """Return the loop with `count` iterations, which must not exceed its extent."""
        extent = min(loop.extent, affine.bounds(count, self.ranges)[1])
        return (replace(loop, extent=extent, limits=(count,) if count.terms else ()),) if extent > 0 else ()

    def _edge(self, first: Index, end: Index) -> Block:
        """Return the scalar loop over the pixels from `first` up to `end`."""
        start = affine.scale(first, self.period)
        stop = self._fold("min", [affine.scale(end, self.period), affine.constant(self.loop.extent)])
        block = self._counted(replace(self.loop, kind=SERIAL), affine.add(stop, start, -1))
        for loop in block:
            assert isinstance(loop, For)
            value = affine.add(start, affine.variable(loop.var))
            body = substitute(loop.body, {loop.var: value}, {**self.ranges, loop.var: (0, loop.extent - 1)})
            size = loop.extent * sum(len(loads(x.value)) for x in _stores(body))
            kind = SERIAL if loop.limits or size > _MOST_UNROLLED_LOADS else UNROLL
            return (replace(loop, kind=kind, body=body),) if body else ()
        return ()


def _stores(block: Block) -> list[Store]:
    return [stmt for stmt in statements(block) if isinstance(stmt, Store)]
