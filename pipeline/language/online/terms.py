"""Takes apart the term of a maximum or of a sum, so that different spellings of a softmax compare equal."""

import math
from dataclasses import replace

import numpy as np

from pipeline.base.dtypes import INDEX, is_float
from pipeline.base.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    Var,
    conjuncts,
    loads,
    map_operands,
    variables,
)
from pipeline.language.bounds import can_fail, guarded_nodes
from pipeline.language.editing import factors, product
from pipeline.language.linear.forms import Linear, compare, integer, number
from pipeline.language.operator import Axis, Stage, dimensions
from pipeline.language.ragged import Tensors, as_bound, negated, split_filters, unchecked
from pipeline.language.structure import substituted
from pipeline.language.symbolic import simplified

Scaling = tuple[tuple[str, Const], ...]  # multiplications and divisions by positive literals, innermost first


def normalised(expr: Expr) -> Expr:
    """Bring the expression's arithmetic on indices to one form, so that `j + 1 - 1` equals `j`.

    A product of literals is folded.
    """
    if expr.dtype == INDEX and not loads(expr) and not can_fail(expr):
        return simplified(expr)
    match expr := map_operands(expr, normalised):
        case Binary("mul", Const(a), Const(b), dtype) if is_float(dtype):
            with np.errstate(all="ignore"):
                return Const(float(np.multiply(a, b, dtype=dtype)), dtype)
    return expr


def body_at(stage: Stage, load: Load, others: dict[str, Expr] | None = None) -> Expr:
    """Return the stage's body at the indices of `load`. `others` has the values of its reduction axes."""
    point = {axis.name: index for axis, index in zip(stage.axes, load.indices, strict=True)}
    return normalised(substituted(stage.body, point | (others or {})))


def without_broadcasts(load: Load, stage: Stage) -> Load:
    """Read element 0 along each axis that the stage does not depend on, as for a maximum stored per key."""
    used = variables(stage.body)
    pairs = zip(stage.axes, load.indices, strict=True)
    return replace(
        load, indices=tuple(x if axis.name in used or can_fail(x) else number(0) for axis, x in pairs)
    )


def term_over(stage: Stage, load: Load, key: str, tensors: Tensors) -> tuple[Axis, list[Expr], Expr] | None:
    """Write the element `load` of a reduction as a reduction over one axis, `key`.

    Return that axis, the conditions that delimit its range, and the term. Several axes are fused into one.
    `range(i - 3, i + 1)`, which the parser shifts to start at 0, is shifted back and gives two conditions.
    """
    values: dict[str, Expr] = {}
    position: Expr = Var(key)
    for inner in stage.reduce_axes[:0:-1]:
        if any(axis.limit for axis in stage.reduce_axes):
            return None
        values[inner.name] = integer("mod", position, number(inner.extent))
        position = integer("floordiv", position, number(inner.extent))
    term = body_at(stage, load, values | {stage.reduce_axes[0].name: position})
    axis = Axis(key, math.prod(x.extent for x in stage.reduce_axes), stage.reduce_axes[0].limit)
    uses = [(x, dim) for x in loads(term) for dim, index in enumerate(x.indices) if key in variables(index)]
    forms = (Linear.of(x.indices[dim]) for x, dim in uses)
    starts = {normalised(form.without(key).expr) if form.weight(key) == 1 else number(0) for form in forms}
    if len(starts) != 1 or not variables(start := starts.pop()) or loads(start):
        return axis, [], term
    # The shifted key runs over a dimension that every term indexes, so that no term lies outside it.
    nodes = guarded_nodes(split_filters(replace(stage, body=term))[1], ())
    always = {node for node, guards in nodes if isinstance(node, Load) and not guards}
    if not (covering := [(tensors[x.tensor], dim) for x, dim in uses if x in always]):
        return axis, [], term
    tensor, dim = covering[0]
    extent, count = tensor.shape[dim], dimensions(tensor)[dim]
    shifted = normalised(substituted(term, {key: integer("sub", Var(key), start)}))
    ends = [compare("le", start, Var(key)), compare("lt", Var(key), integer("add", start, axis.count))]
    return Axis(key, extent, None if count == number(extent) else count), ends, shifted


def unscaled(expr: Expr) -> tuple[Expr, Scaling]:
    """Strip the positive literal factors from an expression: `x * 2 / 3` gives `x` and both operations."""
    match expr:
        case Binary("mul" | "div" as op, x, Const() as by) | Binary("mul" as op, Const() as by, x):
            if 0 < by.value < math.inf:
                core, scaling = unscaled(x)
                return core, (*scaling, (op, by))
    return expr, ()


def rescaled(expr: Expr, scaling: Scaling) -> Expr:
    for op, by in scaling:
        expr = Binary(op, expr, by, expr.dtype)
    return expr


def magnitude(scaling: Scaling) -> float:
    return math.prod(by.value if op == "mul" else 1 / by.value for op, by in scaling)


def chosen(expr: Expr, nothing: float) -> tuple[list[Expr], Expr] | None:
    """Match `x if conditions else nothing`, with the arms in either order."""
    if not isinstance(expr, Select):
        return None
    if isinstance(expr.b, Const) and expr.b.value == nothing:
        return _all_true(expr.condition), expr.a
    if isinstance(expr.a, Const) and expr.a.value == nothing:
        return _all_false(expr.condition), expr.b
    return None


def _all_true(condition: Expr) -> list[Expr]:
    found: list[Expr] = []
    for part in conjuncts(condition):
        match part:
            case Unary("not", Binary("or") as either):
                found += _all_false(either)
            case _:
                found.append(part)
    return found


def _all_false(condition: Expr) -> list[Expr]:
    if isinstance(condition, Binary) and condition.op == "or":
        return _all_false(condition.a) + _all_false(condition.b)
    return conjuncts(negated(condition))


def unmasked(score: Expr) -> tuple[list[Expr], Expr]:
    """Split a score into the conditions outside which it is -inf, and its value where they all hold."""
    core, scaling = unscaled(score)
    if found := chosen(core, -math.inf):
        conditions, value = unmasked(found[1])
        return found[0] + conditions, rescaled(value, scaling)
    if isinstance(core, Cast) and is_float(core.a.dtype):
        conditions, value = unmasked(core.a)
        return conditions, rescaled(Cast(value, core.dtype), scaling)
    return [], score


def meaning(condition: Expr) -> object:
    """Return a value that is equal for different spellings of a comparison, such as `j <= i`, `j < i + 1`."""
    if bound := as_bound(condition):
        match end := unchecked(bound.end):
            case Binary("max", most, Const(0)) if isinstance(bound.position, Var):
                end = most
        condition = compare("lt", bound.position, end)
    form = _margin(condition)
    return (frozenset(form.weights.items()), form.offset) if form else condition


def _margin(condition: Expr) -> Linear | None:
    """For a comparison of indices, return the linear form that is at least 0 exactly where it holds."""
    if isinstance(condition, Unary) and condition.op == "not":
        condition = negated(condition.a)
    if not isinstance(condition, Binary) or condition.op not in ("lt", "le") or condition.a.dtype != INDEX:
        return None
    form = Linear.of(condition.b, minus=condition.a)
    return replace(form, offset=form.offset - (condition.op == "lt"))


def assuming(expr: Expr, known: set[object]) -> Expr:
    """Remove the conditionals that an enclosing one decides, or that the `known` meanings do."""
    if not isinstance(expr, Select):
        return map_operands(expr, lambda operand: assuming(operand, known))
    taken, other = (set(map(meaning, x)) for x in (_all_true(expr.condition), _all_false(expr.condition)))
    if taken <= known:
        return assuming(expr.a, known)
    return replace(expr, a=assuming(expr.a, known | taken), b=assuming(expr.b, known | other))


def regrouped(term: Expr, key: str) -> Expr:
    """Write a product as its factors without the key times the others: `Q * K / 8` gives `(Q / 8) * K`."""
    if not isinstance(term, Binary) or term.op not in ("mul", "div") or key not in variables(term):
        return term
    if term.op == "div":
        match None if key in variables(term.b) else regrouped(term.a, key):
            case Binary("mul", query, keyed) if key not in variables(query):
                return replace(term, op="mul", a=replace(term, a=query), b=keyed)
        return term
    parts = [x for each in factors(term) for x in factors(regrouped(each, key))]
    fixed, varying = ([x for x in parts if (key in variables(x)) == varies] for varies in (False, True))
    return product([product(fixed), product(varying)]) if fixed else term
