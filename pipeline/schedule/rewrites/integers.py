"""Compute and store integers in the narrowest types that give exactly the same results.

Narrower types put more lanes in a vector. Two analyses decide how narrow a value can be. Interval analysis
runs forward from the inputs' types, and bounds each value. Demanded-bits analysis runs backward from the
outputs, and finds how many low bits of each value can affect them. For a `uint8` input `X`:

    S[i] = int32(X[i]) + 4 * int32(X[i + 1])     ->    S[i] = uint16(X[i]) + 4 * uint16(X[i + 1])
    Y[i] = uint8((S[i] * W[0]) // 256)                 Y[i] = uint8((S[i] * uint16(W[0])) // 256)

`S` is at most 1275. The product may be any `int32`, but only its low 16 bits reach `Y`. A division of values
that cannot be negative becomes unsigned, which the back ends turn into a shift or a multiplication.
"""

from collections import defaultdict
from dataclasses import replace

from pipeline.base import affine
from pipeline.base.affine import Interval
from pipeline.base.dtypes import BITS, BOOL, INDEX, integer_range, is_float, is_signed
from pipeline.base.errors import Illegal
from pipeline.base.expr import (
    COMPARISONS,
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    loads,
    map_operands,
)
from pipeline.language.operator import Operator, Stage

_TYPES = ("uint8", "int8", "uint16", "int16", "int32", "uint32")
# The low bits of these operations' results depend only on the low bits of their operands.
_MODULAR = ("add", "sub", "mul", "neg", "bitand", "bitor", "bitxor")
_ORDERED = ("min", "max", "abs", "floordiv", "mod", "rshift")
_LEAST_MULTIPLIED_BITS = 16  # Vector units cannot multiply, divide or shift bytes.


def narrow_integers(operator: Operator, stage: Stage) -> Operator:
    """Narrow the element-wise stages among `stage` and those that the operator defines before it."""
    last = operator.stages.index(stage)
    chosen = [each for each in operator.stages[last::-1] if not each.combiner]
    narrower = _Narrower()
    for each in reversed(chosen):
        if _is_integer(each.dtype):
            narrower.stored[each.name] = narrower.interval(each.body)
    # These tensors keep their types, because something that is not narrowed reads them.
    names = {each.name for each in chosen}
    fixed = {
        *operator.outputs,
        *(x for each in operator.stages if each.name not in names for x in each.reads),
    }
    fixed |= {x.tensor for each in chosen for load in loads(each.body) for x in loads(load)[1:]}
    for each in chosen:  # This pass finds the demanded bits and the stages' types, consumers first.
        if _is_integer(each.dtype) and each.name not in fixed:
            narrower.types[each.name] = narrower.fitting(each.body, narrower.demanded[each.name])
        narrower.narrowed(each)
    new = {each.name: narrower.narrowed(each) for each in chosen}
    stages = tuple(new.get(each.name, each) for each in operator.stages)
    if stages == operator.stages:
        raise Illegal(f"no integer in '{stage.name}' or an earlier stage can be narrowed.")
    return replace(operator, stages=stages)


def _is_integer(dtype: str) -> bool:
    return dtype != BOOL and not is_float(dtype)


def _holds(dtype: str, *intervals: Interval) -> bool:
    low, high = integer_range(dtype)
    return all(low <= least and greatest <= high for least, greatest in intervals)


def _cast(expr: Expr, dtype: str) -> Expr:
    if isinstance(expr, Const) and _is_integer(dtype):
        low, high = integer_range(dtype)
        return Const((int(expr.value) - low) % (high - low + 1) + low, dtype)
    return expr if expr.dtype == dtype else Cast(expr, dtype)


def _shift(expr: Binary) -> int | None:
    """Return `k` if the expression is `a << k`, `a >> k` or `a // 2**k` for a valid constant `k`."""
    match expr:
        case Binary("lshift" | "rshift", _, Const(int(count))) if 0 <= count < BITS[expr.dtype]:
            return count
        case Binary("floordiv", _, Const(int(divisor))) if divisor > 0 and divisor.bit_count() == 1:
            return divisor.bit_length() - 1
    return None


class _Narrower:
    def __init__(self) -> None:
        self.stored: dict[str, Interval] = {}  # the values of each stage
        self.demanded: dict[str, int] = defaultdict(int)  # the low bits of each tensor that its readers use
        self.types: dict[str, str] = {}  # the new type of each stage that gets one
        self._intervals: dict[int, Interval] = {}  # by the node's identity, as hashing a tree is slow

    def narrowed(self, stage: Stage) -> Stage:
        if dtype := self.types.get(stage.name):
            body = self.converted(stage.body, dtype, self.demanded[stage.name])
            return replace(stage, body=body, dtype=dtype)
        return replace(stage, body=self.same_type(stage.body))

    def interval(self, expr: Expr) -> Interval:
        """Return an interval that holds every value of an integer or a condition."""
        if id(expr) not in self._intervals:
            found = self._unwrapped_interval(expr)
            self._intervals[id(expr)] = (
                found if found and _holds(expr.dtype, found) else integer_range(expr.dtype)
            )
        return self._intervals[id(expr)]

    def _unwrapped_interval(self, expr: Expr) -> Interval | None:
        match expr:
            case _ if expr.dtype == BOOL:
                return None
            case Const(value):
                return int(value), int(value)
            case Load(tensor):
                return self.stored.get(tensor)
            case Cast(a) if not is_float(a.dtype):
                return self.interval(a)
            case Select(_, a, b):
                ends = (*self.interval(a), *self.interval(b))
                return min(ends), max(ends)
            case Unary("neg" | "abs" as op, a):
                return affine.bounds_of_unary(op, self.interval(a))
            case Binary(op, a, b) if op in (*_MODULAR, *_ORDERED, "lshift") and expr.dtype != "uint64":
                return affine.bounds_of_binary(op, self.interval(a), self.interval(b))
        return None

    def fitting(self, expr: Expr, bits: int, least_bits: int = 8) -> str:
        """Return the narrowest type that holds the expression's value, or else its low `bits` bits."""
        for dtype in _TYPES:
            fits = bits <= BITS[dtype] or _holds(dtype, self.interval(expr))
            if fits and least_bits <= BITS[dtype] < BITS[expr.dtype]:
                exact = (x for x in _TYPES if BITS[x] == BITS[dtype] and _holds(x, self.interval(expr)))
                return next(exact, dtype)
        return expr.dtype

    def converted(self, expr: Expr, dtype: str, bits: int = 64) -> Expr:
        """Return an expression of type `dtype` whose low `bits` bits are those of the integer `expr`."""
        return _cast(self._low_bits(expr, min(bits, BITS[dtype], BITS[expr.dtype])), dtype)

    def same_type(self, expr: Expr) -> Expr:
        """Return an expression of any type with its integer parts narrowed. Its own type does not change."""
        match expr:
            case _ if _is_integer(expr.dtype):
                return self.converted(expr, expr.dtype)
            case Load():
                return expr
            # A comparison of indices may bound a loop, and must keep the form that lowering looks for.
            case Binary(op, a, b) if op in COMPARISONS and _is_integer(a.dtype) and a.dtype != INDEX:
                dtype = self._common(a.dtype, 8, a, b)
                return Binary(op, self.converted(a, dtype), self.converted(b, dtype), BOOL)
            case Cast(a, dtype) if a.dtype == INDEX and loads(a) and _holds("int32", self.interval(a)):
                return Cast(self.converted(a, "int32"), dtype)
        return map_operands(expr, self.same_type)

    def _common(self, dtype: str, least_bits: int, *values: Expr) -> str:
        """Return the narrowest type that holds all the values, which have the type `dtype`."""
        intervals = [self.interval(value) for value in values]
        narrower = (x for x in _TYPES if least_bits <= BITS[x] < BITS[dtype] and _holds(x, *intervals))
        return next(narrower, dtype)

    def _low_bits(self, expr: Expr, bits: int) -> Expr:
        """Return an expression that has the value of `expr`, or has at least `bits` bits and its low ones."""
        match expr:
            case _ if not loads(expr):
                return expr
            case Load(tensor):
                self.demanded[tensor] = max(self.demanded[tensor], bits)
                return replace(expr, dtype=self.types.get(tensor, expr.dtype))
            case Cast(a) if _is_integer(a.dtype) and (
                bits < BITS[expr.dtype] or _holds(expr.dtype, self.interval(a))
            ):
                return self._low_bits(a, min(bits, BITS[a.dtype]))
            case Cast(a, dtype) if _is_integer(a.dtype):
                return self.converted(a, dtype)
            case Cast(a) if a.dtype == BOOL:
                return Cast(self.same_type(a), "uint8")
            case Select(condition, a, b):
                dtype = self.fitting(expr, bits)
                arms = self.converted(a, dtype, bits), self.converted(b, dtype, bits)
                return Select(self.same_type(condition), *arms, dtype)
            case Binary() if (count := _shift(expr)) is not None:
                return self._shifted(expr, count, bits)
            case Binary(op) | Unary(op) if op in _MODULAR:
                dtype = self.fitting(expr, bits, _LEAST_MULTIPLIED_BITS if op == "mul" else 8)
                return replace(map_operands(expr, lambda x: self.converted(x, dtype, bits)), dtype=dtype)
            case Binary("min" | "max" | "floordiv" | "mod" as op, a, b):
                divides = op in ("floordiv", "mod")
                dtype = self._common(expr.dtype, _LEAST_MULTIPLIED_BITS if divides else 8, expr, a, b)
                if divides and is_signed(dtype) and min(self.interval(a)[0], self.interval(b)[0]) >= 0:
                    dtype = f"u{dtype}"
                return Binary(op, self.converted(a, dtype), self.converted(b, dtype), dtype)
            case Unary("abs", a):
                dtype = self._common(expr.dtype, 8, expr, a)
                return Unary("abs", self.converted(a, dtype), dtype)
        return map_operands(expr, self.same_type)

    def _shifted(self, expr: Binary, count: int, bits: int) -> Expr:
        """Narrow a shift by `count` bits. A right shift needs `count` more bits of its operand."""
        op = "lshift" if expr.op == "lshift" else "rshift"
        least_bits = max(_LEAST_MULTIPLIED_BITS, count + 1)
        bits = bits if op == "lshift" else bits + count
        dtype = self.fitting(expr if op == "lshift" else expr.a, bits, least_bits)
        return Binary(op, self.converted(expr.a, dtype, bits), Const(count, dtype), dtype)
