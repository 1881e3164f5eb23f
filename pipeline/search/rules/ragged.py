"""The CPU rule for reductions whose length differs between rows, as in a sparse product or an embedding bag.

The loops that select the row stay outside the reduction, and the register tile lies along the other dims:

    parallel for i:                     the rows, which lowering shares among the threads by their entries
        for j0:
            for p in the row's entries:
                unroll, vectorize j:  Y[i, j] += Data[p] * X[Indices[p], j]

If the gathered operand is strided along the vector, as `X[i, Indices[p]]` is, a strip of it is first copied
with the vector's dim last. The loop over those strips is then outermost.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Checked, variables, walk
from pipeline.base.integers import ceil_div
from pipeline.base.target import Cpu
from pipeline.language.bounds import can_fail
from pipeline.language.linear.forms import Linear
from pipeline.lowering.ir.traversal import as_indices
from pipeline.schedule.steps import CacheRead, CacheWrite, Prefetch, Unroll, Vectorize
from pipeline.search.rules.draft import Draft
from pipeline.search.rules.loop_order import LoopOrder, choose_threads, fuse_tasks
from pipeline.search.rules.row_lengths import Rows, find_rows
from pipeline.search.rules.view import Dim, Read

_GATHER_COST = 1.25  # for each lane, in contiguous loads
_COPY_COST = 0.5  # of transposing one element, in contiguous loads
_ACCUMULATORS = 8  # enough independent additions to hide their latency
_STRIP_SHARE = 1 / 2  # of L2, for a packed strip
_PREFETCH_DISTANCES = (0, 4, 8, 16)  # in entries
_CACHED_TABLE = 8  # By default, a table of up to this many times L2 is not prefetched.
_LEAST_UNROLLED_STEPS = 6  # in a typical row
_MOST_UNROLLED = 64  # updates in the innermost loop


def tile_ragged(draft: Draft) -> None:
    """Schedule for a CPU each reduction whose length varies by row, such as a sparse matrix product."""
    for name in draft.unscheduled():
        if rows := find_rows(draft, name):
            assert draft.target.cpu
            _Tiler(LoopOrder(draft, name), rows, draft.target.cpu).add_steps()


def _stride(read: Read, dim: Dim) -> int | None:
    """Return an operand's stride in elements along the loop `dim`, or None if it is not constant.

    `Data[Start[i] + p]` has stride 1 along `p`: its bounds check is ignored, since lowering removes that.
    """
    last = as_indices(read.load.indices)[-1:]
    if (stride := read.strides.get(dim.name, 0)) is not None or dim.name in variables(
        replace(read.load, indices=read.load.indices[:-1])
    ):
        return stride
    check = next((node for index in last for node in walk(index) if isinstance(node, Checked)), None)
    parts = Linear.of(check.a).weights if check and dim.reduces else {}
    return 1 if [x for x in parts if dim.name in variables(x)] == [affine.variable(dim.name)] else None


class _Tiler:
    def __init__(self, layout: LoopOrder, rows: Rows, cpu: Cpu) -> None:
        self.layout, self.rows, self.cpu = layout, rows, cpu
        self.draft, self.name, self.view = layout.draft, layout.name, layout.view
        self.lanes = cpu.lanes(self.view.dtype)
        self.terms = math.prod(map(self._length, layout.dims))
        self.free = [dim for dim in layout.spatial if dim.name not in rows.dims]

    def _length(self, dim: Dim) -> float:
        return self.rows.lengths.get(dim.name, dim.extent)

    def _can_pack(self, read: Read, vector: Dim) -> bool:
        """Return whether a gathered operand that is strided along `vector` can be packed once for all rows.

        An example is `X[i, Indices[p]]` with vectors along `i`.
        """
        direct = [index for index in read.load.indices if not can_fail(index)]
        used = {name for index in direct for name in variables(index)}
        is_gathered = len(direct) < len(read.load.indices)
        alone = sum(other.tensor == read.tensor for other in self.view.reads) == 1
        strided = read.strides.get(vector.name) not in (None, 1) and not vector.reduces
        return is_gathered and alone and strided and used <= {dim.name for dim in self.free}

    def _read_cost(self, read: Read, vector: Dim, packed: bool) -> float:
        """Return the cost of loading one vector of an operand, where a contiguous vector load costs 1.

        If the operand is `packed`, the cost includes a share of the packing.
        """
        if packed:
            return 1 + _COPY_COST * self.lanes * read.nbytes / itemsize(read.load.dtype) / self.terms
        return 1 if _stride(read, vector) in (0, 1) else _GATHER_COST * self.lanes

    def _packs(self, vector: Dim) -> list[Read]:
        candidates = (read for read in self.view.reads if self._can_pack(read, vector))
        return [x for x in candidates if self._read_cost(x, vector, True) < self._read_cost(x, vector, False)]

    def _choose_vector(self) -> Dim | None:
        """Choose the loop to vectorise, by default the cheapest per element, or None for scalar code."""

        def cost(dim: Dim | None) -> float:
            if dim is None:
                return len(self.view.reads) + self.view.cost
            packs, length = self._packs(dim), self._length(dim)
            loads = sum(self._read_cost(read, dim, read in packs) for read in self.view.reads)
            # Lanes along the reduction are summed once for each result, which takes about a step a lane.
            terms = math.prod(map(self._length, self.layout.reducing))
            across = self.lanes / terms if dim.reduces else 0
            return (loads + self.view.cost) * ceil_div(math.ceil(length), self.lanes) / length + across

        last = [dim for dim in self.layout.reducing[-1:] if dim.name not in self.rows.dims]
        options: dict[str, Dim | None] = {dim.name: dim for dim in (*self.free[::-1], *last)} | {"-": None}
        best = min(options, key=lambda name: cost(options[name]))
        near = [name for name in options if cost(options[name]) <= 3 * cost(options[best])]
        return options[self.draft.choose(f"{self.name}.vector", near, best)]

    def _choose_counts(self, vector: Dim | None, packs: Sequence[Read], threads: int) -> dict[Dim, int]:
        """Choose the register tile, and return its number of accumulators along each spatial loop.

        `vector` is the vectorised loop, and `packs` are the operands that will be packed.
        """
        counts: dict[Dim, int] = {}
        along = vector if vector and not vector.reduces else None
        others = [dim for dim in self.free if dim != vector][-1 if along else -2 :]
        most = self.cpu.registers * 3 // 4
        for dim in others:
            room = most // (2 if along else 1) // math.prod(counts.values())
            sizes = [size for size in (1, 2, 3, 4, 6, 8) if size <= min(dim.extent, room)]
            ideal: float = 4 if along or not counts else 2
            counts[dim] = self.draft.choose_near(f"{self.name}.{dim.name}.rows", sizes, ideal)
        if along:
            vectors, used = ceil_div(along.extent, self.lanes), math.prod(counts.values())
            sizes = sorted({ceil_div(vectors, ceil_div(vectors, n)) for n in range(1, most // used + 1)})
            ideal = min(vectors, _ACCUMULATORS / used)
            if packs:  # A strip should stay in L2, and each thread should get strips of its own.
                strip_bytes = (
                    sum(read.nbytes for read in packs) / math.prod(x.extent for x in self.free) * self.lanes
                )
                fitting = max(self.cpu.l2_bytes * _STRIP_SHARE / strip_bytes, ideal / 2)
                ideal = min(ideal, fitting, max(vectors / threads, ideal / 2))
            counts[along] = self.draft.choose_near(f"{self.name}.{along.name}.vectors", sizes, ideal)
        return counts

    def add_steps(self) -> None:
        layout, draft, name = self.layout, self.draft, self.name
        work = self.terms * (self.view.cost + len(self.view.reads)) / self.lanes
        threads = choose_threads(draft, name, work) if layout.spatial else 1
        vector = self._choose_vector()
        packs = self._packs(vector) if vector else []
        counts = self._choose_counts(vector, packs, threads)
        rows = [dim for dim in layout.spatial if dim.name in self.rows.dims]
        # If the vectors run down the result's columns, several rows are stored together, transposed.
        batch = rows[-1:] if vector in self.free and rows and rows[-1] == layout.spatial[-1] else []
        for dim in rows:
            sizes = [size for size in (1, 4, self.lanes) if size <= dim.extent] if dim in batch else [1]
            layout.cut(dim, draft.choose(f"{name}.{dim.name}.batch", sorted(set(sizes)), max(sizes)))
        for dim in self.free:
            layout.cut(dim, counts.get(dim, 1) * (self.lanes if dim == vector else 1))
        reduction, unrolled, partial = self._split_reduction(vector, math.prod(counts.values()))
        tile = layout.loops([dim for dim in self.free if dim != vector], 1)
        lanes = layout.loops([vector], 3 if vector.reduces else 1) if vector else []

        strips = [dim for dim in self.free if any(dim.name in read.strides for read in packs)]
        first = layout.loops(strips, 0)
        outer = [*layout.loops(rows, 0), *layout.loops([x for x in self.free if x not in strips], 0)]
        inner = [*layout.loops(batch, 1), *reduction, *tile, *lanes]
        strip_count = math.prod(
            ceil_div(x.extent, counts.get(x, 1) * (self.lanes if x == vector else 1)) for x in strips
        )
        by_strips = threads > 1 and bool(first) and self._threads_take_strips(strip_count, threads)
        if by_strips:
            first = layout.arrange(first, [*outer, *inner], True)
        else:
            # One loop over many rows is shared by entries. Fused loops can be shared only by their number.
            tasks = outer[:1] if rows and rows[0].extent >= 8 * threads else outer
            layout.arrange([], [*first, *outer, *inner], False)
            outer = [*fuse_tasks(draft, name, tasks, "rows.task", threads > 1), *outer[len(tasks) :]]
        draft.add(CacheWrite(name, [None, *first, *outer][-1], tuple(partial)))
        draft.add(*(CacheRead(name, read.tensor, [None, *first][-1], tuple(lanes)) for read in packs))
        draft.add(*(Unroll(name, loop) for loop in (*layout.loops(batch, 1), *unrolled, *tile)))
        draft.add(*(Vectorize(name, loop) for loop in lanes))
        if vector and not vector.reduces:
            self._prefetch_rows(vector)

    def _prefetch_rows(self, vector: Dim) -> None:
        """Declare a knob that prefetches a large table's rows a few iterations before they are gathered."""
        gathered = (x for x in self.view.reads if can_fail(x.load) and x.strides.get(vector.name) == 1)
        table = max(gathered, key=lambda read: read.nbytes, default=None)
        if table and table.nbytes > self.cpu.l2_bytes and table.tensor in table.sources:
            likely = _PREFETCH_DISTANCES[-1] if table.nbytes > _CACHED_TABLE * self.cpu.l2_bytes else 0
            if distance := self.draft.choose(f"{self.name}.prefetch", _PREFETCH_DISTANCES, likely):
                self.draft.add(Prefetch(self.name, table.tensor, distance))

    def _threads_take_strips(self, strips: int, threads: int) -> bool:
        """Choose whether the threads divide the packed strips (True) or the rows within each strip."""
        is_even = strips % threads == 0 or strips >= 4 * threads
        return (
            self.draft.choose(f"{self.name}.tasks", ["strips", "rows"], "strips" if is_even else "rows")
            == "strips"
        )

    def _split_reduction(self, vector: Dim | None, updates: int) -> tuple[list[str], list[str], list[str]]:
        """Split the reduction loops for unrolling, in a register tile of `updates` accumulators.

        Return (all the reduction loops, those to unroll, those whose iterations get separate accumulators).
        """
        layout, partial = self.layout, False
        for dim in layout.reducing:
            lanes = self.lanes if dim == vector else 1
            steps = ceil_div(dim.extent, lanes)
            factor = 1
            if dim == layout.reducing[-1] and dim.name not in self.rows.dims:
                if dim.name in self.rows.lengths:
                    ideal = min(_ACCUMULATORS / 2 / updates, self._length(dim) / lanes / 4)
                    # In a short row, unrolling mostly adds mispredicted branches for the remainder.
                    most = min(_ACCUMULATORS / updates, self._length(dim) / lanes / _LEAST_UNROLLED_STEPS)
                    sizes = [size for size in (1, 2, 4) if size == 1 or size <= most]
                    partial = True
                else:
                    sizes = [
                        n
                        for n in range(1, steps + 1)[:_MOST_UNROLLED]
                        if n == 1 or (steps % n == 0 and n * updates <= _MOST_UNROLLED)
                    ]
                    ideal = 4
                factor = self.draft.choose_near(f"{self.name}.unroll", sizes, ideal)
            layout.cut(dim, 1, factor, lanes)
        unrolled = layout.loops(layout.reducing, 2)
        return [*layout.loops(layout.reducing, 0), *unrolled], unrolled, unrolled if partial else []
