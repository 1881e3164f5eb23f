"""Divides the term of a tensorized sum into the two matrices that an instruction multiplies.

    (X[i, k - 1] if k >= 1 else 0) * float32(W[j, k] - 8) * Scale[j, k // 32]

The factors that the rows index make the first operand, and those that the columns index make the second. An
instruction cannot skip a term, so an operand is zero where a condition fails or a load is out of bounds.

A factor that is the same for all the terms of one instruction, like `Scale` above, is a *scale*. It
multiplies the instruction's sums, which keeps the operands exact.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import is_float
from pipeline.base.errors import Illegal
from pipeline.base.expr import (
    Binary,
    Const,
    Constraint,
    Expr,
    Load,
    Select,
    conjunction,
    conjuncts,
    loads,
    map_operands,
    variables,
)
from pipeline.base.notation import format_expr
from pipeline.lowering.gpu.tensor_cores.context import Context
from pipeline.lowering.gpu.tensor_cores.exactness import fits, narrowed
from pipeline.lowering.gpu.tensor_cores.tiling import Loops, Side, Tiling, group_loops
from pipeline.lowering.gpu.vectors import unguarded_loads
from pipeline.lowering.instructions.matrices import MatrixInstruction
from pipeline.lowering.ir.simplify import constraint, inside
from pipeline.lowering.ir.traversal import as_indices, can_fault
from pipeline.lowering.nest.domain import Domain
from pipeline.lowering.passes.identities import without_identities
from pipeline.schedule.state import StagePlan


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


@dataclass(frozen=True)
class Product:
    """A tensorized sum, with all its expressions in the coordinates of `tiling`."""

    tiling: Tiling
    a: Masked
    b: Masked
    scale: Masked | None  # of the sums over a few terms
    final_scale: Masked | None  # of the whole sum
    filters: tuple[Expr, ...]  # the conditions without which the whole sum is zero
    # The conditions on a term that zero only one of its operands, and so give NaN if the other is infinite.
    one_sided: tuple[Expr, ...]
    term_guards: tuple[Expr, ...]  # the conditions under which a term exists


def split_term(context: Context, plan: StagePlan, domain: Domain, instruction: MatrixInstruction) -> Product:
    """Divide a tensorized sum's term into an instruction's operands, or raise `Illegal`."""
    if plan.stage.combiner != "sum":
        raise Illegal(f"'{plan.stage.name}' is not a sum.")
    term, loops = context.term(plan, domain), group_loops(domain, instruction)
    assert loops.term.tensorize
    rounds = bool(loops.term.tensorize.operand_bits)
    if any(map(can_fault, (term, *domain.reduce_guards))):
        raise Illegal("the term has a gather or a division that may fail. Store that part as a stage.")
    if term.dtype != instruction.c.dtype:
        raise Illegal(f"the sum is of {term.dtype}, and the instruction's of {instruction.c.dtype}.")
    term, condition = without_identities(term, "sum")
    first, second, scales = _sort_factors(list(_factors(term)), loops, rounds)
    tiling = Tiling(loops, instruction, {name for x in second for name in variables(x)}, domain.ranges)
    rows, columns, terms = tiling.sides
    a, b = (tiling.in_coordinates(_product(factors)) for factors in (first, second))
    if columns.var in variables(a) or rows.var in variables(b):
        raise Illegal("a loop inside the block indexes both operands. Bind that loop to blocks.")
    for value, dtype in ((a, instruction.a.dtype), (b, instruction.b.dtype)):
        if not rounds and not fits(value, dtype, context.stages):
            hint = " With math=fast, `operand_bits` allows rounding it." if is_float(dtype) else ""
            raise Illegal(f"the factor {_shown(first if value is a else second)} may not fit {dtype}.{hint}")

    conditions = [x for part in conjuncts(condition) for x in conjuncts(tiling.in_coordinates(part))]
    filters = [x for x in conditions if variables(x).isdisjoint((terms.var, loops.main.var))]
    guards = [x for guard in domain.reduce_guards for x in conjuncts(tiling.in_coordinates(guard))]
    guards += terms.guards(tiling.ranges)
    per_term = [x for x in conditions if x not in filters] + guards
    if any({rows.var, columns.var} <= variables(x) for x in per_term):
        raise Illegal("a condition on the terms depends on both the row and the column.")

    def masked(value: Expr, conditions: Sequence[Expr] = ()) -> Masked:
        return _within_bounds(value, conditions, context, tiling.ranges)

    def operand(value: Expr, dtype: str, own: Side, other: Side) -> Masked:
        conditions = [x for x in per_term if other.var not in variables(x)]
        return masked(narrowed(value, dtype), conditions + own.guards(tiling.ranges))

    def scale(factors: list[Expr]) -> Masked | None:
        return masked(_product(factors)) if factors else None

    scales = [tiling.in_coordinates(x) for x in scales]
    # If a condition can leave a sum without terms, an infinite scale must not multiply its zero at the end.
    final = [x for x in scales if variables(x).isdisjoint((terms.var, loops.main.var)) and per_term == guards]
    return Product(
        tiling,
        operand(a, instruction.a.dtype, rows, columns),
        operand(b, instruction.b.dtype, columns, rows),
        scale([x for x in scales if x not in final]),
        scale(final),
        tuple(filters),
        tuple(x for x in per_term if variables(x) & {rows.var, columns.var}),
        tuple(guards),
    )


def _factors(expr: Expr) -> Iterator[Expr]:
    if isinstance(expr, Binary) and expr.op == "mul":
        yield from _factors(expr.a)
        yield from _factors(expr.b)
    else:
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


def _within_bounds(value: Expr, conditions: Sequence[Expr], context: Context, ranges: Ranges) -> Masked:
    """Mask a value by `conditions`, and by the further ones that keep all its loads inside their tensors.

    A tile is filled whole, even where the sum uses none of it, so the formula's own guards are not enough.
    """

    def bounds(load: Load) -> list[Expr]:
        pairs = zip(as_indices(load.indices), context.extents(load.tensor), strict=True)
        # An index from data that has no run-time check is known to be in range for any data.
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
