"""Shorten a kernel's grid to the blocks that have work at a call's run-time sizes.

A kernel is lowered for the largest sizes, and guards keep its stores inside the actual ones. If every store
to global memory is under the guard `64 * block + thread < M`, then only `(M - 1) // 64 + 1` blocks can store
anything, and the launch needs no others.
"""

from collections.abc import Iterator
from functools import reduce

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Constraint, Index, conjuncts, variables
from pipeline.codegen.formulas import as_formula
from pipeline.lowering.gpu import Kernel
from pipeline.lowering.gpu.kernel import hardware
from pipeline.lowering.ir import BLOCK_AXES, Block, For, If, blocks, writes
from pipeline.lowering.ir.traversal import ranges_inside
from pipeline.runtime.formula import Formula

_Guard = tuple[Index, Ranges]  # an index that is at least 0, and the ranges of its variables


def launch_grid(kernel: Kernel) -> tuple[Formula, Formula, Formula]:
    """Return formulas for the launch grid's x, y and z sizes, in terms of the run-time sizes.

    One of them evaluates to 0 or less if no block has work.
    """
    sizes = kernel.size_ranges
    stores = list(_guards_of_stores(kernel.body, kernel, kernel.ranges, ())) if sizes else []

    def blocks_needed(axis: str, guards: tuple[_Guard, ...]) -> Formula:
        counts = (count for guard in guards for count in _counts(*guard, hardware(axis), sizes))
        return _combined("min", [kernel.extents[axis], *counts])

    x, y, z = (
        _combined("max", [blocks_needed(axis, guards) for guards in stores] or [kernel.extents[axis]])
        for axis in BLOCK_AXES
    )
    return ("*", x, as_formula(kernel.condition)) if kernel.condition else x, y, z


def _combined(operation: str, formulas: list[Formula]) -> Formula:
    return reduce(lambda a, b: (operation, a, b), dict.fromkeys(formulas))


def _guards_of_stores(
    block: Block, kernel: Kernel, ranges: Ranges, guards: tuple[_Guard, ...]
) -> Iterator[tuple[_Guard, ...]]:
    """For each store to global memory, yield the affine conditions (`index >= 0`) that enclose it."""
    for stmt in block:
        if any(kernel.buffers[element.buffer] in kernel.parameters for element in writes(stmt)):
            yield guards
        known, holding = ranges_inside(ranges, stmt), []
        if isinstance(stmt, If):
            holding = [each.index for each in conjuncts(stmt.condition) if isinstance(each, Constraint)]
        elif isinstance(stmt, For):
            holding = [affine.shift(affine.add(x, affine.variable(stmt.var), -1), -1) for x in stmt.limits]
        for arm, inner in enumerate(blocks(stmt)):
            added = tuple((index, known) for index in holding if arm == 0)
            yield from _guards_of_stores(inner, kernel, known, guards + added)


def _counts(guard: Index, ranges: Ranges, block: str, sizes: Ranges) -> Iterator[Formula]:
    """Yield formulas that bound how many blocks along the GPU axis `block` can satisfy `guard >= 0`.

    The guard `64 * block + thread < M` gives `(M - 1) // 64 + 1`.
    """
    moving, fixed = affine.partition(guard, {str(name) for name in ranges if name not in sizes})
    if not fixed.terms or affine.reads_data(guard):
        return
    largest = affine.shift(fixed, affine.bounds(moving, ranges)[1])
    if block == hardware(BLOCK_AXES[0]) and affine.bounds(largest, sizes)[0] < 0:
        yield "*", as_formula(Constraint(largest)), ranges[block][1] + 1
    for term, weight in moving.terms:
        if weight < 0 and block in variables(affine.variable(term)):
            others = affine.bounds(affine.add(moving, affine.variable(term), -weight), ranges)[1]
            count = affine.shift(affine.divide(affine.shift(fixed, others), -weight, sizes)[0], 1)
            match affine.division(term):
                case ("floordiv", dividend, divisor):
                    inner = affine.shift(affine.add(affine.scale(count, divisor), dividend, -1), -1)
                    yield from _counts(inner, ranges, block, sizes)
                case None if term == block:
                    yield as_formula(count)
