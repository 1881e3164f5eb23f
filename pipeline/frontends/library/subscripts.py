"""NumPy's subscripts with arrays of indices, as in `x[:, rows, columns]`, and assignments to subscripts.

An assignment with `in_place` tells the planner that its result may take the memory of `x`.
"""

from collections.abc import Mapping, Sequence

from pipeline.frontends.library import indexing, movement
from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.shapes import (
    Item,
    axis_of,
    broadcast_index,
    broadcast_shape,
    replaced,
    require,
)
from pipeline.graph import Dim, Value
from pipeline.graph.dims import at_most, bounds, maximum, product
from pipeline.language.builder import Operand, Term, all_of, call, where


def _first_axis(indices: Mapping[int, Value]) -> int:
    """Return where the index arrays' axes start in the result of a NumPy-style advanced indexing.

    As in NumPy, they replace the indexed axes if those are adjacent, and otherwise come first.
    """
    return min(indices) if max(indices) - min(indices) < len(indices) else 0


def _others(items: Sequence[Item], indices: Mapping[int, Value]) -> list[Item]:
    return [item for axis, item in enumerate(items) if axis not in indices]


def read(g: GraphBuilder, x: Value, indices: Mapping[int, Value]) -> Value:
    """Index `x` with integer arrays, as `x[:, rows, columns]` does in NumPy.

    `indices` maps each indexed axis to its array. The arrays broadcast against each other.
    """
    node, first = Definition(g, "gather"), _first_axis(indices)
    common, others = broadcast_shape(*(index.shape for index in indices.values())), _others(x.shape, indices)
    tensor, end = node.input("X", x), first + len(common)
    arrays = {
        axis: node.input(f"Indices{axis}", index, range=[0, max(bounds(x.shape[axis])[0], 1)])
        for axis, index in indices.items()
    }

    def position(axis: int, point: Sequence[Term]) -> Term:
        i = call("int64", arrays[axis][broadcast_index(indices[axis].shape, point)])
        return where(i < 0, i + x.shape[axis], i)

    def element(*i: Term) -> Term:
        rest = iter(i[:first] + i[end:])
        return tensor[tuple(position(k, i[first:end]) if k in indices else next(rest) for k in range(x.rank))]

    return node.result(node.stage("Y", (*others[:first], *common, *others[first:]), element))


def checked(g: GraphBuilder, indices: Value, length: Dim, wrap: bool = True) -> Value:
    """Bounds-check `indices` against `length` at run time, and return them as nonnegative `int64` values.

    A scatter alone would ignore an index that is out of range, so the indices are passed through a gather.
    """
    return indexing.gather(g, movement.arange(g, 0, length, 1, "int64"), indices, 0, wrap)


def write(
    g: GraphBuilder, x: Value, indices: Mapping[int, Value], update: Value, add: bool, in_place: bool = False
) -> Value:
    """Return `x` after `x[indices] = update`, or `+=` with `add`, by NumPy's advanced indexing.

    `indices` maps axes to arrays. The last assignment to an element wins. `in_place` lets the result reuse
    the memory of `x`.
    """
    common = broadcast_shape(*(index.shape for index in indices.values()))
    first, others, count = _first_axis(indices), _others(x.shape, indices), product(common)
    if count == 0:
        return x
    shape = (*others[:first], *common, *others[first:])
    require(update.rank <= len(shape), "its update has more axes than its subscript")
    update = movement.reshape(g, movement.expand(g, update, shape), (*others[:first], count, *others[first:]))
    node = Definition(g, "scatter")
    old, new, positions = node.input("X", x), node.input("Update", update), []
    for axis, index in indices.items():
        flat = movement.reshape(g, movement.expand(g, checked(g, index, x.shape[axis]), common), (count,))
        positions.append(node.input(f"Indices{axis}", flat, range=[0, max(bounds(x.shape[axis])[0], 1)]))

    def hits(point: Sequence[Term], e: Operand) -> Term:
        return all_of(*(i == position[e] for i, position in zip(point, positions, strict=True)))

    def value(i: Sequence[Operand], e: Operand) -> Term:
        rest = _others(i, indices)
        return new[*rest[:first], e, *rest[first:]]

    def point_of(i: Sequence[Term]) -> tuple[Term, ...]:
        return tuple(i[axis] for axis in indices)

    if add:
        total = node.stage(
            "Total",
            x.shape,
            lambda *i: node.reduce("sum", [count], lambda e: value(i, e), lambda e: hits(point_of(i), e)),
        )
        return node.result(node.stage("Y", x.shape, lambda *i: call(x.dtype, old[i] + total[i])))
    node.inplace = {"Y": "X"} if in_place else None
    if count == 1:  # With this form, an in-place kernel visits only the elements that change.
        return node.result(
            node.stage("Y", x.shape, lambda *i: where(hits(point_of(i), 0), value(i, 0), old[i]))
        )
    last = node.stage(
        "Last",
        [x.shape[axis] for axis in indices],
        lambda *point: node.reduce("max", [count], lambda e: e, lambda e: hits(point, e)),
    )
    return node.result(
        node.stage(
            "Y", x.shape, lambda *i: where(last[point_of(i)] >= 0, value(i, last[point_of(i)]), old[i])
        )
    )


def write_slice(
    g: GraphBuilder, x: Value, update: Value, axis: int, start: Dim, step: int = 1, in_place: bool = False
) -> Value:
    """Return `x` after `x[start::step] = update` along one axis, for as many elements as `update` has.

    A negative start counts from the end. `in_place` lets the result reuse the memory of `x`.
    """
    axis, node = axis_of(axis, x.rank), Definition(g, "write_slice")
    if 0 in update.shape:
        return x
    if at_most(start, -1):
        start = maximum(start + x.shape[axis], 0)
    require(at_most(0, start), f"the start {start} of a slice changes its sign with the sizes")
    old, new, stop = node.input("X", x), node.input("Update", update), start + update.shape[axis] * step
    node.inplace = {"Y": "X"} if in_place else None

    def element(*i: Term) -> Term:
        offset, inside = i[axis] - start, [i[axis] >= start, i[axis] < stop]
        if step > 1:
            offset, inside = offset // step, [*inside, offset % step == 0]
        return where(all_of(*inside), new[replaced(i, axis, offset)], old[i])

    return node.result(node.stage("Y", x.shape, element))
