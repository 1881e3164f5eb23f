"""A NumPy formula for every shipped operator, and a small odd shape to test it on."""

import itertools
import math

import numpy as np

from pipeline.base.dtypes import is_float, numpy_dtype
from pipeline.language import load_operator, parameters
from pipeline.measure.check.data import random_values

_IMAGE = {"N": 2, "H": 9, "W": 7, "C": 5, "R": 3, "S": 2, "stride": 2, "pad": 1}
_MNK = {"M": 13, "N": 19, "K": 11}
_SAMPLED = {"N": 2, "C": 3, "H": 9, "W": 7, "P": 5, "Q": 11}
SMALL_SHAPES = {
    "add": {"M": 13, "N": 19},
    "argmax": {"M": 13, "N": 19},
    "attention": {"heads": 3, "seq": 11, "size": 9},
    "avg_pool2d": _IMAGE,
    "batch_matmul": {"batch": 3, **_MNK},
    "blur": {"H": 9, "W": 13, "C": 3},
    "capsule_conv2d": {**_IMAGE, "K": 3, "D": 3},
    "causal_attention": {"heads": 4, "groups": 2, "seq": 11, "size": 9},
    "conv1d": {"N": 2, "L": 17, "C": 5, "K": 11, "R": 3, "stride": 2, "pad": 1},
    "conv2d": {**_IMAGE, "K": 11},
    "conv2d_bn_relu": {**_IMAGE, "K": 11},
    "conv2d_nchw": {**_IMAGE, "K": 11},
    "conv3d": {**_IMAGE, "D": 5, "T": 3, "K": 9},
    "csr_dense": {"M": 13, "K": 11, "N": 19, "NNZ": 61},
    "csr_transpose": {"M": 13, "N": 19, "NNZ": 61},
    "cumsum": {"M": 13, "N": 19},
    "decode_step": {"heads": 3, "rows": 21, "size": 9},
    "dense_bsr": {"M": 19, "N": 15, "K": 16, "R": 3, "C": 4, "Blocks": 9},
    "dense_csr": {"M": 19, "N": 13, "K": 11, "NNZ": 61},
    "dense_gelu": _MNK,
    "dense_relu": _MNK,
    "dense_w4": {**_MNK, "K": 48, "group": 16},
    "dense_w8": _MNK,
    "depthwise_conv2d": {**_IMAGE, "C": 11},
    "embedding": {"V": 23, "D": 19, "N": 13},
    "embedding_bag": {"V": 23, "D": 19, "B": 13, "N": 61},
    "frobenius_norm": {"M": 13, "N": 19},
    "gemm": _MNK,
    "gemm_int8": _MNK,
    "gemm_nt": _MNK,
    "grid_sample": _SAMPLED,
    "histogram": {"N": 203, "Bins": 19},
    "layer_norm": {"M": 13, "N": 19},
    "matrix_chain": {**_MNK, "L": 7},
    "max_pool2d": _IMAGE,
    "resize_bilinear": _SAMPLED,
    "rms_norm": {"M": 13, "N": 19},
    "rotary_embedding": {"seq": 11, "heads": 3, "size": 10},
    "scatter_add": {"E": 61, "V": 13, "D": 19},
    "softmax": {"M": 13, "N": 19},
    "swiglu": _MNK,
    "transpose": {"M": 13, "N": 19},
    "transposed_batch_matmul": {"batch": 2, "seq": 11, "heads": 3, "size": 9},
    "transposed_conv2d": {**_IMAGE, "H": 5, "K": 11},
}
WITH_ONE_OUTPUT = [name for name in SMALL_SHAPES if name not in ("csr_transpose", "decode_step")]


def small_operator(name, **shape):
    return load_operator(name, shape={**SMALL_SHAPES[name], **shape})


def sample_inputs(op, seed=0):
    rng = np.random.default_rng(seed)
    arrays = []
    for tensor in op.inputs:
        if tensor.offsets:
            arrays.append(random_values(tensor, rng, signed=True))
            continue
        low, high = tensor.range or ((-1, 1) if is_float(tensor.dtype) else (-128, 128))
        draw = rng.uniform if is_float(tensor.dtype) else rng.integers
        arrays.append(draw(low, high, tensor.shape).astype(numpy_dtype(tensor.dtype)))
    return arrays


def formula(op, inputs):
    """Compute the output of a shipped operator with NumPy, in float64 or int64. Several make a tuple."""
    wide = [
        a.astype(np.float64 if is_float(t.dtype) else np.int64)
        for t, a in zip(op.inputs, inputs, strict=True)
    ]
    return _FORMULAS[op.name](parameters(op), *wide)


def _taps(p, x, window, fill=0):
    """Yield each position in a sliding window, with the pixels of a channels-last image that it reads."""
    rank, dilation = len(window), p.get("dilation", 1)
    x = np.pad(x, [(0, 0)] + [(p["pad"],) * 2] * rank + [(0, 0)] * (x.ndim - rank - 1), constant_values=fill)
    for tap in itertools.product(*map(range, window)):
        ends = zip(tap, window, x.shape[1:], strict=False)
        cuts = [slice(t * dilation, size - (w - 1 - t) * dilation, p["stride"]) for t, w, size in ends]
        yield tap, x[:, *cuts]


def _conv(p, x, f):
    groups = p.get("groups", 1)
    pairs = zip(np.split(x, groups, -1), np.split(f, groups, -1), strict=True)
    return np.concatenate(
        [sum(seen @ w[tap] for tap, seen in _taps(p, v, f.shape[:-2])) for v, w in pairs], -1
    )


def _transposed_conv(p, x, f):
    (n, h, w, _), (r, s, _, k), stride, pad = x.shape, f.shape, p["stride"], p["pad"]
    y = np.zeros((n, (h - 1) * stride + r, (w - 1) * stride + s, k))
    for i, j in itertools.product(range(h), range(w)):
        y[:, i * stride : i * stride + r, j * stride : j * stride + s] += np.einsum(
            "nc,rsck->nrsk", x[:, i, j], f
        )
    return y[:, pad : y.shape[1] - pad, pad : y.shape[2] - pad]


def _softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _gelu(x):
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def _layer_norm(p, x, gamma, beta):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + p["eps"]) * gamma + beta


def _causal_attention(p, q, k, v):
    k, v = (x.repeat(len(q) // len(k), 0) for x in (k, v))
    return _softmax(np.where(np.tri(q.shape[1]), q @ k.mT / math.sqrt(p["size"]), -np.inf)) @ v


def _dense_w4(p, x, packed, scale):
    nibbles = np.stack([packed % 16, packed // 16], -1).reshape(len(packed), -1)
    return x @ ((nibbles - 8) * scale.repeat(p["group"], 1)).T


def _rotary_embedding(p, x, positions):
    """Each pair of elements is a complex number."""
    real, imaginary = np.split(x, 2, -1)
    frequencies = p["base"] ** -(np.arange(0, p["size"], 2) / p["size"])
    turns = np.exp(1j * positions[:, None, None] * frequencies).astype(np.complex64)
    turned = (real + 1j * imaginary) * turns
    return np.concatenate([turned.real, turned.imag], -1)


def _capsule(p, x, f):
    return sum(np.einsum("npqidc,djck->npqijk", seen, f[tap]) for tap, seen in _taps(p, x, f.shape[:2]))


def _csr_transpose(p, data, indices, ptr):
    order = np.argsort(indices, kind="stable")
    rows = (ptr[1:, None] <= np.arange(len(data))).sum(0)
    return data[order], rows[order], np.searchsorted(indices[order], np.arange(p["N"] + 1))


def _dense_matrix(blocks, indices, ptr, columns):
    """Expand a matrix in SciPy's BSR format. Blocks at the same place add up."""
    _, height, width = blocks.shape
    matrix = np.zeros((len(ptr) - 1, columns // width, height, width))
    np.add.at(matrix, (np.repeat(np.arange(len(ptr) - 1), np.diff(ptr)), indices), blocks)
    return matrix.swapaxes(1, 2).reshape(-1, columns)


def _decode_step(p, q, k, v, keys, values, pos):
    keys[:, pos], values[:, pos] = k, v
    weights = _softmax(q[:, None] @ keys[:, : pos + 1].mT / math.sqrt(p["size"]))
    return (weights @ values[:, : pos + 1])[:, 0], keys, values


def _blur(p, x):
    taps = np.outer(*[[1, 4, 6, 4, 1]] * 2)
    padded = np.pad(x, [(2, 2), (2, 2), (0, 0)], "edge")
    return ((np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (0, 1)) * taps).sum((3, 4)) + 128) >> 8


def _tent(positions, extent):
    """Return the weight that linear interpolation at each position gives to each of `extent` pixels."""
    return np.maximum(1 - abs(positions[..., None] - np.arange(extent)), 0)


def _resize_bilinear(p, x):
    rows, columns = (
        _tent(np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1).astype(np.float32), old)
        for old, new in ((p["H"], p["P"]), (p["W"], p["Q"]))
    )
    return rows @ x @ columns.T


def _grid_sample(p, x, grid):
    columns, rows = (_tent(((grid[..., at] + 1) * n - 1) / 2, n) for at, n in enumerate((p["W"], p["H"])))
    return np.einsum("nchw,npqh,npqw->ncpq", x, rows, columns)


_FORMULAS = {
    "add": lambda p, a, b: a + b,
    "argmax": lambda p, x: x.argmax(1),
    "attention": lambda p, q, k, v: _softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v,
    "avg_pool2d": lambda p, x: np.mean([seen for _, seen in _taps(p, x, (p["R"], p["S"]))], 0),
    "batch_matmul": lambda p, a, b: a @ b,
    "blur": _blur,
    "capsule_conv2d": _capsule,
    "causal_attention": _causal_attention,
    "conv1d": _conv,
    "conv2d": _conv,
    "conv2d_bn_relu": lambda p, x, f, scale, shift: np.maximum(_conv(p, x, f) * scale + shift, 0),
    "conv2d_nchw": lambda p, x, f: np.moveaxis(
        _conv(p, np.moveaxis(x, 1, -1), f.transpose(2, 3, 1, 0)), -1, 1
    ),
    "conv3d": _conv,
    "csr_dense": lambda p, data, ids, ptr, x: _dense_matrix(data[:, None, None], ids, ptr, p["K"]) @ x,
    "csr_transpose": _csr_transpose,
    "cumsum": lambda p, x: x.cumsum(1),
    "decode_step": _decode_step,
    "dense_bsr": lambda p, x, data, ids, ptr: x @ _dense_matrix(data, ids, ptr, p["K"]).T,
    "dense_csr": lambda p, x, data, ids, ptr: x @ _dense_matrix(data[:, None, None], ids, ptr, p["K"]).T,
    "dense_gelu": lambda p, x, w, bias: _gelu(x @ w + bias),
    "dense_relu": lambda p, x, w, bias: np.maximum(x @ w + bias, 0),
    "dense_w4": _dense_w4,
    "dense_w8": lambda p, x, w, scale: x @ (w.T * scale),
    "depthwise_conv2d": lambda p, x, f: sum(seen * f[tap] for tap, seen in _taps(p, x, f.shape[:2])),
    "embedding": lambda p, table, ids: table[ids],
    "embedding_bag": lambda p, table, ids, ptr: np.array(
        [table[bag].sum(0) for bag in np.split(ids, ptr[1:-1])]
    ),
    "frobenius_norm": lambda p, x: np.linalg.norm(x),
    "gemm": lambda p, a, b: a @ b,
    "gemm_int8": lambda p, a, b: a @ b,
    "gemm_nt": lambda p, a, b: a @ b.T,
    "grid_sample": _grid_sample,
    "histogram": lambda p, x: np.bincount(x, minlength=p["Bins"]),
    "layer_norm": _layer_norm,
    "matrix_chain": lambda p, a, b, c: a @ b @ c,
    "max_pool2d": lambda p, x: np.max([seen for _, seen in _taps(p, x, (p["R"], p["S"]), -np.inf)], 0),
    "resize_bilinear": _resize_bilinear,
    "rms_norm": lambda p, x, gamma: x / np.sqrt(np.mean(x * x, 1, keepdims=True) + p["eps"]) * gamma,
    "rotary_embedding": _rotary_embedding,
    "scatter_add": lambda p, x, ids: (ids == np.arange(p["V"])[:, None]) @ x,
    "softmax": lambda p, x: _softmax(x),
    "swiglu": lambda p, x, gate, up: x @ gate * np.exp(-np.logaddexp(0, -x @ gate)) * (x @ up),
    "transpose": lambda p, x: x.T,
    "transposed_batch_matmul": lambda p, q, k: np.einsum("bihd,bjhd->bhij", q, k),
    "transposed_conv2d": _transposed_conv,
}
