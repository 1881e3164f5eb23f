"""Choosing the winner. A trial's time is a glimpse, so the best few are timed again, in turns."""

import math
from collections.abc import Iterable

from pipeline.base.target import Target
from pipeline.database import Database, TuningRecord, Workload
from pipeline.database.record import FAILURES
from pipeline.measure.runner import UNTIMED, Measurement, Runner
from pipeline.schedule.steps import Steps
from pipeline.search.cost.analytic import estimate
from pipeline.search.space.interface import Knobs
from pipeline.search.tuning.outcome import Finalist
from pipeline.search.tuning.transfer import lowered


class Finals:
    def __init__(self, workload: Workload, target: Target, database: Database) -> None:
        self._workload, self._target, self._database = workload, target, database
        self._entries: list[tuple[float, TuningRecord]] = []
        self._failed: set[str] = set()  # fingerprints

    def record(self, steps: Steps, knobs: Knobs, measurement: Measurement) -> TuningRecord:
        return TuningRecord(
            steps, self._workload, measurement.run_secs or None, self._target,
            status=measurement.status, knobs=knobs, error=measurement.error,
        )  # fmt: skip

    def enter(self, record: TuningRecord, cost: float | None) -> None:
        """A record with a cost may become a finalist. A failure's schedule never does."""
        if cost:
            self._entries.append((cost, record))
        elif record.status in FAILURES:
            self._failed.add(record.fingerprint)

    def field(self, count: int, seeded: Iterable[tuple[Steps, Knobs]]) -> list[TuningRecord]:
        """The fastest entries, the database's best and nearest hint, and the seeded schedules, each once."""
        by_cost = [record for _, record in sorted(self._entries, key=lambda entry: entry[0])]
        records = _distinct(by_cost)[:count]
        # The correction for drift can be fooled, so the fastest by the plain clock has a place too.
        records += sorted(by_cost, key=lambda record: record.seconds or math.inf)[: count // 3]
        records += self._incumbent() + self._database.hints(self._workload, self._target, 1)
        records += (TuningRecord(steps, self._workload, knobs=knobs) for steps, knobs in seeded)
        sound = (record for record in _distinct(records) if record.fingerprint not in self._failed)
        return [record for record, _ in lowered(sound, self._target)]

    def race(self, field: list[TuningRecord], runner: Runner) -> list[Finalist]:
        """The finalists, best first and failures last."""
        measured = runner.compare(self._workload.operator, self._target, [record.trace for record in field])
        ranked = sorted(zip(measured, field, strict=True), key=lambda pair: pair[0].seconds or math.inf)
        records = self._database.commit_retiming(self.record(r.trace, r.knobs, m) for m, r in ranked)
        return [Finalist(r.trace, r.knobs, m, r) for r, (m, _) in zip(records, ranked, strict=True)]

    def check_untimed(self, steps: Steps, knobs: Knobs, runner: Runner) -> None:
        """Enter a schedule as the last resort, if it passes its check."""
        measurement = runner.measure(self._workload.operator, self._target, steps)
        if not measurement.failed:
            self.enter(self.record(steps, knobs, measurement), math.inf)

    def pick_untimed(self) -> Finalist | None:
        """The checked schedule that the analytic model ranks best, an earlier run's pick included."""
        incumbent = lowered(self._incumbent(), self._target)
        earlier = [(estimate(func, self._target).seconds, record) for record, func in incumbent]
        measured = [record for _, record in earlier if record.seconds]
        if not earlier and not self._entries:
            return None
        _, record = min(earlier + self._entries, key=lambda entry: entry[0])
        if measured:  # on such a device elsewhere, which a guess does not outrank
            record = measured[0]
        untimed = Measurement(UNTIMED)
        [record] = self._database.commit_retiming([self.record(record.trace, record.knobs, untimed)])
        return Finalist(record.trace, record.knobs, untimed, record)

    def best_so_far(self) -> Finalist | None:
        """The winner of a run that ends without finals: what the database will call best."""
        for record in self._incumbent():
            if record.seconds:
                measurement = Measurement(record.status, record.seconds, tuple(record.run_secs or ()))
                return Finalist(record.trace, record.knobs, measurement, record)
        return None

    def _incumbent(self) -> list[TuningRecord]:
        record = self._database.query_tuning_record(self._workload, self._target)
        return [record] if record else []


def _distinct(records: list[TuningRecord]) -> list[TuningRecord]:
    first: dict[str, TuningRecord] = {}
    for record in records:
        first.setdefault(record.fingerprint, record)
    return list(first.values())
