"""Choose a reduction's register tile: the dim that runs in vector lanes, and the accumulators along each dim.

For a matrix product on AVX2, a typical tile is 6 rows by 2 vectors: 12 accumulators, 2 vectors of B and one
broadcast element of A fill 15 of the 16 registers. `tile_cost.py` ranks every tile that fits. The
best tile is the knobs' default, and tiles far behind it are left out of the space.
"""

import itertools
from dataclasses import replace

from pipeline.base.integers import ceil_div
from pipeline.base.target import Cpu
from pipeline.search.rules.loop_order import LoopOrder
from pipeline.search.rules.register_tile import RegisterTile, registers_needed
from pipeline.search.rules.tile_cost import stage_cycles
from pipeline.search.rules.view import Dim

_REGISTERS_FOR_OPERANDS = 2
_REGISTERS_FOR_DECODING = 3  # for narrow weights: a mask, a zero point and a scale
_MOST_DECODED_VECTORS = 8  # Each also holds its codes and its scale, so a wider tile spills.
_MOST_SPILLS = 1  # A larger tile with one spilled vector can beat a smaller tile with none.
# The sizes of a tile along one dim, besides the dim's whole extent. Large sizes differ little from their
# neighbours, so only some are tried.
_REGISTER_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 24, 28)
_PARTIAL_SUM_COUNTS = (1, 2, 4, 8)  # the sizes along a reduction dim; eight hide the latency of an addition
# The space keeps this many vector dims, and drops a dim or a tile that is so many times slower than the best.
_MOST_VECTOR_DIMS = 3
_DIM_CUTOFF, _TILE_CUTOFF = 2, 3


def choose_tile(layout: LoopOrder, cpu: Cpu, threads: int) -> RegisterTile:
    """Declare the knobs for a reduction's register tile, and return the tile that they select.

    The knobs default to the tile with the lowest estimated time.
    """
    draft, name = layout.draft, layout.name
    if layout.view.group:
        cpu = replace(cpu, registers=cpu.registers - layout.view.group.spare_registers)
    if any(read.decoding for read in layout.view.reads):
        cpu = replace(cpu, registers=cpu.registers - _REGISTERS_FOR_DECODING)
    key = "tiles", name, threads, *(read.decoded_in_cache for read in layout.view.reads), *layout.dims
    ranked = draft.remember(key, lambda: _rank_tiles(layout, cpu, threads))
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
    """Return, for each loop that could be vectorised, its register tiles from fastest to slowest.

    Loops and tiles whose estimated time is far above the best are left out.
    """
    dims = layout.spatial + layout.reducing
    for weights in (read for read in layout.view.reads if read.narrow):  # They are decoded as vectors.
        suitable = layout.spatial if weights.decoded_in_cache else dims
        dims = [dim for dim in suitable if dim.name in weights.strides] or dims
    scored = {}
    for vector in [dim for dim in dims if layout.view.is_affine(dim)] or dims[-1:]:
        tiles = [(stage_cycles(layout, tile, cpu, threads), tile) for tile in _tiles(layout, vector, cpu)]
        scored[vector.name] = sorted(tiles, key=lambda item: item[0])
    order = sorted(scored, key=lambda name: scored[name][0][0])
    best = scored[order[0]][0][0]
    return {
        name: [tile for cycles, tile in scored[name] if cycles <= _TILE_CUTOFF * scored[name][0][0]]
        for name in order[:_MOST_VECTOR_DIMS]
        if scored[name][0][0] <= _DIM_CUTOFF * best
    }


def _tiles(layout: LoopOrder, vector: Dim, cpu: Cpu) -> list[RegisterTile]:
    """List the register tiles that vectorise the loop `vector` and fit the CPU's registers.

    A tile also unrolls up to two other spatial loops, preferably ones that reuse the loaded vectors.
    """
    lanes = cpu.lanes(layout.view.dtype)
    others = [dim for dim in layout.spatial if dim != vector and layout.view.is_affine(dim)]
    streamed = [read for read in layout.view.reads if vector.name in read.strides]
    sharing = [dim for dim in others if any(dim.name not in read.strides for read in streamed)]
    rows = tuple(sharing[-2:] or others[-1:])
    limits = {vector.name: ceil_div(vector.extent, lanes)} | {dim.name: dim.extent for dim in rows[::-1]}
    most = cpu.registers - _REGISTERS_FOR_OPERANDS
    options = [
        [count for count in sorted({*_REGISTER_COUNTS, limit}) if count <= min(limit, most)]
        for limit in limits.values()
    ]
    if any(read.decoding for read in streamed):
        options[0] = [count for count in options[0] if count <= _MOST_DECODED_VECTORS]
    if vector.reduces:
        options[0] = [count for count in options[0] if count in _PARTIAL_SUM_COUNTS]
    every = (dict(zip(limits, counts, strict=True)) for counts in itertools.product(*options))
    tiles = (RegisterTile(vector, lanes, rows, counts) for counts in every)
    return [tile for tile in tiles if registers_needed(tile) <= cpu.registers + _MOST_SPILLS]
