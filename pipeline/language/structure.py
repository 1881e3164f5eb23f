"""What an operator is, apart from its names: its canonical form and its hash."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import astuple, replace

from pipeline.base.expr import Expr, Load, Var, map_operands, walk
from pipeline.base.notation import format_expr
from pipeline.language.operator import Axis, Operator, Stage


def renamed(expr: Expr, tensors: Mapping[str, str], axes: Mapping[str, str]) -> Expr:
    if isinstance(expr, Var):
        return Var(axes.get(expr.name, expr.name))
    expr = map_operands(expr, lambda operand: renamed(operand, tensors, axes))
    return replace(expr, tensor=tensors.get(expr.tensor, expr.tensor)) if isinstance(expr, Load) else expr


def canonical(op: Operator) -> Operator:
    """Tensors become t0, t1, ... (inputs first) and each stage's axes a0, a1, ... It has no definition."""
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


def structural_hash(op: Operator) -> str:
    """Equal for operators that differ only in names, comments and layout, in any process."""
    op = canonical(op)
    stages = [
        (
            stage.shape,
            [axis.extent for axis in stage.reduce_axes],
            stage.combiner,
            stage.dtype,
            format_expr(stage.body),
            [node.dtype for node in walk(stage.body)],
        )
        for stage in op.stages
    ]
    text = json.dumps([[astuple(tensor) for tensor in op.inputs], stages, op.outputs])
    return hashlib.sha256(text.encode()).hexdigest()[:32]
