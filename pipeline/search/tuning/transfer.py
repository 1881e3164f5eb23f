"""Transfer learning: the database gives a search examples for its cost model, and knobs to start from."""

import math
from collections.abc import Collection, Iterable, Iterator

from pipeline.base.errors import ScheduleError
from pipeline.base.expr import loads
from pipeline.base.target import Target
from pipeline.database import Database, TuningRecord, Workload
from pipeline.database.knob_names import translate_knobs
from pipeline.language import flops
from pipeline.language.operator import Operator, Stage
from pipeline.language.sizes import at_typical_sizes
from pipeline.lowering import lower
from pipeline.lowering.ir import PrimFunc
from pipeline.search.cost.models import CostModel
from pipeline.search.space.interface import Knobs

_HINTS, _NEIGHBOURS = 2, 2
_RECORDS_TO_SURVEY = 512


def lowered(records: Iterable[TuningRecord], target: Target) -> Iterator[tuple[TuningRecord, PrimFunc]]:
    """Lower each record's schedule, and yield (record, loop nest). Illegal schedules are skipped.

    Run-time sizes take their typical values.
    """
    for record in records:
        try:
            yield record, lower(at_typical_sizes(record.workload.operator), record.trace, target)
        except ScheduleError:
            continue


def train_on_other_workloads(model: CostModel, database: Database, own: Collection[Workload]) -> None:
    """Give the cost model the database's records of other workloads as training data.

    The workloads in `own` are being tuned, and are skipped because their tuners supply their records.
    """
    if model.learns and model.settings.experience:
        records = database.experience(model.target, model.settings.experience)
        others = [record for record in records if record.workload not in own]
        for record, func in lowered(others, model.target):
            row = model.describe(func, flops(record.workload.operator))
            model.observe(record.workload.shash, row, record.seconds)


def borrowed_knobs(database: Database, workload: Workload, target: Target) -> list[Knobs]:
    """Return knob values from related tuning records, as starting points for this workload's search.

    They are the winners of this workload on other targets, then of the most similar workloads on this target.
    """
    op = workload.operator
    best: dict[Workload, TuningRecord] = {}
    for record in database.experience(target, _RECORDS_TO_SURVEY):
        if record.workload != workload and _axis_counts(record.workload.operator) == _axis_counts(op):
            best.setdefault(record.workload, record)
    similar = sorted(best.values(), key=lambda record: _distance(record.workload.operator, op))
    starts: list[Knobs] = [record.knobs for record in database.hints(workload, target, _HINTS)]
    for record in similar[:_NEIGHBOURS]:
        source = record.workload.operator
        starts.append(translate_knobs(record.knobs, source, op, _corresponding_tensors(source, op)))
    return [knobs for knobs in starts if knobs]


def _corresponding_tensors(source: Operator, destination: Operator) -> dict[str, str]:
    """Pair the tensors of two similar operators by their roles, since one may have a bias or an extra stage.

    The heaviest stages are paired, then the stages at equal distances from them. The operands of the heaviest
    stages are paired in the order in which they are read.
    """
    ours, theirs = _heaviest_stage(source), _heaviest_stage(destination)
    shift = destination.stages.index(theirs) - source.stages.index(ours)
    pairs = {
        stage.name: destination.stages[position].name
        for position, stage in enumerate(source.stages, shift)
        if 0 <= position < len(destination.stages)
    }
    operands = (dict.fromkeys(load.tensor for load in loads(stage.body)) for stage in (ours, theirs))
    return pairs | dict(zip(*operands, strict=False))


def _heaviest_stage(op: Operator) -> Stage:
    """Return the reduction with the most iterations, or the largest stage if there is no reduction."""
    return max(op.stages, key=lambda stage: (bool(stage.reduce_axes), stage.iterations))


def _axis_counts(op: Operator) -> tuple[int, int]:
    stage = _heaviest_stage(op)
    return len(stage.axes), len(stage.reduce_axes)


def _distance(a: Operator, b: Operator) -> float:
    """Return how much two similar operators differ in loop extents and number of stages; 0 if not at all."""
    axes = ((*stage.axes, *stage.reduce_axes) for stage in map(_heaviest_stage, (a, b)))
    ratios = (x.extent / y.extent for x, y in zip(*axes, strict=True))
    return sum(abs(math.log(ratio)) for ratio in ratios) + abs(len(a.stages) - len(b.stages))
