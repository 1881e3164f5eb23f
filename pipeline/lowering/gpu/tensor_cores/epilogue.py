"""Stores a warp's sums with wide, coalesced stores.

A lane holds only two adjacent columns of each fragment. So neighbouring lanes first trade their pairs by
shuffles, until each holds up to 16 adjacent bytes of the result. With two lanes and two fragments:

    lane 0: columns 0 1, 8 9        ->      lane 0: columns 0 1 2 3
    lane 1: columns 2 3, 10 11              lane 1: columns 8 9 10 11
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.dtypes import BOOL, itemsize
from pipeline.base.expr import Binary, Const, Expr, Index, Load, Select, conjunction
from pipeline.lowering.gpu.tensor_cores.fragments import Accumulators
from pipeline.lowering.gpu.tensor_cores.tiling import COLUMN, ROW
from pipeline.lowering.gpu.tensor_cores.warps import Warps, own_loop
from pipeline.lowering.gpu.vectors import is_aligned_vector, uniform
from pipeline.lowering.ir import SERIAL, VECTORIZE, Allocate, Block, Buffer, Element, Shuffle, Store
from pipeline.lowering.ir.simplify import Simplifier, constraint
from pipeline.lowering.ir.traversal import branch, flat_index, guarded, substitute
from pipeline.lowering.ir.warps import ROW_BYTES
from pipeline.lowering.nest.loops import NestLoop, nest

_PAIR = 2  # the adjacent columns that a lane holds of one fragment
_MOST_TRADING = 4  # the lanes that hold one row of a fragment


@dataclass(frozen=True)
class Result:
    """Where the sums go, in terms of the coordinates ROW and COLUMN."""

    buffer: Buffer
    store: Callable[[Expr], Store]  # applies the stage's fused epilogue to a sum
    guards: Sequence[Expr]  # the conditions under which the element exists


@dataclass(frozen=True)
class _Elements:
    """Loops over a lane's sums after `lanes` lanes have traded. The last loop is over adjacent columns."""

    lanes: int
    loops: list[NestLoop]
    total: Load
    coordinates: dict[str, Index]
    warps: Warps

    def each(self, body: Block, loops: Sequence[NestLoop]) -> Block:
        return nest(loops, substitute(body, self.coordinates, self.warps.ranges))


def store_sums(
    sums: Accumulators, result: Result, warps: Warps, recompute: tuple[Block, Load] | None = None
) -> Block:
    """Return the code that stores a warp's sums.

    `recompute` has code that computes the sum at (ROW, COLUMN) without tensor cores, and that sum. A thread
    runs it for all its elements if any of them is NaN.
    """
    options = (_elements(sums, lanes, warps) for lanes in (_MOST_TRADING, 2) if sums.columns % lanes == 0)
    elements = next((x for x in options if _is_one_store(x, result)), None) or _elements(sums, 1, warps)
    trades = tuple(
        stmt for bit in range(elements.lanes.bit_length() - 1) for stmt in _trade(sums, bit, warps)
    )
    stores = elements.each(guarded(list(result.guards), result.store(elements.total)), elements.loops)
    if not recompute:
        return trades + stores
    code, total = recompute
    serial = [replace(loop, kind=SERIAL) for loop in elements.loops]
    slow = elements.each(branch(conjunction(list(result.guards)), (*code, result.store(total))), serial)
    probe = Buffer(f"{sums.name}.probe", (), sums.buffer.dtype, "register", auxiliary=True)
    found = Load(probe.name, (), probe.dtype)
    return (
        *trades,
        Allocate(probe),
        Store(probe.name, (), Const(0, probe.dtype), initial=True),
        *sums.for_each(lambda indices, _: (Store(probe.name, (), sums.at(*indices), "sum"),), warps),
        *branch(Binary("eq", found, found, BOOL), stores, slow),
    )


def _elements(sums: Accumulators, lanes: int, warps: Warps) -> _Elements:
    rows, columns, count = sums.buffer.shape
    row, pair, group, element = loops = [
        own_loop("#out.row", rows),
        own_loop("#out.pair", count // _PAIR),
        own_loop("#out.group", columns // lanes),
        own_loop("#out.element", lanes * _PAIR, VECTORIZE),
    ]
    warps = warps.inside(*loops)
    held, within = affine.divide(element.index, _PAIR, warps.ranges)
    within = affine.add(within, pair.index, _PAIR)
    team, member = affine.divide(warps.lane, lanes, warps.ranges) if lanes > 1 else (warps.lane, affine.ZERO)
    # Trading swaps the lane's number within its team with the fragment's number within its group.
    source = row.index, affine.add(member, group.index, lanes), within
    position = sums.position(affine.add(held, team, lanes), source, warps)
    total = sums.at(row.index, affine.add(held, group.index, lanes), within)
    return _Elements(lanes, loops, total, dict(zip((ROW, COLUMN), position, strict=True)), warps)


def _is_one_store(elements: _Elements, result: Result) -> bool:
    vector, ranges = elements.loops[-1], elements.warps.ranges
    simplify = Simplifier(elements.coordinates, ranges)
    indices = tuple(map(simplify.index, result.store(elements.total).indices))
    flat = flat_index(Element(result.buffer.name, indices), result.buffer)
    return (
        vector.extent * itemsize(result.buffer.dtype) <= ROW_BYTES
        and is_aligned_vector(flat, vector.var, vector.extent)
        and uniform(simplify(conjunction(list(result.guards))), vector.var, vector.extent, ranges) is not None
    )


def _trade(sums: Accumulators, bit: int, warps: Warps) -> Block:
    """Return the shuffles that swap one bit of the lane's number with the same bit of the fragment's.

    Of two fragments, the lower lane keeps the first and sends the second. The upper lane does the opposite.
    """
    (rows, columns, count), distance, dtype = sums.buffer.shape, 1 << bit, sums.buffer.dtype
    extents = {"row": rows, "high": columns // (2 * distance), "low": distance, "element": count}
    row, high, low, element = loops = [own_loop(f"#trade.{name}", extent) for name, extent in extents.items()]
    column = affine.add(low.index, high.index, 2 * distance)
    first, second = ((row.index, affine.shift(column, offset), element.index) for offset in (0, distance))
    low_bits = affine.divide(warps.lane, 2 * distance, warps.ranges)[1]
    is_upper = constraint(affine.shift(low_bits, -distance), warps.ranges)
    received = Load(f"{sums.name}.received", (), dtype)
    body = (
        Allocate(Buffer(received.tensor, (), dtype, "register", auxiliary=True)),
        Shuffle(
            Element(received.tensor, ()), Select(is_upper, sums.at(*first), sums.at(*second), dtype), distance
        ),
        Store(sums.name, first, Select(is_upper, received, sums.at(*first), dtype)),
        Store(sums.name, second, Select(is_upper, sums.at(*second), received, dtype)),
    )
    return nest(loops, body)
