"""Converters of ONNX's reductions, softmax and normalisations."""

from collections.abc import Sequence
from functools import partial

from pipeline.frontends.library import elementwise, indexing, movement, norms, reductions
from pipeline.frontends.library.shapes import axis_of, replaced, require
from pipeline.frontends.onnx.table import CONVERTERS, Context, Numbers, converts
from pipeline.graph import Value
from pipeline.graph.dims import product
from pipeline.language.builder import call, where

_KINDS = {
    "Sum": "sum", "Prod": "prod", "Max": "max", "Min": "min", "Mean": "mean", "L1": "l1", "L2": "l2",
    "SumSquare": "sum_square", "LogSum": "log_sum", "LogSumExp": "log_sum_exp",
}  # fmt: skip


def _reduce(
    kind: str,
    g: Context,
    x: Value,
    axes: Numbers | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = [] if axes is None else g.integers(axes)
    return reductions.reduce(g, kind, x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))


def _arg_extreme(
    kind: str, g: Context, x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    return reductions.arg_extreme(g, kind, x, axis, bool(keepdims), bool(select_last_index))


def _running(combiner: str, g: Context, x: Value, axis: Value, exclusive: int = 0, reverse: int = 0) -> Value:
    return reductions.running(g, combiner, x, g.scalar(g.integers(axis)), bool(exclusive), bool(reverse))


def _softmax_axes(g: Context, x: Value, axis: int | None) -> Sequence[int]:
    """Return the axes of a softmax. Before operator set 13, these are `axis` and all the axes after it."""
    if g.opset >= 13:
        return [-1 if axis is None else axis]
    return range(axis_of(1 if axis is None else axis, x.rank), x.rank)


CONVERTERS |= {f"Reduce{name}": partial(_reduce, kind) for name, kind in _KINDS.items()}
CONVERTERS |= {
    "ArgMax": partial(_arg_extreme, "max"),
    "ArgMin": partial(_arg_extreme, "min"),
    "CumSum": partial(_running, "sum"),
    "CumProd": partial(_running, "prod"),
    "GlobalAveragePool": lambda g, x: reductions.reduce(g, "mean", x, range(2, x.rank), True),
    "GlobalMaxPool": lambda g, x: reductions.reduce(g, "max", x, range(2, x.rank), True),
    "GlobalLpPool": lambda g, x, p=2: _norm(g, x, range(2, x.rank), p),
    "Softmax": lambda g, x, axis=None: norms.softmax(g, x, _softmax_axes(g, x, axis)),
    "LogSoftmax": lambda g, x, axis=None: norms.softmax(g, x, _softmax_axes(g, x, axis), log=True),
    "LRN": lambda g, x, size, alpha=1e-4, beta=0.75, bias=1.0: norms.local_response_norm(
        g, x, size, alpha, beta, bias
    ),
}


def _norm(g: Context, x: Value, axes: Sequence[int], p: int) -> Value:
    if p in (1, 2):
        return reductions.reduce(g, "l1" if p == 1 else "l2", x, axes, True)
    powers = elementwise.compute(g, "abs_pow", lambda x: call("abs", x) ** p, (x,))
    return elementwise.apply(g, "pow", reductions.reduce(g, "sum", powers, axes, True), 1 / p)


@converts("LpNormalization")
def lp_normalization(g: Context, x: Value, axis: int = -1, p: int = 2) -> Value:
    return elementwise.compute(
        g, "normalize", lambda x, n: where(n == 0, 0, x / n), (x, _norm(g, x, [axis], p))
    )


@converts("Hardmax")
def hardmax(g: Context, x: Value, axis: int | None = None) -> Value:
    axes = _softmax_axes(g, x, axis)
    first = axis_of(axes[0], x.rank)
    rows = movement.reshape(
        g, x, (*x.shape[:first], product(x.shape[k] for k in axes), *x.shape[first + len(axes) :])
    )
    positions, off, on = (
        reductions.arg_extreme(g, "max", rows, first),
        g.constant(0, x.dtype),
        g.constant(1, x.dtype),
    )
    return movement.reshape(g, indexing.one_hot(g, positions, rows.shape[first], first, off, on), x.shape)


@converts("TopK")
def top_k(
    g: Context, x: Value, k: Numbers, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    positions = reductions.top_k_positions(g, x, g.scalar(k), axis, bool(largest))
    return indexing.gather_elements(g, x, positions, axis), positions


@converts("LayerNormalization")
def layer_normalization(
    g: Context,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes = range(axis_of(axis, x.rank), x.rank)
    results = [norms.layer_norm(g, x, axes, epsilon, scale, bias)]
    if g.wants(1) or g.wants(2):
        mean, variance = _moments(g, elementwise.cast(g, x, g.file.dtype(stash_type)), axes, True)
        results += [mean, elementwise.apply(g, "rsqrt", elementwise.apply(g, "add", variance, epsilon))]
    return results


def _moments(g: Context, x: Value, axes: Sequence[int], keep: bool) -> tuple[Value, Value]:
    mean = reductions.reduce(g, "mean", x, axes, True)
    squares = elementwise.compute(g, "squared_deviation", lambda x, mean: (x - mean) ** 2, (x, mean))
    return mean if keep else movement.squeeze(g, mean, axes), reductions.reduce(
        g, "mean", squares, axes, keep
    )


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    g: Context, x: Value, scale: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return norms.layer_norm(g, x, range(axis_of(axis, x.rank), x.rank), epsilon, scale, centered=False)


@converts("InstanceNormalization")
def instance_normalization(g: Context, x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Value:
    scale, bias = (movement.along(g, value, 1, x.rank) for value in (scale, bias))
    return norms.layer_norm(g, x, range(2, x.rank), epsilon, scale, bias)


@converts("GroupNormalization")
def group_normalization(
    g: Context,
    x: Value,
    scale: Value,
    bias: Value,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    return norms.group_norm(g, x, num_groups, epsilon, scale, bias)


@converts("BatchNormalization")
def batch_normalization(
    g: Context,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
) -> list[Value]:
    require(spatial, "statistics for each pixel are not supported")
    if not training_mode:
        return [norms.batch_norm(g, x, scale, bias, mean, variance, epsilon)]
    current = _moments(g, x, replaced(range(x.rank), 1), False)
    running = [
        elementwise.compute(
            g, "running_average", lambda old, new: old * momentum + new * (1 - momentum), pair
        )
        for pair in zip((mean, variance), current, strict=True)
    ]
    return [norms.batch_norm(g, x, scale, bias, *current, epsilon), *running]
