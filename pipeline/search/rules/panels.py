"""Decide which operands of a tiled reduction are packed, and in which loop.

Packing copies an operand into the order in which the register tiles read it. The copy pays when the operand
is strided along the vector dim, or when many tiles read it. For A x B, with vectors along `j`:

    B[k, j], rows far apart    ->    B.packed[j tile, k, j in the tile], one contiguous strip for each tile
"""

import math
from collections.abc import Mapping

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import loads
from pipeline.base.target import Cpu
from pipeline.language.bounds import can_fail
from pipeline.schedule.steps import CacheRead
from pipeline.search.rules.loop_order import LoopOrder
from pipeline.search.rules.register_tile import RegisterTile, reuse
from pipeline.search.rules.view import Dim, Read

_MOST_PACKED_BYTES = 1 << 28  # limits the memory that a packed copy takes
_MOST_PACKED_READS = 2  # Each distinct read of a tensor gets its own copy.
_MANY_COLUMN_TILES = 32  # with fewer, the other operands are read too seldom to matter
_PAGE_BYTES = 4096
_PASSES_TO_PACK = 20  # if fewer register tiles read an operand, copying it costs more than it saves


class Operands:
    """The operands of one tiled reduction, and the decisions on which of them to pack.

    The *panel* is the operand that is loaded as vectors and reused by several outputs, as B is in A x B. The
    spatial dims that index the panel are the *columns*, and the other spatial dims are the *rows*.
    `from_memory` is set if the other operands exceed the caches, and are read again for many columns.
    """

    def __init__(self, layout: LoopOrder, tile: RegisterTile, cpu: Cpu) -> None:
        self._layout, self._tile = layout, tile
        reads = layout.view.reads
        shared = [read for read in reads if tile.vector.name in read.strides and reuse(layout, read) > 1]
        self.panel = panel = min(shared, key=lambda read: read.nbytes, default=None)
        # In a transposed convolution, each phase of the stride reads a different part of the panel.
        self._phases = [dim for dim in layout.spatial if panel and dim.name in layout.view.phases]
        indexing = [dim for dim in layout.spatial if panel and dim.name in panel.strides]
        self.columns = list(dict.fromkeys(self._phases + indexing))
        self.rows = [dim for dim in layout.spatial if dim not in self.columns]
        self.panel_is_largest = bool(panel and all(read.nbytes <= panel.nbytes for read in reads))
        usual = math.prod(layout.usual_extent(dim) / dim.extent for dim in self.rows)
        others = [read for read in reads if read is not panel]
        # A dim that indexes all operands is a batch, and nothing is read again from one entry to the next.
        batch = [dim for dim in self.columns if all(read.strides.get(dim.name) for read in others)]
        streamed = usual * sum(read.nbytes for read in others) / math.prod(dim.extent for dim in batch)
        column_tiles = math.prod(tile.tiles(dim) for dim in self.columns if dim not in batch)
        self.from_memory = streamed > cpu.l3_bytes and column_tiles >= _MANY_COLUMN_TILES
        self._packed = [
            read for read in {read.tensor: read for read in reads}.values() if self._choose_to_pack(read)
        ]

    def panel_bytes_per_term(self, cpu: Cpu) -> int:
        """Return the cache bytes that a register tile reads from the panel in one reduction step.

        The panel is the operand that is loaded as vectors. If it is unpacked and has a large power-of-two
        stride, it maps to few cache sets, and so counts as larger.
        """
        size = itemsize(self._layout.view.dtype)
        width = math.prod(map(self._tile.extent, self.columns)) * size
        if (
            not self.panel
            or self.panel.narrow
            or any(read.tensor == self.panel.tensor for read in self._packed)
        ):
            return width
        stride_bytes = (self._reduction_stride(self.panel) or 1) * size
        return max(width, math.gcd(stride_bytes, cpu.timing.way_bytes) // 2)

    def pack(self, places: Mapping[str, str | None], tasks: Mapping[str, int], reduction: list[str]) -> None:
        """Add a `cache_read` step for each packed operand.

        `places` names the loops in which a cache may be placed, `tasks` has the number of blocks of each
        spatial dim, and `reduction` lists the reduction loops of one tile.
        """
        layout, draft, name = self._layout, self._layout.draft, self._layout.name
        made_per_task = {draft.result(stage).name for stage in draft.boxes}
        for read in (read for read in layout.view.reads if read.narrow):
            self._pack_narrow(read, places)
        for read in self._packed:
            choices = [place for place in places if place != "whole" or not read.sources & made_per_task]
            repeated = any(tasks[dim.name] > 1 for dim in layout.spatial if dim.name not in read.strides)
            if name in draft.row_axes:
                repeated |= not any(axis in read.strides for axis in draft.row_axes[name])
            default = "whole" if (repeated or read.constant) and "whole" in choices else "block"
            place = draft.choose(f"{name}.{read.tensor}.pack_at", choices, default)
            # A broadcast operand keeps its contiguous rows, so that packing it is a plain copy.
            contiguous_rows = self._tile.vector.name not in read.strides and self._reduction_stride(read) == 1
            last = list(reduction) if contiguous_rows else []
            if group := layout.view.group:
                # All reads of a tensor get this layout, and an instruction needs the lanes' groups adjacent.
                in_lanes = any(
                    self._tile.vector.name in other.strides for other in self._reads_of(read.tensor)
                )
                last = [group.loop] if in_lanes else [*last, group.loop]
            draft.add(CacheRead(name, read.tensor, places[place], tuple(last)))

    def _pack_narrow(self, weights: Read, places: Mapping[str, str | None]) -> None:
        """Add `cache_read` steps that pack quantised or half-precision weights in their stored type.

        If they are to be decoded into a cache instead of registers, add the step for that cache too.
        """
        draft, name = self._layout.draft, self._layout.name
        stored = set(loads(weights.value))
        for tensor in sorted(weights.sources):
            own = [load for load in stored if load.tensor == tensor]
            if len(own) <= _MOST_PACKED_READS and not any(map(can_fail, own)):
                draft.add(CacheRead(name, tensor))
        if weights.decoded_in_cache and (at := places.get("tile") or places["block"]):
            draft.add(CacheRead(name, weights.tensor, at))

    def suit_instruction(self) -> bool:
        """Return whether all operands, packed or not, have the layout that a dot instruction needs."""
        packed = {read.tensor for read in self._packed}
        unpacked = (read for read in self._layout.view.reads if read.tensor not in packed)
        return not any(read.needs_packing or self._is_strided(read) for read in unpacked)

    def is_packed(self, read: Read) -> bool:
        return any(other.tensor == read.tensor for other in self._packed)

    def _reads_of(self, tensor: str) -> list[Read]:
        return [read for read in self._layout.view.reads if read.tensor == tensor]

    def _is_strided(self, read: Read) -> bool:
        return read.strides.get(self._tile.vector.name, 0) not in (0, 1)

    def _indexing_dims(self, read: Read) -> list[Dim]:
        return [dim for dim in self._layout.spatial + self._layout.reducing if dim.name in read.strides]

    def _reduction_stride(self, read: Read) -> int | None:
        """Return the operand's stride along the innermost reduction dim that indexes it."""
        return next((read.strides[dim.name] for dim in self._indexing_dims(read)[::-1] if dim.reduces), 0)

    def _choose_to_pack(self, read: Read) -> bool:
        """Decide whether to pack the operand. Where either answer may be faster, the choice is a knob."""
        layout, tile, indexing = self._layout, self._tile, self._indexing_dims(read)
        same_tensor = self._reads_of(read.tensor)
        nbytes = math.prod(dim.extent for dim in indexing) * itemsize(layout.view.dtype)
        if (
            read.narrow
            or len(same_tensor) > _MOST_PACKED_READS
            or not all(other.cacheable for other in same_tensor)
            or nbytes > _MOST_PACKED_BYTES
        ):
            return False
        strided = any(map(self._is_strided, same_tensor))
        if layout.view.group and (strided or any(other.needs_packing for other in same_tensor)):
            return True
        passes = math.prod(tile.tiles(dim) for dim in layout.spatial if dim not in indexing + self._phases)
        if not any(dim.reduces for dim in indexing) or not (passes > 1 or strided or read.constant):
            return False
        dense = tile.vector.reduces or self._reduction_stride(read) == tile.extent(tile.vector)
        pays = self.panel in same_tensor and not dense and (passes >= _PASSES_TO_PACK or read.constant)
        # A matrix that multiplies one vector is no panel, but its packed copy is read as one long stream.
        pays |= read.constant and tile.vector.name in read.strides and not dense
        # The hardware prefetches one long stream from memory far better than a short piece of each row.
        # It does not prefetch at all if each term is in another page.
        jumps = abs(self._reduction_stride(read) or 0) * itemsize(layout.view.dtype) >= _PAGE_BYTES
        reread = read is not self.panel and not dense and passes >= _PASSES_TO_PACK
        streams = reread and (self.from_memory or jumps)
        pays |= streams and nbytes <= read.nbytes  # A larger copy, such as im2col makes, adds traffic.
        return layout.draft.choose(f"{layout.name}.{read.tensor}.pack", [False, True], strided or pays)
