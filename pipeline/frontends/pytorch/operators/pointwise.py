"""Converters of ATen's element-wise operators. Operands are first cast by PyTorch's type promotion."""

import math
from collections.abc import Callable
from typing import Any

import torch

from pipeline.base.dtypes import BOOL, is_float
from pipeline.frontends.library import elementwise, movement
from pipeline.frontends.library.elementwise import FORMULAS, Argument, Formula
from pipeline.frontends.library.shapes import require
from pipeline.frontends.pytorch.table import CONVERTERS, Call, converts, dtype_name
from pipeline.graph import Value
from pipeline.language.builder import call, where

_OVERLOADS = ("default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh cos cosh erf exp expm1 fmod leaky_relu log log1p mish mul "
    "neg pow reciprocal relu rsqrt sigmoid silu sin sinh sqrt tan tanh"
)
_RENAMED = {
    "div": "div", "remainder": "mod", "floor_divide": "floor_div", "maximum": "max", "minimum": "min",
    "clamp_min": "max", "clamp_max": "min", "hardtanh": "clip", "hardswish": "hard_swish",
    "bitwise_and": "bit_and", "bitwise_or": "bit_or", "bitwise_xor": "bit_xor", "bitwise_not": "bit_not",
    "bitwise_left_shift": "shift_left", "bitwise_right_shift": "shift_right",
}  # fmt: skip
# The result of each of these is a `bool`, and so are the operands after their conversion.
_LOGICAL = {
    "logical_and": "bit_and",
    "logical_or": "bit_or",
    "logical_xor": "bit_xor",
    "logical_not": "bit_not",
}
_FORMULAS: dict[str, Formula] = {
    **{name: FORMULAS[name] for name in _SAME_NAME.split()},
    **{name: FORMULAS[ours] for name, ours in (_RENAMED | _LOGICAL).items()},
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: call("log", x) * (1 / math.log(2)),
    "log10": lambda x: call("log", x) * (1 / math.log(10)),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, 0)),  # PyTorch's sign of NaN is 0.
    "hardsigmoid": lambda x: FORMULAS["hard_sigmoid"](x, 1 / 6, 0.5),
    "elu": lambda x, alpha, scale, inner: scale * where(x > 0, x, alpha * call("expm1", x * inner)),
}


def _every_overload(name: str) -> str:
    return " ".join(f"{name}.{overload}" for overload in _OVERLOADS)


def _compute(c: Call, formula: Formula, *operands: Argument) -> Value:
    return elementwise.compute(c.g, c.node.target._opname, formula, list(map(c.typed, operands)), c.dtype)


def _of_formula(formula: Formula) -> Callable[..., Value]:
    return lambda c, *operands: _compute(c, formula, *operands)


def _of_predicate(name: str) -> Callable[..., Value]:
    def convert(c: Call, *operands: Argument) -> Value:
        examples = [arg.meta["val"] if isinstance(arg, torch.fx.Node) else arg for arg in c.node.args]
        examples = [0 if isinstance(each, torch.SymInt) else each for each in examples]
        dtype = dtype_name(torch.result_type(examples[0], examples[-1]))
        return elementwise.apply(c.g, name, *(c.typed(operand, dtype) for operand in operands))

    return convert


def _of_rounding(name: str) -> Callable[..., Value]:
    return lambda c, x: elementwise.apply(c.g, name, x) if is_float(x.dtype) else x


for _name, _formula in _FORMULAS.items():
    converts(_every_overload(_name))(_of_formula(_formula))
for _name in elementwise.PREDICATES:
    converts(_every_overload(_name))(_of_predicate(_name))
for _name in ("ceil", "floor", "round", "trunc"):
    converts(_name)(_of_rounding(_name))


@converts("add.Tensor add.Scalar")
def _add(c: Call, a: Argument, b: Argument, alpha: Any) -> Value:
    return _compute(c, lambda a, b: a + (b if alpha == 1 else b * alpha), a, b)


@converts("sub.Tensor sub.Scalar")
def _sub(c: Call, a: Argument, b: Argument, alpha: Any) -> Value:
    return _compute(c, lambda a, b: a - (b if alpha == 1 else b * alpha), a, b)


@converts("div.Tensor_mode div.Scalar_mode")
def _divide(c: Call, a: Argument, b: Argument, rounding: str | None) -> Value:
    if rounding == "trunc" and is_float(c.dtype):
        return _compute(c, lambda a, b: call("trunc", call(c.dtype, a / b)), a, b)
    return _compute(c, FORMULAS[f"{rounding}_div" if rounding else "div"], a, b)


@converts("gelu")
def _gelu(c: Call, x: Value, approximate: str) -> Value:
    return elementwise.apply(c.g, "gelu_tanh" if approximate == "tanh" else "gelu", x)


@converts("clamp clamp.Tensor")
def _clamp(c: Call, x: Value, low: Argument | None, high: Argument | None) -> Value:
    for name, limit in (("max", low), ("min", high)):
        x = x if limit is None else _compute(c, FORMULAS[name], x, limit)
    return x


@converts("where.self")
def _where(c: Call, condition: Value, a: Value, b: Value) -> Value:
    return elementwise.select(c.g, c.typed(condition, BOOL), c.typed(a), c.typed(b))


@converts("masked_fill.Scalar")
def _masked_fill(c: Call, x: Value, mask: Value, fill: Any) -> Value:
    return elementwise.select(c.g, mask, c.scalar(fill), x)


@converts("_to_copy")
def _convert_type(c: Call, x: Value, *_: Any) -> Value:
    if is_float(x.dtype) and c.dtype in ("uint8", "int8", "int16"):  # PyTorch wraps round. A cast saturates.
        x = c.typed(x, "int64")
    return c.typed(x)  # type: ignore[no-any-return]


CONVERTERS["prims.convert_element_type.default"] = _convert_type


@converts("copy")
def _copy(c: Call, destination: Value, source: Value, non_blocking: bool) -> Value:
    require(isinstance(source, Value), "its source is no tensor")
    return movement.expand(c.g, _convert_type(c, source), c.shape)
