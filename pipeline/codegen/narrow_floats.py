"""The conversions between `float32` and each narrower float format, for LLVM and for OpenCL C.

Kernels hold a narrow float as an integer with the same bits, and compute on it in `float32`. These two
conversions are therefore all that the back ends need to know about a format. Narrowing rounds to the nearest
value, with ties to even.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from pipeline.base.dtypes import BOOL
from pipeline.codegen.emitter.builder import Value


class Operations(Protocol):
    """The methods of `emitter.arithmetic.Arithmetic` that a conversion may use."""

    def convert(self, name: str, a: Value, dtype: str, /) -> Value: ...
    def instruction(self, name: str, a: Value, b: Value | float, dtype: str = ..., /) -> Value: ...
    def select(self, condition: Value, a: Value, b: Value, /) -> Value: ...


class NarrowFloat(NamedTuple):
    widen: Callable[[Operations, Value], Value]
    narrow: Callable[[Operations, Value], Value]
    opencl_widen: tuple[str, ...]  # statements that return the `float` whose narrow form is `bits`
    opencl_narrow: tuple[str, ...]  # statements that return the bits of the narrow form of the `float` `x`


def _widen_float16(ops: Operations, bits: Value) -> Value:
    return ops.convert("fpext", ops.convert("bitcast", bits, "half"), "float32")


def _narrow_float16(ops: Operations, x: Value) -> Value:
    return ops.convert("bitcast", ops.convert("fptrunc", x, "half"), "float16")


def _widen_bfloat16(ops: Operations, bits: Value) -> Value:
    return ops.convert("bitcast", ops.instruction("shl", ops.convert("zext", bits, "uint32"), 16), "float32")


def _narrow_bfloat16(ops: Operations, x: Value) -> Value:
    bits = ops.convert("bitcast", x, "uint32")
    odd = ops.instruction("and", ops.instruction("lshr", bits, 16), 1)
    rounded = ops.instruction("add", ops.instruction("add", bits, 0x7FFF), odd)
    nearest_even = ops.instruction("lshr", rounded, 16)
    is_nan, nan = ops.instruction("fcmp uno", x, x, BOOL), Value(str(0x7FC0), "uint32", known=(0x7FC0,))
    return ops.convert("trunc", ops.select(is_nan, nan, nearest_even), "bfloat16")


NARROW_FLOATS = {
    "float16": NarrowFloat(
        _widen_float16,
        _narrow_float16,
        ("return vload_half(0, (const half *)&bits);",),
        # PoCL miscompiles `vstore_half` to a private variable after a barrier, so this rounds by arithmetic.
        (
            "uint size = as_uint(fabs(x)), sign = as_uint(x) >> 16 & 0x8000;",
            "uint subnormal = as_uint(fabs(x) + 0.5f) - as_uint(0.5f);",
            "uint normal = (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;",
            "return sign | (isnan(x) ? 0x7E00 : size < 0x38800000 ? subnormal : min(normal, 0x7C00u));",
        ),
    ),
    "bfloat16": NarrowFloat(
        _widen_bfloat16,
        _narrow_bfloat16,
        ("return as_float((uint)bits << 16);",),
        ("return isnan(x) ? 0x7FC0 : (as_uint(x) + 0x7FFF + (as_uint(x) >> 16 & 1)) >> 16;",),
    ),
}
