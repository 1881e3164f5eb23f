"""Converters of ONNX's operators on quantised tensors."""

from typing import Any

from pipeline.base.dtypes import DTYPES
from pipeline.frontends.library import elementwise, movement, products, quantization, windows
from pipeline.frontends.library.shapes import require
from pipeline.frontends.onnx.files import PACKED
from pipeline.frontends.onnx.operators.layers import windows_of_weights
from pipeline.frontends.onnx.table import Context, converts
from pipeline.graph import Value
from pipeline.graph.dims import product
from pipeline.language.builder import call


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    g: Context,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Value:
    dtype = g.packed.get(zero_point, zero_point.dtype) if zero_point else g.file.dtype(output_dtype or 2)
    if precision:
        x, scale = (elementwise.cast(g, value, g.file.dtype(precision)) for value in (x, scale))
    if dtype not in PACKED:
        require(dtype in DTYPES and "int" in dtype, f"the type {dtype} is not supported")
        return quantization.quantize(g, x, scale, zero_point, dtype, axis, block_size)
    bits, signed = PACKED[dtype]
    low = -(1 << bits - 1) if signed else 0
    limits, byte = (low, low + (1 << bits) - 1), "int8" if signed else "uint8"
    result = quantization.quantize(g, x, scale, zero_point, byte, axis, block_size, limits)
    g.packed[result] = dtype
    return result


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    g: Context,
    q: Value,
    scale: Value,
    zero_point: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = g.file.dtype(output_dtype) if output_dtype else scale.dtype
    return quantization.dequantize(g, q, scale, zero_point, axis, block_size, dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(g: Context, x: Value) -> tuple[Value, Value, Value]:
    scale, zero_point = quantization.parameters_for(g, x)
    return quantization.quantize(g, x, scale, zero_point, "uint8"), scale, zero_point


def _per_row(g: Context, value: Value) -> Value:
    """Reshape the scales or zero points of a product's left operand so that they broadcast.

    A vector of scales or zero points for a left operand has an element for each row.
    """
    return movement.along(g, value, 0, 2) if value.rank == 1 else value


@converts("MatMulInteger")
def matmul_integer(
    g: Context, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return products.matmul(g, a, b, zero_points=(a_zero and _per_row(g, a_zero), b_zero))


@converts("ConvInteger")
def conv_integer(
    g: Context,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    group: int = 1,
    **window: Any,
) -> Value:
    require(x_zero is None or product(x_zero.shape) == 1, "its input has more than one zero point")
    zero_points = x_zero and movement.reshape(g, x_zero, ()), w_zero and movement.along(g, w_zero, 0, w.rank)
    return windows.conv(g, x, w, None, windows_of_weights(x, w, **window), group, zero_points)


def _requantized(
    g: Context, total: Value, a_scale: Value, b_scale: Value, scale: Value, zero_point: Value
) -> Value:
    """Requantise an integer sum from the scale `a_scale * b_scale` to `scale` and `zero_point`."""
    factor = elementwise.compute(
        g, "rescaling", lambda a, b, y: a * b / y, (a_scale, b_scale, scale), "float32"
    )
    steps = elementwise.compute(g, "rescale", lambda x, f: call("float32", x) * f, (total, factor), "float32")
    return quantization.quantize(g, steps, g.constant(1, "float32"), zero_point, zero_point.dtype, -2)


@converts("QLinearMatMul")
def qlinear_matmul(
    g: Context,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    total = matmul_integer(g, a, b, a_zero, b_zero)
    return _requantized(g, total, _per_row(g, a_scale), b_scale, _per_row(g, scale), zero_point)


@converts("QLinearConv")
def qlinear_conv(
    g: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    total = conv_integer(g, x, w, x_zero, w_zero, **attributes)
    if bias:
        total = elementwise.apply(g, "add", total, movement.along(g, bias, 1, x.rank))
    return _requantized(g, total, x_scale, movement.along(g, w_scale, 1, x.rank), scale, zero_point)
