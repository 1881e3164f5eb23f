"""Converters of ATen's gathers and scatters."""

from collections.abc import Sequence
from typing import Any

from pipeline.base.dtypes import BOOL
from pipeline.frontends.library import elementwise, indexing, movement, subscripts
from pipeline.frontends.library.shapes import fixed, require
from pipeline.frontends.pytorch.table import Call, converts
from pipeline.graph import Dim, Value


@converts("embedding")
def _embedding(c: Call, table: Value, indices: Value, *_: Any) -> Value:
    return indexing.gather(c.g, table, indices, 0, wrap=False)


@converts("index_select")
def _index_select(c: Call, x: Value, axis: int, indices: Value) -> Value:
    return indexing.gather(c.g, x, movement.reshape(c.g, indices, [-1]), axis, wrap=False)


@converts("gather")
def _gather(c: Call, x: Value, axis: int, indices: Value, sparse_gradient: bool) -> Value:
    return indexing.gather_elements(c.g, x, indices, axis)


def _by_axis(indices: Sequence[Value | None]) -> dict[int, Value]:
    given = {axis: index for axis, index in enumerate(indices) if index}
    require(all(index.dtype in ("int32", "int64") for index in given.values()), "it indexes with a mask")
    return given


@converts("index.Tensor _unsafe_index.Tensor")
def _index(c: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    return subscripts.read(c.g, x, _by_axis(indices))


@converts("index_put")
def _index_put(c: Call, x: Value, indices: Sequence[Value | None], update: Value, accumulate: bool) -> Value:
    mask = indices[0]
    if len(indices) == 1 and mask and mask.dtype == BOOL and update.rank == 0 and not accumulate:
        mask = movement.unsqueeze(c.g, mask, range(mask.rank, x.rank))
        return elementwise.select(c.g, mask, c.typed(update), x)
    return subscripts.write(c.g, x, _by_axis(indices), c.typed(update), accumulate, c.in_place)


@converts("slice_scatter")
def _slice_scatter(
    c: Call, x: Value, update: Value, axis: int, start: Dim | None, stop: Any, step: Dim
) -> Value:
    step = fixed(step, "its step")
    return subscripts.write_slice(c.g, x, c.typed(update), axis, start or 0, step, c.in_place)


@converts("select_scatter")
def _select_scatter(c: Call, x: Value, update: Value, axis: int, position: Dim) -> Value:
    return _slice_scatter(c, x, movement.unsqueeze(c.g, update, [axis]), axis, position, None, 1)


@converts("scatter.src scatter.value scatter_add")
def _scatter(c: Call, x: Value, axis: int, indices: Value, updates: Value | Dim | float) -> Value:
    require(x.rank and indices.rank == x.rank, "its indices and its data differ in rank")
    if isinstance(updates, Value):
        updates = movement.slice_axes(c.g, updates, {k: (0, dim, 1) for k, dim in enumerate(indices.shape)})
    else:
        updates = movement.full(c.g, indices.shape, c.scalar(updates))
    combiner = "sum" if c.node.target._opname == "scatter_add" else None
    indices = subscripts.checked(c.g, indices, x.shape[axis], wrap=False)
    return indexing.scatter_elements(c.g, x, indices, updates, axis, combiner)
