"""Estimate a reduction's cycles for a given register tile, before any loop nest exists.

This module only counts: the instructions of one iteration, the bytes that come from L2, and the elements that
are packed and stored. `cost/analytic/core.py` turns the counts into cycles, as it does for a lowered nest.
Block sizes and packing are not chosen yet, so the constants below stand in for their effects.
"""

import itertools
import math
import operator

from pipeline.base.dtypes import itemsize
from pipeline.base.integers import ceil_div
from pipeline.base.target import Cpu
from pipeline.search.cost.analytic import core
from pipeline.search.rules.loop_order import LoopOrder
from pipeline.search.rules.register_tile import (
    RegisterTile,
    distinct_load_fraction,
    is_unrolled_stencil,
    registers_needed,
    reuse,
)
from pipeline.search.rules.view import Dim, Read

_L1_TRAFFIC_FACTOR = 2  # A panel that streams through L1 evicts the other operands, which are read again too.
_PACK_CYCLES = 0.5  # to copy one element of a strided operand into a packed buffer
_TRANSPOSED_STORE_CYCLES = 12  # to store one row of a tile whose lanes do not run along the result's rows
_SCATTER_CYCLES = 5  # to store one such element alone, as a tile that may be cut short at run time does
# Slowdowns, chosen by hand. The first three are small, and only break ties in favour of simpler code.
_PARTIAL_TILE_FACTOR = 1.01  # for each dim with a partial last tile, which needs its own copy of the code
_GUARDED_ROWS_FACTOR = 1.03  # for a tile of several rows along a padded dim, which has more kinds of edge
_DISTANT_ROWS_EXPONENT = 0.01  # of the rows along an outer dim, which lie in different memory pages
_STREAMS_EXPONENT = 0.2  # of the rows of an operand that are read at once, which burden the prefetchers
_SET_CONFLICT_FACTOR = 1.4  # for an operand whose rows fill every way of one L1 set


def stage_cycles(layout: LoopOrder, tile: RegisterTile, cpu: Cpu, threads: int) -> float:
    """Estimate a reduction stage's cycles with this register tile, including packing and final stores."""
    sliding = is_unrolled_stencil(layout, tile)
    running = _running_cycles(layout, tile, cpu, sliding) * _slowdown(layout, tile, cpu, sliding)
    total = running + _packing_cycles(layout, tile) + _storing_cycles(layout, tile, cpu)
    return total / core.parallel_speedup(math.prod(map(tile.tiles, layout.spatial)), threads)


def _running_cycles(layout: LoopOrder, tile: RegisterTile, cpu: Cpu, sliding: bool) -> float:
    view, vector = layout.view, tile.vector
    tiled = (vector, *tile.rows)
    sizes = [_tile_sizes(tile, dim) for dim in tiled]
    terms = math.prod(tile.tiles(dim) for dim in layout.reducing)
    panels = sum(1 for read in view.reads if vector.name in read.strides and reuse(layout, read) > 1)
    fractions = [distinct_load_fraction(layout, tile, read) if sliding else 1 for read in view.reads]
    # The update fuses with a multiplication. Weights are decoded once for all the rows of a tile.
    instructions = max(1, view.cost - 1 - sum(read.decoding for read in view.reads))
    spills = max(0, registers_needed(tile) - cpu.registers)
    total = 0.0
    for combination in itertools.product(*sizes):
        counts = {dim.name: registers for dim, (_, registers) in zip(tiled, combination, strict=True)}
        vectors = [math.prod(n for name, n in counts.items() if name in x.strides) for x in view.reads]
        loads = sum(map(operator.mul, fractions, vectors))
        decoding = sum(read.decoding * count for read, count in zip(view.reads, vectors, strict=True))
        arithmetic = math.prod(counts.values()) * instructions + decoding
        cycles = core.iteration_cycles(cpu, arithmetic, loads, chain=1, spills=spills)
        panel_bytes = panels * counts[vector.name] * cpu.vector_bytes  # read in one iteration
        if panel_bytes * terms > cpu.l1_bytes:
            # Blocking may yet avoid these misses, so they count only where they would be the bottleneck.
            cycles = max(cycles, core.fill_cycles(cpu, 1, panel_bytes * _L1_TRAFFIC_FACTOR))
        total += math.prod(tiles for tiles, _ in combination) * cycles
    total *= _PARTIAL_TILE_FACTOR ** sum(1 for each in sizes if len(each) > 1)
    return total * math.prod(dim.extent for dim in layout.dims if dim not in tiled)


def _tile_sizes(tile: RegisterTile, dim: Dim) -> list[tuple[int, int]]:
    """Return (number of tiles, registers per tile) along `dim`, for the full tiles and the remainder.

    For 14 rows in tiles of 6, the result is `[(2, 6), (1, 2)]`.
    """
    registers = ceil_div(dim.extent, tile.lanes) if dim == tile.vector else dim.extent
    count = tile.counts[dim.name]
    full, rest = divmod(registers, count)
    return [(full, count), (1, rest)] if rest else [(full, count)]


def _packing_cycles(layout: LoopOrder, tile: RegisterTile) -> float:
    """Estimate the cycles that are spent on operands which are not contiguous along the vector lanes.

    An operand that is strided along the lanes is packed once, or else gathered at every use. A constant is
    packed when it is bound, which costs a call nothing.
    """
    total = 0.0
    for read in layout.view.reads:
        packed_once = read.narrow or (read.constant and read.cacheable)
        if read.strides.get(tile.vector.name, 0) not in (0, 1) and not packed_once:
            elements = math.prod(dim.extent for dim in layout.dims if dim.name in read.strides)
            total += elements * (_PACK_CYCLES if read.cacheable else reuse(layout, read))
    return total


def _storing_cycles(layout: LoopOrder, tile: RegisterTile, cpu: Cpu) -> float:
    outputs = math.prod(dim.extent for dim in layout.spatial)
    if tile.vector.reduces:
        return outputs * core.lane_fold_cycles(cpu, tile.counts[tile.vector.name])
    last = layout.spatial[-1]
    rows = outputs / tile.extent(last)
    if tile.vector == last:
        return rows
    if layout.view.varies(tile.vector) or layout.view.varies(last):
        return outputs * _SCATTER_CYCLES
    return rows * _TRANSPOSED_STORE_CYCLES


def _slowdown(layout: LoopOrder, tile: RegisterTile, cpu: Cpu, sliding: bool) -> float:
    """Return the factor by which masked edges, many memory streams and cache conflicts slow a tile.

    `sliding` says that the tile is a fully unrolled stencil.
    """
    factor = 1.0
    if layout.view.varies(tile.vector) and not tile.vector.reduces:  # The last tile runs under masks.
        factor += tile.extent(tile.vector) / layout.usual_extent(tile.vector) / 2
    if not sliding and len(tile.rows) > 1:
        outer, inner = tile.rows
        if tile.counts[outer.name] > 1 and outer.name in layout.view.guarded:
            factor *= _GUARDED_ROWS_FACTOR
        if tile.tiles(inner) > 1:
            factor *= tile.counts[outer.name] ** _DISTANT_ROWS_EXPONENT
    for read in layout.view.reads:
        if tile.vector.name in read.strides and not sliding:
            streams = math.prod(tile.counts[dim.name] for dim in tile.rows if dim.name in read.strides)
            factor *= streams**_STREAMS_EXPONENT
        lines = _lines_in_one_set(read, tile, itemsize(layout.view.dtype), cpu.timing.way_bytes)
        if sliding and lines > 1:
            terms = math.prod(dim.extent for dim in layout.reducing)
            lines *= terms * distinct_load_fraction(layout, tile, read)
        if lines >= cpu.l1_bytes // cpu.timing.way_bytes:
            factor *= _SET_CONFLICT_FACTOR
    return factor


def _lines_in_one_set(read: Read, tile: RegisterTile, size: int, way_bytes: int) -> float:
    """Estimate how many cache lines of an operand map to the same L1 set in one register tile.

    `size` is the bytes of an element, and `way_bytes` those of one way of the cache.
    """
    lines = 1.0
    for dim in tile.rows:
        if stride := read.strides.get(dim.name):
            lines *= max(1, tile.counts[dim.name] * math.gcd(stride * size, way_bytes) / way_bytes)
    return lines
