"""Choose the keys that have a slot in a keyed scan's table of totals.

The formula `sum(Ids[k] == Ids[e] for k in range(e))` sets no bound on its keys, and an input's `range` does
not bind the caller. So unless something else bounds them, a key may miss the table.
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
    """The keys from `first` on have a slot each. Another key is an error if `is_checked`."""

    first: int
    count: int
    may_miss: bool = False
    is_checked: bool = False

    def slot(self, key: Expr) -> Expr:
        return Checked(key, self.count) if self.is_checked else plus(key, -self.first)


def choose_slots(op: Operator, stage: Stage, lookup: Expr, along: Axis, same_keys: bool) -> Slots:
    """`same_keys` says that each term's key is also looked up."""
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
    """Return the bound on the keys, if a reader gathers by all of them and so fails beyond it anyway."""
    readers = (x for x in op.stages if not x.combiner and scan.name in x.reads and x.axes == scan.axes)
    for index in (index for reader in readers for index in _unguarded_indices(reader.body)):
        match index:
            # Lowering writes the first form for a tensor whose extent varies.
            case Checked(Select(_, key, Const(-1)), extent) | Checked(key, extent) if key == lookup:
                return extent
    return None


def _unguarded_indices(expr: Expr) -> Iterator[Expr]:
    """Yield the indices of the loads that every evaluation of the expression makes."""
    if isinstance(expr, Load):
        yield from expr.indices
    elif not isinstance(expr, Select) and expr.dtype != BOOL:
        for operand in operands(expr):
            yield from _unguarded_indices(operand)
