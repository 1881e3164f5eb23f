"""Inserts barriers between statements in which different threads may touch the same shared memory.

Threads exchange data only between the statements of a block that allocates a shared buffer, or of a loop that
alternates between the slots of a pipelined one. Inside any other statement, the thread that writes an element
is the only one that reads it, so the pass does not look inside.

A loop that exchanges data gets a barrier at the end of its body. A barrier at the start would be equally
valid, but PoCL miscompiles a divergent branch between the last barrier and the loop's back edge.

A kernel that has barriers already is left alone: `tensor_cores` builds its pipelines with all that they need.
"""

from dataclasses import dataclass, replace

from pipeline.lowering.gpu.kernel import Kernel
from pipeline.lowering.ir import Allocate, Barrier, Block, For, Let, Stmt, statements
from pipeline.lowering.ir.traversal import buffers_read, buffers_written


@dataclass(frozen=True)
class _Accesses:
    """The shared buffers that some statements read and write."""

    read: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()

    def __or__(self, other: "_Accesses") -> "_Accesses":
        return _Accesses(self.read | other.read, self.written | other.written)


def place_barriers(kernel: Kernel) -> Block:
    if any(isinstance(stmt, Barrier) for stmt in statements(kernel.body)):
        return kernel.body
    shared = frozenset(buffer.name for buffer in kernel.shared)
    pipelined = frozenset(buffer.name for buffer in kernel.shared if buffer.pipelined)

    def races(earlier: _Accesses, later: _Accesses) -> bool:
        # A write to a pipelined buffer goes to the slot that is not being read, so it may follow a read.
        overwritten = (earlier.read & later.written) - pipelined
        return bool(overwritten or earlier.written & (later.read | later.written))

    def exchanges_data(loop: For, accesses: _Accesses) -> bool:
        allocated = {stmt.buffer.name for stmt in statements(loop.body) if isinstance(stmt, Allocate)}
        return bool(allocated & shared or accesses.read & accesses.written & pipelined)

    def visit(block: Block) -> Block:
        result: list[Stmt] = []
        pending = _Accesses()
        for stmt in block:
            accesses = _Accesses(shared & buffers_read((stmt,)), shared & buffers_written((stmt,)))
            if races(pending, accesses):
                result.append(Barrier())
                pending = _Accesses()
            if isinstance(stmt, For) and exchanges_data(stmt, accesses):
                result.append(replace(stmt, body=(*visit(stmt.body), Barrier())))
                pending = _Accesses()
            else:
                result.append(replace(stmt, body=visit(stmt.body)) if isinstance(stmt, Let) else stmt)
                pending |= accesses
        return tuple(result)

    return visit(kernel.body) if shared else kernel.body
