"""The graph's invariants, and running it node by node."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.base.errors import UserError
from pipeline.codegen.hardware.host import host_target
from pipeline.compiler import Compiler
from pipeline.graph import ByKernels, Graph, Node, Value, by_reference, constant, run_graph
from pipeline.language import load_operator

WEIGHTS = np.arange(12, dtype="float32").reshape(3, 4)


def dense_and_double():
    x, product, y, unused = (
        Value(name, (2, n), "float32") for name, n in zip("xpyu", (3, 4, 4, 4), strict=True)
    )
    add = load_operator("add", shape={"M": 2, "N": 4})
    nodes = (
        Node(load_operator("gemm", shape={"M": 2, "N": 4, "K": 3}), (x, constant("w", WEIGHTS)), (product,)),
        Node(add, (product, product), (y,)),
        Node(add, (product, y), (unused,)),
    )
    return Graph("net", (), (x,), (y,), nodes)


@pytest.mark.parametrize("compiled", [False, True])
def test_both_engines_run_a_graph(compiled):
    x = np.arange(6, dtype="float32").reshape(3, 2).T
    (y,) = run_graph(
        dense_and_double(), [x], ByKernels(Compiler(host_target(1))) if compiled else by_reference
    )
    np.testing.assert_array_equal(y, 2 * x @ WEIGHTS, strict=True)


def test_pruning_drops_unused_nodes_and_constants_are_not_copied():
    graph = dense_and_double().pruned()
    graph.verify()
    assert len(graph.nodes) == 2 and graph.constants[0].data is WEIGHTS


def test_the_verifier_finds_nodes_out_of_order():
    graph = dense_and_double()
    with pytest.raises(AssertionError, match="nothing defines p"):
        replace(graph, nodes=graph.nodes[::-1]).verify()


def test_an_input_of_another_shape_is_refused():
    with pytest.raises(UserError, match=r"must have the shape \[2, 3\], not \[3, 2\]"):
        run_graph(dense_and_double(), [np.zeros((3, 2), "float32")])
