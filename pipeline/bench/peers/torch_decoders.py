"""PyTorch implementations of a transformer decoder's layers, for benchmarks. Tables are precomputed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from pipeline.bench.calls import DecoderPart, rotary_tables

Tensor = Any
Runs = dict[str, Callable[[], Tensor]]


def decoder_runs(part: DecoderPart, constant: bool, inputs: list[Tensor]) -> Runs:
    x = inputs[0]
    match part.name:
        case "rms_norm":
            return {"rms_norm": partial(functional.rms_norm, x, x.shape[1:], inputs[1], part.parameter)}
        case "rotary_embedding":
            tables = rotary_tables(part.parameter, inputs[1].cpu().numpy(), x.shape[-1])
            cos, sin = (torch.from_numpy(table).to(x) for table in tables)
            return {"index_select, addcmul": partial(_rotate, x, inputs[1], cos, sin, torch.empty_like(x))}
        case "swiglu":
            return {"mm, silu": lambda: functional.silu(x @ inputs[1], inplace=True).mul_(x @ inputs[2])}
        case "causal_attention":
            attention = partial(functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
            return {"scaled_dot_product_attention": partial(attention, *(each[None] for each in inputs))}
        case "decode_step":
            return {
                "scaled_dot_product_attention": _decode_step(
                    functional.scaled_dot_product_attention, *inputs
                ),
                "matmul, softmax": _decode_step(plain_attention, *inputs),
            }
        case "dense_w8":
            return _with_bytes(constant, *inputs)
        case "dense_w4":
            return _with_nibbles(constant, *inputs)


def _rotate(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, out: Tensor) -> Tensor:
    cos, sin = (table.index_select(0, positions)[:, None] for table in (cos, sin))
    (first, second), (low, high) = x.chunk(2, -1), out.chunk(2, -1)
    torch.mul(first, cos, out=low).addcmul_(second, sin, value=-1)
    torch.mul(second, cos, out=high).addcmul_(first, sin)
    return out


def plain_attention(q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return torch.softmax((q * q.shape[-1] ** -0.5) @ keys.mT, -1) @ values


def _decode_step(
    attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, *rest: Tensor
) -> Callable[[], Tensor]:
    """Return a function that writes one row of both caches and attends. Its views are made in advance."""
    keys, values = (cache[None, :, : int(rest[2]) + 1] for cache in rest[:2])
    query, last_key, last_value = q[None, :, None], keys[0, :, -1], values[0, :, -1]

    def run() -> Tensor:
        last_key.copy_(k)
        last_value.copy_(v)
        return attend(query, keys, values)

    return run


def _with_floats(constant: bool, x: Tensor, decode: Callable[[], Tensor]) -> Runs:
    if constant:
        return {"linear, float weights": partial(functional.linear, x, decode())}
    return {"linear": lambda: functional.linear(x, decode())}


def _with_bytes(constant: bool, x: Tensor, weights: Tensor, scales: Tensor) -> Runs:
    runs = _with_floats(constant, x, lambda: weights * scales[:, None])
    if x.shape[1] % 16 == 0:  # The kernel reads whole vectors.
        runs["_weight_int8pack_mm"] = partial(torch._weight_int8pack_mm, x, weights, scales)
    return runs


def _with_nibbles(constant: bool, x: Tensor, packed: Tensor, scales: Tensor) -> Runs:
    group = x.shape[1] // scales.shape[1]

    def nibbles() -> Tensor:
        return torch.stack([packed & 15, packed >> 4], -1).flatten(1).int()

    runs = _with_floats(constant, x, lambda: (nibbles() - 8) * scales.repeat_interleave(group, 1))
    if constant and x.is_cpu and group in (32, 64, 128, 256) and len(packed) % 16 == 0:
        weights = torch.ops.aten._convert_weight_to_int4pack_for_cpu(nibbles(), 1)
        with_offsets = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()
        product = torch.ops.aten._weight_int4pack_mm_for_cpu
        runs["_weight_int4pack_mm"] = partial(product, x, weights, group, with_offsets)
    return runs
