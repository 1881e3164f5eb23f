"""Sum the products of four neighbouring bytes in one step, as a dot-product instruction does.

    for k in unroll(4):
        for j in vectorize(16):                         ->    for j in vectorize(16):
            acc[j] += int32(A[k]) * int32(B[j, k])                acc[j] += dot(int32(A[0]), int32(B[j, 0]))

Each operand of a `dot` stands for the *word* of four bytes that starts at its load. Sums wrap, so the result
is the same.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Binary, Cast, Expr, Load, conjuncts, variables
from pipeline.base.target import Cpu
from pipeline.lowering.ir import UNROLL, VECTORIZE, Block, Buffer, For, If, Stmt, Store, statements
from pipeline.lowering.ir.traversal import can_fault, enter, flat_index, map_blocks, substitute

WORD = 4


def is_dot(value: Expr) -> bool:
    return isinstance(value, Binary) and value.op == "dot"


def byte_factors(value: Expr) -> tuple[Load, Load] | None:
    """The two loads, if the value is a 32-bit product of bytes."""
    match value:
        case Binary("mul", Cast(Load() as a), Cast(Load() as b), "int32" | "uint32"):
            if itemsize(a.dtype) == itemsize(b.dtype) == 1 and not can_fault(value):
                return a, b
    return None


def group_products(block: Block, buffers: Mapping[str, Buffer], cpu: Cpu) -> Block:
    has_bytes = any(itemsize(buffer.dtype) == 1 for buffer in buffers.values())
    return _group(block, buffers, {}) if cpu.has_dots and has_bytes else block


def _group(block: Block, buffers: Mapping[str, Buffer], ranges: Ranges) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, For) and _walks_words(stmt, buffers):
            result += substitute(tuple(map(_as_dots, stmt.body)), {stmt.var: affine.ZERO}, ranges)
        elif isinstance(stmt, For) and _cuts_a_word(stmt):
            for turn in range(stmt.extent):
                result += _group(
                    substitute(stmt.body, {stmt.var: affine.constant(turn)}, ranges), buffers, ranges
                )
        else:
            known = enter(ranges, stmt) if isinstance(stmt, For) else ranges
            result.append(map_blocks(stmt, partial(_group, buffers=buffers, ranges=known)))
    return tuple(result)


def _walks_words(loop: For, buffers: Mapping[str, Buffer]) -> bool:
    """Whether all that the loop does is to step through the words of one vector store's two factors."""
    if not _is_word(loop):
        return False
    if any(isinstance(stmt, If) and loop.var in variables(stmt.condition) for stmt in statements(loop.body)):
        return False
    match _written_out(loop):
        case [For(lane, width, kind), Store(_, indices, value, "sum")] if kind == VECTORIZE and width >= WORD:
            moving = {name for index in indices for name in variables(index)}
            factors = byte_factors(value) if lane in moving and loop.var not in moving else None
            flats = [flat_index(load, buffers[load.tensor]) for load in factors or ()]
            steps = {(affine.stride(flat, loop.var), affine.stride(flat, lane)) for flat in flats}
            return bool(steps) and steps <= {(1, 0), (1, WORD)}
    return False


def _cuts_a_word(loop: For) -> bool:
    """Whether it is unrolled, and a word is whole in some of its turns only. It is then written out here."""
    inner = list(statements(loop.body)) if loop.kind == UNROLL and loop.reduces else []
    words = {stmt.var for stmt in inner if isinstance(stmt, For) and _is_word(stmt)}
    tests = (variables(test) for stmt in inner if isinstance(stmt, If) for test in conjuncts(stmt.condition))
    return any(loop.var in names and names & words for names in tests)


def _is_word(loop: For) -> bool:
    return (loop.kind, loop.extent, loop.reduces) == (UNROLL, WORD, True)


def holds_one_dot(loop: For) -> bool:
    match _written_out(loop):
        case [For(kind="vectorize"), Store(value=value)]:
            return is_dot(value)
    return False


def _written_out(loop: For) -> list[Stmt]:
    """What is in the loop, but for tests and unrolled loops."""
    inner = (stmt for stmt in statements(loop.body) if not isinstance(stmt, If))
    return [stmt for stmt in inner if not isinstance(stmt, For) or stmt.kind != UNROLL]


def _as_dots(stmt: Stmt) -> Stmt:
    if isinstance(stmt, Store):
        assert isinstance(stmt.value, Binary)
        return replace(stmt, value=replace(stmt.value, op="dot"))
    return map_blocks(stmt, lambda block: tuple(map(_as_dots, block)))
