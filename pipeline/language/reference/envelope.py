"""Computes one cheap error bound for a whole tile of terms, for large reductions that BLAS cannot do.

A separate error radius for every term costs many times more than the terms themselves. So only the small
operands get elementwise radii. Each operation that spans the whole tile gets a single radius, which is
derived from the greatest magnitudes of its operands.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipeline.base.dtypes import is_float
from pipeline.base.errors import KernelError
from pipeline.base.expr import Binary, Expr, Select, Unary, loads, variables
from pipeline.language.operator import Stage
from pipeline.language.reference.pointwise import Evaluator
from pipeline.language.reference.rounding import UNIT, Bounded, underflow
from pipeline.language.reference.sums import common_grid
from pipeline.language.reference.values import FUNCTIONS, Array

_LEAST_ITERATIONS = 1 << 22
_LEAST_REUSE = 8


@dataclass(frozen=True)
class Envelope:
    value: Array
    size: float  # an upper bound on the magnitude of any element, its error included
    radius: float
    grid: float  # see `Sum.grid`


def suits_envelope(stage: Stage, tensors: Mapping[str, Bounded]) -> bool:
    """Return whether a reduction is large enough to use one error bound for each whole tile of terms."""
    if stage.combiner not in ("sum", "max", "min") or not is_float(stage.body.dtype):
        return False
    data = max((tensors[load.tensor].value.size for load in loads(stage.body)), default=0)
    return stage.iterations >= max(_LEAST_ITERATIONS, _LEAST_REUSE * data)


def envelope(expr: Expr, evaluator: Evaluator) -> Envelope | None:
    """Evaluate an expression on a tile, with one error bound for all its elements.

    Return None if a value may be infinite or NaN, or if evaluation fails. Such a tile needs a separate bound
    for each element.
    """
    try:
        found = _envelope(expr, evaluator, variables(expr))
    except KernelError:
        return None
    return found if math.isfinite(found.size) else None


def _envelope(expr: Expr, evaluator: Evaluator, axes: set[str]) -> Envelope:
    match expr if variables(expr) == axes else None:
        case Unary("neg" | "abs" as op, operand):
            a = _envelope(operand, evaluator, axes)
            return Envelope(FUNCTIONS[op](a.value), a.size, a.radius, a.grid)
        case Binary("add" | "sub" | "mul" | "min" | "max" as op, first, second):
            a = _envelope(first, evaluator, axes)
            b = a if second == first else _envelope(second, evaluator, axes)
            return _combined(op, FUNCTIONS[op](a.value, b.value), a, b, expr.dtype)
        case Select(condition, first, second) if not loads(condition):
            test = evaluator.evaluate(condition)
            if test.radius is None:
                a, b = _envelope(first, evaluator, axes), _envelope(second, evaluator, axes)
                return _combined("max", np.where(test.value, a.value, b.value), a, b, expr.dtype)
    leaf = evaluator.evaluate(expr)
    leaf = Bounded(np.array(leaf.value, order="C"), leaf.radius)
    radius = float(np.max(leaf.error))
    return Envelope(leaf.value, float(np.abs(leaf.value).max()) + radius, radius, common_grid(leaf))


def _combined(op: str, value: Array, a: Envelope, b: Envelope, dtype: str) -> Envelope:
    if not math.isfinite(a.size + b.size):
        return Envelope(value, math.inf, math.inf, 0)
    if op in ("min", "max"):
        return Envelope(value, max(a.size, b.size), max(a.radius, b.radius), min(a.grid, b.grid))
    if op == "mul":
        size, radius, grid = a.size * b.size, a.size * b.radius + b.size * a.radius, a.grid * b.grid
    else:
        size, radius, grid = a.size + b.size, a.radius + b.radius, min(a.grid, b.grid)
    if grid and size * UNIT[dtype] <= grid:
        return Envelope(value, size, 0, grid)
    rounding = 2 * UNIT[dtype] * size + underflow(dtype)
    return Envelope(value, size + rounding if size < np.finfo(dtype).max else math.inf, radius + rounding, 0)
