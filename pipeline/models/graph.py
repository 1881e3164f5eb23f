"""An ONNX graph with a static shape for every tensor that has one.

Nodes are visited once, in order. Small tensors that depend only on initialisers and shapes are evaluated on
the way, so a Reshape to a shape that the graph computes for itself is as static as any other.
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
from pipeline.models.onnx_file import SMALL

_STANDARD = ("", "ai.onnx")
_FOLDED = 1 << 20  # elements of the largest tensor that is evaluated
_OF_SHAPE = ("Shape", "Size")
_NEVER_FOLDED = ("If", "Loop", "Scan", "Random", "Bernoulli", "Multinomial")  # prefixes


class UncoveredError(Exception):
    """A node of a known kind cannot be extracted. The message says why, in a few words."""


class InconsistentError(Exception):
    """The graph contradicts itself, or the sizes that it was given."""


@dataclass(frozen=True, eq=False)
class Node:
    kind: str  # with its domain, unless that is the standard one
    name: str
    inputs: tuple[str, ...]  # "" where an optional one is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    proto: Any

    @classmethod
    def of(cls, proto: Any) -> "Node":
        kind = proto.op_type if proto.domain in _STANDARD else f"{proto.domain}.{proto.op_type}"
        values = {attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute}
        attributes = {
            name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()
        }
        name = proto.name or proto.output[0]
        return cls(kind, name, tuple(proto.input), tuple(proto.output), attributes, proto)

    @property
    def output(self) -> str:
        return self.outputs[0]

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def other(self, name: str) -> str:
        """Of a node with two inputs, the one that is not `name`."""
        return self.inputs[self.inputs[0] == name]

    def reads(self) -> Iterator[str]:
        """Its inputs, and every name that its subgraphs mention."""
        yield from filter(None, self.inputs)
        for value in self.attributes.values():
            if isinstance(value, onnx.GraphProto):
                yield from (name for inner in value.node for name in Node.of(inner).reads())


class Graph:
    """`nodes` are those that run at inference: what depends only on constants and shapes is left out."""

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
        for node in self._sorted([Node.of(proto) for proto in graph.node]):
            self._visit(node)

    def shape(self, name: str) -> Shape:
        if (shape := _static_shape(self._types.get(name))) is None:
            raise UncoveredError("its shape is not static")
        return shape

    def dtype(self, name: str) -> str:
        if name not in self._types or not self._types[name].tensor_type.elem_type:
            raise UncoveredError("its type is unknown")
        return str(helper.tensor_dtype_to_np_dtype(self._types[name].tensor_type.elem_type).name)

    def value(self, name: str) -> NDArray[Any] | None:
        """Of a small constant."""
        return self._values.get(name)

    def scalar(self, name: str) -> float | None:
        value = self._values.get(name)
        return shortest(value.item(), value.dtype) if value is not None and value.size == 1 else None

    def sole_reader(self, name: str, *kinds: str) -> Node | None:
        """The node of one of these kinds, if nothing else needs the tensor."""
        readers = self.readers[name]
        sole = len(readers) == 1 and name not in self.outputs
        return readers[0] if sole and readers[0].kind in kinds else None

    def is_closed(self, nodes: list[Node]) -> bool:
        """Whether the last node's output is the only one that the rest of the graph needs."""
        inner = [name for node in nodes for name in node.outputs if name and name != nodes[-1].output]
        return all(name not in self.outputs and set(self.readers[name]) <= set(nodes) for name in inner)

    def _is_static(self, name: str) -> bool:
        return _static_shape(self._types.get(name)) is not None

    def _store(self, tensor: Any) -> None:
        self._types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        self.constants.add(tensor.name)
        if math.prod(tensor.dims) <= SMALL:
            self._values[tensor.name] = numpy_helper.to_array(tensor)

    def _sorted(self, nodes: list[Node]) -> list[Node]:
        """The file's order, unless a tool has left that unsorted."""
        places = {name: place for place, node in enumerate(nodes) for name in node.outputs}
        sparse = {tensor.values.name for tensor in self._model.graph.sparse_initializer}
        made = {*places, *self._types, *sparse}
        for node in nodes:
            if missing := [name for name in node.inputs if name and name not in made]:
                raise InconsistentError(f"the node '{node.name}' reads '{missing[0]}', which nothing makes")
        needs = {place: {places[n] for n in node.reads() if n in places} for place, node in enumerate(nodes)}
        if all(need < place for place, before in needs.items() for need in before):
            return nodes
        return [nodes[place] for place in graphlib.TopologicalSorter(needs).static_order()]

    def _visit(self, node: Node) -> None:
        self._infer(node)
        measures = node.kind in _OF_SHAPE and self._is_static(node.inputs[0])
        if measures or (set(node.reads()) <= self.constants and not node.kind.startswith(_NEVER_FOLDED)):
            self.constants.update(node.outputs)
            self.folded += 1
            self._evaluate(node, measures)
            return
        self.nodes.append(node)
        self.producers |= dict.fromkeys(node.outputs, node)
        for name in dict.fromkeys(node.reads()):
            self.readers[name].append(node)

    def _infer(self, node: Node) -> None:
        """By ONNX's own inference, on a model of this node alone. Failing that, what the file declares."""
        reads = [name for name in dict.fromkeys(node.reads()) if name in self._types]
        known = [name for name in reads if name in self._values and self._values[name].size <= SMALL]
        graph = helper.make_graph(
            [node.proto],
            "node",
            [helper.make_value_info(name, self._types[name]) for name in reads],
            [],
            [numpy_helper.from_array(self._values[name], name) for name in known],
        )
        opsets = [helper.make_opsetid(*each) for each in self._opsets.items()]
        model = helper.make_model(graph, opset_imports=opsets)
        strict = all(self._is_static(name) for name in node.inputs if name)
        strict &= node.proto.domain in _STANDARD and self.opset <= onnx.defs.onnx_opset_version()
        try:
            inferred = shape_inference.infer_shapes(model, strict_mode=strict).graph.value_info
        except shape_inference.InferenceError as error:
            raise InconsistentError(f"the node '{node.name}' does not fit its inputs: {error}") from None
        self._types |= {value.name: value.type for value in inferred}
        for name in node.outputs:
            if not self._is_static(name) and _static_shape(self._declared.get(name)) is not None:
                self._types[name] = self._declared[name]

    def _evaluate(self, node: Node, measures: bool) -> None:
        shapes = [_static_shape(self._types.get(name)) for name in node.outputs]
        if any(shape is not None and math.prod(shape) > _FOLDED for shape in shapes):
            return
        if measures:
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
            for name, value in zip(node.outputs, map(np.asarray, results), strict=True):
                element = helper.np_dtype_to_tensor_dtype(value.dtype)
                self._values[name] = value
                self._types[name] = helper.make_tensor_type_proto(element, value.shape)
        except Exception:  # the evaluator lacks this node. What needs its value is reported as not static.
            return


def shortest(number: float, dtype: Any = np.float32) -> float:
    """The number as its author wrote it: 1e-05, where the file holds 9.999999747378752e-06."""
    return float(str(np.float32(number))) if dtype == np.float32 else float(number)


def _static_shape(type_: Any) -> Shape | None:
    if type_ is None or not type_.tensor_type.HasField("shape"):
        return None
    dims = type_.tensor_type.shape.dim
    static = all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims)
    return tuple(dim.dim_value for dim in dims) if static else None
