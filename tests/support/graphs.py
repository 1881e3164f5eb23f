"""Small graphs that are written by hand, for the tests of plans."""

import numpy as np

from pipeline.graph import Graph, Node, Size, Value, constant, run_graph, symbol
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


def half_network():
    """Two float16 dense layers with a ReLU."""
    x = y = Value("x", (256, 256), "float16")
    nodes, compute = [], "Y[i:256, j:256] = max(sum(X[i, k] * W[k, j] for k in range(256)), 0)"
    for number in range(2):
        weights = constant(f"w{number}", random_array(256, 256, seed=number).astype("float16"))
        y = apply(nodes, f"dense{number}", compute, {"dtype": "float16"}, X=y, W=weights)
    return Graph("net", (), (x,), (y,), tuple(nodes))


def flattening_network(high=9):
    """Negates a [B, S, 4] input, reshapes it to [B, S * 4] and sums each row."""
    b, s = Size("B", 1, high, 2), Size("S", 0, high, 3)
    nodes = []
    keys = {"shape": {"B": 2, "S": 3}, "dynamic": {"B": [1, high], "S": [0, high]}, "outputs": ["Y"]}
    x = value = Value("x", (symbol(b), symbol(s), 4), "float32")
    for name, compute, shape in (
        ("negate", "Y[b:B, s:S, k:4] = -X[b, s, k]", x.shape),
        ("merge", "Y[b:B, r:S * 4] = X[b, r // 4, r % 4]", (symbol(b), symbol(s) * 4)),
        ("total", "Y[b:B] = sum(X[b, r] for r in range(S * 4))", (symbol(b),)),
    ):
        op = parse_operator({"inputs": {"X": list(map(str, value.shape))}, "compute": compute, **keys}, name)
        nodes.append(Node(op, (value,), (Value(name, shape, "float32"),)))
        value = nodes[-1].outputs[0]
    return Graph("net", (b, s), (x,), (value,), tuple(nodes))


def assert_agrees(outputs, graph, *inputs):
    for output, expected in zip(outputs, run_graph(graph, inputs), strict=True):
        np.testing.assert_allclose(np.asarray(output), expected, rtol=1e-4, atol=1e-5, strict=True)
