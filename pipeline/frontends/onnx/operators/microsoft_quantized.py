"""Converters of the quantised operators that ONNX Runtime's tools write, in the domain com.microsoft."""

from typing import Any

from pipeline.frontends.library import (
    elementwise,
    movement,
    products,
    quantization,
)
from pipeline.frontends.library.elementwise import add_all, apply
from pipeline.frontends.library.shapes import require
from pipeline.frontends.onnx.operators import quantized
from pipeline.frontends.onnx.table import CONVERTERS, Context, Converter, converts
from pipeline.graph import Value


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(
    g: Context,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """Convert a product with weights that are quantised in blocks.

    `accuracy_level` is ignored, because it permits lower precision but does not require it.
    """
    require(g_idx is None, "its weights are reordered by g_idx")
    require(bits in (2, 4, 8) and block_size > 0, f"it has {bits} bits and blocks of {block_size}")
    blocks = (K + block_size - 1) // block_size
    zero_points = movement.reshape(g, zero_points, (N, -1)) if zero_points else None
    packed = movement.reshape(g, b, (N, blocks, block_size * bits // 8))
    scales = movement.reshape(g, scales, (N, blocks))
    y = quantization.matmul_packed(g, a, packed, bits, K, scales, zero_points or 1 << bits - 1)
    return add_all(g, y, bias)


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    g: Context,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    total = elementwise.cast(g, quantized.matmul_integer(g, a, b, a_zero, b_zero), "float32")
    return add_all(
        g, elementwise.cast(g, apply(g, "mul", total, apply(g, "mul", a_scale, b_scale)), a_scale.dtype), bias
    )


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    g: Context, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    q, scale, zero_point = quantized.dynamic_quantize_linear(g, a)
    return matmul_integer_to_float(g, q, b, scale, b_scale, zero_point, b_zero, bias)


@converts("com.microsoft.QGemm")
def quantized_gemm(
    g: Context,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    zero_points = a_zero, movement.along(g, b_zero, 0 if transB else 1, 2)
    total = add_all(g, products.matmul(g, a, b, bool(transA), bool(transB), zero_points), c)
    factor = elementwise.compute(g, "rescaling", lambda a, b: a * b * alpha, (a_scale, b_scale))
    y = quantization.dequantize(g, total, factor, None)
    return (
        quantization.quantize(g, y, scale, zero_point, zero_point.dtype if zero_point else a.dtype)
        if scale
        else y
    )


def _requantizing(name: str, arity: int) -> Converter:
    """Return a converter that dequantises its operands, applies an operator and quantises the result.

    Its inputs are the data, scale and zero point of each operand, and then the result's scale and zero point.
    """

    def convert(g: Context, *inputs: Any, channels_last: int = 0, **attributes: Any) -> Value:
        require(not channels_last, "channels-last images are not supported")
        padded: list[Any] = [*inputs, None]
        operands = [quantization.dequantize(g, *padded[3 * k : 3 * k + 3]) for k in range(arity)]
        y = g.call(CONVERTERS[name], operands, attributes)[0]
        assert y
        return quantization.quantize(g, y, inputs[3 * arity], padded[3 * arity + 1], inputs[0].dtype)

    return convert


@converts("com.microsoft.QLinearConcat")
def quantized_concat(g: Context, scale: Value, zero_point: Value, *inputs: Any, axis: int) -> Value:
    parts = [quantization.dequantize(g, *inputs[k : k + 3]) for k in range(0, len(inputs), 3)]
    return quantization.quantize(g, movement.concat(g, parts, axis), scale, zero_point, zero_point.dtype)


_ARITIES = {"Add": 2, "Mul": 2, "Sigmoid": 1, "LeakyRelu": 1, "AveragePool": 1, "GlobalAveragePool": 1}
CONVERTERS |= {f"com.microsoft.QLinear{name}": _requantizing(name, arity) for name, arity in _ARITIES.items()}
