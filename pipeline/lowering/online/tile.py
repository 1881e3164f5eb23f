"""Builds the work of an online softmax on one tile of rows and one block of keys.

    S[j, lane] = sum(K[j, d] * Q.packed[d, lane] for d)          in register tiles of `unroll` keys
    S[j, lane] = score(S[j, lane]), or -inf outside the lane's bounds
    raise the running maximum, and find the factor `repair` for what has been summed so far
    S[j, lane] = exp(S[j, lane] - maximum[lane])
    sums[e, lane] = sums[e, lane] * repair[lane] + sum(V[j, e] * S[j, lane] for j)       `unroll` columns

If a tile has only one row, the vectors run along `d`, `j` and `e` instead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from pipeline.base.expr import Expr, Load, Select, Var, conjunction, variables
from pipeline.base.integers import ceil_div
from pipeline.language.linear.forms import compare, integer, number, plus, position
from pipeline.language.online import Product, WeightedSum
from pipeline.language.operator import Axis, identity
from pipeline.lowering.ir import UNROLL, VECTORIZE, Allocate, Block, CrossReduce, Store
from pipeline.lowering.ir.traversal import branch, guarded
from pipeline.lowering.nest.loops import NestLoop, nest
from pipeline.lowering.online.frame import NARROW_UNROLL, Frame, arithmetic, element, loop, parts_of, store
from pipeline.lowering.online.state import Bounds, Operands, State
from pipeline.schedule.reduction import OPERATIONS

_INTERLEAVED_VECTORS = 4  # `exp` is a long chain of instructions, so several run side by side.
_FEW_TILES = 8  # Among this few, a last tile whose rows fit in one vector is worth its own code.


@dataclass(frozen=True)
class Keys:
    """The keys that a tile visits in a block: `count` of them, from `offset` after the block's `start`."""

    start: Expr
    offset: Expr
    count: Expr


def visit_block(frame: Frame, state: State, bounds: Bounds, operands: Operands, keys: Keys) -> Block:
    """Return the statements that add the `keys` to the current tile's maximum and sums."""
    visit = partial(_Visit, frame, state, bounds, operands, keys)
    whole, last = visit(frame.lanes, frame.step.unroll).build(), frame.row.extent % frame.lanes
    is_short = frame.row.limit or 0 < last <= frame.vector
    if not is_short or frame.lanes <= frame.vector or frame.row.extent > _FEW_TILES * frame.lanes:
        return whole
    narrow = visit(frame.vector, NARROW_UNROLL).build()
    return branch(compare("le", frame.rows_left, number(frame.vector)), narrow, whole)


class _Visit:
    def __init__(
        self,
        frame: Frame,
        state: State,
        bounds: Bounds,
        operands: Operands,
        keys: Keys,
        lanes: int,
        unroll: int,
    ) -> None:
        self.frame, self.state, self.bounds, self.operands, self.keys = frame, state, bounds, operands, keys
        self.stage, self.unroll, self.one_row = frame.stage, unroll, frame.lanes == 1
        self.lane_loop = replace(frame.lane_loop, extent=lanes)
        vectors = _INTERLEAVED_VECTORS  # A `group` of keys has the scores of that many vectors.
        self.group = (
            vectors * frame.vector if self.one_row else max(2, vectors // ceil_div(lanes, frame.vector))
        )
        room = frame.block + max(unroll, self.group)
        count = max(1, len(self.stage.products))
        self.buffers = [frame.buffer(f"scores{n}", room, frame.lanes) for n in range(count)]
        self.outer, self.inner = Var(frame.name("key0")), Var(frame.name("key1"))

    def build(self) -> Block:
        frame, state = self.frame, self.state
        body: Block = tuple(map(Allocate, self.buffers))
        for place, product in enumerate(self.stage.products):
            body += self._product(place, product)
        scores = self._scores(self.stage.score)
        if self.stage.plain_score:
            scores = branch(self.bounds.is_plain, self._scores(self.stage.plain_score), scores)
        body += scores + self._mask() + self._padding()
        top = frame.buffer("block_maximum", frame.lanes)
        body += (Allocate(top),)
        body += self._over_keys("top", "max", lambda x: store(element(top, frame.lane), x))
        body += state.raise_maximum(element(top, frame.lane), self.lane_loop) + self._exponentials()
        for place, total in enumerate(self.stage.sums):
            body += self._sum(place, total)
        return body

    def _score(self, slot: Expr, place: int = 0) -> Load:
        return element(self.buffers[place], slot, self.frame.lane)

    def _in_block(self, slot: Expr) -> Expr:
        return integer("add", self.keys.offset, slot)

    def _key(self, slot: Expr) -> Expr:
        return integer("add", self.keys.start, self._in_block(slot))

    def _split_keys(self, size: int, kind: str, reduces: bool = False) -> tuple[NestLoop, NestLoop, Expr]:
        """Split the loop over the keys by `size`. Return both loops, and the key's place among the scores."""
        count = ceil_div(self.frame.block, size)
        outer = loop(self.outer.name, count, limit=parts_of(self.keys.count, size), reduces=reduces)
        inner = loop(self.inner.name, size, kind, reduces=reduces)
        return outer, inner, position(self.outer, size, self.inner)

    def _key_loop(self, reduces: bool = False) -> NestLoop:
        return loop(self.outer.name, self.frame.block, limit=self.keys.count, reduces=reduces)

    def _split_axis(self, axis: Axis, size: int, kind: str, reduces: bool) -> tuple[NestLoop, NestLoop, Expr]:
        outer, inner = (Var(self.frame.name(f"{axis.name}{level}")) for level in (0, 1))
        count = parts_of(axis.limit, size) if axis.limit else None
        tiles = loop(outer.name, ceil_div(axis.extent, size), limit=count, reduces=reduces)
        return tiles, loop(inner.name, size, kind, reduces=reduces), position(outer, size, inner)

    def _reduce(
        self,
        purpose: str,
        combiner: str,
        tile: Sequence[NestLoop],
        update: Callable[[Callable[[Expr], Store]], Block],
        use: Callable[[Expr], Block],
    ) -> Block:
        """Return a reduction into registers, with an accumulator for each iteration of the `tile` loops.

        `update` builds the loops that add the terms, and `use` gets a result. If the last loop of the tile is
        a vectorised reduction loop, its lanes are combined first.
        """

        def declare(name: str, loops: Sequence[NestLoop]) -> tuple[Block, Load]:
            buffer = self.frame.buffer(name, *(x.extent for x in loops), scope="register")
            slot = element(buffer, *(Var(x.var) for x in loops))
            start = replace(store(slot, identity(combiner, buffer.dtype)), initial=True)
            return (Allocate(buffer), *nest((replace(x, reduces=False) for x in loops), (start,))), slot

        body, slot = declare(f"{purpose}.acc", tile)
        body += update(lambda term: store(slot, term, combiner))
        if not tile[-1].reduces:
            return body + nest(tile, use(slot))
        start, total = declare(f"{purpose}.total", tile[:-1])
        across = CrossReduce(
            total.tensor, combiner, (VECTORIZE,), nest(tile, (store(total, slot, combiner),))
        )
        return (*body, *start, across, *nest([*tile[:-1], self.lane_loop], use(total)))

    def _product(self, place: int, product: Product) -> Block:
        frame, (*others, last) = self.frame, product.axes
        tiles, keys, slot = self._split_keys(self.unroll, UNROLL)
        size, kind = (frame.vector, VECTORIZE) if self.one_row else (min(last.extent, 2), UNROLL)
        outer, inner, depth = self._split_axis(last, size, kind, True)
        reducing = [*(loop(x.name, x.extent, limit=x.limit, reduces=True) for x in others), outer]
        # A register tile that reaches beyond the last key repeats that key. Nothing reads those scores.
        key = integer("min", self._key(slot), plus(frame.key.count, -1))
        axes = {frame.key.name: key, self.operands.slot: self._in_block(slot), last.name: depth}
        term = frame.at(self.operands.terms[place], axes)
        if self.one_row:
            term = frame.at(term, {frame.lane.name: number(0)})
        tile = [keys, inner if self.one_row else self.lane_loop]
        loops = [*reducing, *tile] if self.one_row else [*reducing, inner, *tile]

        def update(add: Callable[[Expr], Store]) -> Block:
            return nest(loops, guarded([compare("lt", depth, last.count)], add(term)))

        def use(total: Expr) -> Block:
            return (store(self._score(slot, place), total),)

        return nest([tiles], self._reduce(f"product{place}", "sum", tile, update, use))

    def _each_score(self, value: Callable[[Expr], Expr], guards: list[Expr]) -> Block:
        """Return loops that set each score to `value(slot)`, where the `guards` hold."""
        if not self.one_row:
            body = guarded(guards, store(self._score(self.outer), value(self.outer)))
            return nest([self._key_loop(), self.lane_loop], body)
        outer, inner, slot = self._split_keys(self.frame.vector, VECTORIZE)
        body = guarded([compare("lt", slot, self.keys.count)], store(self._score(slot), value(slot)))
        return nest([self.lane_loop, outer, inner], body)

    def _scores(self, formula: Expr) -> Block:
        frame, products = self.frame, self.stage.products
        if products and formula == products[0].symbol:
            return ()

        def score(slot: Expr) -> Expr:
            symbols = {x.symbol: self._score(slot, place) for place, x in enumerate(products)}
            return frame.at(frame.expanded(formula), {frame.key.name: self._key(slot)}, symbols, True)

        return self._each_score(score, [frame.row_exists])

    def _mask(self) -> Block:
        """Set the scores outside each row's bounds to -inf. Most keys are within those of all the rows."""
        frame, bounds = self.frame, self.bounds
        if not bounds.needs_mask:
            return ()
        key, score = self._key(self.outer), self._score(self.outer)
        masked = Select(bounds.row_sees(key), score, frame.constant(-math.inf), frame.dtype)
        mask = nest([self.lane_loop], (store(score, masked),))
        keys = nest([self._key_loop()], branch(bounds.some_row_misses(key, key), mask))
        return branch(
            bounds.some_row_misses(self._key(number(0)), self._key(plus(self.keys.count, -1))), keys
        )

    def _padding(self) -> Block:
        """Append scores of -inf, so that the loops over the keys that follow need no remainder."""
        slot = integer("add", self.keys.count, self.inner)
        padding = (store(self._score(slot), self.frame.constant(-math.inf)),)
        if self.one_row:
            return nest([self.lane_loop, loop(self.inner.name, self.group, VECTORIZE)], padding)
        return nest([loop(self.inner.name, self.group - 1, UNROLL), self.lane_loop], padding)

    def _exponentials(self) -> Block:
        outer, inner, slot = self._split_keys(self.group, VECTORIZE if self.one_row else UNROLL)
        loops = [self.lane_loop, outer, inner] if self.one_row else [outer, inner, self.lane_loop]
        return nest(loops, (store(self._score(slot), self.state.weight(self._score(slot))),))

    def _over_keys(self, purpose: str, combiner: str, use: Callable[[Expr], Store]) -> Block:
        """Return a reduction of each row's scores or weights."""
        if self.one_row:
            outer, inner, slot = self._split_keys(self.frame.vector, VECTORIZE, reduces=True)
            loops, slots = [self.lane_loop, outer, inner], [slot]
        else:  # Several keys are combined first, so that the accumulator's latency is not the limit.
            loops = [self._split_keys(self.group, UNROLL, reduces=True)[0], self.lane_loop]
            slots = [position(self.outer, self.group, number(n)) for n in range(self.group)]
        terms: list[Expr] = list(map(self._score, slots))
        term = reduce(partial(arithmetic, OPERATIONS[combiner]), terms)
        return self._reduce(
            purpose, combiner, loops[-1:], lambda add: nest(loops, (add(term),)), lambda x: (use(x),)
        )

    def _sum(self, place: int, total: WeightedSum) -> Block:
        frame, stage, state = self.frame, self.stage, self.state
        if not total.value:
            return self._over_keys(f"sum{place}", "sum", lambda x: state.add(place, [], x))
        *others, last = total.columns or (Axis(frame.name("column"), 1),)
        size, kind = (self.unroll * frame.vector, VECTORIZE) if self.one_row else (self.unroll, UNROLL)
        outer, inner, column = self._split_axis(last, min(size, last.extent), kind, False)
        exists, tile = [compare("lt", column, last.count)], [inner, self.lane_loop]
        tile = tile[::-1] if self.one_row else tile
        axes = {frame.key.name: self._key(self.outer), self.operands.slot: self._in_block(self.outer)}
        value = frame.at(self.operands.values[place], {**axes, last.name: column})
        term = arithmetic("mul", self._score(self.outer), value)

        def update(add: Callable[[Expr], Store]) -> Block:
            def where(guards: Sequence[Expr]) -> Block:
                counted = frame.at(frame.expanded(conjunction(list(guards))), axes)
                return nest([self._key_loop(True), *tile], guarded(exists, *branch(counted, (add(term),))))

            if stage.finite and total.guards:
                return branch(self.bounds.is_finite, where([]), where(total.guards))
            uniform = (x for x in stage.bounded if self.one_row or frame.row.name not in variables(x))
            implied = set(uniform)
            return where([x for x in total.guards if x not in implied])

        def use(block_total: Expr) -> Block:
            columns = [*(Var(x.name) for x in others), column][: len(total.columns)]
            return guarded(exists, state.add(place, columns, block_total))

        loops = [*(loop(x.name, x.extent, limit=x.limit) for x in others), outer]
        return nest(loops, self._reduce(f"sum{place}", "sum", tile, update, use))
