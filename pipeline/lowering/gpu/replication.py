"""Give a buffer one copy for each iteration of a loop, by adding a first dimension to it."""

from collections.abc import Set
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Expr, Index, Load
from pipeline.lowering.ir import Allocate, Block, For, Stmt, Store
from pipeline.lowering.ir.traversal import map_blocks, map_stores, substitute


def replicate(block: Block, names: Set[str], loop: For, ranges: Ranges) -> Block:
    """Give each named buffer in `block` one copy per iteration `i` of `loop`: `B[x]` becomes `B[i, x]`."""
    if not names or loop.extent == 1:
        return block

    def widen(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Allocate) and stmt.buffer.name in names:
            return Allocate(replace(stmt.buffer, shape=(loop.extent, *stmt.buffer.shape)))
        return map_blocks(stmt, lambda inner: tuple(map(widen, inner)))

    return prepend_index(tuple(map(widen, block)), names, affine.variable(loop.var), ranges)


def prepend_index(block: Block, names: Set[str], index: Index, ranges: Ranges) -> Block:
    """Put `index` before the indices of every load and store of the named buffers."""

    def load(access: Load) -> Expr:
        return replace(access, indices=(index, *access.indices)) if access.tensor in names else access

    def store(access: Store) -> Store:
        return replace(access, indices=(index, *access.indices)) if access.buffer in names else access

    return substitute(map_stores(block, store), {}, ranges, load)
