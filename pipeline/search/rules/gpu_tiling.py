"""The GPU rule for stages that reuse their operands as a matrix product does.

The spatial loops are classed as rows, columns or batches by the operands that they index. The loops of each
class are fused into one, and so are the reduction loops. A convolution thus becomes a matrix product whose
image tile is gathered as it is loaded (an implicit GEMM):

    for block, thread y, thread x:                  # the accumulators
        for sum.serial:                             # both operands' tiles, in shared memory
            for sum.step, row.run, col.run, row.lane, col.lane: ...

A thread's rows and columns come in runs of one vector each. The runs of neighbouring threads are interleaved,
so that a warp's vector loads from shared memory have no bank conflicts.
"""

import itertools
import math
from dataclasses import dataclass
from functools import partial

from pipeline.base.dtypes import itemsize
from pipeline.base.integers import ceil_div
from pipeline.lowering.gpu.kernel import VECTOR_BYTES
from pipeline.schedule.steps import Bind, CacheRead, CacheWrite, Reorder, Unroll, Vectorize
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.gpu_threads import cut, gpu_of, merge, powers_to, size_of
from pipeline.search.rules.view import Dim, View

_LEAST_SIDE = 3  # With fewer rows, columns or terms, there is too little reuse to be worth a tile.
# These numbers set the knobs' defaults. They are estimates, and were not fitted to measurements on a GPU.
_MOST_THREADS = 256  # in a block
_REGISTER_BYTES = 4
_ACCUMULATOR_SHARE = 1 / 3  # of a thread's registers; operands and addresses need the rest
_LEAST_BUSY_WARPS = 4  # A multiprocessor issues this many warps at once, so fewer take no less time.
_SHARED_LOAD_COST, _GLOBAL_LOAD_COST = 4, 16  # in multiply-adds
_SHARED_MEMORY_SHARE = 1 / 8  # for one pair of tiles, leaving room for double buffers and for other blocks
_LEAST_DEPTH = 8  # the terms in a shared tile; with fewer, the barriers dominate


@dataclass(frozen=True)
class Product:
    batches: tuple[Dim, ...]
    rows: tuple[Dim, ...]
    columns: tuple[Dim, ...]
    sums: tuple[Dim, ...]
    operands: tuple[str, ...]  # the tensors that are worth a shared tile


def as_product(view: View) -> Product | None:
    """Classify a stage's loops as the batch, row, column and reduction loops of a matrix product.

    Column loops index the same operands as the last axis does, and row loops index only other operands.
    Return None if the stage is not like a matrix product.
    """
    sums = tuple(dim for dim in view.dims if dim.reduces)
    spatial = [dim for dim in view.dims if not dim.reduces]
    reads = [read for read in view.reads if any(dim.name in read.strides for dim in sums)]
    indexed = {
        dim: {place for place, read in enumerate(reads) if dim.name in read.strides} for dim in spatial
    }
    # In a transposed convolution, the phase of the stride decides which terms exist. Making the phase a batch
    # dim gives all threads of a block the same terms.
    phases = {split.into[1] for split in view.splits} & view.guarded
    indexed |= {dim: set() for dim in spatial if dim.name in phases}
    last = next((indexed[dim] for dim in reversed(spatial) if indexed[dim]), set())
    columns = tuple(dim for dim in spatial if indexed[dim] and indexed[dim] == last)
    rows = tuple(dim for dim in spatial if indexed[dim] and indexed[dim].isdisjoint(last))
    if min(size_of(rows), size_of(columns), size_of(sums)) < _LEAST_SIDE:
        return None
    gathered = {read.tensor for read in view.reads if not read.cacheable}
    both = {
        read.tensor
        for read in view.reads
        if all(any(x.name in read.strides for x in side) for side in (rows, columns))
    }
    operands = tuple(dict.fromkeys(read.tensor for read in reads if read.tensor not in gathered | both))
    return Product(tuple(dim for dim in spatial if dim not in rows + columns), rows, columns, sums, operands)


def tile_products(draft: Draft, per_thread: list[int], threads: list[int], depths: list[int]) -> None:
    """Tile each stage that is like a matrix product for a GPU's registers and shared memory.

    `per_thread` has the choices for a thread's accumulators along one side, `threads` those for a block's
    threads along one side, and `depths` those for the number of terms in a shared tile.
    """
    for name in draft.unscheduled():
        view = draft.view(name)
        if product := draft.remember(("product", name), partial(as_product, view)):
            draft.add(*view.splits)
            _tile(draft, view, product, _choose_tile(draft, view, product, per_thread, threads), depths)
            draft.scheduled.add(name)


def _choose_tile(
    draft: Draft, view: View, product: Product, per_thread: list[int], threads: list[int]
) -> list[int]:
    """Choose a matrix product's GPU tile: [rows per thread, columns per thread, threads in y, in x]."""
    gpu, sides = gpu_of(draft), (size_of(product.rows), size_of(product.columns))
    choices = [fitting(sizes, side) for sizes in (per_thread, threads) for side in sides]

    def cost(tile: tuple[int, ...]) -> float:
        """Estimate one multiprocessor's time for one reduction step with this tile, in multiply-adds."""
        height, width, y, x = tile
        registers = height * width * itemsize(view.dtype) / _REGISTER_BYTES
        if registers > gpu.registers_per_thread * _ACCUMULATOR_SHARE:
            return math.inf
        if y * x > min(_MOST_THREADS, gpu.threads_per_block):
            return math.inf
        blocks = size_of(product.batches) * ceil_div(sides[0], height * y) * ceil_div(sides[1], width * x)
        waves = ceil_div(blocks, gpu.multiprocessors)
        busy = max(waves * max(y * x, gpu.warp), _LEAST_BUSY_WARPS * gpu.warp)
        each_thread = height * width + _SHARED_LOAD_COST * (height + width)
        return busy * each_thread + _GLOBAL_LOAD_COST * waves * (height * y + width * x)

    key = ("tile", view.stage.name, tuple(per_thread), tuple(threads))
    defaults = draft.remember(key, lambda: min(itertools.product(*choices), key=cost))
    knobs = zip(("rows", "columns", "threads_y", "threads_x"), choices, defaults, strict=True)
    return [draft.choose(f"{view.stage.name}.{knob}", sizes, default) for knob, sizes, default in knobs]


def _tile(draft: Draft, view: View, product: Product, tile: list[int], depths: list[int]) -> None:
    name, (height, width, y_count, x_count) = view.stage.name, tile
    lanes = VECTOR_BYTES // itemsize(view.dtype)
    groups = (product.batches, product.rows, product.columns, product.sums)
    batches, rows, columns, sums = ([dim.name for dim in group] for group in groups)

    def side(loops: list[str], prefix: str, size: int, count: int) -> tuple[str, ...]:
        run = math.gcd(size, lanes)
        return cut(draft, name, loops, prefix, "block", run=size // run, thread=count, lane=run)

    draft.add(Reorder(name, (*batches, *rows, *columns, *sums)))
    row_block, row_run, y, row_lane = row = side(rows, "row", height, y_count)
    column_block, column_run, x, column_lane = column = side(columns, "col", width, x_count)
    terms = size_of(product.sums)
    term_bytes = (height * y_count + width * x_count) * itemsize(view.dtype)
    ideal = gpu_of(draft).shared_bytes * _SHARED_MEMORY_SHARE / term_bytes
    depth = draft.choose_near(f"{name}.depth", fitting(depths, terms), max(ideal, _LEAST_DEPTH))
    serial, step = cut(draft, name, sums, "sum", "serial", step=depth)
    blocks, unrolled = [*batches, row_block, column_block], (step, row_run, column_run, row_lane)
    draft.add(Reorder(name, (*blocks, y, x, serial, *unrolled, column_lane)))
    draft.add(Bind(name, merge(draft, name, blocks, "all.block"), "blockIdx.x"))
    draft.add(Bind(name, y, "threadIdx.y"), Bind(name, x, "threadIdx.x"), CacheWrite(name, x))
    draft.add(*(Unroll(name, loop) for loop in unrolled), Vectorize(name, column_lane))
    double_buffer = terms > depth and draft.choose(f"{name}.double_buffer", [False, True], True)
    for tensor in product.operands:
        read = next(read for read in view.reads if read.tensor == tensor)
        # A shared tile has the terms outermost. An operand that is contiguous along the terms is therefore
        # transposed as it is stored, and padding the rows avoids bank conflicts.
        transposed = any(read.strides.get(loop) == 1 for loop in sums)
        pad = draft.choose(f"{name}.{tensor}.pad", [0, lanes], lanes) if transposed else 0
        dense = math.gcd(
            next((dim.extent for dim in view.dims if read.strides.get(dim.name) == 1), 1),
            _widest(draft, tensor),
        )
        vector = draft.choose(f"{name}.{tensor}.vector", powers_to(dense), dense)
        draft.add(
            CacheRead(
                name, tensor, serial, (step, *row[1:], *column[1:]), "shared", pad, vector, double_buffer
            )
        )


def fitting(sizes: list[int], extent: int) -> list[int]:
    """Return the tile sizes that are less than twice `extent`, or the first size if there are none."""
    return [size for size in sizes if size < 2 * extent] or sizes[:1]


def _widest(draft: Draft, tensor: str) -> int:
    """Return how many elements of the tensor fit in the GPU's widest vector load."""
    source = draft.plans[tensor].stage if tensor in draft.plans else draft.operator.tensors[tensor]
    return VECTOR_BYTES // itemsize(source.dtype)
