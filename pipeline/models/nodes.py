"""Converts a layer's main ONNX node (a convolution, a product, a pooling and so on) to a `Layer`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from pipeline.models.graph import Graph, Node, UncoveredError, shortest_decimal
from pipeline.models.layers import Conv, Layer, LayerNorm, MatMul, Pool, Softmax, WindowAxis
from pipeline.models.layers.text import Shape
from pipeline.models.layers.window import MAX_RANK


@dataclass(frozen=True)
class Match:
    """A layer found in an ONNX graph, and the nodes that it covers. The last node gives its output."""

    layer: Layer
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]  # the ONNX tensors that correspond to the layer's arguments

    @property
    def output(self) -> str:
        return self.nodes[-1].output

    def extended(self, layer: Layer, *nodes: Node, operand: str = "") -> "Match":
        return Match(layer, self.nodes + nodes, (*self.inputs, operand) if operand else self.inputs)


def _match(layer: Layer, node: Node) -> Match:
    return Match(layer, (node,), tuple(filter(None, node.inputs))[: len(layer.shapes) - 1])


def _explicit_window(node: Node, sizes: Shape, kernel: Shape) -> list[WindowAxis]:
    """Return the window with the padding of the `pads` attribute, before `auto_pad` is applied."""
    rank, get = len(sizes), node.attributes.get
    if not 0 < rank <= MAX_RANK:
        raise UncoveredError(f"it has {rank} spatial axes")
    pads = get("pads", [0] * 2 * rank) if get("auto_pad", "NOTSET") in ("NOTSET", "") else [0] * 2 * rank
    strides, dilations = get("strides", [1] * rank), get("dilations", [1] * rank)
    axes = zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [WindowAxis(*values) for values in axes]


def _split_padding(axis: WindowAxis, total: int, node: Node) -> WindowAxis:
    """Return the axis with `total` padding divided between its two ends, as ONNX's `auto_pad` does.

    An odd element goes at the end for SAME_UPPER, and otherwise at the start.
    """
    before = total // 2 if node.attributes.get("auto_pad") == "SAME_UPPER" else total - total // 2
    return replace(axis, before=max(before, 0), after=total - max(before, 0))


def _is_same(node: Node) -> bool:
    return node.attributes.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _window(node: Node, sizes: Shape, kernel: Shape) -> tuple[WindowAxis, ...]:
    window = _explicit_window(node, sizes, kernel)
    if _is_same(node):
        window = [
            _split_padding(s, max((s.size - 1) // s.stride * s.stride + s.span - s.size, 0), node)
            for s in window
        ]
    return tuple(window)


def _conv(graph: Graph, node: Node) -> Match:
    (batch, channels, *sizes), (filters, per_group, *kernel) = map(graph.shape, node.inputs[:2])
    groups = node.attributes.get("group", 1)
    if per_group * groups != channels or filters % groups:
        raise UncoveredError("its weights do not fit its channels")
    window = _window(node, tuple(sizes), tuple(kernel))
    return _match(Conv(batch, channels, filters, window, groups, bias=bool(node.input(2))), node)


def _conv_transpose(graph: Graph, node: Node) -> Match:
    (batch, channels, *sizes), (_, per_group, *kernel) = map(graph.shape, node.inputs[:2])
    get, window = node.attributes.get, []
    lengths = get("output_shape", [])[-len(sizes) :]
    for number, axis in enumerate(_explicit_window(node, tuple(sizes), tuple(kernel))):
        extra = get("output_padding", [0] * len(sizes))[number]
        uncropped = (axis.size - 1) * axis.stride + axis.span + extra
        if lengths:
            axis = _split_padding(axis, uncropped - lengths[number], node)
        elif _is_same(node):
            axis = _split_padding(axis, max(uncropped - axis.size * axis.stride, 0), node)
        window.append(replace(axis, after=axis.after - extra))
    groups, bias = get("group", 1), bool(node.input(2))
    layer = Conv(batch, channels, per_group * groups, tuple(window), groups, transposed=True, bias=bias)
    return _match(layer, node)


def _pool(average: bool, graph: Graph, node: Node) -> Match:
    if not graph.has_single_output([node]):
        raise UncoveredError("its indices are used")
    batch, channels, *sizes = graph.shape(node.inputs[0])
    get = node.attributes.get
    window = _window(node, tuple(sizes), tuple(get("kernel_shape", sizes)))
    layer = Pool(batch, channels, window, average, bool(get("ceil_mode")), bool(get("count_include_pad")))
    return _match(layer, node)


def reduced_axes(graph: Graph, node: Node) -> list[int]:
    """Return the axes of a ReduceMean, sorted and non-negative."""
    rank = len(graph.shape(node.inputs[0]))
    axes = graph.value(node.input(1)) if node.input(1) else node.attributes.get("axes", range(rank))
    return sorted(int(axis) % rank for axis in (() if axes is None else axes))


def _mean(graph: Graph, node: Node) -> Match | None:
    """Match a ReduceMean over the spatial axes, which is how newer exporters write global average pooling."""
    rank = len(graph.shape(node.inputs[0]))
    return _pool(True, graph, node) if rank > 3 and reduced_axes(graph, node) == [*range(2, rank)] else None


def bias_axes(shape: Shape) -> str:
    rows, columns = (1, 1, *shape)[-2:]
    return ("i" if rows > 1 else "") + ("j" if columns > 1 else "")


def _gemm(graph: Graph, node: Node) -> Match:
    if any(len(graph.shape(name)) != 2 for name in (*node.inputs[:2], node.output)):
        raise UncoveredError("its operands are not matrices")
    get = node.attributes.get
    trans_a, trans_b, alpha, beta = get("transA"), get("transB"), get("alpha", 1.0), get("beta", 1.0)
    (m, n), k = graph.shape(node.output), graph.shape(node.inputs[0])[0 if trans_a else 1]
    layer = MatMul(m, n, k, trans_a=bool(trans_a), trans_b=bool(trans_b), alpha=shortest_decimal(alpha))
    if node.input(2) and beta:
        layer = replace(layer, beta=shortest_decimal(beta), bias=bias_axes(graph.shape(node.inputs[2])))
    return _match(layer, node)


def _matmul(graph: Graph, node: Node) -> Match:
    """Convert an ONNX MatMul node to a layer with as few batch axes as possible.

    Adjacent batch axes that broadcast alike are merged, and a last one that B lacks joins A's rows.
    """
    a, b = map(graph.shape, node.inputs)
    *a_batch, m, k = a if len(a) > 1 else (1, *a)
    *b_batch, _, n = b if len(b) > 1 else (*b, 1)
    rank = max(len(a_batch), len(b_batch))
    merged: list[tuple[int, int]] = []
    for left, right in zip(*([1] * (rank - len(batch)) + batch for batch in (a_batch, b_batch)), strict=True):
        if merged and (left > 1, right > 1) == (merged[-1][0] > 1, merged[-1][1] > 1):
            merged[-1] = merged[-1][0] * left, merged[-1][1] * right
        elif (left, right) != (1, 1):
            merged.append((left, right))
    if merged and merged[-1][1] == 1:
        m *= merged.pop()[0]
    return _match(MatMul(m, n, k, tuple(pair[0] for pair in merged), tuple(pair[1] for pair in merged)), node)


def _softmax(graph: Graph, node: Node) -> Match:
    shape, flattens = graph.shape(node.inputs[0]), graph.opset < 13
    axis = node.attributes.get("axis", 1 if flattens else -1) % len(shape)
    end = len(shape) if flattens else axis + 1
    return _match(Softmax(math.prod(shape[:axis]), math.prod(shape[axis:end]), math.prod(shape[end:])), node)


def _layer_norm(graph: Graph, node: Node) -> Match:
    shape = graph.shape(node.inputs[0])
    axis = node.attributes.get("axis", -1) % len(shape)
    if not graph.has_single_output([node]):
        raise UncoveredError("its mean or its deviation is used")
    if not all(is_row(graph.shape(name), shape[axis:]) for name in node.inputs[1:] if name):
        raise UncoveredError("its scale or its bias is broadcast")
    eps = shortest_decimal(node.attributes.get("epsilon", 1e-5))
    layer = LayerNorm(math.prod(shape[:axis]), math.prod(shape[axis:]), eps, beta=bool(node.input(2)))
    return _match(layer, node)


def is_row(shape: Shape, row: Shape) -> bool:
    """Whether the shape equals `row`, ignoring leading dimensions of size 1."""
    rank = max(len(shape), len(row))
    return (1,) * (rank - len(shape)) + shape == (1,) * (rank - len(row)) + row


READERS: dict[str, Callable[[Graph, Node], Match | None]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "MaxPool": partial(_pool, False),
    "AveragePool": partial(_pool, True),
    "GlobalMaxPool": partial(_pool, False),
    "GlobalAveragePool": partial(_pool, True),
    "ReduceMean": _mean,
    "Softmax": _softmax,
    "LayerNormalization": _layer_norm,
}
