"""Converters of ONNX's Resize and GridSample."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from pipeline.frontends.library import resampling
from pipeline.frontends.library.resampling import Sampling
from pipeline.frontends.library.shapes import NotCompilable, axis_of, fixed, require
from pipeline.frontends.onnx.table import Context, Numbers, converts
from pipeline.graph import Dim, Value
from pipeline.graph.dims import exact_quotient, minimum

_Scale = tuple[Dim, Dim]  # the ratio of the result's pixels to the source's pixels
_ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def _fraction(number: object) -> Fraction:
    """Return the simplest fraction that a float32 may have been rounded from, such as 3/5 for 0.6."""
    require(
        isinstance(number, int | float) and np.isfinite(number), f"the scale or bound {number} is no constant"
    )
    exact = Fraction(str(number))
    simple = exact.limit_denominator(1 << 10)
    return simple if np.float32(simple) == np.float32(exact) else exact.limit_denominator(1 << 24)


def _sampling(mode: str, length: Dim, count: Dim, scale: _Scale, crop: Sequence[float]) -> Sampling:
    result, source = scale
    if mode == "half_pixel":
        return Sampling.of_centers(count, source, result)
    if mode == "pytorch_half_pixel":  # A single element lies on the first pixel.
        return Sampling(count, 2 * source, (source - result) * minimum(count - 1, 1), 2 * result)
    if mode == "half_pixel_symmetric":
        return Sampling(count, 2 * source, (length - 1) * result + (1 - count) * source, 2 * result)
    if mode == "asymmetric":
        return Sampling(count, source, 0, result)
    if mode == "tf_half_pixel_for_nn":
        return Sampling(count, 2 * source, source, 2 * result)
    if mode == "align_corners":
        return Sampling.of_corners(count, length)
    if mode != "tf_crop_and_resize" or len(crop) != 2:
        raise NotCompilable(f"the coordinate transformation '{mode}' is not supported with these inputs")
    start, end = (_fraction(bound) * (fixed(length, "a cropped length") - 1) for bound in crop)
    steps = fixed(count, "a cropped length") - 1
    slope, offset = ((end - start) / steps, start) if steps else (Fraction(0), (start + end) / 2)
    divisor = slope.denominator * offset.denominator
    return Sampling(count, int(slope * divisor), int(offset * divisor), divisor)


def _scaled(length: Dim, number: object) -> tuple[Dim, _Scale]:
    scale = _fraction(number)
    require(scale > 0, f"its scale is {number}")
    return length * scale.numerator // scale.denominator, (scale.numerator, scale.denominator)


def _sized(lengths: Sequence[Dim], sizes: Sequence[Dim], policy: str) -> list[tuple[Dim, _Scale]]:
    if policy == "stretch":
        factors = map(exact_quotient, sizes, lengths)
        return [
            (size, (f, 1) if f else (size, length))
            for size, length, f in zip(sizes, lengths, factors, strict=True)
        ]
    require(policy in ("not_larger", "not_smaller"), f"the policy '{policy}' is not supported")
    what = "a length whose aspect ratio is kept"
    ratios = [
        Fraction(fixed(size, what), fixed(length, what)) for size, length in zip(sizes, lengths, strict=True)
    ]
    result, source = (min if policy == "not_larger" else max)(ratios).as_integer_ratio()
    return [((2 * length * result + source) // (2 * source), (result, source)) for length in lengths]


@converts("Resize")
def resize(
    g: Context,
    x: Value,
    roi: Numbers | None = None,
    scales: Numbers | None = None,
    sizes: Value | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    transformation = coordinate_transformation_mode
    if g.opset < 11:  # The second input is then the scales.
        roi, scales, transformation, nearest_mode = None, roi, "asymmetric", "floor"
    require(
        mode in ("nearest", "linear", "cubic") and nearest_mode in _ROUNDINGS, "its mode is not supported"
    )
    chosen = [axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    lengths, factors = [x.shape[axis] for axis in chosen], g.numbers(scales or ())
    require(0 not in lengths, "its input is empty")
    require(len(factors or g.shape(sizes or ())) == len(chosen), "it needs a scale or a size for each axis")
    results = list(map(_scaled, lengths, factors)) or _sized(
        lengths, g.shape(sizes or ()), keep_aspect_ratio_policy
    )
    crops = g.numbers(roi or ()) if transformation == "tf_crop_and_resize" else []
    samplings = {}
    for position, (axis, (count, scale)) in enumerate(zip(chosen, results, strict=True)):
        crop = crops[position :: len(chosen)]
        if count != x.shape[axis] or scale[0] != scale[1] or crop not in ([], [0, 1]):
            samplings[axis] = _sampling(transformation, x.shape[axis], count, scale, crop)
    if not samplings:
        return x
    if mode != "nearest":
        cubic = cubic_coeff_a if mode == "cubic" else None
        y = resampling.resize(g, x, samplings, cubic, bool(antialias), bool(exclude_outside))
    else:
        require(
            g.opset >= 11 or min(factors) >= 1, "before operator set 11, runtimes differ on how it shrinks"
        )
        y = resampling.resize_nearest(g, x, samplings, nearest_mode)
    return resampling.fill_outside(g, y, samplings, x.shape, extrapolation_value) if crops else y


@converts("Upsample")
def upsample(g: Context, x: Value, scales: Numbers, mode: str = "nearest") -> Value:
    return resize(g, x, scales, mode=mode)


@converts("GridSample")
def grid_sample(
    g: Context,
    x: Value,
    grid: Value,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Value:
    mode = mode.removeprefix("bi")
    known = mode in ("nearest", "linear", "cubic") and padding_mode in ("zeros", "border", "reflection")
    require(known, "its mode is not supported")
    return resampling.grid_sample(g, x, grid, mode, padding_mode, bool(align_corners))
