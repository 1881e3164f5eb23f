"""How a GPU's memory serves the accesses of a warp.

Each function takes a table of byte addresses, with a row for each request and a column for each lane. It
returns the number of transactions that the requests take, and the fewest that could carry the same data.
"""

import numpy as np
from numpy.typing import NDArray

IDLE = -1  # the address of a lane that takes no part
SECTOR_BYTES = 32
_BANKS, _BANK_BYTES = 32, 4


def wavefronts(addresses: NDArray[np.int64], nbytes: int) -> tuple[int, int]:
    """Count the passes through shared memory, for accesses of `nbytes` each.

    A pass gets one word from each bank, and lanes that want the same word share it. Wide accesses are served
    for 128 bytes' worth of lanes at a time: half a warp for 8 bytes, and a quarter for 16.
    """
    width = max(nbytes, _BANK_BYTES)  # An aligned access covers whole groups of banks, so treat each as one.
    banks = _BANKS * _BANK_BYTES // width
    words = addresses.reshape(-1, min(banks, addresses.shape[1])) // width
    words, is_first = _distinct(words)
    rows = np.arange(len(words))[:, None]
    loads = np.bincount((rows * banks + words % banks)[is_first], minlength=len(words) * banks)
    passes = loads.reshape(-1, banks).max(axis=1)
    return int(passes.sum()), int(np.count_nonzero(passes))


def sectors(addresses: NDArray[np.int64], nbytes: int) -> tuple[int, int]:
    """Count the 32-byte sectors of global memory that aligned accesses of `nbytes` each touch."""
    touched = _distinct(addresses // SECTOR_BYTES)[1].sum()
    wanted_bytes = _distinct(addresses)[1].sum(axis=1) * nbytes
    return int(touched), int(np.ceil(wanted_bytes / SECTOR_BYTES).sum())


def _distinct(table: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Sort each row. Return the result, and a mask of the first of each value other than `IDLE`."""
    ordered = np.sort(table, axis=1)
    return ordered, np.diff(ordered, axis=1, prepend=IDLE) != 0
