"""ONNX graphs of a transformer decoder's layers, for ONNX Runtime. None quantises its activations."""

from functools import partial

import numpy as np
from onnx import TensorProto, helper

from pipeline.bench.calls import Array, DecoderPart, rotary_tables
from pipeline.bench.peers.onnx_nodes import CONTRIB, Nodes, Writer

_BLOCK_SIZES = (256, 128, 64, 32, 16)  # that MatMulNBits accepts


def decoder_writers(part: DecoderPart, arrays: list[Array]) -> dict[str, Writer]:
    match part.name:
        case "rms_norm":
            kind = "SimplifiedLayerNormalization"
            return {kind: lambda add, x, gamma: add(kind, x, gamma, epsilon=part.parameter)}
        case "rotary_embedding":
            return {"RotaryEmbedding": partial(_rotate, part.parameter, arrays[0], arrays[1])}
        case "swiglu":
            return {"MatMul, Sigmoid": _swiglu}
        case "causal_attention":
            shapes = arrays[0].shape, len(arrays[1])
            fused = {"GroupQueryAttention": partial(_grouped_attention, *shapes)}
            plain = {"MatMul, Softmax": partial(_masked_attention, *shapes)}
            return {**(fused if arrays[0].shape[-1] % 8 == 0 else {}), **plain}
        case "decode_step":  # A graph cannot update its inputs, so it is spared the writing of the caches.
            return {"Slice, MatMul, Softmax": partial(_cached_attention, arrays[0].shape)}
        case "dense_w8":
            block = next((size for size in _BLOCK_SIZES if arrays[1].shape[1] % size == 0), 0)
            narrow = {"MatMulNBits": partial(_with_bytes, arrays[1].shape, block)} if block else {}
            return {**narrow, "Cast, Gemm": partial(_with_floats, arrays[0].dtype)}
        case "dense_w4":
            (columns, groups), depth = arrays[2].shape, arrays[0].shape[1]
            product = partial(_n_bits, 4, (columns, depth), depth // groups)
            return {"MatMulNBits": product} if depth // groups in _BLOCK_SIZES else {}


def _rotate(base: float, array: Array, positions: Array, add: Nodes, x: str, ids: str) -> str:
    seq, heads, size = array.shape
    tables = rotary_tables(base, np.append(positions, seq), size)
    operands = add.reshape(x, 1, seq, -1), add.reshape(add("Cast", ids, to=TensorProto.INT64), 1, seq)
    return add("RotaryEmbedding", *operands, *map(add.constant, tables), num_heads=heads, domain=CONTRIB)


def _swiglu(add: Nodes, x: str, gate_weights: str, up_weights: str) -> str:
    gate = add("MatMul", x, gate_weights)
    return add("Mul", add("Mul", gate, add("Sigmoid", gate)), add("MatMul", x, up_weights))


def _grouped_attention(shape: tuple[int, ...], groups: int, add: Nodes, *qkv: str) -> str:
    heads, seq, size = shape
    by_token = (add.reshape(add("Transpose", x, perm=[1, 0, 2]), 1, seq, -1) for x in qkv)
    lengths = add.constant([seq - 1], np.int32), add.constant(seq, np.int32)
    counts = {"num_heads": heads, "kv_num_heads": groups}
    y = add("GroupQueryAttention", *by_token, "", "", *lengths, **counts, domain=CONTRIB)
    add.nodes[-1].output.extend(["present_keys", "present_values"])
    return add("Transpose", add.reshape(y, seq, heads, size), perm=[1, 0, 2])


def _masked_attention(shape: tuple[int, ...], groups: int, add: Nodes, q: str, k: str, v: str) -> str:
    _, seq, size = shape
    q, k, v = (add.reshape(x, groups, -1, seq, size) for x in (q, k, v))
    scores = add("FusedMatMul", q, k, transB=1, alpha=size**-0.5, domain=CONTRIB)
    masked = add("Add", scores, add.constant(np.triu(np.full((seq, seq), -np.inf), 1)))
    return add("MatMul", add("Softmax", masked, axis=3), v)


def _cached_attention(shape: tuple[int, ...], add: Nodes, *inputs: str) -> str:
    heads, size = shape
    q, k, v = (add.reshape(x, heads, 1, size) for x in inputs[:3])
    length = add.reshape(add("Cast", inputs[5], to=TensorProto.INT64), 1)
    bounds = add.constant([0], np.int64), length, add.constant([1], np.int64)
    keys, values = (
        add("Concat", add("Slice", cache, *bounds), new, axis=1)
        for cache, new in zip(inputs[3:5], (k, v), strict=True)
    )
    scores = add("FusedMatMul", q, keys, transB=1, alpha=size**-0.5, domain=CONTRIB)
    return add("MatMul", add("Softmax", scores, axis=2), values)


def _n_bits(bits: int, shape: tuple[int, ...], block: int, add: Nodes, x: str, w: str, scales: str) -> str:
    columns, depth = shape
    w = add.reshape(w, columns, depth // block, -1)
    return add("MatMulNBits", x, w, scales, K=depth, N=columns, bits=bits, block_size=block, domain=CONTRIB)


def _with_bytes(shape: tuple[int, ...], block: int, add: Nodes, x: str, w: str, scales: str) -> str:
    """Add a MatMulNBits node for `int8` weights `w` with a scale per row, and return its output's name.

    The operator takes unsigned bytes and a scale per block, so constant nodes convert both once.
    """
    shifted = add("Add", add("Cast", w, to=TensorProto.INT32), add.constant(128, np.int32))
    repeats = add.constant([1, shape[1] // block], np.int64)
    scales = add("Tile", add.reshape(scales, -1, 1), repeats)
    return _n_bits(8, shape, block, add, x, add("Cast", shifted, to=TensorProto.UINT8), scales)


def _with_floats(dtype: np.dtype, add: Nodes, x: str, w: str, scales: str) -> str:
    weights = add("Cast", w, to=helper.np_dtype_to_tensor_dtype(dtype))
    return add("Mul", add("Gemm", x, weights, transB=1), scales)
