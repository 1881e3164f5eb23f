"""Recognise the term of a dot product: two narrow loads, widened and multiplied.

    (int32(A[i, k]) - 3) * (int32(B[k, j]) - Z[j])

Along `k`, this term has the factor `A[i, k]` with the zero point 3, and `B[k, j]` with the zero point `Z[j]`.
Only integer products may have zero points, because only wrapping arithmetic can be expanded exactly.
A factor may also be a bit field of a load, such as `(B[k, j] >> 4) & 15`.
"""

from dataclasses import dataclass, replace

from pipeline.base.dtypes import BOOL, integer_range, is_float, itemsize
from pipeline.base.expr import Binary, Cast, Const, Expr, Load, loads, variables
from pipeline.language.bounds import can_fail


@dataclass(frozen=True)
class Factor:
    """One factor of a quantised product: `widen(narrow) - zero_point`, as in `int32(A[i, k]) - 3`.

    `narrow` is `load` itself or a bit field of it, possibly converted to the opposite signedness.
    """

    load: Load
    narrow: Expr
    zero_point: Expr  # of the wide type
    mask: int | None = None  # of a bit field, whose values are therefore from 0 to `mask`
    shifted_by: frozenset[str] = frozenset()  # the variables that the position of a bit field depends on

    @property
    def has_zero_point(self) -> bool:
        return not _is_zero(self.zero_point)

    def with_zero_point_moved(self, op: str, amount: Expr) -> "Factor":
        """Return the factor with `amount` added to its zero point (`op` is "add") or subtracted ("sub")."""
        dtype = amount.dtype
        match self.zero_point, amount:
            case Const(old), Const(change):
                moved: Expr = Const(old + change if op == "add" else old - change, dtype)
            case old_point, _ if _is_zero(old_point) and op == "add":
                moved = amount
            case old_point, _:
                moved = Binary(op, old_point, amount, dtype)
        return replace(self, zero_point=moved)


@dataclass(frozen=True)
class Product:
    factors: tuple[Factor, Factor]
    dtype: str  # the wide type, in which the factors are multiplied and summed


def match_product(term: Expr, var: str) -> Product | None:
    """Match `term` to a product of widened loads, like `int32(A[k]) * int32(B[k])`, or return None.

    The reduction variable `var` must index both loads. A factor may have a zero point that does not depend on
    `var`.
    """
    match term:
        case Binary("mul", left, right):
            first, second = _match_factor(left, var), _match_factor(right, var)
            if first and second and not can_fail(term):
                return Product((first, second), term.dtype)
        case Cast(Binary("mul", Cast(a), Cast(b), narrow), wide) if _keeps_value(narrow, wide):
            if _holds_product(narrow, a.dtype, b.dtype):  # as in `int32(int16(A[k]) * int16(B[k]))`
                return match_product(Binary("mul", Cast(a, wide), Cast(b, wide), wide), var)
    return None


def _match_factor(expr: Expr, var: str) -> Factor | None:
    match expr:
        case Cast(operand):
            factor = _narrow_factor(operand, Const(0, expr.dtype))
            if factor and var in variables(factor.load) and var not in factor.shifted_by:
                is_narrow = factor.load.dtype != BOOL and itemsize(factor.load.dtype) < itemsize(expr.dtype)
                return factor if is_narrow else None
        case Binary("add" | "sub" as op, rest, offset) if not is_float(expr.dtype):
            if op == "add" and var not in variables(rest):
                rest, offset = offset, rest
            if var not in variables(offset) and (factor := _match_factor(rest, var)):
                return factor.with_zero_point_moved("add" if op == "sub" else "sub", offset)
    return None


def _narrow_factor(expr: Expr, zero: Const) -> Factor | None:
    """Match a load or a bit field of one, beneath any value-preserving integer casts."""
    while isinstance(expr, Cast) and _keeps_value(expr.a.dtype, expr.dtype):
        expr = expr.a
    match expr:
        case Load():
            return Factor(expr, expr, zero)
        case Binary("bitand", Load() as load, Const(int(mask))) if mask >= 0:
            return Factor(load, expr, zero, mask)
        case Binary("bitand", Binary("rshift", Load() as load, count), Const(int(mask))) if mask >= 0:
            return None if loads(count) else Factor(load, expr, zero, mask, frozenset(variables(count)))
    return None


def _keeps_value(source: str, destination: str) -> bool:
    if BOOL in (source, destination) or is_float(source) or is_float(destination):
        return False
    (low, high), (least, greatest) = integer_range(source), integer_range(destination)
    return least <= low and high <= greatest


def _holds_product(dtype: str, a: str, b: str) -> bool:
    """Return whether the integer type `dtype` holds every product of values of the types `a` and `b`."""
    if not (_keeps_value(a, dtype) and _keeps_value(b, dtype)):
        return False
    least, greatest = integer_range(dtype)
    return all(least <= x * y <= greatest for x in integer_range(a) for y in integer_range(b))


def _is_zero(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value == 0
