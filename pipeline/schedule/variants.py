"""Splits a schedule into its variants, each of which serves a part of the run-time sizes' ranges.

    - parallel: {stage: C, loop: i}       # The main schedule serves all sizes that no variant does.
    - variant: {M: [1, 4]}
    - parallel: {stage: C, loop: j}       # These steps replace the main ones while M is from 1 to 4.

If the ranges of several variants hold a call's sizes, the first of them runs.
"""

from collections.abc import Iterable, Mapping

from pipeline.base.errors import suggestion
from pipeline.language.operator import Operator
from pipeline.language.sizes import at_typical_sizes, narrowed
from pipeline.schedule.data import illegal
from pipeline.schedule.steps import StageStep, Step, Variant

Box = Mapping[str, tuple[int, int]]  # a range for each of some sizes, with both ends included
Branch = tuple[Variant, tuple[StageStep, ...]]


def variant_for(box: Box) -> Variant:
    return Variant(tuple((name, low, high) for name, (low, high) in box.items()))


def split_variants(steps: Iterable[Step]) -> tuple[tuple[StageStep, ...], list[Branch]]:
    """Split a step list at its `Variant` markers. Return the main steps, and each variant with its steps."""
    groups: list[list[StageStep]] = [[]]
    variants = []
    for step in steps:
        if isinstance(step, Variant):
            variants.append(step)
            groups.append([])
        else:
            groups[-1].append(step)
    return tuple(groups[0]), list(zip(variants, map(tuple, groups[1:]), strict=True))


def box_of(variant: Variant, op: Operator) -> Box | None:
    """Return the range of each run-time size that the variant restricts, clipped to the operator's range.

    Return None if the variant can never run. A static shape parameter counts as a size with one value.
    """
    known = {name: (value, value) for name, value in op.definition.get("shape", {}).items()}
    known |= {size.name: (size.low, size.high) for size in op.sizes}
    box = {}
    for name, low, high in variant.ranges:
        if name not in known or not isinstance(known[name][0], int):
            raise illegal(variant, f"the operator has no size '{name}'.{suggestion(name, known)}")
        ends = max(low, known[name][0]), min(high, known[name][1])
        if ends[0] > ends[1]:
            return None
        if ends != known[name]:
            box[name] = ends
    return box


def serving_steps(
    steps: Iterable[Step], op: Operator, sizes: Mapping[str, int] | None = None
) -> tuple[StageStep, ...]:
    """Return the steps that run at `sizes`, or else at the typical sizes: a variant's, or the main ones."""
    main, variants = split_variants(steps)
    point = narrowed(op, {name: (x, x) for name, x in sizes.items()}) if sizes else at_typical_sizes(op)
    return next((own for variant, own in variants if box_of(variant, point) is not None), main)
