"""Computes sums over one tile, either term by term or, if the terms are products, as a matrix product."""

import itertools
import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from pipeline.base.dtypes import BITS, is_float
from pipeline.base.errors import KernelError
from pipeline.base.expr import Binary, Const, Expr, Select, Unary, conjuncts, variables
from pipeline.base.integers import ceil_div
from pipeline.language.operator import Stage
from pipeline.language.reference.pointwise import Evaluator
from pipeline.language.reference.rounding import UNIT, Bounded, magnitude, settle, underflow
from pipeline.language.reference.tolerance import with_rounding
from pipeline.language.reference.values import Array

_GRIDS = (1.0, 2.0**-2, 2.0**-4, 2.0**-8)
_LIMB_BITS = 16
_MOST_FACTORS = 32
# A smaller contraction is computed as it is written, which keeps the reference independent of regrouping.
REGROUPED_FROM = 1 << 24


@dataclass(frozen=True)
class Sum:
    """A partial sum in the NumPy reference, with the quantities from which its error bound is derived."""

    value: Array
    size: Any = 0.0  # an upper bound on the sum of the terms' magnitudes
    carried: Any = 0.0  # an upper bound on the sum of the terms' radii
    grid: float = 0.0  # a power of two that divides every term exactly, or 0 if none is known

    def __add__(self, other: "Sum") -> "Sum":
        grid = min(self.grid, other.grid)
        return Sum(self.value + other.value, self.size + other.size, self.carried + other.carried, grid)

    def times(self, factor: Bounded) -> "Sum":
        """Return the sum with every term multiplied by the same finite factor."""
        value, size = self.value * factor.value, magnitude(factor.value)
        if value.dtype.kind != "f":
            return Sum(value)
        carried = self.carried * (size + factor.error) + self.size * factor.error
        return Sum(value, self.size * size, carried, self.grid * common_grid(factor))

    def inexact(self, error: float) -> "Sum":
        """Return the sum with a further relative `error` in every term."""
        carried = self.carried + error * (self.size + self.carried)
        return Sum(self.value, self.size, carried) if error else self

    def bound(self, terms: Any, dtype: str) -> Bounded:
        """Return the sum with an error bound that holds for any order of addition.

        Each addition is off by at most one rounding of `size`. The bound is zero if all terms are multiples
        of a power of two (`grid`) that is large enough for every partial sum to be exact.
        """
        if not is_float(dtype):
            return settle(self.value, self.carried, dtype)
        size = self.size + self.carried
        rounding = (terms + 8) * (UNIT[dtype] * size + underflow(dtype))
        radius = np.where((size * UNIT[dtype] <= self.grid) & (self.grid > 0), 0, self.carried + rounding)
        return settle(self.value, np.where(size > np.finfo(dtype).max, np.inf, radius), dtype)


def bound_product(value: Array, outer: Array, peak: Array, terms: Any, dtype: str) -> Bounded:
    """Attach an error bound to `value`, a floating-point product of `terms` factors.

    `outer` bounds the magnitude of the whole product, and `peak` that of any partial product.
    """
    growth = np.exp(2 * terms * UNIT[dtype])
    radius = outer * growth - np.abs(value) + peak * terms * underflow(dtype)
    return settle(value, np.where(peak * growth < np.finfo(dtype).max, radius, np.inf), dtype)


def common_grid(terms: Bounded) -> float:
    """Return a power of two, at most 1, of which every term is an exact multiple, or 0 if none is found."""
    if terms.radius is not None:
        return 0.0
    for grid in _GRIDS:
        scaled = (part if grid == 1 else part / grid for part in (terms.value.flat[:64], terms.value))
        if all((np.rint(part) == part).all() for part in scaled):
            return grid
    return 0.0


def add_terms(terms: Bounded, dimensions: tuple[int, ...], bounded: bool) -> Sum:
    value = terms.value.sum(dimensions, terms.value.dtype)
    carried = 0.0 if terms.radius is None else terms.radius.sum(dimensions)
    if not bounded or value.dtype.kind != "f":
        return Sum(value, carried=carried)
    return Sum(value, magnitude(terms.value).sum(dimensions), carried, common_grid(terms))


def _factors(expr: Expr) -> list[Expr]:
    """Split an expression into factors: `a / b` gives `[a, 1 / b]`. This is valid if all are finite."""
    dtype = expr.dtype
    one, zero = Const(1, dtype), Const(0, dtype)
    match expr:
        case Binary("mul", a, b):
            return _factors(a) + _factors(b)
        case Binary("div", a, b) if a != one:
            return [*_factors(a), Binary("div", one, b, dtype)]
        case Unary("neg", a):
            return [*_factors(a), Unary("neg", one, dtype)]
        case Select(condition, a, b) if b == zero:
            return [*_factors(a), *(Select(part, one, zero, dtype) for part in conjuncts(condition))]
        case Select(condition, a, b) if a == zero:
            return [*_factors(b), Select(condition, zero, one, dtype)]
    return [expr]


@dataclass(frozen=True)
class Contraction:
    """A sum's term factored for a matrix product, as `left * right * outer`.

    `outer` has no reduction axis.
    """

    left: Expr
    right: Expr
    outer: Expr | None


def contraction(stage: Stage) -> Contraction | None:
    """Group the factors of a sum's term into the two operands of a matrix product, each as small as possible.

    Return None if the stage is not a sum of products.
    """
    factors = _factors(stage.body) if stage.combiner == "sum" else []
    summed = {axis.name for axis in stage.reduce_axes}
    sides = [factor for factor in factors if variables(factor) & summed]
    if not 2 <= len(sides) <= _MOST_FACTORS:
        return None

    def times(a: Expr, b: Expr) -> Expr:
        return Binary("mul", a, b, stage.body.dtype)

    def points(pair: tuple[int, int]) -> int:
        names = variables(sides[pair[0]]) | variables(sides[pair[1]])
        return math.prod(axis.extent for axis in stage.axes + stage.reduce_axes if axis.name in names)

    while len(sides) > 2:
        first, second = min(itertools.combinations(range(len(sides)), 2), key=points)
        sides[first] = times(sides[first], sides.pop(second))
    outer = [factor for factor in factors if not variables(factor) & summed]
    return Contraction(sides[0], sides[1], reduce(times, outer) if outer else None)


def contract(
    product: Contraction, evaluator: Evaluator, stage: Stage, operand_bits: int | None
) -> Sum | None:
    """Compute one tile of a sum of products as a matrix product, with BLAS.

    Return None if a factor fails or is not finite. A guard may mask such a value, so the caller must then sum
    term by term. `operand_bits` is as in `Tolerance`.
    """
    try:
        left, right = evaluator.evaluate(product.left), evaluator.evaluate(product.right)
        outer = product.outer and evaluator.evaluate(product.outer)
    except KernelError:
        return None
    layout = _MatrixAxes(evaluator, product, len(stage.axes))
    left, right = with_rounding(left, operand_bits), with_rounding(right, operand_bits)
    a, b = layout.matrices(left, layout.rows), layout.matrices(right, layout.columns)
    if is_float(stage.body.dtype):
        total = _float_product(a, b, layout, evaluator.bounded)
    elif a.radius is None and b.radius is None and not (outer and outer.radius is not None):
        total = Sum(layout.restore(_integer_product(a.value, b.value, stage.body.dtype)))
    else:
        return None
    if not total or not outer:
        return total
    return total.times(outer.map(layout.spatial_part)) if np.isfinite(outer.value).all() else None


def _float_product(a: Bounded, b: Bounded, layout: "_MatrixAxes", bounded: bool) -> Sum | None:
    a_norm, b_norm = _norms(a.value), _norms(b.value)
    if not (np.isfinite(a_norm).all() and np.isfinite(b_norm).all()):
        return None
    value = layout.restore(a.value @ b.value.mT)
    if not bounded:
        return Sum(value)
    # By the Cauchy-Schwarz inequality, a product of norms bounds a sum of products, and is far cheaper.
    carried: Any = 0.0
    if a.radius is not None:
        b_reach = b_norm if b.radius is None else b_norm + _norms(b.radius)
        carried = layout.restore(_norms(a.radius) * b_reach.mT)
    if b.radius is not None:
        carried = carried + layout.restore(a_norm * _norms(b.radius).mT)
    return Sum(value, layout.restore(a_norm * b_norm.mT), carried, common_grid(a) * common_grid(b))


def _norms(matrices: Array) -> Array:
    """Return an upper bound on each row's norm. The added constant covers squares that underflow."""
    squares = np.vecdot(matrices, matrices)
    norms: Array = np.sqrt(squares + 1e-300 * matrices.shape[-1])[..., None]
    return norms


def _integer_product(a: Array, b: Array, dtype: str) -> Array:
    """Multiply integer matrices with wraparound, by splitting them into pieces that float64 sums exactly."""
    limbs = ceil_div(BITS[dtype], _LIMB_BITS)
    a_limbs, b_limbs = _limbs(a, limbs), _limbs(b, limbs)
    parts = (
        (x @ y.mT).astype(np.int64) << _LIMB_BITS * (i + j)
        for (i, x), (j, y) in itertools.product(enumerate(a_limbs), enumerate(b_limbs))
        if i + j < limbs
    )
    total: Array = reduce(np.add, parts)
    return total.astype(dtype)


def _limbs(values: Array, count: int) -> list[Array]:
    if max(int(values.max()), -int(values.min())) < 1 << _LIMB_BITS:
        return [values.astype(np.float64)]
    mask = (1 << _LIMB_BITS) - 1
    return [((values >> _LIMB_BITS * limb) & mask).astype(np.float64) for limb in range(count)]


class _MatrixAxes:
    """Classifies a tile's dimensions as the batch, row, column and summed axes of a matrix product."""

    def __init__(self, evaluator: Evaluator, product: Contraction, spatial: int) -> None:
        sides = map(variables, (product.left, product.right))
        self.sizes = [len(values) for values in evaluator.tile.values()]
        left, right = ({d for d, name in enumerate(evaluator.tile) if name in side} for side in sides)
        self.spatial = spatial
        self.batch = [d for d in range(spatial) if d in left & right]
        self.rows = [d for d in range(spatial) if d in left - right]
        self.columns = [d for d in range(spatial) if d in right - left]
        self.summed = list(range(spatial, len(self.sizes)))

    def matrices(self, side: Bounded, own: list[int]) -> Bounded:
        """Reshape a factor to [batch, `own`, summed], where `own` lists its row or column dimensions."""
        groups = (self.batch, own, self.summed)
        order = [d for group in groups for d in group]
        whole = [size if d in order else 1 for d, size in enumerate(self.sizes)]
        order += [d for d in range(len(whole)) if d not in order]
        shape = [math.prod(self.sizes[d] for d in group) for group in groups]
        return side.map(lambda array: np.broadcast_to(array, whole).transpose(order).reshape(shape))

    def spatial_part(self, array: Array) -> Array:
        """Drop the summed dimensions of an array that does not vary along them."""
        return array.reshape(array.shape[: self.spatial])

    def restore(self, product: Array) -> Array:
        """Reshape a matrix product's [batch, rows, columns] result back to the stage's dimensions."""
        order = self.batch + self.rows + self.columns
        unused = [d for d in range(self.spatial) if d not in order]
        shaped = product.reshape([self.sizes[d] for d in order] + [1] * len(unused))
        return shaped.transpose([(order + unused).index(d) for d in range(self.spatial)])
