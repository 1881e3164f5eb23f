"""Converters of attention, and of the fused operators behind PyTorch's transformer layers.

Those layers are `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`.
"""

import math
from typing import Any

from pipeline.base.dtypes import BOOL
from pipeline.frontends.library import attention, elementwise, movement, norms, products, reductions
from pipeline.frontends.library.shapes import fixed, require
from pipeline.frontends.pytorch.table import Call, converts
from pipeline.graph import Dim, Value
from pipeline.language.builder import where

_PADDING_MASK = 1  # the `mask_type` of a mask with the shape [batch, keys]


def _attention(
    c: Call,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: float | None,
) -> list[Value]:
    """Convert PyTorch's scaled dot-product attention. Only its first result, the output, is computed.

    As in PyTorch, a query whose keys are all masked gives 0, and not NaN.
    """
    require(dropout == 0, "it has dropout")
    require(not mask or mask.dtype != BOOL, "its mask is not additive")
    y = attention.attention(c.g, q, k, v, mask, scale, 0 if causal else None)
    if mask:
        seen = movement.expand(c.g, mask, (q.shape[-2], k.shape[-2])) if causal else mask
        if causal:
            visible = movement.generate(c.g, "causal_mask", seen.shape[-2:], BOOL, lambda i, j: j <= i)
            seen = elementwise.compute(c.g, "where", where, (visible, seen, -math.inf), seen.dtype)
        greatest = reductions.reduce(c.g, "max", seen, [-1], keep=True)
        y = elementwise.compute(c.g, "where", lambda y, top: where(top == -math.inf, 0, y), (y, greatest))
    return [c.typed(y)]


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _cpu_attention(
    c: Call, q: Value, k: Value, v: Value, dropout: float, causal: bool, mask: Value | None, scale: Any
) -> list[Value]:
    return _attention(c, q, k, v, mask, dropout, causal, scale)


@converts("_scaled_dot_product_flash_attention")
def _flash_attention(
    c: Call, q: Value, k: Value, v: Value, dropout: float, causal: bool, debug: bool, scale: Any
) -> list[Value]:
    require(not causal or q.shape[-2] == k.shape[-2], "its causal mask is not square")
    return _attention(c, q, k, v, None, dropout, causal, scale)


@converts("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def _attention_with_bias(
    c: Call, q: Value, k: Value, v: Value, mask: Value | None, statistics: bool, dropout: float, causal: bool,
    *rest: Any,
) -> list[Value]:  # fmt: skip
    return _attention(c, q, k, v, mask, dropout, causal, scale=rest[-1])


def _linear(c: Call, x: Value, weights: Value, bias: Value) -> Value:
    return elementwise.apply(c.g, "add", products.matmul(c.g, x, weights, transpose_b=True), bias)


@converts("_native_multi_head_attention")
def _multi_head_attention(
    c: Call, q: Value, k: Value, v: Value, width: Dim, heads: Dim, qkv_weights: Value, qkv_bias: Value,
    weights: Value, bias: Value, mask: Value | None, return_weights: bool, average: bool, mask_type: Any,
) -> list[Value]:  # fmt: skip
    g, heads = c.g, fixed(heads, "the number of heads")
    matrices, biases = (movement.split(g, each, 0, [width] * 3) for each in (qkv_weights, qkv_bias))
    parts = zip((q, k, v), matrices, biases, strict=True)
    q, k, v = (attention.split_heads(g, _linear(c, *part), heads) for part in parts)
    if mask:  # Whatever its type, it is not 0 for the keys to leave out.
        require(mask.rank == 4 or (mask.rank == 2 and mask_type is not None), "its mask is ambiguous")
        mask = elementwise.apply(g, "eq", mask, 0)
        mask = movement.unsqueeze(g, mask, [1, 2]) if mask.rank == 2 and mask_type == _PADDING_MASK else mask
    return [_linear(c, attention.join_heads(g, attention.attention(g, q, k, v, mask)), weights, bias)]


@converts("_transformer_encoder_layer_fwd")
def _encoder_layer(
    c: Call, x: Value, width: Dim, heads: Dim, qkv_weights: Value, qkv_bias: Value, weights: Value,
    bias: Value, gelu: bool, norm_first: bool, epsilon: float, scale1: Value, shift1: Value, scale2: Value,
    shift2: Value, up: Value, up_bias: Value, down: Value, down_bias: Value, mask: Value | None,
    mask_type: Any,
) -> Value:  # fmt: skip
    def attend(x: Value) -> Value:
        layer = (width, heads, qkv_weights, qkv_bias, weights, bias)
        return _multi_head_attention(c, x, x, x, *layer, mask, False, False, mask_type)[0]

    def feed_forward(x: Value) -> Value:
        hidden = elementwise.apply(c.g, "gelu" if gelu else "relu", _linear(c, x, up, up_bias))
        return _linear(c, hidden, down, down_bias)

    for block, scale, shift in ((attend, scale1, shift1), (feed_forward, scale2, shift2)):
        y = block(norms.layer_norm(c.g, x, [-1], epsilon, scale, shift) if norm_first else x)
        x = elementwise.apply(c.g, "add", x, y)
        x = x if norm_first else norms.layer_norm(c.g, x, [-1], epsilon, scale, shift)
    return x
