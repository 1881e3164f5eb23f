"""Rewrites the run-time bounds checks on gather indices, to allow vector loads and dynamic shapes.

`check_blocks` checks a run of adjacent elements once, so that a vector can load it:

    X[checked(4 * Ids[i] + c, 512)]    ->    X[checked(4 * Ids[i], 509) + c]

`check_actual_extents` checks against a tensor's actual extent, where that is less than the static bound:

    Table[checked(Ids[i], 512)]    ->    Table[checked(Ids[i] if Ids[i] < Rows else -1, 512)]
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeGuard

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import (
    Binary,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Select,
    Var,
    loads,
    map_operands,
    variables,
    walk,
)
from pipeline.language.linear import linear_stages
from pipeline.language.linear.forms import Linear
from pipeline.language.operator import Operator, Stage


def check_blocks(operator: Operator) -> Operator:
    def visit_stage(stage: Stage) -> Stage:
        nodes = list(walk(stage.body))
        if not any(isinstance(node, Checked) for node in nodes) or stage.name in linear_stages(operator):
            return stage
        # The whole run must be read, or its check could fail where the formula's checks pass.
        tests = [x.condition if isinstance(x, Select) else x.a for x in nodes if _is_conditional(x)]
        axes = stage.axes + stage.reduce_axes
        whole = {
            x.name: x.extent for x in axes if not x.limit and all(x.name not in variables(t) for t in tests)
        }

        def visit(expr: Expr) -> Expr:
            expr = map_operands(expr, visit)
            if not isinstance(expr, Load):
                return expr
            pairs = zip(expr.indices, operator.tensors[expr.tensor].limits, strict=True)
            return replace(expr, indices=tuple(x if limit else _block_index(x, whole) for x, limit in pairs))

        return replace(stage, body=visit(stage.body))

    stages = tuple(map(visit_stage, operator.stages))
    return operator if stages == operator.stages else replace(operator, stages=stages)


def _is_conditional(node: Expr) -> TypeGuard[Select | Binary]:
    return isinstance(node, Select) or (isinstance(node, Binary) and node.op in ("and", "or"))


def _block_index(index: Expr, whole: Mapping[str, int]) -> Expr:
    if not isinstance(index, Checked) or not loads(index):
        return index
    match index.a:  # A sum in `int32` that stays inside a small tensor cannot have wrapped.
        case Cast(Binary("add", a, Cast(Var() as b), "int32") | Binary("add", Cast(Var() as b), a, "int32")):
            form = Linear.of(Binary("add", Cast(a, INDEX), b, INDEX) if index.extent < 1 << 31 else index.a)
        case _:
            form = Linear.of(index.a)
    weights = {name: form.weight(name) for name in whole if form.weight(name) > 0}
    reach = sum(weight * (whole[name] - 1) for name, weight in weights.items())
    if not 0 < reach < index.extent:
        return index
    run = Linear({Var(name): weight for name, weight in weights.items()})
    return Binary("add", Checked(form.without(*weights).expr, index.extent - reach), run.expr, INDEX)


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
