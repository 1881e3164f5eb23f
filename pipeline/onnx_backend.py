"""ONNX's back-end interface, on compiled kernels. Importing this module needs `onnx`.

    outputs = pipeline.onnx_backend.prepare(model).run(inputs)

The interface gives no sizes for symbolic dimensions, and lets a shape or an axis be an input. Such a model is
compiled when it runs, once for each distinct set of those sizes and values.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from pipeline.base.errors import UserError
from pipeline.codegen.hardware.host import host_target
from pipeline.compiler import Compiler
from pipeline.frontends.onnx import UncompilableModel, files
from pipeline.frontends.onnx.importer import Importer
from pipeline.frontends.onnx.sizes import Setting, has_fixed_shape
from pipeline.graph import Array, Graph
from pipeline.graph.passes import optimize
from pipeline.graph.plan import build_network

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_KEPT_BUILDS = 16  # of one model, for different shapes or values of its shape-like inputs

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]
_Constants = tuple[tuple[str, str, tuple[int, ...], bytes], ...]  # a name, a type, a shape and the data


class PreparedModel(BackendRep):  # type: ignore[misc]
    """An ONNX model that is ready to run. `dims` gives ranges of sizes for one build, as `onnx.dims` does."""

    def __init__(self, model: Any, dims: Mapping[str, Setting] | None = None) -> None:
        self._file, self._dims = files.load(model, "model"), dims or {}
        graph = self._file.model.graph
        self._stored = {tensor.name for tensor in graph.initializer}
        self._inputs = {value.name: value for value in graph.input if value.name not in self._stored}
        self._outputs = [value.name for value in graph.output]
        self._shape_inputs: frozenset[str] = frozenset()
        self._built = lru_cache(_KEPT_BUILDS)(self._build)
        if self._dims or all(map(has_fixed_shape, self._inputs.values())):
            self._try_build((), ())

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run the model on inputs in order or by name. The outputs may be indexed by position or name."""
        arrays = self._named(inputs)
        built = None
        while built is None:
            fixed = sorted(name for name in arrays if name in self._shape_inputs or name in self._stored)
            constants = tuple((n, arrays[n].dtype.name, arrays[n].shape, arrays[n].tobytes()) for n in fixed)
            free = [
                name for name, value in self._inputs.items() if not (self._dims or has_fixed_shape(value))
            ]
            built = self._try_build(tuple((name, arrays[name].shape) for name in free), constants)
        graph, network = built
        results = network(*(arrays[value.name] for value in graph.inputs))
        named = dict(
            zip(
                [value.name for value in graph.outputs],
                results if len(graph.outputs) > 1 else [results],
                strict=True,
            )
        )
        outputs: tuple[Any, ...] = namedtupledict("Outputs", self._outputs)(*map(named.get, self._outputs))
        return outputs

    def _named(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(self._inputs):
                raise UserError(f"{self._file} takes the inputs {list(self._inputs)}, but got {len(given)}.")
            inputs = dict(zip(self._inputs, given, strict=True))
        optional = self._stored & {value.name for value in self._file.model.graph.input}
        if set(inputs) - optional != set(self._inputs):
            raise UserError(f"{self._file} takes the inputs {list(self._inputs)}, but got {list(inputs)}.")
        others = [name for name, value in self._inputs.items() if not value.type.HasField("tensor_type")]
        tensors = {name: array for name, array in inputs.items() if name not in others}
        return {name: np.require(array, requirements=["C", "A"]) for name, array in tensors.items()}

    def _try_build(self, shapes: _Shapes, constants: _Constants) -> tuple[Graph, Any] | None:
        """Compile the model for these input shapes and constant inputs, and return (graph, network).

        If a shape depends on the values of further inputs, mark those as constants for a retry and return
        None.
        """
        try:
            return self._built(shapes, constants)
        except UncompilableModel as error:
            if error.inputs <= self._shape_inputs or any(
                self._inputs[name].type.tensor_type.shape.dim[1:] for name in error.inputs
            ):
                # A shape, an axis or a scale is at most a vector. Anything else is data.
                raise
            self._shape_inputs |= error.inputs
            return None

    def _build(self, shapes: _Shapes, constants: _Constants) -> tuple[Graph, Any]:
        arrays = {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in constants}
        with self._file.explaining_defects():
            graph = Importer(self._file, self._dims, arrays, dict(shapes)).graph()
        compiler = Compiler(host_target())
        signature = Graph(graph.name, graph.sizes, graph.inputs, graph.outputs, ())
        return signature, build_network(optimize(graph, compiler.target), compiler)


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Any, device: str = "CPU", **kwargs: Any) -> bool:
    """Return whether the device is supported. `prepare` names any node that cannot be compiled."""
    return supports_device(device)


def prepare(
    model: Any, device: str = "CPU", dims: Mapping[str, Setting] | None = None, **kwargs: Any
) -> PreparedModel:
    """Compile a `ModelProto`, or an ONNX file. Other keywords, which test runners pass, have no effect."""
    if not supports_device(device):
        raise UserError(
            f"The ONNX back end runs on 'CPU', not on '{device}'. For a GPU, use network= with target=."
        )
    return PreparedModel(model, dims)


def run_model(model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: Any, inputs: Sequence[Any], device: str = "CPU", outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Run one `NodeProto`, under the keyword `opset_version` or else the newest operator set."""
    names = [name for name in node.input if name]
    if len(inputs) != len(names):
        raise UserError(f"The {node.op_type} node takes the inputs {names}, but got {len(inputs)}.")
    arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
    typed = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opsets = {node.domain: 1, "": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
    graph = helper.make_graph([node], node.op_type, typed, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()])
    return run_model(model, arrays, device)
