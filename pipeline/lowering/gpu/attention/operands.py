"""Finds the queries, the keys and the values in the expressions of an `Online` stage."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pipeline.base.errors import Illegal
from pipeline.base.expr import Const, Expr, Load, variables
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


def find_operands(stage: Online, row: Axis, expanded: Callable[[Expr], Expr]) -> Operands:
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
    dots = tuple(_dot(each, expanded(each.term), row, stage.key) for each in stage.products)
    return Operands(row, dots, total, value)


def _dot(total: Product, term: Expr, row: Axis, key: Axis) -> Dot:
    queries: list[Expr] = []
    keys: list[Expr] = []
    scales: list[Expr] = []
    for factor in factors(term):
        used = variables(factor)
        if used.isdisjoint(names(total.axes)):
            scales.append(factor)
        elif {row.name, key.name} <= used:
            raise Illegal(f"a factor of the scores depends on both '{row.name}' and the key.")
        else:
            (keys if key.name in used else queries).append(factor)
    one: list[Expr] = [Const(1.0, term.dtype)]
    scale = product(scales) if scales else None
    return Dot(total.symbol, total.axes, product(queries or one), product(keys or one), scale)
