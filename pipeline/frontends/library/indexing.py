"""Gathers and scatters. A negative index counts from the end of its axis."""

from collections.abc import Callable, Sequence
from functools import partial

from pipeline.base.dtypes import is_float, is_signed
from pipeline.frontends.library import movement
from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.elementwise import FORMULAS
from pipeline.frontends.library.shapes import axis_of, replaced, require
from pipeline.graph import Dim, Value
from pipeline.graph.dims import at_most, bounds, product
from pipeline.language.builder import Operand, Term, all_of, as_term, call, where


def _positions(node: Definition, indices: Value, extents: Sequence[Dim], wrap: bool) -> Callable[..., Term]:
    """Declare the indices as an input of the node, and return a function that reads one of them.

    The function takes a position in `indices` and the extent of the indexed axis. With `wrap`, it adds that
    extent to a negative index.
    """
    tensor = node.input("Indices", indices, range=[0, max(min(bounds(dim)[0] for dim in extents), 1)])
    if not (wrap and is_signed(indices.dtype)) or (indices.data is not None and (indices.data >= 0).all()):
        return lambda index, extent: tensor[tuple(index)]

    def position(index: Sequence[Operand], extent: Dim) -> Term:
        i = call("int64", tensor[tuple(index)])
        return where(i < 0, i + extent, i)

    return position


def gather(g: GraphBuilder, x: Value, indices: Value, axis: int, wrap: bool = True) -> Value:
    """Take the slices of `x` at `indices` along an axis, like `numpy.take`. `wrap` allows negative ones."""
    axis = axis_of(axis, x.rank)
    extent, shape = x.shape[axis], replaced(x.shape, axis, *indices.shape)
    known = g.known(indices)
    if known is not None and known.size == 1:
        at = known.item() + (extent if at_most(known.item(), -1) else 0)
        if at_most(0, at) and at_most(at + 1, extent):
            return movement.reshape(g, movement.slice_axes(g, x, {axis: (at, at + 1, 1)}), shape)
    node = Definition(g, "gather")
    tensor, position = node.input("X", x), _positions(node, indices, [extent], wrap)
    end = axis + indices.rank
    return node.result(
        node.stage("Y", shape, lambda *i: tensor[*i[:axis], position(i[axis:end], extent), *i[end:]])
    )


def gather_elements(g: GraphBuilder, x: Value, indices: Value, axis: int) -> Value:
    """Gather one element of `x` along `axis` for each entry of `indices`, as `numpy.take_along_axis` does."""
    require(indices.rank == x.rank, "its indices and its data differ in rank")
    axis, node = axis_of(axis, x.rank), Definition(g, "gather_elements")
    tensor, position = node.input("X", x), _positions(node, indices, [x.shape[axis]], True)
    return node.result(
        node.stage("Y", indices.shape, lambda *i: tensor[replaced(i, axis, position(i, x.shape[axis]))])
    )


def _coordinates(x: Value, indices: Value, batch_axes: int) -> Sequence[Dim]:
    """Return the extents of the axes of `x` that the coordinates in the last axis of `indices` refer to."""
    depth = indices.shape[-1] if indices.rank else 0
    require(isinstance(depth, int) and 0 < depth <= x.rank - batch_axes, "its indices do not fit its data")
    return x.shape[batch_axes : batch_axes + bounds(depth)[0]]


def gather_nd(g: GraphBuilder, x: Value, indices: Value, batch_axes: int = 0) -> Value:
    """Gather slices of `x` as ONNX's GatherND does: each row of `indices` gives leading coordinates.

    The first `batch_axes` axes are shared by `x` and `indices`.
    """
    extents, rows = _coordinates(x, indices, batch_axes), indices.rank - 1
    node = Definition(g, "gather_nd")
    tensor, position = node.input("X", x), _positions(node, indices, extents, True)

    def element(*i: Term) -> Term:
        point = [position((*i[:rows], k), extent) for k, extent in enumerate(extents)]
        return tensor[*i[:batch_axes], *point, *i[rows:]]

    return node.result(node.stage("Y", indices.shape[:-1] + x.shape[batch_axes + len(extents) :], element))


def one_hot(g: GraphBuilder, indices: Value, depth: Dim, axis: int, off: Value, on: Value) -> Value:
    axis, node = axis_of(axis, indices.rank + 1), Definition(g, "one_hot")
    position = _positions(node, indices, [depth], True)
    cold, hot = node.operand("Off", off)(()), node.operand("On", on)(())

    def element(*i: Term) -> Term:
        return call(on.dtype, where(position(replaced(i, axis), depth) == i[axis], hot, cold))

    return node.result(node.stage("Y", (*indices.shape[:axis], depth, *indices.shape[axis:]), element))


def scatter_elements(
    g: GraphBuilder, x: Value, indices: Value, updates: Value, axis: int, combiner: str | None = None
) -> Value:
    """Return `x` with each update written at its index along `axis`, as ONNX's ScatterElements does.

    A `combiner`, such as "sum", merges updates with the old element. Without one, the last update wins.
    """
    require(indices.rank == updates.rank == x.rank, "its indices, updates and data differ in rank")
    if 0 in indices.shape:
        return x
    axis, node = axis_of(axis, x.rank), Definition(g, "scatter_elements")
    old, position = node.input("X", x), _positions(node, indices, [x.shape[axis]], True)
    new = node.input("Updates", updates)
    shorter = [k for k in range(x.rank) if k != axis and indices.shape[k] != x.shape[k]]

    def hits(i: Sequence[Term], e: Term) -> Term:
        return all_of(
            *(i[k] < indices.shape[k] for k in shorter),
            position(replaced(i, axis, e), x.shape[axis]) == i[axis],
        )

    def update(i: Sequence[Term], e: Term) -> Term:
        inside = [call("min", i[k], indices.shape[k] - 1) if k in shorter else i[k] for k in range(x.rank)]
        return new[replaced(inside, axis, e)]

    return _scatter(node, x, old, x.rank, indices.shape[axis], hits, update, combiner)


def scatter_nd(
    g: GraphBuilder, x: Value, indices: Value, updates: Value, combiner: str | None = None
) -> Value:
    """Return `x` with slices replaced by `updates`, as ONNX's ScatterND does.

    Each row of `indices` gives a slice's leading coordinates. A `combiner` merges instead of replacing.
    """
    extents, count = _coordinates(x, indices, 0), product(indices.shape[:-1])
    if count == 0:
        return x
    depth, node = len(extents), Definition(g, "scatter_nd")
    old = node.input("X", x)
    position = _positions(node, movement.reshape(g, indices, (count, depth)), extents, True)
    new = node.input("Updates", movement.reshape(g, updates, (count, *x.shape[depth:])))

    def hits(i: Sequence[Term], e: Term) -> Term:
        return all_of(*(position((e, k), extent) == i[k] for k, extent in enumerate(extents)))

    return _scatter(node, x, old, depth, count, hits, lambda i, e: new[e, *i[depth:]], combiner)


_OfUpdate = Callable[[Sequence[Term], Term], Term]  # of an index of the result and the number of an update


def _scatter(
    node: Definition,
    x: Value,
    old: Term,
    depth: int,
    count: Dim,
    hits: _OfUpdate,
    update: _OfUpdate,
    combiner: str | None,
) -> Value:
    """Define a scatter as a reduction over the `count` updates.

    `hits(index, e)` is the condition that update `e` goes to the element at `index`, and `update(index, e)`
    is its value. `hits` depends only on the first `depth` axes.
    """

    def over_hits(name: str, shape: Sequence[Dim], combiner: str, term: _OfUpdate) -> Term:
        return node.stage(
            name, shape, lambda *i: node.reduce(combiner, [count], partial(term, i), partial(hits, i))
        )

    if combiner is None:
        last = over_hits("Last", x.shape[:depth], "max", lambda i, e: e)

        def element(*i: Term) -> Operand:
            return where(last[i[:depth]] >= 0, update(i, last[i[:depth]]), old[i])

    elif combiner == "mean":
        total = over_hits("Total", x.shape, "sum", update)
        counts = over_hits("Count", x.shape[:depth], "sum", lambda i, e: as_term(1))

        def element(*i: Term) -> Operand:
            return FORMULAS["div" if is_float(x.dtype) else "floor_div"](
                old[i] + total[i], counts[i[:depth]] + 1
            )

    else:
        total = over_hits("Total", x.shape, combiner, update)

        def element(*i: Term) -> Operand:
            return FORMULAS[{"sum": "add", "prod": "mul"}.get(combiner, combiner)](old[i], total[i])

    return node.result(node.stage("Y", x.shape, lambda *i: call(x.dtype, element(*i))))


def overwrite(
    g: GraphBuilder, x: Value, update: Value, axis: int, start: Value | Dim, wrap: bool = False
) -> Value:
    """Return `x` with the slice of `axis` from `start` on replaced by `update`, as in a KV cache.

    `start` broadcasts against `x`. With `wrap`, positions past the end continue at the start of the axis.
    """
    axis, node = axis_of(axis, x.rank), Definition(g, "overwrite")
    require(replaced(x.shape, axis) == replaced(update.shape, axis), "its update does not fit its data")
    old, new, first = node.input("X", x), node.input("Update", update), node.operand("Start", start)

    def element(*i: Term) -> Term:
        offset = (i[axis] - first(i)) % x.shape[axis] if wrap else i[axis] - first(i)
        return call(
            x.dtype,
            where(all_of(offset >= 0, offset < update.shape[axis]), new[replaced(i, axis, offset)], old[i]),
        )

    return node.result(node.stage("Y", x.shape, element))
