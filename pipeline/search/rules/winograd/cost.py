"""Estimates what Winograd's algorithm costs with each tile and block, before any of them is lowered.

A larger tile saves more multiplications, but wastes more at the image's edges, and has larger weights. In a
network the weights come from main memory on every run, so the estimate counts that traffic.
"""

import itertools
import math
from dataclasses import dataclass

from pipeline.base.integers import ceil_div, round_up
from pipeline.base.target import Cpu
from pipeline.schedule.rewrites.winograd.transforms import POINTS, TAPS
from pipeline.search.cost.analytic import core
from pipeline.search.rules.loop_order import block_sizes

_TASKS_PER_THREAD = 4  # With fewer, their number must be a multiple of the threads'.
_CUTOFF = 1.3  # A tile or a block is offered if its estimate is within this factor of the best.
_DIRECT_CUTOFF = 1.4  # The same for the plain sum, which may also skip its padding.
_MOST_BLOCKS = 6  # to offer
_MOST_TILES = 64  # in a block
_TRANSFORM_CYCLES = 4.0  # for the arithmetic of each vector of transformed data or products
_TRANSPOSE_CYCLES = 8.0  # for each vector of the input and the result, if their channels do not come last
_WEIGHT_CYCLES = 16.0  # for each vector of weights that is transformed in every call
_MEMORY_SHARE = 0.6  # of one core's bandwidth to main memory, which it gets while all cores stream
_REGISTERS_FOR_DATA = 2

Tile = tuple[int, int]
Block = tuple[int, int, int]
DIRECT: Tile = (1, 1)  # The plain sum has the points and the weights of a tile of one element.


@dataclass(frozen=True)
class Layer:
    """The sizes that decide what a convolution costs."""

    extents: Block  # the images, and the rows and columns of each result
    terms: int  # for each tap
    channels: int  # the results that share their data
    copies: int  # how often all this is repeated, as for the groups of a grouped convolution
    lanes: int
    size: int  # of an element, in bytes
    constant: bool  # whether the weights are the same in every call
    channels_last: bool

    @property
    def strip(self) -> int:
        """The channels of a register tile."""
        return min(2 * self.lanes, self.channels)

    @property
    def strips(self) -> int:
        return ceil_div(self.channels, self.strip)

    def tiles(self, tile: Tile) -> list[int]:
        return [ceil_div(*pair) for pair in zip(self.extents, (1, *tile), strict=True)]

    def blocks(self, tile: Tile, block: Block) -> int:
        return math.prod(map(ceil_div, self.tiles(tile), block)) * self.copies

    def weight_bytes(self, tile: Tile) -> int:
        return points(tile) * self.terms * self.strips * self.strip * self.size * self.copies


def points(tile: Tile) -> int:
    return math.prod(size + TAPS - 1 for size in tile)


def channel_parts(blocks: int, most: int, threads: int) -> int:
    """Return into how many parts to cut the channels, so that the tasks load the threads evenly."""
    return 1 if blocks >= _TASKS_PER_THREAD * threads else min(threads // math.gcd(blocks, threads), most)


def register_rows(tiles: int, vectors: int, cpu: Cpu) -> int:
    """Return how many of a block's tiles one register tile should hold, so that all are about as full."""
    most = (cpu.registers - _REGISTERS_FOR_DATA) // vectors - 1
    return ceil_div(tiles, ceil_div(tiles, most))


def rank_tiles(layer: Layer, cpu: Cpu, threads: int) -> list[Tile]:
    """Return the promising tiles from fastest to slowest."""
    direct = points(DIRECT) * layer.copies * _product_cycles(layer, math.prod(layer.extents), cpu)
    best = {DIRECT: _with_weights(direct, layer.weight_bytes(DIRECT), cpu)}
    for tile in itertools.product(POINTS, POINTS):
        best[tile] = min(_cycles_by_block(layer, tile, cpu, threads).values())
    order = sorted(best, key=best.__getitem__)
    # A kernel that is timed alone finds its weights in cache, which would flatter a tile with larger ones.
    most_bytes = max(layer.weight_bytes(order[0]), cpu.l2_bytes * threads)
    return [
        tile
        for tile in order
        if best[tile] <= (_DIRECT_CUTOFF if tile == DIRECT else _CUTOFF) * best[order[0]]
        and layer.weight_bytes(tile) <= most_bytes
    ]


def rank_blocks(layer: Layer, tile: Tile, cpu: Cpu, threads: int) -> list[Block]:
    """Return the promising blocks of this tile from fastest to slowest."""
    cycles = _cycles_by_block(layer, tile, cpu, threads)
    order = sorted(cycles, key=cycles.__getitem__)[:_MOST_BLOCKS]
    return [block for block in order if cycles[block] <= _CUTOFF * cycles[order[0]]]


def _cycles_by_block(layer: Layer, tile: Tile, cpu: Cpu, threads: int) -> dict[Block, float]:
    images, rows, columns = map(block_sizes, layer.tiles(tile))
    shapes = (x for x in itertools.product(images, rows, columns) if math.prod(x) <= _MOST_TILES)
    return {block: _cycles(layer, tile, block, cpu, threads) for block in shapes}


def _with_weights(computing: float, nbytes: float, cpu: Cpu) -> float:
    return core.overlap(computing, core.fill_cycles(cpu, 3, nbytes) / _MEMORY_SHARE)


def _product_cycles(layer: Layer, tiles: int, cpu: Cpu) -> float:
    """Estimate the cycles of the matrix product at one point, for this many tiles."""
    vectors = ceil_div(layer.strip, layer.lanes)
    rows = register_rows(tiles, vectors, cpu)
    counts = ((rows, tiles // rows), (tiles % rows, 1))
    step = sum(count * core.iteration_cycles(cpu, x * vectors, x + vectors, 1, 0) for x, count in counts if x)
    return layer.terms * layer.strips * step


def _cycles(layer: Layer, tile: Tile, block: Block, cpu: Cpu, threads: int) -> float:
    """Estimate the cycles of all threads together for one choice of tile and block."""
    tiles, blocks, weights = math.prod(block), layer.blocks(tile, block), layer.weight_bytes(tile)
    parts = channel_parts(blocks, layer.strips, threads)
    multiplying = points(tile) * _product_cycles(layer, tiles, cpu)
    if weights / parts > cpu.l2_bytes / 2:
        multiplying = core.overlap(multiplying, core.fill_cycles(cpu, 2, weights / layer.copies))
    inputs = block[0] * math.prod(
        count * size + TAPS - 1 for count, size in zip(block[1:], tile, strict=True)
    )
    transforming = _TRANSFORM_CYCLES + core.fill_cycles(cpu, 2, 2 * cpu.vector_bytes)  # written and read back
    transposing = 0 if layer.channels_last else _TRANSPOSE_CYCLES
    data = (points(tile) * tiles + inputs / 2) * transforming + inputs * transposing
    result = (points(tile) * transforming + math.prod(tile) * transposing) * tiles
    data, result = data * ceil_div(layer.terms, layer.lanes), result * ceil_div(layer.channels, layer.lanes)
    share = ceil_div(layer.strips, parts) / layer.strips  # of the channels, in the largest part
    task = data + share * (multiplying + result)
    total = round_up(blocks * parts, threads) * task
    if not layer.constant:
        total += weights / (layer.lanes * layer.size) * _WEIGHT_CYCLES
    # Threads with different blocks each wait for the same weights. Any further ones are assumed to hit in L3.
    readers = min(blocks, ceil_div(threads, parts), 2)
    return _with_weights(total, readers * weights, cpu)
