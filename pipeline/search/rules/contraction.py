"""Finds the cheapest orders for a contraction of three or more tensors, however its formula groups them.

The rule merges each sum with the sums that feed it, and then searches the orders in which the reduction axes
can be summed. `(A @ B) @ x` and `sum(A[i, k] * B[k, l] * x[l] for k, l)` both become `A @ (B @ x)`.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from pipeline.base.errors import ScheduleError
from pipeline.base.expr import loads, variables
from pipeline.language.operator import Operator, Stage
from pipeline.language.ragged import split_filters
from pipeline.language.sizes import at_typical_sizes
from pipeline.schedule.rewrites import apply_rewrite, apply_rewrites
from pipeline.schedule.rewrites.stages import factors
from pipeline.schedule.state import naive_plan
from pipeline.schedule.steps import Contract, MergeSums, RewriteStep
from pipeline.schedule.weights import constant_tensors
from pipeline.search.rules.draft import Draft

_MOST_FACTORS = 10
_STORED_ELEMENT = 8  # the cost of storing and loading one element of a partial sum, in multiplications
_MOST_ELEMENTS = 1 << 26  # of a partial sum
_LEAST_GAIN = 1.25  # An order must be this much cheaper than the written one to be offered.
_CLOSE = 2  # The search tries the orders that cost at most this many times the cheapest.


class _Factor(NamedTuple):
    axes: frozenset[str]
    constant: bool


class _Order(NamedTuple):
    cost: float
    groups: tuple[frozenset[str], ...]  # the axes that each `contract` step sums over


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
    if len(_stage(merged, name).reduce_axes) < 2 or len(_factors(merged, name)) > _MOST_FACTORS:
        return []
    op_now, merged_now = at_typical_sizes(op), at_typical_sizes(merged)
    parts = [name, *(step.producer for step in merges)]
    written = sum(_Orders(op_now, part).as_written() for part in parts)
    options: list[tuple[float, list[RewriteStep]]] = [(written, [])]
    axes = [axis.name for axis in _stage(merged, name).reduce_axes]
    for cost, groups in _Orders(merged_now, name).best_by_first_step():
        steps: list[RewriteStep] = [*merges]
        steps += (Contract(name, tuple(x for x in axes if x in group)) for group in groups)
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


def _stage(op: Operator, name: str) -> Stage:
    return next(stage for stage in op.stages if stage.name == name)


def _factors(op: Operator, name: str) -> frozenset[_Factor]:
    stage = _stage(op, name)
    constants = constant_tensors(op, {each.name: naive_plan(each) for each in op.stages})
    axes = frozenset(axis.name for axis in stage.axes + stage.reduce_axes)
    return frozenset(
        _Factor(axes & variables(term), all(load.tensor in constants for load in loads(term)))
        for term in factors(split_filters(stage)[1])
    )


class _Orders:
    """A dynamic programme over the orders in which one sum's reduction axes can be summed."""

    def __init__(self, op: Operator, name: str) -> None:
        stage = _stage(op, name)
        self._extents: Mapping[str, int] = {x.name: x.extent for x in stage.axes + stage.reduce_axes}
        self._spatial = frozenset(axis.name for axis in stage.axes)
        self._factors = _factors(op, name)
        self._best = cache(lambda terms: min([self._at_once(terms), *self._in_steps(terms)], key=_cost))

    def as_written(self) -> float:
        return self._at_once(self._factors).cost

    def best_by_first_step(self) -> list[_Order]:
        """Return the cheapest order that starts with each possible `contract` step."""
        return list(self._in_steps(self._factors))

    def _at_once(self, terms: frozenset[_Factor]) -> _Order:
        return _Order(self._work(terms, self._spatial), ())

    def _in_steps(self, terms: frozenset[_Factor]) -> Iterator[_Order]:
        summed, seen = _axes(terms) - self._spatial, set()
        for axis in (name for name in self._extents if name in summed):
            inner = frozenset(term for term in terms if axis in term.axes)
            group = summed & _axes(inner) - _axes(terms - inner)
            part = _Factor(_axes(inner) - group, all(term.constant for term in inner))
            if group != summed and group not in seen and self._count(part.axes) <= _MOST_ELEMENTS:
                seen.add(group)
                rest = self._best(terms - inner | {part})
                yield _Order(self._work(inner, part.axes) + rest.cost, (group, *rest.groups))

    def _work(self, terms: frozenset[_Factor], result: frozenset[str]) -> float:
        """Return the cost of one sum. A sum of constants is computed only once, and so is free."""
        if all(term.constant for term in terms):
            return 0
        multiplications = self._count(_axes(terms) | result) * max(1, len(terms) - 1)
        return multiplications + _STORED_ELEMENT * self._count(result)

    def _count(self, axes: frozenset[str]) -> int:
        return math.prod(self._extents[axis] for axis in axes)


def _axes(terms: frozenset[_Factor]) -> frozenset[str]:
    return frozenset().union(*(term.axes for term in terms))


def _cost(order: _Order) -> float:
    return order.cost
