"""Converters of the fused operators that ONNX Runtime's optimisers write, in the domain com.microsoft."""

from collections.abc import Sequence

from pipeline.frontends.library import (
    attention,
    elementwise,
    indexing,
    movement,
    norms,
    products,
    reductions,
)
from pipeline.frontends.library.elementwise import add_all, apply
from pipeline.frontends.library.shapes import require
from pipeline.frontends.onnx.table import CONVERTERS, Context, converts
from pipeline.graph import Value
from pipeline.graph.dims import product

CONVERTERS |= {
    "com.microsoft.Gelu": lambda g, x: apply(g, "gelu", x),
    "com.microsoft.BiasGelu": lambda g, x, bias: apply(g, "gelu", add_all(g, x, bias)),
    "com.microsoft.FastGelu": lambda g, x, bias=None: apply(g, "gelu_tanh", add_all(g, x, bias)),
    "com.microsoft.QuickGelu": lambda g, x, alpha=1.702: apply(g, "swish", x, alpha),
}


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    g: Context, x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    total = add_all(g, x, bias, skip)
    return [norms.layer_norm(g, total, [-1], epsilon, gamma, centered=False), None, None, total]


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    g: Context,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = add_all(g, x, bias, skip)
    return [norms.layer_norm(g, total, [-1], epsilon, gamma, beta), None, None, total]


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    g: Context,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> list[Value | None]:
    position_ids = position_ids or movement.arange(g, 0, ids.shape[-1], 1, "int32")
    pairs = (words, ids), (positions, position_ids), (segments, segment_ids)
    total = add_all(
        g, *(indexing.gather(g, table, rows, 0, wrap=False) for table, rows in pairs if table and rows)
    )
    counts = (
        reductions.reduce(g, "sum", mask, [1])
        if mask
        else movement.full(g, ids.shape[:1], g.constant(0, "int32"))
    )
    return [norms.layer_norm(g, total, [-1], epsilon, gamma, beta), counts, total]


def _attend(
    g: Context,
    qkv: Sequence[Value],
    keys: Value | None,
    bias: Value | None,
    fill: float,
    scale: float,
    causal: int,
) -> Value:
    """Compute masked attention.

    `keys` selects the keys to attend to. It holds a length for each sequence, or a 0 or 1 for each key, or
    for each pair of a query and a key.
    """
    (batch, _, queries, _), total = qkv[0].shape, qkv[1].shape[2]
    if keys:
        require(
            keys.shape in ((batch,), (batch, total), (batch, queries, total)),
            "this form of mask is not supported",
        )
        if keys.rank == 1:
            keys = apply(g, "gt", movement.along(g, keys, 0, 2), movement.arange(g, 0, total, 1, keys.dtype))
        keys = movement.unsqueeze(g, elementwise.cast(g, keys, "bool"), [1] if keys.rank == 3 else [1, 2])
        bias = add_all(g, elementwise.select(g, keys, g.constant(0, qkv[0].dtype), fill), bias)
    y = attention.attention(
        g, qkv[0], qkv[1], qkv[2], bias, scale or None, total - queries if causal else None
    )
    return attention.join_heads(g, y)


@converts("com.microsoft.Attention")
def self_attention(
    g: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
) -> list[Value]:
    projected = add_all(g, products.matmul(g, x, weights), bias)
    parts = movement.split(g, projected, -1, qkv_hidden_sizes or [weights.shape[-1] // 3] * 3)
    q, *cache = (attention.split_heads(g, part, num_heads) for part in parts)
    if past:
        old = [indexing.gather(g, past, g.constant(position, "int64"), 0) for position in (0, 1)]
        cache = [movement.concat(g, pair, 2) for pair in zip(old, cache, strict=True)]
    y = _attend(g, (q, *cache), mask, attention_bias, mask_filter_value, scale, unidirectional)
    return [y, movement.stack(g, cache, 0)] if g.wants(1) else [y]


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    g: Context,
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
) -> list[Value]:
    require(k and v and q.rank == 3, "packed queries, keys and values are not supported")
    assert k and v
    biases = (
        movement.split(g, bias, 0, [q.shape[2], q.shape[2], bias.shape[0] - 2 * q.shape[2]])
        if bias
        else [None] * 3
    )
    q, k, v = (
        x if x.rank == 4 else attention.split_heads(g, add_all(g, x, b), num_heads)
        for x, b in zip((q, k, v), biases, strict=True)
    )
    k, v = (movement.concat(g, (past, x), 2) if past else x for past, x in ((past_k, k), (past_v, v)))
    return [_attend(g, (q, k, v), mask, attention_bias, mask_filter_value, scale, unidirectional), k, v]


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    g: Context,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    require(scale == 1, "a scale is not supported")
    heads = (
        x
        if x.rank == 4
        else attention.split_heads(g, x, num_heads or g.scalar([x.shape[-1] // (2 * cos.shape[1])]))
    )
    if positions.rank < 2 and product(positions.shape) == 1:  # This is the position of the first token.
        positions = apply(g, "add", movement.arange(g, 0, heads.shape[2], 1, positions.dtype), positions)
    angles = [
        movement.unsqueeze(g, indexing.gather(g, table, positions, 0, wrap=False), [-3])
        for table in (cos, sin)
    ]
    if rotary_embedding_dim:
        angles = [movement.slice_axes(g, angle, {-1: (0, rotary_embedding_dim // 2, 1)}) for angle in angles]
    y = attention.rotate(g, heads, angles[0], angles[1], bool(interleaved))
    return y if x.rank == 4 else attention.join_heads(g, y)


@converts("com.microsoft.FusedMatMul")
def fused_matmul(
    g: Context,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    a, b = (
        movement.transpose(g, x, (*range(1, x.rank - 1), 0, -1)) if moved else x
        for x, moved in ((a, transBatchA), (b, transBatchB))
    )
    y = products.matmul(g, a, b, bool(transA), bool(transB))
    return y if alpha == 1 else apply(g, "mul", y, alpha)
