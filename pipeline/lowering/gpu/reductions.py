"""Reductions across threads, through shared memory. Every thread ends with the whole result.

The nest says so with an accumulator that is started outside a thread loop, and combined into inside it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.expr import Expr, Index, Load
from pipeline.base.integers import ceil_div
from pipeline.lowering.gpu.kernel import Kernel, linear
from pipeline.lowering.ir import THREAD_AXES, UNROLL, Allocate, Block, Buffer, For, If, Store
from pipeline.lowering.ir.simplify import below
from pipeline.lowering.ir.traversal import branch, buffers_written, map_blocks
from pipeline.lowering.nest.domain import NestLoop, nest
from pipeline.schedule.reduction import identity

_DIRECT = 16  # up to this many values, each thread combines them all


@dataclass(frozen=True)
class Reduction:
    combiner: str
    axes: frozenset[str]


def thread_reductions(block: Block) -> dict[str, Reduction]:
    """By accumulator, while loops are still bound."""
    stores = list(_stores(block, frozenset()))
    started = {store.buffer: axes for store, axes in stores if store.initial}
    return {
        store.buffer: Reduction(store.combiner, across)
        for store, axes in stores
        if store.combiner and (across := axes - started.get(store.buffer, axes))
    }


def _stores(block: Block, axes: frozenset[str]) -> Iterator[tuple[Store, frozenset[str]]]:
    for stmt in block:
        match stmt:
            case Store():
                yield stmt, axes
            case If():
                yield from _stores(stmt.body + stmt.orelse, axes)
            case For():
                yield from _stores(stmt.body, axes | {stmt.kind} if stmt.kind in THREAD_AXES else axes)


def combine_across_threads(kernel: Kernel, reductions: Mapping[str, Reduction]) -> Block:
    """Follow the last store to each such accumulator by the exchange."""

    def visit(block: Block) -> Block:
        result = [map_blocks(stmt, visit) for stmt in block]
        for stmt in block:
            if isinstance(stmt, Allocate) and (name := stmt.buffer.name) in reductions:
                last = max(place for place, other in enumerate(result) if name in buffers_written((other,)))
                result[last + 1 : last + 1] = _exchange(kernel, stmt.buffer, reductions[name])
        return tuple(result)

    return visit(kernel.body) if reductions else kernel.body


def _exchange(kernel: Kernel, total: Buffer, reduction: Reduction) -> Block:
    """Each thread posts its part. A few of each team combine a column of those, and all combine theirs."""
    (member, size), (team, teams) = (
        linear(
            (kernel.index(a), kernel.extents[a]) for a in THREAD_AXES[::-1] if (a in reduction.axes) == across
        )
        for across in (True, False)
    )
    elements = [
        NestLoop("", f"{total.name}#{dim}", extent, UNROLL, False) for dim, extent in enumerate(total.shape)
    ]
    own = tuple(level.index for level in elements)
    several = [level for level in elements if level.extent > 1]

    def present(place: Index, count: int, *loops: NestLoop) -> Expr:
        return below(place, count, {**kernel.ranges, **{loop.var: (0, loop.extent - 1) for loop in loops}})

    def post(suffix: str, count: int) -> tuple[Buffer, Block]:
        board = Buffer(f"{total.name}.{suffix}", (*total.shape, teams, count), total.dtype, "shared")
        store = Store(board.name, (*own, team, member), Load(total.name, own, total.dtype))
        return board, (Allocate(board), *branch(present(member, count), nest(several, (store,))))

    def fold(board: Buffer, first: Index, stride: int) -> Block:
        loop = NestLoop("", f"{total.name}#part", ceil_div(board.shape[-1], stride), UNROLL, True)
        place = affine.add(first, loop.index, stride)
        start = Store(total.name, own, identity(reduction.combiner, total.dtype), initial=True)
        update = Store(
            total.name, own, Load(board.name, (*own, team, place), total.dtype), reduction.combiner
        )
        return nest(several, (start, *nest([loop], branch(present(place, board.shape[-1], loop), (update,)))))

    board, body = post("parts", size)
    if size > _DIRECT:
        columns = 1 << (math.isqrt(size) - 1).bit_length()
        column = affine.divide(member, columns, kernel.ranges)[1]
        body += branch(present(member, columns), fold(board, column, columns))
        board, second = post("columns", columns)
        body += second
    return body + fold(board, affine.ZERO, 1) if size > 1 else ()
