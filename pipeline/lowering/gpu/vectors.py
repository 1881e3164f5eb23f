"""Lower vector loops for a GPU, whose threads compute on scalars and use vectors only for loads and stores.

A vector loop becomes an unrolled loop, with wide copies before and after it for each operand whose elements
are adjacent and provably aligned:

    for j in vectorize(4):                   for j in vectorize(4): x[j] = X[i * 4 + j]
        Y[i * 4 + j] = f(X[i * 4 + j])  ->   for j in unroll(4): y[j] = f(x[j])
                                             for j in vectorize(4): Y[i * 4 + j] = y[j]
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import (
    Binary,
    Constraint,
    Expr,
    Index,
    Load,
    Select,
    loads,
    map_operands,
    operands,
    variables,
)
from pipeline.language.bounds import can_fail
from pipeline.lowering.gpu.kernel import PRIVATE, VECTOR_BYTES, Kernel
from pipeline.lowering.ir import SERIAL, UNROLL, VECTORIZE, Allocate, Block, Buffer, For, If, Stmt, Store
from pipeline.lowering.ir.simplify import constraint
from pipeline.lowering.ir.traversal import (
    branch,
    buffers_read,
    buffers_written,
    enter,
    map_blocks,
    substitute,
)

_MOST_UNROLLED = 32  # A longer run of vectors stays a loop.


def stage_vectors(kernel: Kernel) -> Block:
    return _Stager(kernel).block(kernel.body, kernel.ranges)


class _Stager:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.numbers = itertools.count()

    def block(self, block: Block, ranges: Ranges) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, For) and stmt.kind == VECTORIZE:
                result += self._split_into_vectors(stmt, ranges)
            elif isinstance(stmt, For):
                result.append(replace(stmt, body=self.block(stmt.body, enter(ranges, stmt))))
            else:
                result.append(map_blocks(stmt, lambda arm: self.block(arm, ranges)))
        return tuple(result)

    def _split_into_vectors(self, loop: For, ranges: Ranges) -> Block:
        touched = (self.kernel.buffers[name] for name in buffers_read(loop.body) | buffers_written(loop.body))
        widest = max(
            (itemsize(each.dtype) for each in touched if each.scope not in PRIVATE), default=VECTOR_BYTES
        )
        width = math.gcd(loop.extent, VECTOR_BYTES // widest)
        count = loop.extent // width
        kind = UNROLL if count <= _MOST_UNROLLED else SERIAL
        if width == 1:
            return (replace(loop, kind=kind),)
        if count == 1:
            return self._lanes(loop.body, loop, enter(ranges, loop))
        outer, lanes = replace(loop, var=f"{loop.var}#", extent=count, kind=kind), replace(loop, extent=width)
        ranges = enter(enter(ranges, outer), lanes)
        whole = affine.add(affine.variable(loop.var), affine.variable(outer.var), width)
        return (
            replace(outer, body=self._lanes(substitute(loop.body, {loop.var: whole}, ranges), lanes, ranges)),
        )

    def _lanes(self, block: Block, loop: For, ranges: Ranges) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            match stmt:
                case If(condition, body, orelse) if shared := uniform(
                    condition, loop.var, loop.extent, ranges
                ):
                    result += branch(
                        shared, self._lanes(body, loop, ranges), self._lanes(orelse, loop, ranges)
                    )
                case Store(value=Select(condition, a, b)) if shared := uniform(
                    condition, loop.var, loop.extent, ranges
                ):
                    arms = [self._lanes((replace(stmt, value=arm),), loop, ranges) for arm in (a, b)]
                    result += branch(shared, arms[0], arms[1])
                case Store():
                    result += self._store(stmt, loop)
                case _:
                    result.append(replace(loop, kind=UNROLL, body=(stmt,)))
        return tuple(result)

    def _store(self, store: Store, loop: For) -> Block:
        def each(kind: str, stmt: Store) -> For:
            return replace(loop, kind=kind, body=(stmt,))

        def staging(name: str, dtype: str) -> tuple[Allocate, Load]:
            buffer = Buffer(f"{name}.v{next(self.numbers)}", (loop.extent,), dtype, "register")
            return Allocate(buffer), Load(buffer.name, (affine.variable(loop.var),), dtype)

        adjacent = not store.combiner and self._adjacent(store, store.buffer, loop)
        if (
            adjacent
            and isinstance(store.value, Load)
            and self._adjacent(store.value, store.value.tensor, loop)
        ):
            return (each(VECTORIZE, store),)
        result: list[Stmt] = []
        staged: dict[Expr, Expr] = {}
        lane = (affine.variable(loop.var),)
        for load in dict.fromkeys(unguarded_loads(store.value)):
            if self._in_memory(load.tensor) and self._adjacent(load, load.tensor, loop):
                allocation, staged[load] = staging(load.tensor, load.dtype)
                result += allocation, each(VECTORIZE, Store(allocation.buffer.name, lane, load))

        def rewrite(expr: Expr) -> Expr:
            return staged.get(expr, expr) if isinstance(expr, Load) else map_operands(expr, rewrite)

        value = rewrite(store.value)
        if not (adjacent and self._in_memory(store.buffer)):
            return (*result, each(UNROLL, replace(store, value=value)))
        allocation, held = staging(store.buffer, value.dtype)
        computed = each(UNROLL, Store(held.tensor, lane, value))
        return (*result, allocation, computed, each(VECTORIZE, replace(store, value=held)))

    def _in_memory(self, name: str) -> bool:
        return self.kernel.buffers[name].scope not in PRIVATE

    def _adjacent(self, access: Load | Store, name: str, loop: For) -> bool:
        flat = self.kernel.flat(access)
        if self._in_memory(name):
            return is_aligned_vector(flat, loop.var, loop.extent)
        return affine.stride(flat, loop.var) == 1


def is_aligned_vector(flat: Index, var: str, width: int) -> bool:
    """Return whether the `width` values of `var` give adjacent offsets, from a multiple of `width` on."""
    steps = (flat.offset, *(weight for term, weight in flat.terms if term != var))
    return affine.stride(flat, var) == 1 and math.gcd(*steps) % width == 0


def unguarded_loads(expr: Expr) -> Iterator[Load]:
    """Yield the loads that no condition guards."""
    match expr:
        case Load():
            yield expr
        case Select(first) | Binary("and" | "or", first):
            yield from unguarded_loads(first)
        case _:
            for operand in operands(expr):
                yield from unguarded_loads(operand)


def uniform(condition: Expr, var: str, width: int, ranges: Ranges) -> Expr | None:
    """Rewrite `condition` without `var`, which counts `width` lanes, or return None if they may disagree.

    With 4 lanes `j`, `4 * i + j < 8` becomes `i < 2`.
    """

    def visit(expr: Expr) -> Expr:
        if isinstance(expr, Constraint) and not expr.equality and (step := affine.stride(expr.index, var)):
            return constraint(affine.divide(expr.index, abs(step) * width, ranges)[0], ranges)
        return map_operands(expr, visit)

    if loads(condition) or can_fail(condition):
        return None
    return None if var in variables(shared := visit(condition)) else shared
