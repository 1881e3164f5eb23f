"""The NumPy implementations to benchmark against. NumPy has no convolution or pooling."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pipeline.bench.calls import Array, Einsum, Plain
from pipeline.bench.peers import Form, Forms, Problem, aligned
from pipeline.models.layers import LayerNorm, MatMul, Softmax
from pipeline.runtime.ndarray import aligned_empty

Fill = Callable[..., object]  # takes the inputs, and then the output array to fill


def forms(problem: Problem) -> Forms:
    return {name: partial(_form, problem, fill) for name, fill in _fills(problem).items()}


def _form(problem: Problem, fill: Fill) -> Form:
    out = aligned_empty(problem.expected.shape, problem.expected.dtype)
    run = partial(fill, *map(aligned, problem.inputs), out)

    def result() -> Array:
        run()
        return out

    return Form(run, result)


def _fills(problem: Problem) -> dict[str, Fill]:
    match call := problem.call:
        case MatMul() if not call.activation or call.activation.name in _ACTIVATIONS:
            return {"matmul": partial(_dense, call, _product(problem), np.empty_like(problem.expected))}
        case Einsum() if orders := call.matmul_orders():
            product = _product(problem)
            return {"matmul": lambda *arrays: product(*map(np.transpose, arrays, orders))}
        case Einsum():
            path = np.einsum_path(str(call), *problem.inputs)[0]
            wide = problem.expected.dtype
            return {
                "einsum": lambda a, b, out: np.einsum(str(call), a, b, out=out, dtype=wide, optimize=path)
            }
        case Softmax():
            return {"max, exp, sum": partial(_softmax, 1)}
        case LayerNorm():
            return {"mean, vecdot": partial(_layer_norm, call.eps)}
        case Plain("attention"):
            q, k, _ = problem.inputs
            return {"matmul, softmax": partial(_attention, np.empty((*q.shape[:2], k.shape[1]), q.dtype))}
        case Plain("add"):
            return {"add": np.add}
        case Plain("matrix_chain"):
            return {"multi_dot": lambda *arrays: np.linalg.multi_dot(arrays[:-1], out=arrays[-1])}
        case Plain("embedding"):
            return {
                "take": lambda table, ids, out: table.take(ids, 0, out),
                "take, unchecked": lambda table, ids, out: table.take(ids, 0, out, "clip"),
            }
        case Plain("norm"):
            return {"vdot": lambda x, out: np.sqrt(np.vdot(x, x), out=out)}
        case Plain("transpose"):
            return {"copyto": lambda x, out: np.copyto(out, x.T)}
        case Plain("argmax"):
            return {"argmax": lambda x, out: x.argmax(1, out)}
        case Plain("cumsum"):
            return {"cumsum": lambda x, out: x.cumsum(1, out=out)}
        case Plain("histogram"):
            return {"bincount": lambda x, out: np.copyto(out, np.bincount(x, minlength=len(out)))}
        case Plain("scatter_add"):
            return {"add.at": _scatter_add}
    return {}


def _scatter_add(x: Array, ids: Array, out: Array) -> None:
    out.fill(0)
    np.add.at(out, ids, x)


def _product(problem: Problem) -> Fill:
    """Return NumPy's fastest matmul for the problem's type. Narrow types are widened so that BLAS runs."""
    dtype = problem.inputs[0].dtype
    if dtype.name in ("float32", "float64") or (dtype.kind in "iu" and dtype.itemsize > 1):
        return np.matmul
    wide = np.float64 if dtype.kind in "iu" else np.float32
    return lambda a, b, out: np.copyto(out, a.astype(wide) @ b.astype(wide), "unsafe")


def _dense(layer: MatMul, product: Fill, scratch: Array, a: Array, b: Array, *rest: Array) -> None:
    out = rest[-1]
    product(a.mT if layer.trans_a else a, b.mT if layer.trans_b else b, out)
    if layer.alpha != 1:
        out *= layer.alpha
    if layer.bias is not None:
        out += rest[0] if layer.beta == 1 else layer.beta * rest[0]
    if layer.activation:
        _ACTIVATIONS[layer.activation.name](out, scratch, *layer.activation.arguments)


def _gelu(z: Array, scratch: Array) -> None:
    from scipy.special import erf

    erf(np.multiply(z, math.sqrt(0.5), out=scratch), out=scratch)
    scratch += 1
    z *= scratch
    z *= 0.5


_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "relu": lambda z, scratch: np.maximum(z, 0, out=z),
    "tanh": lambda z, scratch: np.tanh(z, out=z),
    "clip": lambda z, scratch, low, high: np.clip(z, low, high, out=z),
    "gelu": _gelu,
}


def _softmax(axis: int, x: Array, out: Array) -> None:
    np.exp(np.subtract(x, x.max(axis, keepdims=True), out=out), out=out)
    out *= 1 / out.sum(axis, keepdims=True)


def _layer_norm(eps: float, x: Array, *rest: Array) -> None:
    *affine, out = rest
    np.subtract(x, x.mean(1, keepdims=True), out=out)
    out *= 1 / np.sqrt(np.vecdot(out, out) / x.shape[1] + eps)[:, None]
    for apply, weights in zip((np.multiply, np.add), affine, strict=False):
        apply(out, weights, out=out)


def _attention(scores: Array, q: Array, k: Array, v: Array, out: Array) -> None:
    np.matmul(q * q.shape[-1] ** -0.5, k.mT, out=scores)
    _softmax(2, scores, scores)
    np.matmul(scores, v, out=out)
