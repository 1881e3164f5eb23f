"""Put the stages that are computed at a loop into that loop's body, each over the region that the body reads.

Consecutive iterations often read overlapping regions. A producer with a `slide` step keeps its window between
iterations in a rolling buffer, and computes only the rows that are new. The loop then starts early, so that
the first window is full when the consumer starts:

    for y in range(8):                               local P[3]
        local P[3]                                   for y in range(-2, 8):
        for r in range(3): P[r] = f(y + r)    ->         P[(y + 2) % 3] = f(y + 2)
        Y[y] = P[0] + P[1] + P[2]                        if y >= 0: Y[y] = P[y % 3] + P[(y + 1) % 3] + ...

A producer of a producer starts earlier still.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Constraint, Expr, Load
from pipeline.base.integers import ceil_div
from pipeline.language.operator import Stage
from pipeline.lowering.ir import SERIAL, Allocate, Block, Buffer, For, If
from pipeline.lowering.ir.traversal import buffers_read, substitute
from pipeline.lowering.nest.domain import Region
from pipeline.lowering.nest.loops import NestLoop, nest
from pipeline.lowering.nest.regions import region_read

_EARLIEST = -(1 << 40)  # stands for the loop's first iteration until that is known


@dataclass(frozen=True)
class Producer:
    """A stage to compute inside a loop. `build` returns its nest for a region, under the given ranges."""

    result: Stage
    slides: bool
    build: Callable[[Region, Ranges], Block]


@dataclass(frozen=True)
class _Part:
    """Some statements of the loop's body, the buffers that they read, and their first iteration."""

    block: Block
    reads: set[str]
    start: int


def nest_with_producers(loop: NestLoop, body: Block, producers: Sequence[Producer], ranges: Ranges) -> Block:
    """Return the loop around `body` and its producers, which are listed consumers first.

    `ranges` holds the loop's own variable and those around it.
    """
    warms_up = loop.extent > 1 and any(producer.slides for producer in producers)

    def starting_at(start: int) -> Ranges:
        return {**ranges, loop.var: (start, loop.extent - 1)} if warms_up else ranges

    def as_parts(block: Block, start: int) -> list[_Part]:
        if warms_up:
            block = (If(Constraint(affine.shift(loop.index, -start)), block),)
        return [_Part((stmt,), buffers_read((stmt,)), start) for stmt in block]

    # Only a producer's readers are visited, so a long chain takes linear time.
    parts, windows, anywhere = as_parts(body, 0), list[Allocate](), starting_at(_EARLIEST)
    for producer in producers:
        name = producer.result.name
        readers = [part for part in parts if name in part.reads]
        reading = tuple(stmt for part in readers for stmt in part.block)
        region = region_read(reading, name, producer.result.shape, anywhere)
        if region is None:
            continue
        start = min(part.start for part in readers)
        allocation = Allocate(Buffer(name, region.shape, producer.result.dtype, "local"))
        if producer.slides and (new_rows := _new_rows(region, loop.var)):
            region, warm_up = new_rows
            start -= warm_up
            windows.append(allocation)
        rebase = partial(_rebase, name, region, anywhere)
        parts = [
            replace(part, block=substitute(part.block, {}, anywhere, rebase)) if name in part.reads else part
            for part in parts
        ]
        parts[:0] = as_parts(producer.build(region, starting_at(start)), start)
        if not region.ring:
            parts.insert(0, _Part((allocation,), set(), start))
    body = tuple(stmt for part in parts for stmt in part.block)
    if not warms_up:
        return nest([loop], body)
    early = -min(part.start for part in parts)
    extent, limits = loop.extent + early, tuple(affine.shift(limit, early) for limit in loop.limits)
    body = substitute(
        body, {loop.var: affine.shift(loop.index, -early)}, {**ranges, loop.var: (0, extent - 1)}
    )
    sliding = For(loop.var, extent, SERIAL, body, loop.reduces, limits, slides=True)
    # The loop of one iteration ends the windows' scope, so that no later stage can read them.
    return (For(f"{loop.var}'window", 1, SERIAL, (*windows, sliding)),)


def _new_rows(window: Region, var: str) -> tuple[Region, int] | None:
    """Return the rows of `window` that are new in each iteration of the loop `var`, in a rolling buffer.

    Also return how many more iterations fill the first window. The result is None unless the window moves
    forward along exactly one dimension, by less than its length.
    """
    moving = [(dim, step) for dim, x in enumerate(window.origin) if (step := affine.stride(x, var)) != 0]
    match moving:
        case [(dim, int(step))] if 0 < step < window.shape[dim]:
            rows = window.shape[dim]
            origin = (
                *window.origin[:dim],
                affine.shift(window.origin[dim], rows - step),
                *window.origin[dim + 1 :],
            )
            shape = (*window.shape[:dim], step, *window.shape[dim + 1 :])
            return Region(origin, shape, (dim, rows)), ceil_div(rows - step, step)
    return None


def _rebase(tensor: str, region: Region, ranges: Ranges, load: Load) -> Expr:
    """Redirect a load of the tensor to the buffer that holds only `region` of it."""
    return replace(load, indices=region.position(load.indices, ranges)) if load.tensor == tensor else load
