"""Emit expressions as LLVM IR. Inside a vector loop, an expression is evaluated for all lanes at once.

Both arms of a `Select` are evaluated. Each arm gets a mask of the lanes that choose it, so that the other
lanes neither load memory nor report a run-time error.
"""

import functools
from typing import NamedTuple

from pipeline.base import affine
from pipeline.base.affine import Interval, Ranges, Term
from pipeline.base.dtypes import BOOL, INDEX, integer_range, is_float
from pipeline.base.expr import (
    COMPARISONS,
    Atom,
    Binary,
    Cast,
    Checked,
    Const,
    Constraint,
    Expr,
    Index,
    Load,
    Select,
    Unary,
    loads,
    variables,
)
from pipeline.base.functions import BUILTINS
from pipeline.codegen.emitter.arithmetic import ALWAYS, NEVER, Arithmetic, constant, constants
from pipeline.codegen.emitter.builder import IRBuilder, Value
from pipeline.codegen.emitter.functions import emit_function
from pipeline.codegen.emitter.gathers import WORD_BYTES, GatherEmitter, row_of
from pipeline.codegen.emitter.memory import Address, MemoryEmitter
from pipeline.codegen.emitter.nibbles import NIBBLE_VALUES, as_lookup
from pipeline.language.bounds import can_fail
from pipeline.lowering.ir import Buffer, Element, Store
from pipeline.lowering.ir.simplify import Simplifier, combined
from pipeline.lowering.ir.traversal import as_indices, flat_index, may_guard_access

GATHER_FAULT, DIVISION_FAULT = 1, 2


class _Parts(NamedTuple):
    """An index, split as `sum(uniform) + offset + lane * stride + sum(varying)`.

    The `uniform` terms are the same in all lanes. Those of outer loops come first, so that their partial sums
    can be hoisted. The `varying` terms are vectors that are not linear in the lane.
    """

    uniform: list[Value]
    offset: int
    stride: int
    varying: list[Value]


class ExpressionEmitter:
    def __init__(self, builder: IRBuilder, avx512: bool = False) -> None:
        self.builder = builder
        self.ops = Arithmetic(builder, avx512)
        self.memory = MemoryEmitter(self.ops)
        self.buffers: dict[str, tuple[Buffer, Value]] = {}  # each with the pointer to its first element
        self.counters: dict[
            str, Value
        ] = {}  # the run-time sizes, and the counter of each loop that is not unrolled
        self.unrolled: dict[str, int] = {}  # the current iteration of each enclosing unrolled loop
        self.ranges: dict[Term, Interval] = {}
        self.index_type = INDEX  # a back end narrows this type if it can prove that all indices fit
        self.lane, self.width = "", 1  # the variable and the extent of the enclosing vector loop
        self.faults = builder.alloca("i32", 4)  # the kernel's result: one bit for each kind of error
        builder.do(f"store i32 0, {self.faults}")
        self.gathers = GatherEmitter(self.memory)
        self._chosen = ALWAYS  # the lanes that may report an error, where the mask for loads is looser
        self._flattened: dict[int, tuple[Load | Store | Element, Index]] = {}

    def value(self, expr: Expr, mask: Value = ALWAYS) -> Value:
        ops = self.ops
        if ops.avx512 and expr.dtype == "float32" and (looked_up := self._look_up(expr, mask)):
            return looked_up
        match expr:
            case Load():
                return self._load(expr, mask)
            case Const():
                return constant(expr.value, expr.dtype)
            case Binary():
                return self._binary(expr, mask)
            case Index():
                return ops.cast(self._sum(self._parts(expr, mask)), INDEX)
            case Constraint():
                return self._constraint(expr, mask)
            case Cast():
                return ops.cast(self.value(expr.a, mask), expr.dtype)
            case Unary("exp", Binary("min", _, Const(0)) | Unary("neg", Unary("abs"))):
                return emit_function(ops, "exp_nonpositive", self.value(expr.a, mask))
            case Unary() if expr.op in BUILTINS:
                return emit_function(ops, expr.op, self.value(expr.a, mask))
            case Unary():
                return {"neg": ops.negate, "abs": ops.absolute, "not": ops.invert}[expr.op](
                    self.value(expr.a, mask)
                )
            case Checked():
                return self._checked(expr, mask)
            case Select():
                return self._select(expr, mask)
        raise AssertionError(f"{expr} is not in normal form.")

    def place(self, name: str, access: Load | Store | Element, mask: Value) -> Address:
        """Compute the address of an access to the buffer `name`."""
        buffer, base = self.buffers[name]
        flat = self.flat(name, access)
        parts = self._parts(flat, mask, self._offset_type(flat))
        anchor = base
        for offset in parts.uniform:
            anchor = self.memory.advance(anchor, buffer.dtype, offset)
        pointer = self.memory.advance(anchor, buffer.dtype, constant(parts.offset, INDEX))
        if parts.varying:
            offsets = self._sum(_Parts([], 0, parts.stride, parts.varying), parts.varying[0].dtype)
            return Address(buffer, base, pointer, None, offsets)
        return Address(buffer, base, pointer, parts.stride, anchor=anchor, displacement=parts.offset)

    def _offset_type(self, flat: Index) -> str:
        """Return the type for the lanes' offsets in a gather, which is `int32` if they fit."""
        if self.width == 1 or affine.stride(flat, self.lane) is not None:
            return self.index_type
        moving, _ = affine.partition(flat, {self.lane})
        return "int32" if _fits_int32(moving, self.ranges) else self.index_type

    def flat(self, name: str, access: Load | Store | Element) -> Index:
        """Return the offset of an access from the start of its buffer, in elements."""
        if id(access) not in self._flattened:
            index = flat_index(access, self.buffers[name][0])
            self._flattened[id(access)] = access, index  # the reference keeps the id from being reused
        return self._flattened[id(access)][1]

    def add_faults(self, bits: Value) -> None:
        """Emit code that ORs `bits` into the kernel's run-time error flags, which the kernel returns."""
        depth = self.builder.depth  # An invariant is recorded before the loops that are certain to run.
        while depth > bits.depth and self.builder.scopes[depth].writes is not None:
            depth -= 1
        earlier = self.builder.placed(f"load i32, {self.faults}", "int32", 1, depth, object())
        self.builder.do(f"store {self.ops.instruction('or', earlier, bits)}, {self.faults}", depth)

    def _fault(self, lanes: Value, code: int) -> None:
        """Record an error for these lanes. A check that a tile's vectors share is recorded once."""
        recorded, lanes = self.builder.scopes[-1].cache, self.ops.both(self._chosen, lanes)
        if ("fault", lanes.text, code) in recorded:
            return
        recorded["fault", lanes.text, code] = True
        self.add_faults(
            self.ops.select(self.ops.any_lane(lanes), constant(code, "int32"), constant(0, "int32"))
        )

    def _checked(self, expr: Checked, mask: Value) -> Value:
        """Emit a bounds check of an index. An index that is outside becomes 0, so that its load is safe."""
        ops, is_narrow = (
            self.ops,
            self.width > 1 and expr.extent < 1 << 31 and _fits_int32(expr.a, self.ranges),
        )
        index = self.value(expr.a, mask)
        index = ops.cast(index, "int32") if is_narrow and index.width > 1 else index
        outside = ops.instruction("icmp uge", index, expr.extent, BOOL)
        self._fault(ops.both(mask, outside), GATHER_FAULT)
        return ops.cast(ops.select(outside, constant(0, index.dtype), index), INDEX)

    def _gather(self, load: Load, place: Address, mask: Value) -> Value:
        indices, buffer, gathers = as_indices(load.indices), place.buffer, self.gathers
        if place.offsets and (speculated := self._speculated(load, place, mask)):
            return speculated
        is_pattern = place.offsets and place.offsets.known
        if mask == ALWAYS and not is_pattern and gathers.reads_pixels(load, buffer, self.lane):
            size = self._product(buffer.extents)
            if affine.bounds(size, self.ranges)[0] >= WORD_BYTES:
                pixels = self._offsets(load.tensor, (*indices[:-1], affine.ZERO))
                channel, nbytes = (self.ops.cast(self.value(x), "int32") for x in (indices[-1], size))
                return gathers.from_pixels(Address(buffer, place.base, place.base), pixels, channel, nbytes)
        return gathers.gather(place, mask) if place.offsets else self.memory.load(place, self.width, mask)

    def _speculated(self, load: Load, place: Address, mask: Value) -> Value | None:
        """Emit a gather as loads of windows or of pairs. Return None if both are likely to miss."""
        name, indices, gathers = load.tensor, as_indices(load.indices), self.gathers
        first, zeros = row_of(indices, self.lane), (affine.ZERO,) * len(indices)
        windows = gathers.count_windows(load, place, self.lane, mask)
        left = gathers.left_neighbour(load, place.buffer) if mask == ALWAYS and not windows else None
        if not windows and not left:
            return None
        length = self._product(place.buffer.extents[first:])
        if left and affine.bounds(length, self.ranges)[0] < 2:
            return None
        # The loads are kept inside the row, so every part of the position in the row joins the offsets.
        row = self.place(name, Element(name, indices[:first] + zeros[first:]), mask).pointer
        place = Address(
            place.buffer, place.base, row, None, self._offsets(name, zeros[:first] + indices[first:])
        )
        if not left:
            return gathers.from_windows(place, windows, self.value(length))
        chosen, self._chosen = self._chosen, NEVER  # The neighbour's own load reports its errors.
        starts = self._offsets(name, zeros[:first] + as_indices(left.indices)[first:])
        self._chosen = chosen
        return gathers.from_pairs(place, starts, self.value(length), chosen)

    def _offsets(self, name: str, indices: tuple[Index, ...]) -> Value:
        """Compute each lane's offset from the start of a buffer, which must fit in `int32`."""
        parts = self._parts(self.flat(name, Element(name, indices)), ALWAYS, "int32")
        return self._sum(parts._replace(uniform=[self.ops.cast(x, "int32") for x in parts.uniform]), "int32")

    def _product(self, extents: tuple[Index, ...]) -> Index:
        return functools.reduce(lambda a, b: combined("mul", a, b, self.ranges), extents)

    def _load(self, load: Load, mask: Value) -> Value:
        place = self.place(load.tensor, load, mask)
        if place.buffer.scope != "register" and (place.offsets or abs(place.stride or 0) > WORD_BYTES):
            return self._gather(load, place, mask)
        if place.buffer.scope != "register":
            return self.memory.load(place, self.width, mask)
        if place.stride is None and place.buffer.size == self.width and (lanes := self._lanes(load)):
            # A gather would keep the buffer in memory, where a shuffle lets it stay in its register.
            whole = self.memory.load(Address(place.buffer, place.base, place.base, 1), self.width, ALWAYS)
            return self.ops.shuffle(whole, whole, lanes)
        return self.memory.load(place, self.width, ALWAYS)

    def _look_up(self, expr: Expr, mask: Value) -> Value | None:
        """Emit a function of four bits as a lookup in a register, or return None for any other expression."""

        def chosen_arm(select: Select) -> Expr | None:
            if variables(select.condition) - self.unrolled.keys() or loads(select.condition):
                return None
            known = self.value(select.condition).known
            return (select.a if known[0] else select.b) if known else None

        lookup = as_lookup(expr, self.lane, chosen_arm) if self.width == NIBBLE_VALUES else None
        if not lookup or not loads(lookup.selector) or self.lane not in variables(lookup.selector):
            return None
        table, index = self.value(lookup.table), self.ops.widen(self.value(lookup.selector, mask), self.width)
        text = f"call {table.type} @llvm.x86.avx512.permvar.sf.512({table}, {index})"
        return self.builder.pure(text, table.dtype, self.width, table, index)

    def _lanes(self, load: Load) -> list[int] | None:
        """Return the offset that each vector lane of `load` reads, or None if those are not constant."""
        index = self.flat(load.tensor, load)
        at = [
            Simplifier({self.lane: affine.constant(n)}, self.ranges).index(index) for n in range(self.width)
        ]
        return None if any(x.terms for x in at) else [x.offset for x in at]

    def _select(self, expr: Select, mask: Value) -> Value:
        ops = self.ops
        condition = self.value(expr.condition, mask)
        if condition.known and condition.width == 1:
            return self.value(expr.a if condition.known[0] else expr.b, mask)
        masks = [mask, mask]
        if condition.width > 1 and not may_guard_access(expr.condition) and self._loads_are_safe(expr):
            # A masked gather is slow, and a checked index is safe in every lane. Only errors need the mask.
            chosen, arms = self._chosen, []
            for arm, lanes in ((expr.a, condition), (expr.b, ops.invert(condition))):
                self._chosen = ops.both(chosen, lanes)
                arms.append(self.value(arm, mask))
            self._chosen = chosen
            return ops.select(condition, *arms)
        if may_guard_access(expr.condition) or can_fail(expr):
            masks = [ops.both(mask, condition), ops.both(mask, ops.invert(condition))]
        return ops.select(condition, self._where(expr.a, masks[0]), self._where(expr.b, masks[1]))

    def _loads_are_safe(self, expr: Select) -> bool:
        """Return whether the expression checks an index, and index 0 exists in every tensor that it loads."""
        extents = (extent for load in loads(expr) for extent in self.buffers[load.tensor][0].dynamic_shape)
        return can_fail(expr) and all(affine.bounds(extent, self.ranges)[0] > 0 for extent in extents)

    def _where(self, expr: Expr, mask: Value) -> Value:
        """Evaluate the expression under a mask, or return zero if the mask is known to be empty."""
        return constant(0, expr.dtype) if mask.known == (False,) else self.value(expr, mask)

    def _binary(self, expr: Binary, mask: Value) -> Value:
        ops, op = self.ops, expr.op
        a = self.value(expr.a, mask)
        if op in ("and", "or"):
            flip = ops.invert if op == "or" else lambda value: value
            guard = ops.both(mask, flip(a)) if may_guard_access(expr.a) or can_fail(expr.b) else mask
            return flip(ops.both(flip(a), flip(self._where(expr.b, guard))))
        b = self.value(expr.b, mask)
        if op in BUILTINS or (op in ("floordiv", "mod") and is_float(b.dtype)):
            return emit_function(ops, op, a, b)
        if op in COMPARISONS:
            is_wide = a.dtype == INDEX and max(a.width, b.width) > 1
            if is_wide and _fits_int32(expr.a, self.ranges) and _fits_int32(expr.b, self.ranges):
                a, b = ops.cast(a, "int32"), ops.cast(b, "int32")
            return ops.compare(op, a, b)
        if op not in ("floordiv", "mod"):
            return ops.binary(op, a, b)
        # A division may be hoisted out of its guards, so a divisor must be positive by its form alone.
        positive = min(b.known) > 0 if b.known else affine.bounds(expr.b, {})[0] > 0
        if positive and isinstance(expr.a, Index) and affine.bounds(expr.a, self.ranges)[0] >= 0:
            is_narrow = a.width > 1 and _fits_int32(expr.a, self.ranges) and _fits_int32(expr.b, self.ranges)
            a, b = (ops.cast(operand, "int32" if is_narrow else self.index_type) for operand in (a, b))
            return ops.cast(ops.instruction("udiv" if op == "floordiv" else "urem", a, b), INDEX)
        if positive or (b.known and all(b.known)):
            return ops.divide(op, a, b)
        zero = ops.compare("eq", b, 0)
        self._fault(ops.both(mask, zero), DIVISION_FAULT)
        return ops.divide(op, a, ops.select(zero, constant(1, b.dtype), b))

    def _constraint(self, expr: Constraint, mask: Value) -> Value:
        parts = self._parts(expr.index, mask)
        if parts.uniform or any(not value.known for value in parts.varying):
            index = self._sum(parts)
            return self.ops.compare("eq" if expr.equality else "le", constant(0, index.dtype), index)
        steps = (
            parts.varying[0].known if parts.varying else [lane * parts.stride for lane in range(self.width)]
        )
        lanes = [parts.offset + step for step in steps or ()]
        return constants([lane == 0 if expr.equality else lane >= 0 for lane in lanes], BOOL)

    def _parts(self, index: Index, mask: Value, varying_type: str = "") -> _Parts:
        unrolled = self.unrolled
        if any(
            not isinstance(term, str) and not term.variables.isdisjoint(unrolled) for term, _ in index.terms
        ):
            index = Simplifier(
                {name: affine.constant(at) for name, at in unrolled.items()}, self.ranges
            ).index(index)
        uniform: list[Value] = []
        varying: list[Value] = []
        offset, stride, pattern = index.offset, 0, [0] * self.width
        varying_type = varying_type or self.index_type
        for term, weight in index.terms:
            if term == self.lane:
                stride = weight
            elif isinstance(term, str) and term in unrolled:
                offset += weight * unrolled[term]
            elif not isinstance(term, str) and (known := _lane_constants(term, self.lane, self.width)):
                pattern = [total + weight * value for total, value in zip(pattern, known, strict=True)]
            else:
                value = self.counters[term] if isinstance(term, str) else self.value(term.expr, mask)
                value = self.ops.cast(value, self.index_type if value.width == 1 else varying_type)
                value = value if weight == 1 else self.ops.binary("mul", value, weight)
                (uniform if value.width == 1 else varying).append(value)
        if any(pattern):
            steps = [value + lane * stride - pattern[0] for lane, value in enumerate(pattern)]
            offset, stride = offset + pattern[0], steps[1]
            if steps != [lane * stride for lane in range(self.width)]:
                varying, stride = [constants(steps, varying_type), *varying], 0
        uniform.sort(key=lambda value: value.depth)
        return _Parts(uniform, offset, stride, varying)

    def _sum(self, parts: _Parts, dtype: str = "") -> Value:
        lanes = range(self.width if parts.stride else 1)
        known = constants([parts.offset + lane * parts.stride for lane in lanes], dtype or self.index_type)
        terms = [*parts.uniform, *([known] if known.known != (0,) else []), *parts.varying]
        return functools.reduce(lambda a, b: self.ops.binary("add", a, b), terms or [known])


@functools.lru_cache(maxsize=4096)
def _lane_constants(term: Atom, lane: str, width: int) -> tuple[int, ...] | None:
    """Return the value of a term such as `x // 3` in each lane, or None if those are not constants."""
    if term.variables != {lane} or term.reads_data or width == 1:
        return None
    values = [Simplifier({lane: affine.constant(n)}, {}).index(term.expr) for n in range(width)]
    return None if any(value.terms for value in values) else tuple(value.offset for value in values)


def _fits_int32(expr: Expr, ranges: Ranges) -> bool:
    """Return whether every value of an `int64` expression fits in `int32`."""
    match expr:
        case Cast(a) if not is_float(a.dtype):
            low, high = integer_range(a.dtype)
        case Select(_, a, b):
            return _fits_int32(a, ranges) and _fits_int32(b, ranges)
        case _:
            low, high = affine.bounds(expr, ranges)
    return low >= -(1 << 31) and high < 1 << 31
