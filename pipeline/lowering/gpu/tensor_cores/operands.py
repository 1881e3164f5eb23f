"""Divides the term of a tensorized sum into the two matrices that an instruction multiplies.

    (X[i, k - 1] if k >= 1 else 0) * float32(W[j, k] - 8) * Scale[j, k // 32]

The factors that the rows index make the first operand, and those that the columns index make the second. An
instruction cannot skip a term, so an operand is zero where a condition fails or a load is out of bounds.

A factor that is the same for all the terms of one instruction, like `Scale` above, is a *scale*. It
multiplies the instruction's sums, which keeps the operands exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from pipeline.base.dtypes import is_float
from pipeline.base.errors import Illegal
from pipeline.base.expr import (
    Binary,
    Const,
    Expr,
    Unary,
    conjuncts,
    variables,
)
from pipeline.base.notation import format_expr
from pipeline.language.bounds import can_fail
from pipeline.lowering.gpu.tensor_cores.context import Context
from pipeline.lowering.gpu.tensor_cores.exactness import fits, is_small_integer, narrowed
from pipeline.lowering.gpu.tensor_cores.masks import Masked, depends_on_data, within_bounds
from pipeline.lowering.gpu.tensor_cores.tiling import COLUMN, ROW, Loops, Side, Tiling, group_loops
from pipeline.lowering.instructions.matrices import MatrixInstruction
from pipeline.lowering.nest.domain import Domain
from pipeline.lowering.passes.identities import without_identities
from pipeline.schedule.state import StagePlan

_LARGEST_DIVISOR = 2.0**64  # Up to here, a constant and its reciprocal are both normal numbers.


@dataclass(frozen=True)
class Product:
    """A tensorized sum, with all its expressions in the coordinates of `tiling`."""

    tiling: Tiling
    as_floats: bool  # whether an integer sum is added up from short, exact sums of floats
    a: Masked
    b: Masked
    scale: Masked | None  # of the sums over a few terms
    final_scale: Masked | None  # of the whole sum
    filters: tuple[Expr, ...]  # the conditions without which the whole sum is zero
    one_sided: bool  # whether a condition zeroes only one operand, which gives NaN if the other is infinite
    term_guards: tuple[Expr, ...]  # the conditions under which a term exists
    point_guards: tuple[Expr, ...]  # the conditions under which an element of the result exists

    @property
    def has_subtotals(self) -> bool:
        """Whether the instructions add to a second set of accumulators, which is converted or scaled."""
        return self.as_floats or self.scale is not None


def split_term(context: Context, plan: StagePlan, domain: Domain, instruction: MatrixInstruction) -> Product:
    """Divide a tensorized sum's term into an instruction's operands, or raise `Illegal`."""
    if plan.stage.combiner != "sum":
        raise Illegal(f"'{plan.stage.name}' is not a sum.")
    term, loops = context.term(plan, domain), group_loops(domain, instruction)
    assert loops.term.tensorize
    rounds = bool(loops.term.tensorize.operand_bits)
    if any(map(can_fail, domain.reduce_guards)):
        raise Illegal("the bounds of the sum come from data.")
    # Bytes less their zero points need nine bits, so they are multiplied as floats.
    as_floats = term.dtype == "int32" and is_float(instruction.c.dtype) and not rounds
    if term.dtype != instruction.c.dtype and not as_floats:
        raise Illegal(f"the sum is of {term.dtype}, and the instruction's of {instruction.c.dtype}.")
    term, condition = without_identities(term, "sum")
    first, second, scales = _sort_factors(list(_factors(term, loops.term.var)), loops, rounds)
    tiling = Tiling(loops, instruction, {name for x in second for name in variables(x)}, domain.ranges)
    rows, columns, _ = tiling.sides
    a, b = (tiling.in_coordinates(_product(factors)) for factors in (first, second))
    if columns.var in variables(a) or rows.var in variables(b):
        raise Illegal("a loop inside the block indexes both operands. Bind that loop to blocks.")
    for value, dtype in ((a, instruction.a.dtype), (b, instruction.b.dtype)):
        if not (rounds or (is_small_integer(value) if as_floats else fits(value, dtype, context.stages))):
            hint = " With math=fast, `operand_bits` allows rounding it." if is_float(term.dtype) else ""
            raise Illegal(f"the factor {_shown(first if value is a else second)} may not fit {dtype}.{hint}")

    conditions = _Conditions(context, domain, tiling, condition)
    scales = [tiling.in_coordinates(x) for x in scales]
    # If a condition can leave a sum without terms, an infinite scale must not multiply its zero at the end.
    final = [x for x in scales if not tiling.varies_along_sum(x) and not conditions.on_terms]
    running = [x for x in scales if x not in final]
    return Product(
        tiling,
        as_floats,
        conditions.operand(narrowed(a, instruction.a.dtype), rows, columns),
        conditions.operand(narrowed(b, instruction.b.dtype), columns, rows),
        conditions.scale(_product(running)) if running else None,
        conditions.scale(_product(final)) if final else None,
        tuple(conditions.filters),
        any(variables(x) & {rows.var, columns.var} for x in conditions.per_term),
        tuple(conditions.term_guards),
        tuple(conditions.point_guards),
    )


class _Conditions:
    """The conditions under which a term counts, in the coordinates of a tile."""

    def __init__(self, context: Context, domain: Domain, tiling: Tiling, written: Expr) -> None:
        def converted(conditions: list[Expr]) -> list[Expr]:
            return [part for each in conditions for part in conjuncts(tiling.in_coordinates(each))]

        self.context, self.tiling = context, tiling
        rows, columns, terms = (side.guards(tiling.ranges) for side in tiling.sides)
        self.point_guards = converted(domain.spatial_guards) + rows + columns
        self.term_guards = converted(domain.reduce_guards) + terms
        self.on_terms = [x for x in converted([written]) if tiling.varies_along_sum(x)]
        self.filters = [x for x in converted([written]) if x not in self.on_terms]
        self.per_term = self.on_terms + self.term_guards
        if any({ROW, COLUMN} <= variables(x) for x in self.per_term):
            raise Illegal("a condition on the terms depends on both the row and the column.")

    def operand(self, value: Expr, own: Side, other: Side) -> Masked:
        conditions = self.per_term + own.guards(self.tiling.ranges)
        if self._depends_on_data(
            value, [x for x in self.per_term + self.filters if other.var in variables(x)]
        ):
            conditions += self.point_guards + self.filters
        usable = [x for x in conditions if other.var not in variables(x)]
        return within_bounds(value, usable, self.context, self.tiling.ranges)

    def scale(self, value: Expr) -> Masked:
        conditions = self.point_guards + self.filters
        # A scale is loaded at an instruction's first term, which exists if any of its terms does.
        conditions += self.term_guards if self.tiling.varies_along_sum(value) else []
        usable = conditions if self._depends_on_data(value, self.on_terms) else []
        return within_bounds(value, usable, self.context, self.tiling.ranges)

    def _depends_on_data(self, value: Expr, untested: list[Expr]) -> bool:
        """Return whether a factor is valid only at the sum's own points, which must then all be tested."""
        depends = depends_on_data(value, self.context, self.tiling.ranges)
        if depends and untested:
            raise Illegal(
                "a factor has a gather, and a condition that it cannot test decides where that is read."
            )
        return depends


def _factors(expr: Expr, term: str) -> Iterator[Expr]:
    """Yield a product's factors. A divisor that the loop `term` does not index gives its reciprocal."""
    match expr:
        case Binary("mul", a, b):
            yield from (*_factors(a, term), *_factors(b, term))
        case Binary("div", a, Const(divisor)) if 1 / _LARGEST_DIVISOR <= abs(divisor) <= _LARGEST_DIVISOR:
            yield from (*_factors(a, term), Const(1 / divisor, expr.dtype))
        case Binary("div", a, b) if variables(b) and term in variables(a) - variables(b):
            yield from (*_factors(a, term), Binary("div", Const(1, expr.dtype), b, expr.dtype))
        case Unary("neg", Binary("mul") as a):
            yield from (*_factors(a, term), Const(-1, expr.dtype))
        case _:
            yield expr


def _product(factors: list[Expr]) -> Expr:
    return reduce(lambda a, b: Binary("mul", a, b, a.dtype), factors)


def _shown(factors: list[Expr]) -> str:
    return f"`{format_expr(_product(factors))}`"


def _sort_factors(
    factors: list[Expr], loops: Loops, rounds: bool
) -> tuple[list[Expr], list[Expr], list[Expr]]:
    """Return the factors of the first operand, those of the second, and the scales.

    If the operands may be rounded, a scale that changes along the sum joins the operand whose loop it has.
    """
    reducing = {loop.var for loop in (loops.main, *loops.unrolled) if loop.reduces}
    first: list[Expr] = []
    second: list[Expr] = []
    scales: list[Expr] = []
    neither: list[Expr] = []
    for factor in factors:
        names = variables(factor)
        by_row, by_column = loops.row.var in names, loops.column.var in names
        if loops.term.var not in names and not (rounds and names & reducing and by_row != by_column):
            scales.append(factor)
        elif by_row and by_column:
            raise Illegal(f"the factor {_shown([factor])} depends on both the row and the column.")
        else:
            (first if by_row else second if by_column else neither).append(factor)
    for factor in neither:
        (second if first else first).append(factor)
    if not first or not second:
        raise Illegal(
            f"the term must be a product of two factors that '{loops.term.name}' indexes, one without "
            f"'{loops.row.name}' and one without '{loops.column.name}'."
        )
    return first, second, scales
