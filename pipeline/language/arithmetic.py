"""Typing of arithmetic. It follows NumPy 2's promotion rules, and makes each conversion an explicit cast.

A value is a Python number or a `Typed` tree. Numbers, axes, comparisons and anything made only of those are
*weak*: they are computed in `int64` or `float64`, and take the type of a tensor they are combined with.
A truth value is a weak 0 or 1 in arithmetic. Its own weakness decides only how it is stored: a strong one,
which comes from a `bool` tensor, a cast or a function such as `isnan`, as `bool`, and a weak one as `uint8`.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.base.dtypes import BOOL, HALVES, INDEX, computed_in, integer_range, is_float, is_signed
from pipeline.base.expr import Binary, Cast, Const, Expr, Select, Unary
from pipeline.language.folding import Number, fold
from pipeline.language.reference.values import convert, rounds_twice_through_float32
from pipeline.language.source import Refusal

_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}  # NumPy's arithmetic on two bool arrays
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


@dataclass(frozen=True)
class Typed:
    """An expression with its type as the user sees it. A half-precision value has a `float32` `expr`.

    A `weak` value, like a Python literal, takes the type of the tensor that it is combined with.
    """

    expr: Expr
    dtype: str
    weak: bool = False


Value = Number | Typed


def type_of(value: Value) -> tuple[str, bool]:
    """Return the value's type, and whether it is weak (adapts to other operands, as a literal does)."""
    if isinstance(value, Typed):
        return value.dtype, value.weak
    return BOOL if isinstance(value, bool) else INDEX if isinstance(value, int) else "float64", True


def promote(*values: Value) -> tuple[str, bool]:
    """Return the common type for arithmetic on the values, and whether the result is weakly typed.

    A weakly typed value, such as a literal, takes the type of the other operands.
    """
    types = [type_of(value) for value in values]
    strong = {dtype for dtype, weak in types if not weak and dtype != BOOL}
    weak_float = any(weak and is_float(dtype) for dtype, weak in types)
    if not strong:
        return "float64" if weak_float else INDEX, True
    dtype = common_type(strong)
    return "float64" if weak_float and not is_float(dtype) else dtype, False


def common_type(dtypes: set[str]) -> str:
    """Return the type to which NumPy promotes these types. `bfloat16` promotes as `float16` does."""
    if dtypes == {"int8", "uint8"}:  # NumPy gives int16, but existing operators have this type as an output.
        return "int32"
    narrow = dtypes.intersection(HALVES)
    if len(narrow) > 1:
        dtypes = dtypes | {"float32"}
    common = np.result_type(*("float16" if dtype in HALVES else dtype for dtype in dtypes)).name
    return narrow.pop() if common == "float16" else common


def as_expr(value: Value, dtype: str) -> Expr:
    """Return the value as an expression of type `dtype`, or `float32` if `dtype` is half precision."""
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
        held = np.asarray(float(number) if is_float(dtype) and dtype not in HALVES else number)
        if held.dtype == object:  # The integer is wider than 64 bits.
            held = np.asarray(float(number) if dtype in (*HALVES, BOOL) else number % (1 << 64))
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
    """Build the user's explicit cast, such as `float16(x)`. A cast to half precision really rounds."""
    if dtype == BOOL:
        return Typed(as_condition(value), BOOL)
    wide = computed_in(dtype)
    if not isinstance(value, Typed):
        return Typed(_constant(cast_number(value, dtype), wide), dtype)
    if dtype in HALVES:
        source = value.expr
        if not is_float(source.dtype) and not _needs_direct_cast(source, dtype):
            source = _converted(source, wide)
        return Typed(Cast(Cast(source, dtype), wide), dtype)
    return Typed(_converted(value.expr, dtype), dtype)


def _needs_direct_cast(integer: Expr, half: str) -> bool:
    """Return whether casting `integer` to the type `half` via `float32` could differ from a direct cast."""
    if isinstance(integer, Select) and _is_choice_of_constants(integer):
        return _needs_direct_cast(integer.a, half) or _needs_direct_cast(integer.b, half)
    if isinstance(integer, Const):
        return cast_number(integer.value, half) != cast_number(cast_number(integer.value, "float32"), half)
    return rounds_twice_through_float32(integer.dtype, half)


def condition(expr: Expr) -> Typed:
    return Typed(expr, BOOL, weak=True)


def truth_of(result: Value, *operands: Value) -> Value:
    """Give the boolean `result` of an operation its type: `bool` if an operand is a strongly typed `bool`.

    Otherwise `result` is returned as it is, and stays weakly typed like a literal.
    """
    is_strong = any(type_of(operand) == (BOOL, False) for operand in operands)
    return cast(result, BOOL) if is_strong else result


def truth(value: Value) -> Value:
    return value if type_of(value)[0] == BOOL else compare("ne", value, 0)


def as_condition(value: Value) -> Expr:
    value = truth(value)
    return value.expr if isinstance(value, Typed) else Const(int(value), BOOL)


def negation(value: Value) -> Value:
    if not isinstance(value, Typed):
        return not value
    return truth_of(condition(Unary("not", as_condition(value), BOOL)), value)


def unary(op: str, a: Value) -> Value:
    """Build the typed expression `-a` or `abs(a)`, for `op` "neg" or "abs". A constant is folded."""
    if not isinstance(a, Typed):
        return fold(op, a)
    dtype, weak = promote(a)
    return Typed(Unary(op, as_expr(a, dtype), computed_in(dtype)), dtype, weak)


def binary(op: str, a: Value, b: Value) -> Value:
    """Build the typed expression `a op b`, promoting the operands and folding constants.

    `op` is one of `add sub mul div floordiv mod min max`.
    """
    if not isinstance(a, Typed) and not isinstance(b, Typed):
        return fold(op, a, b)
    if type_of(a) == type_of(b) == (BOOL, False) and op in _ON_BOOLS:
        return logical(_ON_BOOLS[op], a, b)
    dtype, weak = promote(a, b)
    if op == "div" and not is_float(dtype):
        if not type_of(a)[1] and not type_of(b)[1]:
            raise Refusal("'/' on two integer tensors is refused. Write '//', or cast one: float32(x) / y.")
        dtype = "float64"
    if op in ("floordiv", "mod") and not is_float(dtype) and b == 0:
        raise Refusal("This divides by zero.")
    if not is_float(dtype) and b == _NEUTRAL.get(op):  # A stride of 1 or a pad of 0 adds no node.
        return Typed(as_expr(a, dtype), dtype, weak)
    return Typed(Binary(op, as_expr(a, dtype), as_expr(b, dtype), computed_in(dtype)), dtype, weak)


def compare(op: str, a: Value, b: Value) -> Value:
    """Build the typed comparison `a op b`. Integers compare by value, even if their signedness differs."""
    if not isinstance(a, Typed) and not isinstance(b, Typed):
        return fold(op, a, b)
    dtype, _ = promote(a, b)
    types = [type_of(value)[0] for value in (a, b)]
    if not any(map(is_float, types)):
        if isinstance(a, Typed) and isinstance(b, Typed):
            if "uint64" in types and any(map(is_signed, types)):
                return _compare_across_signs(op, a, b)
            dtype = common_type(set(types) - {BOOL} or {INDEX})
        elif not all(isinstance(value, Typed) or fits(value, dtype) for value in (a, b)):
            return fold(op, *(0 if isinstance(value, Typed) else value for value in (a, b)))
    return truth_of(condition(Binary(op, as_expr(a, dtype), as_expr(b, dtype), BOOL)), a, b)


def _compare_across_signs(op: str, a: Typed, b: Typed) -> Value:
    signed = a if is_signed(a.dtype) else b
    unsigned = compare(op, cast(a, "uint64"), cast(b, "uint64"))
    holds_if_negative = fold(op, -1, 0) if signed is a else fold(op, 0, -1)
    if holds_if_negative:
        return logical("or", compare("lt", signed, 0), unsigned)
    return logical("and", compare("le", 0, signed), unsigned)


def logical(op: str, a: Value, b: Value) -> Value:
    """Build the typed expression `a and b` or `a or b`. As in Python, its value is one of the operands."""
    if not isinstance(a, Typed):
        return b if bool(a) == (op == "and") else a
    if not a.dtype == type_of(b)[0] == BOOL:
        return select(a, b, a) if op == "and" else select(a, a, b)
    if b == (op == "and"):
        return a
    return truth_of(condition(Binary(op, a.expr, as_condition(b), BOOL)), a, b)


def select(test: Typed, a: Value, b: Value) -> Value:
    """Build the typed expression `a if test else b`, promoting both arms to one type."""
    if type_of(a)[0] == type_of(b)[0] == BOOL:
        chosen = condition(as_condition(test))
        return logical("or", logical("and", chosen, a), logical("and", negation(chosen), b))
    dtype, weak = promote(a, b)
    return Typed(
        Select(as_condition(test), as_expr(a, dtype), as_expr(b, dtype), computed_in(dtype)), dtype, weak
    )
