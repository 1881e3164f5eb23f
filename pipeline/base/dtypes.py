"""The table of element types. The IR names a type by a plain string, which is its key in `DTYPES`."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class DType:
    """Everything that the compiler and the runtime know about one element type."""

    kind: Literal["bool", "int", "uint", "float"]
    bits: int  # of one element in memory
    computed_in: str  # the type in which arithmetic on such elements is done
    dlpack_code: int
    llvm: str  # of a value in a register
    opencl: str
    c: str  # in the header of an exported library


# The back ends hold a half-precision value as its bits, so that they need no support for the type.
DTYPES = {
    "float16":  DType("float", 16, "float32", 2, "i16",    "ushort", "uint16_t"),
    "bfloat16": DType("float", 16, "float32", 4, "i16",    "ushort", "uint16_t"),
    "float32":  DType("float", 32, "float32", 2, "float",  "float",  "float"),
    "float64":  DType("float", 64, "float64", 2, "double", "double", "double"),
    "int8":     DType("int",    8, "int8",    0, "i8",     "char",   "int8_t"),
    "uint8":    DType("uint",   8, "uint8",   1, "i8",     "uchar",  "uint8_t"),
    "int16":    DType("int",   16, "int16",   0, "i16",    "short",  "int16_t"),
    "uint16":   DType("uint",  16, "uint16",  1, "i16",    "ushort", "uint16_t"),
    "int32":    DType("int",   32, "int32",   0, "i32",    "int",    "int32_t"),
    "uint32":   DType("uint",  32, "uint32",  1, "i32",    "uint",   "uint32_t"),
    "int64":    DType("int",   64, "int64",   0, "i64",    "long",   "int64_t"),
    "uint64":   DType("uint",  64, "uint64",  1, "i64",    "ulong",  "uint64_t"),
    "bool":     DType("bool",   8, "uint8",   6, "i1",     "uchar",  "bool"),
}  # fmt: skip

BOOL = "bool"  # the type of conditions, and of tensors that hold one truth value in each byte
INDEX = "int64"
BITS = {name: dtype.bits for name, dtype in DTYPES.items()}
HALVES = tuple(name for name, dtype in DTYPES.items() if dtype.kind == "float" and dtype.computed_in != name)

_FLOATS = frozenset(name for name, dtype in DTYPES.items() if dtype.kind == "float")
_SIGNED = frozenset(name for name, dtype in DTYPES.items() if dtype.kind == "int")


def itemsize(dtype: str) -> int:
    return BITS[dtype] // 8


def computed_in(dtype: str) -> str:
    return DTYPES[dtype].computed_in


def is_float(dtype: str) -> bool:
    return dtype in _FLOATS


def is_signed(dtype: str) -> bool:
    """Return whether the type is a signed integer."""
    return dtype in _SIGNED


def integer_range(dtype: str) -> tuple[int, int]:
    """Return the least and the greatest value of an integer type or of `bool`."""
    bits = 1 if dtype == BOOL else BITS[dtype]
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed(dtype) else (0, (1 << bits) - 1)


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype in HALVES and not hasattr(np, dtype):
        import ml_dtypes  # noqa: F401 (importing it registers the type's name with NumPy)
    return np.dtype(dtype)
