"""Arranges per-loop or per-store features as a log-scaled vector for the learned cost model.

The vector has the same length for every operator and schedule. It describes the *busiest* store in full: the
one with the most operations and accesses over all its iterations.
"""

import re
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from pipeline.features.per_loop import LOOP_KINDS, touches
from pipeline.features.per_store import (
    DEFAULT_BUFFERS,
    DEFAULT_LINE_BYTES,
    get_per_store_feature_names,
    store_rows,
)
from pipeline.features.sites import Site, find_sites, signed_logs
from pipeline.lowering.ir import PrimFunc

_LOOPS = 10  # the innermost loops that are described
_ACCESSES = 3  # for each loop: the store and two loads, which covers a product
_TOUCH = ("stride", "count", "reuse", "thread_count", "thread_reuse")
_PER_LOOP = (
    "extent", "top_down", "bottom_up", *LOOP_KINDS,
    *(f"access{number}.{name}" for number in range(_ACCESSES) for name in _TOUCH),
)  # fmt: skip
_PER_STORE = get_per_store_feature_names()
# These columns are not summed over the other stores: one-hots, ratios, constants and minor buffers.
_NOT_SUMMED = re.compile(r"_type\.|_d_reuse_ct|^B[2-9]|curve|Idx|vthread|is_gpu|_mad|otherfunc|auto_unroll")
_SUMMED = [column for column, name in enumerate(_PER_STORE) if not _NOT_SUMMED.search(name)]

ITERVAR_NAMES = tuple(f"loop{number}.{name}" for number in range(_LOOPS) for name in _PER_LOOP)
PER_STORE_NAMES = (*_PER_STORE, *(f"others.{_PER_STORE[column]}" for column in _SUMMED))


def itervar_vector(func: PrimFunc) -> NDArray[np.float32]:
    """Return a fixed-length feature vector of the loops around the store that does the most work.

    Each loop's row has the store's own access, and then the loads that touch the most elements. Zeros stand
    for missing loops and loads.
    """
    table = np.zeros((_LOOPS, len(_PER_LOOP)))
    if site := _busiest(find_sites(func)):
        written, *loads = site.accesses
        columns = [touches(load, site.loops) for load in loads if load is not written]
        if len(columns) >= _ACCESSES and site.loops:
            columns.sort(key=lambda column: -column[0].elements)
        columns = [touches(written, site.loops), *columns[: _ACCESSES - 1]]
        rows = []
        top_down = 1
        for loop, *touched in zip(site.loops, *columns, strict=True):
            if loop.extent > 1:
                extents = loop.extent, top_down * loop.extent, site.iterations // top_down
                rows.append([*extents, *(loop.kind == kind for kind in LOOP_KINDS), *chain(*touched)])
            top_down *= loop.extent
        for target, row in zip(table, reversed(rows), strict=False):
            target[: len(row)] = row
    return signed_logs(table.ravel()).astype(np.float32)


def per_store_vector(func: PrimFunc) -> NDArray[np.float32]:
    """Return a fixed-length vector of per-store features.

    It holds the features of the buffer whose store does the most work, and then the sums over all other
    buffers.
    """
    sites = find_sites(func)
    rows = store_rows(sites, DEFAULT_LINE_BYTES, DEFAULT_BUFFERS)
    site = _busiest(sites)
    main = rows.pop(site.store.buffer) if site else [0] * len(_PER_STORE)
    others = np.array(list(rows.values()), np.float64).reshape(-1, len(_PER_STORE)).sum(axis=0)
    return signed_logs([*main, *others[_SUMMED]]).astype(np.float32)


def _busiest(sites: list[Site]) -> Site | None:
    return max((site for site in sites if not site.store.initial), key=lambda site: site.work, default=None)
