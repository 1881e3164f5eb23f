"""Small graphs that are written by hand, for the tests of plans."""

import numpy as np

from pipeline.graph import Graph, Node, Value, constant, run_graph
from pipeline.language import parse_operator

IDS = np.arange(12, dtype="int64") * 7 % 50


def random_array(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-0.3, 0.3, shape).astype("float32")


def apply(nodes, name, compute, keys={}, **inputs):  # noqa: B006
    """Append a node whose operator has one output, Y, and return that output. `keys` are the file's."""
    tensors = {key: {"shape": list(value.shape), "dtype": value.dtype} for key, value in inputs.items()}
    op = parse_operator({"inputs": tensors, "compute": compute, "outputs": ["Y"], **keys}, name)
    output = Value(name, op.tensors["Y"].shape, op.tensors["Y"].dtype)
    nodes.append(Node(op, tuple(inputs.values()), (output,), (name,)))
    return output


def embedding_network(seed=0):
    """A gather, three dense layers of which two are tied, a reshape and a softmax. It has two outputs."""
    ids, nodes = Value("ids", (12,), "int64"), []
    table, first, second = (random_array(rows, 96, seed=seed + n) for n, rows in enumerate((50, 96, 96)))
    x = apply(nodes, "embed", "Y[i:12, j:96] = T[I[i], j]", T=constant("table", table), I=ids)
    for number, weights in enumerate((first, second.T, first)):
        compute = "P[i:12, j:96] = sum(X[i, k] * W[j, k] for k in range(96))\nY[i:12, j:96] = tanh(P[i, j])"
        x = apply(nodes, f"dense{number}", compute, X=x, W=constant(f"w{number}", weights))
    heads = apply(nodes, "split", "Y[i:12, h:2, j:48] = X[i, 48 * h + j]", X=x)
    compute = "S[i:12, h:2] = sum(exp(X[i, h, j]) for j in range(48))\n"
    compute += "Y[i:12, h:2, j:48] = exp(X[i, h, j]) / S[i, h]"
    return Graph("net", (), (ids,), (apply(nodes, "softmax", compute, X=heads), heads), tuple(nodes))


def assert_agrees(outputs, graph, *inputs):
    for output, expected in zip(outputs, run_graph(graph, inputs), strict=True):
        np.testing.assert_allclose(np.asarray(output), expected, rtol=1e-4, atol=1e-5, strict=True)
