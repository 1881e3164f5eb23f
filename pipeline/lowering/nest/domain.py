"""A stage's loops with their extents, and its axes in terms of them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.affine import Ranges
from pipeline.base.expr import TRUE, Expr, Index, walk
from pipeline.base.integers import ceil_div
from pipeline.language.operator import Stage
from pipeline.lowering.ir import Block, For
from pipeline.lowering.ir.simplify import Simplifier, below, within
from pipeline.schedule.state import StagePlan
from pipeline.schedule.steps import Fuse, Split, Tensorize


@dataclass(frozen=True, slots=True)
class NestLoop:
    """One loop. `var` is its `name` in the schedule, unless a loop round the stage has that name."""

    name: str
    var: str
    extent: int
    kind: str
    reduces: bool
    parts: tuple[int, ...] = ()  # the extents of the loops that were fused into it
    tensorize: Tensorize | None = None

    @property
    def index(self) -> Index:
        return affine.variable(self.var) if self.extent > 1 else affine.ZERO


@dataclass(frozen=True)
class Region:
    """A box of a tensor."""

    origin: tuple[Index, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Domain:
    """Loops are rounded up; the guards cut them back to the stage's points."""

    levels: tuple[NestLoop, ...]
    axes: Mapping[str, Index]  # and the variables of `body`
    body: Expr
    spatial_guards: list[Expr]
    reduce_guards: list[Expr]
    ranges: Ranges  # of these loops and those round them

    def depth(self, at: str | None) -> int:
        """How many loops enclose what is placed in the loop `at`."""
        return 0 if at is None else 1 + [level.name for level in self.levels].index(at)


def whole(shape: tuple[int, ...]) -> Region:
    return Region((affine.ZERO,) * len(shape), shape)


def nest(levels: Iterable[NestLoop], body: Block) -> Block:
    for level in reversed(list(levels)) if body else ():
        body = (For(level.var, level.extent, level.kind, body, level.reduces, tensorize=level.tensorize),)
    return body


def split_extents(extent: int, factors: Sequence[int]) -> list[int]:
    """The extents of a split's loops, outermost first. A factor beyond what is left shrinks to fit."""
    extents: list[int] = []
    for factor in reversed(factors):
        extents.insert(0, min(factor, extent))
        extent = ceil_div(extent, factor)
    return [extent, *extents]


def digits(value: Index, extents: Sequence[int], ranges: Ranges) -> list[Index]:
    """The values of the loops that were fused into one with this value."""
    parts: list[Index] = []
    for extent in extents[:0:-1]:
        value, part = affine.divide(value, extent, ranges) if extent > 1 else (value, affine.ZERO)
        parts.insert(0, part)
    return [value, *parts]


def make_domain(plan: StagePlan, region: Region, outer: Ranges) -> Domain:
    stage = plan.stage
    extents = {axis.name: extent for axis, extent in zip(stage.axes, region.shape, strict=True)}
    extents |= {axis.name: axis.extent for axis in stage.reduce_axes}
    history = [(relation, *_extend(relation, extents)) for relation in plan.relations]
    fused = {step.into: tuple(parts) for step, parts, _ in history if isinstance(step, Fuse)}
    levels = []
    ranges = dict(outer)
    for loop in plan.loops:
        var = loop.name
        while var in ranges:
            var = f"{stage.name}.{var}"
        ranges[var] = (0, extents[loop.name] - 1)
        extent, parts = extents[loop.name], fused.get(loop.name, ())
        parts = parts if math.prod(parts) == extent else ()
        tensorize = loop.marked_by if isinstance(loop.marked_by, Tensorize) else None
        levels.append(NestLoop(loop.name, var, extent, loop.kind, loop.reduces, parts, tensorize))

    values = {level.name: (level.index, level.reduces) for level in levels}
    guards: dict[bool, list[Expr]] = {False: [], True: []}
    pieces_of: dict[str, list[tuple[Index, int]]] = {}  # of a split loop: each part and its extent
    for relation, before, after in reversed(history):
        if isinstance(relation, Split):
            pieces = [values.pop(name) for name in relation.into]
            indices, reduces = [index for index, _ in pieces], pieces[0][1]
            value = affine.flatten(indices, affine.dense_strides(after))
            values[relation.loop] = value, reduces
            pieces_of[relation.loop] = list(zip(indices, after, strict=True))
            # A split that divides needs no guard: where its parts are rounded up, they have their own.
            if math.prod(after) > before[0] and (exists := below(value, before[0], ranges)) != TRUE:
                guards[reduces].append(exists)
        else:
            value, reduces = values.pop(relation.into)
            for name, part in zip(relation.loops, digits(value, before, ranges), strict=True):
                values[name] = part, reduces
                pieces_of.pop(name, None)

    axes = {name: value for name, (value, _) in values.items()}
    for axis, start, extent in zip(stage.axes, region.origin, region.shape, strict=True):
        if start != affine.ZERO or extent != axis.extent:
            axes[axis.name] = affine.add(axes[axis.name], start)
            guards[False] += within(axes[axis.name], axis.extent, ranges)
            pieces_of.pop(axis.name, None)
    body = stage.body
    if (guards[False] or guards[True]) and any(
        getattr(node, "op", "") in ("floordiv", "mod") for node in walk(body)
    ):
        body = _divide_early(stage, {name: pieces_of[name] for name in pieces_of if name in axes}, axes)
    return Domain(tuple(levels), axes, body, guards[False], guards[True], ranges)


def _divide_early(
    stage: Stage, pieces_of: Mapping[str, list[tuple[Index, int]]], values: dict[str, Index]
) -> Expr:
    """Simplify over each axis's first split, whose parts are added to `values`.

    `k // 48` is `hi` after a split of `k` by 48 into `hi, lo`. If `lo` is then split by 32 and rounded up
    to 64, only the guard knows that.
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


def _extend(relation: Split | Fuse, extents: dict[str, int]) -> tuple[list[int], list[int]]:
    """Update `extents` past the relation, and give the extents of the loops that it takes and makes."""
    if isinstance(relation, Split):
        before, names = [extents.pop(relation.loop)], relation.into
        after = split_extents(before[0], relation.factors)
    else:
        before, names = [extents.pop(name) for name in relation.loops], (relation.into,)
        after = [math.prod(before)]
    extents.update(zip(names, after, strict=True))
    return before, after
