"""Compiles a region (a supported part of a PyTorch graph), and calls it on PyTorch's tensors."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch

from pipeline.base.target import Target
from pipeline.frontends.pytorch.importer import Imported, Layout, import_region
from pipeline.frontends.pytorch.partition import FxNode, Region
from pipeline.frontends.pytorch.sizes import SizeChoice
from pipeline.frontends.pytorch.weights import Instances, host_array
from pipeline.graph import Graph, Value
from pipeline.graph.dims import evaluate
from pipeline.graph.passes import optimize
from pipeline.graph.plan import CompiledGraph
from pipeline.runtime import Network

Updates = Mapping[Value, Value]


class Builder(Protocol):
    """The interface by which the PyTorch back end compiles and tunes graphs under the user's settings.

    Its methods take a `torch.device`.
    """

    def target(self, device: Any) -> Target: ...

    def tune(self, device: Any, graphs: Sequence[tuple[Graph, Updates]]) -> None:
        """Tune the kernels of the optimised graphs, if the user asked for that."""

    def compile(self, device: Any, graph: Graph, updates: Updates) -> CompiledGraph: ...


class CompiledRegion:
    """A callable that runs one region of a PyTorch graph as a compiled network.

    `weights` are the region's inputs that are treated as constants.
    """

    __name__ = "region"  # in the code that torch.fx writes

    def __init__(
        self, region: Region, choice: SizeChoice, weights: Mapping[FxNode, Any], device: Any, builder: Builder
    ) -> None:
        self._region, self._choice, self._device, self._builder = region, choice, device, builder
        self.nodes = region.nodes
        self._weights = [k for k, node in enumerate(region.inputs) if node in weights]
        self._variables = [k for k, node in enumerate(region.inputs) if node not in weights]
        self._updated = [
            region.inputs.index(region.updates[node]) if node in region.updates else None
            for node in region.outputs
        ]
        self._first_weights = [weights[region.inputs[k]] for k in self._weights]
        self.imported: Imported | None = self._import(self._first_weights)
        self._inputs, self._outputs = self.imported.inputs, self.imported.outputs
        self._witnesses = [size.name for size in self.imported.witnesses]
        self._instances = Instances()
        self._compiled: list[CompiledGraph] = []
        self._shapes = _OutputShapes(self._outputs)

    @property
    def volatile(self) -> list[FxNode]:
        """The weights that change too often to be constants, and should become ordinary inputs."""
        return [self._region.inputs[self._weights[k]] for k in self._instances.volatile]

    def _import(self, weights: Sequence[Any]) -> Imported:
        nodes = (self._region.inputs[k] for k in self._weights)
        return import_region(
            self._region, self._choice, dict(zip(nodes, map(host_array, weights), strict=True))
        )

    def optimized(self, imported: Imported | None = None) -> tuple[Graph, Updates]:
        imported = imported or self.imported
        assert imported
        return optimize(imported.graph, self._builder.target(self._device)), imported.updates

    def build(self, graph: Graph, updates: Updates) -> None:
        """Compile the region's optimised `graph`, and release the imported graph and its weights."""
        self._instances.network(self._first_weights, lambda _: self._network(graph, updates))
        self.imported, self._first_weights = None, []

    def _bind(self, weights: Sequence[Any]) -> Network:
        return self._network(*self.optimized(self._import(weights)))

    def _network(self, graph: Graph, updates: Updates) -> Network:
        """Return a network bound to the graph's constants, reusing compiled code if any fits the graph.

        New weights can need new code, because a scalar weight is folded into the graph.
        """
        compiled = next((each for each in self._compiled if each.fits(graph)), None)
        if compiled is None:
            self._compiled.append(compiled := self._builder.compile(self._device, graph, updates))
        return compiled.bind(graph)

    def __call__(self, sizes: Mapping[str, int], tensors: Sequence[Any]) -> list[Any]:
        network = self._instances.network([tensors[k] for k in self._weights], self._bind)
        device = self._device
        dense = {
            k: _in_memory_order(tensors[k], x).contiguous()
            for k, x in zip(self._variables, self._inputs, strict=True)
        }
        arguments = [*dense.values()]
        arguments += [torch.empty(sizes[name], dtype=torch.uint8, device=device) for name in self._witnesses]
        results, copies = [], []
        for layout, updated, (shape, strides) in zip(
            self._outputs, self._updated, self._shapes.at(sizes), strict=True
        ):
            if updated is None:
                result = torch.empty_strided(shape, strides, dtype=layout.dtype, device=device)
            else:
                result = tensors[updated]
            results.append(result)
            view = _in_memory_order(result, layout)
            arguments.append(view.contiguous() if updated is None else dense[updated])
            if arguments[-1] is not view and not view.is_contiguous():
                copies.append((view, arguments[-1]))
        if device.type == "cuda":
            network.entry_func(*arguments, stream=torch.cuda.current_stream(device))
        else:
            network.entry_func(*arguments)
        for destination, source in copies:
            destination.copy_(source)
        return results


class _OutputShapes:
    """Computes the shapes and strides of a region's outputs from the run-time sizes.

    Equal layouts are evaluated once, since a decoder has many such outputs and new sizes at every call.
    """

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._distinct = list(dict.fromkeys(layouts))
        self._positions = list(map(self._distinct.index, layouts))
        self._latest: tuple[Mapping[str, int] | None, list[Any]] = (None, [])

    def at(self, sizes: Mapping[str, int]) -> list[Any]:
        """Return the shape and the strides of each output."""
        latest, shapes = self._latest
        if sizes != latest:
            distinct = [
                [[evaluate(dim, sizes) for dim in dims] for dims in (layout.shape, layout.strides)]
                for layout in self._distinct
            ]
            shapes = [distinct[position] for position in self._positions]
            self._latest = sizes, shapes
        return shapes


def _in_memory_order(tensor: Any, layout: Layout) -> Any:
    return tensor.permute(layout.order) if layout.order else tensor
