"""Emit statements as LLVM IR. A back end subclasses `Emitter` to allocate buffers and run parallel loops."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.base import affine
from pipeline.base.dtypes import BOOL, is_float
from pipeline.base.expr import Binary, Const, Expr, Load, Unary, conjunction, conjuncts, loads, variables
from pipeline.codegen.emitter.arithmetic import ALWAYS, NEVER, constant
from pipeline.codegen.emitter.builder import Value
from pipeline.codegen.emitter.columns import Columns
from pipeline.codegen.emitter.expressions import ExpressionEmitter
from pipeline.codegen.emitter.gathers import compacted
from pipeline.codegen.emitter.interleaving import has_independent_chains, interleaved
from pipeline.codegen.emitter.memory import Address
from pipeline.language.bounds import can_fail
from pipeline.language.operator import identity
from pipeline.lowering.ir import (
    SERIAL,
    UNROLL,
    VECTORIZE,
    Allocate,
    Barrier,
    Block,
    Buffer,
    Call,
    CrossReduce,
    DeviceKernel,
    Element,
    For,
    If,
    Let,
    PipelinedCopy,
    Stmt,
    Store,
    Transpose,
    WarpStmt,
    statements,
)
from pipeline.lowering.ir.simplify import negate
from pipeline.lowering.ir.traversal import buffers_read, buffers_written, ranges_where
from pipeline.schedule.reduction import OPERATIONS

_MODERATE = 2.0**100  # Up to here, a number and its reciprocal are both normal floats.


class Emitter(ExpressionEmitter, ABC):
    """Writes the LLVM IR for a loop nest's statements. The base class handles their expressions."""

    _reducing = False  # whether the vector loop is a reduction loop
    across_lanes = False  # whether the statements are inside a `CrossReduce`
    chains = 1  # how many long chains of instructions the core can overlap
    _columns: Columns | None = None
    sizes: frozenset[str] = frozenset()  # those of the `counters` that are run-time sizes
    _interleaves = False
    may_speculate = False  # whether gathers may be loaded from windows

    @abstractmethod
    def allocate(self, buffer: Buffer) -> Value:
        """Reserve the buffer's memory, and return a pointer to it."""

    @abstractmethod
    def special(self, stmt: Stmt) -> None:
        """Emit a statement that depends on the back end: a parallel loop, a GPU loop or a barrier."""

    def call(self, call: Call, mask: Value, kept: Value) -> None:
        """Emit a dot-product instruction for the lanes in `mask`. A back end that has any overrides this.

        `kept` is the looser mask for an accumulator in registers (see `_masked`).
        """
        raise AssertionError(f"This back end has no instruction {call.function}.")

    def warp_statement(self, stmt: WarpStmt) -> None:
        raise AssertionError(f"Only the CUDA back end has a {type(stmt).__name__}.")

    def changed_by(self, block: Block) -> set[str]:
        """Return the names of the buffers whose contents may change while the block runs."""
        return buffers_written(block)

    def block(self, block: Block) -> None:
        for stmt in block:
            match stmt:
                case Store() | If() | Call():
                    self._masked((stmt,), ALWAYS, ALWAYS)
                case Transpose():
                    self._transpose(stmt)
                case Allocate(buffer):
                    self.buffers[buffer.name] = buffer, self.allocate(buffer)
                    self.memory.forget({buffer.name})
                case For() if stmt.kind in (SERIAL, UNROLL, VECTORIZE):
                    with self._speculating(stmt), self.within(stmt):
                        self.loop(stmt)
                case Let():
                    value = self.ops.cast(self.value(stmt.value), self.index_type)
                    with self.within(stmt):
                        self.counters[stmt.var] = value
                        self.block(stmt.body)
                case For() | Barrier():
                    self.special(stmt)
                case CrossReduce():
                    self.across_lanes = True
                    self.block(stmt.body)
                    self.across_lanes = False
                case DeviceKernel() | PipelinedCopy():
                    raise AssertionError(f"The GPU passes must remove each {type(stmt).__name__}.")
                case _:
                    self.warp_statement(stmt)

    @contextmanager
    def within(self, loop: For | Let) -> Iterator[None]:
        """Record the range of the loop's variable while its body is emitted."""
        self.ranges[loop.var] = (0, loop.extent - 1)
        yield
        del self.ranges[loop.var]
        self.counters.pop(loop.var, None)
        self.unrolled.pop(loop.var, None)

    def loop(self, loop: For) -> None:
        if loop.kind == UNROLL or (loop.extent == 1 and not loop.limits):
            with self._interleaving(loop), self._holding_columns(loop):
                for iteration in range(loop.extent):
                    self.unrolled[loop.var] = iteration
                    self.block(loop.body)
        elif loop.kind == VECTORIZE:
            self.lane, self.width, self._reducing = loop.var, loop.extent, loop.reduces
            self.block(loop.body)
            self.lane, self.width = "", 1
        else:
            with self.builder.loop(self.trip_count(loop), self.changed_by(loop.body)) as counter:
                self.counters[loop.var] = counter
                self.block(loop.body)

    def trip_count(self, loop: For) -> Value:
        count = constant(loop.extent, self.index_type)
        for limit in loop.limits:
            count = self.ops.binary("min", count, self.ops.cast(self.value(limit), self.index_type))
        return count

    def _transpose(self, tile: Transpose) -> None:
        (column, size), (row, _) = tile.axes

        def vector_at(
            name: str, access: Load | Element, along: str, across: str, at: int
        ) -> tuple[Address, Value]:
            self.lane, self.unrolled[across] = along, at
            mask = self.value(tile.condition) if access is tile.source else ALWAYS
            place = self.place(name, access, mask)
            del self.unrolled[across]
            return place, mask

        self.width = size
        self.ranges.update({column: (0, size - 1), row: (0, size - 1)})
        sources = (vector_at(tile.source.tensor, tile.source, column, row, at) for at in range(size))
        rows = [self.memory.load(place, size, mask) for place, mask in sources]
        for at, vector in enumerate(self.memory.transposed(rows)):
            place, _ = vector_at(tile.destination.buffer, tile.destination, row, column, at)
            self.memory.store(place, vector, ALWAYS)
        del self.ranges[column], self.ranges[row]
        self.lane, self.width = "", 1

    @contextmanager
    def _interleaving(self, loop: For) -> Iterator[None]:
        """Interleave the instructions emitted for an unrolled loop's slow, independent iterations."""
        if self._interleaves or self.chains == 1 or not has_independent_chains(loop):
            yield
            return
        lines = self.builder.scopes[-1].lines
        start, self._interleaves = len(lines), True
        yield
        lines[start:], self._interleaves = interleaved(lines[start:], self.chains), False

    @contextmanager
    def _speculating(self, loop: For) -> Iterator[None]:
        """Let an unrolled nest load its gathers from windows, and repeat the nest if those miss."""
        if not self.may_speculate or loop.kind == SERIAL or not _only_writes(loop):
            yield
            return
        store = next(stmt for stmt in statements(loop.body) if isinstance(stmt, Store))
        self.may_speculate = False
        with self.gathers.speculating(store, self.buffers[store.buffer][0]) as speculation:
            yield
        if speculation.missed:
            missed = self.builder.here(f"load i1, {speculation.missed}", BOOL)
            for is_done in self.builder.branches(self.ops.invert(missed), likely=True):
                self.memory.forget(buffers_read(loop.body))  # Reusing earlier loads would cost registers.
                self.block(() if is_done else (compacted(loop),))
        self.may_speculate = True

    @contextmanager
    def _holding_columns(self, loop: For) -> Iterator[None]:
        """Defer the strided stores of an unrolled loop until its end, where they can be combined."""
        if self._columns or not _only_writes(loop):
            yield
            return
        self._columns = Columns(self.memory)
        yield
        self._columns.flush()
        self._columns = None

    def _masked(self, block: Block, mask: Value, kept: Value) -> None:
        """Emit stores, calls and branches under a predicate, so that only the lanes in `mask` take effect.

        An accumulator in registers is updated under the looser mask `kept`, which saves a blend. That mask
        also includes the lanes beyond the edge of a tile, which may hold anything because they are never
        stored.
        """
        ops = self.ops
        for stmt in block:
            if isinstance(stmt, Store):
                self._store(stmt, mask, kept)
                continue
            if isinstance(stmt, Call):
                self.call(stmt, mask, kept)
                continue
            assert isinstance(stmt, If)
            condition = self.value(stmt.condition, mask)
            if condition.width > 1:
                for arm, lanes in ((stmt.body, condition), (stmt.orelse, ops.invert(condition))):
                    if arm and (active := ops.both(mask, lanes)) != NEVER:
                        tail_is_unused = stmt.remainder and not self._reducing
                        binding = self._for_all_lanes(stmt.condition) if tail_is_unused else lanes
                        self._masked(arm, active, ops.both(kept, binding))
                continue
            # A branch on data mostly tests that a key is in range, which LLVM would guess to be rare.
            for taken in condition.known or self.builder.branches(condition, bool(loads(stmt.condition))):
                arm = stmt.body if taken else stmt.orelse
                if self.lane:
                    self._masked(arm, mask, kept)
                elif variables(stmt.condition) <= self.sizes:
                    self._block_where(arm, stmt.condition if taken else negate(stmt.condition))
                else:
                    self.block(arm)

    def _block_where(self, block: Block, condition: Expr) -> None:
        """Emit a block with the variables' ranges narrowed by assuming that `condition` holds.

        A run-time size that is left with one value becomes a constant.
        """
        ranges, unrolled = self.ranges, self.unrolled
        self.ranges = dict(ranges_where(ranges, condition))
        fixed = {
            str(x): low for x, (low, high) in self.ranges.items() if low == high and ranges[x] != (low, high)
        }
        self.unrolled = unrolled | fixed
        self.block(block)
        self.ranges, self.unrolled = ranges, unrolled

    def _for_all_lanes(self, guard: Expr) -> Value:
        """Evaluate the conjuncts of a guard that are the same in all lanes, such as a reduction's bound."""
        return self.value(
            conjunction([part for part in conjuncts(guard) if self.lane not in variables(part)])
        )

    def _store(self, store: Store, mask: Value, kept: Value) -> None:
        ops, memory, combiner = self.ops, self.memory, store.combiner
        place = self.place(store.buffer, store, mask)
        if store.stream_offset and (rank := len(self.buffers[store.stream][0].shape)):
            element = Element(store.stream, (*[affine.ZERO] * (rank - 1), store.stream_offset))
            memory.prefetch_once(self.place(store.stream, element, mask))
        for tensor, distance in store.prefetch:
            if tensor == store.buffer and place.stride == 1:
                memory.prefetch(place, distance)
                continue
            # A gather is prefetched through `stream` instead: its own address is valid only under its guards.
            load = next((x for x in loads(store.value) if x.tensor == tensor and not can_fail(x)), None)
            if load and (source := self.place(tensor, load, mask)).stride == 1:
                memory.prefetch(source, distance)
        if place.stride == 0 and self.width > 1:
            value = self.value(store.value, mask)
            if self.across_lanes and combiner:
                nothing = constant(identity(combiner, value.dtype).value, value.dtype)
                lanes = ops.widen(ops.select(mask, value, nothing), self.width)
                value = ops.fold_lanes(OPERATIONS[combiner], lanes)
            elif value.width > 1:  # The axis has an extent of 1, so only the first lane exists.
                value = ops.shuffle(value, value, [0])
            if combiner:
                value = ops.binary(OPERATIONS[combiner], memory.load(place, 1, mask), value)
            memory.store(place, value, ops.any_lane(mask))
            return
        in_registers = place.buffer.scope == "register"
        if combiner:
            earlier = memory.load(place, self.width, ALWAYS if in_registers else mask)
            value = self.combined(place, earlier, store, mask)
        else:
            value = self.value(store.value, mask)
        if in_registers and kept != ALWAYS:
            value = ops.select(kept, value, memory.load(place, self.width, ALWAYS))
        value = ops.widen(value, self.width)
        if in_registers or not (self._columns and self._columns.hold(place, value, mask)):
            memory.store(place, value, ALWAYS if in_registers else mask)

    def combined(self, place: Address, earlier: Value, store: Store, mask: Value) -> Value:
        """Emit a reduction's update of the accumulator value `earlier`, as an FMA where possible."""
        is_float_sum = store.combiner == "sum" and is_float(earlier.dtype)
        if not is_float_sum or not (products := _products(store.value)):
            return self.ops.binary(OPERATIONS[store.combiner or ""], earlier, self.value(store.value, mask))
        for a, b in products:
            earlier = self.ops.fma(self.value(a, mask), self.value(b, mask), earlier)
        return earlier


def _products(term: Expr) -> list[tuple[Expr, Expr]]:
    """Return the pairs of factors whose products add up to a sum's term, or [] if it has another form.

    A division by a literal multiplies by its reciprocal, whose error is no more than that of one addition.
    """
    match term:
        case Binary("mul", a, b):
            return [(a, b)]
        case Binary("div", Binary("div", a, Const(x)), Const(y, dtype)) if min(abs(x), abs(y)) >= 1:
            return _products(Binary("div", a, Const(x * y, dtype), dtype))
        case Binary("div", a, Const(divisor, dtype)) if 1 / _MODERATE < abs(divisor) < _MODERATE:
            return [(a, Const(1 / divisor, dtype))]
        case Unary("neg", a):
            return [(Unary("neg", x, x.dtype), y) for x, y in _products(a)]
        case Binary("sub", a, b):
            return _products(Binary("add", a, Unary("neg", b, b.dtype), b.dtype))
        case Binary("add", a, b) if (first := _products(a)) and (second := _products(b)):
            return first + second
    return []


def _only_writes(loop: For) -> bool:
    """Return whether the loop is a fully unrolled nest around one store that does not read its own buffer."""
    inner = list(statements(loop.body))
    leaves = [stmt for stmt in inner if not isinstance(stmt, For | If)]
    match leaves:
        case [Store(buffer, combiner=None)]:
            flat = all(stmt.kind in (UNROLL, VECTORIZE) for stmt in inner if isinstance(stmt, For))
            return flat and buffer not in buffers_read(loop.body)
    return False
