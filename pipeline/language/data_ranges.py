"""Validates inputs' declared value ranges, and infers them for inputs used as indices or loop bounds."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline.base.affine import Interval, Term, bounds
from pipeline.base.dtypes import BOOL, INDEX, integer_range, is_float
from pipeline.base.expr import (
    Binary,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Var,
    loads,
    map_operands,
    operands,
    variables,
    walk,
)
from pipeline.language.arithmetic import cast_number
from pipeline.language.folding import Number
from pipeline.language.operator import Input, Size, Stage, size_ranges
from pipeline.language.ragged import checked_value, ranges_of, unchecked
from pipeline.language.source import Refusal
from pipeline.language.symbolic import simplified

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


def check_offsets(tensor: Input, total: int) -> None:
    if not _is_integer(tensor.dtype) or not tensor.shape:
        raise Refusal(
            "'offsets' is for row pointers, which are integers: {shape: [M + 1], dtype: int32, ...}."
        )
    if total > integer_range(tensor.dtype)[1]:
        raise Refusal(f"{tensor.dtype} cannot hold the last row pointer, {total}. Use a wider type.")


def _with_loop_roles(tensor: Input, stages: Sequence[Stage], sizes: Sequence[Size]) -> Input:
    """Mark an input that a loop bound reads: set `is_length`, and for CSR row pointers also `offsets`."""
    ranges = size_ranges(sizes)
    for stage in stages:
        for bound in ranges_of(stage).values():
            if tensor.name not in {load.tensor for load in loads(bound.end)}:
                continue
            tensor = replace(tensor, is_length=True)
            if bound.pointers and loads(bound.pointers[0])[0].tensor == tensor.name and not tensor.offsets:
                *_, check = (node for node in _outside_loads(bound.end) if isinstance(node, Checked))
                test = checked_value(check)[1]
                total = test.b if isinstance(test, Binary) else Const(check.extent - 1, INDEX)
                most = int(tensor.range[1]) - 1 if tensor.range else integer_range(tensor.dtype)[1]
                if bounds(total, ranges)[1] > most:
                    total = simplified(Binary("min", total, Const(max(most, 0), INDEX), INDEX))
                tensor = replace(tensor, offsets=total)
    return replace(tensor, range=(0, bounds(tensor.offsets, ranges)[1] + 1)) if tensor.offsets else tensor


def _outside_loads(expr: Expr) -> Iterator[Expr]:
    yield expr
    for operand in () if isinstance(expr, Load) else operands(expr):
        yield from _outside_loads(operand)


def _checks(stage: Stage) -> list[Checked]:
    """Return the run-time bounds checks in a stage, which generated test data must pass.

    The checks of a data-dependent `range` are restated as checks on its start and its stop.
    """
    checks = list(dict.fromkeys(node for node in walk(stage.body) if isinstance(node, Checked)))
    for name, bound in ranges_of(stage).items():
        axis = next(axis for axis in stage.reduce_axes if axis.name == name)
        most = 0 if axis.limit == Const(0, INDEX) else axis.extent
        checks = [check for check in checks if check not in _outside_loads(bound.end)]
        count = unchecked(bound.end)
        count = count.a if isinstance(count, Binary) and count.op == "max" else count
        if not (isinstance(count, Binary) and count.op == "sub" and loads(count.b)):
            checks.append(Checked(count, most + 1))
            continue
        accesses = [check for check in checks if check.a == Binary("add", Var(name), count.b, INDEX)]
        extent = min((check.extent for check in accesses), default=most)
        checks = [check for check in checks if check not in accesses]
        checks += [Checked(count.a, extent + 1), Checked(count.b, extent + 1)]
    return checks


def infer_ranges(
    inputs: Sequence[Input], stages: Sequence[Stage], sizes: Sequence[Size]
) -> tuple[Input, ...]:
    """Infer a value range for each integer input that is used as an index and has no declared range.

    Test data drawn from that range keeps the gathers in bounds.
    """
    if any(tensor.offsets for tensor in inputs) or any(map(ranges_of, stages)):
        inputs = [_with_loop_roles(tensor, stages, sizes) for tensor in inputs]
    free = {tensor.name for tensor in inputs if _is_integer(tensor.dtype) and not tensor.range}
    given = {
        t.name: (int(t.range[0]), int(t.range[1]) - 1) for t in inputs if t.range and not is_float(t.dtype)
    }
    found = dict.fromkeys(free, (-_SEARCH_LIMIT, _SEARCH_LIMIT))
    gathered: set[str] = set()
    for position, stage in enumerate(stages):
        for gather in _checks(stage):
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
    """Prepare an integer expression for interval analysis: each load from `T` becomes a variable named "[T]".

    Casts are dropped, and all arithmetic becomes `int64`.
    """
    if not _is_integer(expr.dtype):
        return Var("[]")
    if isinstance(expr, Load):
        return Var(f"[{expr.tensor}]")
    if isinstance(expr, Cast):
        return _over_tensors(expr.a)
    return replace(map_operands(expr, _over_tensors), dtype=INDEX)


class _GatherIndex:
    """Interval analysis of one gather's index, to find the input values that keep the gather in bounds.

    `sources` names the inputs without a declared range that the index depends on.
    """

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
