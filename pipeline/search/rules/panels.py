"""A tiled reduction's operands: which of them its register tiles share, and which are packed where."""

import math
from collections.abc import Mapping

from pipeline.base.dtypes import itemsize
from pipeline.base.target import WAY_BYTES
from pipeline.schedule.steps import CacheRead
from pipeline.search.rules.loop_order import LoopOrder
from pipeline.search.rules.registers import RegisterTile, reuse
from pipeline.search.rules.view import Dim, Read

_MOST_PACKED_BYTES = 1 << 28
_PASSES_TO_PACK = 20  # over an operand by register tiles; with fewer, the copy costs more than it saves


class Operands:
    """The *panel* is the operand that is loaded as vectors and shared, as B is in A x B. The spatial dims
    that move it are the *columns*, and the others the *rows*.
    """

    def __init__(self, layout: LoopOrder, tile: RegisterTile) -> None:
        self._layout, self._tile = layout, tile
        reads = layout.view.reads
        shared = [read for read in reads if tile.vector.name in read.strides and reuse(layout, read) > 1]
        self.panel = panel = min(shared, key=lambda read: read.nbytes, default=None)
        # Each phase of a stride, as in a transposed convolution, meets a part of the panel of its own.
        self._phases = [dim for dim in layout.spatial if panel and dim.name in layout.view.phases]
        moving = [dim for dim in layout.spatial if panel and dim.name in panel.strides]
        self.columns = list(dict.fromkeys(self._phases + moving))
        self.rows = [dim for dim in layout.spatial if dim not in self.columns]
        self.panel_is_largest = bool(panel and all(read.nbytes <= panel.nbytes for read in reads))
        self._packed = [read for read in {read.tensor: read for read in reads}.values() if self._choose(read)]

    def panel_bytes_a_term(self) -> int:
        """The cache that one tile's part of the panel takes up. Left strided, it crowds into few sets."""
        size = itemsize(self._layout.view.dtype)
        width = math.prod(map(self._tile.extent, self.columns)) * size
        if not self.panel or any(read.tensor == self.panel.tensor for read in self._packed):
            return width
        return max(width, math.gcd((self._step(self.panel) or 1) * size, WAY_BYTES) // 2)

    def pack(self, places: Mapping[str, str | None], tasks: Mapping[str, int], reduction: list[str]) -> None:
        """Add the read caches. `places` names the loops that they may go in, `tasks` counts the blocks of
        each spatial dim, and `reduction` is the loops of one tile's reduction.
        """
        layout, draft, name = self._layout, self._layout.draft, self._layout.name
        made_per_task = {draft.result(stage).name for stage in draft.boxes}
        for read in self._packed:
            choices = [place for place in places if place != "whole" or not read.sources & made_per_task]
            repeated = any(tasks[dim.name] > 1 for dim in layout.spatial if dim.name not in read.strides)
            if name in draft.row_axes:
                repeated |= not any(axis in read.strides for axis in draft.row_axes[name])
            default = "whole" if (repeated or read.constant) and "whole" in choices else "block"
            place = draft.choose(f"{name}.{read.tensor}.pack_at", choices, default)
            # An operand that is broadcast keeps its rows as they lie: packing it is then a plain copy.
            along = self._tile.vector.name not in read.strides and self._step(read) == 1
            last = list(reduction) if along else []
            if group := layout.view.group:
                # All reads of a tensor get this layout, and an instruction needs the lanes' groups adjacent.
                in_lanes = any(
                    self._tile.vector.name in other.strides for other in self._reads_of(read.tensor)
                )
                last = [group.loop] if in_lanes else [*last, group.loop]
            draft.add(CacheRead(name, read.tensor, places[place], tuple(last)))

    def suit_instruction(self) -> bool:
        """Return whether each operand is packed, or lies in memory as a dot-product instruction reads it."""
        packed = {read.tensor for read in self._packed}
        unpacked = (read for read in self._layout.view.reads if read.tensor not in packed)
        return not any(read.needs_packing or self._is_strided(read) for read in unpacked)

    def _reads_of(self, tensor: str) -> list[Read]:
        return [read for read in self._layout.view.reads if read.tensor == tensor]

    def _is_strided(self, read: Read) -> bool:
        return read.strides.get(self._tile.vector.name, 0) not in (0, 1)

    def _moving(self, read: Read) -> list[Dim]:
        return [dim for dim in self._layout.spatial + self._layout.reducing if dim.name in read.strides]

    def _step(self, read: Read) -> int | None:
        """The operand's stride in the innermost reduction that moves it."""
        return next((read.strides[dim.name] for dim in self._moving(read)[::-1] if dim.reduces), 0)

    def _choose(self, read: Read) -> bool:
        layout, tile, moving = self._layout, self._tile, self._moving(read)
        twins = self._reads_of(read.tensor)
        nbytes = math.prod(dim.extent for dim in moving) * itemsize(layout.view.dtype)
        if len(twins) > 2 or not all(twin.cacheable for twin in twins) or nbytes > _MOST_PACKED_BYTES:
            return False
        strided = any(map(self._is_strided, twins))
        if layout.view.group and (strided or any(twin.needs_packing for twin in twins)):
            return True
        passes = math.prod(tile.tiles(dim) for dim in layout.spatial if dim not in moving + self._phases)
        if not any(dim.reduces for dim in moving) or not (passes > 1 or strided or read.constant):
            return False
        dense = tile.vector.reduces or self._step(read) == tile.extent(tile.vector)
        pays = self.panel in twins and not dense and (passes >= _PASSES_TO_PACK or read.constant)
        return layout.draft.choose(f"{layout.name}.{read.tensor}.pack", [False, True], strided or pays)
