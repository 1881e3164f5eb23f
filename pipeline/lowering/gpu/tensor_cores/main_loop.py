"""The software pipeline that overlaps the copies to shared memory with the products. With three stages:

    start the copies of iterations 0 and 1
    for k in range(n):
        wait for the copies of iteration k; barrier
        start the copies of iteration k + 2        # into the slot that iteration k - 1 has read
        multiply the tiles in slot k % 3

The one barrier shows each thread the copies of the others, and also frees the slot of iteration `k - 1`. A
copy through registers has two slots at most. Its loads start before the products, and its stores follow them.
"""

from collections.abc import Callable, Sequence

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Index
from pipeline.lowering.gpu.tensor_cores.copies import SLOT, Copy
from pipeline.lowering.gpu.tensor_cores.tiles import SharedTile
from pipeline.lowering.ir import Allocate, Barrier, Block, CommitCopies, WaitCopies
from pipeline.lowering.ir.simplify import below
from pipeline.lowering.ir.traversal import branch, substitute
from pipeline.lowering.nest.loops import NestLoop, nest
from pipeline.lowering.nest.trip_counts import trip_count

SlotOf = Callable[[SharedTile], Index]  # gives the slot of a tile that holds the current iteration's data


def pipelined_loop(
    loop: NestLoop, copies: Sequence[Copy], compute: Callable[[SlotOf], Block], ranges: Ranges
) -> Block:
    """Return the loop in which `compute` reads the tiles that `copies` fill, with its buffers and prologue.

    Either every tile has one slot, or those that are copied asynchronously have the same number, those that
    pass through registers have two, and none has one. The loop's limits must be the same in all threads.
    """
    asynchronous = [copy for copy in copies if not copy.finish]
    staged = [copy for copy in copies if copy.finish]
    ahead, count = max(copy.tile.slots for copy in asynchronous or staged) - 1, trip_count(loop, ranges)

    def slot(tile: SharedTile, iteration: Index = loop.index) -> Index:
        return affine.divide(iteration, tile.slots, ranges)[1] if tile.slots > 1 else affine.ZERO

    def run(group: Sequence[Copy], part: str, iteration: Index) -> Block:
        body: Block = ()
        for copy in group:
            values = {loop.var: iteration, SLOT: slot(copy.tile, iteration)}
            body += substitute(getattr(copy, part), values, ranges)
        return body if iteration == loop.index else branch(below(iteration, count, ranges), body)

    def start_asynchronous(iteration: Index) -> Block:
        # An empty group is committed too, so that the newest groups are always those of later iterations.
        return (*run(asynchronous, "start", iteration), CommitCopies()) if asynchronous else ()

    def wait(pending: int) -> Block:
        return (WaitCopies(pending), Barrier()) if asynchronous else (Barrier(),)

    def copy_staged(iteration: Index, meanwhile: Block = ()) -> Block:
        return run(staged, "start", iteration) + meanwhile + run(staged, "finish", iteration)

    buffers = tuple(stmt for copy in copies for stmt in (Allocate(copy.tile.buffer), *copy.registers))
    if not ahead:
        body = start_asynchronous(loop.index) + copy_staged(loop.index) + wait(0) + compute(slot)
        return buffers + nest([loop], (*body, Barrier()))
    prologue = tuple(stmt for first in range(ahead) for stmt in start_asynchronous(affine.constant(first)))
    body = wait(ahead - 1) + start_asynchronous(affine.shift(loop.index, ahead))
    body += copy_staged(affine.shift(loop.index, 1), compute(slot))
    return buffers + prologue + copy_staged(affine.ZERO) + nest([loop], body)
