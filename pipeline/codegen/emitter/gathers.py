"""Emit gathers, which load each lane of a vector from an offset that is computed at run time.

In a resized image, adjacent outputs read nearly adjacent inputs. One contiguous load, a *window*, then holds
the elements of all the lanes, and a variable shuffle puts them in place. The offsets are data, so the code
only speculates that they are close, and repeats the statement with true gathers if they were not:

    Y[x] = X[Left[x]]    ->    first = min(Left[x] in all lanes)
                               Y[x] = shuffle(X[first : first + 8], Left[x] - first)
                               if any(Left[x] - first >= 8): Y[x] = gather(X, Left[x])
"""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.dtypes import BITS, BOOL, is_float, itemsize
from pipeline.base.expr import Index, Load, loads, variables, walk
from pipeline.base.target import Cpu
from pipeline.codegen.emitter.arithmetic import ALWAYS, constant, constants
from pipeline.codegen.emitter.builder import Value, llvm_type
from pipeline.codegen.emitter.memory import Address, MemoryEmitter
from pipeline.lowering.ir import SERIAL, UNROLL, Buffer, For, Stmt, Store, expressions, statements
from pipeline.lowering.ir.traversal import as_indices, map_blocks

# Each instruction that picks a vector's bytes from 16 bytes: the 32-bit lanes, the feature, the intrinsic.
_BYTE_SHUFFLES = (
    (4, "neon", "llvm.aarch64.neon.tbl1.v16i8"),
    (4, "sse4.2", "llvm.x86.ssse3.pshuf.b.128"),
    (8, "avx2", "llvm.x86.avx2.pshuf.b"),
    (16, "avx512bw", "llvm.x86.avx512.pshuf.b.512"),
)
_SHUFFLED_BYTES = 16
_MOST_WINDOWS = 3
_USUAL_SCALE = 2  # the guess at the source columns for each output column, if the widths vary at run time


@dataclass
class Speculation:
    """The state of one statement whose gathers may be emitted as windows."""

    store: Store
    stored: Buffer
    missed: Value | None = None  # If it uses windows, this points to the flag that an offset lay outside.


def row_of(indices: Sequence[Index], lane: str) -> int:
    """Return the first dimension of an access that depends on the vector loop `lane`."""
    return next((dim for dim, index in enumerate(indices) if lane in variables(index)), len(indices))


def compacted(stmt: Stmt) -> Stmt:
    """Shrink a nest that seldom runs, by making serial each unrolled loop that no index divides."""
    stmt = map_blocks(stmt, lambda block: tuple(map(compacted, block)))
    if not isinstance(stmt, For) or stmt.kind != UNROLL:
        return stmt
    nodes = (node for inner in statements(stmt.body) for expr in expressions(inner) for node in walk(expr))
    terms = (term for node in nodes if isinstance(node, Index) for term, _ in node.terms)
    is_divided = any(affine.division(term) and affine.mentions(term, {stmt.var}) for term in terms)
    return stmt if is_divided else replace(stmt, kind=SERIAL)


class GatherEmitter:
    """Emits gathers for the chip `cpu`, or for a GPU if that is None."""

    def __init__(self, memory: MemoryEmitter, cpu: Cpu | None = None, chip: str = "") -> None:
        self.memory, self.ops, self.builder, self._cpu = memory, memory.ops, memory.builder, cpu
        # AMD's gather instruction is slower than separate loads, except on the chips with AVX-512.
        self._has_instruction = not cpu or cpu.has("avx512f") or (cpu.has("avx2") and "znver" not in chip)
        self.speculation: Speculation | None = None

    def gather(self, place: Address, mask: Value) -> Value:
        """Load the lanes in `mask` from any offsets."""
        offsets, dtype = place.offsets, place.buffer.dtype
        assert offsets
        if looked_up := self._from_small_table(place, offsets):
            return looked_up
        if (self._has_instruction and BITS[dtype] >= 32) or mask != ALWAYS or offsets.known or dtype == BOOL:
            return self.memory.load(place, offsets.width, mask)
        # LLVM would also load each lane alone, but would not share the offsets among several gathers.
        result = Value("poison", dtype, offsets.width)
        for lane in range(offsets.width):
            pointer = self.memory.advance(place.pointer, dtype, self.ops.shuffle(offsets, offsets, [lane]))
            element = self.memory.load(Address(place.buffer, place.base, pointer), 1, ALWAYS)
            result = self._insert(result, element, lane)
        return result

    def _from_small_table(self, place: Address, offsets: Value) -> Value | None:
        """Gather by shuffles from a buffer that fits in a few vectors. Return None for a larger one."""
        ops, buffer = self.ops, place.buffer
        window = self._window(buffer.dtype, offsets.width) if BITS[buffer.dtype] == 32 else 0
        is_static = not any(extent.terms for extent in buffer.extents)
        if not (is_static and place.pointer == place.base and 0 < buffer.size <= _MOST_WINDOWS * window):
            return None
        lanes, result = ops.cast(offsets, "int32"), constant(0, buffer.dtype)
        for start in range(0, buffer.size, window):
            inside = constants([start + lane < buffer.size for lane in range(window)], BOOL)
            table = self.memory.load(self.memory.moved(place, start)._replace(stride=1), window, inside)
            value = self._shuffle_words(table, ops.instruction("and", lanes, window - 1))
            result = ops.select(ops.compare("lt", lanes, start), result, value) if start else value
        return result

    @contextmanager
    def speculating(self, store: Store, stored: Buffer) -> Iterator[Speculation]:
        """Allow windows while the code for `store`, which writes the buffer `stored`, is emitted."""
        lines = self.builder.scopes[-1].lines
        self.speculation = speculation = Speculation(store, stored)
        start = len(lines)
        yield speculation
        if speculation.missed:
            lines.insert(start, f"  store i1 false, {speculation.missed}")
        self.speculation = None

    def count_windows(self, load: Load, place: Address, lane: str, mask: Value) -> int:
        """Return how many windows are likely to hold the lanes of a load, or 0 for a true gather."""
        buffer, offsets, indices = place.buffer, place.offsets, as_indices(load.indices)
        assert offsets
        first = row_of(indices, lane)
        window = self._window(buffer.dtype, offsets.width)
        if not self.speculation or not window or mask != ALWAYS or offsets.known or offsets.dtype != "int32":
            return 0
        # Offsets that come from a table with one dimension, or from arithmetic, usually follow the columns.
        is_smooth = all(len(table.indices) == 1 for table in loads(indices[first]))
        # The pointer must be the start of a row, so the lanes must decide all the indices within the row.
        starts_row = all(affine.partition(index, {lane})[1] == affine.ZERO for index in indices[first:])
        if not first or not is_smooth or not starts_row or any(map(affine.reads_data, indices[first + 1 :])):
            return 0
        channels = math.prod(buffer.shape[first + 1 :])
        is_merged = any(lane in variables(index) for index in indices[first + 1 :])
        pixels = math.ceil((offsets.width - 1) / channels) if is_merged else offsets.width - 1
        stored, column = self.speculation.stored, row_of(self.speculation.store.indices, lane)
        if column == len(stored.shape):
            return 0
        varies = buffer.extents[first].terms or stored.extents[column].terms
        scale = _USUAL_SCALE if varies else buffer.shape[first] / stored.shape[column]
        count = math.ceil((math.ceil(pixels * scale) + 1) * channels / window)
        return count if count <= _MOST_WINDOWS else 0

    def from_windows(self, place: Address, count: int, room: Value) -> Value:
        """Load from `count` adjacent windows, and record a miss if an offset lies outside them.

        The buffer has `room` elements from `place.pointer` on. If the windows need more, that is a miss too.
        """
        ops, offsets, dtype = self.ops, place.offsets, place.buffer.dtype
        assert offsets
        window = self._window(dtype, offsets.width)
        least = self.builder.pure(f"call i32 @llvm.vector.reduce.umin({offsets})", "int32", 1, offsets)
        last = ops.binary("sub", ops.cast(room, "int32"), window * count)
        first = ops.binary("max", ops.binary("min", least, last), 0)
        lanes = ops.binary("sub", offsets, first)
        self._record(ops.any_lane(ops.instruction("icmp uge", lanes, window * count, BOOL)))
        row = place.pointer
        if not room.known or room.known[0] < window * count:
            self._record(too_short := ops.compare("lt", last, 0))
            row = ops.select(too_short, self._spare, row)
        start = Address(place.buffer, place.base, self.memory.advance(row, dtype, first))
        positions = ops.instruction("and", lanes, window - 1)
        result = constant(0, dtype)
        for number in range(count):
            table = self.memory.load(
                self.memory.moved(start, number * window)._replace(stride=1), window, ALWAYS
            )
            value = (self._shuffle_words if BITS[dtype] == 32 else self._shuffle_bytes)(table, positions)
            result = ops.select(ops.compare("lt", lanes, number * window), result, value) if number else value
        return result

    @functools.cached_property
    def _spare(self) -> Value:
        """Memory that the windows can read in place of a row that is too short for them."""
        return self.builder.alloca(f"[{_MOST_WINDOWS * 64} x i8]", 64)

    def _window(self, dtype: str, width: int) -> int:
        """Return how many adjacent elements one variable shuffle can choose from, or 0 if there is none."""
        if BITS[dtype] == 32:
            return width if self._cpu and self._cpu.has("avx2") and width == self._cpu.lanes("int32") else 0
        is_integer = dtype != BOOL and BITS[dtype] < 32 and not is_float(dtype)
        return _SHUFFLED_BYTES // itemsize(dtype) if is_integer and self._byte_shuffle(width) else 0

    def _byte_shuffle(self, width: int) -> str | None:
        """Return the chip's intrinsic that shuffles the bytes of `width` 32-bit lanes, if it has one."""
        found = (
            name
            for lanes, feature, name in _BYTE_SHUFFLES
            if lanes == width and self._cpu and self._cpu.has(feature)
        )
        return next(found, None)

    def _shuffle_bytes(self, table: Value, positions: Value) -> Value:
        """Return `table[positions]` for 16 bytes of narrow integers.

        The shuffle puts each element into a 32-bit lane, since the element is usually widened next.
        """
        ops, size, count = self.ops, itemsize(table.dtype), 4 * positions.width
        # An index with its top bit set gives a zero byte.
        scale, rest = (1, 0x80808000) if size == 1 else (0x0202, 0x80800100)
        indices = ops.binary("add", ops.binary("mul", positions, scale), rest)
        repeated = ops.shuffle(table, table, [n % table.width for n in range(count // size)])
        operands = (self._bitcast(value, "uint8", count) for value in (repeated, indices))
        shuffled = ops.call(self._byte_shuffle(positions.width) or "", *operands)
        return ops.cast(self._bitcast(shuffled, "uint32", positions.width), table.dtype)

    def _bitcast(self, value: Value, dtype: str, width: int) -> Value:
        return self.builder.pure(f"bitcast {value} to {llvm_type(dtype, width)}", dtype, width, value)

    def _record(self, missed: Value) -> None:
        speculation, cache = self.speculation, self.builder.scopes[-1].cache
        assert speculation
        speculation.missed = speculation.missed or self.builder.alloca("i1", 1)
        if ("missed", speculation.missed, missed.text) not in cache:
            cache["missed", speculation.missed, missed.text] = True
            earlier = self.builder.here(f"load i1, {speculation.missed}", BOOL)
            self.builder.do(f"store {self.ops.instruction('or', earlier, missed)}, {speculation.missed}")

    def _shuffle_words(self, table: Value, positions: Value) -> Value:
        """Return `table[positions]`. LLVM recognises this sequence as one instruction."""
        value = Value("poison", table.dtype, table.width)
        for lane in range(table.width):
            position = self.ops.shuffle(positions, positions, [lane])
            element = self.builder.pure(
                f"extractelement {table}, {position}", table.dtype, 1, table, position
            )
            value = self._insert(value, element, lane)
        return value

    def _insert(self, vector: Value, element: Value, lane: int) -> Value:
        text = f"insertelement {vector}, {element}, i32 {lane}"
        return self.builder.pure(text, vector.dtype, vector.width, vector, element)
