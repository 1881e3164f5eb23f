"""Operators that create or rearrange elements. Each is a copy whose source index depends only on its axes."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import mul

import numpy as np

from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.shapes import (
    NotCompilable,
    affine,
    axes_of,
    axis_of,
    broadcast_index,
    broadcast_shape,
    replaced,
    require,
    require_equal,
)
from pipeline.graph import Dim, Shape, Value, constant
from pipeline.graph.dims import at_most, exact_quotient, maximum, minimum, product
from pipeline.language.builder import Operand, Term, all_of, as_term, call, where


def rearrange(
    g: GraphBuilder, name: str, x: Value, shape: Sequence[Dim], source: Callable[..., Sequence[Operand]]
) -> Value:
    """Add a copy node called `name`, whose result of this `shape` is `Y[index] = x[source(*index)]`."""
    if 0 in shape:
        return full(g, shape, g.constant(0, x.dtype))
    node = Definition(g, name)
    tensor = node.input("X", x)
    return node.result(node.stage("Y", shape, lambda *i: tensor[tuple(source(*i))]))


def generate(
    g: GraphBuilder, name: str, shape: Sequence[Dim], dtype: str, element: Callable[..., Operand]
) -> Value:
    """Add a node called `name` with no inputs, whose result is `Y[index] = element(*index)`."""
    node = Definition(g, name)
    return node.result(node.stage("Y", shape, lambda *i: call(dtype, element(*i))))


def full(g: GraphBuilder, shape: Sequence[Dim], fill: Value) -> Value:
    """Return a tensor of this shape, filled with the value of the one-element tensor `fill`."""
    require(all(at_most(0, dim) for dim in shape), f"the shape {list(shape)} may be negative")
    node = Definition(g, "full")
    read = node.operand("Fill", reshape(g, fill, ()))
    return node.result(node.stage("Y", shape, lambda *i: call(fill.dtype, read(i))))


def arange(g: GraphBuilder, start: Dim | float, stop: Dim | float, step: int | float, dtype: str) -> Value:
    require(step != 0, "its step is 0")
    if isinstance(start, Dim) and isinstance(stop, Dim) and isinstance(step, int):
        count = _count(start, stop, step)
    else:
        require(all(isinstance(end, int | float) for end in (start, stop)), "its step is not an integer")
        count = max(int(np.ceil(np.subtract(np.array(stop), np.array(start)) / step)), 0)
    return generate(g, "arange", (count,), dtype, lambda i: i * step + start)


def _count(start: Dim, stop: Dim, step: int) -> Dim:
    """Return the length of `range(start, stop, step)`."""
    distance = stop - start if step > 0 else start - stop
    return maximum((distance + abs(step) - 1) // abs(step), 0)


def reshape(g: GraphBuilder, x: Value, shape: Sequence[Dim]) -> Value:
    """Reshape `x` as `numpy.reshape` does. One dimension may be -1, and is then inferred."""
    shape, count = tuple(shape), product(x.shape)
    require(shape.count(-1) <= 1, f"the shape {list(shape)} has more than one -1")
    if -1 in shape:
        rest = exact_quotient(count, product(dim for dim in shape if dim != -1))
        if rest is None:
            raise NotCompilable(f"{list(x.shape)} cannot be reshaped to {list(shape)}")
        shape = replaced(shape, shape.index(-1), rest)
    require(all(at_most(0, dim) for dim in shape), f"the shape {list(shape)} may be negative")
    require_equal(count, product(shape), f"the numbers of elements of {list(x.shape)} and {list(shape)}")
    if shape == x.shape:
        return x
    if (data := g.known(x)) is not None and all(isinstance(dim, int) for dim in shape):
        view = data.reshape(Value("", shape, x.dtype).bound_shape)
        return g.dims(view, x.dtype) if x.data is None else constant(x.name, view)
    return rearrange(g, "reshape", x, shape, lambda *i: _reshaped_index(x.shape, shape, i))


def _reshaped_index(old: Shape, new: Shape, index: Sequence[Term]) -> list[Operand]:
    """Map an index in the shape `new` to the same element's index in the shape `old`.

    Each group of axes that the reshape splits or merges is handled separately, so unchanged axes need no
    division.
    """
    old_ends, new_ends = (list(accumulate(shape, mul)) for shape in (old, new))
    result: list[Operand] = [0] * len(old)
    olds, news = ([axis for axis, dim in enumerate(shape) if dim != 1] for shape in (old, new))
    while olds:
        end = next(old_ends[axis] for axis in olds if old_ends[axis] in new_ends)
        last_old, last_new = old_ends.index(end), new_ends.index(end)
        flat = affine(
            (index[axis], product(new[axis + 1 : last_new + 1])) for axis in news if axis <= last_new
        )
        for axis in (axis for axis in olds if axis <= last_old):
            stride = product(old[axis + 1 : last_old + 1])
            quotient = flat if stride == 1 else flat // stride
            result[axis] = quotient if axis == olds[0] else quotient % old[axis]
        olds, news = [axis for axis in olds if axis > last_old], [axis for axis in news if axis > last_new]
    return result


def unsqueeze(g: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    shape = list(x.shape)
    for axis in axes_of(axes, x.rank + len(axes)):
        shape.insert(axis, 1)
    return reshape(g, x, shape)


def squeeze(g: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    dropped = axes_of(axes, x.rank)
    return reshape(g, x, [dim for axis, dim in enumerate(x.shape) if axis not in dropped])


def along(g: GraphBuilder, x: Value, axis: int, rank: int) -> Value:
    """Reshape a vector or a scalar so that it broadcasts along one axis of a tensor of the given rank."""
    count = product(x.shape)
    return reshape(g, x, () if count == 1 else (count, *[1] * (rank - 1 - axis_of(axis, rank))))


def transpose(g: GraphBuilder, x: Value, order: Sequence[int]) -> Value:
    """Permute the axes, so that axis `k` of the result is axis `order[k]` of `x`."""
    order = [axis_of(axis, x.rank) for axis in order]
    require(sorted(order) == list(range(x.rank)), f"{order} is no order of {x.rank} axes")
    if order == sorted(order):
        return x
    shape = [x.shape[axis] for axis in order]
    return rearrange(g, "transpose", x, shape, lambda *i: [i[order.index(axis)] for axis in range(x.rank)])


def expand(g: GraphBuilder, x: Value, shape: Sequence[Dim]) -> Value:
    shape = broadcast_shape(x.shape, shape)
    require(all(at_most(0, dim) for dim in shape), f"the shape {list(shape)} may be negative")
    return x if shape == x.shape else rearrange(g, "expand", x, shape, lambda *i: broadcast_index(x.shape, i))


def tile(g: GraphBuilder, x: Value, repeats: Sequence[Dim]) -> Value:
    require(len(repeats) == x.rank, f"it has {len(repeats)} repeats for {x.rank} axes")

    def source(*index: Term) -> list[Operand]:
        axes = zip(index, x.shape, repeats, strict=True)
        return [i if count == 1 else 0 if dim == 1 else i % dim for i, dim, count in axes]

    return rearrange(g, "tile", x, [dim * count for dim, count in zip(x.shape, repeats, strict=True)], source)


def slice_axes(g: GraphBuilder, x: Value, slices: dict[int, tuple[Dim, Dim, int]]) -> Value:
    """Slice `x` as Python does. `slices` maps an axis to its (start, stop, step)."""
    shape, starts, steps = list(x.shape), [0 * dim for dim in x.shape], [1] * x.rank
    for axis, (start, stop, step) in slices.items():
        require(step != 0, "its step is 0")
        axis = axis_of(axis, x.rank)
        starts[axis], stop = (_clamped(end, shape[axis], step) for end in (start, stop))
        shape[axis], steps[axis] = _count(starts[axis], stop, step), step
    if tuple(shape) == x.shape and set(steps) <= {1}:
        return x

    def source(*index: Term) -> list[Operand]:
        axes = zip(index, shape, starts, steps, strict=True)
        return [affine([] if dim == 1 else [(i, step)], start) for i, dim, start, step in axes]

    return rearrange(g, "slice", x, shape, source)


def _clamped(end: Dim, length: Dim, step: int) -> Dim:
    if at_most(end, -1):
        return maximum(end + length, 0 if step > 0 else -1)
    require(at_most(0, end), f"the end {end} of a slice changes its sign with the sizes")
    return minimum(end, length if step > 0 else length - 1)


def split(g: GraphBuilder, x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    ends = [0, *accumulate(lengths)]
    require_equal(ends[-1], x.shape[axis_of(axis, x.rank)], "the lengths of the parts and of the axis")
    return [slice_axes(g, x, {axis: (ends[k], ends[k + 1], 1)}) for k in range(len(lengths))]


# The most parts that one node joins. The language limits an operator's inputs and its depth.
_MOST_JOINED = 32


def concat(g: GraphBuilder, parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if 0 not in part.shape[axis:][:1]] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if len(parts) > _MOST_JOINED:
        groups = [parts[start : start + _MOST_JOINED] for start in range(0, len(parts), _MOST_JOINED)]
        return concat(g, [concat(g, group, axis) for group in groups], axis)
    first, axis = parts[0], axis_of(axis, parts[0].rank)
    for part in parts:
        require((part.rank, part.dtype) == (first.rank, first.dtype), "its inputs differ in rank or type")
        for a, b in zip(replaced(first.shape, axis), replaced(part.shape, axis), strict=True):
            require_equal(a, b, "the dimensions of its inputs")
    node = Definition(g, "concat")
    tensors = [node.input(f"X{position}", part) for position, part in enumerate(parts)]
    starts = [0, *accumulate(part.shape[axis] for part in parts)]

    def element(*i: Operand) -> Term:
        reads = [
            tensor[replaced(i, axis, affine([(i[axis], 1)], -starts[k]))] for k, tensor in enumerate(tensors)
        ]
        result = reads[-1]
        for k in reversed(range(len(parts) - 1)):
            result = where(as_term(i[axis]) < starts[k + 1], reads[k], result)
        return result

    shape = replaced(first.shape, axis, starts[-1])
    return node.result(node.stage("Y", shape, lambda *i: call(first.dtype, element(*i))))


def stack(g: GraphBuilder, parts: Sequence[Value], axis: int) -> Value:
    return concat(g, [unsqueeze(g, part, [axis]) for part in parts], axis)


def padded_element(
    tensor: Term, shape: Shape, pads: Sequence[tuple[Dim, Dim]], fill: Operand, index: Sequence[Term]
) -> Term:
    """Return the expression for the element at `index` of `tensor` after padding with `fill`.

    `shape` is the unpadded shape, and `pads` has the (before, after) amounts of each axis.
    """
    inside = []
    for i, dim, (before, after) in zip(index, shape, pads, strict=True):
        inside += [] if at_most(before, 0) else [i >= before]
        inside += [] if at_most(after, 0) else [i < dim + before]
    element = tensor[tuple(affine([(i, 1)], -before) for i, (before, _) in zip(index, pads, strict=True))]
    return where(all_of(*inside), element, fill) if inside else element


def pad(g: GraphBuilder, x: Value, pads: Sequence[tuple[Dim, Dim]], fill: Value | str) -> Value:
    """Pad each axis by its (before, after) amounts in `pads`. A negative amount crops.

    `fill` is a scalar, or one of the modes "edge", "reflect" and "wrap".
    """
    shape = [dim + before + after for dim, (before, after) in zip(x.shape, pads, strict=True)]
    require(all(at_most(0, dim) for dim in shape), "it removes more elements than there are")
    if all(ends == (0, 0) for ends in pads):
        return x
    if isinstance(fill, Value):
        if 0 in x.shape:
            return full(g, shape, fill)
        node = Definition(g, "pad")
        tensor, value = node.input("X", x), node.operand("Fill", reshape(g, fill, ()))(())
        return node.result(
            node.stage("Y", shape, lambda *i: call(x.dtype, padded_element(tensor, x.shape, pads, value, i)))
        )
    cuts = {
        axis: (maximum(-pads[axis][0], 0), dim - maximum(-pads[axis][1], 0), 1)
        for axis, dim in enumerate(x.shape)
    }
    x = slice_axes(g, x, cuts)

    def source(i: Term, dim: Dim, before: Dim, after: Dim) -> Operand:
        if at_most(before, 0) and at_most(after, 0):
            return i
        return fold_index(i - maximum(before, 0), dim, fill)

    return rearrange(
        g, "pad", x, shape, lambda *i: [source(i[k], x.shape[k], *pads[k]) for k in range(x.rank)]
    )


def fold_index(i: Term, dim: Dim, mode: str) -> Operand:
    """Map an index that may be out of range into `range(dim)`, by the mode "edge", "reflect" or "wrap"."""
    if dim == 1:
        return 0
    if mode == "wrap":
        return i % dim
    if mode == "reflect":
        i = call("abs", (i + (dim - 1)) % maximum(2 * dim - 2, 1) - (dim - 1))
    return call("min", call("max", i, 0), dim - 1)


def triangle(g: GraphBuilder, x: Value, diagonal: Value | Dim, upper: bool) -> Value:
    """Keep the upper or the lower triangle of each matrix, up to a diagonal, and set the rest to zero."""
    require(x.rank >= 2, "its input is no matrix")
    node = Definition(g, "triangle")
    tensor, offset = node.input("X", x), node.operand("Diagonal", diagonal)

    def element(*i: Term) -> Term:
        kept = i[-1] - i[-2] >= offset(i) if upper else i[-1] - i[-2] <= offset(i)
        return call(x.dtype, where(kept, tensor[i], 0))

    return node.result(node.stage("Y", x.shape, element))
