"""Divides the range of an operator's run-time sizes into parts that may want different schedules.

A schedule that suits 512 rows wastes threads and registers on 2. So the widest range is split at the powers
of four, and each part is scheduled as an operator of its own:

    M in [1, 512]    ->    main: [65, 512]    variants: [17, 64], [5, 16], [2, 4], [1, 1]

`pick` and `tuning.ranges` decide which parts keep a schedule of their own.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from pipeline.base.expr import variables
from pipeline.language import Operator, Size, parse_operator
from pipeline.schedule.steps import Steps
from pipeline.schedule.variants import Box, variant_for
from pipeline.search.space.interface import Choose, Space

_RATIO = 4  # between the upper ends of neighbouring parts
_MOST_PARTS = 6  # of one size's range, besides the main part


@dataclass(frozen=True)
class Part:
    """A sub-range (`box`) of an operator's run-time sizes, and the operator restricted to that range.

    The part is timed at its typical sizes.
    """

    box: Box
    op: Operator


@dataclass(frozen=True)
class VariantSpace:
    """The search space of a variant, which is a schedule for one sub-range of the run-time sizes.

    Each of its schedules includes the main schedule, because the variant reads the weights that the main one
    packs.
    """

    main: Steps
    box: Box
    space: Space

    def derive(self, choose: Choose) -> Steps:
        return (*self.main, variant_for(self.box), *self.space.derive(choose))

    def for_operator(self, op: Operator) -> Space:
        return replace(self, space=self.space.for_operator(op))


def split_range(op: Operator) -> tuple[Part, list[Part]]:
    """Divide the run-time sizes into sub-ranges that each get a schedule. Return (main, others).

    For M in [1, 512], the main one is [65, 512], and the others are [17, 64], [5, 16], [2, 4] and [1, 1]. The
    main one has the largest sizes, so that its schedule can serve all the others.
    """
    widest = max(op.sizes, key=lambda size: size.high / max(size.low, 1))
    *smaller, largest = _intervals(widest)
    boxes: list[Box] = [{widest.name: interval} for interval in reversed(smaller)]
    # A batch of one is common, and has much less work to divide among the threads.
    if single := {size.name: (size.low, 1) for size in op.sizes if size != widest and _is_batch(size, op)}:
        boxes += [{**single, widest.name: interval} for interval in (largest, *reversed(smaller))]
    return _part(op, {widest.name: largest}), [_part(op, box) for box in boxes]


def _intervals(size: Size) -> list[tuple[int, int]]:
    powers = (_RATIO**exponent for exponent in range(size.high.bit_length()))
    ends = [
        end for end in powers if (end == 1 or end >= 2 * size.low) and size.low <= end <= size.high // _RATIO
    ]
    ends = [*ends[: _MOST_PARTS - 1], *ends[_MOST_PARTS - 1 :][-1:], size.high]
    return list(zip([size.low, *(end + 1 for end in ends)], ends, strict=False))


def _is_batch(size: Size, op: Operator) -> bool:
    """Return whether a run-time size acts as a batch size.

    Such a size can be 1, and is never the extent of a reduction or of an output's last axis.
    """
    inner = [axis.limit for stage in op.stages for axis in stage.reduce_axes]
    inner += [limit for name in op.outputs for limit in op.tensors[name].limits[1:][-1:]]
    return size.low <= 1 < size.high and not any(size.name in variables(limit) for limit in inner if limit)


def _part(op: Operator, box: Box) -> Part:
    typical = {size.name: size.typical for size in op.sizes}
    for name, (low, high) in box.items():
        if not low <= typical[name] <= high:
            typical[name] = max(low, high - high // _RATIO)
    return Part(box, parse_operator(op.definition, op.name, shape=typical, dynamic=box))


def assemble(main: Steps, variants: Iterable[tuple[Box, Steps]]) -> Steps:
    """Join the main schedule and the variants for smaller run-time sizes into one list of steps.

    `variants` holds (size ranges, steps) in the order of `split_range`, and the last is tested first at run
    time. Adjacent variants with equal steps are merged.
    """
    merged: list[tuple[Box, Steps]] = []
    for box, steps in variants:
        if merged and merged[-1][1] == steps and (joined := _union(merged[-1][0], box)):
            merged[-1] = joined, steps
        else:
            merged.append((box, steps))
    return (*main, *(step for box, steps in reversed(merged) for step in (variant_for(box), *steps)))


def _union(larger: Box, smaller: Box) -> Box | None:
    """Merge two adjacent sets of size ranges: `{M: (5, 16)}` and `{M: (2, 4)}` give `{M: (2, 16)}`.

    Return None unless they differ in exactly one size, and its two ranges are adjacent.
    """
    differing = [name for name in larger if larger[name] != smaller.get(name)]
    if larger.keys() != smaller.keys() or len(differing) != 1:
        return None
    (low, high), (next_low, next_high) = smaller[differing[0]], larger[differing[0]]
    return {**larger, differing[0]: (low, next_high)} if high + 1 == next_low else None
