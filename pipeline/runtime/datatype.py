"""The runtime's view of element types, which is DLPack's: a type code, a size in bits, and lanes."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np

from pipeline.base.dtypes import DTYPES, numpy_dtype
from pipeline.base.errors import suggestion
from pipeline.runtime.errors import ArgumentError

_NAMES = {(dtype.dlpack_code, dtype.bits): name for name, dtype in DTYPES.items()}


class DataType(str):
    """An element type such as `float32`, or a vector type such as `int8x4`. It is a `str` of that name."""

    scalar: str
    type_code: int
    bits: int
    lanes: int

    def __new__(cls, name: str | np.dtype[Any] | type) -> DataType:
        if isinstance(name, np.dtype | type):
            name = np.dtype(name).name
        return _parse(str(name))

    @staticmethod
    def from_dlpack(type_code: int, bits: int, lanes: int) -> DataType:
        if (type_code, bits) not in _NAMES:
            raise ArgumentError(f"DLPack's type {type_code} of {bits} bits is not supported.")
        return DataType(f"{_NAMES[type_code, bits]}x{lanes}")

    @property
    def itemsize(self) -> int:
        return self.bits // 8 * self.lanes

    @property
    def word(self) -> int:
        """DLPack's type code, bits and lanes, packed into one 32-bit integer as they lie in memory."""
        return self.type_code | self.bits << 8 | self.lanes << 16

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy type of one lane."""
        return numpy_dtype(self.scalar)

    def storage_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape that NumPy sees, in which the lanes of a vector type are the last dimension."""
        return (*shape, self.lanes) if self.lanes > 1 else shape

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return DataType, (str(self),)


@functools.cache
def _parse(text: str) -> DataType:
    match = re.fullmatch(r"(\w+?)(?:x([1-9][0-9]{0,3}))?", text)
    if not match or match[1] not in DTYPES:
        raise ArgumentError(f"Unknown data type '{text}'.{suggestion(text, DTYPES)}")
    scalar, lanes = match[1], int(match[2] or 1)
    datatype = str.__new__(DataType, scalar if lanes == 1 else text)
    datatype.scalar, datatype.lanes = scalar, lanes
    datatype.type_code, datatype.bits = DTYPES[scalar].dlpack_code, DTYPES[scalar].bits
    return datatype
