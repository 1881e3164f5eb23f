"""Finds the queries, the keys and the values in the expressions of an `Online` stage."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.base.dtypes import HALVES
from pipeline.base.errors import Illegal
from pipeline.base.expr import Binary, Const, Expr, Load, variables
from pipeline.language.editing import factors, product
from pipeline.language.linear.forms import names
from pipeline.language.online import Online, Product, WeightedSum
from pipeline.language.operator import Axis, Stage
from pipeline.lowering.gpu.tensor_cores.exactness import fits


@dataclass(frozen=True)
class Dot:
    """A product that the score reads: `scale * sum(query * key)`, summed over `axes`."""

    symbol: Load
    axes: tuple[Axis, ...]
    query: Expr
    key: Expr
    scale: Expr | None


@dataclass(frozen=True)
class Operands:
    """The matrices of an online softmax. All the elements of the axis `row` share their keys and values."""

    row: Axis
    dots: tuple[Dot, ...]
    total: WeightedSum  # the one sum that has values
    value: Expr

    @property
    def matrices(self) -> list[Expr]:
        return [*(x for dot in self.dots for x in (dot.query, dot.key)), self.value]

    def fit(self, dtype: str, stages: Mapping[str, Stage]) -> bool:
        """Return whether `dtype` holds every element of the matrices exactly."""
        return all(fits(x, dtype, stages) for x in self.matrices)


def length_of(axes: Sequence[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def find_operands(
    stage: Online, row: Axis, expanded: Callable[[Expr], Expr], stages: Mapping[str, Stage]
) -> Operands:
    """Divide the stage's terms into matrices, or raise `Illegal`. `expanded` substitutes inlined stages."""
    if stage.maximum.dtype != "float32":
        raise Illegal(f"the scores are {stage.maximum.dtype}, and not float32.")
    valued = [total for total in stage.sums if total.value]
    if not stage.products or len(valued) != 1:
        raise Illegal(
            "the scores must come from a product, and their weights must go into one other product."
        )
    total = valued[0]
    assert total.value
    value = expanded(total.value)
    if row.name in variables(value):
        raise Illegal(f"the values depend on '{row.name}'.")
    dots = tuple(_dot(each, expanded(each.term), row, stage.key, stages) for each in stage.products)
    return Operands(row, dots, total, value)


def _dot(total: Product, term: Expr, row: Axis, key: Axis, stages: Mapping[str, Stage]) -> Dot:
    """Divide the factors of a score's term into the query, the key and a scale that applies after the sum.

    A scale may prevent an overflow, so it moves out of the sum only if the other factors fit in half
    precision, or if it depends on both the query and the key.
    """
    queries: list[Expr] = []
    keys: list[Expr] = []
    scales: list[Expr] = []
    summed = names(total.axes)
    parts = list(_factors(term, summed))
    matrices = [factor for factor in parts if variables(factor) & summed]
    is_narrow = any(all(fits(x, half, stages) for x in matrices) for half in HALVES)
    for factor in parts:
        used = variables(factor)
        has_both = {row.name, key.name} <= used
        if factor not in matrices and (is_narrow or has_both):
            scales.append(factor)
        elif has_both:
            raise Illegal(f"a factor of the scores depends on both '{row.name}' and the key.")
        else:
            (keys if key.name in used else queries).append(factor)
    one: list[Expr] = [Const(1.0, term.dtype)]
    scale = product(scales) if scales else None
    return Dot(total.symbol, total.axes, product(queries or one), product(keys or one), scale)


def _factors(term: Expr, summed: set[str]) -> Iterator[Expr]:
    """Yield a term's factors. A divisor that is the same for the whole sum gives its reciprocal."""
    for factor in factors(term):
        if isinstance(factor, Binary) and factor.op == "div" and variables(factor.b).isdisjoint(summed):
            yield from _factors(factor.a, summed)
            yield replace(factor, a=Const(1.0, factor.dtype))
        else:
            yield factor
