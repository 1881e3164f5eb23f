"""`GraphBuilder`, which collects a graph's nodes, and `Definition`, which writes one node's operator.

Small tensors are evaluated as soon as their inputs are known, because shapes are computed from them. A result
that depends on run-time sizes is kept as an array of `Dim`s, and gets a node only if a kernel reads it.
Larger constants, such as weights, are never read here.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from pipeline.base.dtypes import DTYPES, numpy_dtype
from pipeline.base.errors import KernelError, OperatorError
from pipeline.frontends.library import symbolic
from pipeline.frontends.library.shapes import NotCompilable, broadcast_index, require
from pipeline.graph import Array, Dim, Graph, Node, Shape, Size, Value, by_reference, constant, run_graph
from pipeline.graph.dims import product, sizes_in
from pipeline.language import Operator, parse_operator
from pipeline.language.builder import Operand, OperatorBuilder, Term, as_term, call, reduce, where

MOST_EVALUATED = 128  # elements of a tensor that is evaluated while the graph is built

Reader = Callable[[Sequence[Operand]], Term]


class GraphBuilder:
    """Builds a `Graph` node by node, and evaluates small constant tensors, such as shapes, at once.

    A front end sets `source` to the name of the model's node that it is converting.
    """

    def __init__(self, sizes: Sequence[Size] = ()) -> None:
        self.sizes = {size.name: size for size in sizes}
        self.source = ""
        self.inputs: list[Value] = []
        self.producers: dict[Value, Node] = {}
        self._dims: dict[Value, Array] = {}  # the values that are known as arrays of `Dim`s

    def input(self, name: str, shape: Sequence[Dim], dtype: str) -> Value:
        self.inputs.append(Value(name, tuple(shape), dtype))
        return self.inputs[-1]

    def constant(self, data: Any, dtype: str) -> Value:
        return constant(self.source, np.asarray(data, numpy_dtype(dtype)))

    def dims(self, dims: Any, dtype: str = "int64") -> Value:
        """Return a graph value whose elements are dimensions, such as the shape `[batch, 3]`.

        `dims` is a `Dim`, or a sequence or an array of them.
        """
        array = np.array(dims, object)
        if all(isinstance(dim, int) for dim in array.flat):
            return self.constant(array, dtype)
        value = Value(self.source, array.shape, dtype)
        self._dims[value] = array
        return value

    def known(self, value: Value) -> Array | None:
        """Return a value's elements, as numbers or `Dim`s, if they are known already, or else None."""
        return self._dims.get(value) if value.data is None else value.data

    def evaluated(self, value: Value) -> Array | None:
        """Return a constant value's elements, computing them if needed, or None if it is not constant."""
        if (array := self.known(value)) is not None or value not in self.producers:
            return array
        graph = Graph("", (), (), (value,), tuple(dict.fromkeys(self.producers.values()))).pruned()
        is_constant = all(each.data is not None or each in graph.producers for each in graph.consumers)
        if not is_constant or any(node.operator.sizes for node in graph.nodes):
            return None
        try:
            return run_graph(graph, [])[0]
        except KernelError as error:
            raise NotCompilable(str(error).rstrip(".")) from None

    def inputs_behind(self, value: Value) -> list[Value]:
        """Return the graph's inputs on whose data the value depends."""
        behind = {value}
        for result, node in reversed(self.producers.items()):
            behind.update(node.inputs if result in behind else ())
        return [each for each in self.inputs if each in behind]

    def add(self, op: Operator, inputs: Sequence[Value], shapes: Sequence[Shape]) -> list[Value]:
        """Add a node that calls `op` on `inputs`, and return its outputs, which have these `shapes`.

        Small outputs of known inputs are computed at once, and get no node.
        """
        types = [op.tensors[name].dtype for name in op.outputs]
        if all(map(_is_small, shapes)) and (results := self._evaluated(op, inputs, types)):
            return results
        outputs = [Value(self.source, shape, dtype) for shape, dtype in zip(shapes, types, strict=True)]
        node = Node(op, tuple(map(self._computed, inputs)), tuple(outputs), (self.source,))
        self.producers.update(dict.fromkeys(outputs, node))
        return outputs

    def finish(self, name: str, outputs: Mapping[str, Value]) -> Graph:
        """Return the graph, with only the nodes that the named outputs need."""
        named: dict[Value, Value] = {}
        for output, value in outputs.items():
            self.source, value = output, self._computed(value)
            if value.data is not None:
                value = replace(value)
            elif value not in self.producers or value in named:
                value = self._copied(value)
            named[value] = replace(value, name=output)

        def renamed(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(named.get(value, value) for value in values)

        nodes = tuple(
            replace(node, inputs=renamed(node.inputs), outputs=renamed(node.outputs))
            for node in dict.fromkeys(self.producers.values())
        )
        return Graph(name, (*self.sizes.values(),), tuple(self.inputs), (*named.values(),), nodes).pruned()

    def _evaluated(self, op: Operator, inputs: Sequence[Value], types: Sequence[str]) -> list[Value] | None:
        arrays = [array for array in map(self.known, inputs) if array is not None]
        if len(arrays) < len(inputs) or any(array.size > MOST_EVALUATED for array in arrays):
            return None
        if op.sizes:
            return None
        try:
            if all(array.dtype != object for array in arrays):
                return [constant(self.source, array) for array in by_reference(op, arrays)]
            return list(map(self.dims, symbolic.evaluate(op, arrays), types))
        except KernelError as error:
            raise NotCompilable(str(error).rstrip(".")) from None
        except symbolic.Undecided:
            return None

    def _computed(self, value: Value) -> Value:
        """Return `value`, after adding a node that computes it if it holds symbolic dimensions."""
        if value in self._dims and value not in self.producers:
            array = self._dims[value]

            def element(*index: Term) -> Term:
                flat = sum((i * product(array.shape[k + 1 :]) for k, i in enumerate(index)), as_term(0))
                result = as_term(array.flat[-1])
                for position in reversed(range(array.size - 1)):
                    result = where(flat == position, array.flat[position], result)
                return call(value.dtype, result)

            node = Definition(self, "sizes")
            op = node.operator(node.stage("Y", value.shape, element))
            self.producers[value] = Node(op, (), (value,), (value.name,))
        return value

    def _copied(self, value: Value) -> Value:
        if 0 in value.shape and not sizes_in(value.shape):
            return self.constant(np.empty(value.bound_shape), value.dtype)
        node, copy = Definition(self, "copy"), replace(value)
        x = node.input("X", value)
        op = node.operator(node.stage("Y", value.shape, lambda *i: x[i]))
        self.producers[copy] = Node(op, (value,), (copy,), (self.source,))
        return copy


def _is_small(shape: Shape) -> bool:
    return isinstance(count := product(shape), int) and 0 < count <= MOST_EVALUATED


class Definition:
    """A builder of one graph node: declare its inputs, define its stages, and then take its results.

    node = Definition(g, "row_sum")
    x = node.input("X", value)
    return node.result(node.stage("Y", (rows,), lambda i: node.reduce("sum", (columns,), lambda k: x[i, k])))
    """

    def __init__(self, g: GraphBuilder, name: str) -> None:
        self._g, self._name = g, name
        self._builder = OperatorBuilder(name)
        self._inputs: list[Value] = []
        self._shapes: dict[str, Shape] = {}
        self.inplace: dict[str, str] | None = None  # the operator's key of that name
        self._open_axes = 0  # of the reductions around the term that is being defined

    def input(self, name: str, value: Value, **options: Any) -> Term:
        require(value.dtype in DTYPES, f"the type {value.dtype} is not supported")
        self._inputs.append(value)
        return self._builder.input(self._free(name), value.shape, dtype=value.dtype, **options)

    def operand(self, name: str, value: Value | Dim | float, literal: bool = True) -> Reader:
        """Declare an input of the node, and return a function that reads it with NumPy's broadcasting.

        With `literal`, a constant of one element is written into the formula, where rules can see its value.
        """
        if literal and isinstance(value, Value) and value.data is not None and value.data.size == 1:
            number = value.data.item()
            value = number if number == number else value  # The language has no literal for NaN.
        if not isinstance(value, Value):
            term = as_term(value)
            return lambda index: term
        tensor, shape = self.input(name, value), value.shape
        return lambda index: tensor[broadcast_index(shape, index)]

    def stage(self, name: str, shape: Sequence[Dim], value: Callable[..., Operand]) -> Term:
        """Define a tensor whose element at `index` is `value(*index)`."""
        self._shapes[name := self._free(name)] = tuple(shape)
        return self._builder.stage(name, {self._free(f"i{k}"): dim for k, dim in enumerate(shape)}, value)

    def reduce(
        self,
        combiner: str,
        extents: Sequence[Operand],
        term: Callable[..., Operand],
        condition: Callable[..., Operand] | None = None,
    ) -> Term:
        """Return a reduction, such as "sum", of `term(*index)` over a loop nest with these `extents`.

        With a `condition`, only the indices for which `condition(*index)` holds take part.
        """
        if not extents:
            return as_term(term())
        axes = {self._free(f"k{k}"): extent for k, extent in enumerate(extents, self._open_axes)}
        self._open_axes += len(axes)
        result = reduce(combiner, axes, term, condition)
        self._open_axes -= len(axes)
        return result

    def operator(self, *stages: Term) -> Operator:
        definition = self._builder.definition(*stages, inplace=self.inplace)
        if any(value.dtype == "float64" for value in self._inputs):
            definition["dtype"] = "float64"
        words = set(re.findall(r"\w+", str(definition["inputs"]) + definition["compute"]))
        if sizes := [size for size in self._g.sizes.values() if size.name in words]:
            definition["shape"] = {size.name: size.typical for size in sizes}
            definition["dynamic"] = {size.name: [size.low, size.high] for size in sizes}
        try:
            return _parsed(json.dumps(definition), self._name)
        except OperatorError as error:
            problem = " ".join(str(error).splitlines()[0].split()).rstrip(".")
            raise NotCompilable(f"its definition is refused: {problem}") from None

    def results(self, *stages: Term) -> list[Value]:
        op, shapes = self.operator(*stages), [self._shapes[str(stage)] for stage in stages]
        if all(0 in shape and not sizes_in(shape) for shape in shapes):
            empty = [
                Value("", shape, op.tensors[name].dtype)
                for shape, name in zip(shapes, op.outputs, strict=True)
            ]
            return [self._g.constant(np.empty(value.bound_shape), value.dtype) for value in empty]
        return self._g.add(op, self._inputs, shapes)

    def result(self, stage: Term) -> Value:
        return self.results(stage)[0]

    def _free(self, name: str) -> str:
        """Return a name for an axis or a tensor that does not clash with the name of a run-time size."""
        while name in self._g.sizes:
            name += "_"
        return name


@lru_cache(maxsize=4096)
def _parsed(definition: str, name: str) -> Operator:
    """Parse an operator's definition, which is given as JSON so that the result can be cached.

    Networks repeat their layers, so most definitions have been parsed before.
    """
    return parse_operator(json.loads(definition), name)
