"""An ONNX graph with a static shape for every tensor that has one.

Nodes are visited once, in topological order. Small tensors that depend only on initialisers and shapes are
constant-folded on the way, so a Reshape whose target shape is computed by the graph also gets a static shape.
"""

import graphlib
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from pipeline.models.layers.text import Shape
from pipeline.models.onnx_file import MAX_LOADED_ELEMENTS

_STANDARD = ("", "ai.onnx")
_MAX_FOLDED_ELEMENTS = 1 << 20
_SHAPE_QUERIES = ("Shape", "Size")
_NEVER_FOLDED = ("If", "Loop", "Scan", "Random", "Bernoulli", "Multinomial")  # prefixes of node kinds
# ONNX cannot infer shapes for ONNX Runtime's own nodes. These have the type and shape of their first input.
_SAME_SHAPE = {f"com.microsoft.{kind}" for kind in ("Gelu", "FastGelu", "QuickGelu", "BiasGelu")}
# From this opset on, shape inference drops a `ceil_mode` window that starts in the padding, as runtimes do.
_CEIL_MODE_OPSET = 22


class UncoveredError(Exception):
    """A node of a known kind cannot be extracted. The message says why, in a few words."""


class InconsistentError(Exception):
    """The graph contradicts itself, or the sizes that it was given."""


@dataclass(frozen=True, eq=False)
class Node:
    kind: str  # prefixed with the domain, unless that is the standard one
    name: str
    inputs: tuple[str, ...]  # "" for an omitted optional input
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    proto: Any

    @classmethod
    def of(cls, proto: Any) -> "Node":
        kind = str(proto.op_type) if proto.domain in _STANDARD else f"{proto.domain}.{proto.op_type}"
        values = {attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute}
        attributes = {
            name: value.decode(errors="replace") if isinstance(value, bytes) else value
            for name, value in values.items()
        }
        name = proto.name or next(iter(proto.output), kind)
        return cls(kind, name, tuple(proto.input), tuple(proto.output), attributes, proto)

    @property
    def output(self) -> str:
        return self.outputs[0]

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def other(self, name: str) -> str:
        """Return the input of a binary node that is not `name`."""
        return self.inputs[1] if self.inputs[0] == name else self.inputs[0]

    def reads(self) -> Iterator[str]:
        """Yield the node's inputs, and every name that its subgraphs read."""
        yield from filter(None, self.inputs)
        for value in self.attributes.values():
            if isinstance(value, onnx.GraphProto):
                yield from (name for inner in value.node for name in Node.of(inner).reads())


class Graph:
    """`nodes` lists the nodes that run at inference time. Constant-folded nodes are only counted."""

    def __init__(self, model: Any) -> None:
        graph, self._model = model.graph, model
        self._opsets = {
            ("" if each.domain in _STANDARD else each.domain): each.version for each in model.opset_import
        }
        self.opset: int = self._opsets.get("", 1)
        self._declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        self._types = {value.name: value.type for value in graph.input}
        self._values: dict[str, NDArray[Any]] = {}
        self.constants: set[str] = set()
        self.outputs = {value.name for value in graph.output}
        for tensor in graph.initializer:
            self._store(tensor)
        self.nodes: list[Node] = []
        self.producers: dict[str, Node] = {}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        self.folded = 0
        self.fold_errors: dict[str, str] = {}  # by node kind, why ONNX's evaluator could not fold it
        self.unsupported: set[Node] = set()  # nodes that are invalid in the newest opset that onnx knows
        for node in self._sorted([Node.of(proto) for proto in graph.node]):
            self._visit(node)

    def shape(self, name: str) -> Shape:
        if (shape := _static_shape(self._types.get(name))) is None:
            raise UncoveredError("its shape is not static")
        return shape

    def operand_shape(self, node: Node, name: str) -> Shape:
        """Return the shape of a binary node's operand, aligned for NumPy's broadcasting.

        Before opset 7, the attribute `axis` gives the dimension at which the second operand starts.
        """
        shape = self.shape(name)
        if not node.attributes.get("broadcast") or "axis" not in node.attributes or name != node.input(1):
            return shape
        rank = len(self.shape(node.inputs[0]))
        start = int(node.attributes["axis"]) % max(rank, 1)
        return shape + (1,) * (rank - start - len(shape))

    def dtype(self, name: str) -> str:
        if name not in self._types or not self._types[name].tensor_type.elem_type:
            raise UncoveredError("its type is unknown")
        return str(helper.tensor_dtype_to_np_dtype(self._types[name].tensor_type.elem_type).name)

    def value(self, name: str) -> NDArray[Any] | None:
        """Return the value of a small constant, or None for any other tensor."""
        return self._values.get(name)

    def scalar(self, name: str) -> float | None:
        value = self._values.get(name)
        return shortest_decimal(value.item(), value.dtype) if value is not None and value.size == 1 else None

    def sole_reader(self, name: str, *kinds: str) -> Node | None:
        """Return the tensor's only reader, if that node is of one of these kinds."""
        readers = self.readers[name]
        sole = len(readers) == 1 and name not in self.outputs
        return (
            readers[0] if sole and readers[0].kind in kinds and readers[0] not in self.unsupported else None
        )

    def has_single_output(self, nodes: list[Node]) -> bool:
        """Whether the last node's output is the only one that the rest of the graph needs."""
        inner = [name for node in nodes for name in node.outputs if name and name != nodes[-1].output]
        return all(name not in self.outputs and set(self.readers[name]) <= set(nodes) for name in inner)

    def _is_static(self, name: str) -> bool:
        return _static_shape(self._types.get(name)) is not None

    def _store(self, tensor: Any) -> None:
        self._types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        self.constants.add(tensor.name)
        if math.prod(tensor.dims) <= MAX_LOADED_ELEMENTS:
            self._values[tensor.name] = numpy_helper.to_array(tensor)

    def _sorted(self, nodes: list[Node]) -> list[Node]:
        """Return the nodes in topological order, which is the file's own order where possible."""
        positions = {name: index for index, node in enumerate(nodes) for name in node.outputs}
        sparse = {tensor.values.name for tensor in self._model.graph.sparse_initializer}
        made = {*positions, *self._types, *sparse}
        for node in nodes:
            if missing := [name for name in node.inputs if name and name not in made]:
                raise InconsistentError(f"the node '{node.name}' reads '{missing[0]}', which is undefined")
        needs = {
            index: {positions[n] for n in node.reads() if n in positions} for index, node in enumerate(nodes)
        }
        if all(need < index for index, before in needs.items() for need in before):
            return nodes
        try:
            return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
        except graphlib.CycleError:
            raise InconsistentError("its nodes form a cycle") from None

    def _visit(self, node: Node) -> None:
        self._infer(node)
        is_shape_query = node.kind in _SHAPE_QUERIES and self._is_static(node.inputs[0])
        if is_shape_query or (
            set(node.reads()) <= self.constants and not node.kind.startswith(_NEVER_FOLDED)
        ):
            self.constants.update(node.outputs)
            self.folded += 1
            self._evaluate(node, is_shape_query)
            return
        self.nodes.append(node)
        self.producers |= dict.fromkeys(node.outputs, node)
        for name in dict.fromkeys(node.reads()):
            self.readers[name].append(node)

    def _infer(self, node: Node) -> None:
        """Record the types of the node's outputs: inferred if possible, and else as the file declares."""
        if node.kind in _SAME_SHAPE and node.input(0) in self._types:
            self._types |= dict.fromkeys(node.outputs, self._types[node.inputs[0]])
        else:
            self._types |= self._infer_with_onnx(node)
        for name in node.outputs:
            if not self._is_static(name) and _static_shape(self._declared.get(name)) is not None:
                self._types[name] = self._declared[name]

    def _infer_with_onnx(self, node: Node) -> dict[str, Any]:
        """Run ONNX's shape inference on a model that has only this node."""
        reads = [name for name in dict.fromkeys(node.reads()) if name in self._types]
        known = [
            name for name in reads if name in self._values and self._values[name].size <= MAX_LOADED_ELEMENTS
        ]
        graph = helper.make_graph(
            [node.proto],
            "node",
            [helper.make_value_info(name, self._types[name]) for name in reads],
            [],
            [numpy_helper.from_array(self._values[name], name) for name in known],
        )
        opset = max(self.opset, _CEIL_MODE_OPSET) if node.attributes.get("ceil_mode") else self.opset
        opsets = [helper.make_opsetid(*each) for each in (self._opsets | {"": opset}).items()]
        model = helper.make_model(graph, opset_imports=opsets)
        strict = node.proto.domain in _STANDARD and all(self._is_static(name) for name in node.inputs if name)
        try:
            inferred = shape_inference.infer_shapes(model, strict_mode=strict).graph.value_info
        except shape_inference.InferenceError as error:
            if self.opset <= onnx.defs.onnx_opset_version():
                raise InconsistentError(f"the node '{node.name}' does not fit its inputs: {error}") from None
            self.unsupported.add(node)  # a newer opset may allow what this one does not
            return {}
        return {value.name: value.type for value in inferred}

    def _evaluate(self, node: Node, is_shape_query: bool) -> None:
        shapes = [_static_shape(self._types.get(name)) for name in node.outputs]
        if any(shape is not None and math.prod(shape) > _MAX_FOLDED_ELEMENTS for shape in shapes):
            return
        if is_shape_query:
            feeds = {node.inputs[0]: np.broadcast_to(0, self.shape(node.inputs[0]))}
        elif all(name in self._values for name in node.reads()):
            feeds = {name: self._values[name] for name in node.reads()}
        else:
            return
        ends = (
            [helper.make_empty_tensor_value_info(name) for name in names] for names in (feeds, node.outputs)
        )
        graph = helper.make_graph([node.proto], "node", *ends)
        try:
            with warnings.catch_warnings(action="ignore"):
                results = ReferenceEvaluator(graph, self._opsets).run(None, feeds)
        except Exception as error:  # the evaluator raises any type for a node or a value that it lacks
            self.fold_errors[node.kind] = f"{type(error).__name__}: {error}".splitlines()[0][:160]
            return
        for name, result in zip(node.outputs, results, strict=False):
            if isinstance(result, np.ndarray | np.generic):  # not a sequence or an absent optional
                self._values[name] = value = np.asarray(result)
                element = helper.np_dtype_to_tensor_dtype(value.dtype)
                self._types[name] = helper.make_tensor_type_proto(element, value.shape)


def shortest_decimal(number: float, dtype: Any = np.float32) -> float:
    """Return the shortest decimal that rounds to this float32: 1e-05 for 9.999999747378752e-06."""
    return float(str(np.float32(number))) if dtype == np.float32 else float(number)


def _static_shape(type_: Any) -> Shape | None:
    if type_ is None or not type_.tensor_type.HasField("shape"):
        return None
    dims = type_.tensor_type.shape.dim
    static = all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims)
    return tuple(dim.dim_value for dim in dims) if static else None
