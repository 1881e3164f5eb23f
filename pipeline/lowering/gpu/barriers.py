"""Put a barrier wherever a thread may touch shared memory that another has touched since the last one.

Threads hand data over only between the statements of a block that allocates a shared buffer, or that swaps
the halves of a double one. Within any other statement, an element is written by the one thread that reads it.
A loop that hands over ends in a barrier: at its start one would do as well, but PoCL miscompiles a thread's
test that stands between the last barrier and the loop's own.
"""

from dataclasses import dataclass, replace

from pipeline.lowering.gpu.caches import DOUBLED
from pipeline.lowering.gpu.kernel import Kernel
from pipeline.lowering.ir import Allocate, Barrier, Block, For, Stmt, statements
from pipeline.lowering.ir.traversal import buffers_read, buffers_written


@dataclass(frozen=True)
class _Touched:
    read: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()

    def __or__(self, other: "_Touched") -> "_Touched":
        return _Touched(self.read | other.read, self.written | other.written)

    def races(self, later: "_Touched") -> bool:
        overwritten = (name for name in self.read & later.written if not name.endswith(DOUBLED))
        return bool(self.written & (later.read | later.written)) or any(overwritten)


def place_barriers(kernel: Kernel) -> Block:
    shared = frozenset(buffer.name for buffer in kernel.shared)

    def visit(block: Block) -> Block:
        result: list[Stmt] = []
        pending = _Touched()
        for stmt in block:
            touched = _Touched(shared & buffers_read((stmt,)), shared & buffers_written((stmt,)))
            if pending.races(touched):
                result.append(Barrier())
                pending = _Touched()
            if isinstance(stmt, For) and _hands_over(stmt, touched):
                result.append(replace(stmt, body=(*visit(stmt.body), Barrier())))
                pending = _Touched()
            else:
                result.append(stmt)
                pending |= touched
        return tuple(result)

    return visit(kernel.body) if shared else kernel.body


def _hands_over(loop: For, touched: _Touched) -> bool:
    allocates = any(isinstance(x, Allocate) and x.buffer.scope == "shared" for x in statements(loop.body))
    return allocates or any(name.endswith(DOUBLED) for name in touched.read & touched.written)
