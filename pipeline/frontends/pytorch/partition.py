"""Splits an ATen graph into regions that we compile, and writes the module that runs the whole graph.

A region is a run of consecutive nodes that have converters, so random operators and side effects keep their
order. Views and integer arithmetic belong to no region. Each region that reads a view imports it again, so
the transpose of a weight is never stored. Where PyTorch or the caller needs a view, PyTorch takes it from its
base, which gives it the strides and the aliasing that it has in eager mode.

    a = mm(x, t(w))              a = region(x, w)
    b = sort(view(a))     ->     b = sort(view(a))
    c = relu(b)                  c = region(b)

A graph that mutates an input ends with `copy_(input, new)`. The region that computes `new` writes it straight
into the input, unless the old contents are needed after that region.
"""

import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from pipeline.frontends.pytorch.table import tensors_in

FxNode = Any

_CHECKED_WHILE_TRACING = "aten._assert_tensor_metadata.default"


@dataclass(eq=False)
class Region:
    """A run of consecutive FX nodes that is compiled into one network.

    `inputs` and `outputs` are nodes with one tensor each. None of them is a view that we could import.
    """

    nodes: list[FxNode] = field(default_factory=list)  # in order, with the views that they read
    inputs: list[FxNode] = field(default_factory=list)
    outputs: list[FxNode] = field(default_factory=list)
    updates: dict[FxNode, FxNode] = field(default_factory=dict)  # the input that an output replaces


def is_number(node: FxNode) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def is_view(node: FxNode) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def is_write_back(node: FxNode) -> bool:
    return node.target is torch.ops.aten.copy_.default and node.args[0].op == "placeholder"


def operations(graph: Any) -> list[FxNode]:
    """Return the nodes that work on tensors or have side effects."""
    calls = (node for node in graph.nodes if node.op == "call_function")
    return [
        node
        for node in calls
        if str(node.target) != _CHECKED_WHILE_TRACING and (not is_number(node) or _reads_data(node))
    ]


def _reads_data(node: FxNode) -> bool:
    """Return whether a scalar FX node reads a tensor's elements, as `item()` does, and not its shape."""
    reads_tensor = any(tensors_in(each.meta.get("val")) for each in node.all_input_nodes)
    return reads_tensor and not str(node.target).startswith("aten.sym_")


def _behind(nodes: Sequence[FxNode]) -> set[FxNode]:
    """Return the nodes, plus the inputs of every view or scalar node among them, transitively."""
    found: set[FxNode] = set()
    pending = list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes if is_view(node) or is_number(node) else ()
    return found


class Partition:
    """An ATen graph, divided into regions that we compile and `fallbacks` that PyTorch runs.

    A `getitem` goes with the node that it reads.
    """

    def __init__(self, module: Any, fallbacks: Container[FxNode]) -> None:
        self._module = module
        self._order = {node: position for position, node in enumerate(module.graph.nodes)}
        self.steps: list[Region | FxNode] = []
        self._region_of: dict[FxNode, Region] = {}
        self._views: set[FxNode] = set()
        for node in operations(module.graph):
            is_item = node.target is operator.getitem
            if is_item and not node.users:
                continue
            if node in fallbacks or is_write_back(node) or (is_item and not self._is_ours(node.args[0])):
                self.steps.append(node)
            elif is_view(node):
                self._views.add(node)
            elif is_item:
                self._add(node, self._region_of[node.args[0]])
            else:
                if not (self.steps and isinstance(self.steps[-1], Region)):
                    self.steps.append(Region())
                self._add(node, self.steps[-1])
        self.steps.append(module.graph.output_node())
        self._connect()

    @property
    def regions(self) -> list[Region]:
        return [step for step in self.steps if isinstance(step, Region)]

    def _is_ours(self, node: FxNode) -> bool:
        return node in self._region_of or node in self._views

    def _add(self, node: FxNode, region: Region) -> None:
        region.nodes.append(node)
        self._region_of[node] = region

    def _connect(self) -> None:
        """Find each region's inputs and outputs by a backward liveness pass, and drop unused regions."""
        needed: set[FxNode] = set()  # by the steps that have been visited
        write_backs: list[FxNode] = []
        for step in reversed(self.steps.copy()):
            if isinstance(step, Region):
                step.outputs = [node for node in step.nodes if node in needed]
                self._gather_inputs(step)
                needed |= _behind([node for node in step.inputs if is_view(node)])  # that PyTorch has taken
                self._update_in_place(step, write_backs, needed)
                needed.update(step.inputs)
                if not step.outputs:
                    self.steps.remove(step)
            elif is_write_back(step):
                write_backs.append(step)
                needed |= _behind([step.args[1]])
            else:
                needed |= _behind(step.all_input_nodes)

    def _update_in_place(self, region: Region, write_backs: Sequence[FxNode], needed: set[FxNode]) -> None:
        """Let a region write a mutated input directly, and drop the `copy_` in `write_backs` for it.

        This needs the old contents to be dead after the region, and the new value not to be returned to the
        caller. `needed` holds the nodes that later steps read.
        """
        returned = _behind(self._module.graph.output_node().all_input_nodes)
        for node in write_backs:
            old, new = node.args[:2]
            if (
                new in region.outputs
                and new not in region.updates
                and new not in returned
                and old not in needed
            ):
                before, after = old.meta["val"], new.meta["val"]
                if str((before.dtype, before.shape)) == str(
                    (after.dtype, after.shape)
                ):  # Text adds no guard.
                    region.updates[new] = old
                    region.inputs += [] if old in region.inputs else [old]
                    self.steps.remove(node)

    def _gather_inputs(self, region: Region) -> None:
        members, inputs = set(region.nodes), set[FxNode]()
        pending = region.nodes.copy()
        while pending:
            for node in pending.pop().all_input_nodes:
                if node in self._views and node not in members:
                    members.add(node)
                    pending.append(node)
                elif node not in members and not is_number(node):
                    inputs.add(node)
        region.nodes, region.inputs = (
            sorted(each, key=self._order.__getitem__) for each in (members, inputs)
        )

    def driver(self, calls: Mapping[Region, Callable[..., Any]]) -> Callable[..., Any]:
        """Return the function that runs the whole graph: the compiled regions and PyTorch's fallbacks.

        It takes the run-time sizes and then the graph's arguments. `calls` has each region's function, which
        takes the sizes and a list of its inputs, and returns its outputs.
        """
        graph = torch.fx.Graph()
        sizes = graph.placeholder("sizes")
        copies = {
            node: graph.placeholder(node.name) for node in self._module.graph.find_nodes(op="placeholder")
        }

        def copy(node: FxNode) -> FxNode:
            if is_write_back(node) and node not in self.steps:
                return copies[node.args[0]]
            if node not in copies:
                copies[node] = graph.node_copy(node, copy)
            return copies[node]

        for step in self.steps:
            if isinstance(step, Region):
                results = graph.call_function(calls[step], (sizes, list(map(copy, step.inputs))))
                for position, node in enumerate(step.outputs):
                    copies[node] = graph.call_function(operator.getitem, (results, position))
            else:
                copy(step)
        return torch.fx.GraphModule(self._module, graph).forward  # type: ignore[no-any-return]
