"""Recognises a sum as a convolution with a 3 by 3 window and a stride of 1, however it is written.

The sum's term must be a product of *data* and *weights*. A *window* is a spatial axis `p` and a reduction
axis `r` of 3 taps, where the data depends only on `p + r` (or `p - r`), and the weights do not depend on `p`.
Padding may be a stage, a conditional factor or a filter on the sum.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from pipeline.base import affine
from pipeline.base.dtypes import BOOL, INDEX, is_float
from pipeline.base.expr import (
    COMPARISONS,
    Binary,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    Var,
    conjuncts,
    loads,
    map_operands,
    operands,
    variables,
)
from pipeline.language.bounds import can_fail
from pipeline.language.editing import product
from pipeline.language.linear.forms import Linear, filtered, integer, mentioned, names, number
from pipeline.language.operator import Axis, Operator, Stage
from pipeline.language.structure import substituted
from pipeline.schedule.rewrites.winograd.transforms import TAPS


@dataclass(frozen=True)
class Convolution:
    """A sum in the form `sum(data[p + r, q + s] * weights[r, s])`, with `(p, q)` as `image`.

    `data` is a function of the `image` axes, each now 2 longer, of `batch`, and of the `coordinates`. These
    are new axes, each with its value in the sum. The last is the data's channel: `k // 8 * 8 + c` in a
    grouped convolution, and otherwise just `c`.
    """

    stage: Stage
    image: tuple[Axis, ...]
    taps: tuple[Axis, ...]
    batch: Axis | None
    channel: Axis  # of the result
    data: Expr
    coordinates: Mapping[Axis, Expr]
    weights: Expr

    @property
    def tiled(self) -> tuple[Axis, ...]:
        """The axes along which tiles are counted. All tiles use the same weights."""
        return (self.batch, *self.image) if self.batch else self.image

    @property
    def others(self) -> tuple[Axis, ...]:
        """The remaining spatial axes, such as a volume's depth."""
        return tuple(axis for axis in self.stage.axes if axis not in (*self.tiled, self.channel))

    @property
    def summed(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.stage.reduce_axes if axis not in self.taps)


def find_convolution(op: Operator, stage: Stage) -> Convolution | None:
    if type(stage) is not Stage or stage.combiner != "sum" or not is_float(stage.body.dtype):
        return None
    conditions, factors = _factors(stage.body)
    windows = _find_windows(stage, [*conditions, *factors])[-2:]
    if len(windows) < 2 or can_fail(stage.body):
        return None
    image, taps, signs = zip(*windows, strict=True)
    flips = {
        tap.name: integer("sub", number(TAPS - 1), Var(tap.name))
        for tap, x in zip(taps, signs, strict=True)
        if x < 0
    }
    conditions, factors = ([substituted(x, flips) for x in group] for group in (conditions, factors))
    fixed = [factor for factor in factors if not variables(factor) & names(image)]
    weight_axes = mentioned(factor for factor in fixed if variables(factor) & names(taps))
    weights = [factor for factor in fixed if variables(factor) <= weight_axes]
    data = [factor for factor in factors if factor not in weights]
    channels = [axis for axis in stage.axes if axis.name in weight_axes]
    if not channels or not data or any(not variables(x) & names(image) for x in conditions):
        return None
    value = product(data)
    value = filtered(conditions, value, "sum") if conditions else value
    value = substituted(value, {tap.name: number(0) for tap in taps})
    channel = max(channels, key=lambda axis: (axis.name not in variables(value), axis.extent))
    free = [axis for axis in stage.axes if axis not in (*image, *channels)]
    batch = next((axis for axis in free if _is_plain_index(value, axis)), None)
    value, coordinates = _with_coordinates(op, stage, value, names((*image, *filter(None, [batch]))))
    found = Convolution(stage, image, taps, batch, channel, value, coordinates, product(weights))
    is_static = not any(x.limit for x in stage.axes + stage.reduce_axes if x != batch)
    is_static = is_static and not variables(found.weights) & {size.name for size in op.sizes}
    # The weights leave the conditions, so they must not rely on them to stay in bounds.
    is_safe = not conditions or all(
        _is_inside(op, stage, x, d) for x in loads(found.weights) for d in range(len(x.indices))
    )
    return found if is_static and is_safe and found.summed and coordinates else None


def _factors(term: Expr) -> tuple[list[Expr], list[Expr]]:
    """Split a term into the conditions under which it is not zero, and its factors."""
    match term:
        case Binary("mul", a, b):
            (first, left), (second, right) = _factors(a), _factors(b)
            return first + second, left + right
        case Select(condition, a, Const(0)) if not loads(condition):
            inner, factors = _factors(a)
            return conjuncts(condition) + inner, factors
        case Select(condition, Const(0), a) if not loads(condition):
            inner, factors = _factors(a)
            return [Unary("not", condition, BOOL), *inner], factors
    return [], [term]


def _find_windows(stage: Stage, parts: list[Expr]) -> list[tuple[Axis, Axis, int]]:
    """Return each window's spatial axis, its taps, and the sign with which a tap moves along the axis."""
    windows: list[tuple[Axis, Axis, int]] = []
    for axis in stage.axes:
        moving = [part for part in parts if axis.name in variables(part)]
        for tap in (tap for tap in stage.reduce_axes if tap.extent == TAPS and moving):
            for sign in (1, -1):
                if all(_depends_on_sum(part, axis.name, tap.name, sign) for part in moving):
                    windows.append((axis, tap, sign))
    is_separate = len({tap for _, tap, _ in windows}) == len(windows)
    return windows if is_separate else []


def _depends_on_sum(expr: Expr, axis: str, tap: str, sign: int) -> bool:
    """Return whether the expression depends on the two axes only through `axis + sign * tap`."""
    if isinstance(expr, Binary) and expr.op in COMPARISONS and expr.a.dtype == INDEX:
        weights = Linear.of(expr.a, expr.b).weights
    elif expr.dtype == INDEX and (weights := Linear.of(expr).weights).keys() != {expr}:
        pass
    else:
        return expr not in (Var(axis), Var(tap)) and all(
            _depends_on_sum(x, axis, tap, sign) for x in operands(expr)
        )
    rest = (part for part in weights if part not in (Var(axis), Var(tap)))
    together = sign * weights.get(Var(axis), 0) == weights.get(Var(tap), 0)
    return together and all(_depends_on_sum(part, axis, tap, sign) for part in rest)


def _is_plain_index(data: Expr, axis: Axis) -> bool:
    """Return whether the axis shares no index of the data with another axis."""
    used = (variables(index) for load in loads(data) for index in load.indices)
    return all(each == {axis.name} for each in used if axis.name in each)


def _is_inside(op: Operator, stage: Stage, load: Load, dimension: int) -> bool:
    ranges: dict[affine.Term, affine.Interval] = {
        x.name: (0, x.extent - 1) for x in stage.axes + stage.reduce_axes
    }
    low, high = affine.bounds(load.indices[dimension], ranges)
    tensor = op.tensors[load.tensor]
    return low >= 0 and high < tensor.shape[dimension] and not tensor.limits[dimension]


def _with_coordinates(
    op: Operator, stage: Stage, data: Expr, kept: set[str]
) -> tuple[Expr, dict[Axis, Expr]]:
    """Rewrite the data in terms of new axes, apart from the axes in `kept`. Return it with those axes.

    An index such as `k // 8 * 8 + c` becomes one axis, so that each element of the data is transformed once.
    """
    axes = {axis.name: axis for axis in stage.axes + stage.reduce_axes if axis.name not in kept}
    found: dict[Expr, Axis] = {}

    def coordinate(index: Expr, extent: int) -> Expr:
        name = f"{min(variables(index), key=list(axes).index)}.data{len(found)}"
        return Var(found.setdefault(index, Axis(name, extent)).name)

    def visit(expr: Expr, merge: bool) -> Expr:
        if isinstance(expr, Var) and expr.name in axes:
            return coordinate(expr, axes[expr.name].extent)
        if not (merge and isinstance(expr, Load)):
            return map_operands(expr, partial(visit, merge=merge))
        indices = [
            coordinate(index, op.tensors[expr.tensor].shape[d])
            if len(variables(index)) > 1
            and variables(index) <= axes.keys()
            and _is_inside(op, stage, expr, d)
            else visit(index, merge)
            for d, index in enumerate(expr.indices)
        ]
        return replace(expr, indices=tuple(indices))

    # With several loads, one index might be valid in one tensor and beyond the end of another.
    data = visit(data, merge=len(set(loads(data))) == 1)
    summed = names(stage.reduce_axes)
    order = sorted(
        found,
        key=lambda index: (
            bool(variables(index) & summed),
            max((axes[x].extent for x in variables(index) & summed), default=0),
        ),
    )
    return data, {found[index]: index for index in order}
