"""The meaning of each operation on arrays. Every float is held as float64, every integer in its own type."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.base.dtypes import BOOL, integer_range, is_float, numpy_dtype

Array = NDArray[Any]


def _erf(x: Array) -> Any:
    from scipy.special import erf  # slow to import, and few operators need it

    return erf(x)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "floordiv": np.floor_divide,
    "mod": np.mod, "pow": np.power, "min": np.minimum, "max": np.maximum,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "neg": np.negative, "abs": np.abs,
    "exp": np.exp, "log": np.log, "sqrt": np.sqrt, "tanh": np.tanh, "erf": _erf,
}  # fmt: skip


def held_as(dtype: str) -> str:
    return "float64" if is_float(dtype) else dtype


def convert(values: Array, dtype: str) -> Array:
    """Floats round, integers wrap; a float truncates and saturates to an integer, and NaN gives 0."""
    if is_float(dtype):
        return values.astype(numpy_dtype(dtype)).astype(np.float64, copy=False)
    if dtype == BOOL or values.dtype.kind != "f":
        return values.astype(dtype)
    low, high = integer_range(dtype)
    above = values >= float(high)
    inside = np.where(above | np.isnan(values), 0, np.maximum(values, low)).astype(dtype)
    return np.where(above, np.array(high, dtype), inside)
