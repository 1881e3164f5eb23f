"""The two products of a tile: queries times keys, and weights times values.

A warp's weights lie in its registers as accumulators do, which is nearly how a matrix instruction wants its
first operand. So `TensorCores` only converts them. `OrdinaryCores` keeps the same layout, and a lane gets the
weights of the other lanes in its quad by shuffles.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from pipeline.base import affine
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Cast, Expr, Index, Load
from pipeline.base.integers import ceil_div
from pipeline.lowering.gpu.attention.frame import FLOAT, PAIR, QUAD, Frame, Row, constant
from pipeline.lowering.gpu.tensor_cores.fragments import Accumulators, Fragments
from pipeline.lowering.gpu.tensor_cores.tiles import SharedTile
from pipeline.lowering.gpu.tensor_cores.warps import Warps, own_loop
from pipeline.lowering.instructions.matrices import Layout, MatrixInstruction
from pipeline.lowering.ir import SERIAL, VECTORIZE, Allocate, Block, Element, Shuffle
from pipeline.lowering.ir.traversal import as_indices
from pipeline.lowering.ir.warps import ROW_BYTES
from pipeline.lowering.nest.loops import nest
from pipeline.lowering.online.frame import arithmetic, element, store

_KEPT_BITS = 22  # of an exact weight. The exponential that gives it has no more correct bits than that.
# The largest weight is 1. With this factor, float16 keeps all the bits of weights down to 2^-29, not 2^-14.
_FLOAT16_SCALE = 2.0**15


@dataclass(frozen=True)
class Slot:
    """The part of a shared tile that holds the current iteration's data."""

    tile: SharedTile
    number: Index = affine.ZERO

    def at(self, side: Index, term: Index) -> Load:
        return Load(self.tile.name, self.tile.at(self.number, side, term), self.tile.dtype)


class Cores(Protocol):
    """A way to compute the products, from tiles of the type `dtype` whose terms are a multiple of `terms`."""

    dtype: str
    terms: int
    scale: float  # by which `add_values` multiplies the weights
    most_fragments: int  # of the columns that one `add_values` should cover

    def add_scores(self, scores: Accumulators, queries: Slot, keys: Slot) -> Block: ...

    def prepare(self, weights: Accumulators) -> Block:
        """Return the code that runs once before all the calls of `add_values` for a tile."""

    def add_values(
        self, sums: Accumulators, weights: Accumulators, values: Slot, column: Index, warps: Warps
    ) -> Block:
        """Return the code that adds to `sums` the weighted values, from the tile's `column` on."""


def weight_parts(instruction: MatrixInstruction, rounds: bool) -> int:
    """Return the number of narrow numbers whose sum stands for one weight."""
    return 1 if rounds else ceil_div(_KEPT_BITS, instruction.operand_bits)


class TensorCores:
    """Multiplies by a matrix instruction.

    Unless the step allows rounding, a weight is split into parts that are multiplied one by one:
    `high = float16(w)` and `low = float16(w - high)`.
    """

    most_fragments = 5

    def __init__(self, frame: Frame, instruction: MatrixInstruction) -> None:
        self.frame, self.instruction = frame, instruction
        self.dtype, self.terms = instruction.a.dtype, instruction.terms
        self.scale = _FLOAT16_SCALE if self.dtype == "float16" else 1.0
        self._rows, self._steps = frame.step.warp_rows // instruction.rows, frame.step.block // self.terms
        self._parts = [
            [
                Fragments(frame.name(f"weights{part}.{step}"), instruction.a, self._rows)
                for step in range(self._steps)
            ]
            for part in range(weight_parts(instruction, bool(frame.step.operand_bits)))
        ]

    def add_scores(self, scores: Accumulators, queries: Slot, keys: Slot) -> Block:
        a = Fragments(f"{queries.tile.name}.fragments", self.instruction.a, scores.rows)
        b = Fragments(f"{keys.tile.name}.fragments", self.instruction.b, scores.columns)
        step = own_loop("#step", keys.tile.terms // self.terms)
        term, warps = affine.scale(step.index, self.terms), self.frame.warps.inside(step)
        loaded = a.load(queries.tile, queries.number, scores.origin[0], term, warps)
        loaded += b.load(keys.tile, keys.number, affine.ZERO, term, warps)
        return nest([step], (Allocate(a.buffer), Allocate(b.buffer), *loaded, *scores.add_product(a, b)))

    def prepare(self, weights: Accumulators) -> Block:
        row = own_loop("#weights.row", self._rows)
        body: Block = ()
        for step in range(self._steps):
            for number, (half, rank) in enumerate(_first_operand(self.instruction)):
                fragment = affine.constant(step * self.terms // self.instruction.columns + rank // PAIR)
                weight: Expr = weights.at(row.index, fragment, affine.constant(half * PAIR + rank % PAIR))
                weight = arithmetic("mul", weight, constant(self.scale)) if self.scale != 1 else weight
                for part in self._parts:
                    place = part[step].at(row.index, affine.constant(number))
                    body += (store(place, weight if self.dtype == FLOAT else Cast(weight, self.dtype)),)
                    weight = arithmetic("sub", weight, Cast(place, FLOAT))
        return (*(Allocate(x.buffer) for part in self._parts for x in part), *nest([row], body))

    def add_values(
        self, sums: Accumulators, weights: Accumulators, values: Slot, column: Index, warps: Warps
    ) -> Block:
        b = Fragments(f"{values.tile.name}.fragments", _second_operand(self.instruction), sums.columns)
        body: Block = (Allocate(b.buffer),)
        for step in range(self._steps):
            body += b.load(values.tile, values.number, column, affine.constant(step * self.terms), warps)
            for part in reversed(self._parts):
                body += sums.add_product(part[step], b)
        return body


def _first_operand(instruction: MatrixInstruction) -> list[tuple[int, int]]:
    """For each element of a fragment of weights, return its row's half, and its key's rank in the lane."""
    layout = instruction.a
    places = [layout.position(affine.ZERO, affine.constant(number), {}) for number in range(layout.count)]
    terms = sorted({term.offset for _, term in places})
    return [(int(row.offset > 0), terms.index(term.offset)) for row, term in places]


def _second_operand(instruction: MatrixInstruction) -> Layout:
    """Return the layout in which a lane loads the values of the keys whose weights it holds.

    For 16-bit types that is the instruction's own. For TF32 it permutes the terms, which changes no sum.
    """
    lane, number = affine.variable("lane"), affine.variable("e")
    fragment, within = affine.divide(number, PAIR, {})
    key = instruction.c.position(lane, within, {})[1]
    indices = instruction.b.indices[0], affine.add(key, fragment, instruction.columns)
    return replace(instruction.b, indices=indices)


class OrdinaryCores:
    """Multiplies by fused multiply-adds in float32, which rounds no operand."""

    dtype, terms, scale, most_fragments = FLOAT, ROW_BYTES // itemsize(FLOAT), 1.0, 8

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def add_scores(self, scores: Accumulators, queries: Slot, keys: Slot) -> Block:
        frame = self.frame
        outer = replace(own_loop("#step", keys.tile.terms // self.terms, SERIAL), reduces=True)
        inner, vector = own_loop("#within", self.terms), own_loop("#within", self.terms, VECTORIZE)
        term = affine.add(inner.index, outer.index, self.terms)
        a = frame.registers("query", scores.rows, PAIR, self.terms)
        b = frame.registers("key", self.terms)

        def load_query(row: Row) -> Block:
            side = affine.add(row.position, frame.first_row, -1)
            return nest(
                [vector], (store(element(a, row.fragment, row.half, inner.index), queries.at(side, term)),)
            )

        def add_key(fragment: Index, within: Index, key: Index) -> Block:
            def add(row: Row) -> Block:
                factors = element(a, row.fragment, row.half, inner.index), element(b, inner.index)
                return (store(row.of(scores, fragment, within), arithmetic("mul", *factors), "sum"),)

            load = nest([vector], (store(element(b, inner.index), keys.at(key, term)),))
            return (Allocate(b), *load, *nest([inner], frame.each_row(add)))

        return nest([outer], (Allocate(a), *frame.each_row(load_query), *self._each_key(scores, 0, add_key)))

    def prepare(self, weights: Accumulators) -> Block:
        return ()

    def add_values(
        self, sums: Accumulators, weights: Accumulators, values: Slot, column: Index, warps: Warps
    ) -> Block:
        frame, held = self.frame, self.frame.for_rows("weight")

        def add_key(distance: int, fragment: Index, within: Index, key: Index) -> Block:
            def fetch(row: Row) -> Block:
                place, weight = element(held, row.fragment, row.half), row.of(weights, fragment, within)
                target = Element(place.tensor, as_indices(place.indices))
                return (Shuffle(target, weight, distance) if distance else store(place, weight),)

            def add(row: Row) -> Block:
                def update(total: Load, offset: Index) -> Block:
                    value = values.at(affine.add(column, offset), key)
                    return (
                        store(total, arithmetic("mul", element(held, row.fragment, row.half), value), "sum"),
                    )

                return frame.each_column(sums, row, update)

            return frame.each_row(fetch) + frame.each_row(add)

        parts = (self._each_key(weights, x, partial(add_key, x)) for x in range(QUAD))
        return (Allocate(held), *(stmt for part in parts for stmt in part))

    def _each_key(
        self, scores: Accumulators, distance: int, body: Callable[[Index, Index, Index], Block]
    ) -> Block:
        """Return loops over the keys of the lane `lane ^ distance`. `body` gets a key's place and the key."""
        fragment, within = loops = [own_loop("#key.fragment", scores.columns), own_loop("#key.pair", PAIR)]
        warps = self.frame.warps.inside(*loops)
        high, low = affine.divide(affine.divide(warps.lane, QUAD, warps.ranges)[1], PAIR, warps.ranges)
        bits = (
            affine.shift(affine.scale(x, -1), 1) if distance & weight else x
            for x, weight in ((low, 1), (high, 2))
        )
        other = affine.combine(zip(bits, (1, 2), strict=True))
        key = scores.position(other, (affine.ZERO, fragment.index, within.index), warps)[1]
        return nest(loops, body(fragment.index, within.index, key))
