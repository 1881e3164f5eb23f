"""Fuses the scale, bias, batch norm and activation that follow a convolution or a matrix product."""

import math
from contextlib import suppress
from dataclasses import replace

from pipeline.models.decomposed import decomposed_activation
from pipeline.models.graph import Graph, Node, UncoveredError, shortest_decimal
from pipeline.models.layers import Activation, Conv, MatMul
from pipeline.models.nodes import Match, bias_axes, is_row

# For each kind of node: the activation's name, and the attributes that hold its arguments, with defaults.
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "Relu": ("relu", {}),
    "Gelu": ("gelu", {}),
    "com.microsoft.Gelu": ("gelu", {}),
    "Sigmoid": ("sigmoid", {}),
    "Tanh": ("tanh", {}),
    "HardSwish": ("hard_swish", {}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Elu": ("elu", {"alpha": 1.0}),
    "Clip": ("clip", {"min": -math.inf, "max": math.inf}),
}


def fusions(graph: Graph, match: Match) -> list[Match]:
    """Fuse the scale, bias, batch norm and activation that follow a layer, one after another.

    Return the layer's match after each fusion. A node is fused only if nothing else reads its input.
    """
    found = [match]
    for absorb in (_scale, _bias, _batch_norm, _activation):
        with suppress(UncoveredError):
            if fused := absorb(graph, found[-1]):
                found.append(fused)
    return found[1:]


def _constant_operand(graph: Graph, match: Match, *kinds: str) -> tuple[Node, str] | None:
    """Return the node of one of these `kinds` that combines the layer's output with a constant.

    The constant's name is returned with it. The result is None if there is no such node, or if it broadcasts
    the output to a larger shape.
    """
    node = graph.sole_reader(match.output, *kinds)
    if not node or node.other(match.output) not in graph.constants:
        return None
    return (node, node.other(match.output)) if graph.shape(node.output) == graph.shape(match.output) else None


def _scale(graph: Graph, match: Match) -> Match | None:
    layer, found = match.layer, _constant_operand(graph, match, "Mul", "Div")
    if not (isinstance(layer, MatMul) and layer.bias is None and found):
        return None
    node, factor = found[0], graph.scalar(found[1])
    if not factor or not math.isfinite(factor) or (node.kind == "Div" and node.inputs[0] != match.output):
        return None
    alpha = layer.alpha * factor ** (-1 if node.kind == "Div" else 1)
    return match.extended(replace(layer, alpha=alpha), node)


def _bias(graph: Graph, match: Match) -> Match | None:
    if not (found := _constant_operand(graph, match, "Add")):
        return None
    layer, (node, bias) = match.layer, found
    shape, output = graph.operand_shape(node, bias), graph.shape(match.output)
    if isinstance(layer, Conv):
        fits = not layer.bias and is_row(shape, (layer.filters, *[1] * len(layer.window)))
        return match.extended(replace(layer, bias=True), node, operand=bias) if fits else None
    if not isinstance(layer, MatMul) or layer.bias is not None or output[-1:] != (layer.n,):
        return None
    fits = is_row(shape, (layer.n,)) or math.prod(shape) == 1 or output == (layer.m, layer.n)
    return match.extended(replace(layer, bias=bias_axes(shape)), node, operand=bias) if fits else None


def _batch_norm(graph: Graph, match: Match) -> Match | None:
    """Fuse the batch norm that follows a convolution into its match, or return None if there is none.

    The caller folds the statistics into the constant weights and the bias.
    """
    layer, node = match.layer, graph.sole_reader(match.output, "BatchNormalization")
    if not (isinstance(layer, Conv) and node):
        return None
    if node.attributes.get("training_mode") or any(node.outputs[1:]):
        return None
    if not {*match.inputs[1:], *node.inputs[1:]} <= graph.constants:
        return None
    return match.extended(replace(layer, bias=True), node, operand="" if layer.bias else node.inputs[2])


def _activation(graph: Graph, match: Match) -> Match | None:
    if not isinstance(layer := match.layer, Conv | MatMul):
        return None
    found = decomposed_activation(graph, match.output) or _named_activation(graph, match.output)
    return match.extended(replace(layer, activation=found[0]), *found[1]) if found else None


def _named_activation(graph: Graph, tensor: str) -> tuple[Activation, list[Node]] | None:
    if not (node := graph.sole_reader(tensor, *_ACTIVATIONS)) or node.inputs[0] != tensor:
        return None
    name, defaults = _ACTIVATIONS[node.kind]
    arguments = []
    for position, (key, default) in enumerate(defaults.items(), 1):
        given = node.input(position)
        value = graph.scalar(given) if given else shortest_decimal(node.attributes.get(key, default))
        if value is None:
            return None
        arguments.append(value)
    if node.attributes.get("approximate") == "tanh":
        name = "gelu_tanh"
    return Activation(name, tuple(arguments)), [node]
