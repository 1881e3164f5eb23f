"""The GPU rule for stages that reuse their operands as a matrix product does.

The spatial loops fall into rows, columns and batches by which operands they move, and each kind is fused into
one, as the reduction loops are. So a convolution becomes a product whose image tile is gathered on the fly:

    for block, thread y, thread x:                  # the accumulators
        for sum.turn:                               # both operands' tiles, in shared memory
            for sum.step, row.run, col.run, row.lane, col.lane: ...

A thread's rows and columns are runs of one vector each, interleaved with its neighbours', so that a warp's
wide loads from shared memory fall on different banks.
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

_LEAST_SIDE = 3
_MOST_THREADS = 256  # of a block, by default


@dataclass(frozen=True)
class Product:
    batches: tuple[Dim, ...]
    rows: tuple[Dim, ...]
    columns: tuple[Dim, ...]
    sums: tuple[Dim, ...]
    operands: tuple[str, ...]  # the tensors that are worth a shared tile


def as_product(view: View) -> Product | None:
    """The columns move the operands that the last axis moves, and the rows none of those."""
    sums = tuple(dim for dim in view.dims if dim.reduces)
    spatial = [dim for dim in view.dims if not dim.reduces]
    reads = [read for read in view.reads if any(dim.name in read.strides for dim in sums)]
    moved = {dim: {place for place, read in enumerate(reads) if dim.name in read.strides} for dim in spatial}
    # The phase of a stride decides which terms exist. As a batch it is the same for all of a block.
    phases = {split.into[1] for split in view.splits} & view.guarded
    moved |= {dim: set() for dim in spatial if dim.name in phases}
    last = next((moved[dim] for dim in reversed(spatial) if moved[dim]), set())
    columns = tuple(dim for dim in spatial if moved[dim] and moved[dim] == last)
    rows = tuple(dim for dim in spatial if moved[dim] and moved[dim].isdisjoint(last))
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
    """The lists are the choices, along each side, of a thread's accumulators and a block's threads, and of
    the terms that a shared tile holds.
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
    """A thread's rows and columns, then the block's threads along each."""
    gpu, sides = gpu_of(draft), (size_of(product.rows), size_of(product.columns))
    choices = [_fitting(sizes, side) for sizes in (per_thread, threads) for side in sides]

    def slowness(tile: tuple[int, ...]) -> float:
        """One multiprocessor's multiplications, and its loads from shared and global memory at their cost."""
        height, width, y, x = tile
        words = height * width * itemsize(view.dtype) / 4
        if words > gpu.registers_per_thread / 3 or y * x > min(_MOST_THREADS, gpu.threads_per_block):
            return math.inf
        blocks = size_of(product.batches) * ceil_div(sides[0], height * y) * ceil_div(sides[1], width * x)
        turns = ceil_div(blocks, gpu.multiprocessors)
        busy = max(turns * max(y * x, gpu.warp), 4 * gpu.warp)
        return busy * (height * width + 4 * (height + width)) + 16 * turns * (height * y + width * x)

    key = ("tile", view.stage.name, *per_thread, 0, *threads)
    defaults = draft.remember(key, lambda: min(itertools.product(*choices), key=slowness))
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
    ideal = gpu_of(draft).shared_bytes / 8 / ((height * y_count + width * x_count) * itemsize(view.dtype))
    depth = draft.choose_near(f"{name}.depth", _fitting(depths, terms), max(ideal, 8))
    turn, step = cut(draft, name, sums, "sum", "turn", step=depth)
    blocks, unrolled = [*batches, row_block, column_block], (step, row_run, column_run, row_lane)
    draft.add(Reorder(name, (*blocks, y, x, turn, *unrolled, column_lane)))
    draft.add(Bind(name, merge(draft, name, blocks, "all.block"), "blockIdx.x"))
    draft.add(Bind(name, y, "threadIdx.y"), Bind(name, x, "threadIdx.x"), CacheWrite(name, x))
    draft.add(*(Unroll(name, loop) for loop in unrolled), Vectorize(name, column_lane))
    doubled = terms > depth and draft.choose(f"{name}.double_buffer", [False, True], True)
    for tensor in product.operands:
        read = next(read for read in view.reads if read.tensor == tensor)
        # A tile has the terms outermost, so one that is fetched along them is written down its columns.
        turned = any(read.strides.get(loop) == 1 for loop in sums)
        pad = draft.choose(f"{name}.{tensor}.pad", [0, lanes], lanes) if turned else 0
        dense = math.gcd(
            next((dim.extent for dim in view.dims if read.strides.get(dim.name) == 1), 1),
            _widest(draft, tensor),
        )
        vector = draft.choose(f"{name}.{tensor}.vector", powers_to(dense), dense)
        draft.add(
            CacheRead(name, tensor, turn, (step, *row[1:], *column[1:]), "shared", pad, vector, doubled)
        )


def _fitting(sizes: list[int], extent: int) -> list[int]:
    return [size for size in sizes if size < 2 * extent] or sizes[:1]


def _widest(draft: Draft, tensor: str) -> int:
    source = draft.plans[tensor].stage if tensor in draft.plans else draft.operator.tensors[tensor]
    return VECTOR_BYTES // itemsize(source.dtype)
