"""Converts the nodes of an ONNX model in order, and names all that cannot be compiled in one error."""

import graphlib
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import onnx

from pipeline.base.dtypes import DTYPES
from pipeline.base.errors import UserError
from pipeline.frontends.library.shapes import NotCompilable, require
from pipeline.frontends.onnx import files, functions
from pipeline.frontends.onnx.operators import CONVERTERS, TAKE_PACKED, reason_for_refusing
from pipeline.frontends.onnx.sizes import Setting, input_shapes
from pipeline.frontends.onnx.table import Context, DependsOnData
from pipeline.graph import Array, Graph, Value, constant

Scope = MutableMapping[str, Value | None]  # None stands for a result of a node that cannot be compiled
Opsets = Mapping[str, int]


class UncompilableModel(UserError):
    """Some nodes cannot be compiled. `inputs` are those on whose data a shape depends."""

    def __init__(self, message: str, inputs: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.inputs = frozenset(inputs)


def import_model(
    model: Any, dims: Mapping[str, Setting] | None = None, constants: Mapping[str, Array] | None = None
) -> Graph:
    """Return the graph of an ONNX file, or of a `ModelProto`.

    `dims` sets the inputs' symbolic dimensions. `constants` fixes some inputs, which the graph then lacks.
    """
    return Importer(files.load(model), dims or {}, constants or {}, {}).graph()


class Importer:
    """`values` has the model's tensors by name, and `problems` the nodes that each reason applies to."""

    def __init__(
        self,
        file: files.ModelFile,
        dims: Mapping[str, Setting],
        constants: Mapping[str, Array],
        shapes: Mapping[str, Sequence[int]],
    ) -> None:
        """`shapes` has the actual shapes of any inputs, which replace those that the model declares."""
        self.file, graph = file, file.model.graph
        self.problems: dict[str, list[str]] = {}
        self._shape_inputs: set[str] = set()
        self._unexamined = 0
        stored = {tensor.name for tensor in graph.initializer} | {
            s.values.name for s in graph.sparse_initializer
        }
        inputs = [value for value in graph.input if value.name not in stored and value.name not in constants]
        sizes, input_dims = input_shapes(file, inputs, dims, shapes)
        self.g = Context(file, sizes)
        self.values: Scope = {name: constant(name, array) for name, array in constants.items()}
        for value, shape in zip(inputs, input_dims, strict=True):
            self.values[value.name] = self.g.input(
                value.name, shape, self._type_of(value, value.name in shapes)
            )
        self._convert_graph(graph, self.values, functions.opsets_of(file.model), top=True)

    def graph(self) -> Graph:
        outputs = {output.name: self.values[output.name] for output in self.file.model.graph.output}
        for kind, values in (("input", {value.name: value for value in self.g.inputs}), ("output", outputs)):
            for name, value in values.items():
                if value and (dtype := self.g.packed.get(value, value.dtype)) not in DTYPES:
                    self.problems.setdefault(f"{kind}: the type {dtype} is not supported", []).append(name)
        if self.problems:
            lines = [
                f"  {problem}: {', '.join(map(repr, names))}" for problem, names in self.problems.items()
            ]
            if self._unexamined:
                lines += [f"The nodes that depend on them ({self._unexamined}) may have further problems."]
            heading = f"{self.file} has nodes that cannot be compiled:"
            raise UncompilableModel("\n".join([heading, *lines]), self._shape_inputs)
        name = self.file.path.stem if self.file.path else self.file.model.graph.name
        return self.g.finish(name or "network", {name: value for name, value in outputs.items() if value})

    def _type_of(self, value: Any, has_shape: bool) -> str:
        kind = value.type.WhichOneof("value")
        if kind != "tensor_type":
            return str(kind).removesuffix("_type").replace("_", " ")
        if not (has_shape or value.type.tensor_type.HasField("shape")):
            return "tensor of unknown rank"
        return self.file.dtype(value.type.tensor_type.elem_type)

    def _convert_graph(
        self, graph: Any, scope: Scope, opsets: Opsets, top: bool = False
    ) -> list[Value | None]:
        for tensor in graph.initializer:
            if tensor.name not in scope or not top:
                self.g.source = tensor.name if top else self.g.source
                scope[tensor.name] = self.g.tensor(tensor, tensor.name)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = Value(sparse.values.name, tuple(sparse.dims), "sparse tensor")
        outputs = [output.name for output in graph.output]
        for node in self._needed(graph.node, outputs, scope):
            if top:
                self._convert_or_report(node, opsets)
            else:
                self._convert_inner(node, scope, opsets)
        return [scope[name] for name in outputs]

    def _needed(self, nodes: Sequence[Any], outputs: Sequence[str], scope: Scope) -> list[Any]:
        """Return the nodes that the outputs depend on, each after those whose results it reads."""
        producers = {name: position for position, node in enumerate(nodes) for name in node.output if name}

        def producers_of(names: Iterable[str]) -> list[int]:
            for name in names:
                if name and name not in producers and name not in scope:
                    raise self.file.damaged(f"nothing defines the tensor '{name}'")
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
            raise self.file.damaged("its nodes form a cycle") from None

    def _convert_or_report(self, node: Any, opsets: Opsets) -> None:
        self.g.source = node.name or next(filter(None, node.output))
        self.values.update(dict.fromkeys(filter(None, node.output)))
        try:
            functions.check(node, opsets)
            self._convert(node, self.values, opsets)
        except NotCompilable as error:
            self.problems.setdefault(f"{functions.name_of(node)}: {error}", []).append(self.g.source)
            if isinstance(error, DependsOnData):
                self._shape_inputs |= {value.name for value in self.g.inputs_behind(error.value)}
        except UserError:
            raise
        except Exception as error:
            error.add_note(f"This is a bug in Tilewright, met at the {node.op_type} node '{self.g.source}'.")
            raise

    def _convert_inner(self, node: Any, scope: Scope, opsets: Opsets) -> None:
        """Convert a node of a branch or of a function. The enclosing node is the one that is reported."""
        try:
            self._convert(node, scope, opsets)
        except NotCompilable as error:
            error.args = (f"in its {node.op_type}, {error}",)
            raise

    def _convert(self, node: Any, scope: Scope, opsets: Opsets) -> None:
        name = functions.name_of(node)
        if name not in CONVERTERS and name != "If" and not functions.has_body(node, opsets):
            raise NotCompilable(reason_for_refusing(name))
        if any(scope[read] is None for read in functions.names_read(node) if read):
            self._unexamined += 1
            return
        inputs = [scope[read] if read else None for read in node.input]
        for value in filter(None, inputs):
            dtype = value.dtype if name in TAKE_PACKED else self.g.packed.get(value, value.dtype)
            require(dtype in DTYPES, f"the type {dtype} is not supported")
        results: Sequence[Value | None]
        if name in CONVERTERS:
            self.g.opset, self.g.wanted = opsets[functions.domain_of(node)], list(map(bool, node.output))
            attributes = {attribute.name: functions.value_of(attribute) for attribute in node.attribute}
            results = self.g.call(CONVERTERS[name], inputs, attributes)
        elif name == "If":
            results = self._take_branch(node, inputs[0], scope, opsets)
        else:
            results = self._expand(node, inputs, opsets)
        for position, output in enumerate(node.output):
            if output:
                require(
                    position < len(results) and results[position], f"its output {position} is not supported"
                )
                scope[output] = results[position]

    def _take_branch(
        self, node: Any, condition: Value | None, scope: Scope, opsets: Opsets
    ) -> list[Value | None]:
        """Convert the branch of an `If` node that its constant condition selects.

        Exporters write an `If` for a test on shapes, which is decided here.
        """
        known = self.g.known(condition) if condition else None
        if known is None or known.dtype == object or known.size != 1:
            raise NotCompilable(reason_for_refusing("If"))
        branch = onnx.helper.get_node_attr_value(node, "then_branch" if known.item() else "else_branch")
        return self._convert_graph(branch, ChainMap({}, scope), opsets)

    def _expand(self, node: Any, inputs: Sequence[Value | None], opsets: Opsets) -> list[Value | None]:
        body = functions.body_of(node, inputs, opsets)
        scope: Scope = {name: value for name, value in zip(body.input, inputs, strict=False) if value}
        wanted = [name for name, output in zip(body.output, node.output, strict=False) if output]
        for inner in self._needed(body.node, wanted, scope):
            self._convert_inner(inner, scope, {**opsets, **functions.opsets_of(body)})
        return [scope.get(name) for name in body.output]
