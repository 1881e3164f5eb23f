"""Benchmarks `torch.compile` with its default back end, Inductor, which needs a C++ compiler.

Constant inputs are a module's parameters, and freezing is on, so Inductor may fold and pack them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._inductor import config
from torch.nn import functional

from pipeline.bench.calls import DecoderPart, Einsum, Image, Plain, Sparse, rotary_tables
from pipeline.bench.peers import Form, Forms, Problem, with_torch
from pipeline.bench.peers.torch_decoders import plain_attention
from pipeline.bench.peers.torch_images import image_formula
from pipeline.bench.peers.with_torch import Tensor, activate, laid_out
from pipeline.models.layers import Conv, LayerNorm, MatMul, Pool, Softmax

Formula = Callable[..., Tensor]


def forms(problem: Problem, options: dict[str, Any] | None = None) -> Forms:
    """Return the compiled forms of the problem. `options` are settings of Inductor."""
    if isinstance(problem.call, Sparse):  # Inductor would call the kernels of eager PyTorch.
        return {}
    torch.set_num_threads(problem.threads)
    torch.set_grad_enabled(False)
    formula = _formula(problem)
    if isinstance(problem.call, Conv | Pool):
        return {
            with_torch.layout_name(last): partial(_form, problem, formula, last, options)
            for last in (True, False)
        }
    return {"compiled": partial(_form, problem, formula, False, options)}


class _Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, formula: Formula, inputs: Sequence[Tensor], constant: Sequence[bool]) -> None:
        super().__init__()
        self.formula, self.constant = formula, tuple(constant)
        weights = (tensor for tensor, is_weight in zip(inputs, constant, strict=True) if is_weight)
        self.weights = torch.nn.ParameterList(torch.nn.Parameter(each, False) for each in weights)

    def forward(self, *variables: Tensor) -> Tensor:
        weights, others = iter(self.weights), iter(variables)
        return self.formula(*(next(weights if is_weight else others) for is_weight in self.constant))


def _form(problem: Problem, formula: Formula, channels_last: bool, options: dict[str, Any] | None) -> Form:
    inputs = [with_torch.as_tensor(array) for array in problem.inputs]
    if isinstance(problem.call, Conv | Pool):
        inputs[:2] = [laid_out(each, channels_last) for each in inputs[:2]]
    # Every form is another graph of the same `forward`, and Dynamo keeps only a few for one function.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1 << 20
    layer = _Layer(formula, inputs, problem.constant)
    compiled = torch.compile(layer, fullgraph=True, dynamic=False, options=options)
    variables = (tensor for tensor, is_weight in zip(inputs, problem.constant, strict=True) if not is_weight)
    run = partial(compiled, *variables)
    with config.patch(freezing=True):  # Dynamo reads this too, and would not see it among `options`.
        run()
    return with_torch.form_of(run)


def _formula(problem: Problem) -> Formula:
    """Return a plain PyTorch function that computes the benchmark problem, for `torch.compile`."""
    shape = problem.expected.shape
    match call := problem.call:
        case DecoderPart():
            return _decoder_part(call, problem)
        case Image():
            return image_formula(call, shape)
        case Conv():
            return partial(_convolution, call)
        case MatMul():
            return partial(_product, call)
        case Pool():
            return with_torch.pooling(call)
        case Einsum():
            equation = str(call)
            return lambda *operands: torch.einsum(equation, *operands).contiguous()
        case Softmax():
            return lambda x: torch.softmax(x, 1)
        case LayerNorm(n=length, eps=eps):
            return lambda x, *affine: functional.layer_norm(x, (length,), *affine, eps=eps)
    plain: dict[Any, Formula] = {
        Plain("attention"): lambda *qkv: functional.scaled_dot_product_attention(*(x[None] for x in qkv)),
        Plain("add"): torch.add,
        Plain("matrix_chain"): lambda *matrices: torch.linalg.multi_dot(matrices),
        Plain("embedding"): lambda table, ids: functional.embedding(ids, table),
        Plain("norm"): torch.linalg.vector_norm,
        Plain("transpose"): lambda x: x.T.contiguous(),
        Plain("argmax"): lambda x: x.argmax(1),
        Plain("cumsum"): lambda x: x.cumsum(1),
        Plain("histogram"): lambda x: (
            (ids := x.long()).new_zeros(shape).index_add(0, ids, torch.ones_like(ids))
        ),
        Plain("scatter_add"): lambda x, ids: x.new_zeros(shape).index_add(0, ids, x),
    }
    return plain[call]


def _decoder_part(part: DecoderPart, problem: Problem) -> Formula:
    epsilon = part.parameter
    match part.name:
        case "rms_norm":
            return lambda x, gamma: functional.rms_norm(x, gamma.shape, gamma, epsilon)
        case "rotary_embedding":
            x, positions = problem.inputs
            tables = rotary_tables(part.parameter, positions, x.shape[-1])
            return partial(_rotate, *(with_torch.as_tensor(table.astype(x.dtype)) for table in tables))
        case "swiglu":
            return lambda x, gate, up: functional.silu(x @ gate) * (x @ up)
        case "causal_attention":
            attention = functional.scaled_dot_product_attention
            return lambda q, k, v: attention(q[None], k[None], v[None], is_causal=True, enable_gqa=True)
        case "decode_step":
            return partial(_decode_step, int(problem.inputs[-1]))
        case "dense_w8":
            return lambda x, weights, scales: functional.linear(x, weights.to(x.dtype)) * scales
        case "dense_w4":
            return _with_nibbles


def _rotate(cosines: Tensor, sines: Tensor, x: Tensor, positions: Tensor) -> Tensor:
    cos, sin, (first, second) = cosines[positions, None], sines[positions, None], x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def _decode_step(
    position: int, q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, _: Tensor
) -> Tensor:
    """Attend over the caches. Inductor is told the position, and so compiles for that one length."""
    keys[:, position], values[:, position] = k, v
    return plain_attention(q[:, None], keys[:, : position + 1], values[:, : position + 1])


def _with_nibbles(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    nibbles = torch.stack([packed & 15, packed >> 4], -1).view(*scales.shape, -1)
    return functional.linear(x, ((nibbles.to(x.dtype) - 8) * scales[..., None]).flatten(1))


def _product(layer: MatMul, a: Tensor, b: Tensor, bias: Tensor = None) -> Tensor:
    a, b = a.mT if layer.trans_a else a, b.mT if layer.trans_b else b
    if a.dtype == torch.int8:
        return torch._int_mm(a, b)
    if bias is not None and not layer.batch:
        return activate(torch.addmm(bias, a, b, beta=layer.beta, alpha=layer.alpha), layer.activation)
    y = a @ b if layer.alpha == 1 else a @ b * layer.alpha
    return activate(y if bias is None else y.add(bias, alpha=layer.beta), layer.activation)


def _convolution(layer: Conv, x: Tensor, weight: Tensor, *vectors: Tensor) -> Tensor:
    convolve = with_torch.convolver(layer, list(x.shape), fused=False)
    if not layer.scale:
        return activate(convolve(x, weight, vectors[0] if vectors else None), layer.activation)
    scale, shift = (each.view(-1, *[1] * (x.ndim - 2)) for each in vectors)
    return activate(convolve(x, weight, None) * scale + shift, layer.activation)
