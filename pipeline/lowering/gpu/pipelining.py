"""Software pipelining: overlap the fill of a shared cache with the computation that reads it.

The cache gets two slots. While iteration `k` computes from one slot, its threads load the data of iteration
`k + 1` into registers, and store it into the other slot at the end:

    for k in range(n):                     shared A[2, ...]; A[0, t] = X[0, t]
        shared A[...]                      for k in range(n):
        with pipelined_copy(A):       ->       if k + 1 < n: next = X[k + 1, t]
            A[t] = X[k, t]                     compute from A[k % 2]
        compute from A                         if k + 1 < n: A[(k + 1) % 2, t] = next
"""

from dataclasses import replace
from functools import partial

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Index, Load
from pipeline.lowering.gpu.kernel import AXES
from pipeline.lowering.gpu.replication import prepend_index
from pipeline.lowering.ir import Allocate, Block, Buffer, For, PipelinedCopy, Stmt, Store, statements
from pipeline.lowering.ir.simplify import below
from pipeline.lowering.ir.traversal import branch, enter, map_blocks, map_stores, ranges_inside, substitute

_SLOTS = 2


def pipeline_copies(block: Block, ranges: Ranges) -> Block:
    """Double-buffer each `PipelinedCopy`, so that loading the next iteration's data overlaps compute."""
    result: list[Stmt] = []
    for stmt in block:
        stmt = map_blocks(stmt, partial(pipeline_copies, ranges=ranges_inside(ranges, stmt)))
        if isinstance(stmt, For):
            for copy in [inner for inner in stmt.body if isinstance(inner, PipelinedCopy)]:
                prologue, stmt = _pipeline(stmt, copy, enter(ranges, stmt))
                result += prologue
        result.append(stmt)
    return tuple(result)


def _pipeline(loop: For, copy: PipelinedCopy, ranges: Ranges) -> tuple[Block, For]:
    """Software-pipeline one copy to shared memory in `loop`. Return the prologue and the rewritten loop."""
    counter = affine.variable(loop.var) if loop.extent > 1 else affine.ZERO
    slot, following = affine.divide(counter, _SLOTS, ranges)[1], affine.shift(counter, 1)
    fill = prepend_index(copy.body, {copy.buffer}, slot, ranges)

    def at(iteration: Index, block: Block) -> Block:
        return substitute(block, {loop.var: iteration}, ranges)

    (allocation,) = (
        stmt for stmt in loop.body if isinstance(stmt, Allocate) and stmt.buffer.name == copy.buffer
    )
    cache = replace(allocation.buffer, shape=(_SLOTS, *allocation.buffer.shape), pipelined=True)
    own_loops = [stmt for stmt in statements(fill) if isinstance(stmt, For) and stmt.kind not in AXES]
    shape = tuple(own.extent for own in own_loops)
    registers = Buffer(f"{cache.name}.next", shape, cache.dtype, "register", pipelined=True)
    element = tuple(affine.variable(own.var) for own in own_loops)
    fetch = map_stores(fill, lambda store: Store(registers.name, element, store.value))
    commit = map_stores(fill, lambda store: replace(store, value=Load(registers.name, element, cache.dtype)))

    has_next = below(following, loop.extent, ranges)
    body: list[Stmt] = []
    for stmt in loop.body:
        if stmt == copy:
            body += (Allocate(registers), *branch(has_next, at(following, fetch)))
        elif isinstance(stmt, PipelinedCopy):
            body.append(stmt)
        elif stmt != allocation:
            body += prepend_index((stmt,), {cache.name}, slot, ranges)
    body += branch(has_next, at(following, commit))
    return (Allocate(cache), *at(affine.ZERO, fill)), replace(loop, body=tuple(body))
