"""Gives infinite and NaN values the effect that they have in the formula.

The products of a tile multiply every value by a weight, even one that the formula leaves out, and a part of a
split weight may be 0 or negative. With an infinite value, either gives a NaN that the formula may not have.
And a skipped tile loses the NaN that the formula has where it multiplies such a value by the weight 0.

A warp that finds a sum that is not finite, or whose block has skipped such a value, therefore computes its
rows again, one key at a time and exactly as written. That is slow, and needs an overflow or such a value.
"""

import math

from pipeline.base import affine
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Expr, Index, Load, Select, Var, conjunction
from pipeline.base.integers import ceil_div
from pipeline.language.linear.forms import compare, integer, number
from pipeline.lowering.gpu.attention.bounds import Bounds, across_lanes
from pipeline.lowering.gpu.attention.frame import FLOAT, Frame, Row, constant
from pipeline.lowering.gpu.attention.operands import length_of
from pipeline.lowering.gpu.attention.state import State
from pipeline.lowering.gpu.tensor_cores.copies import Chunks
from pipeline.lowering.gpu.tensor_cores.epilogue import Result, store_sums
from pipeline.lowering.gpu.tensor_cores.masks import Masked
from pipeline.lowering.gpu.tensor_cores.tiling import COLUMN, ROW, TERM
from pipeline.lowering.gpu.tensor_cores.warps import own_loop
from pipeline.lowering.ir import SERIAL, VECTORIZE, Allocate, Barrier, Block, Buffer, Let, Store
from pipeline.lowering.ir.traversal import branch, guarded, substitute
from pipeline.lowering.ir.warps import WARP
from pipeline.lowering.nest.loops import digits, nest
from pipeline.lowering.online.frame import arithmetic, element, index, loop, parts_of, store

_LOADS_IN_FLIGHT = 8


def store_or_recompute(frame: Frame, bounds: Bounds, state: State, values: Chunks, result: Result) -> Block:
    """Return the code that follows the pass over the tiles. `values` says how the values are best loaded.

    The two branches share no live sums. If they did, the rare one would make the main loop spill registers.
    """
    stage, probe = frame.stage, frame.registers("probe")
    found = element(probe)

    def test(row: Row) -> Block:
        body = frame.each_column(state.sums, row, lambda total, _: (_test(found, total),))
        if not stage.finite:
            return body
        finite = frame.at(frame.expanded(stage.finite), {frame.row.name: row.position})
        mark = branch(finite, (), (store(found, constant(math.inf)),))
        return body + branch(frame.row_exists(row.position), mark)

    def recompute(row: Row) -> Block:
        def store_result(total: Load, column: Index) -> Block:
            place = {ROW: affine.add(row.position, frame.first_row, -1), COLUMN: column}
            return substitute(guarded(list(result.guards), result.store(total)), place, {})

        body = state.start(row) + _exact_pass(frame, bounds, state, row) + state.finish(row)
        return branch(frame.row_exists(row.position), body + frame.each_column(state.sums, row, store_result))

    body: Block = (Allocate(probe), store(found, constant(0.0)))
    if frame.tests_values:
        body += _test_skipped_values(frame, bounds, values, found)
    # All the lanes must take the same branch, because they trade their sums before storing them.
    body += frame.each_row(test) + across_lanes(found, "sum", WARP)
    usual = frame.each_row(state.finish) + store_sums(state.sums, result, frame.warps)
    return body + branch(compare("eq", found, constant(0.0)), usual, frame.each_row(recompute, SERIAL))


def _test(found: Load, value: Expr) -> Store:
    """Return a statement that makes `found` NaN if the value is not finite."""
    return store(found, arithmetic("mul", value, constant(0.0)), "sum")


def _test_skipped_values(frame: Frame, bounds: Bounds, values: Chunks, found: Load) -> Block:
    """Return the code that makes `found` NaN in every warp if a value in a skipped tile is not finite."""
    size, columns, threads = frame.step.block, length_of(frame.stage.columns), frame.warps.threads
    lines, length = (columns, size) if values.along == TERM else (size, columns)
    extents = [lines, ceil_div(length, values.width)]
    rounds = ceil_div(extents[0] * extents[1], threads)
    skipped = integer("sub", parts_of(frame.key.count, size), bounds.count)
    tile, outer, inner, within = loops = [
        loop("#skipped", bounds.loop.extent, limit=skipped),
        own_loop("#skipped.outer", ceil_div(rounds, _LOADS_IN_FLIGHT), SERIAL),
        own_loop("#skipped.inner", min(rounds, _LOADS_IN_FLIGHT)),
        own_loop("#skipped.element", values.width, VECTORIZE),
    ]
    ranges = bounds.warps.inside(*loops).ranges
    position = affine.add(frame.warps.thread, affine.add(inner.index, outer.index, inner.extent), threads)
    line, chunk = digits(position, extents, ranges)
    along = affine.add(within.index, chunk, values.width)
    column, key = (line, along) if values.along == TERM else (along, line)
    # The tiles before the visited ones come first, and then those after them.
    after = Select(compare("lt", tile.index, bounds.first_tile), number(0), bounds.count, INDEX)
    start = affine.scale(affine.add(tile.index, index(after)), size)
    point, key_of_axis = frame.point(frame.stage.columns, column, ranges), affine.add(start, key)
    guards = [compare("lt", line, number(lines)), *point.guards]
    guards += [compare("lt", key_of_axis, frame.key.count)] * bounds.has_tail
    value = frame.at(frame.operands.value, {**point.axes, frame.key.name: key_of_axis})
    add = branch(conjunction(guards), (_test(found, value),))
    body = branch(frame.row_exists(frame.first_row), nest(loops, add))
    if frame.warps.count == 1:
        return body
    shared, other = (
        Buffer(frame.name("probes"), (frame.warps.count,), FLOAT, "shared"),
        own_loop("#other", frame.warps.count),
    )
    publish = branch(
        compare("eq", frame.warps.lane, number(0)), (store(element(shared, frame.warps.warp), found),)
    )
    collect = nest([other], (store(found, element(shared, other.index), "sum"),))
    return (*body, *across_lanes(found, "sum", WARP), Allocate(shared), *publish, Barrier(), *collect)


def _exact_pass(frame: Frame, bounds: Bounds, state: State, row: Row) -> Block:
    """Return the online softmax of one existing row over all the keys, for the thread's columns."""
    key, operands = Var(frame.key.name), frame.operands
    axes = {frame.row.name: row.position}
    body: Block = ()
    totals: list[Expr] = []
    for number_of_dot, dot in enumerate(operands.dots):
        total = element(buffer := frame.registers(f"exact{number_of_dot}"))
        term = frame.at(arithmetic("mul", dot.query, dot.key), axes)
        terms = nest([loop(x.name, x.extent, limit=x.limit) for x in dot.axes], (store(total, term, "sum"),))
        body += (Allocate(buffer), store(total, constant(0.0)), *terms)
        totals.append(total)
    score = element(buffer := frame.registers("score"))
    body += (
        Allocate(buffer),
        store(score, bounds.masked(frame.score(row.position, key, totals), row.position, index(key))),
    )
    new = element(buffer := frame.registers("new"))
    body += (Allocate(buffer), store(new, arithmetic("max", state.maximum(row), score)))
    body += state.raise_maximum(row, new)
    body += (store(score, state.weight(score)), store(state.denominator(row), score, "sum"))
    counts = frame.at(frame.expanded(conjunction(list(operands.total.guards))), axes)

    def add(total: Load, column: Index) -> Block:
        point = frame.point(frame.stage.columns, column, frame.warps.ranges)
        value = Masked(frame.at(operands.value, point.axes), point.guards).expr
        return (store(total, arithmetic("mul", score, value), "sum"),)

    body += state.repair_sums(row) + branch(counts, frame.each_column(state.sums, row, add))
    body = nest([loop(key.name, frame.key.extent, limit=Var("#exact.keys"))], body)
    # With no typical iterations, the cost models leave this pass out.
    return (Let("#exact.keys", frame.key.count, frame.key.extent + 1, body, typical=0),)
