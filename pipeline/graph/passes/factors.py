"""Move scale factors out of sums of products, so that quantised operands are multiplied as integers.

    sum(float32(A[i, k] - 3) * 0.1 * (float32(B[k, j]) * S[j]) for k ...)
        ->    float32(sum((int32(A[i, k]) - 3) * int32(B[k, j]) for k ...)) * (0.1 * S[j])

The integer sum is exact, and has the form that the dot-product instructions need. If the operands are not
quantised, only two kinds of factor are moved, because moving these cannot make the sum overflow. One is a
literal of moderate size, such as attention's scale. The other is a softmax's division, which then runs once
for each result instead of once for each score.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

from pipeline.base.dtypes import BOOL, integer_range, is_float, itemsize
from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Select, loads
from pipeline.graph.dims import bounds, product
from pipeline.graph.passes.indices import axes_in, is_index
from pipeline.graph.passes.program import Program, Tensor, unused_name
from pipeline.graph.passes.simplify import convert
from pipeline.graph.passes.structure import factors_of, is_constant_expr, is_elementwise

_MODERATE = 2.0**12
_WIDE = "int32"


@dataclass(frozen=True)
class _Scaled:
    """One operand of a sum of products, as `core` times scale factors that are constant along the sum."""

    core: Expr
    multipliers: tuple[Expr, ...] = ()
    divisors: tuple[Expr, ...] = ()
    absorbed: tuple[Tensor, ...] = ()  # the stages that were looked through


def extract_factors(program: Program) -> Program:
    tensors: dict[str, Tensor] = {}
    for name, tensor in program.tensors.items():
        operands = factors_of(tensor) if isinstance(tensor.body, Binary) else None
        if operands and is_float(tensor.dtype) and (rewritten := _rewrite(tensor, operands, tensors)):
            total, a, b = rewritten
            tensors[inner := unused_name(f"{name}.sum", program.tensors)] = total
            body = convert(Load(inner, tensor.point, total.dtype), tensor.dtype)
            for op, scales in (("mul", a.multipliers + b.multipliers), ("div", a.divisors + b.divisors)):
                body = Binary(op, body, _product(scales), tensor.dtype) if scales else body
            tensor = replace(tensor, reduce_shape=(), combiner=None).with_body(body)
        tensors[name] = tensor
    return program.with_tensors(tensors)


def _product(scales: tuple[Expr, ...]) -> Expr:
    return reduce(lambda a, b: Binary("mul", a, b, a.dtype), scales)


def _rewrite(
    tensor: Tensor, operands: tuple[Expr, Expr], tensors: Mapping[str, Tensor]
) -> tuple[Tensor, _Scaled, _Scaled] | None:
    a, b = (_scaled(operand, len(tensor.shape), tensors) for operand in operands)
    x, y = _as_integer(a.core), _as_integer(b.core)
    if x and y and x[1] * y[1] * bounds(product(tensor.reduce_shape))[1] <= integer_range(_WIDE)[1]:
        term = Binary("mul", x[0], y[0], _WIDE)
    else:
        a, b = (s if _may_move(s, tensors) else _Scaled(x) for s, x in zip((a, b), operands, strict=True))
        term = Binary("mul", a.core, b.core, tensor.dtype)
        if term == tensor.body:
            return None
    return replace(tensor, dtype=term.dtype).with_body(term, *a.absorbed, *b.absorbed), a, b


def _scaled(expr: Expr, rank: int, tensors: Mapping[str, Tensor]) -> _Scaled:
    def is_fixed(scale: Expr) -> bool:
        return all(position < rank for position in axes_in(scale))

    match expr:
        case Binary("mul", x, scale) if is_fixed(scale):
            found = _scaled(x, rank, tensors)
            return replace(found, multipliers=(*found.multipliers, scale))
        case Binary("mul", scale, x) if is_fixed(scale):
            found = _scaled(x, rank, tensors)
            return replace(found, multipliers=(*found.multipliers, scale))
        case Binary("div", x, scale) if is_fixed(scale):
            found = _scaled(x, rank, tensors)
            return replace(found, divisors=(*found.divisors, scale))
        case Select(condition, x, Const(0) as zero) if not loads(condition):
            found = _scaled(x, rank, tensors)
            if all(_is_safe_unguarded(scale, condition) for scale in found.multipliers + found.divisors):
                return replace(found, core=Select(condition, found.core, zero, expr.dtype))
        case Load(name, indices) if is_elementwise(tensors[name]) and all(map(is_index, indices)):
            found = _scaled(tensors[name].at(expr), rank, tensors)
            if found.multipliers or found.divisors or _as_integer(found.core):
                return replace(found, absorbed=(*found.absorbed, tensors[name]))
    return _Scaled(expr)


def _is_safe_unguarded(scale: Expr, condition: Expr) -> bool:
    return axes_in(scale).isdisjoint(axes_in(condition)) and bool(axes_in(condition))


def _may_move(operand: _Scaled, tensors: Mapping[str, Tensor]) -> bool:
    core = operand.core
    if _as_integer(core):
        return is_constant_expr(core, tensors)

    def is_moderate(scale: Expr) -> bool:
        return isinstance(scale, Const) and 1 / _MODERATE <= abs(scale.value) <= _MODERATE

    def normalises(scale: Expr) -> bool:
        total = tensors[scale.tensor] if isinstance(scale, Load) else None
        return bool(total and total.combiner == "sum" and total.reads == (loads(core)[0].tensor,))

    plain = isinstance(core, Load) and all(map(is_moderate, operand.multipliers))
    return plain and all(is_moderate(scale) or normalises(scale) for scale in operand.divisors)


def _as_integer(expr: Expr) -> tuple[Expr, int] | None:
    """Rewrite arithmetic on 8-bit integers, such as `float32(A[i] - 3)`, to compute in `int32`.

    Return the new expression and a bound on its magnitude, or None for any other expression.
    """
    match expr:
        case Load() if itemsize(expr.dtype) == 1 and expr.dtype != BOOL:
            return Cast(expr, _WIDE), 255
        case Const(value) if abs(value) <= 255 and value == int(value):
            return Const(int(value), _WIDE), abs(int(value))
        case Cast(a, dtype) if dtype in (_WIDE, "int64", "float32", "float64"):
            return _as_integer(a)
        case Binary("add" | "sub" as op, a, b) if itemsize(expr.dtype) >= itemsize(_WIDE):
            if (x := _as_integer(a)) and (y := _as_integer(b)):
                return Binary(op, x[0], y[0], _WIDE), x[1] + y[1]
        case Select(condition, a, Const(0)) if not loads(condition) and (x := _as_integer(a)):
            return Select(condition, x[0], Const(0, _WIDE), _WIDE), x[1]
    return None
