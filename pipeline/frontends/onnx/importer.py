"""Converts the nodes of an ONNX model in order, and names all that cannot be compiled in one error."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from pipeline.base.dtypes import DTYPES
from pipeline.base.errors import UserError
from pipeline.frontends.library.shapes import NotCompilable, UnequalSizes
from pipeline.frontends.onnx import files, functions
from pipeline.frontends.onnx.convert import Scope, convert, initializers, needed_nodes, require_operator
from pipeline.frontends.onnx.inference import StandIns
from pipeline.frontends.onnx.sizes import Setting, hint_for_equal, input_shapes
from pipeline.frontends.onnx.table import Context, DependsOnData
from pipeline.graph import Array, Graph, constant


class UncompilableModel(UserError):
    """Raised when an ONNX model has nodes that cannot be compiled.

    `inputs` names the model's inputs whose values determine a shape.
    """

    def __init__(self, message: str, inputs: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.inputs = frozenset(inputs)


def import_model(
    model: Any, dims: Mapping[str, Setting] | None = None, constants: Mapping[str, Array] | None = None
) -> Graph:
    """Return the graph of an ONNX file, or of a `ModelProto`.

    `dims` sets the inputs' symbolic dimensions. `constants` gives fixed values for some inputs, which are
    then not inputs of the graph.
    """
    file = files.load(model)
    with file.explaining_defects():
        return Importer(file, dims or {}, constants or {}).graph()


@dataclass(frozen=True)
class Outcome:
    """The result of converting one ONNX node: whether it can be compiled, and if not, why."""

    node: Any
    problem: str | None = None  # why it cannot be compiled
    complaint: str | None = None  # why ONNX's own shape inference rejects it as well
    examined: bool = True  # False if the shape of one of its inputs is unknown


class Importer:
    """Converts an ONNX model to a graph. `values` has its tensors, and `outcomes` each node's result.

    `shapes` has the actual shapes of any inputs, in place of the declared ones. With `unused`, nodes that no
    output needs are converted too.
    """

    def __init__(
        self,
        file: files.ModelFile,
        dims: Mapping[str, Setting],
        constants: Mapping[str, Array],
        shapes: Mapping[str, Sequence[int]] | None = None,
        unused: bool = False,
    ) -> None:
        self.file, graph, shapes = file, file.model.graph, shapes or {}
        self.opsets = functions.opsets_of(file.model)
        stored = {
            tensor.name for tensor in (*graph.initializer, *(s.values for s in graph.sparse_initializer))
        }
        inputs = [value for value in graph.input if value.name not in stored and value.name not in constants]
        sizes, named_dims, input_dims = input_shapes(file, inputs, dims, shapes)
        self.g = Context(file, sizes)
        self.values: Scope = initializers(self.g, graph)
        self.values |= {name: constant(name, array) for name, array in constants.items()}
        for value, shape in zip(inputs, input_dims, strict=True):
            self.values[value.name] = self.g.input(
                value.name, shape, self._type_of(value, value.name in shapes)
            )
        self._stand_ins = StandIns(file, self.values, named_dims)
        self._shape_inputs: set[str] = set()
        wanted = [output.name for output in graph.output]
        wanted += [name for node in graph.node for name in node.output if name] if unused else []
        self.outcomes = [
            self._convert(node) for node in needed_nodes(self.g, graph.node, wanted, self.values)
        ]

    def graph(self) -> Graph:
        """Return the converted graph, or raise `UncompilableModel` with a list of every unsupported node."""
        problems: dict[str, list[str]] = {}
        for outcome in self.outcomes:
            if outcome.problem:
                problem = f"{functions.name_of(outcome.node)}: {outcome.problem}"
                problems.setdefault(problem, []).append(functions.label_of(outcome.node))
        outputs = {output.name: self.values[output.name] for output in self.file.model.graph.output}
        for name, value in () if problems else (*((x.name, x) for x in self.g.inputs), *outputs.items()):
            if value and (dtype := self.g.packed.get(value, value.dtype)) not in DTYPES:
                problems.setdefault(f"an input or output of the type {dtype}", []).append(name)
        if problems:
            lines = [f"{self.file} has nodes that cannot be compiled:"]
            lines += [f"  {problem}: {', '.join(map(repr, names))}" for problem, names in problems.items()]
            if count := sum(not outcome.examined for outcome in self.outcomes):
                lines += [f"Later nodes whose shapes depend on these ({count}) may have further problems."]
            raise UncompilableModel("\n".join(lines), self._shape_inputs)
        name = self.file.path.stem if self.file.path else self.file.model.graph.name
        return self.g.finish(name or "network", {name: value for name, value in outputs.items() if value})

    def _type_of(self, value: Any, has_shape: bool) -> str:
        kind = value.type.WhichOneof("value")
        if kind != "tensor_type":
            return str(kind).removesuffix("_type").replace("_", " ")
        if not (has_shape or value.type.tensor_type.HasField("shape")):
            return "tensor of unknown rank"
        return self.file.dtype(value.type.tensor_type.elem_type)

    def _convert(self, node: Any) -> Outcome:
        self.g.source = functions.label_of(node)
        try:
            functions.check(node, self.opsets)
            require_operator(node, self.opsets)
            if any(self.values[name] is None for name in functions.names_read(node)):
                self._stand_ins.define(node)
                return Outcome(node, examined=False)
            convert(self.g, node, self.values, self.opsets)
        except NotCompilable as error:
            if isinstance(error, DependsOnData):
                self._shape_inputs |= {value.name for value in self.g.inputs_behind(error.value)}
            hint = hint_for_equal(*error.dims) if isinstance(error, UnequalSizes) else ""
            return Outcome(node, f"{error}{hint}", self._stand_ins.define(node))
        except UserError:
            raise
        except (
            Exception
        ) as error:  # Converters assume a valid node. If ONNX accepts this one, the bug is ours.
            if complaint := self._stand_ins.define(node):
                return Outcome(node, f"onnx {onnx.__version__} finds it invalid: {complaint}", complaint)
            error.add_note(f"This is a bug in Tilewright, met at the {node.op_type} node '{self.g.source}'.")
            raise
        return Outcome(node)
