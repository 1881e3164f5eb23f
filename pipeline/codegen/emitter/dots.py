"""Add to each lane of a total the products of the four bytes in that lane of two words.

x86 multiplies an unsigned operand by a signed one, and AArch64 two that are alike. Flipping each byte's top
bit changes an operand's sign, and adds to the byte what that bit alone is then worth. The *excess* that this
puts in the total depends on the other operand alone, so the rows of a tile share it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pipeline.base.target import Cpu
from pipeline.codegen.emitter.arithmetic import ALWAYS, constant
from pipeline.codegen.emitter.builder import Value
from pipeline.codegen.emitter.memory import Address, MemoryEmitter

_TOP_BITS = 0x80808080
_MULTIPLY_PAIRS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


class Words(NamedTuple):
    value: Value  # as int32; zero in the lanes that are masked off
    signed: bool  # its bytes


class Dots:
    def __init__(self, memory: MemoryEmitter, cpu: Cpu) -> None:
        self._memory, self._ops, self._builder, self._cpu = memory, memory.ops, memory.builder, cpu
        self._outside = -1  # the depth round the loop that is `settling`
        self._excesses: dict[Words, Value] = {}  # where each is summed
        self._owed: list[tuple[Address, Words]] = []

    @contextmanager
    def settling(self) -> Iterator[None]:
        """Round a loop that holds only a dot: takes the excesses off once, after it."""
        self._outside, self._excesses, self._owed = self._builder.depth, {}, []
        yield
        for place, words in self._owed:
            excess = self._excess(words)
            total = self._memory.load(place, excess.width, ALWAYS)
            self._memory.store(place, self._ops.binary("sub", total, excess), ALWAYS)
        self._outside = -1

    def add(self, place: Address, total: Value, a: Words, b: Words) -> Value:
        ops, cpu, width = self._ops, self._cpu, total.width
        a, b = sorted((a, b), key=lambda words: words.value.width)
        stays = (
            place.buffer.scope == "register" and place.stride == 1 and place.pointer.depth <= self._outside
        )
        later = stays and self._builder.depth == self._outside + 1 and b.value.width > 1
        a, b = (Words(ops.widen(value, width), signed) for value, signed in (a, b))
        vnni = (cpu.has("avx512vnni") and cpu.has("avx512vl")) or (cpu.has("avxvnni") and width <= 8)
        if not (vnni or cpu.has("dotprod")):
            return ops.binary("add", total, ops.binary("add", self._pairs(a, b, 0), self._pairs(a, b, 1)))
        if (a.signed == b.signed) != vnni:
            return self._dot(total, a, b)
        bits = Words(ops.widen(constant(_TOP_BITS, "int32"), width), not a.signed)
        if later:
            self._owe(place, bits, b)
        else:
            total = ops.binary("sub", total, self._dot(ops.widen(constant(0, "int32"), width), bits, b))
        return self._dot(total, Words(ops.instruction("xor", a.value, bits.value), bits.signed), b)

    def _owe(self, place: Address, bits: Words, words: Words) -> None:
        builder, type_ = self._builder, words.value.type
        if words not in self._excesses:
            slot = self._excesses[words] = builder.alloca(type_, 4 * words.value.width)
            builder.do(f"store {type_} zeroinitializer, {slot}", self._outside)
            builder.do(f"store {self._dot(self._excess(words), bits, words)}, {slot}")
        self._owed.append((place, words))

    def _excess(self, words: Words) -> Value:
        return self._builder.here(
            f"load {words.value.type}, {self._excesses[words]}", "int32", words.value.width
        )

    def _dot(self, total: Value, a: Words, b: Words) -> Value:
        function = f"llvm.x86.avx512.vpdpbusd.{32 * total.width}"
        if a.signed == b.signed:
            function = f"llvm.aarch64.neon.{'s' if a.signed else 'u'}dot"
        x, y = (self._as(words.value, 8) for words in sorted((a, b), key=lambda words: words.signed))
        text = f"call {total.type} @{function}({total}, {x}, {y})"
        return self._builder.pure(text, total.dtype, total.width, total, x, y)

    def _pairs(self, a: Words, b: Words, byte: int) -> Value:
        """The low or the high byte of each 16 bits, widened in place, then multiplied and added in pairs."""
        ops, width, halves = self._ops, a.value.width, []
        for value, signed in (a, b):
            half = self._as(value, 16)
            eight = Value("8", half.dtype, known=(8,))
            half = half if byte else ops.instruction("shl", half, eight)
            halves.append(ops.instruction("ashr" if signed else "lshr", half, eight))
        text = f"call {a.value.type} @llvm.x86.{_MULTIPLY_PAIRS[width]}({halves[0]}, {halves[1]})"
        return self._builder.pure(text, "int32", width, *halves)

    def _as(self, words: Value, bits: int) -> Value:
        width = words.width * 32 // bits
        return self._builder.pure(f"bitcast {words} to <{width} x i{bits}>", f"i{bits}", width, words)
