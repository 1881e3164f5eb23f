"""Builds the ONNX graphs to benchmark: each way to write an operator that may be ONNX Runtime's fastest."""

from functools import partial

import numpy as np
from onnx import TensorProto

from pipeline.bench.calls import DecoderPart, Einsum, Image, Plain, Sparse
from pipeline.bench.peers import Problem
from pipeline.bench.peers.onnx_decoders import decoder_writers
from pipeline.bench.peers.onnx_nodes import CONTRIB, Nodes, Writer
from pipeline.models.layers import Activation, Conv, LayerNorm, MatMul, Pool, Softmax

_ACTIVATIONS: dict[str, tuple[str, tuple[str, ...]]] = {
    "relu": ("Relu", ()),
    "gelu": ("Gelu", ()),
    "sigmoid": ("Sigmoid", ()),
    "tanh": ("Tanh", ()),
    "hard_swish": ("HardSwish", ()),
    "hard_sigmoid": ("HardSigmoid", ("alpha", "beta")),
    "leaky_relu": ("LeakyRelu", ("alpha",)),
    "elu": ("Elu", ("alpha",)),
}


def writers(problem: Problem) -> dict[str, Writer]:
    match call := problem.call:
        case Conv():
            scaled = {"Conv, BatchNormalization": partial(_conv_then_scale, call)} if call.scale else {}
            return {"Conv": partial(_conv, call), **scaled}
        case MatMul():
            return _products(call, problem)
        case DecoderPart():
            return decoder_writers(call, problem.inputs)
        case Pool():
            return {"Pool": partial(_pool, call)}
        case Einsum():
            product = {"MatMul": partial(_transposed_product, call)} if call.matmul_orders() else {}
            return {**product, "Einsum": lambda add, a, b: add("Einsum", a, b, equation=str(call))}
        case Softmax():
            return {"Softmax": lambda add, x: add("Softmax", x, axis=1)}
        case LayerNorm():
            return {"LayerNormalization": partial(_layer_norm, call)}
        case Plain("attention"):
            fused = {"num_heads": 1, "domain": CONTRIB}
            return {
                "MultiHeadAttention": lambda add, *qkv: add("MultiHeadAttention", *qkv, **fused),
                "MatMul, Softmax": partial(_attention, problem.inputs[0].shape[-1] ** -0.5),
            }
        case Plain("norm"):
            return {"ReduceL2": lambda add, x: add("ReduceL2", x, keepdims=0), "MatMul": _norm_by_product}
        case Plain("argmax"):
            return {"ArgMax": lambda add, x: add("ArgMax", x, axis=1, keepdims=0)}
        case Plain("cumsum"):
            return {"CumSum": lambda add, x: add("CumSum", x, add.constant(1, np.int64))}
        case Plain("histogram"):
            ones = np.ones(problem.inputs[0].shape, np.int64)
            return {"ScatterND": lambda add, x: _scatter_add(problem, add, add.constant(ones, np.int64), x)}
        case Plain("scatter_add"):
            return {"ScatterND": partial(_scatter_add, problem)}
        case Plain("matrix_chain"):
            return {
                "MatMul, from the left": lambda add, a, b, c: add("MatMul", add("MatMul", a, b), c),
                "MatMul, from the right": lambda add, a, b, c: add("MatMul", a, add("MatMul", b, c)),
            }
        case Image("resize_bilinear"):
            shape = problem.expected.shape
            return {
                "Resize": lambda add, x: add(
                    "Resize", x, "", "", add.constant(shape, np.int64), mode="linear"
                )
            }
        case Image("grid_sample"):
            return {"GridSample": lambda add, x, grid: add("GridSample", x, grid)}
        case Sparse() | Image():
            return {}
        case Plain(name):
            kind = {"add": "Add", "embedding": "Gather", "transpose": "Transpose"}[name]
            return {kind: lambda add, *inputs: add(kind, *inputs)}


def _scatter_add(problem: Problem, add: Nodes, terms: str, ids: str) -> str:
    zeros = add.constant(np.zeros_like(problem.expected), problem.expected.dtype)
    return add(
        "ScatterND", zeros, add.reshape(add("Cast", ids, to=TensorProto.INT64), -1, 1), terms, reduction="add"
    )


def _activate(add: Nodes, z: str, activation: Activation | None) -> str:
    match activation:
        case None:
            return z
        case Activation("clip", bounds):
            return add("Clip", z, *map(add.constant, bounds))
        case Activation("silu"):
            return add("Mul", z, add("Sigmoid", z))
        case Activation("gelu_tanh"):
            return add("FastGelu", z, domain=CONTRIB)
    kind, keys = _ACTIVATIONS[activation.name]
    return add(kind, z, **dict(zip(keys, activation.arguments, strict=True)))


def _window(layer: Conv | Pool) -> dict[str, list[int]]:
    window = layer.window
    return {
        "kernel_shape": [axis.kernel for axis in window],
        "strides": [axis.stride for axis in window],
        "dilations": [axis.dilation for axis in window],
        "pads": [axis.before for axis in window] + [max(axis.after, 0) for axis in window],
    }


def _convolve(layer: Conv, add: Nodes, *inputs: str) -> str:
    if not layer.transposed:
        return add("Conv", *inputs, group=layer.groups, **_window(layer))
    extra = [max(-axis.after, 0) for axis in layer.window]
    return add("ConvTranspose", *inputs, group=layer.groups, output_padding=extra, **_window(layer))


def _conv(layer: Conv, add: Nodes, x: str, weight: str, *rest: str) -> str:
    if layer.scale:
        weight = add("Mul", weight, add.reshape(rest[0], -1, *[1] * (len(layer.window) + 1)))
    bias = rest[1:] if layer.scale else rest
    return _activate(add, _convolve(layer, add, x, weight, *bias), layer.activation)


def _conv_then_scale(layer: Conv, add: Nodes, x: str, weight: str, scale: str, shift: str) -> str:
    mean, variance = add.constant(np.zeros(layer.filters)), add.constant(np.ones(layer.filters))
    z = add("BatchNormalization", _convolve(layer, add, x, weight), scale, shift, mean, variance, epsilon=0.0)
    return _activate(add, z, layer.activation)


def _pool(layer: Pool, add: Nodes, x: str) -> str:
    kind = "AveragePool" if layer.average else "MaxPool"
    if layer.is_global:
        return add(f"Global{kind}", x)
    counting = {"count_include_pad": int(layer.count_pad)} if layer.average else {}
    return add(kind, x, ceil_mode=int(layer.ceil), **counting, **_window(layer))


def _products(layer: MatMul, problem: Problem) -> dict[str, Writer]:
    if problem.inputs[0].dtype.itemsize == 1 and problem.expected.dtype == np.int32:
        return {"MatMulInteger": partial(_matmul, layer, "MatMulInteger")}
    found: dict[str, Writer] = {"MatMul": partial(_matmul, layer, "MatMul")}
    if not layer.batch and (layer.bias is not None or layer.trans_a or layer.trans_b):
        found["Gemm"] = partial(_gemm, layer)
    return found


def _gemm(layer: MatMul, add: Nodes, *inputs: str) -> str:
    flags = {"transA": int(layer.trans_a), "transB": int(layer.trans_b)}
    return _activate(add, add("Gemm", *inputs, alpha=layer.alpha, beta=layer.beta, **flags), layer.activation)


def _matmul(layer: MatMul, kind: str, add: Nodes, a: str, b: str, bias: str = "") -> str:
    """Add the ONNX nodes of a matmul layer through `add`, and return the name of their output.

    Transposes and scales are separate nodes, which ONNX Runtime fuses into the product.
    """
    rank = len(layer.batch)
    a, b = (
        add("Transpose", x, perm=[*range(rank), rank + 1, rank]) if transposed else x
        for x, transposed in ((a, layer.trans_a), (b, layer.trans_b))
    )
    z = add(kind, a, b)
    z = z if layer.alpha == 1 else add("Mul", z, add.constant(layer.alpha))
    bias = bias if layer.beta == 1 or not bias else add("Mul", bias, add.constant(layer.beta))
    if layer.bias == "j" and layer.activation == Activation("gelu"):
        return add("BiasGelu", z, bias, domain=CONTRIB)
    return _activate(add, add("Add", z, bias) if bias else z, layer.activation)


def _transposed_product(call: Einsum, add: Nodes, a: str, b: str) -> str:
    orders = call.matmul_orders()
    assert orders
    product = add("MatMul", add("Transpose", a, perm=orders[0]), add("Transpose", b, perm=orders[1]))
    return add("Transpose", product, perm=np.argsort(orders[2]).tolist())


def _layer_norm(layer: LayerNorm, add: Nodes, x: str, *affine: str) -> str:
    return add("LayerNormalization", x, *affine or [add.constant(np.ones(layer.n))], epsilon=layer.eps)


def _attention(scale: float, add: Nodes, q: str, k: str, v: str) -> str:
    scores = add("FusedMatMul", q, k, transB=1, alpha=scale, domain=CONTRIB)
    return add("MatMul", add("Softmax", scores, axis=2), v)


def _norm_by_product(add: Nodes, x: str) -> str:
    return add("Sqrt", add("MatMul", add.reshape(x, -1), add.reshape(x, -1)))
