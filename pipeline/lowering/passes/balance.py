"""Balances a parallel loop over a sparse matrix's rows, so that threads get equal numbers of nonzeros.

    parallel for i in range(M):                 parallel for task in range(16):
        let length = Ptr[i + 1] - Ptr[i]  ->        search Ptr for the rows in this sixteenth of the work
        ...                                         for i in those rows: ...

One thread still computes each row in its usual order, so the result does not depend on the threads. The
search gives every row to exactly one task whatever `Ptr` holds, since its result rises with its target.
"""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Expr, Index, Load, Select, Var, loads, variables
from pipeline.language.bounds import can_fail
from pipeline.language.linear.forms import compare, integer, number, plus
from pipeline.lowering.ir import (
    PARALLEL,
    SERIAL,
    UNROLL,
    Allocate,
    Block,
    Buffer,
    For,
    Let,
    Stmt,
    Store,
    blocks,
)
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import as_indices, buffers_written, map_blocks, ranges_inside

_TASKS_PER_THREAD = 8  # enough for a thread that is delayed to leave its last tasks to the others
_ENTRIES_PER_ROW = 4  # Starting and storing a row takes about as long as this many entries.
_MOST_ENTRIES = 1 << 40  # A pointer is clamped to this, so that arithmetic on a bad one cannot overflow.


def balance_rows(block: Block, ranges: Ranges, threads: int) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        tasks = threads * _TASKS_PER_THREAD
        if not isinstance(stmt, For) or stmt.kind != PARALLEL:
            inner = ranges_inside(ranges, stmt)
            stmt = map_blocks(stmt, lambda body: balance_rows(body, inner, threads))  # noqa: B023
        elif threads > 1 and stmt.extent > tasks and (work := _work_before(stmt, ranges)):
            stmt = _in_tasks(stmt, work, tasks, ranges)
        result.append(stmt)
    return tuple(result)


def _starts(block: Block, first: dict[str, Index]) -> Iterator[Expr]:
    """Yield the start pointer, such as `Ptr[i]`, of each sparse row that the block iterates over.

    The variables of the block's own loops are set to 0. `first` holds those substitutions.
    """
    for stmt in block:
        if isinstance(stmt, Let) and stmt.start:
            yield Simplifier(first, {})(stmt.start)
        for inner in blocks(stmt):
            yield from _starts(inner, first | {stmt.var: affine.ZERO} if isinstance(stmt, For) else first)


def _work_before(loop: For, ranges: Ranges) -> Expr | None:
    """For a loop over sparse rows, return an expression for the total work of all earlier iterations.

    The work is the row pointer plus a fixed cost per row. Return None for any other loop.
    """
    for start in _starts(loop.body, {}):
        pointers = loads(start)
        if len(pointers) != 1 or can_fail(start) or not variables(start) <= {loop.var, *ranges}:
            continue
        *batch, row = as_indices(pointers[0].indices)
        rows = affine.stride(row, loop.var) or 0
        if (
            rows > 0
            and not any(loop.var in variables(x) for x in batch)
            and pointers[0].tensor not in buffers_written(loop.body)
        ):
            entries = integer("min", integer("max", start, number(0)), number(_MOST_ENTRIES))
            return integer("add", entries, integer("mul", Var(loop.var), number(rows * _ENTRIES_PER_ROW)))
    return None


def _in_tasks(loop: For, work: Expr, tasks: int, ranges: Ranges) -> For:
    task, side, step, probe, begin, count, row = (
        f"{loop.var}#{name}" for name in ("task", "side", "step", "probe", "begin", "count", "row")
    )
    found, stride = (Buffer(f"{loop.var}#{name}", (2,), INDEX, "register") for name in ("found", "stride"))
    bits = loop.extent.bit_length()
    known = {**ranges, task: (0, tasks - 1), side: (0, 1), probe: (0, loop.extent - 1)}
    simplify = Simplifier({}, {**known, begin: (0, loop.extent), count: (0, loop.extent)})
    total: Expr = number(loop.extent)
    for limit in loop.limits:
        total = integer("max", integer("min", total, limit), number(0))
    last = integer("max", plus(total, -1), number(0))

    def work_at(iteration: Expr) -> Expr:
        return Simplifier({loop.var: simplify.index(iteration)}, known)(work)

    def element(buffer: Buffer, index: Expr) -> Load:
        return Load(buffer.name, (simplify.index(index),), INDEX)

    def store(buffer: Buffer, value: Expr) -> Store:
        return Store(buffer.name, (affine.variable(side),), simplify(value))

    # Both ends of the task are found together: each is the last iteration whose work is within its target.
    whole = integer("max", integer("sub", work_at(last), work_at(number(0))), number(0))
    share = integer("floordiv", integer("mul", whole, integer("add", Var(task), Var(side))), number(tasks))
    within = compare("le", work_at(Var(probe)), integer("add", work_at(number(0)), share))
    position, distance = element(found, Var(side)), element(stride, Var(side))
    advance = (
        store(found, Select(within, Var(probe), position, INDEX)),
        store(stride, integer("floordiv", distance, number(2))),
    )
    attempt = Let(
        probe, simplify(integer("min", integer("add", position, distance), last)), loop.extent, advance
    )
    search = (
        Allocate(found),
        Allocate(stride),
        For(side, 2, UNROLL, (store(found, number(0)), store(stride, number(1 << (bits - 1))))),
        For(step, bits, SERIAL, (For(side, 2, UNROLL, (attempt,)),)),
    )
    first = Select(compare("lt", number(0), Var(task)), element(found, number(0)), number(0), INDEX)
    end = Select(compare("lt", Var(task), number(tasks - 1)), element(found, number(1)), total, INDEX)
    iteration = Let(
        loop.var, affine.add(affine.variable(begin), affine.variable(row)), loop.extent, loop.body
    )
    rows = For(row, loop.extent, SERIAL, (iteration,), limits=(affine.variable(count),))
    counted = Let(count, simplify(integer("sub", end, Var(begin))), loop.extent + 1, (rows,))
    return replace(
        loop,
        var=task,
        extent=tasks,
        limits=(),
        body=(*search, Let(begin, simplify(first), loop.extent + 1, (counted,))),
    )
