"""Converts an ONNX model to a suite, and lists every node that the suite does not cover."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from pipeline.base.dtypes import BITS, is_float
from pipeline.base.errors import ConfigError, UserError
from pipeline.frontends.onnx import files
from pipeline.frontends.onnx.importer import Importer
from pipeline.frontends.onnx.sizes import Setting
from pipeline.language import Operator, parse_operator
from pipeline.models.decomposed import decomposed_layer_norm
from pipeline.models.fusion import fusions
from pipeline.models.graph import Graph, Node, UncoveredError
from pipeline.models.layers import Conv, Layer, MatMul, Pool
from pipeline.models.nodes import READERS, Match
from pipeline.models.suite import Suite, SuiteEntry, merge

# These nodes only move data.
_MOVES = {
    "Cast", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "Identity", "Pad",
    "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze",
}  # fmt: skip
# These nodes do heavy work whose flops cannot be counted unless they are extracted.
_UNCOUNTED = ("Attention", "Conv", "Einsum", "GRU", "Gemm", "If", "LSTM", "Loop", "MatMul", "RNN", "Scan")


@dataclass(frozen=True)
class Imported:
    suite: Suite
    graph: Graph
    matches: Mapping[Match, Operator]
    uncovered: Counter[str]  # by node kind, with a reason if that kind is normally covered
    share: float | None  # the fraction of the model's flops in the suite; None if some cannot be counted

    def summary(self) -> str:
        nodes = sum(len(match.nodes) for match in self.matches)
        share = "an unknown share" if self.share is None else f"{math.floor(self.share * 1000) / 10:g}%"
        folded = (
            f" {self.graph.folded:,} more depend only on constants and shapes." if self.graph.folded else ""
        )
        return (
            f"Extracted {nodes:,} of {len(self.graph.nodes):,} nodes, with {share} of the flops "
            f"(layers: {len(self.matches):,}; distinct: {len(self.suite.entries):,}).{folded}\n"
            f"Not covered: {_listed(self.uncovered) or 'nothing'}.{_fold_errors(self.graph)}"
        )


def import_model(path: Path, dims: Mapping[str, Setting], channels_last: bool) -> Imported:
    file = files.load(path, "model")
    for name, size in dims.items():
        if not isinstance(size, int):
            raise ConfigError(
                f"onnx.dims.{name}: model= needs one number. For a range of sizes, use network=."
            )
    with file.explaining_defects():
        graph = Graph(Importer(file, dims, {}, unused=True))
        if graph.unsupported and graph.opset <= onnx.defs.onnx_opset_version():  # A newer one may allow more.
            node, complaint = next(iter(graph.unsupported.items()))
            problem = f"the node '{node.name}' does not fit its inputs: {complaint}"
            if not dims:
                raise file.damaged(problem)
            raise ConfigError(f"{path}: with these onnx.dims, {problem:.400}. Check the sizes.")
        matches, uncovered = _extract(graph, channels_last)
    counts = Counter(uncovered.values())
    if not matches:
        raise ConfigError(
            f"{path}: it has no layer that can be tuned. Its nodes: {_listed(counts) or 'constants'}."
            f"{_fold_errors(graph)}"
        )
    sizes = "".join(f", {name}={size}" for name, size in dims.items())
    doc = f"The layers of {path.name}{sizes}. Not covered: {_listed(counts) or 'nothing'}."
    suite = Suite(path.stem, merge(map(SuiteEntry, matches.values())), doc)
    return Imported(suite, graph, matches, counts, _share(graph, list(matches), list(uncovered)))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.most_common())


def _fold_errors(graph: Graph) -> str:
    """Return message lines for the constant nodes that could not be evaluated during the import."""
    errors = graph.fold_errors.items()
    return "".join(f"\nA constant {kind} node could not be evaluated: {error}." for kind, error in errors)


def _extract(graph: Graph, channels_last: bool) -> tuple[dict[Match, Operator], dict[Node, str]]:
    matches, uncovered, taken = {}, {}, set[Node]()
    for node in graph.nodes:
        if node in taken:
            continue
        try:
            if not (match := _match(graph, node)):
                uncovered[node] = node.kind
                continue
            if isinstance(match.layer, Conv | Pool):
                match = replace(match, layer=replace(match.layer, channels_last=channels_last))
            match, op = _largest_fusion(graph, match)
            matches[match] = op
            taken.update(match.nodes)
        except (UncoveredError, UserError) as reason:
            uncovered[node] = f"{node.kind} ({str(reason).splitlines()[0].rstrip('.')})"
    return matches, uncovered


def _match(graph: Graph, node: Node) -> Match | None:
    if node.kind not in READERS:
        return None
    if node in graph.unsupported:
        raise UncoveredError(f"this form of it is new in opset {graph.opset}, or invalid")
    if 0 in graph.shape(node.inputs[0]) + graph.shape(node.output):
        raise UncoveredError("it is empty")
    if node.kind == "ReduceMean" and (match := decomposed_layer_norm(graph, node)):
        return match
    return READERS[node.kind](graph, node)


def _largest_fusion(graph: Graph, match: Match) -> tuple[Match, Operator]:
    """Fuse into a layer as many following nodes as give a valid operator. Return the match and operator."""
    if is_float(graph.dtype(match.output)):
        for fused in reversed(fusions(graph, match)):
            with suppress(UserError):
                return fused, _operator(graph, fused)
    return match, _operator(graph, match)


def _operator(graph: Graph, match: Match) -> Operator:
    if (dtype := graph.dtype(match.inputs[0])) not in BITS:
        raise UncoveredError(f"its type is {dtype}")
    definition = match.layer.definition()
    pairs = zip(definition["inputs"], match.inputs, strict=True)
    constants = [argument for argument, tensor in pairs if tensor in graph.constants]
    return parse_operator(definition, _name(match.layer), dtype=dtype, constants=constants)


def _name(layer: Layer) -> str:
    """Name a layer by its kind and main sizes, which stay the same when the model is exported again."""
    if isinstance(layer, Conv | Pool):
        first = layer.window[0]
        sizes = [first.size, layer.channels, *([layer.filters] if isinstance(layer, Conv) else [])]
        window = "" if isinstance(layer, Pool) and layer.is_global else f"_k{first.kernel}s{first.stride}"
        return f"{layer.name}_{'x'.join(map(str, sizes))}{window}"
    sizes = [*layer.batch, layer.m, layer.n, layer.k] if isinstance(layer, MatMul) else list(layer.shapes[0])
    return f"{layer.name}_{'x'.join(map(str, sizes))}"


def _share(graph: Graph, matches: list[Match], uncovered: list[Node]) -> float | None:
    """Return the fraction of the model's flops that the extracted layers cover, or None if it is unknown.

    A term of a product counts as two flops, and any other output element as one.
    """
    if any(word in node.kind for node in uncovered for word in _UNCOUNTED):
        return None
    extracted = sum(_product_flops(match.layer) + _elements(graph, match.nodes) for match in matches)
    return extracted / (extracted + _elements(graph, uncovered))


def _product_flops(layer: Layer) -> int:
    if isinstance(layer, MatMul):
        return 2 * math.prod(layer.shapes[-1]) * layer.k
    if isinstance(layer, Conv):
        return 2 * math.prod(layer.shapes[0 if layer.transposed else -1]) * math.prod(layer.shapes[1][1:])
    return 0


def _elements(graph: Graph, nodes: Iterable[Node]) -> int:
    total = 0
    for node in nodes:
        with suppress(UncoveredError):
            if node.kind not in _MOVES:
                total += max(math.prod(graph.shape(name)) for name in (*node.inputs[:1], node.output))
    return total
