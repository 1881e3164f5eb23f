"""Scaled dot-product attention and rotary embeddings, on tensors of shape `[..., heads, tokens, size]`."""

import math

from pipeline.frontends.library import elementwise, movement, norms, products
from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.shapes import fixed, replaced, require
from pipeline.graph import Dim, Value
from pipeline.language.builder import Term, where


def split_heads(g: GraphBuilder, x: Value, heads: int) -> Value:
    """Turn `[batch, tokens, heads * size]` into `[batch, heads, tokens, size]`."""
    require(x.rank == 3 and heads > 0, f"it cannot split the shape {list(x.shape)} into {heads} heads")
    return movement.transpose(
        g, movement.reshape(g, x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3)
    )


def join_heads(g: GraphBuilder, x: Value) -> Value:
    batch, heads, tokens, size = x.shape
    return movement.reshape(g, movement.transpose(g, x, (0, 2, 1, 3)), (batch, tokens, heads * size))


def attention(
    g: GraphBuilder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    scale: float | None = None,
    causal_offset: Dim | None = None,
) -> Value:
    """Return `softmax(q @ k.T * scale + mask) @ v`. Several heads of `q` may share one of `k` and `v`.

    A `bool` mask is true for the keys that count. With a `causal_offset`, query `i` sees the keys up to
    `i + causal_offset`. In half precision, only the result is rounded.
    """
    k, v = (_repeated_heads(g, value, q) for value in (k, v))
    scale = 1 / math.sqrt(fixed(q.shape[-1], "the size of a head")) if scale is None else scale
    scores = elementwise.apply(g, "mul", products.matmul(g, q, k, transpose_b=True, unrounded=True), scale)
    if mask and mask.dtype == "bool":
        scores = elementwise.select(g, mask, scores, -math.inf)
    elif mask:
        scores = elementwise.apply(g, "add", scores, elementwise.cast(g, mask, scores.dtype))
    if causal_offset is not None:
        visible = movement.generate(
            g, "causal_mask", scores.shape[-2:], "bool", lambda i, j: j <= i + causal_offset
        )
        scores = elementwise.select(g, visible, scores, -math.inf)
    return elementwise.cast(g, products.matmul(g, norms.softmax(g, scores, [-1]), v), q.dtype)


def _repeated_heads(g: GraphBuilder, x: Value, q: Value) -> Value:
    if min(x.rank, q.rank) < 3 or x.shape[-3] in (1, q.shape[-3]) or q.shape[-3] == 1:
        return x
    axis, heads = x.rank - 3, q.shape[-3]
    require(heads % x.shape[axis] == 0, f"its {heads} query heads cannot share {x.shape[axis]} key heads")
    sharing = heads // x.shape[axis]
    shape = replaced(x.shape, axis, heads)
    return movement.rearrange(g, "repeat", x, shape, lambda *i: replaced(i, axis, i[axis] // sharing))


def rotate(g: GraphBuilder, x: Value, cos: Value, sin: Value, interleaved: bool = False) -> Value:
    """Apply a rotary position embedding: rotate each pair of elements of the last axis by its angle.

    A pair is two neighbours if `interleaved`, and otherwise one element from each half of those that rotate.
    Elements beyond the last pair are unchanged.
    """
    node, pairs = Definition(g, "rotate"), fixed(cos.shape[-1], "the number of angles")
    require(2 * pairs <= fixed(x.shape[-1], "the size of a head"), "it has more angles than pairs")
    tensor, cosine, sine = node.input("X", x), node.operand("Cos", cos), node.operand("Sin", sin)

    def element(*i: Term) -> Term:
        *outer, d = i
        is_first, angle = (d % 2 == 0, (*outer, d // 2)) if interleaved else (d < pairs, (*outer, d % pairs))
        step = 1 if interleaved else pairs
        partner = where(is_first, -tensor[*outer, d + step], tensor[*outer, d - step])
        rotated = tensor[i] * cosine(angle) + partner * sine(angle)
        return rotated if 2 * pairs == x.shape[-1] else where(d < 2 * pairs, rotated, tensor[i])

    return node.result(node.stage("Y", x.shape, element))
