"""The iteration domain of a stage: its loops with their extents, and its axes in terms of those loops.

A split that does not divide its loop rounds the extent up, and a guard skips the extra points. An extent that
varies at run time gets a guard too, and the loops stop early where they can (see `trip_counts`).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import TRUE, Expr, Index, walk
from pipeline.language.operator import Axis, Stage
from pipeline.lowering.ir import Let
from pipeline.lowering.ir.simplify import Simplifier, below, combined, within
from pipeline.lowering.ir.traversal import as_indices, shifted
from pipeline.lowering.nest.loops import NestLoop, digits, split_extents
from pipeline.lowering.nest.trip_counts import at_least_once, limit_loops
from pipeline.schedule.state import StagePlan
from pipeline.schedule.steps import Fuse, Split, Tensorize


@dataclass(frozen=True)
class Region:
    """A rectangular part of a tensor, given by its first element's indices and its shape.

    If the region is held in a rolling buffer, `ring` has the dimension that wraps around, and its length.
    """

    origin: tuple[Index, ...]
    shape: tuple[int, ...]
    ring: tuple[int, int] | None = None

    def position(self, indices: tuple[Expr, ...], ranges: Ranges) -> tuple[Index, ...]:
        """Convert the tensor's indices to those of the buffer that holds the region."""
        position = list(shifted(indices, self.origin))
        if self.ring:
            dim, length = self.ring
            position[dim] = affine.divide(as_indices(indices)[dim], length, ranges)[1]
        return tuple(position)


@dataclass(frozen=True)
class Domain:
    """The loops of a scheduled stage, outermost first, and the guards that skip points outside it."""

    levels: tuple[NestLoop, ...]
    axes: Mapping[str, Index]  # the value of each axis, and of any other variable of `body`
    body: Expr
    spatial_guards: list[Expr]
    reduce_guards: list[Expr]
    ranges: Ranges  # of these loops, of those around them, and of the run-time sizes
    limit_guards: Sequence[Expr] = ()  # the subset of the guards that come from run-time extents
    pieces: Mapping[str, list[tuple[Index, int]]] = field(default_factory=dict)  # see `divide_early`
    lets: tuple[tuple[int, Let], ...] = ()  # the bounds from data, each with the number of loops around it

    def lets_at(self, depth: int) -> list[Let]:
        return [let for at, let in self.lets if at == depth]

    def bound_inside(self, depth: int) -> set[str]:
        """Return the variables of the data-dependent bounds that are defined below loop depth `depth`."""
        return {let.var for at, let in self.lets if at > depth}

    def depth(self, at: str | None) -> int:
        """Return the nesting depth of the body of the loop named `at`, or 0 for None (outside all loops)."""
        return 0 if at is None else 1 + [level.name for level in self.levels].index(at)


@dataclass(frozen=True)
class _Extent:
    """A loop's extent: a static upper `bound`, and the run-time trip `count` if that can be smaller."""

    bound: int
    count: Index | None = None


_History = list[
    tuple[Split | Fuse, list[_Extent], list[_Extent]]
]  # each step, with the loops before and after


def whole(shape: tuple[int, ...]) -> Region:
    return Region((affine.ZERO,) * len(shape), shape)


def make_domain(plan: StagePlan, region: Region, outer: Ranges) -> Domain:
    """Compute the loops, axis values and guards with which a scheduled stage iterates over `region`.

    `outer` has the ranges of the enclosing loops.
    """
    stage = plan.stage
    boxes = [*zip(stage.axes, region.origin, region.shape, strict=True)]
    boxes += [(axis, affine.ZERO, axis.extent) for axis in stage.reduce_axes]
    cropped = {axis.name for axis, start, extent in boxes if start != affine.ZERO or extent != axis.extent}
    extents = {
        axis.name: _Extent(extent, None if axis.name in cropped else _count(axis, outer))
        for axis, _, extent in boxes
    }
    history = [(relation, *_apply(relation, extents, outer)) for relation in plan.relations]
    levels, ranges = _loops(plan, extents, history, outer)
    values = _LoopValues(levels, ranges)
    for relation, before, after in reversed(history):
        if isinstance(relation, Split):
            values.undo_split(relation, before[0], [part.bound for part in after])
        else:
            values.undo_fuse(relation, before, after[0])

    axes, guards = {name: value for name, (value, _) in values.of.items()}, values.guards
    for axis, start, _ in boxes:
        if axis.name in cropped:
            axes[axis.name] = affine.add(axes[axis.name], start)
            guards[False] += within(axes[axis.name], axis.extent, ranges, upper=axis.limit is None)
            values.pieces.pop(axis.name, None)
    for axis in stage.axes + stage.reduce_axes:
        if axis.limit and axis.name not in values.counted:
            values.add_limit(
                axes[axis.name], Simplifier(axes, ranges).index(axis.limit), axis in stage.reduce_axes
            )
    body, pieces = stage.body, {name: parts for name, parts in values.pieces.items() if name in axes}
    divides = (getattr(node, "op", "") in ("floordiv", "mod") for node in walk(body))
    if (guards[False] or guards[True]) and any(divides):
        body = divide_early(stage, pieces, axes)
    if values.limit_guards:
        levels = _limited(plan, levels, values.limit_guards, ranges)
    return Domain(tuple(levels), axes, body, guards[False], guards[True], ranges, values.limit_guards, pieces)


def _count(axis: Axis, ranges: Ranges) -> Index | None:
    """Return the axis's run-time extent as an affine form, or None if the extent is static or at most 1."""
    return None if axis.limit is None or axis.extent == 1 else Simplifier({}, ranges).index(axis.limit)


def _apply(
    relation: Split | Fuse, extents: dict[str, _Extent], ranges: Ranges
) -> tuple[list[_Extent], list[_Extent]]:
    """Update the loop `extents` for a split or a fusion. Return the old loops' and the new loops' extents."""
    if isinstance(relation, Split):
        before, names = [extents.pop(relation.loop)], relation.into
        bounds = split_extents(before[0].bound, relation.factors)
        after = [_Extent(bound) for bound in bounds]
        if count := before[0].count:  # Only the outermost part that has several values becomes shorter.
            place = next(place for place, bound in enumerate(bounds) if bound > 1)
            stride = affine.dense_strides(bounds)[place]
            after[place] = _Extent(
                bounds[place], affine.divide(affine.shift(count, stride - 1), stride, ranges)[0]
            )
    else:
        before, names = [extents.pop(name) for name in relation.loops], (relation.into,)
        count = affine.constant(1)
        for part in before:
            count = combined("mul", count, part.count or affine.constant(part.bound), ranges)
        bound = math.prod(part.bound for part in before)
        after = [_Extent(bound, None if count == affine.constant(bound) else count)]
    extents.update(zip(names, after, strict=True))
    return before, after


def _loops(
    plan: StagePlan, extents: Mapping[str, _Extent], history: _History, outer: Ranges
) -> tuple[list[NestLoop], Ranges]:
    """Return the stage's loops, and the ranges of the variables inside all of them."""
    fused = {step.into: parts for step, parts, _ in history if isinstance(step, Fuse)}
    levels, ranges = [], dict(outer)
    for loop in plan.loops:
        var, extent = loop.name, extents[loop.name].bound
        while var in ranges:
            var = f"{plan.stage.name}.{var}"
        ranges[var] = (0, extent - 1)
        tensorize = loop.marked_by if isinstance(loop.marked_by, Tensorize) else None
        level = NestLoop(loop.name, var, extent, loop.kind, loop.reduces, tensorize=tensorize)
        bounds = [part.bound for part in fused.get(loop.name, ())]
        if bounds and math.prod(bounds) == extent:
            parts = digits(level.index, bounds, ranges, [part.count for part in fused[loop.name]])
            level = replace(level, parts=tuple(zip(parts, bounds, strict=True)))
        levels.append(level)
    return levels, ranges


class _LoopValues:
    """Expresses a stage's original axes in terms of its final loops, by undoing splits and fusions."""

    def __init__(self, levels: Sequence[NestLoop], ranges: Ranges) -> None:
        self.ranges = ranges
        self.of = {level.name: (level.index, level.reduces) for level in levels}
        self.guards: dict[bool, list[Expr]] = {False: [], True: []}  # by whether their loops reduce
        self.limit_guards: list[Expr] = []
        self.pieces: dict[str, list[tuple[Index, int]]] = {}  # each part of a split loop, with its extent
        self.counted: set[str] = set()  # the loops that a fused loop's guard keeps below their counts

    def undo_split(self, split: Split, extent: _Extent, bounds: list[int]) -> None:
        pieces = [self.of.pop(name) for name in split.into]
        indices, reduces = [index for index, _ in pieces], pieces[0][1]
        value = affine.flatten(indices, affine.dense_strides(bounds))
        self.of[split.loop] = value, reduces
        self.pieces[split.loop] = list(zip(indices, bounds, strict=True))
        self.counted.discard(split.loop)
        # A loop with a count gets a stricter guard from its axis, or from the fusion that made it.
        rounded_up = math.prod(bounds) > extent.bound and not extent.count
        if rounded_up and (exists := below(value, extent.bound, self.ranges)) != TRUE:
            self.guards[reduces].append(exists)

    def undo_fuse(self, fuse: Fuse, parts: list[_Extent], extent: _Extent) -> None:
        value, reduces = self.of.pop(fuse.into)
        self.counted -= {fuse.into, *fuse.loops}
        if extent.count:
            self.add_limit(value, extent.count, reduces)
        values = digits(value, [part.bound for part in parts], self.ranges, [part.count for part in parts])
        for name, part, digit in zip(fuse.loops, parts, values, strict=True):
            self.of[name] = digit, reduces
            self.pieces.pop(name, None)
            if part.count:
                self.counted.add(name)

    def add_limit(self, value: Index, limit: Index, reduces: bool) -> None:
        if (exists := below(value, limit, self.ranges)) != TRUE:
            self.guards[reduces].append(exists)
            self.limit_guards.append(exists)


def _limited(plan: StagePlan, levels: list[NestLoop], guards: list[Expr], ranges: Ranges) -> list[NestLoop]:
    """Give the loops run-time limits, so that each stops where a dynamic extent's guard starts to fail.

    Each copy of a `partial` accumulator must be initialised, so those loops get no limit. A reduction loop
    outside the write cache runs at least once, so that an empty reduction still stores its result.
    """
    cache = plan.write_cache
    levels = limit_loops(levels, guards, ranges, exempt=cache.partial if cache else ())
    outside = plan.names.index(cache.at) + 1 if cache and cache.at else 0
    return [
        at_least_once(x, ranges) if x.reduces and depth < outside else x for depth, x in enumerate(levels)
    ]


def divide_early(
    stage: Stage, pieces_of: Mapping[str, list[tuple[Index, int]]], values: dict[str, Index]
) -> Expr:
    """Simplify the stage's divisions, such as `k // 48`, using each axis's first split. Return the new body.

    After a split of `k` by 48 into `hi, lo`, `k // 48` is `hi`. If `lo` is then split by 32 and so rounded up
    to 64, the ranges of the final loops no longer show this.

    `pieces_of` has the (value, extent) of each part of that split. The parts are added to `values` as
    variables.
    """
    first: dict[str, Index] = {}
    ranges: dict[affine.Term, affine.Interval] = {
        axis.name: (0, axis.extent - 1) for axis in stage.axes + stage.reduce_axes
    }
    for axis, pieces in pieces_of.items():
        names = [f"{axis}'{place}" for place in range(len(pieces))]
        for name, (value, extent) in zip(names, pieces, strict=True):
            values[name], ranges[name] = value, (0, extent - 1)
        first[axis] = affine.flatten(
            map(affine.variable, names), affine.dense_strides([n for _, n in pieces])
        )
    return Simplifier(first, ranges)(stage.body)
