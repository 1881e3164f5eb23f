"""Chooses what a schedule's kernel is compared with, from the errors that its steps declare.

Every kernel is compared with the user's formula, within rounding and the declared errors. A small declared
error leaves that comparison sharp enough to show one lost term. A large one, such as that of quantising an
operand, does not. The kernel must then also match the rewritten operator, which spells the approximation out
and so needs no allowance for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.language import Operator
from pipeline.language.reference.tolerance import Tolerance
from pipeline.schedule.accuracy import tolerances
from pipeline.schedule.rewrites import apply_rewrites
from pipeline.schedule.steps import OnlineSoftmax, StageStep

# Test data of small integers gives sums of a few thousand at most, so a larger error could hide a term of 1.
_LARGEST_SHARP_ERROR = 2e-4


@dataclass(frozen=True)
class Standard:
    """An operator whose reference a kernel must match, and the errors that its sums are allowed."""

    op: Operator
    tolerances: tuple[tuple[str, Tolerance], ...] = ()
    label: str = ""  # for messages


def standards(op: Operator, steps: Sequence[StageStep]) -> list[Standard]:
    declared = tolerances(op, steps)
    found = [Standard(op, tuple(declared.items()))]
    if any(each.result_error > _LARGEST_SHARP_ERROR for each in declared.values()):
        rewritten, others = apply_rewrites(op, _without_online(op, steps))
        found.append(Standard(rewritten, tuple(tolerances(rewritten, others).items()), "as rewritten, "))
    return found


def _without_online(op: Operator, steps: Sequence[StageStep]) -> list[StageStep]:
    """Leave out each online softmax, which has no NumPy reference, and the steps on its stages."""
    online = {step.stage for step in steps if isinstance(step, OnlineSoftmax)}
    made = tuple(f"{name}." for name in online)
    kept = (step for step in steps if step.stage not in online)
    return [step for step in kept if step.stage in op.tensors or not step.stage.startswith(made)]
