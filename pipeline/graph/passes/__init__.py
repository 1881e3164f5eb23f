"""The passes that turn a front end's graph into the kernels that run."""

from pipeline.base.target import Target
from pipeline.graph.graph import Graph


def optimize(graph: Graph, target: Target) -> Graph:
    """Return a graph with the same inputs and outputs, whose nodes are the kernels to compile."""
    return graph.pruned()
