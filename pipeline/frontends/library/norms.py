"""Softmax and the normalisations. Scales and biases broadcast against the input."""

from collections.abc import Sequence

from pipeline.frontends.library import elementwise, movement
from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.reductions import Rows
from pipeline.frontends.library.shapes import broadcast_index, broadcast_shape, replaced, require
from pipeline.graph import Value
from pipeline.graph.dims import exact_quotient
from pipeline.language.builder import Operand, Term, all_of, call, where


def softmax(g: GraphBuilder, x: Value, axes: Sequence[int], log: bool = False) -> Value:
    node = Definition(g, "log_softmax" if log else "softmax")
    tensor, rows = node.input("X", x), Rows(node, x.shape, axes)
    if 0 in x.shape:
        return x
    top = rows.statistic("Max", "max", lambda i: tensor[i])
    if log:  # The greatest term is 1, and is left out of the sum so that it cannot absorb the small ones.
        ties = rows.statistic("Ties", "sum", lambda i: tensor[i] == top(i), lambda count: count - 1)
        rest = rows.statistic(
            "Rest", "sum", lambda i: where(tensor[i] == top(i), 0, call("exp", tensor[i] - top(i)))
        )
        logs = node.stage("Log", rows.outer_shape(True), lambda *i: call("log1p", rest(i) + ties(i)))
        return node.result(
            node.stage(
                "Y", x.shape, lambda *i: tensor[i] - top(i) - logs[broadcast_index(rows.outer_shape(True), i)]
            )
        )
    exp = node.stage("Exp", x.shape, lambda *i: call("exp", tensor[i] - top(i)))
    total = rows.statistic("Sum", "sum", lambda i: exp[i])
    return node.result(node.stage("Y", x.shape, lambda *i: exp[i] / total(i)))


def layer_norm(
    g: GraphBuilder,
    x: Value,
    axes: Sequence[int],
    epsilon: float,
    scale: Value | None = None,
    bias: Value | None = None,
    centered: bool = True,
) -> Value:
    """Normalise `x` to mean 0 and variance 1 along `axes`, then apply the scale and the bias.

    Without `centered`, the mean is not subtracted, which gives the RMS norm.
    """
    given = [value.shape for value in (scale, bias) if value]
    require(broadcast_shape(x.shape, *given) == x.shape, "its scale or bias is larger than its input")
    node = Definition(g, "layer_norm" if centered else "rms_norm")
    tensor, rows = node.input("X", x), Rows(node, x.shape, axes)
    gamma, beta = scale and node.operand("Gamma", scale), bias and node.operand("Beta", bias)
    mean = rows.statistic("Mean", "sum", lambda i: tensor[i], lambda s: s / rows.length) if centered else None

    def deviation(i: Sequence[Operand]) -> Term:
        return tensor[tuple(i)] - mean(i) if mean else tensor[tuple(i)]

    inverse = rows.statistic(
        "Scale", "sum", lambda i: deviation(i) ** 2, lambda s: 1 / call("sqrt", s / rows.length + epsilon)
    )

    def element(*i: Term) -> Term:
        y = deviation(i) * inverse(i)
        y = y * gamma(i) if gamma else y
        return call((scale or x).dtype, y + beta(i) if beta else y)

    return node.result(node.stage("Y", x.shape, element))


def group_norm(g: GraphBuilder, x: Value, groups: int, epsilon: float, scale: Value, bias: Value) -> Value:
    """Apply group normalisation, with the channels in `groups` groups and a per-channel scale and bias."""
    require(x.rank >= 2 and exact_quotient(x.shape[1], groups), f"its channels do not make {groups} groups")
    grouped = movement.reshape(g, x, replaced(x.shape, 1, groups, x.shape[1] // groups))
    scale, bias = (movement.reshape(g, value, (groups, -1, *[1] * (x.rank - 2))) for value in (scale, bias))
    return movement.reshape(g, layer_norm(g, grouped, range(2, grouped.rank), epsilon, scale, bias), x.shape)


def batch_norm(
    g: GraphBuilder, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> Value:
    """Apply an inference-time batch norm along axis 1, as `x * factor + shift`.

    `factor` and `shift` are separate nodes that do not read `x`, so they can be folded to constants.
    """
    dtype = "float64" if x.dtype == "float64" else "float32"
    factor = elementwise.compute(
        g, "batch_norm_factor", lambda s, v: s / call("sqrt", v + epsilon), (scale, variance), dtype
    )
    shift = elementwise.compute(g, "batch_norm_shift", lambda b, m, f: b - m * f, (bias, mean, factor), dtype)
    factor, shift = (movement.along(g, value, min(1, x.rank - 1), x.rank) for value in (factor, shift))
    return elementwise.compute(g, "batch_norm", lambda x, f, s: x * f + s, (x, factor, shift))


def local_response_norm(
    g: GraphBuilder, x: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """Divide each element by a power of the sum of squares over `size` neighbouring channels."""
    node, before = Definition(g, "local_response_norm"), (size - 1) // 2
    tensor = node.input("X", x)

    def element(*i: Term) -> Term:
        squares = node.reduce(
            "sum",
            [size],
            lambda k: tensor[replaced(i, 1, i[1] + k - before)] ** 2,
            lambda k: all_of(i[1] + k >= before, i[1] + k < x.shape[1] + before),
        )
        return tensor[i] / (bias + alpha / size * squares) ** beta

    return node.result(node.stage("Y", x.shape, element))
