"""Picks the default tile of a product on tensor cores, by a rough count of cycles and registers.

A large tile reuses its operands more, and a small one spreads few outputs over more multiprocessors. The
constants are estimates, and were not fitted to measurements on a GPU.
"""

import itertools
import math
from typing import NamedTuple

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Index, walk
from pipeline.base.integers import ceil_div
from pipeline.base.target import Gpu
from pipeline.lowering.gpu.tensor_cores.copies import Chunks
from pipeline.lowering.ir.warps import BANK_ROW_BYTES, REGISTER_BYTES, ROW_BYTES, WARP
from pipeline.search.rules.gpu_matching import Match
from pipeline.search.rules.gpu_threads import size_of

_TENSOR_CORES = 4  # of one multiprocessor
_BUSY_WARPS = 8  # With this many warps, a multiprocessor always has one that is not waiting.
_OTHER_REGISTERS = 64  # that a thread needs for addresses, and for loading fragments ahead
_GATHER_REGISTERS = 3  # for the address and the bounds of a chunk of a padded or strided image
_L2_BYTES_PER_CYCLE, _MEMORY_BYTES_PER_CYCLE = 32, 12  # for one multiprocessor
_LATENCY_CYCLES, _BLOCK_CYCLES, _LAUNCH_CYCLES = 250, 1000, 4000
_EXPOSED = 0.25  # the share of the time of the less busy resources that does not overlap with the busiest


class MatrixTile(NamedTuple):
    """The knobs of a tensorized stage. The first two are the sides of one warp's tile."""

    warp_rows: int
    warp_columns: int
    warps_y: int
    warps_x: int
    depth_bytes: int
    stages: int
    split_k: int

    @property
    def sides(self) -> tuple[int, int]:
        return self.warp_rows * self.warps_y, self.warp_columns * self.warps_x

    @property
    def warps(self) -> int:
        return self.warps_y * self.warps_x

    @property
    def shared_bytes(self) -> int:
        return sum(self.sides) * self.depth_bytes * self.stages


def best_tile(choices: list[list[int]], match: Match, gpu: Gpu, asynchronous: bool) -> MatrixTile:
    """Return the fastest combination of the knobs' choices, among those that fit the chip."""
    model = _Model(match, gpu, asynchronous)
    tiles = [MatrixTile(*values) for values in itertools.product(*choices)]
    fitting = [tile for tile in tiles if model.fullness(tile) <= 1] or [min(tiles, key=model.fullness)]
    return min(fitting, key=lambda tile: (model.cycles(tile), tile.shared_bytes))


class _Model:
    def __init__(self, match: Match, gpu: Gpu, asynchronous: bool) -> None:
        self.match, self.gpu, self.size = match, gpu, itemsize(match.instruction.a.dtype)
        product = match.product
        self.extents = tuple(map(size_of, (product.batches, product.rows, product.columns, product.sums)))
        staged = [not (asynchronous and x.is_plain_copy(x.prefers_transposed_tile)) for x in match.operands]
        self.is_staged = any(staged)
        self.chunk_registers = list(map(_chunk_registers, match.operands, staged))

    def registers(self, tile: MatrixTile) -> float:
        sums = tile.warp_rows * tile.warp_columns / WARP * (2 if self.match.has_subtotals else 1)
        chunks = zip(self.match.operands, tile.sides, self.chunk_registers, strict=True)
        copies = sum(side * tile.depth_bytes / x.nbytes * each for x, side, each in chunks)
        fragments = (tile.warp_rows + tile.warp_columns) * self.match.instruction.terms * self.size
        return sums + (copies / tile.warps + fragments / REGISTER_BYTES) / WARP + _OTHER_REGISTERS

    def fullness(self, tile: MatrixTile) -> float:
        """Return the largest share that the tile takes of the registers or the shared memory it may use."""
        gpu = self.gpu
        allowed = min(gpu.registers_per_thread, gpu.registers_per_multiprocessor // (tile.warps * WARP))
        threads = tile.warps * WARP / gpu.threads_per_block
        return max(tile.shared_bytes / gpu.most_shared_bytes, self.registers(tile) / allowed, threads)

    def cycles(self, tile: MatrixTile) -> float:
        gpu, (batches, rows, columns, terms), (height, width) = self.gpu, self.extents, tile.sides
        blocks = batches * tile.split_k * ceil_div(rows, height) * ceil_div(columns, width)
        waves = ceil_div(blocks, gpu.multiprocessors)
        resident = min(
            waves,
            gpu.shared_bytes_per_multiprocessor // (tile.shared_bytes + gpu.reserved_shared_bytes),
            gpu.registers_per_multiprocessor // (self.registers(tile) * tile.warps * WARP),
        )
        iterations = ceil_div(terms * self.size, tile.split_k * tile.depth_bytes)
        total = iterations * self._iteration(tile, max(resident, 1))
        total = waves * (total + _BLOCK_CYCLES + height * width * REGISTER_BYTES / _L2_BYTES_PER_CYCLE)
        if tile.split_k > 1:
            partial_bytes = tile.split_k * batches * rows * columns * REGISTER_BYTES
            total += _LAUNCH_CYCLES + partial_bytes / gpu.multiprocessors / _MEMORY_BYTES_PER_CYCLE
        return total

    def _iteration(self, tile: MatrixTile, resident: float) -> float:
        """Return the cycles of one iteration of a block's main loop, beside `resident - 1` other blocks."""
        instruction, (height, width) = self.match.instruction, tile.sides
        busy = min(resident * tile.warps, _BUSY_WARPS)
        products = height * width / (instruction.rows * instruction.columns * instruction.terms * self.size)
        # Narrow chunks take more instructions, and waste more of each sector.
        pairs = zip(self.match.operands, tile.sides, strict=True)
        resources = (  # the cycles for one byte of depth: of the tensor cores, of shared memory and of L2
            products * instruction.cost / min(busy, _TENSOR_CORES),
            (tile.warps * (tile.warp_rows + tile.warp_columns) + height + width) / BANK_ROW_BYTES,
            sum(side * math.sqrt(ROW_BYTES / x.nbytes) for x, side in pairs) / _L2_BYTES_PER_CYCLE,
        )
        work = tile.depth_bytes * (max(resources) + _EXPOSED * (sum(resources) - max(resources)))
        # A copy's latency is spread over the iterations that it runs ahead, and over the resident blocks.
        ahead = min(tile.stages - 1, 1 if self.is_staged else tile.stages) or 0.5
        return work * (1 + 1 / busy) + _LATENCY_CYCLES / ahead / resident


def _chunk_registers(chunks: Chunks, staged: bool) -> float:
    """Estimate the registers that a thread keeps for each chunk that it copies."""
    held = (chunks.width // shared * itemsize(load.dtype) for load, shared in chunks.fetched.items())
    data = sum(ceil_div(nbytes, REGISTER_BYTES) for nbytes in held) if staged else 0
    indices = (node for node in walk(chunks.value) if isinstance(node, Index))
    divides = any(not isinstance(x, str) and len(x.variables) > 1 for node in indices for x, _ in node.terms)
    return data + (_GATHER_REGISTERS if divides else 1)
