"""Replace strided vector loads by contiguous loads and a transpose in registers.

    for i in unroll(8):                  register tile: float32[8, 8]
        for j in vectorize(8):     ->    tile[i, j] <- transpose(A[j, i] for i in range(8) for j in range(8))
            B[i, j] = A[j, i]            for i in unroll(8):
                                             for j in vectorize(8):
                                                 B[i, j] = tile[i, j]

Each `A[j, i]` would be a gather, but the eight of them together cover eight contiguous rows of `A`.
`split_vectors` forms such square tiles. This pass runs after loop partitioning has removed the guards
from full tiles. A square at an edge is loaded under a mask.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.expr import TRUE, Binary, Expr, Load, Select, loads, map_operands
from pipeline.language.bounds import can_fail
from pipeline.lowering.ir import (
    UNROLL,
    VECTORIZE,
    Allocate,
    Block,
    Buffer,
    Element,
    For,
    If,
    Stmt,
    Store,
    Transpose,
)
from pipeline.lowering.ir.simplify import logical
from pipeline.lowering.ir.traversal import bound_index, map_blocks, may_guard_access


def transpose_loads(block: Block, buffers: Mapping[str, Buffer]) -> Block:
    numbers = itertools.count(1)

    def visit(block: Block) -> Block:
        return tuple(new for stmt in block for new in rewrite(stmt))

    def rewrite(stmt: Stmt) -> Block:
        match stmt:
            case For(body=(For() as vector,)) if _is_square(stmt, vector):
                if found := _guarded_store(vector.body):
                    return _transpose_tile(stmt, vector, *found, buffers, numbers)
        return (map_blocks(stmt, visit),)

    return visit(block)


def _is_square(outer: For, inner: For) -> bool:
    return outer.kind == UNROLL and inner.kind == VECTORIZE and outer.extent == inner.extent > 1


def _guarded_store(block: Block) -> tuple[Store, Expr] | None:
    """If the block is one store under guards that read no data, return the store and their conjunction."""
    match block:
        case (Store() as store,):
            return store, TRUE
        case (If(guard, body, ()),) if not loads(guard) and (found := _guarded_store(body)):
            return found[0], logical("and", guard, found[1])
    return None


def _with_store(block: Block, store: Store) -> Block:
    (stmt,) = block
    return (replace(stmt, body=_with_store(stmt.body, store)) if isinstance(stmt, If) else store,)


def _transpose_tile(
    outer: For, vector: For, store: Store, guard: Expr, buffers: Mapping[str, Buffer], numbers: Iterator[int]
) -> Block:
    size, indices = vector.extent, (affine.variable(outer.var), affine.variable(vector.var))
    tiles: dict[Load, Buffer] = {}

    def is_transposed(load: Load) -> bool:
        buffer = buffers.get(load.tensor)
        if buffer is None or buffer.scope == "register" or load.tensor == store.buffer:
            return False
        offset = bound_index(load, buffer)
        return affine.stride(offset, outer.var) == 1 and abs(affine.stride(offset, vector.var) or 0) >= size

    def redirect(expr: Expr) -> Expr:
        match expr:
            case Load() if is_transposed(expr):
                if expr not in tiles:
                    name = f"{expr.tensor}.transposed'{next(numbers)}"
                    tiles[expr] = Buffer(name, (size, size), expr.dtype, "register")
                return Load(tiles[expr].name, indices, expr.dtype)
            case Select(guard) | Binary("and" | "or", guard) if may_guard_access(guard) or can_fail(expr):
                return expr
        return map_operands(expr, redirect)

    body = _with_store(vector.body, replace(store, value=redirect(store.value)))
    axes = (outer.var, size), (vector.var, size)
    fills: Block = ()
    for load, tile in tiles.items():
        fills += (Allocate(tile), Transpose(Element(tile.name, indices), load, axes, guard))
    return (*fills, replace(outer, body=(replace(vector, body=body),)))
