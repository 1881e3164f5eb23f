"""Arrays that reveal a kernel's stray or missing writes.

Each array lies between two guard zones. The zones and the outputs are first filled with a recognisable bit
pattern, the poison. A changed zone shows a write out of bounds, and poison that is left in an output shows an
element that was never written.
"""

import math

import numpy as np

from pipeline.base.dtypes import is_float, itemsize, numpy_dtype
from pipeline.language.reference.values import Array
from pipeline.runtime.devices import CPU, Device
from pipeline.runtime.ndarray import NDArray, aligned_empty, device_view, empty

_ZONE_BYTES = 1 << 14  # a multiple of the alignment that any GPU requires of a view
_PATTERNS = (0xA5, 0x5A, 0x93, 0x6C)


def poison(dtype: str, run: int) -> int:
    """Return the bit pattern that outputs are filled with before a test, to reveal unwritten elements.

    It differs from one `run` to the next. For floats it is a NaN that no arithmetic produces.
    """
    byte = _PATTERNS[run % len(_PATTERNS)]
    if is_float(dtype):
        return int(bits_of(np.array(np.nan, numpy_dtype(dtype)))) | byte & 0x3F
    return int.from_bytes([byte] * itemsize(dtype))


def bits_of(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


class GuardedArray:
    """An array with padding (a guard zone) on each side, which reveals out-of-bounds writes.

    For a GPU, the array and its zones have a copy on the device.
    """

    def __init__(self, shape: tuple[int, ...], dtype: str, device: Device = CPU) -> None:
        self._bytes = aligned_empty(
            (math.prod(shape) * itemsize(dtype) + 2 * _ZONE_BYTES,), np.dtype("uint8")
        )
        whole, zone = self._bytes.view(numpy_dtype(dtype)), _ZONE_BYTES // itemsize(dtype)
        self.array = whole[zone:-zone].reshape(shape)
        self._zones = {"before": bits_of(whole[:zone]), "after": bits_of(whole[-zone:])}
        self._poison = 0
        self._bytes.fill(0)  # page faults belong to the preparation, not to the first trial
        self._copy = None if device == CPU else empty(self._bytes.shape, "uint8", device)
        self._view = None if self._copy is None else device_view(self._copy, _ZONE_BYTES, shape, dtype)

    def poison_zones(self, bits: int) -> None:
        self._poison = bits
        for zone in self._zones.values():
            zone.fill(bits)

    def to_device(self) -> Array | NDArray:
        """Return the array to pass to a kernel. For a GPU, it is first uploaded with its padding."""
        if self._copy is None or self._view is None:
            return self.array
        self._copy.copyfrom(self._bytes)
        return self._view

    def read_back(self) -> None:
        """Copy the array and its zones back from the GPU, if there is one."""
        if self._copy is not None:
            self._bytes[...] = self._copy.numpy()

    def damaged_zone(self) -> str | None:
        """Return "before" or "after" if the kernel wrote outside the array on that side, or else None."""
        return next((side for side, zone in self._zones.items() if (zone != self._poison).any()), None)
