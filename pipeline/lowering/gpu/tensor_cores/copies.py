"""Copies an operand's tile from global to shared memory, with all the threads of a block.

The tile is cut into *chunks* of elements that are adjacent in the source, and neighbouring threads take
neighbouring chunks. A chunk of 4 to 16 aligned bytes that needs no conversion is one `cp.async`. Any other
chunk is first fetched into registers as it is stored. Later, when the loads have had time to arrive, it is
converted, transposed if the tile lies the other way, and stored to shared memory.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import itemsize
from pipeline.base.expr import TRUE, Const, Expr, Index, Load, conjunction, loads, variables
from pipeline.base.integers import ceil_div
from pipeline.lowering.gpu.tensor_cores.context import Context
from pipeline.lowering.gpu.tensor_cores.masks import Masked
from pipeline.lowering.gpu.tensor_cores.tiles import SharedTile
from pipeline.lowering.gpu.tensor_cores.tiling import TERM
from pipeline.lowering.gpu.tensor_cores.warps import Warps, own_loop
from pipeline.lowering.gpu.vectors import is_aligned_vector, unguarded_loads, uniform
from pipeline.lowering.ir import VECTORIZE, Allocate, AsyncCopy, Block, Buffer, Element, Store
from pipeline.lowering.ir.simplify import Simplifier, below
from pipeline.lowering.ir.traversal import bound_index, branch, flat_index, substitute
from pipeline.lowering.ir.warps import REGISTER_BYTES, ROW_BYTES
from pipeline.lowering.nest.loops import NestLoop, digits, nest

SLOT = "#slot"  # In a `Copy`, this variable stands for the slot that is being filled.
_CHUNK, _ELEMENT, _STORED = "#chunk", "#element", "#stored"
_STRETCH = 16  # elements
_SECTOR_BYTES = 32  # the unit in which global memory is read


@dataclass(frozen=True)
class Chunks:
    """An operand cut into chunks of `width` elements along the coordinate `along`.

    In the expressions, that coordinate is `width * _CHUNK + _ELEMENT`.
    """

    along: str
    width: int
    value: Expr
    condition: Expr  # the same for all the elements of a chunk
    # The loads to fetch, each with the number of elements that share it, as two 4-bit weights share a byte.
    fetched: Mapping[Load, int]

    @property
    def nbytes(self) -> int:
        return self.width * itemsize(self.value.dtype)

    @property
    def prefers_transposed_tile(self) -> bool:
        """Whether the source has the elements of one term adjacent, and a tile is best laid out the same way.

        Bytes are transposed during the copy instead, as a fragment needs four terms in each register.
        """
        return self.along != TERM and itemsize(self.value.dtype) > 1

    def is_plain_copy(self, transposed: bool) -> bool:
        """Return whether a chunk goes into such a tile as 4 or more adjacent bytes, as `cp.async` needs."""
        is_load = isinstance(self.value, Load) and self.fetched.get(self.value) == 1
        return is_load and self.nbytes >= REGISTER_BYTES and transposed == (self.along != TERM)


class Copy(NamedTuple):
    """The code that fills one slot of a tile. An asynchronous copy has no `finish` and no `registers`."""

    tile: SharedTile
    start: Block
    finish: Block = ()
    registers: Block = ()  # the allocations


def find_chunks(
    operand: Masked, side: str, context: Context, ranges: Ranges, most: int = ROW_BYTES
) -> Chunks:
    """Cut an operand into the widest chunks, of at most `most` elements, that have aligned vector loads.

    `side` is its coordinate other than TERM.
    """
    tensors = {load.tensor: context.buffer(load.tensor) for load in loads(operand.value)}
    largest = max(loads(operand.value), key=lambda x: tensors[x.tensor].size, default=None)
    offset = bound_index(largest, tensors[largest.tensor]) if largest else affine.ZERO
    along = min((TERM, side), key=lambda var: _spread(offset, var))
    direct, extent = list(dict.fromkeys(_streams(operand.value, along))), ranges[along][1] + 1
    width = math.gcd(extent, most, ROW_BYTES // itemsize(operand.value.dtype))
    while True:
        known = {**ranges, _CHUNK: (0, extent // width - 1), _ELEMENT: (0, width - 1)}
        element = affine.variable(_ELEMENT) if width > 1 else affine.ZERO
        cut = Simplifier({along: affine.add(element, affine.variable(_CHUNK), width)}, known)
        whole = cut(conjunction(list(operand.conditions)))
        condition = uniform(whole, _ELEMENT, width, known) if width > 1 else whole
        sharing = {x: _sharing(x, width, tensors, known) for x in map(cut, direct) if isinstance(x, Load)}
        if condition and all(sharing.values()):  # This always holds for single elements.
            return Chunks(along, width, cut(operand.value), condition, sharing)
        width //= 2


def _spread(offset: Index, var: str) -> int:
    """Return over how many short stretches of memory the first values of `var` spread an access."""
    if (stride := affine.stride(offset, var)) is not None:
        return min(abs(stride), _STRETCH) or _STRETCH + 1
    origin = dict.fromkeys(variables(offset), affine.ZERO)
    points = (Simplifier({**origin, var: affine.constant(at)}, {}).index(offset) for at in range(_STRETCH))
    return len({(point.terms, point.offset // _STRETCH) for point in points})


def _streams(value: Expr, along: str) -> Iterator[Load]:
    """Yield the loads that can be fetched ahead. Of a table's entry `T[W[k]]`, that is only the index."""
    for load in unguarded_loads(value):
        if any(along in variables(inner) for inner in loads(load)[1:]):
            for index in load.indices:
                yield from _streams(index, along)
        else:
            yield load


def _sharing(load: Load, width: int, tensors: Mapping[str, Buffer], ranges: Ranges) -> int:
    """Return how many elements of a chunk share each loaded value, or 0 if the values are not one vector."""
    for shared in (1 << bit for bit in reversed(range(width.bit_length()))):
        first = _stored_element(load, width, shared, ranges)
        if _ELEMENT not in variables(first):
            flat = flat_index(first, tensors[load.tensor])
            return shared if shared == width or is_aligned_vector(flat, _STORED, width // shared) else 0
    return 0


def _stored_element(load: Load, width: int, shared: int, ranges: Ranges) -> Load:
    """Rewrite a chunk's load over `_STORED`, which counts groups of `shared` elements.

    `_ELEMENT` then counts within a group, and disappears if a group really loads one value.
    """
    known = {**ranges, _STORED: (0, width // shared - 1), _ELEMENT: (0, shared - 1)}
    group, within = own_loop(_STORED, width // shared), own_loop(_ELEMENT, shared)
    index = Simplifier({_ELEMENT: affine.add(within.index, group.index, shared)}, known).index
    return Load(load.tensor, tuple(map(index, load.indices)), load.dtype)


def plan_copy(tile: SharedTile, chunks: Chunks, side: str, warps: Warps, asynchronous: bool) -> Copy:
    """Return the code that copies an operand into a tile. Only a plain copy can be `asynchronous`."""
    along_terms = chunks.along == TERM
    length, lines = (tile.terms, tile.sides) if along_terms else (tile.sides, tile.terms)
    transposes = along_terms == tile.transposed
    # To transpose, a thread takes the same chunk of several lines, so that it can store whole words.
    stack = own_loop(f"{tile.name}#line", REGISTER_BYTES // itemsize(tile.dtype) if transposes else 1)
    count = length // chunks.width
    together = math.gcd(count, _SECTOR_BYTES // chunks.nbytes) if transposes else count
    extents = [count // together, lines // stack.extent, together]
    rounds = own_loop(f"{tile.name}#round", ceil_div(math.prod(extents), warps.threads))
    element = own_loop(_ELEMENT, chunks.width)
    ranges = {
        **warps.inside(rounds, stack, element).ranges,
        SLOT: (0, tile.slots - 1),
        _CHUNK: (0, count - 1),
    }
    position = affine.add(warps.thread, rounds.index, warps.threads)
    exists = below(position, math.prod(extents), ranges)
    if extents[0] == 1:
        outer, (line, inner) = affine.ZERO, digits(position, extents[1:], ranges)
    else:
        outer, line, inner = digits(position, extents, ranges)
    chunk, line = affine.add(inner, outer, together), affine.add(stack.index, line, stack.extent)

    def place(offset: Index) -> tuple[Index, ...]:
        along = affine.add(offset, chunk, chunks.width)
        return tile.at(affine.variable(SLOT), *((line, along) if along_terms else (along, line)))

    def each_round(body: Block) -> Block:
        values = {_CHUNK: chunk, side if along_terms else TERM: line}
        return nest([rounds], branch(exists, substitute(body, values, ranges)))

    if asynchronous:
        assert chunks.is_plain_copy(tile.transposed) and isinstance(chunks.value, Load)
        first = _stored_element(chunks.value, 1, 1, ranges)
        copy = AsyncCopy(Element(tile.name, place(affine.ZERO)), first, chunks.nbytes, chunks.condition)
        return Copy(tile, each_round((copy,)))
    registers, fetch, value = _fetch(tile.name, chunks, rounds, stack, ranges)
    order = [element, stack] if transposes else [stack, element]
    store = Store(tile.name, place(element.index), value)
    finish = nest([order[0], own_loop(order[1].var, order[1].extent, VECTORIZE)], (store,))
    return Copy(tile, each_round(nest([stack], fetch)), each_round(finish), registers)


def _fetch(
    name: str, chunks: Chunks, rounds: NestLoop, stack: NestLoop, ranges: Ranges
) -> tuple[Block, Block, Expr]:
    """Return the registers for a chunk's loads, the code that fills them, and an element's value."""
    allocations: Block = ()
    fetch: Block = ()
    clear: Block = ()
    held: dict[Load, Expr] = {}
    for number, (load, shared) in enumerate(chunks.fetched.items(), 1):
        stored = own_loop(_STORED, chunks.width // shared, VECTORIZE)
        shape = rounds.extent, stack.extent, stored.extent
        buffer = Buffer(f"{name}.fetched{number}", shape, load.dtype, "register", pipelined=True)
        slot = rounds.index, stack.index, stored.index
        allocations += (Allocate(buffer),)
        fetch += nest(
            [stored], (Store(buffer.name, slot, _stored_element(load, chunks.width, shared, ranges)),)
        )
        clear += nest([stored], (Store(buffer.name, slot, Const(0, load.dtype)),))
        offset = affine.divide(own_loop(_ELEMENT, chunks.width).index, shared, ranges)[0]
        held[load] = Load(buffer.name, (*slot[:2], offset), load.dtype)
    value = Simplifier({}, ranges, lambda load: held.get(load, load))(chunks.value)
    if value not in held.values() and chunks.condition != TRUE:  # Zeros may not convert to zero.
        value = Masked(value, (chunks.condition,)).expr
    return allocations, branch(chunks.condition, fetch, clear), value
