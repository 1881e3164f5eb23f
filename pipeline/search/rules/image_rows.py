"""Describes how a stage walks along the rows of an image, for the rules that schedule image pipelines.

A stage's *row* is its last axis. If that axis is short, as the channels of an RGB image are, the row also
takes in the axis before it. The axis that runs along the row is called its *columns*.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pipeline.base import affine
from pipeline.base.expr import Index, Load, loads, variables
from pipeline.language.operator import Axis, Input, Operator, Stage, limit_guards, size_ranges
from pipeline.lowering.ir.interior import Form, Interior, inequalities
from pipeline.lowering.ir.simplify import Simplifier
from pipeline.lowering.nest.inlining import expand
from pipeline.lowering.passes.edges import LONGEST_PERIOD
from pipeline.schedule.state import Plans

_WIDEST_STEP = 4  # in columns, between the loads of adjacent outputs


@dataclass(frozen=True)
class Access:
    """One load, with the interior form of each of its indices (see `lowering/ir/interior.py`)."""

    load: Load
    forms: tuple[Form, ...]
    shape: tuple[int, ...]

    @property
    def indices(self) -> list[Index]:
        return [index for index, _ in self.forms]

    def dimensions_of(self, axis: Axis) -> list[int]:
        return [dim for dim, index in enumerate(self.indices) if axis.name in variables(index)]

    def variables_with(self, axis: Axis) -> set[str]:
        """Return the variables of every index that depends on the axis."""
        return {var for dim in self.dimensions_of(axis) for var in variables(self.indices[dim])}

    def divisions_of(self, axis: Axis) -> Iterator[tuple[tuple[str, Index, int] | None, int]]:
        """Yield each non-affine term of the axis as a division or None, with the stride of its dimension."""
        for dim, index in enumerate(self.indices):
            for term, _ in affine.partition(index, {axis.name})[0].terms:
                if not isinstance(term, str):
                    yield affine.division(term), math.prod(self.shape[dim + 1 :])

    def is_gather_along(self, axis: Axis) -> bool:
        """Return whether adjacent values of the axis load from places that follow no short pattern."""
        return any(
            not x
            or affine.reads_data(x[1])
            or x[2] * (stride if stride < LONGEST_PERIOD else 1) > LONGEST_PERIOD
            or dict(x[1].terms).get(axis.name, 0) > _WIDEST_STEP * x[2]
            for x, stride in self.divisions_of(axis)
        )


@dataclass(frozen=True)
class Rows:
    outer: tuple[Axis, ...]  # the axes before the row, of which the last counts the rows of one image
    columns: Axis
    channels: Axis | None
    accesses: tuple[Access, ...]

    @property
    def length(self) -> int:
        return self.columns.extent * (self.channels.extent if self.channels else 1)

    @property
    def gathers(self) -> list[Access]:
        return [access for access in self.accesses if access.is_gather_along(self.columns)]

    @property
    def resamples(self) -> bool:
        """Whether a load scales the columns by a fraction, or repeats pixels of several channels."""
        found = [
            (x, stride) for access in self.accesses for x, stride in access.divisions_of(self.columns) if x
        ]
        return all(op == "floordiv" for (op, _, _), _ in found) and any(
            dict(dividend.terms).get(self.columns.name, 0) > 1
            or (1 < stride < LONGEST_PERIOD and bool(self.channels))
            for (_, dividend, _), stride in found
        )

    @property
    def moves_along_row(self) -> bool:
        """Whether a load reads another column than its own, or reads an image with its channels last."""
        own = affine.variable(self.columns.name), (0, 0)
        found = ((x, dim) for x in self.accesses for dim in x.dimensions_of(self.columns))
        return any(x.forms[dim] != own or 0 < dim < len(x.shape) - 1 for x, dim in found)


def image_rows(operator: Operator, plans: Plans, name: str, shortest: int) -> Rows | None:
    """Describe the stage's rows. Return None if they are below `shortest`, or if a load is transposed."""
    stage = plans[name].stage
    axes = [axis for axis in stage.axes if axis.extent > 1]
    has_channels = len(axes) > 1 and axes[-1].extent < LONGEST_PERIOD and not axes[-1].limit
    channels = axes.pop() if has_channels else None
    if not axes or axes[-1].extent * (channels.extent if channels else 1) < shortest:
        return None
    tensors = operator.tensors | {other: plan.stage for other, plan in plans.items()}
    rows = Rows(tuple(axes[:-1]), axes[-1], channels, _accesses(operator, plans, stage, tensors))
    return rows if all(_follows_row(access, rows.columns) for access in rows.accesses) else None


def _accesses(
    operator: Operator, plans: Plans, stage: Stage, tensors: Mapping[str, Input | Stage]
) -> tuple[Access, ...]:
    axes = stage.axes + stage.reduce_axes
    ranges = size_ranges(operator.sizes) | {axis.name: (0, axis.extent - 1) for axis in axes}
    point = {axis.name: affine.variable(axis.name) if axis.extent > 1 else affine.ZERO for axis in axes}
    interior = Interior(ranges, inequalities([*map(Simplifier(point, ranges), limit_guards(axes))]))
    return tuple(
        Access(load, tuple(map(interior.index, load.indices)), tensors[load.tensor].shape)
        for load in dict.fromkeys(loads(expand(plans, stage, point, ranges)))
    )


def _follows_row(access: Access, columns: Axis) -> bool:
    if access.is_gather_along(columns):
        return True
    return all(
        math.prod(access.shape[dim + 1 :]) < LONGEST_PERIOD
        and abs(dict(access.indices[dim].terms).get(columns.name, 0)) <= _WIDEST_STEP
        for dim in access.dimensions_of(columns)
    )
