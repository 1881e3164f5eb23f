"""Converters of ATen's reductions, cumulative sums and softmax.

PyTorch accepts the axes 0 and -1 even for a tensor of rank 0.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pipeline.base.dtypes import BOOL, computed_in
from pipeline.frontends.library import elementwise, movement, norms, reductions
from pipeline.frontends.library.shapes import axes_of, require
from pipeline.frontends.pytorch.table import Call, converts
from pipeline.graph import Value
from pipeline.graph.dims import maximum, product

Axes = Sequence[int] | int | None


def _ranked(c: Call, x: Value) -> Value:
    return x if x.rank else movement.reshape(c.g, x, (1,))


def _axes(x: Value, axes: Axes) -> tuple[int, ...]:
    """Normalise the `dim` argument of a PyTorch reduction. None or an empty list means all axes."""
    return axes_of([axes] if isinstance(axes, int) else axes or None, x.rank)


def _reduce(c: Call, kind: str, x: Value, axes: Axes) -> Value:
    x = _ranked(c, x)
    return movement.reshape(c.g, reductions.reduce(c.g, kind, x, _axes(x, axes)), c.shape)


def _of_kind(kind: str, takes_axes: bool) -> Callable[..., Value]:
    return lambda c, x, *rest: _reduce(c, kind, c.typed(x), rest[0] if takes_axes else None)


for _kind, _over_axes in {
    "sum": "sum.dim_IntList", "mean": "mean.dim", "prod": "prod.dim_int", "max": "amax", "min": "amin",
}.items():  # fmt: skip
    converts(_over_axes)(_of_kind(_kind, takes_axes=True))
    converts(_kind)(_of_kind(_kind, takes_axes=False))


@converts("any any.dim any.dims")
def _any(c: Call, x: Value, axes: Axes = None, keep: bool = False) -> Any:
    x = c.typed(x, BOOL)
    if axes is not None and not isinstance(axes, int) and not axes:
        return c.typed(x)
    return c.typed(_reduce(c, "max", c.typed(x, "uint8"), axes))


@converts("argmax argmin")
def _position(c: Call, x: Value, axis: int | None, keep: bool) -> Value:
    x = movement.reshape(c.g, x, [-1]) if axis is None else _ranked(c, x)
    kind = c.node.target._opname.removeprefix("arg")
    return movement.reshape(c.g, reductions.arg_extreme(c.g, kind, x, axis or 0), c.shape)


@converts("max.dim min.dim")
def _extreme_and_position(c: Call, x: Value, axis: int, keep: bool) -> tuple[Value, Value]:
    return _reduce(c, c.node.target._opname, x, axis), _position(c, x, axis, keep)


@converts("var_mean.correction")
def _variance_and_mean(c: Call, x: Value, axes: Axes, correction: Any, keep: bool) -> list[Value]:
    require(correction is None or correction == int(correction), "its correction is a fraction")
    x = c.typed(_ranked(c, x), computed_in(x.dtype))
    mean = reductions.reduce(c.g, "mean", x, axes := _axes(x, axes), keep=True)
    squares = _reduce(c, "sum_square", elementwise.apply(c.g, "sub", x, mean), axes)
    count = product(x.shape[axis] for axis in axes) - (1 if correction is None else int(correction))
    variance = elementwise.apply(c.g, "div", squares, maximum(count, 0))
    return [c.typed(variance), c.typed(movement.reshape(c.g, mean, c.shape))]


@converts("var.correction")
def _variance(c: Call, *arguments: Any) -> Value:
    return _variance_and_mean(c, *arguments)[0]


@converts("cumsum cumprod")
def _running(c: Call, x: Value, axis: int, dtype: Any) -> Any:
    combiner = c.node.target._opname.removeprefix("cum")
    return reductions.running(c.g, combiner, c.typed(x), axis) if x.rank else c.typed(x)


@converts("_softmax _log_softmax")
def _softmax(c: Call, x: Value, axis: int, to_float: bool) -> Value:
    log = c.node.target._opname == "_log_softmax"
    return movement.reshape(c.g, norms.softmax(c.g, _ranked(c, c.typed(x)), [axis], log), c.shape)
