"""Recognise a float that depends only on four bits of an integer, as a 4-bit weight does.

    float32(int8(W[j] >> 4 & 15) - 8)    ->    [-8.0, -7.0, ..., 7.0][W[j] >> 4]

Such a float has 16 possible values. They fit in one AVX-512 register, which `vpermps` indexes by the low four
bits of each lane. That one instruction replaces the masking, the arithmetic and the conversion.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pipeline.base import affine
from pipeline.base.dtypes import BITS, is_float
from pipeline.base.expr import Binary, Cast, Const, Expr, Select

NIBBLE_VALUES = 16
_NEVER_FAULT = ("add", "sub", "mul", "div", "bitxor", "rshift")


class Lookup(NamedTuple):
    table: Expr  # In lane `n`, it is the value for the nibble `n`.
    selector: Expr  # an `int32` whose low four bits are the nibble


def as_lookup(expr: Expr, lane: str, chosen_arm: Callable[[Select], Expr | None]) -> Lookup | None:
    """Write the expression as a lookup in a table of constants, or return None.

    `lane` is the variable of a vector loop of 16 lanes. `chosen_arm` resolves a condition that is constant.
    """
    match expr:
        case Binary(op, a, Const(int(c))) if not is_float(a.dtype) and (found := _nibble(op, a, c, lane)):
            return found._replace(table=replace(expr, a=found.table))
        case Binary(op, a, Const()) if op in _NEVER_FAULT and (found := as_lookup(a, lane, chosen_arm)):
            return found._replace(table=replace(expr, a=found.table))
        case Cast(a) if found := as_lookup(a, lane, chosen_arm):
            return found._replace(table=replace(expr, a=found.table))
        case Select() if arm := chosen_arm(expr):
            return as_lookup(arm, lane, chosen_arm)
    return None


def _nibble(op: str, a: Expr, c: int, lane: str) -> Lookup | None:
    """If `a op c` depends on only four bits of `a`, return a lookup of `a` with its other bits cleared."""
    is_byte, lanes = BITS[a.dtype] == 8, affine.variable(lane)
    if BITS[a.dtype] > 32:
        return None
    is_low = {"bitand": 0 <= c < 16, "mod": c in (2, 4, 8, 16), "lshift": is_byte and c >= 4}
    if is_low.get(op):
        return Lookup(Cast(lanes, a.dtype), _widened(a))
    if is_byte and (op, c) in (("rshift", 4), ("floordiv", 16)):
        high = Binary("rshift", a, Const(4, a.dtype), a.dtype)
        return Lookup(Cast(affine.scale(lanes, 16), a.dtype), _widened(high))
    return None


def _widened(expr: Expr) -> Expr:
    """Convert to `int32`, before a right shift if there is one, so that a byte's two nibbles share a load."""
    if isinstance(expr, Binary) and expr.op == "rshift" and BITS[expr.dtype] < 32:
        return Binary("rshift", Cast(expr.a, "int32"), Cast(expr.b, "int32"), "int32")
    return Cast(expr, "int32")
