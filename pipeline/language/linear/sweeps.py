"""The stages that visit each term once: scatters, and running reductions (scans).

An ordinary stage loops over its own elements, and for each over all the terms. A sweep loops over the terms,
and `indices` says which element each of them updates.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from pipeline.base.expr import TRUE, Expr, Select, loads
from pipeline.language.operator import Axis, Stage


@dataclass(frozen=True, kw_only=True)
class Sweep(Stage):
    """A reduction stage that visits each term once: a scatter or a scan.

    `axes` gives only the shape of the result. The loops are `batch_axes`, then `reduce_axes`. `body` is
    always `term if guard else identity`, where the guard may be the constant true.
    """

    batch_axes: tuple[Axis, ...]
    indices: tuple[Expr, ...]

    @property
    def guard(self) -> Expr:
        assert isinstance(self.body, Select)
        return self.body.condition

    @property
    def term(self) -> Expr:
        assert isinstance(self.body, Select)
        return self.body.a

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.body, *self.indices

    @property
    def entries(self) -> int:
        """The number of terms at one point of the batch axes."""
        return math.prod(axis.extent for axis in self.reduce_axes)

    @cached_property
    def reads(self) -> frozenset[str]:
        return frozenset(load.tensor for expr in self.expressions for load in loads(expr))

    @cached_property
    def iterations(self) -> int:
        return self.entries * math.prod(axis.extent for axis in self.batch_axes)

    @cached_property
    def loops(self) -> Stage:
        """An ordinary stage with the same loops."""
        return Stage(self.name, self.batch_axes, self.body, self.dtype, self.reduce_axes, self.combiner)


@dataclass(frozen=True, kw_only=True)
class Scatter(Sweep):
    """A sweep that starts from the identity, and combines each term whose guard holds into `name[indices]`.

    The index of an axis that is not a batch axis is a key. The guard keeps it in range.
    """

    @property
    def keyed_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis not in self.batch_axes)


@dataclass(frozen=True, kw_only=True)
class Scan(Sweep):
    """A sweep along one reduction axis, which adds each term to a total and stores the total at `indices`.

    A scan that was split into parts starts from `initial`, and skips the points where `exists` is false.
    """

    initial: Expr
    exists: Expr = TRUE

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return *super().expressions, self.initial


@dataclass(frozen=True, kw_only=True)
class KeyedScan(Scan):
    """A scan with one running total for each key.

    Each iteration adds its term to the total for `key`, and stores the total for `lookup`. An `exclusive`
    scan stores before it adds.

    The table of totals has the axis `slots`, which `initial` may use. If a key is outside the table, the
    output is computed by `literal`, the stage as it was written. `literal` is None if no key can be outside.
    """

    key: Expr
    lookup: Expr
    slots: Axis
    literal: Stage | None
    exclusive: bool

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return *super().expressions, self.key, self.lookup, *([self.literal.body] if self.literal else [])
