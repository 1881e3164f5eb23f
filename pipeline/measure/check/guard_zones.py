"""Aligned arrays between guard zones, and the poison that fills the zones and unwritten outputs."""

import math

from pipeline.base.dtypes import is_float, itemsize, numpy_dtype
from pipeline.language.reference.values import Array
from pipeline.runtime.ndarray import aligned_empty

_ZONE_BYTES = 1 << 14
_QUIET_NANS = {"float16": 0x7E00, "bfloat16": 0x7FC0, "float32": 0x7FC0 << 16, "float64": 0x7FF8 << 48}
_PATTERNS = (0xA5, 0x5A, 0x93, 0x6C)


def poison(dtype: str, run: int) -> int:
    """Bits that differ from one run to the next. For floats, a NaN that no arithmetic makes."""
    byte = _PATTERNS[run % len(_PATTERNS)]
    return _QUIET_NANS[dtype] | byte & 0x3F if is_float(dtype) else int.from_bytes([byte] * itemsize(dtype))


def bits_of(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


class GuardedArray:
    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        zone = _ZONE_BYTES // itemsize(dtype)
        whole = aligned_empty((math.prod(shape) + 2 * zone,), numpy_dtype(dtype))
        self.array = whole[zone:-zone].reshape(shape)
        self._zones = {"before": bits_of(whole[:zone]), "after": bits_of(whole[-zone:])}
        self._poison = 0

    def reset(self, bits: int, values: Array | None) -> None:
        """Poison both zones, and the array too unless it is given values."""
        self._poison = bits
        for zone in self._zones.values():
            zone.fill(bits)
        bits_of(self.array)[...] = bits if values is None else bits_of(values)

    def damaged_zone(self) -> str | None:
        """The side, "before" or "after", on which something was written."""
        return next((side for side, zone in self._zones.items() if (zone != self._poison).any()), None)
