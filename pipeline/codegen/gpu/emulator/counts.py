"""Count bank conflicts and wasted sectors in a trace of one block's accesses.

A *request* is one access instruction that one warp runs. The n-th accesses that the lanes of a warp make at
one site between two barriers are taken to be one request. `base/transactions.py` prices each request.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.base.transactions import IDLE, sectors, wavefronts
from pipeline.codegen.gpu.emulator.probes import Site
from pipeline.lowering.ir.warps import WARP


@dataclass(frozen=True)
class SiteCount:
    """What the first block of a kernel did at one access instruction."""

    kernel: str
    buffer: str
    is_shared: bool
    kind: str  # "load", "store", "atomic", "ldmatrix" or "copy"
    nbytes: int  # for each lane
    depth: int  # the number of enclosing loops that are not unrolled
    requests: int
    transactions: int  # wavefronts of shared memory, or 32-byte sectors of global memory
    ideal: int  # the fewest transactions that could carry the same data

    @property
    def excess(self) -> int:
        """The bank conflicts, or the sectors that coalescing would save."""
        return self.transactions - self.ideal


def count_sites(trace: NDArray[Any], sites: Sequence[Site]) -> list[SiteCount]:
    counts = []
    ordered = trace[np.argsort(trace["site"], kind="stable")]
    numbers, starts = np.unique(ordered["site"], return_index=True)
    for number, accesses in zip(numbers, np.split(ordered, starts[1:]), strict=False):
        site, addresses = sites[number], _requests(accesses)
        transactions, ideal = (wavefronts if site.is_shared else sectors)(addresses, site.merged_bytes)
        place = site.kernel, site.buffer.name, site.is_shared, site.kind, site.merged_bytes, site.depth
        counts.append(SiteCount(*place, len(addresses), transactions, ideal))
    return counts


def _requests(accesses: NDArray[Any]) -> NDArray[np.int64]:
    """Arrange one site's addresses in a table, with a row for each request and a column for each lane."""
    accesses = accesses[np.lexsort((accesses["thread"], accesses["phase"]))]
    runner = accesses["phase"].astype(np.int64) << 16 | accesses["thread"]
    turn = np.arange(len(runner)) - np.searchsorted(runner, runner)
    warp = np.unique(runner // WARP, return_inverse=True)[1]
    requests, row = np.unique(warp * len(runner) + turn, return_inverse=True)
    addresses = np.full((len(requests), WARP), IDLE, np.int64)
    addresses[row, runner % WARP] = accesses["offset"]
    return addresses
