"""A network as a graph: values joined by nodes, each of which is an ordinary operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

from numpy.typing import NDArray

from pipeline.base.errors import UserError
from pipeline.graph.dims import Shape, Size, bounds, evaluate, product, sizes_in
from pipeline.language import Operator

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Value:
    """A dense row-major tensor. Values are compared by identity, and the name is only for display."""

    name: str
    shape: Shape
    dtype: str
    # A constant's elements. The array is shared, and is never written.
    data: Array | None = field(default=None, repr=False)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def bound_shape(self) -> tuple[int, ...]:
        return tuple(bounds(dim)[1] for dim in self.shape)

    def shape_at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(evaluate(dim, sizes) for dim in self.shape)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"


def constant(name: str, data: Array) -> Value:
    """Return a constant graph value that holds `data`, without copying the array."""
    return Value(name, data.shape, data.dtype.name, data)


@dataclass(frozen=True, eq=False)
class Node:
    """A graph node: one call of an operator, with `inputs` and `outputs` in the order of its arguments.

    The operator's run-time sizes are among the graph's, under the same names. An input may repeat.
    An argument may have another shape than its value, with the same number of elements: a reshape is free.
    """

    operator: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    sources: tuple[str, ...] = ()  # the names of the nodes of the user's model that this node computes

    def __str__(self) -> str:
        arguments = ", ".join(value.name for value in self.inputs)
        return f"{', '.join(map(str, self.outputs))} = {self.operator.name}({arguments})"


@dataclass(frozen=True, eq=False)
class Graph:
    """A network as a list of nodes in topological order, in which each value is written once.

    A node reads only inputs, constants and the outputs of earlier nodes. The graph's outputs are distinct
    values. Each is written by a node, unless it is a constant.
    """

    name: str
    sizes: tuple[Size, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    nodes: tuple[Node, ...]

    @cached_property
    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def consumers(self) -> dict[Value, list[Node]]:
        """The nodes that read each value, in order. A value that no node reads has no entry."""
        found: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                found.setdefault(value, []).append(node)
        return found

    @cached_property
    def constants(self) -> tuple[Value, ...]:
        used = dict.fromkeys((*self.consumers, *self.outputs))
        return tuple(value for value in used if value.data is not None)

    def pruned(self) -> "Graph":
        """Return the graph without the nodes that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return replace(self, nodes=tuple(reversed(kept)))

    def verify(self) -> None:
        """Assert that the graph is well formed. A failure is a bug in a front end or in a pass."""
        defined = set(self.inputs)
        for node in self.nodes:
            for value in node.inputs:
                assert value in defined or value.data is not None, f"{node}: nothing defines {value}"
            for value in node.outputs:
                assert value not in defined and value.data is None, f"{node}: {value} is already defined"
                defined.add(value)
            for value, argument in zip(node.inputs + node.outputs, node.operator.arguments, strict=True):
                assert value.dtype == argument.dtype, f"{node}: {value} is passed as {argument.dtype}"
                count = product(value.shape)
                assert not isinstance(count, int) or count in (0, prod(argument.shape)), (
                    f"{node}: {value} is passed as {argument.shape}"
                )
                assert sizes_in(value.shape) <= set(self.sizes), f"{node}: {value} has an unknown size"
        assert len(set(self.outputs)) == len(self.outputs), "an output is listed twice"
        for value in self.outputs:
            assert value in self.producers or value.data is not None, f"no node writes the output {value}"

    def sizes_of(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        """Infer the run-time sizes from the inputs' shapes. Raise `UserError` if the shapes do not fit."""
        if len(shapes) != len(self.inputs):
            raise UserError(f"'{self.name}' takes {len(self.inputs)} inputs, but got {len(shapes)}.")
        sizes: dict[str, int] = {}
        for value, shape in zip(self.inputs, shapes, strict=True):
            for dim, extent in zip(value.shape, shape, strict=False):
                sizes.setdefault(str(dim), extent)
        sizes = {size.name: sizes[size.name] for size in self.sizes}
        for size in self.sizes:
            if not size.low <= sizes[size.name] <= size.high:
                raise UserError(f"{size.name} is {sizes[size.name]}, outside [{size.low}, {size.high}].")
        for value, shape in zip(self.inputs, shapes, strict=True):
            if tuple(shape) != (expected := value.shape_at(sizes)):
                raise UserError(f"The input {value} must have the shape {list(expected)}, not {list(shape)}.")
        return sizes

    def __str__(self) -> str:
        lines = [f"size {size.name}: [{size.low}, {size.high}]" for size in self.sizes]
        lines += [*(f"input {value}" for value in self.inputs), *map(str, self.nodes)]
        return "\n".join([*lines, *(f"output {value}" for value in self.outputs)])
