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
        """The number of terms that are reduced for each point of the batch axes."""
        return math.prod(axis.extent for axis in self.reduce_axes)

    @cached_property
    def reads(self) -> frozenset[str]:
        return frozenset(load.tensor for expr in self.expressions for load in loads(expr))

    @cached_property
    def iterations(self) -> int:
        return self.entries * math.prod(axis.extent for axis in self.batch_axes)

    @cached_property
    def loops(self) -> Stage:
        """A plain `Stage` with the same loops and body, for analyses that handle no scatter or scan."""
        return Stage(self.name, self.batch_axes, self.body, self.dtype, self.reduce_axes, self.combiner)


@dataclass(frozen=True, kw_only=True)
class Scatter(Sweep):
    """A scatter stage: it fills its result with the identity, and combines each term into `name[indices]`.

    For example, `Y[Ids[e]] += X[e]`. An index such as `Ids[e]` is a key, and the guard keeps it in range.
    """

    @property
    def keyed_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis not in self.batch_axes)


@dataclass(frozen=True, kw_only=True)
class Scan(Sweep):
    """A scan stage, such as a prefix sum: it adds each term to a running total, and stores that at `indices`.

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
