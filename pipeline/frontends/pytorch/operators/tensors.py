"""Converters of the ATen operators that create tensors or rearrange elements. Strides are ignored."""

from collections.abc import Sequence
from typing import Any

from pipeline.base.dtypes import is_float
from pipeline.frontends.library import movement
from pipeline.frontends.library.shapes import axis_of, fixed, require
from pipeline.frontends.pytorch.table import Call, converts
from pipeline.graph import Dim, Value

_END = 1 << 62  # is beyond any axis


@converts("alias clone detach lift_fresh_copy")
def _same(c: Call, x: Value, *_: Any) -> Value:
    return x


@converts("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims")
def _reshape(c: Call, x: Value, *_: Any) -> Value:
    return movement.reshape(c.g, x, c.shape)


@converts("permute")
def _permute(c: Call, x: Value, order: Sequence[int]) -> Value:
    return movement.transpose(c.g, x, order)


@converts("t transpose.int")
def _transpose(c: Call, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return movement.transpose(c.g, x, order)


@converts("expand")
def _expand(c: Call, x: Value, *_: Any) -> Value:
    return movement.expand(c.g, x, c.shape)


@converts("repeat")
def _repeat(c: Call, x: Value, repeats: Sequence[Dim]) -> Value:
    return movement.tile(c.g, movement.unsqueeze(c.g, x, range(len(repeats) - x.rank)), repeats)


@converts("slice.Tensor")
def _slice(c: Call, x: Value, axis: int, start: Dim | None, stop: Dim | None, step: Dim) -> Value:
    step = fixed(step, "its step")
    return movement.slice_axes(c.g, x, {axis: (start or 0, _END if stop is None else stop, step)})


@converts("select.int")
def _select(c: Call, x: Value, axis: int, position: Dim) -> Value:
    stop = _END if position == -1 else position + 1
    return movement.reshape(c.g, _slice(c, x, axis, position, stop, 1), c.shape)


@converts("split_with_sizes")
def _split(c: Call, x: Value, lengths: Sequence[Dim], axis: int) -> list[Value]:
    return movement.split(c.g, x, axis, lengths)


@converts("flip")
def _flip(c: Call, x: Value, axes: Sequence[int]) -> Value:
    return movement.slice_axes(c.g, x, dict.fromkeys(axes, (-1, -_END, -1))) if x.rank else x


@converts("cat")
def _concat(c: Call, parts: Sequence[Value], axis: int) -> Value:
    parts = [c.typed(part) for part in parts if part.shape != (0,)]  # An empty vector goes with any rank.
    return movement.concat(c.g, parts, axis_of(axis, len(c.shape)))


def _pads(x: Value, ends: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    """Convert PyTorch's flat list of pads, which starts at the last axis, to (before, after) per axis."""
    pairs = list(zip(ends[::2], ends[1::2], strict=True))
    return [*[(0, 0)] * (x.rank - len(pairs)), *reversed(pairs)]


@converts("constant_pad_nd")
def _pad(c: Call, x: Value, ends: Sequence[Dim], fill: float) -> Value:
    return movement.pad(c.g, x, _pads(x, ends), c.scalar(fill))


@converts("tril triu")
def _triangle(c: Call, x: Value, diagonal: Dim) -> Value:
    return movement.triangle(c.g, x, diagonal, upper=c.node.target._opname == "triu")


@converts("full full_like")
def _full(c: Call, like: Any, fill: Dim | float, *_: Any) -> Value:
    return movement.full(c.g, c.shape, c.scalar(fill))


@converts("scalar_tensor")
def _scalar(c: Call, number: Dim | float, *_: Any) -> Value:
    return c.scalar(number)


@converts("empty.memory_format empty_permuted empty_like")
def _empty(c: Call, *_: Any) -> Value:
    return _full(c, None, 0)


@converts("arange.start_step")
def _arange(c: Call, start: Dim | float, stop: Any, step: Dim | float, *_: Any) -> Value:
    if not is_float(c.dtype):
        require(not any(isinstance(each, float) for each in (start, step)), "it counts in fractions")
    return movement.generate(c.g, "arange", c.shape, c.dtype, lambda i: i * step + start)
