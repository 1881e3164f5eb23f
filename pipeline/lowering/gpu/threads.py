"""From loops that are bound, wherever they stand, to a body that every thread runs.

Outside any loop over one of its axes a thread repeats the others' private work, and leaves the stores to
memory to the first of them. So a private buffer holds what a thread reads of it, unless it is written in a
thread loop inside its scope: then it must be shared.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import TRUE, Index
from pipeline.lowering.gpu.copies import replicate
from pipeline.lowering.gpu.kernel import AXES, PRIVATE, Kernel
from pipeline.lowering.ir import THREAD_AXES, Allocate, Block, For, If, Stmt, Store, statements
from pipeline.lowering.ir.simplify import Simplifier, below
from pipeline.lowering.ir.traversal import branch, buffers_read, buffers_written, enter, guarded, substitute

_SMALL = 8  # elements that each thread had better compute for itself than wait for


def share_stages(block: Block) -> Block:
    """Put in shared memory the stages that are computed at a loop for several threads at once."""
    return _share(block, {})[0]


def _share(block: Block, ranges: Ranges) -> tuple[Block, set[str]]:
    result: list[Stmt] = []
    names: set[str] = set()
    for stmt in block:
        match stmt:
            case Allocate(buffer) if buffer.scope == "local":
                teams = tuple(_thread_loops(block))
                read = buffer.size > _SMALL and buffer.name in buffers_read(teams)
                if read or buffer.name in buffers_written(teams):
                    stmt = Allocate(replace(buffer, scope="shared"))
                    names.add(buffer.name)
            case For():
                inner = enter(ranges, stmt)
                body, found = _share(stmt.body, inner)
                stmt = replace(
                    stmt, body=replicate(body, found, stmt, inner) if stmt.kind in THREAD_AXES else body
                )
                names |= found
        result.append(stmt)
    return tuple(result), names


def _thread_loops(block: Block) -> Iterator[For]:
    return (stmt for stmt in statements(block) if isinstance(stmt, For) and stmt.kind in THREAD_AXES)


def assign_threads(kernel: Kernel) -> Block:
    """Replace each bound loop by its body. Tests for idle threads go on the stores, never on a barrier."""

    def visit(block: Block, ranges: Ranges, values: Mapping[str, Index], extents: Mapping[str, int]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            match stmt:
                case For() if stmt.kind in AXES:
                    bound = {**values, stmt.var: kernel.index(stmt.kind)}
                    result += visit(stmt.body, ranges, bound, {**extents, stmt.kind: stmt.extent})
                case For(extent=1):
                    result += visit(stmt.body, ranges, {**values, stmt.var: affine.ZERO}, extents)
                case For():
                    result.append(replace(stmt, body=visit(stmt.body, enter(ranges, stmt), values, extents)))
                case If():
                    body, orelse = (visit(arm, ranges, values, extents) for arm in (stmt.body, stmt.orelse))
                    result += branch(Simplifier(values, ranges)(stmt.condition), body, orelse)
                case Store():
                    private = kernel.buffers[stmt.buffer].scope in PRIVATE
                    busy = extents if private else dict.fromkeys(THREAD_AXES, 1) | dict(extents)
                    tests = [below(kernel.index(axis), extent, ranges) for axis, extent in busy.items()]
                    result += guarded([x for x in tests if x != TRUE], *substitute((stmt,), values, ranges))
                case _:
                    result.append(stmt)
        return tuple(result)

    return visit(kernel.body, kernel.ranges, {}, {})
