"""Joins the variants of a schedule into one function, which chooses among them by the run-time sizes.

    once(W): W.packed[j0, k, j1] = W[k, 16 * j0 + j1]     # the main schedule packs the weights
    if M <= 4: ... W.packed[j // 16, k, j % 16] ...       # a variant reads that copy, whatever its own tiles
    else: ... W.packed[j0, k, j1] ...

A GPU has no branch around its kernels. Each kernel carries its condition, and is launched only if that holds.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import TRUE, Expr, Load
from pipeline.lowering.ir import (
    Allocate,
    Block,
    Buffer,
    CrossReduce,
    DeviceKernel,
    PipelinedCopy,
    PrimFunc,
    Stmt,
    Store,
)
from pipeline.lowering.ir.fields import rename_elements
from pipeline.lowering.ir.simplify import below, constraint, logical, negate
from pipeline.lowering.ir.traversal import branch, buffers_written, map_blocks, ranges_where, substitute
from pipeline.lowering.passes.constants import split_constant_work
from pipeline.schedule.variants import Box


@dataclass(frozen=True)
class Case:
    """A lowered variant, the sizes that it serves, and what it may share with the main schedule."""

    box: Box
    func: PrimFunc
    packed: Mapping[str, Buffer]
    stages: Collection[str]  # those that have the same values as in the main schedule


def packed_constants(main: PrimFunc) -> dict[str, Buffer]:
    """Return the packed copies that the main schedule makes of whole constant tensors, by tensor name.

    The schedule's variants read these copies instead of packing their own.
    """
    allocated = (stmt.buffer for stmt in split_constant_work(main)[0] if isinstance(stmt, Allocate))
    return {buffer.packing.tensor: buffer for buffer in allocated if buffer.packing}


def join_variants(main: PrimFunc, variants: Sequence[Case]) -> PrimFunc:
    """Join the main schedule and its variants into one function.

    The function runs the first variant whose ranges contain the call's sizes, or else the main schedule. A
    constant stage that the main schedule stores is computed once, and the variants share it.
    """
    once, rest = split_constant_work(main)
    cases: list[tuple[Expr, Block]] = []
    remaining = main.ranges  # of the sizes that no earlier variant serves
    for number, variant in enumerate(variants, 1):
        func, packed = variant.func, {buffer.name for buffer in variant.packed.values()}
        constant, varying = split_constant_work(replace(func, arguments=main.arguments))
        shared = packed | (_allocated(once) & _allocated(constant) & set(variant.stages))
        own = func.buffers.keys() - shared - {buffer.name for buffer in main.arguments}
        names = {name: f"{name}.variant{number}" for name in own}
        once += _renamed(tuple(stmt for stmt in constant if not _defines(stmt, shared)), names, func)
        cases.append((_condition(variant.box, remaining), _renamed(varying, names, func)))
        remaining = ranges_where(remaining, negate(cases[-1][0]))
    cases.append((TRUE, rest))
    on_gpu = any(isinstance(stmt, DeviceKernel) for stmt in main.body)
    updates = tuple(
        replace(update, snapshot=any(x.func.updates[place].snapshot for x in variants) or update.snapshot)
        for place, update in enumerate(main.updates)
    )
    return replace(main, body=once + (_launches(cases) if on_gpu else _branches(cases)), updates=updates)


def _allocated(block: Block) -> set[str]:
    return {stmt.buffer.name for stmt in block if isinstance(stmt, Allocate)}


def _defines(stmt: Stmt, names: set[str]) -> bool:
    return stmt.buffer.name in names if isinstance(stmt, Allocate) else bool(buffers_written((stmt,)) & names)


def _condition(box: Box, ranges: Ranges) -> Expr:
    conditions: list[Expr] = [TRUE]
    for name, (low, high) in box.items():
        size = affine.variable(name)
        conditions += [constraint(affine.shift(size, -low), ranges), below(size, high + 1, ranges)]
    return reduce(partial(logical, "and"), conditions)


def _branches(cases: Sequence[tuple[Expr, Block]]) -> Block:
    block: Block = ()
    for condition, body in reversed(cases):
        block = branch(condition, body, block)
    return block


def _launches(cases: Sequence[tuple[Expr, Block]]) -> Block:
    block: list[Stmt] = []
    remaining: Expr = TRUE
    for condition, body in cases:
        runs = logical("and", remaining, condition)
        block += (replace(stmt, condition=runs) if isinstance(stmt, DeviceKernel) else stmt for stmt in body)
        if condition == TRUE:
            break
        remaining = logical("and", remaining, negate(condition))
    return tuple(block)


def _renamed(block: Block, names: Mapping[str, str], func: PrimFunc) -> Block:
    """Rename the block's buffers as `names` says, so that two variants' buffers do not clash."""

    def new(name: str) -> str:
        return names.get(name, name)

    def visit(stmt: Stmt) -> Stmt:
        match stmt := map_blocks(stmt, lambda inner: tuple(map(visit, inner))):
            case Allocate(buffer):
                return Allocate(replace(buffer, name=new(buffer.name)))
            case Store():
                hints = tuple((new(tensor), distance) for tensor, distance in stmt.prefetch)
                return replace(stmt, buffer=new(stmt.buffer), prefetch=hints, stream=new(stmt.stream))
            case CrossReduce() | PipelinedCopy():
                return replace(stmt, buffer=new(stmt.buffer))
        return rename_elements(stmt, new)

    def redirect(load: Load) -> Expr:
        return replace(load, tensor=new(load.tensor))

    return substitute(tuple(map(visit, block)), {}, func.ranges, redirect)
