"""Checks the `range` that a user gives an input, and infers one for an input that feeds a gather."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline.base.affine import Interval, Term, bounds
from pipeline.base.dtypes import BOOL, INDEX, integer_range, is_float
from pipeline.base.expr import Cast, Checked, Expr, Load, Var, map_operands, variables, walk
from pipeline.language.arithmetic import cast_number
from pipeline.language.folding import Number
from pipeline.language.operator import Input, Size, Stage, size_ranges
from pipeline.language.source import Refusal

_SEARCH_LIMIT = 1 << 40  # the largest magnitude that is tried for the values of an index tensor


def check_range(ends: Sequence[Number], dtype: str) -> tuple[Number, Number]:
    if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
        raise Refusal("A range is [low, high] with finite low < high; high itself is left out.")
    if is_float(dtype):
        low, high = map(float, ends)
        middle = cast_number(low / 2 + high / 2, dtype)
        if not np.isfinite([cast_number(low, dtype), cast_number(high, dtype)]).all():
            raise Refusal(f"The range {list(ends)} does not fit in {dtype}. Narrow it.")
        if not low <= middle < high:
            raise Refusal(f"The range {list(ends)} is too narrow for {dtype}. Widen it.")
        return low, high
    low, high = map(math.ceil, ends)
    least, greatest = integer_range(dtype)
    if not least <= low < high <= greatest + 1:
        raise Refusal(f"The range {list(ends)} does not fit {dtype}, which holds {least} to {greatest}.")
    return low, high


def infer_ranges(
    inputs: Sequence[Input], stages: Sequence[Stage], sizes: Sequence[Size]
) -> tuple[Input, ...]:
    """Give each integer input that feeds a gather, and has no range, one that keeps it in bounds."""
    free = {tensor.name for tensor in inputs if _is_integer(tensor.dtype) and not tensor.range}
    given = {
        t.name: (int(t.range[0]), int(t.range[1]) - 1) for t in inputs if t.range and not is_float(t.dtype)
    }
    found = dict.fromkeys(free, (-_SEARCH_LIMIT, _SEARCH_LIMIT))
    gathered: set[str] = set()
    for position, stage in enumerate(stages):
        for gather in dict.fromkeys(node for node in walk(stage.body) if isinstance(node, Checked)):
            index = _GatherIndex(gather, stage, stages[:position], given, free, sizes)
            low, high = index.widest_safe_interval()
            gathered |= index.sources
            found |= {name: (max(low, found[name][0]), min(high, found[name][1])) for name in index.sources}
    return tuple(_with_range(t, found[t.name]) if t.name in gathered else t for t in inputs)


def _is_integer(dtype: str) -> bool:
    return not is_float(dtype) and dtype != BOOL


def _with_range(tensor: Input, interval: Interval) -> Input:
    least, greatest = integer_range(tensor.dtype)
    low, high = max(interval[0], least), min(interval[1], greatest)
    return replace(tensor, range=(low, high + 1)) if low <= high else tensor


def _over_tensors(expr: Expr) -> Expr:
    """Rewrite an integer expression in `int64`, with a variable named "[T]" for any element of tensor T."""
    if not _is_integer(expr.dtype):
        return Var("[]")
    if isinstance(expr, Load):
        return Var(f"[{expr.tensor}]")
    if isinstance(expr, Cast):
        return _over_tensors(expr.a)
    return replace(map_operands(expr, _over_tensors), dtype=INDEX)


class _GatherIndex:
    """A gather's index as a function of the interval that holds the values of its `sources`."""

    def __init__(
        self,
        gather: Checked,
        owner: Stage,
        earlier: Sequence[Stage],
        given: Mapping[str, Interval],
        free: set[str],
        sizes: Sequence[Size],
    ) -> None:
        self.size_ranges = size_ranges(sizes)
        self.extent = gather.extent
        self.given = given
        self.steps = [(replace(owner, combiner=None), _over_tensors(gather.a))]
        used = variables(self.steps[0][1])
        for stage in reversed(earlier):
            if f"[{stage.name}]" in used:
                self.steps.insert(0, (stage, _over_tensors(stage.body)))
                used |= variables(self.steps[0][1])
        self.sources = {name for name in free if f"[{name}]" in used}

    def interval(self, low: int, high: int) -> Interval:
        inputs = {**self.given, **dict.fromkeys(self.sources, (low, high))}
        ranges: dict[Term, Interval] = {f"[{name}]": interval for name, interval in inputs.items()}
        ranges |= self.size_ranges
        for stage, expr in self.steps:
            ranges |= {axis.name: (0, axis.extent - 1) for axis in stage.axes + stage.reduce_axes}
            least, greatest = bounds(expr, ranges)
            terms = math.prod(axis.extent for axis in stage.reduce_axes) if stage.combiner == "sum" else 1
            ranges[f"[{stage.name}]"] = result = least * terms, greatest * terms
        return result

    def safe(self, low: int, high: int) -> bool:
        least, greatest = self.interval(low, high)
        return least >= 0 and greatest < self.extent

    def widest_safe_interval(self) -> Interval:
        if not self.sources:
            return 0, 0
        if self.safe(0, _SEARCH_LIMIT):  # The index is clamped or wrapped, so test both sides of the edge.
            return self.lowest(0), 2 * self.extent - 1
        values = range(_SEARCH_LIMIT)
        rising = bisect_left(values, True, key=lambda value: self.interval(value, value)[0] >= 0)
        falling = bisect_left(values, True, key=lambda value: self.interval(value, value)[1] < self.extent)
        for start in (0, rising, falling):
            if self.safe(start, start):
                low = self.lowest(start)
                return low, bisect_left(values, True, lo=start, key=lambda high: not self.safe(low, high)) - 1
        return 0, self.extent - 1  # Intervals prove nothing here, but a guard may make the gather safe.

    def lowest(self, start: int) -> int:
        values = range(start - self.extent, start + 1)
        return values[bisect_left(values, True, key=lambda low: self.safe(low, start))]
