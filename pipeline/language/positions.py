"""Expands `argmax` and `argmin` into two reductions: the extreme value, and the first position that has it.

    Y[i] = argmax(X[i, j] for j in range(N))

    Y.max[i] = max(X[i, j] for j in range(N))
    Y.argmax[i] = min(int32(j) for j in range(N) if X[i, j] == Y.max[i] or isnan(X[i, j]))
    Y[i] = int64(Y.argmax[i])

So every step and every back end applies to them. Both stages evaluate the term to the same bits, because no
back end contracts or reorders the arithmetic inside a term.
"""

from collections.abc import Mapping, Sequence

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.dtypes import BOOL, INDEX, is_float
from pipeline.base.expr import Binary, Cast, Const, Expr, Load, Select, Unary, Var, conjunction, conjuncts
from pipeline.language.operator import Stage, identity

POSITIONS = {"argmax": "max", "argmin": "min"}  # each function's combiner
_NO_POSITION = -1  # the result where there is no term


def first_position(
    extreme: Stage, term: Expr, filters: Sequence[Expr], variable: Expr, descends: bool, ranges: Ranges
) -> Stage:
    """Return the reduction that finds the first position where `term` equals the max or min stage `extreme`.

    The result has no name or spatial axes yet. With one loop, the position is the value of the loop's
    `variable`. With several, it is their flattened index.
    """
    first, *others = extreme.reduce_axes
    position: Expr = Var(first.name) if others else variable
    for axis in others:
        position = Binary("add", Binary("mul", position, axis.count, INDEX), Var(axis.name), INDEX)
    combiner = "max" if descends and not others else "min"
    if max(map(abs, affine.bounds(position, ranges))) < 1 << 30:
        position = Cast(position, "int32")  # A vector holds twice as many of these.
    condition = conjunction([*filters, _is_extreme(term, _read(extreme))])
    body = Select(condition, position, identity(combiner, position.dtype), position.dtype)
    return Stage("", (), body, body.dtype, extreme.reduce_axes, combiner)


def found_position(first: Stage, is_filtered: bool) -> Expr:
    """Return the value of `argmax` or `argmin`, given the stage `first` that finds the position.

    The value is -1 if the reduction has no terms.
    """
    position = _read(first) if first.dtype == INDEX else Cast(_read(first), INDEX)
    if not is_filtered and not any(axis.limit for axis in first.reduce_axes):
        return position
    none = Binary("eq", _read(first), identity(first.combiner or "", first.dtype), BOOL)
    return Select(none, Const(_NO_POSITION, INDEX), position, INDEX)


def _read(stage: Stage) -> Load:
    return Load(stage.name, tuple(Var(axis.name) for axis in stage.axes), stage.dtype)


def _is_extreme(term: Expr, extreme: Expr) -> Expr:
    """Return the condition `term == extreme or isnan(term)`, which finds a maximum even if it is NaN."""
    equal = Binary("eq", term, extreme, BOOL)
    return Binary("or", equal, Unary("isnan", term, BOOL), BOOL) if is_float(term.dtype) else equal


def finds_extreme(stage: Stage, stages: Mapping[str, Stage]) -> bool:
    """Return whether the stage is the part of an `argmax` or `argmin` that finds the extreme's position."""
    if stage.combiner not in ("max", "min") or is_float(stage.dtype) or not isinstance(stage.body, Select):
        return False
    *filters, test = conjuncts(stage.body.condition) or [stage.body.condition]
    match test.a if isinstance(test, Binary) and test.op == "or" else test:
        case Binary("eq", term, Load(name) as extreme) if name in stages:
            first = stages[name]
        case _:
            return False
    if first.combiner not in ("max", "min") or first.reduce_axes != stage.reduce_axes:
        return False
    nothing = identity(first.combiner, term.dtype)
    body = Select(conjunction(filters), term, nothing, term.dtype) if filters else term
    return first.body == body and extreme == _read(first) and test == _is_extreme(term, extreme)
