"""Finds the cheapest orders for a contraction of three or more tensors, however its formula groups them.

The rule merges each sum with the sums that feed it, and then searches the orders in which the reduction axes
can be summed. `(A @ B) @ x` and `sum(A[i, k] * B[k, l] * x[l] for k, l)` both become `A @ (B @ x)`.
"""

from contextlib import suppress
from functools import partial

from pipeline.base.errors import ScheduleError
from pipeline.language.contraction import Orders
from pipeline.language.operator import Operator
from pipeline.language.sizes import at_typical_sizes
from pipeline.schedule.rewrites import apply_rewrite, apply_rewrites
from pipeline.schedule.state import naive_plan
from pipeline.schedule.steps import Contract, MergeSums, RewriteStep
from pipeline.schedule.weights import constant_tensors
from pipeline.search.rules.draft import Draft

_LEAST_GAIN = 1.25  # An order must be this much cheaper than the written one to be offered.
_CLOSE = 2  # The search tries the orders that cost at most this many times the cheapest.


def order_contractions(draft: Draft) -> None:
    """Offer the cheapest orders of each contraction, if they are clearly cheaper than the written one."""
    for name in [stage.name for stage in reversed(draft.operator.stages) if stage.combiner == "sum"]:
        if name in draft.operator.tensors:
            options = draft.constant_analysis(("orders", name), partial(_options, draft.operator, name))
            if options:
                draft.add(*options[draft.choose(f"{name}.order", list(range(len(options))), 0)])


def _options(op: Operator, name: str) -> list[list[RewriteStep]]:
    """Return the rewrites for each order that is worth trying, cheapest first."""
    merges, merged = _merge_producers(op, name)
    if len(merged.stage(name).reduce_axes) < 2:
        return []
    constants = constant_tensors(op, {stage.name: naive_plan(stage) for stage in op.stages})
    parts = map(at_typical_sizes(op).stage, [name, *(step.producer for step in merges)])
    written = sum(Orders(part, constants).as_written() for part in parts)
    options: list[tuple[float, list[RewriteStep]]] = [(written, [])]
    for cost, groups in Orders(at_typical_sizes(merged).stage(name), constants).best_by_first_step():
        steps: list[RewriteStep] = [*merges]
        steps += (Contract(name, loops) for loops in groups)
        if cost * _LEAST_GAIN < written:
            with suppress(ScheduleError):
                apply_rewrites(op, steps)
                options.append((cost, steps))
    options.sort(key=lambda option: option[0])
    return [steps for cost, steps in options[:3] if cost <= _CLOSE * options[0][0]] if options[1:] else []


def _merge_producers(op: Operator, name: str) -> tuple[list[MergeSums], Operator]:
    """Merge into the sum `name` every sum that feeds it and nothing else."""
    for producer in op.stages:
        readers = [stage.name for stage in op.stages if producer.name in stage.reads]
        if producer.combiner == "sum" and readers == [name] and producer.name not in op.outputs:
            with suppress(ScheduleError):
                step = MergeSums(name, producer.name)
                later, merged = _merge_producers(apply_rewrite(op, step), name)
                return [step, *later], merged
    return [], op
