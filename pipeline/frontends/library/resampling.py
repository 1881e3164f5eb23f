"""Resizing, and sampling at points that come from data."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

from pipeline.base.dtypes import is_float
from pipeline.frontends.library.builder import Definition, GraphBuilder
from pipeline.frontends.library.movement import rearrange
from pipeline.frontends.library.shapes import affine, fixed, replaced, require, require_equal
from pipeline.graph import Dim, Value
from pipeline.graph.dims import at_most, maximum
from pipeline.language.builder import Operand, Term, all_of, call, where

_MOST_UNROLLED_TAPS = 4


@dataclass(frozen=True)
class Sampling:
    """The map from output positions to source positions along one axis of an image resize.

    Output `i` of `count` lies at `(slope * i + offset) / divisor` in the source. That is a quotient of
    integers, so no rounding error can move it to another pixel.
    """

    count: Dim
    slope: Dim
    offset: Dim
    divisor: Dim

    @classmethod
    def of_centers(cls, count: Dim, source: Dim, result: Dim) -> "Sampling":
        """Return the "half pixel" sampling, which scales `source` pixels to `result` by their centres."""
        return cls(count, 2 * source, source - result, 2 * result)

    @classmethod
    def of_corners(cls, count: Dim, length: Dim) -> "Sampling":
        """Return the "align corners" sampling: the end outputs lie on the ends of `length` source pixels."""
        return cls(count, length - 1, 0, maximum(count - 1, 1))

    def numerator(self, i: Operand) -> Term:
        return affine([(i, self.slope)], self.offset)

    def pixel(self, i: Operand, rounding: str = "floor") -> Term:
        """Return the source pixel for output `i`, by rounding its position.

        `rounding` is "floor", "ceil", "round_prefer_floor" or "round_prefer_ceil".
        """
        halves = {"floor": 0, "ceil": 2 * self.divisor - 1, "round_prefer_floor": self.divisor - 1}
        extra = self.divisor if rounding == "round_prefer_ceil" else halves[rounding]
        slope, offset, divisor = 2 * self.slope, 2 * self.offset + extra, 2 * self.divisor
        if isinstance(slope, int) and isinstance(divisor, int):
            common = math.gcd(slope, divisor)
            slope, offset, divisor = slope // common, offset // common, divisor // common
        return affine([(i, slope)], offset) // divisor


def _clamped(pixel: Term, length: Dim) -> Term:
    return call("min", call("max", pixel, 0), length - 1)


def _resized_shape(x: Value, axes: Mapping[int, Sampling]) -> list[Dim]:
    return [axes[axis].count if axis in axes else dim for axis, dim in enumerate(x.shape)]


def resize_nearest(g: GraphBuilder, x: Value, axes: Mapping[int, Sampling], rounding: str = "floor") -> Value:
    def source(*index: Term) -> list[Term]:
        return [
            _clamped(axes[k].pixel(i, rounding), x.shape[k]) if k in axes else i for k, i in enumerate(index)
        ]

    return rearrange(g, "resize", x, _resized_shape(x, axes), source)


def _filter(distance: Term, cubic: float | None) -> Term:
    """Return a pixel's interpolation weight at `distance`: linear, or cubic with the coefficient `cubic`."""
    d = call("abs", distance)
    if cubic is None:
        return call("max", 1 - d, 0)
    near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * cubic
    return where(d <= 1, near, where(d < 2, far, 0))


def resize(
    g: GraphBuilder,
    x: Value,
    axes: Mapping[int, Sampling],
    cubic: float | None = None,
    antialias: bool = False,
    exclude_outside: bool = False,
) -> Value:
    """Resize `x` along `axes` by linear interpolation, or by cubic with the coefficient `cubic`.

    `antialias` widens the filter where an axis shrinks. A pixel outside the image repeats the edge, or with
    `exclude_outside` gives its weight to the others.
    """
    node, shape = Definition(g, "resize"), x.shape
    tensor, real = node.input("X", x), "float64" if x.dtype == "float64" else "float32"

    def along(axis: int, sampling: Sampling, source: Term) -> Term:
        length, widening = x.shape[axis], 1.0
        if antialias and not at_most(sampling.slope, sampling.divisor):
            widening = fixed(sampling.slope, "a length") / fixed(sampling.divisor, "a length")
        reach = math.ceil(widening * (1 if cubic is None else 2))

        def pixel(i: Term, tap: Operand) -> Term:
            return sampling.pixel(i) + tap - (reach - 1)

        def weight(i: Term, tap: Term) -> Term:
            distance = (pixel(i, tap) * sampling.divisor - sampling.numerator(i)) / sampling.divisor
            value = call(real, _filter(distance / widening if widening > 1 else distance, cubic))
            return (
                where(all_of(pixel(i, tap) >= 0, pixel(i, tap) < length), value, 0)
                if exclude_outside
                else value
            )

        def total(term: Callable[[Operand], Term]) -> Term:
            if 2 * reach > _MOST_UNROLLED_TAPS:
                return node.reduce("sum", [2 * reach], term)
            return reduce(operator.add, map(term, range(2 * reach)))

        raw = weights = node.stage(f"Weights{axis}", (sampling.count, 2 * reach), weight)
        if exclude_outside or widening > 1:
            weights = node.stage(
                f"Shares{axis}",
                (sampling.count, 2 * reach),
                lambda i, t: raw[i, t] / total(lambda k: raw[i, k]),
            )

        def element(*i: Term) -> Term:
            return total(
                lambda t: weights[i[axis], t] * source[replaced(i, axis, _clamped(pixel(i[axis], t), length))]
            )

        return node.stage(f"Along{axis}", shape, element)

    for axis in sorted(axes, reverse=True):
        shape = replaced(shape, axis, axes[axis].count)
        tensor = along(axis, axes[axis], tensor)
    if x.dtype == real and axes:
        return node.result(tensor)
    return node.result(
        node.stage(
            "Y", shape, lambda *i: call(x.dtype, tensor[i] if is_float(x.dtype) else call("round", tensor[i]))
        )
    )


def fill_outside(
    g: GraphBuilder, y: Value, axes: Mapping[int, Sampling], lengths: Sequence[Dim], fill: float
) -> Value:
    """Set to `fill` the elements of the resized tensor `y` that were sampled outside the source image.

    `lengths` is the source's shape.
    """
    node = Definition(g, "fill_outside")
    tensor, value = node.input("X", y), node.operand("Fill", g.constant(fill, y.dtype))(())

    def element(*i: Term) -> Term:
        positions = [(s.numerator(i[axis]), (lengths[axis] - 1) * s.divisor) for axis, s in axes.items()]
        return where(
            all_of(*(test for at, last in positions for test in (at >= 0, at <= last))), tensor[i], value
        )

    return node.result(node.stage("Y", y.shape, element))


def _reflected(position: Term, length: Dim, align_corners: bool) -> Term:
    """Reflect a sampling position that lies outside an axis of `length` pixels back into it.

    The mirrors are the edge pixels' centres with `align_corners`, and otherwise their outer sides.
    """
    low, span = (0.0, length - 1) if align_corners else (-0.5, length)
    return position * 0 if span == 0 else span - call("abs", (position - low) % (2 * span) - span) + low


def grid_sample(
    g: GraphBuilder,
    x: Value,
    grid: Value,
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
) -> Value:
    """Sample images at points whose coordinates run from -1 to 1, the last spatial axis first.

    `mode` is "nearest", "linear" or "cubic", and `padding` is "zeros", "border" or "reflection".
    """
    lengths, node = x.shape[2:], Definition(g, "grid_sample")
    require(grid.rank == x.rank > 2 and grid.shape[-1] == len(lengths), "its grid does not fit its input")
    require_equal(x.shape[0], grid.shape[0], "the batch sizes of its input and of its grid")
    image, points = node.input("X", x), node.input("Grid", grid, range=[-1, 1])
    taps = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]

    def folded(position: Term, length: Dim) -> Term:
        position = _reflected(position, length, align_corners) if padding == "reflection" else position
        return position if padding == "zeros" else _clamped(position, length)

    def position(axis: int, *i: Term) -> Term:
        length, unit = lengths[axis], points[*i, len(lengths) - 1 - axis] + 1
        at = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        return at if mode == "cubic" else folded(at, length)

    def pixel(axis: int, *i: Term) -> Term:
        at = call("round" if mode == "nearest" else "floor", positions[axis][i[:-1]]) + i[-1] + taps[0]
        return call("int32", folded(at, lengths[axis]))

    def weight(axis: int, *i: Term) -> Term:
        at = positions[axis][i[:-1]]
        return _filter(call("floor", at) - at + i[-1] + taps[0], -0.75 if mode == "cubic" else None)

    axes, table = range(len(lengths)), (*grid.shape[:-1], len(taps))
    positions = [node.stage(f"Position{axis}", table[:-1], partial(position, axis)) for axis in axes]
    pixels = [node.stage(f"Pixel{axis}", table, partial(pixel, axis)) for axis in axes]
    weights = [
        node.stage(f"Weight{axis}", table, partial(weight, axis)) for axis in axes if mode != "nearest"
    ]

    def element(n: Term, c: Term, *p: Term) -> Term:
        def term(tap: Sequence[int]) -> Term:
            at = [pixels[axis][n, *p, tap[axis]] for axis in axes]
            value = image[n, c, *map(_clamped, at, lengths)]
            value = reduce(
                operator.mul, [each[n, *p, t] for each, t in zip(weights, tap, strict=False)], value
            )
            inside = [test for i, length in zip(at, lengths, strict=True) for test in (i >= 0, i < length)]
            return where(all_of(*inside), value, 0) if padding == "zeros" else value

        return call(x.dtype, reduce(operator.add, map(term, product(range(len(taps)), repeat=len(lengths)))))

    return node.result(node.stage("Y", (*x.shape[:2], *grid.shape[1:-1]), element))
