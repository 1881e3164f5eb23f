"""Conversions between real numbers and the integers that stand for them: `real = (q - zero_point) * scale`.

A scale or a zero point is a scalar, a vector along `axis`, or, with `block`, a tensor that has one element
for each block of that many elements along `axis`.
"""

from collections.abc import Sequence
from functools import partial

from pipeline.base.dtypes import integer_range, is_float
from pipeline.frontends.library import elementwise, movement, reductions
from pipeline.frontends.library.builder import Definition, GraphBuilder, Reader
from pipeline.frontends.library.shapes import affine, axis_of, broadcast_shape, replaced, require
from pipeline.graph import Value
from pipeline.graph.dims import product
from pipeline.language.builder import Term, call, where


def _parameter(
    g: GraphBuilder, node: Definition, name: str, value: Value, x: Value, axis: int, block: int
) -> Reader:
    if not block or product(value.shape) == 1:
        value = movement.along(g, value, axis, x.rank)
        require(broadcast_shape(value.shape, x.shape) == x.shape, "its scales do not fit its input")
        return node.operand(name, value)
    axis = axis_of(axis, x.rank)
    expected = replaced(x.shape, axis, (x.shape[axis] + block - 1) // block)
    require(value.shape == expected, f"its scales have the shape {list(value.shape)}, not {list(expected)}")
    tensor = node.input(name, value)
    return lambda index: tensor[replaced(index, axis, affine([(index[axis], 1)]) // block)]


def _is_zero(value: Value) -> bool:
    return value.data is not None and not value.data.any()


def dequantize(
    g: GraphBuilder,
    q: Value,
    scale: Value,
    zero_point: Value | None,
    axis: int = 1,
    block: int = 0,
    dtype: str | None = None,
) -> Value:
    require(not is_float(q.dtype), f"it dequantises {q.dtype}")
    node = Definition(g, "dequantize")
    tensor, scales = node.input("Q", q), _parameter(g, node, "Scale", scale, q, axis, block)
    zeros = (
        None
        if not zero_point or _is_zero(zero_point)
        else _parameter(g, node, "Zero", zero_point, q, axis, block)
    )

    def element(*i: Term) -> Term:
        centered = call("int32", tensor[i]) - call("int32", zeros(i)) if zeros else tensor[i]
        return call(dtype or scale.dtype, call("float32", centered) * scales(i))

    return node.result(node.stage("Y", q.shape, element))


def quantize(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    dtype: str,
    axis: int = 1,
    block: int = 0,
    limits: tuple[int, int] | None = None,
) -> Value:
    """Return `round(x / scale) + zero_point`, clamped to `limits` or to the range of `dtype`.

    Ties round to even.
    """
    node, (low, high) = Definition(g, "quantize"), limits or integer_range(dtype)
    tensor, scales = node.input("X", x), _parameter(g, node, "Scale", scale, x, axis, block)
    zeros = (
        None
        if not zero_point or _is_zero(zero_point)
        else _parameter(g, node, "Zero", zero_point, x, axis, block)
    )

    def element(*i: Term) -> Term:
        steps = call("round", (tensor[i] if is_float(x.dtype) else call("float32", tensor[i])) / scales(i))
        steps = steps + call("float32", zeros(i)) if zeros else steps
        return call(dtype, call("min", call("max", steps, low), high))

    return node.result(node.stage("Y", x.shape, element))


def parameters_for(g: GraphBuilder, x: Value) -> tuple[Value, Value]:
    """Compute the scale and zero point that quantise `x` to `uint8`, from its range widened to include 0."""
    low, high = (reductions.reduce(g, kind, x, None) for kind in ("min", "max"))

    def step(low: Term, high: Term) -> Term:
        width = call("max", high, 0) - call("min", low, 0)
        return where(width == 0, 1, width / 255)

    scale = elementwise.compute(g, "quantization_scale", step, (low, high))
    zero_point = elementwise.compute(
        g, "zero_point", lambda low, scale: call("round", -call("min", low, 0) / scale), (low, scale), "uint8"
    )
    return scale, zero_point


def unpack(g: GraphBuilder, packed: Value, shape: Sequence[int], bits: int, signed: bool = False) -> Value:
    """Unpack bytes that each hold several narrow integers, lowest bits first, into 8-bit integers.

    Each row of `packed` holds one row of the result, and may end in unused bits.
    """
    node, half = Definition(g, "unpack"), 1 << bits - 1
    tensor = node.input("Packed", packed)

    def element(*i: Term) -> Term:
        field = _field(tensor, i, bits)
        return call("int8", field ^ half) - half if signed else field

    return packed if bits == 8 else node.result(node.stage("Y", shape, element))


def _field(packed: Term, index: Sequence[Term], bits: int) -> Term:
    if bits == 8:
        return packed[tuple(index)]
    per_byte, last = 8 // bits, index[-1]
    return (packed[*index[:-1], last // per_byte] >> last % per_byte * bits) & (1 << bits) - 1


def matmul_packed(
    g: GraphBuilder, a: Value, packed: Value, bits: int, depth: int, scales: Value, zero_points: Value | int
) -> Value:
    """Multiply by the transpose of a matrix of narrow unsigned integers that are scaled in blocks.

    `packed` is `[columns, blocks, bytes]`, and the scales and zero points are `[columns, blocks]`. Zero
    points in `uint8` are packed as the weights are. As one operator, this keeps the weights narrow.
    """
    require(
        a.shape[-1:] == (depth,), f"its input has the shape {list(a.shape)}, but its weights {depth} rows"
    )
    (columns, blocks, width), node = packed.shape, Definition(g, "matmul_packed")
    block = width * 8 // bits
    left, right, scale = node.input("A", a), node.input("B", packed), node.input("Scale", scales)
    if isinstance(zero_points, Value) and zero_points.dtype == "uint8":
        zero: Reader = partial(_field, node.input("Zero", zero_points), bits=bits)
    else:
        zero = node.operand("Zero", zero_points)

    def element(*i: Term) -> Term:
        def term(b: Term, k: Term) -> Term:
            weight = call("float32", _field(right, (i[-1], b, k), bits)) - zero((i[-1], b))
            return left[*i[:-1], b * block + k] * (weight * scale[i[-1], b])

        inside = None if blocks * block == depth else lambda b, k: b * block + k < depth
        return call(a.dtype, node.reduce("sum", (blocks, block), term, inside))

    return node.result(node.stage("Y", (*a.shape[:-1], columns), element))
