"""What ONNX's schemas say about a node: whether it is valid, and the function that defines its operator."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import checker, defs, helper

from pipeline.frontends.library.shapes import NotCompilable, require
from pipeline.graph import Value

ELEMENT_TYPES = {helper.tensor_dtype_to_np_dtype(kind).name: kind for kind in helper.get_all_tensor_dtypes()}


def domain_of(owner: Any) -> str:
    return "" if owner.domain == "ai.onnx" else str(owner.domain)


def name_of(node: Any) -> str:
    return f"{domain_of(node)}.{node.op_type}".lstrip(".")


def label_of(node: Any) -> str:
    """Return the name that identifies the node in messages."""
    return str(node.name or next(filter(None, node.output)))


def opsets_of(owner: Any) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in owner.opset_import}


def names_read(node: Any) -> list[str]:
    """Return the node's inputs, and the outer tensors that its subgraphs read."""
    names = list(filter(None, node.input))
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own |= {name for inner in graph.node for name in inner.output}
        reads = [name for inner in graph.node for name in names_read(inner)]
        names += [name for name in (*reads, *(output.name for output in graph.output)) if name not in own]
    return names


def value_of(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def check(node: Any, opsets: Mapping[str, int]) -> None:
    """Raise `NotCompilable` if a node violates its ONNX schema, so that converters can rely on the schema."""
    require(domain_of(node) in opsets, "the model names no operator set for its domain")
    if _schema(node, opsets) is None or any(a.HasField("g") or a.HasField("t") for a in node.attribute):
        return  # The checker would need the outer graph's names, or would look for external data.
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = (
        onnx.IR_VERSION,
        {**opsets, node.domain: opsets[domain_of(node)]},
    )
    try:
        checker.check_node(node, context)
    except checker.ValidationError as error:
        reason = " ".join(str(error).split("==>")[0].split()).rstrip(".")
        raise NotCompilable(f"onnx {onnx.__version__} finds it invalid: {reason}") from None


def _schema(node: Any, opsets: Mapping[str, int]) -> Any:
    try:
        return defs.get_schema(node.op_type, opsets[domain_of(node)], domain_of(node))
    except defs.SchemaError:
        return None


def has_body(node: Any, opsets: Mapping[str, int]) -> bool:
    schema = _schema(node, opsets)
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def body_of(node: Any, inputs: Sequence[Value | None], opsets: Mapping[str, int]) -> Any:
    """Return the function that defines the node's operator, with the node's attributes written into it."""
    schema, opset = _schema(node, opsets), opsets[domain_of(node)]
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((version for version in versions if version <= opset), default=min(versions))
    if schema.function_opset_versions:
        serialized = schema.get_function_with_opset_version(version)
    else:
        types = [type_proto(value).SerializeToString() for value in inputs]
        serialized = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    body = onnx.FunctionProto.FromString(serialized)
    require(body.node, "ONNX defines no function for these inputs and attributes")
    given = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
    given |= {attribute.name: attribute for attribute in node.attribute}
    _bind(
        body.node,
        given,
        set(body.input) - {name for name, value in zip(body.input, inputs, strict=False) if value},
    )
    return body


def _bind(nodes: Sequence[Any], attributes: Mapping[str, Any], absent: set[str]) -> None:
    """Specialise an ONNX function's `nodes` for one call: fill in `attributes`, and clear `absent` inputs."""
    for node in nodes:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if (reference := attribute.ref_attr_name) in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[reference])
                attribute.name = name
            elif reference:
                del node.attribute[position]
            elif attribute.HasField("g"):
                _bind(attribute.g.node, attributes, absent)


def type_proto(value: Value | None) -> Any:
    if value is None:
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else str(dim) for dim in value.shape]
    return helper.make_tensor_type_proto(ELEMENT_TYPES[value.dtype], shape)
