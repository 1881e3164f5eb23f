"""Finds the axes along which an operator computes every slice independently, and in the same way.

In `C[i, j] = sum(A[i, k] * B[k, j])`, row i of C depends only on row i of A, and not on the number i. If the
rows of A are copies of a few distinct rows, the rows of C are copies too, in the same pattern. The reference
then has to compute only the distinct rows to know every element of C.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pipeline.base.expr import Checked, Expr, Load, Var, operands, variables
from pipeline.language.operator import Axis, Operator, Stage

Dimension = tuple[str, int]  # a tensor's name and a position in its shape


@dataclass(frozen=True)
class IndependentAxis:
    """An axis along which an operator computes each slice independently, such as a batch axis.

    `dimensions` lists the tensor dimensions that the axis indexes.
    """

    dimensions: frozenset[Dimension]
    extent: int


def independent_axes(op: Operator) -> list[IndependentAxis]:
    groups = {(name, d): {(name, d)} for name, tensor in op.tensors.items() for d in range(len(tensor.shape))}
    excluded: set[Dimension] = set()
    for stage in op.stages:
        _group_dimensions(stage, groups, excluded)
    found = []
    for group in dict.fromkeys(map(frozenset, groups.values())):
        extents = {op.tensors[name].shape[d] for name, d in group}
        if len(extents) == 1 and not group & excluded:
            found.append(IndependentAxis(group, extents.pop()))
    return found


def _group_dimensions(
    stage: Stage, groups: dict[Dimension, set[Dimension]], excluded: set[Dimension]
) -> None:
    """Merge, in `groups`, each dimension of the stage with the dimensions that its axis indexes directly.

    Add to `excluded` the dimensions that are indexed, or whose axes are used, in any other way.
    """
    own = {axis.name: (stage.name, d) for d, axis in enumerate(stage.axes)}

    def visit(expr: Expr) -> None:
        match expr:
            case Load(tensor, indices):
                for d, index in enumerate(indices):
                    if isinstance(index, Var) and index.name in own:
                        merged = groups[own[index.name]] | groups[tensor, d]
                        groups.update(dict.fromkeys(merged, merged))
                    else:
                        excluded.add((tensor, d))
                        visit(index)
            case Var() | Checked():  # repeated gather indices would make the timing unrealistically fast
                excluded.update(own[name] for name in variables(expr) if name in own)
                for operand in operands(expr):
                    visit(operand)
            case _:
                for operand in operands(expr):
                    visit(operand)

    visit(stage.body)


def with_extents(op: Operator, extents: Mapping[IndependentAxis, int]) -> Operator:
    """Return a copy of the operator in which the given independent (batch-like) axes have new extents."""
    new = {dimension: extent for axis, extent in extents.items() for dimension in axis.dimensions}

    def axes(stage: Stage) -> tuple[Axis, ...]:
        return tuple(replace(a, extent=new.get((stage.name, d), a.extent)) for d, a in enumerate(stage.axes))

    inputs = tuple(
        replace(tensor, shape=tuple(new.get((tensor.name, d), n) for d, n in enumerate(tensor.shape)))
        for tensor in op.inputs
    )
    return replace(op, inputs=inputs, stages=tuple(replace(stage, axes=axes(stage)) for stage in op.stages))
