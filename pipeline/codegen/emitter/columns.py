"""Strided stores of neighbouring columns, held back and turned by shuffles into dense stores of rows.

A tile whose lanes run across the output's rows, as in a channels-first convolution, would otherwise be
scattered one element at a time.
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
    """For one store in unrolled loops, which must not read the buffer that it writes."""

    def __init__(self, memory: MemoryEmitter) -> None:
        self._memory, self._depth = memory, memory.builder.depth
        self._held: dict[tuple[Value | None, Value], dict[int, _Column]] = defaultdict(dict)

    def hold(self, place: Address, value: Value, mask: Value) -> bool:
        """Takes the store, if it is strided and runs whenever the loops do."""
        if abs(place.stride or 0) < 2 or not mask.known or self._memory.builder.depth != self._depth:
            return False
        self._held[place.anchor, mask][place.displacement] = place, value
        return True

    def flush(self) -> None:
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
        turned = memory.transposed([value for _, value in run] + [first] * (size - len(run)))
        used = constants([column < len(run) for column in range(size)], BOOL)
        for lane, active in enumerate(memory.ops.widen(mask, first.width).known or ()):
            if active:
                rows, start = turned[lane % size], lane - lane % size
                row = memory.moved(place, lane * (place.stride or 0))._replace(stride=1)
                memory.store(row, memory.ops.shuffle(rows, rows, range(start, start + size)), used)

    def _interleave(self, run: list[_Column], mask: Value) -> None:
        """Columns that leave no gap between the rows fill whole vectors."""
        memory, ops, (place, first) = self._memory, self._memory.ops, run[0]
        count, width = len(run), first.width
        halves = [value for _, value in run] + [first] * (-count % 2)
        if count > 2:
            halves = [ops.shuffle(a, b, range(2 * width)) for a, b in (halves[:2], halves[2:])]
        active = ops.widen(mask, width).known or ()
        for start in range(0, count * width, width):
            spots = [divmod(start + lane, count) for lane in range(width)]
            value = ops.shuffle(halves[0], halves[1], [column * width + row for row, column in spots])
            used = constants([active[row] for row, _ in spots], BOOL)
            memory.store(memory.moved(place, start)._replace(stride=1), value, used)


def _runs(columns: dict[int, _Column]) -> Iterator[list[_Column]]:
    """Neighbouring columns, at most a vector's worth at a time."""
    for _, group in itertools.groupby(enumerate(sorted(columns)), lambda item: item[1] - item[0]):
        run = [columns[displacement] for _, displacement in group]
        width = run[0][1].width
        yield from (run[start : start + width] for start in range(0, len(run), width))
