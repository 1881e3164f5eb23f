"""Finds the library call that is equivalent to an operator, by the operator's structure and not its name."""

import math
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from pipeline.base.documents import read_yaml
from pipeline.base.errors import UserError
from pipeline.base.expr import Binary, Cast, Expr, Load, Var
from pipeline.base.files import data_folder
from pipeline.bench.calls import Array, Call, DecoderPart, Einsum, Image, Order, Plain, Sparse
from pipeline.language import Operator, parameters, parse_operator, structural_hash
from pipeline.language.operator import has_empty_tensor
from pipeline.models.layers import (
    Activation,
    Conv,
    Layer,
    LayerNorm,
    MatMul,
    Pool,
    Softmax,
    WindowAxis,
    guesses,
)
from pipeline.models.layers.text import Values

_RELU = Activation("relu")


@dataclass(frozen=True)
class Counterpart:
    """The library call that computes the same as an operator, for comparison in a benchmark.

    `orders` holds each argument's axis permutation from our layout to the call's.
    """

    call: Call
    orders: Mapping[int, Order] = field(default_factory=dict)

    def arrange(self, arrays: Sequence[Array]) -> list[Array]:
        """Return copies of our kernel's arguments, transposed and reshaped as the library expects them."""
        moved = [array.transpose(self.orders.get(n, range(array.ndim))) for n, array in enumerate(arrays)]
        shapes = self.call.shapes if isinstance(self.call, Layer) else [array.shape for array in moved]
        return [np.array(each.reshape(shape), order="C") for each, shape in zip(moved, shapes, strict=True)]

    def weights(self, op: Operator) -> list[str]:
        """Return the names of the inputs that would be constant weights in a network, such as a filter."""
        call = self.call
        weighted = isinstance(call, Conv | LayerNorm) or (isinstance(call, MatMul) and not call.batch)
        weighted |= isinstance(call, DecoderPart) and call.name in (
            "rms_norm",
            "swiglu",
            "dense_w8",
            "dense_w4",
        )
        return [tensor.name for tensor in op.inputs[1:]] if weighted else []


def find_counterpart(op: Operator) -> Counterpart | None:
    return None if has_empty_tensor(op) else _contraction(op) or _shipped(op) or _generated_layer(op)


def _layer_counterpart(layer: Layer, orders: Mapping[int, Order] = {}) -> Counterpart:
    inverses = {n: tuple(map(order.index, range(len(order)))) for n, order in layer.orders.items()}
    return Counterpart(layer, {**inverses, **orders})


def _window(p: Values, sizes: str = "HW", kernels: str = "RS") -> tuple[WindowAxis, ...]:
    shared = p["stride"], p.get("dilation", 1), p["pad"], p["pad"]
    return tuple(WindowAxis(p[size], p[kernel], *shared) for size, kernel in zip(sizes, kernels, strict=True))


def _conv(p: Values, *axes: str, **options: Any) -> Counterpart:
    return _layer_counterpart(Conv(p["N"], p["C"], p["K"], _window(p, *axes), p.get("groups", 1), **options))


def _capsule(p: Values) -> Counterpart:
    """Return the plain convolution that equals a capsule convolution with the shape parameters `p`.

    The capsules' rows join the batch, and their columns join the channels.
    """
    conv = Conv(p["N"] * p["D"], p["D"] * p["C"], p["D"] * p["K"], _window(p))
    return _layer_counterpart(conv, {0: (0, 3, 4, 5, 1, 2), 1: (3, 5, 2, 4, 0, 1), 2: (0, 3, 4, 5, 1, 2)})


def _dense(p: Values, activation: str) -> Counterpart:
    return _layer_counterpart(MatMul(p["M"], p["N"], p["K"], bias="j", activation=Activation(activation)))


# The counterpart of each file in operators/, except the plain contractions, which `_contraction` matches.
_SHIPPED: dict[str, Callable[[Values], Counterpart]] = {
    "add": lambda p: Counterpart(Plain("add")),
    "attention": lambda p: Counterpart(Plain("attention")),
    "avg_pool2d": lambda p: _layer_counterpart(
        Pool(p["N"], p["C"], _window(p), average=True, count_pad=True)
    ),
    "capsule_conv2d": _capsule,
    "causal_attention": lambda p: Counterpart(DecoderPart("causal_attention")),
    "conv1d": lambda p: _conv(p, "L", "R"),
    "conv2d": _conv,
    "conv2d_bn_relu": lambda p: _conv(p, scale=True, bias=True, activation=_RELU),
    "conv2d_nchw": lambda p: _conv(p, channels_last=False),
    "conv3d": lambda p: _conv(p, "DHW", "TRS"),
    "dense_gelu": lambda p: _dense(p, "gelu"),
    "dense_relu": lambda p: _dense(p, "relu"),
    "dense_w4": lambda p: Counterpart(DecoderPart("dense_w4")),
    "dense_w8": lambda p: Counterpart(DecoderPart("dense_w8")),
    "depthwise_conv2d": lambda p: _layer_counterpart(
        Conv(p["N"], p["C"], p["C"], _window(p), p["C"]), {1: (2, 0, 1)}
    ),
    "embedding": lambda p: Counterpart(Plain("embedding")),
    "frobenius_norm": lambda p: Counterpart(Plain("norm")),
    "layer_norm": lambda p: _layer_counterpart(LayerNorm(p["M"], p["N"], p["eps"])),
    "max_pool2d": lambda p: _layer_counterpart(Pool(p["N"], p["C"], _window(p), average=False)),
    "rms_norm": lambda p: Counterpart(DecoderPart("rms_norm", float(p["eps"]))),
    "rotary_embedding": lambda p: Counterpart(DecoderPart("rotary_embedding", float(p["base"]))),
    "softmax": lambda p: _layer_counterpart(Softmax(p["M"], p["N"])),
    "swiglu": lambda p: Counterpart(DecoderPart("swiglu")),
    "transpose": lambda p: Counterpart(Plain("transpose")),
    "transposed_conv2d": lambda p: _conv(p, transposed=True),
    "argmax": lambda p: Counterpart(Plain("argmax")),
    "cumsum": lambda p: Counterpart(Plain("cumsum")),
    "histogram": lambda p: Counterpart(Plain("histogram")),
    "scatter_add": lambda p: Counterpart(Plain("scatter_add")),
    "decode_step": lambda p: Counterpart(DecoderPart("decode_step")),
    "matrix_chain": lambda p: Counterpart(Plain("matrix_chain")),
    "blur": lambda p: Counterpart(Image("blur")),
    "resize_bilinear": lambda p: Counterpart(Image("resize_bilinear")),
    "grid_sample": lambda p: Counterpart(Image("grid_sample")),
    "csr_dense": lambda p: Counterpart(Sparse("csr_dense", (p["M"], p["K"]))),
    "csr_transpose": lambda p: Counterpart(Sparse("csr_transpose", (p["M"], p["N"]))),
    "dense_csr": lambda p: Counterpart(Sparse("dense_csr", (p["N"], p["K"]))),
    "dense_bsr": lambda p: Counterpart(Sparse("dense_bsr", (p["N"], p["K"]))),
    "embedding_bag": lambda p: Counterpart(Sparse("embedding_bag", (p["B"], p["V"]))),
}


@cache
def _shipped_definition(name: str) -> dict[str, Any]:
    return read_yaml(data_folder("operators") / f"{name}.yaml")


def _shipped(op: Operator) -> Counterpart | None:
    values = parameters(op)
    for name, describe in _SHIPPED.items():
        definition = _shipped_definition(name)
        shape = {key: values.get(key, default) for key, default in definition["shape"].items()}
        if len(definition["inputs"]) == len(op.inputs) and _defines(definition | {"shape": shape}, op):
            return describe(shape)
    return None


def _generated_layer(op: Operator) -> Counterpart | None:
    sizes = [math.prod(tensor.shape) for tensor in op.arguments]
    for layer in guesses(op):
        with suppress(ArithmeticError, TypeError):  # the parameters mean something else in this operator
            if list(map(math.prod, layer.shapes)) == sizes and _defines(layer.definition(), op):
                return _layer_counterpart(layer)
    return None


def _defines(definition: Mapping[str, Any], op: Operator) -> bool:
    try:
        other = parse_operator(definition, op.name, dtype=op.definition.get("dtype"))
    except UserError:  # the parameters are not valid for that definition
        return False
    return _arithmetic(other) == _arithmetic(op)


def _arithmetic(op: Operator) -> str:
    """Return a hash of what an operator computes, ignoring its inputs' value ranges and constness."""
    inputs = tuple(replace(tensor, range=None, constant=False) for tensor in op.inputs)
    return structural_hash(replace(op, inputs=inputs))


def _contraction(op: Operator) -> Counterpart | None:
    stage = op.stages[0]
    if len(op.stages) > 1 or len(op.inputs) != 2 or stage.combiner != "sum":
        return None
    axes = {axis.name: axis.extent for axis in stage.axes + stage.reduce_axes}
    letters = dict(zip(axes, string.ascii_lowercase, strict=False))
    factors = {factor.tensor: factor.indices for factor in _factors(stage.body)}
    subscripts = []
    for tensor in op.inputs:
        names = [index.name if isinstance(index, Var) else "" for index in factors.get(tensor.name, ())]
        if not names or tuple(map(axes.get, names)) != tensor.shape:
            return None
        subscripts.append("".join(letters[name] for name in names))
    if set("".join(subscripts)) != set(letters.values()):
        return None
    contraction = Einsum(subscripts[0], subscripts[1], "".join(letters[axis.name] for axis in stage.axes))
    return Counterpart(_as_matmul(contraction, op) or contraction)


def _factors(body: Expr) -> Iterator[Load]:
    if isinstance(body, Binary) and body.op == "mul":
        for factor in (body.a, body.b):
            if isinstance(factor, Cast) and _widens(factor):
                factor = factor.a
            if isinstance(factor, Load):
                yield factor


def _widens(cast: Cast) -> bool:
    """Return whether a cast is lossless. NumPy lacks bfloat16, so that type is treated like float16."""
    source, result = ("float16" if dtype == "bfloat16" else dtype for dtype in (cast.a.dtype, cast.dtype))
    return np.can_cast(source, result)


def _as_matmul(contraction: Einsum, op: Operator) -> MatMul | None:
    """Return a `MatMul` if the batch axes come first in every tensor and the result is not transposed."""
    orders = contraction.matmul_orders()
    kept = tuple(range(len(contraction.out)))
    if not orders or orders[2] != kept or any(order[:-2] != kept[:-2] for order in orders):
        return None
    *batch, m, n = op.stages[0].shape
    k = op.stages[0].reduce_axes[0].extent
    return MatMul(m, n, k, tuple(batch), tuple(batch), orders[0] != kept, orders[1] != kept)
