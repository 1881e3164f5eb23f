"""Expand each `CrossReduce` over threads into an all-reduce through shared memory.

Every thread first stores its partial result in a shared buffer. In a small group, each thread then combines
all the partial results. A larger group takes two levels: about sqrt(n) threads each combine a strided slice
and store the result, and then every thread combines those. Every thread ends with the whole result.

A GPU thread runs a vector loop as an unrolled one, so a `CrossReduce` over lanes alone needs no further code.
"""

import math

from pipeline.base import affine
from pipeline.base.expr import Expr, Index, Load
from pipeline.base.integers import ceil_div
from pipeline.language.operator import identity
from pipeline.lowering.gpu.kernel import Kernel, linear
from pipeline.lowering.ir import THREAD_AXES, UNROLL, Allocate, Block, Buffer, CrossReduce, Stmt, Store
from pipeline.lowering.ir.simplify import below
from pipeline.lowering.ir.traversal import branch, map_blocks
from pipeline.lowering.nest.loops import NestLoop, nest

_MOST_IN_ONE_LEVEL = 16  # threads of a group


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

    def exists(position: Index, count: int, *inner: NestLoop) -> Expr:
        return below(position, count, {**kernel.ranges, **{loop.var: (0, loop.extent - 1) for loop in inner}})

    def share(suffix: str, count: int) -> tuple[Buffer, Block]:
        """Return a new shared buffer, and code where each group's first `count` threads store totals."""
        scratch = Buffer(f"{total.name}.{suffix}", (*total.shape, groups, count), total.dtype, "shared")
        store = Store(scratch.name, (*element, group, member), Load(total.name, element, total.dtype))
        return scratch, (Allocate(scratch), *branch(exists(member, count), nest(loops, (store,))))

    def combine(scratch: Buffer, first: Index, stride: int) -> Block:
        """Return code in which each thread sets its total to the reduction of `scratch[first::stride]`."""
        count = scratch.shape[-1]
        loop = NestLoop("", f"{total.name}#part", ceil_div(count, stride), UNROLL, True)
        position = affine.add(first, loop.index, stride)
        start = Store(total.name, element, identity(combiner, total.dtype), initial=True)
        part = Load(scratch.name, (*element, group, position), total.dtype)
        update = branch(exists(position, count, loop), (Store(total.name, element, part, combiner),))
        return nest(loops, (start, *nest([loop], update)))

    scratch, body = share("parts", group_size)
    if group_size > _MOST_IN_ONE_LEVEL:
        columns = 1 << (math.isqrt(group_size) - 1).bit_length()
        column = affine.divide(member, columns, kernel.ranges)[1]
        body += branch(exists(member, columns), combine(scratch, column, columns))
        scratch, second_level = share("columns", columns)
        body += second_level
    return body + combine(scratch, affine.ZERO, 1)
