"""`Number` lets numerical code be written with Python's operators. Each operator emits one instruction."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from pipeline.base.dtypes import BITS, is_signed
from pipeline.codegen.emitter.arithmetic import Arithmetic, constant
from pipeline.codegen.emitter.builder import Scope, Value


@dataclass(frozen=True)
class FloatFormat:
    integer: str  # the signed integer type of the same size
    fraction_bits: int
    exponent_bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.exponent_bias)

    @property
    def rounder(self) -> float:
        """The magic number for rounding: `x + rounder` holds `round(x)` in its low bits, for small `x`."""
        return 1.5 * 2.0**self.fraction_bits


FORMATS = {"float32": FloatFormat("int32", 23, 127), "float64": FloatFormat("int64", 52, 1023)}


@dataclass(frozen=True, eq=False)
class Number:
    """An LLVM scalar or vector whose Python operators emit instructions, so `x * 2 + 1` emits two.

    A plain Python number takes the type of the other operand.
    """

    ops: Arithmetic
    value: Value

    @property
    def dtype(self) -> str:
        return self.value.dtype

    @property
    def format(self) -> FloatFormat:
        return FORMATS[self.dtype]

    def like(self, other: Operand) -> Number:
        """Return `other` as a `Number`. A plain Python number becomes a constant of this number's type."""
        return other if isinstance(other, Number) else self.wrap(constant(other, self.dtype))

    def wrap(self, value: Value) -> Number:
        return Number(self.ops, value)

    def _binary(self, op: str, other: Operand) -> Number:
        return self.wrap(self.ops.binary(op, self.value, self.like(other).value))

    def _instruction(self, opcode: str, other: Operand) -> Number:
        return self.wrap(self.ops.instruction(opcode, self.value, self.like(other).value))

    def _compare(self, op: str, other: Operand) -> Number:
        return self.wrap(self.ops.compare(op, self.value, self.like(other).value))

    def __add__(self, other: Operand) -> Number:
        return self._binary("add", other)

    def __sub__(self, other: Operand) -> Number:
        return self._binary("sub", other)

    def __rsub__(self, other: float) -> Number:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Number:
        return self._binary("mul", other)

    def __truediv__(self, other: Operand) -> Number:
        return self._binary("div", other)

    def __rtruediv__(self, other: float) -> Number:
        return self.like(other) / self

    def __neg__(self) -> Number:
        return self.wrap(self.ops.negate(self.value))

    def __abs__(self) -> Number:
        return self.wrap(self.ops.absolute(self.value))

    def __and__(self, other: Operand) -> Number:
        return self._instruction("and", other)

    def __or__(self, other: Operand) -> Number:
        return self._instruction("or", other)

    def __xor__(self, other: Operand) -> Number:
        return self._instruction("xor", other)

    def __lshift__(self, count: Operand) -> Number:
        return self._instruction("shl", count)

    def __rshift__(self, count: Operand) -> Number:
        return self._instruction("ashr" if is_signed(self.dtype) else "lshr", count)

    def __lt__(self, other: Operand) -> Number:
        return self._compare("lt", other)

    def __gt__(self, other: Operand) -> Number:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Number:
        return self.like(other)._compare("le", self)

    def equals(self, other: Operand) -> Number:
        return self._compare("eq", other)

    def differs(self, other: Operand) -> Number:
        """Emit the comparison `self != other`, which is true if either side is NaN."""
        return self._compare("ne", other)

    def min(self, other: Operand) -> Number:
        return self._binary("min", other)

    def max(self, other: Operand) -> Number:
        return self._binary("max", other)

    def call(self, intrinsic: str, *others: Operand) -> Number:
        return self.wrap(
            self.ops.call(f"llvm.{intrinsic}", self.value, *(self.like(x).value for x in others))
        )

    def fma(self, factor: Operand, addend: Operand) -> Number:
        """Return `self * factor + addend`. It is fused only where the target has such an instruction."""
        return self.call("fmuladd", factor, addend)

    def copysign(self, sign: Number) -> Number:
        return self.call("copysign", sign)

    def cast(self, dtype: str) -> Number:
        return self.wrap(self.ops.cast(self.value, dtype))

    def bitcast(self, dtype: str) -> Number:
        return self.wrap(self.ops.convert("bitcast", self.value, dtype))

    def bits(self) -> Number:
        """Return the bits of a float as a signed integer."""
        return self.bitcast(self.format.integer)

    def split(self) -> tuple[Number, Number]:
        """Split a float into high and low halves of its significand, two floats that sum exactly to it."""
        upper = (self.bits() & -(1 << self.format.fraction_bits // 2 + 1)).bitcast(self.dtype)
        return upper, self - upper

    def polynomial(self, coefficients: Sequence[float]) -> Number:
        """Evaluate a polynomial in this number by Horner's rule. The lowest power comes first."""
        total = self.like(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = total.fma(self, coefficient)
        return total

    def series(self, coefficient: Callable[[int], Fraction], bound: float) -> Number:
        """Evaluate `sum(coefficient(k) * self**k)` to this type's precision, given that `|self| <= bound`.

        The series ends before the first term that is under half an ulp of the leading term. That is
        negligible, because every caller adds the result to something several times larger.
        """
        negligible = abs(coefficient(0)) * 2.0 ** -(self.format.fraction_bits + 1)
        powers = itertools.takewhile(lambda k: abs(coefficient(k)) * bound**k > negligible, itertools.count())
        return self.polynomial([float(coefficient(k)) for k in powers])


Operand = Number | float
_Emitter = TypeVar("_Emitter", bound=Callable[..., Number])

EMITTERS: dict[str, Callable[..., Number]] = {}


def emits(name: str) -> Callable[[_Emitter], _Emitter]:
    """Return a decorator that registers a function as the LLVM emitter of the built-in function `name`."""

    def register(emitter: _Emitter) -> _Emitter:
        EMITTERS[name] = emitter
        return emitter

    return register


def select(condition: Number, a: Operand, b: Operand) -> Number:
    """Return `a` in the lanes where the condition holds, and `b` in the others. One must be a `Number`."""
    typed = a if isinstance(a, Number) else b
    assert isinstance(typed, Number)
    return typed.wrap(typed.ops.select(condition.value, typed.like(a).value, typed.like(b).value))


def repeat_while(
    initial: Sequence[Number],
    pending: Callable[..., Number],
    step: Callable[..., Sequence[Number]],
    *,
    once: bool = False,
) -> list[Number]:
    """Emit `while any lane of pending(*state): state = step(*state)`, and return the final state.

    With `once` the loop is an `if`. The callbacks may use only the state and values from which it was
    computed. Like any other pure computation, the loop is then hoisted as far as the state allows, and is
    emitted only once there.
    """
    ops, builder = initial[0].ops, initial[0].ops.builder
    width = max(number.value.width for number in initial)
    values = [ops.widen(number.value, width) for number in initial]
    depth = max(value.depth for value in values)
    cache, key = builder.scopes[depth].cache, (step.__code__, *values)
    if key in cache:
        return list(cache[key])
    slots = [builder.alloca(value.type, BITS[value.dtype] // 8 * width) for value in values]
    label = slots[0].text.lstrip("%")

    def store(state: Sequence[Value]) -> None:
        for value, slot in zip(state, slots, strict=True):
            builder.do(f"store {ops.widen(value, width)}, {slot}")

    def load() -> list[Number]:
        loads = zip(values, slots, strict=True)
        return [Number(ops, builder.here(f"load {x.type}, {slot}", x.dtype, width)) for x, slot in loads]

    with _back_in_scope(ops, depth):
        store(values)
        builder.scopes.append(Scope())  # keeps the loop's own values from being reused after it
        builder.do(f"br label %{label}.test\n{label}.test:")
        state = load()
        again = ops.any_lane(pending(*state).value)
        builder.do(f"br {again}, label %{label}.step, label %{label}.end\n{label}.step:")
        store([number.value for number in step(*state)])
        builder.do(f"br label %{label}.{'end' if once else 'test'}\n{label}.end:")
        lines = builder.scopes.pop().lines
        builder.scopes[depth].lines += lines
        cache[key] = final = load()
    return final


@contextmanager
def _back_in_scope(ops: Arithmetic, depth: int) -> Iterator[None]:
    """Temporarily emit into the enclosing scope at `depth`, just before its open loop or branch."""
    scopes = ops.builder.scopes
    inner = scopes[depth + 1 :]
    del scopes[depth + 1 :]
    yield
    scopes += inner
