"""Converts one region of an ATen graph to a `Graph`.

Our values are dense and row-major. A tensor with other strides, such as a channels-last image, is passed with
its axes permuted into the order that they have in memory, and the graph transposes it. The passes then fold
that transpose into the kernels.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pipeline.base.dtypes import DTYPES
from pipeline.frontends.library import GraphBuilder, NotCompilable, movement
from pipeline.frontends.library.shapes import require
from pipeline.frontends.pytorch.operators import CONVERTERS
from pipeline.frontends.pytorch.partition import FxNode, Region, is_number
from pipeline.frontends.pytorch.sizes import SizeChoice
from pipeline.frontends.pytorch.table import Call, dtype_name, tensors_in
from pipeline.graph import Array, Dim, Graph, Shape, Size, Value, constant, symbol
from pipeline.graph.dims import evaluate, sizes_in
from pipeline.language.builder import call


@dataclass(frozen=True)
class Layout:
    """The shape, strides and type that PyTorch expects a tensor to have.

    `order` lists its axes by falling stride, or is None if they are in that order already.
    """

    shape: Shape
    strides: Shape
    dtype: Any
    order: tuple[int, ...] | None


@dataclass(frozen=True)
class Imported:
    """One compiled region of a PyTorch graph as a `Graph`, with the layouts of its inputs and outputs.

    The graph's inputs are the region's non-constant inputs, and then an array for each witness. A witness is
    a run-time size that no input's shape gives. It is passed as the length of an array that nothing reads.
    """

    graph: Graph
    updates: Mapping[Value, Value]
    inputs: Sequence[Layout]
    outputs: Sequence[Layout]
    witnesses: Sequence[Size]


class Unconverted(Exception):
    """Raised when some nodes of a region cannot be converted and must run in PyTorch. See `reasons`."""

    def __init__(self, reasons: Mapping[FxNode, str]) -> None:
        self.reasons = reasons


def why_unsupported(node: FxNode, device: Any, choice: SizeChoice) -> str | None:
    """Return why an FX node must run in PyTorch, or None if its converter may be tried.

    The reason is an empty string if the operator simply has no converter.
    """
    if str(node.target) not in CONVERTERS:
        return ""
    results = tensors_in(node.meta.get("val"))[:1]
    for tensor in results + tensors_in([each.meta.get("val") for each in node.all_input_nodes]):
        if tensor.device != device:
            return f"it has a tensor on {tensor.device}"
        if tensor.layout != torch.strided or tensor.is_neg() or dtype_name(tensor.dtype) not in DTYPES:
            return f"it has a {dtype_name(tensor.dtype)} tensor of a kind that is not supported"
        try:
            choice.shape((*tensor.shape, *tensor.stride()))
        except NotCompilable as error:
            return str(error)
    return None if results else "it has no result"


def import_region(region: Region, choice: SizeChoice, constants: Mapping[FxNode, Array]) -> Imported:
    return _Importer(region, choice).run(constants)


class _Importer:
    def __init__(self, region: Region, choice: SizeChoice) -> None:
        self._region, self._choice, self._g = region, choice, GraphBuilder(choice.sizes)
        self._values: dict[FxNode, Any] = {}
        self._layouts: dict[FxNode, Layout] = {}
        self._in_place: set[FxNode] = set()
        for new, old in region.updates.items():
            chain = [new]
            while chain[-1] in region.nodes and isinstance(chain[-1].args[0], torch.fx.Node):
                chain.append(chain[-1].args[0])
            self._in_place.update(chain if chain[-1] is old else ())

    def run(self, constants: Mapping[FxNode, Array]) -> Imported:
        g, region, reasons = self._g, self._region, {}
        for node in region.inputs:
            g.source = node.name
            self._values[node] = (
                constant(node.name, constants[node]) if node in constants else self._input(node)
            )
        inputs = dict(zip(self._layouts, g.inputs, strict=True))
        for node in region.nodes:
            g.source = node.name
            try:
                self._values[node] = self._convert(node)
            except NotCompilable as error:  # The import goes on, to find all such nodes at once.
                reasons[node] = str(error)
                self._values[node] = self._stand_in(node.meta["val"])
        if reasons:
            raise Unconverted(reasons)
        layouts = [self._layout(region.updates.get(node, node)) for node in region.outputs]
        results = {
            node.name: movement.transpose(g, self._values[node], layout.order or range(len(layout.shape)))
            for node, layout in zip(region.outputs, layouts, strict=True)
        }
        shown = {dim for value in g.inputs for dim in value.shape}
        witnesses = [size for size in self._choice.sizes if symbol(size) not in shown]
        for size in witnesses:
            g.input(size.name, (symbol(size),), "uint8")
        graph = g.finish("region", results)
        outputs = dict(zip(region.outputs, graph.outputs, strict=True))
        updates = {outputs[new]: inputs[old] for new, old in region.updates.items()}
        return Imported(graph, updates, list(self._layouts.values()), layouts, witnesses)

    def _layout(self, node: FxNode) -> Layout:
        example = node.meta["val"]
        shape, strides = self._choice.shape(example.shape), self._choice.shape(example.stride())
        typical = {size.name: max(size.typical, 2) for size in self._choice.sizes}
        # An axis of length 1 may have any stride, and a broadcast one has stride 0. Neither moves.
        moving = [axis for axis, dim in enumerate(shape) if dim != 1 and strides[axis] != 0]
        by_stride = iter(sorted(moving, key=lambda axis: -evaluate(strides[axis], typical)))
        order = tuple(next(by_stride) if axis in moving else axis for axis in range(len(shape)))
        return Layout(shape, strides, example.dtype, None if list(order) == sorted(order) else order)

    def _input(self, node: FxNode) -> Value:
        layout = self._layouts[node] = self._layout(node)
        order = layout.order or range(len(layout.shape))
        value = self._g.input(node.name, [layout.shape[axis] for axis in order], dtype_name(layout.dtype))
        return movement.transpose(self._g, value, np.argsort(order).tolist())

    def _stand_in(self, example: Any) -> Any:
        if isinstance(example, torch.Tensor):
            return Value("unconverted", self._choice.shape(example.shape), dtype_name(example.dtype))
        return [self._stand_in(each) for each in tensors_in(example)]

    def _convert(self, node: FxNode) -> Any:
        if node.target is operator.getitem:
            return self._conformed(self._values[node.args[0]][node.args[1]], node.meta["val"])
        example = tensors_in(node.meta["val"])[0]
        shape, dtype = self._choice.shape(example.shape), dtype_name(example.dtype)
        single = example is node.meta["val"]
        if single and 0 in shape:
            return movement.full(self._g, shape, self._g.constant(0, dtype))
        arguments = torch.fx.node.map_arg(_in_schema_order(node), self._argument)
        require(not any(isinstance(each, complex) for each in arguments), "it has a complex number")
        result = CONVERTERS[str(node.target)](
            Call(self._g, node, shape, dtype, node in self._in_place), *arguments
        )
        if single:
            return self._conformed(result, example)
        for user in node.users:
            used = user.args[1] if user.target is operator.getitem else len(result)
            require(used < len(result) or not user.users, "one of its further results is used")
        return result

    def _argument(self, node: FxNode) -> Value | Dim:
        if is_number(node):
            require(isinstance(node.meta["val"], torch.SymInt | int), "it has a number that varies")
            return self._choice.dim(node.meta["val"])
        return self._values[node]  # type: ignore[no-any-return]

    def _conformed(self, value: Value, example: Any) -> Value:
        """Return `value` with the symbolic shape that PyTorch inferred for it, which `example` has.

        The two shapes may differ as expressions, as `n` and `min(n, 512)` do, if Dynamo's guards make them
        equal.
        """
        shape, dtype = self._choice.shape(example.shape), dtype_name(example.dtype)
        pairs = list(zip(value.shape, shape, strict=False))
        plausible = value.rank == len(shape) and all(a == b or sizes_in((a, b)) for a, b in pairs)
        require(plausible and value.dtype == dtype, f"PyTorch expects {dtype}{list(shape)} for {value}")
        if value.shape == shape:
            return value

        def source(*index: Any) -> list[Any]:
            return [i if a == b else call("min", i, a - 1) for i, (a, b) in zip(index, pairs, strict=True)]

        return movement.rearrange(self._g, "slice", value, shape, source)


def _in_schema_order(node: FxNode) -> list[Any]:
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]
