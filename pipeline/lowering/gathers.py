"""Checks a gather against the actual extent of its tensor, where that is less than the static bound.

Table[checked(Ids[i], 512)]    ->    Table[checked(Ids[i] if Ids[i] < Rows else -1, 512)]
"""

from dataclasses import replace

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import Binary, Checked, Const, Expr, Load, Select, map_operands
from pipeline.language.operator import Operator, Stage


def check_actual_extents(operator: Operator) -> Operator:
    if not any(any(tensor.limits) for tensor in operator.tensors.values()):
        return operator

    def visit(expr: Expr) -> Expr:
        expr = map_operands(expr, visit)
        if isinstance(expr, Load):
            return replace(
                expr, indices=tuple(map(_index, expr.indices, operator.tensors[expr.tensor].limits))
            )
        return expr

    def visit_stage(stage: Stage) -> Stage:
        return replace(stage, body=visit(stage.body), finish=stage.finish and visit(stage.finish))

    return replace(operator, stages=tuple(map(visit_stage, operator.stages)))


def _index(index: Expr, limit: Expr | None) -> Expr:
    if not isinstance(index, Checked) or limit is None:
        return index
    return Checked(Select(Binary("lt", index.a, limit, BOOL), index.a, Const(-1, INDEX), INDEX), index.extent)
