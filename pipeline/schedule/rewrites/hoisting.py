"""The rewrites that give a repeated part of an expression a stage of its own, so that it is computed once.

`hoist` is loop-invariant code motion for whole loop nests, and `tabulate` serves a sliding window:

    Y[i, j] = sum(tanh(A[i, k]) * B[k, j] for k)    ->    Y.hoisted1[i, k] = tanh(A[i, k])
                                                          Y[i, j] = sum(Y.hoisted1[i, k] * B[k, j] for k)

    Y[i] = sum(tanh(X[i + r]) * F[r] for r)         ->    Y.table1[n] = tanh(X[n])
                                                          Y[i] = sum(Y.table1[i + r] * F[r] for r)

A scale inside a sum joins one of the operands, and never moves out of the sum. So a scale that keeps the sum
from overflowing still does.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from pipeline.base.dtypes import HALVES, is_float
from pipeline.base.errors import Illegal
from pipeline.base.expr import (
    Binary,
    Expr,
    Load,
    Select,
    Unary,
    Var,
    loads,
    map_operands,
    operands,
    variables,
    walk,
)
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.editing import in_memory_order, load_of, product, replace_stages, unused_name
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.padding import counted_terms
from pipeline.language.ragged import split_filters, with_filters


def hoist(operator: Operator, stage: Stage, loops: Collection[str]) -> Operator:
    """Move each largest part of the stage's expression that varies only along `loops` to a new stage."""
    every = stage.axes + stage.reduce_axes
    if not set(loops) <= {axis.name for axis in every}:
        raise Illegal(f"`loops` must name loops of '{stage.name}'.")
    others = {axis.name for axis in every} - set(loops)
    parts: dict[Expr, Stage] = {}

    def moved(expr: Expr) -> Expr | None:
        used = variables(expr)
        if expr not in parts and used & set(loops) and not used & others:
            name = unused_name(f"{stage.name}.hoisted", operator, parts.values())
            part = Stage(name, in_memory_order(expr, every), expr, expr.dtype)
            if not find_fault(part, operator.tensors, operator.sizes):  # A condition may guard its loads.
                parts[expr] = part
        return load_of(parts[expr]) if expr in parts else None

    body = _replace_computations(_regrouped(stage, others), moved)
    return _with_parts(operator, stage, body, parts.values())


def tabulate(operator: Operator, stage: Stage, tensor: str) -> Operator:
    """Compute each function of a single element of `tensor` in a new stage, which has the tensor's shape."""
    if tensor not in stage.reads or not (every := stage.axes + stage.reduce_axes):
        raise Illegal(f"'{stage.name}' does not read '{tensor}' in a loop.")
    source = operator.tensors[tensor]
    dims = enumerate(zip(source.shape, source.limits, strict=True))
    axes = tuple(Axis(f"{every[0].name}.t{number}", *dim) for number, dim in dims)
    own = Load(tensor, tuple(Var(axis.name) for axis in axes), source.dtype)
    parts: dict[Expr, Stage] = {}

    def at_own_element(expr: Expr) -> Expr:
        return own if isinstance(expr, Load) else map_operands(expr, at_own_element)

    def moved(expr: Expr) -> Expr | None:
        reads = set(loads(expr))
        if [read.tensor for read in reads] != [tensor] or _uses_axes(function := at_own_element(expr)):
            return None
        name = unused_name(f"{stage.name}.table", operator, parts.values())
        part = parts.setdefault(function, Stage(name, axes, function, expr.dtype))
        return Load(part.name, reads.pop().indices, part.dtype)

    return _with_parts(operator, stage, _replace_computations(stage.body, moved), parts.values())


def _uses_axes(function: Expr) -> bool:
    """Return whether an expression uses a variable anywhere but in the indices of its loads."""
    in_indices = sum(len(load.indices) for load in loads(function))
    return sum(isinstance(node, Var) for node in walk(function)) > in_indices


def _is_computation(expr: Expr) -> bool:
    """Return whether a value comes from floating-point arithmetic, and is not merely loaded or converted."""
    if isinstance(expr, Load) or not is_float(expr.dtype):
        return False
    if isinstance(expr, Select) and loads(expr.condition):
        return True
    return isinstance(expr, Binary | Unary) or any(map(_is_computation, operands(expr)))


def _replace_computations(expr: Expr, moved: Callable[[Expr], Expr | None]) -> Expr:
    """Replace the largest floating-point computations for which `moved` has a replacement."""
    if isinstance(expr, Load):
        return expr
    if _is_computation(expr) and expr.dtype not in HALVES and not can_fail(expr) and (read := moved(expr)):
        return read
    return map_operands(expr, lambda operand: _replace_computations(operand, moved))


def _regrouped(stage: Stage, others: set[str]) -> Expr:
    """Group the factors of a sum's term that do not vary along `others`.

    With `others` as `{i}`, `A[i, k] * B[k, j] / S[j]` becomes `(B[k, j] / S[j]) * A[i, k]`.
    """
    conditions, term = split_filters(stage)
    if stage.combiner != "sum" or not is_float(term.dtype):
        return stage.body
    inside = [(x, divides) for x, divides in _quotient(term) if not variables(x) & others]
    outside = [(x, divides) for x, divides in _quotient(term) if variables(x) & others]
    if len(inside) < 2 or not outside or all(divides for _, divides in inside):
        return stage.body
    return with_filters(stage, conditions, _joined([*outside, (_joined(inside), False)]))


def _quotient(term: Expr) -> list[tuple[Expr, bool]]:
    """Split a term into its factors, each with whether it divides."""
    match term:
        case Binary("mul", a, b):
            return _quotient(a) + _quotient(b)
        case Binary("div", a, b):
            return [*_quotient(a), (b, True)]
    return [(term, False)]


def _joined(factors: list[tuple[Expr, bool]]) -> Expr:
    """Multiply and divide factors in their order, so that each divisor still follows what it scales."""
    first = next(place for place, (_, divides) in enumerate(factors) if not divides)
    result = factors[first][0]
    for factor, divides in factors[:first] + factors[first + 1 :]:
        result = Binary("div", result, factor, result.dtype) if divides else product([result, factor])
    return result


def _with_parts(operator: Operator, stage: Stage, body: Expr, parts: Collection[Stage]) -> Operator:
    if not parts:
        raise Illegal(f"'{stage.name}' computes nothing that could be moved.")
    result = replace_stages(operator, {stage.name: [*parts, changed := replace(stage, body=body)]})
    before, after = ({each.name: each for each in op.stages} for op in (operator, result))
    if set(counted_terms(stage, before)) != set(counted_terms(changed, after)):
        raise Illegal("it would change which terms are the zeros of padding.")
    return result
