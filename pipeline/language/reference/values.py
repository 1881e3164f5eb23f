"""The NumPy implementation of each operation and cast.

Floats are held as float64, other types as they are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.base.dtypes import BITS, BOOL, HALVES, integer_range, is_float, numpy_dtype
from pipeline.base.functions import BUILTINS

Array = NDArray[Any]

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "floordiv": np.floor_divide,
    "mod": np.mod, "min": np.minimum, "max": np.maximum,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "neg": np.negative, "abs": np.abs,
    **{name: builtin.numpy for name, builtin in BUILTINS.items()},
}  # fmt: skip


def held_as(dtype: str) -> str:
    return "float64" if is_float(dtype) else dtype


def rounds_twice_through_float32(source: str, half: str) -> bool:
    """Return whether casting from `source` to the type `half` via `float32` can differ from a direct cast."""
    # An integer that float32 cannot hold exactly is beyond the range of float16.
    return source == "float64" or (half != "float16" and not is_float(source) and BITS[source] > 24)


def _round_to_odd(values: Array) -> Array:
    """Convert to float32 by rounding to odd, so that a later cast to half precision does not round twice.

    A value is truncated, and its last bit is set if that lost anything.
    """
    if values.dtype.kind != "f":  # Make it exact in float64 first, in the same way.
        values = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64)
        odd = (values >> 11 | (values & 0x7FF != 0)) << 11
        values = np.where(np.abs(values, dtype=np.float64) < 2.0**53, values, odd).astype(np.float64)
    nearest = values.astype(np.float32)
    truncated = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(values))
    return np.asarray(truncated | (nearest != values)).view(np.float32)


def convert(values: Array, dtype: str) -> Array:
    """Cast an array to `dtype` with the semantics of the IR's `Cast`.

    A float result is returned as float64.
    """
    if is_float(dtype):
        values = _round_to_odd(values) if dtype in HALVES else values
        return values.astype(numpy_dtype(dtype)).astype(np.float64, copy=False)
    if dtype == BOOL or values.dtype.kind != "f":
        return values.astype(dtype)
    low, high = integer_range(dtype)
    above = values >= float(high)
    inside = np.where(above | np.isnan(values), 0, np.maximum(values, low)).astype(dtype)
    return np.where(above, np.array(high, dtype), inside)
