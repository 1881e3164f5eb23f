"""The rule for reductions, from a row's sum to a convolution. All get one nest, with a level left out where
it would run once:

    tasks                 a block of each spatial axis, shared among the threads
      reduction block     so that a panel of the streamed operand fits the cache
        tiles             of one block, rows outside or vectors outside
          reduction       accumulating in registers
            register tile unrolled rows, and the vector
"""

import math
from dataclasses import dataclass

from pipeline.base.dtypes import itemsize
from pipeline.base.target import Cpu
from pipeline.schedule.steps import CacheRead, CacheWrite, Unroll, Vectorize
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.layout import Layout, block_sizes, choose_threads
from pipeline.search.rules.registers import choose_tile, reuse
from pipeline.search.rules.view import Dim, Read

_MOST_PACKED_BYTES = 1 << 28
_SHORTEST_BLOCK = 8  # of a reduction
_LEAST_UPDATES = 8  # in one iteration of the innermost loop, to hide its own cost


def tile_reductions(draft: Draft, most_unrolled: int) -> None:
    """Tile for registers, caches and threads, and pack the operands that are strided or much reused. The
    innermost loop is unrolled to at most `most_unrolled` updates.
    """
    assert draft.target.cpu
    for name in draft.unscheduled():
        if draft.plans[name].stage.combiner:
            layout = Layout(draft, name)
            if layout.spatial or layout.reducing:
                _Tiler(layout, draft.target.cpu, most_unrolled).add_steps()


@dataclass(frozen=True)
class _Places:
    """Where a read cache may go: the loop to put it in, or None for outside them all."""

    at: dict[str, str | None]
    reduction: list[str]  # the loops inside the write cache that are not the register tile's


class _Tiler:
    def __init__(self, layout: Layout, cpu: Cpu, most_unrolled: int) -> None:
        self.layout, self.cpu, self.most_unrolled = layout, cpu, most_unrolled
        self.draft, self.name, self.view = layout.draft, layout.name, layout.view
        work = layout.work(cpu.lanes(self.view.dtype))
        self.threads = choose_threads(self.draft, self.name, work) if layout.spatial else 1
        self.tile = choose_tile(layout, cpu, self.threads)
        self.size = itemsize(self.view.dtype)
        # The operand that is loaded as vectors and shared by the rows, as B is in A x B.
        shared = [
            read
            for read in self.view.reads
            if self.tile.vector.name in read.strides and reuse(layout, read) > 1
        ]
        self.panel = min(shared, key=lambda read: read.nbytes, default=None)
        self.columns = [dim for dim in layout.spatial if self.panel and dim.name in self.panel.strides]
        self.rows = [dim for dim in layout.spatial if dim not in self.columns]
        self.panel_is_largest = bool(
            self.panel and all(read.nbytes <= self.panel.nbytes for read in self.view.reads)
        )
        self.tasks: dict[str, int] = {}  # by dim

    def add_steps(self) -> None:
        layout, tile, draft, name = self.layout, self.tile, self.draft, self.name
        depth, unrolled = self._cut_reduction()
        self._cut_spatial(depth)
        first, second = self._choose_order("first", self.panel_is_largest, 0)
        outer, inner = self._choose_order("outside", False, 1)
        blocks = layout.loops(layout.reducing, 0)
        reduction = [
            loop for dim in layout.reducing for level in (1, 2) for loop in layout.loops([dim], level)
        ]
        copies = layout.loops([tile.vector], 3) if tile.vector.reduces else []
        rows = layout.loops(tile.rows, 2)
        lanes = layout.loops([tile.vector], 4 if tile.vector.reduces else 2)
        inside = [*blocks, *outer, *inner, *reduction, *copies, *rows, *lanes]
        tasks = layout.arrange([*first, *second], inside, self.threads > 1)
        top: list[str | None] = [draft.row_loops.get(name), *tasks, *blocks]
        draft.add(CacheWrite(name, [*top, *outer, *inner][-1], tuple(copies)))
        places = {"block": top[-1]} | ({"tile": outer[-1]} if outer and inner else {})
        if top[-1] and (name not in draft.boxes or name in draft.row_loops):
            places["whole"] = None
        for tensor in dict.fromkeys(read.tensor for read in self.view.reads):
            self._pack(
                [read for read in self.view.reads if read.tensor == tensor], _Places(places, reduction)
            )
        draft.add(*(Unroll(name, loop) for loop in (*layout.loops(unrolled, 2), *copies, *rows)))
        draft.add(*(Vectorize(name, loop) for loop in lanes))

    def _cut_reduction(self) -> tuple[int, list[Dim]]:
        """Gives the terms of one visit to a tile, and the dims that have an unrolled level."""
        layout, tile, draft = self.layout, self.tile, self.draft
        steps = {dim.name: tile.tiles(dim) for dim in layout.reducing}
        blocks = dict(steps)
        terms = math.prod(dim.extent for dim in layout.reducing)
        if layout.spatial and layout.reducing:
            longest = max(layout.reducing[::-1], key=lambda dim: steps[dim.name]).name
            sizes = [
                size for size in block_sizes(steps[longest]) if size >= min(_SHORTEST_BLOCK, steps[longest])
            ]
            width = math.prod(map(tile.extent, self.columns)) * self.size
            ideal = (
                steps[longest] * min(1, self.cpu.l2_bytes / 4 / (terms * width))
                if self.panel
                else steps[longest]
            )
            blocks[longest] = draft.choose_near(f"{self.name}.{longest}.block", sizes, ideal)
            terms = terms * blocks[longest] // steps[longest]
        factors = self._choose_unrolling(blocks)
        for dim in layout.reducing:
            factor = factors.get(dim.name, 1)
            inner = (tile.counts[dim.name], tile.lanes) if dim == tile.vector else ()
            layout.cut(dim, -(-blocks[dim.name] // factor), factor, *inner)
        return terms, [dim for dim in layout.reducing if dim.name in factors]

    def _choose_unrolling(self, blocks: dict[str, int]) -> dict[str, int]:
        """Whole short loops from the inside out, or a part of the first long one."""
        updates = math.prod(self.tile.counts.values())
        room = self.most_unrolled // updates
        ways: dict[int, dict[str, int]] = {1: {}}
        whole: dict[str, int] = {}
        for name, extent in reversed(blocks.items()):
            total = math.prod(whole.values())
            if total * extent > room or extent > _SHORTEST_BLOCK:
                ways |= (
                    {}
                    if whole
                    else {factor: {name: factor} for factor in (2, 4) if factor <= min(room, extent)}
                )
                break
            whole = {**whole, name: extent}
            ways[total * extent] = whole
        sizes = sorted(ways)
        worthwhile = (
            sizes[1:] if whole and sizes[1:2] <= [4] else sizes
        )  # a very short loop is mostly overhead
        default = next((size for size in worthwhile if size * updates >= _LEAST_UPDATES), sizes[-1])
        return ways[self.draft.choose(f"{self.name}.unroll", sizes, default)]

    def _cut_spatial(self, depth: int) -> None:
        """Cut first along what moves the largest operand, so that each thread reads its own part of it."""
        tile, threads = self.tile, self.threads
        small = not self.panel or (self.panel.nbytes <= self.cpu.l2_bytes / 4 and not self.panel_is_largest)
        wanted = 1 if threads == 1 else 8 * threads if small else threads
        for dim in self.layout.spatial if small else self.columns + self.rows:
            tiles, tasks = tile.tiles(dim), math.prod(self.tasks.values())
            enough = tasks >= 4 * threads or (tasks >= wanted and tasks % threads == 0)
            count = 1 if enough else -(-max(wanted, 4 * threads if dim in self.rows else 1) // tasks)
            if dim in self.columns and not small:
                fitting = max(1, self.cpu.l2_bytes // 2 // (depth * tile.extent(dim) * self.size))
                count = max(count, -(-tiles // fitting)) if dim == self.columns[-1] else tiles
                count += -count % threads if tasks % threads else 0
            sizes = block_sizes(tiles) if self.panel or threads > 1 else [tiles]
            block = self.draft.choose_near(f"{self.name}.{dim.name}.block", sizes, -(-tiles // count))
            self.tasks[dim.name] = -(-tiles // block)
            self.layout.cut(dim, block, tile.extent(dim))

    def _choose_order(self, knob: str, columns_first: bool, level: int) -> tuple[list[str], list[str]]:
        rows, columns = (self.layout.loops(dims, level) for dims in (self.rows, self.columns))
        if not rows or not columns:
            return rows, columns
        chosen = self.draft.choose(
            f"{self.name}.{knob}", ["rows", "columns"], "columns" if columns_first else "rows"
        )
        return (rows, columns) if chosen == "rows" else (columns, rows)

    def _pack(self, reads: list[Read], places: _Places) -> None:
        layout, tile, read = self.layout, self.tile, reads[0]
        if len(reads) > 2 or not all(one.cacheable for one in reads):
            return
        moving = [dim for dim in layout.dims if dim.name in read.strides]
        stride = read.strides.get(tile.vector.name, 0)
        passes = math.prod(tile.tiles(dim) for dim in layout.spatial if dim not in moving)
        if not any(dim.reduces for dim in moving) or (passes == 1 and stride in (0, 1) and not read.constant):
            return
        per_task = {self.draft.result(name).name for name in self.draft.boxes}
        choices = ["none", *(place for place in places.at if place != "whole" or not read.sources & per_task)]
        if math.prod(dim.extent for dim in moving) * self.size > _MOST_PACKED_BYTES:
            choices = ["none", *({"tile"} & set(places.at))]
        innermost = next(dim for dim in layout.reducing[::-1] if dim in moving)
        dense = read.strides[innermost.name] == tile.extent(tile.vector) or (
            tile.vector.reduces and stride == 1
        )
        wanted = stride not in (0, 1) or (read is self.panel and not dense and (passes >= 4 or read.constant))
        repeated = any(self.tasks[dim.name] > 1 for dim in layout.spatial if dim not in moving)
        if self.name in self.draft.row_loops:
            repeated |= not any(axis in read.strides for axis in self.draft.row_axes[self.name])
        best = "whole" if (repeated or read.constant) and "whole" in choices else "block"
        place = self.draft.choose(
            f"{self.name}.{read.tensor}.pack", choices, best if wanted and best in choices else "none"
        )
        if place != "none":
            # An operand that is broadcast keeps its rows as they lie: packing it is then a plain copy.
            along = stride == 0 and read.strides[innermost.name] == 1
            self.draft.add(
                CacheRead(self.name, read.tensor, places.at[place], tuple(places.reduction) if along else ())
            )
