"""Chooses a search's best schedule. One timing is noisy, so the best few are timed again, interleaved."""

import math
from collections.abc import Iterable

from pipeline.base.target import Target
from pipeline.database import Database, TuningRecord, Workload
from pipeline.database.record import FAILURES
from pipeline.measure.runner import UNTIMED, Measurement, Runner, is_cold, is_untimed
from pipeline.schedule.steps import Steps
from pipeline.search.cost.analytic import estimate
from pipeline.search.space.interface import Knobs
from pipeline.search.tuning.outcome import Finalist
from pipeline.search.tuning.transfer import lowered

_SECONDS_PER_ROUND = 1.0  # slow kernels get only as many finalists as fit in a round of this length
_LEAST_FINALISTS = 2


class WinnerSelection:
    """Collects one workload's records during the search, and picks the winner at its end."""

    def __init__(self, workload: Workload, target: Target, database: Database, runner: Runner) -> None:
        self._workload, self._target, self._database = workload, target, database
        self.cold = is_cold(runner.cache, workload.operator)
        self._entries: list[tuple[float, TuningRecord]] = []
        self._failed: set[str] = set()  # fingerprints

    def record(self, steps: Steps, knobs: Knobs, measurement: Measurement) -> TuningRecord:
        return TuningRecord(
            steps, self._workload, measurement.run_secs or None, self._target,
            status=measurement.status, knobs=knobs, error=measurement.error, cold=self.cold,
        )  # fmt: skip

    def add(self, record: TuningRecord, cost: float | None) -> None:
        """Add a trial's record as a candidate for the winner. `cost` ranks it, and is None if it has no time.

        A schedule that has failed once is excluded for good.
        """
        if cost:
            self._entries.append((cost, record))
        elif record.status in FAILURES:
            self._failed.add(record.fingerprint)

    def finalists(self, count: int, required: Iterable[tuple[Steps, Knobs]]) -> list[TuningRecord]:
        """Return the records to time again at the end of the search.

        They are the fastest of this search, the database's best, the best from the most similar other target
        or release, and those that the caller requires.
        """
        by_cost = [record for _, record in sorted(self._entries, key=lambda entry: entry[0])]
        if by_cost and by_cost[0].seconds:
            count = min(count, max(_LEAST_FINALISTS, int(_SECONDS_PER_ROUND / by_cost[0].seconds)))
        records = _distinct(by_cost)[:count]
        # The drift correction can be wrong, so the fastest by uncorrected time are included too.
        records += sorted(by_cost, key=lambda record: record.seconds or math.inf)[: count // 3]
        records += self._stored_best() + self._database.hints(self._workload, self._target, 1)
        records += (TuningRecord(steps, self._workload, knobs=knobs) for steps, knobs in required)
        working = (record for record in _distinct(records) if record.fingerprint not in self._failed)
        return [record for record, _ in lowered(working, self._target)]

    def retime(self, finalists: list[TuningRecord], runner: Runner) -> list[Finalist]:
        """Time the finalists and store the results. Return them fastest first, with failures last."""
        measured = runner.compare(
            self._workload.operator, self._target, [record.trace for record in finalists]
        )
        ranked = sorted(zip(measured, finalists, strict=True), key=lambda pair: pair[0].seconds or math.inf)
        records = self._database.commit_retiming(self.record(r.trace, r.knobs, m) for m, r in ranked)
        return [Finalist(r.trace, r.knobs, m, r) for r, (m, _) in zip(records, ranked, strict=True)]

    def install(self, steps: Steps, knobs: Knobs, runner: Runner) -> Finalist:
        """Check and time a schedule, and store it as the database's best if it passes.

        The previous best is stored again as the loser without being timed, since the caller has compared the
        two.
        """
        op, target = self._workload.operator, self._target
        [first] = (
            [runner.measure(op, target, steps)] if is_untimed(target) else runner.compare(op, target, [steps])
        )
        records = [self.record(steps, knobs, first)]
        if first.seconds:
            records += (
                x
                for x in self._stored_best()
                if x.seconds and x.cold == self.cold and x.fingerprint != records[0].fingerprint
            )
        stored = self._database.commit_retiming(records, records[0] if first.seconds else None)
        return Finalist(steps, knobs, first, stored[0])

    def check_untimed(self, steps: Steps, knobs: Knobs, runner: Runner) -> None:
        """Check a schedule, and keep it as the fallback winner if it passes and no other has a time."""
        measurement = runner.measure(self._workload.operator, self._target, steps)
        if not measurement.failed:
            self.add(self.record(steps, knobs, measurement), math.inf)

    def pick_untimed(self) -> Finalist | None:
        """Choose the winner when there is no device: the checked schedule that the analytic model ranks best.

        The choice of an earlier run takes part too.
        """
        stored = lowered(self._stored_best(), self._target)
        earlier = [(estimate(func, self._target).seconds, record) for record, func in stored]
        measured = [record for _, record in earlier if record.seconds]
        if not earlier and not self._entries:
            return None
        _, record = min(earlier + self._entries, key=lambda entry: entry[0])
        if measured:  # a time measured on such a device elsewhere outranks any estimate
            record = measured[0]
        untimed = Measurement(UNTIMED)
        [record] = self._database.commit_retiming([self.record(record.trace, record.knobs, untimed)])
        return Finalist(record.trace, record.knobs, untimed, record)

    def best_so_far(self) -> Finalist | None:
        """Return the database's best timed schedule, for a run that ends before the final re-timing."""
        for record in self._stored_best():
            if record.seconds:
                measurement = Measurement(record.status, record.seconds, tuple(record.run_secs or ()))
                return Finalist(record.trace, record.knobs, measurement, record)
        return None

    def _stored_best(self) -> list[TuningRecord]:
        record = self._database.query_tuning_record(self._workload, self._target)
        return [record] if record else []


def _distinct(records: list[TuningRecord]) -> list[TuningRecord]:
    first: dict[str, TuningRecord] = {}
    for record in records:
        first.setdefault(record.fingerprint, record)
    return list(first.values())
