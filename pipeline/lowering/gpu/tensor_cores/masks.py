"""Makes an expression safe to evaluate all over a tile, by making it zero where its loads do not exist."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import Const, Constraint, Expr, Load, Select, conjunction, loads, map_operands
from pipeline.language.bounds import can_fail
from pipeline.lowering.gpu.tensor_cores.context import Context
from pipeline.lowering.gpu.vectors import unguarded_loads
from pipeline.lowering.ir.simplify import constraint, inside, within
from pipeline.lowering.ir.traversal import as_indices


@dataclass(frozen=True)
class Masked:
    """An expression over a tile's coordinates, which counts as zero unless all its conditions hold."""

    value: Expr
    conditions: tuple[Expr, ...] = ()

    @property
    def expr(self) -> Expr:
        zero = Const(0, self.value.dtype)
        condition = conjunction(list(self.conditions))
        return Select(condition, self.value, zero, zero.dtype) if self.conditions else self.value


def depends_on_data(value: Expr, context: Context, ranges: Ranges) -> bool:
    """Return whether data can make the expression fail, or read out of bounds, at points outside the sum."""
    dims = (
        pair
        for x in loads(value)
        for pair in zip(as_indices(x.indices), context.extents(x.tensor), strict=True)
    )
    return can_fail(value) or any(affine.reads_data(x) and within(x, end, ranges) for x, end in dims)


def within_bounds(value: Expr, conditions: Sequence[Expr], context: Context, ranges: Ranges) -> Masked:
    """Mask a value by `conditions`, and by the further ones that keep all its loads inside their tensors.

    A tile is filled whole, even where the sum uses none of it, so the formula's own guards are not enough.
    Indices from data are left to the caller (see `depends_on_data`).
    """

    def bounds(load: Load) -> list[Expr]:
        pairs = zip(as_indices(load.indices), context.extents(load.tensor), strict=True)
        checked = [(index, extent) for index, extent in pairs if not affine.reads_data(index)]
        guards = inside([index for index, _ in checked], [extent for _, extent in checked], ranges)
        return [_without_division(guard, ranges) for guard in guards]

    always = [inner for load in unguarded_loads(value) for inner in loads(load)]
    known = tuple(dict.fromkeys([*conditions, *(guard for load in always for guard in bounds(load))]))

    def protect(expr: Expr) -> Expr:
        if isinstance(expr, Load):
            needed = (guard for load in loads(expr) for guard in bounds(load) if guard not in known)
            return Masked(expr, tuple(needed)).expr
        return map_operands(expr, protect)

    return Masked(protect(value), known)


def _without_division(guard: Expr, ranges: Ranges) -> Expr:
    """Rewrite a bound on a quotient, `x // 9 < 64`, as `x < 576`, which whole vectors pass or fail."""
    if isinstance(guard, Constraint):
        for term, weight in guard.index.terms:
            if weight == -1 and (parts := affine.division(term)) and parts[0] == "floordiv":
                greatest = affine.add(guard.index, affine.variable(term))
                index = affine.combine([(greatest, parts[2]), (parts[1], -1)], parts[2] - 1)
                return _without_division(constraint(index, ranges), ranges)
    return guard
