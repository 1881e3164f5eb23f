"""The tiling rule for reductions on a CPU, from the sum of a row to a convolution.

Every reduction gets the same loop structure. A level that would run only once is left out.

    tasks                   one block of each spatial dim, shared among the threads
      reduction blocks      sized so that a strip of the panel (see `panels`) stays in the cache
        tiles               the register tiles of one block, by rows or by columns
          reduction         the block's terms, accumulated in registers
            register tile   the unrolled rows, and the vector loop
"""

import math
from functools import partial

from pipeline.base.dtypes import itemsize
from pipeline.base.integers import ceil_div, round_up
from pipeline.base.strides import find_strides
from pipeline.base.target import Cpu
from pipeline.schedule.steps import CacheWrite, Prefetch, Tensorize, Unroll, Vectorize
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.groups import GroupedStage, group_terms
from pipeline.search.rules.loop_order import LoopOrder, block_sizes, choose_threads
from pipeline.search.rules.panels import Operands
from pipeline.search.rules.register_tile import is_unrolled_stencil
from pipeline.search.rules.registers import choose_tile
from pipeline.search.rules.view import Dim
from pipeline.search.rules.weights import choose_decoding

_SHORTEST_BLOCK = 8  # the fewest iterations in a reduction block
_LEAST_UPDATES = 8  # an iteration of the innermost loop needs this many to hide the loop's overhead
_MOST_PASSES_TO_STREAM = 256  # If more tiles read each weight, the wait for the first read is negligible.
_PARTIAL_UNROLL_FACTORS = (2, 4)
# With many tasks, a thread that is delayed holds up the others only briefly. Fewer tasks must divide evenly.
_TASKS_PER_THREAD = 4
_TASKS_PER_THREAD_WITH_SMALL_PANEL = 8  # Tasks are cheap then, because each finds the panel in its cache.
_MOST_GROWTH = 2  # Blocks of a run-time extent may be so many times as large as its usual extent.
_MOST_IMBALANCE = 1.1  # the largest task's work divided by the mean, for tasks that count as even
# Fractions of a cache. The rest is left for the other operands and the result.
_BLOCK_SHARE = 1 / 2  # for the data that a block reuses
_STRIP_SHARE = 1 / 4  # for a panel, or for one tile's strip of it
_SHALLOW_STRIP_SHARE = 1 / 16  # for that strip, when the other operands come from main memory


def tile_reductions(draft: Draft, most_unrolled: int) -> None:
    """Tile each reduction for registers, caches and threads, and pack its strided or much reused operands.

    The innermost loop is unrolled to at most `most_unrolled` updates.
    """
    assert draft.target.cpu
    for name in draft.unscheduled():
        if draft.plans[name].stage.combiner:
            grouped = draft.remember(("groups", name), partial(group_terms, draft, name))
            if grouped and not draft.choose(f"{name}.dot", [True, False]):
                grouped = None
            layout = LoopOrder(draft, name, grouped.view if grouped else choose_decoding(draft, name))
            if layout.spatial or layout.reducing:
                _Tiler(layout, draft.target.cpu, most_unrolled).add_steps(grouped)


class _Tiler:
    def __init__(self, layout: LoopOrder, cpu: Cpu, most_unrolled: int) -> None:
        self.layout, self.cpu, self.most_unrolled = layout, cpu, most_unrolled
        self.draft, self.name, self.view = layout.draft, layout.name, layout.view
        work = layout.work(cpu.lanes(self.view.dtype))
        self.threads = choose_threads(self.draft, self.name, work) if layout.spatial else 1
        self.tile = choose_tile(layout, cpu, self.threads)
        self.size = itemsize(self.view.dtype)
        self.operands = Operands(layout, self.tile, cpu)
        self.tasks: dict[str, int] = {}  # the number of blocks along each spatial dim

    def add_steps(self, grouped: GroupedStage | None) -> None:
        layout, tile, draft, name = self.layout, self.tile, self.draft, self.name
        depth, unrolled = self._split_reduction_dims()
        self._split_spatial_dims(depth)
        first, second = self._choose_order("first", self.operands.panel_is_largest, 0)
        streams = self._streams_weights()
        outer, inner = self._choose_order("outside", streams or any(x.narrow for x in self.view.reads), 1)
        blocks = layout.loops(layout.reducing, 0)
        reduction = [
            loop for dim in layout.reducing for level in (1, 2) for loop in layout.loops([dim], level)
        ]
        copies = layout.loops([tile.vector], 3) if tile.vector.reduces else []
        rows = layout.loops(tile.rows, 2)
        lanes = layout.loops([tile.vector], 4 if tile.vector.reduces else 2)
        group = [self.view.group.loop] if self.view.group else []
        inside = [*blocks, *outer, *inner, *reduction, *copies, *rows, *group, *lanes]
        tasks = layout.arrange([*first, *second], inside, self.threads > 1)
        top: list[str | None] = [draft.row_loops.get(name), *tasks, *blocks]
        draft.add(CacheWrite(name, [*top, *outer, *inner][-1], tuple(copies)))
        places = {"block": top[-1]} | ({"tile": outer[-1]} if outer and inner else {})
        if top[-1] and (name not in draft.boxes or name in draft.row_loops):
            places["whole"] = None
        self.operands.pack(places, self.tasks, reduction)
        draft.add(*(Unroll(name, loop) for loop in (*layout.loops(unrolled, 2), *copies, *rows)))
        draft.add(*(self._tensorize_step(grouped) or Unroll(name, loop) for loop in group))
        draft.add(*(Vectorize(name, loop) for loop in lanes))
        if blocks:
            self._prefetch_result()
        if streams and self.operands.panel and not grouped:  # A call of an instruction carries no hints.
            strips = outer if outer == layout.loops(self.operands.columns, 1) else []
            if (at := [*top, *strips][-1]) and draft.choose(f"{name}.prefetch_panel", [False, True], True):
                draft.add(Prefetch(name, self.operands.panel.tensor, 1, at))

    def _streams_weights(self) -> bool:
        """Return whether the vector operand is a large packed constant that few row tiles reuse.

        Its time is then spent on streaming it from main memory.
        """
        panel, operands = self.operands.panel, self.operands
        large = panel and panel.constant and panel.nbytes > self.cpu.l2_bytes * _STRIP_SHARE
        passes = math.prod(ceil_div(self.layout.usual_extent(x), self.tile.extent(x)) for x in operands.rows)
        few = 1 < passes <= _MOST_PASSES_TO_STREAM and not operands.from_memory
        return bool(large and panel and operands.is_packed(panel) and few)

    def _prefetch_result(self) -> None:
        """Declare a knob that prefetches the next output rows, if the output exceeds the L3 cache."""
        stage, rows = self.view.stage, self.operands.rows
        beyond_caches = (
            math.prod(map(self.layout.usual_extent, self.layout.spatial)) * self.size > self.cpu.l3_bytes
        )
        if not (beyond_caches and rows) or self.name in self.draft.boxes:
            return
        element = tuple(self.view.axes[axis.name] for axis in stage.axes)
        stride = find_strides(element, stage.shape).get(rows[-1].name)
        distance = (stride.exact or 0) * self.tile.extent(rows[-1]) if stride else 0
        if distance and self.draft.choose(f"{self.name}.prefetch_result", [False, True], True):
            self.draft.add(Prefetch(self.name, self.name, distance))

    def _tensorize_step(self, grouped: GroupedStage | None) -> Tensorize | None:
        """Return the step that uses a dot-product instruction, or None if the tile cannot use one."""
        if not grouped or not self.operands.suit_instruction():
            return None
        vector = self.tile.vector
        return grouped.tensorize_step(self.cpu, vector.name, min(vector.extent, self.tile.extent(vector)))

    def _split_reduction_dims(self) -> tuple[int, list[Dim]]:
        """Split the reduction loops into cache blocks and unrolled parts.

        Return the number of terms in one cache block, and the loops to unroll.
        """
        layout, tile, draft = self.layout, self.tile, self.draft
        steps = {dim.name: tile.tiles(dim) for dim in layout.reducing}
        blocks = dict(steps)
        terms = math.prod(dim.extent for dim in layout.reducing)
        if layout.spatial and layout.reducing:
            longest = max(layout.reducing[::-1], key=lambda dim: steps[dim.name]).name
            whole = steps[longest]
            sizes = [size for size in block_sizes(whole) if size >= min(_SHORTEST_BLOCK, whole)]
            fitting = self._panel_strip_bytes() / (terms * self.operands.panel_bytes_per_term(self.cpu))
            ideal = whole * min(1, fitting) if self.operands.panel else whole
            if self.operands.from_memory and 1 <= ideal < whole:
                ideal = 2 ** int(math.log2(ideal))  # Blocks of this depth hold whole cache lines.
            blocks[longest] = draft.choose_near(f"{self.name}.{longest}.block", sizes, ideal)
            terms = terms * blocks[longest] // steps[longest]
        factors = self._choose_unrolling(blocks)
        for dim in layout.reducing:
            factor = factors.get(dim.name, 1)
            inner = (tile.counts[dim.name], tile.lanes) if dim == tile.vector else ()
            layout.cut(dim, ceil_div(blocks[dim.name], factor), factor, *inner)
        return terms, [dim for dim in layout.reducing if dim.name in factors]

    def _panel_strip_bytes(self) -> float:
        """Return the bytes of L2 that one tile-wide strip of the vector operand (the panel) may fill.

        The other operands are read once for each block of columns. If they come from main memory each time,
        a shallower reduction block is better, because L2 then holds a wider block of columns.
        """
        return self.cpu.l2_bytes * (_SHALLOW_STRIP_SHARE if self.operands.from_memory else _STRIP_SHARE)

    def _choose_unrolling(self, blocks: dict[str, int]) -> dict[str, int]:
        """Choose an unroll factor for the reduction loops, whose extents per cache block are `blocks`.

        Short loops are unrolled fully, innermost first. If there are none, one long loop is unrolled in part.
        """
        updates = math.prod(self.tile.counts.values())
        room = self.most_unrolled // updates
        options: dict[int, dict[str, int]] = {1: {}}
        whole: dict[str, int] = {}
        varying = {dim.name for dim in self.layout.reducing if self.view.varies(dim)}
        for name, extent in reversed(blocks.items()):
            if name == self.tile.vector.name and any(
                x.name == name and x.limit for x in self.view.stage.reduce_axes
            ):
                break  # Unrolled vectors beyond a run-time extent would be masked, where a loop skips them.
            total = math.prod(whole.values())
            if total * extent > room or extent > _SHORTEST_BLOCK or name in varying:
                if not whole:
                    options |= {
                        factor: {name: factor}
                        for factor in _PARTIAL_UNROLL_FACTORS
                        if factor <= min(room, extent)
                    }
                break
            whole = {**whole, name: extent}
            options[total * extent] = whole
        sizes = sorted(options)
        least = _LEAST_UPDATES * (2 if whole else 1)  # a short loop has relatively more overhead
        if any(self._shares_broadcasts(name, extent) for name, extent in list(whole.items())[:1]):
            least = _LEAST_UPDATES
        default = next((size for size in sizes if size * updates >= least), sizes[-1])
        if any(read.decoding for read in self.view.reads):  # Unrolling makes the shifts in a byte constants.
            default = max(default, math.prod(list(whole.values())[:1]))
        default = (
            sizes[-1] if self.operands.from_memory or is_unrolled_stencil(self.layout, self.tile) else default
        )
        return options[self.draft.choose(f"{self.name}.unroll", sizes, default)]

    def _shares_broadcasts(self, loop: str, extent: int) -> bool:
        """Return whether the tile's rows would broadcast the same elements in several iterations of `loop`.

        Unrolling that loop keeps those elements in registers, and the accumulators spill.
        """
        rows = [dim.name for dim in self.tile.rows if self.tile.counts[dim.name] > 1]
        broadcasts = (read.strides for read in self.view.reads if self.tile.vector.name not in read.strides)
        return any(
            0 < abs(x.get(row) or 0) < extent * abs(x.get(loop) or 0) for x in broadcasts for row in rows
        )

    def _split_spatial_dims(self, depth: int) -> None:
        """Split the spatial loops into parallel tasks and register tiles.

        `depth` is the number of reduction terms in a cache block. The loops that index a large vector operand
        are split first, so that each thread reads its own part of that operand.
        """
        tile, threads, operands, panel = self.tile, self.threads, self.operands, self.operands.panel
        small = not panel or (
            panel.nbytes <= self.cpu.l2_bytes * _STRIP_SHARE and not operands.panel_is_largest
        )
        imbalance = 1.0  # the largest task's work divided by the mean
        wanted = threads * _TASKS_PER_THREAD_WITH_SMALL_PANEL if small else threads
        many = threads * _TASKS_PER_THREAD
        for dim in self.layout.spatial if small else operands.columns + operands.rows:
            extent = self.layout.usual_extent(dim)
            tiles, tasks = ceil_div(extent, tile.extent(dim)), math.prod(self.tasks.values())
            even = tasks % threads == 0 and imbalance < _MOST_IMBALANCE
            enough = threads == 1 or tasks >= many or (tasks >= wanted and even)
            goal = max(wanted, many) if dim in operands.rows else wanted
            count = 1 if enough else ceil_div(goal, tasks)  # the number of blocks along this dim
            if dim in operands.columns and not small:
                strip_bytes = depth * tile.extent(dim) * self.size
                fitting = max(1, int(self.cpu.l2_bytes * _BLOCK_SHARE) // strip_bytes)
                count = max(count, ceil_div(tiles, fitting)) if dim == operands.columns[-1] else tiles
                if tasks % threads:
                    count = round_up(count, threads)
            if small and operands.rows and dim == operands.rows[-1]:
                count = max(count, ceil_div(tiles, self._strip_tiles(dim)))
            sizes = block_sizes(tiles) if panel or threads > 1 else [tiles]
            sizes += [size for size in block_sizes(tile.tiles(dim)) if tiles < size <= _MOST_GROWTH * tiles]
            block = self.draft.choose_near(f"{self.name}.{dim.name}.block", sizes, ceil_div(tiles, count))
            self.tasks[dim.name] = ceil_div(tiles, block)
            imbalance *= min(block * tile.extent(dim), extent) * self.tasks[dim.name] / extent
            self.layout.cut(dim, block, tile.extent(dim))

    def _strip_tiles(self, dim: Dim) -> int:
        """Return how many register tiles along `dim` a block may span while a stencil's rows fit in L1."""
        read = max(self.view.reads, key=lambda read: read.nbytes, default=None)
        step = abs(read.strides.get(dim.name) or 0) if read else 0
        beyond = [
            d for d in self.layout.reducing if read and (read.strides.get(d.name) or 0) >= step * dim.extent
        ]
        crowded = self.operands.panel and self.operands.panel.nbytes > self.cpu.l1_bytes * _STRIP_SHARE
        if not step or not beyond or crowded:
            return dim.extent
        lines = math.prod(other.extent for other in beyond) + 1  # one more for the output's row
        tile_bytes = lines * step * self.tile.extent(dim) * self.size
        return max(1, int(self.cpu.l1_bytes * _BLOCK_SHARE) // tile_bytes)

    def _choose_order(self, knob: str, columns_first: bool, level: int) -> tuple[list[str], list[str]]:
        """Declare a knob for whether the row or the column loops of a tiling level are outermost.

        Return (outer loops, inner loops). `columns_first` is the default.
        """
        rows, columns = (
            self.layout.loops(dims, level) for dims in (self.operands.rows, self.operands.columns)
        )
        if not rows or not columns:
            return rows, columns
        chosen = self.draft.choose(
            f"{self.name}.{knob}", ["rows", "columns"], "columns" if columns_first else "rows"
        )
        return (rows, columns) if chosen == "rows" else (columns, rows)
