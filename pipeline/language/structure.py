"""Renames and substitutes variables in expressions, and gives an operator canonical names for hashing."""

from collections.abc import Mapping
from dataclasses import replace

from pipeline.base.expr import Expr, Load, Var, map_operands
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.symbolic import simplified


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
    """Return the operator with canonical names, so that operators can be compared apart from their names.

    Tensors become t0, t1, ... (inputs first), sizes s0, s1, ..., and each stage's axes a0, a1, ...
    """
    names = {name: f"t{position}" for position, name in enumerate(op.tensors)}
    sizes = {size.name: f"s{position}" for position, size in enumerate(op.sizes)}
    inputs = tuple(
        replace(
            tensor,
            name=names[tensor.name],
            limits=tuple(_limit(x, names, sizes) for x in tensor.limits),
            offsets=_limit(tensor.offsets, names, sizes),
        )
        for tensor in op.inputs
    )
    stages = tuple(_canonical_stage(stage, names, sizes) for stage in op.stages)
    outputs = tuple(names[name] for name in op.outputs)
    new_sizes = tuple(replace(size, name=sizes[size.name]) for size in op.sizes)
    inplace = tuple((names[output], names[source]) for output, source in op.inplace)
    return Operator("op", inputs, stages, outputs, sizes=new_sizes, inplace=inplace)


def _canonical_stage(stage: Stage, tensors: Mapping[str, str], sizes: Mapping[str, str]) -> Stage:
    names = {axis.name: f"a{position}" for position, axis in enumerate(stage.axes + stage.reduce_axes)}
    names |= sizes
    axes, reduce_axes = (
        tuple(Axis(names[axis.name], axis.extent, _limit(axis.limit, tensors, names)) for axis in group)
        for group in (stage.axes, stage.reduce_axes)
    )
    body = renamed(stage.body, tensors, names)
    return replace(stage, name=tensors[stage.name], axes=axes, body=body, reduce_axes=reduce_axes)


def _limit(limit: Expr | None, tensors: Mapping[str, str], names: Mapping[str, str]) -> Expr | None:
    """Return an axis's run-time limit under new names for the tensors and variables.

    A limit is simplified again, because the order of its terms depends on their names.
    """
    return simplified(renamed(limit, tensors, names)) if limit else None
