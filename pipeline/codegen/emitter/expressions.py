"""Emit expressions as LLVM IR. Inside a vector loop, an expression is evaluated for all lanes at once.

Both arms of a `Select` are evaluated. Each arm gets a mask of the lanes that choose it, so that the other
lanes neither load memory nor report a run-time error.
"""

import functools
from typing import NamedTuple

from pipeline.base import affine
from pipeline.base.affine import Interval, Term
from pipeline.base.dtypes import BOOL, INDEX, is_float
from pipeline.base.expr import (
    COMPARISONS,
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
)
from pipeline.base.functions import BUILTINS
from pipeline.codegen.emitter.arithmetic import ALWAYS, Arithmetic, constant, constants
from pipeline.codegen.emitter.builder import IRBuilder, Value
from pipeline.codegen.emitter.functions import emit_function
from pipeline.codegen.emitter.memory import Address, MemoryEmitter
from pipeline.lowering.ir import Buffer, Element, Store
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.ir.traversal import can_fault, flat_index, may_guard_access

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
        self._flattened: dict[int, tuple[Load | Store | Element, Index]] = {}

    def value(self, expr: Expr, mask: Value = ALWAYS) -> Value:
        ops = self.ops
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
                index = self.value(expr.a, mask)
                outside = ops.instruction("icmp uge", index, expr.extent, BOOL)
                self._fault(ops.both(mask, outside), GATHER_FAULT)
                return ops.select(outside, constant(0, INDEX), index)
            case Select():
                return self._select(expr, mask)
        raise AssertionError(f"{expr} is not in normal form.")

    def place(self, name: str, access: Load | Store | Element, mask: Value) -> Address:
        """Compute the address of an access to the buffer `name`."""
        buffer, base = self.buffers[name]
        parts = self._parts(self.flat(name, access), mask)
        anchor = base
        for offset in parts.uniform:
            anchor = self.memory.advance(anchor, buffer.dtype, offset)
        pointer = self.memory.advance(anchor, buffer.dtype, constant(parts.offset, INDEX))
        if parts.varying:
            return Address(buffer, base, pointer, None, self._sum(_Parts([], 0, parts.stride, parts.varying)))
        return Address(buffer, base, pointer, parts.stride, anchor=anchor, displacement=parts.offset)

    def flat(self, name: str, access: Load | Store | Element) -> Index:
        """Return the offset of an access from the start of its buffer, in elements."""
        if id(access) not in self._flattened:
            index = flat_index(access, self.buffers[name][0])
            self._flattened[id(access)] = access, index  # the reference keeps the id from being reused
        return self._flattened[id(access)][1]

    def add_faults(self, bits: Value) -> None:
        """Emit code that ORs `bits` into the kernel's run-time error flags, which the kernel returns."""
        earlier = self.builder.here(f"load i32, {self.faults}", "int32")
        self.builder.do(f"store {self.ops.instruction('or', earlier, bits)}, {self.faults}")

    def _fault(self, lanes: Value, code: int) -> None:
        """Record an error for these lanes. A check that a tile's vectors share is recorded once."""
        recorded = self.builder.scopes[-1].cache
        if ("fault", lanes.text, code) in recorded:
            return
        recorded["fault", lanes.text, code] = True
        self.add_faults(
            self.ops.select(self.ops.any_lane(lanes), constant(code, "int32"), constant(0, "int32"))
        )

    def _load(self, load: Load, mask: Value) -> Value:
        place = self.place(load.tensor, load, mask)
        if place.buffer.scope != "register":
            return self.memory.load(place, self.width, mask)
        if place.stride is None and place.buffer.size == self.width and (lanes := self._lanes(load)):
            # A gather would keep the buffer in memory, where a shuffle lets it stay in its register.
            whole = self.memory.load(Address(place.buffer, place.base, place.base, 1), self.width, ALWAYS)
            return self.ops.shuffle(whole, whole, lanes)
        return self.memory.load(place, self.width, ALWAYS)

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
        if may_guard_access(expr.condition) or can_fault(expr):
            masks = [ops.both(mask, condition), ops.both(mask, ops.invert(condition))]
        return ops.select(condition, self._where(expr.a, masks[0]), self._where(expr.b, masks[1]))

    def _where(self, expr: Expr, mask: Value) -> Value:
        """Evaluate the expression under a mask, or return zero if the mask is known to be empty."""
        return constant(0, expr.dtype) if mask.known == (False,) else self.value(expr, mask)

    def _binary(self, expr: Binary, mask: Value) -> Value:
        ops, op = self.ops, expr.op
        a = self.value(expr.a, mask)
        if op in ("and", "or"):
            flip = ops.invert if op == "or" else lambda value: value
            guard = ops.both(mask, flip(a)) if may_guard_access(expr.a) or can_fault(expr.b) else mask
            return flip(ops.both(flip(a), flip(self._where(expr.b, guard))))
        b = self.value(expr.b, mask)
        if op in BUILTINS or (op in ("floordiv", "mod") and is_float(b.dtype)):
            return emit_function(ops, op, a, b)
        if op in COMPARISONS:
            return ops.compare(op, a, b)
        if op not in ("floordiv", "mod"):
            return ops.binary(op, a, b)
        # A division may be hoisted out of its guards, so a divisor must be positive by its form alone.
        positive = min(b.known) > 0 if b.known else affine.bounds(expr.b, {})[0] > 0
        if positive and isinstance(expr.a, Index) and affine.bounds(expr.a, self.ranges)[0] >= 0:
            a, b = (ops.cast(operand, self.index_type) for operand in (a, b))
            return ops.cast(ops.instruction("udiv" if op == "floordiv" else "urem", a, b), INDEX)
        if positive or (b.known and all(b.known)):
            return ops.divide(op, a, b)
        zero = ops.compare("eq", b, 0)
        self._fault(ops.both(mask, zero), DIVISION_FAULT)
        return ops.divide(op, a, ops.select(zero, constant(1, b.dtype), b))

    def _constraint(self, expr: Constraint, mask: Value) -> Value:
        parts = self._parts(expr.index, mask)
        if parts.uniform or parts.varying:
            index = self._sum(parts)
            return self.ops.compare("eq" if expr.equality else "le", constant(0, index.dtype), index)
        lanes = [parts.offset + lane * parts.stride for lane in range(self.width)]
        return constants([lane == 0 if expr.equality else lane >= 0 for lane in lanes], BOOL)

    def _parts(self, index: Index, mask: Value) -> _Parts:
        unrolled = self.unrolled
        if any(
            not isinstance(term, str) and not term.variables.isdisjoint(unrolled) for term, _ in index.terms
        ):
            index = Simplifier(
                {name: affine.constant(at) for name, at in unrolled.items()}, self.ranges
            ).index(index)
        uniform: list[Value] = []
        varying: list[Value] = []
        offset, stride = index.offset, 0
        for term, weight in index.terms:
            if term == self.lane:
                stride = weight
            elif isinstance(term, str) and term in unrolled:
                offset += weight * unrolled[term]
            else:
                value = self.counters[term] if isinstance(term, str) else self.value(term.expr, mask)
                value = self.ops.cast(value, self.index_type)
                value = value if weight == 1 else self.ops.binary("mul", value, weight)
                (uniform if value.width == 1 else varying).append(value)
        uniform.sort(key=lambda value: value.depth)
        return _Parts(uniform, offset, stride, varying)

    def _sum(self, parts: _Parts) -> Value:
        lanes = range(self.width if parts.stride else 1)
        known = constants([parts.offset + lane * parts.stride for lane in lanes], self.index_type)
        terms = [*parts.uniform, *([known] if known.known != (0,) else []), *parts.varying]
        return functools.reduce(lambda a, b: self.ops.binary("add", a, b), terms or [known])
