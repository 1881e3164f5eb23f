"""The `split_weights` step, which makes a stage of the factors of a sum that read only constant inputs.

    Y[i, j] = sum(X[i, k] * (W[j, k] - 8) * Scale[j, k // 32])
        ->    Y.weights[j, k] = (W[j, k] - 8) * Scale[j, k // 32]
              Y[i, j] = sum(X[i, k] * Y.weights[j, k])

Other steps can then say where quantised weights are converted to floats, however the formula spells that. If
the new stage is stored, it is a copy of the weights in which the terms of each sum are adjacent.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import reduce

from pipeline.base.dtypes import HALVES, is_float
from pipeline.base.errors import Illegal
from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Select, Var, loads, variables
from pipeline.language.linear import Sweep
from pipeline.language.operator import Operator, Stage, identity
from pipeline.schedule.state import Plans


def constant_tensors(operator: Operator, plans: Plans) -> set[str]:
    """Return the names of the constant inputs, and of the stages that depend only on them."""
    constants = {tensor.name for tensor in operator.inputs if tensor.constant}
    for name, plan in plans.items():
        if plan.stage.reads <= constants:
            constants.add(name)
    return constants


def split_weights(stage: Stage, constants: Collection[str]) -> tuple[Stage, Stage]:
    """Split a sum of products into two stages: the factors that read only `constants`, and the sum."""
    dtype = stage.body.dtype
    if stage.combiner != "sum" or isinstance(stage, Sweep):
        raise Illegal(f"'{stage.name}' is not a plain sum.")
    zero = identity("sum", dtype)
    condition, term = None, stage.body
    if isinstance(term, Select) and term.b == zero:
        condition, term = term.condition, term.a

    def is_constant(expr: Expr) -> bool:
        return bool(loads(expr)) and all(load.tensor in constants for load in loads(expr))

    def product(factors: list[Expr]) -> Expr:
        return reduce(lambda a, b: Binary("mul", a, b, dtype), factors)

    def flatten(expr: Expr) -> list[Expr]:
        if isinstance(expr, Binary) and expr.op == "mul" and not is_constant(expr):
            return flatten(expr.a) + flatten(expr.b)
        return [expr]

    factors = flatten(term)
    own, others = [x for x in factors if is_constant(x)], [x for x in factors if not is_constant(x)]
    if not own or not others:
        raise Illegal(f"the term of '{stage.name}' is not a product of constant weights and other data.")
    value = product(own)
    used = variables(value)
    axes = tuple(axis for axis in stage.axes + stage.reduce_axes if axis.name in used)
    names = {axis.name for axis in axes if not axis.limit}
    if used != names or (condition and (loads(condition) or variables(condition) - names)):
        raise Illegal("the weights, or the condition on the terms, depend on data or on run-time sizes.")

    def filtered(expr: Expr) -> Expr:  # The condition may be what keeps the loads in bounds.
        return Select(condition, expr, Const(zero.value, expr.dtype), expr.dtype) if condition else expr

    if (
        isinstance(value, Cast)
        and isinstance(value.a, Load)
        and (value.a.dtype in HALVES or not is_float(dtype))
    ):
        value = value.a  # A tensor that is only widened keeps its type, which instructions take as it is.
    weights = Stage(f"{stage.name}.weights", axes, filtered(value), value.dtype)
    read: Expr = Load(weights.name, tuple(Var(axis.name) for axis in axes), value.dtype)
    read = read if read.dtype == dtype else Cast(read, dtype)
    return weights, replace(stage, body=filtered(product([*others, read])))
