"""Split each vectorised loop into vectors of the machine's width.

    for j in vectorize(20): ...    ->    for j' in unroll(3):
                                             for j in vectorize(8):
                                                 if j' * 8 + j < 20: ...

Afterwards the extent of a vector loop is a power of two. The last dimension of an accumulator is padded to a
whole number of vectors, so that it can be loaded and stored without a mask.

A vector normally fills one register. The exception is a long loop over a function such as `exp`, which is one
long chain of dependent instructions. That loop gets vectors of several registers, and LLVM splits them into
independent chains that the core can overlap.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BITS, BOOL, HALVES, computed_in
from pipeline.base.expr import (
    TRUE,
    Binary,
    Constraint,
    Expr,
    Index,
    Load,
    Unary,
    conjuncts,
    operands,
    variables,
    walk,
)
from pipeline.base.functions import BUILTINS
from pipeline.base.integers import ceil_div, round_up
from pipeline.base.target import Cpu
from pipeline.lowering.ir import (
    SERIAL,
    UNROLL,
    VECTORIZE,
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Stmt,
    Store,
    statements,
)
from pipeline.lowering.ir.simplify import below
from pipeline.lowering.ir.traversal import (
    bound_index,
    enter,
    guarded,
    loads_in,
    map_blocks,
    ranges_inside,
    substitute,
)
from pipeline.lowering.passes.edges import peel_edges

_UNROLLED_VECTORS = 4  # the most vectors to unroll in an ordinary loop
_MOST_REGISTERS = 64  # the most vectors to unroll in a loop over an accumulator
_CHAINS = {name for name, builtin in BUILTINS.items() if builtin.long_chain}
_CHAIN_REGISTERS = 8  # the registers that one chain of a function needs, with its constants


def split_vectors(block: Block, buffers: Mapping[str, Buffer], cpu: Cpu, sizes: Ranges) -> Block:
    return _VectorSplitter(buffers, cpu).block(block, sizes)


def vector_width(extent: int, dtype: str, cpu: Cpu) -> int:
    """Return the number of lanes for a loop of this extent. Half-precision types count as float32."""
    return min(cpu.lanes("float32" if dtype in HALVES else dtype), 1 << (extent - 1).bit_length())


@dataclass(frozen=True)
class _VectorSplitter:
    buffers: Mapping[str, Buffer]
    cpu: Cpu

    def block(self, block: Block, ranges: Ranges) -> Block:
        return tuple(
            new for stmt in block for new in self._peeled(stmt, ranges) or (self._statement(stmt, ranges),)
        )

    def _peeled(self, loop: Stmt, ranges: Ranges) -> Block | None:
        """If the statement is a vector loop with edges, return it as its edges and its interior."""
        if not isinstance(loop, For) or loop.kind != VECTORIZE:
            return None
        stores = [stmt for stmt in statements(loop.body) if isinstance(stmt, Store)]
        values = [x for store in stores for x in _lane_values(store.value, loop.var)]
        width, in_registers = self._width(loop)
        if in_registers or not values or self._is_chain(loop):  # A chain gains more from wider vectors.
            return None
        narrowest = min(
            BITS[x.dtype] for x in (*values, stores[0].value) if isinstance(x, Load) or x is stores[0].value
        )
        widest = max(BITS[computed_in(x.dtype)] for x in values)
        # A vector of the narrowest elements fills a register, unless that makes others fill more than two.
        bits = max(narrowest, widest // 2) if widest < 32 else 32 if widest > narrowest else widest
        width = min(8 * self.cpu.vector_bytes // bits, 1 << (loop.extent - 1).bit_length())
        return peel_edges(loop, width, narrowest >= 32 or self.cpu.has("avx512bw"), ranges)

    def _statement(self, stmt: Stmt, ranges: Ranges) -> Stmt:
        if isinstance(stmt, Allocate) and stmt.buffer.scope == "register" and stmt.buffer.shape:
            *rows, last = stmt.buffer.shape
            width = vector_width(last, stmt.buffer.dtype, self.cpu)
            return Allocate(replace(stmt.buffer, shape=(*rows, round_up(last, width))))
        if not isinstance(stmt, For):
            return map_blocks(stmt, lambda block: self.block(block, ranges_inside(ranges, stmt)))
        if stmt.kind == VECTORIZE:
            return self._split(stmt, ranges)
        if stmt.kind == SERIAL and (width := self._transposed_tile_size(stmt)):
            # The vector loop is not peeled, which would break up the squares.
            vectors = self._statement(stmt.body[0], enter(ranges, stmt))
            return self._tile_transposition(replace(stmt, body=(vectors,)), width, ranges)
        return replace(stmt, body=self.block(stmt.body, enter(ranges, stmt)))

    def _width(self, loop: For) -> tuple[int, bool]:
        """Return the number of lanes for the loop, and whether the loop accesses an accumulator."""
        stores = [stmt for stmt in statements(loop.body) if isinstance(stmt, Store)]
        names = [name for store in stores for name in (store.buffer, *(x.tensor for x in loads_in(store)))]
        touched = [self.buffers[name] for name in names]
        registers = [buffer for buffer in touched if buffer.scope == "register"]
        widths = (vector_width(loop.extent, buffer.dtype, self.cpu) for buffer in registers or touched)
        return min(widths), bool(registers)

    def _split(self, loop: For, ranges: Ranges) -> For:
        width, in_registers = self._width(loop)
        wide = width * max(1, self.cpu.registers // _CHAIN_REGISTERS)
        mostly_masked = loop.extent == wide and _ends_at_run_time(loop)
        fills_wide_vectors = loop.extent > 4 * wide or (loop.extent % wide == 0 and not mostly_masked)
        if not in_registers and fills_wide_vectors and self._is_chain(loop):
            width = wide
        if width == loop.extent:
            return loop
        count = ceil_div(loop.extent, width)
        unrolled = count <= (_MOST_REGISTERS if in_registers else _UNROLLED_VECTORS)
        outer, inner = _strip_mine(loop, width, ranges)
        return replace(outer, kind=UNROLL if unrolled else SERIAL, body=(inner,))

    def _is_chain(self, loop: For) -> bool:
        """Return whether the loop computes a long-latency function, and has only contiguous loads."""
        stores = [stmt for stmt in statements(loop.body) if isinstance(stmt, Store)]
        calls = (node for store in stores for node in walk(store.value) if isinstance(node, Unary | Binary))
        flats = (bound_index(load, self.buffers[load.tensor]) for store in stores for load in loads_in(store))
        return any(call.op in _CHAINS and loop.var in variables(call) for call in calls) and all(
            affine.stride(flat, loop.var) in (0, 1) for flat in flats
        )

    def _transposed_tile_size(self, loop: For) -> int:
        """Return the tile size if this loop and the vector loop inside it read a transposed operand, else 0.

        An operand is transposed if it is contiguous along this loop and strided along the vector loop.
        """
        inner = loop.body[0]
        if len(loop.body) > 1 or not isinstance(inner, For) or inner.kind != VECTORIZE or loop.reduces:
            return 0
        width, in_registers = self._width(inner)
        for load in (load for stmt in statements(inner.body) for load in loads_in(stmt)):
            flat = bound_index(load, self.buffers[load.tensor])
            if affine.stride(flat, loop.var) == 1 and (affine.stride(flat, inner.var) or 0) >= width:
                return 0 if in_registers or not 4 <= width <= min(loop.extent, 16) else width
        return 0

    def _tile_transposition(self, loop: For, width: int, ranges: Ranges) -> For:
        """Tile `loop` and its inner vector loop into squares of side `width`, for `transpose_loads`."""
        (vectors,) = loop.body
        assert isinstance(vectors, For)
        if vectors.kind == VECTORIZE:
            vectors = For(f"{vectors.var}'", 1, SERIAL, (vectors,))
        (lanes,) = vectors.body
        assert isinstance(lanes, For)
        outer, run = _strip_mine(replace(loop, body=lanes.body), width, enter(enter(ranges, vectors), lanes))
        tile = replace(run, kind=UNROLL, body=(replace(lanes, body=run.body),))
        return replace(outer, body=(replace(vectors, kind=SERIAL, body=(tile,)),))


def _lane_values(expr: Expr, var: str) -> Iterator[Expr]:
    """Yield the nodes of a stored value that differ between lanes, apart from indices and conditions."""
    if var in variables(expr) and not isinstance(expr, Index | Constraint):
        yield from [expr] * (expr.dtype != BOOL)
        for operand in operands(expr):
            yield from _lane_values(operand, var)


def _ends_at_run_time(loop: For) -> bool:
    """Return whether a guard such as `j < N` may end the loop early, at an extent that varies."""
    guards = (stmt.condition for stmt in loop.body if isinstance(stmt, If) and stmt.remainder)
    indices = (part.index for guard in guards for part in conjuncts(guard) if isinstance(part, Constraint))
    return any(affine.stride(x, loop.var) and any(weight > 0 for _, weight in x.terms) for x in indices)


def _strip_mine(loop: For, width: int, ranges: Ranges) -> tuple[For, For]:
    """Split a loop into an outer loop, whose body is left empty, and an inner loop of `width` iterations.

    The outer variable's name ends in a prime, which no schedule can use, so the name is unique.
    """
    limits = tuple(affine.divide(affine.shift(x, width - 1), width, ranges)[0] for x in loop.limits)
    outer = For(f"{loop.var}'", ceil_div(loop.extent, width), SERIAL, (), loop.reduces, limits)
    inner = replace(loop, extent=width, limits=())
    ranges = enter(enter(ranges, outer), inner)
    step = width if outer.extent > 1 else 0
    value = affine.add(affine.variable(loop.var), affine.variable(outer.var), step)
    guards = (below(value, end, ranges) for end in (affine.constant(loop.extent), *loop.limits))
    body = substitute(loop.body, {loop.var: value}, ranges)
    return outer, replace(inner, body=guarded([guard for guard in guards if guard != TRUE], *body))
