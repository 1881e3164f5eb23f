"""Give a buffer a copy for each iteration of a loop round its allocation."""

from collections.abc import Set
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Expr, Load
from pipeline.lowering.ir import Allocate, Block, For, Stmt, Store
from pipeline.lowering.ir.traversal import map_blocks, substitute


def replicate(block: Block, names: Set[str], loop: For, ranges: Ranges) -> Block:
    """The block with a new first dimension on the named buffers, which the loop's variable indexes."""
    if not names or loop.extent == 1:
        return block
    index = affine.variable(loop.var)

    def load(access: Load) -> Expr:
        return replace(access, indices=(index, *access.indices)) if access.tensor in names else access

    def statement(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Allocate) and stmt.buffer.name in names:
            return Allocate(replace(stmt.buffer, shape=(loop.extent, *stmt.buffer.shape)))
        if isinstance(stmt, Store) and stmt.buffer in names:
            return replace(stmt, indices=(index, *stmt.indices))
        return map_blocks(stmt, lambda inner: tuple(map(statement, inner)))

    return substitute(tuple(map(statement, block)), {}, ranges, load)
