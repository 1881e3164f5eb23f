"""Checks a GPU kernel when there is no device, by running its code on the host."""

import math
from collections.abc import Sequence

from pipeline.base.errors import ScheduleError, UserError
from pipeline.base.target import Target
from pipeline.codegen.gpu import emulate
from pipeline.codegen.gpu.emulator import SiteCount
from pipeline.language import Operator, at_sizes, parse_operator
from pipeline.language.operator import has_empty_tensor
from pipeline.language.typical import typical_iterations
from pipeline.lowering import lower
from pipeline.measure.check.sizes import RangeChecker
from pipeline.schedule.steps import Steps

_MOST_POINTS, _MOST_ELEMENTS = 1 << 25, 1 << 21  # either alone takes the host about half a second


class Emulator:
    """Checks GPU schedules by running their code on the CPU. A large operator is first shrunk."""

    def __init__(self, op: Operator, target: Target, seed: int) -> None:
        self._op, self._small, self._target, self._seed = op, emulated_operator(op), target, seed
        self._checker = RangeChecker(self._small, seed, affordable=_is_affordable)

    def check(self, steps: Steps) -> tuple[str | None, dict[str, str]]:
        """Check a schedule by emulation. Return what is wrong (or None), and notes for the trial."""
        checker, notes = self._checker, {}
        try:
            func = lower(self._small, steps, self._target)
            if self._small != self._op:
                notes["checked_shape"] = shape_changes(self._op, self._small)
        except ScheduleError:  # the steps are legal only for the original extents
            checker = RangeChecker(self._op, self._seed, affordable=_is_affordable)
            func = lower(self._op, steps, self._target)
        run = emulate(func)
        if problem := checker.check(run, steps=steps):
            return problem, notes
        return None, notes | _memory_notes(run.counts)


def _memory_notes(counts: Sequence[SiteCount]) -> dict[str, str]:
    """Say how many of the emulated blocks' memory transactions were avoidable, as in `12 of 4,096`."""
    notes = {}
    for name, is_shared in (("bank_conflicts", True), ("wasted_sectors", False)):
        chosen = [count for count in counts if count.is_shared == is_shared]
        if total := sum(count.transactions for count in chosen):
            notes[name] = f"{sum(count.excess for count in chosen):,} of {total:,}"
    return notes


def emulated_operator(op: Operator) -> Operator:
    """Shrink an operator, by halving its largest shape parameters, until a CPU can emulate it quickly."""
    while _emulation_cost(op) > 1:
        shape = op.definition.get("shape", {})
        sizes = sorted(
            (name for name, value in shape.items() if isinstance(value, int)), key=shape.get, reverse=True
        )
        smaller = next(filter(None, (_halved(op, name) for name in sizes)), None)
        if smaller is None:
            break
        op = smaller
    return op


def shape_changes(op: Operator, small: Operator) -> str:
    """Return the shape parameters in which `small` differs from `op`, as text such as `M=256 K=512`."""
    before = op.definition.get("shape", {})
    return " ".join(
        f"{key}={value}" for key, value in small.definition.get("shape", {}).items() if value != before[key]
    )


def _is_affordable(op: Operator) -> bool:
    return _emulation_cost(op) <= 1


def _emulation_cost(op: Operator) -> float:
    op = at_sizes(op)
    points = typical_iterations(op)
    elements = sum(math.prod(tensor.shape) for tensor in op.tensors.values())
    return points / _MOST_POINTS + elements / _MOST_ELEMENTS


def _halved(op: Operator, name: str) -> Operator | None:
    """Return the operator with the shape parameter `name` halved, or None if that is invalid or no cheaper.

    The parameter keeps its remainder modulo 16 or 8, so that vector tails and alignments stay the same.
    """
    value = op.definition["shape"][name]
    unit = next(unit for unit in (16, 8, 1) if value >= 2 * unit or unit == 1)
    try:
        smaller = parse_operator(
            op.definition, op.name, shape={name: value // (2 * unit) * unit + value % unit}
        )
    except UserError:
        return None
    if has_empty_tensor(smaller) and not has_empty_tensor(op):
        return None
    return smaller if _emulation_cost(smaller) < _emulation_cost(op) else None
