"""Where a kernel's time goes: the time of each loop nest, and the distance from the machine's roofline."""

from dataclasses import dataclass
from itertools import groupby

from pipeline import bench
from pipeline.app.job import Job
from pipeline.app.terminal.console import format_seconds
from pipeline.base.dtypes import is_float, itemsize
from pipeline.base.expr import loads
from pipeline.bench.rows import bytes_touched
from pipeline.language import Operator, Stage, at_sizes, flops
from pipeline.lowering.clocks import Nest
from pipeline.measure import Measurement, Runner
from pipeline.schedule.steps import Steps
from pipeline.search.cost.operations import count_instructions

_FAR_BELOW = 0.15  # of the roofline's speed
# Calls and threads cost microseconds, so neither a quick kernel nor a tiny amount of work is judged.
_LEAST_SECONDS, _LEAST_ROOF_SECONDS = 1e-4, 5e-6
_GATHER_INSTRUCTIONS = 8  # for a vector of loads whose addresses come from data
_SPARSE = 8  # A stage is sparse if it has this many times more iterations than the operator has flops.


@dataclass(frozen=True)
class StageTime:
    nest: Nest
    share: float
    seconds: float


def time_stages(job: Job, runner: Runner, steps: Steps, seconds: float) -> list[StageTime]:
    """Divide a kernel's time, `seconds`, among its top-level loop nests by their measured shares.

    Adjacent nests of the same stages, such as one that clears a sum and one that adds to it, count as one.
    """
    stages = []
    for _, same in groupby(runner.profile(job.operator, job.target, steps), lambda each: each[0].name):
        nests, shares = zip(*same, strict=True)
        stages.append(StageTime(nests[shares.index(max(shares))], sum(shares), sum(shares) * seconds))
    return stages


def stage_lines(stages: list[StageTime]) -> str:
    return "\n".join(f"{format_seconds(x.seconds):<8} {x.share:>4.0%}  {x.nest.name}" for x in stages)


def stage_data(stages: list[StageTime]) -> list[dict[str, str | float]]:
    return [{"stages": x.nest.name, "seconds": x.seconds, "share": x.share} for x in stages]


def roofline_warning(job: Job, measurement: Measurement, stages: list[StageTime]) -> str | None:
    """Return a warning if a kernel that was timed on this machine's CPU is far below the roofline."""
    seconds = min(measurement.run_secs, default=0)
    if seconds < _LEAST_SECONDS or not stages:
        return None
    roof, limit = roof_seconds(job.operator, bench.peaks(job.target))
    if not _LEAST_ROOF_SECONDS < roof < _FAR_BELOW * seconds:
        return None
    slowest = max(stages, key=lambda stage: stage.share)
    return (
        f"{job.operator.name} runs at {roof / seconds:.1%} of this machine's roofline: its {limit} would "
        f"take {format_seconds(roof)}. The loop nest of {slowest.nest.name} takes {slowest.share:.0%} of the "
        f"time. {_hint(slowest.nest, job.target.threads)} mode=show prints the loops."
    )


def roof_seconds(op: Operator, peaks: bench.Peaks) -> tuple[float, str]:
    """Return the time that the operator needs at the machine's peak speeds, and what limits it.

    The time is generous, to avoid false alarms. Each argument comes from main memory, and each operation
    counts with the instructions that it takes.
    """
    useful = flops(op)  # less than a stage's iterations if a mask or sparsity leaves terms out
    work = sum(min(stage.iterations, useful) * _instructions(stage, useful) for stage in at_sizes(op).stages)
    return max(
        (2 * work / peaks.gflops / 1e9, "arithmetic"),
        (bytes_touched(op) / peaks.gbytes_per_second / 1e9, "memory traffic"),
    )


def _instructions(stage: Stage, useful: int) -> int:
    """Return the cost of one iteration of a stage, in float32 multiply-adds."""
    gathers = sum(any(loads(index) for index in load.indices) for load in loads(stage.body))
    gathers += stage.iterations > _SPARSE * useful  # data chooses the terms, as in a scatter
    count = max(count_instructions(stage.body), 1) + _GATHER_INSTRUCTIONS * gathers
    return count * max(itemsize(stage.dtype) // 4, 1) * (1 if is_float(stage.dtype) else 2)


def _hint(nest: Nest, threads: int) -> str:
    if not nest.vectorized:
        return "It uses no vectors: look for a short last axis, or for indices that come from data."
    if threads > 1 and not nest.parallel:
        return "It runs on one thread: look for an outer axis that the threads could share."
    return "Look in it for a short or strided last axis, conditions on indices, and large temporaries."
