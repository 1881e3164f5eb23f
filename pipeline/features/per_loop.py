"""The per-loop family of features (AutoTVM's "itervar" features). docs/features.md defines each number."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.features.sites import Access, find_sites, signed_log
from pipeline.lowering import ir
from pipeline.lowering.ir import For, PrimFunc

Row = list[list[Any]]

LOOP_KINDS = (*ir.BLOCK_AXES, *ir.THREAD_AXES, ir.UNROLL, ir.VECTORIZE, ir.PARALLEL, ir.SERIAL, ir.VTHREAD)
_ARITHMETIC = ("float_addsub", "float_mul", "float_divmod")
# A loop's rank is its level in the hierarchy of parallelism: 2 for blocks, 1 for threads, 0 for the rest.
_RANKS = {**dict.fromkeys(ir.BLOCK_AXES, 2), **dict.fromkeys((*ir.THREAD_AXES, ir.PARALLEL), 1)}


class Touch(NamedTuple):
    """The stride, footprint and reuse of one memory access, within one loop and the loops inside it."""

    stride: int
    elements: int  # the product of the extents of the loops that index the access; TVM's "count"
    reuse: int  # the product of the other extents
    thread_elements: int  # the same two products, over the loops of this loop's rank alone
    thread_reuse: int


def get_itervar_feature(func: PrimFunc, take_log: bool = False) -> list[Row]:
    """Return AutoTVM's per-loop features, with one row for each loop in program order.

    A row holds the entries `_itervar_`, `_attr_` and `_arith_`, and then one entry for each memory access.
    """
    nests: dict[int, tuple[For, ...]] = {}  # keyed by the loop's identity, because names recur
    arithmetic: dict[int, Counter[str]] = {}
    touched: dict[int, dict[str, Touch]] = {}
    numbers: Counter[str] = Counter()
    for site in find_sites(func):
        if site.store.initial:
            continue
        for depth, loop in enumerate(site.loops, 1):
            nests.setdefault(id(loop), site.loops[:depth])
        for loop in site.loops[-1:]:
            arithmetic.setdefault(id(loop), Counter()).update(site.operations)
        for access in site.accesses:
            name = f"{access.buffer.name}_{numbers[access.buffer.name]}"
            numbers[access.buffer.name] += 1
            for loop, touch in zip(site.loops, touches(access, site.loops), strict=True):
                touched.setdefault(id(loop), {})[name] = touch
    return [_row(nest, arithmetic.get(key, Counter()), touched[key], take_log) for key, nest in nests.items()]


def flatten_itervar_feature(rows: Sequence[Row]) -> NDArray[np.float64]:
    """Concatenate the numbers in the rows from `get_itervar_feature` into one flat array."""
    return np.array([number for row in rows for entry in row[1:] for number in entry[1:]], np.float64)


def get_itervar_feature_flatten(func: PrimFunc, take_log: bool = True) -> NDArray[np.float64]:
    return flatten_itervar_feature(get_itervar_feature(func, take_log))


def touches(access: Access, loops: Sequence[For]) -> list[Touch]:
    """Return the stride, footprint and reuse of a memory access at each enclosing loop, outermost first."""
    found: list[Touch] = []
    count = reuse = 1
    below: dict[int, tuple[int, int]] = {}  # by rank: count and reuse of the nearest child of one rank less
    child_rank = None
    for loop in reversed(loops):
        rank = _RANKS.get(loop.kind, 0)
        if child_rank == rank - 1:
            below[rank] = count, reuse
        child_rank = rank
        if stride := access.strides.get(loop.var, 0):
            count *= loop.extent
        else:
            reuse *= loop.extent
        threads = (count // below[rank][0], reuse // below[rank][1]) if rank in below else (0, 0)
        found.append(Touch(stride, count, reuse, *threads))
    return found[::-1]


def _row(nest: tuple[For, ...], operations: Counter[str], touched: dict[str, Touch], take_log: bool) -> Row:
    def scaled(*numbers: int) -> Sequence[float]:
        return [signed_log(number) for number in numbers] if take_log else numbers

    loop = nest[-1]
    top_down = math.prod(outer.extent for outer in nest)
    bottom_up = max(touch.elements * touch.reuse for touch in touched.values())
    one_hot = [int(loop.kind == kind) for kind in LOOP_KINDS]
    return [
        ["_itervar_", loop.var],
        ["_attr_", *scaled(loop.extent), len(nest), *scaled(top_down, bottom_up), *one_hot],
        ["_arith_", *scaled(*(operations[name] for name in _ARITHMETIC))],
        *([name, *scaled(stride, -1, *rest)] for name, (stride, *rest) in sorted(touched.items())),
    ]
