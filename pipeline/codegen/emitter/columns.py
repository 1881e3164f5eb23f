"""Combine strided vector stores to adjacent columns into contiguous stores of rows.

In a channels-first convolution the vector lanes run across the rows of the output, so each store would be a
scatter of single elements. Instead, the stores of an unrolled tile are deferred, transposed by shuffles, and
stored one row at a time. This is instruction selection: it needs the constant offsets and lane masks that are
known only once the loops are unrolled.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from pipeline.base.dtypes import BOOL
from pipeline.codegen.emitter.arithmetic import constants
from pipeline.codegen.emitter.builder import Value
from pipeline.codegen.emitter.memory import Address, MemoryEmitter
from pipeline.lowering.nest.packing import MOST_INTERLEAVED

_Column = tuple[Address, Value]


class Columns:
    """Collects the strided vector stores of an unrolled `Store`, to emit them later as contiguous stores.

    The `Store` must not read its own buffer.
    """

    def __init__(self, memory: MemoryEmitter) -> None:
        self._memory, self._depth = memory, memory.builder.depth
        self._held: dict[tuple[Value | None, Value], dict[int, _Column]] = defaultdict(dict)

    def hold(self, place: Address, value: Value, mask: Value) -> bool:
        """Defer a vector store if it is strided and its mask is constant. Return whether it was deferred."""
        if abs(place.stride or 0) < 2 or not mask.known or self._memory.builder.depth != self._depth:
            return False
        self._held[place.anchor, mask][place.displacement] = place, value
        return True

    def flush(self) -> None:
        """Emit all the deferred stores."""
        for (_, mask), columns in self._held.items():
            for run in _runs(columns):
                self._store(run, mask)

    def _store(self, run: list[_Column], mask: Value) -> None:
        memory, (place, first) = self._memory, run[0]
        if len(run) == 1:
            memory.store(place, first, mask)
            return
        if place.stride == len(run) <= MOST_INTERLEAVED:
            self._interleave(run, mask)
            return
        size = 1 << (len(run) - 1).bit_length()
        transposed = memory.transposed([value for _, value in run] + [first] * (size - len(run)))
        used = constants([column < len(run) for column in range(size)], BOOL)
        for lane, active in enumerate(memory.ops.widen(mask, first.width).known or ()):
            if active:
                rows, start = transposed[lane % size], lane - lane % size
                row = memory.moved(place, lane * (place.stride or 0))._replace(stride=1)
                memory.store(row, memory.ops.shuffle(rows, rows, range(start, start + size)), used)

    def _interleave(self, run: list[_Column], mask: Value) -> None:
        """Store strided vectors that together leave no gaps, by interleaving them into dense vectors.

        Two vectors of stride 2 are stored as `a0 b0 a1 b1 ...`.
        """
        memory, ops, (place, first) = self._memory, self._memory.ops, run[0]
        count, width = len(run), first.width
        halves = [value for _, value in run] + [first] * (-count % 2)
        if count > 2:
            halves = [ops.shuffle(a, b, range(2 * width)) for a, b in (halves[:2], halves[2:])]
        active = ops.widen(mask, width).known or ()
        for start in range(0, count * width, width):
            positions = [divmod(start + lane, count) for lane in range(width)]
            value = ops.shuffle(halves[0], halves[1], [column * width + row for row, column in positions])
            used = constants([active[row] for row, _ in positions], BOOL)
            memory.store(memory.moved(place, start)._replace(stride=1), value, used)


def _runs(columns: dict[int, _Column]) -> Iterator[list[_Column]]:
    """Group deferred stores, keyed by element offset, into runs of consecutive offsets.

    No run has more stores than a vector has lanes.
    """
    for _, group in itertools.groupby(enumerate(sorted(columns)), lambda item: item[1] - item[0]):
        run = [columns[displacement] for _, displacement in group]
        width = run[0][1].width
        yield from (run[start : start + width] for start in range(0, len(run), width))
