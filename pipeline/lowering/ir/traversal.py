"""Traversals of a loop nest that the passes share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import is_float
from pipeline.base.expr import Binary, Checked, Const, Expr, Index, Load, conjunction, loads, walk
from pipeline.lowering.ir import (
    UNROLL,
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Stmt,
    Store,
    expressions,
    statements,
)
from pipeline.lowering.ir.simplify import Simplifier, negate


def enter(ranges: Ranges, loop: For) -> Ranges:
    return {**ranges, loop.var: (0, loop.extent - 1)}


def map_blocks(stmt: Stmt, change: Callable[[Block], Block]) -> Stmt:
    """The statement with `change` applied to the blocks directly in it."""
    if isinstance(stmt, For):
        return replace(stmt, body=change(stmt.body))
    if isinstance(stmt, If):
        return If(stmt.condition, change(stmt.body), change(stmt.orelse), stmt.remainder)
    return stmt


def map_expressions(block: Block, ranges: Ranges, change: Callable[[Expr, Ranges], Expr]) -> Block:
    """Change every expression, and drop the branches and loops that this leaves dead."""

    def index(expr: Index) -> Index:
        return Simplifier({}, ranges).index(change(expr, ranges))

    result: list[Stmt] = []
    for stmt in block:
        match stmt:
            case Store():
                indices, value = tuple(map(index, stmt.indices)), change(stmt.value, ranges)
                result.append(Store(stmt.buffer, indices, value, stmt.combiner, stmt.initial, stmt.prefetch))
            case If():
                body, orelse = (map_expressions(arm, ranges, change) for arm in (stmt.body, stmt.orelse))
                result += branch(change(stmt.condition, ranges), body, orelse, stmt.remainder)
            case For():
                if body := map_expressions(stmt.body, enter(ranges, stmt), change):
                    result.append(replace(stmt, body=body, limits=tuple(map(index, stmt.limits))))
            case _:
                result.append(stmt)
    return tuple(result)


def substitute(
    block: Block, values: Mapping[str, Index], ranges: Ranges, on_load: Callable[[Load], Expr] | None = None
) -> Block:
    return map_expressions(block, ranges, lambda expr, known: Simplifier(values, known, on_load)(expr))


def branch(condition: Expr, body: Block, orelse: Block = (), remainder: bool = False) -> Block:
    if isinstance(condition, Const):
        return body if condition.value else orelse
    if body:
        return (If(condition, body, orelse, remainder),)
    return (If(negate(condition), orelse),) if orelse else ()


def guarded(guards: list[Expr], *body: Stmt) -> Block:
    """The statements under the tests for a remainder."""
    return branch(conjunction(guards), body, remainder=True)


def scoped(block: Block, ranges: Ranges) -> Iterator[tuple[Stmt, Ranges]]:
    """Every statement, with the ranges of the loops round it."""
    for stmt in block:
        yield stmt, ranges
        if isinstance(stmt, For):
            yield from scoped(stmt.body, enter(ranges, stmt))
        elif isinstance(stmt, If):
            yield from scoped(stmt.body + stmt.orelse, ranges)


def loads_in(stmt: Stmt) -> list[Load]:
    return [load for expr in expressions(stmt) for load in loads(expr)]


def buffers_read(block: Block) -> set[str]:
    return {load.tensor for stmt in statements(block) for load in loads_in(stmt)}


def buffers_written(block: Block) -> set[str]:
    return {stmt.buffer for stmt in statements(block) if isinstance(stmt, Store)}


def does_nothing(block: Block) -> bool:
    return all(isinstance(stmt, Allocate) for stmt in block)


def unrolled_size(block: Block) -> int:
    """How many stores the block has once it is unrolled."""
    total = 0
    for stmt in block:
        if isinstance(stmt, For):
            total += unrolled_size(stmt.body) * (stmt.extent if stmt.kind == UNROLL else 1)
        elif isinstance(stmt, If):
            total += unrolled_size(stmt.body + stmt.orelse)
        else:
            total += isinstance(stmt, Store)
    return total


def can_fault(expr: Expr) -> bool:
    """Whether it holds a gather or an integer division by what may be zero, and so must stay guarded."""
    for node in walk(expr):
        match node:
            case Checked():
                return True
            case Binary("floordiv" | "mod", _, divisor, dtype) if not is_float(dtype):
                if not (isinstance(divisor, Const) and divisor.value):
                    return True
    return False


def shifted(indices: tuple[Expr, ...], origin: tuple[Index, ...]) -> tuple[Index, ...]:
    """Indices into a buffer that holds the part of a tensor which starts at `origin`."""
    pairs = zip(as_indices(indices), origin, strict=True)
    return tuple(affine.add(index, start, -1) for index, start in pairs)


def as_indices(indices: tuple[Expr, ...]) -> tuple[Index, ...]:
    """A load's indices, which in normal form are all affine."""
    narrowed = tuple(index for index in indices if isinstance(index, Index))
    assert len(narrowed) == len(indices)
    return narrowed


def flat_index(access: Load | Store, buffer: Buffer) -> Index:
    """Where the access falls, in elements from the start of its buffer."""
    return affine.flatten(as_indices(access.indices), buffer.strides)
