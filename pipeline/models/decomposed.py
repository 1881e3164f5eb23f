"""Recognises functions that exporters decompose into several nodes: smooth activations and layer norm."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from scipy import special

from pipeline.models.graph import Graph, Node, shortest_decimal
from pipeline.models.layers import Activation, LayerNorm
from pipeline.models.nodes import Match, is_row, reduced_axes

_SAMPLES = np.concatenate([np.linspace(-8, 8, 65), [-100, 100]])
_MAX_ACTIVATION_NODES = 12
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power,
    "Erf": special.erf, "Tanh": np.tanh, "Sigmoid": special.expit, "Clip": np.clip,
}  # fmt: skip
_CURVES = {
    "gelu": _SAMPLES * special.ndtr(_SAMPLES),
    "gelu_tanh": _SAMPLES * (1 + np.tanh(math.sqrt(2 / math.pi) * (_SAMPLES + 0.044715 * _SAMPLES**3))) / 2,
    "silu": _SAMPLES * special.expit(_SAMPLES),
    "hard_swish": _SAMPLES * np.clip(_SAMPLES / 6 + 0.5, 0, 1),
}


def decomposed_activation(graph: Graph, tensor: str) -> tuple[Activation, list[Node]] | None:
    """Recognise an activation, such as GELU, that is spelt out in the nodes after `tensor`.

    Return the activation and those nodes, or None.

    Exporters order the arithmetic in many ways, so the nodes are evaluated at sample points and compared with
    known curves. The tolerance allows for constants that were rounded to the tensor's type.
    """
    rounding = float(ml_dtypes.finfo(graph.dtype(tensor)).eps) / 2
    rtol, atol = max(rounding, 2e-5), max(rounding, 2e-6)
    values, nodes = {tensor: _SAMPLES}, list[Node]()
    rank = len(graph.shape(tensor))
    while len(nodes) < _MAX_ACTIVATION_NODES and (step := _next_step(graph, values, rank)):
        node, values[step[0].output] = step
        nodes.append(node)
        # The two forms of GELU differ by less than a 16-bit tolerance, but only the exact one uses Erf.
        has_erf = any(each.kind == "Erf" for each in nodes)
        for name, curve in _CURVES.items():
            if has_erf == (name == "gelu") and np.allclose(values[node.output], curve, rtol, atol):
                whole = graph.has_single_output(nodes) and set(graph.readers[tensor]) <= set(nodes)
                return (Activation(name), nodes) if whole and tensor not in graph.outputs else None
    return None


def _next_step(graph: Graph, values: dict[str, Any], rank: int) -> tuple[Node, Any] | None:
    """Evaluate one more element-wise node whose inputs are all scalars or in `values`.

    Return the node and its result, or None if there is no such node.
    """
    for node in (reader for name in values for reader in graph.readers[name] if reader.output not in values):
        operands = [values[name] if name in values else graph.scalar(name) for name in node.inputs]
        if any(operand is None for operand in operands) or len(graph.shape(node.output)) != rank:
            continue
        with np.errstate(all="ignore"):
            if node.kind == "HardSigmoid":
                slope, offset = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
                return node, np.clip(slope * operands[0] + offset, 0, 1)
            if node.kind in _ELEMENTWISE and (node.kind != "Clip" or len(operands) == 3):
                return node, _ELEMENTWISE[node.kind](*operands)
    return None


class _NoMatchError(Exception):
    pass


def decomposed_layer_norm(graph: Graph, mean: Node) -> Match | None:
    """Match `(x - mean) / sqrt(mean((x - mean)**2) + eps) * gamma + beta` from its first ReduceMean."""
    try:
        nodes, eps = _normalisation(graph, mean)
    except _NoMatchError:
        return None
    shape, axes = graph.shape(mean.inputs[0]), reduced_axes(graph, mean)
    if not graph.has_single_output(nodes) or not axes or axes != [*range(axes[0], len(shape))]:
        return None
    inputs, row = [mean.inputs[0]], shape[axes[0] :]
    for kind in ("Mul", "Add"):
        node = graph.sole_reader(nodes[-1].output, kind)
        weights = node.other(nodes[-1].output) if node else ""
        if not node or weights not in graph.constants or not is_row(graph.operand_shape(node, weights), row):
            break
        nodes.append(node)
        inputs.append(weights)
    layer = LayerNorm(math.prod(shape[: axes[0]]), math.prod(row), eps, len(inputs) > 1, len(inputs) > 2)
    return Match(layer, tuple(nodes), tuple(inputs))


def _normalisation(graph: Graph, mean: Node) -> tuple[list[Node], float]:
    nodes, x = [mean], mean.inputs[0]

    def follow(source: Node, *kinds: str) -> Node:
        """Find a reader of the source's output that is of one of these kinds, and add it to `nodes`."""
        found = [reader for reader in graph.readers[source.output] if reader.kind in kinds]
        if not found:
            raise _NoMatchError
        nodes.append(found[0])
        return found[0]

    def is_square(node: Node) -> bool:
        if node.kind == "Pow":
            return graph.scalar(node.input(1)) == 2
        return node.kind == "Mul" and len(set(node.inputs)) == 1

    differences = [node for node in graph.readers[mean.output] if node.kind == "Sub" and node.inputs[0] == x]
    squares = [reader for node in differences for reader in graph.readers[node.output] if is_square(reader)]
    if not squares:
        raise _NoMatchError
    nodes += [*differences, squares[0]]
    variance = follow(squares[0], "ReduceMean")
    eps = graph.scalar(follow(variance, "Add").other(variance.output))
    last = follow(follow(nodes[-1], "Sqrt"), "Div", "Reciprocal")
    if last.kind == "Reciprocal" or graph.scalar(last.inputs[0]) == 1:
        centred = follow(last, "Mul").other(last.output)
    else:
        centred = last.inputs[0]
    alike = reduced_axes(graph, mean) == reduced_axes(graph, variance)
    kept = all(node.attributes.get("keepdims", 1) for node in (mean, variance))
    if eps is None or not alike or not kept or graph.producers.get(centred) not in differences:
        raise _NoMatchError
    return nodes, shortest_decimal(eps)
