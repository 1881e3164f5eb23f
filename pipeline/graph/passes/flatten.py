"""Converts a graph to a `Program`, which holds the stages of all nodes in one list."""

from collections.abc import Mapping
from dataclasses import replace

from pipeline.base.expr import Expr, Load, variables
from pipeline.graph.dims import Dim, symbol
from pipeline.graph.graph import Graph, Node, Value
from pipeline.graph.passes.indices import axis, from_dim, is_index, linear
from pipeline.graph.passes.program import Program, Tensor, map_loads
from pipeline.graph.passes.simplify import convert, simplify
from pipeline.language.linear import linear_stages
from pipeline.language.operator import dimensions
from pipeline.language.structure import substituted

_COMBINERS = (None, "sum", "prod", "max", "min")


def flatten(graph: Graph) -> Program:
    """Convert a graph to one `Program` that holds the stages of all its nodes.

    Each graph output, and each input of a node that the passes leave alone, is copied into a sink (a stage
    that must be stored). That leaves the passes free to change every other stage. `grouping` removes the
    copies that it can.
    """
    tensors: dict[str, Tensor] = {}
    names: dict[Value, str] = {}
    opaque: list[Node] = []
    sizes = {size.name: from_dim(symbol(size)) for size in graph.sizes}

    def add(name: str, tensor: Tensor) -> str:
        tensors[unique := f"{name}@{len(tensors)}"] = tensor
        return unique

    def name_of(value: Value) -> str:
        if value not in names:
            names[value] = add(value.name, Tensor(value.shape, value.dtype, value=value))
        return names[value]

    for position, node in enumerate(graph.nodes):
        op, stages = node.operator, _stages(node, sizes)
        if stages is None:
            opaque.append(node)
            continue
        local = {tensor.name: name_of(value) for tensor, value in zip(op.inputs, node.inputs, strict=True)}
        for name, stage in stages.items():
            body = _renamed(stage.body, local)
            label = node.outputs[op.outputs.index(name)].name if name in op.outputs else name
            local[name] = add(label, replace(stage, body=body, origins=frozenset({position})))
        names.update(zip(node.outputs, (local[name] for name in op.outputs), strict=True))
    for value in dict.fromkeys((*graph.outputs, *(value for node in opaque for value in node.inputs))):
        if value in names and (source := tensors[names[value]]).body:
            copy = Load(names[value], source.point, value.dtype)
            add(value.name, Tensor(source.shape, value.dtype, copy, value=value))
    return Program(graph, {}, tuple(opaque)).with_tensors(tensors)


def _renamed(body: Expr | None, names: Mapping[str, str]) -> Expr:
    assert body
    return map_loads(body, lambda load: Load(names[load.tensor], load.indices, load.dtype))


def _stages(node: Node, sizes: Mapping[str, Expr]) -> dict[str, Tensor] | None:
    """Convert a node's operator to `Tensor` stages, or return None if the passes must leave it alone.

    The passes leave a node alone if it updates in place, is a scatter or a scan, has an empty stage, or gives
    a graph value another shape than the value's own.
    """
    op = node.operator
    if op.inplace or linear_stages(op):  # Lowering recognises these by their exact form.
        return None
    for value, argument in zip(node.inputs + node.outputs, op.arguments, strict=True):
        if value.shape != tuple(_extent(count, sizes) for count in dimensions(argument)):
            return None
    stages: dict[str, Tensor] = {}
    for stage in op.stages:
        axes = stage.axes + stage.reduce_axes
        found = [_extent(each.count, sizes) for each in axes]
        extents = tuple(extent for extent in found if extent)
        if len(extents) < len(axes) or stage.combiner not in _COMBINERS:
            return None
        point = {each.name: axis(position) for position, each in enumerate(axes)}
        body = simplify(substituted(stage.body, {**sizes, **point}), extents)
        shape, reduce_shape = extents[: len(stage.axes)], extents[len(stage.axes) :]
        if stage.combiner and body.dtype != stage.dtype:  # The total is converted when it is stored.
            total = stages[f"{stage.name}.total"] = Tensor(
                shape, body.dtype, body, reduce_shape, stage.combiner
            )
            body = Load(f"{stage.name}.total", total.point, body.dtype)
            stages[stage.name] = Tensor(shape, stage.dtype, convert(body, stage.dtype))
        else:
            body = convert(body, stage.dtype)
            stages[stage.name] = Tensor(shape, stage.dtype, body, reduce_shape, stage.combiner)
    return None if any(0 in value.shape for value in node.inputs) else stages


def _extent(limit: Expr, sizes: Mapping[str, Expr]) -> Dim | None:
    if not is_index(limit) or not variables(limit) <= sizes.keys():
        return None
    form = linear(substituted(limit, sizes), ())
    return None if form.terms else form.offset
