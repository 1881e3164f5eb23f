"""The PyTorch implementations to benchmark against: eager calls, and the oneDNN calls of its compiler."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pipeline.bench.calls import Array, DecoderPart, Einsum, Image, Plain, Sparse
from pipeline.bench.peers import Form, Forms, Problem
from pipeline.bench.peers.torch_decoders import decoder_runs
from pipeline.bench.peers.torch_images import image_formula
from pipeline.bench.peers.torch_sparse import sparse_runs
from pipeline.models.layers import Activation, Conv, LayerNorm, MatMul, Pool, Softmax

Tensor = Any
Run = Callable[[], Tensor]
Makers = dict[str, Callable[[], Run]]

_IN_PLACE: dict[str, Callable[..., Tensor]] = {
    "relu": torch.relu_,
    "gelu": torch.ops.aten.gelu_,
    "gelu_tanh": partial(torch.ops.aten.gelu_, approximate="tanh"),
    "sigmoid": torch.sigmoid_,
    "silu": partial(functional.silu, inplace=True),
    "tanh": torch.tanh_,
    "hard_swish": partial(functional.hardswish, inplace=True),
    "hard_sigmoid": lambda z, slope, offset: z.mul_(slope).add_(offset).clamp_(0, 1),
    "leaky_relu": functional.leaky_relu_,
    "elu": functional.elu_,
    "clip": torch.clamp_,
}
_ONEDNN_NAMES = {"gelu_tanh": "gelu", "silu": "swish", "hard_swish": "hardswish", "clip": "hardtanh"}
_CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


def forms(problem: Problem) -> Forms:
    torch.set_num_threads(problem.threads)
    torch.set_grad_enabled(False)
    return {name: partial(_form, make) for name, make in _makers(problem).items()}


def _form(make: Callable[[], Run]) -> Form:
    return form_of(make())


def form_of(run: Run) -> Form:
    return Form(run, lambda: np.asarray(run().double().cpu().numpy()))


def as_tensor(array: Array) -> Tensor:
    """Copy an array to a tensor on the default device, so that the data has PyTorch's own alignment."""
    device = torch.get_default_device()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device, copy=True)
    return torch.from_numpy(array).to(device, copy=True)


def _makers(problem: Problem) -> Makers:
    inputs, out = (
        [as_tensor(array) for array in problem.inputs],
        torch.empty_like(as_tensor(problem.expected)),
    )
    match call := problem.call:
        case Conv():
            return _convolutions(call, problem.weights_constant, inputs)
        case MatMul():
            return _products(call, problem.weights_constant, inputs, out)
        case Pool():
            return {layout_name(last): partial(_pool, call, inputs[0], last) for last in (True, False)}
    return {name: partial(_given, run) for name, run in _simple_runs(problem, inputs, out).items()}


def _given(run: Run) -> Run:
    return run


def _simple_runs(problem: Problem, inputs: list[Tensor], out: Tensor) -> dict[str, Run]:
    x = inputs[0]
    match call := problem.call:
        case Einsum() if orders := call.matmul_orders():
            a, b = map(torch.permute, inputs, orders)
            back = [orders[2].index(axis) for axis in range(out.ndim)]
            product = out.permute(orders[2]).contiguous()
            return {"matmul": lambda: torch.matmul(a, b, out=product).permute(back).contiguous()}
        case Einsum():
            return {"einsum": lambda: torch.einsum(str(call), *inputs).contiguous()}
        case DecoderPart():
            return decoder_runs(call, problem.weights_constant, inputs)
        case Sparse():
            return sparse_runs(call, inputs, out)
        case Image():
            formula = image_formula(call, out.shape)
            images = (
                {layout_name(last): laid_out(x, last) for last in (False, True)}
                if x.ndim == 4
                else {"slices": x}
            )
            return {name: partial(formula, image, *inputs[1:]) for name, image in images.items()}
        case Softmax():
            return {"softmax": lambda: torch.softmax(x, 1, out=out)}
        case LayerNorm():
            return {"layer_norm": lambda: functional.layer_norm(x, (call.n,), *inputs[1:], eps=call.eps)}
        case Plain("attention"):
            batched, scores = [each[None] for each in inputs], x.new_empty((*x.shape[:2], x.shape[1]))
            return {
                "scaled_dot_product_attention": lambda: functional.scaled_dot_product_attention(*batched),
                "bmm, softmax": partial(_attention, inputs, scores, out),
            }
        case Plain("add"):
            return {"add": lambda: torch.add(*inputs, out=out)}
        case Plain("matrix_chain"):
            return {"multi_dot": lambda: torch.linalg.multi_dot(inputs, out=out)}
        case Plain("embedding"):
            return {"index_select": lambda: torch.index_select(x, 0, inputs[1], out=out)}
        case Plain("norm"):
            flat = x.view(-1)
            return {
                "vector_norm": lambda: torch.linalg.vector_norm(x, out=out),
                "dot": lambda: torch.dot(flat, flat, out=out).sqrt_(),
            }
        case Plain("transpose"):
            return {"copy_": partial(out.copy_, x.T)}
        case Plain("argmax"):
            return {"argmax": lambda: torch.argmax(x, 1, out=out), "max": lambda: torch.max(x, 1).indices}
        case Plain("cumsum"):
            return {"cumsum": lambda: torch.cumsum(x, 1, out=out)}
        case Plain("histogram"):
            return {"bincount": lambda: torch.bincount(x, minlength=len(out))}
        case Plain("scatter_add"):
            ids = inputs[1].long()
            return {
                "index_add_": lambda: out.zero_().index_add_(0, ids, x),
                "scatter_add_": lambda: out.zero_().scatter_add_(0, ids[:, None].expand_as(x), x),
            }
    return {}


def _attention(inputs: list[Tensor], scores: Tensor, out: Tensor) -> Tensor:
    q, k, v = inputs
    scores.baddbmm_(q, k.mT, beta=0, alpha=q.shape[-1] ** -0.5)
    return torch.bmm(torch.softmax(scores, 2, out=scores), v, out=out)


def activate(z: Tensor, activation: Activation | None) -> Tensor:
    return _IN_PLACE[activation.name](z, *activation.arguments) if activation else z


def _post_op(activation: Activation | None) -> tuple[str, list[float], str]:
    """Return the name, arguments and algorithm of the activation as a oneDNN post-op."""
    if not activation:
        return "none", [], ""
    algorithm = {"gelu": "none", "gelu_tanh": "tanh"}.get(activation.name, "")
    return _ONEDNN_NAMES.get(activation.name, activation.name), list(activation.arguments), algorithm


def _products(layer: MatMul, constant: bool, inputs: list[Tensor], out: Tensor) -> Makers:
    a, b = inputs[0].mT if layer.trans_a else inputs[0], inputs[1].mT if layer.trans_b else inputs[1]
    bias = inputs[2] if len(inputs) > 2 else None
    if (a.dtype, out.dtype) == (torch.int8, torch.int32) and not layer.batch:
        return {"_int_mm": lambda: partial(torch._int_mm, a, b, out=out)}

    def plain() -> Tensor:
        if bias is not None and not layer.batch:
            torch.addmm(bias, a, b, beta=layer.beta, alpha=layer.alpha, out=out)
            return activate(out, layer.activation)
        torch.matmul(a, b, out=out)
        if layer.alpha != 1:
            out.mul_(layer.alpha)
        return activate(out if bias is None else out.add_(bias, alpha=layer.beta), layer.activation)

    def onednn() -> Run:
        weight = torch.ops.mkldnn._reorder_linear_weight(b.T.contiguous(), layer.m) if constant else b.T
        return partial(torch.ops.mkldnn._linear_pointwise, a, weight, bias, *_post_op(layer.activation))

    def mkl() -> Run:
        weight = b.T.contiguous()
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, layer.m)
        return lambda: activate(torch.ops.mkl._mkl_linear(a, packed, weight, bias, layer.m), layer.activation)

    makers: Makers = {"matmul": lambda: plain}
    if not layer.batch and layer.alpha == layer.beta == 1 and layer.bias in (None, "j"):
        makers |= {"oneDNN linear": onednn} | ({"MKL, packed": mkl} if constant else {})
    return makers


def layout_name(channels_last: bool) -> str:
    return f"channels {'last' if channels_last else 'first'}"


def laid_out(tensor: Tensor, channels_last: bool) -> Tensor:
    """Return an image tensor, in channels-last format if asked. A 1-D image first becomes 2-D.

    PyTorch has no channels-last format for 1-D images.
    """
    tensor = tensor.unsqueeze(2) if tensor.ndim == 3 else tensor
    return tensor.contiguous(memory_format=_CHANNELS_LAST[tensor.ndim - 2]) if channels_last else tensor


def _geometry(layer: Conv | Pool, key: str, neutral: int) -> list[int]:
    values = [getattr(axis, key) for axis in layer.window]
    return [neutral, *values] if len(values) == 1 else values


def _pool(layer: Pool, x: Tensor, channels_last: bool) -> Run:
    return partial(pooling(layer), laid_out(x, channels_last))


def pooling(layer: Pool) -> Callable[[Tensor], Tensor]:
    """Return a PyTorch function that applies the pooling layer to an image from `laid_out`."""
    count = max(len(layer.window), 2)
    if layer.is_global:
        return partial(torch.mean if layer.average else torch.amax, dim=tuple(range(2, count + 2)))
    window = {
        "kernel_size": _geometry(layer, "kernel", 1),
        "stride": _geometry(layer, "stride", 1),
        "padding": _geometry(layer, "before", 0),
        "ceil_mode": layer.ceil,
    }
    if layer.average:
        return partial(getattr(functional, f"avg_pool{count}d"), **window, count_include_pad=layer.count_pad)
    return partial(
        getattr(functional, f"max_pool{count}d"), **window, dilation=_geometry(layer, "dilation", 1)
    )


def _convolutions(layer: Conv, constant: bool, inputs: list[Tensor]) -> Makers:
    makers: Makers = {}
    for channels_last, fused, fold in itertools.product((True, False), (False, True), (True, False)):
        if (channels_last or not fused) and (fold or (layer.scale and not constant and not fused)):
            name = f"{'oneDNN' if fused else 'convolution'}, {layout_name(channels_last)}"
            if fold and layer.scale:
                name += ", scaled weights"
            makers[name] = partial(_convolution, layer, constant, inputs, channels_last, fused, fold)
    return makers


def _convolution(
    layer: Conv, constant: bool, inputs: list[Tensor], channels_last: bool, fused: bool, fold: bool
) -> Run:
    """Return a function that runs a convolution layer in PyTorch, for timing.

    `constant` lets the weights be prepared in advance, and `fused` uses oneDNN's fused activation. With
    `fold`, the scale is applied to the weights instead of the result.
    """
    x, weight = (laid_out(each, channels_last) for each in inputs[:2])
    bias = inputs[-1] if layer.bias else None
    convolve = convolver(layer, list(x.shape), fused)
    if layer.scale and not fold:
        scale, shift = (each.view(-1, *[1] * (x.ndim - 2)) for each in inputs[2:])
        return lambda: activate(convolve(x, weight, None).mul_(scale).add_(shift), layer.activation)
    activation = None if fused else layer.activation
    if layer.scale:
        scale = inputs[2].view(-1, *[1] * (x.ndim - 1))
        if not constant:
            return lambda: activate(convolve(x, weight * scale, bias), activation)
        weight = weight * scale
    if constant and fused:
        weight = convolve(None, weight, None)
    return lambda: activate(convolve(x, weight, bias), activation)


def convolver(layer: Conv, shape: list[int], fused: bool) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """Return a PyTorch function `convolve(image, weights, bias)` for the layer and an image of `shape`.

    `fused` uses oneDNN's fused activation. With None as the image, the function packs the weights instead.
    """
    stride, dilation = _geometry(layer, "stride", 1), _geometry(layer, "dilation", 1)
    pad, after = _geometry(layer, "before", 0), _geometry(layer, "after", 0)
    extra = [before - end if layer.transposed else 0 for before, end in zip(pad, after, strict=True)]
    margins = []
    if pad != after and not layer.transposed:  # PyTorch's convolution has only symmetric padding
        margins = [side for pair in zip(pad[::-1], after[::-1], strict=True) for side in pair]
        shape, pad = [*shape[:2], *map(sum, zip(shape[2:], pad, after, strict=True))], [0] * len(pad)
    kind = "convolution_transpose" if layer.transposed else "convolution"
    padding = (pad, extra) if layer.transposed else (pad,)
    window = (*padding, stride, dilation, layer.groups)
    onednn, post_op = getattr(torch.ops.mkldnn, f"_{kind}_pointwise"), _post_op(layer.activation)

    def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if x is None:
            return getattr(torch.ops.mkldnn, f"_reorder_{kind}_weight")(weight, *window, shape)
        x = functional.pad(x, margins) if margins else x
        if fused:
            return onednn(x, weight, bias, *window, *post_op)
        return torch.convolution(
            x, weight, bias, stride, pad, dilation, layer.transposed, extra, layer.groups
        )

    return convolve
