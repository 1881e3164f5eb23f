"""Graphs as a front end emits them, with one plain operator for each step, and random graphs of those."""

import random
from contextlib import suppress

import numpy as np

from pipeline.graph import Graph, Node, Value, constant, symbol
from pipeline.graph.dims import bounds, exact_quotient, product, sizes_in
from pipeline.language import parse_operator


def _names(rank, letter="i"):
    return [f"{letter}{position}" for position in range(rank)]


def _at(name, indices):
    return f"{name}[{', '.join(indices) or '()'}]"


class Net:
    def __init__(self, *sizes, seed=0):
        self.sizes, self.inputs, self.nodes = sizes, [], []
        self.rng = np.random.default_rng(seed)

    def input(self, *shape, dtype="float32"):
        self.inputs.append(Value(f"x{len(self.inputs)}", shape, dtype))
        return self.inputs[-1]

    def array(self, shape, dtype="float32"):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.uniform(-1, 1, shape), dtype)
        return np.asarray(self.rng.integers(0, 3 if dtype == "int64" else 100, shape), dtype)

    def weights(self, *shape, dtype="float32"):
        return constant("w", self.array(shape, dtype))

    def scalar(self, number, dtype="float32"):
        return constant("c", np.array(number, dtype))

    def node(self, name, shape, formula, *inputs, before=""):
        """The inputs are A, B, C, ... and the axes are i0, i1, ..."""
        used = sizes_in([*shape, *(dim for value in inputs for dim in value.shape)])
        head = [f"{axis}:{dim}" for axis, dim in zip(_names(len(shape)), shape, strict=True)]
        definition = {
            "shape": {size.name: size.typical for size in used},
            "dynamic": {size.name: [size.low, size.high] for size in used},
            "inputs": {
                letter: {"shape": list(map(str, value.shape)), "dtype": value.dtype}
                for letter, value in zip("ABCDE", inputs, strict=False)
            },
            "compute": f"{before}\n{_at('Y', head)} = {formula}",
            "outputs": ["Y"],
        }
        op = parse_operator(definition, name)
        result = Value(f"v{len(self.nodes)}", tuple(shape), op.tensors["Y"].dtype)
        self.nodes.append(Node(op, inputs, (result,), (f"{name}{len(self.nodes)}",)))
        return result

    def map(self, formula, *inputs):
        """Apply a formula of {0}, {1}, ... to each element, with broadcasting."""
        rank = max(value.rank for value in inputs)
        padded = [(1,) * (rank - value.rank) + value.shape for value in inputs]
        shape = [next((dim for dim in dims if dim != 1), 1) for dims in zip(*padded, strict=True)]
        reads = [
            _at(
                letter,
                ["0" if n == 1 else i for i, n in zip(_names(rank)[rank - x.rank :], x.shape, strict=True)],
            )
            for letter, x in zip("ABCDE", inputs, strict=False)
        ]
        return self.node("map", shape, formula.format(*reads), *inputs)

    def reshape(self, x, *shape):
        flat = " + ".join(f"i{at} * ({product(shape[at + 1 :])})" for at in range(len(shape))) or "0"
        indices = [f"({flat}) // ({product(x.shape[at + 1 :])}) % ({n})" for at, n in enumerate(x.shape)]
        return self.node("reshape", shape, _at("A", indices), x)

    def transpose(self, x, *order):
        indices = [f"i{order.index(position)}" for position in range(x.rank)]
        return self.node("transpose", [x.shape[position] for position in order], _at("A", indices), x)

    def slice(self, x, dim, start, count, step=1):
        indices, shape = _names(x.rank), list(x.shape)
        indices[dim], shape[dim] = f"i{dim} * {step} + {start}", count
        return self.node("slice", shape, _at("A", indices), x)

    def concat(self, a, b, dim):
        indices, shape = _names(a.rank), list(a.shape)
        indices[dim], shape[dim] = f"i{dim} - ({a.shape[dim]})", a.shape[dim] + b.shape[dim]
        formula = f"{_at('A', _names(a.rank))} if i{dim} < {a.shape[dim]} else {_at('B', indices)}"
        return self.node("concat", shape, formula, a, b)

    def reduce(self, combiner, x, dim=-1):
        indices, shape = _names(x.rank), list(x.shape)
        indices[dim], shape[dim] = "k", 1
        return self.node(
            combiner, shape, f"{combiner}({_at('A', indices)} for k in range({x.shape[dim]}))", x
        )

    def matmul(self, a, b):
        *batch, row, column = _names(a.rank)
        term = f"{_at('A', [*batch, row, 'k'])} * {_at('B', [*batch, 'k', column][-b.rank :])}"
        shape = (*a.shape[:-1], b.shape[-1])
        return self.node("matmul", shape, f"sum({term} for k in range({a.shape[-1]}))", a, b)

    def dense(self, x, width):
        return self.map("{0} + {1}", self.matmul(x, self.weights(x.shape[-1], width)), self.weights(width))

    def conv(self, x, filters):
        """Channels first, and padded to the same size."""
        (n, c, h, w), (k, group, side, _) = x.shape, filters.shape
        pad = side // 2
        padded = f"P[n:{n}, c:{c}, h:{h + 2 * pad}, w:{w + 2 * pad}] = (A[n, c, h - {pad}, w - {pad}] "
        padded += f"if {pad} <= h < {h + pad} and {pad} <= w < {w + pad} else 0)"
        term = f"P[i0, i1 // {k * group // c} * {group} + c, i2 + r, i3 + s] * B[i1, c, r, s]"
        loops = f"for c in range({group}) for r in range({side}) for s in range({side})"
        return self.node("conv", (n, k, h, w), f"sum({term} {loops})", x, filters, before=padded)

    def softmax(self, x):
        e = self.map("exp({0})", self.map("{0} - {1}", x, self.reduce("max", x)))
        return self.map("{0} / {1}", e, self.reduce("sum", e))

    def layer_norm(self, x):
        def mean(y):
            return self.map(f"{{0}} / {x.shape[-1]}", self.reduce("sum", y))

        centred = self.map("{0} - {1}", x, mean(x))
        variance = mean(self.map("{0} ** {1}", centred, self.scalar(2)))
        deviation = self.map("sqrt({0})", self.map("{0} + {1}", variance, self.scalar(0.1)))
        scaled = self.map("{0} * {1}", self.map("{0} / {1}", centred, deviation), self.weights(x.shape[-1]))
        return self.map("{0} + {1}", scaled, self.weights(x.shape[-1]))

    def dequantize(self, x, scale, zero):
        return self.map("float32(int32({0}) - int32({1})) * {2}", x, self.scalar(zero, x.dtype), scale)

    def graph(self, *outputs):
        return Graph("net", self.sizes, tuple(self.inputs), outputs, tuple(self.nodes)).pruned()

    def feed(self, **sizes):
        return [self.array(value.shape_at(sizes), value.dtype) for value in self.inputs]


def random_graph(seed, *sizes):
    """Return the builder, which makes data, and a graph with up to three outputs."""
    rng, net = random.Random(seed), Net(*sizes, seed=seed)
    dims = [*map(symbol, sizes), *rng.sample([2, 3, 4, 6, 1], rng.randint(2, 4 - len(sizes)))]
    values = [net.input(*(dims if rng.random() < 0.5 else rng.sample(dims, len(dims))))]
    while len(net.nodes) < 14:
        x = values[-1] if rng.random() < 0.75 else rng.choice(values)
        with suppress(IndexError):  # The step found no operand or no dimension to choose.
            y = _random_step(net, rng, x, values)
            if y.rank <= 5 and bounds(product(y.shape))[1] < 5000:
                values.append(y)
    return net, net.graph(
        *dict.fromkeys(v for v in (values[-1], *rng.choices(values, k=2)) if v not in net.inputs)
    )


def _random_step(net, rng, x, values):
    dim = rng.choice(range(x.rank))
    static = [position for position, extent in enumerate(x.shape) if isinstance(extent, int)]
    same = [value for value in values if value.shape == x.shape]
    match rng.choice(
        [
            "unary",
            "binary",
            "constant",
            "merge",
            "split",
            "transpose",
            "slice",
            "concat",
            "reduce",
            "layer",
            "gather",
        ]
    ):
        case "unary":
            return net.map(rng.choice(["max({0}, 0)", "tanh({0})", "{0} * 0.5", "-{0}"]), x)
        case "binary":
            return net.map(rng.choice(["{0} + {1}", "tanh({0}) * {1}"]), x, rng.choice(same))
        case "constant":
            shape = [n if at in static and rng.random() < 0.6 else 1 for at, n in enumerate(x.shape)]
            c = net.map(rng.choice(["exp({0})", "{0} + 2"]), net.weights(*shape[dim:]))
            return net.map(rng.choice(["{0} * {1}", "{0} / {1}", "{0} - {1}"]), x, c)
        case "merge":
            return net.reshape(x, *x.shape[:dim], x.shape[dim] * x.shape[dim + 1], *x.shape[dim + 2 :])
        case "split":
            factors = [n for n in (1, 2, 3, 4, *map(symbol, net.sizes)) if exact_quotient(x.shape[dim], n)]
            parts = [factor := rng.choice(factors), exact_quotient(x.shape[dim], factor)]
            return net.reshape(x, *x.shape[:dim], *rng.sample(parts, 2), *x.shape[dim + 1 :])
        case "transpose":
            return net.transpose(x, *rng.sample(range(x.rank), x.rank))
        case "slice":
            dim = rng.choice(static)
            start, step = rng.randrange(x.shape[dim]), rng.choice([1, 1, 2])
            return net.slice(x, dim, start, len(range(start, x.shape[dim], step)), step)
        case "concat":
            return net.concat(x, rng.choice(same), dim)
        case "reduce":
            return rng.choice([net.reduce(rng.choice(["sum", "max"]), x, dim), net.softmax(x)])
        case "gather":
            dim, indices = rng.choice([at for at in static if x.shape[at] >= 3]), _names(x.rank)
            indices[dim] = f"B[i{dim}]"
            shape = (*x.shape[:dim], 2, *x.shape[dim + 1 :])
            return net.node("gather", shape, _at("A", indices), x, net.input(2, dtype="int64"))
    if x.rank == 4 and static[-3:] == [1, 2, 3]:
        side, channels = rng.choice([1, 3]), x.shape[1]
        return net.conv(x, net.weights(2 * channels, rng.choice([1, channels]), side, side))
    rng.choice([at for at in static if at == x.rank - 1 > 0])
    return net.concat(net.dense(x, rng.choice([2, 4])), net.dense(x, 4), x.rank - 1)
