"""Ranking the records of one workload on one target, across versions of the compiler.

Times taken on different days are hard to compare, so a run ends by re-timing its best schedules and the
previous winner in alternation. The winner of that comparison stays best until another comparison beats it or
its kernel fails. An upgrade alone never displaces it. Times with warm and with cold caches are never
compared: the records that were timed like the latest re-timing come first.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence

from pipeline.database.record import TuningRecord
from pipeline.database.series import Series
from pipeline.database.version import is_this_release

_DEFECTS = ("build_error", "crash", "wrong")  # not a timeout, which a busy machine can cause


def rank(versions: Iterable[Series]) -> Iterator[TuningRecord]:
    """Yield the timed records of one workload and target, best first.

    The winner of the final re-timing is first, then the records re-timed with it, then the rest by cost. A
    schedule's latest re-timing replaces its other records. After a merge there may be several winners that
    were never timed against each other, and the fastest is used. `versions` has the records of each compiler
    version, latest first.
    """
    ordered = sorted(versions, key=lambda series: series.stale)
    retimings = [
        record
        for position, series in enumerate(ordered)
        for record in _not_overruled(series.retimings(), ordered[:position])
        if record.status != "untimed"
    ]
    latest = {record.fingerprint: record for record in sorted(retimings, key=_retimed_at)}
    retimed = sorted((record for record in latest.values() if record.seconds), key=_order)
    cold = bool(retimed) and max(retimed, key=_retimed_at).cold
    winner = min(retimed, key=lambda record: (record.cold != cold, not record.won), default=None)
    deciding_time = winner and winner.retimed_at
    deciding = (record for record in retimed if record.retimed_at == deciding_time)
    yield from sorted(deciding, key=lambda record: record is not winner)
    trials = heapq.merge(
        *(
            _not_overruled(series.fastest_trials(), ordered[:position])
            for position, series in enumerate(ordered)
        ),
        key=_order,
    )
    rest = heapq.merge(
        (record for record in retimed if record.retimed_at != deciding_time),
        (record for record in trials if record.fingerprint not in latest),
        key=_order,
    )
    timed_otherwise = []
    for record in rest:
        if winner and record.cold != cold:
            timed_otherwise.append(record)
        else:
            yield record
    yield from timed_otherwise


def untimed_pick(versions: Iterable[Series]) -> TuningRecord | None:
    """Return the record that the latest tuning run without a GPU chose by estimate, or None."""
    picks = (record for series in versions for record in series.retimings() if record.status == "untimed")
    return max(picks, key=_retimed_at, default=None)


def _not_overruled(records: Iterable[TuningRecord], newer: Sequence[Series]) -> Iterator[TuningRecord]:
    """Yield the records, except those whose schedule a newer compiler version has measured again.

    A single trial is weaker evidence than a final re-timing, so it replaces a re-timed record only if it
    shows that the kernel fails.
    """
    for record in records:
        statuses = {later.status for series in newer for later in series.records_of(record.fingerprint)}
        if record.retimed and record.seconds:
            overruled = not statuses.isdisjoint(_DEFECTS)
        else:
            overruled = bool(statuses - {"untimed"})
        if not overruled:
            yield record


def _order(record: TuningRecord) -> tuple[bool, float]:
    """Return a record's sort key: this release's records come first, and then the lowest cost."""
    return not is_this_release(record.version), record.cost


def _retimed_at(record: TuningRecord) -> float:
    return record.retimed_at
