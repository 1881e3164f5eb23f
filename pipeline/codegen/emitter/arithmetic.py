"""Operations on scalars and vectors, with the language's meaning. A scalar widens where it meets a vector.

Nothing is reassociated or contracted here: only `fma` fuses.
"""

import struct
from collections.abc import Sequence

import numpy as np

from pipeline.base.dtypes import BITS, BOOL, HALVES, is_float, is_signed, numpy_dtype
from pipeline.codegen.emitter.builder import IRBuilder, Value, llvm_type

_FLOAT_TESTS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


def _literal(value: float, dtype: str) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if is_float(dtype):
        with np.errstate(over="ignore"):
            rounded = np.array(value).astype(numpy_dtype(dtype))
        if dtype in HALVES:
            return str(rounded.view(np.int16))
        return f"0x{struct.pack('>d', float(rounded)).hex().upper()}"
    half = 1 << BITS[dtype] - 1
    return str((int(value) + half) % (2 * half) - half)


def constant(value: float, dtype: str) -> Value:
    return Value(_literal(value, dtype), dtype, known=(value,))


def constants(values: Sequence[float], dtype: str) -> Value:
    """A constant vector; for a mask whose lanes all agree, a scalar."""
    if len(values) == 1 or (dtype == BOOL and len(set(values)) == 1):
        return constant(values[0], dtype)
    lanes = ", ".join(f"{llvm_type(dtype)} {_literal(value, dtype)}" for value in values)
    return Value(f"<{lanes}>", dtype, len(values), known=tuple(values))


ALWAYS, NEVER = constant(True, BOOL), constant(False, BOOL)


class Arithmetic:
    def __init__(self, builder: IRBuilder) -> None:
        self.builder = builder

    def widen(self, a: Value, width: int) -> Value:
        if a.width == width:
            return a
        if a.known:
            return Value(f"splat ({a})", a.dtype, width, known=a.known * width)
        vector = llvm_type(a.dtype, width)
        first = self.builder.pure(f"insertelement {vector} poison, {a}, i32 0", a.dtype, width, a)
        return self.shuffle(first, first, [0] * width)

    def _alike(self, *values: Value) -> list[Value]:
        width = max(value.width for value in values)
        return [self.widen(value, width) for value in values]

    def instruction(self, opcode: str, a: Value, b: Value | float, dtype: str = "") -> Value:
        a, b = self._alike(a, b if isinstance(b, Value) else constant(b, a.dtype))
        return self.builder.pure(f"{opcode} {a}, {b.text}", dtype or a.dtype, a.width, a, b)

    def call(self, function: str, *arguments: Value) -> Value:
        """A function of operands and a result that all have one type."""
        alike = self._alike(*arguments)
        first = alike[0]
        text = f"call {first.type} @{function}({', '.join(map(str, alike))})"
        return self.builder.pure(text, first.dtype, first.width, *alike)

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
            return self.instruction(f"fcmp {_FLOAT_TESTS[op]}", a, b, BOOL)
        sign = "" if op in ("eq", "ne") else "s" if is_signed(a.dtype) else "u"
        return self.instruction(f"icmp {sign}{op}", a, b, BOOL)

    def binary(self, op: str, a: Value, b: Value | float) -> Value:
        """`add sub mul div min max`."""
        if op not in ("min", "max"):
            return self.instruction(f"f{op}" if is_float(a.dtype) else op, a, b)
        b = b if isinstance(b, Value) else constant(b, a.dtype)
        if not is_float(a.dtype):
            return self.call(f"llvm.{'s' if is_signed(a.dtype) else 'u'}{op}", a, b)
        # This is one instruction on x86, and gives `a` if either is NaN. Test `b` off a reduction's chain.
        a, b = (b, a) if a.known else (a, b)
        chosen = self.select(self.compare("lt", *((a, b) if op == "max" else (b, a))), b, a)
        if b.known and b.known[0] == b.known[0]:
            return chosen
        # Unless it is frozen, LLVM merges the two selections, and the instruction is lost.
        chosen = self.builder.pure(f"freeze {chosen}", chosen.dtype, chosen.width, chosen)
        return self.select(self.instruction("fcmp uno", b, b, BOOL), b, chosen)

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
        """Python's `floordiv` or `mod`. An integer `b` is not zero."""
        if is_float(a.dtype):
            return self._divide_floats(op, a, b)
        if not is_signed(a.dtype):
            return self.instruction("udiv" if op == "floordiv" else "urem", a, b)
        flips = NEVER if b.known and -1 not in b.known else self.compare("eq", b, -1)
        b = self.select(flips, constant(1, b.dtype), b)  # the least integer over -1 would trap
        remainder = self.instruction("srem", a, b)
        off = self.both(
            self.compare("ne", remainder, 0), self.compare("lt", self.instruction("xor", remainder, b), 0)
        )
        if op == "mod":
            return self.select(off, self.binary("add", remainder, b), remainder)
        quotient = self.binary("sub", self.instruction("sdiv", a, b), self.cast(off, a.dtype))
        return self.select(flips, self.negate(a), quotient)

    def _divide_floats(self, op: str, a: Value, b: Value) -> Value:
        remainder = self.instruction("frem", a, b)
        signs_differ = self.instruction("xor", self.compare("lt", remainder, 0), self.compare("lt", b, 0))
        off = self.both(self.compare("ne", remainder, 0), signs_differ)
        if op == "mod":
            return self.call(
                "llvm.copysign", self.select(off, self.binary("add", remainder, b), remainder), b
            )
        whole = self.call("llvm.rint", self.binary("div", self.binary("sub", a, remainder), b))
        ratio = self.binary("div", a, b)
        quotient = self.call("llvm.copysign", self.binary("sub", whole, self.cast(off, a.dtype)), ratio)
        return self.select(self.compare("eq", b, 0), ratio, quotient)

    def fold_lanes(self, op: str, a: Value) -> Value:
        while a.width > 1:
            half = a.width // 2
            a = self.binary(op, self.shuffle(a, a, range(half)), self.shuffle(a, a, range(half, a.width)))
        return a

    def cast(self, a: Value, dtype: str) -> Value:
        source = a.dtype
        if source == dtype:
            return a
        if source in HALVES:
            return self.cast(self._from_half(a), dtype)
        if (source, dtype) == ("float64", "float16"):
            return self._to_half(self._round_to_odd(a), dtype)
        if dtype in HALVES:
            return self._to_half(self.cast(a, "float32"), dtype)
        if dtype == BOOL:
            return self.compare("ne", a, 0)
        grows = BITS.get(source, 1) < BITS[dtype]
        if is_float(source) and is_float(dtype):
            return self.convert("fpext" if grows else "fptrunc", a, dtype)
        if is_float(source):
            function = f"llvm.fpto{'s' if is_signed(dtype) else 'u'}i.sat"
            return self.builder.pure(f"call {llvm_type(dtype, a.width)} @{function}({a})", dtype, a.width, a)
        if is_float(dtype):
            return self.convert("sitofp" if is_signed(source) else "uitofp", a, dtype)
        if BITS.get(source) == BITS[dtype]:
            return a._replace(dtype=dtype, known=None)
        return self.convert("trunc" if not grows else "sext" if is_signed(source) else "zext", a, dtype)

    def _round_to_odd(self, a: Value) -> Value:
        """A float32 that rounds to the same half as the float64 does, which the nearest one may not."""
        nearest = self.cast(a, "float32")
        size, rounded = self.absolute(a), self.absolute(self.cast(nearest, a.dtype))
        grew = self.cast(self.compare("lt", size, rounded), "uint32")
        inexact = self.cast(self.compare("ne", size, rounded), "uint32")
        truncated = self.binary("sub", self.convert("bitcast", nearest, "uint32"), grew)
        return self.convert("bitcast", self.instruction("or", truncated, inexact), "float32")

    def _from_half(self, a: Value) -> Value:
        if a.dtype == "float16":
            return self.convert("fpext", self.convert("bitcast", a, "half"), "float32")
        return self.convert(
            "bitcast", self.instruction("shl", self.convert("zext", a, "uint32"), 16), "float32"
        )

    def _to_half(self, a: Value, dtype: str) -> Value:
        if dtype == "float16":
            return self.convert("bitcast", self.convert("fptrunc", a, "half"), dtype)
        bits = self.convert("bitcast", a, "uint32")
        odd = self.instruction("and", self.instruction("lshr", bits, 16), 1)
        nearest_even = self.instruction("lshr", self.binary("add", self.binary("add", bits, 0x7FFF), odd), 16)
        is_nan = self.instruction("fcmp uno", a, a, BOOL)
        return self.convert("trunc", self.select(is_nan, constant(0x7FC0, "uint32"), nearest_even), dtype)
