"""Reductions over axes, positions of extremes, running sums and top-k."""

import math
from collections.abc import Callable, Sequence

from pipeline.base.dtypes import integer_range, is_float
from pipeline.frontends.library import movement
from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.shapes import Item, axes_of, axis_of, replaced, require
from pipeline.graph import Dim, Shape, Value
from pipeline.graph.dims import at_most, product
from pipeline.language.builder import Operand, Term, all_of, as_term, call, where

Index = tuple[Operand, ...]


class Rows:
    """A helper for reducing a tensor along some axes. A *row* is the elements that reduce to one result."""

    def __init__(self, node: Definition, shape: Shape, axes: Sequence[int] | None) -> None:
        self._node, self._shape = node, shape
        self.axes = axes_of(axes, len(shape))
        self.extents = [shape[axis] for axis in self.axes]
        self.length = product(self.extents)

    def outer_shape(self, keep: bool) -> Shape:
        """Return the reduction's result shape. `keep` retains the reduced axes, with extent 1."""
        dims = [1 if axis in self.axes else dim for axis, dim in enumerate(self._shape)]
        return tuple(dims) if keep else self.row_of(dims)

    def row_of(self, index: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(i for axis, i in enumerate(index) if axis not in self.axes)

    def combine(self, combiner: str, row: Sequence[Operand], term: Callable[[Index], Operand]) -> Term:
        """Return the reduction of `term(index)` over the reduced axes, with the other axes fixed at `row`."""

        def at(*inner: Term) -> Operand:
            own, outer = iter(inner), iter(row)
            return term(tuple(next(own if axis in self.axes else outer) for axis in range(len(self._shape))))

        return self._node.reduce(combiner, self.extents, at)

    def statistic(
        self,
        name: str,
        combiner: str,
        term: Callable[[Index], Operand],
        finish: Callable[[Term], Term] = as_term,
    ) -> Callable[[Sequence[Operand]], Term]:
        """Define a stage that reduces `term` over each row, such as a mean, and then applies `finish`.

        Return a function that reads the stage, given the index of any element of the row.
        """
        stage = self._node.stage(
            name, self.outer_shape(False), lambda *row: finish(self.combine(combiner, row, term))
        )
        return lambda index: stage[self.row_of(index)]


# Each kind has a combiner, a function of each element, and a function of the total and the count.
_KINDS: dict[str, tuple[str, Callable[[Term], Term] | None, Callable[[Term, Dim], Term] | None]] = {
    "sum": ("sum", None, None),
    "prod": ("prod", None, None),
    "max": ("max", None, None),
    "min": ("min", None, None),
    "mean": ("sum", None, lambda total, count: total / count),
    "l1": ("sum", lambda x: call("abs", x), None),
    "l2": ("sum", lambda x: x * x, lambda total, count: call("sqrt", total * 1.0)),
    "sum_square": ("sum", lambda x: x * x, None),
    "log_sum": ("sum", None, lambda total, count: call("log", total * 1.0)),
}


def reduce(g: GraphBuilder, kind: str, x: Value, axes: Sequence[int] | None, keep: bool = False) -> Value:
    """Reduce over the axes, or over all if they are None. `kind` is one of `_KINDS`, or "log_sum_exp"."""
    node = Definition(g, f"reduce_{kind}")
    tensor, rows = node.input("X", x), Rows(node, x.shape, axes)
    if rows.length == 0:
        return movement.full(g, rows.outer_shape(keep), g.constant(_of_no_elements(kind, x.dtype), x.dtype))

    def row(index: Sequence[Term]) -> Sequence[Term]:
        return rows.row_of(index) if keep else index

    if kind == "log_sum_exp":
        shift = rows.statistic(
            "Shift", "max", lambda i: tensor[i], lambda top: where(call("isinf", top), 0, top)
        )

        def element(*index: Term) -> Term:
            total = rows.combine("sum", row(index), lambda i: call("exp", (tensor[i] - shift(i)) * 1.0))
            first = iter(row(index))
            return call(
                x.dtype,
                call("log", total) + shift([0 if k in rows.axes else next(first) for k in range(x.rank)]),
            )
    else:
        combiner, before, after = _KINDS[kind]

        def element(*index: Term) -> Term:
            total = rows.combine(combiner, row(index), lambda i: before(tensor[i]) if before else tensor[i])
            return call(x.dtype, after(total, rows.length)) if after else total

    return node.result(node.stage("Y", rows.outer_shape(keep), element))


def _of_no_elements(kind: str, dtype: str) -> float:
    low, high = (-math.inf, math.inf) if is_float(dtype) else integer_range(dtype)
    nothing = math.nan if is_float(dtype) else 0
    return {"prod": 1, "max": low, "min": high, "mean": nothing, "log_sum": low, "log_sum_exp": low}.get(
        kind, 0
    )


def arg_extreme(
    g: GraphBuilder, kind: str, x: Value, axis: int, keep: bool = False, last: bool = False
) -> Value:
    """Return the argmax or the argmin along an axis, as `kind` is "max" or "min".

    A tie gives the first position, or with `last` the last. `keep` retains the axis, with extent 1.
    """
    node, axis = Definition(g, f"arg{kind}"), axis_of(axis, x.rank)
    tensor, rows = node.input("X", x), Rows(node, x.shape, [axis])
    final = x.shape[axis] - 1

    def element(*index: Term) -> Term:
        row = rows.row_of(index) if keep else index
        if last:
            return final - rows.combine(
                f"arg{kind}", row, lambda i: tensor[replaced(i, axis, as_term(final) - i[axis])]
            )
        return rows.combine(f"arg{kind}", row, lambda i: tensor[i])

    return node.result(node.stage("Y", rows.outer_shape(keep), element))


def running(
    g: GraphBuilder, combiner: str, x: Value, axis: int, exclusive: bool = False, reverse: bool = False
) -> Value:
    """Return a cumulative reduction along an axis, such as `cumsum` for the combiner "sum".

    `exclusive` leaves out each element itself, and `reverse` runs from the end of the axis.
    """
    axis, backwards = axis_of(axis, x.rank), {axis: (-1, -(1 << 62), -1)}
    if reverse:
        result = running(g, combiner, movement.slice_axes(g, x, {**backwards}), axis, exclusive)
        return movement.slice_axes(g, result, {**backwards})
    node = Definition(g, f"running_{combiner}")
    tensor = node.input("X", x)

    def element(*i: Term) -> Term:
        return node.reduce(
            combiner,
            [x.shape[axis]],
            lambda k: tensor[replaced(i, axis, k)],
            lambda k: k < i[axis] if exclusive else k <= i[axis],
        )

    return node.result(node.stage("Y", x.shape, element))


def top_k_positions(g: GraphBuilder, x: Value, k: Dim, axis: int, largest: bool = True) -> Value:
    """Return the positions of the k greatest or least elements, in order. NaN is greater than any number."""
    axis, node = axis_of(axis, x.rank), Definition(g, "top_k")
    length, tensor = x.shape[axis], node.input("X", x)
    require(at_most(0, k) and at_most(k, length), f"it takes {k} elements from an axis of {length}")

    def precedes(i: Sequence[Operand], a: Term, b: Term) -> Term:
        p, q = (tensor[replaced(i, axis, j)] for j in ((a, b) if largest else (b, a)))
        p_nan, q_nan = call("isnan", p), call("isnan", q)
        tied = all_of((p == q) | all_of(p_nan, q_nan), a < b)
        return as_term((p > q) | all_of(p_nan, ~q_nan) | tied)

    rank = node.stage(
        "Rank", x.shape, lambda *i: node.reduce("sum", [length], lambda j: precedes(i, j, i[axis]))
    )

    def element(*i: Term) -> Term:
        return node.reduce("sum", [length], lambda j: j, lambda j: rank[replaced(i, axis, j)] == i[axis])

    return node.result(node.stage("Y", replaced(x.shape, axis, k), element))
