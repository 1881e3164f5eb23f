"""Returns the optimised graph of an ONNX file, from the cache if possible.

A cache hit parses no protobuf, runs no pass and does not import `onnx`. The graph does not depend on any
schedule, so its entry stays valid while the network is tuned.
"""

import gc
import importlib.metadata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.base.cache import Cache, file_digest
from pipeline.base.target import Target
from pipeline.graph import Graph


def optimized_graph(path: str | Path, dims: Mapping[str, Any], target: Target, cache: Cache | None) -> Graph:
    """Import an ONNX file and optimise its graph for the target, or take that graph from the cache."""

    def make() -> Graph:
        from pipeline.frontends.onnx import import_model
        from pipeline.graph.passes import optimize

        graph = optimize(import_model(path, dims=dims), target)
        gc.collect()  # Cycles among the importer's objects would keep the original weights in memory.
        return graph

    if cache is None:
        return make()
    try:
        key = ("graph", _model_key(Path(path).absolute(), cache), sorted(dims.items()), target)
    except (OSError, importlib.metadata.PackageNotFoundError):
        return make()  # The importer explains what is missing.
    return cache.fetch(key, make)


def _model_key(path: Path, cache: Cache) -> object:
    """Return an ONNX file's cache key: its name, the digests of its files, and the version of `onnx`."""

    def list_data_files() -> list[Path]:
        from pipeline.frontends.onnx import model_files

        return model_files(path)[1:]

    digest = file_digest(path)
    data_files = cache.fetch(("data files", path, digest), list_data_files)
    return path.name, digest, list(map(file_digest, data_files)), importlib.metadata.version("onnx")
