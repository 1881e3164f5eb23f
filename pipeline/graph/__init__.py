"""A network as a graph of ordinary operators.

dims       dimensions that depend on run-time sizes
graph      values, nodes and the graph
execute    runs a graph node by node from Python
check      compares a compiled network with the reference of its graph
plan       turns a graph into one module that holds its weights
"""

from pipeline.graph.dims import Dim, Shape, Size, SymbolicDim, symbol
from pipeline.graph.execute import ByKernels, Engine, by_reference, run_graph, run_node
from pipeline.graph.graph import Array, Graph, Node, Value, constant

__all__ = [
    "Array", "ByKernels", "Dim", "Engine", "Graph", "Node", "Shape", "Size", "SymbolicDim", "Value",
    "by_reference", "constant", "run_graph", "run_node", "symbol",
]  # fmt: skip
