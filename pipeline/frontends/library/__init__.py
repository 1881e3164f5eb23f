"""Operator definitions on graph values, which every front end shares.

Each function takes a `GraphBuilder` and values, adds one or more nodes, and returns the resulting values:

    g = GraphBuilder()
    x = g.input("x", (8, 32), "float32")
    y = elementwise.apply(g, "relu", products.matmul(g, x, constant("w", weights)))
    graph = g.finish("dense", {"y": y})

The nodes are plain. A reshape or a transpose is a copy, and nothing is fused: that is left to the graph's
passes. A function raises `NotCompilable` for arguments that it cannot express.

builder        the graph under construction, and the definition of one node
symbolic       evaluates shape arithmetic on dimensions while the graph is built
shapes         axes and broadcasting
elementwise, movement, indexing, subscripts, reductions, norms, products, windows, resampling, quantization,
attention
"""

from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.shapes import NotCompilable

__all__ = ["Definition", "GraphBuilder", "NotCompilable"]
