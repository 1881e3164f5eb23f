"""The rewrite that stores the padded image of a convolution whose edges are written inside the sum.

    Y[k, i] = sum(X[min(i + r, 99)] * F[k, r] for r)    ->    Y.padded1[n] = X[min(n, 99)]
                                                              Y[k, i] = sum(Y.padded1[i + r] * F[k, r] for r)

The sum then has affine indices, which the rules for register tiles need.
"""

import math
from dataclasses import replace

from pipeline.base.dtypes import INDEX
from pipeline.base.errors import Illegal
from pipeline.base.expr import Binary, Expr, Load, Select, Unary, Var, loads, map_operands, variables, walk
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.editing import in_memory_order, replace_stages, unused_name
from pipeline.language.linear.forms import Linear, integer, number
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.padding import counted_terms


def store_edges(operator: Operator, stage: Stage) -> Operator:
    """Give a stage of its own to each load that clamps, mirrors or wraps the position of a sliding window."""
    if type(stage) is not Stage or can_fail(stage.body):
        raise Illegal("it applies only to a plain reduction whose indices do not depend on data.")
    parts: list[Stage] = []
    moved: dict[Load, Expr] = {}
    for load in filter(_has_edges, dict.fromkeys(loads(stage.body))):
        found = _padded(stage, load, unused_name(f"{stage.name}.padded", operator, parts))
        if found and not find_fault(found[0], operator.tensors, operator.sizes):
            parts.append(found[0])
            moved[load] = found[1]
    if not parts:
        raise Illegal(f"'{stage.name}' has no sliding window with clamped, mirrored or wrapped edges.")

    def rewrite(expr: Expr) -> Expr:
        return moved.get(expr, expr) if isinstance(expr, Load) else map_operands(expr, rewrite)

    result = replace_stages(
        operator, {stage.name: [*parts, changed := replace(stage, body=rewrite(stage.body))]}
    )
    before, after = ({each.name: each for each in op.stages} for op in (operator, result))
    if set(counted_terms(stage, before)) != set(counted_terms(changed, after)):
        raise Illegal("it would change which terms are the zeros of padding.")
    return result


def _has_edges(load: Load) -> bool:
    nodes = [node for index in load.indices for node in walk(index)]
    ops = {node.op for node in nodes if isinstance(node, Binary | Unary)}
    bends = ops & {"min", "max", "abs", "mod"} or any(isinstance(node, Select) for node in nodes)
    return bool(bends) and "floordiv" not in ops


def _padded(stage: Stage, load: Load, name: str) -> tuple[Stage, Load] | None:
    """Return a stage with the load's value at each position of its windows, and a load of that stage."""
    positions: dict[Axis, Expr] = {}  # each axis of the new stage that stands for a window, and its index
    replaced: set[str] = set()

    def at_position(expr: Expr) -> Expr:
        form = Linear.of(expr) if expr.dtype == INDEX else Linear({})
        spatial, taps = ([x for x in axes if form.weight(x.name)] for axes in (stage.axes, stage.reduce_axes))
        if len(spatial) != 1 or len(taps) != 1 or spatial[0].limit or taps[0].limit:
            return map_operands(expr, at_position)
        axes = spatial[0], taps[0]
        weights = [form.weight(axis.name) for axis in axes]
        unit = math.gcd(*weights) * (1 if weights[0] > 0 else -1)
        steps = {axis: weight // unit for axis, weight in zip(axes, weights, strict=True)}
        ends = [step * (axis.extent - 1) for axis, step in steps.items()]
        first = sum(min(end, 0) for end in ends)
        index = Linear({Var(axis.name): step for axis, step in steps.items()}, -first).expr
        known = next((axis for axis, other in positions.items() if other == index), None)
        axis = known or Axis(f"{axes[0].name}.padded{len(positions) + 1}", sum(map(abs, ends)) + 1)
        positions[axis] = index
        replaced.update(variables(index))
        position = integer("mul", integer("add", Var(axis.name), number(first)), number(unit))
        return integer("add", position, form.without(*variables(index)).expr)

    body = map_operands(load, at_position)
    if not positions or variables(body) & replaced:
        return None
    axes = in_memory_order(body, (*stage.axes, *stage.reduce_axes, *positions))
    indices = tuple(positions.get(axis, Var(axis.name)) for axis in axes)
    return Stage(name, axes, body, load.dtype), Load(name, indices, load.dtype)
