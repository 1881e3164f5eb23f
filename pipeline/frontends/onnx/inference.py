"""Stand-ins for the results of nodes that cannot be compiled, so that the nodes after them can be examined.

Their types come from ONNX's shape inference, or else from what the file declares. No compiled graph ever
holds one.
"""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper, numpy_helper, shape_inference

from pipeline.frontends.library.builder import MOST_EVALUATED
from pipeline.frontends.onnx import functions
from pipeline.frontends.onnx.convert import Scope
from pipeline.frontends.onnx.files import ModelFile
from pipeline.frontends.onnx.sizes import key_of
from pipeline.graph import Dim, Value


class StandIns:
    """Makes placeholder values for the outputs of nodes that cannot be compiled.

    `dims` maps the key of each symbolic dimension of the inputs to its value.
    """

    def __init__(self, file: ModelFile, scope: Scope, dims: Mapping[str, Dim]) -> None:
        self._file, self._scope, self._dims = file, scope, dict(dims)
        graph = file.model.graph
        self._declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        self._inferred = {value.name: value.type for value in graph.input}  # with shapes that may be partial

    def define(self, node: Any) -> str | None:
        """Put placeholders for the node's outputs in scope.

        Return ONNX's error if the node is invalid.
        """
        complaint = None
        try:
            self._inferred |= self._infer(node)
        except shape_inference.InferenceError as error:
            complaint = " ".join(str(error).split()).rstrip(".")
        for name in filter(None, node.output):
            self._scope[name] = self._value(name, self._inferred) or self._value(name, self._declared)
        return complaint

    def _infer(self, node: Any) -> dict[str, Any]:
        """Run ONNX's shape inference on a model that has only this node."""
        names = list(dict.fromkeys(functions.names_read(node)))
        values = {
            name: value
            for name in names
            if (value := self._scope[name]) and value.dtype in functions.ELEMENT_TYPES
        }
        self._dims |= {key_of(str(dim)): dim for value in values.values() for dim in value.shape}
        types = {name: self._inferred[name] for name in names if name in self._inferred}
        types |= {name: functions.type_proto(value) for name, value in values.items()}
        known = [
            numpy_helper.from_array(value.data, name)
            for name, value in values.items()
            if value.data is not None and value.data.size <= MOST_EVALUATED
        ]
        inputs = [helper.make_value_info(name, kind) for name, kind in types.items()]
        opsets = [helper.make_opsetid(*opset) for opset in functions.opsets_of(self._file.model).items()]
        model = helper.make_model(helper.make_graph([node], "node", inputs, [], known), opset_imports=opsets)
        strict = not functions.domain_of(node) and len(values) == len(names)
        return {
            value.name: value.type
            for value in shape_inference.infer_shapes(model, strict_mode=strict).graph.value_info
        }

    def _value(self, name: str, types: Mapping[str, Any]) -> Value | None:
        tensor = types.get(name, onnx.TypeProto()).tensor_type
        dims = [
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else self._dims.get(key_of(dim.dim_param))
            for dim in tensor.shape.dim
        ]
        shape = tuple(dim for dim in dims if dim is not None)
        if not (tensor.elem_type and tensor.HasField("shape")) or len(shape) < len(dims):
            return None
        return Value(name, shape, self._file.dtype(tensor.elem_type))
