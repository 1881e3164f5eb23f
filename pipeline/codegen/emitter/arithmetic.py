"""Emits operations on scalars and vectors. A scalar that is combined with a vector is broadcast.

Nothing here is reassociated or contracted: only `fma` may fuse a multiplication with an addition.
"""

import struct
from collections.abc import Sequence

import numpy as np

from pipeline.base.dtypes import BITS, BOOL, HALVES, integer_range, is_float, is_signed, numpy_dtype
from pipeline.codegen.emitter.builder import IRBuilder, Value, llvm_type
from pipeline.codegen.narrow_floats import NARROW_FLOATS
from pipeline.language.reference.values import rounds_twice_through_float32

_FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


def _literal(value: float, dtype: str) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if is_float(dtype):
        with np.errstate(over="ignore"):
            rounded = np.array(value).astype(numpy_dtype(dtype))
        if dtype in HALVES:
            return str(rounded.view(f"int{BITS[dtype]}"))
        return f"0x{struct.pack('>d', float(rounded)).hex().upper()}"
    half = 1 << BITS[dtype] - 1
    return str((int(value) + half) % (2 * half) - half)


def constant(value: float, dtype: str) -> Value:
    return Value(_literal(value, dtype), dtype, known=(value,))


def constants(values: Sequence[float], dtype: str) -> Value:
    """Return a constant vector. A mask whose lanes are all equal becomes a scalar."""
    if len(values) == 1 or (dtype == BOOL and len(set(values)) == 1):
        return constant(values[0], dtype)
    lanes = ", ".join(f"{llvm_type(dtype)} {_literal(value, dtype)}" for value in values)
    return Value(f"<{lanes}>", dtype, len(values), known=tuple(values))


ALWAYS, NEVER = constant(True, BOOL), constant(False, BOOL)


class Arithmetic:
    def __init__(self, builder: IRBuilder, avx512: bool = False) -> None:
        self.builder = builder
        self.avx512 = avx512

    def widen(self, a: Value, width: int) -> Value:
        if a.width == width:
            return a
        if a.known:
            return Value(f"splat ({a})", a.dtype, width, known=a.known * width)
        vector = llvm_type(a.dtype, width)
        first = self.builder.pure(f"insertelement {vector} poison, {a}, i32 0", a.dtype, width, a)
        return self.shuffle(first, first, [0] * width)

    def _broadcast(self, *values: Value) -> list[Value]:
        width = max(value.width for value in values)
        return [self.widen(value, width) for value in values]

    def instruction(self, opcode: str, a: Value, b: Value | float, dtype: str = "") -> Value:
        a, b = self._broadcast(a, b if isinstance(b, Value) else constant(b, a.dtype))
        return self.builder.pure(f"{opcode} {a}, {b.text}", dtype or a.dtype, a.width, a, b)

    def call(self, function: str, *arguments: Value) -> Value:
        """Emit a call of a pure LLVM function whose arguments and result all have the same type."""
        widened = self._broadcast(*arguments)
        first = widened[0]
        text = f"call {first.type} @{function}({', '.join(map(str, widened))})"
        return self.builder.pure(text, first.dtype, first.width, *widened)

    def convert(self, opcode: str, a: Value, dtype: str) -> Value:
        return self.builder.pure(f"{opcode} {a} to {llvm_type(dtype, a.width)}", dtype, a.width, a)

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        if len(lanes) == 1:
            return self.builder.pure(f"extractelement {a}, i32 {lanes[0]}", a.dtype, 1, a)
        order = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.builder.pure(
            f"shufflevector {a}, {b}, <{len(lanes)} x i32> <{order}>", a.dtype, len(lanes), a, b
        )

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        if condition.known and condition.width == 1:
            return a if condition.known[0] else b
        width = max(condition.width, a.width, b.width)
        a, b = self.widen(a, width), self.widen(b, width)
        return self.builder.pure(f"select {condition}, {a}, {b}", a.dtype, width, condition, a, b)

    def both(self, a: Value, b: Value) -> Value:
        for one, other in ((a, b), (b, a)):
            if one.known and one.width == 1:
                return other if one.known[0] else NEVER
        if a.known and b.known:
            return constants([x and y for x, y in zip(a.known, b.known, strict=True)], BOOL)
        return self.instruction("and", a, b)

    def invert(self, a: Value) -> Value:
        return (
            constants([not lane for lane in a.known], BOOL) if a.known else self.instruction("xor", a, True)
        )

    def any_lane(self, mask: Value) -> Value:
        if mask.known:
            return constant(any(mask.known), BOOL)
        if mask.width == 1:
            return mask
        return self.builder.pure(f"call i1 @llvm.vector.reduce.or({mask})", BOOL, 1, mask)

    def compare(self, op: str, a: Value, b: Value | float) -> Value:
        if is_float(a.dtype):
            return self.instruction(f"fcmp {_FLOAT_PREDICATES[op]}", a, b, BOOL)
        sign = "" if op in ("eq", "ne") else "s" if is_signed(a.dtype) else "u"
        return self.instruction(f"icmp {sign}{op}", a, b, BOOL)

    def binary(self, op: str, a: Value, b: Value | float) -> Value:
        """Emit the scalar or vector operation `a op b`, where `op` is one of `add sub mul div min max`."""
        if op not in ("min", "max"):
            return self.instruction(f"f{op}" if is_float(a.dtype) else op, a, b)
        b = b if isinstance(b, Value) else constant(b, a.dtype)
        if not is_float(a.dtype):
            return self.call(f"llvm.{'s' if is_signed(a.dtype) else 'u'}{op}", a, b)
        # The selection is one instruction on x86, and gives `a` if either operand is NaN. A NaN in `b` is
        # checked separately, which keeps that check out of a reduction's dependency chain.
        a, b = (b, a) if a.known else (a, b)
        chosen = self.select(self.compare("lt", *((a, b) if op == "max" else (b, a))), b, a)
        if b.known and b.known[0] == b.known[0]:
            return chosen
        # Without `freeze`, LLVM merges the two selections and no longer emits a min or max instruction.
        chosen = self.builder.pure(f"freeze {chosen}", chosen.dtype, chosen.width, chosen)
        is_nan = self.instruction("fcmp uno", b, b, BOOL)
        if chosen.width == 1 or self.avx512:
            return self.select(is_nan, b, chosen)
        # All bits set is a NaN too. An `or` is cheaper than a blend, unless the vector unit has masks.
        bits = f"int{BITS[a.dtype]}"
        mask = self.convert("sext", is_nan, bits)
        mask = self.builder.pure(f"freeze {mask}", bits, mask.width, mask)
        return self.convert(
            "bitcast", self.instruction("or", self.convert("bitcast", chosen, bits), mask), a.dtype
        )

    def fma(self, a: Value, b: Value | float, c: Value | float) -> Value:
        b, c = (x if isinstance(x, Value) else constant(x, a.dtype) for x in (b, c))
        return self.call("llvm.fmuladd", a, b, c)

    def negate(self, a: Value) -> Value:
        if is_float(a.dtype):
            return self.builder.pure(f"fneg {a}", a.dtype, a.width, a)
        return self.instruction("sub", constant(0, a.dtype), a)

    def absolute(self, a: Value) -> Value:
        if is_float(a.dtype):
            return self.call("llvm.fabs", a)
        return self.binary("max", a, self.negate(a)) if is_signed(a.dtype) else a

    def divide(self, op: str, a: Value, b: Value) -> Value:
        """Emit Python's `floordiv` or `mod` of integers. The divisor must not be zero."""
        if not is_signed(a.dtype):
            return self.instruction("udiv" if op == "floordiv" else "urem", a, b)
        if b.known and b.width == 1 and (divisor := int(b.known[0])) > 0 and divisor.bit_count() == 1:
            shift = divisor.bit_length() - 1
            return (
                self.instruction("ashr", a, shift)
                if op == "floordiv"
                else self.instruction("and", a, divisor - 1)
            )
        negates = NEVER if b.known and -1 not in b.known else self.compare("eq", b, -1)
        b = self.select(negates, constant(1, b.dtype), b)  # Dividing the least integer by -1 would trap.
        remainder = self.instruction("srem", a, b)
        signs_differ = self.both(
            self.compare("ne", remainder, 0), self.compare("lt", self.instruction("xor", remainder, b), 0)
        )
        if op == "mod":
            return self.select(signs_differ, self.binary("add", remainder, b), remainder)
        quotient = self.binary("sub", self.instruction("sdiv", a, b), self.cast(signs_differ, a.dtype))
        return self.select(negates, self.negate(a), quotient)

    def fold_lanes(self, op: str, a: Value) -> Value:
        """Emit a horizontal reduction of a vector's lanes to one scalar, by the binary operation `op`."""
        while a.width > 1:
            half = a.width // 2
            a = self.binary(op, self.shuffle(a, a, range(half)), self.shuffle(a, a, range(half, a.width)))
        return a

    def cast(self, a: Value, dtype: str) -> Value:
        source = a.dtype
        if source == dtype:
            return a
        if source in HALVES:
            return self.cast(NARROW_FLOATS[source].widen(self, a), dtype)
        if dtype in HALVES and rounds_twice_through_float32(source, dtype):
            return NARROW_FLOATS[dtype].narrow(self, self._round_to_odd(a))
        if dtype in HALVES:
            return NARROW_FLOATS[dtype].narrow(self, self.cast(a, "float32"))
        if dtype == BOOL:
            return self.compare("ne", a, 0)
        grows = source == BOOL or BITS[source] < BITS[dtype]
        if is_float(source) and is_float(dtype):
            return self.convert("fpext" if grows else "fptrunc", a, dtype)
        if is_float(source) and BITS[dtype] < 32:  # LLVM saturates a vector one lane at a time.
            low, high = integer_range(dtype)
            # NaN becomes 0. For an unsigned type, the same selection also applies the lower limit.
            zero = constant(0, source)
            number = self.select(self.compare("eq", a, a) if low else self.compare("lt", zero, a), a, zero)
            clamped = self.binary("min", self.binary("max", number, low) if low else number, high)
            return self.cast(self.convert("fptosi", clamped, "int32"), dtype)
        if is_float(source) and dtype == "int32" and a.width > 1:
            low, high = integer_range(dtype)
            converted = self.convert("fptosi", self.binary("max", a, low), dtype)
            beyond = self.select(self.compare("eq", a, a), constant(high, dtype), constant(0, dtype))
            return self.select(self.compare("lt", a, high + 1), converted, beyond)
        if is_float(source):
            function = f"llvm.fpto{'s' if is_signed(dtype) else 'u'}i.sat"
            return self.builder.pure(f"call {llvm_type(dtype, a.width)} @{function}({a})", dtype, a.width, a)
        if is_float(dtype):
            return self.convert("sitofp" if is_signed(source) else "uitofp", a, dtype)
        if not grows and BITS[source] == BITS[dtype]:
            return a._replace(dtype=dtype, known=None)
        return self.convert("trunc" if not grows else "sext" if is_signed(source) else "zext", a, dtype)

    def _round_to_odd(self, a: Value) -> Value:
        """Convert to float32 by rounding to odd, so that a later cast to half precision does not round twice.

        The value is truncated, and its last bit is set if that lost anything.
        """
        if not is_float(a.dtype) and BITS[a.dtype] == 64:  # Make it exact in float64 first, in the same way.
            sticky = self.binary("add", self.instruction("and", a, 0x7FF), 0x7FF)
            odd = self.instruction("and", self.instruction("or", a, sticky), ~0x7FF)
            a = self.select(self.compare("lt", self.absolute(self.cast(a, "float64")), 2.0**53), a, odd)
        a = self.cast(a, "float64")
        nearest = self.cast(a, "float32")
        size, rounded = self.absolute(a), self.absolute(self.cast(nearest, a.dtype))
        grew = self.cast(self.compare("lt", size, rounded), "uint32")
        inexact = self.cast(self.compare("ne", size, rounded), "uint32")
        truncated = self.binary("sub", self.convert("bitcast", nearest, "uint32"), grew)
        return self.convert("bitcast", self.instruction("or", truncated, inexact), "float32")
