"""The structure of an operator apart from its names."""

from collections.abc import Mapping
from dataclasses import replace

from pipeline.base.expr import Expr, Load, Var, map_operands
from pipeline.language.operator import Axis, Operator, Stage


def renamed(expr: Expr, tensors: Mapping[str, str], axes: Mapping[str, str]) -> Expr:
    """Return the expression with new names for the tensors and axes that the two mappings list."""
    if isinstance(expr, Var):
        return Var(axes.get(expr.name, expr.name))
    expr = map_operands(expr, lambda operand: renamed(operand, tensors, axes))
    return replace(expr, tensor=tensors.get(expr.tensor, expr.tensor)) if isinstance(expr, Load) else expr


def substituted(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """Return the expression with the axes that `values` lists replaced by those expressions."""
    if isinstance(expr, Var):
        return values.get(expr.name, expr)
    return map_operands(expr, lambda operand: substituted(operand, values))


def canonical(op: Operator) -> Operator:
    """Rename the tensors to t0, t1, ... (inputs first) and each stage's axes to a0, a1, ..."""
    names = {name: f"t{position}" for position, name in enumerate(op.tensors)}
    inputs = tuple(replace(tensor, name=names[tensor.name]) for tensor in op.inputs)
    stages = tuple(_canonical_stage(stage, names) for stage in op.stages)
    return Operator("op", inputs, stages, tuple(names[name] for name in op.outputs))


def _canonical_stage(stage: Stage, tensors: Mapping[str, str]) -> Stage:
    names = {axis.name: f"a{position}" for position, axis in enumerate(stage.axes + stage.reduce_axes)}
    axes, reduce_axes = (
        tuple(Axis(names[axis.name], axis.extent) for axis in group)
        for group in (stage.axes, stage.reduce_axes)
    )
    body = renamed(stage.body, tensors, names)
    return Stage(tensors[stage.name], axes, body, stage.dtype, reduce_axes, stage.combiner)
