"""Places temporaries in one arena, so that two share bytes only if they are never alive together.

The largest are placed first, each at the lowest offset that is free throughout its lifetime. This greedy rule
is close to the best possible on the graphs of real networks, and low offsets stay in the processor's caches.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.base.integers import round_up


class Lifetime(NamedTuple):
    first: int  # the first and the last call that use the memory
    last: int
    nbytes: int


def place_in_arena(lifetimes: Sequence[Lifetime], alignment: int) -> tuple[list[int], int]:
    """Assign offsets in one buffer (the arena) to temporaries. Return them, and the buffer's size.

    Two temporaries share bytes only if their lifetimes do not overlap.
    """
    firsts, lasts = (np.array([each[field] for each in lifetimes]) for field in (0, 1))
    sizes = [round_up(each.nbytes, alignment) for each in lifetimes]
    offsets, placed = [0] * len(sizes), np.zeros(len(sizes), bool)
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        rivals = np.flatnonzero(placed & (firsts <= lasts[index]) & (lasts >= firsts[index])).tolist()
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offsets[index] + sizes[index] <= offsets[rival]:
                break
            offsets[index] = max(offsets[index], offsets[rival] + sizes[rival])
        placed[index] = True
    return offsets, max(map(sum, zip(offsets, sizes, strict=True)), default=0)
