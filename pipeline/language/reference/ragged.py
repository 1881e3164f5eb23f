"""Evaluates a ragged reduction as several dense stages, so that its cost is proportional to its terms.

The rows are grouped by their length, to within a factor of 2. Each group becomes a stage of its own, whose
reduction axis is only as long as the group's longest row. The filter stays in the body and drops the rest.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pipeline.base.dtypes import INDEX
from pipeline.base.expr import Expr, Load, Var
from pipeline.language.operator import Axis, Stage
from pipeline.language.ragged import Bound
from pipeline.language.reference.rounding import Bounded
from pipeline.language.reference.values import Array
from pipeline.language.structure import substituted


@dataclass(frozen=True)
class RowGroup:
    """Rows of a ragged reduction that have similar lengths, gathered into one dense stage.

    The rows are the first axis of `stage`, and its other axes keep their order.
    """

    stage: Stage
    tables: Mapping[str, Bounded]  # the tensors that hold each row's original indices
    point: Mapping[str, Expr]  # each replaced axis, as a load from its table
    rows: tuple[Array, ...]  # the rows' indices along each replaced axis
    dimensions: tuple[int, ...]  # the positions of the replaced axes

    def store(self, values: Array, into: Array) -> None:
        rows_first = np.moveaxis(into, self.dimensions, range(len(self.dimensions)))
        rows_first[self.rows or ...] = values if self.rows else np.broadcast_to(values, self.stage.shape)[0]


def row_groups(stage: Stage, bound: Bound, evaluate: Callable[[Stage], Bounded]) -> Iterator[RowGroup]:
    """Group the non-empty rows of a ragged reduction by length, and yield a dense stage for each group.

    `bound` gives each row's length, and must limit a reduction axis. `evaluate` computes a stage.
    """
    assert isinstance(bound.position, Var)
    axis = next(axis for axis in stage.reduce_axes if axis.name == bound.position.name)
    rows, inner = (tuple(x for x in axes if x.name in bound.rows) for axes in (stage.axes, stage.reduce_axes))
    end = bound.guarded_end(0)
    ends = evaluate(Stage(stage.name, rows, end, INDEX, inner, "max" if inner else None))
    lengths = (
        np.clip(ends.value.astype(np.float64) + np.ceil(ends.error), 0, axis.extent).astype(INDEX).ravel()
    )
    classes = np.frexp(lengths)[1]
    row = "#" * (1 + max((x.name.count("#") for x in stage.axes), default=0))
    for number in np.unique(classes[lengths > 0]):
        members = np.flatnonzero(classes == number)
        indices = np.unravel_index(members, [x.extent for x in rows]) if rows else ()
        point = {x.name: Load(f"{row}.{x.name}", (Var(row),), INDEX) for x in rows}
        shortened = Axis(axis.name, int(lengths[members].max()))
        dense = replace(
            stage,
            axes=(Axis(row, len(members)), *(x for x in stage.axes if x not in rows)),
            body=substituted(stage.body, point),
            reduce_axes=tuple(shortened if x is axis else x for x in stage.reduce_axes),
        )
        tables = {load.tensor: Bounded(values) for load, values in zip(point.values(), indices, strict=True)}
        yield RowGroup(dense, tables, point, tuple(indices), tuple(map(stage.axes.index, rows)))
