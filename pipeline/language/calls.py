"""Typing of the built-in functions, of `**` and of the bitwise operators."""

from pipeline.base import affine, limits
from pipeline.base.dtypes import BOOL, INDEX, computed_in, integer_range, is_float, is_signed
from pipeline.base.expr import Binary, Unary
from pipeline.base.functions import BUILTINS, Classifies
from pipeline.base.powers import LONGEST_FLOAT_PRODUCT, repeated_product
from pipeline.language import arithmetic
from pipeline.language.arithmetic import Typed, Value, as_expr, promote, type_of
from pipeline.language.folding import fold
from pipeline.language.source import Refusal

_LONGEST_INTEGER_PRODUCT = 64  # the highest constant power of an integer that is computed by multiplying
_LONGEST_AFFINE_SHIFT = 32


def call(name: str, *operands: Value) -> Value:
    """Build a typed call of a built-in function.

    Integer operands become floats if the function needs floats.
    """
    if not any(isinstance(operand, Typed) for operand in operands):
        return fold(name, *(operand for operand in operands if not isinstance(operand, Typed)))
    builtin = BUILTINS[name]
    dtype, weak = promote(*operands)
    if builtin.integers == "promoted" and not is_float(dtype):
        dtype = arithmetic.common_type({dtype, "float16"})
    exprs = [as_expr(operand, dtype) for operand in operands]
    if isinstance(builtin.sensitivity, Classifies):
        dtype, weak = BOOL, False
    result = BOOL if dtype == BOOL else computed_in(dtype)
    node = Unary(name, exprs[0], result) if builtin.arity == 1 else Binary(name, exprs[0], exprs[1], result)
    return Typed(node, dtype, weak)


def power(base: Value, exponent: Value, ranges: affine.Ranges) -> Value:
    """Build the typed expression `base ** exponent`. Small constant powers become multiplications.

    `ranges` holds the interval of each axis in scope.
    """
    if isinstance(exponent, Typed):
        dtype, weak = promote(base, exponent)
        if weak and not is_float(dtype) and not _is_index_power(base, exponent, ranges):
            exponent = Typed(as_expr(exponent, "float64"), "float64", weak=True)
        return call("pow", base, exponent)
    if not isinstance(base, Typed):
        return fold("pow", base, exponent)
    dtype, weak = promote(base, exponent)
    if weak and exponent < 0:
        dtype = "float64"
    if exponent < 0 and not is_float(dtype):
        raise Refusal("An integer cannot be raised to a negative power. Cast it to a float.")
    x = Typed(as_expr(base, dtype), dtype, weak)
    if exponent == 0:
        return Typed(as_expr(1, dtype), dtype, weak)
    if exponent == 0.5:
        return call("sqrt", x)
    if exponent == -1:
        return arithmetic.binary("div", 1, x)
    if exponent in range((LONGEST_FLOAT_PRODUCT if is_float(dtype) else _LONGEST_INTEGER_PRODUCT) + 1):
        return Typed(repeated_product(x.expr, int(exponent)), dtype, weak)
    if weak and not is_float(dtype):
        return power(x, Typed(as_expr(exponent, INDEX), INDEX, weak=True), ranges)
    return call("pow", x, exponent)


def _is_index_power(base: Value, exponent: Value, ranges: affine.Ranges) -> bool:
    """Return whether an integer `base ** exponent` has no negative exponent and never overflows an index.

    Any other power of axes and literals is computed as a float, so that `2 ** -i` and `10 ** i` have the
    values that Python gives them.
    """
    if isinstance(base, int) and not arithmetic.fits(base, INDEX):
        return False
    node = Binary("pow", as_expr(base, INDEX), as_expr(exponent, INDEX), INDEX)
    return affine.bounds(node.b, ranges)[0] >= 0 and affine.bounds(node, ranges)[1] <= limits.INDEX_MAGNITUDE


def bitwise(op: str, a: Value, b: Value) -> Value:
    """Build the typed expression for `&`, `|`, `^`, `<<` or `>>`. On booleans the first three are logical."""
    if not isinstance(a, Typed) and not isinstance(b, Typed):
        return fold(op, a, b)
    if type_of(a)[0] == type_of(b)[0] == BOOL and op in ("bitand", "bitor", "bitxor"):
        if op == "bitxor":
            return arithmetic.truth_of(arithmetic.compare("ne", a, b), a, b)
        return arithmetic.truth_of(arithmetic.logical("and" if op == "bitand" else "or", a, b), a, b)
    _, weak = promote(a, b)
    _require_integer(BUILTINS[op].symbol, a, b)
    if weak and isinstance(b, int):  # As arithmetic, these keep an index affine and its bounds provable.
        if op == "bitand" and 0 <= b < limits.INDEX_MAGNITUDE and b & (b + 1) == 0:
            return arithmetic.binary("mod", a, b + 1)
        if op == "bitxor" and 0 < b < limits.INDEX_MAGNITUDE and b & (b - 1) == 0:
            return _with_bit_flipped(a, b)
        if op in ("lshift", "rshift") and 0 <= b < _LONGEST_AFFINE_SHIFT:
            return arithmetic.binary("mul" if op == "lshift" else "floordiv", a, 1 << b)
    return call(op, a, b)


def _with_bit_flipped(a: Value, bit: int) -> Value:
    """Build `a ^ bit`, for a power of two, from the quotients and remainders that split a loop."""
    binary = arithmetic.binary
    high = binary("mul", binary("floordiv", a, 2 * bit), 2 * bit)
    flipped = binary("mul", binary("sub", 1, binary("mod", binary("floordiv", a, bit), 2)), bit)
    return binary("add", binary("add", high, flipped), binary("mod", a, bit) if bit > 1 else 0)


def invert(a: Value) -> Value:
    """Build the typed expression `~a`, which negates a boolean and flips the bits of an integer."""
    dtype, weak = type_of(a)
    if dtype == BOOL:
        return arithmetic.negation(a)
    _require_integer("~", a)
    return arithmetic.binary("sub", -1 if weak or is_signed(dtype) else integer_range(dtype)[1], a)


def _require_integer(symbol: str | None, *operands: Value) -> None:
    if not is_float(promote(*operands)[0]):
        return
    types = [type_of(operand)[0] for operand in operands]
    if not any(map(is_float, types)):
        raise Refusal(
            f"'{symbol}' has no integer type that holds both {' and '.join(types)}. Cast one of them."
        )
    hints = {"^": "Write a power as '**'.", "&": "Put comparisons in parentheses: (a < b) & (c < d)."}
    hints["|"] = hints["&"].replace("&", "|")
    raise Refusal(
        f"'{symbol}' takes integers, not floats. {hints.get(symbol or '', 'Cast first: int32(x).')}"
    )
