"""Finds a reduction's data-dependent bounds: filters `k < end` in which `end` loads from a tensor.

Such a filter comes from `range(Length)` or `range(Ptr[i], Ptr[i + 1])` (see `data_loops.py`), or the user
wrote it. Lowering ends the loop at the bound, and the reference evaluates no term beyond it. A stage is
*ragged* if the bound differs between its rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.base import limits
from pipeline.base.dtypes import BOOL, INDEX
from pipeline.base.expr import (
    Binary,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    Var,
    conjunction,
    conjuncts,
    loads,
    map_operands,
    variables,
)
from pipeline.language.bounds import can_fail, find_fault
from pipeline.language.operator import Input, Size, Stage, identity

Tensors = Mapping[str, Input | Stage]


@dataclass(frozen=True)
class Bound:
    """A data-dependent bound on a reduction: the filter `position < end`, as in `k < Length[b]`.

    `position` depends only on axes, and `end` loads from a tensor.
    """

    position: Expr
    end: Expr
    place: int = 0  # of the filter among the stage's conditions
    guards: tuple[Expr, ...] = ()  # the earlier conditions that must hold where `end` is evaluated

    @property
    def is_range(self) -> bool:
        """Whether the user wrote this bound as the end of a `range(...)`, which is checked at run time."""
        return isinstance(self.end, Checked)

    @property
    def pointers(self) -> tuple[Expr, Expr] | None:
        return row_pointers(unchecked(self.end)) if self.is_range else None

    @property
    def rows(self) -> set[str]:
        """The variables that the bound's end depends on: `{"i"}` for `k < Length[i]`."""
        return variables(self.guarded_end(0))

    def guarded_end(self, otherwise: int) -> Expr:
        if not self.guards:
            return self.end
        return Select(conjunction(list(self.guards)), self.end, Const(otherwise, INDEX), INDEX)


def row_pointers(count: Expr) -> tuple[Expr, Expr] | None:
    """Match a trip count to the CSR pattern `Ptr[i + 1] - Ptr[i]`. Return the start and the stop, or None."""
    if not isinstance(count, Binary) or count.op != "sub":
        return None
    start, stop = (end.a if isinstance(end, Cast) else end for end in (count.b, count.a))
    if not isinstance(start, Load) or not isinstance(stop, Load) or start.tensor != stop.tensor:
        return None
    return (count.b, count.a) if start != stop and start.indices[:-1] == stop.indices[:-1] else None


def checked_value(check: Checked) -> tuple[Expr, Expr | None]:
    """Return the index inside a bounds check, and its test against a run-time size (or None)."""
    match check.a:
        case Select(Binary("lt" | "le", value, most) as test, same, Const(-1)) if value == same and not loads(
            most
        ):
            return value, test
    return check.a, None


def unchecked(end: Expr) -> Expr:
    """Strip the run-time range checks from a loop bound. The checks on the indices of its loads remain."""
    if isinstance(end, Checked):
        return unchecked(checked_value(end)[0])
    return end if isinstance(end, Load) else map_operands(end, unchecked)


def negated(condition: Expr) -> Expr:
    match condition:
        case Binary("lt" | "le" as op, a, b) if a.dtype == INDEX:
            return Binary("le" if op == "lt" else "lt", b, a, BOOL)
        case Unary("not", a):
            return a
    return Unary("not", condition, BOOL)


def as_bound(condition: Expr) -> Bound | None:
    if isinstance(condition, Unary) and condition.op == "not":
        condition = negated(condition.a)
    if not isinstance(condition, Binary) or condition.op not in ("lt", "le") or condition.a.dtype != INDEX:
        return None
    position, end = condition.a, condition.b
    axes = variables(position)
    if not axes or axes & variables(end) or loads(position) or can_fail(position) or not loads(end):
        return None
    if condition.op == "le":
        small = (
            end if isinstance(end, Cast) and end.a.dtype == "int32" else _least(end, limits.INDEX_MAGNITUDE)
        )
        end = Binary("add", small, Const(1, INDEX), INDEX)
    return Bound(position, end)


def _least(value: Expr, most: int) -> Expr:
    return Binary("min", value, Const(most, INDEX), INDEX)


def split_filters(stage: Stage) -> tuple[list[Expr], Expr]:
    """Split a reduction's body, `term if a and b else identity`, into its filters `[a, b]` and its term."""
    conditions: list[Expr] = []
    term, nothing = stage.body, identity(stage.combiner or "sum", stage.body.dtype)
    while stage.combiner and isinstance(term, Select) and nothing in (term.a, term.b):
        condition, term = (term.condition, term.a) if term.b == nothing else (negated(term.condition), term.b)
        conditions += conjuncts(condition)
    return conditions, term


def with_filters(stage: Stage, conditions: Sequence[Expr], term: Expr) -> Expr:
    """Return a body for the reduction `stage`: `term` where all conditions hold, else the identity."""
    nothing = identity(stage.combiner or "sum", term.dtype)
    return Select(conjunction(list(conditions)), term, nothing, term.dtype) if conditions else term


def is_safe_everywhere(end: Expr, stage: Stage, tensors: Tensors, sizes: Sequence[Size]) -> bool:
    """Return whether `end` can be evaluated, unguarded, at every point of the stage without any failure."""
    plain = Stage(stage.name, stage.axes + stage.reduce_axes, end, end.dtype)
    return not can_fail(end) and not find_fault(plain, tensors, sizes)


def data_bounds(stage: Stage, tensors: Tensors, sizes: Sequence[Size] = ()) -> list[Bound]:
    """Return a reduction's data-dependent filters, such as `k < Length[b]`, that can serve as loop bounds.

    A filter qualifies if its end can be evaluated before the loop that it bounds.
    """
    conditions, _ = split_filters(stage)
    reduced = {axis.name for axis in stage.reduce_axes}
    found = []
    for place, bound in enumerate(map(as_bound, conditions)):
        if not bound or (
            not (axes := variables(bound.position)) & reduced and variables(bound.end) & reduced
        ):
            continue
        guards = tuple(x for x in conditions[:place] if not variables(x) & axes)
        if not bound.is_range and place and is_safe_everywhere(bound.end, stage, tensors, sizes):
            guards = ()
        # Before the filter of a `range`, only the edge of a split reduction can mention its axis.
        elif len(guards) < place and not (bound.is_range and not isinstance(bound.position, Var)):
            continue
        found.append(Bound(bound.position, bound.end, place, guards))
    return found


def ranges_of(stage: Stage) -> dict[str, Bound]:
    """Map each reduction axis that comes from a data-dependent `range(...)` to its bound."""
    conditions, _ = split_filters(stage)
    reduced = {Var(axis.name) for axis in stage.reduce_axes}
    found: dict[str, Bound] = {}
    for place, bound in enumerate(map(as_bound, conditions)):
        if bound and bound.is_range and isinstance(bound.position, Var) and bound.position in reduced:
            found.setdefault(
                bound.position.name, Bound(bound.position, bound.end, place, tuple(conditions[:place]))
            )
    return found
