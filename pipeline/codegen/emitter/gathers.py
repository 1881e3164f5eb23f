"""Emit gathers, which load each lane of a vector from an offset that is computed at run time.

In a resized image, adjacent outputs read nearly adjacent inputs. One contiguous load, a *window*, then holds
the elements of all the lanes, and a variable shuffle puts them in place. The offsets are data, so the code
only speculates that they are close, and repeats the statement with true gathers if they were not:

    Y[x] = X[Left[x]]    ->    first = min(Left[x] in all lanes)
                               Y[x] = shuffle(X[first : first + 8], Left[x] - first)
                               if any(Left[x] - first >= 8): Y[x] = gather(X, Left[x])

In the same way, the adjacent taps `X[Left[x]]` and `X[Left[x] + 1]` share one scalar load for each lane.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.dtypes import BITS, BOOL, is_float, itemsize
from pipeline.base.expr import Binary, Cast, Const, Expr, Index, Load, loads, operands, variables, walk
from pipeline.base.target import Cpu
from pipeline.codegen.emitter.arithmetic import ALWAYS, constant, constants
from pipeline.codegen.emitter.builder import Value, llvm_type
from pipeline.codegen.emitter.memory import Address, MemoryEmitter
from pipeline.lowering.ir import SERIAL, UNROLL, Buffer, For, Stmt, Store, expressions, statements
from pipeline.lowering.ir.traversal import as_indices, map_blocks

# The instructions that pick a narrow element for each 32-bit lane, best first. Each has the lanes, the
# feature, the bytes that it picks from, the bytes of the units that it moves, and the intrinsic.
_SHUFFLES = (
    (16, "avx512bw", 64, 2, "llvm.x86.avx512.permvar.hi.512"),
    (16, "avx512vbmi", 64, 1, "llvm.x86.avx512.permvar.qi.512"),
    (16, "avx512bw", 16, 1, "llvm.x86.avx512.pshuf.b.512"),
    (8, "avx2", 16, 1, "llvm.x86.avx2.pshuf.b"),
    (4, "sse4.2", 16, 1, "llvm.x86.ssse3.pshuf.b.128"),
    (4, "neon", 16, 1, "llvm.aarch64.neon.tbl1.v16i8"),
)
_MOST_WINDOWS = {4: 3, 8: 3, 16: 8}  # by the number of lanes. With more windows, a gather is faster.
WORD_BYTES = 4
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


def _addend(index: Expr) -> int:
    """Return the constant that an index adds to the data that it reads, such as 1 for `min(L[x] + 1, 9)`."""
    match index:
        case Binary("add" | "sub" as op, a, Const(int(value)) | Cast(Const(int(value)))):
            return _addend(a) + (value if op == "add" else -value)
        case Load():
            return 0
    inner = next((_addend(operand) for operand in operands(index) if loads(operand)), 0)
    return inner + (index.offset if isinstance(index, Index) else 0)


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
        return self._each_lane(place, dtype)

    def _each_lane(self, place: Address, unit: str) -> Value:
        """Gather by scalar loads, from offsets that count elements of the type `unit`.

        LLVM would do the same, but would not share the offsets among several gathers.
        """
        offsets = place.offsets
        assert offsets
        result = Value("poison", place.buffer.dtype, offsets.width)
        for lane in range(offsets.width):
            pointer = self.memory.advance(place.pointer, unit, self.ops.shuffle(offsets, offsets, [lane]))
            element = self.memory.load(place._replace(pointer=pointer, stride=0, offsets=None), 1, ALWAYS)
            result = self._insert(result, element, lane)
        return result

    def _from_small_table(self, place: Address, offsets: Value) -> Value | None:
        """Gather by shuffles from a buffer that fits in a few vectors. Return None for a larger one."""
        ops, buffer = self.ops, place.buffer
        window = self._window(buffer.dtype, offsets.width) if BITS[buffer.dtype] == 32 else 0
        lane_type, most, shuffle = "int32", _MOST_WINDOWS.get(offsets.width, 0), self._shuffle_words
        if (
            buffer.dtype in ("uint8", "int8")
            and offsets.width == 64
            and self._cpu
            and self._cpu.has("avx512vbmi")
        ):
            window, lane_type, most = 64, "uint8", 4  # A byte indexes the table.
            shuffle = functools.partial(ops.call, "llvm.x86.avx512.permvar.qi.512")
        is_static = not any(extent.terms for extent in buffer.extents)
        if not (is_static and place.pointer == place.base and 0 < buffer.size <= most * window):
            return None
        lanes, result = ops.cast(offsets, lane_type), constant(0, buffer.dtype)
        for start in range(0, buffer.size, window):
            inside = constants([start + lane < buffer.size for lane in range(window)], BOOL)
            table = self.memory.load(self.memory.moved(place, start)._replace(stride=1), window, inside)
            value = shuffle(table, ops.instruction("and", lanes, window - 1))
            result = ops.select(ops.compare("lt", lanes, start), result, value) if start else value
        return result

    def left_neighbour(self, load: Load, buffer: Buffer) -> Load | None:
        """If the store likely reads `load` as one of two adjacent elements, return the first of the two."""
        if not self.speculation or BITS[buffer.dtype] != 32 or not 1 < buffer.size < 1 << 31:
            return None
        same_row = {
            _addend(other.indices[-1]): other
            for other in loads(self.speculation.store.value)
            if (other.tensor, other.indices[:-1]) == (load.tensor, load.indices[:-1])
            and set(loads(other.indices[-1])) == set(loads(load.indices[-1]))
        }
        own = _addend(load.indices[-1])
        left = own - (own - min(same_row, default=own)) % 2
        return same_row[left] if loads(load.indices[-1]) and {left, left + 1} <= same_row.keys() else None

    def from_pairs(self, place: Address, left: Value, room: Value, wanted: Value) -> Value:
        """Load from the pairs of elements at the offsets `left`. A `wanted` lane outside its pair is a miss.

        `place.pointer` is the start of `room` elements, which must be at least two.
        """
        ops, offsets, dtype = self.ops, place.offsets, place.buffer.dtype
        assert offsets
        starts = ops.call("llvm.umin", left, ops.binary("sub", ops.cast(room, "int32"), 2))
        side, width = ops.binary("sub", offsets, starts), offsets.width
        self._record(ops.any_lane(ops.both(wanted, ops.instruction("icmp uge", side, 2, BOOL))))
        wide = place._replace(buffer=replace(place.buffer, dtype="uint64"), offsets=starts, align=4)
        pairs = self._bitcast(self._each_lane(wide, dtype), dtype, 2 * width)
        first, second = (ops.shuffle(pairs, pairs, range(at, 2 * width, 2)) for at in (0, 1))
        return ops.select(ops.compare("eq", side, 0), first, second)

    def reads_pixels(self, load: Load, buffer: Buffer, lane: str) -> bool:
        """Return whether the gather reads one 8-bit channel of an image whose pixels fit in 32 bits."""
        is_byte = buffer.dtype in ("uint8", "int8") and buffer.size < 1 << 31
        has_channels = len(buffer.shape) > 1 and 1 < buffer.shape[-1] <= WORD_BYTES
        return bool(self._cpu) and is_byte and has_channels and lane not in variables(load.indices[-1])

    def from_pixels(self, start: Address, pixels: Value, channel: Value, size: Value) -> Value:
        """Load the bytes at the offsets `pixels + channel` from a buffer of `size` bytes, at least a word.

        The gather loads a word for each pixel, so the loads of the other channels can reuse it.
        """
        ops = self.ops
        words = ops.binary("min", pixels, ops.binary("sub", size, WORD_BYTES))
        shifts = ops.binary("mul", ops.binary("add", ops.binary("sub", pixels, words), channel), 8)
        as_words = replace(start.buffer, dtype="uint32")
        loaded = self._each_lane(start._replace(buffer=as_words, offsets=words, align=1), "uint8")
        return ops.cast(ops.instruction("lshr", loaded, shifts), start.buffer.dtype)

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
        fits_int32 = math.prod(buffer.shape[first:]) < 1 << 31
        if not first or not is_smooth or not fits_int32 or any(map(affine.reads_data, indices[first + 1 :])):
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
        return count if count <= _MOST_WINDOWS.get(offsets.width, 0) else 0

    def from_windows(self, place: Address, count: int, room: Value) -> Value:
        """Load from `count` adjacent windows, and record a miss if an offset lies outside them.

        `place.pointer` is the start of a row of `room` elements. If the windows need more, that is a miss.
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
        shuffle = self._shuffle_words if BITS[dtype] == 32 else self._shuffle_narrow
        result = constant(0, dtype)
        for number in range(count):
            table = self.memory.load(
                self.memory.moved(start, number * window)._replace(stride=1), window, ALWAYS
            )
            value = shuffle(table, positions)
            result = ops.select(ops.compare("lt", lanes, number * window), result, value) if number else value
        return ops.cast(result, dtype)

    @functools.cached_property
    def _spare(self) -> Value:
        """Memory that the windows can read in place of a row that is too short for them."""
        return self.builder.alloca(f"[{max(_MOST_WINDOWS.values()) * 64} x i8]", 64)

    def _window(self, dtype: str, width: int) -> int:
        """Return how many adjacent elements one variable shuffle can choose from, or 0 if there is none."""
        if BITS[dtype] == 32:
            return width if self._cpu and self._cpu.has("avx2") and width == self._cpu.lanes("int32") else 0
        shuffle = self._narrow_shuffle(dtype, width)
        return shuffle[0] // itemsize(dtype) if shuffle else 0

    def _narrow_shuffle(self, dtype: str, width: int) -> tuple[int, int, str] | None:
        """Return the last three fields of the entry of `_SHUFFLES` for 8-bit or 16-bit integers, if any."""
        if not self._cpu or dtype == BOOL or BITS[dtype] > 16 or is_float(dtype):
            return None
        found = (x for x in _SHUFFLES if x[0] == width and self._cpu.has(x[1]) and x[3] <= itemsize(dtype))
        return next((x[2:] for x in found), None)

    def _shuffle_narrow(self, table: Value, positions: Value) -> Value:
        """Return `table[positions]` for a window of narrow integers, in the low bits of 32-bit lanes."""
        ops, size, nbytes = self.ops, itemsize(table.dtype), 4 * positions.width
        shuffle = self._narrow_shuffle(table.dtype, positions.width)
        assert shuffle
        window_bytes, unit, intrinsic = shuffle
        if window_bytes == 16:  # An index with its top bit set gives a zero byte.
            scale, rest = (1, 0x80808000) if size == 1 else (0x0202, 0x80800100)
            positions = ops.binary("add", ops.binary("mul", positions, scale), rest)
            table = ops.shuffle(table, table, [n % table.width for n in range(nbytes // size)])
        operands = (self._bitcast(value, f"uint{8 * unit}", nbytes // unit) for value in (table, positions))
        return self._bitcast(ops.call(intrinsic, *operands), "uint32", positions.width)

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
