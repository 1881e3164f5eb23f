"""Finds the cheapest order in which to sum a contraction's axes, by dynamic programming over its factors."""

import math
from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

from pipeline.base.expr import loads, variables
from pipeline.language.editing import factors
from pipeline.language.operator import Stage
from pipeline.language.ragged import split_filters

_MOST_FACTORS = 10
_STORED_ELEMENT = 8  # the cost of storing and loading one element of a partial sum, in multiplications
_MOST_ELEMENTS = 1 << 26  # of a partial sum


class _Factor(NamedTuple):
    axes: frozenset[str]
    constant: bool


class Order(NamedTuple):
    """An order of summing, as the loops of each `contract` step, with its cost in multiplications."""

    cost: float
    groups: tuple[tuple[str, ...], ...]


class Orders:
    """The orders in which one sum's reduction axes can be summed. `constants` names the constant tensors."""

    def __init__(self, stage: Stage, constants: Collection[str] = ()) -> None:
        self._extents = {axis.name: axis.extent for axis in stage.axes + stage.reduce_axes}
        self._spatial = frozenset(axis.name for axis in stage.axes)
        self._factors = frozenset(
            _Factor(
                frozenset(self._extents.keys() & variables(term)),
                all(load.tensor in constants for load in loads(term)),
            )
            for term in factors(split_filters(stage)[1])
        )
        self._best = cache(lambda terms: min([self._at_once(terms), *self._in_steps(terms)]))

    def as_written(self) -> float:
        return self._at_once(self._factors).cost

    def best_by_first_step(self) -> list[Order]:
        """Return the cheapest order that starts with each possible `contract` step, cheapest first."""
        return sorted(self._in_steps(self._factors)) if len(self._factors) <= _MOST_FACTORS else []

    def _at_once(self, terms: frozenset[_Factor]) -> Order:
        return Order(self._work(terms, self._spatial), ())

    def _in_steps(self, terms: frozenset[_Factor]) -> Iterator[Order]:
        summed, seen = _axes(terms) - self._spatial, set()
        for axis in (name for name in self._extents if name in summed):
            inner = frozenset(term for term in terms if axis in term.axes)
            group = summed & _axes(inner) - _axes(terms - inner)
            part = _Factor(_axes(inner) - group, all(term.constant for term in inner))
            if group != summed and group not in seen and self._count(part.axes) <= _MOST_ELEMENTS:
                seen.add(group)
                rest = self._best(terms - inner | {part})
                loops = tuple(name for name in self._extents if name in group)
                yield Order(self._work(inner, part.axes) + rest.cost, (loops, *rest.groups))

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
