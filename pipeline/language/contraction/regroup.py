"""The rewrites that change the order of a contraction, which is a sum of products of several tensors.

`contract` sums over some axes first, and so multiplies the other factors only once for each partial sum.
`merge_sums` is its inverse. Together they lead from any order of a contraction to any other.

    Y[i, j] = sum(A[i, k] * B[k, l] * C[l, j] for k, l)
        <->    Y.part1[i, l] = sum(A[i, k] * B[k, l] for k)
               Y[i, j] = sum(Y.part1[i, l] * C[l, j] for l)
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pipeline.base.errors import Illegal
from pipeline.base.expr import Expr, Load, Var, loads, variables
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.editing import (
    factors,
    in_memory_order,
    joined_axes,
    load_of,
    product,
    replace_stages,
    unused_name,
)
from pipeline.language.operator import Operator, Stage
from pipeline.language.padding import counted_terms
from pipeline.language.ragged import split_filters, with_filters
from pipeline.language.structure import substituted


def contract(operator: Operator, stage: Stage, loops: Collection[str]) -> Operator:
    """Move the sum over `loops`, with the factors that depend on those loops, into a stage of its own."""
    conditions, terms = _product_form(operator, stage)
    first = tuple(axis for axis in stage.reduce_axes if axis.name in loops)
    later = tuple(axis for axis in stage.reduce_axes if axis.name not in loops)
    if not first or not later or len(first) != len(loops):
        raise Illegal(f"`loops` must name some of the reduction loops of '{stage.name}', but not all.")
    inner = [term for term in terms if variables(term) & set(loops)]
    outer = [term for term in terms if not variables(term) & set(loops)]
    if not inner or not outer:
        raise Illegal("some factors must depend on those loops, and some must not.")
    if any(variables(condition) & set(loops) for condition in conditions):
        raise Illegal("a condition of the sum depends on those loops.")
    used = variables(product(inner)) | {size.name for size in operator.sizes}
    # A condition may be what keeps the inner factors' loads in bounds, so the new stage repeats it.
    repeated = [condition for condition in conditions if variables(condition) <= used]
    name = unused_name(f"{stage.name}.part", operator)
    axes = in_memory_order(product(inner), stage.axes + later)
    part = Stage(name, axes, with_filters(stage, repeated, product(inner)), stage.body.dtype, first, "sum")
    if find_fault(part, operator.tensors, operator.sizes):
        raise Illegal("the factors of those loops stay in bounds only through a condition on other loops.")
    body = with_filters(stage, conditions, product([load_of(part), *outer]))
    return replace_stages(operator, {stage.name: [part, replace(stage, body=body, reduce_axes=later)]})


def merge_sums(operator: Operator, stage: Stage, producer: str) -> Operator:
    """Replace a factor of the sum, which reads the sum `producer`, by the terms of that sum."""
    conditions, terms = _product_form(operator, stage)
    source = operator.tensors.get(producer)
    reads = [load for load in loads(stage.body) if load.tensor == producer]
    if not isinstance(source, Stage) or len(reads) != 1 or reads[0] not in terms:
        raise Illegal(f"'{producer}' must be a stage, and exactly one factor of '{stage.name}'.")
    own_conditions, own_terms = _product_form(operator, source)
    if own_conditions or source.dtype != source.body.dtype:
        raise Illegal(f"'{producer}' has a condition, or is rounded to another type.")
    added = joined_axes(stage, source)
    values = _indices(source, reads[0]) | {
        old.name: Var(new.name) for old, new in zip(source.reduce_axes, added, strict=True)
    }
    term = product(substituted(product(own_terms), values) if x == reads[0] else x for x in terms)
    body = with_filters(stage, conditions, term)
    merged = replace(stage, body=body, reduce_axes=(*stage.reduce_axes, *added))
    return replace_stages(operator, {stage.name: [merged]})


def _product_form(operator: Operator, stage: Stage) -> tuple[Sequence[Expr], list[Expr]]:
    """Return the conditions of a sum and the factors of its term, if the sum may be regrouped."""
    if stage.combiner != "sum":
        raise Illegal(f"'{stage.name}' is not a sum.")
    conditions, term = split_filters(stage)
    sizes = {size.name for size in operator.sizes}
    limits = [axis.limit for axis in stage.axes + stage.reduce_axes if axis.limit]
    if can_fail(stage.body) or any(map(loads, conditions)) or any(variables(x) - sizes for x in limits):
        raise Illegal(f"the indices or the bounds of '{stage.name}' depend on data.")
    if counted_terms(replace(stage, body=term), {each.name: each for each in operator.stages}):
        raise Illegal(f"'{stage.name}' skips the zeros of padding, which a regrouped sum would multiply.")
    return conditions, factors(term)


def _indices(source: Stage, read: Load) -> dict[str, Expr]:
    return {axis.name: index for axis, index in zip(source.axes, read.indices, strict=True)}
