"""Converters of ONNX's matrix products, convolutions and poolings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipeline.frontends.library import elementwise, products, windows
from pipeline.frontends.library.shapes import NotCompilable, broadcast_shape, fixed, require
from pipeline.frontends.library.windows import Window
from pipeline.frontends.onnx.table import CONVERTERS, Context, converts
from pipeline.graph import Dim, Value
from pipeline.graph.dims import maximum, product

CONVERTERS |= {
    "MatMul": lambda g, a, b: products.matmul(g, a, b),
    "Einsum": lambda g, *operands, equation: products.einsum(g, equation, operands),
    "AveragePool": lambda g, x, count_include_pad=0, **window: windows.average_pool(
        g, x, windows_of(x, **window), count_include_pad
    ),
    "LpPool": lambda g, x, p=2, **window: windows.norm_pool(g, x, windows_of(x, **window), p),
}


@converts("Gemm")
def gemm(
    g: Context,
    a: Value,
    b: Value,
    c: Value | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Value:
    require(b.rank == 2, "its second operand is no matrix")
    y = products.matmul(g, a, b, bool(transA), bool(transB))
    y = y if alpha == 1 else elementwise.apply(g, "mul", y, alpha)
    if c is None or beta == 0:
        return y
    require(broadcast_shape(y.shape, c.shape) == y.shape, "its third input is larger than the product")
    return elementwise.apply(g, "add", y, c if beta == 1 else elementwise.apply(g, "mul", c, beta))


def _halves(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    """Split `total` padding into (before, after). "SAME_UPPER" puts the odd element at the end."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def windows_of(
    x: Value,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    **others: Any,
) -> list[Window]:
    """Return the window along each spatial axis, from the attributes that convolutions and poolings share."""
    require(not others, f"the attribute '{next(iter(others), '')}' is not supported")
    require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""), f"auto_pad is '{auto_pad}'")
    rank = len(kernel_shape)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * rank
    fits = x.rank - 2 == len(strides) == len(dilations) == rank and len(pads) == 2 * rank
    require(fits, f"its window does not have the {x.rank - 2} spatial axes of its input")
    result = []
    for axis, length in enumerate(x.shape[2:]):
        w = Window(
            kernel_shape[axis], strides[axis], dilations[axis], pads[axis], pads[rank + axis], bool(ceil_mode)
        )
        if auto_pad.startswith("SAME"):
            count = (length + w.stride - 1) // w.stride
            before, after = _halves(maximum((count - 1) * w.stride + w.span - length, 0), auto_pad)
            w = replace(w, before=before, after=after, ceil=False)
        result.append(w)
    return result


def windows_of_weights(
    x: Value, weights: Value, kernel_shape: Sequence[int] = (), **window: Any
) -> list[Window]:
    taps = [fixed(dim, "a dimension of the weights") for dim in weights.shape[2:]]
    if not taps or list(kernel_shape or taps) != taps:
        raise NotCompilable(
            f"its weights have the shape {list(weights.shape)}, which does not fit its window"
        )
    return windows_of(x, taps, **window)


@converts("Conv")
def conv(
    g: Context, x: Value, weights: Value, bias: Value | None = None, group: int = 1, **window: Any
) -> Value:
    return windows.conv(g, x, weights, bias, windows_of_weights(x, weights, **window), group)


@converts("ConvTranspose")
def conv_transpose(
    g: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **window: Any,
) -> Value:
    axes = windows_of_weights(x, weights, **window)
    require(len(output_padding) in (0, len(axes)), "its output_padding does not fit its window")
    require(len(output_shape) in (0, len(axes), x.rank), "its output_shape does not fit its window")
    for axis, (w, length) in enumerate(zip(axes, x.shape[2:], strict=True)):
        extra, before, after = output_padding[axis] if output_padding else 0, w.before, w.after
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(axes)] if output_shape else length * w.stride
            total = (length - 1) * w.stride + w.span + extra - wanted
            before = _halves(maximum(total, 0), auto_pad)[0]
            after = total - before if output_shape else maximum(total, 0) - before
        axes[axis] = replace(w, before=before, after=after - extra)
    return windows.transposed_conv(g, x, weights, bias, axes, group)


@converts("MaxPool")
def max_pool(g: Context, x: Value, storage_order: int = 0, **window: Any) -> list[Value]:
    axes = windows_of(x, **window)
    maxima = windows.max_pool(g, x, axes)
    if not g.wants(1):
        return [maxima]
    strides = [product(x.shape[axis + 1 :]) for axis in range(x.rank)]
    if storage_order:
        strides[2:] = [product(x.shape[2:axis]) for axis in range(2, x.rank)]
    return [maxima, windows.max_pool_positions(g, x, maxima, axes, strides)]
