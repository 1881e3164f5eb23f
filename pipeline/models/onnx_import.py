"""An ONNX model as a suite, with an account of every node that is not in it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.base.dtypes import BITS, is_float
from pipeline.base.errors import ConfigError, UserError
from pipeline.language import Operator, parse_operator
from pipeline.models.fusion import fuse
from pipeline.models.graph import Graph, InconsistentError, Node, UncoveredError
from pipeline.models.layers import Conv, Layer, MatMul, Pool
from pipeline.models.nodes import READERS, Match
from pipeline.models.onnx_file import damaged, read_model
from pipeline.models.spelled_out import spelled_layer_norm
from pipeline.models.suite import Suite, SuiteEntry, merge

# These do no arithmetic.
_MOVES = {
    "Cast", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "Identity", "Pad",
    "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze",
}  # fmt: skip
# These do a great deal, which is not counted.
_UNCOUNTED = ("Attention", "Conv", "Einsum", "GRU", "Gemm", "If", "LSTM", "Loop", "MatMul", "RNN", "Scan")


@dataclass(frozen=True)
class Imported:
    suite: Suite
    graph: Graph
    matches: Mapping[Match, Operator]
    uncovered: Counter[str]  # by kind, with the reason where that kind is usually covered
    share: float | None  # of the model's flops that the suite holds; None where some cannot be counted

    def summary(self) -> str:
        nodes = sum(len(match.nodes) for match in self.matches)
        share = "an unknown share" if self.share is None else f"{math.floor(self.share * 1000) / 10:g}%"
        folded = f" {self.graph.folded:,} more depend only on constants and shapes." * bool(self.graph.folded)
        return (
            f"Extracted {nodes:,} of {len(self.graph.nodes):,} nodes, with {share} of the flops "
            f"(layers: {len(self.matches):,}; distinct: {len(self.suite.entries):,}).{folded}\n"
            f"Not covered: {_listed(self.uncovered) or 'nothing'}."
        )


def import_model(path: Path, dims: Mapping[str, int], channels_last: bool) -> Imported:
    model = read_model(path, dims)
    try:
        graph = Graph(model)
        matches, uncovered = _extract(graph, channels_last)
    except InconsistentError as error:
        if not dims:
            raise damaged(path, error) from None
        raise ConfigError(
            f"{path}: with these onnx.dims, {str(error).strip():.400}. Check the sizes."
        ) from None
    except Exception as error:  # a file that parses may still hold anything in any field
        raise damaged(path, f"{type(error).__name__}: {error}") from error
    counts = Counter(uncovered.values())
    if not matches:
        raise ConfigError(
            f"{path}: it has no layer that can be tuned. Its nodes: {_listed(counts) or 'constants'}."
        )
    sizes = "".join(f", {name}={size}" for name, size in dims.items())
    doc = f"The layers of {path.name}{sizes}. Not covered: {_listed(counts) or 'nothing'}."
    suite = Suite(path.stem, merge(map(SuiteEntry, matches.values())), doc)
    return Imported(suite, graph, matches, counts, _share(graph, list(matches), list(uncovered)))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in counts.most_common())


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
            matches[match] = _operator(graph, match)
            taken.update(match.nodes)
        except (UncoveredError, UserError) as reason:
            uncovered[node] = f"{node.kind} ({str(reason).splitlines()[0].rstrip('.')})"
    return matches, uncovered


def _match(graph: Graph, node: Node) -> Match | None:
    if node.kind not in READERS:
        return None
    if 0 in graph.shape(node.inputs[0]) + graph.shape(node.output):
        raise UncoveredError("it is empty")
    if node.kind == "ReduceMean" and (match := spelled_layer_norm(graph, node)):
        return match
    match = READERS[node.kind](graph, node)
    return fuse(graph, match) if match and is_float(graph.dtype(node.output)) else match


def _operator(graph: Graph, match: Match) -> Operator:
    if (dtype := graph.dtype(match.inputs[0])) not in BITS:
        raise UncoveredError(f"its type is {dtype}")
    definition = match.layer.definition()
    pairs = zip(definition["inputs"], match.inputs, strict=True)
    constants = [argument for argument, tensor in pairs if tensor in graph.constants]
    return parse_operator(definition, _name(match.layer), dtype=dtype, constants=constants)


def _name(layer: Layer) -> str:
    """Its kind and its main sizes, which stay the same when the model is exported again."""
    if isinstance(layer, Conv | Pool):
        first = layer.slides[0]
        sizes = [first.size, layer.channels, *([layer.filters] if isinstance(layer, Conv) else [])]
        window = "" if isinstance(layer, Pool) and layer.whole else f"_k{first.kernel}s{first.stride}"
        return f"{layer.name}_{'x'.join(map(str, sizes))}{window}"
    sizes = [*layer.batch, layer.m, layer.n, layer.k] if isinstance(layer, MatMul) else list(layer.shapes[0])
    return f"{layer.name}_{'x'.join(map(str, sizes))}"


def _share(graph: Graph, matches: list[Match], uncovered: list[Node]) -> float | None:
    """A product counts two flops a term. Any other node that computes counts one for each element."""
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
