"""The callable that replaces an ATen graph, and compiles it for the sizes and weights that it meets.

It compiles at its first call, which shows the sizes and the weights. It compiles again if a size leaves its
range, if two sizes that were equal differ, or if a tensor that was taken for a constant keeps changing.
"""

import operator
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pipeline.base.errors import OperatorError, ScheduleError
from pipeline.frontends.pytorch.importer import Unconverted, why_unsupported
from pipeline.frontends.pytorch.partition import FxNode, Partition, is_view, is_write_back, operations
from pipeline.frontends.pytorch.region import Builder, CompiledRegion
from pipeline.frontends.pytorch.sizes import SizeChoice, find_symbols
from pipeline.frontends.pytorch.table import tensors_in
from pipeline.graph.dims import sizes_in
from pipeline.graph.plan.storage import bound_bytes

# A size may grow by the first of these factors with which no tensor could outgrow `_MOST_BYTES`.
# A CPU commits only the memory that a call touches, but a GPU allocates all of it.
_HEADROOMS = {"cpu": (16, 4, 2, 1), "cuda": (4, 2, 1)}
_MOST_BYTES = 1 << 30

_reported: set[str] = set()  # the fallbacks that a warning has named


@dataclass(frozen=True)
class _Version:
    choice: SizeChoice
    regions: Sequence[CompiledRegion]
    run: Callable[..., Any]


class AtenFunction:
    """A callable that runs an ATen graph, compiling it on the first call and when a call does not fit.

    `static` has the positions of the arguments that are a module's parameters and buffers.
    """

    _boxed_call = True  # AOTAutograd passes the arguments as one list.

    def __init__(self, module: Any, static: Sequence[int], builder: Builder) -> None:
        self._module, self._builder = module, builder
        self._arguments = module.graph.find_nodes(op="placeholder")
        self._symbols = find_symbols([node.meta.get("val") for node in self._arguments])
        self._weights = {
            node: position
            for position, node in enumerate(self._arguments)
            if position in static and _may_be_constant(node)
        }
        tensors = tensors_in([node.meta.get("val") for node in module.graph.nodes])
        self._device = next((each.device for each in tensors if each.is_cuda), torch.device("cpu"))
        self._version: _Version | None = None
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Any:
        version = self._version
        sizes = version and version.choice.values(arguments)
        if version is None or sizes is None or any(region.volatile for region in version.regions):
            with self._lock:
                version = self._version = self._compile(arguments, self._version)
            sizes = version.choice.values(arguments)
        return version.run(sizes, *arguments)

    def _compile(self, arguments: Sequence[Any], earlier: _Version | None) -> _Version:
        for node in (node for region in earlier.regions for node in region.volatile) if earlier else ():
            self._weights.pop(node, None)
        weights = {node: arguments[position] for node, position in self._weights.items()}
        for node in self._module.graph.find_nodes(op="get_attr"):
            if isinstance(value := operator.attrgetter(node.target)(self._module), torch.Tensor):
                weights[node] = value
        values = {each: each.read(arguments) for each in self._symbols}
        for headroom in _HEADROOMS[self._device.type]:
            choice = SizeChoice.covering(values, earlier.choice if earlier else None, headroom)
            fallbacks = self._unsupported(choice)
            partition, regions = self._import(choice, weights, fallbacks)
            if all(map(_is_of_moderate_size, regions)):
                break
        while refused := self._build(regions):
            fallbacks |= refused
            partition, regions = self._import(choice, weights, fallbacks)
        _warn_of_fallbacks(fallbacks)
        return _Version(choice, regions, partition.driver(dict(zip(partition.regions, regions, strict=True))))

    def _build(self, regions: Sequence[CompiledRegion]) -> dict[FxNode, str]:
        """Optimise, tune and compile the regions. If one fails, return its nodes, each with the reason."""
        graphs = {}
        for region in regions:
            try:
                graphs[region] = region.optimized()
            except OperatorError as error:
                return _refusal(region, error)
        self._builder.tune(self._device, list(graphs.values()))
        for region in regions:
            try:
                region.build(*graphs.pop(region))
            except (OperatorError, ScheduleError) as error:
                return _refusal(region, error)
        return {}

    def _unsupported(self, choice: SizeChoice) -> dict[FxNode, str]:
        nodes = (node for node in operations(self._module.graph) if node.target is not operator.getitem)
        reasons = {
            node: why_unsupported(node, self._device, choice) for node in nodes if not is_write_back(node)
        }
        return {node: reason for node, reason in reasons.items() if reason is not None}

    def _import(
        self, choice: SizeChoice, weights: Mapping[FxNode, Any], fallbacks: dict[FxNode, str]
    ) -> tuple[Partition, list[CompiledRegion]]:
        """Partition the ATen graph, and convert each region to our `Graph`. Return both results.

        A node that its converter refuses is added to `fallbacks`, and the graph is partitioned again.
        """
        while True:
            partition, regions, count = Partition(self._module, fallbacks), [], len(fallbacks)
            for region in partition.regions:
                try:
                    regions.append(CompiledRegion(region, choice, weights, self._device, self._builder))
                except Unconverted as error:
                    fallbacks.update(error.reasons)
            if len(fallbacks) == count:
                return partition, regions


def _refusal(region: CompiledRegion, error: Exception) -> dict[FxNode, str]:
    return dict.fromkeys(region.nodes, str(error).splitlines()[0].rstrip("."))


def _may_be_constant(node: FxNode) -> bool:
    example = node.meta.get("val")
    is_static = isinstance(example, torch.Tensor) and all(isinstance(dim, int) for dim in example.shape)
    return is_static and not any(is_write_back(user) and user.args[0] is node for user in node.users)


def _is_of_moderate_size(region: CompiledRegion) -> bool:
    assert region.imported
    values = (value for value in region.imported.graph.producers if sizes_in(value.shape))
    return all(bound_bytes(value) <= _MOST_BYTES for value in values)


def _warn_of_fallbacks(fallbacks: Mapping[FxNode, str]) -> None:
    """Warn, once for each operator, that it runs in PyTorch. Views and assertions are not listed."""
    by_reason: dict[str, list[str]] = {}
    for node, reason in fallbacks.items():
        name = str(node.target)
        is_work = (
            tensors_in(node.meta.get("val")) and not is_view(node) and node.target is not operator.getitem
        )
        if is_work and name not in _reported and not name.startswith("tilewright."):
            _reported.add(name)
            by_reason.setdefault(reason, []).append(name)
    if by_reason:
        groups = (
            ", ".join(names) + (f" ({reason})" if reason else "") for reason, names in by_reason.items()
        )
        warnings.warn(
            f"Tilewright does not compile these operators, so they run in PyTorch: {'; '.join(groups)}.",
            stacklevel=2,
        )
