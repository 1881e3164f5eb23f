"""Converters of the ONNX operators that create, reshape, slice, concatenate and index tensors."""

from collections.abc import Sequence
from typing import Any

from pipeline.base.dtypes import DTYPES
from pipeline.frontends.library import elementwise, indexing, movement
from pipeline.frontends.library.shapes import NotCompilable, axis_of, require
from pipeline.frontends.onnx.table import CONVERTERS, Context, Numbers, converts
from pipeline.graph import Dim, Value
from pipeline.graph.dims import at_most, maximum, minimum, product
from pipeline.language.builder import where

CONVERTERS |= {
    "Identity": lambda g, x: x,
    "Shape": lambda g, x, start=0, end=None: g.dims(x.shape[start:end]),
    "Size": lambda g, x: g.dims(product(x.shape)),
    "Expand": lambda g, x, shape: movement.expand(g, x, g.shape(shape)),
    "Tile": lambda g, x, repeats: movement.tile(g, x, g.shape(repeats)),
    "Unsqueeze": lambda g, x, axes: movement.unsqueeze(g, x, g.integers(axes)),
    "Transpose": lambda g, x, perm=None: movement.transpose(g, x, perm or range(x.rank)[::-1]),
    "Concat": lambda g, *parts, axis=1: movement.concat(g, parts, axis),
    "Trilu": lambda g, x, k=0, upper=1: movement.triangle(g, x, k, upper),
    "Gather": lambda g, x, indices, axis=0: indexing.gather(g, x, indices, axis),
    "GatherElements": lambda g, x, indices, axis=0: indexing.gather_elements(g, x, indices, axis),
    "GatherND": lambda g, x, indices, batch_dims=0: indexing.gather_nd(g, x, indices, batch_dims),
}


@converts("Constant")
def constant(
    g: Context,
    value: Any = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
) -> Value:
    if value is not None:
        return g.tensor(value, g.source)
    given = [(value_int, "int64"), (value_ints, "int64"), (value_float, "float32"), (value_floats, "float32")]
    given = [(data, dtype) for data, dtype in given if data is not None]
    require(len(given) == 1, "it must have exactly one value")
    return g.constant(*given[0])


@converts("ConstantOfShape")
def constant_of_shape(g: Context, shape: Value, value: Any = None) -> Value:
    fill = g.constant(0, "float32") if value is None else g.tensor(value, g.source)
    require(fill not in g.packed and fill.dtype in DTYPES, "the type of its value is not supported")
    return movement.full(g, g.shape(shape), fill)


@converts("Range")
def arange(g: Context, start: Value, limit: Value, delta: Value, stash_type: int = 1) -> Value:
    return movement.arange(g, g.scalar(start), g.scalar(limit), g.scalar(delta), start.dtype)


@converts("EyeLike")
def eye_like(g: Context, x: Value, dtype: int = 0, k: int = 0) -> Value:
    require(x.rank == 2, "its input is no matrix")
    return movement.generate(
        g, "eye", x.shape, g.file.dtype(dtype) if dtype else x.dtype, lambda i, j: j - i == k
    )


@converts("Reshape")
def reshape(g: Context, x: Value, shape: Numbers, allowzero: int = 0) -> Value:
    dims = g.shape(shape)
    require(allowzero or 0 not in dims[x.rank :], f"the shape {dims} copies an axis that its input lacks")
    return movement.reshape(
        g, x, [x.shape[k] if dim == 0 and not allowzero else dim for k, dim in enumerate(dims)]
    )


@converts("Flatten")
def flatten(g: Context, x: Value, axis: int = 1) -> Value:
    return movement.reshape(g, x, (product(x.shape[:axis]), product(x.shape[axis:])))


@converts("Squeeze")
def squeeze(g: Context, x: Value, axes: Numbers | None = None) -> Value:
    if axes is not None:
        return movement.squeeze(g, x, g.integers(axes))
    for dim in x.shape:
        require(
            isinstance(dim, int) or at_most(2, dim),
            f"it has no axes, so its rank depends on whether {dim} is 1",
        )
    return movement.reshape(g, x, [dim for dim in x.shape if dim != 1])


@converts("Slice")
def slice_axes(
    g: Context,
    x: Value,
    starts: Numbers,
    ends: Numbers,
    axes: Numbers | None = None,
    steps: Numbers | None = None,
) -> Value:
    first, last = g.shape(starts), g.shape(ends)
    chosen = range(len(first)) if axes is None else g.integers(axes)
    strides = [1] * len(first) if steps is None else g.integers(steps)
    require(
        len(first) == len(last) == len(chosen) == len(strides),
        "its starts, ends, axes and steps differ in number",
    )
    # Unlike Python, ONNX starts a backward slice whose start lies before the axis at the first element.
    first = [
        maximum(start, -x.shape[axis_of(axis, x.rank)]) if step < 0 else start
        for start, axis, step in zip(first, chosen, strides, strict=True)
    ]
    return movement.slice_axes(g, x, dict(zip(chosen, zip(first, last, strides, strict=True), strict=True)))


@converts("Split")
def split(
    g: Context, x: Value, split: Numbers | None = None, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    if split is not None:
        return movement.split(g, x, axis, g.shape(split))
    length, count = x.shape[axis_of(axis, x.rank)], num_outputs or len(g.wanted)
    part = (length + count - 1) // count
    return movement.split(g, x, axis, [minimum(maximum(length - k * part, 0), part) for k in range(count)])


@converts("Pad")
def pad(
    g: Context,
    x: Value,
    pads: Numbers,
    constant_value: Value | None = None,
    axes: Value | None = None,
    mode: str = "constant",
    value: float = 0.0,
) -> Value:
    amounts, chosen = g.shape(pads), range(x.rank) if axes is None else g.integers(axes)
    require(len(amounts) == 2 * len(chosen), f"it has {len(amounts)} pads for {len(chosen)} axes")
    require(mode in ("constant", "edge", "reflect", "wrap"), f"the mode '{mode}' is not supported")
    ends: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for position, axis in enumerate(chosen):
        ends[axis_of(axis, x.rank)] = amounts[position], amounts[position + len(chosen)]
    if constant_value is None or 0 in constant_value.shape:
        constant_value = g.constant(value, x.dtype)
    return movement.pad(g, x, ends, constant_value if mode == "constant" else mode)


def _regrouped(
    g: Context, x: Value, parts: Sequence[Dim], order: Sequence[int], shape: Sequence[Dim]
) -> Value:
    return movement.reshape(g, movement.transpose(g, movement.reshape(g, x, parts), order), shape)


@converts("DepthToSpace")
def depth_to_space(g: Context, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    require(x.rank == 4 and blocksize > 0, "it needs an image and a positive block size")
    (n, c, h, w), b = x.shape, blocksize
    c //= b * b
    if mode == "DCR":
        return _regrouped(g, x, (n, b, b, c, h, w), (0, 3, 4, 1, 5, 2), (n, c, h * b, w * b))
    return _regrouped(g, x, (n, c, b, b, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * b, w * b))


@converts("SpaceToDepth")
def space_to_depth(g: Context, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    require(x.rank == 4 and blocksize > 0, "it needs an image and a positive block size")
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return _regrouped(g, x, (n, c, h // b, b, w // b, b), order, (n, c * b * b, h // b, w // b))


@converts("OneHot")
def one_hot(g: Context, indices: Value, depth: Value, values: Value, axis: int = -1) -> Value:
    off, on = (indexing.gather(g, values, g.constant(position, "int64"), 0) for position in (0, 1))
    return indexing.one_hot(g, elementwise.cast(g, indices, "int64"), g.scalar(g.shape(depth)), axis, off, on)


def _combiner(reduction: str) -> str | None:
    combiners = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "mean"}
    require(reduction in combiners, f"the reduction '{reduction}' is not supported")
    return combiners[reduction]


@converts("Scatter", "ScatterElements")
def scatter_elements(
    g: Context, x: Value, indices: Value, updates: Value, axis: int = 0, reduction: str = "none"
) -> Value:
    return indexing.scatter_elements(g, x, indices, updates, axis, _combiner(reduction))


@converts("ScatterND")
def scatter_nd(g: Context, x: Value, indices: Value, updates: Value, reduction: str = "none") -> Value:
    return indexing.scatter_nd(g, x, indices, updates, _combiner(reduction))


@converts("TensorScatter")
def tensor_scatter(
    g: Context, cache: Value, update: Value, starts: Value | None = None, axis: int = -2, mode: str = "linear"
) -> Value:
    starts = movement.along(g, starts, 0, cache.rank) if starts else g.constant(0, "int64")
    return indexing.overwrite(g, cache, update, axis, starts, wrap=mode == "circular")


@converts("ReverseSequence")
def reverse_sequence(g: Context, x: Value, lengths: Value, batch_axis: int = 1, time_axis: int = 0) -> Value:
    times = movement.arange(g, 0, x.shape[axis_of(time_axis, x.rank)], 1, "int64")
    operands = movement.along(g, times, time_axis, x.rank), movement.along(g, lengths, batch_axis, x.rank)
    sources = elementwise.compute(g, "reversed_times", lambda t, n: where(t < n, n - 1 - t, t), operands)
    return indexing.gather_elements(g, x, movement.expand(g, sources, x.shape), time_axis)


@converts("NonZero")
def non_zero(g: Context, x: Value) -> Value:
    """Convert `NonZero` of a constant, which is how older exporters write a range."""
    data = g.evaluated(x)
    if data is None or data.dtype == object or x.rank == 0:
        raise NotCompilable("its shape depends on data")
    return g.constant(data.nonzero(), "int64")
