"""Contractions of three or more tensors: the cost of each order of summing, and regrouping into an order."""

from contextlib import suppress

from pipeline.base.errors import Illegal
from pipeline.language.contraction.orders import Orders
from pipeline.language.contraction.regroup import contract, merge_sums
from pipeline.language.operator import Operator, Stage

__all__ = ["Orders", "contract", "in_cheapest_order", "merge_sums"]


def in_cheapest_order(op: Operator, least_iterations: int = 0) -> Operator:
    """Regroup each sum that has at least `least_iterations` into its cheapest order."""
    for stage in op.stages:
        if stage.combiner == "sum" and len(stage.reduce_axes) > 1 and stage.iterations >= least_iterations:
            op = _regrouped(op, stage)
    return op


def _regrouped(op: Operator, stage: Stage) -> Operator:
    orders = Orders(stage)
    for cost, groups in orders.best_by_first_step():
        if cost < orders.as_written():
            with suppress(Illegal):
                result = op
                for loops in groups:
                    result = contract(result, result.stage(stage.name), loops)
                return result
    return op
