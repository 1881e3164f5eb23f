"""Converters of ONNX's element-wise operators."""

from pipeline.base.dtypes import is_float
from pipeline.frontends.library import elementwise, movement
from pipeline.frontends.library.elementwise import apply
from pipeline.frontends.library.shapes import axis_of, require
from pipeline.frontends.onnx.table import CONVERTERS, Context, Converter, converts
from pipeline.graph import Value
from pipeline.language.builder import all_of, call

_FORMULAS = {
    **{name: name.lower() for name in (
        "Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp",
        "Expm1", "Floor", "IsNaN", "Log", "Log1p", "Mish", "Mul", "Neg", "Reciprocal", "Relu", "Round",
        "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Sub", "Tan", "Tanh",
    )},
    "And": "bit_and", "Or": "bit_or", "Xor": "bit_xor", "Not": "bit_not",
    "BitwiseAnd": "bit_and", "BitwiseOr": "bit_or", "BitwiseXor": "bit_xor", "BitwiseNot": "bit_not",
    "Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge",
    "HardSwish": "hard_swish", "PRelu": "leaky_relu",
}  # fmt: skip
_VARIADIC = {"Sum": "add", "Mean": "mean", "Max": "max", "Min": "min"}


def _applies(formula: str, variadic: bool) -> Converter:
    def convert(g: Context, *operands: Value, broadcast: int = 0, axis: int | None = None) -> Value:
        if broadcast and axis is not None:  # Before operator set 7, this is where the second operand starts.
            a, b = operands
            operands = a, movement.reshape(g, b, b.shape + (1,) * (a.rank - axis_of(axis, a.rank) - b.rank))
        require(len({operand.dtype for operand in operands}) == 1, "its inputs differ in type")
        return operands[0] if variadic and len(operands) == 1 else apply(g, formula, *operands)

    return convert


CONVERTERS |= {
    name: _applies(formula, name in _VARIADIC) for name, formula in (_FORMULAS | _VARIADIC).items()
}
CONVERTERS |= {
    "Div": elementwise.divide,
    "Pow": elementwise.power,
    "Where": elementwise.select,
    "CastLike": lambda g, x, like, saturate=1, round_mode="up": elementwise.cast(g, x, like.dtype),
    "LeakyRelu": lambda g, x, alpha=0.01: apply(g, "leaky_relu", x, alpha),
    "ThresholdedRelu": lambda g, x, alpha=1.0: apply(g, "threshold", x, alpha),
    "Elu": lambda g, x, alpha=1.0: apply(g, "elu", x, alpha),
    "Celu": lambda g, x, alpha=1.0: apply(g, "celu", x, alpha),
    "Selu": lambda g, x, alpha=1.6732631921768188, gamma=1.0507010221481323: apply(
        g, "selu", x, alpha, gamma
    ),
    "HardSigmoid": lambda g, x, alpha=0.2, beta=0.5: apply(g, "hard_sigmoid", x, alpha, beta),
    "Swish": lambda g, x, alpha=1.0: apply(g, "silu", x) if alpha == 1 else apply(g, "swish", x, alpha),
    "Shrink": lambda g, x, lambd=0.5, bias=0.0: apply(g, "shrink", x, lambd, bias),
    "Gelu": lambda g, x, approximate="none": apply(g, "gelu_tanh" if approximate == "tanh" else "gelu", x),
    "Mod": lambda g, a, b, fmod=0: apply(g, "fmod" if fmod else "mod", a, b),
    "BitShift": lambda g, a, b, direction: apply(
        g, "shift_left" if direction == "LEFT" else "shift_right", a, b
    ),
}


@converts("Cast")
def cast(g: Context, x: Value, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """Convert ONNX's `Cast`. `saturate` and `round_mode` apply only to unsupported 8-bit floats."""
    result = elementwise.cast(g, x, g.file.dtype(to))
    return movement.rearrange(g, "copy", x, x.shape, lambda *i: i) if result in g.packed else result


@converts("Clip")
def clip(g: Context, x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    if min is not None and max is not None:
        return apply(g, "clip", x, min, max)
    return apply(g, "max", x, min) if min is not None else x if max is None else apply(g, "min", x, max)


@converts("IsInf")
def is_inf(g: Context, x: Value, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    require(is_float(x.dtype), f"its input is {x.dtype}")
    return elementwise.compute(
        g,
        "isinf",
        lambda x: all_of(call("isinf", x), bool(detect_negative) or x > 0, bool(detect_positive) or x < 0),
        (x,),
        "bool",
    )


@converts("Dropout")
def dropout(
    g: Context,
    x: Value,
    ratio: Value | float = 0.5,
    training_mode: Value | None = None,
    seed: int = 0,
    is_test: int = 1,
) -> tuple[Value, Value | None]:
    if training_mode and g.scalar(training_mode):
        require(ratio is not None and g.scalar(ratio) == 0, "in training mode it draws random numbers")
    return x, movement.full(g, x.shape, g.constant(1, "bool" if g.opset >= 10 else x.dtype)) if g.wants(
        1
    ) else None
