"""The rows of a benchmark's table, and the summaries over all rows."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pipeline.base.dtypes import itemsize
from pipeline.base.expr import Select, loads
from pipeline.base.target import Target
from pipeline.bench import machine
from pipeline.bench.results import Contest, Ratio
from pipeline.language import Operator, at_sizes, flops
from pipeline.language.demand import add_filters, needed_ends
from pipeline.language.operator import array_shape
from pipeline.language.typical import typical_counts, typical_stage


@dataclass(frozen=True)
class Roof:
    """The fraction of the roofline that a kernel reaches, and which limit sets the roofline."""

    share: float
    limit: str  # "FMA" or "bandwidth"

    @classmethod
    def of(cls, op: Operator, target: Target, seconds: float) -> "Roof":
        nbytes = bytes_touched(op)
        width = 2 if any(stage.dtype == "float64" for stage in op.stages) else 1
        nanoseconds = {
            "FMA": flops(op) * width / machine.fma_peak(target),
            "bandwidth": nbytes / machine.bandwidth(target, nbytes),
        }
        limit = max(nanoseconds, key=nanoseconds.__getitem__)
        return cls(nanoseconds[limit] / 1e9 / seconds, limit)

    def __str__(self) -> str:
        return f"{self.share:.0%} {self.limit}"


def bytes_touched(op: Operator) -> int:
    """Return the least memory traffic of one call, in bytes: every argument is accessed once.

    An input that is read only in part, such as an embedding table or a cache up to a length, counts only the
    elements that are read. An in-place output that keeps some old values counts as never written.
    """
    op = add_filters(at_sizes(op))
    touched = {tensor.name: math.prod(array_shape(tensor)) for tensor in op.arguments}
    updates = {
        x.name: source
        for x in op.stages
        if isinstance(x.body, Select) and (source := dict(op.inplace).get(x.name))
    }
    ends, reads = needed_ends(op.tensors, op.outputs, ()), Counter[str]()
    for stage in op.stages:
        iterations = typical_stage(
            stage, typical_counts(stage, op.tensors, (), ends.get(stage.name))
        ).iterations
        for load in loads(stage.body):
            if load.tensor != updates.get(stage.name):
                reads[updates.get(load.tensor, load.tensor)] += iterations
    touched |= {tensor.name: min(touched[tensor.name], reads[tensor.name]) for tensor in op.inputs}
    touched |= dict.fromkeys(updates, 0)
    return max(1, sum(touched[tensor.name] * itemsize(tensor.dtype) for tensor in op.arguments))


@dataclass(frozen=True)
class Row:
    """One row of a benchmark's table: a workload's times, or the error that prevented them.

    `bound` is the row for the same workload with its weights constant and packed in advance.
    """

    op: Operator
    count: int
    schedule: str  # where the schedule came from
    tuned: bool
    contest: Contest | None = None
    error: str | None = None
    roof: Roof | None = None
    bound: "Row | None" = None

    def as_data(self) -> dict[str, Any]:
        op, contest = self.op, self.contest
        data = {
            "name": op.name,
            "shape": op.definition.get("shape", {}),
            "dtype": op.definition.get("dtype"),
            "constants": [tensor.name for tensor in op.inputs if tensor.constant],
            "count": self.count,
            "schedule": self.schedule,
            "tuned": self.tuned,
            "error": self.error,
        }
        if not contest:
            return data
        peers = {
            name: {"seconds": times.seconds, **asdict(times), "ratio": asdict(Ratio.of(contest.ours, times))}
            for name, times in contest.peers.items()
        }
        return data | {
            "seconds": contest.ours.seconds,
            "rounds": contest.ours.rounds,
            "gflops": flops(op) / contest.ours.seconds / 1e9,
            "peak": self.roof and asdict(self.roof),
            "peers": peers,
            "fastest": contest.fastest,
            "ratio": contest.ratio and asdict(contest.ratio),
            "left_out": contest.left_out,
            "constant_weights": self.bound and self.bound.as_data(),
        }


def speedups(rows: Sequence[Row]) -> list[tuple[float, str]]:
    """Return our speed-up over the fastest library, with the workload's name, for each row that has one."""
    return [(row.contest.ratio.value, row.op.name) for row in rows if row.contest and row.contest.ratio]


def geometric_mean(rows: Sequence[Row], cap: float = math.inf) -> float | None:
    """Return the geometric mean of the rows' speed-ups, each limited to `cap`, or None if no library ran."""
    ratios = [min(ratio, cap) for ratio, _ in speedups(rows)]
    return statistics.geometric_mean(ratios) if ratios else None


@dataclass(frozen=True)
class Total:
    """The total time of a suite, ours and one library's, over the workloads that the library could run."""

    rows: int
    ours: float
    theirs: float

    @classmethod
    def of(cls, rows: Sequence[Row], library: str) -> "Total":
        shared = [(row.count, row.contest) for row in rows if row.contest and library in row.contest.peers]
        ours = sum(count * contest.ours.seconds for count, contest in shared)
        theirs = sum(count * contest.peers[library].seconds for count, contest in shared)
        return cls(len(shared), ours, theirs)
