"""An imported ONNX model, as the layer extraction sees it: nodes, with the shapes that the importer found."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.frontends.onnx import functions
from pipeline.frontends.onnx.importer import Importer
from pipeline.models.layers.text import Shape

_SHAPE_QUERIES = ("Shape", "Size")
_NEVER_FOLDED = ("If", "Loop", "Scan", "Random", "Bernoulli", "Multinomial")  # prefixes of node kinds


class UncoveredError(Exception):
    """Raised when an ONNX node of a known kind cannot become a workload. The message says why."""


@dataclass(frozen=True, eq=False)
class Node:
    kind: str  # prefixed with the domain, unless that is the standard one
    name: str
    inputs: tuple[str, ...]  # "" for an omitted optional input
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    reads: tuple[str, ...]  # the inputs, and the outer tensors that its subgraphs read

    @classmethod
    def of(cls, proto: Any) -> "Node":
        attributes = {attribute.name: functions.value_of(attribute) for attribute in proto.attribute}
        names = functions.name_of(proto), functions.label_of(proto)
        reads = tuple(dict.fromkeys(functions.names_read(proto)))
        return cls(*names, tuple(proto.input), tuple(proto.output), attributes, reads)

    @property
    def output(self) -> str:
        return self.outputs[0]

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def other(self, name: str) -> str:
        """Return the input of a binary node that is not `name`."""
        return self.inputs[1] if self.inputs[0] == name else self.inputs[0]


class Graph:
    """An ONNX model's graph with its tensors' shapes, from which layers are extracted as workloads.

    `nodes` lists the nodes that run at inference time. Those that compute constants are only counted.
    """

    def __init__(self, imported: Importer) -> None:
        graph, self._values = imported.file.model.graph, imported.values
        self.opset: int = imported.opsets.get("", 1)
        self.constants = {tensor.name for tensor in graph.initializer}
        self.outputs = {value.name for value in graph.output}
        self.nodes: list[Node] = []
        self.producers: dict[str, Node] = {}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        self.folded = 0
        self.fold_errors: dict[str, str] = {}  # by node kind, why a constant could not be computed
        self.unsupported: dict[Node, str] = {}  # why ONNX finds a node invalid
        for outcome in imported.outcomes:
            node = Node.of(outcome.node)
            if outcome.complaint:
                self.unsupported[node] = outcome.complaint
            if self._is_constant(node):
                self.constants.update(node.outputs)
                self.folded += 1
                self.fold_errors |= {node.kind: outcome.problem} if outcome.problem else {}
                continue
            self.nodes.append(node)
            self.producers |= dict.fromkeys(node.outputs, node)
            for name in node.reads:
                self.readers[name].append(node)

    def shape(self, name: str) -> Shape:
        value = self._values.get(name)
        if value is None or value.dtype not in functions.ELEMENT_TYPES:
            raise UncoveredError("its shape is not static")
        return value.bound_shape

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
        if (value := self._values.get(name)) is None:
            raise UncoveredError("its type is unknown")
        return value.dtype

    def value(self, name: str) -> NDArray[Any] | None:
        """Return the elements of a constant, if the importer has computed them."""
        return value.data if (value := self._values.get(name)) else None

    def scalar(self, name: str) -> float | None:
        value = self.value(name)
        return shortest_decimal(value.item(), value.dtype) if value is not None and value.size == 1 else None

    def sole_reader(self, name: str, *kinds: str) -> Node | None:
        """Return the tensor's only reader, if that node is of one of these kinds."""
        readers = self.readers[name]
        sole = len(readers) == 1 and name not in self.outputs
        return (
            readers[0] if sole and readers[0].kind in kinds and readers[0] not in self.unsupported else None
        )

    def has_single_output(self, nodes: list[Node]) -> bool:
        """Return whether the rest of the graph uses nothing from `nodes` but the last one's output."""
        inner = [name for node in nodes for name in node.outputs if name and name != nodes[-1].output]
        return all(name not in self.outputs and set(self.readers[name]) <= set(nodes) for name in inner)

    def _is_constant(self, node: Node) -> bool:
        if node.kind in _SHAPE_QUERIES and self.value(node.output) is not None:
            return True
        return self.constants.issuperset(node.reads) and not node.kind.startswith(_NEVER_FOLDED)


def shortest_decimal(number: float, dtype: Any = np.float32) -> float:
    """Return the shortest decimal that rounds to this float32: 1e-05 for 9.999999747378752e-06."""
    return float(str(np.float32(number))) if dtype == np.float32 else float(number)
