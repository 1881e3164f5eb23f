"""Element-wise operators with NumPy's broadcasting."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from pipeline.base.dtypes import BOOL, DTYPES, is_float, numpy_dtype
from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.shapes import broadcast_shape, require
from pipeline.graph import Dim, Value
from pipeline.language.builder import Operand, Term, all_of, call, where

Formula = Callable[..., Operand]
Argument = Value | Dim | float


def _sigmoid(x: Term) -> Term:
    return 1 / (1 + call("exp", -x))


def _softplus(x: Term) -> Term:
    return call("max", x, 0) + call("log1p", call("exp", -call("abs", x)))


def _clip(x: Operand, low: Operand, high: Operand) -> Term:
    return call("min", call("max", x, low), high)


def _truncated_quotient(a: Term, b: Term) -> Term:
    return a // b + all_of(a % b != 0, (a < 0) != (b < 0))


def _gelu_tanh(x: Term) -> Term:
    return 0.5 * x * (1 + call("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


_BUILT_IN = (
    "abs acos acosh asin asinh atan atan2 atanh ceil cos cosh erf exp expm1 floor fmod log log1p "
    "round sign sin sinh sqrt tan tanh trunc"
)

# The result of each has the type of the first tensor among its operands.
FORMULAS: dict[str, Formula] = {
    **{name: partial(call, name) for name in _BUILT_IN.split()},
    "add": lambda *xs: reduce(operator.add, xs),
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floor_div": operator.floordiv,
    "trunc_div": _truncated_quotient,  # of integers
    "mod": operator.mod,
    "pow": operator.pow,
    "neg": operator.neg,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "bit_not": operator.invert,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "max": partial(call, "max"),
    "min": partial(call, "min"),
    "mean": lambda *xs: reduce(operator.add, xs) / len(xs),
    "clip": _clip,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / call("sqrt", x),
    "relu": lambda x: call("max", x, 0),
    "leaky_relu": lambda x, slope: where(x < 0, x * slope, x),
    "threshold": lambda x, threshold: where(x > threshold, x, 0),
    "elu": lambda x, alpha: where(x < 0, alpha * call("expm1", x), x),
    "selu": lambda x, alpha, scale: scale * where(x > 0, x, alpha * call("expm1", x)),
    "celu": lambda x, alpha: where(x > 0, x, alpha * call("expm1", x / alpha)),
    "sigmoid": _sigmoid,
    "hard_sigmoid": lambda x, slope, offset: _clip(x * slope + offset, 0, 1),
    "hard_swish": lambda x: x * _clip(x * (1 / 6) + 0.5, 0, 1),
    "silu": lambda x: x * _sigmoid(x),
    "swish": lambda x, alpha: x * _sigmoid(x * alpha),
    "gelu": lambda x: 0.5 * x * (1 + call("erf", x * math.sqrt(0.5))),
    "gelu_tanh": _gelu_tanh,
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + call("abs", x)),
    "mish": lambda x: x * call("tanh", _softplus(x)),
    "shrink": lambda x, limit, bias: where(x < -limit, x + bias, where(x > limit, x - bias, 0)),
}

# The result of each is a `bool`.
PREDICATES: dict[str, Formula] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "isnan": partial(call, "isnan"),
    "isinf": partial(call, "isinf"),
}


def apply(g: GraphBuilder, name: str, *operands: Argument) -> Value:
    """Add an element-wise operation by its name in `FORMULAS` or `PREDICATES`, such as "add" or "relu"."""
    if name in PREDICATES:
        return compute(g, name, PREDICATES[name], operands, BOOL)
    return compute(g, name, FORMULAS[name], operands)


def compute(
    g: GraphBuilder, name: str, formula: Formula, operands: Sequence[Argument], dtype: str | None = None
) -> Value:
    """Add an element-wise node called `name` that applies `formula` to the broadcast operands.

    By default the result has the first tensor's type.
    """
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    shape, dtype = broadcast_shape(*(tensor.shape for tensor in tensors)), dtype or tensors[0].dtype
    node = Definition(g, name)
    # A literal has no type, so literals are used only beside a tensor of the type that they stand for.
    typed = {tensor.dtype for tensor in tensors if tensor.data is None or tensor.data.size != 1}
    readers = [
        node.operand(
            f"X{position}", operand, literal=not isinstance(operand, Value) or operand.dtype in typed
        )
        for position, operand in enumerate(operands)
    ]
    return node.result(
        node.stage("Y", shape, lambda *i: call(dtype, formula(*(read(i) for read in readers))))
    )


def add_all(g: GraphBuilder, x: Value, *others: Value | None) -> Value:
    """Return the sum of `x` and the other terms, skipping any that is None."""
    return apply(g, "add", x, *filter(None, others)) if any(others) else x


def divide(g: GraphBuilder, a: Value, b: Argument) -> Value:
    """Divide as C does: a quotient of integers is truncated towards zero."""
    return apply(g, {"float": "div", "int": "trunc_div"}.get(DTYPES[a.dtype].kind, "floor_div"), a, b)


def power(g: GraphBuilder, base: Value, exponent: Value) -> Value:
    """Return `base ** exponent` element-wise, in the base's type. The exponent may have any type."""
    if is_float(base.dtype) and (not is_float(exponent.dtype) or exponent.data is not None):
        exponent = cast(g, exponent, base.dtype if exponent.dtype == base.dtype else _wider(base, exponent))
    return apply(g, "pow", base, exponent)


def _wider(base: Value, exponent: Value) -> str:
    """Return the type to compute a power in: the base's if it holds the exponent exactly, else `float64`."""
    data = exponent.data
    if data is not None and np.array_equal(data.astype(numpy_dtype(base.dtype)), data):
        return base.dtype
    return "float64"


def select(g: GraphBuilder, condition: Value, if_true: Value, if_false: Argument) -> Value:
    return compute(g, "where", where, (condition, if_true, if_false), if_true.dtype)


def cast(g: GraphBuilder, x: Value, dtype: str) -> Value:
    require(dtype in DTYPES, f"the type {dtype} is not supported")
    return x if x.dtype == dtype else compute(g, "cast", lambda x: x, (x,), dtype)
