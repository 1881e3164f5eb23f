"""Choose the range of keys that a keyed scan's table of running totals covers.

The formula `sum(Ids[k] == Ids[e] for k in range(e))` sets no bound on its keys, and a caller may pass values
outside an input's declared `range`. So unless something else bounds the keys, a key may lie outside the
table.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.base.dtypes import BOOL
from pipeline.base.expr import Cast, Checked, Const, Expr, Load, Select, operands
from pipeline.language.linear.forms import plus
from pipeline.language.linear.scatters import key_bounds
from pipeline.language.operator import Axis, Operator, Stage

_LEAST_SLOTS, _MOST_SLOTS = 1 << 16, 1 << 26  # where the keys have no known bound


@dataclass(frozen=True)
class Slots:
    """The layout of a keyed scan's table of totals: a slot for each of `count` keys from `first` on.

    `may_miss` says that a key may lie outside the table. If `is_checked`, such a key is a run-time error.
    """

    first: int
    count: int
    may_miss: bool = False
    is_checked: bool = False

    def slot(self, key: Expr) -> Expr:
        return Checked(key, self.count) if self.is_checked else plus(key, -self.first)


def choose_slots(op: Operator, stage: Stage, lookup: Expr, along: Axis, same_keys: bool) -> Slots:
    """Choose the range of keys for a keyed scan's table of running totals, which is read at the key `lookup`.

    `same_keys` says that the terms are added under the same keys that are looked up.
    """
    if same_keys and (extent := _gathered_extent(op, stage, lookup)):
        return Slots(0, extent, is_checked=True)
    low, high = key_bounds(lookup)
    if high - low < _LEAST_SLOTS:
        return Slots(low, high - low + 1)
    source = lookup.a if isinstance(lookup, Cast) else lookup
    ranges = {tensor.name: tensor.range for tensor in op.inputs}
    known = ranges.get(source.tensor) if isinstance(source, Load) else None
    if known and known[1] - known[0] <= _MOST_SLOTS:
        return Slots(int(known[0]), int(known[1] - known[0]), may_miss=True)
    return Slots(0, min(max(along.extent, _LEAST_SLOTS), _MOST_SLOTS), may_miss=True)


def _gathered_extent(op: Operator, scan: Stage, lookup: Expr) -> int | None:
    """If a consumer of the scan also uses `lookup` as a gather index, return the extent of that dimension.

    A key beyond that extent fails the gather anyway, so the scan's table needs no slot for it.
    """
    readers = (x for x in op.stages if not x.combiner and scan.name in x.reads and x.axes == scan.axes)
    for index in (index for reader in readers for index in _unguarded_indices(reader.body)):
        match index:
            # Lowering writes the first form for a tensor whose extent varies.
            case Checked(Select(_, key, Const(-1)), extent) | Checked(key, extent) if key == lookup:
                return extent
    return None


def _unguarded_indices(expr: Expr) -> Iterator[Expr]:
    """Yield the index expressions of the loads that `expr` performs unconditionally."""
    if isinstance(expr, Load):
        yield from expr.indices
    elif not isinstance(expr, Select) and expr.dtype != BOOL:
        for operand in operands(expr):
            yield from _unguarded_indices(operand)
