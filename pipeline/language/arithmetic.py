"""Typed arithmetic: NumPy 2's promotion, written out as explicit casts.

A value is a Python number or a `Typed` tree. Numbers, axes, conditions and whatever is made of those alone
are *weak*: they are computed in `int64` or `float64`, and take the type of a tensor that they meet.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.base.dtypes import BOOL, HALVES, INDEX, integer_range, is_float, is_signed
from pipeline.base.expr import MATH_FUNCTIONS, Binary, Cast, Const, Expr, Select, Unary
from pipeline.language.folding import Number, fold
from pipeline.language.reference.values import convert
from pipeline.language.source import Refusal

_LONGEST_FLOAT_PRODUCT = 8  # higher powers call pow
_HIGHEST_INTEGER_POWER = 64
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


@dataclass(frozen=True)
class Typed:
    """`dtype` is the type that the user sees. For a half-precision one, `expr` is `float32`."""

    expr: Expr
    dtype: str
    weak: bool = False


Value = Number | Typed


def computed_in(dtype: str) -> str:
    return "float32" if dtype in HALVES else dtype


def type_of(value: Value) -> tuple[str, bool]:
    """The type, and whether it is weak."""
    if isinstance(value, Typed):
        return value.dtype, value.weak
    return BOOL if isinstance(value, bool) else INDEX if isinstance(value, int) else "float64", True


def promote(*values: Value) -> tuple[str, bool]:
    """The type in which values meet, and whether it is weak."""
    types = [type_of(value) for value in values]
    strong = {dtype for dtype, weak in types if not weak}
    weak_float = any(weak and is_float(dtype) for dtype, weak in types)
    if not strong:
        return "float64" if weak_float else INDEX, True
    dtype = _common(strong)
    return "float64" if weak_float and not is_float(dtype) else dtype, False


def _common(dtypes: set[str]) -> str:
    if dtypes.issuperset(HALVES):
        dtypes = dtypes | {"float32"}
    common = np.result_type(*("float16" if dtype in HALVES else dtype for dtype in dtypes)).name
    if common == "int16":  # of int8 and uint8; the language has no such type
        return "int32"
    return "bfloat16" if common == "float16" and "bfloat16" in dtypes else common


def as_expr(value: Value, dtype: str) -> Expr:
    """The value, converted for arithmetic in `dtype`."""
    dtype = computed_in(dtype)
    if isinstance(value, Typed):
        return _converted(value.expr, dtype)
    if not is_float(dtype) and not fits(value, dtype):
        raise Refusal(f"{value} does not fit in {dtype}. Cast the other operand to a wider type.")
    return _constant(value, dtype)


def fits(number: Number, dtype: str) -> bool:
    low, high = integer_range(dtype)
    return low <= number <= high


def _constant(number: Number, dtype: str) -> Const:
    value = cast_number(number, dtype)
    # The shortest decimal that rounds to the same float32, so that 1e-5 prints as it was written.
    return Const(float(str(np.float32(value))) if dtype == "float32" else value, dtype)


def cast_number(number: Number, dtype: str) -> Number:
    with np.errstate(all="ignore"):
        held = np.asarray(float(number) if is_float(dtype) or isinstance(number, float) else number)
        if held.dtype == object:  # wider than 64 bits, so it wraps
            held = np.asarray(number % (1 << 64))
        result: Number = convert(held, dtype).item()
    return result


def _converted(expr: Expr, dtype: str) -> Expr:
    if expr.dtype == dtype:
        return expr
    match expr:
        case Const(value, source):
            return _constant(cast_number(value, source), dtype)
        case _ if expr.dtype == BOOL:
            return Select(expr, _constant(1, dtype), _constant(0, dtype), dtype)
        case Select(condition, a, b) if _is_choice_of_constants(expr):
            return Select(condition, _converted(a, dtype), _converted(b, dtype), dtype)
    return Cast(expr, dtype)


def _is_choice_of_constants(expr: Expr) -> bool:
    if isinstance(expr, Select):
        return _is_choice_of_constants(expr.a) and _is_choice_of_constants(expr.b)
    return isinstance(expr, Const)


def cast(value: Value, dtype: str) -> Typed:
    """An explicit cast. One to half precision does round."""
    wide = computed_in(dtype)
    if not isinstance(value, Typed):
        return Typed(_constant(cast_number(value, dtype), wide), dtype)
    if dtype in HALVES:
        source = value.expr if is_float(value.expr.dtype) else _converted(value.expr, wide)
        return Typed(Cast(Cast(source, dtype), wide), dtype)
    return Typed(_converted(value.expr, dtype), dtype)


def condition(expr: Expr) -> Typed:
    return Typed(expr, BOOL, weak=True)


def truth(value: Value) -> Value:
    return value if type_of(value)[0] == BOOL else compare("ne", value, 0)


def as_condition(value: Value) -> Expr:
    value = truth(value)
    return value.expr if isinstance(value, Typed) else Const(int(value), BOOL)


def negation(value: Value) -> Value:
    return condition(Unary("not", as_condition(value), BOOL)) if isinstance(value, Typed) else not value


def unary(op: str, a: Value) -> Value:
    if not isinstance(a, Typed):
        return fold(op, a)
    dtype, weak = promote(a)
    if op in MATH_FUNCTIONS and not is_float(dtype):
        dtype = _common({dtype, "float16"})
    return Typed(Unary(op, as_expr(a, dtype), computed_in(dtype)), dtype, weak)


def binary(op: str, a: Value, b: Value) -> Value:
    if not isinstance(a, Typed) and not isinstance(b, Typed):
        return fold(op, a, b)
    if op == "pow":
        return _power(a, b)
    dtype, weak = promote(a, b)
    if op == "div" and not is_float(dtype):
        if not type_of(a)[1] and not type_of(b)[1]:
            raise Refusal("'/' on two integer tensors is refused. Write '//', or cast one: float32(x) / y.")
        dtype = "float64"
    if op in ("floordiv", "mod") and not is_float(dtype) and b == 0:
        raise Refusal("This divides by zero.")
    if not is_float(dtype) and b == _NEUTRAL.get(op):  # so that a stride of 1 or a pad of 0 leaves no trace
        return Typed(as_expr(a, dtype), dtype, weak)
    return Typed(Binary(op, as_expr(a, dtype), as_expr(b, dtype), computed_in(dtype)), dtype, weak)


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, Typed):
        raise Refusal("An exponent must be a constant. For a positive base b, write exp(x * log(b)).")
    dtype, weak = promote(base, exponent)
    if weak and exponent < 0:
        dtype = "float64"
    x = Typed(as_expr(base, dtype), dtype, weak)
    if not is_float(dtype):
        if not 0 <= exponent <= _HIGHEST_INTEGER_POWER:
            raise Refusal(
                f"An integer's exponent is limited to 0 to {_HIGHEST_INTEGER_POWER}. Cast it to a float."
            )
        return _product(x, int(exponent))
    size = abs(exponent)
    if size == 0.5 or size in range(_LONGEST_FLOAT_PRODUCT + 1):
        result = unary("sqrt", x) if size == 0.5 else _product(x, int(size))
        return binary("div", 1, result) if exponent < 0 else result
    return Typed(Binary("pow", x.expr, as_expr(exponent, dtype), x.expr.dtype), dtype, weak)


def _product(x: Typed, count: int) -> Value:
    if count < 2:
        return x if count else Typed(as_expr(1, x.dtype), x.dtype, x.weak)
    half = _product(x, count // 2)
    square = binary("mul", half, half)
    return binary("mul", square, x) if count % 2 else square


def compare(op: str, a: Value, b: Value) -> Value:
    """Integers compare by their true values, whatever their types."""
    if not isinstance(a, Typed) and not isinstance(b, Typed):
        return fold(op, a, b)
    dtype, _ = promote(a, b)
    types = [type_of(value)[0] for value in (a, b)]
    if not any(map(is_float, types)):
        if isinstance(a, Typed) and isinstance(b, Typed):
            if "uint64" in types and any(map(is_signed, types)):
                return _compare_across_signs(op, a, b)
            dtype = _common(set(types) - {BOOL} or {INDEX})
        elif not all(isinstance(value, Typed) or fits(value, dtype) for value in (a, b)):
            return fold(op, *(0 if isinstance(value, Typed) else value for value in (a, b)))
    return condition(Binary(op, as_expr(a, dtype), as_expr(b, dtype), BOOL))


def _compare_across_signs(op: str, a: Typed, b: Typed) -> Value:
    signed = a if is_signed(a.dtype) else b
    unsigned = compare(op, cast(a, "uint64"), cast(b, "uint64"))
    if fold(op, -(signed is a), -(signed is b)):  # the answer where the signed one is negative
        return logical("or", compare("lt", signed, 0), unsigned)
    return logical("and", compare("le", 0, signed), unsigned)


def logical(op: str, a: Value, b: Value) -> Value:
    """Python's `and` or `or`: it gives one of its operands."""
    if not isinstance(a, Typed):
        return b if bool(a) == (op == "and") else a
    if not a.dtype == type_of(b)[0] == BOOL:
        return select(a, b, a) if op == "and" else select(a, a, b)
    if b == (op == "and"):
        return a
    return condition(Binary(op, a.expr, as_condition(b), BOOL))


def select(test: Typed, a: Value, b: Value) -> Value:
    if type_of(a)[0] == type_of(b)[0] == BOOL:
        return logical("or", logical("and", truth(test), a), logical("and", negation(test), b))
    dtype, weak = promote(a, b)
    return Typed(
        Select(as_condition(test), as_expr(a, dtype), as_expr(b, dtype), computed_in(dtype)), dtype, weak
    )
