"""The accuracy contract: which steps change a result by more than rounding does, and by how much.

Such an *inexact* step is refused under `math=strict`. Under `math=fast`, a kernel is still compared with the
formula that the user wrote. The check allows a step's error only to the sum that the step applies to, and
only in a schedule that has the step. To add an inexact step, add its case to `declared_error`, and its row to
the table in docs/rewrites.md.
"""

from collections.abc import Iterable

from pipeline.base.dtypes import is_float
from pipeline.base.target import Target
from pipeline.language.operator import Operator
from pipeline.language.reference.tolerance import EXACT, Tolerance
from pipeline.schedule.data import illegal
from pipeline.schedule.steps import (
    BindOnline,
    QuantizeActivations,
    StageStep,
    Step,
    Strassen,
    Tensorize,
    Variant,
    Winograd,
)


def declared_error(step: StageStep) -> Tolerance:
    """Return the error that the step adds to the sum `step.stage`."""
    match step:
        case QuantizeActivations():
            return Tolerance(result_error=3e-2)
        case Tensorize(operand_bits=bits) | BindOnline(operand_bits=bits) if bits > 0:
            return Tolerance(operand_bits=bits)
        case Strassen():
            return Tolerance(result_error=2e-5)
        case Winograd(tile=tile):
            return Tolerance(result_error=5e-5 if max(tile, default=0) > 2 else 5e-6)
    return EXACT


def check_math(steps: Iterable[StageStep], target: Target) -> None:
    """Raise ScheduleError if the target's `math` forbids one of the steps."""
    for step in steps if target.math == "strict" else ():
        if declared_error(step) != EXACT:
            raise illegal(step, "it is less accurate than the formula as written, so it needs math=fast.")


def tolerances(op: Operator, steps: Iterable[StageStep]) -> dict[str, Tolerance]:
    """Return the errors that the steps declare, by the sum of `op` that each error belongs to."""
    found: dict[str, Tolerance] = {}
    for step in steps:
        if (error := declared_error(step)) != EXACT:
            sums = _softmax_products if isinstance(step, BindOnline) else _original_sums
            for name in sums(op, step.stage):
                found[name] = found.get(name, EXACT) | error
    return found


def largest_error(steps: Iterable[Step]) -> float:
    """Return the largest relative error that any of the steps declares, or 0 if all are exact."""
    errors = (declared_error(step).relative_error for step in steps if not isinstance(step, Variant))
    return max(errors, default=0.0)


def _original_sums(op: Operator, stage: str) -> list[str]:
    """Return the floating-point sums of `op` that a scheduled stage does the work of.

    A stage that a step made is named after the stage that it serves, as `Y.partial` is after `Y`. If that
    stage is no sum itself, the answer is the sums inside its expression, such as `Y.sum`.
    """
    sums = [each.name for each in op.stages if each.combiner == "sum" and is_float(each.body.dtype)]
    while stage not in op.tensors and "." in stage:
        stage = stage.rpartition(".")[0]
    return [stage] if stage in sums else [name for name in sums if name.startswith(f"{stage}.")]


def _softmax_products(op: Operator, stage: str) -> list[str]:
    """Return the sums of `op` that an online softmax computes: the scores and the weighted totals."""
    while stage not in op.tensors and "." in stage:
        stage = stage.rpartition(".")[0]
    stages = {each.name: each for each in op.stages}

    def reached(names: Iterable[str], last: str) -> set[str]:
        """Return the stages that `names` read, at any depth down to a reduction with the combiner `last`."""
        found = set(names)
        for each in reversed(op.stages):
            if each.name in found and each.combiner != last:
                found |= each.reads
        return found & stages.keys()

    above = reached([stage], "max")
    maxima = {name for name in above if stages[name].combiner == "max"}
    weighted = set(maxima)
    for each in op.stages:
        if each.name in above and each.reads & weighted:
            weighted.add(each.name)
    both = (stages[name] for name in sorted(weighted | reached(maxima, "sum")))
    return [each.name for each in both if each.combiner == "sum" and is_float(each.body.dtype)]
