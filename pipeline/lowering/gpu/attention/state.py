"""The running maximum and the sums of a thread's rows, and the results that they give at the end.

The lanes of a quad agree on a row's maximum by two shuffles for each tile. Each lane sums only its own
weights, and the quad adds those sums once, after the last tile.
"""

import math
from collections.abc import Callable

from pipeline.base.dtypes import BOOL
from pipeline.base.expr import FALSE, Expr, Index, Load, Select, Unary, conjunction, loads
from pipeline.language.linear.forms import compare
from pipeline.lowering.gpu.attention.bounds import across_lanes
from pipeline.lowering.gpu.attention.frame import FLOAT, QUAD, Frame, Row, constant
from pipeline.lowering.gpu.attention.operands import length_of
from pipeline.lowering.gpu.tensor_cores.fragments import Accumulators
from pipeline.lowering.gpu.tensor_cores.masks import Masked
from pipeline.lowering.ir import Allocate, Block, Buffer
from pipeline.lowering.ir.traversal import branch
from pipeline.lowering.nest.loops import nest
from pipeline.lowering.online.frame import arithmetic, element, loop, store

_MASKED = constant(-math.inf)


def _of(buffer: Buffer) -> Callable[[Row], Load]:
    return lambda row: element(buffer, row.fragment, row.half)


class State:
    """`sums` has the weighted sums of the values, and `denominator` the sum of the weights."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.sums = frame.accumulators("sums", length_of(frame.stage.columns))
        buffers = [frame.for_rows(name) for name in ("maxima", "denominators", "repairs")]
        self.maximum, self.denominator, self.repair = map(_of, buffers)
        self.allocations: Block = tuple(map(Allocate, (self.sums.buffer, *buffers)))
        self._shift = frame.registers("shift")

    def start(self, row: Row) -> Block:
        zeros = self.frame.each_column(self.sums, row, lambda total, _: (store(total, constant(0.0)),))
        return (store(self.maximum(row), _MASKED), store(self.denominator(row), constant(0.0)), *zeros)

    def raise_maximum(self, row: Row, new: Expr) -> Block:
        """Return the code that raises a row's maximum to `new`, and repairs its denominator."""
        shift = Select(compare("eq", new, _MASKED), constant(0.0), new, FLOAT)
        return (
            Allocate(self._shift),
            store(element(self._shift), shift),
            store(self.repair(row), self.weight(self.maximum(row))),
            store(self.maximum(row), new),
            store(self.denominator(row), arithmetic("mul", self.denominator(row), self.repair(row))),
        )

    def repair_sums(self, row: Row) -> Block:
        """Return the code that rescales a row's sums, after `raise_maximum`."""
        return self.frame.each_column(
            self.sums, row, lambda total, _: (store(total, arithmetic("mul", total, self.repair(row))),)
        )

    def weight(self, score: Expr) -> Expr:
        """Return the weight of a score, after `raise_maximum`. A power of two is one instruction on a GPU."""
        factor = constant(self.frame.stage.scale * math.log2(math.e))
        exponent = arithmetic("mul", arithmetic("sub", score, element(self._shift)), factor)
        return Unary("exp2", exponent, FLOAT)

    def exponentiate(self, scores: Accumulators) -> Block:
        """Return the code that turns a tile's scores into weights, and adds those to the denominators."""
        frame, top = self.frame, self.frame.registers("top")

        def of_row(row: Row) -> Block:
            def weigh(score: Load, _: Index) -> Block:
                return store(score, self.weight(score)), store(self.denominator(row), score, "sum")

            return (
                Allocate(top),
                store(element(top), self.maximum(row)),
                *frame.each_column(scores, row, lambda score, _: (store(element(top), score, "max"),)),
                *across_lanes(element(top), "max", QUAD),
                *self.raise_maximum(row, element(top)),
                *frame.each_column(scores, row, weigh),
            )

        return frame.each_row(of_row)

    def complete(self, row: Row, scale: float) -> Block:
        """Return the code that ends the pass over the tiles, whose products had weights times `scale`."""

        def unscale(total: Load, _: Index) -> Block:
            return (store(total, arithmetic("mul", total, constant(1 / scale))),) if scale != 1 else ()

        return across_lanes(self.denominator(row), "sum", QUAD) + self.frame.each_column(
            self.sums, row, unscale
        )

    def finish(self, row: Row) -> Block:
        """Return the code that replaces each of a row's sums by the stage's element."""
        frame, stage = self.frame, self.frame.stage
        result = frame.expanded(stage.result)
        symbols: dict[Load, Expr] = {stage.maximum: self.maximum(row)}
        code: Block = ()
        for place, total in enumerate(stage.sums):
            symbols[total.symbol] = self.denominator(row)
            if total.is_empty in loads(result):
                flag = frame.registers(f"empty{place}", dtype=BOOL)
                symbols[total.is_empty] = element(flag)
                code += (Allocate(flag), *self._test_emptiness(row, element(flag), total.filters))

        def finished(total: Load, column: Index) -> Block:
            point = frame.point(stage.columns, column, frame.warps.ranges)
            axes = {**point.axes, frame.row.name: row.position}
            value = frame.at(result, axes, {**symbols, frame.operands.total.symbol: total})
            reads_tensors = any(load not in symbols for load in loads(result))
            guards = (frame.row_exists(row.position), *point.guards) if reads_tensors else ()
            return (store(total, Masked(value, guards).expr),)

        return code + frame.each_column(self.sums, row, finished)

    def _test_emptiness(self, row: Row, flag: Load, filters: tuple[Expr, ...]) -> Block:
        """Return the code that sets `flag` to whether no key passes the filters. Only -inf can mean that."""
        frame, is_masked = self.frame, compare("eq", self.maximum(row), _MASKED)
        counts = frame.at(frame.expanded(conjunction(list(filters))), {frame.row.name: row.position})
        keys = loop(frame.key.name, frame.key.extent, limit=frame.key.limit)
        search = nest([keys], branch(counts, (store(flag, FALSE),)))
        return store(flag, is_masked), *branch(
            conjunction([is_masked, frame.row_exists(row.position)]), search
        )
