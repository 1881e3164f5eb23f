"""Inlines a stage: substitutes its expression for the loads from it. Several passes use this."""

from collections.abc import Mapping

from pipeline.base.dtypes import is_float
from pipeline.base.expr import COMPARISONS, Binary, Checked, Expr, Load, loads, map_operands, walk
from pipeline.graph.passes.program import Tensor
from pipeline.graph.passes.structure import is_view

_TOTAL_OPERATIONS = ("add", "sub", "mul", "min", "max", "and", "or", *COMPARISONS)


def inline(reader: Tensor, stages: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> Tensor:
    """Inline `stages` into the stage `reader`, except where that would remove a run-time check.

    The language checks a gather's index or an integer divisor at run time only if that value is loaded from a
    tensor. A computed value must be proved safe instead, so only views are inlined in those positions.
    """
    if not reader.body or stages.keys().isdisjoint(reader.reads):
        return reader
    absorbed = []

    def visit(expr: Expr, checked: bool) -> Expr:
        if isinstance(expr, Binary) and expr.op not in _TOTAL_OPERATIONS and not is_float(expr.b.dtype):
            return Binary(expr.op, visit(expr.a, checked), visit(expr.b, True), expr.dtype)
        expr = map_operands(expr, lambda operand: visit(operand, checked or isinstance(expr, Checked)))
        if not isinstance(expr, Load) or (stage := stages.get(expr.tensor)) is None:
            return expr
        if (checked and not is_view(stage)) or not _keeps_checks(expr, stage, tensors):
            return expr
        absorbed.append(stage)
        return stage.at(expr)

    return reader.with_body(visit(reader.body, False), *absorbed)


def _keeps_checks(load: Load, stage: Tensor, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether inlining the stage at this load keeps the bounds checks of its gathers.

    An index from data must still index a dimension of the same extent, and nothing else.
    """
    for position, index in enumerate(load.indices):
        if isinstance(index, Checked) or loads(index):
            if not is_view(stage):
                return False
            (source,) = stage.loads
            own = stage.point[position]
            uses = [
                x for x in zip(source.indices, tensors[source.tensor].shape, strict=True) if _uses(x[0], own)
            ]
            if uses != [(own, stage.shape[position])]:
                return False
    return True


def _uses(index: Expr, variable: Expr) -> bool:
    return variable in walk(index)
