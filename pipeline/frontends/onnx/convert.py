"""Converts one ONNX node: by its converter, by inlining an `If`'s branch, or by its ONNX function body."""

import graphlib
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import onnx

from pipeline.base.dtypes import DTYPES
from pipeline.frontends.library.shapes import NotCompilable, require
from pipeline.frontends.onnx import functions
from pipeline.frontends.onnx.operators import CONVERTERS, KEEP_PRECISION, TAKE_PACKED, reason_for_refusing
from pipeline.frontends.onnx.table import Context
from pipeline.graph import Value

Scope = MutableMapping[str, Value | None]  # None stands for a tensor whose shape is unknown
Opsets = Mapping[str, int]


def initializers(g: Context, graph: Any) -> dict[str, Value | None]:
    sparse = {each.values.name: tuple(each.dims) for each in graph.sparse_initializer}
    dense: dict[str, Value | None] = {
        tensor.name: g.tensor(tensor, tensor.name) for tensor in graph.initializer
    }
    return dense | {name: Value(name, shape, "sparse tensor") for name, shape in sparse.items()}


def needed_nodes(g: Context, nodes: Sequence[Any], outputs: Sequence[str], scope: Scope) -> list[Any]:
    """Return the nodes that the outputs depend on, each after those whose results it reads."""
    producers = {name: position for position, node in enumerate(nodes) for name in node.output if name}

    def producers_of(names: Sequence[str]) -> list[int]:
        for name in names:
            if name not in producers and name not in scope:
                raise g.file.damaged(f"nothing defines the tensor '{name}'")
        return [producers[name] for name in names if name in producers]

    earlier: dict[int, list[int]] = {}
    pending = producers_of(outputs)
    while pending:
        if (position := pending.pop()) not in earlier:
            earlier[position] = producers_of(functions.names_read(nodes[position]))
            pending += earlier[position]
    if all(before < position for position in earlier for before in earlier[position]):
        return [nodes[position] for position in sorted(earlier)]
    try:
        return [nodes[position] for position in graphlib.TopologicalSorter(earlier).static_order()]
    except graphlib.CycleError:
        raise g.file.damaged("its nodes form a cycle") from None


def require_operator(node: Any, opsets: Opsets) -> None:
    """Raise `NotCompilable` if the node's operator has no converter and no ONNX function body."""
    name = functions.name_of(node)
    if name not in CONVERTERS and name != "If" and not functions.has_body(node, opsets):
        raise NotCompilable(reason_for_refusing(name))


def convert(g: Context, node: Any, scope: Scope, opsets: Opsets) -> None:
    """Convert one ONNX node, and add its outputs to `scope` by name. Raise `NotCompilable` on failure."""
    require_operator(node, opsets)
    name, inputs = functions.name_of(node), [scope[read] if read else None for read in node.input]
    for value in filter(None, inputs):
        dtype = value.dtype if name in TAKE_PACKED else g.packed.get(value, value.dtype)
        require(dtype in DTYPES, f"the type {dtype} is not supported")
    results: Sequence[Value | None]
    if name in CONVERTERS:
        g.opset, g.wanted = opsets[functions.domain_of(node)], list(map(bool, node.output))
        attributes = {attribute.name: functions.value_of(attribute) for attribute in node.attribute}
        call = g.call_unrounded if name in KEEP_PRECISION else g.call
        results = call(CONVERTERS[name], inputs, attributes)
    elif name == "If":
        results = _take_branch(g, node, inputs[0], scope, opsets)
    else:
        body = functions.body_of(node, inputs, opsets)
        inner: Scope = {name: value for name, value in zip(body.input, inputs, strict=False) if value}
        wanted = [name for name, output in zip(body.output, node.output, strict=False) if output]
        _convert_inner(g, body.node, wanted, inner, {**opsets, **functions.opsets_of(body)})
        results = [inner.get(name) for name in body.output]
    for position, output in enumerate(node.output):
        is_computed = position < len(results) and results[position]
        require(is_computed or not output, f"its output {position} is not supported")
    scope.update({output: result for output, result in zip(node.output, results, strict=False) if output})


def _take_branch(
    g: Context, node: Any, condition: Value | None, scope: Scope, opsets: Opsets
) -> list[Value | None]:
    """Convert the branch of an `If` node that its constant condition selects, and return its outputs."""
    known = g.known(condition) if condition else None
    if known is None or known.dtype == object or known.size != 1:
        raise NotCompilable(reason_for_refusing("If"))
    branch = onnx.helper.get_node_attr_value(node, "then_branch" if known.item() else "else_branch")
    inner, outputs = ChainMap(initializers(g, branch), scope), [output.name for output in branch.output]
    _convert_inner(g, branch.node, outputs, inner, opsets)
    return [inner[name] for name in outputs]


def _convert_inner(
    g: Context, nodes: Sequence[Any], outputs: Sequence[str], scope: Scope, opsets: Opsets
) -> None:
    """Convert the nodes of a branch or of a function. An error is reported for the node that holds them."""
    for node in needed_nodes(g, nodes, outputs, scope):
        try:
            convert(g, node, scope, opsets)
        except NotCompilable as error:
            error.args = (f"in its {node.op_type}, {error}",)
            raise
