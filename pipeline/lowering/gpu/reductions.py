"""Expand each `CrossReduce` over threads into an all-reduce, after which every thread has the whole result.

On CUDA, the threads that share a warp first combine their partial results by shuffles, as a butterfly:

    total += shuffle(total, lane ^ 1);  total += shuffle(total, lane ^ 2);  ...

The partial results that remain are stored in a shared buffer. If there are few, each thread then combines
them all. Otherwise each thread combines a strided slice, and the slices are combined by the same shuffles, or
without shuffles, through a second shared buffer.

A GPU thread runs a vector loop as an unrolled one, so a `CrossReduce` over lanes alone needs no further code.
"""

import math
from dataclasses import replace

import numpy as np

from pipeline.base import affine
from pipeline.base.expr import Expr, Index, Load
from pipeline.base.integers import ceil_div
from pipeline.language.operator import identity
from pipeline.lowering.gpu.kernel import Kernel, linear
from pipeline.lowering.ir import (
    THREAD_AXES,
    UNROLL,
    Allocate,
    Block,
    Buffer,
    CrossReduce,
    Element,
    Shuffle,
    Stmt,
    Store,
)
from pipeline.lowering.ir.simplify import below
from pipeline.lowering.ir.traversal import branch, map_blocks
from pipeline.lowering.ir.warps import WARP
from pipeline.lowering.nest.loops import NestLoop, nest

_MOST_IN_ONE_LEVEL = 16  # partial results of a group


def allow_shuffles(block: Block) -> Block:
    """Mark each `CrossReduce` as free to use shuffles."""
    marked = (replace(stmt, shuffles=True) if isinstance(stmt, CrossReduce) else stmt for stmt in block)
    return tuple(map_blocks(stmt, allow_shuffles) for stmt in marked)


def expand_cross_reductions(kernel: Kernel) -> Block:
    def visit(block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, CrossReduce):
                result += stmt.body + _all_reduce(kernel, stmt)
            else:
                result.append(map_blocks(stmt, visit))
        return tuple(result)

    return visit(kernel.body)


def _shuffle_distances(kernel: Kernel, across: tuple[str, ...]) -> list[int]:
    """Return the distances between lanes whose numbers in their group differ in bit 0, in bit 1, and so on.

    A butterfly over `n` such distances combines each aligned run of `2 ** n` members of a group.
    """
    if kernel.threads % WARP:
        return []
    threads = np.arange(kernel.threads)
    member, group = np.zeros_like(threads), np.zeros_like(threads)
    for axis, index in zip(THREAD_AXES[::-1], np.unravel_index(threads, kernel.block[::-1]), strict=True):
        number = member if axis in across else group
        number[:] = number * kernel.extents[axis] + index
    distances: list[int] = []
    for distance in (1 << bit for bit in range(WARP.bit_length() - 1)):
        others = threads ^ distance
        if (group[others] == group).all() and (member[others] == member ^ 1 << len(distances)).all():
            distances.append(distance)
    return distances


def _all_reduce(kernel: Kernel, reduction: CrossReduce) -> Block:
    """Return the statements that combine the threads' partial results.

    The threads that differ only along the reduced axes form a group, and each group has its own result.
    """
    total, combiner = kernel.buffers[reduction.buffer], reduction.combiner
    axes = {axis: (kernel.index(axis), kernel.extents[axis]) for axis in reversed(THREAD_AXES)}
    member, group_size = linear(dim for axis, dim in axes.items() if axis in reduction.across)
    group, groups = linear(dim for axis, dim in axes.items() if axis not in reduction.across)
    if group_size == 1:
        return ()
    dims = [NestLoop("", f"{total.name}#{dim}", size, UNROLL, False) for dim, size in enumerate(total.shape)]
    element, loops = tuple(dim.index for dim in dims), [dim for dim in dims if dim.extent > 1]
    own = Load(total.name, element, total.dtype)

    def exists(position: Index, count: int, *inner: NestLoop) -> Expr:
        return below(position, count, {**kernel.ranges, **{loop.var: (0, loop.extent - 1) for loop in inner}})

    def share(suffix: str, slot: Index, count: int, writes: Expr) -> tuple[Buffer, Block]:
        """Return a new shared buffer with `count` slots for each group, and code that stores totals there."""
        scratch = Buffer(f"{total.name}.{suffix}", (*total.shape, groups, count), total.dtype, "shared")
        store = Store(scratch.name, (*element, group, slot), own)
        return scratch, (Allocate(scratch), *branch(writes, nest(loops, (store,))))

    def combine(scratch: Buffer, first: Index, stride: int) -> Block:
        """Return code in which each thread sets its total to the reduction of `scratch[first::stride]`."""
        count = scratch.shape[-1]
        loop = NestLoop("", f"{total.name}#part", ceil_div(count, stride), UNROLL, True)
        position = affine.add(first, loop.index, stride)
        start = Store(total.name, element, identity(combiner, total.dtype), initial=True)
        part = Load(scratch.name, (*element, group, position), total.dtype)
        update = branch(exists(position, count, loop), (Store(total.name, element, part, combiner),))
        return nest(loops, (start, *nest([loop], update)))

    distances = _shuffle_distances(kernel, reduction.across) if reduction.shuffles else []
    shuffles = tuple(Shuffle(Element(total.name, element), own, distance, combiner) for distance in distances)
    butterfly, lanes = nest(loops, shuffles) if shuffles else (), 1 << len(distances)
    if lanes == group_size:
        return butterfly
    part, lane = affine.divide(member, lanes, kernel.ranges)
    parts = group_size // lanes
    scratch, stores = share("parts", part, parts, exists(lane, 1))
    body = butterfly + stores
    if parts > _MOST_IN_ONE_LEVEL and lanes * _MOST_IN_ONE_LEVEL >= parts:
        return body + combine(scratch, lane, lanes) + butterfly
    if parts > _MOST_IN_ONE_LEVEL:
        columns = 1 << (math.isqrt(parts) - 1).bit_length()
        column = affine.divide(member, columns, kernel.ranges)[1]
        body += branch(exists(member, columns), combine(scratch, column, columns))
        scratch, second_level = share("columns", member, columns, exists(member, columns))
        body += second_level
    return body + combine(scratch, affine.ZERO, 1)
