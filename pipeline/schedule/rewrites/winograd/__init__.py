"""Winograd's algorithm for a 3 by 3 convolution, as a rewrite.

The result is cut into tiles of 2 or 4 elements along each axis of the image. A 4 by 4 tile reads 6 by 6
inputs. Once those and the weights are transformed (see `transforms`), the tile needs 36 multiplications for
each pair of channels, in place of 144. Each of the 36 *points* is then one matrix product over the channels:

    Y.products[point, tile, k] = sum(Y.data[point, tile, c] * Y.weights[point, c, k] for c in range(C))

Each transform takes two stages, one for each axis of the image:

    data       Y.padded -> Y.input -> Y.half_data -> Y.data            Y.input has the channels last
    weights    Y.taps -> Y.half_weights -> Y.weights
    result     Y.products -> Y.half_output -> Y.output -> Y

The tiles are grouped into blocks, and numbered within their block, so that a schedule can run all stages on
one block while it is in cache. A block at the image's edge is filled up with tiles of zeros.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pipeline.base.errors import Illegal
from pipeline.base.expr import Binary, Expr, Load, Var, variables
from pipeline.base.integers import ceil_div
from pipeline.language.editing import load_of
from pipeline.language.extents import extent_of
from pipeline.language.linear.forms import compare, filtered, integer, number, plus, position
from pipeline.language.operator import Axis, Operator, Stage, size_ranges
from pipeline.language.structure import substituted
from pipeline.schedule.rewrites.winograd.convolution import Convolution, find_convolution
from pipeline.schedule.rewrites.winograd.transforms import POINTS, TAPS, evaluated, interpolated, matrices
from pipeline.schedule.steps import Winograd


def transform_convolution(op: Operator, stage: Stage, step: Winograd) -> Operator:
    if not (conv := find_convolution(op, stage)):
        raise Illegal(
            f"'{stage.name}' is not a floating-point convolution with 3 by 3 taps, a stride of 1 and fixed "
            "extents apart from its batch."
        )
    if len(step.tile) != 2 or not POINTS.keys() >= set(step.tile):
        raise Illegal("`tile` must be two sizes, each 2 or 4.")
    if len(step.block) != 3 or min(step.block) < 1:
        raise Illegal("`block` must be three positive counts: images, rows of tiles and columns of tiles.")
    if len(step.panel) != 2 or min(step.panel) < 1 or step.panel[0] % step.panel[1]:
        raise Illegal("`panel` must be two positive counts of channels, the first a multiple of the second.")
    new = _Stages(op, conv, step).build()
    if taken := [each.name for each in new[:-1] if each.name in op.tensors]:
        raise Illegal(f"there is a stage '{taken[0]}' already.")
    return replace(op, stages=tuple(x for each in op.stages for x in (new if each is stage else [each])))


def _at(stage: Stage, values: Mapping[Axis, Expr]) -> Load:
    """Return a load of the stage at `values`. Any other axis is indexed by the variable of its name."""
    return replace(load_of(stage), indices=tuple(values.get(axis, Var(axis.name)) for axis in stage.axes))


def _digit(index: Expr, unit: int, count: int) -> Expr:
    return integer("mod", integer("floordiv", index, number(unit)), number(count))


class _Stages:
    def __init__(self, op: Operator, conv: Convolution, step: Winograd) -> None:
        self.conv, self.step, self.sizes = conv, step, size_ranges(op.sizes)
        self.matrices = [matrices(size) for size in step.tile]
        # For each tiled axis: the size of a tile, the tiles in a block, and the axis that counts blocks.
        self.size = dict(zip(conv.tiled[::-1], (*step.tile[::-1], 1), strict=False))
        self.count = {
            axis: min(count, ceil_div(axis.extent, self.size[axis]))
            for axis, count in zip(conv.tiled, step.block[-len(conv.tiled) :], strict=True)
        }
        self.blocks = {axis: self._block_axis(axis) for axis in conv.tiled}
        self.unit, tiles = {}, 1  # how far a tile's number moves with its place along each axis
        for axis in reversed(conv.tiled):
            self.unit[axis], tiles = tiles, tiles * self.count[axis]
        self.tile = Axis(f"{conv.image[-1].name}.tile", tiles)
        self.points = [Axis(f"{x.name}.point", self.size[x] + TAPS - 1) for x in conv.image]

    def build(self) -> list[Stage]:
        conv, data, weights = self.conv, self._data(), self._weights()
        block, strip = self.step.panel
        k, (outer, middle, inner) = Var(conv.channel.name), self._panel_axes()
        place = {outer: integer("floordiv", k, number(block)), middle: _digit(k, strip, block // strip)}
        term = Binary(
            "mul",
            _at(data[-1], conv.coordinates),
            _at(weights[-1], {**place, inner: integer("mod", k, number(strip))}),
            conv.data.dtype,
        )
        axes = (*self.blocks.values(), *conv.others, *self.points, self.tile, conv.channel)
        products = replace(self._stage("products", axes, term), reduce_axes=conv.summed, combiner="sum")
        output = self._output(products)
        result = replace(conv.stage, body=load_of(output[-1]), reduce_axes=(), combiner=None)
        return [*weights, *data, products, *output, result]

    def _stage(self, purpose: str, axes: Sequence[Axis], body: Expr) -> Stage:
        return Stage(f"{self.conv.stage.name}.{purpose}", tuple(axes), body, body.dtype)

    def _block_axis(self, axis: Axis) -> Axis:
        span = self.size[axis] * self.count[axis]
        count = integer("floordiv", plus(axis.count, span - 1), number(span))
        return Axis(f"{axis.name}.block", *extent_of(count, self.sizes))

    def _data(self) -> list[Stage]:
        conv, (first, second) = self.conv, self.points
        covered, origin, inside = {}, {}, []  # the axes that whole blocks cover, and where a tile starts
        for axis, blocks in self.blocks.items():
            halo, span = (TAPS - 1) * (axis in conv.image), self.size[axis] * self.count[axis]
            covered[axis] = Axis(
                axis.name, *extent_of(position(blocks.count, span, number(halo)), self.sizes)
            )
            place = _digit(Var(self.tile.name), self.unit[axis], self.count[axis])
            origin[covered[axis]] = position(
                Var(blocks.name), span, position(place, self.size[axis], number(0))
            )
            inside.append(compare("lt", Var(axis.name), plus(axis.count, halo)))
        *batch, row, column = covered.values()
        *outer, channel = conv.coordinates
        axes = (*batch, *outer, channel, row, column)
        padded = self._stage("padded", axes, filtered(inside, conv.data, "sum"))
        source = self._stage("input", (*batch, *outer, row, column, channel), load_of(padded))

        def input_at(place: int) -> Expr:
            corner = {row: plus(origin[row], place), column: integer("add", origin[column], Var(second.name))}
            return _at(source, origin | corner)

        axes = (*self.blocks.values(), *outer, first, second, self.tile, channel)
        half = self._stage("half_data", axes, evaluated(self.matrices[0].data, Var(first.name), input_at))
        value = evaluated(self.matrices[1].data, Var(second.name), lambda x: _at(half, {second: number(x)}))
        return [padded, source, half, self._stage("data", axes, value)]

    def _panel_axes(self) -> tuple[Axis, Axis, Axis]:
        (block, strip), k = self.step.panel, self.conv.channel
        counts = {"block": ceil_div(k.extent, block), "strip": block // strip, "lane": strip}
        outer, middle, inner = (Axis(f"{k.name}.{part}", count) for part, count in counts.items())
        return outer, middle, inner

    def _weights(self) -> list[Stage]:
        """Return the weights' stages. Their layout is the order in which the products read them."""
        conv, (first, second), (outer, middle, inner) = self.conv, self.points, self._panel_axes()
        k = position(
            Var(outer.name), self.step.panel[0], position(Var(middle.name), inner.extent, Var(inner.name))
        )
        if conv.channel.extent % self.step.panel[0]:  # The last block is filled up with copies.
            k = integer("min", k, number(conv.channel.extent - 1))
        value = substituted(conv.weights, {conv.channel.name: k})
        groups = [axis for axis in conv.others if axis.name in variables(conv.weights)]

        def stage(purpose: str, row: Axis, column: Axis, body: Expr) -> Stage:
            return self._stage(purpose, (*groups, outer, row, column, middle, *conv.summed, inner), body)

        r, s = conv.taps
        taps = stage("taps", r, s, value)
        value = evaluated(self.matrices[0].weights, Var(first.name), lambda x: _at(taps, {r: number(x)}))
        half = stage("half_weights", first, s, value)
        value = evaluated(self.matrices[1].weights, Var(second.name), lambda x: _at(half, {s: number(x)}))
        return [taps, half, stage("weights", first, second, value)]

    def _output(self, products: Stage) -> list[Stage]:
        conv, (first, second), (p, q) = self.conv, self.points, self.conv.image
        row = Axis(f"{p.name}.row", self.size[p])
        value = interpolated(
            self.matrices[0].output, Var(row.name), lambda x: _at(products, {first: number(x)})
        )
        half = self._stage("half_output", [row if axis == first else axis for axis in products.axes], value)
        place: dict[Axis, Expr] = {row: _digit(Var(p.name), 1, self.size[p]), self.tile: number(0)}
        for axis, blocks in self.blocks.items():
            place[blocks] = integer("floordiv", Var(axis.name), number(self.size[axis] * self.count[axis]))
            within = _digit(Var(axis.name), self.size[axis], self.count[axis])
            place[self.tile] = position(within, self.unit[axis], place[self.tile])
        column = _digit(Var(q.name), 1, self.size[q])
        value = interpolated(
            self.matrices[1].output, column, lambda x: _at(half, {**place, second: number(x)})
        )
        return [half, self._stage("output", (*conv.others, *conv.tiled, conv.channel), value)]
