"""What a search takes from the database: examples for the cost model, and knobs to start from."""

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from pipeline.base.errors import ScheduleError
from pipeline.base.target import Target
from pipeline.database import Database, TuningRecord, Workload
from pipeline.language import flops
from pipeline.language.operator import Operator
from pipeline.lowering import lower
from pipeline.lowering.ir import PrimFunc
from pipeline.search.cost.models import CostModel
from pipeline.search.space.interface import Knobs

_HINTS, _NEIGHBOURS = 2, 2
_RECORDS_TO_SURVEY = 512


def lowered(records: Iterable[TuningRecord], target: Target) -> Iterator[tuple[TuningRecord, PrimFunc]]:
    """Each record with its loop nest, but for those whose steps this compiler refuses."""
    for record in records:
        try:
            yield record, lower(record.workload.operator, record.trace, target)
        except ScheduleError:
            continue


def teach(model: CostModel, database: Database, own: Collection[Workload]) -> None:
    """Show the model other workloads' records. Each tuner shows it its own workload's."""
    if model.learns and model.settings.experience:
        records = database.experience(model.target, model.settings.experience)
        others = [record for record in records if record.workload not in own]
        for record, func in lowered(others, model.target):
            row = model.describe(func, flops(record.workload.operator))
            model.observe(record.workload.shash, row, record.seconds)


def borrowed_knobs(database: Database, workload: Workload, target: Target) -> list[Knobs]:
    """The winners of this workload on other targets, then of the most similar workloads on this one."""
    best: dict[Workload, TuningRecord] = {}
    structure = _structure(workload.operator)
    for record in database.experience(target, _RECORDS_TO_SURVEY):
        if record.workload != workload and _structure(record.workload.operator) == structure:
            best.setdefault(record.workload, record)
    similar = sorted(best.values(), key=lambda record: _distance(record.workload.operator, workload.operator))
    records = database.hints(workload, target, _HINTS) + similar[:_NEIGHBOURS]
    return [record.knobs for record in records if record.knobs]


def _heaviest_extents(op: Operator) -> tuple[list[int], list[int]]:
    stage = max(op.stages, key=lambda stage: (bool(stage.reduce_axes), stage.iterations))
    return list(stage.shape), [axis.extent for axis in stage.reduce_axes]


def _structure(op: Operator) -> tuple[int, ...]:
    return tuple(map(len, _heaviest_extents(op)))


def _distance(a: Operator, b: Operator) -> float:
    """Between operators of one structure."""
    pairs = zip(chain(*_heaviest_extents(a)), chain(*_heaviest_extents(b)), strict=True)
    return sum(abs(math.log(x / y)) for x, y in pairs) + abs(len(a.stages) - len(b.stages))
