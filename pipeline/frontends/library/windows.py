"""Convolutions and poolings, over any number of spatial axes. Images are `[batch, channels, *spatial]`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pipeline.base.dtypes import integer_range, is_float
from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.movement import padded_element
from pipeline.frontends.library.products import Factor, ZeroPoints
from pipeline.frontends.library.shapes import affine, fixed, require, require_equal
from pipeline.graph import Dim, Shape, Value
from pipeline.graph.dims import at_most, maximum, minimum, product
from pipeline.language.builder import Operand, Term, all_of, as_term, call, where


@dataclass(frozen=True)
class Window:
    """A convolution's or a pooling's window along one axis. `before` and `after` are the padding.

    `ceil` keeps a last window that reaches past the padding.
    """

    taps: int
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0
    ceil: bool = False

    def __post_init__(self) -> None:
        require(min(self.taps, self.stride, self.dilation) > 0, "a size, stride or dilation is not positive")

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def count(self, length: Dim) -> Dim:
        """Return the number of windows along an axis. No window starts in the trailing padding."""
        room = length + self.before + self.after - self.span
        count = room // self.stride + 1
        if self.ceil:
            count = (
                minimum((room + self.stride - 1) // self.stride, (length + self.before - 1) // self.stride)
                + 1
            )
        require(at_most(0, count), f"its window of {self.span} does not fit in an axis of {length}")
        return count

    def padded_position(self, output: Operand, tap: Operand) -> Term:
        return affine([(output, self.stride), (tap, self.dilation)])


def _output_shape(x: Value, channels: Dim, windows: Sequence[Window]) -> Shape:
    require(
        x.rank == len(windows) + 2, f"its input has rank {x.rank}, but its window has {len(windows)} axes"
    )
    return (x.shape[0], channels, *(w.count(length) for w, length in zip(windows, x.shape[2:], strict=True)))


def _padded(node: Definition, tensor: Term, x: Value, windows: Sequence[Window], fill: Operand) -> Term:
    """Return the image with the padding that the windows read. A stage is added only if padding is needed."""
    pads: list[tuple[Dim, Dim]] = [(0, 0), (0, 0)]
    for w, length in zip(windows, x.shape[2:], strict=True):
        reach = (w.count(length) - 1) * w.stride + w.span - length - w.before
        pads.append((w.before, maximum(w.after, reach) if w.ceil else w.after))
    if all(ends == (0, 0) for ends in pads):
        return tensor
    shape = [dim + before + after for dim, (before, after) in zip(x.shape, pads, strict=True)]
    return node.stage("Padded", shape, lambda *i: padded_element(tensor, x.shape, pads, fill, i))


def _positions(windows: Sequence[Window], outputs: Sequence[Term], taps: Sequence[Term]) -> list[Term]:
    return [w.padded_position(p, r) for w, p, r in zip(windows, outputs, taps, strict=True)]


def _with_bias(node: Definition, shape: Shape, total: Callable[..., Term], bias: Value | None) -> Value:
    if bias is None:
        return node.result(node.stage("Y", shape, total))
    require(bias.shape == shape[1:2], f"its bias has the shape {list(bias.shape)}, not {list(shape[1:2])}")
    offsets, sums = node.input("Bias", bias), node.stage("Sum", shape, total)
    return node.result(node.stage("Y", shape, lambda *i: sums[i] + offsets[i[1]]))


def _input_channel(k: Term, c: Term, groups: int, inputs: int, outputs: int) -> Term:
    """Return the input channel that is number `c` in the group of output channel `k`.

    `inputs` and `outputs` are the numbers of channels in one group.
    """
    if groups == 1:
        return c
    group = k if outputs == 1 else k // outputs
    return group if inputs == 1 else group * inputs + c


def conv(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    bias: Value | None,
    windows: Sequence[Window],
    groups: int = 1,
    zero_points: ZeroPoints | None = None,
) -> Value:
    """Convolve with weights `[outputs, inputs / groups, *taps]`. With zero points, the sum is an `int32`."""
    filters, depth = (fixed(dim, "a dimension of the weights") for dim in weights.shape[:2])
    shape = _output_shape(x, filters, windows)
    require(groups > 0 and filters % groups == 0, f"its {filters} filters do not make {groups} groups")
    require_equal(x.shape[1], depth * groups, "the channels of its input and of its weights")
    node, quantized, (x_zero, w_zero) = (
        Definition(g, "conv"),
        zero_points is not None,
        zero_points or (None, None),
    )
    image, kernel = Factor(node, "X", x, quantized, x_zero), Factor(node, "W", weights, quantized, w_zero)
    image.tensor = _padded(node, image.tensor, x, windows, image.zero_point(()) if image.zero_point else 0)

    def total(n: Term, k: Term, *p: Term) -> Term:
        def term(c: Term, *r: Term) -> Term:
            channel = _input_channel(k, c, groups, depth, filters // groups)
            return image[n, channel, *_positions(windows, p, r)] * kernel[k, c, *r]

        return node.reduce("sum", weights.shape[1:], term)

    return _with_bias(node, shape, total, bias)


def transposed_conv(
    g: GraphBuilder, x: Value, weights: Value, bias: Value | None, windows: Sequence[Window], groups: int = 1
) -> Value:
    """Apply the transpose of a convolution, with weights `[inputs, outputs / groups, *taps]`.

    The windows' pads are cut from the result, so a negative pad extends it.
    """
    channels, width = (fixed(dim, "a dimension of the weights") for dim in weights.shape[:2])
    require(x.rank == weights.rank, "its input and its weights differ in rank")
    require(groups > 0 and channels % groups == 0, f"its {channels} channels do not make {groups} groups")
    require_equal(x.shape[1], channels, "the channels of its input and of its weights")
    axes, depth = list(zip(windows, x.shape[2:], strict=True)), channels // groups
    lengths = [(length - 1) * w.stride + w.span - w.before - w.after for w, length in axes]
    node = Definition(g, "transposed_conv")
    image, kernel = node.input("X", x), node.input("W", weights)

    def total(n: Term, k: Term, *p: Term) -> Term:
        def offsets(r: Sequence[Term]) -> list[Term]:
            return [
                affine([(i, 1)], w.before) - affine([(j, w.dilation)])
                for w, i, j in zip(windows, p, r, strict=True)
            ]

        def term(c: Term, *r: Term) -> Term:
            channel = _input_channel(k, c, groups, depth, width)
            pixel = [t // w.stride for t, w in zip(offsets(r), windows, strict=True)]
            return image[n, channel, *pixel] * kernel[channel, k if groups == 1 else k % width, *r]

        def on_a_pixel(c: Term, *r: Term) -> Term:
            tests = []
            for t, (w, length) in zip(offsets(r), axes, strict=True):
                tests += [t % w.stride == 0] * (w.stride > 1) + [t >= 0, t < length * w.stride]
            return all_of(*tests)

        return node.reduce("sum", (depth, *weights.shape[2:]), term, on_a_pixel)

    return _with_bias(node, (x.shape[0], width * groups, *lengths), total, bias)


def _pool(
    g: GraphBuilder, name: str, x: Value, windows: Sequence[Window], fill: float, combiner: str,
    term: Callable[[Term], Term] = as_term, finish: Callable[[Term, Sequence[Term]], Term] | None = None,
) -> Value:  # fmt: skip
    """Add a pooling node that reduces `term(element)` over each window, with `fill` as the padding.

    `finish(total, position)`, if given, computes the output from each window's total.
    """
    shape, node = _output_shape(x, x.shape[1] if x.rank > 1 else 0, windows), Definition(g, name)
    padded = _padded(node, node.input("X", x), x, windows, fill)

    def total(n: Term, c: Term, *p: Term) -> Term:
        return node.reduce(
            combiner, [w.taps for w in windows], lambda *r: term(padded[n, c, *_positions(windows, p, r)])
        )

    if finish is None:
        return node.result(node.stage("Y", shape, total))
    totals = node.stage("Sum", shape, total)
    return node.result(node.stage("Y", shape, lambda *i: finish(totals[i], i[2:])))


def max_pool(g: GraphBuilder, x: Value, windows: Sequence[Window]) -> Value:
    return _pool(
        g, "max_pool", x, windows, -math.inf if is_float(x.dtype) else integer_range(x.dtype)[0], "max"
    )


def norm_pool(g: GraphBuilder, x: Value, windows: Sequence[Window], p: float) -> Value:
    return _pool(
        g, "norm_pool", x, windows, 0, "sum", lambda x: call("abs", x) ** p, lambda total, _: total ** (1 / p)
    )


def average_pool(g: GraphBuilder, x: Value, windows: Sequence[Window], count_padding: bool) -> Value:
    """Add an average pooling. `count_padding` includes the padding in each window's divisor.

    Positions beyond the padding, which `Window.ceil` allows, are never counted.
    """

    def counted_taps(w: Window, length: Dim, p: Term) -> Operand:
        low, high = (0, length + w.before + w.after) if count_padding else (w.before, length + w.before)
        if low == 0 and at_most((w.count(length) - 1) * w.stride + w.span, high):
            return w.taps
        first, end = ((edge + (w.dilation - 1) - p * w.stride) // w.dilation for edge in (low, high))
        return call("min", end, w.taps) - call("max", first, 0)

    def finish(total: Term, p: Sequence[Term]) -> Term:
        counts = list(map(counted_taps, windows, x.shape[2:], p))
        whole = math.prod(count for count in counts if isinstance(count, int))
        return total / math.prod((count for count in counts if isinstance(count, Term)), start=as_term(whole))

    return _pool(g, "average_pool", x, windows, 0, "sum", finish=finish)


def max_pool_positions(
    g: GraphBuilder, x: Value, maxima: Value, windows: Sequence[Window], strides: Sequence[Dim]
) -> Value:
    """Return a max pooling's indices: the flat position in `x` of each window's first maximum.

    `maxima` is the pooling's result, and `strides` flatten the coordinates.
    """
    node, lengths = Definition(g, "max_pool_positions"), x.shape[2:]
    image, best = node.input("X", x), node.input("Max", maxima)
    row_strides = [product(lengths[axis + 1 :]) for axis in range(len(lengths))]

    def first(n: Term, c: Term, *p: Term) -> Term:
        def position(*r: Term) -> Term:
            at = [i - w.before for i, w in zip(_positions(windows, p, r), windows, strict=True)]
            inside = [test for i, length in zip(at, lengths, strict=True) for test in (i >= 0, i < length)]
            element = image[n, c, *at]
            found = all_of(*inside, (element == best[n, c, *p]) | call("isnan", element))
            return where(found, affine(zip(at, row_strides, strict=True)), product(lengths))

        return node.reduce("min", [w.taps for w in windows], position)

    flat = node.stage("First", maxima.shape, first)

    def element(*i: Term) -> Term:
        pixel = [flat[i] // stride % length for stride, length in zip(row_strides, lengths, strict=True)]
        return affine(zip((*i[:2], *pixel), strides, strict=True))

    return node.result(node.stage("Y", maxima.shape, element))
