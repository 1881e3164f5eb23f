"""The binary operation of each kind of reduction, and the `split_reduction` step."""

from dataclasses import replace

from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.errors import Illegal
from pipeline.base.expr import Binary, Const, Expr, Load, Select, Var, loads, variables
from pipeline.base.integers import ceil_div
from pipeline.language.operator import Axis, Stage, identity
from pipeline.language.structure import substituted
from pipeline.schedule.loops import check_new_names
from pipeline.schedule.steps import SplitReduction

OPERATIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}  # the binary operation of a combiner


def split_reduction(stage: Stage, step: SplitReduction) -> tuple[Stage, Stage]:
    """Split a reduction into a stage that reduces parts of it, and a stage that combines the parts.

    `S = sum(x(k))` becomes `S.partial[p] = sum(x(p * factor + k))` and `S = sum(S.partial[p])`.
    """
    axis = next((axis for axis in stage.reduce_axes if axis.name == step.loop), None)
    if axis is None or stage.combiner is None:
        raise Illegal(f"'{step.loop}' is not a reduction loop of '{stage.name}'.")
    if step.factor < 1:
        raise Illegal("the factor must be 1 or more.")
    check_new_names((step.into,), [other.name for other in stage.axes + stage.reduce_axes])
    factor, dtype = min(step.factor, axis.extent), stage.body.dtype
    parts = Axis(step.into, ceil_div(axis.extent, factor), _number_of_parts(axis, factor, stage))
    original = Binary(
        "add", Binary("mul", Var(parts.name), Const(factor, INDEX), INDEX), Var(axis.name), INDEX
    )

    body = substituted(stage.body, {axis.name: original})
    if axis.limit or axis.extent % factor:
        exists = Binary("lt", original, axis.count, BOOL)
        body = Select(exists, body, identity(stage.combiner, dtype), dtype)
    inner = tuple(Axis(axis.name, factor) if other is axis else other for other in stage.reduce_axes)
    partial = Stage(f"{stage.name}.partial", (parts, *stage.axes), body, dtype, inner, stage.combiner)
    read = Load(partial.name, tuple(Var(other.name) for other in partial.axes), dtype)
    return partial, replace(stage, body=read, reduce_axes=(parts,))


def _number_of_parts(axis: Axis, factor: int, stage: Stage) -> Expr | None:
    """Return the run-time number of chunks, `ceil(axis.limit / factor)`, or None to use the static count.

    The loop over chunks is spatial, so a limit that depends on data or on the stage's axes gives None.
    """
    if not axis.limit or loads(axis.limit) or variables(axis.limit) & {other.name for other in stage.axes}:
        return None
    rounded_up = Binary("add", axis.limit, Const(factor - 1, INDEX), INDEX)
    return Binary("floordiv", rounded_up, Const(factor, INDEX), INDEX)
