"""Emit loads and stores of scalars and vectors. A lane that is masked off touches no memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pipeline.base.dtypes import BOOL, INDEX, itemsize
from pipeline.codegen.emitter.arithmetic import ALWAYS, Arithmetic, constant, constants
from pipeline.codegen.emitter.builder import Value, llvm_type
from pipeline.lowering.ir import Buffer

_WIDEST_STRIDE = 4  # a load with a wider stride is a gather
_LEAST_MASKED_BYTES = 4  # LLVM loads narrower elements under a mask one by one
_BOOL_STORAGE = "uint8"  # LLVM would pack a vector of `i1` into bits
_MOST_HOISTED = 18  # the most loads hoisted out of one loop, since each occupies a register throughout it


class Address(NamedTuple):
    """The addresses of one vector access.

    Lane `n` is `n * stride` elements from `pointer`. If `stride` is None, the access is a gather or scatter,
    and lane `n` is `offsets[n]` elements from `pointer`.
    """

    buffer: Buffer
    base: Value  # the buffer's first element
    pointer: Value
    stride: int | None = 0
    offsets: Value | None = None
    align: int = 0  # the alignment in bytes, or 0 for the element's own
    anchor: Value | None = None  # `pointer` without its constant offset
    displacement: int = 0  # that constant offset, in elements


class MemoryEmitter:
    def __init__(self, ops: Arithmetic) -> None:
        self.ops = ops
        self.builder = ops.builder
        # The number of stores to each buffer so far. A load may be reused until that number changes.
        self._stores: Counter[str] = Counter()
        self._prefetched: set[str] = set()

    def forget(self, names: set[str]) -> None:
        """Stop reusing earlier loads of these buffers, because other code may have written them."""
        self._stores.update(names)

    def advance(self, pointer: Value, dtype: str, offset: Value) -> Value:
        """Emit the address `pointer + offset`, where `offset` counts elements of `dtype`."""
        if offset.known == (0,):
            return pointer
        text = f"getelementptr {llvm_type(dtype)}, {pointer}, {offset}"
        return self.builder.pure(text, pointer.dtype, offset.width, pointer, offset)

    def load(self, place: Address, width: int, mask: Value) -> Value:
        """Load a vector by the cheapest method that its stride allows. A stride of 0 gives a scalar."""
        ops, stride = self.ops, place.stride
        if stride == 0:
            return self._read(
                place._replace(pointer=ops.select(ops.any_lane(mask), place.pointer, place.base)), 1
            )
        if stride == 1:
            return self._read(place, width, mask)
        if stride is not None and mask.known and abs(stride) <= _WIDEST_STRIDE:
            if itemsize(place.buffer.dtype) < _LEAST_MASKED_BYTES:
                return self._read_pattern(place, [lane * stride for lane in range(width)], mask)
            return self._read_strided(place, stride, ops.widen(mask, width))
        pattern = place.offsets.known if place.offsets else None
        if pattern and mask.known and max(pattern) - min(pattern) < _WIDEST_STRIDE * width:
            return self._read_pattern(place, pattern, mask)
        return self._read(self._scattered(place, width), width, mask)

    def transposed(self, vectors: list[Value]) -> list[Value]:
        """Transpose vectors by shuffles, treating each vector as a row.

        The number of vectors, `n`, is a power of two. If the vectors have more than `n` lanes, each `n` by
        `n` square is transposed separately.
        """
        rows, width = list(vectors), vectors[0].width
        for size in (1 << bit for bit in range(len(rows).bit_length() - 1)):
            for top in (row for row in range(len(rows)) if not row & size):
                a, b = rows[top], rows[top + size]
                for row, start in ((top, 0), (top + size, size)):
                    lanes = [start + (width + lane - size if lane & size else lane) for lane in range(width)]
                    rows[row] = self.ops.shuffle(a, b, lanes)
        return rows

    def store(self, place: Address, value: Value, mask: Value) -> None:
        self._stores[place.buffer.name] += 1
        if value.dtype == BOOL:
            value = self.ops.cast(value, _BOOL_STORAGE)
        align = place.align or itemsize(value.dtype)
        if value.width > 1 and place.stride == -1:
            backwards, lanes = range(value.width - 1, -1, -1), self.ops.widen(mask, value.width)
            mask = mask if mask.width == 1 else self.ops.shuffle(lanes, lanes, backwards)
            first = self.moved(place, 1 - value.width)._replace(stride=1)
            self.store(first, self.ops.shuffle(value, value, backwards), mask)
        elif value.width > 1 and place.stride != 1:
            pointers, lanes = self._scattered(place, value.width).pointer, self.ops.widen(mask, value.width)
            align = itemsize(value.dtype)
            self.builder.do(f"call void @llvm.masked.scatter({value}, {_aligned(pointers, align)}, {lanes})")
        elif mask == ALWAYS:
            self.builder.do(f"store {value}, {place.pointer}, align {align}")
        elif mask.width > 1 and mask.known and sum(mask.known) == 1:
            # With AVX-512, LLVM 22 would store a single truncated lane at its width before the truncation.
            lane = mask.known.index(True)
            self.store(self.moved(place, lane), self.ops.shuffle(value, value, [lane]), ALWAYS)
        elif value.width > 1:
            lanes = self.ops.widen(mask, value.width)
            self.builder.do(
                f"call void @llvm.masked.store({value}, {_aligned(place.pointer, align)}, {lanes})"
            )
        else:
            for taken in self.builder.branches(mask):
                if taken:
                    self.store(place, value, ALWAYS)

    def prefetch(self, place: Address, elements: int) -> None:
        """Prefetch the address that lies `elements` ahead. A prefetch is safe even outside the buffer."""
        self.builder.do(
            f"call void @llvm.prefetch({self.moved(place, elements).pointer}, i32 0, i32 3, i32 1)"
        )

    def prefetch_once(self, place: Address) -> None:
        """Prefetch the address, unless an earlier copy of an unrolled statement has already done so."""
        if place.pointer.text not in self._prefetched:
            self._prefetched.add(place.pointer.text)
            self.prefetch(place, 0)

    def moved(self, place: Address, elements: int) -> Address:
        pointer = self.advance(place.pointer, place.buffer.dtype, constant(elements, INDEX))
        return Address(place.buffer, place.base, pointer)

    def _scattered(self, place: Address, width: int) -> Address:
        """Convert the address to a vector of pointers, as LLVM's gather and scatter need."""
        steps = [lane * (place.stride or 0) for lane in range(width)]
        offsets = place.offsets or constants(steps, "int32" if abs(steps[-1]) < 1 << 31 else INDEX)
        return Address(place.buffer, place.base, self.advance(place.pointer, place.buffer.dtype, offsets))

    def _read_strided(self, place: Address, stride: int, mask: Value) -> Value:
        """Load a vector with a small stride as one wider contiguous load and a shuffle."""
        assert mask.known
        width = mask.width
        first = min(0, stride * (width - 1))
        lanes = [lane * stride - first for lane in range(width)]
        wanted = [lane for lane, active in zip(lanes, mask.known, strict=True) if active]
        span = width << (abs(stride) - 1).bit_length()
        # Elements between two wanted ones lie inside the buffer too.
        cover = constants([bool(wanted) and min(wanted) <= lane <= max(wanted) for lane in range(span)], BOOL)
        dense = self._read(self.moved(place, first), span, cover)
        return self.ops.shuffle(dense, dense, lanes)

    def _read_pattern(self, place: Address, offsets: Sequence[int], mask: Value) -> Value:
        """Load lanes from constant offsets by shuffling two plain loads, one from each end of their span."""
        active = self.ops.widen(mask, len(offsets)).known or ()
        wanted = [offset for offset, is_active in zip(offsets, active, strict=True) if is_active]
        if not wanted:
            return constant(0, place.buffer.dtype)
        first, end = min(wanted), max(wanted) + 1
        size = 1 << (end - first).bit_length() - 1
        head, tail = (self._read(self.moved(place, start), size) for start in (first, end - size))
        lanes = (min(max(offset, first), end - 1) for offset in offsets)
        order = [x - first if x < first + size else x - end + 2 * size for x in lanes]
        return self.ops.shuffle(head, tail, order) if size > 1 else head

    def _read(self, place: Address, width: int, mask: Value = ALWAYS) -> Value:
        """Emit one load instruction, hoisted out of the enclosing loops that do not write its buffer."""
        name, dtype, pointer = place.buffer.name, place.buffer.dtype, place.pointer
        if dtype == BOOL:
            stored = place._replace(buffer=replace(place.buffer, dtype=_BOOL_STORAGE))
            return self.ops.cast(self._read(stored, width, mask), BOOL)
        type_, align = llvm_type(dtype, width), place.align or itemsize(dtype)
        if mask == ALWAYS and pointer.width == 1:
            text = f"load {type_}, {pointer}, align {align}"
        else:
            function = "llvm.masked.load" if pointer.width == 1 else "llvm.masked.gather"
            lanes = self.ops.widen(mask, width)
            text = f"call {type_} @{function}({_aligned(pointer, align)}, {lanes}, {type_} zeroinitializer)"
        scopes, depth = self.builder.scopes, self.builder.depth
        version = name, self._stores[name]  # buffers whose lives do not overlap share addresses
        needed = max(pointer.depth, mask.depth)
        outer = depth
        while scopes[outer].is_branch:  # A branch reuses what its condition has loaded.
            outer -= 1
            if (text, version) in scopes[outer].cache:
                return self.builder.placed(text, dtype, width, outer, version)
        while depth > needed and (writes := scopes[depth].writes) is not None and name not in writes:
            depth -= 1
        if depth < self.builder.depth and (text, version) not in scopes[depth].cache:
            scopes[-1].hoisted += 1
            depth = depth if scopes[-1].hoisted <= _MOST_HOISTED else self.builder.depth
        return self.builder.placed(text, dtype, width, depth, version)


def _aligned(pointer: Value, align: int) -> str:
    return f"{pointer.type} align {align} {pointer.text}"
