"""Choose a reduction's register tile: the dim that runs in vector lanes, and the accumulators along each dim.

For a matrix product on AVX2, a typical tile is 6 rows by 2 vectors: 12 accumulators, 2 vectors of B and one
broadcast element of A fill 15 of the 16 registers. A small model of cycles ranks every tile that fits. The
best tile is the knobs' default, and tiles far behind it are left out of the space.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pipeline.base.dtypes import itemsize
from pipeline.base.integers import ceil_div
from pipeline.base.target import WAY_BYTES, Cpu
from pipeline.search.rules.loop_order import LoopOrder
from pipeline.search.rules.view import Dim, Read

_LATENCY = 4  # the cycles between two additions to one accumulator
_PER_CYCLE = 2  # the vector loads that start in a cycle, and likewise the multiply-adds
_L2_BYTES_PER_CYCLE = 28
_REGISTERS_FOR_DOTS = 4  # kept free for widening a dot product's operands, or correcting their signs
_MOST_STENCIL_UPDATES = 100  # the most updates in a fully unrolled stencil
_REGISTER_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 24, 28)


@dataclass(frozen=True)
class RegisterTile:
    vector: Dim
    lanes: int
    rows: tuple[Dim, ...]
    counts: Mapping[str, int]  # the number of registers along the vector dim and along each row dim

    def extent(self, dim: Dim) -> int:
        return self.counts.get(dim.name, 1) * (self.lanes if dim == self.vector else 1)

    def tiles(self, dim: Dim) -> int:
        return ceil_div(dim.extent, self.extent(dim))


def choose_tile(layout: LoopOrder, cpu: Cpu, threads: int) -> RegisterTile:
    """Choose among the tiles that fit in the registers. The defaults are the tile that the model prefers."""
    draft, name = layout.draft, layout.name
    if layout.view.group:
        cpu = replace(cpu, registers=cpu.registers - _REGISTERS_FOR_DOTS)
    ranked = draft.remember(("tiles", name, threads, *layout.dims), lambda: _rank_tiles(layout, cpu, threads))
    vector = draft.choose(f"{name}.vector", list(ranked))
    tiles = ranked[vector]
    for dim in tiles[0].counts:
        counts = sorted({tile.counts[dim] for tile in tiles})
        count = draft.choose(
            f"{name}.{dim}.{'vectors' if dim == vector else 'rows'}", counts, tiles[0].counts[dim]
        )
        tiles = [tile for tile in tiles if tile.counts[dim] == count]
    return tiles[0]


def _rank_tiles(layout: LoopOrder, cpu: Cpu, threads: int) -> dict[str, list[RegisterTile]]:
    """Return the tiles for each vector dim, best first, without the dims and tiles that are far slower."""
    dims = layout.spatial + layout.reducing
    scored = {}
    for vector in [dim for dim in dims if layout.view.is_affine(dim)] or dims[-1:]:
        tiles = [
            (_cycles(layout, tile, cpu) * _imbalance(layout, tile, threads), tile)
            for tile in _tiles(layout, vector, cpu)
        ]
        scored[vector.name] = sorted(tiles, key=lambda item: item[0])
    order = sorted(scored, key=lambda name: scored[name][0][0])
    best = scored[order[0]][0][0]
    return {
        name: [tile for cycles, tile in scored[name] if cycles <= 3 * scored[name][0][0]]
        for name in order[:3]
        if scored[name][0][0] <= 2 * best
    }


def _tiles(layout: LoopOrder, vector: Dim, cpu: Cpu) -> list[RegisterTile]:
    lanes = cpu.lanes(layout.view.dtype)
    others = [dim for dim in layout.spatial if dim != vector and layout.view.is_affine(dim)]
    streamed = [read for read in layout.view.reads if vector.name in read.strides]
    sharing = [dim for dim in others if any(dim.name not in read.strides for read in streamed)]
    rows = tuple(sharing[-2:] or others[-1:])
    limits = {vector.name: ceil_div(vector.extent, lanes)} | {dim.name: dim.extent for dim in rows[::-1]}
    options = [
        [count for count in sorted({*_REGISTER_COUNTS, limit}) if count <= min(limit, cpu.registers - 2)]
        for limit in limits.values()
    ]
    if vector.reduces:
        options[0] = [count for count in options[0] if count in (1, 2, 4, 8)]
    every = (dict(zip(limits, counts, strict=True)) for counts in itertools.product(*options))
    tiles = (RegisterTile(vector, lanes, rows, counts) for counts in every)
    return [tile for tile in tiles if _registers_needed(tile) <= cpu.registers + 1]


def _registers_needed(tile: RegisterTile) -> int:
    """Count the accumulators, the operand vectors that all rows reuse, and one for the other operand."""
    accumulators, vectors = math.prod(tile.counts.values()), tile.counts[tile.vector.name]
    held = tile.counts[tile.rows[-1].name] if tile.vector.reduces and len(tile.rows) > 1 else vectors
    return accumulators + (held if accumulators > vectors else 0) + 1


def reuse(layout: LoopOrder, read: Read) -> int:
    """Return how many outputs read each element: the extent of the spatial dims that do not index it."""
    return math.prod(dim.extent for dim in layout.spatial if dim.name not in read.strides)


def slides(layout: LoopOrder, tile: RegisterTile) -> bool:
    """Return whether to unroll a small stencil completely, so that adjacent outputs share their loads."""
    updates = math.prod(tile.counts.values()) * math.prod(dim.extent for dim in layout.reducing)
    return updates <= _MOST_STENCIL_UPDATES and any(
        _distinct_load_fraction(layout, tile, read) < 1 for read in layout.view.reads
    )


def _distinct_load_fraction(layout: LoopOrder, tile: RegisterTile, read: Read) -> float:
    """Return the fraction of the operand's loads that remain when adjacent outputs share them."""
    share = 1.0
    for row, tap in itertools.product(tile.rows, () if tile.vector.reduces else layout.reducing):
        step, unit, count = read.strides.get(row.name), read.strides.get(tap.name), tile.counts[row.name]
        if step and unit and step % unit == 0 and 0 < step // unit < tap.extent:
            share *= ((count - 1) * step // unit + tap.extent) / (count * tap.extent)
    return share


def _imbalance(layout: LoopOrder, tile: RegisterTile, threads: int) -> float:
    """Return the slowdown from sharing the tiles unevenly among the threads."""
    tiles = math.prod(map(tile.tiles, layout.spatial))
    return ceil_div(tiles, threads) * threads / tiles


def _lines_in_one_set(read: Read, tile: RegisterTile, size: int) -> float:
    """Return how many of the tile's rows of an operand compete for one set of the L1 cache."""
    lines = 1.0
    for dim in tile.rows:
        if stride := read.strides.get(dim.name):
            lines *= max(1, tile.counts[dim.name] * math.gcd(stride * size, WAY_BYTES) / WAY_BYTES)
    return lines


def _cycles(layout: LoopOrder, tile: RegisterTile, cpu: Cpu) -> float:
    """Estimate the stage's cycles: running its tiles, packing strided operands, and storing the result."""
    sliding = slides(layout, tile)
    total = _tile_cycles(layout, tile, cpu, sliding) * _penalty(layout, tile, cpu, sliding)
    for read in layout.view.reads:
        if read.strides.get(tile.vector.name, 0) not in (0, 1):
            elements = math.prod(dim.extent for dim in layout.dims if dim.name in read.strides)
            total += elements * (0.5 if read.cacheable else reuse(layout, read))
    outputs = math.prod(dim.extent for dim in layout.spatial)
    if tile.vector.reduces:
        return total + outputs * (3 + tile.counts[tile.vector.name] / _PER_CYCLE)
    # One store writes the tile's extent along the last axis. It costs more if the tile must be transposed.
    return total + outputs * (1 if tile.vector == layout.spatial[-1] else 12) / tile.extent(
        layout.spatial[-1]
    )


def _tile_cycles(layout: LoopOrder, tile: RegisterTile, cpu: Cpu, sliding: bool) -> float:
    """Estimate the cycles of all tiles.

    Each step of a tile is bound by arithmetic, by loads, by the accumulators' latency, or by L2 bandwidth if
    the panel does not fit in L1.
    """
    view, vector = layout.view, tile.vector
    tiled = (vector, *tile.rows)
    shapes = []  # for each tiled dim, (number of tiles, registers) of the full tiles and of the last one
    for dim in tiled:
        full, rest = divmod(
            ceil_div(dim.extent, tile.lanes) if dim == vector else dim.extent, tile.counts[dim.name]
        )
        shapes.append([(full, tile.counts[dim.name]), *([(1, rest)] if rest else [])])
    terms = math.prod(tile.tiles(dim) for dim in layout.reducing)
    panels = sum(vector.name in read.strides and reuse(layout, read) > 1 for read in view.reads)
    fresh = [_distinct_load_fraction(layout, tile, read) if sliding else 1 for read in view.reads]
    total = 0.0
    for parts in itertools.product(*shapes):
        counts = {dim.name: count for dim, (_, count) in zip(tiled, parts, strict=True)}
        loads = sum(
            share * math.prod(n for name, n in counts.items() if name in read.strides)
            for read, share in zip(view.reads, fresh, strict=True)
        )
        arithmetic = math.prod(counts.values()) * max(1, view.cost - 1)
        fed = panels * counts[vector.name] * cpu.vector_bytes
        feeding = fed / _L2_BYTES_PER_CYCLE if fed * terms > cpu.l1_bytes else 0
        step = max(arithmetic / _PER_CYCLE, loads / _PER_CYCLE, feeding, _LATENCY) + 0.1 * loads + 0.25
        total += math.prod(number for number, _ in parts) * step
    copies = 1.01 ** sum(
        len(shape) > 1 for shape in shapes
    )  # each partial tile needs another copy of the code
    return total * copies * math.prod(dim.extent for dim in layout.dims if dim not in tiled)


def _penalty(layout: LoopOrder, tile: RegisterTile, cpu: Cpu, sliding: bool) -> float:
    """Return a factor for what `_tile_cycles` leaves out: spills, edges, streams and cache conflicts."""
    view = layout.view
    factor = 1.2 if _registers_needed(tile) > cpu.registers else 1.0
    if not sliding and len(tile.rows) > 1 and (outer := tile.counts[tile.rows[0].name]) > 1:
        factor *= 1.03 if tile.rows[0].name in view.guarded else 1  # more kinds of edge tile
        factor *= outer**0.01 if tile.tiles(tile.rows[1]) > 1 else 1  # adjacent rows share memory pages
    for read in view.reads:
        if tile.vector.name in read.strides and not sliding:  # many streams defeat the prefetchers
            factor *= math.prod(tile.counts[dim.name] for dim in tile.rows if dim.name in read.strides) ** 0.2
        lines = _lines_in_one_set(read, tile, itemsize(view.dtype))
        if sliding and lines > 1:
            lines *= math.prod(dim.extent for dim in layout.reducing) * _distinct_load_fraction(
                layout, tile, read
            )
        if lines >= cpu.l1_bytes // WAY_BYTES:
            factor *= 1.4
    return factor
