"""Decides which values share memory, and inserts a copy wherever sharing would be unsafe.

A block is a piece of memory that holds one value after another. A reshape's output is in its input's block,
and so is an in-place output, if nothing reads the input later. The block of a graph's output is the caller's
array. An input that the graph updates is read from the array of its output, which the runtime has filled,
so the plan is the same whether the caller passes one array or two.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from math import prod

from pipeline.base.dtypes import itemsize
from pipeline.graph.dims import product, sizes_in
from pipeline.graph.graph import Graph, Node, Value
from pipeline.graph.plan.reshapes import is_reshape
from pipeline.language import Operator, parse_operator
from pipeline.language.builder import OperatorBuilder


@dataclass(eq=False)
class Block:
    """A piece of memory that holds graph values: an argument, a constant, or else a part of the arena."""

    nbytes: int
    argument: int | None = None  # the position among the graph's inputs and outputs
    constant: int | None = None  # the position in `Graph.constants`
    writable: bool = True


@dataclass(frozen=True)
class Call:
    """One kernel call in a network's plan: its node, and the memory block of each input and output."""

    node: Node
    blocks: tuple[Block, ...]


def assign_storage(graph: Graph, updates: Mapping[Value, Value], apart: Container[Value] = ()) -> list[Call]:
    """Assign a block of memory to each value, and return the network's kernel calls in order.

    `updates` maps outputs to the inputs whose arrays they may overwrite. `apart` lists the in-place outputs
    that must not share memory with their inputs.
    """
    return _Assignment(graph, updates, apart).calls


def bound_bytes(value: Value) -> int:
    """Return the bytes that a value needs at its largest shape.

    A kernel may read the first row of an empty value, so an empty dimension counts as 1.
    """
    return prod(max(extent, 1) for extent in value.bound_shape) * itemsize(value.dtype)


class _Assignment:
    def __init__(self, graph: Graph, updates: Mapping[Value, Value], apart: Container[Value]) -> None:
        self.calls: list[Call] = []
        self._outputs, self._apart = graph.outputs, apart
        self._origins: dict[Value, Value] = {}  # for an alias, the value that it is a reshape of
        nodes = self._without_reshapes(graph)
        self._last_reader = {self._origin(v): n for n, node in enumerate(nodes) for v in node.inputs}
        self._last_reader |= {self._origin(value): len(nodes) for value in graph.outputs}
        arrays = {
            value: Block(bound_bytes(value), position, writable=position >= len(graph.inputs))
            for position, value in enumerate(graph.inputs + graph.outputs)
        }
        self._blocks = {value: arrays[value] for value in graph.inputs}
        self._blocks |= {source: arrays[output] for output, source in updates.items()}
        self._blocks |= self._constant_blocks(graph)
        for number, node in enumerate(nodes):
            self._add_call(node, number)
        self._deliver({output: arrays[output] for output in graph.outputs})

    def _without_reshapes(self, graph: Graph) -> list[Node]:
        nodes = []
        for node in graph.nodes:
            if is_reshape(node):
                self._origins[node.outputs[0]] = self._origin(node.inputs[0])
            else:
                nodes.append(node)
        return nodes

    @staticmethod
    def _constant_blocks(graph: Graph) -> dict[Value, Block]:
        """Return the block of memory for each of the graph's constants.

        Constants that refer to one array, as tied weights do, share a block.
        """
        by_array = {
            id(value.data): Block(bound_bytes(value), constant=position, writable=False)
            for position, value in enumerate(graph.constants)
        }
        return {value: by_array[id(value.data)] for value in graph.constants}

    def _origin(self, value: Value) -> Value:
        return self._origins.get(value, value)

    def _block(self, value: Value) -> Block:
        return self._blocks[self._origin(value)]

    def _add_call(self, node: Node, number: int) -> None:
        inputs = [self._block(value) for value in node.inputs]
        outputs = [Block(bound_bytes(value)) for value in node.outputs]
        op = node.operator
        for name, source_name in op.inplace:
            output, position = op.outputs.index(name), op.inputs.index(op.tensors[source_name])
            source, block = node.inputs[position], inputs[position]
            is_last_use = self._last_reader[self._origin(source)] == number and inputs.count(block) == 1
            if block.writable and is_last_use and node.outputs[output] not in self._apart:
                block.nbytes = max(block.nbytes, outputs[output].nbytes)
                outputs[output] = block
            else:
                self._copy(source, block, outputs[output], node.sources)
        self._blocks.update(zip(node.outputs, outputs, strict=True))
        self._append(node, (*inputs, *outputs))

    def _deliver(self, arrays: dict[Value, Block]) -> None:
        """Make each output end up in the caller's array: directly if possible, and otherwise by a copy."""
        pending = {}
        for output, array in arrays.items():
            block = self._block(output)
            if block.argument == array.argument:
                continue
            if block.argument is None and block.writable and self._is_free(array, from_first_use_of=block):
                block.argument = array.argument
            elif block in arrays.values():  # This is another output's array, which a copy may overwrite.
                pending[output] = Block(block.nbytes)
                self._copy(output, block, pending[output], (output.name,))
            else:
                pending[output] = block
        for output, block in pending.items():
            self._copy(output, block, arrays[output], (output.name,))

    def _is_free(self, array: Block, from_first_use_of: Block) -> bool:
        """Return whether the caller's `array` is dead from the first call that uses `from_first_use_of`."""
        first = next(n for n, call in enumerate(self.calls) if from_first_use_of in call.blocks)
        later = [block for call in self.calls[first:] for block in call.blocks]
        return array not in later and array not in map(self._block, self._outputs)

    def _copy(self, value: Value, source: Block, destination: Block, sources: tuple[str, ...]) -> None:
        result = Value(f"{value.name}.copy", value.shape, value.dtype)
        self._append(Node(_copy_operator(value), (value,), (result,), sources), (source, destination))

    def _append(self, node: Node, blocks: tuple[Block, ...]) -> None:
        """Append a call of the node. Inputs that lie in constant blocks are marked constant."""
        op = node.operator
        updated = {source for _, source in op.inplace}
        constants = [
            tensor.name
            for tensor, block in zip(op.inputs, blocks, strict=False)
            if block.constant is not None and tensor.name not in updated
        ]
        if constants != [tensor.name for tensor in op.inputs if tensor.constant]:
            node = replace(node, operator=parse_operator(op.definition, op.name, constants=constants))
        self.calls.append(Call(node, blocks))


def _copy_operator(value: Value) -> Operator:
    builder, count = OperatorBuilder("copy"), product(value.shape)
    for size in sorted(sizes_in([count]), key=lambda size: size.name):
        builder.size(size.name, size.low, size.high, size.typical)
    source = builder.input("Original", (str(count),), dtype=value.dtype)
    return builder.build(builder.stage("Copy", {"element": str(count)}, lambda element: source[element]))
