"""Converters of ATen's matrix products, convolutions, poolings and normalisations."""

from collections.abc import Sequence
from typing import Any

from pipeline.base.dtypes import is_float
from pipeline.frontends.library import elementwise, movement, norms, products, windows
from pipeline.frontends.library.shapes import fixed, require
from pipeline.frontends.library.windows import Window
from pipeline.frontends.pytorch.table import Call, converts
from pipeline.graph import Dim, Value

Ints = Sequence[int]


@converts("mm bmm")
def _matmul(c: Call, a: Value, b: Value) -> Value:
    return products.matmul(c.g, a, b)


@converts("addmm baddbmm")
def _matmul_and_add(c: Call, bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    def scaled(x: Value, factor: float) -> Value:
        require(is_float(x.dtype) or factor == int(factor), "it scales integers by a fraction")
        return x if factor == 1 else elementwise.apply(c.g, "mul", x, factor)

    y = scaled(products.matmul(c.g, a, b), alpha)
    return y if beta == 0 else elementwise.apply(c.g, "add", y, scaled(bias, beta))


def _windows(count: int, *lists: Sequence[Dim], ceil: bool = False) -> list[Window]:
    """Build a `Window` for each of `count` spatial axes from PyTorch's per-axis lists.

    The lists are the kernel sizes, strides, dilations, and pads before and after. One number stands for every
    axis.
    """
    columns = (list(each) * count if len(each) == 1 else each for each in lists)
    return [
        Window(
            fixed(taps, "a window"), fixed(step, "a stride"), fixed(gap, "a dilation"), before, after, ceil
        )
        for taps, step, gap, before, after in zip(*columns, strict=True)
    ]


@converts("convolution")
def _convolution(
    c: Call, x: Value, weights: Value, bias: Value | None, stride: Ints, pads: Ints, dilation: Ints,
    transposed: bool, extension: Ints, groups: Dim,
) -> Value:  # fmt: skip
    count, groups = x.rank - 2, fixed(groups, "the number of groups")
    after = (
        [pads[k % len(pads)] - extension[k % len(extension)] for k in range(count)] if transposed else pads
    )
    sliding = _windows(count, weights.shape[2:], stride, dilation, pads, after)
    return (windows.transposed_conv if transposed else windows.conv)(c.g, x, weights, bias, sliding, groups)


def _images(c: Call, x: Value) -> tuple[Value, int]:
    """Return a pooling's input with a batch axis, and its number of spatial axes."""
    count = 3 if "3d" in c.node.target._opname else 2
    return movement.unsqueeze(c.g, x, range(count + 2 - x.rank)), count


@converts("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(
    c: Call, x: Value, taps: Ints, stride: Ints, pads: Ints, dilation: Ints, ceil: bool
) -> list[Value]:
    x, count = _images(c, x)
    y = windows.max_pool(c.g, x, _windows(count, taps, stride or taps, dilation, pads, pads, ceil=ceil))
    return [movement.squeeze(c.g, y, range(y.rank - len(c.shape)))]


@converts("avg_pool2d avg_pool3d")
def _average_pool(
    c: Call, x: Value, taps: Ints, stride: Ints, pads: Ints, ceil: bool, count_padding: bool, divisor: Any
) -> Value:
    require(divisor is None, "it overrides its divisor")
    x, count = _images(c, x)
    sliding = _windows(count, taps, stride or taps, [1], pads, pads, ceil=ceil)
    y = windows.average_pool(c.g, x, sliding, count_padding)
    return movement.squeeze(c.g, y, range(y.rank - len(c.shape)))


def _or_filled(c: Call, value: Value | None, length: Dim, fill: float) -> Value:
    return value or movement.full(c.g, (length,), c.scalar(fill))


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    c: Call, x: Value, scale: Value | None, bias: Value | None, mean: Value, variance: Value, momentum: float,
    epsilon: float,
) -> list[Value]:  # fmt: skip
    scale, bias = _or_filled(c, scale, x.shape[1], 1), _or_filled(c, bias, x.shape[1], 0)
    return [norms.batch_norm(c.g, x, scale, bias, mean, variance, epsilon)]


@converts("native_layer_norm")
def _layer_norm(
    c: Call, x: Value, shape: Sequence[Dim], scale: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    return [c.typed(norms.layer_norm(c.g, x, range(-len(shape), 0), epsilon, scale, bias))]


@converts("native_group_norm")
def _group_norm(
    c: Call, x: Value, scale: Value | None, bias: Value | None, batch: Dim, channels: Dim, pixels: Dim,
    groups: int, epsilon: float,
) -> list[Value]:  # fmt: skip
    scale, bias = _or_filled(c, scale, channels, 1), _or_filled(c, bias, channels, 0)
    return [c.typed(norms.group_norm(c.g, x, groups, epsilon, scale, bias))]
